//! The functions that a template can call.
//!
//! Invariant: an error never holds an argument, which may have come from a secret.

use std::cmp::Ordering;

use muster_model::suggest::nearest;

use super::{Fault, Grants, value::Value};

const NAMES: [&str; 19] = [
    "and", "config", "env", "eq", "ge", "gt", "index", "join", "le", "len", "lt", "ne", "not",
    "or", "print", "printf", "println", "secret", "slice",
];

#[derive(Clone, Copy)]
pub(super) struct Function(&'static str);

impl Function {
    pub fn named(name: &str) -> Result<Self, Fault> {
        NAMES.into_iter().find(|known| *known == name).map(Self).ok_or_else(|| {
            let hint = nearest(name, NAMES).map(|meant| format!("; did you mean `{meant}`?"));
            Fault::about("no such function", format!("{name}{}", hint.unwrap_or_default()))
        })
    }

    /// For `and` and `or`, the truth of an argument that leaves the later ones unevaluated.
    pub fn stops_at(self) -> Option<bool> {
        matches!(self.0, "and" | "or").then_some(self.0 == "or")
    }

    /// About how many bytes a call handles, known before it is made.
    pub fn cost(self, arguments: &[Value]) -> usize {
        let separator = arguments.first().filter(|_| self.0 == "join").map_or(0, Value::size);
        arguments.iter().map(|argument| argument.size() + separator).sum()
    }

    pub fn call(self, arguments: &[Value], grants: Option<&Grants>) -> Result<Value, Fault> {
        Ok(match (self.0, arguments) {
            ("and" | "or", [.., last]) => last.clone(),
            ("not", [value]) => Value::Bool(!value.is_true()),
            ("eq", [first, others @ ..]) if !others.is_empty() => {
                let orders: Result<Vec<_>, _> =
                    others.iter().map(|other| compare(first, other)).collect();
                Value::Bool(orders?.contains(&Ordering::Equal))
            }
            ("ne", [left, right]) => Value::Bool(compare(left, right)?.is_ne()),
            ("lt", [left, right]) => Value::Bool(compare(left, right)?.is_lt()),
            ("le", [left, right]) => Value::Bool(compare(left, right)?.is_le()),
            ("gt", [left, right]) => Value::Bool(compare(left, right)?.is_gt()),
            ("ge", [left, right]) => Value::Bool(compare(left, right)?.is_ge()),
            ("len", [Value::Text(text)]) => Value::Int(text.len() as i64),
            ("len", [Value::Map(entries)]) => Value::Int(entries.len() as i64),
            ("index", [Value::Map(entries), Value::Text(key)]) => {
                entries.get(&*String::from_utf8_lossy(key)).cloned().unwrap_or("".into())
            }
            ("slice", [Value::Text(text), Value::Int(from)]) => {
                slice(text, *from, text.len() as i64)?
            }
            ("slice", [Value::Text(text), Value::Int(from), Value::Int(to)]) => {
                slice(text, *from, *to)?
            }
            ("join", [separator, parts @ ..]) => {
                let parts: Result<Vec<_>, _> = parts.iter().map(Value::text).collect();
                parts?.join(separator.text()?).into()
            }
            ("print", _) => print(arguments).into(),
            ("println", _) => {
                let parts: Vec<_> = arguments.iter().map(Value::printed).collect();
                [parts.join(&b' '), vec![b'\n']].concat().into()
            }
            ("printf", [Value::Text(format), values @ ..]) => printf(format, values)?.into(),
            ("secret" | "config" | "env", [Value::Text(name)]) => {
                self.granted(&String::from_utf8_lossy(name), grants)?
            }
            (name, _) => return Err(Fault::about("wrong arguments for a function", name)),
        })
    }

    fn granted(self, name: &str, grants: Option<&Grants>) -> Result<Value, Fault> {
        let grants = grants.ok_or(Fault::about("only a secret or config can call", self.0))?;
        let (files, missing) = match self.0 {
            "secret" => (&grants.secrets, "the task has no secret with that target"),
            "config" => (&grants.configs, "the task has no config with that target"),
            _ => return Ok(grants.env.get(name).map_or("", String::as_str).into()),
        };
        files.get(name).map(|data| data.as_bytes().to_vec().into()).ok_or(Fault::new(missing))
    }
}

fn compare(left: &Value, right: &Value) -> Result<Ordering, Fault> {
    match (left, right) {
        (Value::Bool(left), Value::Bool(right)) => Ok(left.cmp(right)),
        (Value::Int(left), Value::Int(right)) => Ok(left.cmp(right)),
        (Value::Text(left), Value::Text(right)) => Ok(left.cmp(right)),
        _ => Err(Fault::new("values of different types are compared (.Task.Slot is a string)")),
    }
}

fn slice(text: &[u8], from: i64, to: i64) -> Result<Value, Fault> {
    let range = usize::try_from(from).ok().zip(usize::try_from(to).ok());
    let part = range.and_then(|(from, to)| text.get(from..to));
    part.map(|part| part.to_vec().into()).ok_or(Fault::new("a slice is out of range"))
}

/// Go puts a space between two values if neither is a string.
fn print(values: &[Value]) -> Vec<u8> {
    let mut output = Vec::new();
    let mut after_text = true;
    for value in values {
        let is_text = matches!(value, Value::Text(_));
        if !is_text && !after_text {
            output.push(b' ');
        }
        output.extend(value.printed());
        after_text = is_text;
    }
    output
}

fn printf(mut format: &[u8], values: &[Value]) -> Result<Vec<u8>, Fault> {
    let mismatch = || Fault::new("printf's format does not fit its values");
    let mut values = values.iter();
    let mut output = Vec::new();
    while let Some(start) = format.iter().position(|byte| *byte == b'%') {
        output.extend(&format[..start]);
        let rest = &format[start + 1..];
        let length = rest.iter().take_while(|byte| b"-.0123456789".contains(byte)).count();
        let layout = String::from_utf8_lossy(&rest[..length]);
        match rest.get(length).ok_or_else(mismatch)? {
            b'%' => output.push(b'%'),
            verb => {
                let text = values.next().and_then(|value| formatted(*verb, &layout, value));
                output.extend(text.ok_or_else(mismatch)?);
            }
        }
        format = &rest[length + 1..];
    }
    output.extend(format);
    if values.next().is_some() { Err(mismatch()) } else { Ok(output) }
}

/// `layout` is what stands between the `%` and the verb, like `-8.3`.
fn formatted(verb: u8, layout: &str, value: &Value) -> Option<Vec<u8>> {
    let number = |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<u8>().ok() };
    let (width, precision) = match layout.split_once('.') {
        Some((width, digits)) => (width, Some(usize::from(number(digits)?))),
        None => (layout, None),
    };
    let (is_left, has_zeros) = (width.starts_with('-'), width.starts_with('0'));
    let width = usize::from(number(width.trim_start_matches('-'))?);
    let start = |text: &[u8]| match precision {
        Some(length) => {
            String::from_iter(String::from_utf8_lossy(text).chars().take(length)).into()
        }
        None => text.to_vec(),
    };
    let text = match (verb, value) {
        (b'd' | b'v' | b'x', Value::Int(number)) => {
            let (sign, size) = (if *number < 0 { "-" } else { "" }, number.unsigned_abs());
            let filled = if has_zeros { width.saturating_sub(sign.len()) } else { 0 };
            let digits = precision.unwrap_or(filled);
            let text = match verb {
                _ if size == 0 && precision == Some(0) => String::new(),
                b'x' => format!("{sign}{size:0digits$x}"),
                _ => format!("{sign}{size:0digits$}"),
            };
            let text = if is_left { format!("{text:<width$}") } else { format!("{text:>width$}") };
            return Some(text.into());
        }
        (b's' | b'v', Value::Text(text)) => start(text),
        (b'v', _) | (b't', Value::Bool(_)) => value.printed(),
        (b'q', Value::Text(text)) => {
            serde_json::to_vec(&String::from_utf8_lossy(&start(text))).ok()?
        }
        (b'x', Value::Text(text)) => {
            let bytes = text.iter().take(precision.unwrap_or(usize::MAX));
            bytes.flat_map(|byte| format!("{byte:02x}").into_bytes()).collect()
        }
        _ => return None,
    };
    let missing = width.saturating_sub(String::from_utf8_lossy(&text).chars().count());
    let padding = vec![if has_zeros { b'0' } else { b' ' }; missing];
    Some(if is_left { [text, padding] } else { [padding, text] }.concat())
}
