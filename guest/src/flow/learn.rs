//! Learns which read shows a tool's writes, and gives later writes what was learned.
//!
//! A round of reads is a command of its own, which the host runs after the write's reply has been delivered. So
//! learning never delays a reply.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::base::wit::{Outcome, OutcomeKind, Step};
use crate::call::raw::RawCall;
use crate::call::result::{self, Response};
use crate::call::sighting::{self, Sample};
use crate::expr::Vars;
use crate::flow::run;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{contracts, fingerprints, lessons, log, results, tickets, writes};
use crate::policy::DEFAULT_PRESUME_LOST_AFTER_MS;
use crate::record::contract::{Contract, ReadBack};
use crate::record::lesson::{CandidateRead, Learnable, Lesson, Offer, Round};
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, StoredReply};
use crate::record::ticket::{Phase, Ticket};
use crate::report::step;
use crate::rules::resend::LONGEST_SEND_WINDOW_MS;

/// For each pass over the candidates: how long after the round began it starts, and how many it reads. The later ones
/// are for reads that lag.
const PASSES: [(u64, usize); 5] = [(0, 3), (2000, 2), (6000, 2), (25_000, 1), (180_000, 1)];

/// A read that shows the write only from this pass on lags too much to presume anything from.
const FIRST_LATE_PASS: usize = 3;

/// No other host begins a round for this long. If this one's host ends first, the next write then begins one.
const ROUND_MS: u64 = 200_000;

/// The pause after a round in which no read fitted. Each later one is four times as long, up to `RELEARN_AFTER_MS`.
const FIRST_BACKOFF_MS: u64 = 10 * 60 * 1000;

/// A lesson is checked again after this long, since a service can change without changing its tools.
const RELEARN_AFTER_MS: u64 = 7 * 24 * 60 * 60 * 1000;

/// What learning adds to a call.
#[derive(Default)]
pub struct Learned {
    pub learnable: Option<Learnable>,
    /// A round of reads may begin if the call succeeds.
    pub may_teach: bool,
}

/// Gives the call's contract, with the read-back that has been learned for its tool.
pub fn contract_for(tx: &mut Tx, raw: &RawCall, contract: Rc<Contract>) -> Result<(Rc<Contract>, Learned), Fault> {
    let is_on = tx.options.runs_tools && !tx.options.shadow && tx.policy.allows_offers() && contract.can_learn();
    let offer = raw.offer().filter(|_| is_on);
    let Some((offer, likeliest)) = offer.and_then(|offer| Some((offer, offer.candidates.first()?))) else {
        return Ok((contract, Learned::default()));
    };
    let name = lessons::name(raw.subject(&Value::Null), offer);
    let lesson = lessons::find(tx, &name)?.unwrap_or_default();
    let learnable = Some(Learnable { lesson: name, likeliest_read: likeliest.tool.clone() });
    let learned = Learned { learnable, may_teach: tx.now >= lesson.not_before };
    Ok((lesson.read_back.map_or(contract.clone(), |read_back| with(tx, &contract, read_back)), learned))
}

fn with(tx: &Tx, contract: &Contract, read_back: ReadBack) -> Rc<Contract> {
    tx.contracts.shared(Contract { read_back: Some(read_back), ..contract.clone() })
}

/// Gives a write in doubt the lesson that was learned after it was sent, as when it closely followed the first one.
pub fn catch_up(tx: &mut Tx, loaded: &mut LoadedWrite) -> Result<(), Fault> {
    let can_learn = loaded.contract.can_learn() && loaded.is_stored() && tx.policy.allows_offers();
    let Some(name) = loaded.write.learnable.as_ref().filter(|_| can_learn).map(|it| it.lesson.clone()) else {
        return Ok(());
    };
    let Some(read_back) = lessons::find(tx, &name)?.and_then(|lesson| lesson.read_back) else { return Ok(()) };
    loaded.contract = with(tx, &loaded.contract, read_back);
    loaded.write.contract_digest = tx.contracts.digest_of(&loaded.contract);
    contracts::keep(tx, &loaded.write.server, &loaded.write.tool, &loaded.contract)?;
    fingerprints::add(tx, loaded)
}

/// Begins a round of reads for a write that has succeeded. With `is_forced`, a person has asked for it.
pub fn begin(tx: &mut Tx, loaded: &LoadedWrite, offer: Offer, is_forced: bool) -> Result<Step, Fault> {
    let LoadedWrite { write, contract, .. } = loaded;
    let name = lessons::name(write.subject(&Value::Null), &offer);
    let is_its_offer = write.learnable.as_ref().is_some_and(|learnable| learnable.lesson == name);
    if !is_its_offer || write.success().is_none() || !tx.policy.allows_offers() {
        let reason = format!("write {} did not succeed under this offer, so nothing can be learned from it", write.id);
        return run::answer(tx, StoredReply::refusal(Code::Refused, reason));
    }
    let lesson = lessons::find(tx, &name)?.unwrap_or_default();
    if tx.now < lesson.not_before && !is_forced {
        return run::answer(tx, report(&lesson));
    }
    let (server, tool, rounds) = (write.server.clone(), write.tool.clone(), lesson.rounds.saturating_add(1));
    let not_before = tx.now.saturating_add(ROUND_MS);
    lessons::save(tx, &name, &Lesson { server, tool, adds: contract.adds, rounds, not_before, ..lesson });
    let (write, unread) = (write.id.clone(), (0..offer.candidates.len().min(PASSES[0].1)).collect());
    let round =
        Round { write, offer, is_hurried: is_forced, pass: 0, unread, lagging: Vec::new(), answered: 0, reading: None };
    go_on(tx, Ticket { at: tx.now, ..Ticket::default() }, round, None)
}

/// Takes the round as far as one hook can. `response` is the answer to its read.
pub fn go_on(tx: &mut Tx, mut ticket: Ticket, mut round: Round, response: Option<Response>) -> Result<Step, Fault> {
    ticket.phase = match writes::find(tx, &round.write)? {
        Some(mut loaded) => next_phase(tx, &mut ticket, &mut round, &mut loaded, response)?,
        None => Phase::Replied(Box::new(report(&Lesson::default()))),
    };
    ticket.round = Some(Box::new(round));
    tickets::save(tx, &ticket);
    step::of_ticket(tx, &ticket, None)
}

fn next_phase(
    tx: &mut Tx,
    ticket: &mut Ticket,
    round: &mut Round,
    loaded: &mut LoadedWrite,
    response: Option<Response>,
) -> Result<Phase, Fault> {
    if let (Some((place, _)), Some(Response::Answer(outcome))) = (round.reading.take(), response) {
        let read = round.offer.candidates.get(place).filter(|_| outcome.kind != OutcomeKind::NotSent);
        if let Some(read_back) = read.map_or(Ok(None), |read| sight(tx, round, read, loaded, outcome))? {
            return end(tx, loaded, Some(read_back));
        }
        // A read for one record fails while that record lags, so one that failed is tried again after the others.
        let rank = if result::is_error(outcome) { round.lagging.len() } else { round.answered };
        round.answered += usize::from(!result::is_error(outcome));
        round.lagging.insert(rank.min(round.lagging.len()), place);
    }
    let args = writes::args(tx, loaded)?;
    loop {
        let Some((after_ms, _)) = PASSES.get(round.pass) else { return end(tx, loaded, None) };
        let starts_at = ticket.at.saturating_add(*after_ms);
        if round.unread.is_empty() {
            round.pass += 1;
            let is_wanted = !(round.is_hurried && round.pass > FIRST_LATE_PASS);
            let count = PASSES.get(round.pass).filter(|_| is_wanted).map_or(0, |(_, count)| *count);
            (round.unread, round.answered) = (std::mem::take(&mut round.lagging).into_iter().take(count).collect(), 0);
        } else if tx.now < starts_at {
            return Ok(Phase::Waiting { until: starts_at });
        } else {
            let place = round.unread.remove(0);
            let read_args = |read: &CandidateRead| read.args.value(&Vars::default().json("args", &args)).ok();
            if let Some(read_args) = round.offer.candidates.get(place).and_then(read_args) {
                round.reading = Some((place, read_args.to_string()));
                let number = ticket.progress.requests;
                ticket.progress.requests += 1;
                return Ok(Phase::Sending {
                    number,
                    send_by: tx.now.saturating_add(LONGEST_SEND_WINDOW_MS),
                    ask: None,
                });
            }
        }
    }
}

fn sight(
    tx: &mut Tx,
    round: &Round,
    read: &CandidateRead,
    loaded: &mut LoadedWrite,
    outcome: &Outcome,
) -> Result<Option<ReadBack>, Fault> {
    let args = writes::args(tx, loaded)?;
    let LoadedWrite { write, contract, .. } = loaded;
    let Some(success) = write.success().filter(|_| !result::is_error(outcome) && !outcome.lossy) else {
        return Ok(None);
    };
    let (_, value) = results::named(tx, &write.content_name())?;
    let [write_result, read_result] = [&Outcome { kind: OutcomeKind::Returned, value, lossy: false }, outcome]
        .map(|outcome| result::view(outcome, &Value::Null, tx.policy.limits().depth));
    let presumed_ms = contract.presume_lost_after_ms.unwrap_or(0).max(DEFAULT_PRESUME_LOST_AFTER_MS);
    Ok(sighting::read_back(&Sample {
        args: &args,
        write_result: &write_result,
        read_result: &read_result,
        offer: &round.offer,
        read,
        sent_at: success.sent_at,
        answered_at: success.ended_at.unwrap_or(tx.now),
        clock_skew_ms: contract.clock_skew_ms,
        lands_within_ms: contract.in_flight_ms.unwrap_or(presumed_ms),
        adds: contract.adds,
        lags: round.pass >= FIRST_LATE_PASS,
    }))
}

/// Keeps what the round found. If it found nothing, an earlier lesson has stopped being true and goes too.
fn end(tx: &mut Tx, loaded: &LoadedWrite, read_back: Option<ReadBack>) -> Result<Phase, Fault> {
    let name = loaded.write.learnable.as_ref().map(|learnable| learnable.lesson.as_str()).unwrap_or_default();
    // A person may have had it forgotten meanwhile.
    let Some(mut lesson) = lessons::find(tx, name)? else {
        return Ok(Phase::Replied(Box::new(report(&Lesson::default()))));
    };
    lesson.rounds = if read_back.is_some() { 0 } else { lesson.rounds };
    let pause_ms = lesson.rounds.checked_sub(1).map_or(u64::MAX, |earlier| FIRST_BACKOFF_MS << (2 * earlier.min(8)));
    lesson.not_before = tx.now.saturating_add(pause_ms.min(RELEARN_AFTER_MS));
    (lesson.learned_at, lesson.read_back) = (read_back.is_some().then_some(tx.now), read_back);
    lessons::save(tx, name, &lesson);
    let read = lesson.read_back.as_ref().map(|read_back| read_back.tool.as_str());
    let entry = log::entry(tx, "learn", None).with("server", &lesson.server).with("tool", &lesson.tool);
    entry.with("learned", read).log(&mut tx.store);
    Ok(Phase::Replied(Box::new(report(&lesson))))
}

fn report(lesson: &Lesson) -> StoredReply {
    let read = lesson.read_back.as_ref().map(|read_back| &read_back.tool);
    StoredReply::done(json!({ "learned": read.is_some(), "read": read }))
}
