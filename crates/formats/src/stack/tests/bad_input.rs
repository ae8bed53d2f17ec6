//! Each kind of fault gets its place, its cause and, where there is one, its fix.

use super::*;

#[track_caller]
fn assert_one(found: &[String], start: &str, part: &str) {
    let fits = matches!(found, [one] if one.starts_with(start) && one.contains(part));
    assert!(fits, "expected {start} … {part}, found {found:#?}");
}

#[test]
fn a_wrong_key_or_value_is_one_error_at_its_place() {
    for (keys, place, part) in [
        ("enviroment: [A=1]", "4:5", "did you mean `environment`?"),
        ("replicas: 2", "4:5", "it belongs under `deploy`"),
        ("deploy: {ports: []}", "4:14", "directly under a service"),
        ("x-muster: {stiky: true}", "4:16", "did you mean `sticky`?"),
        ("x-muster: {x-own: 1}", "4:16", "unknown key `x-own`"),
        ("x-muster: {rollout: {x-own: 1}}", "4:26", "unknown key `x-own`"),
        ("x-muster: {rollout: {min_healthy: 2}}", "4:26", "no rollout can keep"),
        ("x-muster: {rollout: {canary: 2}}", "4:26", "lower canary to 1"),
        ("depends_on: [web]", "4:18", "wait for each other"),
        ("x-muster: {readiness: {interval: 1s}}", "4:16", "exactly one of"),
        ("x-muster: {driver: process}\n    command: a", "3:5", "takes no image"),
        ("image: y", "4:5", "also on line 3"),
        ("deploy: {mode: gloabl}", "4:20", "did you mean `global`?"),
        ("restart: allways", "4:14", "did you mean `always`?"),
        ("cap_add: [NET_ADMN]", "4:15", "did you mean `NET_ADMIN`?"),
        ("deploy: {replicas: -1}", "4:24", "cannot be negative"),
        ("deploy: {replicas: 1.000}", "4:24", "not a whole number"),
        ("deploy: {replicas: 2}\n    scale: 3", "5:5", "differ"),
        ("deploy: {placement: {constraints: [node.role=manager]}}", "4:40", "not a constraint"),
        ("ports: 80", "4:12", "must be a list"),
        ("ports: ['70000:80']", "4:13", "not a port"),
        ("ports: ['1-3:1-2']", "4:13", "differ in length"),
        ("ports: [{published: 80}]", "4:13", "needs `target`"),
        ("ports: [{target: !reset 80}]", "4:13", "needs `target`"),
        ("extra_hosts: {db: !reset null}", "4:", "`!override` after `extra_hosts:`"),
        ("extra_hosts: {db: !override 10.0.0.1}", "4:", "one host cannot"),
        ("environment: [A: b]", "4:19", "NAME=VALUE"),
        ("stop_grace_period: 10", "4:24", "not a duration"),
        ("mem_limit: lots", "4:16", "not a size"),
        ("oom_score_adj: 2000", "4:5", "from -1000 to 1000"),
        ("command: echo \"a", "4:14", "never closed"),
        ("user: ${U:?who}", "4:11", "U has no value: who"),
        ("user: ${U", "4:11", "no closing"),
        ("hostname: '{{.Task.Slto}}'", "4:15", "did you mean `.Slot`?"),
        ("hostname: {{.Task.Slot}}", "4:15", "quote a value"),
        ("ports: !overide []", "4:21", "did you mean `!override`?"),
        ("labels: &a {b: *a}", "4:20", "inside the value"),
        ("user: *none", "4:11", "invalid YAML"),
        ("labels:\n\ta: b", "5:", "not tabs"),
        ("extends: wbe", "4:14", "did you mean `web`?"),
        ("extends: web", "4:14", "extending itself"),
        ("depends_on: [b]\n  b: {image: i, depends_on: [web]}", "5:30", "s_b -> s_web -> s_b"),
        ("depends_on: [b]\n  b: {image: i, profiles: [p]}", "4:18", "activate the profile p"),
    ] {
        assert_one(&with_web(keys, "").errors(&["a.yml"]), &format!("a.yml:{place}"), part);
    }
}

#[test]
fn what_dockers_check_passes_is_a_warning_in_a_check_and_an_error_in_a_deploy() {
    for (keys, place, part) in [
        ("env_file: none.env", "4:15", "none.env does not exist"),
        ("\nsecrets: {a: {file: none}}", "5:21", "none does not exist"),
        ("\nconfigs: {a: {environment: NONE}}", "5:28", "NONE is not set"),
        ("\n  b: {build: .}", "5:7", "`build` and no `image`"),
        ("\n  b: {image: $NONE}", "5:14", "not an image reference"),
        ("\n  b: {user: a}", "5:3", "needs an image"),
        ("volumes: ['dta:/a']\nvolumes: {data: }", "4:15", "did you mean `data`?"),
        ("volumes: ['/a:/b:ro,or']", "4:15", "unknown mount option `or`"),
        ("volumes: ['C:\\a:/b']", "4:15", "not an absolute path"),
        ("depends_on: [none]", "4:18", "no service `none`"),
        ("network_mode: service:vpn", "4:19", "cannot join another container"),
        ("ports: ['80:81', '80:80']", "4:13", "published twice"),
        ("mem_limit: 100", "4:5", "below the least"),
        ("environment: ['A={{.Title}}']", "4:19", "not a valid template"),
        ("deploy: {placement: {constraints: [node.id==$NONE]}}", "4:40", "not a constraint"),
    ] {
        let folder = with_web(keys, "");
        let mut warnings = folder.lines(&folder.stack(&["a.yml"]).warnings);
        warnings.retain(|warning| warning.contains("a deploy would be refused"));
        assert_one(&warnings, &format!("a.yml:{place}"), part);
        assert_one(&folder.deploying().errors(&["a.yml"]), &format!("a.yml:{place}"), part);
    }
}

#[test]
fn all_errors_come_at_once_across_files() {
    let folder = Folder::new(&[
        ("a.yml", "include: [c.yml]\nservices:\n  a: {imgae: x, restart: nope}\n"),
        ("b.yml", "services:\n  b: {image: x, env_file: b.env, ports: [a]}\nvolume: {}\n"),
        ("c.yml", "services:\n  c: {image: x, init: 2}\n"),
        ("b.env", "A=1\nnot a variable\n"),
    ])
    .deploying();
    let errors = folder.errors(&["a.yml", "b.yml"]);
    let places: Vec<_> = errors.iter().map(|error| error.split(": ").next().unwrap()).collect();
    assert_eq!(
        places,
        ["a.yml:3:7", "a.yml:3:26", "b.env:2:1", "b.yml:2:42", "b.yml:3:1", "c.yml:2:23"]
    );
}

#[test]
fn an_error_shows_its_line_without_control_characters() {
    let folder = with_web("\"us\\er\": é", "");
    let found = folder.load(&["a.yml"]).unwrap_err().to_string().replace(&folder.path(""), "");
    assert_eq!(
        found,
        "error: a.yml:4:5: unknown key `us\u{fffd}r` in `web`\n  4 |     \"us\\er\": é\n    \
         |     ^\n  help: did you mean `user`?"
    );
}

#[test]
fn a_file_that_is_no_stack_file_says_so() {
    for (bytes, start, part) in [
        (&b""[..], "a.yml:1:1", "empty"),
        (b"```yaml\nname: a\n```", "a.yml:1:1", "Markdown fence"),
        (b"name:\xc2\xa0a", "a.yml:1:1", "no-break spaces"),
        (b"name:\xc2\xa0a\nservices:", "a.yml:2:9", "no-break space"),
        (b"a $NONE", "a.yml:1:1", "must be a mapping"),
        (b"!reset {services: {a: {image: x}}}", "a.yml:1:", "cannot be reset"),
        (b"- a", "a.yml:1:1", "must be a mapping"),
        (b"services:\n  web:\n", "a.yml:2:3", "service is empty"),
        (b"web: {image: x}", "a.yml:1:1", "belongs under `services`"),
        (b"name: a\n# caf\xe9\n", "a.yml:2:6", "not UTF-8"),
        (b"include: [a.yml]", "a.yml:1:11", "including itself"),
        (b"include: [none.yml]", "a.yml:1:11", "does not exist"),
        (b"include: [/dev/zero]", "a.yml:1:11", "over the limit of 8 MiB"),
        (b"include: ['oci://example.test/a']", "a.yml:1:11", "only a local file"),
    ] {
        let folder = Folder::new(&[]);
        folder.write("a.yml", bytes);
        assert_one(&folder.errors(&["a.yml"]), start, part);
    }
    assert_one(&Folder::new(&[]).errors(&["none.yml"]), "none.yml", "does not exist");
}

#[test]
fn depth_and_expansion_are_bounded() {
    let chain = |count, link: &dyn Fn(usize) -> String| (1..count).map(link).collect::<String>();
    let doubling = chain(40, &|n| format!("x-{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let deepening = chain(99, &|n| format!("x-{n}: &a{n} [*a{}]\n", n - 1));
    let extending = chain(34, &|n| format!("  s{n}: {{extends: s{}}}\n", n - 1));
    for (file, part) in [
        (format!("x-0: &a0 {}\n{doubling}", "a".repeat(4000)), "expand to over 256 MiB"),
        (format!("x-0: &a0 a\n{deepening}"), "nested more than 64"),
        (format!("x-0: {}{}", "[".repeat(99), "]".repeat(99)), "nested more than 64"),
        (format!("services:\n  s0: {{image: x}}\n{extending}"), "more than 32 services"),
    ] {
        assert_one(&Folder::new(&[("a.yml", &file)]).errors(&["a.yml"]), "a.yml:", part);
    }

    let folder = with_web("", "");
    folder.write(".env", format!("A=ab\n{}", "A=$A$A\n".repeat(21)).as_bytes());
    assert_one(&folder.errors(&["a.yml"]), ".env:22:1", "too long");

    let folder = Folder::new(&[]);
    (0..40).for_each(|n| {
        folder.write(&format!("{n}.yml"), format!("include: [{}.yml]", n + 1).as_bytes())
    });
    assert_one(&folder.errors(&["0.yml"]), "32.yml:1:11", "nested over 32");

    let unknown = chain(600, &|n| format!("key{n}: 1\n"));
    assert_eq!(with_web("", &unknown).errors(&["a.yml"]).len(), 500);
}
