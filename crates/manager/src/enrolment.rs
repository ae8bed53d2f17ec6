//! Issues certificates: to nodes that join, renew or return, and to this manager itself.
//!
//! Invariant: the role in a certificate comes from the state, or for a new node from
//! its token, and a certificate leaves only once its key is on record. Any manager
//! signs, outside the leader's loop.

use std::{
    fmt::Display,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use muster_model::{
    command::{Command, Outcome},
    id::NodeId,
    node::{Node, NodeStatus, Role},
    refusal::Refusal,
    state::State,
    throttle::Throttle,
    time::{Span, Timestamp},
    trust::{Fingerprint, Root, Trust},
};
use muster_pki::{
    Issued, PkiError, SigningRequest, Subject, begin_rotation, issue, new_root, role_of_secret,
    sign,
};
use muster_store::StoreError;
use muster_wire::{Route, Server};

use crate::{
    Denial, Errand, Joined, Manager, ManagerError, Returning, briefing,
    calls::{Application, Join, Renew},
    lock, now,
};

/// From one address, which may hide many machines.
const JOINS_AT_ONCE: u32 = 20;
const JOIN_INTERVAL: Duration = Duration::from_millis(100);

const RENEWALS_AT_ONCE: u32 = 10;
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

/// A certificate is backdated by a tenth of its life and at most this. A clock that is
/// further off would find a new one invalid.
const SKEW_MAX: Span = Span::from_secs(3600);

pub(crate) fn routes(manager: &Manager, server: &Server) -> [Route; 2] {
    let (joining, renewing) = (manager.clone(), manager.clone());
    let joins = Mutex::new(Throttle::new(JOINS_AT_ONCE, JOIN_INTERVAL));
    let renewals = Mutex::new(Throttle::new(RENEWALS_AT_ONCE, RENEWAL_INTERVAL));
    let join = server.handle_open::<Join, _>(move |from: SocketAddr, application| {
        let (manager, allowed) = (joining.clone(), lock(&joins).allow(from.ip(), Instant::now()));
        async move { if allowed { manager.enrol(application).await } else { Err(Denial::Busy) } }
    });
    let renew =
        server.handle::<Renew, _>(move |peer, request| {
            let (manager, allowed) =
                (renewing.clone(), lock(&renewals).allow(peer.node, Instant::now()));
            async move {
                if allowed { manager.renew(peer.node, &request).await } else { Err(Denial::Busy) }
            }
        });
    [join, renew]
}

impl Manager {
    /// A certificate for this manager from its own copy of the state, with no quorum:
    /// for when its own has expired. Its next session puts the key on record.
    pub async fn issue_own(&self, request: &SigningRequest) -> Result<Issued, ManagerError> {
        let state = self.state();
        let demoted = |node: &Arc<Node>| node.role == Role::Worker && node.demoted.is_some();
        if state.removals().contains_key(&self.node) || state.node(self.node).is_some_and(demoted) {
            return Err(ManagerError::NotManager);
        }
        let (trust, subject) = subject(&state, self.node, Role::Manager)?;
        match sign(trust, request, subject, now()) {
            // An external CA would refuse the expired certificate, so none is shown.
            Err(PkiError::NoRootKey) => Ok(issue(trust, None, request, subject, now()).await?),
            signed => Ok(signed?),
        }
    }

    /// Begins to move every node to `root`, or to a new one. The state's trust shows when that is done.
    pub async fn rotate_root(&self, root: Option<Root>) -> Result<Outcome, ManagerError> {
        let state = self.read().await?;
        self.execute(self.prepare_rotation(&state, root).await?).await
    }

    /// The command that begins a rotation, once `state` has shown that it could finish.
    pub async fn prepare_rotation(
        &self,
        state: &State,
        root: Option<Root>,
    ) -> Result<Command, ManagerError> {
        let (trust, subject) = subject(state, self.node, Role::Manager)?;
        let unusable = |cause: &dyn Display| {
            Refusal::BadSetting(format!("the cluster cannot move to that root: {cause}"))
        };
        let root = root.map_or_else(|| new_root(now()), Ok)?;
        if root.certificate == trust.root.certificate {
            return Err(unusable(&"it is the current one").into());
        }
        let own = self.credentials.borrow().clone();
        let rotation = begin_rotation(trust, Some(&own), root).await.map_err(|it| unusable(&it))?;
        // A rotation is never taken back, so one that could not finish must not begin.
        let trial = Trust { rotation: Some(rotation.clone()), ..trust.clone() };
        let issued = issue(&trial, Some(&own), &own.key.request()?, subject, now()).await;
        issued.map_err(|it| unusable(&it))?;
        Ok(Command::RotateRoot(Box::new(rotation)))
    }

    pub(crate) async fn renew(
        &self,
        node: NodeId,
        request: &SigningRequest,
    ) -> Result<Issued, Denial> {
        self.certify(&self.read().await?, node, request).await
    }

    async fn enrol(&self, application: Application) -> Result<Joined, Denial> {
        let Application { secret, request, description, availability, clock, returning } =
            application;
        let state = self.read().await?;
        let trust = state.trust().ok_or(ManagerError::Store(StoreError::Unfilled))?;
        let granted = role_of_secret(trust, &secret).ok_or(Denial::WrongToken)?;
        check_clock(trust.certificate_lifetime, clock, now())?;
        let key = request.fingerprint().map_err(refused)?;
        let node = returning.as_ref().map_or(id_of(key), |returning| returning.node);

        let issued = match (state.node(node), returning) {
            (None, None) if !state.removals().contains_key(&node) => {
                let issued = self.sign(&state, node, granted, &request).await?;
                let namesake = state.node_named(description.name.as_str());
                let fading = namesake.is_some_and(|it| it.status == NodeStatus::Suspect);
                let (description, certificate) = (Box::new(description), issued.record);
                match self.run(Errand::Join { node, description, availability, certificate }).await
                {
                    // Its name is about to be free.
                    Err(cause) if fading => return Err(Denial::Unavailable(cause.to_string())),
                    joined => joined.map(|_| issued)?,
                }
            }
            (None, _) => return Err(Denial::Removed),
            (Some(known), returning) => {
                let record = known.certificate.ok_or_else(|| refused(PkiError::BadProof(node)))?;
                match returning {
                    Some(Returning { proof, .. }) => proof.check(node, &request, &record),
                    None => (record.key == key).then_some(()).ok_or(PkiError::BadProof(node)),
                }
                .map_err(refused)?;
                if (known.role, granted) == (Role::Manager, Role::Worker) {
                    return Err(refused("this node is a manager; give it the managers' token"));
                }
                self.certify(&state, node, &request).await?
            }
        };
        let overlay = state.node(self.node).and_then(|own| own.description.overlay.as_ref());
        let overlay_port = overlay.map(|end| end.address.port());
        Ok(Joined { issued, managers: briefing::managers(&self.state()), overlay_port })
    }

    async fn certify(
        &self,
        state: &State,
        node: NodeId,
        request: &SigningRequest,
    ) -> Result<Issued, Denial> {
        let role = state.node(node).ok_or(Denial::Removed)?.role;
        let issued = self.sign(state, node, role, request).await?;
        self.run(Errand::Certify { node, certificate: issued.record }).await?;
        Ok(issued)
    }

    async fn sign(
        &self,
        state: &State,
        node: NodeId,
        role: Role,
        request: &SigningRequest,
    ) -> Result<Issued, Denial> {
        let (trust, subject) = subject(state, node, role)?;
        let own = self.credentials.borrow().clone();
        issue(trust, Some(&own), request, subject, now()).await.map_err(|error| match error {
            PkiError::ExternalCa(_) => Denial::Unavailable(error.to_string()),
            error => refused(error),
        })
    }
}

fn subject(state: &State, node: NodeId, role: Role) -> Result<(&Trust, Subject), ManagerError> {
    let (cluster, trust) = state.cluster().zip(state.trust()).ok_or(StoreError::Unfilled)?;
    Ok((trust, Subject { cluster: cluster.id, node, role }))
}

/// A node's id comes from its first key, so a repeated join is the same node, and none
/// can choose its id.
fn id_of(key: Fingerprint) -> NodeId {
    NodeId::from_bits(key.0.iter().take(16).fold(0, |bits, byte| bits << 8 | u128::from(*byte)))
}

fn check_clock(lifetime: Span, node: Timestamp, manager: Timestamp) -> Result<(), Denial> {
    let allowed = SKEW_MAX.min(Span::from_nanos(lifetime.nanos() / 10));
    let skew = node.since(manager).max(manager.since(node));
    // The request may have waited out an election, which is no skew.
    let waited = if node < manager { Span::from_secs(5) } else { Span::ZERO };
    if skew.nanos() > allowed.nanos() + waited.nanos() {
        return Err(Denial::SkewedClock { node, manager });
    }
    Ok(())
}

fn refused(cause: impl ToString) -> Denial {
    Denial::Refused(cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_may_be_off_by_what_a_certificate_is_backdated() {
        let at = |seconds| Timestamp::default() + Span::from_secs(seconds);
        for (lifetime, node, accepted) in [
            (1_000_000, 13_600, true),
            (1_000_000, 13_601, false),
            (1_000_000, 6_000, false),
            (60, 10_006, true),
            (60, 10_007, false),
            (60, 9_988, false),
        ] {
            let checked = check_clock(Span::from_secs(lifetime), at(node), at(10_000));
            assert_eq!(checked.is_ok(), accepted, "{lifetime} {node}");
        }
    }
}
