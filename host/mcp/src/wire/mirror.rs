//! The headers in which a request repeats parts of its body, from 2026-07-28 on.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use serde_json::Value;

use crate::wire::json::Object;
use crate::wire::message::Message;
use crate::wire::tool_call::REVISION;

pub(crate) const HEADER_MISMATCH: i64 = -32020;
pub(crate) const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");

const METHOD: HeaderName = HeaderName::from_static("mcp-method");
const NAME: HeaderName = HeaderName::from_static("mcp-name");
const PARAMETER_PREFIX: &str = "mcp-param-";
const ANNOTATION: &str = "x-mcp-header";

/// An argument that a tool's schema wants in a header too.
pub(crate) struct Parameter {
    header: HeaderName,
    path: Vec<String>,
}

/// The revision that a message names, as those of the revisions with no handshake do.
pub(crate) fn revision_of(message: &Message) -> Option<String> {
    message.params().object("_meta").string(REVISION)
}

pub(crate) fn is_mirror(name: &HeaderName) -> bool {
    [METHOD, NAME].contains(name) || name.as_str().starts_with(PARAMETER_PREFIX)
}

/// Sets the headers that every request has.
pub(crate) fn set_standard(headers: &mut HeaderMap, message: &Message) {
    for (name, value) in standard(message) {
        set(headers, name, value);
    }
}

/// Sets the headers of a call's arguments. With `before`, the headers are the client's own for those arguments, and
/// only what has changed is touched, so that the server still sees a mistake of the client's.
pub(crate) fn set_parameters(headers: &mut HeaderMap, definition: &str, args: &str, before: Option<&str>) {
    for Parameter { header, path } in parameters(definition).unwrap_or_default() {
        let value = text_at(args, &path);
        if before.is_none_or(|before| text_at(before, &path) != value) {
            set(headers, header, value);
        }
    }
}

/// Fails with the reason if the headers that every request has do not say what the body says.
pub(crate) fn check_standard(headers: &HeaderMap, message: &Message) -> Result<(), String> {
    let mut wanted = standard(message).into_iter().filter(|(_, value)| value.is_some());
    wanted.try_for_each(|(name, value)| check(headers, &name, |found| found == value.as_deref()))
}

pub(crate) fn check_parameters(headers: &HeaderMap, definition: &str, args: &str) -> Result<(), String> {
    parameters(definition).unwrap_or_default().iter().try_for_each(|Parameter { header, path }| {
        let value = text_at(args, path);
        let is_number = json_at(args, path).is_some_and(|json| json.parse::<f64>().is_ok());
        let number = |text: Option<&str>| text?.parse::<f64>().ok();
        check(headers, header, |found| {
            found == value.as_deref() || is_number && number(found) == number(value.as_deref())
        })
    })
}

fn check(headers: &HeaderMap, name: &HeaderName, fits: impl Fn(Option<&str>) -> bool) -> Result<(), String> {
    let found: Vec<_> = headers.get_all(name).iter().map(|value| decode(name, value)).collect();
    match found.as_slice() {
        [] if fits(None) => Ok(()),
        [] => Err(format!("the header `{name}` is missing")),
        [Some(found)] if fits(Some(found)) => Ok(()),
        _ => Err(format!("the header `{name}` does not match the body")),
    }
}

fn standard(message: &Message) -> [(HeaderName, Option<String>); 3] {
    let name = match message.method.as_deref() {
        Some("tools/call" | "prompts/get") => message.params().string("name"),
        Some("resources/read") => message.params().string("uri"),
        Some("tasks/get" | "tasks/update" | "tasks/cancel") => message.params().string("taskId"),
        _ => None,
    };
    [(PROTOCOL_VERSION, revision_of(message)), (METHOD, message.method.clone()), (NAME, name)]
}

fn set(headers: &mut HeaderMap, name: HeaderName, value: Option<String>) {
    match value.and_then(|value| HeaderValue::try_from(encode(value)).ok()) {
        Some(value) => headers.insert(name, value),
        None => headers.remove(name),
    };
}

fn encode(value: String) -> String {
    let is_plain = value.bytes().all(|byte| matches!(byte, b' '..=b'~')) && value.trim() == value;
    if is_plain && wrapped(&value).is_none() { value } else { format!("=?base64?{}?=", STANDARD.encode(value)) }
}

fn decode(name: &HeaderName, value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    match wrapped(text).filter(|_| ![METHOD, PROTOCOL_VERSION].contains(name)) {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.to_owned()),
    }
}

fn wrapped(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

fn json_at(json: &str, path: &[String]) -> Option<String> {
    let Some((name, rest)) = path.split_first() else { return Some(json.to_owned()) };
    json_at(Object::parse(json)?.get(name)?, rest)
}

fn text_at(args: &str, path: &[String]) -> Option<String> {
    match serde_json::from_str(&json_at(args, path)?).ok()? {
        Value::String(text) => Some(text),
        Value::Bool(flag) => Some(flag.to_string()),
        // By way of a float, `42.0` and `4.2e1` become `42`.
        Value::Number(number) if number.is_f64() => Some(number.as_f64()?.to_string()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// Fails with the reason if an annotation makes the tool's definition invalid.
pub(crate) fn parameters(definition: &str) -> Result<Vec<Parameter>, &'static str> {
    let mut found = Vec::new();
    let definition = Object::of(Some(definition));
    let schema = definition.get("inputSchema").filter(|schema| schema.contains(ANNOTATION));
    if let Some(schema) = schema.and_then(|schema| serde_json::from_str(schema).ok()) {
        collect(&schema, Some(Vec::new()), &mut found)?;
    }
    Ok(found)
}

/// `path` is that of the property, as long as only `properties` led here.
fn collect(schema: &Value, path: Option<Vec<String>>, found: &mut Vec<Parameter>) -> Result<(), &'static str> {
    for element in schema.as_array().into_iter().flatten() {
        collect(element, None, found)?;
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match keyword.as_str() {
            ANNOTATION => {
                let parameter = annotated(schema, value, path.clone())?;
                if found.iter().any(|other| other.header == parameter.header) {
                    return Err("names one header twice");
                }
                found.push(parameter);
            }
            "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions" => {
                for (name, inner) in value.as_object().into_iter().flatten() {
                    let path = path.as_ref().filter(|_| keyword == "properties");
                    collect(inner, path.map(|path| path.iter().chain([name]).cloned().collect()), found)?;
                }
            }
            "const" | "default" | "enum" | "examples" => {}
            _ => collect(value, None, found)?,
        }
    }
    Ok(())
}

fn annotated(schema: &Value, name: &Value, path: Option<Vec<String>>) -> Result<Parameter, &'static str> {
    let path = path.filter(|path| !path.is_empty()).ok_or("stands where `properties` alone do not lead")?;
    let is_primitive = |name: &Value| matches!(name.as_str(), Some("string" | "integer" | "boolean" | "null"));
    let types = schema.get("type").map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    if !types.unwrap_or_default().iter().all(is_primitive) {
        return Err("is not on a string, an integer or a boolean");
    }
    let header = name.as_str().filter(|name| !name.is_empty()).map(|name| format!("{PARAMETER_PREFIX}{name}"));
    Ok(Parameter { header: header.and_then(|it| it.parse().ok()).ok_or("is not the name of a header")?, path })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tool(properties: Value) -> String {
        json!({"name": "t", "inputSchema": {"type": "object", "properties": properties}}).to_string()
    }

    #[test]
    fn encodes_as_the_specification_does() {
        let definition = tool(json!({"a": {"properties": {"b": {"x-mcp-header": "B"}}}}));
        for (value, header) in [
            (r#""us-west1""#, Some("us-west1")),
            (r#""Hello, 世界""#, Some("=?base64?SGVsbG8sIOS4lueVjA==?=")),
            (r#"" padded ""#, Some("=?base64?IHBhZGRlZCA=?=")),
            (r#""line1\nline2""#, Some("=?base64?bGluZTEKbGluZTI=?=")),
            (r#""=?base64?literal?=""#, Some("=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?=")),
            ("-7", Some("-7")),
            ("42.0", Some("42")),
            ("true", Some("true")),
            ("null", None),
        ] {
            let (args, mut headers) = (format!(r#"{{"a":{{"b":{value}}}}}"#), HeaderMap::new());
            set_parameters(&mut headers, &definition, &args, None);
            assert_eq!(headers.get("mcp-param-b").map(|value| value.to_str().unwrap()), header);
            assert_eq!(check_parameters(&headers, &definition, &args), Ok(()));
            assert!(check_parameters(&headers, &definition, r#"{"a":{"b":"other"}}"#).is_err(), "{value}");
        }
    }

    #[test]
    fn an_annotation_that_breaks_a_rule_makes_the_tool_invalid() {
        for properties in [
            json!({"a": {"x-mcp-header": ""}}),
            json!({"a": {"x-mcp-header": "A\r\nB"}}),
            json!({"a": {"x-mcp-header": "A"}, "b": {"x-mcp-header": "a"}}),
            json!({"a": {"type": "number", "x-mcp-header": "A"}}),
            json!({"a": {"items": {"x-mcp-header": "A"}}}),
            json!({"a": {"anyOf": [{"properties": {"b": {"x-mcp-header": "B"}}}]}}),
        ] {
            assert!(parameters(&tool(properties.clone())).is_err(), "{properties}");
        }
        let only_named_so = json!({"x-mcp-header": {"default": {"x-mcp-header": 1}}});
        assert_eq!(parameters(&tool(only_named_so)).map(|found| found.len()), Ok(0));
    }
}
