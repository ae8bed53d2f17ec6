//! A real Prometheus, with the example files.

use std::{collections::BTreeSet, process::Command};

use muster_lab::{Host, Signal, can_run, releases::assert_still_offered, shell, wait_for};
use serde_json::Value;

use super::{get, sample, wait_for_sample};
use crate::as_root::{
    cluster::{
        fixture::Site,
        manual::{blocks, typed},
    },
    machine::{Console, test_image},
};

const CONFIG: &str = include_str!("../../../../examples/monitoring/prometheus.yml");
const ALERTS: &str = include_str!("../../../../examples/monitoring/alerts.yml");
const MANUAL: &str = include_str!("../../../../docs/monitoring.md");

const STACK: &str = r#"
    x-exporter: &exporter
      <<: *idle
      command:
        - sh
        - -c
        - echo "answer{by=\"$$(hostname)\"} 42" >/www/stats; exec httpd -f -p 9100 -h /www
    services:
      each:
        <<: *exporter
        ports: [{target: 9100, mode: host}]
        deploy:
          mode: global
          labels: {prometheus.io/port: 9100, prometheus.io/path: /stats, "odd label": "a\"\n}"}
      inner:
        <<: *exporter
        deploy: {replicas: 2, labels: {prometheus.io/port: 9100}}
"#;

/// The values of `label` in the series that a query gives.
fn ask(host: &Host, query: &str, label: &str) -> Result<Vec<String>, String> {
    let mut curl = Command::new("curl");
    curl.args(["-sSf", "http://127.0.0.1:9090/api/v1/query", "--data-urlencode"]);
    curl.arg(format!("query={query}"));
    let answer = host.run(curl).ok().map_err(|failed| failed.to_string())?;
    let answer: Value = serde_json::from_str(&answer).unwrap();
    let series = answer["data"]["result"].as_array().unwrap().iter();
    let mut values: Vec<_> =
        series.map(|it| it["metric"][label].as_str().unwrap_or_default().to_owned()).collect();
    values.sort();
    Ok(values)
}

#[track_caller]
fn wait_for_series(host: &Host, query: &str, label: &str, wanted: &[&str]) {
    wait_for(&format!("{query} to give {wanted:?}"), || {
        let found = ask(host, query, label)?;
        let targets = || host.sh("curl -sS http://127.0.0.1:9090/api/v1/targets");
        if found == wanted { Ok(()) } else { Err(format!("{found:?}, from {}", targets())) }
    });
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words.filter(|word| word.starts_with("muster_") || word.starts_with("process_"));
    names.map(|name| name.trim_end_matches("_bucket").trim_end_matches("_sum")).collect()
}

/// Each metric with its type, and the labels that Muster gives a discovered target.
fn offered(page: &str, groups: &[Value]) -> BTreeSet<String> {
    let metrics = page.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    let labels = groups.iter().flat_map(|group| group["labels"].as_object().unwrap().keys());
    metrics.map(str::to_owned).chain(labels.cloned()).collect()
}

#[test]
fn the_example_alerts_fire_when_they_should() {
    if !can_run(&["promtool"]) {
        return;
    }
    let host = Host::new("rules");
    host.write("alerts.yml", ALERTS);
    host.write("test.yml", include_str!("alerts_test.yml"));
    host.sh("promtool check rules alerts.yml && promtool test rules test.yml");
    for name in ALERTS.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(include_str!("alerts_test.yml").contains(name), "{name} is not tested");
    }
}

#[test]
fn prometheus_scrapes_a_cluster_and_finds_its_tasks() {
    let Some(mut site) = Site::empty(&["prometheus", "promtool", "curl"]) else { return };
    site.add("m1").start(&["--api", "0.0.0.0:8443"]);
    site.wait_until_whole();
    site.join("m2", "manager");
    site.join("w1", "worker");
    site.wait_until_whole();
    site.load(&test_image());

    let (watcher, api) = (site.outsider("watcher"), format!("{}:8443", site["m1"].address()));
    let mut preparation = typed(blocks(MANUAL, "sh")[0], site.dir());
    preparation.env("MUSTER_DATA_DIR", site["m1"].data_dir());
    site["m1"].host.run(preparation).success();
    for file in ["muster.token", "muster-ca.pem"] {
        watcher.write(file, std::fs::read(site.dir().join(file)).unwrap());
    }
    watcher.write("alerts.yml", ALERTS);
    let config = CONFIG.replace(r#", "192.0.2.2:8443", "192.0.2.3:8443""#, "");
    let config = config.replace("192.0.2.1:8443", &api).replace("15s", "1s");
    // An answer may take longer than the interval here, and no timeout may.
    watcher.write("prometheus.yml", config.replace("scrape_interval: 1s", "scrape_interval: 4s"));
    watcher.sh("promtool check config prometheus.yml");
    let _prometheus = watcher.spawn(shell(
        "exec prometheus --config.file prometheus.yml --storage.tsdb.path data \
         --web.listen-address 127.0.0.1:9090",
    ));
    let m1 = Console(&*site["m1"]);
    m1.deploy(STACK);

    let status = |path: &str| {
        watcher.sh(&format!(
            "curl -sS --cacert muster-ca.pem -o /dev/null -w '%{{http_code}}' https://{api}{path}"
        ))
    };
    let paths = ["/healthz", "/readyz", "/metrics", "/discovery/tasks", "/discovery/nodes"];
    assert_eq!(paths.map(status), ["200", "200", "401", "401", "401"]);

    // From a task's network, every target answers, each for itself.
    let (_, groups) = get(&m1, "/discovery/tasks?network=app_default&of=app_inner");
    let groups: Vec<Value> = serde_json::from_str(&groups).unwrap();
    let local = m1.tasks("app_each").into_iter().find(|it| it.node.as_deref() == Some("m1"));
    let local = local.unwrap();
    assert_eq!(groups.len(), 2);
    for group in &groups {
        let url = format!("http://{}/stats", group["targets"][0].as_str().unwrap());
        let page = wait_for(&url, || m1.inside(&local, &format!("wget -qO- {url}")).ok());
        let task = group["labels"]["__meta_muster_task_id"].as_str().unwrap();
        assert!(task.starts_with(page.split('"').nth(1).unwrap()), "{page} is not of {task}");
    }
    assert_eq!(get(&m1, "/discovery/tasks?netwrok=a").0, 400);
    assert_eq!(get(&m1, "/metrics?node=w9").0, 404);

    let ready = r#"muster_service_tasks_ready{service="app_each",stack="app"}"#;
    let page = wait_for_sample(&m1, ready, 3.0);
    watcher.run_with_input(shell("promtool check metrics"), &page).success();
    let exported = metrics_in(&page).into_iter().filter(|name| !name.ends_with("_count")).collect();
    let unknown: Vec<_> = metrics_in(ALERTS).difference(&exported).copied().collect();
    assert!(unknown.is_empty(), "no node exports {unknown:?}");
    let unexplained: Vec<_> = exported.difference(&metrics_in(MANUAL)).copied().collect();
    assert!(unexplained.is_empty(), "the manual lacks {unexplained:?}");
    let nodes: Vec<Value> = serde_json::from_str(&get(&m1, "/discovery/nodes").1).unwrap();
    assert_still_offered("metrics.txt", &offered(&page, &[groups, nodes].concat()));
    assert!(sample(&page, "muster_raft_applied_index").unwrap() > 0.0);
    assert!(sample(&page, "muster_planner_pass_duration_seconds_count").unwrap() > 0.0);
    assert!(sample(&page, "muster_store_commit_duration_seconds_count").unwrap() > 0.0);

    wait_for_series(&watcher, &format!("{ready} == 3"), "job", &["muster-managers"]);
    let certified = "muster_node_certificate_expiry_timestamp_seconds > time() + 80 * 86400";
    wait_for_series(&watcher, certified, "node", &["m1", "m2", "w1"]);
    wait_for_series(&watcher, r#"muster_info{role="worker"}"#, "instance", &["w1"]);
    let answers = r#"answer{job="tasks",service="app_each",stack="app"} == 42"#;
    wait_for_series(&watcher, answers, "node", &["m1", "m2", "w1"]);
    wait_for_series(&watcher, "up == 0", "instance", &[]);

    let crash = "services: {crash: {<<: *idle, command: [/bin/false], restart: 'no'}}";
    m1.deploy_with(crash, &["--detach"]).exits(0);
    let failures = r#"muster_service_task_failures_total{service="app_crash",stack="app"}"#;
    wait_for_sample(&m1, failures, 1.0);

    site["m2"].stop(Signal::KILL);
    let page = wait_for_sample(&site["m1"], "muster_store_has_leader", 0.0);
    assert_eq!((sample(&page, "muster_ready"), sample(&page, ready)), (Some(0.0), None));
    assert_eq!(paths.map(status)[..2], ["200", "503"]);
    wait_for_series(&watcher, "muster_store_has_leader == 0", "instance", &[&api]);
    let page = wait_for_sample(&site["w1"], "muster_ready", 0.0);
    assert!(sample(&page, r#"muster_agent_tasks{state="running"}"#).unwrap() >= 1.0);
    let (code, groups) = get(&site["m1"], "/discovery/tasks");
    assert!(code == 200 && groups.contains("app_each"), "{groups}");
    assert_eq!(get(&site["w1"], "/discovery/tasks").0, 421);
}
