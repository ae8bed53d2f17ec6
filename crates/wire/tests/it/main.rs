//! Real TLS on loopback.

#![allow(clippy::unwrap_used)]

mod calls;
mod refusals;
mod session;

use std::time::{Duration, SystemTime};

use muster_model::{
    content::Payload,
    id::{ClusterId, NodeId},
    node::Role,
    time::{Span, Timestamp},
    trust::Trust,
};
use muster_pki::{Credentials, Subject, new_root, new_trust};
use muster_wire::*;
use tokio::{net::TcpListener, task::JoinHandle};

const PATIENCE: Duration = Duration::from_secs(60);
const DAY: Span = Span::from_secs(24 * 3600);

macro_rules! calls {
    ($($name:ident: $access:ident, $lane:ident, $request:ty => $reply:ty;)*) => {$(
        struct $name;

        impl Call for $name {
            const NAME: &'static str = stringify!($name);
            const ACCESS: Access = Access::$access;
            const LANE: Lane = Lane::$lane;
            type Request = $request;
            type Reply = $reply;
        }
    )*};
}

calls! {
    Who: Nodes, Control, () => (NodeId, Role, u16);
    Vote: Managers, Urgent, () => u16;
    Place: Nodes, Control, () => u16;
    Join: Anyone, Control, Payload => usize;
    Echo: Nodes, Bulk, Payload => Payload;
    Session: Nodes, Control, Up<String> => Down<u32>;
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

fn id(node: u128) -> NodeId {
    NodeId::from_bits(node)
}

fn bytes(length: usize) -> Payload {
    vec![7; length].into()
}

fn trust() -> Trust {
    Trust {
        certificate_lifetime: DAY,
        ..new_trust(new_root(now().before(DAY).before(DAY)).unwrap())
    }
}

fn credentials(trust: &Trust, node: u128, role: Role, at: Timestamp) -> Credentials {
    let subject = Subject { cluster: ClusterId::from_bits(1), node: id(node), role };
    Credentials::self_issued(trust, subject, at).unwrap()
}

fn client(credentials: &Credentials) -> Client {
    Client::new(Tls::new(credentials).unwrap())
}

/// Node 1, a manager that answers every call but the session.
struct Fixture {
    trust: Trust,
    tls: Tls,
    server: Server,
    target: Target,
    routes: Vec<Route>,
    serving: JoinHandle<()>,
}

impl Fixture {
    async fn new() -> Self {
        let trust = trust();
        let tls = Tls::new(&credentials(&trust, 1, Role::Manager, now())).unwrap();
        let server = Server::new(tls.clone());
        let routes = vec![
            server.handle::<Who, _>(async |peer, ()| (peer.node, peer.role, peer.address.port())),
            server.handle::<Vote, _>(async |peer, ()| peer.address.port()),
            server.handle_open::<Join, _>(async |_, secret| secret.as_bytes().len()),
            server.stream::<Echo, _>(async |_, mut requests, replies| {
                while let Some(message) = requests.next().await? {
                    replies.send(&message).await?;
                }
                Ok(())
            }),
        ];
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target = Target::new(listener.local_addr().unwrap(), Expect::AnyManager);
        let serving = tokio::spawn(server.clone().serve(listener));
        Self { trust, tls, server, target, routes, serving }
    }

    fn client(&self, node: u128, role: Role) -> Client {
        client(&credentials(&self.trust, node, role, now()))
    }

    async fn who(&self, client: &Client) -> Result<(NodeId, Role, u16), WireError> {
        client.call::<Who>(&self.target, &(), PATIENCE).await
    }

    /// A stream that the server has taken.
    async fn echo(&self, client: &Client) -> (Sender<Payload>, Receiver<Payload>) {
        let mut stream = client.open::<Echo>(&self.target).await.unwrap();
        echoes(&mut stream).await;
        stream
    }
}

async fn echoes((to, from): &mut (Sender<Payload>, Receiver<Payload>)) {
    to.send(&bytes(3)).await.unwrap();
    assert_eq!(from.one().await, Ok(bytes(3)));
}
