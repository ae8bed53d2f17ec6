use rustix::thread::CapabilitySet;

use super::{Profile, compile::*};
use crate::host::KernelVersion;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const FORBIDDEN: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
const ABSENT: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

/// Runs a filter as the kernel would.
fn run(program: &[u64], audit: u32, number: u32, arguments: [u64; 2]) -> u32 {
    let mut data = vec![number, audit, 0, 0];
    data.extend(arguments.iter().flat_map(|argument| [*argument as u32, (argument >> 32) as u32]));
    let (mut at, mut value) = (0, 0);
    loop {
        let word = program[at];
        let operand = (word >> 32) as u32;
        let branch = |taken: bool| usize::from((word >> if taken { 16 } else { 24 }) as u8);
        at += 1;
        match word as u16 {
            LOAD => value = data[operand as usize / 4],
            AND => value &= operand,
            JUMP => at += operand as usize,
            IF_EQUAL => at += branch(value == operand),
            IF_GREATER => at += branch(value > operand),
            IF_AT_LEAST => at += branch(value >= operand),
            RETURN => return operand,
            other => panic!("unknown instruction {other:#x}"),
        }
    }
}

fn build(profile: &Profile, capabilities: CapabilitySet) -> Vec<u64> {
    compile(profile, capabilities, KernelVersion(6, 1)).unwrap()
}

fn call(program: &[u64], abi: &Abi, name: &str, arguments: [u64; 2]) -> u32 {
    run(program, abi.audit, (abi.number)(name).unwrap() as u32, arguments)
}

#[test]
fn the_standard_profile_refuses_what_reaches_beyond_the_container() {
    let program = build(&Profile::standard(), CapabilitySet::empty());
    for abi in ABIS {
        for (name, argument, verdict) in [
            ("read", 0, ALLOW),
            ("openat", 0, ALLOW),
            ("mount", 0, FORBIDDEN),
            ("keyctl", 0, FORBIDDEN),
            ("unshare", 0, FORBIDDEN),
            ("io_uring_setup", 0, FORBIDDEN),
            ("clone", libc::SIGCHLD as u64, ALLOW),
            ("clone", libc::CLONE_NEWUSER as u64, FORBIDDEN),
            ("clone3", 0, ABSENT),
            ("socket", libc::AF_INET as u64, ALLOW),
            ("socket", libc::AF_VSOCK as u64, FORBIDDEN),
            ("socket", 1 << 32 | libc::AF_VSOCK as u64, FORBIDDEN),
            ("personality", 8, ALLOW),
            ("personality", 0x4_0000, FORBIDDEN),
        ] {
            assert_eq!(
                call(&program, abi, name, [argument, 0]),
                verdict,
                "{name}({argument:#x}) on {:#x}",
                abi.audit
            );
        }
        assert_eq!(run(&program, abi.audit, 5000, [0, 0]), ABSENT);
    }
    assert_eq!(run(&program, 0x1234, 0, [0, 0]), libc::SECCOMP_RET_KILL_PROCESS);
}

#[test]
fn a_capability_unlocks_its_own_calls_only() {
    let program = build(&Profile::standard(), CapabilitySet::SYS_ADMIN);
    for (name, verdict) in
        [("mount", ALLOW), ("clone3", ALLOW), ("clone", ALLOW), ("reboot", FORBIDDEN)]
    {
        assert_eq!(
            call(&program, &ABIS[0], name, [libc::CLONE_NEWNS as u64, 0]),
            verdict,
            "{name}"
        );
    }
}

#[test]
fn comparisons_see_all_64_bits() {
    const PIVOT: u64 = 5 << 32 | 5;
    type Holds = fn(u64) -> bool;
    let comparisons: [(&str, Holds); 7] = [
        ("EQ", |n| n == PIVOT),
        ("NE", |n| n != PIVOT),
        ("LT", |n| n < PIVOT),
        ("LE", |n| n <= PIVOT),
        ("GT", |n| n > PIVOT),
        ("GE", |n| n >= PIVOT),
        ("MASKED_EQ", |n| n & PIVOT == 4 << 32 | 4),
    ];
    for (op, holds) in comparisons {
        let json = serde_json::json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{
            "names": ["read"], "action": "SCMP_ACT_ERRNO", "includes": null,
            "args": [
                {"index": 0, "value": PIVOT, "valueTwo": 4u64 << 32 | 4, "op": format!("SCMP_CMP_{op}")},
                {"index": 1, "value": 1, "op": "SCMP_CMP_EQ"},
            ],
        }]});
        let program = build(&Profile::parse(&json.to_string()).unwrap(), CapabilitySet::empty());
        for argument in (4..=6).flat_map(|high| (4..=6).map(move |low| high << 32 | low)) {
            let verdict = if holds(argument) { FORBIDDEN } else { ALLOW };
            assert_eq!(
                call(&program, &ABIS[0], "read", [argument, 1]),
                verdict,
                "{op} {argument:#x}"
            );
            assert_eq!(
                call(&program, &ABIS[0], "read", [argument, 0]),
                ALLOW,
                "{op} {argument:#x}"
            );
        }
    }
}

#[test]
fn a_profile_that_allows_by_default_cannot_be_passed_by_another_convention() {
    let json = r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"name": "mkdirat", "action": "SCMP_ACT_ERRNO"}]}"#;
    let program = build(&Profile::parse(json).unwrap(), CapabilitySet::empty());
    for abi in ABIS {
        assert_eq!(call(&program, abi, "mkdirat", [0, 0]), FORBIDDEN);
        assert_eq!(call(&program, abi, "statx", [0, 0]), ALLOW);
        assert_eq!(run(&program, abi.audit, 0x4000_0000 | 258, [0, 0]), ABSENT);
    }
}

#[test]
fn a_profile_that_cannot_be_carried_out_is_refused() {
    let error = Profile::parse(r#"{"defaultAction": "SCMP_ACT_NOTIFY"}"#).unwrap_err();
    assert!(error.to_string().contains("SCMP_ACT_NOTIFY"), "{error}");
}
