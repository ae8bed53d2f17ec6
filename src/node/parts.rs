//! Starts a node's parts under supervision, and stops them in order.
//!
//! Invariant: the agent stops before the manager, lest it restart tasks by itself, and the
//! manager before the port, by which it hands over.

use std::{io, net::TcpListener, os::unix::net::UnixListener, sync::Arc};

use muster_agent::{Agent, NodeIdentity, Worker};
use muster_api::{Caller, Gate};
use muster_monitor::Monitor;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, UnixStream},
    task::JoinSet,
};

use super::{
    failed,
    management::follow_role,
    member::Member,
    remote::Remote,
    renewal::keep_certified,
    session::{follow_briefings, keep_session},
    settings::FleetSettings,
    supervise::{Fault, Stop, probed, supervise},
};
use crate::cli::Failure;

/// In the order in which they stop.
#[derive(Clone, Copy)]
enum Tier {
    Upkeep,
    Api,
    Work,
    Manager,
    Port,
}

#[derive(Default)]
pub struct Parts {
    stops: [Stop; 5],
    tiers: [JoinSet<Result<(), Failure>>; 5],
    monitor: Monitor,
    /// It is served from when the socket is.
    pub remote: Option<Arc<Remote>>,
    /// The node is then ready when that says so, and not as soon as its socket answers.
    pub has_bootstrap: bool,
}

impl Parts {
    pub fn start_agent(&mut self, agent: Agent, node: NodeIdentity, first: Worker) {
        let mut first = Some(first);
        self.start(Tier::Work, "agent", move |stop| {
            let (agent, node, first) = (agent.clone(), node.clone(), first.take());
            async move {
                let worker = match first {
                    Some(worker) => worker,
                    None => agent.worker(node).await.map_err(Fault::passing)?,
                };
                let work = async { worker.run(stop.wait()).await.map_err(Fault::passing) };
                probed(work, || async { agent.tasks().await.is_some() }).await
            }
        });
    }

    pub fn start_api(
        &mut self,
        socket: UnixListener,
        node: muster_api::Node,
        fleet: &FleetSettings,
    ) {
        if !self.has_bootstrap {
            super::notify::ready();
        }
        let page_size = fleet.page_size.unwrap_or(muster_fleet::PAGE_SIZE_DEFAULT);
        let monitor = self.monitor.clone();
        let others = move |node: &muster_api::Node| {
            let backend = muster_api::Backend::of(node);
            let fleet = muster_fleet::router(move || backend.manager(), page_size);
            muster_engine::router(node).merge(fleet).merge(monitor.router(node))
        };
        if let Some(remote) = self.remote.clone() {
            let gate = Gate::new(node.clone(), others.clone());
            self.start(Tier::Api, "remote API", move |stop| {
                remote.clone().serve(gate.clone(), stop)
            });
        }
        self.start(Tier::Api, "API", move |stop| {
            let (socket, node, others) = (socket.try_clone(), node.clone(), others.clone());
            async move {
                let socket = socket.and_then(tokio::net::UnixListener::from_std);
                let socket = socket.map_err(Fault::passing)?;
                let address = socket.local_addr().map_err(Fault::passing)?;
                let path = address.as_pathname().unwrap_or("".as_ref()).to_owned();
                let for_tasks = node.agent.task_listener().try_clone();
                let for_tasks = for_tasks.and_then(tokio::net::UnixListener::from_std);
                let for_tasks = for_tasks.map_err(Fault::passing)?;
                let work = async {
                    let serve = |socket, caller| {
                        let node = muster_api::Node { caller, ..node.clone() };
                        let others = others(&node);
                        muster_api::serve(socket, node, others, stop.clone().wait())
                    };
                    tokio::join!(serve(socket, Caller::Owner), serve(for_tasks, Caller::Task));
                    Ok(())
                };
                probed(work, || reacts(UnixStream::connect(&path))).await
            }
        });
    }

    pub fn start_member(&mut self, member: &Arc<Member>, port: TcpListener) {
        let (node, monitor) = (member.clone(), self.monitor.clone());
        self.start(Tier::Port, "listener", move |stop| {
            stop.cuts(listen(node.clone(), monitor.clone(), port.try_clone()))
        });
        let node = member.clone();
        self.start(Tier::Manager, "manager", move |stop| follow_role(node.clone(), stop));
        self.keep_up("session", member, keep_session);
        self.keep_up("briefing", member, follow_briefings);
        self.keep_up("renewal", member, keep_certified);
        self.keep_up("description", member, Member::keep_description);
        self.keep_up("housekeeping", member, Member::keep_house);
        self.keep_up("usage history", member, Member::keep_history);
        self.keep_up("standing", member, Member::keep_standing);
    }

    /// The first fault that no restart can cure. Safe to cancel.
    pub async fn failure(&mut self) -> Failure {
        let [upkeep, api, work, manager, port] = &mut self.tiers;
        loop {
            let ended = tokio::select! {
                Some(ended) = upkeep.join_next() => ended,
                Some(ended) = api.join_next() => ended,
                Some(ended) = work.join_next() => ended,
                Some(ended) = manager.join_next() => ended,
                Some(ended) = port.join_next() => ended,
                else => std::future::pending().await,
            };
            if let Err(failure) = ended.map_err(failed).flatten() {
                return failure;
            }
        }
    }

    /// `last_words` are said once no new session is opened, and while all else still runs.
    pub async fn stop(&mut self, last_words: impl Future<Output = ()>) {
        self.stop_upkeep().await;
        last_words.await;
        self.stops[Tier::Work as usize].now();
        self.stop_tier(Tier::Api).await;
        self.withdraw().await;
    }

    /// After this the node opens no session, and nothing writes its record or its standing.
    pub async fn stop_upkeep(&mut self) {
        self.stop_tier(Tier::Upkeep).await;
    }

    /// Stops all but the API. The parts can be started again.
    pub async fn withdraw(&mut self) {
        for tier in [Tier::Upkeep, Tier::Work, Tier::Manager, Tier::Port] {
            self.stop_tier(tier).await;
        }
    }

    async fn stop_tier(&mut self, tier: Tier) {
        self.stops[tier as usize].now();
        while self.tiers[tier as usize].join_next().await.is_some() {}
        self.stops[tier as usize] = Stop::default();
    }

    fn keep_up<F>(&mut self, name: &'static str, node: &Arc<Member>, run: fn(Arc<Member>) -> F)
    where
        F: Future<Output = Result<(), Fault>> + Send + 'static,
    {
        let node = node.clone();
        self.start(Tier::Upkeep, name, move |stop| stop.cuts(run(node.clone())));
    }

    fn start<F>(
        &mut self,
        tier: Tier,
        name: &'static str,
        mut run: impl FnMut(Stop) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<(), Fault>> + Send + 'static,
    {
        let stop = self.stops[tier as usize].clone();
        self.tiers[tier as usize].spawn(supervise(name, stop.clone(), move || run(stop.clone())));
    }
}

async fn listen(
    node: Arc<Member>,
    monitor: Monitor,
    port: io::Result<TcpListener>,
) -> Result<(), Fault> {
    let port = port.and_then(tokio::net::TcpListener::from_std).map_err(Fault::passing)?;
    let (server, agent) = (&node.server, &node.agent);
    let _routes =
        (agent.serve_logs(server), muster_api::serve_images(server, agent.images().clone()));
    let _metrics = monitor.serve(server, &node.site.front.api(agent));
    let _doctor = muster_api::serve_doctor(server, agent.clone(), node.client.clone());
    let _inside = (agent.serve_consoles(server), agent.serve_loads(server));
    let _upkeep =
        (agent.serve_history(server), muster_api::serve_image_needs(server, node.backend()));
    let work = async {
        tokio::select! {
            biased;
            never = node.uplink.clone().guard(server.clone()) => match never {},
            () = server.clone().serve(port) => Err(Fault::passing("it has stopped accepting")),
        }
    };
    probed(work, || reacts(TcpStream::connect(node.site.bound))).await
}

/// Whether one of the node's own servers answers a stray request, or at least hangs up.
/// Failing to connect says nothing of the server, whose socket the node holds open.
async fn reacts<S>(connect: impl Future<Output = io::Result<S>>) -> bool
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    if let Ok(mut stream) = connect.await
        && stream.write_all(b"OPTIONS * HTTP/1.0\r\n\r\n").await.is_ok()
    {
        drop(stream.read(&mut [0; 64]).await);
    }
    true
}
