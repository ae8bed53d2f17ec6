//! Volumes and other mounts.

use serde_json::json;

use super::machine::{Machine, test_image};

#[test]
fn a_volume_is_filled_from_the_image_once_and_outlives_its_stack() {
    let Some(machine) = Machine::start() else { return };
    let image = test_image().folder("/seed", 0o750).file("/seed/file", 0o600, "from the image\n");
    machine.load(&image.owner("/seed", 1000, 50).owner("/seed/file", 1000, 1000));
    let stack = "
        services:
          filled: {<<: *idle, volumes: [data:/seed], deploy: {replicas: 2}}
          empty: {<<: *idle, volumes: [{type: volume, source: bare, target: /seed, volume: {nocopy: true}}]}
        volumes: {data: , bare: }
    ";
    machine.deploy(stack);
    let [empty, first, second] = machine.tasks("app").try_into().unwrap();
    let seen = machine.inside(&first, "stat -c '%u:%g %a' /seed /seed/file; cat /seed/file");
    assert_eq!(seen.success(), "1000:50 750\n1000:1000 600\nfrom the image\n");
    assert_eq!(machine.inside(&empty, "ls /seed").success(), "");

    machine.inside(&first, "echo edited >/seed/file; echo mine >/tmp/own").success();
    assert_eq!(machine.inside(&second, "cat /seed/file; ls /tmp").success(), "edited\n");
    machine.run(&["volume", "rm", "app_data"]).exits(1).says(&["app_data"]);

    machine.run(&["rm", "app"]).success();
    assert_eq!(machine.names(&["volume", "ls"]), ["app_bare", "app_data"]);
    machine.deploy(stack);
    let again = &machine.tasks("app_filled")[0];
    assert_eq!(machine.inside(again, "cat /seed/file; ls /tmp").success(), "edited\n");

    machine.run(&["rm", "app"]).success();
    machine.run(&["volume", "rm", "app_data", "app_bare"]).success();
    assert_eq!(machine.json(&["volume", "ls"]), json!([]));
}

#[test]
fn binds_tmpfs_and_driver_options_mount_what_they_name() {
    let Some(mut machine) = Machine::start() else { return };
    machine.write("app/site/page", "bound");
    machine.write("disk/file", "on the other disk");
    machine.write("app/.env", &format!("DISK={}/disk", machine.host.dir().display()));
    machine.deploy(
        r#"
        services:
          user:
            <<: *idle
            tmpfs: [/fast]
            volumes:
              - ./site:/writable
              - ./site/page:/page:ro
              - {type: tmpfs, target: /small, tmpfs: {size: 1m}}
              - disk:/disk
              - memory:/memory
        volumes:
          disk: {driver_opts: {type: none, o: bind, device: $DISK}}
          memory: {driver_opts: {type: tmpfs, device: tmpfs, o: "size=2m,uid=1000"}}
        "#,
    );
    let task = machine.task("app_user");
    let run = |script| machine.inside(&task, script);
    assert_eq!(run("cat /page /disk/file").success(), "bound\non the other disk\n");
    run("echo >/page").ok().unwrap_err().says(&["Read-only"]);
    run("echo new >/writable/new; echo new >/disk/new").success();
    assert_eq!(run("stat -f -c %T /fast /small /memory").success(), "tmpfs\n".repeat(3));
    let sizes = run("df -k /small /memory | awk 'NR > 1 {print $2}'; stat -c %u /memory");
    assert_eq!(sizes.success(), "1024\n2048\n1000\n");

    // Removing a volume that stands for another folder leaves that folder's files.
    machine.run(&["rm", "app"]).success();
    machine.run(&["volume", "rm", "app_disk"]).success();
    assert_eq!(machine.host.sh("cat app/site/new disk/new"), "new\nnew\n");
    machine.down_leaves_nothing();
}

#[test]
fn storage_that_cannot_be_had_is_never_replaced_by_a_local_folder() {
    let Some(machine) = Machine::start() else { return };
    for (volume, cause) in [
        ("{driver: rexray}", "rexray"),
        ("{driver_opts: {type: none, o: bind, device: /no/such/disk}}", "/no/such/disk"),
        ("{external: true, name: elsewhere}", "elsewhere"),
    ] {
        let stack = format!(
            "services: {{db: {{<<: *idle, volumes: [data:/data]}}}}\nvolumes: {{data: {volume}}}"
        );
        // A task that waits for a node with the driver is no failure until the time is up.
        let timeout = if cause == "rexray" { "2s" } else { "90s" };
        machine.deploy_with(&stack, &["--timeout", timeout]).exits(1).says(&[cause]);
        assert!(machine.history("app_db").iter().all(|task| task.state != "running"));
        assert!(!machine.host.processes().iter().any(|process| process.command == "sleep 3600"));
        machine.run(&["rm", "app"]).success();
        if cause == "rexray" {
            assert_eq!(machine.json(&["volume", "ls"]), json!([]));
        }
    }
}

#[test]
fn a_disk_mounted_later_on_a_volumes_source_is_left_alone() {
    let Some(machine) = Machine::start() else { return };
    machine.write("disk/file", "below");
    machine.write("app/.env", &format!("DISK={}/disk", machine.host.dir().display()));
    machine.deploy(
        "
        services: {user: {<<: *idle, volumes: [disk:/disk]}}
        volumes: {disk: {driver_opts: {type: none, o: bind, device: $DISK}}}
        ",
    );
    machine.host.sh("for n in 1 2; do mount -t tmpfs later disk; echo $n >disk/file; done");
    machine.run(&["rm", "app"]).success();
    machine.run(&["volume", "rm", "app_disk"]).success();
    let seen = machine.host.sh("for n in 1 2; do cat disk/file; umount disk; done; cat disk/file");
    assert_eq!(seen, "2\n1\nbelow\n");
}
