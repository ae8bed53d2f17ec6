//! Has new connections wait for their turn to shake hands.
//!
//! Invariant: one machine holds only a part of the handshakes and of the places to wait in, so
//! however many connections it opens and leaves silent, another's has its turn at once.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Weak},
};

use muster_model::shares::{Share, Shares};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

/// Connections whose handshake is not over. The nodes of a large cluster fit in one machine's half.
const ARRIVALS_MAX: usize = 16_384;
/// More at once would slow each other down until all of them time out.
const HANDSHAKES_MAX: usize = 512;
const HANDSHAKES_EACH_MAX: usize = 128;

pub(crate) struct Turns {
    arrivals: Shares<IpAddr>,
    handshakes: Arc<Semaphore>,
    machines: HashMap<IpAddr, Weak<Semaphore>>,
}

pub(crate) struct Arrival {
    place: Share<IpAddr>,
    machine: Arc<Semaphore>,
    handshakes: Arc<Semaphore>,
}

/// Lasts until it is dropped.
pub(crate) struct Turn {
    _place: Share<IpAddr>,
    _permits: [OwnedSemaphorePermit; 2],
}

impl Turns {
    pub fn new() -> Self {
        let handshakes = Arc::new(Semaphore::new(HANDSHAKES_MAX));
        Self { arrivals: Shares::new(ARRIVALS_MAX), handshakes, machines: HashMap::new() }
    }

    /// `None` if the machine has its share of the places.
    pub fn arrive(&mut self, machine: IpAddr) -> Option<Arrival> {
        let place = self.arrivals.take(machine, 1)?;
        if self.machines.len() == self.machines.capacity() {
            self.machines.retain(|_, line| line.strong_count() > 0);
        }
        let line = self.machines.entry(machine).or_default();
        let machine =
            line.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(HANDSHAKES_EACH_MAX)));
        *line = Arc::downgrade(&machine);
        Some(Arrival { place, machine, handshakes: self.handshakes.clone() })
    }
}

impl Arrival {
    /// The wait ends, since those ahead are bounded in number and each of their turns in time.
    pub async fn turn(self) -> Result<Turn, AcquireError> {
        let permits = [self.machine.acquire_owned().await?, self.handshakes.acquire_owned().await?];
        Ok(Turn { _place: self.place, _permits: permits })
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use futures_util::FutureExt;

    use super::*;

    fn machine(number: u32) -> IpAddr {
        Ipv4Addr::from_bits(number).into()
    }

    fn turn_at_once(arrival: Arrival) -> Option<Turn> {
        arrival.turn().now_or_never().map(Result::unwrap)
    }

    #[test]
    fn a_machine_that_takes_all_it_can_keeps_no_other_waiting() {
        let mut turns = Turns::new();
        let mut flood = Vec::from_iter(std::iter::from_fn(|| turns.arrive(machine(1))));
        assert_eq!(flood.len(), 8_192);
        let mut held = Vec::from_iter(flood.drain(..200).filter_map(turn_at_once));
        assert_eq!(held.len(), 128);
        assert!(turn_at_once(turns.arrive(machine(2)).unwrap()).is_some());
        held.pop();
        assert!(turn_at_once(flood.pop().unwrap()).is_some());
    }

    #[test]
    fn handshakes_are_bounded_in_all_and_machines_that_left_are_forgotten() {
        let mut turns = Turns::new();
        let held = (0..100_000).filter_map(|it| turn_at_once(turns.arrive(machine(it))?));
        assert_eq!(Vec::from_iter(held).len(), 512);
        assert!(turns.machines.len() < 2_000, "{}", turns.machines.len());
    }
}
