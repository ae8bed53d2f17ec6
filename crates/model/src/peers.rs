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

#[derive(Clone, Default)]
struct Choice {
    numbers: NodeSet,
    /// The same as `known`.
    by_number: Numbered,
}

impl Choice {
    fn get(&self, number: NodeNumber) -> Option<&(NodeId, Peer)> {
        self.by_number.get(number).filter(|_| self.numbers.contains(number))
    }

    /// Those that go come first, since a node may be back under another number.
    fn changes_since(&self, old: &Self) -> Vec<(NodeId, Option<Peer>)> {
        let (mut gone, mut set) = (Vec::new(), Vec::new());
        for at in 0..self.numbers.0.len().max(old.numbers.0.len()) {
            let [was, is] = [old, self].map(|choice| choice.numbers.word(at));
            let [before, now] = [old, self].map(|it| it.by_number.0.get(at).map(Arc::as_ptr));
            for bit in Bits(if before == now { was ^ is } else { was | is }) {
                let number = NodeNumber((at * Numbered::PAGE) as u16 + bit as u16);
                let (was, is) = (old.get(number), self.get(number));
                let left = was.filter(|(node, _)| is.is_none_or(|(heir, _)| heir != node));
                gone.extend(left.map(|(node, _)| (*node, None)));
                set.extend(is.filter(|_| is != was).map(|(node, peer)| (*node, Some(*peer))));
            }
        }
        gone.append(&mut set);
        gone
    }
}

/// All nodes that can be peers. No two have one number.
#[derive(Clone, Debug, Default)]
pub struct PeerBook {
    by_id: OrdMap<NodeId, Peer>,
    by_number: Numbered,
}

/// Peers in pages, by their numbers, so that finding one takes no search. A copy is cheap.
#[derive(Clone, Debug, Default)]
struct Numbered(Arc<Vec<Arc<Page>>>);

type Page = [Option<(NodeId, Peer)>; Numbered::PAGE];

impl Numbered {
    /// As many as a word of a [`NodeSet`].
    const PAGE: usize = u64::BITS as usize;

    fn get(&self, NodeNumber(number): NodeNumber) -> Option<&(NodeId, Peer)> {
        self.0.get(usize::from(number) / Self::PAGE)?[usize::from(number) % Self::PAGE].as_ref()
    }

    fn set(&mut self, NodeNumber(number): NodeNumber, entry: Option<(NodeId, Peer)>) {
        let (pages, at) = (Arc::make_mut(&mut self.0), usize::from(number) / Self::PAGE);
        pages.resize_with(pages.len().max(at + 1), || Arc::new([None; Self::PAGE]));
        Arc::make_mut(&mut pages[at])[usize::from(number) % Self::PAGE] = entry;
    }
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
}

impl PeerBook {
    pub fn get(&self, node: NodeId) -> Option<&Peer> {
        self.by_id.get(&node)
    }

    pub fn set(&mut self, node: NodeId, peer: Option<Peer>) {
        // The number may have passed to another node already.
        if let Some(old) = self.by_id.remove(&node)
            && self.by_number.get(old.number).is_some_and(|(holder, _)| *holder == node)
        {
            self.by_number.set(old.number, None);
        }
        if let Some(peer) = peer {
            self.by_id.insert(node, peer);
            self.by_number.set(peer.number, Some((node, peer)));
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
    /// book, its cost follows the answer, or at most their size.
    pub fn changes_since(
        &self,
        old: &Self,
    ) -> impl Iterator<Item = (NodeId, Option<Peer>)> + use<> {
        let mut doubtful = BTreeSet::new();
        match (&old.chosen, &self.chosen) {
            (Some(was), Some(is)) => return is.changes_since(was).into_iter(),
            (None, Some(is)) if old.known.is_empty() => {
                return is.changes_since(&Choice::default()).into_iter();
            }
            (None, None) => {
                doubtful.extend(old.known.diff(&self.known).map(|item| match item {
                    DiffItem::Add(node, _) | DiffItem::Remove(node, _) => *node,
                    DiffItem::Update { new: (node, _), .. } => *node,
                }));
            }
            _ => doubtful.extend(old.iter().chain(self.iter()).map(|(node, _)| *node)),
        }
        let changed = doubtful.into_iter().filter_map(|node| {
            let peer = self.get(&node);
            (old.get(&node) != peer).then(|| (node, peer.copied()))
        });
        changed.collect::<Vec<_>>().into_iter()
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
            &[(9, None), (8, Some(peer(3, 2)))],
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
