//! The addresses that a collection of subnets covers.
//!
//! Invariant: only the edges are stored, so subnets that touch cost no more than one does.

use std::{net::Ipv4Addr, ops::RangeInclusive};

use imbl::OrdMap;
use ipnet::Ipv4Net;

use super::State;

/// For each address, how many more subnets cover it than the one before. Never zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Space(OrdMap<u64, i64>);

impl Space {
    pub fn cover(&mut self, subnet: Ipv4Net, add: bool) {
        let step = if add { 1 } else { -1 };
        let (first, last) = (subnet.network().to_bits(), subnet.broadcast().to_bits());
        for (edge, step) in [(u64::from(first), step), (u64::from(last) + 1, -step)] {
            match self.0.get(&edge).unwrap_or(&0) + step {
                0 => self.0.remove(&edge),
                sum => self.0.insert(edge, sum),
            };
        }
    }

    fn ranges(&self) -> impl Iterator<Item = RangeInclusive<Ipv4Addr>> {
        let (mut depth, mut first) = (0, 0);
        let address = |bits: u64| Ipv4Addr::from_bits(bits as u32);
        self.0.iter().filter_map(move |(&edge, step)| {
            first = if depth == 0 { edge } else { first };
            depth += step;
            (depth == 0).then(|| address(first)..=address(edge - 1))
        })
    }
}

impl State {
    /// Whether a network has any address of `subnet`.
    pub fn networks_overlap(&self, subnet: Ipv4Net) -> bool {
        let [first, last] =
            [subnet.network(), subnet.broadcast()].map(|ip| u64::from(ip.to_bits()));
        // No two networks overlap, so an edge either begins or ends all cover.
        let edge = self.index.subnets.0.get_prev(&last);
        edge.is_some_and(|(&edge, &step)| edge > first || step > 0)
    }

    /// What networks hold and what nodes route already, in the order of their first addresses.
    pub fn taken_addresses(&self) -> Vec<RangeInclusive<Ipv4Addr>> {
        let mut taken: Vec<_> =
            self.index.subnets.ranges().chain(self.nodes.routes.ranges()).collect();
        taken.sort_by_key(|range| *range.start());
        taken
    }
}
