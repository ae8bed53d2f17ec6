//! Against real CFSSL servers, in a test host.

use std::{fs, net::TcpStream, process::Command, time::SystemTime};

use muster_lab::{Host, Output, can_run, wait_for};
use muster_model::trust::{ExternalCa, Root};
use muster_pki::*;
use rcgen::{CertificateParams, Issuer, KeyPair};

use crate::SUBJECT;

const POLICY: &str = r#"{"signing": {
    "default": {"expiry": "24h", "usages": ["digital signature", "server auth", "client auth"]},
    "profiles": {"CA": {"expiry": "24h", "usages": ["cert sign"], "ca_constraint": {"is_ca": true}, "is_ca": true}}
}}"#;

/// Makes a root with CFSSL itself, in the files `NAME.pem` and `NAME.key`.
fn cfssl_root(name: &str, algorithm: &str, size: u32) -> Root {
    let request = serde_json::json!({
        "CN": name, "names": [{"O": "Example", "C": "NL"}],
        "key": {"algo": algorithm, "size": size}, "ca": {"expiry": "43800h"},
    });
    fs::write("root.json", request.to_string()).unwrap();
    let mut command = Command::new("cfssl");
    command.args(["gencert", "-initca", "root.json"]);
    let made = Output::of(command).json();
    let (certificate, key) = (made["cert"].as_str().unwrap(), made["key"].as_str().unwrap());
    fs::write(format!("{name}.pem"), certificate).unwrap();
    fs::write(format!("{name}.key"), key).unwrap();
    import_root(certificate, Some(key), SystemTime::now().into()).unwrap()
}

struct Cfssl(std::process::Child);

impl Cfssl {
    fn start(name: &str, port: u16) -> Self {
        let options = format!(
            "serve -address 127.0.0.1 -port {port} -ca {name}.pem -ca-key {name}.key \
             -config policy.json -tls-cert tls.pem -tls-key tls.key -mutual-tls-ca ours.pem"
        );
        let server = Self(Command::new("cfssl").args(options.split(' ')).spawn().unwrap());
        wait_for("cfssl to listen", || TcpStream::connect(("127.0.0.1", port)));
        server
    }
}

impl Drop for Cfssl {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn cfssl_signs_and_cross_signs_after_servers_that_are_down_or_wrong() {
    if !can_run(&["cfssl"]) {
        return;
    }
    Host::run_this_test(|| tokio::runtime::Runtime::new().unwrap().block_on(sign_through_cfssl()));
}

async fn sign_through_cfssl() {
    let (ours, next) = (cfssl_root("ours", "ecdsa", 256), cfssl_root("next", "rsa", 2048));
    let now = SystemTime::now().into();
    let root_key = KeyPair::try_from(ours.key.as_ref().unwrap().as_bytes()).unwrap();
    let issuer = Issuer::from_ca_cert_der(&ours.certificate.as_bytes().into(), root_key).unwrap();
    let key = KeyPair::generate().unwrap();
    let tls =
        CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &issuer).unwrap();
    fs::write("tls.pem", pem("CERTIFICATE", tls.der())).unwrap();
    fs::write("tls.key", pem("PRIVATE KEY", &key.serialize_der())).unwrap();
    fs::write("policy.json", POLICY).unwrap();
    let _servers = [Cfssl::start("next", 8002), Cfssl::start("ours", 8003)];

    let mut trust = new_trust(ours.clone());
    let own = Credentials::self_issued(&trust, SUBJECT, now).unwrap();
    let ca = |port| ExternalCa {
        url: format!("https://127.0.0.1:{port}/api/v1/cfssl/sign"),
        root: None,
    };
    trust.external_cas = vec![ca(8001), ca(8002)];
    let key = NodeKey::generate().unwrap();
    let request = key.request().unwrap();
    let error = issue(&trust, Some(&own), &request, SUBJECT, now).await.unwrap_err().to_string();
    assert!(error.contains("refused") && error.contains("does not lead to"), "{error}");

    trust.root.key = None;
    trust.external_cas.push(ca(8003));
    let issued = issue(&trust, Some(&own), &request, SUBJECT, now).await.unwrap();
    assert_eq!(Credentials::new(key, issued, now).unwrap().certified().unwrap().subject, SUBJECT);

    let external = begin_rotation(&trust, Some(&own), next.clone()).await.unwrap();
    for rotation in [external, cross_sign(&ours, next).unwrap()] {
        trust.rotation = Some(rotation);
        let issued = issue(&trust, Some(&own), &request, SUBJECT, now).await.unwrap();
        assert_eq!(issued.record.root, fingerprint(signing_root(&trust)));
        verify(&issued.chain, &own.roots, None, now).unwrap();
    }
}
