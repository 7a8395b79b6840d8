//! Shapes a result that the guard built so that it satisfies the tool's `outputSchema`.

use boon::{Compiler, Schemas, SchemeUrlLoader};
use serde_json::Value;

use crate::wire::json::{Object, quote};

/// Members that servers use to wrap a bare result. Under any other name, text would pass for a fact such as an id.
const WRAPPERS: &[&str] = &["result", "content", "text", "message", "output", "value", "data"];

/// The first natural shape of the JSON `value` that `schema` accepts. With no value, `text` is all there is to show.
pub(crate) fn fit(schema: &str, value: Option<&str>, text: &str) -> Option<String> {
    const LOCATION: &str = "urn:onceguard:output-schema";
    let schema: Value = serde_json::from_str(schema).ok()?;
    let shapes = shapes(&schema, value, text);
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    // A loader with no scheme: a server's `$ref` can make the proxy read neither a file nor a URL.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    // The TypeScript client checks formats.
    compiler.enable_format_assertions();
    compiler.add_resource(LOCATION, schema).ok()?;
    let compiled = compiler.compile(LOCATION, &mut schemas).ok()?;
    shapes.into_iter().find(|shape| {
        serde_json::from_str::<Value>(shape).is_ok_and(|instance| schemas.validate(&instance, compiled).is_ok())
    })
}

fn shapes(schema: &Value, value: Option<&str>, text: &str) -> Vec<String> {
    let members: Vec<&str> =
        schema.get("properties").and_then(Value::as_object).into_iter().flatten().map(|(name, _)| &**name).collect();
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
