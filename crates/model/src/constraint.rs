//! Swarm's placement constraints: `key==value` and `key!=value`.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;

use crate::{suggest::nearest, text::serde_as_text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Constraint {
    pub key: ConstraintKey,
    /// `==` if true, `!=` if false.
    pub equal: bool,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConstraintKey {
    Id,
    Hostname,
    Ip,
    Role,
    Os,
    Arch,
    NodeLabel(String),
    EngineLabel(String),
}

const FIXED_KEYS: [(&str, ConstraintKey); 6] = [
    ("node.id", ConstraintKey::Id),
    ("node.hostname", ConstraintKey::Hostname),
    ("node.ip", ConstraintKey::Ip),
    ("node.role", ConstraintKey::Role),
    ("node.platform.os", ConstraintKey::Os),
    ("node.platform.arch", ConstraintKey::Arch),
];
const NODE_LABELS: &str = "node.labels.";
const ENGINE_LABELS: &str = "engine.labels.";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidConstraint {
    #[error("{0:?} is not a constraint: write KEY==VALUE or KEY!=VALUE")]
    Form(String),
    #[error("nodes have no property {key:?}; {}", match .nearest {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => "use node.labels.NAME, node.role, node.hostname, node.id, node.ip or node.platform.os or .arch".to_owned(),
    })]
    Key { key: String, nearest: Option<&'static str> },
    #[error("node.ip is compared with an address or a subnet, and {0:?} is neither")]
    Address(String),
    #[error("a constraint's value takes no quotes, and {0} has them; take them off")]
    Quoted(String),
}

impl FromStr for ConstraintKey {
    type Err = InvalidConstraint;

    fn from_str(key: &str) -> Result<Self, InvalidConstraint> {
        let label = |prefix: &str| {
            let (start, name) = key.split_at_checked(prefix.len())?;
            (start.eq_ignore_ascii_case(prefix) && !name.is_empty()).then(|| name.to_owned())
        };
        let fixed = FIXED_KEYS
            .into_iter()
            .find_map(|(name, fixed)| name.eq_ignore_ascii_case(key).then_some(fixed));
        fixed
            .or(label(NODE_LABELS).map(Self::NodeLabel))
            .or(label(ENGINE_LABELS).map(Self::EngineLabel))
            .ok_or_else(|| InvalidConstraint::Key {
                key: key.to_owned(),
                nearest: nearest(key, FIXED_KEYS.map(|(name, _)| name)),
            })
    }
}

impl fmt::Display for ConstraintKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeLabel(name) => write!(f, "{NODE_LABELS}{name}"),
            Self::EngineLabel(name) => write!(f, "{ENGINE_LABELS}{name}"),
            fixed => FIXED_KEYS
                .iter()
                .filter(|(_, key)| key == fixed)
                .try_for_each(|(name, _)| f.write_str(name)),
        }
    }
}

impl FromStr for Constraint {
    type Err = InvalidConstraint;

    fn from_str(text: &str) -> Result<Self, InvalidConstraint> {
        let malformed = || InvalidConstraint::Form(text.to_owned());
        let (key, value, equal) = match (text.split_once("=="), text.split_once("!=")) {
            (Some((key, value)), None) => (key.trim(), value.trim(), true),
            (None, Some((key, value))) => (key.trim(), value.trim(), false),
            _ => return Err(malformed()),
        };
        if value.is_empty() || value.contains('=') || key.contains(['=', '!']) {
            return Err(malformed());
        }
        if value.starts_with(['"', '\'', '“', '‘']) {
            return Err(InvalidConstraint::Quoted(value.to_owned()));
        }
        let key = key.parse()?;
        if key == ConstraintKey::Ip
            && value.parse::<IpAddr>().is_err()
            && value.parse::<IpNet>().is_err()
        {
            return Err(InvalidConstraint::Address(value.to_owned()));
        }
        Ok(Self { key, equal, value: value.to_owned() })
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.key, if self.equal { "==" } else { "!=" }, self.value)
    }
}

serde_as_text!(Constraint);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_ignore_case_and_label_names_keep_it() {
        for (typed, printed) in [
            ("Node.Role == manager", "node.role==manager"),
            ("node.labels.Zone!=eu west", "node.labels.Zone!=eu west"),
            ("node.ip==10.0.0.0/8", "node.ip==10.0.0.0/8"),
        ] {
            assert_eq!(typed.parse::<Constraint>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn a_constraint_that_could_match_no_node_is_refused() {
        for typed in [
            "node.role=manager",
            "node.role==",
            "node.labels.==x",
            "node.ip==here",
            "node.role===x",
            "node.labels.zone != \"eu\"",
            "node.role == 'manager'",
        ] {
            assert!(typed.parse::<Constraint>().is_err(), "{typed}");
        }
        let error = "node.rol==manager".parse::<Constraint>().unwrap_err();
        assert_eq!(
            error.to_string(),
            "nodes have no property \"node.rol\"; did you mean `node.role`?"
        );
    }
}
