//! A file written for today's Compose deploys as it is.

use serde_json::json;

use super::machine::{IMAGE, Machine};

#[test]
fn a_modern_compose_project_resolves_and_deploys() {
    let Some(machine) = Machine::start() else { return };
    machine.write(
        "project/compose.yaml",
        r#"
        name: shop
        include: [cache/compose.yaml]
        services:
          web:
            extends: {file: base.yaml, service: base}
            build: .
            container_name: web
            env_file:
              - web.env
              - {path: local.env, required: false}
            environment:
              GREETING: ${GREETING:?set it in .env}
              COLOUR: ${COLOUR:-green}
          debug:
            extends: {file: base.yaml, service: base}
            profiles: [debug]
        "#,
    );
    let base = r#"
        services:
          base:
            image: localhost:5000/busybox:${TAG}
            pull_policy: never
            command: sh -c 'echo $$GREETING $$COLOUR $$FROM_BASE $$FROM_FILE; exec sleep 3600'
            stop_signal: SIGKILL
            environment: {FROM_BASE: base, COLOUR: red}
    "#;
    machine.write("project/base.yaml", base);
    machine.write(
        "project/cache/compose.yaml",
        "services: {cache: {extends: {file: ../base.yaml, service: base}}}",
    );
    machine.write("project/more.yaml", "services: {web: {deploy: {replicas: 2}}}");
    machine.write("project/web.env", "FROM_FILE=file");
    machine.write("project/.env", "TAG=1\nGREETING=hello");

    let files = ["project/compose.yaml", "project/more.yaml"];
    let checked = machine.json(&[&["check"], &files[..]].concat());
    let services = checked["resolved"]["services"].as_object().unwrap();
    assert_eq!(services.keys().collect::<Vec<_>>(), ["cache", "web"]);
    assert_eq!([&services["web"]["image"], &services["cache"]["image"]], [IMAGE, IMAGE]);
    assert_eq!(
        services["web"]["environment"],
        json!({"GREETING": "hello", "COLOUR": "green", "FROM_BASE": "base", "FROM_FILE": "file"})
    );
    let warnings = checked["warnings"].as_array().unwrap();
    let places = [("compose.yaml:6:", "build"), ("compose.yaml:7:", "container_name")];
    assert_eq!(warnings.len(), places.len(), "{warnings:#?}");
    for (warning, (place, key)) in warnings.iter().map(|w| w.as_str().unwrap()).zip(places) {
        assert!(warning.contains(place) && warning.contains(key), "{warning}");
    }

    let deploy = || machine.command(&[&["deploy"], &files[..]].concat());
    machine.host.run(deploy()).exits(0).says(&["compose.yaml:6:", "compose.yaml:7:"]);
    assert_eq!(machine.names(&["ls"]), ["shop_cache", "shop_web"]);
    let [web, _] = machine.tasks("shop_web").try_into().unwrap();
    assert_eq!(machine.wait_for_log(&web.id, "\n"), "hello green base file\n");

    let mut with_profile = deploy();
    with_profile.env("COMPOSE_PROFILES", "debug").env("GREETING", "from-the-shell");
    machine.host.run(with_profile).success();
    assert_eq!(machine.names(&["ls"]), ["shop_cache", "shop_debug", "shop_web"]);
    machine.wait_for_log("shop_web", "from-the-shell green");
}
