//! Carries requests between members, as calls over mutual TLS.
//!
//! Invariant: a request is answered only if it is from the manager that it names.

use std::time::Duration;

use muster_wire::{Access, Call, Client, Lane, Peer, Route, Server, Target};

use crate::{
    AddressBook,
    group::Running,
    message::{Answer, Message, Reply, Request},
};

/// Short, because a dead address is given up only once a call to it has failed.
const URGENT_DEADLINE: Duration = Duration::from_secs(1);
const PIECE_DEADLINE: Duration = Duration::from_secs(5);
/// The whole snapshot is written to disk before the answer.
const INSTALL_DEADLINE: Duration = Duration::from_secs(120);

/// How a store reaches the other members, and is reached by them.
#[derive(Clone)]
pub struct Network {
    pub client: Client,
    /// The store answers its calls here for as long as it is open.
    pub server: Server,
    pub book: AddressBook,
    /// Where the others reach this node, as `host:port`. Every request tells them.
    pub advertise: Option<String>,
}

macro_rules! calls {
    ($($call:ident = $name:literal on $lane:ident),*) => {$(
        pub(crate) struct $call;

        impl Call for $call {
            const NAME: &'static str = $name;
            const ACCESS: Access = Access::Managers;
            const LANE: Lane = Lane::$lane;
            type Request = Request;
            type Reply = Reply;
        }
    )*};
}

calls!(Signal = "raft.signal" on Urgent, Entries = "raft.entries" on Control, Snapshot = "raft.snapshot" on Bulk);

impl Network {
    pub(crate) async fn send(&self, to: &Target, request: &Request) -> Result<Reply, String> {
        let client = &self.client;
        let reply = match (&request.message, request.message.lane()) {
            (Message::SnapshotEnd { .. }, _) => {
                client.call::<Snapshot>(to, request, INSTALL_DEADLINE).await
            }
            (_, Lane::Bulk) => client.call::<Snapshot>(to, request, PIECE_DEADLINE).await,
            (_, Lane::Control) => client.call::<Entries>(to, request, PIECE_DEADLINE).await,
            (_, Lane::Urgent) => client.call::<Signal>(to, request, URGENT_DEADLINE).await,
        };
        reply.map_err(|error| error.to_string())
    }

    pub(crate) fn serve(&self, running: &Running) -> [Route; 3] {
        let running = running.clone();
        let handler = move |peer: Peer, request: Request| {
            let running = running.clone();
            async move {
                let answer = if peer.node == request.from.node {
                    running
                        .answer(request)
                        .await
                        .unwrap_or_else(|error| Answer::Failed(error.to_string()))
                } else {
                    Answer::Failed("the caller's certificate is another node's".into())
                };
                Reply { from: running.peers.me, answer }
            }
        };
        [
            self.server.handle::<Signal, _>(handler.clone()),
            self.server.handle::<Entries, _>(handler.clone()),
            self.server.handle::<Snapshot, _>(handler),
        ]
    }
}
