//! What is sent for a write: its first call's arguments, with the key and the marker put in.

use serde_json::{Value, json};

use crate::base::order::Gather;
use crate::base::{folded, json};
use crate::call::identity::item_path;
use crate::call::key;
use crate::expr::{Expr, Vars};
use crate::record::attempt::Attempt;
use crate::record::contract::{Class, Contract, KeyPlace};
use crate::record::loaded::LoadedWrite;
use crate::record::ticket::CallOrigin;
use crate::record::wire::DOUBTFUL_STATUSES;
use crate::record::write::Write;

/// `items` picks the elements of a batch to send, if not all.
pub fn args(loaded: &LoadedWrite, first_args: &str, items: Option<&[usize]>) -> String {
    let LoadedWrite { write, contract, .. } = loaded;
    let marked = if write.is_marked() { mark(write, contract, first_args) } else { None };
    let mut args = marked.unwrap_or_else(|| first_args.to_owned());
    if let (Some(path), Some(items)) = (&contract.items, items) {
        let pick = |list: Option<&str>| {
            let elements = json::elements(list?)?;
            let picked = items.iter().map(|item| elements.get(*item).copied()).collect::<Option<Vec<_>>>()?;
            Some(format!("[{}]", picked.join(",")))
        };
        args = json::edit(&args, path, &pick).unwrap_or(args);
    }
    match &write.key.place {
        Some(KeyPlace::Arg(path)) if !write.key.from_caller => {
            json::set(&args, path, &json::text(&write.key.value)).unwrap_or(args)
        }
        _ => args,
    }
}

/// The JSON that tells the host what goes with a request besides its arguments. wit/guard.wit lists the members.
pub fn envelope(write: &Write, purpose: &str, ask: Option<&str>, watch: Option<Value>) -> String {
    let key = &write.key.value;
    let mut envelope: serde_json::Map<_, _> =
        [("key".into(), json!(key)), ("purpose".into(), json!(purpose))].into_iter().gather();
    let carried = write.key.place.as_ref().and_then(|place| key::carried(place, key));
    envelope.extend(carried.map(|(carrier, key)| (carrier.into(), key)));
    envelope.extend(ask.map(|ask| ("ask".into(), json!(ask))));
    envelope.extend(watch.map(|watch| ("watch".into(), watch)));
    json::text(&envelope)
}

/// The envelope's `watch`, for a host that sees the requests which the tool makes for this attempt.
pub fn watch(LoadedWrite { write, contract, .. }: &LoadedWrite, attempt: &Attempt) -> Value {
    let key_is_honoured =
        contract.key.as_ref().is_some_and(|key| key.ttl_ms.is_some() && (contract.atomic || key.resumes));
    let retries = match attempt.wire.offered_key {
        _ if contract.class == Class::Idempotent => "any",
        Some(_) if key_is_honoured => "keyed",
        // The key is among the arguments, which a client's retry repeats.
        None if key_is_honoured && attempt.key.is_some() => "any",
        _ => "none",
    };
    let key_request = write.under_key().iter().find_map(|earlier| earlier.wire.key_request.as_ref());
    match key_request {
        Some(key_request) => json!({ "retries": retries, "doubts": DOUBTFUL_STATUSES, "key_request": key_request }),
        None => json!({ "retries": retries, "doubts": DOUBTFUL_STATUSES }),
    }
}

pub fn marks_each_item(write: &Write, contract: &Contract) -> bool {
    !write.items.is_empty() && contract.marker.as_ref().is_some_and(|marker| item_path(&marker.arg).is_some())
}

/// The arguments with the marker appended. Gives nothing if the contract has no marker, or if the marker's argument is
/// something other than text.
pub fn mark(write: &Write, contract: &Contract, args: &str) -> Option<String> {
    let spec = contract.marker.as_ref()?;
    let append = |json: &str, path: &str, item: Option<usize>| {
        let text = spec.text.replace("{marker}", &write.marker(item));
        json::edit(json, path, &|old| match old {
            None | Some("null") => Some(json::text(text.trim_start())),
            Some(old) => Some([old.strip_suffix('"')?, json::text(&text).strip_prefix('"')?].concat()),
        })
    };
    match (&contract.items, item_path(&spec.arg)) {
        (Some(list), Some(path)) => json::edit(args, list, &|list| {
            let elements = json::elements(list?)?.into_iter().enumerate();
            let marked =
                elements.map(|(item, element)| append(element, path, Some(item))).collect::<Option<Vec<_>>>()?;
            Some(format!("[{}]", marked.join(",")))
        }),
        _ => append(args, &spec.arg, None),
    }
}

/// What a contract's expressions see of a write.
pub struct SentWrite {
    /// As sent, so that they compare equal with what the service stored.
    pub args: Value,
    context: Value,
    before: Value,
    server: String,
    tool: String,
    key: String,
    /// An unmarked write has none, so an expression that looks for it fails.
    marker: Option<String>,
    sent_at: u64,
    last_sent_at: u64,
    pub now: u64,
}

impl SentWrite {
    pub fn new(loaded: &LoadedWrite, first_args: &str, origin: &CallOrigin, now: u64) -> SentWrite {
        let LoadedWrite { write, contract, .. } = loaded;
        let before = write.baseline.as_ref().and_then(|baseline| json::parse_checked(baseline.first.as_ref()?).ok());
        let first_sent_at = write.attempts.first().map_or(now, |first| first.sent_at);
        SentWrite {
            args: folded::parse_checked(&args(loaded, first_args, None)).unwrap_or_default(),
            context: origin.context(),
            before: before.unwrap_or_default(),
            server: write.server.clone(),
            tool: write.tool.strip_prefix(&contract.prefix).unwrap_or(&write.tool).to_owned(),
            key: write.key.value.clone(),
            marker: write.is_marked().then(|| write.marker(None)),
            // Early by the skew, so that no time that the service stamped on this write is before it.
            sent_at: first_sent_at.saturating_sub(contract.clock_skew_ms),
            // Late by the skew. A host that cannot run tools learns only afterwards when the request left.
            last_sent_at: (write.attempts.last().map_or(now, |last| last.left_by.map_or(now, |_| last.left_at())))
                .saturating_add(contract.clock_skew_ms),
            now,
        }
    }

    pub fn vars(&self) -> Vars<'_> {
        let vars = Vars::default()
            .text("server", &self.server)
            .text("tool", &self.tool)
            .json("args", &self.args)
            .json("context", &self.context)
            .json("before", &self.before)
            .text("key", &self.key)
            .time("sent_at", self.sent_at)
            .time("last_sent_at", self.last_sent_at)
            .time("now", self.now);
        match &self.marker {
            Some(marker) => vars.text("marker", marker),
            None => vars,
        }
    }
}

/// Every expression of a contract that runs after the call has arrived.
pub fn expressions(contract: &Contract) -> impl Iterator<Item = &Expr> {
    let read_back = contract.read_back.iter().flat_map(|read| {
        let optional = [&read.args, &read.complete, &read.next, &read.returns, &read.made_at, &read.is_ours];
        optional.into_iter().flatten().chain([&read.matches])
    });
    contract.outcomes.iter().map(|rule| &rule.when).chain(read_back).chain(contract.undo.iter().map(|undo| &undo.args))
}

pub fn timeout_ms(duration_ms: u64) -> u32 {
    duration_ms.try_into().unwrap_or(u32::MAX)
}
