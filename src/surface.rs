//! Holds the commands, flags, variables and keys of the settings against every release's.

use std::{cell::RefCell, collections::BTreeSet, fs, path::Path};

use clap::{Arg, CommandFactory, Parser};
use muster_lab::releases::{NEEDS, assert_still_offered};

use crate::cli::{Arguments, Command, Target};

#[test]
fn every_command_and_flag_of_a_release_is_still_there() {
    let (mut command, mut lines) =
        (Arguments::command().disable_help_subcommand(true), BTreeSet::new());
    command.build();
    describe(&command, "muster", &mut lines);
    assert_still_offered("commands.txt", &lines);
}

fn describe(command: &clap::Command, path: &str, lines: &mut BTreeSet<String>) {
    lines.insert(path.to_owned());
    let is_own = |it: &&Arg| path == "muster" || !(it.is_global_set() || it.get_id() == "help");
    for argument in command.get_arguments().filter(is_own) {
        let name = match (argument.get_long(), argument.get_short()) {
            (Some(long), _) => format!("--{long}"),
            (None, Some(short)) => format!("-{short}"),
            (None, None) => format!("argument {}", argument.get_index().unwrap()),
        };
        lines.extend(argument.is_required_set().then(|| format!("{path}{NEEDS}{name}")));
        lines.extend(facts(argument).into_iter().map(|fact| format!("{path} {name}: {fact}")));
    }
    for inner in command.get_subcommands() {
        lines.extend(inner.get_all_aliases().map(|alias| format!("{path} {alias}")));
        describe(inner, &format!("{path} {}", inner.get_name()), lines);
    }
}

fn facts(argument: &Arg) -> Vec<String> {
    let shorts = argument
        .get_short()
        .into_iter()
        .chain(argument.get_all_short_aliases().into_iter().flatten());
    let mut facts = Vec::from_iter(shorts.map(|short| format!("is -{short}")));
    facts.extend(argument.get_all_aliases().into_iter().flatten().map(|it| format!("is --{it}")));
    facts.extend(argument.get_env().map(|name| format!("is {}", name.display())));
    if !argument.get_action().takes_values() {
        facts.push("takes no value".to_owned());
        return facts;
    }
    facts.push("takes a value".to_owned());
    let repeats = matches!(argument.get_action(), clap::ArgAction::Append);
    facts.extend(repeats.then(|| "takes several".to_owned()));
    facts
        .extend(argument.get_possible_values().iter().map(|it| format!("takes {}", it.get_name())));
    facts.extend(argument.get_default_values().iter().map(|it| format!("is {it:?} by default")));
    facts
}

#[test]
fn every_setting_of_a_release_is_still_read() {
    let dir = tempfile::tempdir().unwrap();
    let (path, lines) = (dir.path().join("muster.toml"), RefCell::new(BTreeSet::new()));
    let settle = |file: &str| {
        fs::write(&path, file).unwrap();
        let line = ["muster", "serve", "--config", path.to_str().unwrap()];
        let Command::Serve(serve) = Arguments::parse_from(line).command else { panic!("no serve") };
        let asked = |name: &str| {
            lines.borrow_mut().insert(format!("variable {name}"));
            None
        };
        serve.settle(&asked).err().map(|failure| failure.to_string()).unwrap_or_default()
    };
    // No setting takes a date, so a key that is known is refused for its value.
    let is_key = |key: &&str| !settle(&format!("{key} = 2000-01-01")).contains("unknown field");
    assert!(settle("").is_empty() && !is_key(&"no-such-key"));
    let command = Arguments::command();
    let flags = command.find_subcommand("serve").unwrap().get_arguments().filter_map(Arg::get_long);
    let keys = flags.chain(["etcd-password"]).filter(is_key);
    let keys = Vec::from_iter(keys.map(|key| format!("key {key}")));
    lines.borrow_mut().extend(keys);
    assert_still_offered("settings.txt", &lines.borrow());
}

#[test]
fn every_variable_of_a_release_is_still_read() {
    let names = RefCell::new(BTreeSet::new());
    let asked = |name: &str| {
        names.borrow_mut().insert(name.to_owned());
        None
    };
    // Neither connects.
    for host in [None, Some("https://127.0.0.1:2376".to_owned())] {
        drop(Target { host, ..Target::default() }.host(&asked));
    }
    let mut names = names.into_inner();
    read_directly(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/cli"), &mut names);
    for name in ["MUSTER_HOST", "MUSTER_CONTEXT", "MUSTER_TLS_CA", "MUSTER_TOKEN", "NO_COLOR"] {
        assert!(names.contains(name), "{name} is not among {names:?}");
    }
    assert_still_offered("variables.txt", &names);
}

/// Adds the variables that the source below `dir` asks the process for by name.
fn read_directly(dir: &Path, names: &mut BTreeSet<String>) {
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            read_directly(&path, names);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let source = fs::read_to_string(&path).unwrap();
            for call in ["env::var(\"", "env::var_os(\"", "environment(\""] {
                let found = source.split(call).skip(1).filter_map(|rest| rest.split_once('"'));
                names.extend(found.map(|(name, _)| name.to_owned()));
            }
        }
    }
}
