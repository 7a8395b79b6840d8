//! Turns the guard's answer into a response. The words are the guard's; only their place is chosen here.

use onceguard::{Answer, OutcomeKind};

use crate::wire::json::{self, Object, quote};
use crate::wire::message::{self, Id, Message};
use crate::wire::schema;
use crate::wire::tool_call::ToolCall;

/// The official clients throw away a success that breaks the tool's schema, text and all. They show an error's text.
const UNFIT: &str = "The write was applied. This result is marked as an error only because it cannot be given in the \
                     shape that the tool declares.";

/// The server's own response, byte for byte if there is no notice.
pub(super) fn as_returned(response: Message, id: &Id, notice: Option<&str>) -> String {
    let Some(notice) = notice else { return response.into_text_under(id) };
    let mut noted = response.edit().with("id", id.json());
    noted.extend("result", response.result().map(|result| noted_result(Object::of(Some(result)), Some(notice))));
    noted.extend("error", response.error().map(|error| noted_error(Object::of(Some(error)), Some(notice))));
    noted.to_string()
}

/// A response that no server gave to this request: a recorded or recovered result, or a notice alone.
pub(super) fn from_the_guard(call: &ToolCall, answer: &Answer, definition: Option<&str>) -> String {
    let notice = answer.notice.as_deref();
    let value = answer.outcome.as_ref().map(|outcome| outcome.value.as_str());
    let members = Object::of(value);
    let from_tool = Object::of(Some(&answer.details)).string("origin").is_none_or(|origin| origin == "tool");
    let mut result = match answer.outcome.as_ref().map(|outcome| outcome.kind) {
        Some(OutcomeKind::Raised) => {
            let mut error = Object::default().with("code", message::INTERNAL_ERROR.to_string());
            error.extend("code", members.get("code").filter(|code| code.parse::<i64>().is_ok()));
            error.extend("message", members.get("message"));
            error.extend("data", members.get("data"));
            let error = noted_error(error, notice);
            return format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, call.id.json());
        }
        Some(OutcomeKind::Suspended | OutcomeKind::Accepted) => members,
        Some(OutcomeKind::NotSent) => failure(members.string("message").as_deref()),
        Some(OutcomeKind::Returned) if from_tool && members.get("content").is_some_and(|it| it.starts_with('[')) => {
            members
        }
        None if answer.is_error() => failure(None),
        Some(OutcomeKind::Returned) | None => success(value, notice, Object::of(definition).get("outputSchema")),
    };
    if call.modern && result.get("resultType").is_none() {
        result.set("resultType", r#""complete""#);
    }
    message::response(&call.id, &noted_result(result, notice))
}

/// With no `structuredContent`, which the TypeScript client would check against the schema even on an error.
fn failure(text: Option<&str>) -> Object<'static> {
    Object::default().with("content", json::array(text.map(text_block))).with("isError", "true")
}

/// `value` is plain JSON.
fn success(value: Option<&str>, notice: Option<&str>, output_schema: Option<&str>) -> Object<'static> {
    let value = value.filter(|value| *value != "null");
    let text = value.map(|value| serde_json::from_str(value).unwrap_or_else(|_| value.to_owned()));
    let blocks = text.as_deref().map(text_block);
    let result = Object::default().with("content", json::array(&blocks));
    let Some(output_schema) = output_schema else { return result };
    match schema::fit(output_schema, value, text.as_deref().or(notice).unwrap_or_default()) {
        Some(structured) => result.with("structuredContent", structured),
        None => result.with("content", json::array([text_block(UNFIT)].iter().chain(&blocks))).with("isError", "true"),
    }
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

fn text_block(text: &str) -> String {
    format!(r#"{{"type":"text","text":{}}}"#, quote(text))
}
