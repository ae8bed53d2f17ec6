//! Reads YAML into a tree, with aliases and merge keys carried out.
//!
//! Invariant: a tree is at most `DEPTH_MAX` deep, aliases included, so walking it
//! cannot overflow the stack.

use std::{collections::HashMap, rc::Rc};

use granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput};

use crate::{
    pasted,
    report::{Report, problem},
    source::{Place, Source},
    tree::{Map, NODE_BYTES, Node, Tag, Value},
};

/// Several times the depth of the deepest key in a stack file.
const DEPTH_MAX: usize = 64;

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    source: &'a Rc<Source>,
    report: &'a Report,
    anchors: HashMap<usize, Node>,
    repeats: Repeats,
}

/// What becomes of a key that a mapping gets twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Repeats {
    /// It is an error, and a mapping's own keys win over those that it merges.
    Refused,
    /// The later one wins, merged or not.
    LastWins,
}

/// The documents that hold something, or `None` if the file cannot be read to its end.
pub(crate) fn documents(source: &Rc<Source>, report: &Report) -> Option<Vec<Node>> {
    documents_with(source, report, Repeats::Refused)
}

pub(crate) fn documents_with(
    source: &Rc<Source>,
    report: &Report,
    repeats: Repeats,
) -> Option<Vec<Node>> {
    let events = Parser::new_from_str(&source.text);
    let mut reader = Reader { events, source, report, anchors: HashMap::new(), repeats };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            (Event::StreamEnd { .. }, _) => return Some(documents),
            (event, place) if event.is_node() => {
                let document = reader.node(event, place, 0)?;
                if !matches!(document.value, Value::Null) {
                    documents.push(document);
                }
            }
            _ => {}
        }
    }
}

impl<'a> Reader<'a> {
    fn place(&self, marker: &Marker) -> Place {
        Place { source: self.source.clone(), line: marker.line(), column: marker.col() + 1 }
    }

    fn next(&mut self) -> Option<(Event<'a>, Place)> {
        let (event, span) = self.events.next()?.map_err(|error| self.refuse(&error)).ok()?;
        Some((event, self.place(&span.start)))
    }

    fn refuse(&self, error: &ScanError) {
        let place = self.place(error.marker());
        let line = self.source.line(place.line);
        let indent = &line[..line.len() - line.trim_start().len()];
        let mut problem = problem(format!("invalid YAML: {}", error.info()));
        if indent.chars().any(|c| c != ' ') {
            problem = problem.help("indent with plain spaces, not tabs");
        } else if line.starts_with("```") {
            problem = problem.help("remove the Markdown fence around the file");
        } else if self.source.line(place.line.saturating_sub(1)).contains(":\u{a0}") {
            problem = problem.help("the line above has a no-break space after its colon");
        }
        // With no tree, nothing tells whether this is a secret's or a config's.
        if line.contains("content:") {
            self.report.hide(&place);
        }
        self.report.error(&place, problem);
    }

    fn node(&mut self, event: Event<'a>, place: Place, depth: usize) -> Option<Node> {
        self.check_depth(depth, &place)?;
        self.report.spend(NODE_BYTES, &place).then_some(())?;
        let mut node = Node::new(Value::Null, place);
        let anchor = event.anchor_id();
        let keeps_text = event.tag().is_some_and(|tag| self.apply(tag, &mut node));
        node.value = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, &node, depth),
            Event::Scalar { value, style, .. } => {
                node.plain = matches!(style, ScalarStyle::Plain { .. }) && !keeps_text;
                let is_exact =
                    matches!(style, ScalarStyle::SingleQuoted { .. } | ScalarStyle::Literal { .. });
                let is_quoted = matches!(style, ScalarStyle::DoubleQuoted { .. });
                if !is_exact && let Some(doubt) = pasted::doubt_unless_meant(&value, is_quoted) {
                    self.report.warn(&node.place, doubt);
                }
                match value.as_ref() {
                    "" | "~" | "null" | "Null" | "NULL" if node.plain => Value::Null,
                    text => text.into(),
                }
            }
            Event::SequenceStart { .. } => Value::List(self.items(depth + 1)?),
            _ => self.mapping(&node.place, depth + 1)?,
        };
        if let Some(anchor) = anchor {
            self.report.spend(node.bytes(), &node.place).then_some(())?;
            self.anchors.insert(anchor, node.clone());
        }
        Some(node)
    }

    fn check_depth(&self, depth: usize, place: &Place) -> Option<()> {
        if depth > DEPTH_MAX {
            self.report.error(place, format!("values are nested more than {DEPTH_MAX} deep"));
        }
        (depth <= DEPTH_MAX).then_some(())
    }

    /// Returns whether the tag says that the value is text.
    fn apply(&self, tag: &granit_parser::Tag, node: &mut Node) -> bool {
        match tag.original().as_str() {
            "!reset" => node.tag = Some(Tag::Reset),
            "!override" => node.tag = Some(Tag::Override),
            "!" | "!!str" => return true,
            "!!int" | "!!float" | "!!bool" | "!!null" | "!!seq" | "!!map" | "!!merge" => {}
            unknown => {
                let problem = problem("unknown YAML tag")
                    .help("quote a value that starts with `!`")
                    .suggest(unknown, ["!reset", "!override"]);
                self.report.error(&node.place, problem);
            }
        }
        false
    }

    fn alias(&self, anchor: usize, alias: &Node, depth: usize) -> Option<Node> {
        let Some(node) = self.anchors.get(&anchor) else {
            self.report.error(&alias.place, "this alias is inside the value that it stands for");
            return Some(alias.with(Value::Invalid));
        };
        self.check_depth(depth + node.depth(), &alias.place)?;
        self.report.spend(node.bytes(), &alias.place).then(|| node.clone())
    }

    fn items(&mut self, depth: usize) -> Option<Vec<Node>> {
        let mut items = Vec::new();
        while let (event, place) = self.next()?
            && event.is_node()
        {
            items.push(self.node(event, place, depth)?);
        }
        Some(items)
    }

    fn mapping(&mut self, place: &Place, depth: usize) -> Option<Value> {
        let (mut own, mut merged) = (Map::new(), Map::new());
        let (mut is_valid, mut merges) = (true, false);
        let mut items = self.items(depth)?.into_iter();
        while let (Some(key), Some(mut node)) = (items.next(), items.next()) {
            if matches!(node.value, Value::Null) {
                node.place = key.place.clone();
            }
            (node.key, node.plain_key) = (key.place.clone(), key.plain);
            let last_wins = self.repeats == Repeats::LastWins;
            merges |= key.plain && key.as_text() == Some("<<");
            match key.as_text() {
                Some("<<") if key.plain && last_wins => self.merge(node, &mut own),
                Some("<<") if key.plain => self.merge(node, &mut merged),
                Some(name) => {
                    if let Some(first) = own.insert(name.to_owned(), node) {
                        let problem = problem(format!("the key `{name}` is repeated"))
                            .help(format!("it is also on line {}; keep one", first.key.line));
                        match self.repeats {
                            Repeats::Refused => self.report.error(&key.place, problem),
                            // To override a merged key is what merging is for.
                            Repeats::LastWins if merges => {}
                            Repeats::LastWins => self.report.warn(&key.place, problem),
                        }
                    }
                }
                None if key.as_map().is_some() => {
                    let help = "quote a value that starts with `{{`";
                    self.report.error(place, problem("a key must be text").help(help));
                    is_valid = false;
                }
                None => self.report.error(&key.place, "a key must be text"),
            }
        }
        merged.append(&mut own);
        Some(if is_valid { Value::Map(merged) } else { Value::Invalid })
    }

    /// Of several mappings after one `<<`, the first wins.
    fn merge(&self, node: Node, merged: &mut Map) {
        match node.value {
            Value::Map(map) => merged.extend(map),
            Value::List(items) => items.into_iter().rev().for_each(|item| self.merge(item, merged)),
            Value::Invalid => {}
            _ => self.report.error(&node.key, "`<<` takes a mapping, or a list of mappings"),
        }
    }
}
