//! A small deploy is planned in its own pass, whatever else there is to do.

use muster_model::{node::Availability, state::State};
use muster_plan::{Pass, Planned};
use rand::{SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::cluster::{Cluster, deployment, service};

fn services(count: u32, replicas: u32) -> Value {
    let more = json!({"task": {"network": "none"}});
    let each = (0..count).map(|it| service(&format!("a{it}"), "ok", replicas, more.clone()));
    json!({"services": each.collect::<Vec<_>>()})
}

fn deploy_after(backlog: Value) -> Planned {
    let Cluster { state, now, .. } = Cluster::new(2);
    let rng = &mut StdRng::seed_from_u64(0);
    let mut pass = Pass::new(state, now, rng);
    pass.command(deployment(backlog)).unwrap();
    assert!(pass.is_full(), "a further command would not be planned in this pass");
    let planned = pass.finish();
    let mut pass = Pass::new(planned.state, now, rng);
    pass.wake(planned.unfinished);
    pass.command(deployment(json!({"services": [service("z", "ok", 3, json!({}))]}))).unwrap();
    pass.finish()
}

fn placed(state: &State, name: &str) -> usize {
    let tasks = state.service_tasks(state.find_service(name).unwrap().id);
    tasks.filter(|task| task.node.is_some()).count()
}

#[test]
fn it_waits_for_no_huge_services() {
    let Planned { state, unfinished, .. } = deploy_after(services(5, 5000));
    assert_eq!((placed(&state, "z"), unfinished.len()), (3, 5));
}

#[test]
fn it_waits_for_no_crowd_of_services() {
    let Planned { state, unfinished, .. } = deploy_after(services(500, 20));
    assert_eq!(placed(&state, "z"), 3);
    let done = state.services().filter(|it| placed(&state, it.spec.name.as_str()) == 20);
    assert_eq!(done.count() + unfinished.len(), 500);
}

#[test]
fn a_huge_service_that_finds_room_half_way_is_placed_whole() {
    let Cluster { state, now, .. } = Cluster::new(1);
    let (rng, only) = (&mut StdRng::seed_from_u64(0), crate::cluster::node(1));
    let mut pass = Pass::new(state, now, rng);
    pass.set_availability(only, Availability::Pause).unwrap();
    pass.command(deployment(services(1, 3000))).unwrap();
    let mut planned = pass.finish();
    for round in 0..20 {
        let mut pass = Pass::new(planned.state, now, rng);
        pass.wake(planned.unfinished);
        if round == 1 {
            pass.set_availability(only, Availability::Active).unwrap();
        }
        planned = pass.finish();
    }
    assert_eq!((placed(&planned.state, "a0"), planned.unfinished.len()), (3000, 0));
}
