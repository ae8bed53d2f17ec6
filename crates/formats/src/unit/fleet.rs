//! The `[X-Fleet]` section, to placement rules.
//!
//! Invariant: a combination that fleet refuses is refused in its words and its order.

use muster_model::{
    spec::{Mode, ServiceSpec},
    unit::{UnitName, glob_matches},
};

use super::{Remarks, Unit, Weight};
use crate::report::problem;

const SECTION: &str = "X-Fleet";

// Each with its older spellings.
const MACHINE_ID: &[&str] = &["MachineID", "X-ConditionMachineID", "X-ConditionMachineBootID"];
const MACHINE_OF: &[&str] = &["MachineOf", "X-ConditionMachineOf"];
const METADATA: &[&str] = &["MachineMetadata", "X-ConditionMachineMetadata"];
const CONFLICTS: &[&str] = &["Conflicts", "X-Conflicts"];
const REPLACES: &[&str] = &["Replaces"];
const GLOBAL: &[&str] = &["Global"];
const KEYS: [&[&str]; 6] = [MACHINE_ID, MACHINE_OF, METADATA, CONFLICTS, REPLACES, GLOBAL];

/// One of a line's values, with its specifiers as they were written.
struct Item<'a> {
    text: &'a str,
    line: Option<usize>,
}

pub(super) fn read(unit: &Unit, spec: &mut ServiceSpec, remarks: &mut Remarks) {
    for (option, line) in unit.section(SECTION) {
        if !KEYS.iter().any(|spellings| spellings.contains(&option.name.as_str())) {
            let keys = KEYS.iter().filter_map(|spellings| spellings.first().copied());
            let problem = problem(format!("[{SECTION}] has no key `{}`", option.name))
                .help(format!("there are {}", keys.collect::<Vec<_>>().join(", ")))
                .suggest(&option.name, KEYS.concat());
            remarks.add(Weight::Strict, line, problem);
        }
    }
    let [peers, conflicts, replaces] = [MACHINE_OF, CONFLICTS, REPLACES].map(|it| words(unit, it));
    let mut machines = items(unit, MACHINE_ID).into_iter();
    let machine = machines.next();
    for Item { text, line } in machines {
        let problem = problem(format!("`{text}` has no effect: as in fleet, one MachineID counts"));
        remarks.warn(line, problem.help("MachineMetadata can allow several nodes"));
    }
    let global = items(unit, GLOBAL).pop().filter(|item| is_true(item, remarks));
    refuse_contradictions(&peers, [("conflict", &conflicts), ("replace", &replaces)], remarks);
    let given = [
        ("MachineID", machine.as_ref()),
        ("Peers", peers.first()),
        ("Conflicts", conflicts.first()),
        ("Global", global.as_ref()),
        ("Replaces", replaces.first()),
    ];
    refuse_combinations(&given, remarks);

    for item in conflicts.iter().chain(&replaces).chain(&machine) {
        doubt_name(item, remarks);
    }

    if global.is_some() {
        spec.mode = Mode::Global;
    }
    let placement = &mut spec.task.placement;
    placement.machine = machine.map(|item| unit.expand(item.text));
    placement.conflicts = conflicts.iter().map(|item| unit.expand(item.text)).collect();
    placement.replaces = replaces.iter().map(|item| unit.expand(item.text)).collect();
    for Item { text, line } in peers {
        match unit.expand(text).parse::<UnitName>() {
            Ok(peer) if peer == *unit.name => {
                remarks.error(line, "MachineOf names the unit itself")
            }
            Ok(peer) => placement.with.push(peer.into()),
            Err(invalid) => {
                let help = "MachineOf takes a unit's whole name, and no pattern";
                remarks.error(line, problem(invalid.to_string()).help(help));
            }
        }
    }
    for Item { text, line } in items(unit, METADATA) {
        match unit.expand(text).split('=').collect::<Vec<_>>()[..] {
            [key, value] if !key.is_empty() && !value.is_empty() => {
                let is_odd = |part: &str| part.trim_matches([' ', '"', '\'']) != part;
                if is_odd(key) || is_odd(value) || value.contains(" #") {
                    let problem = problem(format!("this asks for the label {key:?} = {value:?}"));
                    remarks.warn(line, problem.help("write KEY=VALUE, with nothing around either"));
                }
                placement.metadata.entry(key.to_owned()).or_default().insert(value.to_owned());
            }
            _ if text.is_empty() => {}
            _ => {
                let problem =
                    problem(format!("`{text}` is not one KEY=VALUE, so it has no effect"));
                remarks.warn(line, problem.help(r#"quote each of several: "a=1" "b=2""#));
            }
        }
    }
}

/// In the order of the spellings, then of the lines.
fn items<'a>(unit: &Unit<'a>, spellings: &[&str]) -> Vec<Item<'a>> {
    let options = spellings
        .iter()
        .flat_map(|key| unit.section(SECTION).filter(move |(option, _)| option.name == *key));
    let items = options
        .flat_map(|(option, line)| split(&option.value).map(move |text| Item { text, line }));
    items.collect()
}

/// For names and patterns, which hold no space.
fn words<'a>(unit: &Unit<'a>, spellings: &[&str]) -> Vec<Item<'a>> {
    let words = |Item { text, line }: Item<'a>| {
        text.split_whitespace().map(move |text| Item { text, line })
    };
    items(unit, spellings).into_iter().flat_map(words).collect()
}

/// A value that starts and ends with a quote is cut at each space outside quotes.
fn split(value: &str) -> impl Iterator<Item = &str> {
    let (is_list, mut quoted) = (value.starts_with('"') && value.ends_with('"'), false);
    let parts = value.split(move |c| {
        quoted ^= c == '"';
        is_list && c == ' ' && !quoted
    });
    parts.map(move |part| if is_list { part.trim_matches('"') } else { part })
}

/// Quotes, a comma or a comment would otherwise turn a rule off unseen.
fn doubt_name(Item { text, line }: &Item, remarks: &mut Remarks) {
    let is_foreign = |c: &char| !c.is_ascii_alphanumeric() && !r":-_.\@%*?[]^".contains(*c);
    if let Some(foreign) = text.chars().find(is_foreign) {
        let problem = problem(format!("`{text}` matches nothing, since no name has {foreign:?}"));
        let help = "put spaces between names, and a comment on a line of its own";
        remarks.warn(*line, problem.help(help));
    }
}

fn is_true(Item { text, line }: &Item, remarks: &mut Remarks) -> bool {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_among(["true", "yes", "on", "t", "1"]);
    if !is_true && !is_among(["false", "no", "off", "f", "0"]) {
        let problem = problem(format!("`{text}` counts as false"));
        remarks
            .warn(*line, problem.help("write Global=true or Global=false, with nothing after it"));
    }
    is_true
}

fn refuse_contradictions(peers: &[Item], rules: [(&str, &[Item]); 2], remarks: &mut Remarks) {
    for (kind, patterns) in rules {
        let mut pairs = peers.iter().flat_map(|peer| patterns.iter().map(move |it| (peer, it)));
        if let Some((peer, pattern)) = pairs.find(|(peer, it)| glob_matches(it.text, peer.text)) {
            let message = format!(
                "unresolvable requirements: peer {:?} matches {kind} {:?}",
                peer.text, pattern.text
            );
            let help = "MachineOf asks for a unit that this pattern keeps away";
            remarks.error(pattern.line, problem(message).help(help));
        }
    }
}

fn refuse_combinations(given: &[(&str, Option<&Item>)], remarks: &mut Remarks) {
    const EXCLUSIVE: [(&str, &str); 7] = [
        ("MachineID", "Peers"),
        ("MachineID", "Conflicts"),
        ("MachineID", "Global"),
        ("MachineID", "Replaces"),
        ("Global", "Peers"),
        ("Global", "Replaces"),
        ("Conflicts", "Replaces"),
    ];
    let item = |key| given.iter().find(|(name, _)| *name == key).and_then(|(_, item)| *item);
    for (one, other) in EXCLUSIVE {
        if let Some((first, second)) = item(one).zip(item(other)) {
            let key = if other == "Peers" { "MachineOf" } else { other };
            let problem = problem(format!("{one} cannot be used with {other}"));
            remarks
                .error(first.line.max(second.line), problem.help(format!("drop {one} or {key}")));
        }
    }
}
