//! Starting a node, and what stands in its way.

use std::os::unix::fs::PermissionsExt;

use muster_lab::{Host, Node, Signal, can_run, shell, wait_for};

use super::machine::Machine;
use crate::MUSTER;

#[test]
fn serve_says_what_it_lacks_and_leaves_nothing() {
    if !can_run(&["setpriv"]) {
        return;
    }
    let host = Host::new("one");
    // Another user may not be able to reach the binary where it was built.
    std::fs::copy(MUSTER, host.dir().join("muster")).unwrap();
    host.sh("mkdir -m 777 open");
    let before = host.inventory();
    for (prefix, lack) in [
        ("setpriv --reuid=65534 --regid=65534 --clear-groups", "root"),
        ("unshare --mount sh -c 'umount -R /sys/fs/cgroup; exec \"$@\"' -", "cgroup"),
    ] {
        let serve = shell(&format!("exec {prefix} ./muster serve --data-dir open/data"));
        host.run(serve).exits(1).says(&[lack]);
        host.wait_for_inventory(&before);
    }
}

#[test]
fn a_data_directory_serves_one_node_and_only_its_owner() {
    let Some(machine) = Machine::start() else { return };
    machine.deploy("services: {idle: *idle}");
    let task = machine.task("app_idle");

    let data = machine.data_dir().display().to_string();
    machine.run(&["serve", "--data-dir", &data]).exits(1).says(&[&data]);
    assert_eq!(machine.task("app_idle"), task);
    machine.run(&["scale", "app_idle=2"]).success();
    assert_eq!(machine.socket().metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn a_flag_wins_over_the_environment_which_wins_over_the_file() {
    if !can_run(&[]) {
        return;
    }
    let host = Host::new("one");
    host.write("node.toml", "name = \"from-file\"\n");
    for (prefix, flags, expected) in [
        ("", "", "from-file"),
        ("MUSTER_NAME=from-environment", "", "from-environment"),
        ("MUSTER_NAME=from-environment", "--name from-flag", "from-flag"),
    ] {
        let node = Node::new(MUSTER, &host);
        let script =
            format!("{prefix} exec {MUSTER} serve --config node.toml --data-dir data {flags}");
        let serve = host.spawn(shell(&script));
        let nodes = wait_for("the node", || {
            let nodes =
                node.run(&["node", "ls", "--json"]).ok().map_err(|output| output.to_string())?;
            let nodes: serde_json::Value = nodes.parse().unwrap();
            if nodes[0]["status"] == "ready" { Ok(nodes) } else { Err(nodes.to_string()) }
        });
        let [row] = &nodes.as_array().unwrap()[..] else { panic!("expected one node: {nodes}") };
        assert!(row["id"].is_string() && row["leader"] == true, "{row}");
        assert_eq!(
            [&row["name"], &row["role"], &row["availability"]],
            [expected, "manager", "active"]
        );
        serve.signal(Signal::TERM);
        serve.wait().exits(0);
        host.sh(&format!("{MUSTER} down --data-dir data; rm -r data"));
    }
}

#[test]
fn a_signal_that_comes_as_its_handler_is_installed_ends_the_node() {
    if !can_run(&["strace", "nft"]) {
        return;
    }
    let host = Host::new("early");
    // Each call that installs a handler returns late, so the signal comes within it.
    let mut serve = std::process::Command::new("strace");
    serve.args(["-Do/dev/null", "-etrace=rt_sigaction", "-einject=rt_sigaction:delay_exit=300000"]);
    serve.args([MUSTER, "serve", "--data-dir"]).arg(host.dir().join("muster"));
    let serve = host.spawn(serve);
    wait_for("a handler of SIGTERM", || {
        let status = std::fs::read_to_string(host.path(format!("/proc/{}/status", serve.pid())));
        let status = status.unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t")).unwrap();
        let caught = u64::from_str_radix(caught, 16).unwrap();
        status.starts_with("Name:\tmuster") && caught & 1 << (Signal::TERM.as_raw() - 1) != 0
    });
    serve.signal(Signal::TERM);
    serve.wait().success();
}
