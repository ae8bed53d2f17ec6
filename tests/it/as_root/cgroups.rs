//! Under cgroup v1, each reload of systemd removes cgroups that hold no process.

use muster_lab::{Signal, wait_for};

use super::machine::Machine;

fn sweep(machine: &Machine) {
    machine.host.sh("find /sys/fs/cgroup -depth -type d -path '*/muster-*' -delete || true");
}

#[test]
fn tasks_start_with_their_limits_though_empty_cgroups_are_swept_away() {
    let Some(machine) = Machine::start() else { return };
    sweep(&machine);
    machine.deploy("services: {first: *idle}");

    // The next task's cgroups are made, and stay empty while the spawner is frozen.
    let spawner = machine.host.sh("grep -lx muster-spawner /proc/[0-9]*/comm | cut -d/ -f3");
    let spawner = spawner.trim().parse().unwrap();
    machine.host.kill(spawner, Signal::STOP);
    let stack = "services: {second: {<<: *idle, deploy: {resources: {limits: {pids: 7}}}}}";
    machine.deploy_with(stack, &["--detach"]).success();
    let id = machine.task("app_second").id;
    let socket = machine.data_dir().join("run");
    let has_socket = format!("find '{}' -type s -path '*{id}*'", socket.display());
    wait_for("its shim to be asked for", || !machine.host.sh(&has_socket).is_empty());
    sweep(&machine);
    machine.host.kill(spawner, Signal::CONT);

    assert_eq!(machine.wait_for_ready("app_second", 1, &[])[0].id, id);
    let limit = format!("find /sys/fs/cgroup -path '*/{id}/pids.max' -exec cat {{}} +");
    assert_eq!(machine.host.sh(&limit), "7\n");
}
