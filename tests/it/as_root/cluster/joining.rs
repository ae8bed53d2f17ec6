//! Who gets into a cluster, and what a node may do there.

use std::process::Command;

use muster_lab::{Output, Signal, wait_for};

use super::fixture::*;

#[test]
fn a_join_that_cannot_work_names_the_cause() {
    let Some(mut site) = Site::start_with(&["faketime"]) else { return };
    let (manager, worker) = (site["m2"].endpoint(), site["w1"].endpoint());
    let retired = site.token("worker");
    let token = site.order(&["token", "worker", "--rotate"]).trim().to_owned();
    site.add("other").start(&[]);
    let foreign = wait_for("its token", || site["other"].run(&["token", "worker"]).ok());
    site["other"].stop(Signal::TERM);

    site.add("new");
    let attempt = |prefix: &[&str], data: &str, options: &[&str]| -> Output {
        let mut command = Command::new("env");
        command.args(prefix).arg(site.binary()).args(["serve", "--data-dir", data]).args(options);
        site["new"].host.run(command)
    };
    let join = ["--join", &manager, "--token", &token];
    for (options, code, cause) in [
        (&["--join", &manager, "--token", "nonsense"][..], 2, "not a join token"),
        (&["--join", &manager, "--token", &retired], 1, "wrong, or has been rotated"),
        (&["--join", &manager, "--token", foreign.trim()], 1, "another cluster's"),
        (&["--join", &worker, "--token", &token], 1, "is a worker"),
        (&[&join[..], &["--name", "w1"]].concat(), 1, "another node is called w1"),
    ] {
        attempt(&[], "data", options).exits(code).says(&[cause]);
    }
    for skew in ["+3h", "-3h"] {
        let faketime = ["faketime", "--exclude-monotonic", "-f", skew];
        attempt(&faketime, "data", &join).exits(1).says(&["clock"]);
    }
    attempt(&[], site["w1"].data_dir().to_str().unwrap(), &join).exits(1).says(&["is in use"]);
    site["new"].host.write("newer/node.toml", "format = 999\n");
    attempt(&[], "newer", &join).exits(1).says(&["newer release"]);
    site["new"]
        .host
        .sh("mkdir full; mount -t tmpfs -o size=64k tmpfs full; ! cp /dev/zero full/filler");
    attempt(&[], "full", &join).exits(1).says(&["full", "No space left"]);
    assert_eq!(site.at_leader().names(&["node", "ls"]), EVERYONE);

    // A worker of the other cluster, whose manager's address has passed to one of ours.
    let elsewhere = site["other"].endpoint();
    site["other"].start(&[]);
    site.add("stray").start(&["--join", &elsewhere, "--token", foreign.trim()]);
    wait_for("it to join", || site["stray"].run(&["node", "ls"]).ok());
    site["stray"].kill();
    site.destroy("other");
    site["stray"].start(&["--join", &manager]);
    site.wait_for_log("stray", &format!("cannot trust {manager}"));
    assert_eq!(site.at_leader().names(&["node", "ls"]), EVERYONE);
}

#[test]
fn a_worker_has_only_what_is_its_own_and_only_while_it_belongs() {
    let Some(mut site) = Site::start() else { return };
    site.create("m1", "secret", "password", "for-w1-alone").success();
    site.deploy(
        "
        services:
          each: {<<: *idle, deploy: {mode: global}}
          keeper:
            <<: *idle
            secrets: [password]
            deploy: {placement: {constraints: [node.hostname == w1]}}
        secrets: {password: {external: true}}
        ",
    );
    let holds_secret = |name: &str| {
        let mut grep = Command::new("grep");
        grep.args(["-rqs", "--devices=skip", "for-w1-alone"])
            .arg(site[name].data_dir().join("run"));
        site[name].host.run(grep).ok().is_ok()
    };
    assert_eq!(WORKERS.map(holds_secret), [true, false]);
    let own = site["w2"].json(&["ps"]);
    assert!(own.as_array().unwrap().len() == 1 && own[0]["service"] == "app_each", "{own}");
    let manager = site["m1"].address().to_string();
    for command in [
        "scale app_keeper=2",
        "secret ls",
        "token manager",
        "node promote w2",
        "ca rotate",
        "backup file --key-file key",
    ] {
        let arguments: Vec<_> = command.split(' ').collect();
        site["w2"].run(&arguments).exits(1).says(&["worker", &manager]);
    }

    // As when a virtual machine is cloned.
    let (original, copy) = (site["w1"].data_dir(), site.add("copy").data_dir());
    let (original, copy) = (original.display(), copy.display());
    site["copy"].host.sh(&format!(
        "mkdir {copy}; find {original} -maxdepth 1 -type f -exec cp -t {copy} {{}} +"
    ));
    site["copy"].start(&["--name", "w1"]);
    site.wait_for_node("w1", "cloned", true);
    site.destroy("copy");
    site.wait_until_whole();

    site.leader().run(&["node", "rm", "w2"]).exits(1).says(&["not down"]);
    site.order(&["node", "rm", "--force", "w2"]);
    site["w2"].wait_for_exit().exits(1).says(&["removed"]);
    site["w2"].start(&[]);
    site["w2"].wait_for_exit().exits(1).says(&["removed"]);
    assert_eq!(site.at_leader().names(&["node", "ls"]), without(&EVERYONE, "w2"));
}
