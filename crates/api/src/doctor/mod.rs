//! Examines hosts, and the paths between them.
//!
//! The node that is asked leads every node through the same steps at once: each checks its host
//! and starts to watch, then all send their probes, then each says what it has received.
//!
//! Invariant: every step has a deadline, and a node that misses one is named and left behind.

mod etcd;
pub(crate) mod exam;
mod host;
mod patient;
mod verdict;

use std::{path::Path, sync::Arc, time::Duration};

use futures_util::future::join_all;
use muster_agent::Agent;
use muster_model::{
    node::{Node, Role},
    state::State,
};
use muster_wire::{Expect, Target};

pub(crate) use self::etcd::examine_etcd;
pub use self::exam::serve_doctor;
use self::{exam::Sight, patient::Patient};
use crate::{
    Member,
    view::{Check, CheckResult, CheckStatus, Diagnosis, Error, ErrorCode, NetworkPath},
};

/// In one examination. Each of them calls and probes every other.
const NODES_MAX: usize = 100;

/// For the last probes to cross a slow path.
const TRANSIT: Duration = Duration::from_millis(400);

/// Checks a host on which no node takes part in a cluster, for the reason `why`. Blocks.
pub fn examine_host(data_dir: &Path, status: CheckStatus, why: &str) -> Diagnosis {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut findings = host::check(&name, data_dir);
    findings.push(Check::Node.found(status, &name, why));
    Diagnosis::new(findings, Vec::new())
}

/// Examines this manager and the `named` nodes, or all.
pub(crate) async fn examine_cluster(
    agent: &Agent,
    me: &Member,
    state: &State,
    named: &[String],
) -> Result<Diagnosis, Error> {
    let nodes = choose(me, state, named)?;
    let left_out = state.nodes().count() - nodes.len();
    let (client, round) = (me.peers.for_probing(), rand::random());
    let admit = |node: Arc<Node>| {
        let own = (node.id == me.id).then(|| agent.clone());
        Patient::admit(node, own, &client, round)
    };
    let mut patients = join_all(nodes.into_iter().map(admit)).await;
    let sights: Vec<Sight> = patients.iter().map(Patient::sight).collect();
    join_all(patients.iter_mut().map(|patient| patient.probe(&sights))).await;
    if patients.len() > 1 {
        tokio::time::sleep(TRANSIT).await;
    }
    let charts = join_all(patients.into_iter().map(Patient::discharge)).await;

    let (mut findings, paths) = verdict::judge(&charts);
    if named.is_empty() && left_out > 0 {
        let message = format!(
            "{left_out} more nodes were not examined, as one run takes {NODES_MAX}; \
             name them, as in `muster doctor NODE...`"
        );
        findings.push(Check::Node.found(
            CheckStatus::Warning,
            me.description.name.as_str(),
            message,
        ));
    }
    Ok(Diagnosis::new(findings, paths))
}

/// A worker knows only where the managers are.
pub(crate) async fn examine_worker(agent: &Agent, me: &Member) -> Result<Diagnosis, Error> {
    let (name, client) = (me.description.name.to_string(), me.peers.for_probing());
    let own = exam::check_own(agent.clone(), name.clone()).await;
    let (mut findings, _) = own.map_err(|cause| ErrorCode::Internal.because(cause))?;
    let ping = async |address| exam::ping(&client, &Target::new(address, Expect::AnyManager)).await;
    let mut paths = Vec::new();
    for (manager, answer) in me.managers.iter().zip(join_all(me.managers.iter().map(ping)).await) {
        let (from, to, control) = (name.clone(), manager.to_string(), Some(answer.is_ok()));
        let finding: Option<CheckResult> = match answer {
            Ok(clock) => verdict::skew(&from, &to, clock.reversed()),
            Err(cause) => Some(verdict::no_control(&from, &to, &cause)),
        };
        findings.extend(finding);
        paths.push(NetworkPath { from, to, control, overlay: None, encrypted: None, mtu: None });
    }
    let limit = "a worker tests only its calls to the managers; \
                 run `muster doctor` on a manager for the overlay and the other nodes";
    findings.push(Check::Node.found(CheckStatus::Warning, &name, limit));
    Ok(Diagnosis::new(findings, paths))
}

/// This node, then the managers, then by name.
fn choose(me: &Member, state: &State, named: &[String]) -> Result<Vec<Arc<Node>>, Error> {
    if named.len() >= NODES_MAX {
        return Err(ErrorCode::Invalid.because(format!("name fewer than {NODES_MAX} nodes")));
    }
    let ids = named.iter().map(|name| Ok(state.find_node(name)?.id));
    let ids = ids.collect::<Result<Vec<_>, Error>>()?;
    let meant = |node: &&Arc<Node>| ids.is_empty() || node.id == me.id || ids.contains(&node.id);
    let mut nodes: Vec<_> = state.nodes().filter(meant).cloned().collect();
    nodes.sort_by_cached_key(|it| {
        (it.id != me.id, it.role != Role::Manager, it.description.name.clone())
    });
    nodes.truncate(NODES_MAX);
    Ok(nodes)
}
