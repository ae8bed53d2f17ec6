//! Whether what clients saw of some registers fits one order in real time.
//!
//! Invariant: no value is written to a key twice, so a read names the write that it saw.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use todc_utils::{Action, History, Specification, WGLChecker};

/// How many operations before an impossible read are shown with it.
const CONTEXT: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// `None` if the key did not exist.
    Read(Option<u64>),
    Write(u64),
    /// A write on the condition that the key still has an earlier value.
    Swap {
        from: u64,
        to: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// It must never take effect.
    Refused,
    /// It may take effect once, at any later time.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub key: String,
    /// The manager that was asked.
    pub through: String,
    pub access: Access,
    pub outcome: Outcome,
    pub began: Duration,
    pub ended: Duration,
}

/// A description for each key whose history is not linearizable.
pub fn check(history: &[Operation]) -> Vec<String> {
    let mut by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
    history.iter().for_each(|it| by_key.entry(&it.key).or_default().push(it));
    by_key.into_values().filter_map(check_key).collect()
}

fn check_key(mut operations: Vec<&Operation>) -> Option<String> {
    operations.sort_by_key(|it| it.ended);
    if is_linearizable(&operations, Duration::MAX) {
        return None;
    }
    // Leaving reads out makes no history worse, so bisection finds the first that cannot be.
    let first = operations.partition_point(|it| is_linearizable(&operations, it.ended));
    let shown = &operations[first.saturating_sub(CONTEXT)..=first];
    let lines: Vec<_> = shown.iter().map(|it| format!("    {it}")).collect();
    Some(format!("I1: no order explains the last of these:\n{}", lines.join("\n")))
}

/// Whether it is so without the reads that ended after `until`.
fn is_linearizable(operations: &[&Operation], until: Duration) -> bool {
    let seen: BTreeSet<u64> = operations
        .iter()
        .filter_map(|it| match (it.access, it.outcome) {
            (Access::Read(value), Outcome::Done) => value,
            _ => None,
        })
        .collect();
    let mut events = Vec::new();
    for (caller, it) in operations.iter().enumerate() {
        // An unanswered write that nobody saw may as well not have happened. Leaving those out
        // keeps the search as narrow as the clients are few.
        let ended = match (it.access, it.outcome) {
            (Access::Read(_), _) if it.ended > until => continue,
            (_, Outcome::Done) => it.ended,
            (Access::Write(to) | Access::Swap { to, .. }, Outcome::Unknown)
                if seen.contains(&to) =>
            {
                Duration::MAX
            }
            (_, Outcome::Unknown | Outcome::Refused) => continue,
        };
        events.push((it.began, caller, Action::Call(it.access)));
        events.push((ended, caller, Action::Response(it.access)));
    }
    events.sort_by_key(|(time, _, action)| (*time, matches!(action, Action::Response(_))));
    let actions: Vec<_> = events.into_iter().map(|(_, caller, action)| (caller, action)).collect();
    actions.is_empty() || WGLChecker::<Register>::is_linearizable(History::from_actions(actions))
}

struct Register;

impl Specification for Register {
    type State = Option<u64>;
    type Operation = Access;

    fn init() -> Option<u64> {
        None
    }

    fn apply(access: &Access, held: &Option<u64>) -> (bool, Option<u64>) {
        match *access {
            Access::Read(value) => (value == *held, *held),
            Access::Write(value) => (true, Some(value)),
            Access::Swap { from, to } => (*held == Some(from), Some(to)),
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, through, access, outcome, began, ended } = self;
        let (began, ended) = (began.as_secs_f64(), ended.as_secs_f64());
        write!(f, "{began:.3} to {ended:.3} {key} through {through}: {access:?}, {outcome:?}")
    }
}

#[cfg(test)]
mod tests {
    use super::{Access::*, Outcome::*, *};

    type Step = (u64, u64, Access, Outcome);

    fn faults(steps: &[Step]) -> Vec<String> {
        let operation = |&(began, ended, access, outcome): &Step| Operation {
            key: "k".into(),
            through: "m1".into(),
            access,
            outcome,
            began: Duration::from_secs(began),
            ended: Duration::from_secs(ended),
        };
        check(&Vec::from_iter(steps.iter().map(operation)))
    }

    const FIRST: Step = (0, 1, Write(1), Done);

    fn read(at: u64, value: u64) -> Step {
        (at, at + 1, Read(Some(value)), Done)
    }

    #[test]
    fn what_one_order_explains_passes() {
        for steps in [
            vec![(0, 1, Read(None), Unknown)],
            vec![FIRST, (2, 9, Write(2), Done), read(3, 1), read(5, 2)],
            vec![FIRST, (2, 3, Write(2), Unknown), read(4, 1)],
            vec![FIRST, (2, 3, Write(2), Unknown), read(4, 1), read(6, 2)],
            vec![FIRST, (2, 3, Swap { from: 1, to: 2 }, Refused), read(4, 1)],
        ] {
            assert_eq!(faults(&steps), [""; 0], "{steps:?}");
        }
    }

    #[test]
    fn each_kind_of_anomaly_fails() {
        let swap = |to, outcome| (2, 3, Swap { from: 1, to }, outcome);
        let unsure = (2, 3, Write(2), Unknown);
        for (anomaly, steps) in [
            ("a stale read", vec![FIRST, (2, 3, Write(2), Done), read(4, 1)]),
            ("a lost write", vec![FIRST, (2, 3, Read(None), Done)]),
            ("going back", vec![FIRST, (2, 9, Write(2), Done), read(3, 2), read(5, 1)]),
            ("a read before its write", vec![FIRST, read(2, 2), (4, 5, Write(2), Unknown)]),
            ("two winners", vec![FIRST, swap(2, Done), swap(3, Done)]),
            ("a refusal that took effect", vec![FIRST, swap(2, Refused), read(4, 2)]),
            ("a write made twice", vec![unsure, read(4, 2), (6, 7, Write(3), Done), read(8, 2)]),
        ] {
            assert_eq!(faults(&steps).len(), 1, "{anomaly}");
        }
    }

    #[test]
    fn the_report_ends_with_the_stale_read() {
        let report = faults(&[FIRST, (2, 3, Write(2), Done), read(4, 2), read(6, 1), read(8, 2)]);
        assert!(
            report[0].ends_with("6.000 to 7.000 k through m1: Read(Some(1)), Done"),
            "{report:?}"
        );
    }
}
