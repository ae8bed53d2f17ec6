//! Archives in each layout, sound and broken.

use muster_image::ErrorKind;
use muster_model::{image::Platform, spec::ImageSpec};
use serde_json::json;

use crate::fixture::*;

const NAME: &str = "localhost/app:1";

/// The layout that `docker save` wrote before version 25. Its third layer repeats its first.
fn old_layout(second: &[u8]) -> Vec<u8> {
    let config = config(&Platform::native(), &["a", "b", "a"].map(layer));
    let file = format!("{}.json", digest(&config).hex());
    let layers = ["1/layer.tar", "2/layer.tar", "3/layer.tar"];
    (Tar::new().dir("./1/", 0o755).file("./1/layer.tar", layer("a")))
        .file(layers[1], second)
        .symlink(layers[2], "../1/layer.tar")
        .file(&file, config)
        .file(
            "manifest.json",
            json!([{"Config": file, "RepoTags": [NAME], "Layers": layers}]).to_string(),
        )
        .end()
}

#[test]
fn the_old_layout_loads_compressed_or_not() {
    let (plain, packed) = (old_layout(&layer("b")), old_layout(&gzip(&layer("b"))));
    for archive in [gzip(&plain), zstd(&plain), plain, packed] {
        let node = Node::new();
        assert_eq!(node.store.load(&archive[..]).unwrap(), node.store.list());
        let image = node.store.held(&spec(NAME)).unwrap();
        assert_eq!(contents(&image), ["a", "b", "a"]);
        assert_ne!(image.layers[0], image.layers[2]);
    }
}

#[test]
fn the_new_layout_gives_tags_and_the_digest() {
    let (node, mut blobs, layers) = (Node::new(), Blobs::default(), [layer("a")]);
    let entry = blobs.image(&layers);
    let path = |bytes: &[u8]| format!("blobs/sha256/{}", digest(bytes).hex());
    let config = path(&config(&Platform::native(), &layers));
    let tags = [NAME, "localhost/app:2"];
    let list = json!([{"Config": config, "RepoTags": tags, "Layers": [path(&layers[0])]}]);
    let archive =
        blobs.archive(std::slice::from_ref(&entry)).file("manifest.json", list.to_string());
    assert_eq!(node.store.load(&archive.end()[..]).unwrap()[0].names.len(), 2);
    let pinned = ImageSpec { pinned: entry["digest"].as_str().unwrap().parse().ok(), ..spec(NAME) };
    assert_eq!(contents(&node.store.held(&pinned).unwrap()), ["a"]);
}

#[test]
fn an_oci_archive_gives_each_image_for_this_platform() {
    let (node, mut blobs, native) = (Node::new(), Blobs::default(), Platform::native().to_string());
    let mut entries =
        [blobs.index(&["linux/mips", &native]), blobs.image(&[layer("a")]), blobs.image(&[])];
    entries[0]["annotations"] = json!({"io.containerd.image.name": NAME});
    entries[1]["annotations"] = json!({"org.opencontainers.image.ref.name": "localhost/b:2"});
    entries[2]["annotations"] = json!({"org.opencontainers.image.ref.name": "latest"});
    let loaded = node.store.load(&blobs.archive(&entries).end()[..]).unwrap();
    assert_eq!((loaded.len(), loaded.iter().flat_map(|image| &image.names).count()), (3, 2));
    assert_eq!(contents(&node.store.held(&spec(NAME)).unwrap()), [native]);
    assert_eq!(contents(&node.store.held(&spec("localhost/b:2")).unwrap()), ["a"]);
}

#[test]
fn a_broken_archive_says_how_and_loads_nothing() {
    let sound = old_layout(&layer("b"));
    let oci = |damage: fn(&mut Blobs)| {
        let mut blobs = Blobs::default();
        let entries = [blobs.image(&[layer("a")]), blobs.image(&[layer("b")])];
        damage(&mut blobs);
        blobs.archive(&entries).end()
    };
    for (archive, says) in [
        (Vec::new(), "docker save"),
        (layer("an exported container"), "docker export"),
        (b"plain text".to_vec(), "not a tar archive"),
        (b"\xfd7zXZ\0\0\0".to_vec(), "xz"),
        (sound[..4000].to_vec(), "ends in the middle"),
        (gzip(&sound)[..300].to_vec(), "cannot load"),
        (old_layout(&layer("altered")), "2/layer.tar"),
        (Tar::new().symlink("index.json", "index.json").end(), "lacks the file"),
        (Tar::new().symlink("index.json", "/etc/passwd").end(), "lacks the file"),
        (Tar::new().with("comment", vec![b'x'; 2 << 20]).file("a", "").end(), "over 1 MiB"),
        (oci(|blobs| _ = blobs.0.remove(&digest(&layer("b")))), "lacks the file blobs/"),
        (oci(|blobs| _ = blobs.0.insert(digest(&layer("b")), layer("c"))), "instead of"),
    ] {
        let node = Node::new();
        assert_fails(node.store.load(&archive[..]), ErrorKind::Corrupt, &[says]);
        assert!(node.store.list().is_empty() && node.entries("tmp").is_empty());
    }
}
