//! Splits a command written as one string.
//!
//! Invariant: the words are Docker's. Unlike a shell, it lets a backslash escape
//! any character inside double quotes, and files in use rely on that.

use super::{Rewritten, Scope};
use crate::{
    report::problem,
    tree::{Node, Tag, Value},
};

pub(in crate::stack) fn words(node: &Node, scope: Scope) -> Rewritten {
    match &node.value {
        // No value means the image's own, whatever an earlier file said.
        Value::Null => Ok(Some(Node { tag: Some(Tag::Reset), ..node.clone() })),
        Value::Text(text) => {
            let (words, has_comment) =
                split(text).ok_or(problem("a quote in this command is never closed"))?;
            // A `>` block is one line, so a comment in it takes all that follows.
            if has_comment && !text.trim_end().contains('\n') {
                let problem = problem("as in Swarm, this command ends at its `#`");
                scope.report.warn(&node.place, problem.help("quote the `#`, or take it out"));
            }
            let words = words.into_iter().map(|word| node.part(Value::Text(word)));
            Ok(Some(node.with(Value::List(words.collect()))))
        }
        _ => Ok(None),
    }
}

/// The words, and whether there was a comment.
fn split(text: &str) -> Option<(Vec<String>, bool)> {
    let (mut words, mut has_comment) = (Vec::new(), false);
    let (mut word, mut quote) = (None::<String>, None);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (character, quote) {
            (' ' | '\t' | '\n' | '\r', None) => words.extend(word.take()),
            ('#', None) if word.is_none() => {
                has_comment = true;
                characters.find(|end| *end == '\n');
            }
            ('"' | '\'', None) => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            (_, Some(open)) if character == open => quote = None,
            ('\\', None | Some('"')) => {
                word.get_or_insert_default().push(characters.next().unwrap_or('\\'));
            }
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    quote.is_none().then_some((words, has_comment))
}
