//! The key of encrypted networks: when it is made, replaced and dropped.
//!
//! Invariant: the state has a key exactly while it has an encrypted network, and a node that has
//! been removed never knew the current one.

use muster_model::{
    change::Change,
    cluster::Settings,
    command::{Action, Effect, ObjectRef, Outcome},
    overlay::NetworkKey,
    refusal::Refusal,
    state::State,
    time::{Span, Timestamp},
};

use crate::Pass;

/// Each rotation is a log entry, and a handshake between every two nodes that talk.
const LIFE_MIN: Span = Span::from_secs(1);

/// When a pass is due that replaces the key.
pub fn network_key_due(state: &State) -> Option<Timestamp> {
    let life = state.settings().network_key_life;
    Some(state.network_key().filter(|_| life != Span::ZERO)?.made + life)
}

pub(crate) fn checked_life(life: Span) -> Result<Span, Refusal> {
    if life == Span::ZERO || life >= LIFE_MIN {
        return Ok(life);
    }
    Err(Refusal::BadSetting(format!(
        "the network key cannot last {life}; choose {LIFE_MIN} or more, or 0 for no schedule"
    )))
}

impl Pass<'_> {
    /// Follows what this pass has done to networks and nodes, and the time.
    pub(crate) fn tend_network_key(&mut self) {
        let has = |kind: fn(&Change) -> bool| self.changes.iter().any(kind);
        let networks = has(|it| matches!(it, Change::PutNetwork(_) | Change::DeleteNetwork(_)));
        let left = has(|it| matches!(it, Change::DeleteNode(_)));
        let due = network_key_due(&self.state).is_some_and(|due| due <= self.now);
        if self.state.network_key().is_some() && (left || due) {
            self.replace_network_key();
        }
        if networks {
            self.ensure_network_key();
        }
    }

    pub(crate) fn ensure_network_key(&mut self) {
        match (self.state.has_encrypted_network(), self.state.network_key().is_some()) {
            (true, false) => self.replace_network_key(),
            (false, true) => self.put_network_key(None),
            (true, true) | (false, false) => {}
        }
    }

    pub(crate) fn rotate_network_key(&mut self, out: &mut Outcome) -> Result<(), Refusal> {
        let (Some(cluster), Some(_)) = (self.state.cluster(), self.state.network_key()) else {
            let why = "no network is encrypted, so there is no key to replace";
            return Err(Refusal::BadSetting(why.to_owned()));
        };
        let object = ObjectRef::Cluster { id: cluster.id };
        out.effects.push(Effect { action: Action::Update, object });
        self.replace_network_key();
        Ok(())
    }

    fn replace_network_key(&mut self) {
        let serial = self.state.network_key().map_or(1, |old| old.serial.saturating_add(1));
        let key = NetworkKey { serial, secret: self.secret_bytes(2), made: self.now };
        self.put_network_key(Some(key));
    }

    fn put_network_key(&mut self, network_key: Option<NetworkKey>) {
        self.emit(Change::PutSettings(Settings { network_key, ..self.state.settings().clone() }));
    }
}
