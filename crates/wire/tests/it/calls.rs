use muster_pki::cross_sign;
use tokio::{
    io::copy_bidirectional,
    net::TcpStream,
    sync::{mpsc, oneshot},
    time::timeout,
};

use crate::*;

#[tokio::test]
async fn calls_name_their_caller_and_share_a_connection_for_each_lane() {
    let f = Fixture::new().await;
    let client = f.client(2, Role::Manager);
    let (node, role, port) = f.who(&client).await.unwrap();
    assert_eq!((node, role), (id(2), Role::Manager));
    assert_eq!(f.who(&client).await.unwrap().2, port);
    assert_ne!(client.call::<Vote>(&f.target, &(), PATIENCE).await.unwrap(), port);
    let large = bytes(8 << 20);
    assert_eq!(client.call::<Echo>(&f.target, &large, PATIENCE).await, Ok(large));
}

#[tokio::test]
async fn a_stream_ends_well_only_when_it_is_finished() {
    let f = Fixture::new().await;
    let client = f.client(2, Role::Worker);
    let (to, mut from) = f.echo(&client).await;
    to.finish().await.unwrap();
    assert_eq!(from.next().await, Ok(None));
    let (to, mut from) = f.echo(&client).await;
    drop(to);
    assert!(matches!(from.next().await, Err(WireError::Failed(_))));
}

#[tokio::test]
async fn a_stream_that_is_not_read_holds_back_its_sender_and_nobody_else() {
    let f = Fixture::new().await;
    let client = f.client(2, Role::Worker);
    let (to, mut from) = f.echo(&client).await;
    let (message, mut sent) = (bytes(256 << 10), 0);
    while let Ok(outcome) = timeout(Duration::from_millis(300), to.send(&message)).await {
        outcome.unwrap();
        sent += 1;
        assert!(sent < 100);
    }
    f.echo(&client).await;
    for _ in 0..sent {
        assert_eq!(from.one().await.unwrap(), message);
    }
}

#[tokio::test]
async fn a_call_that_times_out_may_have_run_and_its_handler_is_dropped() {
    let f = Fixture::new().await;
    let client = f.client(2, Role::Worker);
    f.who(&client).await.unwrap();
    let (started, mut handlers) = mpsc::channel(1);
    let _route = f.server.handle::<Who, _>(move |_, ()| {
        let (alive, dropped) = oneshot::channel::<()>();
        started.try_send(dropped).unwrap();
        async move {
            let _alive = alive;
            std::future::pending().await
        }
    });
    let error = client.call::<Who>(&f.target, &(), Duration::from_secs(2)).await.unwrap_err();
    assert!(matches!(error, WireError::TimedOut(_)) && error.may_have_run());
    assert!(timeout(PATIENCE, handlers.recv().await.unwrap()).await.unwrap().is_err());
}

#[tokio::test]
async fn a_client_reconnects_to_a_server_that_returns() {
    let mut f = Fixture::new().await;
    let client = f.client(2, Role::Worker);
    let (_to, mut from) = f.echo(&client).await;
    f.serving.abort();
    (&mut f.serving).await.unwrap_err();
    assert!(matches!(from.next().await, Err(WireError::Broken(_))));
    let error = f.who(&client).await.unwrap_err();
    assert!(matches!(error, WireError::Unreachable { .. }) && !error.may_have_run());
    tokio::spawn(f.server.clone().serve(TcpListener::bind(&f.target.address).await.unwrap()));
    f.echo(&client).await;
}

#[tokio::test]
async fn a_peer_that_falls_silent_is_given_up() {
    let f = Fixture::new().await;
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let target = Target::new(relay.local_addr().unwrap(), Expect::AnyManager);
    let client = f.client(2, Role::Worker);
    let opening = tokio::spawn(async move { client.open::<Echo>(&target).await.unwrap() });
    let mut near = relay.accept().await.unwrap().0;
    let mut far = TcpStream::connect(&f.target.address).await.unwrap();
    let (_to, mut from) = tokio::select! {
        stream = opening => stream.unwrap(),
        _ = copy_bidirectional(&mut near, &mut far) => panic!("the relay closed"),
    };
    assert!(matches!(timeout(PATIENCE, from.next()).await, Ok(Err(WireError::Broken(_)))));
}

#[tokio::test]
async fn a_rotation_drops_no_call_and_then_shuts_out_the_old_root() {
    let mut f = Fixture::new().await;
    let tls = Tls::new(&credentials(&f.trust, 2, Role::Worker, now())).unwrap();
    let (client, left_behind) = (Client::new(tls.clone()), f.client(3, Role::Worker));
    let mut stream = f.echo(&client).await;

    let root = new_root(now()).unwrap();
    f.trust.rotation = Some(cross_sign(&f.trust.root, root.clone()).unwrap());
    f.tls.replace(&credentials(&f.trust, 1, Role::Manager, now())).unwrap();
    f.who(&left_behind).await.unwrap();
    tls.replace(&credentials(&f.trust, 2, Role::Manager, now())).unwrap();
    assert_eq!(f.who(&client).await.unwrap().1, Role::Manager);
    f.server.recheck();
    echoes(&mut stream).await;

    f.tls.replace(&credentials(&new_trust(root), 1, Role::Manager, now())).unwrap();
    f.who(&client).await.unwrap();
    echoes(&mut stream).await;
    assert!(matches!(f.who(&left_behind).await, Err(WireError::Refused(Refusal::Certificate(_)))));
    f.server.recheck();
    assert!(matches!(stream.1.next().await, Err(WireError::CutOff(Refusal::Certificate(_)))));
}

#[tokio::test]
async fn many_workers_are_served_apart_from_the_managers() {
    let f = Fixture::new().await;
    let home = std::thread::current().id();
    let at_home = move |_, _| std::future::ready(u16::from(std::thread::current().id() == home));
    let _route = f.server.handle::<Place, _>(at_home);
    let mut open = Vec::new();
    for role in [Role::Worker; 70].into_iter().chain([Role::Manager]) {
        let client = f.client(2, role);
        open.push((client.call::<Place>(&f.target, &(), PATIENCE).await.unwrap(), client));
    }
    assert_eq!([0, 69, 70].map(|number| open[number].0), [1, 0, 1]);

    let (_to, mut from) = f.echo(&open[69].1).await;
    f.serving.abort();
    assert!(timeout(PATIENCE, from.next()).await.unwrap().is_err());
}

#[tokio::test]
async fn forgetting_a_connection_spares_the_one_that_has_replaced_it() {
    let f = Fixture::new().await;
    let client = f.client(2, Role::Worker).quiet();
    let port = async || f.who(&client).await.unwrap().2;
    let first = client.connect::<Who>(&f.target).await.unwrap();
    let old = port().await;
    client.forget_only(&first);
    let new = port().await;
    client.forget_only(&first);
    assert_eq!((old == new, port().await == new), (false, true));
}
