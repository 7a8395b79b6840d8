//! The guard's exports, and the conversions that keep generated types out of the public API.

use wasmtime::Store;

use super::imports::State;
use crate::{Body, Call, Effect, Outcome, OutcomeKind, Reply, Request, Step};

mod generated {
    wasmtime::component::bindgen!({ path: "../../wit", world: "guard" });
}

pub(super) use generated::onceguard::guard::types as wit;
pub(super) use generated::{Guard as Exports, GuardPre as Linked};

/// One export and its arguments, which can be run again.
pub(crate) enum Hook {
    BeforeCall(wit::Call),
    AfterResult(u32, wit::Outcome),
    OnTimeout(u32, String),
    Resume,
    /// Gives [`Step::Pass`], for want of a step.
    Finish(bool),
    Run(String),
}

impl Hook {
    pub(crate) fn before_call(ticket: &str, call: Call) -> Self {
        let Call { scope, id, server, tool, args, context } = call;
        let id = if id.is_empty() { ticket.to_owned() } else { id };
        Self::BeforeCall(wit::Call { scope, id, server, tool, args, context })
    }

    pub(crate) fn after_result(number: u32, outcome: Outcome) -> Self {
        let kind = match outcome.kind {
            OutcomeKind::Returned => wit::OutcomeKind::Returned,
            OutcomeKind::Raised => wit::OutcomeKind::Raised,
            OutcomeKind::NotSent => wit::OutcomeKind::NotSent,
            OutcomeKind::Suspended => wit::OutcomeKind::Suspended,
            OutcomeKind::Accepted => wit::OutcomeKind::Accepted,
        };
        Self::AfterResult(number, wit::Outcome { kind, value: outcome.value, lossy: outcome.lossy })
    }

    pub(crate) fn input_bytes(&self) -> usize {
        match self {
            Self::BeforeCall(call) => call.args.len() + call.context.len(),
            Self::AfterResult(_, outcome) => outcome.value.len(),
            Self::Run(command) => command.len(),
            Self::OnTimeout(..) | Self::Resume | Self::Finish(_) => 0,
        }
    }

    pub(super) fn call(
        &self,
        exports: &Exports,
        store: &mut Store<State>,
        ticket: &str,
        now: u64,
    ) -> wasmtime::Result<Step> {
        let (hooks, ticket) = (exports.onceguard_guard_hooks(), &ticket.to_owned());
        let step = match self {
            Self::BeforeCall(call) => hooks.call_before_call(store, ticket, call, now)?,
            Self::AfterResult(number, outcome) => hooks.call_after_result(store, ticket, *number, outcome, now)?,
            Self::OnTimeout(number, reason) => hooks.call_on_timeout(store, ticket, *number, reason, now)?,
            Self::Resume => hooks.call_resume(store, ticket, now)?,
            Self::Run(command) => exports.onceguard_guard_review().call_run(store, ticket, command, now)?,
            Self::Finish(delivered) => return hooks.call_finish(store, ticket, *delivered, now).map(|()| Step::Pass),
        };
        Ok(match step {
            wit::Step::Pass if matches!(self, Self::BeforeCall(_)) => Step::Pass,
            wit::Step::Pass => wasmtime::bail!("only `before-call` may answer `pass`"),
            wit::Step::Send(request) => Step::Send(lift_request(request)),
            wit::Step::Wait(until) => Step::Wait(until),
            wit::Step::Reply(reply) => Step::Reply(lift_reply(reply)),
        })
    }
}

fn lift_request(request: wit::Request) -> Request {
    let wit::Request { number, for_agent, server, tool, args, envelope, send_by, timeout_ms } = request;
    Request { number, for_agent, server, tool, args, envelope, send_by, timeout_ms }
}

fn lift_reply(reply: wit::Reply) -> Reply {
    let effect = match reply.effect {
        wit::Effect::Applied => Effect::Applied,
        wit::Effect::NotApplied => Effect::NotApplied,
        wit::Effect::Unknown => Effect::Unknown,
    };
    let body = match reply.body {
        wit::Body::AsReturned => Body::AsReturned,
        wit::Body::Recorded(outcome) => Body::Recorded(lift_outcome(outcome)),
        wit::Body::None => Body::None,
    };
    Reply { effect, code: reply.code, body, notice: reply.notice, details: reply.details }
}

fn lift_outcome(outcome: wit::Outcome) -> Outcome {
    let kind = match outcome.kind {
        wit::OutcomeKind::Returned => OutcomeKind::Returned,
        wit::OutcomeKind::Raised => OutcomeKind::Raised,
        wit::OutcomeKind::NotSent => OutcomeKind::NotSent,
        wit::OutcomeKind::Suspended => OutcomeKind::Suspended,
        wit::OutcomeKind::Accepted => OutcomeKind::Accepted,
    };
    Outcome { kind, value: outcome.value, lossy: outcome.lossy }
}
