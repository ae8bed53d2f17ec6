//! A container in Docker's two shapes: a row of a listing, and in full.

use std::collections::{BTreeMap, BTreeSet};

use muster_docker::show::{self, container_id};
use muster_model::{
    spec::{Mount, MountSource, NetworkMode, Protocol},
    task::{Exit, PublishedPort},
    time::Timestamp,
};
use muster_runtime::command_line;
use serde_json::{Value, json};

use super::{
    NEVER,
    container::{Container, Origin, Phase},
    unix_seconds,
};

pub fn row(container: &Container, now: Timestamp) -> Value {
    let origin = container.origin.as_ref();
    let ports = live_ports(container).iter().map(|port| {
        json!({
            "IP": host_ip(port),
            "PrivatePort": port.target,
            "PublicPort": port.published,
            "Type": port.protocol,
        })
    });
    let closed = unpublished_ports(container);
    let ports =
        ports.chain(closed.iter().map(|(port, kind)| json!({"PrivatePort": port, "Type": kind})));
    json!({
        "Id": container_id(container.id),
        "Names": [format!("/{}", container.name())],
        "Image": image_name(origin),
        "ImageID": image_id(origin),
        "Command": shown_command(&words(origin).concat()),
        "Created": unix_seconds(container.created()),
        "Ports": ports.collect::<Value>(),
        "Labels": container.labels(),
        "State": container.phase().word(),
        "Status": status_line(container, now),
        "Health": {"Status": container.health().unwrap_or("none"), "FailingStreak": 0},
        "HostConfig": {"NetworkMode": network_mode(origin)},
        "NetworkSettings": {"Networks": networks(container)},
        "Mounts": mounts(origin),
    })
}

pub fn in_full(container: &Container) -> Value {
    let origin = container.origin.as_ref();
    let command = words(origin).concat();
    let (path, args) = command.split_first().map_or(("", &[][..]), |(path, args)| (path, args));
    let mut ports: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for port in live_ports(container) {
        let binding = json!({"HostIp": host_ip(port), "HostPort": port.published.to_string()});
        ports.entry(format!("{}/{}", port.target, port.protocol)).or_default().push(binding);
    }
    let mut all_ports = json!(ports);
    for (port, protocol) in unpublished_ports(container) {
        all_ports[format!("{port}/{protocol}")] = Value::Null;
    }
    json!({
        "Id": container_id(container.id),
        "Name": format!("/{}", container.name()),
        "Created": container.created(),
        "Path": path,
        "Args": args,
        "State": state(container),
        "Image": image_id(origin),
        "RestartCount": container.status.restarts_in_place,
        "Driver": "overlay2",
        "Platform": "linux",
        "ExecIDs": null,
        "Config": config(container),
        "HostConfig": host_config(origin, &ports),
        "Mounts": mounts(origin),
        "NetworkSettings": {"Ports": all_ports, "Networks": networks(container)},
    })
}

fn state(container: &Container) -> Value {
    let (status, phase) = (&container.status, container.phase());
    let time = |time: Option<Timestamp>| time.map_or(NEVER.to_owned(), |time| time.to_string());
    let mut state = json!({
        "Status": phase.word(),
        "Running": phase == Phase::Running,
        "Paused": false,
        "Restarting": false,
        "OOMKilled": status.exit == Some(Exit::OutOfMemory),
        "Dead": false,
        "Pid": status.pid.filter(|_| phase == Phase::Running).unwrap_or(0),
        "ExitCode": container.exit_code(),
        "Error": "",
        "StartedAt": time(status.started),
        "FinishedAt": time((phase == Phase::Exited).then_some(status.since)),
    });
    if let Some(health) = container.health() {
        state["Health"] = json!({"Status": health, "FailingStreak": 0, "Log": []});
    }
    state
}

fn config(container: &Container) -> Value {
    let Some(origin @ Origin { spec, image, .. }) = &container.origin else {
        return json!({"Image": "", "Tty": false, "Labels": container.labels()});
    };
    let (process, image) = (&spec.process, image.as_ref().map(|image| &image.config));
    let inherited = image.iter().flat_map(|image| &image.env);
    let inherited = inherited.filter(|(key, _)| !process.env.contains_key(key));
    let env = process.env.iter().chain(inherited.map(|(key, value)| (key, value)));
    let [entrypoint, command] = words(Some(origin)).map(|it| (!it.is_empty()).then_some(it));
    let user = process.user.as_deref().or(image.and_then(|image| image.user.as_deref()));
    let dir = process.working_dir.as_deref().or(image.and_then(|it| it.working_dir.as_deref()));
    let exposed = exposed_ports(origin).into_iter();
    let exposed = exposed.map(|(port, protocol)| (format!("{port}/{protocol}"), json!({})));
    json!({
        "Hostname": spec.container.hostname,
        "Domainname": spec.container.domainname.as_deref().unwrap_or(""),
        "User": user.unwrap_or(""),
        "AttachStdin": false,
        "AttachStdout": false,
        "AttachStderr": false,
        "ExposedPorts": exposed.collect::<BTreeMap<_, _>>(),
        "Tty": process.tty,
        "OpenStdin": process.stdin_open,
        "StdinOnce": false,
        "Env": env.map(|(key, value)| format!("{key}={value}")).collect::<Value>(),
        "Cmd": command,
        "Entrypoint": entrypoint,
        "Image": image_name(Some(origin)),
        "WorkingDir": dir.unwrap_or(""),
        "Labels": container.labels(),
    })
}

fn host_config(origin: Option<&Origin>, ports: &BTreeMap<String, Vec<Value>>) -> Value {
    let unknown = Default::default();
    let spec = origin.map_or(&unknown, |origin| &origin.spec);
    let (container, limits) = (&spec.container, &spec.resources.limits);
    json!({
        "NetworkMode": network_mode(origin),
        "PortBindings": ports,
        "RestartPolicy": {"Name": "no", "MaximumRetryCount": 0},
        "LogConfig": {
            "Type": spec.logging.driver.as_deref().unwrap_or("json-file"),
            "Config": spec.logging.options,
        },
        "Privileged": container.privileged,
        "ReadonlyRootfs": container.read_only,
        "Init": container.init,
        "CapAdd": container.cap_add,
        "CapDrop": container.cap_drop,
        "Sysctls": container.sysctls,
        "Memory": limits.memory.map_or(0, |bytes| bytes.0),
        "MemoryReservation": spec.resources.reservations.memory.0,
        "NanoCpus": limits.cpus.map_or(0, |cpus| cpus.0),
        "PidsLimit": limits.pids,
    })
}

fn words(origin: Option<&Origin>) -> [&[String]; 2] {
    origin.map_or([&[], &[]], |Origin { spec, image, .. }| {
        command_line(&spec.process, image.as_ref().map(|image| &image.config))
    })
}

fn shown_command(words: &[String]) -> String {
    let quoted =
        |word: &String| if word.contains(' ') { format!("'{word}'") } else { word.clone() };
    words.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

fn image_name(origin: Option<&Origin>) -> String {
    let image = origin.and_then(|origin| origin.spec.image.as_ref());
    image.map(|image| show::image(image).to_string()).unwrap_or_default()
}

fn image_id(origin: Option<&Origin>) -> String {
    origin.and_then(|origin| origin.image.as_ref()).map(|it| it.id.to_string()).unwrap_or_default()
}

/// Only ports in host mode are a container's own.
pub fn live_ports(container: &Container) -> &[PublishedPort] {
    let origin = container.origin.as_ref().filter(|_| container.phase() == Phase::Running);
    origin.map_or(&[], |origin| &origin.task.ports)
}

/// The image's, and the targets of the container's own.
fn exposed_ports(origin: &Origin) -> BTreeSet<(u16, Protocol)> {
    let of_image = origin.image.iter().flat_map(|image| &image.config.exposed_ports).copied();
    of_image.chain(origin.task.ports.iter().map(|port| (port.target, port.protocol))).collect()
}

/// Docker lists them while a container runs in a network of its own.
pub fn unpublished_ports(container: &Container) -> BTreeSet<(u16, Protocol)> {
    let origin = container.origin.as_ref().filter(|origin| {
        container.phase() == Phase::Running
            && matches!(origin.spec.network, NetworkMode::Attached(_))
    });
    let mut ports = origin.map(exposed_ports).unwrap_or_default();
    for port in live_ports(container) {
        ports.remove(&(port.target, port.protocol));
    }
    ports
}

fn host_ip(port: &PublishedPort) -> String {
    port.host_ip.map_or("0.0.0.0".to_owned(), |ip| ip.to_string())
}

pub fn network_mode(origin: Option<&Origin>) -> &'static str {
    match origin.map(|origin| &origin.spec.network) {
        Some(NetworkMode::Host) => "host",
        Some(NetworkMode::None) => "none",
        Some(NetworkMode::Attached(_)) | None => "default",
    }
}

fn networks(container: &Container) -> BTreeMap<String, Value> {
    let Some(origin) = &container.origin else { return BTreeMap::new() };
    let is_up = container.phase() == Phase::Running;
    let endpoints = origin.networks.iter().filter(|it| !it.egress_only).map(|network| {
        let address = origin.task.addresses.iter().find(|it| is_up && it.network == network.id);
        let ip = address.map(|address| address.ip);
        let subnet = ip.and_then(|ip| network.subnets.iter().find(|it| it.cidr.contains(&ip)));
        let endpoint = json!({
            "NetworkID": network.id,
            "IPAddress": ip.map(|ip| ip.to_string()).unwrap_or_default(),
            "IPPrefixLen": subnet.map_or(0, |subnet| subnet.cidr.prefix_len()),
            "Gateway": subnet.map(|subnet| subnet.gateway().to_string()).unwrap_or_default(),
        });
        (network.spec.name.to_string(), endpoint)
    });
    let built_in = Some(network_mode(Some(origin))).filter(|mode| *mode != "default");
    endpoints.chain(built_in.map(|mode| (mode.to_owned(), json!({"IPAddress": ""})))).collect()
}

fn mounts(origin: Option<&Origin>) -> Value {
    let Some(Origin { spec, volumes, .. }) = origin else { return json!([]) };
    let describe = |Mount { target, read_only, source }: &Mount| {
        let mut mount = match source {
            MountSource::Bind(bind) => {
                json!({"Type": "bind", "Source": bind.path, "Propagation": bind.propagation})
            }
            MountSource::Volume(volume) => {
                let name = volume.name.as_deref().unwrap_or("");
                let path = volumes.get(name).map(|path| path.to_string_lossy()).unwrap_or_default();
                json!({"Type": "volume", "Name": name, "Source": path, "Driver": volume.driver()})
            }
            MountSource::Tmpfs(_) => json!({"Type": "tmpfs", "Source": ""}),
            MountSource::Image { reference, .. } => {
                json!({"Type": "image", "Name": reference.to_string(), "Source": ""})
            }
        };
        (mount["Destination"], mount["RW"]) = (json!(target), json!(!read_only));
        mount
    };
    spec.mounts.iter().map(describe).collect()
}

fn status_line(container: &Container, now: Timestamp) -> String {
    let since = |then| in_words(now.since(then).duration().as_secs());
    match (container.phase(), container.health()) {
        (Phase::Created, _) => "Created".to_owned(),
        (Phase::Running, None) => format!("Up {}", since(container.created())),
        (Phase::Running, Some("starting")) => {
            format!("Up {} (health: starting)", since(container.created()))
        }
        (Phase::Running, Some(health)) => format!("Up {} ({health})", since(container.created())),
        (Phase::Exited, _) => {
            format!("Exited ({}) {} ago", container.exit_code(), since(container.status.since))
        }
    }
}

/// A length of time as `docker ps` has it, which scripts match on.
pub fn in_words(seconds: u64) -> String {
    const DAY: u64 = 24;
    let hours = (seconds + 1800) / 3600;
    match seconds {
        0 => "Less than a second".to_owned(),
        1 => "1 second".to_owned(),
        2..60 => format!("{seconds} seconds"),
        60..120 => "About a minute".to_owned(),
        120..3600 => format!("{} minutes", seconds / 60),
        _ if hours == 1 => "About an hour".to_owned(),
        _ if hours < 2 * DAY => format!("{hours} hours"),
        _ if hours < 14 * DAY => format!("{} days", hours / DAY),
        _ if hours < 60 * DAY => format!("{} weeks", hours / (7 * DAY)),
        _ if hours < 730 * DAY => format!("{} months", hours / (30 * DAY)),
        _ => format!("{} years", hours / (365 * DAY)),
    }
}
