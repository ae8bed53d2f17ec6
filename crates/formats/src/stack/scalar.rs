//! Reads a scalar's text as the type that its key expects.

use muster_model::{
    quantity::{Bytes, NanoCpus},
    time::Span,
};

use crate::{
    report::{Report, problem},
    tree::{Node, Value},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scalar {
    Text,
    /// Text, where no value means the empty text.
    OptionalText,
    /// One of a few words, in any letter case.
    Keyword,
    Bool,
    Int,
    /// A whole number, or else text that a later step reads.
    IntOrText,
    Ratio,
    Cpus,
    Duration,
    /// Printed as text, as Docker prints memory.
    Size,
    /// A size that is printed as a number.
    ByteCount,
    FileMode,
}

pub(super) fn read(
    node: &Node,
    text: &str,
    kind: Scalar,
    report: &Report,
) -> Result<Value, String> {
    let trimmed = text.trim();
    let size = || {
        let number = whole(trimmed).and_then(|number| u64::try_from(number).ok());
        number.map_or_else(|| text.parse::<Bytes>().map_err(|e| e.to_string()), |n| Ok(Bytes(n)))
    };
    Ok(match kind {
        Scalar::Text | Scalar::OptionalText => text.into(),
        Scalar::Keyword => Value::Text(text.to_ascii_lowercase()),
        Scalar::Bool => {
            Value::Bool(boolean(trimmed).ok_or(format!("{text:?} is not true or false"))?)
        }
        Scalar::Int => Value::Int(whole(trimmed).ok_or(format!("{text:?} is not a whole number"))?),
        Scalar::IntOrText => whole(trimmed).map_or(text.into(), Value::Int),
        Scalar::Ratio => {
            let ratio = trimmed.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
            Value::Float(ratio.ok_or(format!("{text:?} is not a number from 0 to 1"))?)
        }
        Scalar::Cpus => match (text.parse::<NanoCpus>(), trimmed.parse::<f64>()) {
            (Ok(_), _) => text.into(),
            (Err(_), Ok(cpus)) if (0.0..1e9).contains(&cpus) => Value::Text(cpus.to_string()),
            (Err(error), _) => return Err(error.to_string()),
        },
        Scalar::Duration => {
            Value::Text(text.parse::<Span>().map_err(|e| e.to_string())?.to_string())
        }
        Scalar::Size => Value::Text(size()?.0.to_string()),
        Scalar::ByteCount => {
            Value::Int(size()?.0.try_into().map_err(|_| format!("{text:?} is too large"))?)
        }
        Scalar::FileMode => Value::Int(file_mode(node, trimmed, report)?.into()),
    })
}

/// What a scalar is where no key says: a number or boolean only if that loses nothing of its text.
pub(super) fn untyped(text: &str) -> Value {
    let number = text.parse::<f64>().ok().filter(|n| n.is_finite() && format!("{n:?}") == text);
    let integer = text.parse::<i64>().ok().filter(|number| number.to_string() == text);
    let typed = text.parse().ok().map(Value::Bool).or(integer.map(Value::Int));
    typed.or(number.map(Value::Float)).unwrap_or_else(|| text.into())
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "on" => Some(true),
        "false" | "no" | "n" | "off" => Some(false),
        _ => None,
    }
}

/// Decimal even with a leading zero, which in a port or a count is padding.
fn whole(text: &str) -> Option<i64> {
    /// Up to here a float is exact.
    const EXACT_MAX: f64 = (1u64 << 53) as f64;
    let digits = if text.starts_with('_') { text.to_owned() } else { text.replace('_', "") };
    let radix = |prefix, radix| i64::from_str_radix(digits.strip_prefix(prefix)?, radix).ok();
    digits.parse().ok().or(radix("0x", 16)).or(radix("0o", 8)).or_else(|| {
        // `1.000` is a thousand to half the world.
        let is_grouped = text.rsplit_once('.').is_some_and(|(_, fraction)| fraction == "000");
        let number = digits.parse::<f64>().ok().filter(|_| !is_grouped)?;
        (number.fract() == 0.0 && number.abs() <= EXACT_MAX).then_some(number as i64)
    })
}

/// Octal, except that YAML makes a bare number without a leading zero decimal.
fn file_mode(node: &Node, text: &str, report: &Report) -> Result<u32, String> {
    let octal = u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8).ok();
    let decimal = text.parse().ok().filter(|_| !text.starts_with('0'));
    let mode = if node.plain { decimal.or(octal) } else { octal.or(decimal) };
    let mode = mode
        .filter(|mode| *mode <= 0o7777)
        .ok_or(format!("{text:?} is not a file mode: write it in octal, like 0440"))?;
    if octal.is_some_and(|octal| octal != mode) {
        let message = format!("mode {text} is a decimal number, which is 0{mode:o} in octal");
        report.warn(&node.place, problem(message).help(format!("write 0{text} if it is octal")));
    }
    Ok(mode)
}
