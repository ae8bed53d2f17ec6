//! What Docker's client goes by while it waits for a service or a job.

use muster_docker::show;
use muster_model::{command::Command, id::TaskId, task::TaskState};
use serde_json::{Value, json};

use crate::fixture::{Cluster, web};

#[test]
fn an_update_has_a_status_until_the_next_change() {
    let mut cluster = Cluster::new();
    let state = |cluster: &Cluster| cluster.inspect("web", false)["UpdateStatus"]["State"].take();
    cluster.send(web(&[]));
    cluster.work(TaskState::Running);
    assert_eq!(state(&cluster), Value::Null);
    cluster.send(web(&[("/C/Image", json!("web:2"))]));
    assert_eq!(state(&cluster), "updating");
    cluster.work(TaskState::Running);
    assert_eq!(state(&cluster), "completed");
    cluster.run(Command::Scale([(cluster.service("web").id, 2)].into()));
    assert_eq!(state(&cluster), Value::Null);
    cluster.send(web(&[("/C/Image", json!("web:3"))]));
    cluster.work(TaskState::Failed);
    let status = cluster.inspect("web", false)["UpdateStatus"].take();
    assert_eq!(status["State"], "paused");
    assert!(status["Message"].to_string().contains("paused due to failure or early termination"));
}

#[test]
fn an_endpoint_and_its_tasks_have_their_addresses_and_picked_ports() {
    let mut cluster = Cluster::new();
    let networks = ("/T/Networks", json!([{"Target": "inner"}]));
    cluster.send(web(&[networks, ("/EndpointSpec/Ports", json!([{"TargetPort": 80}]))]));
    cluster.work(TaskState::Running);
    let endpoint = cluster.inspect("web", false)["Endpoint"].take();
    assert_eq!(endpoint["Ports"][0]["PublishedPort"], 30000);
    assert_eq!(endpoint["Spec"]["Ports"][0]["PublishedPort"], Value::Null);
    let vip = json!([{"NetworkID": cluster.id_of("inner"), "Addr": "10.208.0.2/24"}]);
    assert_eq!(endpoint["VirtualIPs"], vip);
    let task = cluster.tasks("web").remove(0);
    assert_eq!((task.slot, &*task.desired_state, &*task.status.state), (1, "running", "running"));
    assert_eq!(task.networks_attachments[0].addresses, ["10.208.0.3/24"]);
    let container = task.status.container_status.unwrap().container_id;
    assert_eq!(container, show::container_id(task.id.parse::<TaskId>().unwrap()));
}

#[test]
fn a_jobs_slots_count_from_0_and_its_tasks_have_its_iteration() {
    let mut cluster = Cluster::new();
    cluster.send(web(&[("/Mode/ReplicatedJob", json!({"TotalCompletions": 2}))]));
    let id = cluster.service("web").id;
    let steps = [
        (None, 0, 2),
        (Some(Command::Scale([(id, 3)].into())), 0, 3),
        (Some(Command::RunJob(id)), 2, 3),
    ];
    for (command, iteration, completions) in steps {
        if let Some(command) = command {
            cluster.run(command);
        }
        cluster.work(TaskState::Complete);
        let shown = show::service(&cluster.state, &cluster.service("web"), cluster.api, false);
        let current = Some(shown.job_status.unwrap().job_iteration);
        assert_eq!(current.as_ref().unwrap().index, iteration);
        let mut tasks = cluster.tasks("web");
        tasks.retain(|task| task.job_iteration == current && task.desired_state == "complete");
        let mut slots: Vec<_> = tasks.iter().map(|task| task.slot).collect();
        slots.sort();
        assert_eq!(slots, Vec::from_iter(0..completions));
        let status = show::service_status(&cluster.state, &cluster.service("web"));
        assert_eq!((status.running_tasks, status.completed_tasks), (0, completions));
    }
}
