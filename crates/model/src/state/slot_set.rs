//! An ordered set of slots, in which a numbered one is a bit.
//!
//! Invariant: no word in `high` is zero, so equal sets are equal values.

use imbl::{OrdMap, OrdSet};

use crate::{bits::Bits, id::NodeId, task::Slot};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct SlotSet {
    /// The numbers below 64, which are all that most services have.
    low: u64,
    /// By the number's quotient.
    high: OrdMap<u32, u64>,
    nodes: OrdSet<NodeId>,
    len: u32,
}

impl SlotSet {
    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Slot> {
        let words = [(0, self.low)].into_iter().chain(self.high.iter().map(|(at, it)| (*at, *it)));
        let numbers = words.flat_map(|(at, word)| Bits(word).map(move |bit| at * u64::BITS + bit));
        numbers.map(Slot::Number).chain(self.nodes.iter().copied().map(Slot::Node))
    }

    pub fn set(&mut self, slot: Slot, member: bool) {
        let was_member = match slot {
            Slot::Node(node) if member => self.nodes.insert(node).is_some(),
            Slot::Node(node) => self.nodes.remove(&node).is_some(),
            Slot::Number(number) => self.set_number(number, member),
        };
        self.len = self.len + u32::from(member) - u32::from(was_member);
    }

    /// Says whether it was a member.
    fn set_number(&mut self, number: u32, member: bool) -> bool {
        let (at, bit) = (number / u64::BITS, 1 << (number % u64::BITS));
        let word = if at == 0 { Some(&mut self.low) } else { self.high.get_mut(&at) };
        let Some(word) = word else {
            self.high.extend(member.then_some((at, bit)));
            return false;
        };
        let old = *word;
        *word = if member { old | bit } else { old & !bit };
        if *word == 0 {
            self.high.remove(&at);
        }
        old & bit != 0
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_holds_what_a_plain_set_does() {
        let numbers = [0, 1, 2, 63, 64, 65, 127, 128, 5000, u32::MAX - 1, u32::MAX];
        let nodes = [0, 7, u128::MAX].map(|bits| Slot::Node(NodeId::from_bits(bits)));
        let slots: Vec<_> = numbers.into_iter().map(Slot::Number).chain(nodes).collect();
        let (mut set, mut plain) = (SlotSet::default(), BTreeSet::new());
        for step in 0..1000 {
            let (slot, member) = (slots[step * 5 % slots.len()], step % 37 < 20);
            set.set(slot, member);
            _ = if member { plain.insert(slot) } else { plain.remove(&slot) };
            assert!(set.iter().eq(plain.iter().copied()));
            assert!(set.iter().rev().eq(plain.iter().rev().copied()));
            assert_eq!(set.len() as usize, plain.len());
        }
        slots.into_iter().for_each(|slot| set.set(slot, false));
        assert_eq!(set, SlotSet::default());
    }
}
