//! What stays in the store, through removals, abandoned pulls and crashes.

use std::{collections::BTreeSet, fs, os::unix::fs::MetadataExt, time::Duration};

use muster_image::{ErrorKind, ImageStore};

use crate::{
    fixture::*,
    mock::{Mock, Reply},
};

#[tokio::test]
async fn prune_spares_what_is_held_or_kept_and_the_layers_of_those() {
    let (mock, node) = (Mock::start(), Node::new());
    let names =
        ["held", "id", "pin", "unused"].map(|tag| mock.push(tag, &[layer("-"), layer(tag)]));
    let held = node.pull(&names[0]).await.unwrap();
    let id = node.pull(&names[1]).await.unwrap().id.clone();
    for name in &names[2..] {
        node.pull(name).await.unwrap();
    }
    let removed = node.store.prune(&[id, node.resolve(&names[2]).await.unwrap()].into()).unwrap();
    let [image] = &removed.images[..] else { panic!("{removed:?}") };
    assert_eq!(
        (image.names[0].to_string(), image.size.0, removed.bytes.0),
        (mock.name("unused"), 7, 6)
    );
    assert_eq!(image.digests, [node.resolve(&names[3]).await.unwrap()]);
    assert_eq!(image.created, "2025-01-01T00:00:00.5Z".parse().ok());
    assert_eq!(contents(&held), ["-", "held"]);

    drop(held);
    let node = node.restart();
    assert_eq!(node.store.prune(&BTreeSet::new()).unwrap().images.len(), 3);
    node.assert_empty();
    assert!(node.entries("configs").is_empty());
}

#[tokio::test]
async fn remove_takes_a_tag_and_with_the_last_one_the_image() {
    let (mock, node) = (Mock::start(), Node::new());
    let [one, two] = ["1", "2"].map(|tag| mock.push(tag, &[layer("a")]));
    node.pull(&one).await.unwrap();
    let held = node.pull(&two).await.unwrap();
    let remove = |name: &str| node.store.remove(&name.parse().unwrap(), &BTreeSet::new());
    assert_eq!(remove(&one).unwrap().images, []);
    assert_fails(remove(&one), ErrorKind::NotFound, &[&one]);
    assert_fails(remove(&two), ErrorKind::InUse, &[&two]);
    assert_fails(remove(held.id.hex()), ErrorKind::InUse, &[]);
    let keep = BTreeSet::from([held.id.clone()]);
    drop(held);
    assert_fails(node.store.remove(&two.parse().unwrap(), &keep), ErrorKind::InUse, &[]);
    assert_eq!(remove(&two).unwrap().images.len(), 1);
    node.assert_empty();
}

#[tokio::test]
async fn a_pull_keeps_its_layers_until_its_last_caller_leaves() {
    let (mock, node) = (Mock::start(), Node::new());
    let spec = spec(&mock.push("1", &[layer("a"), layer("b")]));
    mock.intercept(|request, reply| match request.is_for(digest(&layer("b"))) {
        true => Reply::silence(),
        false => reply,
    });
    let mut callers = Vec::new();
    for spec in [spec.clone(), spec.clone()] {
        let (store, (sender, mut layers_done)) =
            (node.store.clone(), tokio::sync::watch::channel(0));
        let report = move |progress: muster_image::Progress| _ = sender.send(progress.layers_done);
        let task = tokio::spawn(async move { store.ensure(&spec, None, report).await });
        let first_layer = layers_done.wait_for(|done| *done == 1);
        tokio::time::timeout(Duration::from_secs(60), first_layer).await.unwrap().unwrap();
        callers.push(task);
    }
    for caller in callers {
        assert_eq!(node.store.prune(&BTreeSet::new()).unwrap().bytes.0, 0);
        caller.abort();
        caller.await.unwrap_err();
    }
    assert_eq!(node.store.prune(&BTreeSet::new()).unwrap().bytes.0, 1);
    node.assert_empty();
    mock.intercept(|_, reply| reply);
    assert_eq!(contents(&node.ensure(&spec).await.unwrap()), ["a", "b"]);
}

#[tokio::test]
async fn a_start_clears_half_done_work_and_forgets_a_damaged_image() {
    let (mock, node) = (Mock::start(), Node::new());
    let name = mock.push("1", &[layer("a"), layer("b")]);
    let top = node.pull(&name).await.unwrap().layers[1].parent().unwrap().to_owned();
    fs::rename(top, node.dir.path().join("tmp/half")).unwrap();

    let node = node.restart();
    assert!(node.entries("tmp").is_empty() && node.store.held(&spec(&name)).is_none());
    assert_eq!(node.dir.path().metadata().unwrap().mode() & 0o777, 0o700);
    assert_eq!(contents(&node.pull(&name).await.unwrap()), ["a", "b"]);
    assert_eq!(mock.requests(digest(&layer("a"))).len(), 1);
}

#[tokio::test]
async fn a_layer_with_a_damaged_record_is_fetched_again() {
    let (mock, node) = (Mock::start(), Node::new());
    let name = mock.push("1", &[layer("a")]);
    fs::write(node.pull(&name).await.unwrap().layers[0].with_file_name("size"), "").unwrap();
    let node = node.restart();
    assert_eq!(contents(&node.pull(&name).await.unwrap()), ["a"]);
}

#[tokio::test]
async fn mounted_layers_outlast_the_loss_of_their_images_records() {
    for lost in ["catalog", "configuration", "size"] {
        let (mock, node) = (Mock::start(), Node::new());
        let name = mock.push("1", &[layer("a")]);
        let image = node.pull(&name).await.unwrap();
        let inode = image.layers[0].metadata().unwrap().ino();
        let record = match lost {
            "catalog" => node.dir.path().join("catalog.json"),
            "configuration" => node.dir.path().join("configs").join(image.id.hex()),
            _ => image.layers[0].with_file_name("size"),
        };
        fs::remove_file(record).unwrap();
        let restart_and_prune = |node: Node| {
            let (node, layers) = (node.restart(), image.layers.clone());
            node.store.spare(move || Ok(layers.clone()));
            node.store.prune(&BTreeSet::new()).unwrap();
            let mut homes = node.entries("layers").into_iter();
            assert!(homes.any(|it| it.join("fs").metadata().unwrap().ino() == inode), "{lost}");
            node
        };
        let node = restart_and_prune(node);
        // This replaces a damaged layer.
        assert_eq!(contents(&node.pull(&name).await.unwrap()), ["a"]);
        let node = restart_and_prune(node).restart();
        node.store.prune(&BTreeSet::new()).unwrap();
        node.assert_empty();
    }
}

#[test]
fn a_newer_catalog_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("catalog.json"), r#"{"format":2,"images":[],"names":[]}"#).unwrap();
    let opened = ImageStore::open(dir.path(), Default::default());
    assert_fails(opened, ErrorKind::Unsupported, &["format 2"]);
}
