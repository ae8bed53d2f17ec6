//! What makes two items of a list the same one, so that the later replaces the earlier.

use crate::tree::Node;

pub(in crate::stack) fn whole(item: &Node) -> String {
    item.to_json().to_string()
}

/// Of a mount or a device.
pub(in crate::stack) fn target(item: &Node) -> String {
    let path = item.text("target").or(item.text("source")).unwrap_or_default();
    path.trim_end_matches('/').to_owned()
}

pub(in crate::stack) fn secret(item: &Node) -> String {
    file("/run/secrets", item)
}

pub(in crate::stack) fn config(item: &Node) -> String {
    file("", item)
}

fn file(folder: &str, grant: &Node) -> String {
    let target = target(grant);
    if target.starts_with('/') { target } else { format!("{folder}/{target}") }
}

pub(in crate::stack) fn location(item: &Node) -> String {
    item.string("location").unwrap_or_default()
}

pub(in crate::stack) fn tmpfs(item: &Node) -> String {
    item.as_text().and_then(|text| text.split(':').next()).unwrap_or_default().to_owned()
}

pub(in crate::stack) fn subnet(item: &Node) -> String {
    item.string("subnet").unwrap_or_default()
}

pub(in crate::stack) fn port(item: &Node) -> String {
    let number = |key| item.get(key).map(whole).unwrap_or_default();
    let address = item.text("host_ip").unwrap_or("0.0.0.0");
    let protocol = item.text("protocol").unwrap_or("tcp");
    format!("{address}:{}:{}/{protocol}", number("published"), number("target"))
}
