//! Keeps the agent supplied with a session, and takes in what the leader says of the cluster.
//!
//! Invariant: the node gives up only when its own cluster says that it was removed, or
//! refuses it before its first session.

use std::{sync::Arc, time::Duration};

use muster_manager::{Briefing, Denial, UplinkError};
use muster_model::node::Role;
use muster_pki::{SealKey, verify};
use tokio::time::{Instant, sleep};

use super::{
    backoff::Backoff,
    failed,
    keyring::Keys,
    member::Member,
    supervise::{Fault, blocking, changed, in_time},
};

const PAUSE_FIRST: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// The loss of a session that has lasted this long is a new fault, and not the last one again.
const STEADY_AFTER: Duration = Duration::from_secs(2);

pub async fn keep_session(node: Arc<Member>) -> Result<(), Fault> {
    let (mut sessions, mut renewed) = (node.uplink.sessions(), node.keyring.credentials());
    let mut backoff = Backoff::new(PAUSE_FIRST, PAUSE_MAX);
    node.await_own_manager().await;
    loop {
        renewed.mark_unchanged();
        let is_first = node.briefing().is_none();
        let connected = in_time(node.uplink.connect()).await?;
        let shut_out = connected.as_ref().is_err_and(UplinkError::needs_token);
        let shut_out = shut_out && renewed.has_changed().is_ok_and(|renewed| !renewed);
        let is_news =
            node.shut_out.send_if_modified(|old| std::mem::replace(old, shut_out) != shut_out);
        match connected {
            Ok(session) => {
                if !is_first {
                    tracing::info!("connected to the leader again");
                }
                let began = Instant::now();
                in_time(node.agent.attach(session)).await?;
                drop(sessions.wait_for(|open| *open == 0).await);
                tracing::info!("the session with the leader has ended; tasks keep running");
                if began.elapsed() >= STEADY_AFTER {
                    backoff.reset();
                }
            }
            Err(error) if error.is_removed() => return Err(node.site.expel()),
            Err(UplinkError::Denied(Denial::Refused(cause))) if is_first => {
                return Err(failed(format!("the cluster refuses this node: {cause}")).into());
            }
            // Its own manager is still opening its store, and may be the only one.
            Err(UplinkError::NoAddress) if node.should_manage() => {}
            // Its words hold the time, so each would count as new.
            Err(_) if shut_out && !is_news => {}
            Err(error) => backoff.complain(format!("cannot connect to the leader: {error}")),
        }
        sleep(backoff.pause()).await;
    }
}

pub async fn follow_briefings(node: Arc<Member>) -> Result<(), Fault> {
    let mut briefings = node.uplink.briefing();
    loop {
        let briefing = briefings.borrow_and_update().clone();
        if let Some(briefing) = briefing {
            let mut record = node.site.record.borrow().clone();
            record.follow_managers(node.id, &briefing.managers);
            node.keyring.update(move |keys| heed(&briefing, keys)).await.map_err(Fault::passing)?;
            node.server.recheck();
            if record != *node.site.record.borrow() {
                let (site, managers) = (node.site.clone(), record.managers.clone());
                blocking(move || record.write(&site.dir)).await.map_err(Fault::passing)?;
                node.site.record.send_modify(|record| record.managers = managers);
                node.uplink.look_at(node.site.managers());
            }
        }
        changed(&mut briefings).await;
    }
}

fn heed(briefing: &Briefing, Keys { identity, lock }: &mut Keys) {
    let own = &mut identity.credentials;
    // Roots that do not cover its certificate are from before the node came back with a token.
    let expires = own.certified().map(|certified| certified.expires);
    if expires.is_ok_and(|at| verify(&own.chain, &briefing.roots, None, at).is_ok()) {
        own.roots.clone_from(&briefing.roots);
    }
    *lock = briefing.unlock_key.as_ref().and_then(|key| SealKey::from_bytes(key.as_bytes()).ok());
    // In the same write that unseals the file.
    identity.data_key.take_if(|_| briefing.role == Role::Worker);
}

#[cfg(test)]
mod tests {
    use muster_model::id::{ClusterId, NodeId};
    use muster_pki::{Credentials, Identity, Subject, new_root, new_trust};

    use super::{super::now, *};

    #[test]
    fn keys_follow_the_briefing_and_a_worker_keeps_none_of_a_managers() {
        let [ours, next] = [(); 2].map(|()| new_root(now()).unwrap());
        let (cluster, node) = (ClusterId::from_bits(1), NodeId::from_bits(2));
        let subject = Subject { cluster, node, role: Role::Manager };
        let own = Credentials::self_issued(&new_trust(ours.clone()), subject, now()).unwrap();
        let identity = Identity { data_key: Some(SealKey::generate()), ..Identity::new(own) };
        let (mut keys, unlock) = (Keys { identity, lock: None }, SealKey::generate());

        let roots = vec![ours.certificate, next.certificate.clone()];
        let unlock_key = Some(unlock.as_bytes().to_vec().into());
        let managers = Vec::new();
        heed(
            &Briefing { role: Role::Manager, managers, roots: roots.clone(), unlock_key },
            &mut keys,
        );
        assert!(keys.lock == Some(unlock) && keys.identity.data_key.is_some());

        heed(&Briefing { roots: vec![next.certificate], ..Briefing::default() }, &mut keys);
        assert!(keys.lock.is_none() && keys.identity.data_key.is_none());
        assert_eq!(keys.identity.credentials.roots, roots);
    }
}
