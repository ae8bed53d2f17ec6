//! Whatever the input, a reader ends with a result or a finding, and never panics.

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};

use super::*;
use crate::template::{self, Context};

/// Pieces that mean something to one reader or another.
const PIECES: [&str; 60] = [
    "",
    " ",
    "\n",
    "\t",
    ":",
    ": ",
    "- ",
    "-",
    "=",
    ",",
    "#",
    "'",
    "\"",
    "\\",
    "/",
    ".",
    "~",
    "é",
    "[",
    "]",
    "{",
    "}",
    "[]",
    "{}",
    "&a ",
    "*a",
    "<<: ",
    "!reset ",
    "!override ",
    "---\n",
    "$",
    "${",
    "$NONE",
    ":-",
    "A",
    "c:",
    "0",
    "-1",
    "65535",
    "1e99",
    "99999999999999999999",
    "null",
    "host",
    "{{",
    "}}",
    "{{-",
    "(",
    ")",
    "|",
    "`",
    "$x",
    ":=",
    "if ",
    "range ",
    "else",
    "end",
    "printf ",
    "%5",
    ".Service.Labels",
    "/*",
];

fn soup(pieces_max: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(select(&PIECES[..]), 0..pieces_max).prop_map(|pieces| pieces.concat())
}

fn read_and_print(folder: &Folder) {
    match folder.load(&["a.yml"]) {
        Ok(stack) => assert!(stack.resolved["services"].is_object()),
        Err(found) => assert!(found.to_string().contains("error: ")),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_values_under_real_keys(
        changes in prop::collection::vec((any::<Index>(), soup(4), any::<bool>()), 1..40),
    ) {
        let mut lines: Vec<String> = EVERY_KEY.lines().map(str::to_owned).collect();
        for (line, text, as_list) in changes {
            let line = line.get_mut(&mut lines);
            if let Some((key, _)) = line.split_once(": ").filter(|(key, _)| key.starts_with("    ")) {
                let value = serde_json::to_string(&text).unwrap();
                *line = if as_list { format!("{key}: [{value}]") } else { format!("{key}: {value}") };
            }
        }
        let included = "services: {included: {image: x}}";
        read_and_print(&Folder::new(&[("a.yml", &lines.join("\n")), ("other/included.yml", included)]));
    }

    #[test]
    fn any_text_anywhere(keys in soup(12), rest in soup(12), variables in soup(20)) {
        let folder = with_web(&format!("volumes: {keys}"), &rest);
        folder.write(".env", format!("A={variables}").as_bytes());
        read_and_print(&folder);
    }

    #[test]
    fn any_bytes(file in any::<Vec<u8>>(), variables in any::<Vec<u8>>()) {
        let folder = Folder::new(&[]);
        folder.write("a.yml", &file);
        folder.write(".env", &variables);
        read_and_print(&folder);
    }

    #[test]
    fn any_template(actions in prop::collection::vec(soup(6), 1..5)) {
        let context = Context::example(&"a".parse().unwrap(), &[("k".into(), "v".into())].into());
        for action in actions {
            if let Err(error) = template::expand_text(&format!("{{{{{action}}}}}"), "x", &context) {
                prop_assert!(!error.cause.is_empty());
            }
        }
    }
}
