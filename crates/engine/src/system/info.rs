//! Ping, version and info.
//!
//! Invariant: each is answered in whatever standing the node has, and needs no quorum.

use axum::{Json, extract::State, http::header, response::IntoResponse};
use muster_api::{Member, Standing};
use muster_docker::ApiVersion;
use muster_model::{image::Platform, node::Role, task::TaskState};
use rustix::system::{sysinfo, uname};
use serde_json::{Value, json};

use crate::{Engine, now, swarm::settings};

/// Tools compare this with releases of Docker, so it starts with the one whose API is served.
const RELEASE: &str = concat!("29.0.0+muster.", env!("CARGO_PKG_VERSION"));

pub async fn ping(State(engine): State<Engine>) -> impl IntoResponse {
    let swarm = match engine.standing() {
        Standing::Member(member) if member.role == Role::Manager => "active/manager",
        Standing::Member(_) => "active/worker",
        other => local_state(&other),
    };
    let headers = [
        (header::CACHE_CONTROL, "no-cache, no-store, must-revalidate"),
        (header::PRAGMA, "no-cache"),
        (header::HeaderName::from_static("swarm"), swarm),
    ];
    (headers, "OK")
}

pub async fn version() -> Json<Value> {
    let details = json!({
        "ApiVersion": ApiVersion::NEWEST.to_string(),
        "MinAPIVersion": ApiVersion::OLDEST.to_string(),
        "GitCommit": "",
        "GoVersion": "",
        "Os": "linux",
        "Arch": Platform::native().architecture,
        "KernelVersion": uname().release().to_string_lossy(),
    });
    let mut version = details.clone();
    version["Version"] = RELEASE.into();
    version["Platform"] = json!({"Name": concat!("Muster ", env!("CARGO_PKG_VERSION"))});
    version["Components"] = json!([{"Name": "Engine", "Version": RELEASE, "Details": details}]);
    Json(version)
}

pub async fn info(State(engine): State<Engine>) -> Json<Value> {
    let (system, memory, member) = (uname(), sysinfo(), engine.node.member().ok());
    let own = member.as_ref().map(|member| &member.description);
    let (swarm, tasks) = tokio::join!(swarm(&engine), engine.node.own_tasks());
    let statuses = tasks.iter().flat_map(|own| {
        let is_foreign = |id| {
            let task = own.assignment.tasks.get(id)?;
            let spec = &own.assignment.revisions.get(&(task.service, task.revision))?.spec;
            Some(spec.is_unit() || spec.is_pod())
        };
        let containers = own.statuses.iter();
        containers.filter_map(move |(id, it)| {
            (!is_foreign(id).unwrap_or(it.unit.is_some())).then_some(it)
        })
    });
    let states: Vec<_> = statuses.map(|it| it.state).filter(|it| *it >= TaskState::Ready).collect();
    let running = states.iter().filter(|state| **state == TaskState::Running).count();
    let labels =
        own.iter().flat_map(|own| &own.labels).map(|(key, value)| format!("{key}={value}"));
    let unified = std::path::Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
    let hostname = system.nodename().to_string_lossy();
    Json(json!({
        "ID": member.as_ref().map(|member| member.id.to_string()).unwrap_or_default(),
        "Name": own.map_or(&*hostname, |own| own.name.as_str()),
        "ServerVersion": RELEASE,
        "Labels": labels.collect::<Vec<_>>(),
        "Containers": states.len(),
        "ContainersRunning": running,
        "ContainersPaused": 0,
        "ContainersStopped": states.len() - running,
        "Images": engine.node.images.list().len(),
        "Driver": "overlay2",
        "DriverStatus": [],
        "DockerRootDir": engine.agent.data_dir().to_string_lossy(),
        "Plugins": {
            "Volume": own.map_or(vec!["local"], |it| it.volume_drivers.iter().map(|it| &**it).collect()),
            "Network": ["bridge", "host", "null", "overlay"],
            "Log": ["json-file", "local"],
            "Authorization": null,
        },
        "LoggingDriver": "json-file",
        "CgroupDriver": "cgroupfs",
        "CgroupVersion": if unified { "2" } else { "1" },
        "MemoryLimit": true,
        "CpuCfsPeriod": true,
        "CpuCfsQuota": true,
        "PidsLimit": true,
        "IPv4Forwarding": true,
        "SecurityOptions": ["name=seccomp,profile=builtin"],
        "LiveRestoreEnabled": true,
        "ExperimentalBuild": false,
        "Debug": false,
        "SystemTime": now(),
        "KernelVersion": system.release().to_string_lossy(),
        "OperatingSystem": operating_system().await,
        "OSType": "linux",
        "Architecture": system.machine().to_string_lossy(),
        "NCPU": rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count()),
        "MemTotal": memory.totalram.saturating_mul(memory.mem_unit.into()),
        "IndexServerAddress": "https://index.docker.io/v1/",
        "RegistryConfig": {"IndexConfigs": {}, "InsecureRegistryCIDRs": [], "Mirrors": []},
        "Swarm": swarm,
        "Warnings": null,
    }))
}

fn local_state(standing: &Standing) -> &'static str {
    match standing {
        Standing::Inactive => "inactive",
        Standing::Outside(_) => "pending",
        Standing::Locked(_) => "locked",
        Standing::Member(_) => "active",
    }
}

async fn swarm(engine: &Engine) -> Value {
    let standing = engine.standing();
    let mut swarm = json!({
        "NodeID": "",
        "NodeAddr": "",
        "LocalNodeState": local_state(&standing),
        "ControlAvailable": false,
        "Error": "",
        "RemoteManagers": null,
    });
    let Standing::Member(member) = standing else { return swarm };
    let address = member.description.advertised.map(|address| address.ip().to_string());
    swarm["NodeID"] = member.id.to_string().into();
    swarm["NodeAddr"] = address.unwrap_or_default().into();
    swarm["RemoteManagers"] = peers(&member);
    if member.role == Role::Worker {
        return swarm;
    }
    swarm["ControlAvailable"] = true.into();
    let state = match engine.node.read_or_recall().await {
        Ok(state) => state,
        Err(error) => {
            swarm["Error"] = error.message.into();
            return swarm;
        }
    };
    let managers: Vec<_> = state.nodes().filter(|node| node.role == Role::Manager).collect();
    let peers = managers.iter().filter_map(|node| Some((node.id, node.description.advertised?)));
    swarm["RemoteManagers"] = peers.map(|(id, at)| json!({"NodeID": id, "Addr": at})).collect();
    swarm["Managers"] = managers.len().into();
    swarm["Nodes"] = state.nodes().count().into();
    swarm["Cluster"] = json!(settings::shown(engine, &state).ok());
    if member.manager.as_ref().is_some_and(|manager| manager.leader().is_none()) {
        swarm["Error"] = "The swarm does not have a leader. This is its last known state.".into();
    }
    swarm
}

fn peers(member: &Member) -> Value {
    member.managers.iter().map(|address| json!({"NodeID": "", "Addr": address})).collect()
}

async fn operating_system() -> String {
    let release = tokio::fs::read_to_string("/etc/os-release").await.unwrap_or_default();
    let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    name.unwrap_or("Linux").trim_matches(['"', '\'']).to_owned()
}
