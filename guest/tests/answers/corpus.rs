//! Reads run.jsonl and written.txt, and puts each answer into the forms in which hosts report it.

use std::fmt;

use onceguard_guest::{Outcome, OutcomeKind};
use serde::Deserialize;
use serde_json::{Value, json};

/// README.md explains each.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Label {
    Lost,
    Unavailable,
    Unclear,
    Unrun,
    Refused,
    Later,
    Command,
    Success,
}

impl Label {
    /// Where nobody can tell, the test takes the worse case.
    pub fn was_carried_out(self) -> bool {
        matches!(self, Label::Lost | Label::Unavailable | Label::Unclear | Label::Success)
    }
}

pub struct Answer {
    pub label: Label,
    pub was_run: bool,
    pub text: String,
    pub outcome: Outcome,
}

impl fmt::Display for Answer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?} {}", self.label, self.outcome.value)
    }
}

#[derive(Deserialize)]
struct Run {
    is: Label,
    raised: Option<Value>,
    /// The error's own message, if that is not the first line of `raised`.
    #[serde(alias = "error")]
    shown: Option<String>,
}

pub fn all() -> Vec<Answer> {
    let mut answers = Vec::new();
    let mut add = |label, was_run, text: &str, kind, value: Value| {
        let outcome = Outcome { kind, value: value.to_string(), lossy: false };
        answers.push(Answer { label, was_run, text: text.to_owned(), outcome });
    };
    let mcp = |text: &str, is_error| json!({"content": [{"type": "text", "text": text}], "isError": is_error});
    for line in include_str!("run.jsonl").lines() {
        let Run { is, raised, shown } = serde_json::from_str(line).unwrap();
        let message = raised.as_ref().and_then(|raised| raised["message"].as_str()).unwrap_or_default();
        // An MCP server shows an exception's own message, without its type or its causes.
        let text = shown.as_deref().or(message.split("\nCaused by ").next()).unwrap();
        add(is, true, text, OutcomeKind::Returned, mcp(text, true));
        if let Some(raised) = &raised {
            add(is, true, message, OutcomeKind::Raised, raised.clone());
        }
    }
    let mut label = Label::Lost;
    for line in include_str!("written.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let heading = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).filter(|it| !it.contains(' '));
        let line = line.replace("\\n", "\n");
        if let Some(heading) = heading {
            label = serde_json::from_value(heading.into()).unwrap();
        } else if let Some(text) = line.strip_prefix("= ") {
            add(label, false, text, OutcomeKind::Returned, mcp(text, false));
            add(label, false, text, OutcomeKind::Returned, serde_json::from_str(text).unwrap_or_else(|_| text.into()));
        } else {
            add(label, false, &line, OutcomeKind::Returned, mcp(&line, true));
            add(label, false, &line, OutcomeKind::Raised, json!({"type": "tool-error", "message": line}));
        }
    }
    answers
}
