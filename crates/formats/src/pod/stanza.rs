//! Reads the keys of one mapping, and builds its rewritten form on the way.
//!
//! Invariant: keys are written in the order in which they are asked for, and empty ones are not.

use std::collections::BTreeMap;

use muster_model::{pod::Cgroup, quantity::Bytes};

use super::data::Data;
use crate::{
    report::{Report, problem},
    tree::{Node, Value},
};

pub(super) struct Stanza<'a> {
    node: Option<&'a Node>,
    pub report: &'a Report,
    known: Vec<&'static str>,
    written: Vec<(Data, Data)>,
}

/// A text, and where it stands.
pub(super) type Found<'a> = (&'a Node, &'a str);

impl<'a> Stanza<'a> {
    pub fn new(node: Option<&'a Node>, report: &'a Report) -> Self {
        let mut stanza = Self { node: None, report, known: Vec::new(), written: Vec::new() };
        stanza.node = stanza.mapping(node);
        stanza
    }

    /// Warns of the keys that nobody asked for.
    pub fn finish(self) -> Data {
        let entries = self.node.into_iter().flat_map(|node| node.entries(""));
        for (key, node) in entries.filter(|(key, _)| !self.known.contains(key)) {
            let ignored = problem(format!("the key `{key}` means nothing here, and is ignored"));
            self.report.warn(&node.key, ignored.suggest(key, self.known.iter().copied()));
        }
        Data::Map(self.written)
    }

    /// Absent if it is null, too.
    pub fn get(&mut self, key: &'static str) -> Option<&'a Node> {
        self.known.push(key);
        self.node?.get(key).filter(|node| !matches!(node.value, Value::Null | Value::Invalid))
    }

    pub fn write(&mut self, key: &str, data: Data) {
        self.written.push((key.into(), data));
    }

    /// As `write`, after the first `index` keys.
    pub fn write_at(&mut self, index: usize, key: &str, data: Data) {
        self.written.insert(index.min(self.written.len()), (key.into(), data));
    }

    fn expected<T>(&self, node: &Node, what: &str) -> Option<T> {
        let quoted = node.as_text().is_some() && !node.plain;
        let found = if quoted { ", without quotes" } else { "" };
        self.report.error(&node.place, format!("this has to be {what}{found}"));
        None
    }

    pub fn mapping(&self, node: Option<&'a Node>) -> Option<&'a Node> {
        let node = node?;
        match node.value {
            Value::Map(_) => Some(node),
            Value::Null | Value::Invalid => None,
            _ => self.expected(node, "a mapping"),
        }
    }

    /// Any scalar, as it was spelt.
    fn spelling(&self, node: &'a Node) -> Option<&'a str> {
        match &node.value {
            Value::Text(text) => Some(text),
            Value::Null | Value::Invalid => Some(""),
            _ => self.expected(node, "text"),
        }
    }

    /// Absent if it is empty, too.
    pub fn text(&mut self, key: &'static str) -> Option<Found<'a>> {
        let node = self.get(key)?;
        let text = self.spelling(node).filter(|text| !text.is_empty())?;
        self.write(key, text.into());
        Some((node, text))
    }

    /// A text that may be put in a request or a message.
    pub fn line(&mut self, key: &'static str) -> Option<Found<'a>> {
        let (node, text) = self.text(key)?;
        if text.contains(char::is_control) {
            self.report.error(&node.place, format!("`{key}` holds a control character"));
        }
        Some((node, text))
    }

    pub fn string(&mut self, key: &'static str) -> Option<String> {
        self.line(key).map(|(_, text)| text.to_owned())
    }

    /// Not written.
    pub fn boolean(&mut self, key: &'static str) -> Option<bool> {
        let node = self.get(key)?;
        match typed(node) {
            Some(Data::Bool(value)) => Some(value),
            _ => self.expected(node, "true or false"),
        }
    }

    pub fn flag(&mut self, key: &'static str) -> bool {
        let is_set = self.boolean(key) == Some(true);
        if is_set {
            self.write(key, Data::Bool(true));
        }
        is_set
    }

    /// Absent if it is zero, too.
    pub fn number<T: TryFrom<i128>>(&mut self, key: &'static str) -> Option<T> {
        let node = self.get(key)?;
        let text = node.as_text().unwrap_or_default();
        // A leading zero makes it octal, and the point of `1.000` does not group digits.
        let (number, surprises) = match typed(node) {
            Some(Data::Int(number)) => (number, text.parse().is_ok_and(|it: i128| it != number)),
            Some(Data::Float(number)) if number.is_finite() => {
                (number as i128, number.fract() != 0.0 || text.ends_with(".000"))
            }
            _ => return self.expected(node, "a whole number"),
        };
        if surprises {
            self.report.warn(&node.place, format!("as in P2, this counts as {number}"));
        }
        if number == 0 {
            return None;
        }
        self.write(key, Data::Int(number));
        let fault = if number < 0 { "cannot be negative" } else { "is too large" };
        let refuse = |_| self.report.error(&node.place, format!("`{key}` {fault}"));
        T::try_from(number).map_err(refuse).ok()
    }

    fn size(&mut self, key: &'static str) -> Option<Bytes> {
        let node = self.get(key)?;
        let text = self.spelling(node)?;
        // The model also reads `GiB` and petabytes, which P2 refuses.
        let Some(size) =
            text.parse::<Bytes>().ok().filter(|_| !text.contains(['i', 'I', 'p', 'P']))
        else {
            let help = "write a number of bytes, or one with K, M, G or T, like 512M or 1.5G";
            self.report.error(&node.place, problem(format!("{text:?} is not a size")).help(help));
            return None;
        };
        if size.0 > 0 {
            self.write(key, Data::Int(size.0.into()));
        }
        Some(size)
    }

    pub fn list(&mut self, key: &'static str) -> Vec<Found<'a>> {
        let items = self.get(key).and_then(|node| {
            node.list("").or_else(|| {
                self.report.error(&node.place, "this has to be a list");
                None
            })
        });
        let found = |item: &'a Node| Some((item, self.spelling(item)?));
        let items: Vec<_> = items.into_iter().flatten().filter_map(found).collect();
        if !items.is_empty() {
            self.write(key, Data::List(items.iter().map(|(_, text)| Data::from(*text)).collect()));
        }
        items
    }

    pub fn pairs(&mut self, key: &'static str) -> BTreeMap<&'a str, Found<'a>> {
        let node = self.get(key);
        let entries = self.mapping(node).into_iter().flat_map(|node| node.entries(""));
        let found = |(name, node): (&'a str, &'a Node)| Some((name, (node, self.spelling(node)?)));
        let pairs: BTreeMap<_, _> = entries.filter_map(found).collect();
        if !pairs.is_empty() {
            let entries = pairs.iter().map(|(name, (_, text))| ((*name).into(), (*text).into()));
            self.write(key, Data::sorted(entries));
        }
        pairs
    }

    pub fn strings(&mut self, key: &'static str) -> BTreeMap<String, String> {
        let pairs = self.pairs(key).into_iter();
        pairs.map(|(name, (_, text))| (name.to_owned(), text.to_owned())).collect()
    }

    pub fn nested<T>(&mut self, key: &'static str, read: impl FnOnce(&mut Self) -> T) -> T {
        let mut inner = Self::new(self.get(key), self.report);
        let value = read(&mut inner);
        let data = inner.finish();
        if data != Data::Map(Vec::new()) {
            self.write(key, data);
        }
        value
    }

    /// Reads this stanza as limits.
    pub fn cgroup(&mut self) -> Cgroup {
        let cpus = self.number("cpus").unwrap_or(0);
        Cgroup { cpus, memory: self.size("memory").unwrap_or_default() }
    }
}

fn typed(node: &Node) -> Option<Data> {
    node.as_text().filter(|_| node.plain).map(Data::plain)
}
