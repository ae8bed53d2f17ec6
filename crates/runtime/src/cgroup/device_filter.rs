//! A list of allowed devices as each version of cgroups takes it: lines, or an eBPF program.

use muster_model::spec::{DeviceKind, DeviceRule};

/// The kernel takes any line that starts with `a` as "allow everything", whatever follows.
pub(super) fn v1_lines(rules: &[DeviceRule]) -> impl Iterator<Item = String> {
    rules.iter().flat_map(|rule| {
        let kinds = [DeviceKind::Block, DeviceKind::Char]
            .into_iter()
            .filter(|kind| rule.kind.is_none_or(|own| own == *kind));
        kinds.map(|kind| DeviceRule { kind: Some(kind), ..*rule }.to_string())
    })
}

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x54;
const SHIFT_RIGHT: u8 = 0x74;
const SET: u8 = 0xb7;
const SKIP_IF_DIFFERENT: u8 = 0x56;
const SKIP_IF_ANY_BIT: u8 = 0x46;
const EXIT: u8 = 0x95;

/// Registers.
const RESULT: u8 = 0;
const REQUEST: u8 = 1;
const KIND: u8 = 2;
const ACCESS: u8 = 3;
const MAJOR: u8 = 4;
const MINOR: u8 = 5;

/// Laid out as a little-endian `bpf_insn`.
const fn instruction(code: u8, target: u8, source: u8, offset: u16, operand: u32) -> u64 {
    code as u64
        | (target as u64) << 8
        | (source as u64) << 12
        | (offset as u64) << 16
        | (operand as u64) << 32
}

pub(super) fn v2_program(rules: &[DeviceRule]) -> Vec<u64> {
    let answer = |allowed: bool| {
        [instruction(SET, RESULT, 0, 0, allowed.into()), instruction(EXIT, 0, 0, 0, 0)]
    };
    // The request is three words: access and kind together, major, minor.
    let mut program = vec![
        instruction(LOAD_WORD, KIND, REQUEST, 0, 0),
        instruction(AND, KIND, 0, 0, 0xffff),
        instruction(LOAD_WORD, ACCESS, REQUEST, 0, 0),
        instruction(SHIFT_RIGHT, ACCESS, 0, 0, 16),
        instruction(LOAD_WORD, MAJOR, REQUEST, 4, 0),
        instruction(LOAD_WORD, MINOR, REQUEST, 8, 0),
    ];
    for rule in rules {
        let kind = rule.kind.map(|kind| if kind == DeviceKind::Block { 1 } else { 2 });
        let denied = u32::from(!rule.access.mknod)
            | u32::from(!rule.access.read) << 1
            | u32::from(!rule.access.write) << 2;
        let numbers = [(KIND, kind), (MAJOR, rule.major), (MINOR, rule.minor)];
        let numbers = numbers
            .into_iter()
            .filter_map(|(register, value)| Some((SKIP_IF_DIFFERENT, register, value?)));
        // The access test always stands, since the kernel refuses a program with code that nothing reaches.
        let tests: Vec<_> = numbers.chain([(SKIP_IF_ANY_BIT, ACCESS, denied)]).collect();
        for (later_tests, (code, register, value)) in (0..tests.len() as u16).rev().zip(tests) {
            program.push(instruction(code, register, 0, later_tests + 2, value));
        }
        program.extend(answer(true));
    }
    program.extend(answer(false));
    program
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_for_any_kind_does_not_allow_everything_on_v1() {
        let rules = ["a *:* m", "c 1:3 rw"].map(|rule| rule.parse().unwrap());
        assert_eq!(v1_lines(&rules).collect::<Vec<_>>(), ["b *:* m", "c *:* m", "c 1:3 rw"]);
    }
}
