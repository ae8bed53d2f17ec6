//! Services that run to completion.

use muster_model::{command::Command, node::NodeStatus, task::TaskState};
use muster_plan::progress::Verdict;
use serde_json::json;

use crate::cluster::{Cluster, web};

#[test]
fn a_job_completes_within_its_concurrency_and_runs_again_only_when_told() {
    let job =
        web("ok", 0, json!({"mode": {"replicated-job": {"completions": 5, "concurrency": 2}}}));
    let mut cluster = Cluster::new(2);
    cluster.up(job.clone());
    cluster.end(cluster.ids("web")[0], TaskState::Failed);
    for left in (1..=5).rev() {
        cluster.run(2000);
        assert_eq!(cluster.ids("web").len(), left.min(2));
        assert!(matches!(cluster.verdict("web"), Verdict::Converging { .. }));
        cluster.end(cluster.ids("web")[0], TaskState::Complete);
    }
    cluster.up(job);
    assert_eq!((cluster.verdict("web"), cluster.summary("web").finished), (Verdict::Done, 5));
    cluster.command(Command::Restart(cluster.id("web"))).unwrap();
    assert_eq!((cluster.revisions("web"), cluster.summary("web").finished), (vec![2, 2], 0));
}

#[test]
fn a_global_job_runs_once_on_each_node() {
    let mut cluster = Cluster::new(2);
    cluster.up(web("exit", 0, json!({"mode": "global-job"})));
    cluster.set_status(1, NodeStatus::Down);
    cluster.set_status(1, NodeStatus::Ready);
    cluster.join(3, json!({}));
    assert_eq!(cluster.spread("web"), [0, 0, 1]);
    assert_eq!((cluster.wait("web"), cluster.summary("web").finished), (Verdict::Done, 3));
}

#[test]
fn a_job_with_a_schedule_does_not_run_at_deploy_and_says_so() {
    let mut cluster = Cluster::new(1);
    let outcome =
        cluster.up(web("exit", 0, json!({"mode": "global-job", "schedule": "0 3 * * *"})));
    assert_eq!(
        outcome.warnings,
        ["service web: this version keeps no schedules, so the job does not run"]
    );
    assert_eq!(cluster.state.tasks().count(), 0);
}
