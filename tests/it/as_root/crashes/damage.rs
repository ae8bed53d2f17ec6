//! A flipped bit in, a cut of, and the loss of each file that a node writes for itself.

use std::path::Path;
use std::process::Command;

use muster_lab::power::{Item, Tree};
use muster_lab::{Host, can_run, wait_for};

use super::{PROGRAMS, is_on_disk, perform, prepare};
use crate::MUSTER;
use crate::as_root::cluster::scaled;
use crate::as_root::stock_node::{StockNode, var_lib};

#[derive(Clone, Copy, Debug)]
enum Harm {
    Flip,
    Shorten,
    Delete,
}

/// Not the files of users, their images and their pods, which have no checksums.
fn is_own(path: &Path) -> bool {
    !path.iter().any(|part| ["_data", "fs", "pods"].iter().any(|it| part == *it))
}

/// What names a file beyond doubt: its path from `muster/` on, or the digest that it is kept under.
fn name_of(path: &Path) -> &str {
    let base = path.file_name().unwrap().to_str().unwrap();
    let is_digest = base.len() == 64 && base.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_digest { base } else { path.to_str().unwrap() }
}

#[test]
fn a_node_answers_as_before_or_names_the_damaged_file() {
    if !can_run(PROGRAMS) {
        return;
    }
    let first = Host::new("one");
    let deeds = prepare(&first);
    let boot = first.dir().join("boot/stack.yaml");
    let node =
        StockNode::start(&first, Command::new(MUSTER), &["--bootstrap", boot.to_str().unwrap()]);
    let answers = Vec::from_iter(deeds.iter().map(|deed| perform(&node, deed, || ())));
    node.sh("muster down").success();
    let whole = Tree::of(&var_lib(&first), is_on_disk);

    let files = whole.0.iter().filter(|(path, (_, item))| {
        is_own(path) && matches!(item, Item::File(bytes) if !bytes.is_empty())
    });
    let harms = scaled(&[Harm::Flip][..], &[Harm::Flip, Harm::Shorten, Harm::Delete]);
    for (path, harm) in files.flat_map(|(path, _)| harms.iter().map(move |harm| (path, harm))) {
        eprintln!("{harm:?} {path:?}");
        let (host, mut tree) = (Host::new("one"), whole.clone());
        let bytes = tree.0.get_mut(path).unwrap().1.bytes();
        let middle = bytes.len() / 2;
        match harm {
            Harm::Flip => bytes[middle] ^= 1,
            Harm::Shorten => bytes.truncate(middle),
            Harm::Delete => drop(tree.0.remove(path)),
        }
        tree.lay_out(&var_lib(&host));
        let node = StockNode::start(&host, Command::new(MUSTER), &[]);
        let name = name_of(path);
        for (deed, answer) in deeds.iter().zip(&answers) {
            wait_for(&deed.question, || match node.sh(&deed.question).ok() {
                Ok(found) => {
                    assert_eq!(&found, answer, "{}", deed.question);
                    Ok(())
                }
                Err(failure) => {
                    let tasks = node.sh("muster ps --all --json").stdout;
                    let said = failure.stderr + &tasks + &node.log();
                    if said.contains(name) { Ok(()) } else { Err(said) }
                }
            });
        }
    }
}
