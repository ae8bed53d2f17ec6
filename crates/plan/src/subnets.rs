//! Picks subnets for networks.
//!
//! Invariant: no two networks overlap, and a picked subnet avoids what the nodes route already.

use std::{net::Ipv4Addr, ops::RangeInclusive};

use ipnet::Ipv4Net;
use muster_model::state::State;

/// In order of preference. The first is a part of 10.0.0.0/8 that clouds and
/// stack files, which start from the bottom, seldom use.
const POOLS: [Ipv4Net; 4] = [
    Ipv4Net::new_assert(Ipv4Addr::new(10, 208, 0, 0), 12),
    Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 0, 0), 8),
    Ipv4Net::new_assert(Ipv4Addr::new(172, 16, 0, 0), 12),
    Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 0, 0), 16),
];

/// A network starts with this, and each further subnet is twice the last, up to the largest.
const PREFIX_FIRST: u8 = 24;
const PREFIX_LARGEST: u8 = 16;

/// A free subnet for a network that has `held` already.
pub fn pick(state: &State, held: usize) -> Option<Ipv4Net> {
    let taken = state.taken_addresses();
    let (pools, first) = match &state.settings().address_pools {
        Some(given) => (&given.pools[..], given.prefix),
        None => (&POOLS[..], PREFIX_FIRST),
    };
    let doublings = held.min(usize::from(first.saturating_sub(PREFIX_LARGEST))) as u8;
    (first - doublings..=first)
        .find_map(|prefix| pools.iter().find_map(|pool| first_gap(*pool, prefix, &taken)))
}

/// `taken` is in order.
fn first_gap(pool: Ipv4Net, prefix: u8, taken: &[RangeInclusive<Ipv4Addr>]) -> Option<Ipv4Net> {
    let size = 1u64 << (32 - prefix);
    let mut start = u64::from(pool.network().to_bits());
    for range in taken {
        let [first, last] = [range.start(), range.end()].map(|ip| u64::from(ip.to_bits()));
        if first < start + size && last >= start {
            start = (last + 1).next_multiple_of(size);
        }
    }
    let subnet = Ipv4Net::new(Ipv4Addr::from_bits(start.try_into().ok()?), prefix).ok()?;
    pool.contains(&subnet).then_some(subnet)
}
