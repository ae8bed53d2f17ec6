//! Writes values for a stack file that mean just what they are.

use serde_json::Value;

/// On one line, with each `$` of a value doubled.
pub fn exact(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(&text.replace('$', "$$")),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(exact).collect::<Vec<_>>().join(", "))
        }
        Value::Object(entries) => {
            let entry =
                |(key, value): (&String, _)| format!("? {} : {}", quoted(key), exact(value));
            format!("{{{}}}", entries.iter().map(entry).collect::<Vec<_>>().join(", "))
        }
        Value::Number(number) if let (true, Some(float)) = (number.is_f64(), number.as_f64()) => {
            format!("{float:?}")
        }
        other => other.to_string(),
    }
}

pub fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        ' '..='~' if c != '"' && c != '\\' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
