//! The nodes with which one node exchanges its tasks' traffic.
//!
//! In a large cluster each node has hundreds, so the leader keeps one map of all nodes, and a bit
//! for each in every assignment. Invariant: how a value is held shows neither in what it
//! contains, nor in its equality, nor in its encoding.

use std::{collections::BTreeSet, fmt, sync::Arc};

use imbl::{OrdMap, ordmap::DiffItem};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    bits::Bits,
    id::NodeId,
    overlay::{NodeNumber, Peer},
};

#[derive(Clone, Default)]
pub struct Peers {
    known: OrdMap<NodeId, Peer>,
    /// Absent if all of them count.
    chosen: Option<Choice>,
}

#[derive(Clone)]
struct Choice {
    numbers: NodeSet,
    /// The same as `known`.
    by_number: OrdMap<NodeNumber, (NodeId, Peer)>,
}

/// All nodes that can be peers. No two have one number.
#[derive(Clone, Debug, Default)]
pub struct PeerBook {
    by_id: OrdMap<NodeId, Peer>,
    by_number: OrdMap<NodeNumber, (NodeId, Peer)>,
}

/// Nodes, by their numbers. A copy is cheap.
#[derive(Clone, Debug, Default)]
pub struct NodeSet(Arc<Vec<u64>>);

impl NodeSet {
    fn place(number: NodeNumber) -> (usize, u64) {
        (usize::from(number.0 / 64), 1 << (number.0 % 64))
    }

    fn word(&self, at: usize) -> u64 {
        self.0.get(at).copied().unwrap_or(0)
    }

    pub fn contains(&self, number: NodeNumber) -> bool {
        let (at, bit) = Self::place(number);
        self.word(at) & bit != 0
    }

    pub fn add(&mut self, numbers: &[NodeNumber]) {
        if numbers.iter().all(|number| self.contains(*number)) {
            return;
        }
        let words = Arc::make_mut(&mut self.0);
        for (at, bit) in numbers.iter().copied().map(Self::place) {
            words.resize(words.len().max(at + 1), 0);
            words[at] |= bit;
        }
    }

    /// Those in one of the two and not in the other.
    fn unlike(&self, other: &Self) -> impl Iterator<Item = NodeNumber> {
        let words =
            if Arc::ptr_eq(&self.0, &other.0) { 0 } else { self.0.len().max(other.0.len()) };
        (0..words).flat_map(|at| {
            let bits = Bits(self.word(at) ^ other.word(at));
            bits.map(move |bit| NodeNumber(at as u16 * 64 + bit as u16))
        })
    }
}

impl PeerBook {
    pub fn get(&self, node: NodeId) -> Option<&Peer> {
        self.by_id.get(&node)
    }

    pub fn set(&mut self, node: NodeId, peer: Option<Peer>) {
        // The number may have passed to another node already.
        if let Some(old) = self.by_id.remove(&node)
            && self.by_number.get(&old.number).is_some_and(|(holder, _)| *holder == node)
        {
            self.by_number.remove(&old.number);
        }
        if let Some(peer) = peer {
            self.by_id.insert(node, peer);
            self.by_number.insert(peer.number, (node, peer));
        }
    }

    pub fn all(&self) -> Peers {
        Peers { known: self.by_id.clone(), chosen: None }
    }

    /// Numbers that are not in the book are passed over.
    pub fn only(&self, numbers: &NodeSet) -> Peers {
        let choice = Choice { numbers: numbers.clone(), by_number: self.by_number.clone() };
        Peers { known: self.by_id.clone(), chosen: Some(choice) }
    }
}

impl Peers {
    fn counts(&self, peer: &Peer) -> bool {
        self.chosen.as_ref().is_none_or(|chosen| chosen.numbers.contains(peer.number))
    }

    pub fn get(&self, node: &NodeId) -> Option<&Peer> {
        self.known.get(node).filter(|peer| self.counts(peer))
    }

    pub fn contains_key(&self, node: &NodeId) -> bool {
        self.get(node).is_some()
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = (&NodeId, &Peer)> {
        self.known.iter().filter(|(_, peer)| self.counts(peer))
    }

    pub fn values(&self) -> impl Iterator<Item = &Peer> {
        self.iter().map(|(_, peer)| peer)
    }

    /// As a map of its own, to be edited.
    pub fn to_mut(&mut self) -> &mut OrdMap<NodeId, Peer> {
        if self.chosen.is_some() {
            *self = self.iter().map(|(node, peer)| (*node, *peer)).collect();
        }
        &mut self.known
    }

    pub fn set(&mut self, node: NodeId, peer: Option<Peer>) {
        match peer {
            Some(peer) => self.to_mut().insert(node, peer),
            None => self.to_mut().remove(&node),
        };
    }

    /// What has to be [set](Self::set) in `old` to arrive here. Between two that come from one
    /// book, its cost follows the answer.
    pub fn changes_since(
        &self,
        old: &Self,
    ) -> impl Iterator<Item = (NodeId, Option<Peer>)> + use<> {
        let mut doubtful = BTreeSet::new();
        match (&old.chosen, &self.chosen) {
            (Some(was), Some(is)) if old.known.ptr_eq(&self.known) => {
                let turned = was.numbers.unlike(&is.numbers).filter_map(|number| {
                    let (node, peer) = is.by_number.get(&number)?;
                    Some((*node, is.numbers.contains(number).then_some(*peer)))
                });
                return turned.collect::<Vec<_>>().into_iter();
            }
            (Some(was), Some(is)) => {
                for number in was.numbers.unlike(&is.numbers) {
                    let holders = [was, is].map(|choice| choice.by_number.get(&number));
                    doubtful.extend(holders.into_iter().flatten().map(|(node, _)| *node));
                }
                doubtful.extend(self.rewritten_since(old));
            }
            (None, None) => doubtful.extend(self.rewritten_since(old)),
            _ => doubtful.extend(old.iter().chain(self.iter()).map(|(node, _)| *node)),
        }
        let changed = doubtful.into_iter().filter_map(|node| {
            let peer = self.get(&node);
            (old.get(&node) != peer).then(|| (node, peer.copied()))
        });
        changed.collect::<Vec<_>>().into_iter()
    }

    /// The nodes that count on one side, and that the other knows differently.
    fn rewritten_since<'a>(&'a self, old: &'a Self) -> impl Iterator<Item = NodeId> {
        old.known.diff(&self.known).filter_map(|item| match item {
            DiffItem::Add(node, peer) => self.counts(peer).then_some(*node),
            DiffItem::Remove(node, peer) => old.counts(peer).then_some(*node),
            DiffItem::Update { new: (node, _), .. } => Some(*node),
        })
    }
}

impl FromIterator<(NodeId, Peer)> for Peers {
    fn from_iter<I: IntoIterator<Item = (NodeId, Peer)>>(peers: I) -> Self {
        Self { known: peers.into_iter().collect(), chosen: None }
    }
}

impl PartialEq for Peers {
    fn eq(&self, other: &Self) -> bool {
        self.changes_since(other).next().is_none()
    }
}

impl fmt::Debug for Peers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for Peers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // An encoding may need the length first.
        serializer.collect_map(self.iter().collect::<Vec<_>>())
    }
}

impl<'de> Deserialize<'de> for Peers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { known: OrdMap::deserialize(deserializer)?, chosen: None })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::{codec, overlay::OverlayEnd};

    fn peer(number: u16, port: u16) -> Peer {
        let end = OverlayEnd { address: ([198, 18, 0, 1], port).into(), key: None };
        Peer { number: NodeNumber(number), end }
    }

    /// Of books in which nodes come, move, leave and pass their numbers on, each with a plain map.
    fn versions() -> Vec<(Peers, BTreeMap<NodeId, Peer>)> {
        let (mut book, mut plain) = (PeerBook::default(), BTreeMap::new());
        let mut versions = vec![(Peers::default(), BTreeMap::new())];
        let steps: [&[(u128, Option<Peer>)]; 4] = [
            &[(9, Some(peer(1, 1))), (8, Some(peer(64, 1))), (7, Some(peer(200, 1)))],
            &[(8, Some(peer(64, 2))), (6, Some(peer(2, 1)))],
            &[(5, Some(peer(200, 1))), (7, None)],
            &[(9, None)],
        ];
        for step in steps {
            for &(bits, peer) in step {
                let node = NodeId::from_bits(bits);
                book.set(node, peer);
                plain.remove(&node);
                plain.extend(peer.map(|peer| (node, peer)));
            }
            versions.push((book.all(), plain.clone()));
            for numbers in [&[][..], &[1], &[1, 64, 3], &[200, 2], &[64, 200]] {
                let (mut set, mut chosen) = (NodeSet::default(), plain.clone());
                set.add(&numbers.iter().copied().map(NodeNumber).collect::<Vec<_>>());
                chosen.retain(|_, peer| numbers.contains(&peer.number.0));
                versions.push((book.only(&set), chosen));
            }
        }
        versions
    }

    #[test]
    fn peers_are_stored_as_a_plain_map() {
        for (peers, plain) in versions() {
            let encoded = codec::encode(&peers).unwrap();
            assert_eq!(encoded, codec::encode(&plain).unwrap());
            assert!(codec::decode::<Peers>(&encoded).unwrap().iter().eq(&plain));
        }
    }

    #[test]
    fn the_changes_between_any_two_are_those_of_their_maps() {
        let versions = versions();
        for (old, was) in &versions {
            for (new, is) in &versions {
                let mut edited = old.clone();
                for (node, peer) in new.changes_since(old) {
                    assert_ne!(edited.get(&node), peer.as_ref());
                    edited.set(node, peer);
                }
                assert!(edited.iter().eq(is));
                assert_eq!(old == new, was == is);
            }
        }
    }
}
