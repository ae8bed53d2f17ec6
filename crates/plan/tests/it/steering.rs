//! Pausing and undoing rollouts, and the restarts that `depends_on` asks for.

use muster_model::{
    command::{Action, Command},
    content::ContentKind,
    rollout::RolloutAction::{self, Abort, Pause, Promote, Resume, Undo},
    service::RevisionNumber,
    task::TaskState,
    time::Span,
};
use muster_plan::progress::{self, RolloutWord, Verdict};
use serde_json::{Value, json};

use crate::cluster::{Cluster, actions, service, web, with};

/// Steers `web`. As with the API, what the command itself records is no failure of it.
pub fn steer(cluster: &mut Cluster, action: RolloutAction) -> Action {
    let outcome = cluster.command(Command::Rollout { service: cluster.id("web"), action }).unwrap();
    cluster.since = cluster.since + Span::from_nanos(1);
    outcome.effects[0].action
}

pub fn obstacle(cluster: &mut Cluster, action: RolloutAction) -> String {
    let (since, least_ready) = (cluster.since, cluster.least_ready);
    let refusal = cluster.refused(Command::Rollout { service: cluster.id("web"), action });
    (cluster.since, cluster.least_ready) = (since, least_ready);
    refusal
}

fn to(revision: u32) -> RolloutAction {
    Undo { to: Some(RevisionNumber(revision)) }
}

fn with_secret(replicas: u32, data: &str) -> Value {
    let reads = json!({"task": {"process": {"secret_env": {"A": "key"}}}});
    let contents = json!({"contents": [{"kind": "secret", "name": "key", "data": data}]});
    with(web("ok", replicas, reads), contents)
}

#[test]
fn a_persons_pause_outlasts_failovers_deadlines_and_deploys_of_the_same_file() {
    let more = json!({"update": {"delay": "10s"}, "rollout": {"deadline": "40s"}});
    let mut cluster = Cluster::new(3);
    cluster.up(web("ok", 3, more.clone()));
    cluster.deploy(web("ok:2", 3, more.clone()));
    let (deployed, paused) =
        (cluster.since, "the update is paused: `muster rollout pause` asked for that");
    cluster.run(2000);
    assert_eq!(
        [Pause, Pause].map(|it| steer(&mut cluster, it)),
        [Action::Update, Action::Unchanged]
    );
    let waiter = progress::verdict(&cluster.state, cluster.id("web"), deployed, cluster.now);
    assert_eq!(waiter, Verdict::Failed { cause: paused.into(), task: None });

    cluster.fail_over();
    let again = cluster.up(web("ok:2", 3, more));
    assert!(again.warnings[0].contains("`muster rollout resume web`"));
    assert_eq!(cluster.says("web"), format!("failed: {paused}"));
    assert_eq!(cluster.revisions("web"), [2, 1, 1]);

    assert_eq!(
        [Resume, Resume].map(|it| steer(&mut cluster, it)),
        [Action::Roll, Action::Unchanged]
    );
    assert_eq!((cluster.wait("web"), cluster.revisions("web")), (Verdict::Done, vec![2; 3]));
    for action in [Pause, Resume, Abort] {
        assert!(obstacle(&mut cluster, action).contains("no rollout under way"));
    }
    assert!(obstacle(&mut cluster, Promote).contains("no canary"));
}

#[test]
fn new_bytes_in_a_secret_do_not_end_a_persons_pause() {
    let mut cluster = Cluster::new(3);
    cluster.up(with_secret(3, "AAAA"));
    let mut update = with_secret(3, "AAAA");
    update["services"][0]["task"]["image"]["reference"] = json!("ok:2");
    cluster.deploy(update);
    steer(&mut cluster, Pause);

    let rotated = cluster.up(json!({"contents": with_secret(3, "BBBB")["contents"]}));
    assert!(rotated.warnings[0].contains("`muster rollout resume web`"));
    assert!(cluster.says("web").starts_with("failed: the update is paused"));
    assert_eq!(cluster.revisions("web"), [1; 3]);
    steer(&mut cluster, Resume);
    assert_eq!((cluster.wait("web"), cluster.revisions("web")), (Verdict::Done, vec![3; 3]));
}

#[test]
fn a_floor_that_scaling_has_reached_never_puts_two_writers_on_one_volume() {
    let volume = json!([{"target": "/data", "source": {"volume": {"name": "data"}}}]);
    for (mounts, replaced) in [(json!([]), true), (volume, false)] {
        let mut cluster = Cluster::new(1);
        cluster.up(web(
            "ok",
            3,
            json!({"rollout": {"min_healthy": 2}, "task": {"mounts": mounts}}),
        ));
        let scaled = cluster.command(Command::Scale([(cluster.id("web"), 1)].into())).unwrap();
        assert_eq!(scaled.warnings.concat().contains("lower min_healthy"), !replaced);
        cluster.command(Command::Restart(cluster.id("web"))).unwrap();
        cluster.run(60_000);
        let running = cluster.tasks("web").into_iter().filter(|task| task.is_up());
        let running: Vec<_> = running.map(|task| task.revision.0).collect();
        assert_eq!((running, cluster.least_ready), (vec![1 + u32::from(replaced)], 1));
        assert_eq!(cluster.verdict("web") == Verdict::Done, replaced);
    }
}

#[test]
fn a_paused_rollback_resumes_as_a_rollback_and_its_failure_is_told() {
    let more = json!({"update": {"failure_action": "rollback"}, "rollback": {"delay": "10s"}});
    let mut cluster = Cluster::new(3);
    cluster.up(web("ok", 3, more.clone()));
    cluster.up(web("ok:2", 3, more));
    steer(&mut cluster, Undo { to: None });
    cluster.run(2000);
    steer(&mut cluster, Pause);
    cluster.run(60_000);
    assert_eq!(cluster.revisions("web"), [1, 2, 2]);
    assert!(obstacle(&mut cluster, Abort).contains("going back already"));

    steer(&mut cluster, Resume);
    assert_eq!(cluster.summary("web").rollout, RolloutWord::RollingBack);
    cluster.now = cluster.now + Span::from_millis(1);
    cluster.end(cluster.ids("web")[2], TaskState::Rejected);
    assert_eq!(
        cluster.says("web"),
        "failed: the rollback is paused: web.2 could not start: no such image"
    );
    assert_eq!(cluster.summary("web").revision.0, 1);
}

#[test]
fn undo_swaps_with_the_last_update_and_goes_further_back_when_told() {
    let mut cluster = Cluster::new(3);
    let stored = |cluster: &Cluster| {
        let service = cluster.state.find_service("web").unwrap();
        let revision = cluster.state.revision(service.id, service.revision).unwrap();
        let secret = revision.bindings.contents().next().unwrap();
        (service.spec.clone(), cluster.state.content(secret).unwrap().spec.data.clone())
    };
    cluster.up(with_secret(2, "AAAA"));
    assert!(obstacle(&mut cluster, Undo { to: None }).contains("no update to take back"));
    let mut states = vec![stored(&cluster)];
    for data in ["BBBB", "CCCC"] {
        let mut stack = with_secret(2, data);
        stack["services"][0]["labels"] = json!({"release": data});
        cluster.up(stack);
        states.push(stored(&cluster));
    }
    for (action, revision) in [(Undo { to: None }, 2), (Undo { to: None }, 3), (to(1), 1)] {
        assert_eq!(steer(&mut cluster, action), Action::Roll);
        assert_eq!((cluster.wait("web"), cluster.least_ready), (Verdict::Done, 1));
        assert_eq!(cluster.revisions("web"), [revision; 2]);
        assert!(stored(&cluster) == states[revision as usize - 1]);
    }
    assert_eq!(steer(&mut cluster, to(1)), Action::Unchanged);
    assert!(obstacle(&mut cluster, to(9)).contains("has no revision 9"));

    // The file that says what runs again restarts nothing.
    let tasks = cluster.ids("web");
    cluster.up(with_secret(2, "AAAA"));
    assert_eq!(cluster.ids("web"), tasks);

    cluster.scale("web", 4);
    steer(&mut cluster, to(2));
    assert_eq!((cluster.wait("web"), cluster.revisions("web")), (Verdict::Done, vec![2; 4]));
}

#[test]
fn undo_names_what_is_gone_and_fails_the_deploy_that_it_cuts_short() {
    let mut cluster = Cluster::new(1);
    cluster.up(with_secret(1, "AAAA"));
    cluster.up(web("ok:2", 1, json!({})));
    let names = vec!["key".parse().unwrap()];
    cluster.command(Command::RemoveContent { kind: ContentKind::Secret, names }).unwrap();
    assert!(obstacle(&mut cluster, to(1)).contains("whose secret key has been removed"));

    cluster.up(web("slow", 1, json!({})));
    let deployed = cluster.since;
    steer(&mut cluster, Abort);
    assert_eq!((cluster.wait("web"), cluster.revisions("web")), (Verdict::Done, vec![2]));
    cluster.since = deployed;
    assert!(cluster.says("web").starts_with("failed: the update was rolled back: `muster rollout"));
}

#[test]
fn the_version_moves_with_the_spec_and_not_with_its_rollout() {
    let more = json!({"rollout": {"canary": 1}});
    let version = |cluster: &Cluster| cluster.state.find_service("web").unwrap().version;
    let mut cluster = Cluster::new(3);
    cluster.up(web("ok", 3, more.clone()));
    cluster.deploy(web("ok:2", 3, more));
    for action in [Pause, Resume, Promote] {
        steer(&mut cluster, action);
        cluster.fail_over();
        cluster.run(60_000);
        cluster.end(cluster.ids("web")[0], TaskState::Failed);
        assert_eq!(version(&cluster), 2, "{action:?}");
    }
    steer(&mut cluster, Undo { to: None });
    cluster.run(60_000);
    assert_eq!(version(&cluster), 3);
}

/// `front` follows `api`, which follows `web`. `other` only waits for `web`.
fn chain(image: &str, more: Value) -> Value {
    let after = |name: &str, restart| json!({"depends_on": {name: {"restart": restart}}});
    json!({"services": [
        service("web", image, 2, more),
        service("api", "ok", 1, after("web", true)),
        service("front", "ok", 1, after("api", true)),
        service("other", "ok", 1, after("web", false)),
    ]})
}

fn followers(cluster: &Cluster) -> [u32; 3] {
    ["api", "front", "other"].map(|name| cluster.revisions(name)[0])
}

#[test]
fn an_update_restarts_the_dependents_that_ask_for_it_in_order_and_a_crash_does_not() {
    let mut cluster = Cluster::new(3);
    cluster.up(chain("ok", json!({})));
    cluster.end(cluster.ids("web")[0], TaskState::Failed);
    cluster.scale("web", 3);
    cluster.up(chain("ok", json!({})));
    assert_eq!(followers(&cluster), [1, 1, 1]);

    let outcome = cluster.up(chain("ok:2", json!({})));
    assert_eq!(actions(&outcome), [Action::Roll, Action::Unchanged, Action::Roll, Action::Roll]);
    assert_eq!(followers(&cluster), [2, 2, 1]);
    let ready = |name| cluster.tasks(name).iter().map(|task| task.first_ready).max();
    assert!(ready("web") < ready("api") && ready("api") < ready("front"));

    cluster.command(Command::Restart(cluster.id("web"))).unwrap();
    cluster.run(60_000);
    cluster.up(chain("ok:2", json!({})));
    assert_eq!(followers(&cluster), [3, 3, 1]);
}

#[test]
fn dependents_follow_a_promotion_and_not_a_canary() {
    let more = json!({"rollout": {"canary": 1}});
    let mut cluster = Cluster::new(3);
    cluster.up(chain("ok", more.clone()));
    for (action, revisions) in [(Abort, [1, 1, 1]), (Promote, [2, 2, 1])] {
        cluster.up(chain("ok:2", more.clone()));
        assert_eq!(followers(&cluster), [1, 1, 1]);
        steer(&mut cluster, action);
        cluster.run(60_000);
        assert_eq!(followers(&cluster), revisions);
    }
}

#[test]
fn going_to_the_current_revision_does_not_take_back_a_change_in_place() {
    let mut cluster = Cluster::new(3);
    cluster.up(web("ok", 2, json!({})));
    let service = cluster.id("web");
    let mut spec = Box::new((*cluster.state.service(service).unwrap().spec).clone());
    spec.labels.insert("a".into(), "b".into());
    cluster.command(Command::Respecify { service, spec, logins: Default::default() }).unwrap();
    assert_eq!(steer(&mut cluster, to(1)), Action::Unchanged);
    assert_eq!(cluster.state.service(service).unwrap().spec.labels["a"], "b");
}
