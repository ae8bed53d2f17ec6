//! Backups, and managers whose disks are read, damaged or full.

use std::fs;
use std::path::Path;
use std::process::Command;

use muster_lab::{Cluster, Member, Output, Signal, wait_for};

use super::fixture::*;
use super::writer::{Writer, assert_has_configs};
use crate::MUSTER;
use crate::as_root::machine::{Console, test_image};

const SECRET: &str = "correct-horse-battery-staple";

/// The secret is in a file and a variable of every task.
const KEEPERS: &str = "
    services:
      each:
        <<: *idle
        secrets: [password]
        x-muster: {secret_env: {PASSWORD: password}}
        deploy: {mode: global}
    secrets: {password: {external: true}}
";

/// Looks from outside the hosts, and so sees their disks and not their tmpfs.
#[track_caller]
fn assert_on_no_disk(site: &Site, text: &str) {
    // Shows that the search finds what is there.
    let decoy = site["w1"].data_dir().join("decoy");
    fs::write(&decoy, format!("\0{text}\0")).unwrap();
    let mut grep = Command::new("grep");
    grep.args(["-rlF", "--devices=skip", "--exclude=muster", "-e", text]).arg(site.dir());
    assert_eq!(Output::of(grep).stdout.trim(), decoy.to_str().unwrap(), "files with {text:?}");
}

#[test]
fn a_backup_brings_the_cluster_back_on_empty_machines() {
    let Some(mut site) = Site::start() else { return };
    site.create("m2", "secret", "password", SECRET).success();
    let tasks = site.deploy(KEEPERS);
    let [backup, cut_short, key] =
        ["backup", "cut-short", "key"].map(|name| site.dir().join(name).display().to_string());

    let writer = Writer::start(&site);
    writer.wait_for_writes(&MANAGERS);
    let acknowledged = writer.acknowledged();
    site[site.managers_by_rank()[1]].run(&["backup", &backup, "--key-file", &key]).success();
    writer.finish(&site, &[]);
    assert_on_no_disk(&site, SECRET);
    MANAGERS.iter().for_each(|name| site.destroy(name));

    let new = site.add("n1");
    let (data, endpoint) = (new.data_dir(), new.endpoint());
    let restore = |file| {
        new.run(&["restore", file, "--key-file", &key, "--data-dir", data.to_str().unwrap()])
    };
    let whole = fs::read(&backup).unwrap();
    fs::write(&cut_short, &whole[..whole.len() - 1]).unwrap();
    restore(&cut_short).exits(2).says(&["backup"]);
    assert!(!data.exists());
    restore(&backup).success();
    new.start(&[]);

    // One worker has survived, and is told of the new address. The other is replaced.
    site.destroy("w2");
    site["w1"].kill();
    site["w1"].start(&["--join", &endpoint]);
    site.join("n2", "manager");
    site.wait_until_whole();
    assert_has_configs(&site, "n2", &acknowledged);
    site.assert_untouched(&on(&tasks, &["w1"]));
    site.load(&test_image());
    let is_ready = |tasks: Vec<_>| on(&tasks, &["n2"]).into_iter().find(|task| task.ready);
    let task = wait_for("a task on a new machine", || is_ready(site.at("n2").tasks("app")));
    assert_eq!(site.at("n2").inside(&task, "cat /run/secrets/password").success(), SECRET);
}

#[test]
fn no_disk_holds_a_secret_and_a_locked_manager_waits_for_its_key() {
    let Some(mut site) = Site::start() else { return };
    site.create("m1", "secret", "password", SECRET).success();
    let tasks = site.deploy(KEEPERS);
    assert_eq!(
        site.at("w1").inside(&on(&tasks, &["w1"])[0], "cat /run/secrets/password").success(),
        SECRET
    );

    let identity = |name: &str| fs::read(site[name].data_dir().join("identity")).unwrap();
    let unsealed = MANAGERS.map(identity);
    let key = site.order(&["autolock", "on"]);
    for (name, unsealed) in MANAGERS.iter().zip(unsealed) {
        wait_for("its keys to be sealed", || identity(name) != unsealed);
    }
    site.stop_all(&MANAGERS, Signal::TERM);
    site.start_all(&MANAGERS, &[]);
    let unlock = |name: &str, key: &str| {
        site[name].host.run_with_input(site[name].command(&["unlock"]), key)
    };
    for name in MANAGERS {
        site.wait_for_log(name, "muster unlock");
        site[name].run(&["secret", "ls"]).exits(1).says(&["locked"]);
    }
    let wrong = muster_pki::SealKey::generate().to_text();
    assert_ne!(unlock("m1", &wrong).says(&["key"]).code, Some(0));
    MANAGERS.iter().for_each(|name| drop(unlock(name, &key).success()));
    site.wait_until_whole();
    site.assert_untouched(&tasks);

    // After a reboot the secret has to come from a manager again.
    site["w1"].power_off();
    site["w1"].start(&[]);
    site.settle(5);
    assert_on_no_disk(&site, SECRET);
    assert_on_no_disk(&site, key.trim());
}

/// Flips a bit in each page but the first, since some pages are free.
fn damage(log: &Path) {
    let mut bytes = fs::read(log).unwrap();
    bytes.iter_mut().skip(4096 + 40).step_by(4096).for_each(|byte| *byte ^= 1);
    fs::write(log, bytes).unwrap();
}

#[test]
fn a_damaged_manager_is_refilled_by_the_others() {
    let Some(mut site) = Site::start() else { return };
    let (tasks, ids) = (site.deploy(SPREAD), site.ids());
    let writer = Writer::start(&site);
    writer.wait_for_writes(&MANAGERS);

    let [damaged, second, third] = site.managers_by_rank();
    site[damaged].stop(Signal::TERM);
    damage(&site[damaged].data_dir().join("store/log"));
    site[damaged].start(&[]);
    site.wait_for_log(damaged, "is damaged");
    site.wait_for_log(damaged, "no vote");
    writer.wait_for_writes(&MANAGERS);
    assert_eq!(site.ids(), ids);
    site.assert_untouched(&tasks);

    // From here on there is no majority without it.
    site[second].power_off();
    writer.wait_for_writes(&[damaged, third]);
    writer.finish(&site, &[damaged]);
}

#[test]
fn a_lone_manager_outlasts_a_full_disk_and_stops_at_damage() {
    let Some(_turn) = take_turn(&[]) else { return };
    let mut cluster = Cluster::new(MUSTER);
    let node = cluster.add("m1");
    let data = node.data_dir().display().to_string();
    node.host.sh(&format!("mkdir {data}; mount -t tmpfs -o size=32m tmpfs {data}"));
    node.serve(&[]);
    let create = |node: &Member, name: &str| {
        let command = node.command(&["config", "create", name, "-"]);
        node.host.run_with_input(command, vec![b'x'; 900_000]).ok()
    };

    node.host.sh(&format!("! cp /dev/zero {data}/filler"));
    let mut stored = Vec::new();
    let refusal = (0..10)
        .map(|number| format!("c{number}"))
        .find_map(|name| create(node, &name).map(|_| stored.push(name)).err());
    refusal.expect("a write should fail").exits(1).says(&[&data, "No space left"]);
    node.host.sh(&format!("rm {data}/filler"));
    wait_for("writes to resume", || create(node, "later"));
    let listed = Console(&**node).names(&["config", "ls"]);
    assert!(stored.iter().all(|name| listed.contains(name)), "{stored:?} and {listed:?}");

    node.kill();
    damage(&node.host.path(format!("{data}/store/log")));
    node.spawn_serve(&[]);
    node.wait_for_exit().exits(1).says(&["is damaged", "restore a backup"]);
}
