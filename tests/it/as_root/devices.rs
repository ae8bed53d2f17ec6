//! Host devices and privileged tasks.

use super::machine::Machine;

#[test]
fn only_a_task_that_lists_a_device_or_is_privileged_can_open_it() {
    let Some(machine) = Machine::start() else { return };
    // A loop device's control node does nothing when opened, and is not among a task's defaults.
    machine.host.sh("mknod control c 10 237");
    machine.write("app/.env", &format!("DEVICE={}/control", machine.host.dir().display()));
    machine.deploy(
        r#"
        x-prober: &prober
          <<: *idle
          command:
            - sh
            - -c
            - |
              [ -e /dev/test ] || mknod /dev/test c 10 237
              (true </dev/test) 2>/dev/null && echo opened || echo refused
              grep CapEff /proc/self/status
              exec sleep 3600
        services:
          listed: {<<: *prober, devices: ["$DEVICE:/dev/test"]}
          unlisted: *prober
          privileged: {<<: *prober, privileged: true}
        "#,
    );
    let report = |service| machine.wait_for_log(service, "CapEff");
    let all = machine.host.sh("grep CapEff /proc/self/status");
    assert_eq!(report("app_privileged"), format!("opened\n{all}"));
    let (listed, unlisted) = (report("app_listed"), report("app_unlisted"));
    assert!(listed.starts_with("opened\n") && !listed.ends_with(&all), "{listed}");
    assert!(unlisted.starts_with("refused\n"), "{unlisted}");

    let missing = "services: {missing: {<<: *idle, devices: [/dev/no-such-device]}}";
    machine.deploy_with(missing, &[]).exits(1).says(&["/dev/no-such-device"]);
    let why = machine.run(&["why", "app_missing"]).success();
    assert!(why.contains("/dev/no-such-device"), "{why}");
}
