//! Lists and shows writes.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::members::Members;
use crate::base::{folded, json};
use crate::call::{page, redact, secrets};
use crate::command::choices;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::writes::Among;
use crate::ledger::{log, results, writes};
use crate::policy;
use crate::record::attempt::{Attempt, Evidence};
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, StoredReply};
use crate::record::scan::ReadPurpose;
use crate::record::ticket::CallOrigin;
use crate::record::write::State;
use crate::report::{guide, summary};

const USUAL_PAGE: u32 = 200;

const LARGEST_PAGE: u32 = 1000;

/// The pause between two peeks is a tenth of the write's age, within these bounds.
const PEEK_PAUSE_MS: (u64, u64) = (250, 5000);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    scope: Option<String>,
    open: Option<bool>,
    flagged: Option<bool>,
    tool: Option<String>,
    server: Option<String>,
    states: Option<Vec<State>>,
    older_than: Option<String>,
    newer_than: Option<String>,
    after: Option<String>,
    limit: Option<u32>,
}

/// A page may hold fewer writes than `limit` and still have a next.
pub fn list(tx: &mut Tx, listing: &Listing) -> Result<StoredReply, Fault> {
    let age = |name, text: &Option<String>| text.as_ref().map(|text| policy::duration_ms(name, text)).transpose();
    let ages = match (age("older_than", &listing.older_than), age("newer_than", &listing.newer_than)) {
        (Ok(least), Ok(most)) => least.unwrap_or(0)..=most.unwrap_or(u64::MAX),
        (Err((message, help)), _) | (_, Err((message, help))) => {
            return Ok(StoredReply::refusal(Code::Invalid, format!("{message}; {help}")));
        }
    };
    // A write that applied in part is shown as partial, and may be closed.
    let is_always_open = |state: &State| !state.is_settled() && *state != State::Partial;
    let open = listing.open == Some(true) || listing.states.as_ref().is_some_and(|it| it.iter().all(is_always_open));
    let among = match listing.flagged {
        Some(true) => Among::Flagged,
        _ if open => Among::Open,
        _ => Among::All,
    };
    let limit = listing.limit.unwrap_or(USUAL_PAGE).clamp(1, LARGEST_PAGE);
    let after = listing.after.as_deref().filter(|after| after.bytes().all(|byte| byte.is_ascii_graphic()));
    let rows = writes::page_of_ids(tx, listing.scope.as_deref(), among, after, limit)?;
    let mut listed = Vec::new();
    for (_, id) in &rows {
        let loaded = writes::load(tx, id)?;
        let LoadedWrite { write, contract, .. } = &loaded;
        let named = [(&listing.scope, &write.scope), (&listing.tool, &write.tool), (&listing.server, &write.server)];
        if named.iter().all(|(wanted, own)| wanted.as_ref().is_none_or(|wanted| wanted == *own))
            && listing.states.as_ref().is_none_or(|states| states.contains(&write.shown_state(contract, tx.now)))
            && ages.contains(&tx.now.saturating_sub(write.created_at))
            && (!open || loaded.needs_attention(tx.now))
        {
            listed.push(summary::for_people(tx, &loaded).text());
        }
    }
    let next = rows.last().filter(|_| rows.len() == limit as usize).map(|(name, _)| name);
    Ok(StoredReply::done_with(format!(r#"{{"next":{},"writes":[{}]}}"#, json::text(&next), listed.join(","))))
}

pub fn peek(tx: &Tx, loaded: &LoadedWrite) -> StoredReply {
    let pause_ms = (tx.now.saturating_sub(loaded.write.created_at) / 10).clamp(PEEK_PAUSE_MS.0, PEEK_PAUSE_MS.1);
    StoredReply::done_with(summary::for_people(tx, loaded).with("peek_at", tx.now.saturating_add(pause_ms)).text())
}

/// `revealed_to` is the person who has asked to see its secrets too.
pub fn show(tx: &mut Tx, mut loaded: LoadedWrite, revealed_to: Option<&str>) -> Result<StoredReply, Fault> {
    let args = writes::args(tx, &mut loaded)?;
    let guide = guide_to(tx, &mut loaded)?;
    let LoadedWrite { write, contract, .. } = &loaded;
    let (source, result) = results::named(tx, &write.content_name())?;
    let result = json::parse(&result, tx.policy.limits().depth).ok();
    let (args, result) = match revealed_to {
        Some(by) => {
            log::entry(tx, "reveal", None).about(&loaded).with("actor", by).log(&mut tx.store);
            (Value::clone(&args), result)
        }
        None => {
            // A result tends to repeat the arguments, so a contract that redacts any hides it too.
            let result = result.filter(|_| contract.redact.is_empty()).map(|it| redact::shown_value(tx.policy, &it));
            (redact::shown_args(tx.policy, &args, contract, false), result)
        }
    };
    let attempt = |(index, attempt): (usize, &Attempt)| {
        json!({
            "number": index + 1,
            "sent_at": attempt.sent_at,
            "ended_at": attempt.ended_at,
            "license": write.license_name(index),
            "keyed": attempt.key.is_some(),
            "items": attempt.items,
            "verdict": attempt.status,
            "answer": attempt.answer.as_deref().map(secrets::hide),
            "cleared": attempt.cleared.clone().map(Evidence::shown),
        })
    };
    let details = summary::for_people(tx, &loaded).with_object("guide", &guide).text();
    Ok(StoredReply::done_with(json::set(&details, "args", &folded::text(&args)).unwrap_or(details))
        .with("items.path", contract.items.clone().filter(|_| !write.items.is_empty()))
        .with("result", result)
        .with("result_origin", source.origin())
        .with("marker", write.is_marked().then(|| write.marker(None)))
        .with("contract", json!({ "class": contract.class, "source": contract.source, "release": contract.release }))
        .with("lands_by", write.lands_by(contract).filter(|_| write.is_in_doubt()))
        .with("history", write.attempts.iter().enumerate().map(attempt).collect::<Vec<_>>())
        .with("story", json!(write.story)))
}

fn guide_to(tx: &mut Tx, loaded: &mut LoadedWrite) -> Result<Members, Fault> {
    let sent = writes::sent(tx, loaded, &CallOrigin::default())?;
    let LoadedWrite { write, contract, .. } = &*loaded;
    // A read's arguments are made from the write's, under other names. So they are given only if those hide nothing.
    let hides_nothing = !write.is_erased() && redact::shown_args(tx.policy, &sent.args, contract, false) == sent.args;
    let scan = page::first(loaded, &sent, ReadPurpose::Recover, tx.now).filter(|_| hides_nothing);
    let read_args = scan.and_then(|scan| json::parse_checked(&scan.args).ok());
    let has_key = write.gated || write.under_key().iter().any(|attempt| attempt.key.is_some());
    let until = if write.is_in_doubt() { loaded.expected_lost_at() } else { write.applied.as_ref().map(|it| it.at) };
    let look = Members::default()
        .with("text", guide::where_to_look(loaded, has_key))
        .with("tool", contract.read_back.as_ref().map(|read_back| &read_back.tool))
        .with("args", read_args.map(|args| redact::shown_value(tx.policy, &args)))
        .with("marker", (write.is_marked() && write.items.is_empty()).then(|| write.marker(None)).as_ref())
        .with("key", has_key.then_some(if write.gated { &write.call_id } else { &write.key.value }))
        .with("from", write.attempts.first().map(|first| first.sent_at))
        .with("until", until);
    Ok(Members::default()
        .with("why", guide::why(loaded, tx.now))
        .with_object("look", &look)
        .with("read", guide::what_was_read(loaded, tx.now))
        .with("decisions", choices::of(loaded, tx.now)))
}
