//! Recovery for a host that cannot run tools: the guard names the read to make, and takes the agent's own as evidence.

use serde_json::{Value, json};

use crate::base::wit::{Request, Step};
use crate::base::{digest, json};
use crate::call::page;
use crate::call::page::PageEnd;
use crate::call::raw::RawCall;
use crate::call::result::Response;
use crate::call::state::CallState;
use crate::flow::next::Next;
use crate::flow::read_back;
use crate::flow::read_back::MAX_READ_FAILURES;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{awaited_reads, log, tickets, writes};
use crate::record::attempt::License;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, StoredBody, StoredReply};
use crate::record::scan::{Awaiting, ReadPurpose, Scan};
use crate::record::ticket::{CallOrigin, Phase, Role, Ticket};
use crate::report::{audit, notice, reply};
use crate::rules::resend::LONGEST_SEND_WINDOW_MS;
use crate::rules::{resend, same_read};

fn read_name(scope: &str, server: &str, tool: &str, args: &Value) -> String {
    digest::id_in_scope(scope, &["read", server, tool, &digest::of_json(&same_read::essential_args(server, args))])
}

pub fn recover_through_agent(tx: &mut Tx, call: &mut CallState) -> Result<Next, Fault> {
    // The only request that this host can make is the call that it is being asked about.
    let can_send = call.ticket.progress.attempt.is_none() && call.ticket.role != Role::Reconcile;
    if let Some(license) = resend::license(tx, call, tx.now).filter(|_| can_send) {
        return Ok(Next::Send(license));
    }
    if let Some(read) = ask_for_read(tx, &mut call.loaded, &call.ticket.origin)? {
        let proof_at = call.loaded.absence_provable_after().filter(|at| *at >= tx.now);
        return Ok(reply::needs_read(tx, call, read, proof_at.map(|at| at.saturating_add(1))).into());
    }
    let CallState { loaded: LoadedWrite { write, contract, .. }, ticket, .. } = call;
    if can_send && ticket.origin.prompts && !write.may_still_land(contract, tx.now) {
        return Ok(Next::Send(License::Prompt));
    }
    Ok(reply::unknown(tx, call, None).into())
}

/// For a call that is held against a write in doubt: the read to make first, unless the agent has made it and cannot
/// yet learn more from another.
pub fn read_that_may_settle(tx: &mut Tx, loaded: &mut LoadedWrite, raw: &RawCall) -> Result<Option<Value>, Fault> {
    let is_unread = loaded.write.observed.is_none() && loaded.write.failed_reads == 0;
    let may_prove = loaded.absence_provable_after().is_some_and(|after| tx.now > after);
    if tx.options.runs_tools || !loaded.write.is_in_doubt() || !(is_unread || may_prove) {
        return Ok(None);
    }
    let origin = CallOrigin { context: audit::context_to_keep(tx, raw, &loaded.contract), ..raw.origin() };
    ask_for_read(tx, loaded, &origin)
}

/// Gives the read that the agent should make, unless there is none, or it has made it and another would show no more.
fn ask_for_read(tx: &mut Tx, loaded: &mut LoadedWrite, origin: &CallOrigin) -> Result<Option<Value>, Fault> {
    if loaded.write.attempts_read == loaded.write.attempts.len() {
        return Ok(None);
    }
    let sent = writes::sent(tx, loaded, origin)?;
    page::first(loaded, &sent, ReadPurpose::Recover, tx.now)
        .map(|scan| await_read(tx, loaded, origin, scan))
        .transpose()
}

/// Records that the write waits for this read, and gives the read as `{tool, args}`.
fn await_read(tx: &mut Tx, loaded: &LoadedWrite, origin: &CallOrigin, scan: Scan) -> Result<Value, Fault> {
    let request = page::request(&scan, loaded, 0, 0);
    let args = json::parse_checked(&request.args).unwrap_or_default();
    let name = read_name(&origin.scope, &request.server, &request.tool, &args);
    let mut waiting: Vec<Awaiting> = awaited_reads::writes(tx, &name)?;
    waiting.retain(|other| other.write != loaded.write.id);
    waiting.push(Awaiting { write: loaded.write.id.clone(), origin: origin.clone(), scan });
    awaited_reads::put(tx, &name, &waiting);
    Ok(json!({ "tool": request.tool, "args": args }))
}

/// If a write waits for this very call, sends it unchanged, so that the host reports its result.
pub fn awaited_read(tx: &mut Tx, raw: &RawCall) -> Result<Option<Step>, Fault> {
    let (call, Ok(args)) = (raw.call, raw.args()) else { return Ok(None) };
    let read = read_name(&call.scope, &call.server, &call.tool, &args);
    // A fault is ignored here. A ledger that cannot be read must stop writes, but this call may be a read.
    if !awaited_reads::exists(tx, &read).unwrap_or(false) {
        return Ok(None);
    }
    tickets::save(tx, &Ticket { phase: Phase::Observing { read, asked_at: tx.now }, at: tx.now, ..Ticket::default() });
    Ok(Some(Step::Send(Request {
        number: 0,
        for_agent: true,
        server: call.server.clone(),
        tool: call.tool.clone(),
        args: call.args.clone(),
        envelope: json!({ "purpose": "read-back" }).to_string(),
        send_by: tx.now.saturating_add(LONGEST_SEND_WINDOW_MS),
        timeout_ms: None,
    })))
}

/// Takes the answer to the agent's read as evidence for each write that waited for it. The agent gets that answer
/// untouched, with a notice for each write that was in doubt.
pub fn on_result(tx: &mut Tx, read: &str, asked_at: u64, response: Response) -> Result<StoredReply, Fault> {
    let waiting: Vec<Awaiting> = awaited_reads::writes(tx, read)?;
    awaited_reads::put(tx, read, &[]);
    let mut notices = Vec::new();
    let mut reply = StoredReply::done(json!({}));
    for Awaiting { write, origin, mut scan } in waiting {
        let Some(mut loaded) = writes::find(tx, &write)?.filter(|loaded| loaded.write.is_in_doubt()) else { continue };
        if !scan.has_begun() {
            (scan.asked_at, scan.attempts) =
                (asked_at, loaded.write.attempts.iter().filter(|attempt| attempt.sent_at <= asked_at).count());
        }
        let this_page = json::parse_checked(&scan.args).unwrap_or_default();
        let end = read_back::take_page(tx, &mut loaded, &origin, &mut scan, response)?;
        let mut next = Value::Null;
        if end == PageEnd::More {
            next = await_read(tx, &loaded, &origin, scan)?;
            notices.push(notice::read::next_page(
                tx,
                &loaded.write,
                next.get("args").unwrap_or(&Value::Null),
                &this_page,
            ));
        } else {
            loaded.write.failed_reads = if end == PageEnd::Unanswered { loaded.write.failed_reads + 1 } else { 0 };
            let is_worth_another = (1..MAX_READ_FAILURES).contains(&loaded.write.failed_reads);
            if !is_worth_another && loaded.absence_provable_after().is_none_or(|after| scan.asked_at > after) {
                loaded.write.attempts_read = scan.attempts;
            }
            if loaded.write.is_in_doubt() {
                await_read(tx, &loaded, &origin, scan.restarted())?;
            }
            notices.push(notice::read::taken(tx, &loaded));
        }
        log::entry(tx, "observed", Some(&origin)).about(&loaded).log(&mut tx.store);
        writes::save(tx, &mut loaded)?;
        reply = StoredReply::about(&loaded, tx.now, Code::Ok, StoredBody::Nothing, None).with("read", next);
    }
    (reply.body, reply.notice) = (StoredBody::AsReturned, (!notices.is_empty()).then(|| notices.join(" ")));
    Ok(reply)
}
