//! A cluster's settings, and its bounded memory of commands and of nodes that have left.

use ipnet::Ipv4Net;
use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Labels,
    command::Outcome,
    content::Payload,
    edition::Edition,
    id::CommandId,
    is_default,
    network::special_overlap,
    overlay::NetworkKey,
    signers::Signers,
    time::{Span, Timestamp},
    wording::Wording,
};

/// Outlasts a weekend.
pub const DOWN_RETENTION_DEFAULT: Span = Span::from_secs(3 * 24 * 3600);

pub const NETWORK_KEY_LIFE_DEFAULT: Span = Span::from_secs(12 * 3600);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Of the settings and the trust together.
    pub edition: Edition,
    /// Absent means Muster's own choice of private ranges.
    #[serde(skip_serializing_if = "is_default")]
    pub address_pools: Option<AddressPools>,
    /// A worker that has been down for this long is removed. Zero keeps it for ever.
    pub down_retention: Span,
    /// The key of encrypted networks is replaced at this age. Zero is never.
    pub network_key_life: Span,
    /// For machines that have not joined, by machine id.
    #[serde(skip_serializing_if = "is_default")]
    pub awaited_labels: BTreeMap<String, Labels>,
    /// With autolock on, the 32 bytes that seal each manager's keys.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unlock_key: Option<Payload>,
    #[serde(skip_serializing_if = "is_default")]
    pub network_key: Option<NetworkKey>,
    #[serde(skip_serializing_if = "is_default")]
    pub signers: Arc<Signers>,
    #[serde(skip_serializing_if = "is_default")]
    pub wording: Wording,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            edition: Edition::default(),
            address_pools: None,
            down_retention: DOWN_RETENTION_DEFAULT,
            network_key_life: NETWORK_KEY_LIFE_DEFAULT,
            awaited_labels: BTreeMap::new(),
            unlock_key: None,
            network_key: None,
            signers: Arc::default(),
            wording: Wording::new(),
        }
    }
}

/// Where subnets are picked for the networks that name none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressPools {
    /// In order of preference.
    pub pools: Vec<Ipv4Net>,
    /// The length of the prefix of a network's first subnet.
    pub prefix: u8,
}

impl AddressPools {
    /// Leaves room for a gateway, a service and a few tasks.
    const PREFIX_MAX: u8 = 29;

    /// A sentence, if no subnet could ever be picked, or one that no network may have.
    pub fn fault(&self) -> Option<String> {
        let Self { pools, prefix } = self;
        if !(1..=Self::PREFIX_MAX).contains(prefix) {
            return Some(format!("a subnet's prefix must be from 1 to 29 bits long, not {prefix}"));
        }
        if let Some(clash) = pools.iter().copied().find_map(special_overlap) {
            return Some(format!("the address pool {clash}"));
        }
        match pools.iter().find(|pool| pool.prefix_len() > *prefix) {
            Some(pool) => Some(format!("the address pool {pool} is too small for a /{prefix}")),
            None => pools.is_empty().then(|| "give at least one address pool".to_owned()),
        }
    }
}

/// Shows that a command was carried out, so that a second attempt gets the first one's answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub command: CommandId,
    /// Of the state that the command led to.
    pub sequence: u64,
    pub at: Timestamp,
    pub outcome: Outcome,
}

/// A node that has left the cluster, and whose certificate may still be valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Removal {
    /// Whether it ever was a manager. First, so that workers sort first and are forgotten first.
    pub managed: bool,
    pub at: Timestamp,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_holds_only_what_a_network_may_have() {
        let fault =
            |pool: &str| AddressPools { pools: vec![pool.parse().unwrap()], prefix: 24 }.fault();
        assert_eq!(fault("10.0.0.0/8"), None);
        for pool in ["0.0.0.0/0", "127.0.0.0/16", "169.254.0.0/16", "240.0.0.0/8"] {
            assert!(fault(pool).unwrap().contains("overlaps"), "{pool}");
        }
    }
}
