//! Where a test names P2, the expected hashes and texts are what its own parser gives.

use super::*;

#[test]
fn the_hash_is_p2s() {
    let reordered = "# note\nstatus: {port: 8080, http: yes}\nunknown: 1\nid: web\nlaunchables:\n  \
        app: {location: 'https://files.example/web.tar.gz', launchable_type: hoist, \
        cgroup: {memory: 1G, cpus: 2}}\nconfig: {workers: 4, debug: no}";
    for (text, hash) in [
        ("id: web", "63f771241786203d30531fc631cee43281e88b9282f9e01a649747e64c5916d6"),
        (
            "id: web\nreadonly: false",
            "bc494107bd9f768f307fe495de55b84aa8bf0711e2f4518c05c60b098bf6f101",
        ),
        (reordered, "9447b830043f4b52f501899ed41ac9925aef2c497f8450418eb9728f83c66967"),
    ] {
        let found = loaded(text).pod.hash;
        assert_eq!((found.to_string().as_str(), hash.parse()), (hash, Ok(found)));
    }
}

#[test]
fn the_config_file_is_written_as_p2_writes_it() {
    let long = "word ".repeat(20) + "end";
    let folded = format!("a: {}word\n  {}end\n", "word ".repeat(15), "word ".repeat(4));
    for (config, file) in [
        (
            "{a10: 1, a2: 1, B: 1, _c: 1, 3: 1, on: 1}",
            "true: 1\n3: 1\n_c: 1\nB: 1\na2: 1\na10: 1\n",
        ),
        (
            "{a: [1.0, 1e6, 0x1F, 1_000, 089, .inf, ~]}",
            "a:\n- 1\n- 1e+06\n- 31\n- 1000\n- 89\n- .inf\n- null\n",
        ),
        (
            "{a: ['1', 'no', '', 12:30, 'a: b', \"it's\", '#', \"\\t\"]}",
            "a:\n- \"1\"\n- \"no\"\n- \"\"\n- \"12:30\"\n- 'a: b'\n- it's\n- '#'\n- \"\\t\"\n",
        ),
        (
            "{a: [{b: 1, c: [[1, 2], []]}, {}]}",
            "a:\n- b: 1\n  c:\n  - - 1\n    - 2\n  - []\n- {}\n",
        ),
        (
            "{a: \"x\\n\\ny\", b: \" x\\n\", c: \"x \\ny\"}",
            "a: |-\n  x\n\n  y\nb: |2\n   x\nc: \"x \\ny\"\n",
        ),
        (
            "{a: &a {b: 1, c: 1}, d: {b: 2, <<: *a, c: 2}}",
            "a:\n  b: 1\n  c: 1\nd:\n  b: 1\n  c: 2\n",
        ),
        (&format!("{{a: {long}}}"), &folded),
    ] {
        assert_eq!(loaded(&format!("id: a\nconfig: {config}")).pod.manifest.config, file);
    }
}

#[test]
fn a_key_that_only_looks_like_a_merge_stays_a_key() {
    for key in ["'<<'", "!!str <<"] {
        let read = loaded(&format!("id: a\nconfig: {{{key}: {{b: 1}}}}"));
        assert_eq!(read.pod.manifest.config, "\"<<\":\n  b: 1\n");
        assert_eq!(loaded(&read.rewritten).pod.hash, read.pod.hash);
    }
}
