//! The audit log: one JSON object for each decision, with no secret and no text from a tool in it.

use serde::Serialize;
use serde_json::{Value, json};

use crate::arrival::Arrival;
use crate::case::Case;
use crate::guard::Turn;
use crate::identity::{Subject, item_path};
use crate::members::Members;
use crate::policy::{Contract, KeyPlace, Policy};
use crate::store::Store;
use crate::ticket::{Origin, Phase};
use crate::visit::Visit;
use crate::write::{Evidence, State};
use crate::{Outcome, OutcomeKind, json, key, result};

const FORMAT_VERSION: u32 = 1;
const REDACTED: &str = "[redacted]";
/// Longer arguments are logged in part.
const WHOLE_ARGS_BYTES: usize = 8 * 1024;
const TARGET_BYTES: usize = 400;
/// What a shortened copy keeps: bytes of one string, and values in all.
const SHORT_TEXT_BYTES: usize = 200;
const SHORT_VALUES: usize = 64;
/// An error's type or code is logged only if it is one word of at most this length.
const WORD_BYTES: usize = 40;

pub struct Entry {
    members: Members,
    now: u64,
}

#[derive(Serialize)]
struct Snapshot {
    state: Option<State>,
    matched: Option<usize>,
}

impl Entry {
    pub fn with(mut self, name: &'static str, value: impl Serialize) -> Entry {
        self.members.set(name, value);
        self
    }

    pub fn with_all(mut self, members: &Members) -> Entry {
        self.members.extend(members);
        self
    }

    /// Call this before the write is saved, so that `before` is how the decision found it.
    pub fn about(mut self, case: &Case) -> Entry {
        let Case { write, contract, .. } = case;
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
            .with("before", Snapshot { state: case.stored_state(), matched: matched_before })
            .with("after", Snapshot { state: Some(write.state()), matched: write.observed })
            .with("evidence", write.evidence().map(|evidence| Evidence { note: None, ..evidence }))
    }

    pub fn log(self, store: &mut Store) {
        store.log(self.members.text());
    }
}

impl Turn<'_> {
    pub fn audit(&self, decision: &str, origin: Option<&Origin>) -> Entry {
        let entry = Entry { members: Members::with_room(24, 1024), now: self.now }
            .with("v", FORMAT_VERSION)
            .with("at", self.now)
            .with("decision", decision)
            .with("ticket", self.ticket_id)
            .with("policy", self.guard.policy.digest())
            .with("actor", origin.and_then(|origin| origin.actor.as_ref()))
            .with("deadline", origin.and_then(|origin| origin.deadline));
        match origin {
            Some(origin) => entry.with("scope", &origin.scope).with("call_id", &origin.call_id),
            None => entry,
        }
    }

    pub fn log_decision(&mut self, visit: &mut Visit) {
        let decision = match &visit.ticket.phase {
            Phase::Sending { .. } => {
                visit.note("license", visit.own_attempt().map(|own| own.license));
                "send".to_owned()
            }
            Phase::Reading { .. } => "read-back".to_owned(),
            Phase::Replied(reply) => reply.code.to_string(),
            _ => "wait".to_owned(),
        };
        let mut entry = self.audit(&decision, Some(&visit.ticket.origin)).about(&visit.case);
        if decision != "send"
            && !visit.case.is_stored()
            && visit.case.write.approval.is_none()
            && matches!(visit.ticket.phase, Phase::Replied(_))
        {
            entry = entry.with("write", Value::Null);
        }
        entry.with_all(&std::mem::take(&mut visit.notes)).log(&mut self.store);
    }

    /// What the first line about a call adds: enough to run the call against another policy.
    pub fn arrival_notes(&self, arrival: &Arrival, met: &Case) -> Members {
        let Arrival { incoming, contract, identities, .. } = arrival;
        let (context, runs_tools) = (&incoming.context, self.guard.options.runs_tools);
        let place = met.write.key.place.as_ref();
        let key_arg = match place {
            Some(place @ KeyPlace::Arg(path)) if key::arrives(incoming, place, runs_tools) => Some(path),
            _ => None,
        };
        let known_context = Members::default()
            .with_if_set("tenant", incoming.tenant())
            .with_if_set("kin", &context.kin)
            .with_if_set("continues", &context.continues)
            .with_if_set("deadline", context.deadline)
            .with_if_set("drops", &context.drops)
            .with_if_set("prompts", context.prompts);
        let known_context = match (place, &arrival.callers_key) {
            (Some(KeyPlace::Header(name)), Some(key)) => known_context.with("headers", json!({ name: key })),
            (Some(KeyPlace::Meta(name)), Some(key)) => known_context.with("meta", json!({ name: key })),
            _ => known_context,
        };
        let call = Members::with_room(12, 512)
            .with("args", self.logged_args(arrival))
            .with("args_cut", incoming.call.args.len() > WHOLE_ARGS_BYTES)
            .with("class", contract.class)
            .with("read_only_hint", incoming.hint("readOnlyHint"))
            .with("idempotent_hint", incoming.hint("idempotentHint"))
            .with("pack", &context.pack)
            .with("identity", identities.own.whole.get(..8))
            .with_if_set("key_arg", key_arg)
            .with_if_set("context_read", self.context_to_keep(incoming, contract).is_some())
            .with_if_set("watched", !runs_tools);
        let call = if known_context.is_empty() { call } else { call.with_object("context", &known_context) };
        self.unfinished_note(met).with_object("call", &call)
    }

    /// A delivery leaves no line, so the log names the other calls that a write is still waiting to hear of.
    pub fn unfinished_note(&self, met: &Case) -> Members {
        let others = met.write.callers.iter().filter(|caller| !caller.has_left() && caller.ticket != self.ticket_id);
        Members::with_room(8, 768).with_if_set("unfinished", others.map(|caller| &caller.ticket).collect::<Vec<_>>())
    }

    fn logged_args<'a>(&self, arrival: &'a Arrival) -> &'a Value {
        let is_cut = arrival.incoming.call.args.len() > WHOLE_ARGS_BYTES;
        arrival.logged_args.get_or_init(|| self.shown_args(&arrival.args, &arrival.contract, is_cut))
    }

    pub fn shown_args(&self, args: &Value, contract: &Contract, shorten: bool) -> Value {
        let in_items = |path: &String| match (item_path(path), &contract.items) {
            (Some(below), Some(items)) => format!("{items}.{below}").trim_end_matches('.').to_owned(),
            _ => path.clone(),
        };
        let paths: Vec<_> = contract.redact.iter().map(in_items).collect();
        let mut copier = Copier { policy: &self.guard.policy, values_left: shorten.then_some(SHORT_VALUES) };
        copier.copy(args, &paths.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// Worked out from the redacted arguments, so that no selector can bring a secret back.
    pub fn shown_target(&self, arrival: &Arrival) -> String {
        let subject = Subject { args: self.logged_args(arrival), ..arrival.subject() };
        let target = subject.target(&arrival.contract);
        // Of a call that is all prose, such as one SQL statement, a person could not tell one write from the next.
        let is_empty = target.as_object().is_some_and(serde_json::Map::is_empty);
        let target = json::text(if is_empty { subject.args } else { &target });
        if target.len() <= TARGET_BYTES { target } else { format!("{}…", json::clip(&target, TARGET_BYTES)) }
    }
}

/// What outcome rules can read of an answer besides its text, which stays in the ledger.
pub fn answer_notes(outcome: &Outcome) -> Members {
    let is_word = |text: &str| text.len() <= WORD_BYTES && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let add = |notes: Members, name| {
        let text = (outcome.kind == OutcomeKind::Raised).then(|| json::member(&outcome.value, name)).flatten();
        let value = text.and_then(|text| json::parse(text, 1).ok());
        notes.with_if_set(name, value.filter(|value| value.is_number() || value.as_str().is_some_and(is_word)))
    };
    let notes = ["type", "code", "status"].into_iter().fold(Members::with_room(8, 64), add);
    notes.with_if_set("error", result::is_error(outcome)).with_if_set("lossy", outcome.lossy)
}

struct Copier<'a> {
    policy: &'a Policy,
    values_left: Option<usize>,
}

impl Copier<'_> {
    fn has_room(&mut self) -> bool {
        let has_room = self.values_left != Some(0);
        self.values_left = self.values_left.map(|left| left.saturating_sub(1));
        has_room
    }

    /// A path that meets a list goes on in each element.
    fn copy(&mut self, value: &Value, redact: &[&str]) -> Value {
        match value {
            Value::String(text) if self.values_left.is_some() && text.len() > SHORT_TEXT_BYTES => {
                format!("{}…", json::clip(text, SHORT_TEXT_BYTES)).into()
            }
            Value::Array(elements) => {
                let copy = |(index, element): (usize, _)| {
                    self.has_room().then(|| self.member(&index.to_string(), element, redact, redact))
                };
                elements.iter().enumerate().map_while(copy).collect()
            }
            Value::Object(members) => {
                let copy = |(name, member): (&String, _)| {
                    self.has_room().then(|| (name.clone(), self.member(name, member, redact, &[])))
                };
                Value::Object(members.iter().map_while(copy).collect())
            }
            _ => value.clone(),
        }
    }

    fn member(&mut self, name: &str, value: &Value, redact: &[&str], inherited: &[&str]) -> Value {
        if redact.contains(&name) || self.policy.is_secret(name) {
            return REDACTED.into();
        }
        self.copy(value, &[json::paths_below(redact, name).as_slice(), inherited].concat())
    }
}
