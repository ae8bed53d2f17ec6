//! The short form of a port: `[ADDRESS:][PUBLISHED:]TARGET[/PROTOCOL]`, with ranges.

use std::ops::RangeInclusive;

use super::{Rewritten, Scope};
use crate::{
    report::{Problem, problem},
    tree::{NODE_BYTES, Node, Value},
};

/// The list, with one item in long syntax for each target port.
pub(in crate::stack) fn ports(node: &Node, scope: Scope) -> Rewritten {
    let mut ports = Vec::new();
    for item in node.items("") {
        match item.as_text().map(|text| expand(item, text, scope)) {
            None => ports.push(item.clone()),
            Some(Ok(long)) => ports.extend(long),
            Some(Err(problem)) => scope.report.reject(item, problem),
        }
    }
    Ok(node.list("").map(|_| node.with(Value::List(ports))))
}

fn expand(item: &Node, text: &str, scope: Scope) -> Result<Vec<Node>, Problem> {
    let (numbers, protocol) = text.trim().split_once('/').unwrap_or((text.trim(), ""));
    let protocol = if protocol.is_empty() { "tcp".to_owned() } else { protocol.to_lowercase() };
    let mut parts = numbers.rsplitn(3, ':');
    let targets = port_range(parts.next().unwrap_or_default())?;
    let published = parts.next().filter(|text| !text.is_empty()).map(port_range).transpose()?;
    let address = parts.next().map(|text| text.trim_matches(['[', ']']));
    if targets.len() > 1 && published.as_ref().is_some_and(|range| range.len() != targets.len()) {
        return Err(problem(format!("the two ranges in {text:?} differ in length")));
    }
    if !scope.report.spend(targets.len() * (6 * NODE_BYTES + text.len()), &item.place) {
        return Ok(Vec::new());
    }
    let long = |target: u16| {
        let mut entries = vec![
            ("mode", "ingress".into()),
            ("target", Value::Int(target.into())),
            ("protocol", protocol.as_str().into()),
        ];
        entries.extend(published.iter().map(|range| {
            let (first, last) = (range.start(), range.end());
            let port = Value::Int((first + (target - targets.start())).into());
            let is_choice = range.len() > targets.len();
            ("published", if is_choice { Value::Text(format!("{first}-{last}")) } else { port })
        }));
        entries
            .extend(address.filter(|text| !text.is_empty()).map(|text| ("host_ip", text.into())));
        item.expanded(entries)
    };
    Ok(targets.clone().map(long).collect())
}

pub(in crate::stack) fn port_range(text: &str) -> Result<RangeInclusive<u16>, Problem> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse::<u16>(), last.trim().parse::<u16>()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err(problem(format!("{text:?} is not a port or a rising range of ports")).help(
            "ports go up to 65535; write them like 8080:80, 53:53/udp or 7000-7009:7000-7009",
        )),
    }
}
