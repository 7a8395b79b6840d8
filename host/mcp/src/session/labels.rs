//! Source labels. The words are the guard's; this finds their place in each message that carries a tool's answer.

use onceguard::{Guard, Label};

use super::Session;
use super::call::is_the_guards;
use super::present::text_block;
use crate::lock;
use crate::wire::json::{self, Object, quote};
use crate::wire::message::Message;
use crate::wire::tool_call::ToolCall;
use crate::wire::upstream::task_id;

/// The call that a result belongs to.
#[derive(Clone)]
pub(super) struct Source {
    tool: String,
    call_id: String,
}

impl Source {
    /// `None` if the call's result gets no label.
    pub fn of(guard: &Guard, call: &ToolCall) -> Option<Self> {
        (guard.settings().label_sources && !is_the_guards(guard, &call.tool)).then(|| Self {
            tool: call.tool.clone(),
            call_id: call.harness_id().unwrap_or_else(|| call.id.json().trim_matches('"').to_owned()),
        })
    }
}

impl Session {
    /// Without a label the result is still handed over, since a write may have been made.
    pub(super) fn label(&self, Source { tool, call_id }: &Source) -> Option<Label> {
        let label = self.proxy.guard().0.label(&self.proxy.options.server, tool, call_id);
        label.inspect_err(|error| self.proxy.failed("cannot label a result", error)).ok()?
    }

    /// The server's response to a call, or to `tasks/result`. A task's result comes later, so its source is kept.
    pub(super) fn labelled(&self, response: Message, source: &Source) -> Message {
        if let Some(task) = task_id(&Object::of(response.result())) {
            lock(&self.memory).task_sources.insert(task, source.clone());
            return self.labelled_task(&response, "result").unwrap_or(response);
        }
        let Some(label) = self.label(source) else { return response };
        Message::parse(holder(response.edit(), &label)).unwrap_or(response)
    }

    /// `None` if labels are off. A task may have been begun before this proxy was, and then only its id is known.
    pub(super) fn source_of_task(&self, task: &String) -> Option<Source> {
        let known = || lock(&self.memory).task_sources.get(task).cloned();
        let unknown = || Source { tool: "unknown".to_owned(), call_id: task.clone() };
        self.proxy.guard().0.settings().label_sources.then(|| known().unwrap_or_else(unknown))
    }

    /// A message whose `member` is the status of a task, if that holds a result or an error to label.
    pub(super) fn labelled_task(&self, message: &Message, member: &str) -> Option<Message> {
        let whole = message.edit();
        let mut status = whole.object(member);
        let has_failed = status.string("status").as_deref() == Some("failed");
        let task = status.string("taskId").filter(|_| has_failed || status.get("result").is_some())?;
        let label = self.label(&self.source_of_task(&task)?)?;
        let reason = status.get("statusMessage").filter(|_| has_failed).map(|reason| around(reason, &label));
        status.extend("statusMessage", reason);
        let status = holder(status, &label);
        Message::parse(whole.with(member, status).to_string()).ok()
    }
}

/// An object that has a `result` or an `error`.
fn holder(mut holder: Object, label: &Label) -> String {
    let labelled_result = holder.get("result").map(|it| result(Object::of(Some(it)), label).to_string());
    let labelled_error = holder.get("error").map(|it| error(Object::of(Some(it)), label).to_string());
    holder.extend("result", labelled_result);
    holder.extend("error", labelled_error);
    holder.to_string()
}

/// A task handle or a request for input is left as it is.
pub(super) fn result<'a>(result: Object<'a>, label: &Label) -> Object<'a> {
    if result.string("resultType").is_some_and(|it| it != "complete") || task_id(&result).is_some() {
        return result;
    }
    // Some clients show the structured content only where there is no other, and the label would then hide it.
    let given = result.get("content").and_then(json::elements).unwrap_or_default();
    let stand_in = result.get("structuredContent").filter(|_| given.is_empty()).map(text_block);
    let blocks = given.into_iter().chain(stand_in.as_deref()).map(|block| escaped(block, label));
    let content = json::array([text_block(&label.open)].into_iter().chain(blocks).chain([text_block(&label.close)]));
    result.with("content", content)
}

pub(super) fn error<'a>(mut error: Object<'a>, label: &Label) -> Object<'a> {
    let message = error.get("message").map(|message| around(message, label));
    error.extend("message", message);
    error
}

/// Puts the label around a JSON string.
fn around(string: &str, label: &Label) -> String {
    quote(&label.around(&json::unquote(string).unwrap_or_else(|| string.to_owned())))
}

/// Makes the escapes in JSON text, wherever a character stands and however it is spelled. It works on the text since a
/// block has strings in many members, and one with half a surrogate pair cannot be decoded.
fn escaped(json: &str, label: &Label) -> String {
    let (mut done, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(first) = rest.chars().next() {
        let (meant, length) = match rest.strip_prefix(r"\u").and_then(|digits| digits.get(..4)) {
            Some(digits) => (u32::from_str_radix(digits, 16).ok().and_then(char::from_u32), 6),
            None if first == '\\' => (None, 2),
            None => (Some(first), first.len_utf8()),
        };
        let (spelled, after) = rest.split_at_checked(length).unwrap_or((rest, ""));
        match label.escapes.iter().find(|(from, _)| Some(*from) == meant).map(|(_, to)| quote(to)) {
            Some(to) => done.push_str(to.get(1..to.len() - 1).unwrap_or_default()),
            None => done.push_str(spelled),
        }
        rest = after;
    }
    done
}
