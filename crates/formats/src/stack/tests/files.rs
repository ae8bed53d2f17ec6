//! Projects of several files: merging, `extends`, `include`, variables and profiles.

use serde_json::json;

use super::*;

#[test]
fn a_modern_project_resolves() {
    let main = "
name: shop
include: [db/compose.yml]
x-common: &common {restart: always, labels: {a: '1'}}
services:
  web:
    <<: *common
    extends: {file: base/base.yml, service: app}
    image: web:${TAG}
    env_file: [web.env, {path: absent.env, required: false}]
    environment: {MODE: own, PROJECT: $COMPOSE_PROJECT_NAME, PASSED: }
    depends_on: [db]
  debug: {image: d, profiles: [debug], secrets: [absent]}
secrets: {absent: {file: absent}}
";
    let mut folder = Folder::new(&[
        ("compose.yml", main),
        (".env", "TAG=2\nPASSED=file\nDB=outer"),
        ("web.env", "MODE=file\nFROM=${TAG}x"),
        (
            "base/base.yml",
            "services: {app: {image: old, volumes: ['./site:/site'], labels: [b=2]}}",
        ),
        ("db/compose.yml", "services: {db: {image: '$DB:$VERSION', volumes: ['../data:/data']}}"),
        ("db/.env", "DB=inner\nVERSION=16"),
    ])
    .env("PASSED", "caller")
    .deploying();
    folder.options.name = None;
    let stack = folder.stack(&["compose.yml"]);
    let bind =
        |source, target| json!([{"type": "bind", "source": folder.path(source), "target": target}]);
    assert_eq!((stack.name.as_str(), &stack.warnings[..]), ("shop", &[][..]));
    assert_eq!(
        stack.resolved["services"],
        json!({
            "db": {"image": "outer:16", "volumes": bind("data", "/data")},
            "web": {
                "image": "web:2",
                "restart": "always",
                "labels": {"a": "1", "b": "2"},
                "volumes": bind("base/site", "/site"),
                "env_file": ["web.env", {"path": "absent.env", "required": false}],
                "environment": {"MODE": "own", "FROM": "2x", "PROJECT": "shop", "PASSED": "caller"},
                "depends_on": ["db"],
            },
        })
    );
}

#[test]
fn later_files_override_by_composes_rules() {
    for (base, over, expected) in [
        ("read_only: true, user: a", "read_only: false", json!({"user": "a"})),
        ("command: [a, b]", "command: c", json!({"command": ["c"]})),
        ("command: [a, b]", "command: null", json!({})),
        (
            "healthcheck: {test: a, retries: 1}",
            "healthcheck: {test: [NONE]}",
            json!({"healthcheck": {"test": ["NONE"], "retries": 1}}),
        ),
        (
            "environment: [A=1, B=1]",
            "environment: {B: 2}",
            json!({"environment": {"A": "1", "B": "2"}}),
        ),
        (
            "environment: [A=1, B=1]",
            "environment: {B: !reset null}",
            json!({"environment": {"A": "1"}}),
        ),
        ("dns: 1.1.1.1", "dns: [8.8.8.8, 1.1.1.1]", json!({"dns": ["1.1.1.1", "8.8.8.8"]})),
        ("dns: 1.1.1.1", "dns: !override 8.8.8.8", json!({"dns": ["8.8.8.8"]})),
        ("ports: ['1:1']", "ports: !reset []", json!({})),
        ("ports: ['1:1']", "ports: !override [{target: 2}]", json!({"ports": [{"target": 2}]})),
        (
            "ports: [{target: 1}]",
            "ports: [{target: 1, name: a}, {target: 1, protocol: udp}]",
            json!({"ports": [{"target": 1, "name": "a"}, {"target": 1, "protocol": "udp"}]}),
        ),
        (
            "volumes: ['/a:/x:ro']",
            "volumes: ['/b:/x/']",
            json!({"volumes": [{"type": "bind", "source": "/b", "target": "/x/"}]}),
        ),
        (
            "logging: {driver: a, options: {x: 1}}",
            "logging: {driver: b}",
            json!({"logging": {"driver": "b"}}),
        ),
        (
            "logging: {driver: a, options: {x: 1}}",
            "logging: {options: {y: 2}}",
            json!({"logging": {"driver": "a", "options": {"x": "1", "y": "2"}}}),
        ),
        (
            "networks: {default: {aliases: [a]}}",
            "networks: [default]",
            json!({"networks": {"default": {"aliases": ["a"]}}}),
        ),
        (
            "ulimits: {nofile: {soft: 1, hard: 2}}",
            "ulimits: {nofile: 3}",
            json!({"ulimits": {"nofile": 3}}),
        ),
    ] {
        let (first, second) = (
            format!("services: {{w: {{image: i, {base}}}}}"),
            format!("services: {{w: {{{over}}}}}"),
        );
        let folder = Folder::new(&[
            ("a.yml", &first),
            ("b.yml", &second),
            ("both.yml", &format!("---\n{first}\n---\n{second}\n---\n")),
            (
                "extends.yml",
                &format!("services: {{w: {{extends: {{file: a.yml, service: w}}, {over}}}}}"),
            ),
        ]);
        let mut expected = expected;
        expected["image"] = "i".into();
        for files in [&["a.yml", "b.yml"][..], &["both.yml"], &["extends.yml"]] {
            assert_eq!(
                folder.stack(files).resolved["services"]["w"],
                expected,
                "{over} in {files:?}"
            );
        }
    }
}

#[test]
fn merge_keys_yield_to_own_keys_and_to_earlier_mappings() {
    let anchors = "x-a: &a {user: a, tty: true}\nx-b: &b {user: b, hostname: b, image: b}\n";
    let folder =
        Folder::new(&[("a.yml", &format!("{anchors}services: {{w: {{image: i, <<: [*a, *b]}}}}"))]);
    let expected = json!({"image": "i", "user": "a", "tty": true, "hostname": "b"});
    assert_eq!(folder.stack(&["a.yml"]).resolved["services"]["w"], expected);
}

#[test]
fn profiles_come_from_the_option_or_else_the_variable() {
    let file =
        "services: {a: {image: i}, b: {image: i, profiles: [x]}, c: {image: i, profiles: [y]}}";
    for (option, variable, count) in [("", "", 1), ("", "x, y", 3), ("x", "x,y", 2), ("*", "", 3)] {
        let mut folder =
            Folder::new(&[("a.yml", file), (".env", &format!("COMPOSE_PROFILES={variable}"))]);
        folder.options.profiles = option.split_terminator(',').map(str::to_owned).collect();
        assert_eq!(
            folder.stack(&["a.yml"]).deployment.services.len(),
            count,
            "{option} {variable}"
        );
    }
}

#[test]
fn the_name_is_the_first_of_option_variable_file_and_folder() {
    for (option, variable, written, folder_name, expected) in [
        (Some("Given"), "v", "name: f", "d", "Given"),
        (None, "v", "name: f", "d", "v"),
        (None, "", "name: ${N:-f}", "d", "f"),
        (None, "", "", "my.App", "my.App"),
        (None, "", "", "_My App (2)", "myapp2"),
        (None, "", "", "日本", "default"),
    ] {
        let path = format!("{folder_name}/a.yml");
        let mut folder =
            Folder::new(&[(&path, &format!("{written}\nservices: {{a: {{image: i}}}}"))])
                .env("COMPOSE_PROJECT_NAME", variable);
        folder.options.name = option.map(str::to_owned);
        assert_eq!(folder.stack(&[&path]).name.as_str(), expected);
    }
}

#[test]
fn standard_input_and_further_env_files_are_read() {
    let mut folder =
        Folder::new(&[("a.yml", "services: {}"), (".env", "A=1\nB=1"), ("b.env", "B=2")]);
    folder.options.stdin = Some(b"services: {w: {image: 'i:$A$B'}}".to_vec());
    folder.options.env_files = vec![folder.path("b.env").into()];
    let stack = load(&[folder.path("a.yml").into(), "-".into()], &folder.options).unwrap();
    assert_eq!(stack.resolved["services"]["w"]["image"], "i:12");
}

#[test]
fn secrets_keep_their_bytes_and_stay_out_of_what_is_printed() {
    let rest = "secrets: {a: {file: key}, b: {environment: KEY}, c: {content: hunter2$hunter2}}";
    let folder = with_web("", rest).env("KEY", "hunter2 $A\n").deploying();
    folder.write("key", b"\xef\xbb\xbfhunter2\r\n\xff");
    let stack = folder.stack(&["a.yml"]);
    let data: Vec<_> = stack.deployment.contents.iter().map(|it| it.data.as_bytes()).collect();
    assert_eq!(data, [&b"\xef\xbb\xbfhunter2\r\n\xff"[..], b"hunter2 $A\n", b"hunter2"]);
    assert_eq!(stack.warnings.len(), 1);
    assert!(!format!("{stack:?}").contains("hunter2"));
    for secret in ["hunter2", "{contnet: hunter2}", "{content: [hunter2]}", "{content: hunter2: }"]
    {
        let found =
            with_web("", &format!("secrets: {{a: {secret}}}")).load(&["a.yml"]).unwrap_err();
        assert!(!found.to_string().contains("hunter2"), "{found}");
    }
}

#[test]
fn a_device_is_printed_in_the_short_form_only_if_that_reads_back() {
    let stack =
        with_web("devices: [{source: /dev/a}, {source: '/dev/usb-0:1'}]", "").stack(&["a.yml"]);
    assert_eq!(
        stack.resolved["services"]["web"]["devices"],
        json!(["/dev/a", {"source": "/dev/usb-0:1"}])
    );
}
