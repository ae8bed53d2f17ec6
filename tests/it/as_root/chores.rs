//! The demo and the benchmarks keep working.

use muster_lab::{Host, Image, can_run};
use xtask::{bench, demo};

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
    if !can_run(&[]) {
        return;
    }
    let options = bench::Options {
        muster: MUSTER.into(),
        rows: vec![bench::Row::PerTask],
        systems: vec![bench::Kind::Muster],
        rounds: 1,
        tasks: 2,
        json: true,
    };
    let report: serde_json::Value = bench::run(&options).unwrap().parse().unwrap();
    assert!(report["rows"][0]["systems"]["muster"]["median"].is_number(), "{report}");
}
