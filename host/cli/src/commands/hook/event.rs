//! What Claude Code sends a hook, and how it reads as the guard's calls and outcomes.

use std::path::PathBuf;

use anyhow::{Context, Result};
use onceguard::{Call, Outcome, OutcomeKind};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::RawValue;

use super::background;
use crate::commands::setup::{folder_in, hooks};
use crate::exit::Problem;

pub const PRE: &str = "PreToolUse";
pub const POST: &str = "PostToolUse";
pub const FAILURE: &str = "PostToolUseFailure";
pub const STOP: &str = "Stop";

/// The permission modes in which a hook's "ask" reaches a person.
const PROMPTING_MODES: [&str; 4] = ["default", "acceptEdits", "plan", "auto"];
/// While a hook runs, the user sees only a spinner.
const PATIENCE_MS: u32 = 5_000;

/// Whatever a tool or the model wrote stays JSON text, so that no digit or odd escape is lost.
#[derive(Deserialize)]
pub struct Event<'a> {
    #[serde(rename = "hook_event_name")]
    pub name: String,
    session_id: Option<String>,
    pub transcript_path: Option<PathBuf>,
    cwd: Option<PathBuf>,
    timestamp: Option<IgnoredAny>,
    permission_mode: Option<String>,
    pub agent_id: Option<String>,
    agent_type: Option<String>,
    mcp_server: Option<McpServer>,
    tool_name: Option<String>,
    tool_use_id: Option<String>,
    #[serde(borrow)]
    tool_input: Option<&'a RawValue>,
    #[serde(borrow)]
    tool_response: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    pub is_interrupt: Option<bool>,
    pub stop_hook_active: Option<bool>,
}

#[derive(Deserialize)]
struct McpServer {
    name: String,
}

fn required<'a>(member: Option<&'a str>, name: &str) -> Result<&'a str> {
    member
        .filter(|text| !text.is_empty())
        .with_context(|| Problem::failed(format!("the hook's event has no `{name}`"), "a newer Claude Code sends it"))
}

impl Event<'_> {
    /// Copilot CLI runs the hooks of a project's Claude Code settings, and denies a call on any error. Without a call
    /// id no result can be matched to its call, so there the hook has nothing to offer. Claude Code sends no time.
    pub fn is_from_copilot(&self) -> bool {
        self.timestamp.is_some() && self.tool_use_id.is_none() && self.permission_mode.is_none()
    }

    /// The call's other events need no such care, since the guard has no record of it.
    pub fn begins_a_proxied_call(&self) -> bool {
        let server = self.server_and_tool().ok().filter(|(server, _)| self.name == PRE && !server.is_empty());
        let project = folder_in("CLAUDE_PROJECT_DIR").or_else(|| self.cwd.clone()).unwrap_or_default();
        server.is_some_and(|(server, _)| hooks::proxied_in(&project).iter().any(|proxied| proxied == server))
    }

    fn server_and_tool(&self) -> Result<(&str, &str)> {
        let name = required(self.tool_name.as_deref(), "tool_name")?;
        Ok(server_and_tool(name, self.mcp_server.as_ref().map(|server| server.name.as_str())))
    }

    pub fn scope(&self) -> Result<&str> {
        required(self.session_id.as_deref(), "session_id")
    }

    pub fn ticket(&self) -> Result<&str> {
        required(self.tool_use_id.as_deref(), "tool_use_id")
    }

    pub fn call(&self) -> Result<Call> {
        let (server, tool) = self.server_and_tool()?;
        let context = json!({
            "actor": self.agent_type.as_ref().map_or("claude-code".to_owned(), |agent| format!("claude-code/{agent}")),
            "drops": ["headers", "meta"],
            // Every session on this ledger is the same user's.
            "neighbours": true,
            "patience_ms": PATIENCE_MS,
            "prompts": self.permission_mode.as_deref().is_some_and(|mode| PROMPTING_MODES.contains(&mode)),
        });
        let call = Call::new(self.scope()?, tool, required(self.tool_input.map(RawValue::get), "tool_input")?);
        Ok(Call { id: self.ticket()?.to_owned(), server: server.to_owned(), context: context.to_string(), ..call })
    }

    pub fn failure(&self) -> Outcome {
        raised(self.error.map_or("\"\"", RawValue::get))
    }

    pub fn result(&self) -> Outcome {
        let response = self.tool_response.map_or("null", RawValue::get);
        let is_mcp = self.tool_name.as_deref().is_some_and(|name| name.starts_with("mcp__"));
        let is_unfinished = match is_mcp {
            true => first_text(response).is_some_and(|note| background::task_in(&note).is_some()),
            false => self.is_unfinished_command(response),
        };
        if is_unfinished { Outcome::new(OutcomeKind::Accepted, "{}") } else { returned(response, is_mcp) }
    }

    /// A command that the agent asked to run in the background, such as a server, has done its job by starting.
    fn is_unfinished_command(&self, response: &str) -> bool {
        #[derive(Deserialize)]
        struct Input {
            run_in_background: bool,
        }
        #[derive(Deserialize)]
        struct Moved {
            #[serde(rename = "backgroundTaskId")]
            _task: String,
        }
        let input = self.tool_input.and_then(|input| serde_json::from_str::<Input>(input.get()).ok());
        response.starts_with('{')
            && serde_json::from_str::<Moved>(response).is_ok()
            && !input.is_some_and(|input| input.run_in_background)
    }
}

/// Claude Code gives an MCP error, an `isError` result and its own timeout alike as one text, here as JSON.
pub fn raised(message: &str) -> Outcome {
    Outcome::new(OutcomeKind::Raised, format!(r#"{{"type":"tool-error","message":{message}}}"#))
}

/// For an MCP tool, Claude Code gives its content blocks, or its structured content as a string.
pub fn returned(response: &str, is_mcp: bool) -> Outcome {
    // What stands in for a result that was too long. It must not be judged as the tool's own error.
    let is_stand_in = |text: &str| text.starts_with("Error: result (") || text.starts_with("<persisted-output>");
    if first_text(response).is_some_and(|text| is_stand_in(&text)) {
        return withheld();
    }
    let value =
        if is_mcp && blocks(response).is_some() { format!(r#"{{"content":{response}}}"#) } else { response.into() };
    Outcome { lossy: response.contains("[OUTPUT TRUNCATED"), ..Outcome::returned(value) }
}

/// A success whose result the hook is not given.
pub fn withheld() -> Outcome {
    Outcome { lossy: true, ..Outcome::returned(r#"{"content":[]}"#) }
}

#[derive(Deserialize)]
struct Block<'a> {
    #[serde(rename = "type")]
    _kind: String,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
}

fn blocks(response: &str) -> Option<Vec<Block<'_>>> {
    serde_json::from_str(response).ok()
}

/// The response if it is a string, or else the text of its first block.
fn first_text(response: &str) -> Option<String> {
    let text = blocks(response).and_then(|blocks| blocks.first()?.text).map_or(response, RawValue::get);
    serde_json::from_str(text).ok()
}

/// Splits `mcp__SERVER__TOOL`. Either part may hold `__`, so the server's configured name decides where it can.
fn server_and_tool<'a>(name: &'a str, configured: Option<&str>) -> (&'a str, &'a str) {
    let split = |both: &'a str| {
        let named = configured.map(hooks::spelled).and_then(|server| {
            let tool = both.strip_prefix(&server)?.strip_prefix("__")?;
            Some((both.get(..server.len())?, tool))
        });
        named.or_else(|| both.split_once("__"))
    };
    name.strip_prefix("mcp__").and_then(split).unwrap_or(("", name))
}

#[cfg(test)]
mod tests {
    use super::server_and_tool;

    #[test]
    fn a_tool_name_splits_at_the_end_of_its_server() {
        assert_eq!(server_and_tool("Bash", None), ("", "Bash"));
        assert_eq!(server_and_tool("mcp__pay__charge__now", None), ("pay", "charge__now"));
        assert_eq!(server_and_tool("mcp__pay__eu__charge", Some("pay: eu")), ("pay__eu", "charge"));
        assert_eq!(server_and_tool("mcp__pay__charge", Some("other")), ("pay", "charge"));
    }
}
