//! The names of a tool and of its arguments, split once into words in the singular, for comparing with other tools'.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use crate::base::order::Gather;
use crate::policy::definition::{Definition, MAX_NAME_BYTES, members};
use crate::policy::words::{self, singular};

pub struct Outline<'a> {
    pub definition: Definition<'a>,
    pub name: Vec<String>,
    pub sentence: BTreeSet<String>,
    pub arguments: Vec<Argument<'a>>,
}

pub struct Argument<'a> {
    pub path: String,
    pub words: Vec<String>,
    pub schema: &'a Json,
    pub is_required: bool,
}

impl<'a> Outline<'a> {
    pub fn new(definition: Definition<'a>) -> Self {
        Self {
            definition,
            name: words_of(definition.own_name()),
            sentence: words::of_prose(definition.first_sentence()).iter().map(|word| singular(word)).collect(),
            arguments: arguments(definition.schema, None),
        }
    }
}

pub fn words_of(name: &str) -> Vec<String> {
    let words = if name.len() <= MAX_NAME_BYTES { words::of_name(name) } else { Vec::new() };
    words.iter().map(|word| singular(word)).collect()
}

pub fn required(schema: &Json) -> impl Iterator<Item = &str> {
    schema.get("required").and_then(Json::as_array).into_iter().flatten().filter_map(Json::as_str)
}

pub fn arguments<'a>(schema: &'a Json, outer: Option<&Argument>) -> Vec<Argument<'a>> {
    let required: BTreeSet<_> = required(schema).gather();
    let argument = |(name, schema): (&str, _)| Argument {
        path: outer.map_or_else(|| name.to_owned(), |outer| format!("{}.{name}", outer.path)),
        words: words_of(name),
        schema,
        is_required: required.contains(name) && outer.is_none_or(|outer| outer.is_required),
    };
    // A dotted path cannot name a member that has a dot in its own name.
    members(schema).filter(|(name, _)| !name.contains('.')).map(argument).collect()
}
