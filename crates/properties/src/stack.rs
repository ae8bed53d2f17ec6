//! A project: its stack file, then its `.env`, then a file to include, with a form feed between.

use muster_formats::{
    Sandbox,
    stack::{Diagnostics, LoadOptions, Purpose, Stack, load_in},
};
use muster_model::{
    spec::{MountSource, ServiceSpec},
    validate,
};
use serde_json::Value;

use crate::{files, yaml};

const MAIN: &str = "compose.yml";

/// Each with what it holds if the input ends before it.
const FILES: [(&str, &str); 3] =
    [(MAIN, ""), (".env", ""), ("other/included.yml", "services: {included: {image: x}}")];

pub fn stack(input: &[u8]) -> bool {
    let mut parts = input.splitn(FILES.len(), |byte| *byte == b'\x0c');
    let given = FILES.map(|(name, usual)| (name, parts.next().unwrap_or(usual.as_bytes())));
    let sandbox = files::sandbox(given.into_iter().chain([("secret", &b"hunter2"[..])]));
    let checked = load(&sandbox, Purpose::Check);
    let found = checked.as_ref().map_or_else(|refusal| &refusal.0, |stack| &stack.warnings);
    // The limit counts the files' bytes.
    let is_near_limit = found.iter().any(|it| it.message.starts_with("the files expand"));
    match &checked {
        Ok(stack) => {
            files::assert_in_place(&stack.warnings, &sandbox);
            assert_deploys_as_checked(stack, &sandbox);
            assert_resolved_says_the_same(stack, &sandbox, input);
        }
        Err(refusal) => files::assert_explained(refusal, &sandbox),
    }
    // A templated secret could be one of these files, and is taken byte for byte.
    if !is_near_limit && !has(input, "template_driver") {
        let saved = load(&files::from_powershell(&sandbox), Purpose::Check);
        let outcome = |it: Stack| (it.resolved, it.deployment.services, it.warnings);
        if !is_over_limit(&saved) {
            assert_eq!(saved.map(outcome), checked.clone().map(outcome));
        }
    }
    checked.is_ok()
}

fn load(sandbox: &Sandbox, purpose: Purpose) -> Result<Stack, Diagnostics> {
    let options = LoadOptions { purpose, ..LoadOptions::default() };
    load_in(sandbox.clone(), &[files::path(MAIN)], &options)
}

fn has(input: &[u8], word: &str) -> bool {
    String::from_utf8_lossy(input).contains(word)
}

fn is_over_limit(outcome: &Result<Stack, Diagnostics>) -> bool {
    outcome.as_ref().is_err_and(|refusal| refusal.to_string().contains("the files expand"))
}

/// A check foretells a refusal, and what a deploy sends the cluster takes.
fn assert_deploys_as_checked(checked: &Stack, sandbox: &Sandbox) {
    let foretold = checked.warnings.iter().any(|it| {
        it.message.ends_with("(a deploy would be refused)") || it.message.starts_with("only the")
    });
    match load(sandbox, Purpose::Deploy) {
        Ok(stack) => {
            assert_eq!(&stack, checked);
            assert_eq!(validate::deployment(&stack.deployment), []);
        }
        Err(refusal) => assert!(foretold, "{refusal}"),
    }
}

/// The file that `check --json` prints resolves to itself, and to the same services.
fn assert_resolved_says_the_same(stack: &Stack, sandbox: &Sandbox, input: &[u8]) {
    // It leaves out what a variable may yet put right, and the services that are not active.
    let is_partial = stack.warnings.iter().any(|it| it.message.contains("is not set, so"))
        || (has(input, "profiles") && has(&input.to_ascii_lowercase(), "service_completed"));
    if is_partial {
        return;
    }
    let mut resolved = stack.resolved.clone();
    // What these files set is in it already.
    let services = resolved["services"].as_object_mut().into_iter().flat_map(|it| it.values_mut());
    for service in services.filter_map(Value::as_object_mut) {
        service.retain(|key, _| key != "env_file" && key != "label_file");
    }
    let (text, mut sandbox) = (yaml::exact(&resolved), sandbox.clone());
    sandbox.files.insert(files::path(MAIN), text.clone().into());
    let again = load(&sandbox, Purpose::Check);
    if !is_over_limit(&again) {
        let again = again.unwrap_or_else(|refusal| panic!("{text}\n{refusal}"));
        assert_eq!(again.resolved, resolved);
        assert_eq!(in_long_syntax(&again), in_long_syntax(stack));
    }
}

/// Like Docker's, the printed file does not say that the short syntax creates a bind's path.
fn in_long_syntax(stack: &Stack) -> Vec<ServiceSpec> {
    let mut services = stack.deployment.services.clone();
    for mount in services.iter_mut().flat_map(|service| &mut service.task.mounts) {
        if let MountSource::Bind(bind) = &mut mount.source {
            bind.create = false;
        }
    }
    services
}
