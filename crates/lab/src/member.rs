//! One machine of a test cluster, and what can befall it.
//!
//! Invariant: its data directory is its disk, which outlasts its test hosts. Nothing else does.

use std::net::Ipv4Addr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::Signal;

use crate::{Cable, Host, LoopDisk, Node, Switch, wait_for};

/// A [`Node`] on a switch.
pub struct Member {
    node: Node,
    address: Ipv4Addr,
    /// `None` while it is powered off.
    cable: Option<Cable>,
    switch: Switch,
    disk: Option<LoopDisk>,
}

impl Member {
    pub const PORT: u16 = 2377;

    pub(crate) fn new(host: &Host, binary: &Path, disk: PathBuf, switch: &Switch) -> Self {
        let node = Node::with_data_dir(binary, host, disk);
        let address = switch.new_address();
        let cable = Some(switch.plug(&node.host, address));
        Self { node, address, cable, switch: switch.clone(), disk: None }
    }

    /// Puts its data directory, which must be new, on a file system of its own of `mebibytes`. The
    /// test then finds the files by [`Host::path`], and the socket where it always is.
    pub fn give_disk(&mut self, mebibytes: u32) {
        self.disk.insert(LoopDisk::new(self.node.data_dir(), mebibytes)).mount(&self.node.host);
    }

    pub fn disk(&self) -> Option<&LoopDisk> {
        self.disk.as_ref()
    }

    /// Its host's name, and so its node's unless `--name` gives another.
    pub fn name(&self) -> &str {
        self.host.name()
    }

    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    /// Where its node listens, as `IP:PORT`.
    pub fn endpoint(&self) -> String {
        format!("{}:{}", self.address, Self::PORT)
    }

    pub fn is_on(&self) -> bool {
        self.cable.is_some()
    }

    /// Starts `muster serve` at the machine's address, with more `options`, and does not wait.
    /// A machine that is off is powered on first.
    #[track_caller]
    pub fn start(&mut self, options: &[&str]) {
        self.power_on();
        let endpoint = self.endpoint();
        self.spawn_serve(&[&["--listen", &endpoint], options].concat());
    }

    /// Cuts it off from every other machine.
    pub fn cut(&self) {
        self.cable.iter().for_each(Cable::cut);
    }

    /// Loses what it sends to `peer`, while what `peer` sends still arrives.
    pub fn mute_towards(&self, peer: &Self) {
        if self.is_on() {
            self.host.lose_packets_to(peer.address);
        }
    }

    /// Narrows its link to `kilobits` a second each way. What exceeds that is delayed, and lost
    /// once it would wait longer than `delay`.
    pub fn throttle(&self, kilobits: u32, delay: Duration) {
        let queue = format!("tbf rate {kilobits}kbit burst 2k latency {}ms", delay.as_millis());
        if let Some(cable) = &self.cable {
            cable.set_queue(&self.host, &queue);
        }
    }

    pub fn unthrottle(&self) {
        if let Some(cable) = &self.cable {
            cable.set_queue(&self.host, "noqueue");
        }
    }

    /// Undoes [`Member::cut`] and [`Member::mute_towards`].
    pub fn heal(&self) {
        if let Some(cable) = &self.cable {
            cable.mend();
            self.host.lose_no_packets();
        }
    }

    /// Freezes `muster serve`. Tasks run on, and the kernel still takes connections.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        wait_for("`serve` to freeze", || self.is_paused() || !self.is_serving());
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// Ends every process at once, and peers hear nothing of it. Writes that were not synced
    /// are lost only if it has a [disk](Member::give_disk) of its own.
    pub fn power_off(&mut self) {
        let Some(cable) = self.cable.take() else { return };
        cable.cut();
        self.node.kill();
        // The end of a container would sync the disk.
        self.disk.iter().for_each(LoopDisk::cut_power);
        self.host.end();
        self.node.host = self.host.successor();
    }

    /// Brings the machine up with its disk and address, and starts nothing.
    pub fn power_on(&mut self) {
        if !self.is_on() {
            self.cable = Some(self.switch.plug(&self.node.host, self.address));
            self.disk.iter().for_each(|disk| disk.mount(&self.node.host));
        }
    }

    /// Gives it an address that no machine has had. Its node keeps the old one until it restarts.
    pub fn renumber(&mut self) {
        self.renumber_to(self.switch.new_address());
    }

    pub fn renumber_to(&mut self, address: Ipv4Addr) {
        self.address = address;
        if self.is_on() {
            self.host.set_address(address);
        }
    }
}

impl Deref for Member {
    type Target = Node;
    fn deref(&self) -> &Node {
        &self.node
    }
}

impl DerefMut for Member {
    fn deref_mut(&mut self) -> &mut Node {
        &mut self.node
    }
}
