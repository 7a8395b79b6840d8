//! What a contract's read-back shows of the probe's write, and which part of it missed.

use anyhow::Result;
use onceguard::{Dispatch, Guard, OutcomeKind, Tools};
use onceguard_mcp::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::gate::{Exchange, Gate};
use crate::review::{self, delivered};

#[derive(Clone, Deserialize, Serialize)]
pub struct Miss {
    /// A key of `[tool.read_back]`.
    pub part: String,
    pub reason: String,
}

fn miss(part: &str, reason: &str) -> Miss {
    Miss { part: part.to_owned(), reason: reason.to_owned() }
}

/// The guard's answer to `examine`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Examined {
    write: Value,
    pub has_key: bool,
    pub read: Option<FirstRead>,
    found: usize,
    missed: Option<Miss>,
}

#[derive(Deserialize)]
pub struct FirstRead {
    tool: String,
    args: Option<Value>,
    before: bool,
}

impl Examined {
    /// Empty for a call that made no write, and under a component that is older than this command.
    pub fn of(guard: &Guard, write: &Value, reads: &[Exchange]) -> Self {
        let page = |(request, answer): &Exchange| {
            let (answer, parse) = (answer.as_ref()?, |text| serde_json::from_str::<Value>(text).ok());
            let raised = answer.kind == OutcomeKind::Raised;
            Some(
                json!({ "tool": request.tool, "args": parse(&request.args)?, "answer": parse(&answer.value)?, "raised": raised }),
            )
        };
        let pages: Vec<_> = reads.iter().filter_map(page).collect();
        let examined = review::run(guard, json!({ "command": "examine", "id": write, "pages": pages }));
        Self { write: write.clone(), ..examined.unwrap_or_default() }
    }

    /// A read-back that cannot be made, or that finds a write which has not been sent, is not worth a real write.
    pub async fn miss_before_the_send(&self, guard: &Guard, write: &Dispatch, client: &Client) -> Option<Miss> {
        let FirstRead { tool, args, .. } = self.read.as_ref().filter(|read| !read.before || read.args.is_none())?;
        let Some(args) = args else { return self.missed.clone() };
        let mut request = write.clone();
        (request.tool, request.args, request.for_agent) = (tool.clone(), args.to_string(), false);
        (request.envelope, request.send_by) = (json!({ "purpose": "read-back" }).to_string(), u64::MAX);
        let answer = client.run(request.clone()).await.ok();
        let reason = "it finds the write before anything is sent, so an older record or an echo of the query can pass \
                      for it; tie it to the write, or probe with other values";
        (Self::of(guard, &self.write, &[(request, answer)]).found > 0).then(|| miss("matches", reason))
    }
}

pub struct Count {
    pub read: Read,
    pub has_duplicate: bool,
    pub is_found: bool,
}

#[derive(Deserialize)]
pub struct Read {
    pub complete: bool,
    pub counts: bool,
    pub lag_ms: Option<u64>,
}

impl Count {
    /// Has the guard read the write back. There is no count if its contract has no read-back.
    pub async fn take(guard: &Guard, id: &Value, client: &Client) -> Result<(Option<Self>, Option<Miss>)> {
        let gate = Gate::open(client, false);
        let answer = guard.review(&json!({ "command": "reconcile", "id": id }).to_string(), &gate).await;
        let write: Value = review::parse(&delivered(answer).await?.details)?;
        let line = logged(guard)?.pop().unwrap_or_default();
        let Some(read) = line.get("read") else { return Ok((None, None)) };
        let number = |within: &Value, path| within.pointer(path).and_then(Value::as_u64).unwrap_or(0);
        let new_records = number(&line, "/after/matched").saturating_sub(number(&line, "/before/matched"));
        let is_found = new_records >= number(&write, "/items/count").max(1);
        let count = Self { read: Read::deserialize(read)?, has_duplicate: number(&write, "/duplicates") > 0, is_found };

        let reads = gate.reads();
        let missed = match reads.iter().any(|(_, answer)| answer.is_none()) {
            true => Some(miss("tool", "the read got no answer")),
            false => Examined::of(guard, id, &reads).missed,
        };
        Ok((Some(count), missed))
    }

    pub fn is_once(&self) -> bool {
        self.is_found && !self.has_duplicate && self.read.counts
    }

    /// For a write that was sent only once.
    pub fn surplus(&self) -> Option<Miss> {
        self.has_duplicate.then(|| miss("matches", "it selects several records for one write"))
    }
}

pub fn logged(guard: &Guard) -> Result<Vec<Value>> {
    guard.ledger().read_log(0, u32::MAX)?.iter().map(|entry| review::parse(&entry.event)).collect()
}
