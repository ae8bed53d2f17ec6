//! Network namespaces and their settings.
//!
//! Invariant: [`within`] changes the namespace of a thread of its own, which then ends, so a
//! caller's thread is never left in another namespace.

use std::{
    fs::{self, File},
    io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use rustix::{
    io::Errno,
    mount::UnmountFlags,
    thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space},
};

use super::{is, tolerate};

const CURRENT: &str = "/proc/thread-self/ns/net";
const NSFS_MAGIC: rustix::fs::FsWord = 0x6e73_6673;

/// Runs `body` in `namespace`. Sockets that it opens, and programs that it starts, stay there.
pub fn within<T: Send>(
    namespace: impl AsFd,
    body: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let namespace = namespace.as_fd();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, move || {
            enter(namespace)?;
            body()
        })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Moves the calling thread.
pub fn enter(namespace: impl AsFd) -> io::Result<()> {
    Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?)
}

/// Moves the calling thread, which must be one of [`within`], to a new namespace.
pub fn enter_new() -> io::Result<OwnedFd> {
    #[allow(unsafe_code)]
    // SAFETY: only unsharing the table of descriptors can break what other code relies on.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
    current()
}

pub fn current() -> io::Result<OwnedFd> {
    File::open(CURRENT).map(OwnedFd::from)
}

/// Keeps the calling thread's namespace alive, at `path`, with no process in it.
pub fn pin(path: &Path) -> io::Result<()> {
    File::create(path)?;
    Ok(rustix::mount::mount_bind(CURRENT, path)?)
}

pub fn pinned(path: &Path) -> io::Result<Option<OwnedFd>> {
    let file = match File::open(path) {
        Err(error) if is(Errno::NOENT, &error) => return Ok(None),
        file => file?,
    };
    Ok((rustix::fs::fstatfs(&file)?.f_type == NSFS_MAGIC).then(|| file.into()))
}

pub fn unpin(path: &Path) -> io::Result<()> {
    while pinned(path)?.is_some() {
        rustix::mount::unmount(path, UnmountFlags::DETACH)?;
    }
    Ok(())
}

/// Reads a setting below `/proc/sys/net`, in the calling thread's namespace.
pub fn setting(name: impl AsRef<Path>) -> io::Result<String> {
    Ok(fs::read_to_string(Path::new("/proc/sys/net").join(name))?.trim_end().to_owned())
}

pub fn set(name: impl AsRef<Path>, value: &str) -> io::Result<()> {
    fs::write(Path::new("/proc/sys/net").join(name), value)
}

/// Writes only what differs, since a write wakes whoever watches the host's network.
pub fn ensure(name: impl AsRef<Path>, value: &str) -> io::Result<()> {
    if setting(&name)? == value { Ok(()) } else { set(name, value) }
}

/// `link` may be `default`, for those made later. A kernel without IPv6 has no such setting.
pub fn disable_ipv6(link: &str) -> io::Result<()> {
    tolerate(Errno::NOENT, set(format!("ipv6/conf/{link}/disable_ipv6"), "1"))
}
