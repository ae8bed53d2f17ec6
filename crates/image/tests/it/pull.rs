//! What is pulled, and when the registry is asked.

use std::sync::Arc;

use futures_util::future::try_join_all;
use muster_image::ErrorKind;
use muster_model::{
    image::{Platform, PullPolicy},
    spec::ImageSpec,
    time::Span,
};
use serde_json::json;

use crate::{
    fixture::*,
    mock::{Mock, Reply},
};

#[tokio::test]
async fn gzip_zstd_and_plain_layers_are_unpacked_with_progress() {
    let (mock, node) = (Mock::start(), Node::new());
    let layers = ["a", "b", "c"].map(layer);
    let (head, tail) = layers[0].split_at(700);
    let packed = [[gzip(head), gzip(tail)].concat(), zstd(&layers[1]), layers[2].clone()];
    let config = config(&Platform::native(), &layers);
    let name = mock.publish("1", |blobs| blobs.manifest(&config, &packed));

    let mut reports = Vec::new();
    let image = node.store.ensure(&spec(&name), None, |report| reports.push(report)).await.unwrap();
    assert_eq!(contents(&image), ["a", "b", "c"]);
    assert_eq!(image.id, digest(&config));
    assert!(image.layers.iter().all(|layer| layer.is_absolute()));
    let (last, bytes) = (reports.last().unwrap(), packed.concat().len() as u64);
    assert_eq!((last.layers_done, last.bytes_done, last.bytes), (3, bytes, bytes));
}

#[tokio::test]
async fn a_hundred_callers_share_one_pull_and_two_images_share_a_layer() {
    let (mock, node) = (Mock::start(), Node::new());
    let names = ["1", "2"].map(|tag| mock.push(tag, &[layer("base"), layer(tag)]));
    let pull_all = || try_join_all(names.iter().cycle().take(100).map(|name| node.pull(name)));
    let images = pull_all().await.unwrap();
    assert!(Arc::ptr_eq(&images[0], &images[98]));
    assert_eq!(images[0].layers[0], images[1].layers[0]);
    assert_eq!(mock.requests(digest(&layer("base"))).len(), 1);
    // Two manifests, two configurations and three layers; then nothing more.
    assert_eq!(mock.requests("").len(), 7);
    pull_all().await.unwrap();
    assert_eq!(mock.requests("").len(), 7);
}

#[tokio::test]
async fn an_index_gives_each_platform_its_own_image() {
    let (mock, node, native) = (Mock::start(), Node::new(), Platform::native().to_string());
    let offered = ["unknown/unknown", "linux/mips/v1", "linux/mips/v3", &native];
    let name = mock.publish("1", |blobs| blobs.index(&offered));
    let on = |platform: &str| ImageSpec { platform: platform.parse().ok(), ..spec(&name) };
    for (asked, expected) in [("linux/mips/v2", "linux/mips/v1"), ("", &native), ("linux", &native)]
    {
        assert_eq!(contents(&node.ensure(&on(asked)).await.unwrap()), [expected]);
    }
    assert_eq!(contents(&node.store.held(&on("linux/mips/v2")).unwrap()), ["linux/mips/v1"]);
    let says = ["nothing for linux/sparc", "[linux/mips/v1, "];
    assert_fails(node.ensure(&on("linux/sparc")).await, ErrorKind::Unsupported, &says);

    let single = ImageSpec { reference: mock.push("2", &[]).parse().unwrap(), ..on("linux/mips") };
    assert_fails(node.ensure(&single).await, ErrorKind::Unsupported, &["not for linux/mips"]);
}

#[tokio::test]
async fn what_an_index_lists_beside_its_images_is_passed_over() {
    let (mock, mut archive) = (Mock::start(), Blobs::default());
    let entries = |blobs: &mut Blobs| {
        let [mut note, mut signature, mut later] = [(); 3].map(|()| blobs.add(b"no image"));
        note["mediaType"] = json!("application/xml");
        signature["artifactType"] = json!("application/vnd.example.signature");
        later["digest"] = json!(format!("blake3:{}", "0".repeat(64)));
        let mut image = blobs.image(&[layer("a")]);
        image["mediaType"] = json!("application/vnd.docker.distribution.manifest.v2+json");
        image["artifactType"] = json!("application/vnd.docker.container.image.v1+json");
        [note, signature, later, image]
    };
    let name = mock.publish("1", |blobs| {
        let index = json!({"schemaVersion": 2, "manifests": entries(blobs)});
        blobs.add(index.to_string().as_bytes())
    });
    assert_eq!(contents(&Node::new().pull(&name).await.unwrap()), ["a"]);
    let listed = entries(&mut archive);
    assert_eq!(Node::new().store.load(&archive.archive(&listed).end()[..]).unwrap().len(), 1);
}

#[tokio::test]
async fn a_pin_outlasts_a_moved_tag_and_a_held_tag_is_not_asked_about() {
    let (mock, node) = (Mock::start(), Node::new());
    let name = mock.push("1", &[layer("old")]);
    let old = ImageSpec { pinned: node.resolve(&name).await.ok(), ..spec(&name) };
    mock.push("1", &[layer("new")]);
    let new = ImageSpec { pinned: node.resolve(&name).await.ok(), ..spec(&name) };
    assert!(mock.requests("").iter().all(|request| request.method == "HEAD"));

    for (spec, expected) in [(&old, "old"), (&spec(&name), "old"), (&new, "new")] {
        assert_eq!(contents(&node.ensure(spec).await.unwrap()), [expected]);
    }
    mock.intercept(|_, _| Reply::new(404, ""));
    let node = node.restart();
    let by_digest = spec(&format!("{name}@{}", old.pinned.as_ref().unwrap()));
    let other_tag = ImageSpec { pinned: old.pinned.clone(), ..spec(&mock.name("2")) };
    for (spec, expected) in [
        (&old, "old"),
        (&by_digest, "old"),
        (&spec(&name), "new"),
        (&other_tag, "old"),
        (&spec(&mock.name("2")), "old"),
    ] {
        assert_eq!(contents(&node.ensure(spec).await.unwrap()), [expected]);
    }

    // A pin gives an image no tag in another repository, whose users would then run it.
    let elsewhere = spec(&format!("{}/admin/tool:1", mock.host()));
    node.ensure(&ImageSpec { pinned: old.pinned.clone(), ..elsewhere.clone() }).await.unwrap();
    assert!(node.store.held(&elsewhere).is_none());
}

#[tokio::test]
async fn a_tag_resolves_where_head_tells_nothing() {
    let (mock, node) = (Mock::start(), Node::new());
    let name = mock.push("1", &[]);
    let expected = node.resolve(&name).await.unwrap();
    mock.intercept(|_, reply| Reply::new(200, reply.body));
    assert_eq!(node.resolve(&name).await, Ok(expected));
    mock.intercept(|_, _| Reply::new(200, "<html>"));
    assert_fails(node.resolve(&name).await, ErrorKind::Unreachable, &["not a registry"]);
}

#[tokio::test]
async fn never_and_ids_use_only_what_is_held() {
    let (mock, node) = (Mock::start(), Node::new());
    let name = mock.push("1", &[]);
    let never = ImageSpec { pull: PullPolicy::Never, ..spec(&name) };
    let by_id = spec(&digest(&config(&Platform::native(), &[])).to_string());
    for spec in [&never, &by_id] {
        assert_fails(node.ensure(spec).await, ErrorKind::NotFound, &["muster image load"]);
    }
    assert!(mock.requests("").is_empty());
    let image = node.pull(&name).await.unwrap();
    assert!(image.layers[0].is_dir(), "an image of no layers can be mounted too");
    for spec in [&never, &by_id] {
        assert_eq!(node.ensure(spec).await.unwrap(), image);
    }
}

#[tokio::test]
async fn an_old_copy_is_refreshed_and_serves_while_the_registry_is_down() {
    let (mock, node) = (Mock::start(), Node::new());
    let name = mock.push("1", &[layer("old")]);
    let every = |span| ImageSpec { pull: PullPolicy::Every(span), ..spec(&name) };
    node.pull(&name).await.unwrap();
    mock.push("1", &[layer("new")]);
    assert_eq!(contents(&node.ensure(&every(Span::from_secs(3600))).await.unwrap()), ["old"]);
    assert_eq!(contents(&node.ensure(&every(Span::ZERO)).await.unwrap()), ["new"]);
    mock.intercept(|_, _| Reply::new(503, ""));
    assert_eq!(contents(&node.ensure(&every(Span::ZERO)).await.unwrap()), ["new"]);
}

#[tokio::test]
async fn what_is_no_runnable_image_is_refused_by_name() {
    let (mock, node) = (Mock::start(), Node::new());
    let chart = json!({"mediaType": "application/vnd.helm", "digest": digest(b""), "size": 0});
    for (manifest, kind, says) in [
        (json!({"schemaVersion": 1}), ErrorKind::Unsupported, "schema 1"),
        (json!({"config": chart}), ErrorKind::Unsupported, "vnd.helm"),
        (json!({"config": chart, "manifests": []}), ErrorKind::Corrupt, "either"),
        (json!({"config": {"digest": "sha256:../x", "size": 1}}), ErrorKind::Corrupt, "digest"),
    ] {
        let name = mock.publish("1", |blobs| blobs.add(manifest.to_string().as_bytes()));
        assert_fails(node.pull(&name).await, kind, &[says]);
    }
    let windows = config(&"windows/amd64".parse().unwrap(), &[]);
    let name = mock.publish("1", |blobs| blobs.manifest(&windows, &[]));
    assert_fails(node.pull(&name).await, ErrorKind::Unsupported, &["windows/amd64"]);
    mock.intercept(|_, _| {
        let signed = r#"{"schemaVersion": 1, "signatures": []}"#;
        Reply::new(200, signed).header("Docker-Content-Digest", digest(b"its payload"))
    });
    assert_fails(node.pull(&name).await, ErrorKind::Unsupported, &["schema 1"]);
}
