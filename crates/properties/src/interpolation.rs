//! A value with variables in it, in a stack file and in a file of variables.

use muster_formats::stack::{LoadOptions, load_in};
use serde_json::Value;

use crate::{files, yaml};

pub fn interpolation(input: &[u8]) -> bool {
    let text = &String::from_utf8_lossy(input).replace('\0', "");
    let environment = [("A", "a"), ("EMPTY", ""), ("DOLLAR", "$A"), ("TEXT", text)];
    let expand = |value: &str, dotenv: &[u8]| expand(value, dotenv, &environment);
    let whole = Some(text.clone());

    assert_eq!(expand(&text.replace('$', "$$"), b""), whole, "`$$` is a dollar sign");
    let held = expand("$TEXT${TEXT}${TEXT-}${NONE:-$TEXT}", b"");
    assert_eq!(held, Some(text.repeat(4)), "what a variable holds is not expanded");

    let expanded = expand(text, b"");
    if is_balanced(text) && text.matches("${").count() < 32 {
        let default = expand(&format!("<${{NONE:-{text}}}>"), b"");
        assert_eq!(default, expanded.as_ref().map(|it| format!("<{it}>")), "forms nest");
    }
    let escaped = text.replace('\\', r"\\").replace('"', r#"\""#);
    let escaped = escaped.replace('\n', r"\n").replace('\r', r"\r");
    let through_file = expand("$FROM_FILE", format!("FROM_FILE=\"{escaped}\"").as_bytes());
    // The project's name is set only after `.env` is read.
    if !text.contains("COMPOSE_PROJECT_NAME") {
        assert_eq!(through_file, expanded, "a file of variables has the same forms");
    }
    // Any input is a `.env` too.
    expand("", input);
    expanded.is_some()
}

/// `None` if it is refused.
fn expand(value: &str, dotenv: &[u8], environment: &[(&str, &str)]) -> Option<String> {
    let file = format!("x-value: {}", yaml::quoted(value));
    let sandbox = files::sandbox([("compose.yml", file.as_bytes()), (".env", dotenv)]);
    let environment = environment.iter().map(|(name, value)| ((*name).into(), (*value).into()));
    let options = LoadOptions { environment: environment.collect(), ..LoadOptions::default() };
    let outcome = load_in(sandbox.clone(), &[files::path("compose.yml")], &options);
    let found = outcome.as_ref().map_or_else(|refusal| &refusal.0, |stack| &stack.warnings);
    files::assert_in_place(found, &sandbox);
    for one in found.iter().filter(|one| one.source_line.is_some()) {
        let file = one.position.as_ref().map(|position| &position.file);
        assert_ne!(file, Some(&files::path(".env")), "a line of variables is shown: {one:?}");
    }
    match outcome.ok()?.resolved["x-value"].take() {
        Value::String(text) => Some(text),
        other => panic!("a quoted value became {other}"),
    }
}

fn is_balanced(text: &str) -> bool {
    let step = |open: usize, byte| match byte {
        b'{' => Some(open + 1),
        b'}' => open.checked_sub(1),
        _ => Some(open),
    };
    text.bytes().try_fold(0, step) == Some(0)
}
