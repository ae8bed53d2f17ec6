//! The profile that a container gets unless it names another.
//!
//! Invariant: it allows nothing that Docker's default refuses. Calls are allowed
//! by name, so that one which a new kernel adds stays refused until it is listed.

use super::profile::{Action, Comparison, Condition, Profile, Rule, Scope};

/// Calls that touch only what the container's namespaces already confine, by subject.
const ALLOWED: &[&str] = &[
    // Reading and writing.
    "read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek _llseek sendfile sendfile64
     splice tee vmsplice copy_file_range readahead cachestat fadvise64 fadvise64_64 arm_fadvise64_64 fallocate
     truncate truncate64 ftruncate ftruncate64 sync syncfs fsync fdatasync sync_file_range sync_file_range2
     arm_sync_file_range io_setup io_submit io_cancel io_destroy io_getevents io_pgetevents io_pgetevents_time64",
    // Descriptors.
    "open openat openat2 creat close close_range dup dup2 dup3 pipe pipe2 fcntl fcntl64 flock ioctl memfd_create
     memfd_secret name_to_handle_at",
    // Names in the file system.
    "getcwd chdir fchdir getdents getdents64 mkdir mkdirat rmdir mknod mknodat link linkat symlink symlinkat unlink
     unlinkat rename renameat renameat2 readlink readlinkat",
    // Files' attributes.
    "access faccessat faccessat2 stat stat64 lstat lstat64 fstat fstat64 fstatat fstatat64 newfstatat statx statfs
     statfs64 fstatfs fstatfs64 statmount listmount umask chmod fchmod fchmodat fchmodat2 chown chown32 lchown lchown32
     fchown fchown32 fchownat utime utimes futimesat utimensat utimensat_time64 getxattr lgetxattr fgetxattr getxattrat
     setxattr lsetxattr fsetxattr setxattrat listxattr llistxattr flistxattr listxattrat removexattr lremovexattr
     fremovexattr removexattrat",
    // Waiting for events.
    "select _newselect pselect6 pselect6_time64 poll ppoll ppoll_time64 epoll_create epoll_create1 epoll_ctl
     epoll_wait epoll_pwait epoll_pwait2 eventfd eventfd2 inotify_init inotify_init1 inotify_add_watch inotify_rm_watch
     fanotify_mark futex futex_time64 futex_wait futex_waitv futex_wake futex_requeue get_robust_list set_robust_list",
    // Memory.
    "brk mmap mmap2 mremap munmap mprotect mseal madvise mincore msync mlock mlock2 mlockall munlock munlockall
     membarrier remap_file_pages map_shadow_stack pkey_alloc pkey_free pkey_mprotect",
    // Processes and threads.
    "fork vfork execve execveat exit exit_group wait4 waitid waitpid getpid getppid gettid getpgid getpgrp setpgid getsid
     setsid pidfd_open process_mrelease process_vm_readv process_vm_writev ptrace prctl arch_prctl modify_ldt rseq
     set_tid_address get_thread_area set_thread_area restart_syscall uretprobe riscv_flush_icache riscv_hwprobe",
    // Scheduling and limits.
    "sched_yield sched_getaffinity sched_setaffinity sched_getattr sched_setattr sched_getparam sched_setparam
     sched_getscheduler sched_setscheduler sched_get_priority_min sched_get_priority_max sched_rr_get_interval
     sched_rr_get_interval_time64 getpriority setpriority ioprio_get ioprio_set getcpu getrlimit ugetrlimit setrlimit
     prlimit64 getrusage times",
    // Identity, and confining oneself further.
    "getuid getuid32 geteuid geteuid32 getresuid getresuid32 setuid setuid32 setreuid setreuid32 setresuid setresuid32
     setfsuid setfsuid32 getgid getgid32 getegid getegid32 getresgid getresgid32 setgid setgid32 setregid setregid32
     setresgid setresgid32 setfsgid setfsgid32 getgroups getgroups32 setgroups setgroups32 capget capset seccomp
     landlock_create_ruleset landlock_add_rule landlock_restrict_self",
    // Signals.
    "kill tkill tgkill pidfd_send_signal pause alarm sigaltstack signalfd signalfd4 sigprocmask sigreturn rt_sigaction
     rt_sigprocmask rt_sigpending rt_sigsuspend rt_sigreturn rt_sigqueueinfo rt_tgsigqueueinfo rt_sigtimedwait
     rt_sigtimedwait_time64",
    // Time. The kernel itself refuses adjustments without CAP_SYS_TIME.
    "time gettimeofday clock_gettime clock_gettime64 clock_getres clock_getres_time64 nanosleep clock_nanosleep
     clock_nanosleep_time64 adjtimex clock_adjtime clock_adjtime64 getitimer setitimer timer_create timer_delete
     timer_getoverrun timer_gettime timer_gettime64 timer_settime timer_settime64 timerfd_create timerfd_gettime
     timerfd_gettime64 timerfd_settime timerfd_settime64",
    // Sockets.
    "socket socketpair socketcall bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt
     send sendto sendmsg sendmmsg recv recvfrom recvmsg recvmmsg recvmmsg_time64",
    // System V and POSIX queues, semaphores and shared memory.
    "ipc msgget msgctl msgsnd msgrcv semget semctl semop semtimedop semtimedop_time64 shmget shmctl shmat shmdt mq_open
     mq_unlink mq_notify mq_getsetattr mq_timedsend mq_timedsend_time64 mq_timedreceive mq_timedreceive_time64",
    // The machine.
    "uname sysinfo getrandom",
];

/// Calls that a capability unlocks.
const ALLOWED_WITH: &[(&str, &str)] = &[
    (
        "SYS_ADMIN",
        "clone clone3 unshare setns mount umount umount2 fsopen fsconfig fsmount fspick open_tree move_mount
         mount_setattr quotactl quotactl_fd sethostname setdomainname fanotify_init lookup_dcookie bpf perf_event_open
         syslog lsm_get_self_attr lsm_set_self_attr lsm_list_modules",
    ),
    ("BPF", "bpf"),
    ("DAC_READ_SEARCH", "open_by_handle_at"),
    ("PERFMON", "perf_event_open"),
    ("SYSLOG", "syslog"),
    ("SYS_BOOT", "reboot"),
    ("SYS_CHROOT", "chroot"),
    ("SYS_MODULE", "init_module finit_module delete_module"),
    ("SYS_NICE", "mbind get_mempolicy set_mempolicy set_mempolicy_home_node"),
    ("SYS_PACCT", "acct"),
    ("SYS_PTRACE", "kcmp pidfd_getfd process_madvise"),
    ("SYS_RAWIO", "ioperm iopl"),
    ("SYS_TIME", "stime settimeofday clock_settime clock_settime64"),
    ("SYS_TTY_CONFIG", "vhangup"),
];

const NAMESPACE_FLAGS: i32 = libc::CLONE_NEWNS
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET;

/// Linux and 32-bit Linux, each also with a 2.6 version number, and the query.
const PERSONALITIES: [u32; 5] = [0, 0x8, 0x2_0000, 0x2_0008, u32::MAX];

impl Profile {
    pub fn standard() -> Self {
        let allow = |names: &str| Rule {
            names: names.split_whitespace().map(String::from).collect(),
            ..Rule::default()
        };
        let with =
            |capability: &str| Scope { caps: vec![capability.to_owned()], ..Scope::default() };
        // Masked, because the kernel reads these arguments as 32 bits whatever the rest holds.
        let first_argument = |mask: u32, value: u32| {
            vec![Condition {
                index: 0,
                value: mask.into(),
                value_two: value.into(),
                op: Comparison::MaskedEqual,
            }]
        };

        let mut rules: Vec<Rule> = ALLOWED.iter().map(|names| allow(names)).collect();
        rules.extend(
            ALLOWED_WITH
                .iter()
                .map(|(capability, names)| Rule { includes: with(capability), ..allow(names) }),
        );
        rules.extend(PERSONALITIES.map(|persona| Rule {
            args: first_argument(u32::MAX, persona),
            ..allow("personality")
        }));
        // Sockets to the hypervisor and to the kernel's cryptography belong to no namespace.
        rules.extend([libc::AF_VSOCK, libc::AF_ALG].map(|family| Rule {
            action: Action::Errno,
            args: first_argument(u32::MAX, family.cast_unsigned()),
            ..allow("socket")
        }));
        rules.push(Rule {
            args: first_argument(NAMESPACE_FLAGS.cast_unsigned(), 0),
            ..allow("clone")
        });
        // A filter cannot see `clone3`'s flags; told that it is absent, C libraries use `clone`.
        let absent = u16::try_from(libc::ENOSYS).ok();
        rules.push(Rule {
            action: Action::Errno,
            errno_ret: absent,
            excludes: with("SYS_ADMIN"),
            ..allow("clone3")
        });
        Self { default_action: Action::Errno, default_errno_ret: None, syscalls: rules }
    }
}
