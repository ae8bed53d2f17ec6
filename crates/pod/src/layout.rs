//! P2's names for a pod's files, and what goes into them.
//!
//! Invariant: it does no I/O.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use muster_model::{
    name::LaunchableId,
    pod::{Cgroup, Launchable, Pod, PodHash},
};

pub type Variables = BTreeMap<String, String>;

/// The folder in the pod root that holds the homes of the pods that are hooks.
pub const HOOK_HOMES: &str = "hooks";

pub fn home(root: &Path, pod: &Pod) -> PathBuf {
    let id = pod.manifest.id.as_str();
    if pod.hook { root.join(HOOK_HOMES).join(id) } else { root.join(id) }
}

pub fn install_dir(home: &Path, launchable: &LaunchableId, name: &str) -> PathBuf {
    home.join(launchable.as_str()).join("installs").join(name)
}

pub fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// A file of `config/`, and the variable that names it.
pub struct ConfigFile {
    pub variable: &'static str,
    pub name: String,
    pub text: String,
}

const CONFIG_PATH: &str = "CONFIG_PATH";

/// What the other files' names have after the hash.
const PLATFORM: &str = ".platform";
const RESOURCE_LIMITS: &str = ".resource_limits";

/// Those that the driver may have written in an earlier install.
pub const POD_VARIABLES: [&str; 5] =
    [CONFIG_PATH, "PLATFORM_CONFIG_PATH", "RESOURCE_LIMIT_PATH", "POD_ID", "POD_HOME"];

pub fn config_path(home: &Path, pod: &Pod) -> String {
    text(&home.join("config").join(config_name(pod, "")))
}

fn config_name(pod: &Pod, kind: &str) -> String {
    format!("{}_{}{kind}.yaml", pod.manifest.id, pod.hash)
}

/// The version that a file of `config/` was written for, unless a hook has put it there.
pub fn version_of_config(pod: &Pod, name: &str) -> Option<PodHash> {
    let rest = name.strip_prefix(pod.manifest.id.as_str())?.strip_prefix('_')?;
    let (hash, kind) = rest.split_at(rest.find('.')?);
    let kind = kind.strip_suffix(".yaml")?;
    ["", PLATFORM, RESOURCE_LIMITS].contains(&kind).then(|| hash.parse().ok())?
}

pub fn config_files(pod: &Pod) -> Vec<ConfigFile> {
    let manifest = &pod.manifest;
    let file = |variable, kind, text| ConfigFile { variable, name: config_name(pod, kind), text };
    let launchables = |indent: &str| -> String {
        let stanza = |(id, launchable): (&LaunchableId, &Launchable)| {
            let limits = limits(launchable.cgroup, &format!("{indent}    "));
            format!("{indent}{}:\n{indent}  cgroup:{limits}", key(id.as_str()))
        };
        manifest.launchables.iter().map(stanza).collect()
    };
    let is_empty = manifest.launchables.is_empty();
    let platform = if is_empty { "{}\n".to_owned() } else { launchables("") };
    let mut files = vec![
        file(CONFIG_PATH, "", manifest.config.clone()),
        file("PLATFORM_CONFIG_PATH", PLATFORM, platform),
    ];
    files.extend(manifest.resource_limits.map(|whole| {
        let (id, whole) = (key(manifest.id.as_str()), limits(whole, "    "));
        let each = if is_empty { " {}\n".to_owned() } else { format!("\n{}", launchables("  ")) };
        let text = format!("pod:\n  {id}:{whole}launchables:{each}");
        file("RESOURCE_LIMIT_PATH", RESOURCE_LIMITS, text)
    }));
    files
}

/// What follows a key's colon.
fn limits(Cgroup { cpus, memory }: Cgroup, indent: &str) -> String {
    let given = [("cpus", u64::from(cpus)), ("memory", memory.0)].into_iter().filter(|it| it.1 > 0);
    let lines: String = given.map(|(key, value)| format!("{indent}{key}: {value}\n")).collect();
    if lines.is_empty() { " {}\n".to_owned() } else { format!("\n{lines}") }
}

/// An id, quoted where YAML 1.1 might take it for something other than text.
fn key(id: &str) -> String {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_plain = id.starts_with(|c: char| c.is_ascii_alphabetic())
        && !WORDS.contains(&id.to_ascii_lowercase().as_str());
    if is_plain { id.to_owned() } else { format!("\"{id}\"") }
}

pub fn pod_variables(home: &Path, pod: &Pod) -> Variables {
    let files = config_files(pod).into_iter();
    let paths = files.map(|file| (file.variable, text(&home.join("config").join(file.name))));
    let all = paths.chain([("POD_ID", pod.manifest.id.to_string()), ("POD_HOME", text(home))]);
    all.map(|(name, value)| (name.to_owned(), value)).collect()
}

/// A container from an image has no `root`.
pub fn launchable_variables(
    id: &LaunchableId,
    launchable: &Launchable,
    root: Option<&Path>,
) -> Variables {
    let timeout = launchable.restart_timeout.duration().as_secs();
    let own = [("LAUNCHABLE_ID", id.to_string()), ("RESTART_TIMEOUT", timeout.to_string())];
    let own = own.into_iter().chain(root.map(|root| ("LAUNCHABLE_ROOT", text(root))));
    // No process can be given a NUL. Runit makes a newline of it.
    let env = launchable.env.iter().map(|(name, value)| (name.clone(), value.replace('\0', "\n")));
    own.map(|(name, value)| (name.to_owned(), value)).chain(env).collect()
}

/// Lays a folder of variables over `all`. What the driver has `written` there counts as it is.
/// What a hook has added or changed is read as runit reads it.
pub fn lay_over(all: &mut Variables, written: Variables, files: Variables) {
    all.extend(written.clone());
    for (name, content) in files {
        if written.get(&name) == Some(&content) || name.contains('=') || name.starts_with('.') {
            continue;
        }
        match content.lines().next() {
            Some(line) => all.insert(name, line.trim_end_matches([' ', '\t']).replace('\0', "\n")),
            None => all.remove(&name),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_written_as_p2_writes_them() {
        let pod = muster_formats::pod::read(
            "id: web\nresource_limits: {cgroup: {memory: 2G}}\nlaunchables:\n  \
             app: {launchable_type: hoist, location: /a, cgroup: {cpus: 2, memory: 1K}}\n  \
             'no': {launchable_type: hoist, location: /b}\n",
        );
        let texts: Vec<_> = config_files(&pod.unwrap()).into_iter().map(|it| it.text).collect();
        let limits = "pod:\n  web:\n    memory: 2147483648\nlaunchables:\n  app:\n    cgroup:\n      \
                      cpus: 2\n      memory: 1024\n  \"no\":\n    cgroup: {}\n";
        let platform = "app:\n  cgroup:\n    cpus: 2\n    memory: 1024\n\"no\":\n  cgroup: {}\n";
        assert_eq!(texts, ["{}\n", platform, limits]);
    }

    #[test]
    fn a_nul_in_a_manifests_value_is_a_newline() {
        let source = r#"{id: web, launchables: {app: {launchable_type: hoist, location: /a, env: {A: "a\0b"}}}}"#;
        let pod = muster_formats::pod::read(source).unwrap();
        let (id, launchable) = pod.manifest.launchables.first_key_value().unwrap();
        assert_eq!(launchable_variables(id, launchable, None)["A"], "a\nb");
    }

    #[test]
    fn a_manifests_value_stays_whole_and_a_hooks_is_its_first_line() {
        let of = |pairs: &[(&str, &str)]| -> Variables {
            pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
        };
        let written = [("LINES", "a\nb "), ("EMPTY", ""), ("CHANGED", "old")];
        let mut files = of(&written);
        files.extend(of(&[
            ("CHANGED", "new \nrest"),
            ("ADDED", "x\n"),
            ("UNSET", ""),
            ("A=B", "c"),
        ]));
        let mut all = of(&[("UNSET", "set")]);
        lay_over(&mut all, of(&written), files);
        assert_eq!(
            all,
            of(&[("LINES", "a\nb "), ("EMPTY", ""), ("CHANGED", "new"), ("ADDED", "x")])
        );
    }
}
