//! One service's entry in a stack file, less its `deploy` section.

use std::path::PathBuf;

use muster_model::{Labels, content::ContentKind};
use serde_json::{Map, Value, json};

use super::{Writer, duration, own_labels, plain, settings, survey::attachments};
use crate::{
    built_in::BuiltIn,
    shapes::{self, if_set},
    words::UNCONFINED,
};

const FILE_MODE_DEFAULT: u32 = 0o444;

impl Writer<'_> {
    /// `None` for one that runs no container.
    pub(super) fn service(&mut self, key: &str, spec: &shapes::ServiceSpec) -> Option<Value> {
        let task = &spec.task_template;
        let Some(it) = &task.container_spec else {
            self.warn("it is left out, since it runs an engine plugin");
            return None;
        };
        if spec.name != format!("{}_{key}", self.name) {
            self.warn(format!(
                "it becomes {}_{key}, and answers to {key} on its networks",
                self.name
            ));
        }
        if !["", "default"].contains(&it.isolation.as_str()) {
            self.warn("its isolation is for Windows, and is left out");
        }
        let dns = it.dns_config.clone().unwrap_or_default();
        let resources = task.resources.clone().unwrap_or_default();
        let memory = resources.limits.map_or(0, |limits| limits.memory_bytes);
        let ulimits = it.ulimits.iter();
        let ulimits =
            ulimits.map(|it| (it.name.clone(), json!({"soft": it.soft, "hard": it.hard})));
        let (volumes, tmpfs) = self.mounts(&it.mounts);
        let secrets = it.secrets.iter().map(|it| (&it.secret_id, &it.secret_name, &it.file));
        let configs = it.configs.iter().map(|it| (&it.config_id, &it.config_name, &it.file));
        let networks = self.networks(key, spec);
        let process = json!({
            "image": it.image,
            "entrypoint": it.command,
            "command": it.args,
            "environment": self.environment(&it.env),
            "user": it.user,
            "group_add": it.groups,
            "working_dir": it.dir,
            "tty": it.tty,
            "stdin_open": it.open_stdin,
            "stop_signal": it.stop_signal,
            "stop_grace_period": it.stop_grace_period.map(duration),
            "ulimits": ulimits.collect::<Map<_, _>>(),
            "oom_score_adj": if_set(it.oom_score_adj),
            "healthcheck": it.healthcheck.as_ref().map(health),
            "logging": task.log_driver.as_ref().map(|it| settings(json!({"driver": it.name, "options": it.options}))),
            "deploy": self.deploy(spec),
        });
        let container = json!({
            "hostname": it.hostname,
            "labels": own_labels(&it.labels),
            "init": it.init,
            "read_only": it.read_only,
            "cap_add": it.capability_add,
            "cap_drop": it.capability_drop,
            "sysctls": it.sysctls,
            "security_opt": it.privileges.as_ref().map(|it| self.security_options(key, it)),
            "memswap_limit": resources.swap_bytes.map(|swap| if swap < 0 { -1 } else { swap.saturating_add(memory) }),
            "mem_swappiness": resources.memory_swappiness,
            "volumes": volumes,
            "tmpfs": tmpfs,
            "secrets": self.grants(ContentKind::Secret, secrets),
            "configs": self.grants(ContentKind::Config, configs),
            // Without either key it would be on the stack's default network.
            "network_mode": networks.is_empty().then_some("bridge"),
            "networks": networks,
            "ports": spec.endpoint_spec.iter().flat_map(|it| &it.ports).map(port).collect::<Vec<_>>(),
            "dns": dns.nameservers,
            "dns_search": dns.search,
            "dns_opt": dns.options,
            "extra_hosts": it.hosts.iter().filter_map(|line| self.host(line)).collect::<Vec<_>>(),
        });
        let parts = [process, container].map(settings).into_iter();
        Some(parts.filter_map(|part| part.as_object().cloned()).flatten().collect())
    }

    /// A name alone would take its value from whoever deploys.
    fn environment(&mut self, entries: &[String]) -> Labels {
        let mut variables = Labels::new();
        for entry in entries {
            match entry.split_once('=') {
                Some((name, value)) => drop(variables.insert(name.to_owned(), value.to_owned())),
                None => self.warn(format!("the variable {entry} has no value, and is left out")),
            }
        }
        variables
    }

    fn host(&mut self, line: &str) -> Option<String> {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [address, ref names @ ..] if !names.is_empty() => {
                Some(format!("{}:{address}", names.join(" ")))
            }
            _ => {
                self.warn(format!("the host {line:?} lacks an address or a name, and is left out"));
                None
            }
        }
    }

    fn security_options(&mut self, key: &str, privileges: &shapes::Privileges) -> Vec<String> {
        if privileges.credential_spec.is_some() {
            self.warn("its credential spec is for Windows, and is left out");
        }
        let mut options = Vec::new();
        options.extend(
            (privileges.no_new_privileges == Some(true)).then(|| "no-new-privileges:true".into()),
        );
        let apparmor = privileges.app_armor.as_ref().filter(|it| it.mode == "disabled");
        options.extend(apparmor.map(|_| format!("apparmor={UNCONFINED}")));
        match &privileges.seccomp {
            Some(it) if it.mode == UNCONFINED => options.push(format!("seccomp={UNCONFINED}")),
            Some(it) if it.mode == "custom" => {
                let path = PathBuf::from(format!("seccomp/{}.json", plain(key)));
                options.push(format!("seccomp=./{}", path.display()));
                self.stack.files.insert(path, it.profile.as_bytes().to_vec());
            }
            _ => {}
        }
        if let Some(it) = &privileges.selinux_context {
            let parts =
                [("user", &it.user), ("role", &it.role), ("type", &it.kind), ("level", &it.level)];
            let parts = parts.into_iter().filter(|(_, value)| !value.is_empty());
            options.extend(parts.map(|(part, value)| format!("label={part}:{value}")));
            options.extend(it.disable.then(|| "label=disable".to_owned()));
        }
        options
    }

    fn networks(&mut self, service: &str, spec: &shapes::ServiceSpec) -> Map<String, Value> {
        let mut networks = Map::new();
        for attachment in attachments(spec) {
            let Some(network) = self.survey.network(&attachment.target) else {
                self.warn(format!(
                    "the Swarm has no network {}, so it is left out",
                    attachment.target
                ));
                continue;
            };
            let has_names = BuiltIn::find(&network.name).is_none();
            let aliases = attachment.aliases.iter().filter(|alias| has_names && *alias != service);
            let entry = json!({"aliases": aliases.collect::<Vec<_>>(), "driver_opts": attachment.driver_opts});
            networks.insert(self.network(network), settings(entry));
        }
        networks
    }

    fn grants<'r>(
        &mut self,
        kind: ContentKind,
        references: impl Iterator<Item = (&'r String, &'r String, &'r Option<shapes::FileTarget>)>,
    ) -> Vec<Value> {
        let grants = references.filter_map(|(id, name, file)| {
            let (file, key) = (file.as_ref()?, self.content_by_id(kind, id, name));
            Some(settings(json!({
                "target": (file.name != key).then_some(&file.name),
                "source": key,
                "uid": (file.uid != "0").then_some(&file.uid),
                "gid": (file.gid != "0").then_some(&file.gid),
                "mode": (file.mode != FILE_MODE_DEFAULT).then(|| octal(file.mode)),
            })))
        });
        grants.collect()
    }

    /// For `volumes`, and for `tmpfs`, which alone has a place for mount options.
    fn mounts(&mut self, mounts: &[shapes::Mount]) -> (Vec<Value>, Vec<String>) {
        let (mut volumes, mut short) = (Vec::new(), Vec::new());
        for mount in mounts {
            match mount.tmpfs_options.as_ref().filter(|it| !it.options.is_empty()) {
                None => volumes.push(self.mount(mount)),
                Some(tmpfs) => {
                    let options = (tmpfs.options.iter().map(|parts| parts.join("=")))
                        .chain(if_set(tmpfs.size_bytes).map(|size| format!("size={size}")))
                        .chain(if_set(tmpfs.mode).map(|mode| format!("mode={}", octal(mode))))
                        .chain(mount.read_only.then(|| "ro".to_owned()));
                    short.push(format!(
                        "{}:{}",
                        mount.target,
                        options.collect::<Vec<_>>().join(",")
                    ));
                }
            }
        }
        (volumes, short)
    }

    fn mount(&mut self, mount: &shapes::Mount) -> Value {
        let bind = mount.bind_options.clone().unwrap_or_default();
        let volume = mount.volume_options.clone().unwrap_or_default();
        let tmpfs = mount.tmpfs_options.clone().unwrap_or_default();
        let is_named = mount.kind == "volume" && !mount.source.is_empty();
        if !is_named && volume.driver_config.as_ref().is_some_and(|it| !shapes::is_unset(it)) {
            self.warn(format!(
                "the volume at {} has no name, so its driver is left out",
                mount.target
            ));
        }
        if bind.read_only_non_recursive {
            self.warn(format!("ReadOnlyNonRecursive of the bind at {} is left out", mount.target));
        }
        settings(json!({
            "type": mount.kind,
            "source": if is_named { self.volume(&mount.source, &volume) } else { mount.source.clone() },
            "target": mount.target,
            "read_only": mount.read_only,
            "bind": settings(json!({
                "propagation": bind.propagation,
                "create_host_path": bind.create_mountpoint,
                "recursive": bind.non_recursive.then_some("disabled"),
            })),
            "volume": settings(json!({
                "nocopy": volume.no_copy,
                "subpath": volume.subpath,
                "labels": (!is_named).then_some(&volume.labels),
            })),
            "tmpfs": settings(json!({"size": if_set(tmpfs.size_bytes), "mode": if_set(tmpfs.mode).map(octal)})),
            "image": settings(json!({"subpath": mount.image_options.as_ref().map(|it| &it.subpath)})),
        }))
    }
}

fn octal(mode: u32) -> String {
    format!("0{:03o}", crate::words::file_mode(mode))
}

fn health(check: &shapes::HealthConfig) -> Value {
    settings(json!({
        "test": check.test,
        "interval": if_set(check.interval).map(duration),
        "timeout": if_set(check.timeout).map(duration),
        "start_period": if_set(check.start_period).map(duration),
        "start_interval": if_set(check.start_interval).map(duration),
        "retries": if_set(check.retries),
    }))
}

fn port(port: &shapes::PortConfig) -> Value {
    settings(json!({
        "name": port.name,
        "target": port.target_port,
        "published": if_set(port.published_port),
        "protocol": (port.protocol != "tcp").then_some(&port.protocol),
        "mode": (port.publish_mode != "ingress").then_some(&port.publish_mode),
    }))
}
