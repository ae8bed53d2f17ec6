//! A small ext4 file system in a file, which can run full and lose power.
//!
//! Invariant: it is mounted only in a test host, so its loop device is freed when that host ends.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::requirements::search_path;
use crate::{Host, Output, shell, wait_for};

const SOCKET: &str = "muster.sock";
const FILLER: &str = "filler";

/// Far more than the hosts of all the tests that run at once need.
const LOOP_DEVICES: u32 = 256;

pub struct LoopDisk {
    image: PathBuf,
    mount_point: PathBuf,
}

impl LoopDisk {
    /// What it needs, for [`can_run`](crate::can_run).
    pub const PROGRAMS: &[&str] = &["mkfs.ext4", "fallocate"];

    pub(crate) fn new(mount_point: PathBuf, mebibytes: u32) -> Self {
        let image = mount_point.with_extension("ext4");
        fs::create_dir(&mount_point).unwrap();
        // Otherwise the kernel would write the tables out in the background.
        let mut make = Command::new("mkfs.ext4");
        make.args(["-qm0", "-b4096", "-Elazy_itable_init=0"]).arg(&image);
        make.arg(format!("{mebibytes}m")).env("PATH", search_path());
        Output::of(make).success();
        Self { image, mount_point }
    }

    /// The file with its blocks, those of deleted files too.
    pub fn image(&self) -> &Path {
        &self.image
    }

    /// Takes every free block.
    pub fn fill(&self, host: &Host) {
        let filler = self.filler(host);
        host.sh(&format!("! fallocate -l 1T '{filler}'; ! cat /dev/zero >>'{filler}'"));
    }

    pub fn free(&self, host: &Host) {
        // Blocks can be used again only once their release is in the journal.
        let (filler, dir) = (self.filler(host), self.mount_point.display());
        host.sh(&format!("rm -f '{filler}'; sync '{dir}'"));
    }

    fn filler(&self, host: &Host) -> String {
        let device = |path| rustix::fs::stat(path).unwrap().st_dev;
        assert_ne!(
            device(host.path(&self.mount_point)),
            device(self.mount_point.clone()),
            "the disk of {} is not mounted",
            host.name()
        );
        self.mount_point.join(FILLER).display().to_string()
    }

    pub(crate) fn mount(&self, host: &Host) {
        if host.has_own_devices() {
            add_loop_devices(host);
        }
        let (image, dir) = (self.image.display(), self.mount_point.display());
        // Another host may take the free device first.
        wait_for("a loop device", || {
            host.run(shell(&format!("mount -t ext4 -o loop '{image}' '{dir}'"))).ok()
        });
        // Outside the host the folder is empty but for this way in.
        let socket = self.mount_point.join(SOCKET);
        std::os::unix::fs::symlink(host.path(&socket), socket).unwrap();
    }

    /// Keeps what has reached the device, and not what is only in the file system's cache. The host
    /// goes on with a file that has no name any more.
    pub(crate) fn cut_power(&self) {
        fs::remove_file(self.mount_point.join(SOCKET)).unwrap();
        let copy = self.image.with_extension("copy");
        // A copy that still equals the disk afterwards is of one moment.
        wait_for("the disk to hold still", || {
            let mut command = shell(r#"cp --sparse=auto "$1" "$2"; cmp "$1" "$2""#);
            command.arg("copy").arg(&self.image).arg(&copy);
            Output::of(command).ok()
        });
        fs::rename(copy, &self.image).unwrap();
    }
}

fn add_loop_devices(host: &Host) {
    let add = |name: &str, kind, major, minor| {
        let path = host.path(format!("/dev/{name}"));
        mknodat(CWD, path, kind, Mode::RUSR | Mode::WUSR, makedev(major, minor)).unwrap();
    };
    add("loop-control", FileType::CharacterDevice, 10, 237);
    (0..LOOP_DEVICES).for_each(|it| add(&format!("loop{it}"), FileType::BlockDevice, 7, it));
}
