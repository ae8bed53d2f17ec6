//! A one-node cluster that serves fleet's API, and whose systemd does at once as it is told.

use std::{
    num::NonZeroU16,
    path::PathBuf,
    time::{Duration, Instant},
};

use muster_manager::{Manager, ManagerConfig, Uplink, UplinkConfig};
use muster_model::{
    assignment::{Assignment, TaskReport},
    node::NodeDescription,
    state::FEATURE_VERSION,
    task::{DesiredState, TaskState, TaskStatus},
    unit::{UnitState, UnitStatus},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, UnixListener, UnixStream},
    sync::watch,
};

pub const MACHINE: &str = "0123456789abcdef0123456789abcdef";
pub const JSON: &str = "Content-Type: application/json\r\n";

/// That of [`sleeper`] for 100 seconds, by fleet.
pub const HASH: &str = "1c6fb6f3684bafb0c173d8b8b957ceff031180c1";

const PATIENCE: Duration = Duration::from_secs(120);

pub fn option(section: &str, name: &str, value: &str) -> Value {
    json!({"section": section, "name": name, "value": value})
}

pub fn sleeper(seconds: u32) -> Value {
    option("Service", "ExecStart", &format!("/bin/sleep {seconds}"))
}

pub struct Rig {
    pub manager: Manager,
    pub dir: tempfile::TempDir,
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    /// Null if there is none.
    pub body: Value,
}

impl Rig {
    pub async fn start(page_size: u16) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let description: NodeDescription = serde_json::from_value(json!({
            "name": "n1", "hostname": "n1", "platform": "linux/amd64", "cpus": 1_000_000_000,
            "memory": 1 << 30, "drivers": ["process", "systemd"], "volume_drivers": [],
            "version": "1", "feature_version": FEATURE_VERSION, "machine_id": MACHINE,
            "address": "198.18.0.1", "advertised": port.local_addr().unwrap(),
            "labels": {"region": "eu"},
        }))
        .unwrap();
        let store = dir.path().join("store");
        let identity = muster_manager::found(&store, description.clone()).await.unwrap();
        let mut config = ManagerConfig::new(store, &identity).unwrap();
        config.advertise = description.advertised;
        tokio::spawn(config.server.clone().serve(port));
        let client = config.client.clone();
        let manager = Manager::open(config).await.unwrap();

        let senders = (
            watch::Sender::new(identity.credentials),
            watch::Sender::new(description),
            watch::Sender::new(Some(manager.clone())),
        );
        let uplink = Uplink::new(UplinkConfig {
            client,
            managers: Vec::new(),
            credentials: senders.0.subscribe(),
            description: senders.1.subscribe(),
            local: senders.2.subscribe(),
        });
        tokio::spawn(async move {
            let _kept = senders;
            while let Ok(mut session) = uplink.connect().await {
                while let Ok(assignment) = session.next_assignment().await {
                    let _ = session.reporter().report(obey(&assignment)).await;
                }
            }
        });

        let rig = Self { manager: manager.clone(), dir };
        let size = NonZeroU16::new(page_size).unwrap();
        let router = muster_fleet::router(move || Ok(manager.clone()), size);
        tokio::spawn(axum::serve(UnixListener::bind(rig.socket()).unwrap(), router).into_future());
        rig
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("muster.sock")
    }

    /// `start` is like `GET /fleet/v1/units`.
    pub async fn send(&self, start: &str, headers: &str, body: &str) -> Answer {
        send(self.socket(), start, headers, body).await
    }

    /// As `fleetctl` words it: below the prefix, with `@` escaped and `alt=json`.
    pub async fn call(&self, method: &str, path: &str, body: Value) -> Answer {
        let joint = if path.contains('?') { '&' } else { '?' };
        let start = format!("{method} /fleet/v1/{}{joint}alt=json", path.replace('@', "%40"));
        match body {
            Value::Null => self.send(&start, "", "").await,
            body => self.send(&start, JSON, &format!("{body}\n")).await,
        }
    }

    pub async fn get(&self, path: &str) -> Value {
        let answer = self.call("GET", path, Value::Null).await;
        assert_eq!(answer.status, 200, "{path}: {}", answer.body);
        answer.body
    }

    pub async fn create(&self, name: &str, options: &[Value]) {
        let unit = json!({"name": name, "options": options});
        let answer = self.call("PUT", &format!("units/{name}"), unit).await;
        assert_eq!((answer.status, answer.body), (201, Value::Null));
        self.reach(name, "inactive").await;
    }

    pub async fn set(&self, name: &str, state: &str) {
        let unit = json!({"name": name, "desiredState": state});
        let answer = self.call("PUT", &format!("units/{name}"), unit).await;
        assert_eq!((answer.status, answer.body), (204, Value::Null));
    }

    /// Waits for a unit's current state, and returns the unit.
    pub async fn reach(&self, name: &str, state: &str) -> Value {
        self.until(&format!("units/{name}"), |unit| unit["currentState"] == state).await
    }

    pub async fn until(&self, path: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        let start = Instant::now();
        loop {
            let body = self.call("GET", path, Value::Null).await.body;
            if is_so(&body) {
                return body;
            }
            assert!(start.elapsed() < PATIENCE, "{path} stays {body}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

pub async fn send(socket: PathBuf, start: &str, headers: &str, body: &str) -> Answer {
    let mut stream = UnixStream::connect(socket).await.unwrap();
    let request = format!(
        "{start} HTTP/1.1\r\nHost: domain-sock\r\nConnection: close\r\n{headers}\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    let body = if body.is_empty() { Value::Null } else { serde_json::from_str(body).unwrap() };
    Answer { status: head[9..12].parse().unwrap(), head: head.to_owned(), body }
}

fn obey(assignment: &Assignment) -> Vec<TaskReport> {
    let since = std::time::SystemTime::now().into();
    let reports = assignment.tasks.iter().map(|(id, task)| {
        let mut status = TaskStatus { state: TaskState::Shutdown, since, ..TaskStatus::default() };
        match task.desired {
            DesiredState::Ready => status.state = TaskState::Ready,
            DesiredState::Running => {
                let (active, sub) = match task.target {
                    UnitState::Launched => ("active", "running"),
                    _ => ("inactive", "dead"),
                };
                let revision = &assignment.revisions[&(task.service, task.revision)];
                let hash = revision.spec.task.unit.as_ref().map(|file| file.hash());
                let [load, active, sub] = ["loaded", active, sub].map(String::from);
                let target = task.target;
                let unit = hash.map(|hash| UnitStatus {
                    target,
                    load,
                    active,
                    sub,
                    hash,
                    restarts: 0,
                    failed: false,
                    stopped: false,
                });
                status.unit = unit.map(Box::new);
                (status.state, status.ready, status.started) =
                    (TaskState::Running, true, Some(since));
            }
            _ => {}
        }
        TaskReport { task: *id, status }
    });
    reports.collect()
}
