//! The selectors that say where a pod runs.

use std::collections::BTreeMap;

use muster_model::pod::Selector;
use proptest::{prelude::*, sample::select};

fn matches(selector: &str, labels: &BTreeMap<&str, &str>) -> bool {
    selector.parse::<Selector>().unwrap().unmet(|key| labels.get(key).copied()).is_none()
}

#[test]
fn each_term_holds_as_in_p2() {
    let labels = BTreeMap::from([("zone", "a"), ("bare", ""), ("example.org/in", "in")]);
    for selector in [
        "",
        "zone=a",
        "zone == a",
        "zone in (b, a)",
        "zone!=b",
        "gpu!=a",
        "gpu notin (a)",
        "zone",
        "! gpu",
        "bare=",
        "bare in (a,)",
        "gpu!=",
        "zone,bare=,!gpu",
        "example.org/in in (in)",
    ] {
        assert!(matches(selector, &labels), "{selector}");
    }
    for selector in ["zone=A", "zone=", "gpu=", "gpu", "!bare", "zone notin (a,b)", "zone,gpu"] {
        assert!(!matches(selector, &labels), "{selector}");
    }
}

#[test]
fn a_selector_prints_sorted_by_key_and_a_bad_one_is_refused() {
    let selector: Selector = "z == 1, b notin (y,x), !a".parse().unwrap();
    assert_eq!(selector.to_string(), "!a,b notin (x,y),z=1");
    let long = "a".repeat(64);
    for text in [
        "a=b,", ",", "a b", "a=b c", "a>1", "a=b=c", "!a=b", "a in b", "a in (b", "=a", "-a",
        "a=b-", "A.org/a", "a/b/c", "a=é", &long,
    ] {
        assert!(text.parse::<Selector>().is_err(), "{text}");
    }
}

const KEYS: [&str; 3] = ["a", "in", "b.c/d"];
const VALUES: [&str; 3] = ["", "x", "notin"];

proptest! {
    #![proptest_config(super::properties::config())]

    #[test]
    fn a_selector_matches_where_each_of_its_terms_does(
        terms in prop::collection::vec(
            (select(&KEYS[..]), 0..6_usize, select(&VALUES[..]), select(&VALUES[..])), 0..4),
        labels in prop::collection::btree_map(select(&KEYS[..]), select(&VALUES[..]), 0..3),
    ) {
        let written = terms.iter().map(|(key, form, one, other)| {
            let has = labels.get(key);
            let listed = has == Some(one) || has == Some(other);
            match form {
                0 => (format!("{key}={one}"), has == Some(one)),
                1 => (format!("{key} != {one}"), has != Some(one)),
                2 => (format!("{key} in ({one}, {other})"), listed),
                3 => (format!("{key} notin({one},{other})"), !listed),
                4 => (format!(" {key} "), has.is_some()),
                _ => (format!("!{key}"), has.is_none()),
            }
        });
        let (texts, holds): (Vec<_>, Vec<_>) = written.unzip();
        let selector: Selector = texts.join(",").parse().unwrap();
        prop_assert_eq!(matches(&texts.join(","), &labels), !holds.contains(&false));
        prop_assert_eq!(selector.to_string().parse::<Selector>(), Ok(selector));
    }
}
