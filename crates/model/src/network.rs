//! Networks: address ranges whose tasks can reach and name each other.

use std::{cmp::Reverse, collections::BTreeMap, net::Ipv4Addr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::{
    Labels,
    id::NetworkId,
    is_default,
    name::{NetworkName, StackName},
    spec::Attachment,
    time::Timestamp,
    wording::Wording,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NetworkSpec {
    pub name: NetworkName,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stack: Option<StackName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Absent means Muster's own, which stands in for Docker's `overlay` and `bridge`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub driver: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: BTreeMap<String, String>,
    /// No way out to the world.
    #[serde(default, skip_serializing_if = "is_default")]
    pub internal: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attachable: bool,
    /// Empty means that the cluster picks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subnets: Vec<Subnet>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wording: Wording,
}

impl NetworkSpec {
    /// Docker takes the option's presence for a yes, with any value but these.
    pub fn is_encrypted(&self) -> bool {
        let is_no = |value: &str| ["0", "f", "false"].contains(&value.to_lowercase().as_str());
        self.options.get("encrypted").is_some_and(|value| !is_no(value))
    }
}

impl From<NetworkName> for NetworkSpec {
    fn from(name: NetworkName) -> Self {
        Self {
            name,
            stack: None,
            labels: Labels::new(),
            driver: None,
            options: BTreeMap::new(),
            internal: false,
            attachable: false,
            subnets: Vec::new(),
            wording: Wording::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subnet {
    pub cidr: Ipv4Net,
    /// Absent means the first usable address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gateway: Option<Ipv4Addr>,
    /// The part from which addresses are handed out. Absent means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub range: Option<Ipv4Net>,
    /// Never handed out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserved: Vec<Ipv4Addr>,
}

impl Subnet {
    pub fn gateway(&self) -> Ipv4Addr {
        self.gateway.unwrap_or(Ipv4Addr::from_bits(self.cidr.network().to_bits().saturating_add(1)))
    }
}

impl From<Ipv4Net> for Subnet {
    fn from(cidr: Ipv4Net) -> Self {
        Self { cidr, gateway: None, range: None, reserved: Vec::new() }
    }
}

/// Whether the two have an address in common.
pub fn overlap(one: Ipv4Net, other: Ipv4Net) -> bool {
    one.contains(&other) || other.contains(&one)
}

/// Ranges that no network may touch, and what each is for.
const SPECIAL: [(Ipv4Net, &str); 4] = [
    (Ipv4Net::new_assert(Ipv4Addr::new(0, 0, 0, 0), 8), "is not routable"),
    (Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8), "is for loopback"),
    (Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16), "links each node to its tasks"),
    (Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 3), "is for multicast"),
];

/// A phrase that begins with `range`, if no network may have all of it.
pub(crate) fn special_overlap(range: Ipv4Net) -> Option<String> {
    let (special, purpose) = SPECIAL.iter().find(|(it, _)| overlap(*it, range))?;
    Some(format!("{range} overlaps {special}, which {purpose}; choose another"))
}

/// Invariant: no two networks of a cluster overlap, so an address alone names its holder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub id: NetworkId,
    pub spec: NetworkSpec,
    /// The spec's subnets, or those that the cluster picked, to which it adds as they fill.
    pub subnets: Vec<Subnet>,
    /// The cluster's own network, for tasks that need an address and name no network with a way
    /// out. Its tasks can neither reach nor name each other through it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub egress_only: bool,
    pub created: Timestamp,
}

/// An address that a task or service holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    pub network: NetworkId,
    pub ip: Ipv4Addr,
}

/// The position of the address by which a task reaches the world, if it can.
pub fn way_out(
    attachments: &[Attachment],
    addresses: &[Address],
    is_internal: impl Fn(NetworkId) -> bool,
) -> Option<usize> {
    let open = (0..addresses.len()).filter(|at| !is_internal(addresses[*at].network));
    open.min_by_key(|at| Reverse(attachments.get(*at).map_or(0, |it| it.gateway_priority)))
}
