//! Writes the present version's fixtures: a small cluster with every kind of object.

use std::fs;

use muster_lab::{Image, Switch, can_run, releases};

use super::{About, Clock, MANAGER, Question, WRITTEN, hosts, programs};
use crate::as_root::stock_node::{source, var_lib};

#[test]
#[ignore = "`make keep-release` runs it"]
fn keep_this_release() {
    let release = releases::being_kept().expect("MUSTER_KEEP_RELEASE should be set");
    assert!(can_run(&programs()));
    let (switch, clock) = (Switch::new(), Clock::at(WRITTEN));
    let [m1, w1] = hosts(&switch);
    let work = var_lib(&m1).join("work");
    fs::write(work.join("stack.yaml"), source("releases/stack.yaml")).unwrap();
    Image::new("localhost:5000/tiny:1")
        .file("/data/seed", 0o644, "from the image\n")
        .save(work.join("image.tar"));

    let manager = clock.serve(&m1, MANAGER);
    let token = clock.sh(&m1, "muster token worker").success();
    let worker = clock.serve(&w1, &["--join", "198.18.0.1", "--token", token.trim()]);
    clock.sh(&m1, &source("releases/build.sh")).success();
    fs::copy(work.join("pod.tar.gz"), var_lib(&w1).join("work/pod.tar.gz")).unwrap();
    clock.sh(&m1, &source("releases/finish.sh")).success();

    let mut questions = Vec::new();
    for line in source("releases/questions.txt").lines().filter(|it| !it.starts_with('#')) {
        let Some((about, script)) = line.split_once(' ') else { continue };
        let about = serde_json::from_value(about.into()).unwrap();
        let host = if about == About::Worker { &w1 } else { &m1 };
        let answer = clock.answer(host, about, script).unwrap_or_else(|it| panic!("{it}"));
        assert!(answer.to_string().len() > 4, "{script} says only {answer}");
        questions.push(Question { about, script: script.to_owned(), answer });
    }
    let questions = serde_json::to_string_pretty(&questions).unwrap() + "\n";
    assert!(!questions.contains(m1.dir().parent().unwrap().to_str().unwrap()));
    fs::write(release.join("questions.json"), questions).unwrap();
    clock.sh(&m1, "muster backup state.bak --key-file state.key").success();

    // The nodes end as in a crash, so that their tasks are still on record.
    manager.stop_child("KILL");
    worker.stop_child("KILL");
    for (name, host, paths) in [
        ("manager", &m1, "muster work"),
        ("worker", &w1, "muster"),
        ("backup", &m1, "work/muster work/state.bak work/state.key"),
    ] {
        host.sh(&format!(
            "tar -czf '{archive}' -C /var/lib --numeric-owner --one-file-system \
                 --exclude work/busybox --exclude 'work/again.*' {paths}
             ! zcat '{archive}' | grep -aoF -e {} -e {}",
            host.dir().display(),
            crate::MUSTER,
            archive = release.join(format!("{name}.tar.gz")).display(),
        ));
    }
}
