//! Turns where a ticket stands into the step that the host is given.

use crate::base::wit::{Body, Effect, Outcome, OutcomeKind, Reply, Request, Step};
use crate::call::outgoing::timeout_ms;
use crate::call::state::CallState;
use crate::call::{outgoing, page};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{results, writes};
use crate::record::attempt::AttemptStatus;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, ResultSource, StoredBody, StoredReply};
use crate::record::ticket::{Phase, Ticket};
use crate::report::notice;

/// The step that a ticket's phase stands for. A repeated hook gets it again from here.
pub fn of_ticket(tx: &mut Tx, ticket: &Ticket, loaded: Option<LoadedWrite>) -> Result<Step, Fault> {
    let load = |tx: &mut Tx| loaded.map_or_else(|| writes::load(tx, &ticket.write), Ok);
    Ok(match &ticket.phase {
        Phase::Sending { number, send_by, .. } if let Some(round) = &ticket.round => {
            let (place, args) = round.reading.clone().unwrap_or_default();
            let tool = round.offer.candidates.get(place).map(|read| read.tool.clone()).unwrap_or_default();
            let Some(LoadedWrite { write, .. }) = writes::find(tx, &round.write)? else { return Ok(late()) };
            Step::Send(page::own_read(write.server, tool, args, *number, *send_by))
        }
        Phase::Sending { number, send_by, ask } => {
            let mut call = CallState::new(load(tx)?, ticket.clone());
            Step::Send(write_request(tx, &mut call, *number, *send_by, ask.as_deref())?)
        }
        Phase::Reading { number, send_by, scan } => {
            let call = CallState::new(load(tx)?, ticket.clone());
            Step::Send(page::request(scan, &call.loaded, *number, *send_by))
        }
        Phase::Waiting { until } => Step::Wait(*until),
        Phase::Replied(stored) => Step::Reply(reply(tx, stored)?),
        Phase::Arrived | Phase::Observing { .. } | Phase::Finished { .. } => late(),
    })
}

fn write_request(
    tx: &mut Tx,
    call: &mut CallState,
    number: u32,
    send_by: u64,
    ask: Option<&str>,
) -> Result<Request, Fault> {
    let first_args = writes::args_text(tx, &mut call.loaded)?;
    let LoadedWrite { write, contract, .. } = &call.loaded;
    let earlier = call.ticket.progress.attempt.and_then(|own| write.attempts.get(own.checked_sub(1)?));
    let purpose = match earlier {
        _ if write.undoes.is_some() => "undo",
        Some(earlier) if earlier.status == AttemptStatus::Suspended => "continue",
        Some(_) => "resend",
        None => "write",
    };
    // In shadow a call goes as it came, and so do its tool's requests.
    let watched = call.own_attempt().filter(|_| call.ticket.origin.witnessed && !tx.options.shadow);
    let watch = watched.map(|attempt| outgoing::watch(&call.loaded, attempt));
    Ok(Request {
        number,
        for_agent: call.sends_for_agent(),
        server: write.server.clone(),
        tool: write.tool.clone(),
        args: outgoing::args(&call.loaded, &first_args, call.own_attempt().and_then(|own| own.items.as_deref())),
        envelope: outgoing::envelope(write, purpose, ask, watch),
        send_by,
        timeout_ms: contract.timeout_ms.map(timeout_ms),
    })
}

pub fn reply(tx: &mut Tx, stored: &StoredReply) -> Result<Reply, Fault> {
    let recorded = |kind, value| Body::Recorded(Outcome { kind, value, lossy: false });
    let body = match &stored.body {
        StoredBody::Nothing => Body::None,
        StoredBody::AsReturned => Body::AsReturned,
        StoredBody::Guard(value) => recorded(OutcomeKind::Returned, value.clone()),
        StoredBody::ResultOf(name) => match results::named(tx, name)? {
            (ResultSource::Missing, _) => Body::None,
            (ResultSource::Raised, value) => recorded(OutcomeKind::Raised, value),
            (ResultSource::Returned | ResultSource::ReadBack, value) => recorded(OutcomeKind::Returned, value),
        },
    };
    let (code, effect) = (stored.code, stored.state.effect());
    let mut shown = stored.clone();
    // So that a host need keep no list of codes to choose how it presents a notice.
    if stored.notice.is_some() && code != Code::Ok {
        let is_error = !matches!(code, Code::Replayed | Code::Joined | Code::Recovered);
        let in_doubt = effect == Effect::Unknown && !matches!(code, Code::Failed | Code::Pending | Code::Suspended);
        shown = shown.with("is_error", is_error).with("in_doubt", in_doubt);
    }
    Ok(Reply { effect, code: code.to_string(), body, notice: shown.notice, details: shown.details })
}

/// Refuses a call that the guard cannot take in. In shadow such a call passes.
pub fn invalid(tx: &Tx, reason: &str) -> Step {
    if tx.options.shadow { Step::Pass } else { refusal(Code::Invalid, notice::refusal::unsent(Code::Invalid, reason)) }
}

pub fn refusal(code: Code, notice: String) -> Step {
    let details = "{}".to_owned();
    Step::Reply(Reply {
        effect: Effect::NotApplied,
        code: code.to_string(),
        body: Body::None,
        notice: Some(notice),
        details,
    })
}

/// The step for a hook that its ticket is not waiting for, such as a result that comes after the reply.
pub fn late() -> Step {
    let details = "{}".to_owned();
    Step::Reply(Reply {
        effect: Effect::Unknown,
        code: Code::Late.to_string(),
        body: Body::None,
        notice: None,
        details,
    })
}
