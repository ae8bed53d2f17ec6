//! Power cuts. The store's own tests cut each of its writes, so these cut the rest.

use std::path::Path;
use std::process::Command;

use muster_lab::power::{Crash, Loss, Moment, Recording, Trace, Tree};
use muster_lab::{Host, Switch, can_run, wait_for};

use super::{PROGRAMS, is_on_disk, perform, prepare};
use crate::MUSTER;
use crate::as_root::cluster::scaled;
use crate::as_root::stock_node::{StockNode, var_lib};

/// Ends a traced node, and gives all that it did.
fn recording(node: &StockNode, trace: &Trace) -> Recording {
    // Not by `down`, which writes too. Its tasks are idle.
    node.stop_child("TERM");
    let recording = trace.read(Path::new("/var/lib"), is_on_disk);
    recording.assert_leaves(&Tree::of(&var_lib(&node.host), is_on_disk));
    recording
}

/// The worst crash just after each of `marks`, and in a soak every one.
fn crashes(recording: &Recording, marks: &[Moment]) -> Vec<Crash> {
    let matters = |path: &Path| !path.starts_with("muster/store");
    let worst = recording.crashes(&[Loss::All], matters);
    let first = marks.iter().filter_map(|mark| worst.iter().find(|crash| crash.is_after(*mark)));
    let losses = [Loss::All, Loss::Contents, Loss::Some(rand::random())];
    let crashes = scaled(first.cloned().collect(), recording.crashes(&losses, matters));
    eprintln!("{} crashes", crashes.len());
    crashes
}

fn reboot(name: &str, recording: &Recording, crash: &Crash) -> Host {
    eprintln!("after {crash}");
    let host = Host::new(name);
    recording.after(crash).lay_out(&var_lib(&host));
    host
}

#[test]
fn a_manager_keeps_all_that_it_acknowledged() {
    if !can_run(PROGRAMS) {
        return;
    }
    let first = Host::new("one");
    let deeds = prepare(&first);
    let (trace, boot) = (Trace(first.dir().join("trace")), first.dir().join("boot/stack.yaml"));
    let options = ["--bootstrap", boot.to_str().unwrap()];
    let (node, mut marks) = (StockNode::start(&first, trace.command(MUSTER), &options), Vec::new());
    let answers =
        Vec::from_iter(deeds.iter().map(|it| perform(&node, it, || marks.push(trace.now()))));
    let recording = recording(&node, &trace);

    for crash in crashes(&recording, &marks) {
        let host = reboot("one", &recording, &crash);
        let node = StockNode::start(&host, Command::new(MUSTER), &options);
        assert!(node.serve.is_running(), "{}", node.log());
        node.sh("muster secret create after-the-crash /proc/version").success();
        for ((deed, answer), mark) in deeds.iter().zip(&answers).zip(&marks) {
            if crash.is_after(*mark) || deed.begun.iter().any(|it| node.sh(it).ok().is_ok()) {
                let ask =
                    || node.sh(&deed.question).ok().map_err(|it| format!("{it}{}", node.log()));
                assert_eq!(&wait_for(&deed.question, ask), answer, "{}", deed.question);
            }
        }
        assert!(!node.log().contains("damaged"), "{}", node.log());
    }
}

#[test]
fn a_worker_comes_back_as_itself_with_its_assignment() {
    if !can_run(PROGRAMS) {
        return;
    }
    let (switch, hub, first) = (Switch::new(), Host::new("hub"), Host::new("two"));
    let (listen, address) = (switch.connect(&hub).to_string(), switch.new_address());
    let manager = StockNode::start(&hub, Command::new(MUSTER), &["--listen", &listen]);
    let token = manager.sh("muster token worker").success();
    let join = ["--join", &listen, "--token", token.trim()];
    let cable = switch.plug(&first, address);
    let trace = Trace(first.dir().join("trace"));
    let worker = StockNode::start(&first, trace.command(MUSTER), &join);
    let joined = trace.now();
    // An assignment is saved with a delay, but before a task is said to have passed its check.
    let service = "{command: [sleep, '3600'], x-muster: {driver: process}, \
                   healthcheck: {test: [CMD, 'true'], interval: 1h, start_period: 10m, \
                   start_interval: 100ms}, \
                   deploy: {mode: global, restart_policy: {delay: 10ms}}}";
    hub.write("app/stack.yaml", format!("services: {{each: {service}}}"));
    manager.sh("muster deploy app/stack.yaml").success();
    let both = "muster ps --json | jq -e 'map(select(.ready)) | length == 2'";
    wait_for("a ready task on each node", || manager.sh(both).ok());
    let deployed = trace.now();
    let ids = "muster node ls --json | jq '.[].id' | grep .";
    let nodes = manager.sh(ids).success();
    let recording = recording(&worker, &trace);
    cable.cut();

    for crash in crashes(&recording, &[joined, deployed, trace.now()]) {
        let host = reboot("two", &recording, &crash);
        let has_key = ["join.key", "identity"]
            .iter()
            .any(|it| var_lib(&host).join("muster").join(it).exists());
        // Until its key is safe it calls nobody, and this manager has heard from it.
        if !has_key && !crash.is_after(joined) {
            continue;
        }
        // The manager would send it again.
        if crash.is_after(deployed) {
            let saved = std::fs::read(var_lib(&host).join("muster/agent/assignment")).unwrap();
            assert!(String::from_utf8_lossy(&saved).contains("app_each"), "after {crash}");
        }
        let cable = switch.plug(&host, address);
        let options = if crash.is_after(joined) { &[][..] } else { &join };
        let worker = StockNode::start(&host, Command::new(MUSTER), options);
        wait_for("its task to run", || {
            assert!(worker.serve.is_running(), "{}", worker.log());
            let runs = "kill -0 $(muster ps --json | jq -e '.[] | select(.ready) | .pid')";
            worker.sh(runs).ok().map_err(|it| format!("{it}{}", worker.log()))
        });
        assert_eq!(manager.sh(ids).success(), nodes);
        assert!(!worker.log().contains("damaged"), "{}", worker.log());
        worker.sh("muster down").success();
        cable.cut();
    }
}
