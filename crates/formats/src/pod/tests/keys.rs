use serde_json::json;

use super::*;

const EVERY_KEY: &str = "\
id: shop
run_as: www-data
launchables:
  app:
    launchable_id: ignored
    launchable_type: hoist
    location: https://files.example/app.tar.gz
    digest_location: https://files.example/app.sum
    digest_signature_location: https://files.example/app.sum.sig
    restart_timeout: 1m30s
    cgroup: {cpus: 2, memory: 1.5G}
    env: {RATE: 1.50, DEBUG: no, EMPTY: }
    restart_policy: never
    no_halt_on_update: yes
    entry_points: [./bin/web, bin//workers/]
  box:
    launchable_type: opencontainer
    version: {id: 1.10, tags: {os: any}}
  cache:
    launchable_type: docker
    image:
      name: registry.example/team/cache
      sha256: abababababababababababababababababababababababababababababababab
    entrypoint: [serve, 1]
    postStart: {exec: {command: [warm]}}
    preStop: {exec: {command: [drain, now]}}
config: {mode: 0755}
status_port: 81
status: {port: 80, http: true, path: a/../health/, localhost_only: on}
resource_limits: {cgroup: {memory: 512mb}}
readonly: false
artifact_registry: https://registry.example
node_requirements: {disk: ssd}
min_health_percentage: 80
termination_grace_period: 20
";

#[test]
fn every_key_reaches_the_manifest() {
    let Loaded { pod, warnings, resolved, .. } = loaded(EVERY_KEY);
    assert_eq!(warnings, []);
    let app = json!({
        "kind": {"hoist": {"location": "https://files.example/app.tar.gz"}},
        "digest_location": "https://files.example/app.sum",
        "digest_signature_location": "https://files.example/app.sum.sig",
        "restart_timeout": "1m30s",
        "cgroup": {"cpus": 2, "memory": 1_610_612_736},
        "env": {"RATE": "1.50", "DEBUG": "no", "EMPTY": ""},
        "runs_once": true,
        "no_halt_on_update": true,
        "entry_points": ["bin/web", "bin/workers"],
    });
    let version = json!({"artifact_name": "box", "id": "1.10", "tags": {"os": "any"}});
    let docker = json!({
        "image": format!("registry.example/team/cache@sha256:{}", "ab".repeat(32)),
        "entrypoint": ["serve", "1"],
        "post_start": ["warm"],
        "pre_stop": ["drain", "now"],
    });
    let expected = json!({
        "id": "shop",
        "run_as": "www-data",
        "launchables": {
            "app": app,
            "box": {"kind": {"opencontainer": {"version": version}}, "restart_timeout": "1m0s"},
            "cache": {"kind": {"docker": docker}, "restart_timeout": "1m0s"},
        },
        "config": "mode: 493\n",
        "status": {"port": 81, "http": true, "path": "/health", "localhost_only": true},
        "resource_limits": {"memory": 536_870_912},
        "readonly": false,
        "artifact_registry": "https://registry.example",
        "node_requirements": {"disk": "ssd"},
        "min_health_percentage": 80,
        "termination_grace_period": "20s",
    });
    assert_eq!(json!(pod.manifest), expected);
    assert_eq!(resolved["launchables"]["box"]["version"]["id"], "1.10");
}

#[test]
fn defaults_are_p2s() {
    let manifest = loaded("id: web\nstatus_port: 80\ntermination_grace_period: 0").pod.manifest;
    let expected = json!({
        "id": "web", "run_as": "web", "launchables": {}, "config": "{}\n",
        "status": {"port": 80, "http": false, "path": "/_status", "localhost_only": false},
        "termination_grace_period": "1h0m0s",
    });
    assert_eq!(json!(manifest), expected);
    assert_eq!(loaded("id: web\nstatus: {http: true}").pod.manifest.status, None);
}

fn with_launchable(keys: &str) -> String {
    format!("id: web\nlaunchables:\n  app: {{launchable_type: hoist, location: /a, {keys}}}\n")
}

#[test]
fn what_p2_passes_over_in_silence_draws_a_warning() {
    for (text, warning) in [
        ("id: web\nstatus_prot: 80".to_owned(), "did you mean `status_port`?"),
        ("id: old\nid: web".to_owned(), "the key `id` is repeated"),
        ("id: web\n---\nid: db".to_owned(), "only the first document is read"),
        ("id: web\nconfig: {pi: 3.14159265358979}".to_owned(), "cut to 3.1415927"),
        (with_launchable("restart_timeout: 30"), "as in P2, 1m0s is used"),
        (with_launchable("restart_policy: allways"), "counts as `never`; did you mean `always`?"),
        (with_launchable("digest_location: web.sums"), "no node can fetch this `digest_location`"),
        (with_launchable("").replace("/a", "s3://b/a"), "no node can fetch this `location`"),
        (with_launchable("cgroup: {cpus: 0.5}"), "this counts as 0"),
    ] {
        let Loaded { pod, warnings, .. } = loaded(&text);
        assert_eq!((pod.manifest.id.as_str(), warnings.len()), ("web", 1), "{text}");
        assert!(warnings[0].to_string().contains(warning), "{}", warnings[0]);
    }
}

#[test]
fn a_bad_manifest_is_refused_with_the_cause() {
    let named =
        |id: &str| format!("id: a\nlaunchables: {{{id}: {{launchable_type: hoist, location: a}}}}");
    let only = |keys: &str| format!("id: a\nlaunchables: {{app: {{{keys}}}}}");
    let tenfold =
        |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(10));
    let laughs = "id: a\na0: &a0 x\n".to_owned() + &(0..9).map(tenfold).collect::<String>();
    for (text, cause) in [
        (String::new(), "a.yaml holds no manifest"),
        ("- a".to_owned(), "is a mapping"),
        ("launchables: {}".to_owned(), "needs an `id`"),
        ("id: ../x".to_owned(), "a.yaml:1:5: \"../x\" is not a valid service name"),
        ("id: a\nrun_as: a:b".to_owned(), "cannot name a user"),
        ("id: a\nstatus_port: '80'".to_owned(), "a whole number, without quotes"),
        ("id: a\nstatus_port: 65536".to_owned(), "`status_port` is too large"),
        ("id: a\nreadonly: 1".to_owned(), "true or false"),
        ("id: a\nconfig: [a]".to_owned(), "has to be a mapping"),
        ("id: a\nstatus: {path: \"a\\r\\nb\"}".to_owned(), "holds a control character"),
        (named(".."), "is not a valid launchable name"),
        (named("env"), "has its own `env`"),
        (only(""), "needs a `launchable_type`"),
        (only("launchable_type: hoits"), "did you mean `hoist`?"),
        (only("launchable_type: hoist"), "needs `location` or `version.id`"),
        (only("launchable_type: hoist, version: {id: ../a}"), "part of a directory's name"),
        (only("launchable_type: docker, image: {name: a}"), "needs `image.name` and"),
        (only("launchable_type: docker, image: {name: a, sha256: b}"), "a@sha256:b"),
        (with_launchable("version: {id: 1}"), "has both"),
        (with_launchable("cgroup: {memory: 1GiB}"), "\"1GiB\" is not a size"),
        (with_launchable("env: {../A: b}"), "cannot name a variable"),
        (with_launchable("entry_points: [bin/../../sh]"), "not a path inside the artifact"),
        (with_launchable("entrypoint: serve"), "has to be a list"),
        (laughs, "expand to over 32 MiB"),
        (format!("id: a\n#{}", "x".repeat(MANIFEST_BYTES_MAX)), "limit of 256 KiB"),
    ] {
        assert!(refusal(&text).contains(cause), "{cause}: {}", refusal(&text));
    }
    let wide: Vec<u8> = "\u{feff}id: a".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(is_manifest(&wide) && refusal(wide).contains("save the file as UTF-8"));
}

#[test]
fn a_number_that_is_not_what_it_looks_like_gets_a_warning() {
    for (written, port, warns) in
        [("0100", 64, true), ("8.000", 8, true), ("080", 80, false), ("8_000", 8000, false)]
    {
        let Loaded { pod, warnings, .. } = loaded(&format!("id: a\nstatus_port: {written}"));
        assert_eq!(pod.manifest.status.unwrap().port, port);
        let said: Vec<_> = warnings.into_iter().map(|it| it.message).collect();
        assert_eq!(said, warns.then(|| format!("as in P2, this counts as {port}")).as_slice());
    }
}
