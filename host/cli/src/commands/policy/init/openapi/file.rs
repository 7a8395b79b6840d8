//! Reads a document in JSON or YAML.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use onceguard::Document;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::exit::Problem;

const MAX_BYTES: usize = 32 << 20;

pub fn read(path: &Path) -> Result<Value> {
    let Document { text, .. } = Document::read_up_to(path, MAX_BYTES)?;
    let parsed = match text.trim_start().starts_with(['{', '[']) {
        true => serde_json::from_str(&text).map_err(|error| format!("JSON: {error}")),
        false => yaml_serde::from_str(&text).map(|Yaml(value)| value).map_err(|error| format!("YAML: {error}")),
    };
    let problem = |why| Problem::refused(format!("`{}` is not valid {why}", path.display()), "correct it there");
    Ok(parsed.map_err(problem)?)
}

/// Unlike `Value`, it takes what published documents have in them: merge keys, and a `maximum` past 64 bits.
struct Yaml(Value);

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue).map(Self)
    }
}

struct AnyValue;

macro_rules! scalars {
    ($($visit:ident: $type:ty => $json:ty),+) => {
        $(fn $visit<E>(self, value: $type) -> Result<Value, E> {
            Ok((value as $json).into())
        })+
    };
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value with no tag")
    }

    scalars!(visit_bool: bool => bool, visit_str: &str => &str, visit_f64: f64 => f64, visit_i64: i64 => i64);
    scalars!(visit_u64: u64 => u64, visit_i128: i128 => f64, visit_u128: u128 => f64);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).map(|it| it.map(|Yaml(value)| value)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut members = Map::new();
        while let Some((name, Yaml(value))) = map.next_entry::<String, _>()? {
            members.insert(name, value);
        }
        let merged = match members.remove("<<") {
            Some(Value::Array(all)) => all,
            one => one.into_iter().collect(),
        };
        for (name, value) in merged.iter().filter_map(Value::as_object).flatten() {
            members.entry(name).or_insert_with(|| value.clone());
        }
        Ok(members.into())
    }
}
