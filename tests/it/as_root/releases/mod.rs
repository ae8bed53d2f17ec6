//! What each release stored opens whole, and the scripts written against it get their answers.
//!
//! Invariant: the nodes' clocks are set to fixed days, so no fixture expires. All that opening one
//! needs lies in its folder, the questions too.

mod keep;

use std::collections::BTreeSet;
use std::time::SystemTime;
use std::{fs, path::Path, process::Command};

use muster_lab::{Host, Output, Switch, releases, wait_for};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cluster::take_turn;
use super::stock_node::{StockNode, script};
use crate::MUSTER;

/// The first of January 2025, when every fixture is written.
const WRITTEN: i64 = 1_735_689_600;
const OPENED: i64 = WRITTEN + 30 * 24 * 3600;

const MANAGER: &[&str] = &["--listen", "198.18.0.1", "--api", "127.0.0.1:8443"];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum About {
    /// What a backup has too.
    State,
    Manager,
    Worker,
    /// Only the fields count, and not their values.
    Fields,
}

#[derive(Serialize, Deserialize)]
struct Question {
    about: About,
    script: String,
    answer: Value,
}

/// Runs programs as on another day.
struct Clock(String);

impl Clock {
    fn at(seconds: i64) -> Self {
        let now = i64::try_from(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()).unwrap();
        Self(format!("{:+}s", seconds - now))
    }

    #[track_caller]
    fn serve(&self, host: &Host, options: &[&str]) -> StockNode {
        let mut command = Command::new("faketime");
        command.args(["--exclude-monotonic", "-f", &self.0, MUSTER]);
        let node = StockNode::start(host, command, options);
        assert!(node.serve.is_running(), "{}", node.log());
        node
    }

    /// `get PATH` calls the node's socket.
    #[track_caller]
    fn sh(&self, host: &Host, text: &str) -> Output {
        let prelude = format!(
            r#"cd /var/lib/work
            export XDG_CONFIG_HOME=$PWD
            muster() {{ faketime --exclude-monotonic -f {} muster "$@"; }}
            get() {{ curl -fsS --noproxy '*' --unix-socket ../muster/muster.sock "http://localhost$1"; }}"#,
            self.0
        );
        script(host, &format!("{prelude}\n{text}"))
    }

    fn answer(&self, host: &Host, about: About, script: &str) -> Result<Value, Output> {
        let text = self.sh(host, script).ok()?;
        let answer = serde_json::from_str(&text).unwrap_or(Value::String(text));
        Ok(if about == About::Fields { Vec::from_iter(fields("", &answer)).into() } else { answer })
    }

    #[track_caller]
    fn ask(&self, node: &StockNode, Question { about, script, answer }: &Question) {
        wait_for(script, || {
            let now = self
                .answer(&node.host, *about, script)
                .map_err(|it| format!("{it}{}", node.log()))?;
            let has = |field: &&Value| now.as_array().unwrap().contains(field);
            let lost = match about {
                About::Fields => {
                    answer.as_array().unwrap().iter().find(|it| !has(it)).map(Value::to_string)
                }
                _ => loss(answer, &now),
            };
            lost.map_or(Ok(()), |lost| Err(format!("{lost} is lost\n{}", node.log())))
        });
    }
}

/// The first thing of `then` that `now` lacks. An object may gain fields, and a list grow at its end.
fn loss(then: &Value, now: &Value) -> Option<String> {
    let within = |step: String, then, now: Option<&Value>| match now {
        Some(now) => loss(then, now).map(|rest| step + &rest),
        None => Some(step),
    };
    match then {
        Value::Object(all) if now.is_object() => {
            all.iter().find_map(|(key, then)| within(format!(".{key}"), then, now.get(key)))
        }
        Value::Array(all) if now.is_array() => all
            .iter()
            .enumerate()
            .find_map(|(at, then)| within(format!("[{at}]"), then, now.get(at))),
        _ => (then != now).then(|| format!(" = {then}, now {now},")),
    }
}

fn fields(place: &str, value: &Value) -> BTreeSet<String> {
    let inner = match value {
        Value::Object(all) => {
            all.iter().flat_map(|(key, it)| fields(&format!("{place}.{key}"), it)).collect()
        }
        Value::Array(all) => all.iter().flat_map(|it| fields(&format!("{place}[]"), it)).collect(),
        _ => BTreeSet::new(),
    };
    if inner.is_empty() && place.ends_with("[]") {
        inner
    } else {
        &inner | &BTreeSet::from([place.to_owned()])
    }
}

fn programs() -> Vec<&'static str> {
    [&["faketime", "jq", "tar", "curl", "minisign"], Host::SYSTEMD_PROGRAMS].concat()
}

/// Tasks mount this busybox, so that no fixture holds a program.
fn furnish(host: &Host) {
    host.sh("mkdir -p /var/lib/work; cp $(command -v busybox) /var/lib/work");
}

/// The manager's host and the worker's, always at the same addresses.
fn hosts(switch: &Switch) -> [Host; 2] {
    [Host::new("m1"), Host::with_systemd("w1")].map(|host| {
        switch.connect(&host);
        furnish(&host);
        host
    })
}

fn unpack(host: &Host, archive: &Path) {
    host.sh(&format!("tar -xzf '{}' --numeric-owner -C /var/lib", archive.display()));
}

fn questions(release: &Path) -> Vec<Question> {
    serde_json::from_slice(&fs::read(release.join("questions.json")).unwrap()).unwrap()
}

#[test]
fn the_data_directories_of_every_release_open_whole() {
    let Some(_turn) = take_turn(&programs()) else { return };
    for release in releases::all() {
        let (switch, clock) = (Switch::new(), Clock::at(OPENED));
        let [m1, w1] = hosts(&switch);
        unpack(&m1, &release.join("manager.tar.gz"));
        unpack(&w1, &release.join("worker.tar.gz"));
        let manager = clock.serve(&m1, MANAGER);
        clock.sh(&m1, "muster unlock <unlock.key").success();
        let worker = clock.serve(&w1, &[]);
        for question in questions(&release) {
            clock.ask(if question.about == About::Worker { &worker } else { &manager }, &question);
        }
        for log in [manager.log(), worker.log()] {
            assert!(!log.contains("cannot read") && !log.contains("damaged"), "{log}");
        }
    }
}

#[test]
fn the_backup_of_every_release_restores_whole() {
    let Some(_turn) = take_turn(&programs()) else { return };
    for release in releases::all() {
        let (switch, clock, host) = (Switch::new(), Clock::at(OPENED), Host::new("m2"));
        switch.connect(&host);
        unpack(&host, &release.join("backup.tar.gz"));
        let restored =
            clock.sh(&host, "muster restore state.bak --key-file state.key --json").json();
        assert!(["id", "services", "nodes"].iter().all(|field| restored.get(field).is_some()));
        let manager = clock.serve(&host, MANAGER);
        for question in questions(&release).iter().filter(|it| it.about == About::State) {
            clock.ask(&manager, question);
        }
    }
}

#[test]
fn a_changed_or_missing_value_is_a_loss_and_a_new_one_is_not() {
    use serde_json::json;
    let then = json!({"a": [1, {"b": null}]});
    for (now, lost) in [
        (json!({"a": [1, {"b": null, "c": 1}, 3], "d": 1}), None),
        (json!({"a": [1, {}]}), Some(".a[1].b")),
        (json!({"a": [2]}), Some(".a[0] = 1, now 2,")),
    ] {
        assert_eq!(loss(&then, &now).as_deref(), lost);
    }
}
