//! Turns the guard's answer into a response. The words are the guard's; only their place is chosen here.

use onceguard::{Answer, Label, OutcomeKind};
use serde_json::value::RawValue;

use super::labels;
use crate::wire::json::{self, Object, quote};
use crate::wire::message::{self, Id, Message};
use crate::wire::schema::OutputSchema;
use crate::wire::tool_call::ToolCall;

/// The official clients throw away a success that breaks the tool's schema, text and all. They show an error's text.
const UNFIT: &str = "The write was applied. This result is marked as an error only because it cannot be given in the \
                     shape that the tool declares.";

pub(super) struct Response {
    pub text: String,
    /// It is about a success, and the client will make an error of it. The agent then has every reason to retry, so
    /// this does not count as delivered.
    pub hides_success: bool,
}

impl From<String> for Response {
    fn from(text: String) -> Self {
        Self { text, hides_success: false }
    }
}

/// The server's own response, byte for byte if there is no notice.
pub(super) fn as_returned(response: Message, id: &Id, notice: Option<&str>) -> String {
    let Some(notice) = notice else { return response.into_text_under(id) };
    let mut noted = response.edit().with("id", id.json());
    noted.extend("result", response.result().map(|result| noted_result(Object::of(Some(result)), Some(notice))));
    noted.extend("error", response.error().map(|error| noted_error(Object::of(Some(error)), Some(notice))));
    noted.to_string()
}

/// A response that no server gave to this request: a recorded or recovered result, or a notice alone.
/// A gate's results are whole as they are.
pub(super) fn from_the_guard(
    call: &ToolCall,
    answer: &Answer,
    schema: Option<&OutputSchema>,
    is_gate: bool,
    label: Option<&Label>,
) -> Response {
    let notice = answer.notice.as_deref();
    let value = answer.outcome.as_ref().map(|outcome| outcome.value.as_str());
    let members = Object::of(value);
    let from_tool = Object::of(Some(&answer.details)).string("origin").is_none_or(|origin| origin == "tool");
    let is_success = !answer.is_error() && members.get("isError") != Some("true");
    let mut result = match answer.outcome.as_ref().map(|outcome| outcome.kind) {
        Some(OutcomeKind::Raised) => {
            let mut error = Object::default().with("code", message::INTERNAL_ERROR.to_string());
            error.extend("code", members.get("code").filter(|code| code.parse::<i64>().is_ok()));
            error.extend("message", members.get("message"));
            error.extend("data", members.get("data"));
            let error = noted_error(label.into_iter().fold(error, labels::error), notice);
            return format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, call.id.json()).into();
        }
        Some(OutcomeKind::Suspended | OutcomeKind::Accepted) => members,
        Some(OutcomeKind::Returned) if is_gate => members,
        Some(OutcomeKind::NotSent) => failure(members.string("message").as_deref()),
        Some(OutcomeKind::Returned) if from_tool && members.get("content").is_some_and(|it| it.starts_with('[')) => {
            match schema.filter(|schema| schema.rejects(&members)) {
                Some(schema) => reshaped(members, schema),
                None => members,
            }
        }
        None if answer.is_error() => failure(None),
        Some(OutcomeKind::Returned) | None => success(value, notice, schema),
    };
    if call.modern && result.get("resultType").is_none() {
        result.set("resultType", r#""complete""#);
    }
    let mut result = label.into_iter().fold(result, labels::result);
    let hides_success = is_success && result.get("isError") == Some("true");
    if hides_success {
        let blocks = result.get("content").and_then(json::elements).unwrap_or_default();
        let content = json::array([text_block(UNFIT).as_str()].into_iter().chain(blocks));
        result.set("content", content);
    }
    Response { text: message::response(&call.id, &noted_result(result, notice)), hides_success }
}

/// With no `structuredContent`, which the TypeScript client would check against the schema even on an error.
fn failure(text: Option<&str>) -> Object<'static> {
    Object::default().with("content", json::array(text.map(text_block))).with("isError", "true")
}

/// `value` is plain JSON.
fn success(value: Option<&str>, notice: Option<&str>, schema: Option<&OutputSchema>) -> Object<'static> {
    let value = value.filter(|value| *value != "null");
    let text = value.map(|value| serde_json::from_str(value).unwrap_or_else(|_| value.to_owned()));
    let result = Object::default().with("content", json::array(text.as_deref().map(text_block)));
    let Some(schema) = schema else { return result };
    shaped(result, schema.fit(value, text.as_deref().or(notice).unwrap_or_default()))
}

/// A tool's own result that breaks its own schema, with whatever of it can be made to fit.
fn reshaped<'a>(mut result: Object<'a>, schema: &OutputSchema) -> Object<'a> {
    let (text, structured) = (texts(&result).join("\n"), result.get("structuredContent").map(str::to_owned));
    // A bare number or word in the text is not known to be the value of any member.
    let parsed = serde_json::from_str::<&RawValue>(&text).ok().filter(|_| text.trim_start().starts_with(['{', '[']));
    // The text may be indented, and a line break would end the message.
    let parsed = parsed.map(|value| value.get().replace(['\r', '\n'], " "));
    result.remove("structuredContent");
    if let Some(structured) = structured.as_deref().filter(|_| text.is_empty()) {
        result.set("content", json::array([text_block(structured)]));
    }
    let fitted = schema.fit(structured.or(parsed).as_deref(), &text);
    shaped(result, fitted)
}

fn shaped(result: Object, structured: Option<String>) -> Object {
    match structured {
        Some(structured) => result.with("structuredContent", structured),
        None => result.with("isError", "true"),
    }
}

pub(super) fn texts(result: &Object) -> Vec<String> {
    let blocks = result.get("content").and_then(json::elements).unwrap_or_default();
    blocks.into_iter().filter_map(|block| Object::of(Some(block)).string("text")).collect()
}

/// The notice is a block of its own, after the tool's. A task handle or a request for input has no place for one.
fn noted_result(mut result: Object, notice: Option<&str>) -> String {
    let is_final = result.string("resultType").is_none_or(|it| it == "complete") && result.get("task").is_none();
    if let Some(block) = notice.filter(|_| is_final).map(text_block) {
        let blocks = result.get("content").and_then(json::elements).unwrap_or_default();
        let content = json::array(blocks.into_iter().chain([block.as_str()]));
        result.set("content", content);
    }
    result.to_string()
}

fn noted_error(error: Object, notice: Option<&str>) -> String {
    let message = error.string("message");
    let parts: Vec<&str> = message.as_deref().into_iter().chain(notice).collect();
    error.with("message", quote(&parts.join("\n\n"))).to_string()
}

pub(super) fn text_block(text: &str) -> String {
    format!(r#"{{"type":"text","text":{}}}"#, quote(text))
}
