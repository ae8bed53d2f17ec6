//! The cluster as a whole: its trust, settings, feature version, receipts and recovery.
//!
//! Invariant: the feature version and the epoch only rise.

use std::sync::Arc;

use muster_model::{
    change::Change,
    cluster::{AddressPools, Receipt, Settings},
    command::{Action, Effect, ObjectRef, Outcome, SettingsChange},
    content::Payload,
    id::{ClusterId, CommandId, NodeId},
    node::{DOWN_AFTER, NodeDescription, Role, Silence},
    refusal::Refusal,
    state::{Cluster, FEATURE_VERSION},
    time::Span,
    trust::{FORMER_ROOTS_MAX, Fingerprint, FormerRoot, JoinSecret, Rotation, Trust},
};

use crate::{Pass, network_key};

/// A command is tried for seconds at most, so its receipt is not needed for long.
const RECEIPT_LIFETIME: Span = Span::from_secs(60);
const RECEIPTS_MAX: usize = 1024;

/// Leaves time for several attempts to renew.
const CERTIFICATE_LIFETIME_MIN: Span = Span::from_secs(10);
const CERTIFICATE_LIFETIME_MAX: Span = Span::from_secs(10 * 365 * 24 * 3600);

const EXTERNAL_CAS_MAX: usize = 16;

impl Pass<'_> {
    /// Gives a cluster its id and trust, unless it has them.
    pub fn found(&mut self, id: ClusterId, trust: Trust) {
        if self.state.cluster().is_none() {
            let created = self.now;
            let cluster = Cluster { id, epoch: 1, feature_version: FEATURE_VERSION, created };
            self.emit(Change::PutCluster(cluster));
        }
        if self.state.trust().is_none() {
            self.emit(Change::PutTrust(Arc::new(trust)));
        }
    }

    /// Leaves `survivor` as the only manager. The others become workers, and are down at
    /// once: their managers are lost, or a quorum would not have been.
    ///
    /// The state may be older than what agents have seen, so the epoch rises. It comes from
    /// the clock, so that it does even when the same backup is restored twice.
    pub fn take_over(&mut self, survivor: NodeId) -> Result<(), Refusal> {
        self.edit_node(survivor, |node| node.role = Role::Manager)?;
        self.fence_all();
        let state = self.state.clone();
        for node in state.managers().filter(|node| node.id != survivor) {
            self.set_role(node, Role::Worker)?;
            if node.silence.passed < DOWN_AFTER {
                self.set_silence(node.id, Silence { passed: DOWN_AFTER, ..Silence::default() })?;
            }
        }
        if let Some(cluster) = state.cluster() {
            let millis = u64::try_from(self.now.unix_nanos() / 1_000_000).unwrap_or_default();
            let epoch = cluster.epoch.saturating_add(1).max(millis);
            self.emit(Change::PutCluster(Cluster { epoch, ..*cluster }));
        }
        Ok(())
    }

    /// Records that a command has taken effect, and forgets the oldest records.
    pub fn keep_receipt(&mut self, command: CommandId, outcome: Outcome) {
        let surplus = (self.state.receipts().len() + 1).saturating_sub(RECEIPTS_MAX);
        let stale = self.state.receipts().enumerate().take_while(|(place, receipt)| {
            *place < surplus || self.now.since(receipt.at) > RECEIPT_LIFETIME
        });
        if let Some(through) = stale.last().map(|(_, receipt)| receipt.sequence) {
            self.emit(Change::ForgetReceipts { through });
        }
        let (sequence, at) = (self.state.sequence() + 1, self.now);
        self.emit(Change::PutReceipt(Arc::new(Receipt { command, sequence, at, outcome })));
    }

    /// Makes the new root the only one, with new tokens, since a token pins its root.
    pub fn finish_rotation(&mut self) {
        let Some(mut trust) = self.state.trust().map(|trust| Trust::clone(trust)) else { return };
        let Some(rotation) = trust.rotation.take() else { return };
        // The old root's CAs would be asked to sign for the new one, and no node could renew.
        let old = Fingerprint::of(trust.root.certificate.as_bytes());
        trust.external_cas.retain(|ca| ca.root.is_some_and(|root| root != old));
        let certificate = std::mem::replace(&mut trust.root, rotation.root).certificate;
        trust.former_roots.insert(0, FormerRoot { certificate, successor: rotation.cross_signed });
        trust.former_roots.truncate(FORMER_ROOTS_MAX);
        (trust.worker_secret, trust.manager_secret) = (self.join_secret(), self.join_secret());
        self.emit(Change::PutTrust(Arc::new(trust)));
    }

    pub(crate) fn check_release(&self, description: &NodeDescription) -> Result<(), Refusal> {
        let required = self.state.cluster().map_or(0, |cluster| cluster.feature_version);
        match description.feature_version.max(1) {
            supported if supported < required => {
                Err(Refusal::ReleaseTooOld { supported, required })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn raise_feature_version(&mut self) {
        let common = self.state.managers().map(|node| node.description.feature_version).min();
        if let Some((cluster, feature_version)) = self.state.cluster().copied().zip(common)
            && feature_version > cluster.feature_version
        {
            self.emit(Change::PutCluster(Cluster { feature_version, ..cluster }));
        }
    }

    pub(crate) fn rotate_token(&mut self, role: Role, out: &mut Outcome) -> Result<(), Refusal> {
        let secret = self.join_secret();
        self.edit_cluster(out, |trust, _| {
            match role {
                Role::Manager => trust.manager_secret = secret,
                Role::Worker => trust.worker_secret = secret,
            }
            Ok(())
        })
    }

    pub(crate) fn begin_rotation(
        &mut self,
        to: Rotation,
        out: &mut Outcome,
    ) -> Result<(), Refusal> {
        self.edit_cluster(out, |trust, _| match trust.rotation.replace(to) {
            Some(_) => Err(Refusal::RotationUnderWay),
            None => Ok(()),
        })
    }

    pub(crate) fn rotate_unlock_key(&mut self, out: &mut Outcome) -> Result<(), Refusal> {
        let key = self.secret_bytes(2);
        self.edit_cluster(out, |_, settings| match settings.unlock_key.replace(key) {
            Some(_) => Ok(()),
            None => Err(bad("autolock is off, so there is no unlock key; turn it on first")),
        })
    }

    pub(crate) fn configure(
        &mut self,
        to: SettingsChange,
        out: &mut Outcome,
    ) -> Result<(), Refusal> {
        let key = self.secret_bytes(2);
        self.edit_cluster(out, |trust, settings| {
            if let Some(lifetime) = to.certificate_lifetime {
                let (min, max) = (CERTIFICATE_LIFETIME_MIN, CERTIFICATE_LIFETIME_MAX);
                if !(min..=max).contains(&lifetime) {
                    return Err(bad(format!(
                        "a certificate cannot last {lifetime}; choose from {min} to {max}"
                    )));
                }
                trust.certificate_lifetime = lifetime;
            }
            if let Some(cas) = to.external_cas {
                if let Some(ca) = cas.iter().find(|ca| !ca.url.starts_with("https://")) {
                    return Err(bad(format!("the external CA {:?} needs an https URL", ca.url)));
                }
                // A URL appears in errors, which reach the node that asked for a certificate.
                let has_login = |url: &str| url.split('/').nth(2).is_some_and(|host| host.contains('@'));
                if cas.iter().any(|ca| has_login(&ca.url)) {
                    return Err(bad("an external CA's URL cannot hold a login; a manager presents its certificate instead".to_owned()));
                }
                if cas.len() > EXTERNAL_CAS_MAX {
                    return Err(bad(format!("a cluster may have {EXTERNAL_CAS_MAX} external CAs")));
                }
                let signing = trust.rotation.as_ref().map_or(&trust.root, |it| &it.root);
                if cas.is_empty() && signing.key.is_none() {
                    return Err(bad(
                        "only an external CA holds the root's key; rotate to another root first",
                    ));
                }
                trust.external_cas = cas;
            }
            settings.down_retention = to.down_retention.unwrap_or(settings.down_retention);
            if let Some(life) = to.network_key_life {
                settings.network_key_life = network_key::checked_life(life)?;
            }
            if let Some(fault) = to.address_pools.as_ref().and_then(AddressPools::fault) {
                return Err(bad(fault));
            }
            settings.address_pools = to.address_pools.or(settings.address_pools.take());
            if let Some(wording) = to.wording {
                settings.wording = wording;
            }
            if let Some(on) = to.autolock {
                settings.unlock_key = on.then(|| settings.unlock_key.take().unwrap_or(key));
            }
            Ok(())
        })
    }

    pub(crate) fn edit_cluster(
        &mut self,
        outcome: &mut Outcome,
        edit: impl FnOnce(&mut Trust, &mut Settings) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let state = self.state.clone();
        let founded = state.cluster().zip(state.trust());
        let (cluster, stored) = founded.ok_or_else(|| bad("the cluster is not founded yet"))?;
        let (mut trust, mut settings) = (Trust::clone(stored), state.settings().clone());
        edit(&mut trust, &mut settings)?;
        if trust != **stored || settings != *state.settings() {
            settings.edition = settings.edition.next(self.now);
        }
        if trust != **stored {
            self.emit(Change::PutTrust(Arc::new(trust)));
        }
        if settings != *state.settings() {
            self.emit(Change::PutSettings(settings));
        }
        let changed = self.state.sequence() > state.sequence();
        let action = if changed { Action::Update } else { Action::Unchanged };
        outcome.effects.push(Effect { action, object: ObjectRef::Cluster { id: cluster.id } });
        Ok(())
    }

    fn join_secret(&mut self) -> JoinSecret {
        JoinSecret(self.secret_bytes(1))
    }

    /// In blocks of 16. The leader's generator is a cryptographic one.
    pub(crate) fn secret_bytes(&mut self, blocks: usize) -> Payload {
        (0..blocks).flat_map(|_| self.random_bits().to_le_bytes()).collect::<Vec<_>>().into()
    }
}

fn bad(message: impl Into<String>) -> Refusal {
    Refusal::BadSetting(message.into())
}
