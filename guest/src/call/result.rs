//! A tool's answer as expressions see it: `result.error`, `.text`, `.json` and the rest.

use serde_json::{Map, Value, json};

use crate::base::order::Order;
use crate::base::wit::{Outcome, OutcomeKind};
use crate::base::{folded, json};

/// What a request came to.
#[derive(Clone, Copy)]
pub enum Response<'a> {
    Answer(&'a Outcome),
    Silence(&'a str),
}

impl Response<'_> {
    /// Tells a repeated hook from the next one about the same request.
    pub fn signature(self, number: u32) -> (u32, Option<u8>) {
        (number, if let Response::Answer(outcome) = self { Some(outcome.kind as u8) } else { None })
    }
}

/// Errors say what went wrong at their start or, in a traceback, at their end.
const ERROR_END_BYTES: usize = 16 * 1024;

/// The guard's own reading costs more for each byte than an expression's search does.
const READ_END_BYTES: usize = 2 * 1024;
const MAX_ECHOES: usize = 2048;

/// A shorter argument may be in an error by chance, so it is an echo only where it is set apart.
const EVIDENT_ECHO_BYTES: usize = 16;

pub fn is_error(outcome: &Outcome) -> bool {
    match outcome.kind {
        OutcomeKind::Returned => json::member(&outcome.value, "isError") == Some("true"),
        OutcomeKind::Raised | OutcomeKind::NotSent => true,
        OutcomeKind::Suspended | OutcomeKind::Accepted => false,
    }
}

/// `args` are the call's own, whose echoes in an error are left out of `unechoed`.
pub fn view(outcome: &Outcome, args: &Value, max_depth: usize) -> Value {
    let error = is_error(outcome);
    let raised = error && outcome.kind != OutcomeKind::Returned;
    let mut view = json!({ "error": error, "raised": raised, "type": null, "code": null, "status": null });
    let mut add = |name: &str, value: Value| view.as_object_mut().map(|view| view.insert(name.to_owned(), value));
    let (text, structured) = match folded::parse(&outcome.value, max_depth) {
        Some(Value::Object(mut members)) if raised => {
            for name in ["type", "code", "status"] {
                add(name, members.remove(name).unwrap_or_default());
            }
            (members.get("message").and_then(Value::as_str).unwrap_or_default().to_owned(), None)
        }
        Some(Value::Object(mut members)) if is_mcp_result(&members) => {
            let structured = members.remove("structuredContent").filter(|value| !value.is_null());
            (mcp_text(&members).unwrap_or_else(|| structured.iter().map(folded::text).collect()), structured)
        }
        Some(Value::String(text)) => (text, None),
        Some(value) => (outcome.value.clone(), Some(value)),
        None => (outcome.value.clone(), None),
    };
    if let Some(found) = structured.or_else(|| json_within(&text, max_depth)) {
        add("json", found);
    }
    add(
        "unechoed",
        if error { without_echoes(&both_ends(&text, ERROR_END_BYTES), args) } else { String::new() }.into(),
    );
    add("text", text.into());
    view
}

/// All that an error says, as far as it is read.
pub struct ErrorText {
    pub whole: String,
    /// Without what it repeats of the call's arguments.
    pub unechoed: String,
}

impl ErrorText {
    /// `result` is the outcome's view.
    pub fn new(outcome: &Outcome, result: &Value, args: &Value) -> ErrorText {
        let text = both_ends(result.get("text").and_then(Value::as_str).unwrap_or_default(), ERROR_END_BYTES);
        // The text may be a bare "Request failed", with the status in the data beside it.
        let beside = if outcome.kind == OutcomeKind::Raised { "data" } else { "structuredContent" };
        let data = json::member(&outcome.value, beside).filter(|data| *data != "null" && !text.starts_with('{'));
        let whole = data.map_or_else(|| text.clone(), |data| format!("{text}\n{}", json::clip(data, READ_END_BYTES)));
        let unechoed = both_ends(without_echoes(&whole, args).trim_end(), READ_END_BYTES);
        ErrorText { whole: both_ends(whole.trim_end(), READ_END_BYTES), unechoed }
    }
}

fn is_mcp_result(members: &Map<String, Value>) -> bool {
    let is_block = |block: &Value| block.get("type").is_some_and(Value::is_string);
    let has_blocks = members.get("content").and_then(Value::as_array).is_some_and(|blocks| blocks.iter().all(is_block));
    has_blocks || members.contains_key("structuredContent")
}

fn mcp_text(members: &Map<String, Value>) -> Option<String> {
    let blocks = members.get("content")?.as_array()?;
    let texts: Vec<_> = blocks
        .iter()
        .filter_map(|block| block.get("text").or_else(|| block.pointer("/resource/text"))?.as_str())
        .collect();
    (!texts.is_empty()).then(|| texts.join("\n"))
}

/// The first JSON value that ends a line. A piece of a broken document is never taken for the whole: an empty list
/// inside it would read as absence.
fn json_within(text: &str, max_depth: usize) -> Option<Value> {
    if let Some(whole) = folded::parse(text, max_depth) {
        return Some(whole);
    }
    for (start, _) in text.match_indices(['{', '[']).take(8) {
        let candidate = text.get(start..)?;
        let mut values = serde_json::Deserializer::from_str(candidate).into_iter::<&serde_json::value::RawValue>();
        match values.next()? {
            Ok(value) => {
                let rest_of_line = candidate.get(values.byte_offset()..)?.lines().next().unwrap_or_default();
                if matches!(rest_of_line.trim(), "" | ".") {
                    return folded::parse(value.get(), max_depth);
                }
            }
            // Prose in brackets, such as "[POST /issues]", fails at once.
            Err(error) if error.line() == 1 && error.column() <= 3 && !error.is_eof() => {}
            Err(_) => return None,
        }
    }
    None
}

fn both_ends(text: &str, bytes: usize) -> String {
    let start = json::clip(text, bytes);
    let end_at = text.ceil_char_boundary(text.len().saturating_sub(bytes)).max(start.len());
    [start, text.split_at(end_at).1].concat()
}

fn without_echoes(text: &str, args: &Value) -> String {
    let mut echoes = Vec::new();
    collect_strings(args, &mut echoes);
    echoes.retain(|echo| echo.len() <= text.len());
    echoes.order_by_key(|echo| std::cmp::Reverse(echo.len()));
    let mut rest = format!("{text}\n");
    for echo in echoes {
        let quoted = json::text(echo);
        if echo.len() >= EVIDENT_ECHO_BYTES {
            rest = rest.replace(&quoted, " ").replace(echo, " ");
        } else if rest.contains(echo) {
            for edge in ["\"", "'", "`", "\n"] {
                rest = rest.replace(&[edge, echo, edge].concat(), edge);
            }
        }
    }
    // An error that is nothing but the echo is the service's own, and the arguments happen to quote it.
    if rest.split_whitespace().count() < 2 { text.to_owned() } else { rest }
}

fn collect_strings<'v>(value: &'v Value, strings: &mut Vec<&'v str>) {
    match value {
        Value::String(text) => {
            let lines = text.lines().filter(|line| line.len() < text.len());
            let pieces = std::iter::once(text.as_str()).chain(lines).map(str::trim).filter(|piece| !piece.is_empty());
            strings.extend(pieces.take(MAX_ECHOES.saturating_sub(strings.len())));
        }
        Value::Array(elements) => elements.iter().for_each(|element| collect_strings(element, strings)),
        Value::Object(members) => members.values().for_each(|member| collect_strings(member, strings)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_found_after_prose() {
        assert_eq!(json_within(r#"Email sent successfully! {"id":"e1"}"#, 8), Some(json!({"id": "e1"})));
        assert_eq!(json_within("[POST /issues] 404: {\"a\":[]}\nbye", 8), Some(json!({"a": []})));
    }

    #[test]
    fn a_piece_of_a_broken_document_is_not_json() {
        for text in ["{\"data\":[]\n,\"more\": tru", "[{'id': 1, 'tags': []}]", "{\n 'a': []\n}", "[1] of [2] pages"] {
            assert_eq!(json_within(text, 8), None, "{text}");
        }
    }

    #[test]
    fn echoes_go_and_coincidences_stay() {
        let rest = |text: &str, argument: &str| without_echoes(text, &json!({ "a": [argument] }));
        assert!(!rest("Could not find exact match for edit:\ntimed out", "timed out").contains("timed out"));
        assert!(!rest("no match for: log('the job timed out')", "log('the job timed out')").contains("timed out"));
        assert!(rest("upstream answered 502 to the charge", "502").contains("502"));
        assert!(rest("Request timed out", "Request timed out").contains("timed out"));
    }
}
