//! Puts in place on the node what a task needs before its shim starts, and takes it away after.
//!
//! Every step can be repeated, so a start or a release that was cut short is simply done again.

use std::{
    fs::{self, File, Metadata},
    io::{self, Write},
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use muster_model::{
    id::TaskId,
    spec::{ContainerSpec, DeviceAccess, MountSource},
};

use crate::{
    blueprint::{Blueprint, DeviceNode, Source, Surroundings, device_rules},
    cgroup::{self, Setting, Subtree},
    error::{Doing, Result, RuntimeError},
    host::{self, KernelVersion},
    launch::Launch,
    layout::{Layout, absent_is_none, create_public_dir, remove_tree},
    volume::{self, Volumes},
};

pub(crate) struct Provisioner {
    pub layout: Layout,
    pub cgroups: Subtree,
    pub volumes: Volumes,
    pub docker_socket: PathBuf,
}

impl Provisioner {
    /// Everything that can fail for want of something on this node, without yet starting anything.
    pub fn prepare(&self, launch: &Launch) -> Result<(Blueprint, Vec<Setting>)> {
        let spec = &launch.spec;
        let disks = spec.resources.limits.io.devices.iter().map(|(path, limits)| {
            let disk = device_node(Path::new(path), path.clone(), DeviceAccess::ALL)?;
            Ok((format!("{}:{}", disk.major, disk.minor), limits))
        });
        let settings = cgroup::settings(
            self.cgroups.version,
            &spec.resources,
            &disks.collect::<Result<Vec<_>>>()?,
        );
        let node = Surroundings {
            layout: &self.layout,
            docker_socket: &self.docker_socket,
            capabilities: host::held_capabilities()?,
            kernel: KernelVersion::running(),
            devices: device_nodes(&spec.container)?,
            cgroup: self.cgroups.task(launch.id, &launch.within, &settings),
        };
        let blueprint = Blueprint::draw(launch, node)?;

        let paths = self.layout.task(launch.id);
        [&paths.kept, &paths.root(), &paths.empty()]
            .into_iter()
            .try_for_each(|dir| create_public_dir(dir))?;
        for mount in &spec.mounts {
            let MountSource::Volume(source) = &mount.source else { continue };
            volume::volume_name(source)?
                .iter()
                .try_for_each(|name| self.volumes.acquire(launch.id, name, source).map(drop))?;
        }
        for mount in &blueprint.mounts {
            match &mount.source {
                Source::Bind(bind) if Path::new(&bind.path).exists() => {}
                Source::Bind(bind) if bind.create => create_public_dir(Path::new(&bind.path))?,
                Source::Bind(bind) => {
                    return Err(RuntimeError::NoBindSource(bind.path.clone().into()));
                }
                Source::Volume { name: None, dir, .. } => drop(volume::create_data_dir(dir)?),
                Source::Volume { .. }
                | Source::File(_)
                | Source::Tmpfs(_)
                | Source::Layers { .. } => {}
            }
        }
        Ok((blueprint, settings))
    }

    /// Prepares the task, then gives it its files, its cgroup and a fresh writable layer.
    pub fn furnish(&self, launch: &Launch) -> Result<()> {
        let (blueprint, settings) = self.prepare(launch)?;
        let paths = self.layout.task(launch.id);
        for (index, file) in launch.files.iter().enumerate() {
            let grant = &file.grant;
            write_file(
                &paths.granted_file(index),
                file.data.as_bytes(),
                (grant.uid, grant.gid),
                grant.mode,
            )
            .doing_with(|| format!("write {} {}", file.kind, grant.source))?;
        }
        if let Some(container) = &blueprint.container {
            let hostname = format!("{}\n", container.hostname);
            for (name, text) in [
                ("hostname", &hostname),
                ("hosts", &launch.hosts),
                ("resolv.conf", &launch.resolv_conf),
            ] {
                write_file(&paths.live.join(name), text.as_bytes(), (0, 0), 0o644)
                    .doing_with(|| format!("write the task's /etc/{name}"))?;
            }
            [paths.upper(), paths.work()]
                .iter()
                .try_for_each(|dir| remove_tree(dir).and_then(|()| create_public_dir(dir)))?;
            host::uncover_etc(&container.layers, &paths.upper()).doing("set up the task's /etc")?;
        }
        let devices = blueprint.container.as_ref().map(|container| container.devices.as_slice());
        let rules = devices.and_then(|nodes| device_rules(&launch.spec.container, nodes));
        self.cgroups.enclose(&launch.within)?;
        blueprint.cgroup.create(&settings, rules.as_deref())?;
        // Had they been swept away in between, that would have made them anew without their limits.
        self.cgroups.enclose(&launch.within)?;
        blueprint.save(&paths)
    }

    /// Kills whatever is left of a task, and removes its cgroups.
    pub fn remove_cgroups(&self, id: TaskId) -> Result<()> {
        match Blueprint::load(&self.layout.task(id)) {
            Ok(Blueprint { cgroup, .. }) if cgroup.depth > 0 => cgroup.remove(),
            _ => self.cgroups.remove_task(id),
        }
    }

    /// Frees all but the task's logs, records and anonymous volumes.
    pub fn release(&self, id: TaskId) -> Result<()> {
        let paths = self.layout.task(id);
        self.remove_cgroups(id)?;
        self.volumes.release(id)?;
        [&paths.live, &paths.upper(), &paths.work()]
            .into_iter()
            .try_for_each(|dir| remove_tree(dir))
    }
}

pub fn write_file(path: &Path, bytes: &[u8], (uid, gid): (u32, u32), mode: u32) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    std::os::unix::fs::fchown(&file, Some(uid), Some(gid))?;
    file.set_permissions(fs::Permissions::from_mode(mode & 0o777))
}

fn device_nodes(spec: &ContainerSpec) -> Result<Vec<DeviceNode>> {
    let mut nodes = Vec::new();
    for device in &spec.devices {
        let source = Path::new(&device.source);
        if source.is_dir() {
            collect_devices(source, Path::new(&device.target), device.access, &mut nodes)
                .doing_with(|| format!("list {}", device.source))?;
        } else {
            nodes.push(device_node(source, device.target.clone(), device.access)?);
        }
    }
    if spec.privileged {
        collect_devices(Path::new("/dev"), Path::new("/dev"), DeviceAccess::ALL, &mut nodes)
            .doing("list /dev")?;
    }
    // The sort keeps the order of equals, so a listed device wins over the host's of the same name.
    nodes.sort_by(|a, b| a.path.cmp(&b.path));
    nodes.dedup_by(|later, earlier| later.path == earlier.path);
    Ok(nodes)
}

fn device_node(source: &Path, path: String, access: DeviceAccess) -> Result<DeviceNode> {
    let name = source.display();
    let status = absent_is_none(fs::metadata(source)).doing_with(|| format!("examine {name}"))?;
    let status = status.ok_or_else(|| RuntimeError::NoDevice(name.to_string()))?;
    describe_device(&status, path, access)
        .ok_or_else(|| RuntimeError::Invalid(format!("{name} is not a device")))
}

fn describe_device(status: &Metadata, path: String, access: DeviceAccess) -> Option<DeviceNode> {
    let block = status.file_type().is_block_device();
    (block || status.file_type().is_char_device()).then(|| DeviceNode {
        path,
        block,
        major: rustix::fs::major(status.rdev()),
        minor: rustix::fs::minor(status.rdev()),
        mode: status.mode() & 0o777,
        uid: status.uid(),
        gid: status.gid(),
        access,
    })
}

fn collect_devices(
    source: &Path,
    target: &Path,
    access: DeviceAccess,
    nodes: &mut Vec<DeviceNode>,
) -> io::Result<()> {
    /// Of these, each container has its own.
    const OWN: [&str; 5] = ["/dev/console", "/dev/mqueue", "/dev/ptmx", "/dev/pts", "/dev/shm"];
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        let target = target.join(entry.file_name());
        match absent_is_none(entry.metadata())?
            .filter(|_| !OWN.map(Path::new).contains(&target.as_path()))
        {
            Some(status) if status.is_dir() => {
                collect_devices(&entry.path(), &target, access, nodes)?
            }
            Some(status) => nodes.extend(describe_device(
                &status,
                target.to_string_lossy().into_owned(),
                access,
            )),
            None => {}
        }
    }
    Ok(())
}
