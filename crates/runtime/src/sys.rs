//! The system calls that have no safe wrapper, each behind one.
#![allow(unsafe_code)]

use std::{
    io,
    mem::{MaybeUninit, size_of},
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    ptr,
};

use rustix::{process::Pid, thread::UnshareFlags};

fn check(result: impl Into<i64>) -> io::Result<i64> {
    let result = result.into();
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Proof that this process has one thread, and so may fork and then run any code.
#[derive(Clone, Copy)]
pub(crate) struct SingleThreaded(());

impl SingleThreaded {
    /// For the start of a helper, which then makes no thread that outlives a call.
    pub fn check() -> io::Result<Self> {
        match std::fs::read_dir("/proc/self/task")?.count() {
            1 => Ok(Self(())),
            threads => Err(io::Error::other(format!(
                "a helper must have one thread, and this has {threads}"
            ))),
        }
    }

    /// Runs `child` in a new process, which exits with its result and drops nothing of its parent's.
    pub fn fork(self, child: impl FnOnce() -> u8) -> io::Result<Pid> {
        // SAFETY: with one thread, no lock can be held in the copy.
        let pid = unsafe { libc::fork() };
        check(pid)?;
        Pid::from_raw(pid).map_or_else(
            || {
                let code = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child))
                    .unwrap_or(u8::MAX);
                // SAFETY: ends the process; it has no preconditions.
                unsafe { libc::_exit(code.into()) }
            },
            Ok,
        )
    }

    /// Closes every descriptor above 2 except `keep`. Only for a child of `fork`, whose
    /// inherited handles are never used or dropped again.
    pub fn close_all_but(self, keep: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut keep: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd().cast_unsigned()).collect();
        keep.sort_unstable();
        let mut first = 3;
        for kept in keep.into_iter().chain([u32::MAX]) {
            if first < kept {
                // SAFETY: see above; no live handle owns a descriptor in the range.
                check(unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) })?;
            }
            first = first.max(kept.saturating_add(1));
        }
        Ok(())
    }
}

/// Gives the calling thread new namespaces, or its own root and working directory.
pub(crate) fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table can break Rust's assumptions, and that is left out.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags - UnshareFlags::FILES) }?)
}

/// Takes real-time signals too, which the safe wrappers do not.
pub(crate) fn kill(pid: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: takes plain numbers.
    check(unsafe { libc::kill(pid.as_raw_pid(), signal) }).map(drop)
}

pub(crate) fn ignore_signals(signals: &[i32]) {
    for signal in signals {
        // SAFETY: installs no handler.
        unsafe { libc::signal(*signal, libc::SIG_IGN) };
    }
}

/// Asks the kernel directly, since the C library will not touch the two signals that it keeps for
/// itself, and yet leaves them ignored in a process that it spawns.
pub(crate) fn restore_signal(signal: i32) {
    let default_action = [0u64; 4];
    // SAFETY: all zeroes is the kernel's `struct sigaction` for the default, with its mask of 8 bytes.
    unsafe {
        libc::syscall(libc::SYS_rt_sigaction, signal, default_action.as_ptr(), 0usize, 8usize)
    };
}

fn all_signals() -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set.
    unsafe {
        libc::sigfillset(set.as_mut_ptr());
        set.assume_init()
    }
}

/// Ignored and blocked signals survive `exec`, and a command expects neither.
pub(crate) fn restore_all_signals() {
    (1..=libc::SIGRTMAX()).for_each(restore_signal);
    // SAFETY: the set outlives the call.
    unsafe { libc::sigprocmask(libc::SIG_UNBLOCK, &all_signals(), ptr::null_mut()) };
}

pub(crate) fn block_all_signals() {
    // SAFETY: the set outlives the call.
    unsafe { libc::sigprocmask(libc::SIG_BLOCK, &all_signals(), ptr::null_mut()) };
}

/// Waits for one of the signals that `block_all_signals` holds back.
pub(crate) fn next_signal() -> io::Result<i32> {
    // SAFETY: the set outlives the call.
    let signal = unsafe { libc::sigwaitinfo(&all_signals(), ptr::null_mut()) };
    check(signal).map(|_| signal)
}

/// `program` is classic BPF, an instruction to a word.
pub(crate) fn load_seccomp(program: &[u64]) -> io::Result<()> {
    let len = u16::try_from(program.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
    // Without this flag, older kernels slow every filtered process with a speculation barrier.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel copies `len` instructions of 8 bytes, and verifies them.
    check(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })
    .map(drop)
}

/// Sets `MOUNT_ATTR_*` bits on a mount and everything below it.
pub(crate) fn restrict_mount(mount: BorrowedFd<'_>, attributes: u64) -> io::Result<()> {
    let attr: [u64; 4] = [attributes, 0, 0, 0];
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: `attr` has the layout of `struct mount_attr`, and outlives the call.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            attr.as_ptr(),
            size_of_val(&attr),
        )
    })
    .map(drop)
}

/// Makes an eBPF `program` decide which devices the processes of a v2 cgroup may use.
pub(crate) fn attach_device_filter(cgroup: BorrowedFd<'_>, program: &[u64]) -> io::Result<()> {
    const PROG_LOAD: i32 = 5;
    const PROG_ATTACH: i32 = 8;
    const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
    const ATTACH_CGROUP_DEVICE: u32 = 6;
    /// Lets a privileged task add filters of its own below.
    const ALLOW_MULTI: u32 = 2;

    #[repr(C)]
    struct Load {
        kind: u32,
        count: u32,
        instructions: u64,
        licence: u64,
    }

    let load = Load {
        kind: PROG_TYPE_CGROUP_DEVICE,
        count: u32::try_from(program.len()).map_err(io::Error::other)?,
        instructions: program.as_ptr() as u64,
        licence: c"Dual MIT/GPL".as_ptr() as u64,
    };
    // SAFETY: `load` is the start of `union bpf_attr` for this command, and what it points to outlives the call.
    let fd = check(unsafe {
        libc::syscall(libc::SYS_bpf, PROG_LOAD, &raw const load, size_of::<Load>())
    })?;
    // SAFETY: the kernel has just made this descriptor for us.
    let loaded = unsafe { OwnedFd::from_raw_fd(fd as RawFd) };
    let attach =
        [cgroup.as_raw_fd() as u32, loaded.as_raw_fd() as u32, ATTACH_CGROUP_DEVICE, ALLOW_MULTI];
    // SAFETY: `attach` is the start of `union bpf_attr` for this command.
    check(unsafe {
        libc::syscall(libc::SYS_bpf, PROG_ATTACH, attach.as_ptr(), size_of_val(&attach))
    })
    .map(drop)
}
