//! A stack file's top-level networks, volumes, secrets and configs.
//!
//! Invariant: each keeps the name that it has in Swarm. What belongs to no stack is defined by
//! every stack that uses it, so that they can move in any order.

use std::path::PathBuf;

use ipnet::Ipv4Net;
use muster_model::{content::ContentKind, spec::VolumeSource};
use serde_json::{Value, json};

use super::{Writer, own_labels, owner, plain, settings};
use crate::{built_in::BuiltIn, shapes, words::OVERLAY};

/// Swarm adds it to a network's options.
const VXLAN_IDS: &str = "com.docker.network.driver.overlay.vxlanid_list";

impl Writer<'_> {
    /// Gives the key under which the section has it.
    fn define(&mut self, section: &'static str, name: &str, definition: Value) -> String {
        let stem = plain(self.key(name));
        let (stack, all) = (self.name, self.sections.entry(section).or_default());
        let mut number = 1;
        loop {
            let key = if number == 1 { stem.clone() } else { format!("{stem}-{number}") };
            let mut definition = settings(definition.clone());
            let is_external = definition.get("external").is_some();
            if name != if is_external { key.clone() } else { format!("{stack}_{key}") } {
                definition["name"] = json!(name);
            }
            if *all.entry(&key).or_insert_with(|| definition.clone()) == definition {
                return key;
            }
            number += 1;
        }
    }

    pub(super) fn network(&mut self, network: &shapes::Network) -> String {
        let labels = network.labels.clone().unwrap_or_default();
        let other = owner(&labels).filter(|stack| {
            stack != self.name
                && self
                    .survey
                    .users(network)
                    .any(|spec| owner(&spec.labels).as_ref() == Some(stack))
        });
        if other.is_some() || BuiltIn::find(&network.name).is_some_and(|it| it != BuiltIn::Ingress)
        {
            self.stack.needs.extend(other);
            return self.define("networks", &network.name, json!({"external": true}));
        }
        let (name, origin) = (&network.name, &network.config_from.network);
        if !origin.is_empty() {
            self.warn(format!("the settings that network {name} takes from {origin} are left out"));
        }
        if !["", "default"].contains(&network.ipam.driver.as_str()) {
            self.warn(format!("the IPAM driver of network {name} is left out"));
        }
        let mut options = network.options.clone();
        options.remove(VXLAN_IDS);
        let subnets = network.ipam.config.iter().filter(|it| self.was_asked_for(network, it));
        let subnets = subnets.map(|it| {
            settings(json!({
                "subnet": it.subnet,
                "gateway": (!has_first_gateway(it)).then_some(&it.gateway),
                "ip_range": it.ip_range,
                "aux_addresses": it.auxiliary_addresses,
            }))
        });
        let definition = json!({
            "driver": (network.driver != OVERLAY).then_some(&network.driver),
            "driver_opts": options,
            "attachable": network.attachable,
            "internal": network.internal,
            "enable_ipv6": network.enable_ipv6,
            "labels": own_labels(&labels),
            "ipam": settings(json!({"config": subnets.collect::<Vec<_>>()})),
        });
        self.define("networks", &network.name, definition)
    }

    /// A subnet that Swarm picked is left for Muster to pick. With no task to tell, one counts as
    /// picked if it could have been.
    fn was_asked_for(&self, network: &shapes::Network, config: &shapes::IpamConfig) -> bool {
        let attachments = self.survey.tasks.iter().flat_map(|task| &task.networks_attachments);
        if let Some(seen) = attachments.map(|it| &it.network).find(|it| it.id == network.id) {
            return seen.spec.ipam_options.as_ref().is_some_and(|ipam| !ipam.configs.is_empty());
        }
        let cluster = &self.survey.cluster;
        let is_picked = |subnet: Ipv4Net| {
            let mut pools =
                cluster.default_addr_pool.iter().filter_map(|it| it.parse::<Ipv4Net>().ok());
            u32::from(subnet.prefix_len()) == cluster.subnet_size
                && pools.any(|pool| pool.contains(&subnet))
        };
        !(config.subnet.parse().is_ok_and(is_picked)
            && has_first_gateway(config)
            && config.ip_range.is_empty())
    }

    pub(super) fn volume(&mut self, name: &str, options: &shapes::VolumeOptions) -> String {
        let driver = options.driver_config.clone().unwrap_or_default();
        let is_local = ["", VolumeSource::LOCAL_DRIVER].contains(&driver.name.as_str());
        if is_local && driver.options.is_empty() {
            self.stack.volumes.insert(name.to_owned());
        }
        let definition = json!({
            "driver": (!is_local).then_some(&driver.name),
            "driver_opts": driver.options,
            "labels": own_labels(&options.labels),
        });
        self.define("volumes", name, definition)
    }

    pub(super) fn content(&mut self, kind: ContentKind, content: &shapes::Content) -> String {
        let (spec, section) = (&content.spec, section(kind));
        let stack = owner(&spec.labels);
        let other = stack.clone().filter(|stack| stack != self.name);
        if spec.driver.is_some() {
            let warning =
                format!("secret {}: Muster has no secret drivers; supply its data", spec.name);
            if !self.stack.warnings.contains(&warning) {
                self.stack.warnings.push(warning);
            }
        }
        let is_loose_secret =
            kind == ContentKind::Secret && stack.is_none() && spec.templating.is_none();
        if other.is_some() || is_loose_secret {
            self.stack.secrets.extend(is_loose_secret.then(|| (spec.name.clone(), None)));
            self.stack.needs.extend(other);
            return self.define(section, &spec.name, json!({"external": true}));
        }
        let path = PathBuf::from(section).join(plain(&spec.name));
        let definition = json!({
            "file": format!("./{}", path.display()),
            "labels": own_labels(&spec.labels),
            "template_driver": spec.templating.as_ref().map(|driver| &driver.name),
        });
        match kind {
            ContentKind::Secret => drop(self.stack.secrets.insert(spec.name.clone(), Some(path))),
            ContentKind::Config => {
                drop(self.stack.files.insert(path, spec.data.as_bytes().to_vec()))
            }
        }
        self.define(section, &spec.name, definition)
    }

    /// One that was removed while the Swarm was being read is left to the cluster.
    pub(super) fn content_by_id(&mut self, kind: ContentKind, id: &str, name: &str) -> String {
        let all = match kind {
            ContentKind::Secret => &self.survey.secrets,
            ContentKind::Config => &self.survey.configs,
        };
        if let Some(content) = all.iter().find(|content| content.id == id) {
            return self.content(kind, content);
        }
        self.warn(format!("the Swarm no longer has {kind} {name}; create it before deploying"));
        self.define(section(kind), name, json!({"external": true}))
    }
}

fn section(kind: ContentKind) -> &'static str {
    match kind {
        ContentKind::Secret => "secrets",
        ContentKind::Config => "configs",
    }
}

fn has_first_gateway(config: &shapes::IpamConfig) -> bool {
    let first = config.subnet.parse::<Ipv4Net>().ok().and_then(|subnet| subnet.hosts().next());
    config.gateway.is_empty() || config.gateway.parse().ok() == first
}
