//! Files as people save and type them read as the clean one does, or get a finding.

use serde_json::json;

use super::*;

#[test]
fn every_encoding_and_line_end_reads_alike() {
    type Encode = fn(&str) -> Vec<u8>;
    let encodings: [(&str, Encode); 4] = [
        ("", |text| text.into()),
        ("\u{feff}", |text| text.into()),
        ("\u{feff}", |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("\u{feff}", |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
    ];
    let file = "services:\n  w:\n    image: i:$TAG\n    env_file: w.env\n    labels:\n     l: |\n      é🦀\n";
    let expected = json!({"image": "i:1", "env_file": ["w.env"], "environment": {"A": "ü"},
        "labels": {"l": "é🦀\n"}});
    for (mark, encode) in encodings {
        for end in ["\n", "\r\n", "\r"] {
            let folder = Folder::new(&[]);
            for (name, text) in [("a.yml", file), (".env", "TAG=1\n"), ("w.env", "A=ü\n")] {
                folder.write(name, &encode(&format!("{mark}{}", text.replace('\n', end))));
            }
            assert_eq!(folder.stack(&["a.yml"]).resolved["services"]["w"], expected);
        }
    }
}

#[test]
fn other_spellings_give_the_same_deployment() {
    let awaiting = |condition| format!("depends_on: {{b: {{condition: {condition}}}}}");
    for (clean, other) in [
        ("scale: 10", "scale: 010"),
        ("scale: 1000", "scale: '1_000'"),
        ("scale: 10", "scale: 1e1"),
        ("mem_limit: 1536m", "mem_limit: 1.5 GB"),
        ("mem_limit: 1g", "mem_limit: 1.073741824e+09"),
        ("cpus: 0.5", "cpus: '.50'"),
        ("stop_grace_period: 90s", "stop_grace_period: 1m 30s"),
        ("init: true", "init: 'Yes'"),
        ("network_mode: host", "network_mode: Host"),
        ("ports: ['1:1']", "ports: ['1:1', {target: 1, published: '1', protocol: TCP}]"),
        (
            "volumes: [{type: bind, source: ./a, target: /a}]",
            "volumes: [{type: Bind, source: ./a, target: /a}]",
        ),
        (&awaiting("service_completed_successfully"), &awaiting("SERVICE_COMPLETED_SUCCESSFULLY")),
    ] {
        let folder = with_web(clean, "  b: {image: x}").deploying();
        folder.write("b.yml", &fs::read(with_web(other, "  b: {image: x}").path("a.yml")).unwrap());
        assert_eq!(folder.stack(&["b.yml"]).deployment, folder.stack(&["a.yml"]).deployment);
    }
}

#[test]
fn a_spelling_that_could_mean_something_else_gets_a_finding() {
    for (keys, cause) in [
        ("shm_size: 64.000", "not a size"),
        ("shm_size: 1.5", "not a size"),
        ("mem_limit: 1,5g", "not a size"),
        ("cpus: 0,5", "not a number of CPUs"),
        ("environment: [A = 1]", "the space beside this name"),
        ("environment: [\u{200b}A=1]", "an invisible character"),
        ("us\u{200b}er: a", "this line has an invisible character"),
        ("command: serve\u{a0}--fast", "no-break spaces"),
        ("command: 'a # b c'", "ends at its `#`"),
        ("volumes: [./a :/b]", "ends in a space"),
        (r"volumes: ['.\a:/b']", "part folders with `/`"),
        ("command: sh -c “a b”", "curly quotes"),
        ("deploy: {placement: {constraints: [node.labels.a != \"b\"]}}", "takes no quotes"),
        ("deploy: {placement: {constraints: [node.role != managers]}}", "did you mean `manager`?"),
    ] {
        let folder = with_web(keys, "");
        let found = folder.load(&["a.yml"]).map_or_else(|found| found.0, |stack| stack.warnings);
        let found = folder.lines(&found);
        assert!(
            found.iter().any(|it| it.starts_with("a.yml:4:") && it.contains(cause)),
            "{found:?}"
        );
    }
    let meant = with_web("labels: {a: '“b\u{a0}c”', d: \"“e”\", f: it’s}", "");
    assert_eq!(meant.stack(&["a.yml"]).warnings, []);
}
