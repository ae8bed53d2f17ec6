//! Reads JSON by Go's rules, on which Docker's clients rely.
//!
//! Invariant: a struct's keys match without regard to case and a map's keep theirs, `null` is
//! the zero value, and an error quotes no text of the input, which may be secret.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserializer,
    de::{
        self, DeserializeOwned, DeserializeSeed, Expected, IntoDeserializer, MapAccess, Unexpected,
        Visitor, value::SeqDeserializer,
    },
};
use serde_json::Value;

/// Like Go's decoder, it stops after the first value.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    from_value(first_value(bytes)?)
}

pub fn from_value<T: DeserializeOwned>(value: Value) -> Result<T, Error> {
    T::deserialize(Go(value))
}

fn first_value(bytes: &[u8]) -> Result<Value, Error> {
    match serde_json::Deserializer::from_slice(bytes).into_iter().next() {
        None => Err(de::Error::custom("EOF")),
        Some(Err(error)) if error.is_eof() => Err(de::Error::custom("unexpected EOF")),
        Some(read) => read.map_err(de::Error::custom),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    cause: String,
    /// The keys that lead to the value, innermost first.
    path: Vec<String>,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path: Vec<_> = self.path.iter().rev().map(String::as_str).collect();
        match path.is_empty() {
            true => f.write_str(&self.cause),
            false => write!(f, "{}, at {}", self.cause, path.join(".")),
        }
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self { cause: cause.to_string(), path: Vec::new() }
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        // Where text belongs, a number may be a password that has lost its quotes.
        let wants_number =
            matches!(expected.to_string().as_bytes(), [b'u' | b'i' | b'f', b'1'..=b'8', ..]);
        let found = match found {
            Unexpected::Bool(_) => "bool".to_owned(),
            Unexpected::Unsigned(_) | Unexpected::Signed(_) | Unexpected::Float(_)
                if !wants_number =>
            {
                "number".to_owned()
            }
            Unexpected::Unsigned(number) => format!("number {number}"),
            Unexpected::Signed(number) => format!("number {number}"),
            Unexpected::Float(number) => format!("number {number:?}"),
            Unexpected::Seq => "array".to_owned(),
            Unexpected::Map => "object".to_owned(),
            Unexpected::Unit => "null".to_owned(),
            _ => "string".to_owned(),
        };
        Self::custom(format!("json: cannot unmarshal {found} into {expected}"))
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }
}

struct Go(Value);

/// Has each method take `null` for the value given.
macro_rules! zero {
    ($value:expr => $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            if self.0.is_null() { Self($value) } else { self }.deserialize_any(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Go {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(flag),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(number), _) => visitor.visit_u64(number),
                (None, Some(number)) => visitor.visit_i64(number),
                (None, None) => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => visitor.visit_string(text),
            Value::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.into_iter().map(Self)))
            }
            Value::Object(fields) => visitor.visit_map(Entries::of(fields.into_iter().collect())),
        }
    }

    zero!(false.into() => deserialize_bool);
    zero!(0.into() => deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    zero!(0.into() => deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    zero!(0.into() => deserialize_f32 deserialize_f64);
    zero!("".into() => deserialize_str deserialize_string);
    zero!(Value::Array(Vec::new()) => deserialize_seq);
    zero!(Value::Object(Default::default()) => deserialize_map);

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let fields = fields(self.0, names, &visitor)?;
        visitor.visit_map(fields)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.deserialize_enum(name, variants, visitor).map_err(de::Error::custom)
    }

    serde::forward_to_deserialize_any! {
        char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for Go {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// The entries of an object that are set, under the names that the struct has for them.
fn fields(value: Value, names: &[&str], expected: &dyn Expected) -> Result<Entries, Error> {
    let found = match value {
        Value::Null => return Ok(Entries::of(BTreeMap::new())),
        Value::Object(object) => {
            let mut fields = BTreeMap::new();
            for (key, value) in object.into_iter().filter(|(_, value)| !value.is_null()) {
                if names.contains(&key.as_str()) {
                    fields.insert(key, value);
                } else if let Some(name) = names.iter().find(|it| it.eq_ignore_ascii_case(&key)) {
                    fields.entry((*name).to_owned()).or_insert(value);
                }
            }
            return Ok(Entries::of(fields));
        }
        Value::Bool(flag) => Unexpected::Bool(flag),
        Value::Number(number) => match number.as_i64() {
            Some(number) => Unexpected::Signed(number),
            None => Unexpected::Float(number.as_f64().unwrap_or_default()),
        },
        Value::String(_) => Unexpected::Str(""),
        Value::Array(_) => Unexpected::Seq,
    };
    Err(de::Error::invalid_type(found, expected))
}

struct Entries {
    rest: std::collections::btree_map::IntoIter<String, Value>,
    /// The entry whose key was last given.
    current: (String, Value),
}

impl Entries {
    fn of(entries: BTreeMap<String, Value>) -> Self {
        Self { rest: entries.into_iter(), current: Default::default() }
    }
}

impl<'de> MapAccess<'de> for Entries {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        let Some(entry) = self.rest.next() else { return Ok(None) };
        self.current = entry;
        seed.deserialize(self.current.0.as_str().into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (key, value) = std::mem::take(&mut self.current);
        seed.deserialize(Go(value)).map_err(|mut error| {
            error.path.push(key);
            error
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shapes::{ContentSpec, ServiceSpec};

    #[test]
    fn a_struct_ignores_the_case_of_its_keys_and_a_map_does_not() {
        let text = r#"{"NAME":"web","name":"x","Name":"own","labels":{"Tier":"a","tier":null},
            "tasktemplate":{"containerSPEC":{"args":["a",null],"Env":null}},"Unknown":1}"#;
        let spec: ServiceSpec = decode(text.as_bytes()).unwrap();
        assert_eq!(spec.name, "own");
        assert_eq!(spec.labels, [("Tier".into(), "a".into()), ("tier".into(), "".into())].into());
        assert_eq!(spec.task_template.container_spec.unwrap().args, ["a", ""]);
    }

    #[test]
    fn an_error_names_the_place_and_quotes_no_text() {
        for (text, error) in [
            ("", "EOF"),
            (r#"{"Name":"#, "unexpected EOF"),
            ("[]", "json: cannot unmarshal array into struct ServiceSpec"),
            (r#"{"labels":"hunter2"}"#, "json: cannot unmarshal string into a map, at Labels"),
            (
                r#"{"Mode":{"Replicated":{"Replicas":-1}}}"#,
                "json: cannot unmarshal number -1 into u64, at Mode.Replicated.Replicas",
            ),
        ] {
            assert_eq!(decode::<ServiceSpec>(text.as_bytes()).unwrap_err().to_string(), error);
        }
        let error = decode::<ContentSpec>(br#"{"Data":"hunter2!"}"#).unwrap_err();
        assert_eq!(error.to_string(), "the data is not base64, at Data");
        for text in [r#"{"Data":271828}"#, r#"{"Data":-271828.5}"#, r#"{"Labels":{"a":271828}}"#] {
            let error = decode::<ContentSpec>(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains("unmarshal number into") && !error.contains("2718"), "{error}");
        }
    }
}
