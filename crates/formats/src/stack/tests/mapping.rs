//! What each way of writing a setting becomes in the model.

use serde_json::{Value as Json, json};

use super::*;

const DEFINITIONS: &str = "
  db: {image: y, volumes: ['v:/db']}
volumes: {v: , old: {external: {name: kept}}, far: {external: true, driver: nfs}}
networks: {n: {driver: overlay}, host: {external: true}, unused: }
secrets: {key: {external: true}}
";

#[track_caller]
fn check(cases: &[(&str, &str, Json)]) {
    for (keys, pointer, expected) in cases {
        let spec = json(web(keys, DEFINITIONS));
        assert_eq!(spec.pointer(pointer).unwrap_or(&Json::Null), expected, "{keys}");
    }
}

#[test]
fn scalars_are_read_as_their_key_expects() {
    let env = json!({"A": "no", "B": "0440", "C": "1.10", "D": "1e3", "E": "22:22", "F": "null"});
    check(&[
        (
            "environment: {A: no, B: 0440, C: 1.10, D: 1e3, E: 22:22, F: 'null', G: ~}",
            "/task/process/env",
            env,
        ),
        (
            "ports: [22:22]",
            "/endpoint/ports",
            json!([{"target": 22, "published": {"first": 22, "last": 22}}]),
        ),
        ("restart: no", "/task/restart", json!({"condition": "none"})),
        (
            "restart: on-failure:3",
            "/task/restart",
            json!({"condition": "on-failure", "max_attempts": 3}),
        ),
        ("init: Yes", "/task/container/init", json!(true)),
        ("scale: 1e3", "/mode/replicated/replicas", json!(1000)),
        ("secrets: [{source: key, mode: 0440}]", "/task/secrets/0/mode", json!(0o440)),
        ("secrets: [{source: key, mode: '440'}]", "/task/secrets/0/mode", json!(0o440)),
        ("secrets: [{source: key, mode: 0o440}]", "/task/secrets/0/mode", json!(0o440)),
        ("secrets: [{source: key, mode: 288}]", "/task/secrets/0/mode", json!(0o440)),
        (
            "secrets: [key]",
            "/task/secrets/0",
            json!({"source": "key", "target": "key", "mode": 0o444}),
        ),
        ("user: 0100:0100", "/task/process/user", json!("0100:0100")),
        ("stop_grace_period: 1m30s", "/task/process/stop_grace", json!("1m30s")),
        ("mem_limit: 1.5g", "/task/resources/limits/memory", json!(3 << 29)),
    ]);
}

#[test]
fn commands_and_checks_are_split_as_docker_splits_them() {
    check(&[
        (
            r#"command: sh -c "a \"b\" $$C" '' d\ e"#,
            "/task/process/command",
            json!(["sh", "-c", "a \"b\" $C", "", "d e"]),
        ),
        ("entrypoint: ''", "/task/process/entrypoint", json!([])),
        ("command:", "/task/process/command", Json::Null),
        ("healthcheck: {test: a || b}", "/task/health/test", json!({"shell": "a || b"})),
        ("healthcheck: {test: [CMD, a, 1]}", "/task/health/test", json!({"command": ["a", "1"]})),
        ("healthcheck: {test: [NONE], interval: 0s}", "/task/health", json!({"test": "disabled"})),
    ]);
}

#[test]
fn ports_keep_their_ranges_and_addresses() {
    let fixed =
        |target, port| json!({"target": target, "published": {"first": port, "last": port}});
    check(&[
        ("ports: [80, '0:81']", "/endpoint/ports", json!([{"target": 80}, {"target": 81}])),
        ("ports: ['90-91:80-81']", "/endpoint/ports", json!([fixed(80, 90), fixed(81, 91)])),
        ("ports: ['90-99:80']", "/endpoint/ports/0/published", json!({"first": 90, "last": 99})),
        (
            "ports: ['127.0.0.1::53/UDP']",
            "/endpoint/ports/0",
            json!({"target": 53, "protocol": "udp", "host_ip": "127.0.0.1"}),
        ),
        ("ports: ['[::1]:1:2']", "/endpoint/ports/0/host_ip", json!("::1")),
        ("ports: ['0.0.0.0:1:2', '1:2']", "/endpoint/ports", json!([fixed(2, 1)])),
    ]);
}

#[test]
fn mounts_follow_compose() {
    let own = json!({"name": "s_v", "labels": {"com.docker.stack.namespace": "s"}});
    check(&[
        (
            "volumes: ['/a:/b:ro,rslave']",
            "/task/mounts/0",
            json!({"target": "/b", "read_only": true,
            "source": {"bind": {"path": "/a", "propagation": "rslave", "create": true}}}),
        ),
        (
            "volumes: [{type: bind, source: /a, target: /b}]",
            "/task/mounts/0/source/bind",
            json!({"path": "/a"}),
        ),
        ("volumes: ['v:/b']", "/task/mounts/0/source/volume", own.clone()),
        ("volumes: [/b]", "/task/mounts/0/source/volume", json!({})),
        (
            "volumes: ['old:/b:nocopy']",
            "/task/mounts/0/source/volume",
            json!({"name": "kept", "external": true, "no_copy": true}),
        ),
        (
            "volumes: ['far:/b']",
            "/task/mounts/0/source/volume",
            json!({"name": "far", "driver": "nfs"}),
        ),
        (
            "tmpfs: /t:size=1k,mode=1777,exec",
            "/task/mounts/0/source/tmpfs",
            json!({"size": 1024, "mode": 0o1777, "options": ["exec"], "compose_only": true}),
        ),
        (
            "volumes_from: ['db:ro']",
            "/task/mounts",
            json!([{"target": "/db", "read_only": true, "source": {"volume": own}}]),
        ),
    ]);
}

#[test]
fn networks_resources_and_labels_are_swarms() {
    let attached =
        |name, aliases: &[&str]| json!({"attached": [{"network": name, "aliases": aliases}]});
    check(&[
        ("", "/task/network", attached("s_default", &["web"])),
        ("networks: {n: {aliases: [a]}}", "/task/network", attached("s_n", &["a", "web"])),
        ("networks: [host]", "/task/network", json!("host")),
        ("network_mode: none", "/task/network", json!("none")),
        (
            "extra_hosts: ['a:::1', 'a=host-gateway']",
            "/task/resolver/extra_hosts/a",
            json!([{"ip": "::1"}, "node"]),
        ),
        (
            "deploy: {labels: [a]}",
            "/labels",
            json!({"a": "", "com.docker.stack.namespace": "s", "com.docker.stack.image": "x:1"}),
        ),
        (
            "deploy: {mode: replicated-job, replicas: 2}",
            "/mode/replicated-job",
            json!({"completions": 2, "concurrency": 2}),
        ),
        (
            "depends_on: {db: {condition: service_healthy}}",
            "/depends_on",
            json!({"s_db": {"condition": "healthy"}}),
        ),
        ("cpu_quota: 50000", "/task/resources/limits/cpus", json!(500_000_000)),
        (
            "mem_limit: 8m\n    memswap_limit: 9m",
            "/task/resources/limits/swap",
            json!({"up-to": 1 << 20}),
        ),
        (
            "ulimits: {memlock: -1}",
            "/task/process/ulimits/memlock",
            json!({"soft": null, "hard": null}),
        ),
        ("pull_policy: every_1d12h", "/task/image/pull", json!({"every": "36h0m0s"})),
        ("pull_policy: if_not_present", "/task/image/pull", json!("missing")),
        ("runtime: runsc", "/task/container/engine_options", json!({"runtime": "runsc"})),
    ]);
    let stack =
        with_web("networks: [n, host]\n    network_mode: ''", DEFINITIONS).stack(&["a.yml"]);
    let networks = stack.deployment.networks.iter().map(|it| (it.name.as_str(), it.driver.clone()));
    assert_eq!(networks.collect::<Vec<_>>(), [("s_default", None), ("s_n", None)]);
}

#[test]
fn what_has_no_effect_or_opens_the_host_is_warned_of_at_its_line() {
    for (keys, warning) in [
        ("container_name: a", "4:5: `container_name` has no effect: a task is named after"),
        ("build: .", "4:5: `build` has no effect"),
        ("runtime: runsc", "4:5: \"runtime\" has an effect only with the docker driver"),
        ("privileged: true", "4:5: `privileged` takes effect, unlike in Swarm"),
        ("devices: [/dev/kvm]", "4:5: `devices` takes effect"),
        ("pid: host", "4:5: `pid: host` takes effect"),
        ("network_mode: host", "4:5: `network_mode: host` takes effect"),
        ("security_opt: ['seccomp:unconfined']", "4:20: `seccomp:unconfined` takes effect"),
        ("x-mustre: {}", "4:5: `x-mustre` has no effect here; did you mean `x-muster`?"),
        ("user: a$NOBODY", "4:11: the variable NOBODY is not set"),
        (
            "volumes: [{type: tmpfs, target: /t, tmpfs: {mode: 755}}]",
            "4:55: mode 755 is a decimal number",
        ),
    ] {
        let folder = with_web(keys, "").deploying();
        let found = folder.lines(&folder.stack(&["a.yml"]).warnings);
        assert!(
            matches!(&found[..], [one] if one.starts_with(&format!("a.yml:{warning}"))),
            "{found:?}"
        );
    }
    assert_eq!(
        with_web("privileged: false\n    x-own: 1", "version: '3.8'").stack(&["a.yml"]).warnings,
        []
    );
}

#[test]
fn a_service_that_is_awaited_to_complete_is_not_restarted_once_it_has() {
    let waits = "depends_on: {db: {condition: service_completed_successfully}}";
    for (keys, own, condition) in [
        (waits, "", json!("on-failure")),
        (waits, "deploy: {restart_policy: {delay: 1s}}", json!("on-failure")),
        (waits, "restart: no", json!("none")),
        ("depends_on: [db]", "", Json::Null),
    ] {
        let file = format!("services: {{web: {{image: x, {keys}}}, db: {{image: y, {own}}}}}");
        let stack = Folder::new(&[("a.yml", &file)]).stack(&["a.yml"]);
        assert_eq!(
            json(service(&stack, "s_db"))["task"]["restart"]["condition"],
            condition,
            "{file}"
        );
    }
}

#[test]
fn the_order_of_ports_changes_nothing() {
    for (one, other) in [("127.0.0.1:80:80", "127.0.0.2:80:80"), ("8000-8009:80", "9000-9009:80")] {
        let ports = |first: &str, second: &str| {
            web(&format!("ports: ['{first}', '{second}']"), "").endpoint.ports
        };
        assert_eq!(ports(one, other), ports(other, one));
    }
}

#[test]
fn a_security_option_needs_its_profile() {
    for name in ["apparmor", "seccomp"] {
        let errors = with_web(&format!("security_opt: [{name}]"), "").errors(&["a.yml"]);
        let start = format!("a.yml:4:20: `{name}` names no profile");
        assert!(matches!(&errors[..], [one] if one.starts_with(&start)), "{errors:?}");
    }
}

#[test]
fn a_tmpfs_wins_over_a_borrowed_volume() {
    let mounts = web("volumes_from: [db]\n    tmpfs: /db", DEFINITIONS).task.mounts;
    assert_eq!(mounts, web("tmpfs: /db", DEFINITIONS).task.mounts);
}

#[test]
fn a_mac_address_on_the_hosts_network_is_warned_of() {
    let keys = "networks: {host: {mac_address: '02:42:ac:11:00:02'}}";
    let folder = with_web(keys, "networks: {host: {external: true}}");
    let found = folder.lines(&folder.stack(&["a.yml"]).warnings);
    assert!(found.iter().any(|it| it.contains("`mac_address` has no effect")), "{found:?}");
}
