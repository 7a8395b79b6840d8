//! JSON-RPC messages, read only as far as routing needs.

use std::ops::Range;

use crate::wire::json::{Object, quote, unquote};

pub(crate) const PARSE_ERROR: i64 = -32700;
pub(crate) const INVALID_REQUEST: i64 = -32600;
pub(crate) const METHOD_NOT_FOUND: i64 = -32601;
pub(crate) const INVALID_PARAMS: i64 = -32602;
pub(crate) const INTERNAL_ERROR: i64 = -32603;

/// A request's id, as its sender wrote it. Two ids are equal when a peer could echo one for the other: `1.0` comes
/// back as `1`, and JavaScript rounds a large integer.
#[derive(Clone, Debug)]
pub(crate) struct Id {
    json: String,
    value: IdValue,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum IdValue {
    Number(u64),
    Text(String),
}

impl Id {
    pub fn parse(json: &str) -> Option<Self> {
        let value = if json.starts_with('"') {
            IdValue::Text(unquote(json)?)
        } else {
            // Adding zero turns -0 into 0.
            IdValue::Number((json.parse::<f64>().ok()? + 0.0).to_bits())
        };
        Some(Self { json: json.to_owned(), value })
    }

    pub fn text(text: String) -> Self {
        Self { json: quote(&text), value: IdValue::Text(text) }
    }

    pub fn json(&self) -> &str {
        &self.json
    }

    pub fn starts_with(&self, prefix: &str) -> bool {
        matches!(&self.value, IdValue::Text(text) if text.starts_with(prefix))
    }
}

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl Eq for Id {}

impl std::hash::Hash for Id {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.value.hash(state);
    }
}

/// One request, notification or response, with the text that it came as.
#[derive(Clone, Debug)]
pub(crate) struct Message {
    pub text: String,
    pub id: Option<Id>,
    pub method: Option<String>,
    /// A member that peers would read differently, so that nobody can say what this message asks for.
    pub ambiguous: Option<&'static str>,
    params: Option<Range<usize>>,
    result: Option<Range<usize>>,
    error: Option<Range<usize>>,
}

impl Message {
    /// Gives the text back if it is not a JSON object.
    pub fn parse(text: String) -> Result<Self, String> {
        let Some(object) = Object::parse(&text) else { return Err(text) };
        let span = |name| {
            let value = object.get(name)?;
            let start = value.as_ptr().addr() - text.as_ptr().addr();
            Some(start..start + value.len())
        };
        let method = object.string("method");
        let unreadable_method = (method.is_none() && object.get("method").is_some()).then_some("method");
        Ok(Self {
            id: object.get("id").and_then(Id::parse),
            method,
            ambiguous: object.ambiguous(&["id", "method", "params"]).or(unreadable_method),
            params: span("params"),
            result: span("result"),
            error: span("error"),
            text,
        })
    }

    pub fn is(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    pub fn raw_params(&self) -> Option<&str> {
        self.member(&self.params)
    }

    pub fn params(&self) -> Object<'_> {
        Object::of(self.raw_params())
    }

    pub fn result(&self) -> Option<&str> {
        self.member(&self.result)
    }

    pub fn error(&self) -> Option<&str> {
        self.member(&self.error)
    }

    fn member(&self, span: &Option<Range<usize>>) -> Option<&str> {
        self.text.get(span.clone()?)
    }

    pub fn edit(&self) -> Object<'_> {
        Object::of(Some(&self.text))
    }

    /// This message under `id`, byte for byte if that is the id it has.
    pub fn into_text_under(self, id: &Id) -> String {
        if self.id.as_ref() == Some(id) { self.text } else { self.edit().with("id", id.json()).to_string() }
    }
}

pub(crate) fn request(id: &Id, method: &str, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{},"method":{},"params":{params}}}"#, id.json(), quote(method))
}

pub(crate) fn notification(method: &str, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","method":{},"params":{params}}}"#, quote(method))
}

pub(crate) fn response(id: &Id, result: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, id.json())
}

pub(crate) fn error_response(id: Option<&Id>, code: i64, message: &str) -> String {
    let id = id.map_or("null", Id::json);
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":{code},"message":{}}}}}"#, quote(message))
}

/// A JSON-RPC error's message, quoted so that it is safe on a terminal.
pub(crate) fn describe(error: &str) -> String {
    format!("{:?}", Object::of(Some(error)).string("message").as_deref().unwrap_or(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_equal_when_a_peer_could_echo_one_for_the_other() {
        let id = |json| Id::parse(json).unwrap();
        assert_eq!(id("1.0"), id("1"));
        assert_eq!(id("9007199254740993"), id("9007199254740992"));
        assert_eq!(id(r#""\u0061""#), id(r#""a""#));
        assert_ne!(id("1"), id(r#""1""#));
        assert!(["true", "null", "[1]", "{}"].into_iter().all(|json| Id::parse(json).is_none()));
    }
}
