//! Unpacked layers, seen through a real overlay mount.

use std::{fs, os::unix::fs::MetadataExt};

use muster_image::{ErrorKind, ImageStore};
use tar::EntryType;

use super::{in_host, sh};
use crate::fixture::*;

/// Mounts the layers at `root`, and lists what is there.
fn mount(node: &Node, layers: Vec<Tar>, format: &str) -> Vec<String> {
    let image = node.unpack(&layers.into_iter().map(Tar::end).collect::<Vec<_>>()).unwrap();
    let lower: Vec<_> = image.layers.iter().rev().map(|path| path.to_str().unwrap()).collect();
    sh(&format!("mount --mkdir -t overlay -o lowerdir={} overlay root", lower.join(":")));
    let listing = sh(&format!("cd root; find . | LC_ALL=C sort | xargs stat -c '{format}'"));
    listing.lines().map(String::from).collect()
}

fn attribute(path: &str, key: &str) -> Option<Vec<u8>> {
    let mut value = [0; 64];
    rustix::fs::lgetxattr(path, key, &mut value).ok().map(|length| value[..length].to_vec())
}

#[test]
fn whiteouts_hide_what_lies_below_and_nothing_of_their_own_layer() {
    in_host(&[], async || {
        let files = "gone kept opaque/old late/old again/old before/old tree/a/b own forged/old";
        let base = files.split(' ').fold(Tar::new(), |tar, name| tar.file(name, ""));
        let changes = ".wh.gone .wh.tree opaque/.wh..wh..opq opaque/new late/new late/.wh..wh..opq \
                       .wh.again again/new before/new .wh.before own .wh.own .wh..wh.plnk/1";
        let top = changes.split(' ').fold(Tar::new(), |tar, name| tar.file(name, ""));
        let top = top.with("SCHILY.xattr.trusted.overlay.opaque", "y").dir("forged", 0o755);
        let expected = ". ./again ./again/new ./before ./before/new ./forged ./forged/old ./kept \
                        ./late ./late/new ./opaque ./opaque/new ./own";
        let node = Node::new();
        assert_eq!(mount(&node, vec![base, top], "%n").join(" "), expected);

        let fresh = Tar::new().file("a/new", "").file(".wh..wh..opq", "");
        let layers = vec![Tar::new().file("a/old", "").file("b", ""), fresh];
        assert_eq!(mount(&node, layers, "%n"), [".", "./a", "./a/new"]);

        let twice = || Tar::new().file("f", "");
        assert_eq!(
            mount(&node, vec![twice(), Tar::new().file(".wh.f", ""), twice()], "%n"),
            [".", "./f"]
        );
    });
}

#[test]
fn a_whiteout_with_nothing_to_hide_is_not_listed() {
    in_host(&[], async || {
        let base = Tar::new().file("a/old", "").file("b/c/old", "");
        let changes = "a/.wh.old a/.wh..wh..opq b/.wh..wh..opq b/c/.wh.old new/.wh.never";
        let top = changes.split(' ').fold(Tar::new(), |tar, name| tar.file(name, ""));
        assert_eq!(mount(&Node::new(), vec![base, top], "%n").join(" "), ". ./a ./b ./b/c ./new");
    });
}

#[test]
fn files_keep_their_owners_modes_times_links_and_attributes() {
    in_host(&[], async || {
        // CAP_DAC_OVERRIDE and CAP_FOWNER, whose mask is the byte of a newline.
        let capability = [[1, 0, 0, 2], [b'\n', 0, 0, 0], [0; 4], [0; 4], [0; 4]].concat();
        let owned = |tar: Tar| tar.with("uid", "3000000").with("gid", "50");
        let base = owned(owned(Tar::new()).dir(".", 0o751))
            .with("SCHILY.xattr.security.capability", &capability)
            .member(EntryType::Regular, "su", 0o6755, b"x")
            .hard_link("same", "su")
            .member(EntryType::Char, "char", 0o666, b"")
            .member(EntryType::Block, "block", 0o660, b"")
            .with("mtime", "2000.25")
            .member(EntryType::Fifo, "fifo", 0o600, b"");
        let base = owned(base).symlink("link", "su");
        let base = owned(base).with("SCHILY.xattr.user.note", "a\nb").dir("tmp", 0o1777);
        let top = Tar::new().file("tmp/new/f", "").hard_link("upper", "su");
        let node = Node::new();
        let expected = [
            ". drwxr-x--x 3000000:50 1000 0,0",
            "./block brw-rw---- 0:0 1000 1,3",
            "./char crw-rw-rw- 0:0 1000 1,3",
            "./fifo prw------- 0:0 2000 0,0",
            "./link lrwxrwxrwx 3000000:50 1000 0,0",
            "./same -rwsr-sr-x 3000000:50 1000 0,0",
            "./su -rwsr-sr-x 3000000:50 1000 0,0",
            "./tmp drwxrwxrwt 3000000:50 1000 0,0",
            "./tmp/new drwxr-xr-x 0:0 0 0,0",
            "./tmp/new/f -rw-r--r-- 0:0 1000 0,0",
            "./upper -rwsr-sr-x 3000000:50 1000 0,0",
        ];
        assert_eq!(mount(&node, vec![base, top], "%n %A %u:%g %Y %t,%T"), expected);
        assert_eq!(fs::metadata("root/su").unwrap().nlink(), 3);
        assert_eq!(fs::metadata("root/fifo").unwrap().mtime_nsec(), 250_000_000);
        assert_eq!(attribute("root/upper", "security.capability"), Some(capability));
        assert_eq!(attribute("root/tmp", "user.note"), Some(b"a\nb".to_vec()));
    });
}

#[test]
fn what_a_middle_layer_hid_is_neither_inherited_nor_linked_to() {
    in_host(&[], async || {
        let node = Node::new();
        for hiding in [".wh.a", "a/.wh..wh..opq"] {
            let below =
                || vec![Tar::new().dir("a/b", 0o700).file("a/f", ""), Tar::new().file(hiding, "")];
            let mut layers = below();
            layers.push(Tar::new().dir("a/b/c", 0o700));
            assert_eq!(
                mount(&node, layers, "%n %a"),
                [". 755", "./a 755", "./a/b 755", "./a/b/c 700"]
            );
            let layers = below().into_iter().chain([Tar::new().hard_link("h", "a/f")]);
            let unpacked = node.unpack(&layers.map(Tar::end).collect::<Vec<_>>());
            assert_fails(unpacked, ErrorKind::Corrupt, &["no file here"]);
        }
    });
}

#[test]
fn a_full_disk_fails_the_pull_and_can_be_pruned() {
    in_host(&[], async || {
        sh("mount --mkdir -t tmpfs -o size=1m tmpfs small");
        let store = ImageStore::open("small", Default::default()).unwrap();
        let mock = crate::mock::Mock::start();
        let pull = async |tag, size| {
            let name = mock.push(tag, &[Tar::new().file("f", vec![1; size]).end()]);
            store.ensure(&spec(&name), None, |_| {}).await.map(drop)
        };
        for size in [700 << 10, 2 << 20] {
            assert_fails(pull("large", size).await, ErrorKind::Storage, &["No space left"]);
            assert_eq!(sh("find small/layers small/tmp -mindepth 1"), "");
        }
        pull("small", 100 << 10).await.unwrap();
        fs::write("small/filler", vec![1; 1 << 20]).unwrap_err();
        assert_eq!(store.prune(&Default::default()).unwrap().bytes.0, 100 << 10);
    });
}
