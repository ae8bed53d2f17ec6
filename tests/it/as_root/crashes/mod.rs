//! A whole node starts from what a power cut or a bad disk has left of its data directory.

mod damage;
mod power;

use std::path::Path;

use muster_lab::{Host, Image, find_program, wait_for};
use serde::Deserialize;

use super::stock_node::{StockNode, source};

const PROGRAMS: &[&str] = &["jq", "tar", muster_lab::power::Trace::PROGRAM];

/// Something that a node is asked to do, and a question whose answer holds from then on.
#[derive(Deserialize)]
struct Deed {
    does: String,
    question: String,
    /// If this succeeds, the answer is owed even if the deed was never acknowledged.
    begun: Option<String>,
}

/// Makes the files that the deeds use, in a folder that other hosts see too.
fn prepare(host: &Host) -> Vec<Deed> {
    #[derive(Deserialize)]
    struct File {
        prepare: String,
        deeds: Vec<Deed>,
    }
    let File { prepare, deeds } = toml::from_str(&source("crashes/deeds.toml")).unwrap();
    let image =
        Image::new("localhost:5000/seeded:1").copy(find_program("busybox").unwrap(), "/busybox");
    image.file("/data/seed", 0o644, "from the image\n").save(host.dir().join("image.tar"));
    host.sh(&prepare);
    deeds
}

/// Returns the answer that is owed from now on.
#[track_caller]
fn perform(node: &StockNode, deed: &Deed, acknowledged: impl FnOnce()) -> String {
    assert!(node.serve.is_running(), "{}", node.log());
    node.sh(&deed.does).success();
    acknowledged();
    wait_for(&deed.question, || node.sh(&deed.question).ok())
}

/// Not the tmpfs, nor what the kernel writes for an overlay.
fn is_on_disk(path: &Path) -> bool {
    let is_overlays =
        path.starts_with("muster/tasks") && path.iter().any(|it| it == "upper" || it == "work");
    path == Path::new("")
        || path.starts_with("muster") && !path.starts_with("muster/run") && !is_overlays
}
