//! A pod's container launchables, as the container driver takes them.
//!
//! Invariant: a container can do no more than `run_as` could outside it. It runs as that user,
//! gains no privilege, and mounts nothing that the user could not reach.

use std::path::{Path, PathBuf};

use muster_model::{
    image::PullPolicy,
    name::LaunchableId,
    pod::{DockerLaunchable, LaunchableKind, Pod},
    spec::{Capability, Driver, ImageSpec, Mount, MountSource, TmpfsSource},
};
use serde::Deserialize;

use crate::{
    error::{PodError, Result},
    home::Home,
    layout::Variables,
    part::{self, Part},
};

/// Room for a long seccomp profile.
const BUNDLE_BYTES_MAX: u64 = 1 << 20;

/// The parts of a bundle's `config.json` that count.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Bundle {
    root: BundleRoot,
    process: BundleProcess,
    mounts: Vec<BundleMount>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BundleRoot {
    path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BundleProcess {
    args: Vec<String>,
    env: Vec<String>,
    cwd: Option<String>,
    user: BundleUser,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BundleUser {
    uid: u32,
    gid: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BundleMount {
    destination: PathBuf,
    r#type: String,
    source: PathBuf,
    options: Vec<String>,
}

/// The images of the pod's `docker` launchables.
pub fn images(pod: &Pod) -> Vec<ImageSpec> {
    let images = pod.manifest.launchables.values().filter_map(|it| match &it.kind {
        LaunchableKind::Docker(docker) => Some(ImageSpec::from(docker.image.clone())),
        LaunchableKind::Hoist(_) | LaunchableKind::Opencontainer(_) => None,
    });
    images.map(|image| ImageSpec { pull: PullPolicy::Missing, ..image }).collect()
}

/// In the node's network, with a read-only root and the pod's home at its usual path.
fn confined(home: &Home, env: Variables) -> Part {
    let (mut part, user) = (Part::plain(Path::new(""), env), home.user());
    let spec = &mut part.spec;
    (spec.driver, spec.process.command) = (Driver::Container, None);
    spec.process.user = Some(format!("{}:{}", user.uid, user.gid));
    (spec.container.read_only, spec.container.no_new_privileges) = (true, true);
    spec.container.cap_drop.extend((user.uid != 0).then_some(Capability::ALL));
    spec.mounts.push(part::bind(&home.path(), &home.path(), false));
    part
}

pub fn of_image(home: &Home, docker: &DockerLaunchable, env: Variables) -> Part {
    let mut part = confined(home, env);
    part.spec.image = Some(docker.image.clone().into());
    part.spec.process.entrypoint = Some(docker.entrypoint.clone()).filter(|it| !it.is_empty());
    part
}

/// Blocks.
pub fn of_bundle(home: &Home, id: &LaunchableId, env: Variables) -> Result<Part> {
    let user = home.user();
    let name = home.installs.get(id).ok_or(PodError::NotInstalled)?;
    let folder = home.installs_folder(id)?.child(name)?;
    let text = folder.read("config.json", user, BUNDLE_BYTES_MAX);
    let text = text.ok_or_else(|| PodError::of(id, "its archive has no config.json"))?;
    let Bundle { root, process, mounts } = serde_json::from_str(&text)
        .map_err(|cause| PodError::of(id, format!("its config.json is not valid: {cause}")))?;
    let BundleUser { uid, gid } = process.user;
    if (uid, gid) != (user.uid, user.gid) {
        let (run_as, own) = (&home.pod.manifest.run_as, format!("{}:{}", user.uid, user.gid));
        let cause = format!("its config.json asks for the user {uid}:{gid}, and {run_as} is {own}");
        return Err(PodError::of(id, cause));
    }
    if Path::new(&root.path).file_name() != Some(root.path.as_ref()) {
        return Err(PodError::of(id, "root.path in its config.json must name a folder beside it"));
    }

    let own = process.env.iter().filter_map(|pair| pair.split_once('='));
    let own = own.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let mut part = confined(home, env.into_iter().chain(own).collect());
    part.rootfs = Some(folder.child(&root.path)?.path);
    (part.spec.process.command, part.spec.process.working_dir) = (Some(process.args), process.cwd);
    for mount in mounts {
        let mount =
            translate(home, &folder.path, mount).map_err(|cause| PodError::of(id, cause))?;
        part.spec.mounts.extend(mount);
    }
    Ok(part)
}

/// `None` for what every container has already.
fn translate(home: &Home, bundle: &Path, mount: BundleMount) -> Result<Option<Mount>, String> {
    let has = |option: &str| mount.options.iter().any(|it| it == option);
    let (target, read_only) = (Path::new("/").join(&mount.destination), has("ro"));
    if ["/proc", "/sys", "/dev"].iter().any(|own| target.starts_with(own)) {
        return Ok(None);
    }
    let shown = target.display();
    if mount.r#type == "bind" || has("bind") || has("rbind") {
        let named = bundle.join(&mount.source);
        let source = named.canonicalize();
        let source =
            source.map_err(|cause| format!("cannot mount {}: {cause}", named.display()))?;
        let is_open =
            source.starts_with(home.path()) || part::barrier(&source, home.user()).is_none();
        if !is_open || muster_runtime::is_docker_socket(&source.to_string_lossy()) {
            return Err(format!("its user may not mount {}", source.display()));
        }
        return Ok(Some(part::bind(&source, &target, read_only)));
    }
    if mount.r#type != "tmpfs" {
        return Err(format!("{shown} is of type {:?}; use bind or tmpfs", mount.r#type));
    }
    let kept = mount.options.iter().filter(|it| it.contains('=') || *it == "exec");
    let tmpfs = TmpfsSource { options: kept.cloned().collect(), ..TmpfsSource::default() };
    Ok(Some(Mount { target: shown.to_string(), read_only, source: MountSource::Tmpfs(tmpfs) }))
}
