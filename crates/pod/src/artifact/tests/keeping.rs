//! What is kept from one install to the next, and what is pruned.

use std::{
    fs::{self, File},
    time::{Duration, SystemTime},
};

use super::{Bench, names, release};
use crate::artifact::prune_installs;

#[tokio::test]
async fn an_archive_with_a_version_is_fetched_once_unless_its_copy_is_damaged() {
    let (bench, name) = (Bench::new(), format!("web_{}.tar.gz", "a".repeat(40)));
    let location = format!("location: {}", bench.put(&name, release("1")));
    bench.install(&location).await.unwrap();
    bench.put(&name, release("2"));
    bench.uninstall();
    bench.install(&location).await.unwrap();
    assert_eq!(bench.version(), "1");

    let copy = names(&bench.path("cache/archives")).remove(0);
    bench.put(&format!("cache/archives/{copy}"), &release("1")[..30]);
    bench.uninstall();
    bench.install(&location).await.unwrap();
    assert_eq!(bench.version(), "2");
}

#[tokio::test]
async fn a_directory_counts_as_an_install_only_if_the_node_made_it_from_that_location() {
    let bench = Bench::new();
    fs::create_dir_all(bench.path("installs/.unpacking/tree")).unwrap();
    fs::create_dir(bench.path("installs/app")).unwrap();
    bench.put("installs/app/version", "left by something else");
    let location = format!("location: {}", bench.put("a", release("1")));
    bench.install(&location).await.unwrap();
    assert_eq!(bench.version(), "1");
    fs::remove_file(bench.path("a")).unwrap();
    bench.install(&location).await.unwrap();

    // A process that runs in the install keeps its files when another takes its place.
    let in_use = File::open(bench.path("installs/app")).unwrap();
    bench.install(&format!("location: {}", bench.put("b", release("2")))).await.unwrap();
    assert_eq!(bench.version(), "2");
    let seen = crate::artifact::shelf::path_of(&in_use).join("version");
    assert_eq!(fs::read_to_string(seen).unwrap(), "1");
    assert!(!bench.path("installs/.unpacking").exists());
}

#[tokio::test]
async fn a_receipt_lasts_as_long_as_its_install() {
    let (bench, other) = (Bench::new(), Bench::new());
    let receipts = || names(&bench.path("cache/receipts"));
    other.install(&format!("location: {}", other.put("a", release("1")))).await.unwrap();
    let kept = names(&other.path("cache/receipts")).remove(0);
    let receipt = fs::read(other.path(&format!("cache/receipts/{kept}"))).unwrap();
    for name in ["a", "b", "c", "d"] {
        bench.install(&format!("location: {}", bench.put(name, release(name)))).await.unwrap();
        if name == "a" {
            bench.put(&format!("cache/receipts/{kept}"), &receipt);
        }
    }
    // The other's, the newest, and the one that it was about to replace.
    assert_eq!(receipts().len(), 3);
    assert!(receipts().contains(&kept));
}

#[test]
fn the_oldest_installs_are_pruned_by_number_and_by_size_but_none_that_is_spared() {
    let bench = Bench::new();
    let installs = bench.path("installs");
    for number in 1..=8 {
        let install = installs.join(number.to_string());
        fs::create_dir(&install).unwrap();
        fs::write(install.join("file"), "content").unwrap();
        let made = SystemTime::UNIX_EPOCH + Duration::from_secs(number);
        File::open(install).unwrap().set_modified(made).unwrap();
    }
    let spared = [installs.join("2"), installs.join("7")];
    prune_installs(&installs, &spared, u64::MAX).unwrap();
    assert_eq!(names(&installs), ["2", "5", "6", "7", "8"]);
    prune_installs(&installs, &spared, 1).unwrap();
    assert_eq!(names(&installs), ["2", "7"]);
}
