//! A layer stays inside its root.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
};

use muster_image::ErrorKind;
use tar::EntryType;

use crate::fixture::*;

#[test]
fn no_member_reaches_outside() {
    let outside = tempfile::tempdir().unwrap();
    let (dir, file) = (outside.path().to_str().unwrap(), outside.path().join("victim"));
    fs::write(&file, "safe").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    let (victim, up) = (file.to_str().unwrap(), format!("{}{dir}", "../".repeat(20)));
    // Any change to an inode, its number of links too, moves its change time.
    let state =
        || [outside.path(), &file].map(|p| p.metadata().map(|m| (m.ctime(), m.ctime_nsec())).ok());
    let before = state();

    let (tar, out) = (Tar::new, || Tar::new().symlink("out", dir));
    let cases = [
        (vec![tar().file(&format!("{up}/victim"), "x")], Some("leads out")),
        (vec![tar().file("a/../../x", "x")], Some("leads out")),
        (vec![tar().file(victim, "x")], None),
        (vec![out().file("out/victim", "x")], Some("no directory inside")),
        (vec![out().dir("out/new/deep", 0o755)], Some("no directory inside")),
        (vec![out().file("out/.wh.victim", "")], Some("no directory inside")),
        (vec![out().file("out/.wh..wh..opq", "")], Some("no directory inside")),
        (vec![out().dir(dir, 0o755).file("out/victim", "x")], None),
        (vec![tar().symlink("out", &up).file("out/victim", "x")], Some("no directory inside")),
        (vec![tar().symlink("out", "../../..").file("out/x", "x")], None),
        (vec![tar().symlink("a", "a").file("a/x", "x")], Some("symbolic links")),
        (vec![tar().symlink("f", victim).file("f", "x")], None),
        (vec![tar().with("uid", "7").with("SCHILY.xattr.user.a", "b").symlink("f", victim)], None),
        (vec![tar().dir("out/victim", 0o755).symlink("out", dir)], None),
        (vec![out(), tar().file("out/victim", "x")], None),
        (vec![tar().hard_link("h", victim)], Some("no file here")),
        (vec![tar().hard_link("h", &format!("{up}/victim"))], Some("leads out")),
        (vec![out().hard_link("h", "out/victim")], Some("no file here")),
        (vec![out(), tar().hard_link("h", "out/victim")], Some("no file here")),
        (vec![tar().symlink("f", victim).hard_link("h", "f").file("h", "x")], None),
        (vec![tar().symlink(".", dir)], Some("must be a directory")),
        (vec![tar().file(".wh...", "")], Some("names no file")),
    ];
    for (case, (layers, refusal)) in cases.into_iter().enumerate() {
        let node = Node::new();
        let unpacked = node.unpack(&layers.into_iter().map(Tar::end).collect::<Vec<_>>());
        match refusal {
            Some(says) => assert_fails(unpacked, ErrorKind::Corrupt, &[says]),
            None => assert!(unpacked.is_ok(), "case {case}: {unpacked:?}"),
        }
        assert_eq!(state(), before, "case {case}");
        assert!(
            node.entries("tmp").is_empty() && !node.dir.path().join("x").exists(),
            "case {case}"
        );
    }
    assert_eq!(fs::read_to_string(&file).unwrap(), "safe");
}

#[test]
fn links_inside_a_layer_are_followed_from_its_root() {
    let tar = Tar::new().dir("usr/lib", 0o755).symlink("lib", "/usr/lib").file("lib/x/y", "1");
    let node = Node::new();
    let image = node.unpack(&[tar.hard_link("f", "/lib/x/y").end()]).unwrap();
    assert_eq!(fs::read(image.layers[0].join("usr/lib/x/y")).unwrap(), b"1");
    assert_eq!(contents(&image), ["1"]);
}

#[test]
fn a_tar_may_lack_its_end_but_not_its_sense() {
    let (node, whole) = (Node::new(), layer("a"));
    let unpadded = whole[..whole.len() - 1024 - 511].to_vec();
    assert_eq!(contents(&node.unpack(&[unpadded]).unwrap()), ["a"]);
    for (tar, says) in [
        (Tar::new().with("uid", u32::MAX.to_string()).file("f", ""), "invalid uid"),
        (Tar::new().with("GNU.sparse.major", "1").file("f", ""), "GNUSparse"),
        (Tar::new().member(EntryType::new(b'Z'), "f", 0, b""), "cannot hold"),
    ] {
        assert_fails(node.unpack(&[tar.end()]), ErrorKind::Corrupt, &[says]);
    }
}
