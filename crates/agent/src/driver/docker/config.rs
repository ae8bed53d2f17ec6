//! A task as dockerd is told of it.
//!
//! Invariant: it does no I/O, holds no secret, and leaves checks and restarts to the agent.

use muster_docker::show;
use muster_image::ImageConfig;
use muster_model::{
    Labels,
    id::NodeId,
    spec::{
        ContainerSpec, DeviceIoLimits, Limits, Namespace, ProcessSpec, Seccomp, Swap, TaskSpec,
    },
};
use muster_runtime::Launch;
use serde_json::{Value, json};

use super::{TASK_LABEL, engine_options};
use crate::{launch::Order, machine::Outcome};

pub fn name(Order { task, revision, .. }: Order, node: NodeId) -> String {
    show::task_name(&revision.spec, task.slot, Some(node), task.id)
}

pub fn labels(Order { task, revision, .. }: Order, node: NodeId) -> Labels {
    let mut labels = show::container_labels(task.id, Some((node, task, &revision.spec)));
    labels.insert(TASK_LABEL.to_owned(), task.id.to_string());
    labels
}

/// All but its labels, its mounts and its network.
pub fn of(launch: &Launch, image: &ImageConfig) -> Outcome<Value> {
    let spec = &launch.spec;
    let process = &spec.process;
    let counts = spec.resources.reservations.generic.iter();
    let counts = counts.map(|(kind, n)| format!("DOCKER_RESOURCE_{}={n}", kind.to_uppercase()));
    let env = process.env.iter().map(|(name, value)| format!("{name}={value}"));
    let working_dir = process.working_dir.as_deref().filter(|dir| !dir.is_empty());
    let mut host = confinement(&spec.container);
    merge(&mut host, limits(&spec.resources.limits));
    merge(&mut host, surroundings(spec));
    engine_options::apply(&spec.container.engine_options, &mut host)?;
    Ok(json!({
        "Image": spec.image.as_ref().map(super::image::reference),
        "Entrypoint": entrypoint(process, image),
        "Cmd": process.command,
        "Env": env.chain(counts).collect::<Vec<_>>(),
        "User": process.user,
        "WorkingDir": working_dir.map(|dir| format!("/{}", dir.trim_start_matches('/'))),
        "Tty": process.tty,
        "OpenStdin": process.stdin_open,
        // For when dockerd itself stops.
        "StopSignal": process.stop_signal.map(|signal| signal.number().to_string()),
        "StopTimeout": process.grace().nanos().div_ceil(1_000_000_000),
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": host,
    }))
}

/// To dockerd an empty list is one that is not given, and `[""]` is an empty entrypoint.
fn entrypoint(process: &ProcessSpec, image: &ImageConfig) -> Option<Vec<String>> {
    let drops_command = process.command.as_ref().is_some_and(Vec::is_empty);
    let words = process.entrypoint.as_ref().or(drops_command.then_some(&image.entrypoint))?;
    Some(if words.is_empty() { vec![String::new()] } else { words.clone() })
}

fn confinement(spec: &ContainerSpec) -> Value {
    let seccomp = match &spec.seccomp {
        Seccomp::Default => None,
        Seccomp::Unconfined => Some("seccomp=unconfined".to_owned()),
        Seccomp::Profile(profile) => Some(format!("seccomp={profile}")),
    };
    let apparmor = spec.apparmor.as_ref().map(|profile| format!("apparmor={profile}"));
    let privileges = spec.no_new_privileges.then(|| "no-new-privileges".to_owned());
    let devices = spec.devices.iter().map(|it| {
        json!({"PathOnHost": it.source, "PathInContainer": it.target, "CgroupPermissions": it.access})
    });
    let shared = |namespace| spec.host_namespaces.contains(&namespace).then_some("host");
    let masks = spec.unmasked.then(|| json!([]));
    json!({
        "Init": spec.init.then_some(true),
        "ReadonlyRootfs": spec.read_only,
        "Privileged": spec.privileged,
        "CapAdd": spec.cap_add,
        "CapDrop": spec.cap_drop,
        "SecurityOpt": Vec::from_iter([seccomp, apparmor, privileges].into_iter().flatten()),
        "MaskedPaths": masks,
        "ReadonlyPaths": masks,
        "Devices": devices.collect::<Vec<_>>(),
        "DeviceCgroupRules": spec.device_rules,
        "Sysctls": spec.sysctls,
        "ShmSize": spec.shm_size.map(|size| size.0),
        "Annotations": spec.annotations,
        "PidMode": shared(Namespace::Pid),
        "IpcMode": shared(Namespace::Ipc),
        "UTSMode": shared(Namespace::Uts),
        "CgroupnsMode": shared(Namespace::Cgroup).unwrap_or("private"),
    })
}

fn limits(limits: &Limits) -> Value {
    let memory = limits.memory.map(|bytes| bytes.0);
    let swap = limits.swap.zip(memory).map(|(swap, memory)| match swap {
        Swap::Unlimited => json!(-1),
        Swap::UpTo(swap) => json!(memory.saturating_add(swap.0)),
    });
    // dockerd takes a period only with a quota.
    let cpus = limits.cpus.map(|cpus| cpus.0);
    let quota = cpus.zip(limits.cpu_period).map(|(cpus, period)| {
        u64::try_from(u128::from(cpus) * u128::from(period) / 1_000_000_000).unwrap_or(u64::MAX)
    });
    let disks = |key: &str, value: &dyn Fn(&DeviceIoLimits) -> Option<u64>| -> Vec<Value> {
        let disks = limits.io.devices.iter();
        disks.filter_map(|(path, it)| Some(json!({"Path": path, key: value(it)?}))).collect()
    };
    json!({
        "NanoCpus": cpus.filter(|_| quota.is_none()),
        "CpuPeriod": limits.cpu_period,
        "CpuQuota": quota,
        "CpuShares": limits.cpu_shares,
        "CpusetCpus": limits.cpuset,
        "Memory": memory,
        "MemorySwap": swap,
        "MemorySwappiness": limits.swappiness,
        "OomKillDisable": limits.oom_kill_disable.then_some(true),
        "PidsLimit": limits.pids,
        "BlkioWeight": limits.io.weight,
        "BlkioWeightDevice": disks("Weight", &|it| it.weight.map(u64::from)),
        "BlkioDeviceReadBps": disks("Rate", &|it| it.read_bps.map(|rate| rate.0)),
        "BlkioDeviceWriteBps": disks("Rate", &|it| it.write_bps.map(|rate| rate.0)),
        "BlkioDeviceReadIOps": disks("Rate", &|it| it.read_iops),
        "BlkioDeviceWriteIOps": disks("Rate", &|it| it.write_iops),
    })
}

fn surroundings(TaskSpec { process, logging, .. }: &TaskSpec) -> Value {
    let bound = |limit: Option<u64>| limit.and_then(|it| i64::try_from(it).ok()).unwrap_or(-1);
    let ulimits = process.ulimits.iter().map(
        |(name, limit)| json!({"Name": name, "Soft": bound(limit.soft), "Hard": bound(limit.hard)}),
    );
    json!({
        "Ulimits": ulimits.collect::<Vec<_>>(),
        "GroupAdd": process.groups,
        "OomScoreAdj": process.oom_score_adj,
        "LogConfig": {"Type": logging.driver, "Config": logging.options},
    })
}

pub fn merge(into: &mut Value, fields: Value) {
    if let (Value::Object(into), Value::Object(fields)) = (into, fields) {
        into.extend(fields);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_means_what_it_does_to_the_container_driver() {
        let image = ImageConfig { entrypoint: vec!["/init".into()], ..ImageConfig::default() };
        for (process, expected) in [
            (json!({"command": ["a"]}), json!(null)),
            (json!({"command": []}), json!(["/init"])),
            (json!({"entrypoint": []}), json!([""])),
            (json!({"entrypoint": ["e"], "command": []}), json!(["e"])),
        ] {
            let process = serde_json::from_value(process).unwrap();
            assert_eq!(json!(entrypoint(&process, &image)), expected);
        }
    }

    #[test]
    fn swap_includes_memory_and_a_period_makes_cpus_a_quota() {
        use muster_model::quantity::{Bytes, NanoCpus};
        let mut asked = Limits { cpus: Some(NanoCpus(500_000_000)), ..Limits::default() };
        assert_eq!(limits(&asked)["NanoCpus"], 500_000_000);
        (asked.memory, asked.swap) = (Some(Bytes(100)), Some(Swap::UpTo(Bytes(20))));
        asked.cpu_period = Some(10_000);
        let told = limits(&asked);
        let seen = ["NanoCpus", "CpuQuota", "MemorySwap"].map(|key| told[key].clone());
        assert_eq!(seen, [json!(null), json!(5000), json!(120)]);
    }
}
