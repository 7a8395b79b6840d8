//! An entry of the audit log: one JSON object, with no secret and no text from a tool in it.

use serde::Serialize;

use crate::base::members::Members;
use crate::ledger::store::Store;
use crate::ledger::tx::Tx;
use crate::record::attempt::Evidence;
use crate::record::loaded::LoadedWrite;
use crate::record::ticket::CallOrigin;
use crate::record::write::State;

const FORMAT_VERSION: u32 = 1;

pub struct LogEntry {
    members: Members,
    now: u64,
}

#[derive(Serialize)]
struct Snapshot {
    state: Option<State>,
    matched: Option<usize>,
}

impl LogEntry {
    /// A null leaves the member out.
    pub fn with(mut self, name: &'static str, value: impl Serialize) -> LogEntry {
        self.members.set_unless_null(name, value);
        self
    }

    pub fn with_all(mut self, members: &Members) -> LogEntry {
        self.members.extend(members);
        self
    }

    /// Call this before the write is saved, so that `before` is how the decision found it.
    pub fn about(mut self, loaded: &LoadedWrite) -> LogEntry {
        let LoadedWrite { write, contract, .. } = loaded;
        if !self.members.has("scope") {
            self = self.with("scope", &write.scope).with("call_id", &write.call_id);
        }
        let state = write.shown_state(contract, self.now);
        let matched_before = write.baseline.as_ref().map(|baseline| baseline.records.iter().map(Vec::len).sum());
        self.with("write", &write.id)
            .with("server", &write.server)
            .with("tool", &write.tool)
            .with("target", &write.shown_target)
            .with("key", &write.key.value)
            .with("state", state)
            .with("attempts", write.attempts.len())
            .with("before", Snapshot { state: loaded.stored_state(), matched: matched_before })
            .with("after", Snapshot { state: Some(write.state()), matched: write.observed })
            .with("evidence", write.evidence().map(|evidence| Evidence { note: None, ..evidence }.shown()))
    }

    pub fn log(self, store: &mut Store) {
        store.log(self.members.text());
    }
}

pub fn entry(tx: &Tx, decision: &str, origin: Option<&CallOrigin>) -> LogEntry {
    let entry = LogEntry { members: Members::with_room(24, 1024), now: tx.now }
        .with("v", FORMAT_VERSION)
        .with("at", tx.now)
        .with("decision", decision)
        .with("ticket", tx.ticket_id)
        .with("policy", tx.policy.digest())
        .with("actor", origin.and_then(|origin| origin.actor.as_ref()))
        .with("deadline", origin.and_then(|origin| origin.deadline));
    match origin {
        Some(origin) => entry.with("scope", &origin.scope).with("call_id", &origin.call_id),
        None => entry,
    }
}
