//! A tool's `outputSchema`: which results break it, and how to shape one so that it does not.

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use serde_json::Value;

use crate::wire::json::{Object, quote};

/// Members that servers use to wrap a bare result. Under any other name, text would pass for a fact such as an id.
const WRAPPERS: &[&str] = &["result", "content", "text", "message", "output", "value", "data"];

/// The official clients check every success against this, and throw away one that breaks it, text and all.
pub(crate) struct OutputSchema {
    members: Vec<String>,
    /// Absent for a schema that does not compile here. Nothing is then known to break it, or to fit it.
    compiled: Option<(Schemas, SchemaIndex)>,
}

impl OutputSchema {
    pub fn of(definition: &str) -> Option<Self> {
        let schema: Value = serde_json::from_str(Object::of(Some(definition)).get("outputSchema")?).unwrap_or_default();
        let members = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        Some(Self { members: members.map(|(name, _)| name.clone()).collect(), compiled: compile(schema) })
    }

    /// Whether a client would throw away this finished result of the tool.
    pub fn rejects(&self, result: &Object) -> bool {
        result.get("isError") != Some("true")
            && result.raw("structuredContent").is_none_or(|structured| self.accepts(structured) == Some(false))
    }

    /// The first natural shape of the JSON `value` that it accepts. With no value, `text` is all there is to show.
    pub fn fit(&self, value: Option<&str>, text: &str) -> Option<String> {
        shapes(&self.members, value, text).into_iter().find(|shape| self.accepts(shape) == Some(true))
    }

    fn accepts(&self, json: &str) -> Option<bool> {
        let (schemas, index) = self.compiled.as_ref()?;
        Some(schemas.validate(&serde_json::from_str(json).ok()?, *index).is_ok())
    }
}

fn compile(schema: Value) -> Option<(Schemas, SchemaIndex)> {
    const LOCATION: &str = "urn:onceguard:output-schema";
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    // A loader with no scheme: a server's `$ref` can make the proxy read neither a file nor a URL.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    // The TypeScript client checks formats.
    compiler.enable_format_assertions();
    compiler.add_resource(LOCATION, schema).ok()?;
    let index = compiler.compile(LOCATION, &mut schemas).ok()?;
    Some((schemas, index))
}

fn shapes(members: &[String], value: Option<&str>, text: &str) -> Vec<String> {
    let members: Vec<&str> = members.iter().map(String::as_str).collect();
    let wrap = |name: &str, json: &str| Object::default().with(name, json).to_string();
    let mut shapes = Vec::new();
    if let Some(value) = value {
        shapes.push(value.to_owned());
        shapes.extend(Object::of(Some(value)).get("result").map(str::to_owned));
        for name in members.iter().filter(|name| members.len() == 1 || WRAPPERS.contains(name)) {
            shapes.extend([wrap(name, value), wrap(name, &format!("[{value}]"))]);
        }
    }
    shapes.extend(members.iter().filter(|name| WRAPPERS.contains(name)).map(|name| wrap(name, &quote(text))));
    shapes.push("{}".to_owned());
    shapes
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fit(schema: &str, value: Option<&str>, text: &str) -> Option<String> {
        OutputSchema::of(&format!(r#"{{"outputSchema":{schema}}}"#)).unwrap().fit(value, text)
    }

    fn requiring(name: &str, shape: Value) -> String {
        json!({"type": "object", "properties": {name: shape}, "required": [name]}).to_string()
    }

    #[test]
    fn tries_the_value_and_then_its_wrappings() {
        let value = r#"{"id":12345678901234567890}"#;
        let fitted = |name, kind| fit(&requiring(name, json!({"type": kind})), Some(value), "text");
        assert_eq!(fitted("id", "integer").unwrap(), value);
        assert_eq!(fitted("issue", "object").unwrap(), format!(r#"{{"issue":{value}}}"#));
        assert_eq!(fitted("result", "array").unwrap(), format!(r#"{{"result":[{value}]}}"#));
        assert_eq!(fitted("content", "string").unwrap(), r#"{"content":"text"}"#);
    }

    #[test]
    fn never_passes_text_off_as_a_fact() {
        assert_eq!(fit(&requiring("id", json!({"type": "string"})), None, "it was applied"), None);
    }

    #[test]
    fn follows_a_local_reference_and_no_other() {
        let local = json!({"$ref": "#/$defs/a", "$defs": {"a": {"required": ["id"]}}}).to_string();
        assert!(fit(&local, Some(r#"{"id":1}"#), "").is_some());

        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "{}").unwrap();
        let outside = json!({"$ref": format!("file://{}", file.path().display())}).to_string();
        assert_eq!(fit(&outside, Some("{}"), ""), None);
    }
}
