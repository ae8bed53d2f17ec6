//! Compares with `docker stack config` on real files, where both are at hand.

use std::{path::Path, process::Command};

use serde_json::Value as Json;

use super::*;

/// Where Muster differs on purpose: the end of a file's path, the start of a value's, and why.
const DIFFERENCES: &[(&str, &str, &str)] = &[
    (EXAMPLE, "/services/foo/volumes:", "of mounts with one target, Compose keeps the last"),
    (EXAMPLE, "/secrets/secret4/file:", "Compose gives a secret that names no file none"),
    (EXAMPLE, "/configs/config4/file:", "Compose gives a config that names no file none"),
];

const EXAMPLE: &str = "loader/full-example.yml";

/// Docker's refusals that are about the file's dialect, and no fault in Compose.
const DIALECT: [&str; 2] = ["depends_on must be a list", "Additional property"];

fn docker_config(file: &Path) -> Option<Result<Json, String>> {
    let path = std::env::var_os("PATH")?;
    let clients = std::env::split_paths(&path).map(|it| it.join("docker"));
    let knows_config = |client: &PathBuf| {
        let help = Command::new(client).args(["stack", "--help"]).output();
        help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("  config "))
    };
    let output = Command::new(clients.into_iter().find(knows_config)?)
        .args(["stack", "config", "-c"])
        .arg(file)
        .env_clear()
        .output()
        .ok()?;
    if !output.status.success() {
        return Some(Err(String::from_utf8_lossy(&output.stderr).into_owned()));
    }
    let report = Report::new(false);
    let printed = crate::yaml::documents(&report.decode(file, &output.stdout)?, &report)?;
    Some(Ok(typed(&printed[0])))
}

fn typed(node: &Node) -> Json {
    match node.as_text() {
        Some(text) if node.plain => node.with(crate::stack::scalar::untyped(text)).to_json(),
        _ if node.as_map().is_some() => {
            node.entries("").map(|(key, node)| (key.to_owned(), typed(node))).collect()
        }
        _ if node.list("").is_some() => node.items("").map(typed).collect(),
        _ => node.to_json(),
    }
}

/// Adds each value of Docker's that ours lacks or has otherwise.
fn compare(docker: &Json, ours: &Json, path: &str, found: &mut Vec<String>) {
    match (docker, ours) {
        (Json::Object(theirs), Json::Object(ours)) => {
            for (key, value) in theirs {
                match ours.get(key) {
                    Some(own) => compare(value, own, &format!("{path}/{key}"), found),
                    None => found.push(format!("{path}/{key}: {value} is missing")),
                }
            }
        }
        (Json::Array(theirs), Json::Array(ours)) if theirs.len() == ours.len() => {
            for (index, (value, own)) in theirs.iter().zip(ours).enumerate() {
                compare(value, own, &format!("{path}/{index}"), found);
            }
        }
        _ if docker == ours || docker.as_f64().is_some_and(|n| ours.as_f64() == Some(n)) => {}
        _ => found.push(format!("{path}: Docker has {docker}, Muster {ours}")),
    }
}

#[test]
fn real_stacks_mean_what_they_mean_to_docker() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus");
    let Ok(table) = fs::read_to_string(corpus.join("stacks.tsv")) else {
        return eprintln!("skipped: ../shared/corpus is absent");
    };
    let (mut faults, mut unused) = (Vec::new(), DIFFERENCES.to_vec());
    for name in table.lines().skip(1).filter_map(|row| row.split('\t').next()) {
        let file = corpus.join(name).canonicalize().unwrap();
        let Some(docker) = docker_config(&file) else {
            return eprintln!("skipped: no docker client here has `stack config`");
        };
        let mut found = Vec::new();
        match (docker, load(&[file], &LoadOptions::default())) {
            (Ok(docker), Ok(stack)) => compare(&docker, &stack.resolved, "", &mut found),
            (Ok(_), Err(refusal)) => found.push(refusal.to_string()),
            (Err(why), ours) if ours.is_ok() != DIALECT.iter().any(|it| why.contains(it)) => {
                found.push(format!("Docker says {why}, and Muster {:?}", ours.err()));
            }
            (Err(_), _) => {}
        }
        for fault in found {
            let allows = |(file, path, _): &(&str, &str, &str)| {
                name.ends_with(file) && fault.starts_with(path)
            };
            unused.retain(|difference| !allows(difference));
            faults.extend((!DIFFERENCES.iter().any(allows)).then(|| format!("{name}: {fault}")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(unused, [], "these are no longer differences");
}
