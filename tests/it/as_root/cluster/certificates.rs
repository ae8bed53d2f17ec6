//! Certificates that are renewed, that expire, and that an external CA signs.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::thread::sleep;

use jiff::{SignedDuration, Timestamp};
use muster_lab::{Signal, shell, wait_for};
use serde_json::json;

use super::fixture::*;
use super::writer::Writer;

fn expiry(site: &Site, name: &str) -> Timestamp {
    site.node(name)["certificate_expires"].as_str().unwrap().parse().unwrap()
}

#[test]
fn short_certificates_renew_under_load_and_nodes_return_after_they_expire() {
    let Some(mut site) = Site::start() else { return };
    let tasks = site.deploy(SPREAD);
    let life = SignedDuration::from_secs(scaled(20, 60));
    let (old_root, old_token) = (site.order(&["ca", "show"]), site.token("worker"));
    let ids = site.ids();

    let writer = Writer::start(&site);
    site.order(&["cluster", "set", "--certificate-life", &format!("{}s", life.as_secs())]);
    site.order(&["ca", "rotate"]);
    assert_ne!(site.order(&["ca", "show"]), old_root);
    let mut seen = EVERYONE.map(|_| BTreeSet::new());
    for renewals in 1..=scaled(1, 3) {
        wait_for("every node to renew", || {
            for (name, seen) in EVERYONE.iter().zip(&mut seen) {
                seen.insert(expiry(&site, name));
            }
            seen.iter().all(|seen| seen.len() > renewals)
        });
    }
    assert!(seen.iter().flatten().all(|expires| *expires <= Timestamp::now() + life));
    writer.wait_for_writes(&MANAGERS);
    let failed = writer.finish(&site, &MANAGERS);
    assert!(failed.is_empty(), "{failed:#?}");
    assert!(site.members().iter().all(|member| !member.log().contains("cannot renew")));
    site.assert_untouched(&tasks);

    let manager = site["m1"].endpoint();
    site.add("late").start(&["--join", &manager, "--token", &old_token]);
    site["late"].wait_for_exit().exits(1).says(&["token", "rotated"]);

    let token = site.token("worker");
    site["w2"].kill();
    site.order(&["node", "rm", "--force", "w2"]);
    let staying = without(&EVERYONE, "w2");
    site.stop_all(&staying, Signal::TERM);
    sleep(life.unsigned_abs());

    site.start_all(&staying, &[]);
    site.wait_for_log("w1", "--token");
    site["w1"].kill();
    site.start_all(&WORKERS, &["--token", &token]);
    site["w2"].wait_for_exit().exits(1).says(&["removed"]);
    assert_eq!(site.ids(), ids[..4]);
    site.assert_untouched(&on(&tasks, &staying));
}

#[test]
fn cfssl_signs_a_joining_node_when_the_first_url_is_dead() {
    let Some(mut site) = Site::start_with(&["cfssl"]) else { return };
    let tasks = site.deploy(SPREAD);
    let ca = site.add("ca");
    let (host, address) = (ca.host.clone(), ca.address());
    let generate = |name: &str, options: &str| {
        host.write(
            "request.json",
            json!({"CN": name, "key": {"algo": "ecdsa", "size": 256}}).to_string(),
        );
        let made = host.run(shell(&format!("cfssl gencert {options} request.json"))).json();
        host.write(&format!("{name}.key"), made["key"].as_str().unwrap());
        host.write(&format!("{name}.pem"), made["cert"].as_str().unwrap())
    };
    let root = generate("root", "-initca").display().to_string();
    generate("tls", &format!("-ca root.pem -ca-key root.key -hostname {address}"));
    let usages = ["digital signature", "server auth", "client auth"];
    host.write(
        "policy.json",
        json!({"signing": {"default": {"expiry": "7h", "usages": usages}}}).to_string(),
    );
    let cfssl = host.spawn(shell(&format!(
        "exec cfssl serve -address {address} -port 8888 -ca root.pem -ca-key root.key \
         -config policy.json -tls-cert tls.pem -tls-key tls.key"
    )));
    wait_for("cfssl to listen", || host.in_network(|| TcpStream::connect((address, 8888))));

    let [dead, live] = [8887, 8888]
        .map(|port| format!("--external-ca=https://{address}:{port}/api/v1/cfssl/sign"));
    site.order(&["cluster", "set", &dead, &live, "--external-ca-root", &root]);
    site.order(&["ca", "rotate", "--root", &root]);
    assert_eq!(site.order(&["ca", "show"]).trim(), std::fs::read_to_string(&root).unwrap().trim());
    site.assert_untouched(&tasks);

    let signatures = || cfssl.output().stderr.matches("signed certificate").count();
    let before = signatures();
    site.join("w3", "worker");
    site.wait_until_whole();
    assert!(signatures() > before, "{}", cfssl.output());
    // The life that cfssl's policy gives, and not the cluster's.
    let life = Timestamp::now().duration_until(expiry(&site, "w3"));
    assert_eq!((life + SignedDuration::from_mins(30)).as_hours(), 7);

    drop(cfssl);
    site.join("w4", "worker");
    site.wait_for_log("w4", &format!("{address}:8888"));
}
