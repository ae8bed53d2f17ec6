//! The faults of a run, as its seed has them.
//!
//! Invariant: kinds are dealt from a shuffled deck, so each comes once before any comes twice. A
//! longer run of a seed begins as a shorter one does.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::damage::{Area, Damage, Harm};
use crate::site::{MANAGERS, NODES};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// `serve` is killed, and stays away.
    Kill,
    /// `serve` is killed, and started again at once.
    Crash,
    /// `serve` is stopped in order, and stays away.
    Stop,
    Pause,
    /// The workload's processes are killed, or their shims.
    KillTasks {
        shims: bool,
    },
    /// The spawner, the DNS helper and the guard are killed.
    KillHelpers,
    PowerOff,
    /// Every machine loses its power.
    Blackout,
    Cut,
    /// It and one other are parted from the rest.
    Split {
        with: &'static str,
    },
    /// It hears, and is not heard.
    Mute,
    /// It is heard, and does not hear.
    Deafen,
    /// Only its link to one manager is cut.
    CutLink {
        to: &'static str,
    },
    Delay {
        kilobits: u32,
        queue: Duration,
    },
    Lose {
        percent: u32,
    },
    FillDisk,
    /// `serve` is killed, and started again on a damaged file.
    Damage(Damage),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    /// Whoever leads when the round begins.
    Leader,
    Node(&'static str),
}

/// Faults that begin together, last for `hold`, and are all repaired before the `rest`.
#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    pub faults: Vec<(Victim, Fault)>,
    pub hold: Duration,
    pub rest: Duration,
}

impl Victim {
    pub fn name(self, leader: &'static str) -> &'static str {
        match self {
            Self::Leader => leader,
            Self::Node(name) => name,
        }
    }
}

impl Round {
    /// Whether two managers, and the link between them, are left alone.
    pub fn spares_majority(&self, leader: &'static str) -> bool {
        let mut harmed = BTreeSet::new();
        for (victim, fault) in &self.faults {
            harmed.insert(victim.name(leader));
            match *fault {
                Fault::Blackout => return false,
                Fault::Split { with: other } => harmed.extend([other]),
                _ => {}
            }
        }
        MANAGERS.iter().filter(|name| harmed.contains(*name)).count() <= 1
    }
}

pub struct Schedule {
    dice: StdRng,
    deck: Vec<Fault>,
}

impl Schedule {
    pub fn new(seed: u64) -> Self {
        Self { dice: StdRng::seed_from_u64(seed), deck: Vec::new() }
    }

    pub fn next_round(&mut self) -> Round {
        let count = *[1, 2, 2, 3].choose(&mut self.dice).unwrap();
        let faults = (0..count).map(|_| self.deal()).collect();
        // About an election, past `suspect` and the short leases, or past `down`.
        let holds = [500..2_000, 2_000..5_000, 2_000..5_000, 5_000..9_000, 11_000..15_000];
        let hold = holds.choose(&mut self.dice).unwrap().clone();
        let mut millis = |range| Duration::from_millis(self.dice.random_range(range));
        Round { faults, hold: millis(hold), rest: millis(500..4_000) }
    }

    fn deal(&mut self) -> (Victim, Fault) {
        if self.deck.is_empty() {
            self.deck = deck(&mut self.dice);
        }
        let fault = self.deck.pop().unwrap();
        let among = match fault {
            Fault::Damage(Damage { area: Area::Store, .. }) => &MANAGERS[..],
            _ => &NODES[..],
        };
        let node = Victim::Node(among.choose(&mut self.dice).unwrap());
        (if self.dice.random_bool(0.4) { Victim::Leader } else { node }, fault)
    }
}

fn deck(dice: &mut StdRng) -> Vec<Fault> {
    let queue = Duration::from_millis(dice.random_range(300..3_000));
    let mut deck = vec![
        Fault::Kill,
        Fault::Crash,
        Fault::Stop,
        Fault::Pause,
        Fault::KillTasks { shims: dice.random() },
        Fault::KillHelpers,
        Fault::PowerOff,
        Fault::Blackout,
        Fault::Cut,
        Fault::Split { with: NODES.choose(dice).unwrap() },
        Fault::Mute,
        Fault::Deafen,
        Fault::CutLink { to: MANAGERS.choose(dice).unwrap() },
        Fault::Delay { kilobits: dice.random_range(30..200), queue },
        Fault::Lose { percent: dice.random_range(5..40) },
        Fault::FillDisk,
    ];
    for area in [Area::Store, Area::Node, Area::Tasks] {
        let harm = *[Harm::Flip, Harm::Shorten, Harm::Delete].choose(dice).unwrap();
        deck.push(Fault::Damage(Damage { area, harm, file: dice.random(), place: dice.random() }));
    }
    deck.shuffle(dice);
    deck
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds(seed: u64) -> Vec<Round> {
        let mut schedule = Schedule::new(seed);
        (0..20).map(|_| schedule.next_round()).collect()
    }

    #[test]
    fn a_majority_is_spared_only_while_one_manager_at_most_is_harmed() {
        let (leader, node) = (Victim::Leader, Victim::Node);
        for (faults, spared) in [
            (
                vec![(leader, Fault::Pause), (node("m1"), Fault::Cut), (node("w1"), Fault::Cut)],
                true,
            ),
            (vec![(leader, Fault::Pause), (node("m2"), Fault::Cut)], false),
            (vec![(leader, Fault::Split { with: "w1" })], true),
            (vec![(leader, Fault::Split { with: "m2" })], false),
            (vec![(node("w1"), Fault::Blackout)], false),
        ] {
            let round = Round { faults, hold: Duration::ZERO, rest: Duration::ZERO };
            assert_eq!(round.spares_majority("m1"), spared, "{round:?}");
        }
    }

    #[test]
    fn a_seed_fixes_the_schedule_and_twenty_rounds_hold_every_kind() {
        assert_eq!(rounds(1), rounds(1));
        assert_ne!(rounds(1), rounds(2));
        let dealt = Vec::from_iter(rounds(1).into_iter().flat_map(|round| round.faults));
        for kind in deck(&mut StdRng::seed_from_u64(0)).iter().map(std::mem::discriminant) {
            assert!(dealt.iter().any(|(_, fault)| std::mem::discriminant(fault) == kind));
        }
    }
}
