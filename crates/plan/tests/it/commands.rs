//! Deploying, scaling and removing.

use muster_model::{
    command::{Action, Command},
    content::ContentKind,
    limits::REVISIONS_MAX,
    node::Role,
    refusal::{Refusal, RefusalKind},
    task::{DesiredState, Slot, TaskState},
    time::Span,
};
use muster_plan::progress::{self, Verdict};
use serde_json::{Value, json};

use crate::cluster::{Cluster, actions, deployment, node, service, web, with};

fn shop(secret: &str) -> Value {
    let uses_all = json!({
        "task": {
            "network": {"attached": [{"network": "net"}]},
            "secrets": [{"source": "key", "target": "key", "mode": 256}],
            "mounts": [{"target": "/data", "source": {"volume": {"name": "data"}}}],
        },
        "endpoint": {"ports": [{"target": 80, "published": {"first": 80, "last": 80}}]},
    });
    json!({
        "stack": "shop",
        "services": [service("web", "ok", 2, uses_all), service("other", "ok", 1, json!({}))],
        "networks": [{"name": "net", "subnets": [{"cidr": "192.0.2.0/24"}]}],
        "contents": [{"kind": "secret", "name": "key", "data": secret}],
    })
}

#[test]
fn one_pass_takes_a_deploy_to_tasks_with_nodes_and_addresses() {
    let mut cluster = Cluster::new(2);
    assert_eq!(actions(&cluster.deploy(shop("AAAA"))), [Action::Create; 4]);
    assert_eq!(cluster.spread("web"), [1, 1]);
    for task in cluster.tasks("web") {
        let seen = (task.desired, task.status.state, task.addresses.len());
        assert_eq!(seen, (DesiredState::Running, TaskState::Assigned, 1));
    }
}

#[test]
fn deploying_the_same_again_changes_nothing() {
    let mut cluster = Cluster::new(1);
    cluster.up(shop("AAAA"));
    let sequence = cluster.state.sequence();
    assert_eq!(actions(&cluster.deploy(shop("AAAA"))), [Action::Unchanged; 4]);
    cluster.join(1, json!({}));
    assert_eq!((cluster.state.sequence(), cluster.verdict("web")), (sequence, Verdict::Done));
}

#[test]
fn tasks_are_replaced_only_for_what_they_depend_on() {
    let port = |mode| json!({"endpoint": {"ports": [{"target": 80, "mode": mode}]}});
    for (edit, action) in [
        (json!({"labels": {"a": "b"}}), Action::Update),
        (json!({"update": {"parallelism": 2}}), Action::Update),
        (json!({"endpoint": {"mode": "dnsrr"}}), Action::Update),
        (port("ingress"), Action::Update),
        (port("host"), Action::Roll),
        (json!({"task": {"process": {"env": {"A": "b"}}}}), Action::Roll),
    ] {
        let mut cluster = Cluster::new(1);
        cluster.up(web("ok", 2, json!({})));
        let before = cluster.ids("web");
        assert_eq!(actions(&cluster.up(web("ok", 2, edit.clone()))), [action], "{edit}");
        assert_eq!(cluster.ids("web") == before, action == Action::Update, "{edit}");
        assert_eq!(cluster.state.find_service("WEB").unwrap().version, 2, "{edit}");
    }
}

#[test]
fn a_deploy_keeps_the_pinned_digest_and_the_count_of_restarts() {
    let pinned = |digit: &str| json!({"task": {"image": {"pinned": format!("sha256:{}", digit.repeat(64))}}});
    let mut cluster = Cluster::new(1);
    cluster.up(web("ok", 1, pinned("a")));
    let restarted = cluster.command(Command::Restart(cluster.id("web"))).unwrap();
    assert_eq!((actions(&restarted), cluster.wait("web")), (vec![Action::Roll], Verdict::Done));
    assert_eq!(actions(&cluster.up(web("ok", 1, json!({})))), [Action::Unchanged]);
    assert_eq!(actions(&cluster.up(web("ok", 1, pinned("b")))), [Action::Roll]);
    cluster.up(web("ok:2", 1, json!({})));
    let spec = &cluster.state.find_service("web").unwrap().spec;
    assert_eq!(spec.task.image.as_ref().unwrap().pinned, None);
}

#[test]
fn a_deploy_is_done_once_unchecked_tasks_have_stayed_up() {
    for (image, more, millis) in [
        ("checked", json!({}), 100),
        ("ok", json!({}), 1100),
        ("checked", json!({"update": {"monitor": "3s"}}), 3100),
    ] {
        let mut cluster = Cluster::new(1);
        cluster.deploy(web(image, 2, more));
        assert_eq!(cluster.says("web"), "converging: web.1 is assigned");
        assert_eq!(
            (cluster.wait("web"), cluster.elapsed()),
            (Verdict::Done, Span::from_millis(millis))
        );
    }
}

#[test]
fn scaling_down_drops_what_does_least_and_waits_for_it_to_stop() {
    let mut cluster = Cluster::new(2);
    cluster.up(web("ok", 6, json!({})));
    cluster.end(cluster.ids("web")[0], TaskState::Failed);
    cluster.scale("web", 4);
    assert_eq!(cluster.slots("web"), [2, 3, 4, 5].map(Slot::Number));
    assert_eq!(cluster.spread("web"), [2, 2]);
    assert_eq!(cluster.says("web"), "converging: web.1 is stopping");
    assert_eq!(cluster.wait("web"), Verdict::Done);
    assert_eq!(cluster.state.tasks().count(), 4);
    cluster.scale("web", 5);
    assert_eq!(cluster.slots("web"), [1, 2, 3, 4, 5].map(Slot::Number));
}

#[test]
fn new_bytes_roll_only_their_users_and_old_versions_go_with_their_revisions() {
    let mut cluster = Cluster::new(1);
    cluster.up(shop("AAAA"));
    let expected = [Action::Unchanged, Action::Update, Action::Roll, Action::Unchanged];
    assert_eq!(actions(&cluster.up(shop("BBBB"))), expected);
    for digit in 10..30 {
        let spec = json!({"kind": "secret", "name": "key", "data": format!("AA{digit}")});
        let outcome =
            cluster.command(Command::CreateContent(serde_json::from_value(spec).unwrap()));
        assert_eq!(actions(&outcome.unwrap()), [Action::Update, Action::Roll]);
        assert_eq!(cluster.wait("web"), Verdict::Done);
    }
    assert_eq!(cluster.state.revisions(cluster.id("web")).count(), REVISIONS_MAX);
    assert_eq!(cluster.state.content_versions(ContentKind::Secret, "key").count(), REVISIONS_MAX);
    assert_eq!(cluster.revisions("other"), [1]);
}

#[test]
fn a_stack_can_be_deployed_while_its_removal_is_still_stopping() {
    let mut cluster = Cluster::new(1);
    cluster.up(shop("AAAA"));
    let old = cluster.id("web");
    assert_eq!(actions(&cluster.remove_stack("shop")), [Action::Remove; 4]);
    let removal = |it: &Cluster| progress::verdict(&it.state, old, it.since, it.now);
    assert!(matches!(removal(&cluster), Verdict::Converging { .. }));
    assert_eq!(actions(&cluster.deploy(shop("BBBB"))), [Action::Create; 4]);
    assert_eq!(
        cluster.says("web"),
        "converging: web.1 waits for the removed service of the same name to leave its volumes"
    );
    assert_eq!((cluster.wait("web"), removal(&cluster)), (Verdict::Done, Verdict::Done));
    assert!(cluster.state.retired_contents().is_empty());
}

#[test]
fn prune_removes_the_stacks_unlisted_services() {
    let mut cluster = Cluster::new(1);
    cluster.up(shop("AAAA"));
    cluster.up(json!({"services": [service("outsider", "ok", 1, json!({}))]}));
    let only_other = json!({"stack": "shop", "services": [service("other", "ok", 1, json!({}))]});
    assert_eq!(actions(&cluster.up(only_other.clone())), [Action::Unchanged]);
    let pruned = cluster.up(with(only_other, json!({"prune": true})));
    assert_eq!(actions(&pruned), [Action::Remove, Action::Unchanged]);
    assert_eq!(cluster.state.services().count(), 2);
}

#[test]
fn removing_a_stack_keeps_what_another_service_uses() {
    let mut cluster = Cluster::new(1);
    cluster.up(shop("AAAA"));
    let attached = json!({"task": {"network": {"attached": [{"network": "net"}]}}});
    cluster.up(json!({"services": [service("guest", "ok", 1, attached)]}));
    assert_eq!(
        cluster.remove_stack("shop").warnings,
        ["not removed: network net is in use by guest; change or remove that first"]
    );
}

#[test]
fn a_refusal_names_the_object_and_the_fix_and_changes_nothing() {
    let mut cluster = Cluster::new(1);
    cluster.up(shop("AAAA"));
    let in_shop = |services: Value| deployment(json!({"stack": "shop", "services": services}));
    let new =
        |more| in_shop(json!([service("fine", "ok", 1, json!({})), service("new", "ok", 1, more)]));
    let network = |more| deployment(json!({"stack": "shop", "networks": [more]}));
    let names = vec!["key".parse().unwrap()];
    for (command, text) in [
        (
            new(json!({"task": {"process": {"secret_env": {"A": "pw"}}}})),
            "service new needs secret pw, which does not exist; add it with `muster secret create pw FILE`",
        ),
        (
            new(json!({"depends_on": {"db": {}}})),
            "service new needs service db, which does not exist; deploy it first",
        ),
        (
            new(
                json!({"endpoint": {"ports": [{"target": 1, "published": {"first": 80, "last": 80}}]}}),
            ),
            "service new cannot publish port 80/tcp, because service web does; choose another port",
        ),
        (
            deployment(web("ok", 1, json!({}))),
            "service web exists already in stack shop; choose another name, or remove it first",
        ),
        (
            in_shop(json!([service("other", "ok", 1, json!({"mode": "global"}))])),
            "service other is replicated and cannot become global; `muster rm other` first",
        ),
        (
            network(json!({"name": "net", "internal": true})),
            "the `internal` setting of network net cannot change while services use it; \
             remove them first, or give the new network another name",
        ),
        (
            network(json!({"name": "wide", "subnets": [{"cidr": "192.0.0.0/16"}]})),
            "subnet 192.0.0.0/16 of network wide overlaps 192.0.2.0/24 of network net; \
             choose another, or leave it out to have one picked",
        ),
        (
            Command::RemoveContent { kind: ContentKind::Secret, names },
            "secret key is in use by web; change or remove that first",
        ),
        (
            Command::Remove {
                services: vec![cluster.id("web")],
                stacks: vec!["shpo".parse().unwrap()],
            },
            "there is no stack \"shpo\"; did you mean `shop`?",
        ),
    ] {
        assert_eq!(cluster.refused(command), text);
    }
}

#[test]
fn a_cycle_is_refused_even_when_it_closes_over_two_deploys() {
    let after = |name, other: &str| json!({"services": [service(name, "ok", 1, json!({"depends_on": {other: {"optional": true}}}))]});
    let mut cluster = Cluster::new(1);
    cluster.up(after("a", "b"));
    let refusal = cluster.refused(deployment(after("b", "a")));
    assert_eq!(refusal, "these services wait for each other: b -> a -> b; drop one depends_on");
}

#[test]
fn objects_are_found_by_name_or_by_the_start_of_their_id() {
    let mut cluster = Cluster::new(2);
    cluster.up(shop("AAAA"));
    let (state, task) = (&cluster.state, cluster.ids("web")[1]);
    for text in [task.to_string(), task.short(), "Web.2".to_owned()] {
        assert_eq!(state.find_task(&text).unwrap().id, task);
    }
    assert!(matches!(state.find_node("000"), Err(Refusal::Ambiguous { .. })));
    for text in ["", "é", "muster-egress", &"z".repeat(30)] {
        assert_eq!(state.find_network(text).unwrap_err().kind(), RefusalKind::NotFound);
    }
    let twin = state.node(node(1)).unwrap().description.clone();
    let refusal = cluster.pass(|pass| pass.register(node(9), Role::Worker, twin)).unwrap_err();
    assert_eq!(refusal.kind(), RefusalKind::Conflict);
}
