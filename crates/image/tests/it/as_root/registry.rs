//! A real registry, and images and archives as real tools write them.

use std::fs::{self, File};

use muster_image::{ErrorKind, credentials};
use muster_lab::{Host, Image, Registry, can_run};

use crate::fixture::*;

/// Skopeo reuses a layer that it has pushed, however it was compressed, so `salt` is in each.
fn image(salt: &str) -> Image {
    let base = Image::busybox("localhost/app:1").file("/salt", 0o644, salt);
    base.layer().file("/salt", 0o644, salt).file("/f", 0o644, "top")
}

#[test]
fn images_come_from_a_real_registry_with_a_password() {
    if !can_run(Registry::PROGRAMS) {
        return;
    }
    let host = Host::new("registry");
    let registry = Registry::start(&host);
    registry.log_in(&host, Registry::ADDRESS);
    let login =
        credentials::find(Registry::ADDRESS, Some(&host.dir().join("home/.docker"))).unwrap();
    for (name, options) in [
        ("zstd:1", &["--format=oci", "--dest-compress-format=zstd"][..]),
        ("docker:1", &["--format=v2s2"]),
    ] {
        let pushed = registry.push_with(&image(name), name, options);
        let (name, node) = (format!("{}/{name}", Registry::ADDRESS), Node::new());
        let checks = async {
            let resolve =
                async |name: &str, login| node.store.resolve(&name.parse().unwrap(), login).await;
            let wrong = password(Registry::USER, "wrong");
            assert_fails(resolve(&name, Some(&wrong)).await, ErrorKind::Unauthorised, &["tester"]);
            assert_fails(node.pull(&name).await, ErrorKind::Unauthorised, &["docker login"]);
            let absent = resolve(&format!("{name}0"), login.as_ref()).await;
            assert_fails(absent, ErrorKind::NotFound, &["manifest unknown"]);
            assert_eq!(resolve(&name, login.as_ref()).await.unwrap().to_string(), pushed);

            let image = node.store.ensure(&spec(&name), login.as_ref(), |_| {}).await.unwrap();
            assert_eq!(image.config.command, ["sh"]);
            assert!(image.layers[0].join("bin/sh").is_file());
            assert_eq!(fs::read(image.layers[1].join("f")).unwrap(), b"top");
        };
        host.in_network(|| tokio::runtime::Runtime::new().unwrap().block_on(checks));
    }
}

#[test]
fn archives_that_skopeo_writes_are_loaded() {
    if !can_run(&["skopeo"]) {
        return;
    }
    let host = Host::new("archives");
    image("").save(host.dir().join("source.tar"));
    for format in ["docker-archive", "oci-archive"] {
        let to = format!("{format}:{format}.tar:localhost/copy:2");
        host.sh(&format!("skopeo --insecure-policy copy -q docker-archive:source.tar {to}"));
        let node = Node::new();
        node.store.load(File::open(host.dir().join(format!("{format}.tar"))).unwrap()).unwrap();
        let image = node.store.held(&spec("localhost/copy:2")).unwrap();
        assert_eq!(fs::read(image.layers[1].join("f")).unwrap(), b"top", "{format}");
    }
}
