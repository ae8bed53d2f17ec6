//! The `filters` parameter of a listing.
//!
//! Invariant: an object must pass every filter that is given, and one value of each is enough,
//! except that it must have every label.

use std::collections::BTreeMap;

use muster_model::time::{Span, Timestamp};
use regex_lite::RegexBuilder;
use serde::Deserialize;

use crate::{error::Error, now};

/// Of the regular expressions of one filter, compiled, together. A few bytes of one can ask for
/// megabytes, and each name is matched in time that grows with that.
const PATTERNS_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct Filters(BTreeMap<String, Vec<String>>);

#[derive(Deserialize)]
#[serde(untagged)]
enum Values {
    Set(BTreeMap<String, bool>),
    List(Vec<String>),
}

impl Filters {
    pub fn parse(json: &str) -> Result<Self, Error> {
        let sent: Option<BTreeMap<String, Option<Values>>> =
            serde_json::from_str(json).map_err(|_| {
                Error::invalid(r#"invalid filter: it must be JSON such as {"label":["tier=web"]}"#)
            })?;
        let values = |values| match values {
            Some(Values::Set(set)) => set.into_keys().collect(),
            Some(Values::List(list)) => list,
            None => Vec::new(),
        };
        Ok(Self(sent.into_iter().flatten().map(|(key, sent)| (key, values(sent))).collect()))
    }

    pub fn only(&self, known: &[&str]) -> Result<(), Error> {
        match self.0.keys().find(|key| !known.contains(&key.as_str())) {
            Some(key) => Err(Error::invalid(format!("Invalid filter '{key}'"))),
            None => Ok(()),
        }
    }

    pub fn values(&self, key: &str) -> &[String] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    /// Whether the filter is absent, or `test` accepts one of its values.
    pub fn allows(&self, key: &str, test: impl Fn(&str) -> bool) -> bool {
        let values = self.values(key);
        values.is_empty() || values.iter().any(|value| test(value))
    }

    pub fn is(&self, key: &str, text: &str) -> bool {
        self.allows(key, |value| value == text)
    }

    pub fn starts(&self, key: &str, text: &str) -> bool {
        self.allows(key, |value| text.starts_with(value))
    }

    /// A test for the filters whose values are regular expressions. One that is none matches itself.
    pub fn pattern(&self, key: &str) -> Result<impl Fn(&str) -> bool, Error> {
        let (values, mut patterns) = (self.values(key), Vec::new());
        for value in values {
            match RegexBuilder::new(value).size_limit(PATTERNS_BYTES_MAX / values.len()).build() {
                Ok(pattern) => patterns.push(pattern),
                // The library's errors differ in their words alone.
                Err(error) if error.to_string().contains("size limit") => {
                    return Err(Error::invalid(format!(
                        "invalid filter '{key}': its regular expressions are too large"
                    )));
                }
                Err(_) => {}
            }
        }
        Ok(move |text: &str| {
            values.is_empty()
                || values.iter().any(|value| value == text)
                || patterns.iter().any(|pattern| pattern.is_match(text))
        })
    }

    /// As [`Self::labels`], except that to Swarm `KEY=` means `KEY`.
    pub fn swarm_labels(&self, key: &str, labels: &BTreeMap<String, String>) -> bool {
        self.values(key).iter().all(|wanted| {
            let (key, value) = wanted.split_once('=').unwrap_or((wanted, ""));
            labels.get(key).is_some_and(|has| value.is_empty() || has == value)
        })
    }

    /// The filter's values in lower case, each of which must be `known`.
    pub fn words(&self, key: &str, known: &[&str]) -> Result<Vec<String>, Error> {
        let word = |value: &String| match value.to_lowercase() {
            word if known.contains(&word.as_str()) => Ok(word),
            _ => Err(Error::internal(format!("Invalid {key} filter: '{value}'"))),
        };
        self.values(key).iter().filter(|value| !value.is_empty()).map(word).collect()
    }

    /// Each value is `KEY` or `KEY=VALUE`.
    pub fn labels(&self, key: &str, labels: &BTreeMap<String, String>) -> bool {
        self.values(key).iter().all(|wanted| match wanted.split_once('=') {
            Some((key, value)) => labels.get(key).is_some_and(|has| has == value),
            None => labels.contains_key(wanted),
        })
    }

    /// A filter whose one value is a boolean.
    pub fn flag(&self, key: &str) -> Result<Option<bool>, Error> {
        match self.values(key) {
            [] => Ok(None),
            [value] if value == "1" || value == "true" => Ok(Some(true)),
            [value] if value == "0" || value == "false" => Ok(Some(false)),
            _ => Err(Error::invalid(format!(
                r#"invalid value for filter '{key}', must be "true" (or "1"), or "false" (or "0")"#
            ))),
        }
    }
}

/// A time, a date, Unix seconds, or a length of time before now.
pub fn moment(text: &str) -> Result<Timestamp, Error> {
    let seconds = text.split('.').next().and_then(|whole| whole.parse::<u32>().ok());
    let unix = seconds.filter(|_| !text.ends_with(char::is_alphabetic));
    let unix = unix.map(|seconds| Timestamp::default() + Span::from_secs(seconds.into()));
    let ago = || text.parse().ok().map(|span| now().before(span));
    let written =
        || ["", "Z", "T00:00:00Z"].iter().find_map(|it| format!("{text}{it}").parse().ok());
    let invalid = || Error::invalid(format!("invalid until filter {text:?}: give a time, or 24h"));
    unix.or_else(ago).or_else(written).ok_or_else(invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_mean_the_same() {
        let labels = BTreeMap::from([("a".to_owned(), "1=2".to_owned()), ("b".into(), "".into())]);
        for json in [
            r#"{"label":{"a=1=2":true,"b":true},"name":{"we":true,"x":true}}"#,
            r#"{"label":["a=1=2","b"],"name":["we","x"],"id":null}"#,
        ] {
            let filters = Filters::parse(json).unwrap();
            assert!(filters.labels("label", &labels) && !filters.labels("label", &BTreeMap::new()));
            assert!(filters.starts("name", "web") && !filters.starts("name", "db"));
            let matches = filters.pattern("name").unwrap();
            assert!(matches("a web") && !matches("db"));
            assert!(filters.is("id", "any") && !filters.is("name", "web"));
            assert_eq!(
                filters.only(&["id", "name"]),
                Err(Error::invalid("Invalid filter 'label'"))
            );
        }
        for bad in ["{", "[]", r#"{"name":"web"}"#, r#"{"name":[1]}"#] {
            assert!(Filters::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_moment_is_read_in_each_of_dockers_forms() {
        for text in
            ["86400", "86400.5", "1970-01-02", "1970-01-02T00:00:00", "1970-01-02T01:00:00+01:00"]
        {
            assert_eq!(moment(text), Ok(Timestamp::default() + Span::from_secs(86_400)), "{text}");
        }
        let (earliest, read) = (now().before(Span::from_secs(5400)), moment("1.5h").unwrap());
        assert!(earliest <= read && read <= now().before(Span::from_secs(5400)));
        assert!(moment("soon").is_err());
    }

    #[test]
    fn patterns_are_bounded_together() {
        let are_taken = |pattern: &str, count| {
            let filters = Filters([("name".to_owned(), vec![pattern.to_owned(); count])].into());
            filters.pattern("name").is_ok()
        };
        assert!(are_taken(&"a".repeat(63), 200) && are_taken("(", 1));
        assert!(are_taken("(a{100}){100}", 1) && !are_taken("(a{100}){100}", 100));
    }
}
