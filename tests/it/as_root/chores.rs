//! The demo, the trial cluster and the benchmarks keep working.

use muster_lab::{Host, Image, can_run};
use xtask::bench::{self, Row};
use xtask::{cluster, demo};

use super::cluster::{scaled, take_turn};
use crate::MUSTER;

#[test]
fn the_demo_can_be_run_twice() {
    if !can_run(&[&Image::REDIS_PROGRAMS[..], &["curl"]].concat()) {
        return;
    }
    Host::run_this_test(|| {
        let options = demo::Options { muster: MUSTER.into(), port: 8099 };
        demo::run(&options).unwrap();
        demo::run(&options).unwrap();
        let page = demo::visit(options.port).unwrap();
        let earlier = 2 * demo::VISITS;
        assert!(page.starts_with(&format!("Visit {}, answered by web-", earlier + 1)), "{page}");
    });
}

#[test]
fn the_benchmarks_can_drive_muster() {
    let Some(_turn) = take_turn(&["iperf3"]) else { return };
    let traffic = scaled(Row::Latency, Row::Throughput);
    let options = bench::Options {
        muster: MUSTER.into(),
        rows: vec![
            Row::Processes,
            Row::Roll,
            Row::Failover,
            Row::Writes,
            Row::VerdictMemory,
            traffic,
        ],
        systems: vec![bench::Kind::Muster],
        rounds: 1,
        tasks: 2,
        json: true,
        chart: None,
    };
    let report: serde_json::Value = bench::run(&options).unwrap().parse().unwrap();
    for (row, column) in (0..5).map(|row| (row, "muster")).chain([(5, "service"), (5, "encrypted")])
    {
        assert!(report["rows"][row]["systems"][column]["median"].is_number(), "{report}");
    }
}

#[test]
fn the_trial_cluster_obeys_its_prompt_and_leaves_nothing() {
    let Some(_turn) = take_turn(&[]) else { return };
    let mut trial = cluster::Trial::start(MUSTER.as_ref()).unwrap();
    let deploy = format!("m2 deploy {}", trial.example().display());
    for line in [&deploy, "off w1", "on w1", "kill w2", "on w2", "cut m3", "mute w1 m1", "heal"] {
        trial.obey(line).unwrap();
    }
    for mistake in ["cut m9", "on m1", "dance", "m1 ps nothing"] {
        assert!(trial.obey(mistake).is_err(), "{mistake}");
    }
    let dir = trial.example().parent().unwrap().to_owned();
    drop(trial);
    assert!(!dir.exists());
}
