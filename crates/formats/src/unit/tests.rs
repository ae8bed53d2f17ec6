use std::{
    fs,
    path::{Path, PathBuf},
};

use muster_model::spec::{FailureAction, Mode, Probe};
use serde_json::json;

use super::*;

/// Writes the files, and loads `names` from among them. Errors come one to a line.
fn load_from(files: &[(&str, &str)], names: &[&str]) -> Result<Units, String> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let paths: Vec<_> = names.iter().map(|name| folder.path().join(name)).collect();
    let local = |text: String| text.replace(&format!("{}/", folder.path().display()), "");
    match load(&paths) {
        Ok(it) => Ok(Units { warnings: it.warnings.into_iter().map(local).collect(), ..it }),
        Err(found) => Err(local(found.errors().map(|it| format!("{it}\n")).collect())),
    }
}

fn load_one(name: &str, text: &str) -> Result<Units, String> {
    load_from(&[(name, text)], &[name])
}

fn read(name: &str, text: &str) -> ServiceSpec {
    load_one(name, text).unwrap().specs.remove(0)
}

#[test]
fn a_doubled_percent_sign_keeps_a_check_from_being_expanded() {
    let spec = read("a@7.service", "[X-Muster]\nReadinessExec=check %i $(date +%%N) 5%");
    let Probe::Exec(command) = spec.task.readiness.unwrap().probe else { panic!() };
    assert_eq!(command[2], "check 7 $(date +%N) 5%");
}

#[test]
fn the_hash_is_fleets() {
    const SLEEP: &str = "1c6fb6f3684bafb0c173d8b8b957ceff031180c1";
    for (text, hash) in [
        ("[Service]\nExecStart=/bin/sleep 100\n", SLEEP),
        ("# note\n[Service]\n  ExecStart = /bin/sleep 100  \n; end", SLEEP),
        ("[Service]\r\nExecStart=/bin/sleep 100\r\n", SLEEP),
        ("Stray=1\n[Service]\n# off \\\nUser=a\nExecStart=/bin/sleep 100", SLEEP),
        ("[Unit]\n", "da39a3ee5e6b4b0d3255bfef95601890afd80709"),
        (
            "[Service]\nUser=a\n[Unit]\nDescription=d\n[Service]\nUser=b\n",
            "6d600d9ee3f2b4ce557ec8a060c31c5d03a23d8f",
        ),
        ("[Service]\nExecStart=/bin/echo a \\\n  b\n", "16e31d8583450b6e85589e482793aeeef480baee"),
        (
            "[Service]\nExecStart=/bin/echo a \\\n\nUser=b\n",
            "24001dcb4289e108259b1dbb18468abb5fbde4e2",
        ),
        ("[Service]\nEnvironment=\n", "fb7c7c1aaaa520e3d91d0a5a52472a1b9034ea04"),
        (
            "[X-Fleet]\nMachineMetadata=\"a=1\" \"b=2\"\n",
            "b2f1d754cba0aeca8048be9cc231a7539c508aa8",
        ),
    ] {
        assert_eq!(parse(text).unwrap().hash().to_string(), hash, "{text:?}");
        assert_eq!(read("a.service", text).unit().unwrap().1.hash().to_string(), hash);
    }
}

#[test]
fn a_value_keeps_its_continued_lines() {
    for (lines, value) in [
        ("A=2 # x", "2 # x"),
        ("A=a \\\n[b] \\\n# c", "a \\\n[b] \\\n# c"),
        ("A=a \\", "a \\"),
        ("A=a \\\n", "a \\\n"),
        ("A=a \\\r\n b\r\n", "a \\\n b"),
        ("A=a \\\n# only systemd allows this\n b", "a \\\n b"),
    ] {
        let file = parse(&format!("[S]\n{lines}")).unwrap();
        assert_eq!(file.values("S", "A").collect::<Vec<_>>(), [value], "{lines:?}");
    }
}

#[test]
fn an_instance_takes_its_templates_file_unless_it_has_its_own() {
    let template = "[Service]\nExecStart=/bin/web %i\n[X-Fleet]\nMachineOf=%p-db@%i.service\n\
                    [X-Muster]\nReadinessTCP=%i\nSecret=key-%i:key";
    let files = [("web@.service", template), ("web@82.service", "[Unit]\nDescription=own")];
    let units = load_from(&files, &["web@81.service", "web@82.service", "web@.service"]).unwrap();
    let [instance, own, stored] = &units.specs[..] else { panic!("{units:?}") };
    assert_eq!(instance.task.unit, stored.task.unit);
    assert_ne!(own.task.unit, stored.task.unit);
    assert_eq!((instance.target, stored.target), (UnitState::Launched, UnitState::Inactive));
    assert_eq!(json!(instance.task.placement), json!({"with": ["web-db@81.service"]}));
    assert_eq!(instance.task.readiness.as_ref().unwrap().probe, Probe::Tcp(81));
    let secret = &instance.task.secrets[0];
    assert_eq!((secret.source.as_str(), secret.target.as_str()), ("key-81", "key"));
    assert_eq!(stored.task.secrets, []);
    let missing = load_from(&files, &["db@1.service"]).unwrap_err();
    assert!(missing.starts_with("db@1.service does not exist, nor does db@.service beside it"));
}

#[test]
fn every_rule_of_fleet_is_read_in_each_spelling() {
    for (lines, placement) in [
        ("X-ConditionMachineBootID=b\nMachineID=%i\nMachineID=c", json!({"machine": "81"})),
        ("X-ConditionMachineID=a", json!({"machine": "a"})),
        (
            "X-ConditionMachineOf=%N.socket\nMachineOf=\"a.service\" \"b.mount\"",
            json!({"with": ["a.service", "b.mount", "web@81.socket"]}),
        ),
        (
            "MachineMetadata=\"zone=a\"  \"disk=s d\"\nX-ConditionMachineMetadata=zone=b",
            json!({"metadata": {"disk": ["s d"], "zone": ["a", "b"]}}),
        ),
        (
            "X-Conflicts=%p@* \\\n db*\nConflicts=%n%%",
            json!({"conflicts": ["web@81.service%%", "web@*", "db*"]}),
        ),
        ("Replaces=old.service\nGlobal=yes\nGlobal=no", json!({"replaces": ["old.service"]})),
    ] {
        let spec = read("web@81.service", &format!("[X-Fleet]\n{lines}"));
        assert_eq!((json!(spec.task.placement), spec.mode), (placement, Mode::default()));
    }
    assert_eq!(read("a.timer", "[X-Fleet]\nGlobal=T\nConflicts=b*").mode, Mode::Global);
}

#[test]
fn the_extension_sets_the_rollout() {
    let plain = read("a.service", "[Service]\nUser=a");
    assert_eq!(plain.update.failure_action, FailureAction::Rollback);
    let spec = read(
        "a.service",
        "[X-Fleet]\nGlobal=true\n[X-Muster]\nState=loaded\nRolloutMonitor=2s\nRolloutDeadline=1m\n\
         RolloutOnFailure=pause\nRolloutParallelism=3\nRolloutDelay=4s\nRolloutMinHealthy=5\n\
         RolloutCanary=1\nLostAfter=30s\nSticky=yes\nReadinessHTTP=http://:80/up\n\
         ReadinessInterval=6s\nReadinessTimeout=7s",
    );
    assert_eq!(spec.target, UnitState::Loaded);
    assert_eq!(json!(spec.update), json!({"parallelism": 3, "delay": "4s", "monitor": "2s"}));
    assert_eq!(json!(spec.rollout), json!({"min_healthy": 5, "canary": 1, "deadline": "1m0s"}));
    assert_eq!(json!(spec.task.placement), json!({"sticky": true, "lost_after": "30s"}));
    let probe = json!({"http": {"host": null, "port": 80, "path": "/up"}});
    assert_eq!(
        json!(spec.task.readiness),
        json!({"probe": probe, "interval": "6s", "timeout": "7s"})
    );
}

#[test]
fn continued_lines_and_time_spans_are_read_as_systemd_reads_them() {
    let text = "[Service]\nExecStart=a \\\n# off\n  --b=1\n\
                [X-Fleet]\nMachineMetadata=\"a=1\" \\\n\"b=2\"\nConflicts=c* \\\n# d* \\\n e*\n\
                [X-Muster]\nReadinessExec=test 'f\\\ng'";
    let Units { specs, warnings } = load_one("a.service", text).unwrap();
    let placement = json!({"metadata": {"a": ["1"], "b": ["2"]}, "conflicts": ["c*", "e*"]});
    assert_eq!((json!(specs[0].task.placement), warnings), (placement, vec![]));
    assert_eq!(json!(specs[0].task.readiness)["probe"]["exec"][2], "test 'f g'");
    for (written, span) in
        [("50", "50s"), ("2min 200ms", "2m0.2s"), ("1 hour", "1h0m0s"), ("1m30s", "1m30s")]
    {
        let spec = read("a.service", &format!("[X-Muster]\nLostAfter={written}"));
        assert_eq!(spec.task.placement.lost_after.unwrap().to_string(), span);
    }
    let months = load_one("a.service", "[X-Muster]\nLostAfter=1M").unwrap_err();
    assert!(months.contains("\"1M\" is not a duration"), "{months}");
}

#[test]
fn an_error_has_its_file_line_and_cause() {
    let long = format!("[Unit]\nA={}", "a".repeat(2046));
    for (text, line, cause) in [
        ("services: {}", 1, "it has no section"),
        ("[Unit]\n[Service\nA=b", 2, "no closing `]`"),
        ("[Unit] # x", 1, "text after the heading"),
        ("[Unit]\nA=b \\ \nc \\\nd", 3, "no `=`"),
        (&long, 2, "line too long (max 2048 bytes)"),
        ("[X-Fleet]\n[Unit]\nA=b\n[X-Fleet]\nMachinOf=a", 5, "did you mean `MachineOf`?"),
        ("[X-Fleet]\nMachineOf=web*", 2, "whole name"),
        ("[X-Fleet]\nMachineOf=%n", 2, "the unit itself"),
        ("[X-Fleet]\nMachineOf=b.service\nConflicts=b*", 3, "peer \"b.service\" matches conflict"),
        ("[X-Fleet]\nMachineOf=%p-b.service\nConflicts=a-*", 2, "no node can ever do"),
        ("[X-Fleet]\nMachineOf=b.service\nMachineID=1", 3, "MachineID cannot be used with Peers"),
        ("[X-Fleet]\nGlobal=1\nReplaces=b", 3, "Global cannot be used with Replaces"),
        ("[X-Fleet]\nReplaces=b\nX-Conflicts=c", 3, "Conflicts cannot be used with Replaces"),
        ("[X-Muster]\nSecrets=a", 2, "did you mean `Secret`?"),
        ("[X-Muster]\nSecret=a:../b", 2, "not a valid secret"),
        ("[X-Muster]\nSecret=a:c\nSecret=b:c", 3, "keep one"),
        ("[X-Muster]\nReadinessTCP=0", 2, "a port from 1"),
        ("[X-Muster]\nReadinessTCP=1\nReadinessExec=true", 3, "one readiness check"),
        ("[X-Muster]\nReadinessTimeout=1s", 2, "no readiness check"),
        ("[X-Muster]\nRolloutCanary=1", 2, "for a global unit"),
    ] {
        let errors = load_one("a.service", text).unwrap_err();
        let placed = errors.starts_with(&format!("a.service:{line}:1: "));
        assert!(placed && errors.contains(cause) && errors.lines().count() == 1, "{errors}");
    }
    assert!(load_one("a.service", &long[..long.len() - 1]).is_ok());
    let misnamed = load_one("a.servise", "[Unit]").unwrap_err();
    assert!(misnamed.starts_with("a.servise: ") && misnamed.contains("`.service`?"), "{misnamed}");
}

#[test]
fn what_fleet_passes_over_in_silence_gets_a_warning() {
    for (text, warning) in [
        ("A=b\n[Unit]\nA=b", "1:1: text before the first section"),
        ("[Unit]\nA=b\n# c \\\nD=e", "4:1: this line is part of the comment"),
        ("[Unit]\nA=b \\ \nC=d", "2:1: there is a space after this backslash"),
        ("[X-fleet]\nGlobal=true", "1:1: the section [X-fleet] has no effect"),
        ("[X-Fleet]\nGlobal=true # all", "2:1: `true # all` counts as false"),
        ("[X-Fleet]\nMachineMetadata=a=1 b=2", "2:1: `a=1 b=2` is not one KEY=VALUE"),
        ("[X-Fleet]\nMachineMetadata=a = 1", r#"2:1: this asks for the label "a " = " 1""#),
        ("[X-Fleet]\nMachineMetadata='a=1'", "2:1: this asks for the label"),
        ("[X-Fleet]\nMachineMetadata=a=1 # b", "2:1: this asks for the label"),
        ("[X-Fleet]\nConflicts=a.service,b.service", "since no name has ','"),
        ("[X-Fleet]\nConflicts='a*'", "2:1: `'a*'` matches nothing"),
        ("[X-Fleet]\nMachineID=abcdef12 # b", "2:1: `abcdef12 # b` matches nothing"),
        ("[X-Fleet]\nMachineID=a\nMachineID=b", "3:1: `b` has no effect"),
        ("[Fleet]\nGlobal=true", "did you mean [X-Fleet]?"),
        ("[X-Mustre]\nSticky=true", "did you mean [X-Muster]?"),
        ("[X-Own]\nA=b\n[Own]\nA=b", "3:1: the section [Own] has no effect"),
        ("[Service]\nA=b \\\n[X-Fleet]\nGlobal=true", "3:1: this heading is part of the value"),
        ("[Service]\nA=b\\\\\nC=d", "2:1: fleet continues this line, and systemd does not"),
        ("[Service]\nA=b \\\n# c\n\nD=e", "2:1: as in fleet, this value ends at a comment"),
        ("[Service]\nA=b \\\n# c\n -e 'D = e'", "2:1: as in fleet, this value ends at a comment"),
        ("[Service]\nA=b \\\n\u{a0}\u{a0}c", "2:1: this value has no-break spaces"),
        ("[Service]\nA='b # c'\nRestart=always # d", "3:1: systemd takes this `#`"),
        ("[Service]\nA=“b c”", "2:1: this value has curly quotes"),
    ] {
        let warnings = load_one("a.service", text).unwrap().warnings;
        assert!(matches!(&warnings[..], [only] if only.contains(warning)), "{warnings:?}");
    }
}

#[test]
fn options_without_a_file_are_judged_as_on_fleets_server() {
    let judge = |name: &str, text, target| {
        spec(&name.parse().unwrap(), parse(text).unwrap(), target).map_err(|it| it.to_string())
    };
    assert!(judge("a.service", "[X-Fleet]\nUnknown=1", UnitState::Loaded).is_ok());
    let refusal = judge("a.service", "[X-Fleet]\nGlobal=1\nMachineID=1", UnitState::Loaded);
    assert_eq!(refusal.unwrap_err(), "MachineID cannot be used with Global");
    let refusal = judge("a@.service", "[Unit]\nA=b", UnitState::Loaded).unwrap_err();
    assert!(refusal.starts_with("cannot activate template \"a@.service\""), "{refusal}");
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

#[test]
fn real_units_are_accepted_and_their_canonical_text_reads_the_same() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus/units");
    for folder in [&corpus, Path::new("/lib/systemd/system")] {
        let mut files = files_below(folder);
        // A masked unit is a link to /dev/null, and a drop-in is no unit.
        files.retain(|path| path.is_file() && path.extension().is_some_and(|it| it != "conf"));
        if files.is_empty() {
            eprintln!("skipped: {} has no units", folder.display());
        }
        for path in files {
            assert!(is_unit(&path), "{path:?}");
            let units = load(std::slice::from_ref(&path)).unwrap_or_else(|it| panic!("{it}"));
            let (_, file) = units.specs[0].unit().unwrap();
            if !file.options().is_empty() {
                assert_eq!(parse(&file.text()).as_ref(), Ok(file), "{path:?}");
            }
        }
    }
}
