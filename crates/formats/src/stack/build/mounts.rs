//! A service's volumes, binds and tmpfs mounts.
//!
//! Invariant: storage that Muster cannot provide is refused, never replaced by other storage.

use std::collections::BTreeSet;

use muster_model::spec::{BindSource, Mount, MountSource, Propagation, TmpfsSource, VolumeSource};

use super::Builder;
use crate::{report::problem, stack::short::identity, tree::Node};

const FIELD: &str = "task.mounts";

/// Where `use_api_socket` puts the API, which the node maps to its own socket.
const API_SOCKET: &str = "/var/run/docker.sock";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Bind,
    Volume,
    Tmpfs,
    Image,
    Cluster,
    Pipe,
}

const KINDS: [(&str, Kind); 6] = [
    ("bind", Kind::Bind),
    ("volume", Kind::Volume),
    ("tmpfs", Kind::Tmpfs),
    ("image", Kind::Image),
    ("cluster", Kind::Cluster),
    ("npipe", Kind::Pipe),
];

impl<'a> Builder<'a> {
    pub(super) fn mounts(&self, service: &'a Node) -> Vec<Mount> {
        let mut mounts = self.list(FIELD, service.items("volumes"), |node| self.mount(node));
        mounts.extend(self.list(FIELD, service.items("tmpfs"), |node| self.short_tmpfs(node)));
        mounts.extend(self.list(FIELD, service.get("use_api_socket"), |node| {
            node.flag("").then(|| {
                self.warn_of_power(node, "`use_api_socket`", "gives full power over the cluster");
                let source = BindSource { path: API_SOCKET.to_owned(), ..BindSource::default() };
                let source = MountSource::Bind(source);
                Mount { target: API_SOCKET.to_owned(), read_only: false, source }
            })
        }));
        mounts.extend(self.borrowed_mounts(service));
        mounts
    }

    /// What `volumes_from` brings, directly or through others, where the service has nothing itself.
    fn borrowed_mounts(&self, service: &'a Node) -> Vec<Mount> {
        let mut targets: BTreeSet<_> = service.items("volumes").map(identity::target).collect();
        targets.extend(service.items("tmpfs").map(identity::tmpfs));
        let mut waiting: Vec<_> = service.texts("volumes_from").map(|from| (from, false)).collect();
        let (mut visited, mut mounts) = (BTreeSet::new(), Vec::new());
        while let Some(((node, text), inherits_read_only)) = waiting.pop() {
            if self.refuse_sharing("volumes_from", node) {
                continue;
            }
            let (key, access) = text.split_once(':').unwrap_or((text, "rw"));
            let access =
                self.report.choice(Some(&node.with(access)), &[("ro", true), ("rw", false)]);
            let read_only = inherits_read_only || access == Some(true);
            let Some(lender) = self.sibling(key, node).filter(|_| visited.insert(key)) else {
                continue;
            };
            if !self.report.spend(lender.bytes(), &node.place) {
                break;
            }
            waiting.extend(lender.texts("volumes_from").map(|from| (from, read_only)));
            let lent = lender.items("volumes").filter(|it| targets.insert(identity::target(it)));
            mounts.extend(self.list(FIELD, lent, |lent| {
                let mount = self.mount(lent)?;
                if lent.text("source").is_none() {
                    let message =
                        format!("{} of `{key}` has no name, so it is not shared", mount.target);
                    self.report.warn(&node.place, problem(message).help("make it a named volume"));
                }
                Some(Mount { read_only: read_only || mount.read_only, ..mount })
            }));
        }
        mounts
    }

    fn mount(&self, node: &'a Node) -> Option<Mount> {
        let kind = self.report.choice(node.at("type"), &KINDS)?;
        for (key, _) in KINDS.into_iter().filter(|(_, other)| *other != kind) {
            self.none_has_effect(node, &[key], &format!("this mount's type is not `{key}`"));
        }
        let source = match kind {
            Kind::Bind => MountSource::Bind(self.bind(node)),
            Kind::Volume => MountSource::Volume(self.volume(node)?),
            Kind::Tmpfs => {
                self.none_has_effect(node, &["source"], "a tmpfs starts empty");
                MountSource::Tmpfs(TmpfsSource {
                    size: self
                        .report
                        .number(node.at("tmpfs.size"))
                        .map(muster_model::quantity::Bytes),
                    mode: self.report.number(node.at("tmpfs.mode")),
                    ..TmpfsSource::default()
                })
            }
            Kind::Image => {
                let missing = node.with("");
                let reference = self.report.parse(Some(node.get("source").unwrap_or(&missing)))?;
                MountSource::Image { reference, subpath: node.string("image.subpath") }
            }
            Kind::Cluster => {
                let problem = problem("Muster has no CSI volumes")
                    .help("use a volume with `driver_opts`, such as NFS");
                self.report.defer(&node.place, problem);
                return None;
            }
            Kind::Pipe => {
                self.no_effect("npipe", node, "named pipes exist on Windows only");
                return None;
            }
        };
        let target = node.get("target")?.as_text()?.to_owned();
        Some(Mount { target, read_only: node.flag("read_only") || kind == Kind::Image, source })
    }

    fn bind(&self, node: &Node) -> BindSource {
        let propagations = [
            ("rprivate", Propagation::Rprivate),
            ("private", Propagation::Private),
            ("rshared", Propagation::Rshared),
            ("shared", Propagation::Shared),
            ("rslave", Propagation::Rslave),
            ("slave", Propagation::Slave),
        ];
        let recursion =
            [("enabled", true), ("disabled", false), ("readonly", true), ("writable", true)];
        if node.text("bind.recursive") == Some("writable") {
            self.none_has_effect(
                node,
                &["bind.recursive"],
                "mounts below a bind are as writable as it",
            );
        }
        BindSource {
            path: node.string("source").unwrap_or_default(),
            propagation: self
                .report
                .choice(node.at("bind.propagation"), &propagations)
                .unwrap_or_default(),
            create: node.flag("short") || node.flag("bind.create_host_path"),
            non_recursive: self.report.choice(node.at("bind.recursive"), &recursion) == Some(false),
        }
    }

    fn volume(&self, node: &'a Node) -> Option<VolumeSource> {
        let mut volume = VolumeSource {
            labels: node.pairs("volume.labels"),
            no_copy: node.flag("volume.nocopy"),
            subpath: node.string("volume.subpath"),
            ..VolumeSource::default()
        };
        let Some((source, key)) = node.filled("source") else { return Some(volume) };
        let definition = self.definition("volumes", key, source)?;
        volume.name = Some(self.full_name(key, definition));
        volume.driver =
            definition.string("driver").filter(|name| name != VolumeSource::LOCAL_DRIVER);
        if definition.flag("external") {
            self.none_has_effect(definition, &["driver_opts", "labels"], "the volume is external");
            // Only the local driver can be asked whether a volume exists.
            volume.external = volume.driver.is_none();
        } else {
            volume.driver_opts = definition.pairs("driver_opts");
            volume.labels.extend(self.labels(definition, "labels"));
        }
        Some(volume)
    }

    /// `PATH[:OPTION,…]`.
    fn short_tmpfs(&self, node: &Node) -> Option<Mount> {
        let text = node.as_text()?;
        let (target, options) = text.split_once(':').unwrap_or((text, ""));
        let mut tmpfs = TmpfsSource { compose_only: true, ..TmpfsSource::default() };
        let mut read_only = false;
        for option in options.split(',').map(str::trim).filter(|option| !option.is_empty()) {
            match option.split_once('=').unwrap_or((option, "")) {
                ("ro" | "rw", "") => read_only = option == "ro",
                ("size", size) if !size.ends_with('%') => {
                    tmpfs.size = self.report.parse(Some(&node.with(size)));
                }
                ("mode", mode) => match u32::from_str_radix(mode, 8) {
                    Ok(mode) => tmpfs.mode = Some(mode),
                    Err(_) => {
                        self.report.reject(node, format!("{mode:?} is not an octal file mode"))
                    }
                },
                _ => tmpfs.options.push(option.to_owned()),
            }
        }
        Some(Mount { target: target.to_owned(), read_only, source: MountSource::Tmpfs(tmpfs) })
    }
}
