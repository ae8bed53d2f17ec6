//! Selectors and constraints, which are stored as they print.

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

use muster_model::{constraint::Constraint, pod::Selector};

pub fn selector(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let Some(selector) = read_back::<Selector>(&text) else { return false };
    // The text's first words are tried as the value of every key.
    let words = text.split(|c: char| c.is_whitespace() || "=!(),".contains(c)).take(16);
    let terms = terms(&text);
    for value in words.map(Some).chain([None]) {
        let holds = |selector: &Selector| selector.unmet(|_| value).is_none();
        let term_holds = |term: &str| term.parse().is_ok_and(|term| holds(&term));
        assert_eq!(holds(&selector), terms.iter().all(|term| term_holds(term)), "{value:?}");
        for term in terms.iter().filter(|term| term.contains("!=")) {
            assert_ne!(term_holds(term), term_holds(&term.replace("!=", "=")), "{term}");
        }
    }
    true
}

pub fn constraint(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let Some(constraint) = read_back::<Constraint>(&text) else { return false };
    // Only the case of the key and the spaces around the two sides are lost.
    let bare = |text: &str| text.replace(char::is_whitespace, "").to_ascii_lowercase();
    assert_eq!(bare(&constraint.to_string()), bare(&text));
    assert_eq!(constraint.equal, !text.contains("!="));
    assert!(text.trim_end().ends_with(&constraint.value) && !constraint.value.is_empty());
    true
}

/// What is accepted prints as its equal, and the spaces around a text do not count.
fn read_back<T: FromStr<Err: Display> + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let read = |text: &str| text.parse::<T>().ok();
    let value = text.parse::<T>().map_err(|error| assert_ne!(error.to_string(), "")).ok();
    assert_eq!(read(&format!(" {text}\r\n")), value);
    assert!(
        value.iter().all(|value| read(&value.to_string()).as_ref() == Some(value)),
        "{value:?}"
    );
    value
}

/// Cut at the commas outside parentheses.
fn terms(text: &str) -> Vec<&str> {
    let mut is_listing = false;
    let ends_term = |c| {
        is_listing = (is_listing || c == '(') && c != ')';
        c == ',' && !is_listing
    };
    text.split(ends_term).collect()
}
