//! A tool as MCP lists it. A server writes this, so nothing in it can be trusted to have its type or a sane size.

use serde_json::Value as Json;

use crate::base::json::clip;

/// A longer name, of a tool, an argument or a choice, is not looked into.
pub const MAX_NAME_BYTES: usize = 256;
/// What a tool does is said at the start of its description, and only this much is read.
pub const DESCRIPTION_BYTES: usize = 400;
/// Only this many arguments, and choices of one argument, are looked at.
const MAX_MEMBERS: usize = 64;

#[derive(Clone, Copy)]
pub struct Definition<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub schema: &'a Json,
}

impl<'a> Definition<'a> {
    pub fn of(tool: &'a Json) -> Option<Self> {
        Some(Self {
            name: tool.get("name")?.as_str()?,
            description: tool.get("description").and_then(Json::as_str).unwrap_or_default(),
            schema: tool.get("inputSchema").unwrap_or(&Json::Null),
        })
    }

    /// The name without the `mcp__SERVER__` that a harness puts in front, since a server may be called anything.
    pub fn own_name(&self) -> &'a str {
        self.name.strip_prefix("mcp__").and_then(|rest| rest.split_once("__")).map_or(self.name, |(_, own)| own)
    }

    pub fn description_start(&self) -> &'a str {
        clip(self.description, DESCRIPTION_BYTES).trim_start()
    }

    pub fn first_sentence(&self) -> &'a str {
        let ends = [". ", ".\n", ".\r", "! ", "\n\n", "\r\n\r\n"];
        ends.iter().fold(self.description_start(), |text, end| text.split(end).next().unwrap_or(text))
    }
}

/// The name and schema of each member of an object's schema.
pub fn members(schema: &Json) -> impl Iterator<Item = (&str, &Json)> {
    let all = schema.get("properties").and_then(Json::as_object).into_iter().flatten();
    all.take(MAX_MEMBERS).filter(|(name, _)| name.len() <= MAX_NAME_BYTES).map(|(name, inner)| (name.as_str(), inner))
}

/// The texts that a schema's `enum` allows.
pub fn choices(schema: &Json) -> impl Iterator<Item = &str> {
    let all = schema.get("enum").and_then(Json::as_array).into_iter().flatten();
    all.take(MAX_MEMBERS).filter_map(Json::as_str).filter(|choice| choice.len() <= MAX_NAME_BYTES)
}
