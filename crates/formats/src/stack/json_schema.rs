//! The reader's table of keys as a JSON Schema, for editors and linters.
//!
//! Invariant: it allows every file that the reader takes. It judges keys and the kinds of their
//! values; what a value means is for the reader alone.

use serde_json::{Map, Value, json};

use super::{
    scalar::Scalar,
    schema::FILE,
    shape::{Form, Shape},
};

/// In draft 7, which editors know best.
pub fn json_schema() -> Value {
    let mut schema = of(&FILE);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "Muster stack file".into();
    schema
}

/// Always one object. A keyword applies only to values of its own type, so a short form just adds
/// a type, and a validator's error names the key at fault and not a list of alternatives.
fn of(shape: &Shape) -> Value {
    match shape {
        Shape::Any => json!({}),
        Shape::Scalar(kind) => scalar(*kind),
        Shape::Pairs(_) => json!({
            "type": ["object", "array", "null"],
            "additionalProperties": scalar(Scalar::OptionalText),
            "items": scalar(Scalar::Text),
        }),
        Shape::List(item, _) => json!({"type": ["array", "null"], "items": of(item)}),
        Shape::Named(item) => json!({"type": ["object", "null"], "additionalProperties": of(item)}),
        Shape::Object(fields) => object(fields),
        Shape::Short(form, _, long) => with_form(of(long), *form),
        Shape::Whole(inner) | Shape::PerDriver(inner) | Shape::Required(inner) => of(inner),
        Shape::Ignored(why, inner) => {
            let mut schema = of(inner);
            schema["description"] = format!("Has no effect: {why}.").into();
            schema
        }
    }
}

const SINGLE: [&str; 3] = ["string", "number", "boolean"];

/// Any value may be written as text, and any text may be a `$VARIABLE`.
fn scalar(kind: Scalar) -> Value {
    match kind {
        Scalar::Text | Scalar::Keyword => json!({"type": SINGLE}),
        Scalar::OptionalText => allow(scalar(Scalar::Text), &["null"]),
        Scalar::Bool => json!({
            "type": ["boolean", "string"],
            "pattern": r"\$|^\s*([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]|[Yy]([Ee][Ss])?|[Nn][Oo]?|[Oo]([Nn]|[Ff][Ff]))\s*$",
        }),
        Scalar::IntOrText => json!({"type": ["number", "string"]}),
        Scalar::Int
        | Scalar::Ratio
        | Scalar::Cpus
        | Scalar::Duration
        | Scalar::Size
        | Scalar::ByteCount
        | Scalar::FileMode => json!({"type": ["number", "string"], "pattern": "[$0-9]"}),
    }
}

fn object(fields: &[(&str, Shape)]) -> Value {
    let properties: Map<_, _> =
        fields.iter().map(|(key, shape)| ((*key).to_owned(), of(shape))).collect();
    let mut schema = json!({
        "type": ["object"],
        "properties": properties,
        "patternProperties": {"^x-": {}},
        "additionalProperties": false,
    });
    let required = fields.iter().filter(|(_, shape)| matches!(shape, Shape::Required(_)));
    let required = Vec::from_iter(required.map(|(key, _)| *key));
    if required.is_empty() {
        return allow(schema, &["null"]);
    }
    schema["required"] = required.into();
    schema
}

fn with_form(mut long: Value, form: Form) -> Value {
    match form {
        Form::Same => {}
        Form::Single => return allow(long, &SINGLE),
        Form::SingleItems => long["items"] = allow(long["items"].take(), &SINGLE),
        Form::Names => {
            long["items"] = scalar(Scalar::Text);
            return allow(long, &["array"]);
        }
        Form::Mapping => {
            long["additionalProperties"] = allow(long.clone(), &SINGLE);
            return allow(long, &["object"]);
        }
        Form::OldExternal => {
            let mut old = object(&[("name", Shape::Scalar(Scalar::Text))]);
            old["pattern"] = scalar(Scalar::Bool)["pattern"].take();
            old["type"] = json!(["boolean", "string", "object"]);
            long["properties"]["external"] = old;
        }
        Form::Filled => long["type"] = json!(["object"]),
        Form::Closed => drop(long.as_object_mut().map(|it| it.remove("patternProperties"))),
    }
    long
}

fn allow(mut schema: Value, more: &[&str]) -> Value {
    if let Some(types) = schema.get_mut("type").and_then(Value::as_array_mut) {
        let new = more.iter().map(|name| Value::from(*name)).filter(|it| !types.contains(it));
        let new = Vec::from_iter(new);
        types.extend(new);
    }
    schema
}
