//! A call while a hook works on it: its ticket, and the write that it is about.

use std::rc::Rc;

use serde::Serialize;

use crate::base::members::Members;
use crate::record::attempt::{Attempt, AttemptStatus};
use crate::record::contract::ReadBack;
use crate::record::hold::Hold;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::StoredBody;
use crate::record::ticket::{Role, Ticket};

pub struct CallState {
    pub loaded: LoadedWrite,
    pub ticket: Ticket,
    /// What this hook learned, for its line in the audit log.
    pub notes: Members,
    pub first_call: FirstCall,
}

/// Rows that must point at a new write if it is stored, and must not if it is refused.
#[derive(Default)]
pub struct FirstCall {
    /// The call needs a `CallRecord` that points at the new write, because its name already leads to another write.
    pub redirects: bool,
    /// The row for the key that the caller brought.
    pub key_row: Option<String>,
    /// The confirmation that the write uses up, with the name of its row.
    pub hold: Option<(String, Hold)>,
    /// The owed write whose place it takes.
    pub replaced: Option<Box<LoadedWrite>>,
}

impl CallState {
    pub fn new(loaded: LoadedWrite, ticket: Ticket) -> CallState {
        let mut call = CallState { loaded, ticket, notes: Members::default(), first_call: FirstCall::default() };
        if let Some(corrected) = call.ticket.corrected.take() {
            call.read_with(*corrected);
        }
        call
    }

    /// Makes this call read back in another way than the write's contract says. The ledger's copy of that stays as it is.
    pub fn read_with(&mut self, corrected: ReadBack) {
        self.ticket.corrected = Some(Box::new(corrected.clone()));
        Rc::make_mut(&mut self.loaded.contract).read_back = Some(corrected);
    }

    pub fn own_attempt(&self) -> Option<&Attempt> {
        self.loaded.write.attempts.get(self.ticket.progress.attempt?)
    }

    /// Whether the call is answered as a retry of another call. That includes a call that began the write, if an equal
    /// call then sent it first.
    pub fn was_taken_for_retry(&self) -> bool {
        let was_sent_by_another =
            self.ticket.progress.attempt.is_none() && self.loaded.write.state().may_have_happened();
        self.ticket.role == Role::Retry
            || (self.ticket.role == Role::Own && was_sent_by_another && self.loaded.write.undoes.is_none())
    }

    /// Whether its sends are the agent's own call, so that the host keeps their answers.
    pub fn sends_for_agent(&self) -> bool {
        !matches!(self.ticket.role, Role::Check | Role::Reconcile) && self.loaded.write.undoes.is_none()
    }

    /// The end of the waiting that this call may do. The clock starts when it first has to wait.
    pub fn patience_ends(&mut self, now: u64) -> u64 {
        let ends =
            *self.ticket.progress.patience_ends.get_or_insert(now.saturating_add(self.loaded.contract.max_wait_ms));
        ends.min(self.ticket.origin.deadline.unwrap_or(u64::MAX))
    }

    /// When to look again while another caller's attempt is running. Each pause is as long as the wait so far, within
    /// limits, and never goes past `until`.
    pub fn poll(&mut self, now: u64, until: u64) -> u64 {
        let max_wait = self.loaded.contract.max_wait_ms;
        let waited = max_wait.saturating_sub(self.patience_ends(now).saturating_sub(now));
        until.min(now.saturating_add(waited.clamp(50, (max_wait / 8).max(250))))
    }

    /// A host that cannot run tools makes only the agent's own request, which is always number 0.
    pub fn next_request_number(&mut self, runs_tools: bool) -> u32 {
        let number = self.ticket.progress.requests;
        self.ticket.progress.requests += u32::from(runs_tools);
        number
    }

    /// Adds a member to this hook's line in the audit log.
    pub fn note(&mut self, name: &'static str, value: impl Serialize) {
        self.notes.set_unless_null(name, value);
    }

    /// The body for a reply: the tool's own answer to this call if the host holds one, and otherwise none.
    pub fn own_body(&self) -> StoredBody {
        let was_sent = self.own_attempt().is_some_and(|own| own.status != AttemptStatus::NotSent);
        if self.ticket.progress.holds_answer && was_sent { StoredBody::AsReturned } else { StoredBody::Nothing }
    }
}
