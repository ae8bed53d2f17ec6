//! What a node assumes, remembers and announces as it starts and stops.

use std::fs;

use muster_lab::{Cluster, Node, Signal, shell, wait_for};

use super::fixture::take_turn;
use crate::MUSTER;

/// A field of `name`'s row in `node ls`.
fn field(asked: &Node, name: &str, field: &str) -> String {
    let nodes = asked.json(&["node", "ls"]);
    let row = nodes.as_array().unwrap().iter().find(|row| row["name"] == name);
    row.and_then(|row| row[field].as_str()).unwrap_or_default().to_owned()
}

#[test]
fn a_node_opens_up_when_told_to_and_remembers_its_addresses() {
    let Some(_turn) = take_turn(&[]) else { return };
    let mut cluster = Cluster::new(MUSTER);
    let first = cluster.add("m1");
    first.serve(&[]);
    first.run(&["token", "worker"]).says(&["loopback"]);
    let neighbour = first.host.spawn(shell(&format!("exec {MUSTER} serve --data-dir second")));
    wait_for("a second lone node", || {
        neighbour.output().stderr.contains("listening on 127.0.0.1:")
    });
    first.host.sh(&format!("{MUSTER} down --data-dir second"));
    neighbour.wait().exits(0);
    let id = field(first, "m1", "id");
    first.stop(Signal::TERM).exits(0);
    first.spawn_serve(&["--listen", "0.0.0.0:2377"]);

    let (manager, token) = (cluster["m1"].endpoint(), cluster.token("worker"));
    cluster["m1"].run(&["token", "worker"]).says(&[&format!("--join {manager}")]);
    cluster.add("w1").spawn_serve(&[
        "--join",
        &format!("127.0.0.1:9,{manager}"),
        "--token",
        &token,
    ]);
    cluster.wait_until_whole();
    assert!(cluster["m1"].run(&["node", "ls"]).success().contains(&cluster["w1"].endpoint()));

    cluster["w1"].down();
    cluster["m1"].run(&["node", "ls"]).says(&["w1 was stopped"]);
    cluster["m1"].kill();
    cluster["w1"].spawn_serve(&[]);
    wait_for("a node with no manager to answer", || cluster["w1"].run(&["ps"]).ok());
    cluster["m1"].spawn_serve(&[]);
    cluster.wait_until_whole();
    assert_eq!(field(&cluster["m1"], "m1", "id"), id);
}

#[test]
fn founding_or_joining_that_is_cut_short_is_taken_up_again() {
    let Some(_turn) = take_turn(&[]) else { return };
    let mut cluster = Cluster::new(MUSTER);
    // A folder in place of a file's draft stops `serve` at that very step.
    let cut_short = |cluster: &mut Cluster, name: &str, options: &[&str]| {
        let data = cluster.add(name).data_dir();
        fs::create_dir_all(data.join("identity.new")).unwrap();
        fs::write(data.join("node.toml"), "format = 2\n").unwrap();
        cluster[name].start(options);
        cluster[name].wait_for_exit().exits(1).says(&["identity"]);
        fs::remove_dir(data.join("identity.new")).unwrap();
        cluster[name].start(options);
    };
    cut_short(&mut cluster, "m1", &[]);
    let (manager, token) = (cluster["m1"].endpoint(), cluster.token("manager"));
    cut_short(&mut cluster, "m2", &["--join", &manager, "--token", &token]);
    assert_eq!(cluster.wait_until_whole().len(), 2);

    // As after a crash between the last two steps.
    let (data, id) = (cluster["m2"].data_dir(), field(&cluster["m1"], "m2", "id"));
    cluster["m2"].kill();
    let record = fs::read_to_string(data.join("node.toml")).unwrap();
    let (_checksum, rest) = record.split_once('\n').unwrap();
    fs::write(data.join("node.toml"), rest.replace(&format!("id = \"{id}\"\n"), "")).unwrap();
    cluster["m2"].start(&[]);
    cluster.wait_until_whole();
    assert_eq!(fs::read_to_string(data.join("node.toml")).unwrap(), record);

    cluster["m2"].kill();
    fs::copy(cluster["m1"].data_dir().join("identity"), data.join("identity")).unwrap();
    cluster["m2"].start(&[]);
    cluster["m2"].wait_for_exit().exits(1).says(&["holds the certificate of node", &id]);
    fs::remove_file(data.join("identity")).unwrap();
    cluster["m2"].start(&[]);
    cluster["m2"].wait_for_exit().exits(1).says(&["identity is missing"]);
}
