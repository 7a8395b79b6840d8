//! What a tool's `outputSchema` demands of its result. An MCP client throws away a success that breaks it, and shows
//! the agent an error. The schema comes with the call, so this much of it is kept until the result comes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::json;
use crate::base::spelling::is_default;

/// These bound what is stored with a call, and how much of a result is looked at.
const MAX_LEVELS: usize = 3;
const MAX_NAMES: usize = 64;
const MAX_MEMBERS: usize = 1024;

/// The types and member names at the top of a schema. Whatever it leaves out demands nothing, so a result that fits the
/// schema always fits the shape.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    #[serde(skip_serializing_if = "is_default")]
    kind: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    required: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    members: BTreeMap<String, Shape>,
    /// It may have no other members.
    #[serde(skip_serializing_if = "is_default")]
    closed: bool,
}

impl Shape {
    pub fn of(schema: &Value) -> Shape {
        let mut names_left = MAX_NAMES;
        Shape::within(schema, MAX_LEVELS, &mut names_left)
    }

    fn within(schema: &Value, levels: usize, names_left: &mut usize) -> Shape {
        let kind = schema.get("type").and_then(Value::as_str).map(|kind| json::clip(kind, 8).to_owned());
        let properties = schema.get("properties").and_then(Value::as_object);
        let required = schema.get("required").and_then(Value::as_array);
        let names = properties.map_or(0, |all| all.len()).max(required.map_or(0, Vec::len));
        let Some(left) = names_left.checked_sub(names).filter(|_| levels > 1) else {
            return Shape { kind, ..Shape::default() };
        };
        *names_left = left;
        let member = |(name, schema): (&String, _)| (name.clone(), Shape::within(schema, levels - 1, names_left));
        Shape {
            kind,
            required: required.into_iter().flatten().filter_map(|name| Some(name.as_str()?.to_owned())).collect(),
            members: properties.into_iter().flatten().map(member).collect(),
            closed: schema.get("additionalProperties") == Some(&Value::Bool(false))
                && schema.get("patternProperties").is_none(),
        }
    }

    /// `result` is JSON. Only an MCP result can break a shape.
    pub fn is_broken_by(&self, result: &str) -> bool {
        match json::member(result, "structuredContent") {
            Some(structured) => !self.fits(structured),
            None => json::member(result, "content").is_some_and(|blocks| blocks.starts_with('[')),
        }
    }

    fn fits(&self, value: &str) -> bool {
        let has_its_kind = match self.kind.as_deref() {
            Some("object") => value.starts_with('{'),
            Some("array") => value.starts_with('['),
            Some("string") => value.starts_with('"'),
            Some("boolean") => value.starts_with(['t', 'f']),
            Some("number" | "integer") => value.starts_with(|first: char| first == '-' || first.is_ascii_digit()),
            _ => true,
        };
        let Some(members) = json::members(value, MAX_MEMBERS).filter(|all| all.len() < MAX_MEMBERS) else {
            return has_its_kind;
        };
        has_its_kind
            && self.required.iter().all(|required| members.iter().any(|(name, _)| name == required))
            && members.iter().all(|(name, value)| self.members.get(&**name).map_or(!self.closed, |it| it.fits(value)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_shape_is_broken_only_by_what_breaks_its_schema() {
        let card = json!({"type": "object", "properties": {"last4": {"type": "string"}}, "required": ["last4"]});
        let properties = json!({"id": {"type": "integer"}, "card": card, "note": {"type": ["string", "null"]}});
        let schema =
            json!({"type": "object", "properties": properties, "required": ["id"], "additionalProperties": false});
        let breaks = |structured: &Value| {
            Shape::of(&schema).is_broken_by(&json!({"content": [], "structuredContent": structured}).to_string())
        };
        for good in [json!({"id": -1}), json!({"id": 1, "note": null, "card": {"last4": "4242", "brand": "visa"}})] {
            assert!(!breaks(&good), "{good}");
        }
        for bad in [json!(null), json!({}), json!({"id": "1"}), json!({"id": 1, "x": 1}), json!({"id": 1, "card": {}})]
        {
            assert!(breaks(&bad), "{bad}");
        }
        assert!(Shape::of(&schema).is_broken_by(r#"{"content":[]}"#));
        assert!(!Shape::of(&schema).is_broken_by(r#""a function's own value""#));
    }
}
