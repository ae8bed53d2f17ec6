//! Finds the shape in which a type is encoded, by deserialising it again and again.
//!
//! Invariant: it sees what serde sees, so names count as they are on the wire, and the types of
//! libraries count too. Each run goes down one trail of fields and variants, and stops at its end.

use std::any::type_name;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use muster_lab::releases::NEEDS;
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};

/// Each type that is written as text takes one of these.
const SAMPLES: &[&str] = &[
    "a",
    "1",
    "1s",
    "0000000000000000000000000",
    "10.0.0.0/24",
    "a.service",
    "nofile",
    "rwm",
    "c 1:3 r",
    "CAP_CHOWN",
    "SIGKILL",
    "node.role==worker",
    "linux/amd64",
    "* * * * *",
    "0000000000000000000000000000000000000000",
    "0000000000000000000000000000000000000000000000000000000000000000",
    "sha256:0000000000000000000000000000000000000000000000000000000000000000",
];

/// One line for each struct, enum, field and variant, and for each field that must be there.
#[derive(Default)]
pub struct Shapes {
    pub lines: BTreeSet<String>,
    trails: Vec<Vec<usize>>,
    met: BTreeSet<String>,
    /// By type: the fields without a default, and the sample that it takes.
    needs: BTreeMap<String, Vec<&'static str>>,
    samples: BTreeMap<&'static str, usize>,
}

impl Shapes {
    pub fn add<T: DeserializeOwned>(&mut self, label: &str) {
        self.trails.push(Vec::new());
        while let Some(trail) = self.trails.pop() {
            let place = Place { label: label.to_owned(), trail: &trail, depth: 0 };
            match T::deserialize(Probe { shapes: self, place: Some(place) }) {
                Ok(_) | Err(Stop::Done) => {}
                Err(Stop::Again) => self.trails.push(trail),
                Err(stop) => panic!("{label}, trail {trail:?}: {stop}"),
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error("the trail has ended")]
    Done,
    #[error("something was learnt, for another run")]
    Again,
    #[error("{0} is missing")]
    Missing(&'static str),
    #[error("{0}")]
    Refused(String),
}

impl de::Error for Stop {
    fn custom<T: fmt::Display>(why: T) -> Self {
        Self::Refused(why.to_string())
    }

    fn missing_field(field: &'static str) -> Self {
        Self::Missing(field)
    }
}

#[derive(Clone)]
struct Place<'a> {
    /// The way from the last struct or enum.
    label: String,
    trail: &'a [usize],
    depth: usize,
}

/// Without a place it is beside the trail, and gives the least value that will do.
struct Probe<'a> {
    shapes: &'a mut Shapes,
    place: Option<Place<'a>>,
}

impl<'a> Probe<'a> {
    fn leaf(&mut self, kind: &str) -> Result<(), Stop> {
        let Some(Place { label, .. }) = &self.place else { return Ok(()) };
        self.shapes.lines.insert(format!("{label}: {kind}"));
        Err(Stop::Done)
    }

    fn labelled(mut self, label: impl FnOnce(&str) -> String) -> Self {
        if let Some(place) = &mut self.place {
            place.label = label(&place.label);
        }
        self
    }

    fn is_at_end(&self) -> bool {
        self.place.as_ref().is_some_and(|place| place.depth == place.trail.len())
    }

    /// Which of `count` ways the trail takes. Where it ends, each becomes a trail of its own.
    fn fork(&mut self, count: usize) -> Result<Option<usize>, Stop> {
        let Some(place) = &mut self.place else { return Ok(None) };
        let Some(way) = place.trail.get(place.depth) else {
            self.shapes.trails.extend((0..count).map(|way| [place.trail, &[way]].concat()));
            return Err(Stop::Done);
        };
        place.depth += 1;
        Ok(Some(*way))
    }

    /// The same for a type with a name, which is followed only where it is first met.
    fn fork_in(&mut self, name: &str, ways: &[&str]) -> Result<Option<usize>, Stop> {
        if self.is_at_end() {
            drop(self.leaf(name));
            self.shapes.lines.insert(name.to_owned());
            if !self.shapes.met.insert(format!("{name} {ways:?}")) {
                return Err(Stop::Done);
            }
        }
        self.fork(ways.len())
    }

    fn aside(&mut self) -> Probe<'_> {
        Probe { shapes: self.shapes, place: None }
    }

    fn fields<'de, V: Visitor<'de>>(
        mut self,
        name: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Stop> {
        if self.place.is_some() && !self.is_at_end() {
            let field = fields[self.fork(fields.len())?.unwrap()];
            let probe = self.labelled(|_| format!("{name}.{field}"));
            return visitor.visit_map(Fields { keys: vec![field], probe });
        }
        // Two types of a crate may have one name.
        let key = format!("{name} {fields:?}");
        let needs = self.shapes.needs.get(&key).cloned().unwrap_or_default();
        let value = visitor.visit_map(Fields { keys: needs.clone(), probe: self.aside() });
        if let Err(Stop::Missing(field)) = value {
            self.shapes.needs.entry(key).or_default().push(field);
            return Err(Stop::Again);
        }
        let value = value?;
        if self.is_at_end() {
            self.shapes.lines.extend(needs.iter().map(|field| format!("{name}{NEEDS}{field}")));
            self.fork_in(name, fields)?;
        }
        Ok(value)
    }
}

macro_rules! leaves {
    ($($method:ident: $kind:literal => $visit:ident($($value:expr)?),)*) => {$(
        fn $method<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Stop> {
            self.leaf($kind)?;
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Probe<'_> {
    type Error = Stop;

    leaves! {
        deserialize_bool: "bool" => visit_bool(false),
        deserialize_u8: "u8" => visit_u8(1),
        deserialize_u16: "u16" => visit_u16(1),
        deserialize_u32: "u32" => visit_u32(1),
        deserialize_u64: "u64" => visit_u64(1),
        deserialize_u128: "u128" => visit_u128(1),
        deserialize_i8: "i8" => visit_i8(1),
        deserialize_i16: "i16" => visit_i16(1),
        deserialize_i32: "i32" => visit_i32(1),
        deserialize_i64: "i64" => visit_i64(1),
        deserialize_f32: "f32" => visit_f32(1.0),
        deserialize_f64: "f64" => visit_f64(1.0),
        deserialize_char: "char" => visit_char('a'),
        deserialize_bytes: "bytes" => visit_bytes(&[0; 32]),
        deserialize_byte_buf: "bytes" => visit_bytes(&[0; 32]),
        deserialize_unit: "nothing" => visit_unit(),
        deserialize_identifier: "name" => visit_u64(0),
        deserialize_ignored_any: "anything" => visit_unit(),
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    /// A type that looks at what it is given.
    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Stop> {
        let name = type_name::<V::Value>();
        if name.contains("ObjectRef") {
            self.leaf("model::ObjectRef")?;
            let sample = serde_json::json!({"kind": "cluster", "id": "0".repeat(25)});
            return de::Deserializer::deserialize_any(sample, visitor).map_err(de::Error::custom);
        }
        self.leaf(&short(name))?;
        match short(name).as_str() {
            "model::Payload" => visitor.visit_bytes(&[0; 32]),
            "model::Timestamp" => visitor.visit_i64(1),
            _ => Err(Stop::Refused(format!("there is no sample of {name}"))),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Stop> {
        self.leaf("text")?;
        let name = type_name::<V::Value>();
        let tried = self.shapes.samples.entry(name).or_default();
        let sample = SAMPLES.get(*tried).ok_or(Stop::Refused(format!("no sample is a {name}")))?;
        visitor.visit_str(sample).map_err(|_: Stop| {
            *tried += 1;
            Stop::Again
        })
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        match self.place {
            Some(_) => visitor.visit_some(self.labelled(|label| format!("{label}?"))),
            None => visitor.visit_none(),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        let before = self.place.as_ref().map(|_| 0);
        visitor.visit_seq(Items { before, probe: self.labelled(|label| format!("{label}[]")) })
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        mut self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        let way = self.fork(length)?.unwrap_or(length);
        let probe = self.labelled(|label| format!("{label}({way} of {length})"));
        visitor.visit_seq(Items { before: Some(way), probe })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Stop> {
        let before = self.fork(2)?;
        let part = if before == Some(0) { "key" } else { "value" };
        visitor
            .visit_map(Items { before, probe: self.labelled(|label| format!("{label}{{{part}}}")) })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.fields(&short(type_name::<V::Value>()), fields, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Stop> {
        let name = short(type_name::<V::Value>());
        let variant = variants[self.fork_in(&name, variants)?.unwrap_or(0)];
        let name = format!("{name}::{variant}");
        visitor.visit_enum(Variant { variant, probe: self.labelled(|_| name.clone()), name })
    }
}

/// Of a list, a tuple or a map: as many as lie `before` the trail, and then the one on it.
struct Items<'a> {
    before: Option<usize>,
    probe: Probe<'a>,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Stop;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Stop> {
        let Some(before) = self.before else { return Ok(None) };
        self.before = before.checked_sub(1);
        let place = self.probe.place.clone().filter(|_| before == 0);
        seed.deserialize(Probe { shapes: self.probe.shapes, place }).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_> {
    type Error = Stop;

    fn next_key_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Stop> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Stop> {
        self.next_key_seed(seed)?.ok_or(Stop::Done)
    }
}

struct Fields<'a> {
    keys: Vec<&'static str>,
    probe: Probe<'a>,
}

impl<'de> de::MapAccess<'de> for Fields<'_> {
    type Error = Stop;

    fn next_key_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Stop> {
        self.keys.pop().map(|key| seed.deserialize(StrDeserializer::new(key))).transpose()
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Stop> {
        seed.deserialize(Probe { shapes: self.probe.shapes, place: self.probe.place.clone() })
    }
}

struct Variant<'a> {
    variant: &'static str,
    name: String,
    probe: Probe<'a>,
}

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = Stop;
    type Variant = Self;

    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self), Stop> {
        Ok((seed.deserialize(StrDeserializer::<Stop>::new(self.variant))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = Stop;

    fn unit_variant(mut self) -> Result<(), Stop> {
        self.probe.leaf("nothing")
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Stop> {
        seed.deserialize(self.probe)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Stop> {
        de::Deserializer::deserialize_tuple(self.probe, length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.probe.fields(&self.name, fields, visitor)
    }
}

/// Without modules, so that a type may move within its crate.
fn short(type_name: &str) -> String {
    let (head, arguments) = type_name.split_at(type_name.find('<').unwrap_or(type_name.len()));
    let shorten = |path: &str| match (path.split_once("::"), path.rsplit_once("::")) {
        (Some(("core" | "alloc" | "std", _)), Some((_, name))) => name.to_owned(),
        (Some((library, _)), Some((_, name))) => {
            format!("{}::{name}", library.replace("muster_", ""))
        }
        _ => path.to_owned(),
    };
    // openraft's parameters are the same throughout.
    let arguments = if head.starts_with("openraft") { "" } else { arguments };
    shorten(head) + &String::from_iter(arguments.split_inclusive(['<', ' ', '(']).map(shorten))
}

#[test]
fn every_field_variant_and_need_is_found() {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "snake_case")]
    #[allow(dead_code)]
    enum Step {
        Stop,
        Pair(muster_model::id::TaskId, Option<u8>),
        Go {
            #[serde(rename = "to")]
            goal: BTreeMap<String, Vec<Step>>,
            #[serde(default)]
            fast: bool,
        },
    }
    let mut shapes = Shapes::default();
    shapes.add::<Step>("call");
    let expected = [
        "call: it::Step",
        "it::Step",
        "it::Step::go",
        "it::Step::go needs to",
        "it::Step::go.fast: bool",
        "it::Step::go.to{key}: text",
        "it::Step::go.to{value}[]: it::Step",
        "it::Step::go: it::Step::go",
        "it::Step::pair(0 of 2): text",
        "it::Step::pair(1 of 2)?: u8",
        "it::Step::stop: nothing",
    ];
    assert_eq!(Vec::from_iter(shapes.lines), expected);
}
