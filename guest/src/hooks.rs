//! The hooks: each finds its ticket, takes in what the host has to say, and lets the call proceed.

use crate::base::wit::{Call, Step};
use crate::call::raw::RawCall;
use crate::call::result::Response;
use crate::command::agent_tool;
use crate::flow::defer::Deferral;
use crate::flow::{answer, background, begin, defer, gate, learn, meet, observe, read_back, run};
use crate::ledger::store::Fault;
use crate::ledger::tickets;
use crate::ledger::tx::Tx;
use crate::record::contract::Class;
use crate::record::ticket::Phase;
use crate::report::step;

pub fn before_call(tx: &mut Tx, call: &Call) -> Result<Step, Fault> {
    if let Some(options) = &tx.options.gate {
        return gate::before_call(tx, options, call);
    }
    let raw = match RawCall::new(call, tx.policy.limits()) {
        Ok(raw) => raw,
        Err(reason) => return Ok(step::invalid(tx, &reason)),
    };
    if tx.options.agent_tool.as_ref() == Some(&call.tool) {
        return run::once(tx, |tx| agent_tool::serve(tx, &raw));
    }
    let contract = raw.contract(tx.policy);
    if contract.class == Class::Read
        && let Some(denial) = meet::deny_read(tx, &raw)?
    {
        return Ok(denial);
    }
    if !tx.options.runs_tools
        && let Some(observation) = observe::awaited_read(tx, &raw)?
    {
        return Ok(observation);
    }
    match contract.class {
        Class::Read => Ok(Step::Pass),
        // A host that runs tools repeats a ticket only to repeat the hook. For any other host the ticket comes from the
        // harness, so a second arrival under it is a replay of the call.
        _ if tx.options.runs_tools => run::once(tx, |tx| meet::write_call(tx, &raw, contract, &Deferral::default())),
        _ => meet::write_call(tx, &raw, contract, &Deferral::default()),
    }
}

/// Serves both `after-result` and `on-timeout`. `number` says which of the ticket's requests the response is to.
pub fn on_result(tx: &mut Tx, number: u32, response: Response) -> Result<Step, Fault> {
    let Some(mut ticket) = tickets::own(tx)? else { return Ok(step::late()) };
    let signature = Some(response.signature(number));
    // The host is repeating a hook that was committed, so it gets the same step again.
    if ticket.last_heard == signature {
        return step::of_ticket(tx, &ticket, None);
    }
    match ticket.phase.clone() {
        Phase::Sending { number: out, .. }
            if out == number
                && let Some(round) = ticket.round.take() =>
        {
            ticket.last_heard = signature;
            learn::go_on(tx, ticket, *round, Some(response))
        }
        Phase::Sending { number: out, send_by, ask } if out == number => {
            ticket.last_heard = signature;
            let mut call = begin::of_ticket(tx, ticket)?;
            // A send that missed `send_by` is tried again. But if the user was asked, "not sent" means that they
            // declined.
            let is_overdue = ask.is_none() && tx.now > send_by;
            answer::to_own_attempt(tx, &mut call, response, is_overdue)?;
            run::proceed(tx, call)
        }
        Phase::Reading { number: out, scan, .. } if out == number => {
            ticket.last_heard = signature;
            let mut call = begin::of_ticket(tx, ticket)?;
            if scan.is_background {
                return background::on_page(tx, call, *scan, response);
            }
            match read_back::on_page(tx, &mut call, *scan, response)? {
                Some(next_page) => run::conclude(tx, call, next_page),
                None => run::proceed(tx, call),
            }
        }
        Phase::Observing { read, asked_at } => {
            let reply = observe::on_result(tx, &read, asked_at, response)?;
            (ticket.phase, ticket.last_heard) = (Phase::Replied(Box::new(reply)), signature);
            tickets::save(tx, &ticket);
            step::of_ticket(tx, &ticket, None)
        }
        _ => {
            answer::late(tx, &ticket, number, response)?;
            Ok(step::late())
        }
    }
}

/// Goes on after a wait.
pub fn resume(tx: &mut Tx) -> Result<Step, Fault> {
    match tickets::own(tx)? {
        Some(mut ticket) if matches!(ticket.phase, Phase::Waiting { .. }) => {
            if let Some(round) = ticket.round.take() {
                return learn::go_on(tx, ticket, *round, None);
            }
            if let Some(deferred) = ticket.deferred.take_if(|deferred| deferred.is_due) {
                return defer::take_in_again(tx, ticket, *deferred);
            }
            let call = begin::of_ticket(tx, ticket)?;
            run::proceed(tx, call)
        }
        Some(ticket) => step::of_ticket(tx, &ticket, None),
        None => Ok(step::late()),
    }
}
