use muster_pki::{CertificateError, JoinToken};

use crate::*;

fn refusal<T: std::fmt::Debug>(outcome: Result<T, WireError>) -> Refusal {
    match outcome {
        Err(WireError::Refused(refusal)) => refusal,
        other => panic!("not refused: {other:?}"),
    }
}

/// Certificates that the fixture's cluster does not accept, each with the words for it.
fn unacceptable(f: &Fixture) -> [(Credentials, &'static str); 4] {
    let subject = Subject { cluster: ClusterId::from_bits(9), node: id(2), role: Role::Manager };
    let manager = |trust, at| credentials(trust, 2, Role::Manager, at);
    let other = trust();
    [
        (Credentials::self_issued(&f.trust, subject, now()).unwrap(), "another cluster"),
        (manager(&other, now()), "does not lead to this cluster's root"),
        (manager(&f.trust, now().before(DAY).before(Span::from_secs(60))), "expired at"),
        (manager(&f.trust, now() + DAY), "not valid until"),
    ]
}

#[tokio::test]
async fn a_client_says_why_it_does_not_trust_a_server() {
    let f = Fixture::new().await;
    for (credentials, words) in unacceptable(&f) {
        f.tls.replace(&credentials).unwrap();
        let error = f.who(&f.client(3, Role::Worker)).await.unwrap_err();
        assert!(matches!(error, WireError::Untrusted { .. }), "{error}");
        assert!(error.to_string().contains(words) && !error.may_have_run(), "{error}");
    }
}

#[tokio::test]
async fn a_server_says_why_it_does_not_accept_a_client() {
    let f = Fixture::new().await;
    // The first would not even trust the server.
    for (mut credentials, words) in unacceptable(&f).into_iter().skip(1) {
        credentials.roots = muster_pki::trusted_roots(&f.trust);
        let client = client(&credentials);
        let refusal = refusal(f.who(&client).await).to_string();
        assert!(refusal.contains(words), "{refusal}");
        assert_eq!(client.call::<Join>(&f.target, &bytes(2), PATIENCE).await, Ok(2));
    }
}

#[tokio::test]
async fn a_certificate_expires_on_an_open_connection() {
    let f = Fixture::new().await;
    let issued = now().before(DAY) + Span::from_secs(6);
    let client = client(&credentials(&f.trust, 2, Role::Worker, issued));
    f.who(&client).await.unwrap();
    tokio::time::sleep(Duration::from_millis(6100)).await;
    let refusal = refusal(f.who(&client).await);
    assert!(matches!(refusal, Refusal::Certificate(CertificateError::Expired { .. })));
}

#[tokio::test]
async fn both_ends_check_who_the_other_is() {
    let mut f = Fixture::new().await;
    let worker = f.client(2, Role::Worker);
    assert_eq!(refusal(worker.call::<Vote>(&f.target, &(), PATIENCE).await), Refusal::WrongRole);
    f.tls.replace(&credentials(&f.trust, 1, Role::Worker, now())).unwrap();
    assert!(matches!(f.who(&worker).await, Err(WireError::NotManager { .. })));
    f.target.expect = Expect::Manager(id(1));
    assert!(matches!(f.who(&worker).await, Err(WireError::NotManager { .. })));
    f.target.expect = Expect::Node(id(5));
    assert!(matches!(f.who(&worker).await, Err(WireError::WrongNode { .. })));
    f.target.expect = Expect::Node(id(1));
    f.who(&worker).await.unwrap();
}

#[tokio::test]
async fn a_removed_node_is_cut_off_and_a_removed_handler_ends_its_calls() {
    let mut f = Fixture::new().await;
    let (removed, kept) = (f.client(2, Role::Worker), f.client(3, Role::Worker));
    let (mut cut, mut open) = (f.echo(&removed).await, f.echo(&kept).await);
    f.server.admit(|peer, _| if peer.node == id(2) { Err(Refusal::Removed) } else { Ok(()) });
    assert_eq!(cut.1.next().await, Err(WireError::CutOff(Refusal::Removed)));
    assert_eq!(refusal(f.who(&removed).await), Refusal::Removed);
    echoes(&mut open).await;

    f.routes.clear();
    assert_eq!(open.1.next().await, Err(WireError::CutOff(Refusal::UnknownCall("Echo".into()))));
    let large = kept.call::<Echo>(&f.target, &bytes(4 << 20), PATIENCE).await;
    assert_eq!(refusal(large), Refusal::UnknownCall("Echo".into()));
}

#[tokio::test]
async fn a_token_leads_only_to_a_manager_under_its_root() {
    let f = Fixture::new().await;
    let token = JoinToken::new(&f.trust, Role::Worker);
    let joining = async |token| Client::joining(&f.target.address, token).await;
    let join = async |client: Client| client.call::<Join>(&f.target, &bytes(2), PATIENCE).await;
    let client = joining(&token).await.unwrap();
    assert_eq!(refusal(f.who(&client).await), Refusal::NoCertificate);
    assert_eq!(join(client).await, Ok(2));
    let other = JoinToken::new(&trust(), Role::Worker);
    assert!(matches!(joining(&other).await, Err(WireError::WrongToken { .. })));

    f.tls.replace(&credentials(&f.trust, 1, Role::Worker, now())).unwrap();
    assert!(matches!(
        join(joining(&token).await.unwrap()).await,
        Err(WireError::NotManager { .. })
    ));
    // Having the root's certificate is not being under it.
    let roots = muster_pki::trusted_roots(&f.trust);
    f.tls
        .replace(&Credentials { roots, ..credentials(&trust(), 1, Role::Manager, now()) })
        .unwrap();
    assert!(matches!(join(joining(&token).await.unwrap()).await, Err(WireError::Untrusted { .. })));
}

#[tokio::test]
async fn both_ends_keep_to_the_limit_of_an_open_call() {
    struct Unlimited;

    impl Call for Unlimited {
        const NAME: &'static str = Join::NAME;
        const ACCESS: Access = Access::Nodes;
        type Request = Payload;
        type Reply = usize;
    }

    let f = Fixture::new().await;
    let (client, large) = (f.client(2, Role::Worker), bytes(OPEN_MESSAGE_BYTES_MAX));
    assert!(matches!(
        client.call::<Join>(&f.target, &large, PATIENCE).await,
        Err(WireError::Unsendable(_))
    ));
    let error = client.call::<Unlimited>(&f.target, &large, PATIENCE).await.unwrap_err();
    assert!(error.to_string().contains("the limit is 262144"), "{error}");
}
