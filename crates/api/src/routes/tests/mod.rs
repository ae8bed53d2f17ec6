//! The routes over a socket, with a real manager and image store. The tests play the agent.

mod images;
mod objects;
mod protocol;
mod streams;

use std::{collections::BTreeMap, fmt::Debug, sync::Mutex, time::Duration};

use muster_image::RegistrySettings;
use muster_model::{
    assignment::TaskReport,
    id::NodeId,
    image::Platform,
    log::Stream,
    node::NodeDescription,
    quantity::{Bytes, NanoCpus},
    spec::Driver,
    task::{TaskState, TaskStatus},
};
use muster_wire::AgentEnd;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{net::UnixListener, sync::watch};

use super::*;
use crate::client::{Answer as Streamed, Client, ClientError, Url};

const PATIENCE: Duration = Duration::from_secs(60);

type Logs = Arc<Mutex<BTreeMap<TaskId, watch::Sender<Vec<LogRecord>>>>>;

struct Rig {
    client: Client,
    manager: Manager,
    agent: AgentEnd,
    logs: Logs,
    dir: tempfile::TempDir,
}

impl Rig {
    async fn start() -> Self {
        let (dir, node) = (tempfile::tempdir().unwrap(), NodeId::from_bits(1));
        let manager = Manager::open(&dir.path().join("store"), node).await.unwrap();
        let description = NodeDescription {
            name: "n1".parse().unwrap(),
            hostname: "n1".into(),
            address: None,
            platform: Platform::native(),
            cpus: NanoCpus::ONE_CORE,
            memory: Bytes::mib(1024),
            generic_resources: Default::default(),
            labels: Default::default(),
            drivers: [Driver::Container, Driver::Process].into(),
            volume_drivers: ["local".to_owned()].into(),
            routes: Vec::new(),
            version: "1".into(),
        };
        let agent = manager.connect(node, description).await.unwrap();
        let images =
            ImageStore::open(dir.path().join("images"), RegistrySettings::default()).unwrap();
        let logs = Logs::default();
        let written = logs.clone();
        let open = Arc::new(move |task, query| read_log(&written, task, query));
        let check_ports = Arc::new(|_: &[PublishedPort]| Ok(()));
        let backend = Backend { manager: manager.clone(), images, logs: open, check_ports };
        let socket = dir.path().join("muster.sock");
        let router = mount(backend_routes(), backend).fallback(unknown);
        let listener = UnixListener::bind(&socket).unwrap();
        tokio::spawn(crate::server::run(listener, router, std::future::pending()));
        Self { client: Client::new(socket), manager, agent, logs, dir }
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, ClientError> {
        self.client.get(Url::of(path)).await
    }

    async fn post(&self, path: &str, body: Value) -> Result<Outcome, ClientError> {
        self.client.post(Url::of(&[path]), &body).await
    }

    async fn delete(&self, collection: &str, names: &str) -> Result<Outcome, ClientError> {
        self.client.act(Method::DELETE, Url::of(&[collection, names])).await
    }

    /// Deploys the stack `shop`, whose service `shop_web` runs a plain command.
    async fn deploy(&self, replicas: u32) -> Outcome {
        let task =
            json!({"driver": "process", "process": {"command": ["true"]}, "network": "host"});
        let mode = json!({"replicated": {"replicas": replicas}});
        let service = json!({"name": "shop_web", "stack": "shop", "mode": mode, "task": task});
        self.post("deploy", json!({"stack": "shop", "services": [service]})).await.unwrap()
    }

    async fn tasks(&self, of: &str, all: bool) -> Result<Vec<view::Task>, ClientError> {
        let filter = view::TaskFilter { of: Some(of.into()), all };
        self.client.get(Url::of(&["tasks"]).query(&filter)?).await
    }

    /// The id of the newest task in a slot of `shop_web`.
    async fn task(&self, slot: u32) -> String {
        let task: Value = self.get(&["objects", &format!("shop_web.{slot}")]).await.unwrap();
        task["id"].as_str().unwrap().to_owned()
    }

    async fn report(&self, task: &str, state: TaskState, message: Option<&str>) {
        let running = state == TaskState::Running;
        let status = TaskStatus {
            state,
            since: now(),
            ready: running,
            pid: running.then_some(42),
            started: (state != TaskState::Rejected).then(now),
            message: message.map(String::from),
            ..TaskStatus::default()
        };
        let report = TaskReport { task: task.parse().unwrap(), status };
        self.agent.reporter().report(vec![report]).await.unwrap();
    }

    fn write_log(&self, task: &str, time: i64, text: &str) {
        let time = Timestamp::from_unix_nanos(time);
        let record = LogRecord { log: text.into(), stream: Stream::Stdout, time };
        let mut logs = self.logs.lock().unwrap();
        logs.entry(task.parse().unwrap()).or_default().send_modify(|log| log.push(record));
    }
}

fn read_log(logs: &Logs, task: TaskId, query: LogQuery) -> mpsc::Receiver<io::Result<LogRecord>> {
    let mut log = logs.lock().unwrap().entry(task).or_default().subscribe();
    let mut read = query.tail.map_or(0, |tail| log.borrow().len().saturating_sub(tail as usize));
    let (sender, receiver) = mpsc::channel(4);
    tokio::spawn(async move {
        loop {
            let new = log.borrow_and_update()[read..].to_vec();
            read += new.len();
            for record in new.into_iter().filter(|record| Some(record.time) >= query.since) {
                let _ = sender.send(Ok(record)).await;
            }
            if !query.follow || log.changed().await.is_err() {
                break;
            }
        }
    });
    receiver
}

#[track_caller]
fn refusal(result: Result<impl Debug, ClientError>, code: ErrorCode) -> String {
    match result {
        Err(ClientError::Refused(error)) if error.code == code => error.message,
        other => panic!("expected {code}, got {other:?}"),
    }
}

async fn next<T: DeserializeOwned>(stream: &mut Streamed) -> Option<T> {
    tokio::time::timeout(PATIENCE, stream.line()).await.expect("the stream went quiet").unwrap()
}
