//! What gets mounted in a task, and in which order.

use std::path::{Path, PathBuf};

use muster_model::{
    name::VolumeName,
    spec::{BindSource, Driver, MountSource, Propagation, TmpfsSource, VolumeSource},
};
use serde::{Deserialize, Serialize};

use super::Surroundings;
use crate::{
    docker_socket::is_docker_socket,
    error::{Result, RuntimeError},
    launch::Launch,
    volume::volume_name,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attach {
    pub target: PathBuf,
    pub read_only: bool,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Source {
    Bind(BindSource),
    /// A file that the runtime wrote for this task.
    File(PathBuf),
    Volume {
        /// Absent if it is anonymous.
        name: Option<VolumeName>,
        dir: PathBuf,
        /// Whether it is filled from the image when empty.
        fill: bool,
        subpath: Option<String>,
    },
    /// With the options that `mount` takes.
    Tmpfs(Vec<String>),
    Layers {
        layers: Vec<PathBuf>,
        subpath: Option<String>,
    },
}

pub(super) fn of(launch: &Launch, node: &Surroundings<'_>) -> Result<Vec<Attach>> {
    let paths = node.layout.task(launch.id);
    let volume = |index: usize, volume: &VolumeSource| -> Result<Source> {
        let name = volume_name(volume)?;
        let dir = name.as_ref().map_or(paths.anonymous_volume(index), |name| {
            node.layout.volumes().join(name.as_str())
        });
        let fill =
            !volume.no_copy && volume.subpath.is_none() && launch.spec.driver == Driver::Container;
        Ok(Source::Volume { name, dir, fill, subpath: volume.subpath.clone() })
    };

    let mut mounts = Vec::new();
    for (index, mount) in launch.spec.mounts.iter().enumerate() {
        let source = match &mount.source {
            MountSource::Bind(bind) => Source::Bind(with_docker_socket(bind, node.docker_socket)),
            MountSource::Volume(source) => volume(index, source)?,
            MountSource::Tmpfs(tmpfs) => Source::Tmpfs(tmpfs_options(tmpfs)),
            MountSource::Image { reference, subpath } => {
                let image = launch.mounted_images.get(reference);
                let image = image.ok_or_else(|| {
                    RuntimeError::Invalid(format!("image {reference} was not pulled"))
                })?;
                Source::Layers { layers: image.layers.clone(), subpath: subpath.clone() }
            }
        };
        mounts.push(Attach {
            target: PathBuf::from(&mount.target),
            read_only: mount.read_only,
            source,
        });
    }
    for (index, file) in launch.files.iter().enumerate() {
        let source = Source::File(paths.granted_file(index));
        mounts.push(Attach { target: file.target(), read_only: true, source });
    }

    // What follows gives way to anything that the spec puts in the same place.
    let mut defaults = Vec::new();
    if let Some(image) = launch.image.as_ref().filter(|_| launch.spec.driver == Driver::Container) {
        for (index, target) in (launch.spec.mounts.len()..).zip(&image.config.volumes) {
            let source = volume(index, &VolumeSource::default())?;
            defaults.push(Attach { target: Path::new("/").join(target), read_only: false, source });
        }
        for name in ["hostname", "hosts", "resolv.conf"] {
            let source = Source::File(paths.live.join(name));
            defaults.push(Attach {
                target: Path::new("/etc").join(name),
                read_only: launch.spec.container.read_only,
                source,
            });
        }
    }
    for default in defaults {
        if default.target != Path::new("/")
            && mounts.iter().all(|mount| mount.target != default.target)
        {
            mounts.push(default);
        }
    }
    mounts.sort_by_key(|mount| mount.target.components().count());
    Ok(mounts)
}

fn with_docker_socket(bind: &BindSource, socket: &Path) -> BindSource {
    if !is_docker_socket(&bind.path) {
        return bind.clone();
    }
    BindSource {
        path: socket.to_string_lossy().into_owned(),
        propagation: Propagation::Rprivate,
        create: false,
        non_recursive: false,
    }
}

/// Later options override earlier ones, so Docker's defaults come first.
fn tmpfs_options(tmpfs: &TmpfsSource) -> Vec<String> {
    let size = tmpfs.size.filter(|size| size.0 > 0).map(|size| format!("size={}", size.0));
    let mode = tmpfs.mode.map(|mode| format!("mode={mode:o}"));
    ["noexec", "nosuid", "nodev"]
        .map(String::from)
        .into_iter()
        .chain(size)
        .chain(mode)
        .chain(tmpfs.options.clone())
        .collect()
}
