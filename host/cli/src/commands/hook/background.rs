//! Calls that Claude Code stops waiting for. Their post event holds only a note, and no event tells of their end: that
//! is a `<task-notification>` in the transcript.

use std::collections::HashMap;

use onceguard::Outcome;
use serde_json::{Value, json};

use super::event;
use super::transcript::Transcript;

const MOVED: &str = " moved to the background as task ";
const NOTIFICATION: &str = "task-notification";

/// A task that is over.
pub struct Ended {
    pub task: String,
    /// The call that began it, if that is known.
    pub call: Option<String>,
    /// Absent if it was stopped, which says nothing of what it had done by then.
    pub outcome: Option<Outcome>,
}

/// The id of the task, if this text is the note that stands in for an MCP tool's result.
pub fn task_in(note: &str) -> Option<&str> {
    let (_, rest) = note.strip_prefix("MCP tool \"")?.lines().next()?.split_once(MOVED)?;
    rest.split([' ', '.', ';', ',']).next()
}

/// The tasks whose end the agent has been told of, in that order.
pub fn ended(transcript: &Transcript) -> Vec<Ended> {
    let may_tell = ["\"task-notification\"", "\"task_type\""];
    transcript.entries_with(&may_tell).filter_map(|entry| notified(&entry).or_else(|| stopped(&entry))).collect()
}

/// Finds the calls that began these tasks. A long task has left its call far behind, so this may read further back.
pub fn find_calls(ended: &mut [Ended], transcript: &Transcript) {
    let entries = transcript.entries_with(&[MOVED, "\"backgroundTaskId\""]);
    let calls: HashMap<String, String> = entries.filter_map(|entry| begun(&entry)).collect();
    for ended in ended.iter_mut().filter(|ended| ended.call.is_none()) {
        ended.call = calls.get(&ended.task).cloned();
    }
    if ended.iter().any(|ended| ended.call.is_none())
        && let Some(longer) = transcript.further_back()
    {
        find_calls(ended, &longer);
    }
}

/// A task, and the call whose result this entry is.
fn begun(entry: &Value) -> Option<(String, String)> {
    let text = |pointer| entry.pointer(pointer)?.as_str();
    let task =
        text("/toolUseResult/backgroundTaskId").or_else(|| task_in(text("/message/content/0/content/0/text")?))?;
    Some((task.to_owned(), text("/message/content/0/tool_use_id")?.to_owned()))
}

/// A user or a tool can write the same tags, but not the `origin` beside them.
fn notified(entry: &Value) -> Option<Ended> {
    let text = |pointer| entry.pointer(pointer)?.as_str();
    let within_a_turn = text("/attachment/prompt").filter(|_| text("/attachment/origin/kind") == Some(NOTIFICATION));
    let between_turns = text("/message/content").filter(|_| text("/origin/kind") == Some(NOTIFICATION));
    let notification = within_a_turn.or(between_turns)?;
    let field = |name| element(notification, name);
    // A command's output is in a file, so its notification has only a summary.
    let outcome = match (field("status")?.as_str(), field("result")) {
        ("completed", Some(result)) => {
            Some(event::returned(&json!([{"type": "text", "text": result}]).to_string(), true))
        }
        ("completed", None) => Some(event::withheld()),
        ("failed", result) => {
            let error = result.or_else(|| field("summary")).unwrap_or_default();
            Some(event::raised(&json!(error.strip_prefix("Task failed: ").unwrap_or(&error)).to_string()))
        }
        ("killed" | "stopped" | "cancelled", _) => None,
        _ => return None,
    };
    Some(Ended { task: field("task-id")?, call: field("tool-use-id"), outcome })
}

/// The agent's own `TaskStop`, which no notification follows.
fn stopped(entry: &Value) -> Option<Ended> {
    let text = |pointer| entry.pointer(pointer)?.as_str();
    text("/toolUseResult/task_type").filter(|kind| ["mcp_task", "local_bash"].contains(kind))?;
    Some(Ended { task: text("/toolUseResult/task_id")?.to_owned(), call: None, outcome: None })
}

/// Claude Code escapes these three characters in an element's text, so the first end tag is the element's own.
fn element(notification: &str, name: &str) -> Option<String> {
    let (_, rest) = notification.split_once(&format!("<{name}>"))?;
    let (text, _) = rest.split_once(&format!("</{name}>"))?;
    Some(text.trim_matches('\n').replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"))
}
