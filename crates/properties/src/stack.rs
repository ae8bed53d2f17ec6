//! A project: its stack file, then its `.env`, then a file to include, with a form feed between.

use muster_formats::{
    Sandbox,
    stack::{Diagnostic, Diagnostics, LoadOptions, Purpose, Stack, load_in},
};
use muster_model::{command::Deployment, spec::MountSource, validate};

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
    match &checked {
        Ok(stack) => {
            files::assert_in_place(&stack.warnings, &sandbox);
            assert_deploys_as_checked(stack, &sandbox);
            assert_resolved_says_the_same(&sandbox);
        }
        Err(refusal) => files::assert_explained(refusal, &sandbox),
    }
    // A templated secret could be one of these files, and is taken byte for byte.
    if !String::from_utf8_lossy(input).contains("template_driver") {
        let saved = load(&files::from_powershell(&sandbox), Purpose::Check);
        let outcome = |it: Stack| (it.resolved, it.deployment.services, it.warnings);
        // The limit counts the files' bytes.
        if !is_over_limit(&saved) && !is_over_limit(&checked) {
            assert_eq!(saved.map(outcome), checked.clone().map(outcome));
        }
    }
    checked.is_ok()
}

fn load(sandbox: &Sandbox, purpose: Purpose) -> Result<Stack, Diagnostics> {
    let options = LoadOptions { purpose, ..LoadOptions::default() };
    load_in(sandbox.clone(), &[files::path(MAIN)], &options)
}

fn is_over_limit(outcome: &Result<Stack, Diagnostics>) -> bool {
    let mut errors = outcome.as_ref().err().into_iter().flat_map(Diagnostics::errors);
    errors.any(|error| error.message.starts_with("the files expand"))
}

/// A check foretells a refusal, and what a deploy sends the cluster takes.
fn assert_deploys_as_checked(checked: &Stack, sandbox: &Sandbox) {
    let mut messages = checked.warnings.iter().map(|it| &it.message);
    let foretold = messages.any(|it| foretells_refusal(it) || is_cut_short(it));
    match load(sandbox, Purpose::Deploy) {
        Ok(stack) => {
            assert_eq!(&stack, checked);
            assert_eq!(validate::deployment(&stack.deployment), []);
        }
        Err(refusal) => assert!(foretold, "{refusal}"),
    }
}

/// The file that `check --json` prints makes the same services and networks.
fn assert_resolved_says_the_same(sandbox: &Sandbox) {
    // It leaves out the services that are not active, though they bear on the others.
    let options = LoadOptions { profiles: vec!["*".into()], ..LoadOptions::default() };
    let load = |sandbox| load_in(sandbox, &[files::path(MAIN)], &options);
    let Ok(mut stack) = load(sandbox.clone()) else { return };
    // It may also leave out a value that a variable could put right, or that a deploy refuses.
    let is_partial = |Diagnostic { message, .. }: &Diagnostic| {
        message.contains("is not set, so") || (foretells_refusal(message) && message.contains('"'))
    };
    if stack.warnings.iter().any(|it| is_partial(it) || is_cut_short(&it.message)) {
        return;
    }
    // What these files set is in it already.
    let services = stack.resolved["services"].as_object_mut().into_iter().flatten();
    for service in services.filter_map(|(_, service)| service.as_object_mut()) {
        service.retain(|key, _| key != "env_file" && key != "label_file");
    }
    let (text, mut sandbox) = (yaml::exact(&stack.resolved), sandbox.clone());
    sandbox.files.insert(files::path(MAIN), text.clone().into());
    let again = load(sandbox);
    if !is_over_limit(&again) {
        let again = again.unwrap_or_else(|refusal| panic!("{text}\n{refusal}"));
        assert_eq!(printable(again), printable(stack), "{text}");
    }
}

/// Like Docker's, the printed file hides secrets, does not say that the short syntax creates a
/// bind's path, and drops what is empty from the settings that are kept for dockerd as JSON.
fn printable(Stack { mut deployment, .. }: Stack) -> Deployment {
    deployment.contents.clear();
    for task in deployment.services.iter_mut().map(|service| &mut service.task) {
        task.container.engine_options.clear();
        for mount in &mut task.mounts {
            if let MountSource::Bind(bind) = &mut mount.source {
                bind.create = false;
            }
        }
    }
    deployment
}

fn foretells_refusal(message: &str) -> bool {
    message.ends_with("(a deploy would be refused)")
}

fn is_cut_short(message: &str) -> bool {
    message.starts_with("only the first")
}
