//! What a task finds in its files and environment: secrets, configs, templates and settings.

use muster_lab::shell;
use serde_json::json;

use super::machine::{Machine, Task, test_image};

const STACK: &str = r#"
    services:
      reader:
        <<: *idle
        read_only: true
        secrets:
          - key
          - {source: key, target: private, uid: "1000", gid: "50", mode: 0440}
          - {source: token, target: /etc/app/token}
      configured:
        <<: *idle
        configs: [{source: settings, target: /etc/app.conf, mode: 0640, gid: "50"}]
      bystander: *idle
    secrets:
      key: {file: key}
      token: {external: true}
    configs:
      settings: {file: settings}
"#;

#[test]
fn secrets_and_configs_arrive_as_files_and_roll_their_users_when_edited() {
    let Some(machine) = Machine::start() else { return };
    let create = machine.command(&["secret", "create", "token", "-"]);
    machine.host.run_with_input(create, "from-stdin-4711\n").success();
    machine.write("app/key", "first-key");
    machine.write("app/settings", "first-settings");
    machine.deploy(STACK);

    let [bystander, configured, reader] = machine.tasks("app").try_into().unwrap();
    let describe = |task: &Task, files: &str| {
        let script = format!("for f in {files}; do echo $(stat -c '%u:%g %a' $f) $(cat $f); done");
        machine.inside(task, &script).success()
    };
    let secrets = "/run/secrets/key /run/secrets/private /etc/app/token";
    assert_eq!(
        describe(&reader, secrets),
        "0:0 444 first-key\n1000:50 440 first-key\n0:0 444 from-stdin-4711\n"
    );
    let kinds = machine.inside(&reader, &format!("stat -f -c %T {secrets}")).success();
    assert_eq!(kinds, "tmpfs\n".repeat(3));
    machine.inside(&reader, "echo >/run/secrets/key").ok().unwrap_err().says(&["Read-only"]);
    assert_eq!(describe(&configured, "/etc/app.conf"), "0:50 640 first-settings\n");
    machine.inside(&bystander, "test ! -e /run/secrets/key").success();

    // Only the store may hold a secret on disk, and no command shows one.
    let on_disk = "find data -xdev -path data/store -prune -o -type f -print0 \
                   | xargs -0 grep -l from-stdin-4711 || true";
    assert_eq!(machine.host.run(shell(on_disk)).success(), "");
    for command in [&["secret", "ls"][..], &["inspect", "token"], &["inspect", "app_reader"]] {
        assert!(!machine.json(command).to_string().contains("from-stdin"), "{command:?}");
    }
    assert!(!machine.log().contains("from-stdin"));

    machine.write("app/key", "second-key");
    machine.deploy(STACK);
    assert_eq!(machine.task("app_configured"), configured);
    let reader = machine.task("app_reader");
    assert_eq!(describe(&reader, "/run/secrets/key"), "0:0 444 second-key\n");

    machine.write("app/settings", "second-settings");
    machine.deploy(STACK);
    assert_eq!([machine.task("app_reader"), machine.task("app_bystander")], [reader, bystander]);
    let configured = machine.task("app_configured");
    assert_eq!(describe(&configured, "/etc/app.conf"), "0:50 640 second-settings\n");

    machine.run(&["secret", "rm", "token"]).exits(1).says(&["app_reader"]);
    machine.run(&["config", "create", "spare", "app/settings"]).success();
    machine.run(&["rm", "app"]).success();
    assert_eq!(machine.names(&["secret", "ls"]), ["token"]);
    assert_eq!(machine.names(&["config", "ls"]), ["spare"]);
    machine.run(&["secret", "rm", "token"]).success();
    machine.run(&["config", "rm", "spare"]).success();
    assert_eq!(
        [machine.json(&["secret", "ls"]), machine.json(&["config", "ls"])],
        [json!([]), json!([])]
    );
}

#[test]
fn templates_are_filled_in_for_each_task() {
    let Some(machine) = Machine::start() else { return };
    machine.deploy(
        r#"
        services:
          peer:
            <<: *idle
            command: sh -c 'echo $$(hostname) $$WHO $$(cat /who); exec sleep 3600'
            hostname: "peer-{{.Task.Slot}}"
            environment: {WHO: "{{.Service.Name}}@{{.Node.Hostname}}/{{.Task.ID}}"}
            configs: [who]
            volumes: [data:/data]
            deploy: {replicas: 2}
        configs:
          who: {content: "slot={{.Task.Slot}}", template_driver: golang}
        volumes:
          data: {name: "data-{{.Task.Slot}}"}
        "#,
    );
    for (task, slot) in machine.tasks("app_peer").iter().zip(1..) {
        let expected = format!("peer-{slot} app_peer@one/{} slot={slot}\n", task.id);
        assert_eq!(machine.wait_for_log(&task.id, "\n"), expected);
    }
    assert_eq!(machine.names(&["volume", "ls"]), ["data-1", "data-2"]);
}

#[test]
fn the_stack_file_overrides_the_image_setting_by_setting() {
    let Some(machine) = Machine::start() else { return };
    let show = "#!/bin/sh\necho $0 \"$@\" in $(pwd) with $A $B\nexec sleep 3600\n";
    let image = test_image().file("/show", 0o755, show).link("/other", "show");
    machine.load(
        &image
            .config("Entrypoint", json!(["/show"]))
            .config("Cmd", json!(["image-command"]))
            .config("Env", json!(["PATH=/bin", "A=image-a", "B=image-b"]))
            .config("WorkingDir", json!("/www")),
    );
    machine.deploy(
        r#"
        x-plain: &plain {image: "localhost:5000/busybox:1", pull_policy: never, stop_signal: SIGKILL}
        services:
          plain: *plain
          command: {<<: *plain, command: "'$$(own); command'", environment: [B=own-b]}
          entrypoint: {<<: *plain, entrypoint: [/other], working_dir: /made/for/it}
        "#,
    );
    for (service, expected) in [
        ("app_plain", "/show image-command in /www with image-a image-b\n"),
        ("app_command", "/show $(own); command in /www with image-a own-b\n"),
        ("app_entrypoint", "/other in /made/for/it with image-a image-b\n"),
    ] {
        assert_eq!(machine.wait_for_log(service, "\n"), expected);
    }
}
