//! Private CAs, client certificates, and registries that go without.

use std::{env, sync::Arc};

use muster_image::{ErrorKind, RegistrySettings};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

use super::{in_host, sh};
use crate::{
    fixture::*,
    mock::{Mock, Reply},
};

/// Writes `ca.crt`, `other.crt`, and `leaf.cert` with `leaf.key`, and serves an image with those.
fn start(wants_client_certificate: bool) -> (Mock, String) {
    sh("new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
        for ca in ca other; do $new -subj /CN=$ca -keyout $ca.key -out $ca.crt; done
        $new -subj /CN=leaf -keyout leaf.key -out leaf.cert -CA ca.crt -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:r.localhost");
    serve(wants_client_certificate)
}

fn serve(wants_client_certificate: bool) -> (Mock, String) {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let certificate = |file| CertificateDer::from_pem_file(file).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca.crt")).unwrap();
    let clients = match wants_client_certificate {
        true => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .unwrap(),
        false => WebPkiClientVerifier::no_client_auth(),
    };
    let key = PrivateKeyDer::from_pem_file("leaf.key").unwrap();
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_client_cert_verifier(clients);
    let config = config.with_single_cert(vec![certificate("leaf.cert")], key).unwrap();
    let mock = Mock::start_with(Some(Arc::new(config)));
    mock.push("1", &[layer("a")]);
    let host = format!("r.localhost:{}", mock.port);
    (mock, host)
}

#[test]
fn a_private_ca_counts_from_the_moment_it_is_in_certs_d() {
    in_host(&["openssl"], async || {
        let (mock, host) = start(false);
        let (name, dir) = (format!("{host}/app:1"), format!("/etc/docker/certs.d/{host}"));
        let node = Node::new();
        sh(&format!("mkdir -p {dir}; cp other.crt {dir}"));
        assert_fails(node.pull(&name).await, ErrorKind::Unreachable, &["UnknownIssuer", "certs.d"]);
        sh(&format!("echo text >{dir}/ca.crt"));
        assert_fails(
            node.pull(&name).await,
            ErrorKind::Settings,
            &["ca.crt: it holds no certificate"],
        );
        sh(&format!("cp ca.crt {dir}"));
        assert_eq!(contents(&node.pull(&name).await.unwrap()), ["a"]);

        let to = format!("http://{}/", Mock::start().host());
        mock.intercept(move |_, _| Reply::new(302, "").header("Location", &to));
        assert_fails(node.resolve(&name).await, ErrorKind::Unreachable, &["from TLS to plain"]);
    });
}

#[test]
fn a_ca_in_the_systems_store_counts() {
    if let Ok(name) = env::var("IMAGE") {
        let node = Node::new();
        let pulled = tokio::runtime::Runtime::new().unwrap().block_on(node.pull(&name));
        return assert_eq!(contents(&pulled.unwrap()), ["a"]);
    }
    in_host(&["openssl"], async || {
        let (_, host) = start(false);
        rerun_with(&[("IMAGE", &format!("{host}/app:1")), ("SSL_CERT_FILE", "ca.crt")]);
    });
}

#[test]
fn a_self_signed_certificate_counts_if_it_is_in_certs_d_and_has_the_right_name_and_dates() {
    in_host(&["openssl"], async || {
        start(false);
        for (name, days, trusted, refusal) in [
            ("r.localhost", 1, "leaf.cert", None),
            ("r.localhost", 1, "other.crt", Some("CaUsedAsEndEntity")),
            ("s.localhost", 1, "leaf.cert", Some("not valid for name")),
            ("r.localhost", 0, "leaf.cert", Some("expired")),
        ] {
            sh(&format!(
                "openssl req -x509 -key leaf.key -subj /CN=r -addext subjectAltName=DNS:{name} |
                 openssl x509 -key leaf.key -days {days} -out leaf.cert"
            ));
            // Dates count in whole seconds.
            std::thread::sleep(std::time::Duration::from_secs(1 - days));
            let (_, host) = serve(false);
            let dir = format!("/etc/docker/certs.d/{host}");
            sh(&format!("mkdir -p {dir}; cp {trusted} {dir}/ca.crt"));
            let pulled = Node::new().pull(&format!("{host}/app:1")).await;
            match refusal {
                Some(says) => assert_fails(pulled, ErrorKind::Unreachable, &[says]),
                None => assert!(pulled.is_ok(), "{pulled:?}"),
            }
        }
    });
}

#[test]
fn a_client_certificate_is_shown() {
    in_host(&["openssl"], async || {
        let (_, host) = start(true);
        let settings = RegistrySettings { cert_dirs: vec!["own".into()], ..Default::default() };
        let (node, name) = (Node::with(settings, patience()), format!("{host}/app:1"));
        sh(&format!("mkdir -p own/{host}; cp ca.crt own/{host}"));
        assert_fails(node.resolve(&name).await, ErrorKind::Unreachable, &[]);
        sh(&format!("cp leaf.* own/{host}"));
        assert_eq!(contents(&node.pull(&name).await.unwrap()), ["a"]);
    });
}

#[test]
fn only_loopback_and_listed_registries_may_lack_a_trusted_certificate() {
    in_host(&["openssl", "/etc/ssl/certs/ca-certificates.crt"], async || {
        let ((secure, untrusted), mock) = (start(false), Mock::start());
        let plain = format!("r.localhost:{}", mock.port);
        mock.push("1", &[layer("a")]);
        let refused = Node::new().pull(&format!("{plain}/app:1")).await;
        assert_fails(refused, ErrorKind::Unreachable, &["--insecure-registry"]);
        assert!(mock.requests("").is_empty());

        let insecure = vec![plain.clone(), untrusted.clone()];
        let node = Node::with(RegistrySettings { insecure, ..Default::default() }, patience());
        for host in [plain, untrusted, secure.host()] {
            assert_eq!(contents(&node.pull(&format!("{host}/app:1")).await.unwrap()), ["a"]);
        }
    });
}
