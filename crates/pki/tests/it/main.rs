#![allow(clippy::unwrap_used)]

mod as_root;
mod remote;
mod usage;

use std::{fs, os::unix::fs::PermissionsExt};

use muster_model::{
    codec,
    id::{ClusterId, NodeId},
    node::Role,
    time::{Span, Timestamp},
    trust::{Fingerprint, Trust},
};
use muster_pki::*;

const NOW: Timestamp = Timestamp::from_unix_nanos(1_800_000_000_000_000_000);
const CLUSTER: ClusterId = ClusterId::from_bits(1);
const SUBJECT: Subject =
    Subject { cluster: CLUSTER, node: NodeId::from_bits(2), role: Role::Worker };

fn trust() -> Trust {
    new_trust(new_root(NOW).unwrap())
}

fn node(trust: &Trust) -> Credentials {
    Credentials::self_issued(trust, SUBJECT, NOW).unwrap()
}

#[test]
fn a_certificate_holds_only_for_its_cluster_root_and_time() {
    let trust = trust();
    let Credentials { key, chain, roots } = node(&trust);
    let found = verify(&chain, &roots, Some(CLUSTER), NOW).unwrap();
    assert_eq!((found.subject, found.key), (SUBJECT, key.fingerprint().unwrap()));
    assert_eq!(found.expires, NOW + trust.certificate_lifetime);

    let error = |roots, cluster, now| verify(&chain, roots, Some(cluster), now).unwrap_err();
    let (late, early) = (found.expires + Span::from_secs(1), NOW.before(Span::from_secs(3601)));
    assert!(matches!(error(&roots, CLUSTER, late), CertificateError::Expired { .. }));
    assert!(matches!(error(&roots, CLUSTER, early), CertificateError::NotYetValid { .. }));
    assert!(matches!(
        error(&roots, ClusterId::from_bits(9), NOW),
        CertificateError::OtherCluster { .. }
    ));
    let others = trusted_roots(&self::trust());
    assert!(matches!(error(&others, CLUSTER, NOW), CertificateError::UnknownRoot(_)));
    assert_eq!(verify(&roots, &roots, None, NOW), Err(CertificateError::Malformed));
    assert_eq!(verify(&[], &roots, None, NOW), Err(CertificateError::Malformed));
}

#[test]
fn a_short_life_is_backdated_in_proportion_and_renewed_in_time() {
    let trust = Trust { certificate_lifetime: Span::from_secs(20), ..trust() };
    let mut found = node(&trust).certified().unwrap();
    assert_eq!(NOW.since(found.starts), Span::from_secs(2));
    for (byte, millis) in [(0, 11_000), (255, 17_600)] {
        found.key = Fingerprint([byte; 32]);
        assert_eq!(found.renew_at().since(found.starts), Span::from_millis(millis));
    }
}

#[test]
fn a_damaged_request_or_a_certificate_for_another_key_is_refused() {
    let (trust, key) = (trust(), NodeKey::generate().unwrap());
    let request = key.request().unwrap();
    let mut bytes = request.0.as_bytes().to_vec();
    *bytes.last_mut().unwrap() ^= 1;
    let signed = sign(&trust, &SigningRequest(bytes.into()), SUBJECT, NOW);
    assert!(matches!(signed, Err(PkiError::BadRequest)));
    let issued = sign(&trust, &request, SUBJECT, NOW).unwrap();
    let other = Credentials::new(NodeKey::generate().unwrap(), issued, NOW);
    assert!(matches!(other, Err(PkiError::NotAsRequested)));
}

#[test]
fn nodes_trust_each_other_throughout_a_rotation() {
    let mut trust = trust();
    let old = node(&trust);
    let root = new_root(NOW).unwrap();
    trust.rotation = Some(cross_sign(&trust.root, root.clone()).unwrap());
    let during = node(&trust);
    let after = node(&new_trust(root));
    let accepts = |a: &Credentials, b: &Credentials| verify(&b.chain, &a.roots, None, NOW).is_ok();
    assert!(accepts(&old, &during) && accepts(&during, &old));
    assert!(accepts(&after, &during) && accepts(&during, &after));
    assert!(!accepts(&after, &old));
}

#[test]
fn an_imported_root_is_one_lasting_ca_with_its_own_key() {
    let (root, other) = (trust().root, trust());
    let certificate = pem("CERTIFICATE", root.certificate.as_bytes());
    let key = pem("PRIVATE KEY", root.key.as_ref().unwrap().as_bytes());
    assert_eq!(import_root(&certificate, Some(&key), NOW).unwrap(), root);
    let other_key = pem("PRIVATE KEY", other.root.key.as_ref().unwrap().as_bytes());
    assert!(import_root(&certificate, Some(&other_key), NOW).is_err());
    assert!(import_root(&certificate.repeat(2), None, NOW).is_err());
    assert!(import_root(&pem("CERTIFICATE", node(&other).chain[0].as_bytes()), None, NOW).is_err());
    assert!(import_root(&certificate, None, NOW + "1000w".parse().unwrap()).is_err());
}

#[test]
fn a_token_reads_back_and_decides_the_role() {
    let trust = trust();
    for role in [Role::Worker, Role::Manager] {
        let token: JoinToken = format!("{}\n", JoinToken::new(&trust, role)).parse().unwrap();
        assert_eq!(token.root, fingerprint(&trust.root));
        assert_eq!(role_of_secret(&trust, &token.secret), Some(role));
    }
    assert_eq!(role_of_secret(&trust, &new_join_secret()), None);
    let (root, secret) = ("0".repeat(50), "f5lxx1zz5pnorynqglhzmsp33");
    let token: JoinToken = format!("SWMTKN-1-{root}-{secret}").parse().unwrap();
    assert_eq!(token.secret.0.as_bytes(), [255; 16]);
    for (text, error) in [
        (String::new(), InvalidToken::Shape),
        (format!("SWMTKN-1-{root}"), InvalidToken::Shape),
        (format!("SWMTKN-2-1-{root}-{secret}"), InvalidToken::Version),
        (format!("SWMTKN-1-{}-{secret}", "z".repeat(50)), InvalidToken::Fingerprint),
        (format!("SWMTKN-1-{root}-{}", &secret[1..]), InvalidToken::Secret),
    ] {
        assert_eq!(text.parse::<JoinToken>().unwrap_err(), error, "{text}");
    }
}

#[test]
fn only_the_key_on_record_can_renew_an_expired_certificate() {
    let [old, new, other] = [(); 3].map(|()| NodeKey::generate().unwrap());
    let record =
        |key: &NodeKey| sign(&trust(), &key.request().unwrap(), SUBJECT, NOW).unwrap().record;
    let (id, request) = (SUBJECT.node, new.request().unwrap());
    let proof = old.prove(id, &request).unwrap();
    proof.check(id, &request, &record(&old)).unwrap();
    proof.check(id, &request, &record(&new)).unwrap();
    assert!(proof.check(id, &request, &record(&other)).is_err());
    assert!(proof.check(id, &other.request().unwrap(), &record(&old)).is_err());
    assert!(proof.check(NodeId::from_bits(9), &request, &record(&old)).is_err());
}

#[test]
fn an_identity_is_private_and_says_why_it_does_not_load() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("identity");
    assert!(Identity::load(&path, None).unwrap().is_none());
    let identity =
        Identity { data_key: Some(SealKey::generate()), ..Identity::new(node(&trust())) };
    fs::write(dir.path().join("identity.new"), "left by a crash").unwrap();
    identity.save(&path, None).unwrap();
    assert_eq!(Identity::load(&path, None).unwrap().unwrap(), identity);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);

    let (lock, wrong) = (SealKey::generate(), SealKey::generate());
    identity.save(&path, Some(&lock)).unwrap();
    assert_eq!(Identity::load(&path, Some(&lock)).unwrap().unwrap(), identity);
    assert!(matches!(Identity::load(&path, None), Err(IdentityError::Locked)));
    assert!(matches!(Identity::load(&path, Some(&wrong)), Err(IdentityError::WrongKey)));

    let (mut bytes, key) = (fs::read(&path).unwrap(), identity.credentials.key.pkcs8());
    assert!(!bytes.windows(key.len()).any(|window| window == key));
    bytes[100] ^= 1;
    fs::write(&path, bytes).unwrap();
    assert!(matches!(Identity::load(&path, Some(&lock)), Err(IdentityError::Damaged(_))));
    fs::write(&path, codec::encode(&std::collections::BTreeMap::from([("version", 2)])).unwrap())
        .unwrap();
    assert!(matches!(Identity::load(&path, None), Err(IdentityError::TooNew { version: 2, .. })));
}
