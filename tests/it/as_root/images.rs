//! Getting images onto a node.

use muster_lab::{Host, Image, Registry, can_run};

use super::machine::{Machine, test_image};

const STACK: &str = r#"
    services:
      app: {image: "localhost:5000/app:1", command: sleep 3600, stop_signal: SIGKILL}
"#;

#[test]
fn a_tag_is_pulled_with_the_users_login_and_followed_when_it_moves() {
    if !can_run(Registry::PROGRAMS) {
        return;
    }
    let host = Host::new("one");
    let registry = Registry::start(&host);
    let release = |number: &str| test_image().layer().file("/release", 0o644, number);
    registry.push(&release("1"), "app:1");
    let machine = Machine::start_in(&host);

    let refused = machine.deploy_with(STACK, &[]).exits(1).says(&["localhost:5000"]);
    assert!(refused.stderr.contains("login") || refused.stderr.contains("log in"), "{refused}");
    registry.log_in(&host, Registry::ADDRESS);
    machine.deploy(STACK);
    let first = machine.task("app_app");
    assert_eq!(machine.inside(&first, "cat /release").success(), "1");
    machine.deploy(STACK);
    assert_eq!(machine.task("app_app"), first);
    assert!(!machine.json(&["inspect", "app_app"]).to_string().contains(Registry::PASSWORD));

    let mistyped = STACK.replace("app:1", "app:2");
    machine.deploy_with(&mistyped, &["--name", "typo"]).exits(1).says(&["localhost:5000/app:2"]);

    registry.push(&release("2"), "app:1");
    machine.deploy(STACK);
    let second = machine.task("app_app");
    assert_eq!(machine.inside(&second, "cat /release").success(), "2");

    drop(registry);
    machine.deploy(STACK).says(&["warning", "localhost:5000"]);
    assert_eq!(machine.task("app_app"), second);
    machine.run(&["scale", "app_app=2"]).success();
}

#[test]
fn loaded_images_are_layered_listed_and_pruned() {
    let Some(machine) = Machine::start() else { return };
    let lower = Image::busybox("localhost:5000/app:1")
        .file("/a/gone", 0o644, "")
        .file("/a/kept", 0o644, "");
    let lower = lower.file("/b/hidden", 0o644, "");
    let lower = lower.folder("/etc", 0o775).owner("/etc", 1000, 50).layer();
    let upper =
        lower.file("/a/.wh.gone", 0, "").file("/b/.wh..wh..opq", 0, "").file("/b/new", 0o644, "");
    let id = upper.save(machine.host.dir().join("app.tar"));
    let archive = std::fs::read(machine.host.dir().join("app.tar")).unwrap();
    let load = |bytes| machine.host.run_with_input(machine.command(&["image", "load"]), bytes);

    load(&archive[..archive.len() / 2]).ok().unwrap_err();
    assert_eq!(machine.json(&["image", "ls"]).as_array().unwrap().len(), 1);
    load(&archive).success();
    assert_eq!(machine.json(&["image", "ls"]).as_array().unwrap().len(), 2);

    machine.deploy("services: {app: {<<: *idle, image: 'localhost:5000/app:1'}}");
    let files = machine.inside(&machine.task("app_app"), "find /a /b -mindepth 1");
    assert_eq!(files.success(), "/a/kept\n/b/new\n");
    let etc = machine.inside(&machine.task("app_app"), "stat -c '%u:%g %a' /etc; ls /etc/hosts");
    assert_eq!(etc.success(), "1000:50 775\n/etc/hosts\n");

    machine.run(&["image", "prune"]).success();
    let images = machine.json(&["image", "ls"]);
    assert!(images.as_array().unwrap().len() == 1 && images[0]["id"] == id, "{images}");
    machine.run(&["restart", "app_app"]).success();
}

#[test]
fn a_layer_cannot_write_outside_its_root() {
    let Some(machine) = Machine::start() else { return };
    machine.write("outside/file", "untouched");
    let outside = machine.host.dir().join("outside").display().to_string();
    for target in [outside.clone(), format!("{}{outside}", "../".repeat(16))] {
        let linked = test_image().link("/way", &target);
        let write = |image: Image| image.file("/way/file", 0o644, "").file("/way/new", 0o644, "");
        for image in [write(linked.clone()), write(linked.layer())] {
            image.save(machine.host.dir().join("image.tar"));
            // Refusing the image and confining the write are both right.
            machine.run(&["image", "load", "image.tar"]);
            assert_eq!(
                machine.host.sh("grep -r '' outside; ls outside"),
                "outside/file:untouched\nfile\n"
            );
        }
    }
    machine.run(&["ls"]).success();
}
