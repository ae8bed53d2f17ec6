//! Puts in place what a task's container mounts, and says it in dockerd's words.
//!
//! Invariant: a named local volume is the node's own, whichever driver uses it, and secrets are
//! written only to the node's tmpfs.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use muster_docker::ApiVersion;
use muster_model::{
    id::TaskId,
    name::VolumeName,
    spec::{Mount, MountSource, Propagation, TmpfsSource, VolumeSource},
};
use muster_runtime::{Launch, Runtime, create_public_dir, is_docker_socket, write_file};
use serde_json::{Value, json};

use crate::{machine::Outcome, text};

#[derive(Default)]
pub struct Mounts {
    list: Vec<Value>,
    tmpfs: BTreeMap<String, String>,
    /// The node's volumes that are to get what the image has at a path.
    pub to_fill: Vec<(VolumeName, String)>,
}

pub fn live_dir(runtime: &Runtime, id: TaskId) -> PathBuf {
    runtime.run_dir().join(format!("docker/{id}"))
}

/// The node's volumes among the task's mounts.
pub fn volumes(launch: &Launch) -> Outcome<Vec<VolumeName>> {
    let volumes = launch.spec.mounts.iter().filter_map(|mount| match &mount.source {
        MountSource::Volume(source) => own_volume(source),
        MountSource::Bind(_) | MountSource::Tmpfs(_) | MountSource::Image { .. } => None,
    });
    volumes.map(|name| name.parse().map_err(text)).collect()
}

fn own_volume(source: &VolumeSource) -> Option<&str> {
    source.name.as_deref().filter(|_| source.driver() == VolumeSource::LOCAL_DRIVER)
}

/// An older dockerd would pass over what it does not know.
pub fn require(version: ApiVersion, minor: u32, release: u8, what: &str) -> Outcome {
    if version >= ApiVersion::new(1, minor) {
        return Ok(());
    }
    Err(format!("{what} needs Docker {release} or later, and this node's dockerd is older"))
}

impl Mounts {
    /// Blocks.
    pub fn provide(launch: &Launch, runtime: &Runtime, version: ApiVersion) -> Outcome<Self> {
        let mut all = Self::default();
        for mount in &launch.spec.mounts {
            all.add(launch.id, mount, runtime, version)?;
        }
        let dir = live_dir(runtime, launch.id);
        create_public_dir(&dir).map_err(text)?;
        for (index, file) in launch.files.iter().enumerate() {
            let (path, grant) = (dir.join(format!("file-{index}")), &file.grant);
            write_file(&path, file.data.as_bytes(), (grant.uid, grant.gid), grant.mode)
                .map_err(|cause| format!("cannot write {} {}: {cause}", file.kind, grant.source))?;
            all.list.push(bind(&path, &file.target(), true));
        }
        for (name, content) in [("hosts", &launch.hosts), ("resolv.conf", &launch.resolv_conf)] {
            let (path, target) = (dir.join(name), format!("/etc/{name}"));
            write_file(&path, content.as_bytes(), (0, 0), 0o644)
                .map_err(|cause| format!("cannot write the task's {target}: {cause}"))?;
            if all.list.iter().all(|mount| mount["Target"] != target) {
                all.list.push(bind(&path, target.as_ref(), launch.spec.container.read_only));
            }
        }
        Ok(all)
    }

    /// For a `HostConfig`.
    pub fn fields(&self) -> Value {
        json!({"Mounts": self.list, "Tmpfs": self.tmpfs})
    }

    fn add(&mut self, id: TaskId, mount: &Mount, node: &Runtime, version: ApiVersion) -> Outcome {
        let Mount { target, read_only, source } = mount;
        let bind = |path: &Path| bind(path, target.as_ref(), *read_only);
        let told = match source {
            MountSource::Bind(source) if is_docker_socket(&source.path) => {
                bind(&node.docker_socket().map_err(text)?)
            }
            MountSource::Bind(source) => {
                let path = Path::new(&source.path);
                match fs::exists(path) {
                    Ok(false) if source.create => create_public_dir(path).map_err(text)?,
                    _ => {}
                }
                // dockerd picks another default for a path that holds its own files.
                let propagation =
                    Some(source.propagation).filter(|it| *it != Propagation::Rprivate);
                let mut told = bind(path);
                told["BindOptions"] =
                    json!({"Propagation": propagation, "NonRecursive": source.non_recursive});
                told
            }
            MountSource::Volume(source) if let Some(name) = own_volume(source) => {
                if source.subpath.is_some() {
                    return Err(format!(
                        "the docker driver cannot mount a subpath of the local volume {name}"
                    ));
                }
                let name = name.parse().map_err(text)?;
                let path = node.volumes().acquire(id, &name, source).map_err(text)?;
                if !source.no_copy && node.volumes().wants_filling(&name) {
                    self.to_fill.push((name, target.clone()));
                }
                bind(&path)
            }
            MountSource::Volume(source) => {
                if source.subpath.is_some() {
                    require(version, 45, 26, "a volume's subpath")?;
                }
                json!({"Type": "volume", "Source": source.name, "Target": target,
                    "ReadOnly": read_only, "VolumeOptions": {
                        "NoCopy": source.no_copy, "Labels": source.labels, "Subpath": source.subpath,
                        "DriverConfig": {"Name": source.driver(), "Options": source.driver_opts}}})
            }
            MountSource::Image { reference, subpath } => {
                require(version, 48, 28, "mounting an image")?;
                json!({"Type": "image", "Source": reference, "Target": target, "ReadOnly": true,
                    "ImageOptions": {"Subpath": subpath}})
            }
            MountSource::Tmpfs(source) => {
                self.tmpfs.insert(target.clone(), tmpfs_options(source, *read_only));
                return Ok(());
            }
        };
        self.list.push(told);
        Ok(())
    }
}

fn bind(source: &Path, target: &Path, read_only: bool) -> Value {
    let [source, target] = [source, target].map(Path::to_string_lossy);
    json!({"Type": "bind", "Source": source, "Target": target, "ReadOnly": read_only})
}

fn tmpfs_options(tmpfs: &TmpfsSource, read_only: bool) -> String {
    let size = tmpfs.size.filter(|size| size.0 > 0).map(|size| format!("size={}", size.0));
    let mode = tmpfs.mode.map(|mode| format!("mode={mode:o}"));
    let options = [size, mode, read_only.then(|| "ro".to_owned())].into_iter().flatten();
    options.chain(tmpfs.options.clone()).collect::<Vec<_>>().join(",")
}
