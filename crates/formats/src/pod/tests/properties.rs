//! What holds of any manifest, and of any edit of one.

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::{Value, json};

use super::*;

/// Pieces that mean something to YAML, or to the envelope.
const PIECES: [&str; 40] = [
    " ",
    "  ",
    "\n",
    "\r",
    "\t",
    ":",
    ": ",
    "- ",
    "-",
    "---",
    "...",
    "#",
    " #",
    "'",
    "\"",
    "\\",
    "|",
    ">",
    "[",
    "]",
    "{",
    "}",
    ",",
    "&a",
    "*a",
    "? ",
    "!",
    "no",
    "~",
    "0",
    "1.5",
    "0x",
    "e9",
    "_",
    "é",
    "\u{feff}",
    "😀",
    "\u{85}",
    "a word",
    "and some more words than would fit on what is left of a line",
];

pub fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() }
}

fn text() -> impl Strategy<Value = String> {
    prop::collection::vec(select(&PIECES[..]), 0..7).prop_map(|pieces| pieces.concat())
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        4 => text().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<Option<bool>>().prop_map(|it| json!(it)),
    ];
    leaf.prop_recursive(3, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map(text(), inner, 0..4).prop_map(|it| json!(it)),
        ]
    })
}

fn edited(text: &str, edits: &[(Index, usize, &str)]) -> String {
    let mut characters: Vec<char> = text.chars().collect();
    for (at, length, piece) in edits {
        let start = at.index(characters.len() + 1);
        characters.splice(start..characters.len().min(start + length), piece.chars());
    }
    characters.into_iter().collect()
}

fn edits() -> impl Strategy<Value = Vec<(Index, usize, &'static str)>> {
    prop::collection::vec((any::<Index>(), 0..3_usize, select(&PIECES[..])), 1..3)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_config_comes_back_from_the_rewritten_form(value in value()) {
        // These two may stand in JSON as they are, and not in YAML.
        let text = json!({"id": "web", "config": {"key": value}}).to_string();
        let first = loaded(&text.replace('\u{feff}', "\\ufeff").replace('\u{85}', "\\u0085"));
        let second = loaded(&first.rewritten);
        prop_assert_eq!(&second.resolved["config"]["key"], &value);
        prop_assert_eq!(second.pod.hash, first.pod.hash);
    }

    #[test]
    fn an_edit_that_a_signature_would_survive_changes_nothing(edits in edits()) {
        let original = wrapped("id: web\nconfig:\n  a: |\n    b\n\n    c\n  d:\n  - e");
        let text = edited(&original, &edits);
        let signed = |text| Some(clearsigned(text).ok()??.signed_text());
        if signed(&text) == signed(&original) {
            prop_assert_eq!(loaded(&text).pod.hash, loaded(&original).pod.hash);
        }
    }
}
