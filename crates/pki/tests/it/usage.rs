//! What a node's certificate has to be good for.

use std::time::SystemTime;

use muster_pki::{CertificateError, verify};
use rcgen::{
    BasicConstraints, CertificateParams, DnType,
    ExtendedKeyUsagePurpose::{ClientAuth, CodeSigning, ServerAuth},
    IsCa, Issuer, KeyPair, date_time_ymd,
};

use crate::SUBJECT;

#[test]
fn a_certificate_that_lists_its_uses_needs_both_a_servers_and_a_clients() {
    let (mut root, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let roots = [root.self_signed(&key).unwrap().der().to_vec().into()];
    let issuer = Issuer::new(root, key);
    for (usages, is_good) in [
        (vec![], true),
        (vec![CodeSigning, ClientAuth, ServerAuth], true),
        (vec![ServerAuth], false),
        (vec![ClientAuth, CodeSigning], false),
    ] {
        let mut leaf = CertificateParams::default();
        leaf.distinguished_name.push(DnType::OrganizationName, SUBJECT.cluster.to_string());
        leaf.distinguished_name.push(DnType::OrganizationalUnitName, "swarm-worker");
        leaf.distinguished_name.push(DnType::CommonName, SUBJECT.node.to_string());
        (leaf.extended_key_usages, leaf.not_after) = (usages.clone(), date_time_ymd(2200, 1, 1));
        let leaf = leaf.signed_by(&KeyPair::generate().unwrap(), &issuer).unwrap();
        match verify(&[leaf.der().to_vec().into()], &roots, None, SystemTime::now().into()) {
            Ok(_) => assert!(is_good, "{usages:?}"),
            Err(CertificateError::UnknownRoot(cause)) if cause.contains("RequiredEku") => {
                assert!(!is_good, "{usages:?}");
            }
            Err(other) => panic!("{other}"),
        }
    }
}
