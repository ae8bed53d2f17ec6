//! How a service's container is confined.
//!
//! Invariant: each setting here that opens the host to the task draws a warning.

use std::{collections::BTreeSet, path::Path};

use muster_model::spec::{
    Capability, ContainerSpec, Device, DeviceAccess, Namespace, Seccomp, UnknownCapability,
};

use super::Builder;
use crate::{report::problem, stack::scalar, tree::Node};

/// Kept for a Docker engine, which alone can act on them.
const ENGINE_KEYS: [&str; 8] = [
    "cgroup_parent",
    "cpu_rt_period",
    "cpu_rt_runtime",
    "deploy.resources.reservations.devices",
    "gpus",
    "runtime",
    "storage_opt",
    "userns_mode",
];

const SECURITY_OPTIONS: [&str; 7] = [
    "apparmor",
    "credentialspec",
    "label",
    "no-new-privileges",
    "seccomp",
    "systempaths",
    "writable-cgroups",
];

impl<'a> Builder<'a> {
    pub(super) fn container(&self, node: &'a Node) -> ContainerSpec {
        let engine_option = |key: &str| {
            let value = node.at(key).filter(|value| !value.is_invalid())?;
            Some((key.to_owned(), value.string("").unwrap_or_else(|| value.to_json().to_string())))
        };
        // The Container Device Interface names devices like `nvidia.com/gpu=all`.
        let (named, paths): (Vec<_>, Vec<_>) = node.items("devices").partition(|device| {
            device.text("source").is_some_and(|name| !name.starts_with('/') && name.contains('='))
        });
        let rules = node.items("device_cgroup_rules");
        let mut container = ContainerSpec {
            hostname: node.string("hostname"),
            domainname: node.string("domainname"),
            labels: self.labels(node, "labels"),
            annotations: node.pairs("annotations"),
            init: node.flag("init"),
            read_only: node.flag("read_only"),
            privileged: self.privileged(node),
            cap_add: self.capabilities(node, "cap_add"),
            cap_drop: self.capabilities(node, "cap_drop"),
            devices: self.list("task.container.devices", paths, |device| self.device(device)),
            device_rules: rules.filter_map(|rule| self.report.parse(Some(rule))).collect(),
            sysctls: node.pairs("sysctls"),
            shm_size: self.report.parse(node.at("shm_size")),
            host_namespaces: self.host_namespaces(node),
            engine_options: ENGINE_KEYS.into_iter().filter_map(engine_option).collect(),
            ..ContainerSpec::default()
        };
        for device in named {
            add_engine_option(&mut container, "devices", device.text("source").unwrap_or_default());
        }
        for key in ["devices", "device_cgroup_rules"] {
            if let Some(list) = node.get(key).filter(|list| list.items("").next().is_some()) {
                self.warn_of_power(
                    list,
                    &format!("`{key}`"),
                    "opens the host's devices to the task",
                );
            }
        }
        for (option, text) in node.texts("security_opt") {
            self.security_option(option, text, &mut container);
        }
        container
    }

    /// Of a service or a hook.
    pub(super) fn privileged(&self, node: &Node) -> bool {
        let set = node.get("privileged").filter(|set| set.flag(""));
        set.inspect(|set| self.warn_of_power(set, "`privileged`", "gives full power over the host"))
            .is_some()
    }

    fn capabilities(&self, node: &Node, key: &str) -> BTreeSet<Capability> {
        let capability = |(node, text): (&Node, &str)| {
            let unknown = |error: UnknownCapability| {
                let bare = text.trim_start_matches("CAP_");
                self.report
                    .reject(node, problem(error.to_string()).suggest(bare, Capability::NAMES));
            };
            text.parse().map_err(unknown).ok()
        };
        node.texts(key).filter_map(capability).collect()
    }

    fn device(&self, node: &Node) -> Option<Device> {
        let source = node.get("source")?.as_text()?.to_owned();
        Some(Device {
            target: node.string("target").unwrap_or_else(|| source.clone()),
            access: self.report.parse(node.at("permissions")).unwrap_or(DeviceAccess::ALL),
            source,
        })
    }

    fn host_namespaces(&self, service: &'a Node) -> BTreeSet<Namespace> {
        let settings = [
            ("pid", Namespace::Pid, service.get("pid")),
            ("ipc", Namespace::Ipc, service.get("ipc")),
            ("uts", Namespace::Uts, service.get("uts")),
            ("cgroup", Namespace::Cgroup, self.either(service, "cgroup", "cgroupns_mode")),
        ];
        let shared = settings.into_iter().filter_map(|(key, namespace, node)| {
            let (node, text) = node?.filled("")?;
            if self.refuse_sharing(key, node) {
                return None;
            }
            if namespace == Namespace::Ipc && matches!(text, "shareable" | "none") {
                self.no_effect(key, node, "each task has its own IPC namespace and /dev/shm");
                return None;
            }
            self.report.choice(Some(node), &[("host", true), ("private", false)])?.then(|| {
                self.warn_of_power(node, &format!("`{key}: host`"), "shares the host's namespace");
                namespace
            })
        });
        shared.collect()
    }

    /// Whether `node` asks for another container's namespace. Running without it could
    /// send traffic around a VPN, so that is refused and not passed over.
    pub(super) fn refuse_sharing(&self, key: &str, node: &Node) -> bool {
        let text = node.as_text().unwrap_or_default();
        let shares = text.starts_with("service:") || text.starts_with("container:");
        if shares {
            let message =
                format!("`{key}` cannot join another container, which may be on any node");
            self.report.defer(&node.place, message);
        }
        shares
    }

    fn security_option(&self, node: &Node, text: &str, container: &mut ContainerSpec) {
        let (name, value) = text.split_once(['=', ':']).unwrap_or((text, "true"));
        match (name, value.trim()) {
            ("no-new-privileges", value) => match scalar::boolean(value) {
                Some(value) => container.no_new_privileges = value,
                None => self.report.reject(node, format!("{value:?} is not true or false")),
            },
            ("seccomp" | "apparmor", _) if name == text => {
                let help = format!("write {name}=PROFILE, or {name}=unconfined");
                self.report.reject(node, problem(format!("`{name}` names no profile")).help(help));
            }
            ("seccomp", "builtin") => container.seccomp = Seccomp::Default,
            ("seccomp", "unconfined") => container.seccomp = Seccomp::Unconfined,
            ("seccomp", path) => match self.report.read(Path::new(path), Some(&node.place)) {
                Ok(Some(profile)) => container.seccomp = Seccomp::Profile(profile.text.clone()),
                Ok(None) => {}
                Err(absent) => self.report.defer(&node.place, absent),
            },
            ("apparmor", profile) => container.apparmor = Some(profile.to_owned()),
            ("systempaths", "unconfined") => container.unmasked = true,
            ("label" | "credentialspec" | "writable-cgroups", _) => {
                add_engine_option(container, "security_opt", text);
            }
            _ => {
                let problem = problem(format!("{text:?} is not a security option"))
                    .help(format!("there are {}", SECURITY_OPTIONS.join(", ")))
                    .suggest(name, SECURITY_OPTIONS);
                return self.report.reject(node, problem);
            }
        }
        if value.trim() == "unconfined" {
            self.warn_of_power(node, &format!("`{text}`"), "loosens the task's confinement");
        }
    }
}

/// The items of a list are kept one to a line.
fn add_engine_option(container: &mut ContainerSpec, key: &str, item: &str) {
    let option = container.engine_options.entry(key.to_owned());
    option.and_modify(|items| items.extend(["\n", item])).or_insert_with(|| item.to_owned());
}
