//! A line of the audit log, and the call that it records.

use anyhow::Result;
use onceguard::{Call, Ledger};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::exit::Problem;

const VERSION: u32 = 1;
const PAGE: u32 = 1000;
const REDACTED: &str = "[redacted]";

#[derive(Deserialize)]
pub struct Line {
    pub at: u64,
    pub decision: String,
    pub ticket: String,
    pub policy: String,
    pub actor: Option<String>,
    pub scope: Option<String>,
    pub call_id: Option<String>,
    pub write: Option<String>,
    pub server: Option<String>,
    pub tool: Option<String>,
    pub target: Option<String>,
    pub before: Option<Standing>,
    pub after: Option<Standing>,
    pub license: Option<String>,
    pub rule: Option<String>,
    pub hold: Option<String>,
    /// What the guard would have done, had it not been in shadow.
    pub would: Option<String>,
    pub call: Option<Arrived>,
    pub heard: Option<Heard>,
    /// Tickets that had not been finished when this call arrived.
    #[serde(default)]
    pub unfinished: Vec<String>,
}

#[derive(Deserialize)]
pub struct Standing {
    state: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Arrived {
    /// These two are given if the line's own are those of another tool's write, which the call looked like.
    server: Option<String>,
    tool: Option<String>,
    args: Value,
    args_cut: bool,
    identity: String,
    read_only_hint: Option<bool>,
    idempotent_hint: Option<bool>,
    /// What the guard made of the tool's definition, which is not recorded.
    inferred: Option<String>,
    pack: Option<String>,
    key_arg: Option<String>,
    /// Its contract was learned or published, and is not recorded.
    offered: bool,
    context: Map<String, Value>,
    pub context_read: bool,
    /// It came through a host that runs no tools.
    pub watched: bool,
    /// The option of that name, if its host had set it.
    pub repeat: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Heard {
    pub attempt: usize,
    pub kind: String,
    pub verdict: String,
    pub error: bool,
    pub lossy: bool,
    #[serde(rename = "type")]
    pub error_type: Value,
    pub code: Value,
    pub status: Value,
}

/// The guard's lines after `seen`, which moves past them. A wrapper may log objects of its own, and they are left out.
pub fn read_after(ledger: &dyn Ledger, seen: &mut u64) -> Result<Vec<Line>> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
        #[serde(rename = "decision")]
        _decision: String,
    }
    let mut lines = Vec::new();
    loop {
        let page = ledger.read_log(*seen, PAGE)?;
        let Some(last) = page.last() else { return Ok(lines) };
        *seen = last.seq;
        for entry in page {
            match serde_json::from_str(&entry.event) {
                Ok(Versioned { v: VERSION, .. }) => {
                    lines.push(crate::review::parse::<Line>(&entry.event)?.named_for_its_call())
                }
                Ok(Versioned { v, .. }) => {
                    let message = format!("entry {} of the log has version {v}, not {VERSION}", entry.seq);
                    return Err(Problem::failed(message, "use a newer onceguard").into());
                }
                Err(_) => {}
            }
        }
    }
}

pub fn read_all(ledger: &dyn Ledger) -> Result<Vec<Line>> {
    read_after(ledger, &mut 0)
}

fn state(standing: &Option<Standing>) -> Option<&str> {
    standing.as_ref()?.state.as_deref()
}

impl Line {
    fn named_for_its_call(mut self) -> Self {
        if let Some(arrived) = &mut self.call {
            (self.server, self.tool) = (arrived.server.take().or(self.server), arrived.tool.take().or(self.tool));
        }
        self
    }

    pub fn found_doubt(&self) -> bool {
        matches!(state(&self.before), Some("in-flight" | "unknown" | "partial"))
    }

    /// What this decision settled the write as, if it did.
    pub fn settled_as(&self) -> Option<&str> {
        let sent_again = self.decision == "send" && self.license.as_deref() == Some("no-doubt") && self.found_doubt();
        let after = if sent_again { Some("not-applied") } else { state(&self.after) };
        after.filter(|after| matches!(*after, "applied" | "not-applied") && Some(*after) != state(&self.before))
    }

    pub fn ends_call(&self) -> bool {
        !matches!(self.decision.as_str(), "send" | "read-back" | "wait" | "late" | "gone")
    }

    /// What became of a call that arrived, in words that do not depend on what any read then found.
    pub fn reception(&self) -> &str {
        match (self.would.as_deref(), self.decision.as_str()) {
            (Some(would), _) => would,
            (_, "send") if self.license.as_deref() == Some("idempotent") => "send",
            (_, "send" | "read-back" | "wait") if self.found_doubt() => "recover",
            (_, "needs-person" | "needs-release" | "needs-read" | "ask-later" | "unknown") => "recover",
            (_, "read-back") => "send",
            (_, decision) => decision,
        }
    }

    /// The call as nearly as it can be rebuilt, and why not exactly.
    pub fn rebuilt(&self, arrived: &Arrived) -> (Call, Option<&'static str>) {
        // Calls that differed only in what is hidden must still differ.
        let mut args = arrived.args.clone();
        let was_redacted = stand_in_for_secrets(&mut args, &arrived.identity);
        if let Some(members) = args.as_object_mut().filter(|_| arrived.args_cut) {
            members.insert("…".to_owned(), arrived.identity.as_str().into());
        }
        let listing =
            |path: &str| path.rsplit('.').fold(json!({}), |inner, name| json!({ "properties": { name: inner } }));
        let definition = json!({
            "annotations": { "readOnlyHint": arrived.read_only_hint, "idempotentHint": arrived.idempotent_hint },
            "inputSchema": arrived.key_arg.as_deref().map(listing),
        });
        let mut context = arrived.context.clone();
        context.insert("definition".to_owned(), definition);
        context.extend(arrived.inferred.iter().map(|inferred| ("inferred".to_owned(), json!(inferred))));
        context.extend(arrived.pack.iter().map(|pack| ("pack".to_owned(), json!(pack))));
        context.extend(self.actor.iter().map(|actor| ("actor".to_owned(), json!(actor))));
        let call = Call { args: args.to_string(), context: Value::from(context).to_string(), ..self.bare_call() };
        let doubts = [
            (arrived.args_cut, "its arguments were cut"),
            (was_redacted, "an argument was redacted"),
            (arrived.offered, "its contract was learned or published"),
        ];
        (call, doubts.into_iter().find_map(|(holds, why)| holds.then_some(why)))
    }

    pub fn bare_call(&self) -> Call {
        let text = |member: &Option<String>| member.clone().unwrap_or_default();
        let call = Call::new(text(&self.scope), text(&self.tool), "{}");
        Call { id: text(&self.call_id), server: text(&self.server), ..call }
    }
}

fn stand_in_for_secrets(value: &mut Value, stand_in: &str) -> bool {
    let in_each = |found, inner| stand_in_for_secrets(inner, stand_in) | found;
    match value {
        Value::String(text) if text == REDACTED => {
            text.push_str(stand_in);
            true
        }
        Value::Array(elements) => elements.iter_mut().fold(false, in_each),
        Value::Object(members) => members.values_mut().fold(false, in_each),
        _ => false,
    }
}
