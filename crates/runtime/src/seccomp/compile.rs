//! Compiles a profile to classic BPF: a binary search over runs of calls that share a verdict.

use std::collections::BTreeMap;

use muster_model::image::Platform;
use rustix::thread::CapabilitySet;

use super::profile::{Action, Comparison, Condition, Profile};
use crate::{
    error::{Result, RuntimeError},
    host::KernelVersion,
};

/// One of the calling conventions that this machine's kernel takes.
pub(super) struct Abi {
    /// The kernel's `AUDIT_ARCH_*` value.
    pub audit: u32,
    pub number: fn(&str) -> Option<i32>,
    /// Whether arguments have 64 bits.
    wide: bool,
}

macro_rules! abi {
    ($table:ident, $audit:literal, $wide:literal) => {
        Abi {
            audit: $audit,
            number: |name| name.parse::<syscalls::$table::Sysno>().ok().map(|call| call.id()),
            wide: $wide,
        }
    };
}

#[cfg(target_arch = "x86_64")]
pub(super) const ABIS: &[Abi] = &[abi!(x86_64, 0xC000_003E, true), abi!(x86, 0x4000_0003, false)];
#[cfg(target_arch = "aarch64")]
pub(super) const ABIS: &[Abi] = &[
    // The table's name for the call differs from the kernel's on this architecture.
    Abi {
        number: |name| {
            (abi!(aarch64, 0, true).number)(if name == "newfstatat" { "fstatat" } else { name })
        },
        ..abi!(aarch64, 0xC000_00B7, true)
    },
];
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("Muster runs on x86-64 and 64-bit Arm");

pub(super) const LOAD: u16 = 0x20;
pub(super) const AND: u16 = 0x54;
pub(super) const JUMP: u16 = 0x05;
pub(super) const IF_EQUAL: u16 = 0x15;
pub(super) const IF_GREATER: u16 = 0x25;
pub(super) const IF_AT_LEAST: u16 = 0x35;
pub(super) const RETURN: u16 = 0x06;

/// Offsets in the kernel's `seccomp_data`.
const NUMBER_AT: u32 = 0;
const ABI_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

/// Calls from here on belong to the x32 convention, which profiles' rules would not match.
const X32_FIRST: u32 = 0x4000_0000;

const ABSENT: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned();

/// The kernel's limit.
const INSTRUCTIONS_MAX: usize = 4096;

/// An instruction, laid out as a little-endian `sock_filter`. Jumps count the instructions skipped.
const fn instruction(code: u16, if_true: u8, if_false: u8, operand: u32) -> u64 {
    code as u64 | (if_true as u64) << 16 | (if_false as u64) << 24 | (operand as u64) << 32
}

const fn plain(code: u16, operand: u32) -> u64 {
    instruction(code, 0, 0, operand)
}

pub(crate) fn compile(
    profile: &Profile,
    capabilities: CapabilitySet,
    kernel: KernelVersion,
) -> Result<Vec<u64>> {
    let invalid =
        |cause: &str| RuntimeError::Invalid(format!("the seccomp profile is not valid: {cause}"));
    if profile.syscalls.iter().flat_map(|rule| &rule.args).any(|condition| condition.index > 5) {
        return Err(invalid("a system call has arguments 0 to 5"));
    }
    let mut program = vec![plain(LOAD, ABI_AT)];
    for abi in ABIS {
        let search = search(&runs(profile, abi, capabilities, kernel));
        program.extend([
            instruction(IF_EQUAL, 1, 0, abi.audit),
            plain(JUMP, search.len() as u32 + 1),
            plain(LOAD, NUMBER_AT),
        ]);
        program.extend(search);
    }
    program.push(plain(RETURN, libc::SECCOMP_RET_KILL_PROCESS));
    if program.len() > INSTRUCTIONS_MAX {
        return Err(invalid("it has more rules than the kernel takes"));
    }
    Ok(program)
}

/// The code that judges each call, by the first number of a run of calls that share it.
fn runs(
    profile: &Profile,
    abi: &Abi,
    capabilities: CapabilitySet,
    kernel: KernelVersion,
) -> Vec<(u32, Vec<u64>)> {
    let architecture = Platform::native().architecture.unwrap_or_default();
    // Rules with conditions are tried in order; then comes the first rule without any, or the default.
    let mut calls: BTreeMap<u32, (Vec<u64>, Option<u32>)> = BTreeMap::new();
    for rule in
        profile.syscalls.iter().filter(|rule| rule.applies(capabilities, &architecture, kernel))
    {
        let verdict = rule.action.verdict(rule.errno_ret);
        for number in rule.name.iter().chain(&rule.names).filter_map(|name| (abi.number)(name)) {
            let (conditional, otherwise) = calls.entry(number.cast_unsigned()).or_default();
            if rule.args.is_empty() {
                otherwise.get_or_insert(verdict);
            } else {
                conditional.extend(guarded(&rule.args, abi.wide, verdict));
            }
        }
    }

    let default = profile.default_action.verdict(profile.default_errno_ret);
    let known_end = calls.last_key_value().map_or(0, |(last, _)| last + 1);
    // A call newer than the profile reads as absent, not forbidden, so that C libraries fall back.
    let newer = if profile.default_action == Action::Errno { ABSENT } else { default };
    let known = (0..known_end).map(|number| {
        let (mut code, otherwise) = calls.remove(&number).unwrap_or_default();
        code.push(plain(RETURN, otherwise.unwrap_or(default)));
        (number, code)
    });
    let mut runs: Vec<_> = known
        .chain([(known_end, vec![plain(RETURN, newer)]), (X32_FIRST, vec![plain(RETURN, ABSENT)])])
        .collect();
    runs.dedup_by(|later, earlier| later.1 == earlier.1);
    runs
}

fn search(runs: &[(u32, Vec<u64>)]) -> Vec<u64> {
    let (low, high) = runs.split_at(runs.len() / 2);
    let Some((pivot, only)) = high.first() else { return Vec::new() };
    if low.is_empty() {
        return only.clone();
    }
    let low = search(low);
    let branch = match u8::try_from(low.len()) {
        Ok(skip) => vec![instruction(IF_AT_LEAST, skip, 0, *pivot)],
        Err(_) => vec![instruction(IF_AT_LEAST, 0, 1, *pivot), plain(JUMP, low.len() as u32)],
    };
    [branch, low, search(high)].concat()
}

/// Returns `verdict` if the conditions hold, and otherwise falls through.
///
/// As in runc, several conditions on one argument are alternatives.
fn guarded(conditions: &[Condition], wide: bool, verdict: u32) -> Vec<u64> {
    let repeats = |condition: &Condition| {
        conditions.iter().filter(|other| other.index == condition.index).count() > 1
    };
    if conditions.iter().any(repeats) {
        return conditions
            .iter()
            .flat_map(|condition| guarded(&[*condition], wide, verdict))
            .collect();
    }
    conditions.iter().rev().fold(vec![plain(RETURN, verdict)], |rest, condition| {
        // At most six tests of six instructions, so the distance fits.
        [test(condition, wide, rest.len() as u8), rest].concat()
    })
}

/// Falls through if `condition` holds, and otherwise skips the `rest` instructions that follow.
fn test(condition: &Condition, wide: bool, rest: u8) -> Vec<u64> {
    let halves = |value: u64| ((value >> 32) as u32, value as u32);
    let at = ARGUMENTS_AT + 8 * u32::from(condition.index);
    let (high, low) = halves(condition.value);
    // Where a jump lands, for the comparison being true and false; negated comparisons swap them.
    let negated =
        matches!(condition.op, Comparison::NotEqual | Comparison::Less | Comparison::LessOrEqual);
    let (yes, no) = if negated { (rest, 0) } else { (0, rest) };
    let (high_test, low_test) = match condition.op {
        Comparison::Equal | Comparison::NotEqual => (
            vec![instruction(IF_EQUAL, 0, no + 2, high)],
            vec![instruction(IF_EQUAL, yes, no, low)],
        ),
        Comparison::MaskedEqual => {
            let (wanted_high, wanted_low) = halves(condition.value_two & condition.value);
            (
                vec![plain(AND, high), instruction(IF_EQUAL, 0, no + 3, wanted_high)],
                vec![plain(AND, low), instruction(IF_EQUAL, yes, no, wanted_low)],
            )
        }
        Comparison::Greater
        | Comparison::LessOrEqual
        | Comparison::GreaterOrEqual
        | Comparison::Less => {
            let strict = matches!(condition.op, Comparison::Greater | Comparison::LessOrEqual);
            (
                vec![
                    instruction(IF_GREATER, yes + 3, 0, high),
                    instruction(IF_EQUAL, 0, no + 2, high),
                ],
                vec![instruction(if strict { IF_GREATER } else { IF_AT_LEAST }, yes, no, low)],
            )
        }
    };
    let high_half = if wide { [vec![plain(LOAD, at + 4)], high_test].concat() } else { Vec::new() };
    [high_half, vec![plain(LOAD, at)], low_test].concat()
}
