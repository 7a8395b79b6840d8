//! What the proxy tells its operator: events through `tracing`, and their counts. No event holds a call's arguments,
//! its result or its context.

use std::fmt::Display;

use onceguard::{Answer, Call, Error, Guard, Tools};
use tracing::Level;

use crate::Proxy;
use crate::wire::json::Object;

/// A peer chooses a tool's name and the words of its errors, and so their length.
const MAX_TEXT_BYTES: usize = 2048;

/// Warns the operator.
pub fn log(message: impl Display) {
    tracing::warn!("{}", clip(&message.to_string()));
}

fn clip(text: &str) -> &str {
    text.split_at(text.floor_char_boundary(MAX_TEXT_BYTES)).0
}

impl Proxy {
    /// `Guard::call`, with its decision counted and logged.
    pub(crate) async fn call(&self, guard: &Guard, call: Call, tools: &impl Tools) -> Answer {
        let names = tracing::enabled!(Level::DEBUG).then(|| [&call.tool, &call.scope].map(|it| clip(it).to_owned()));
        let mut decision = Decision { proxy: self, names, is_reported: false };
        let answer = guard.call(call, tools).await;
        answer.failure.iter().for_each(log);
        decision.report(&answer.code, &answer.details);
        answer
    }

    /// For what could not be recorded once a call had its answer.
    pub(crate) fn failed(&self, what: &str, error: &Error) {
        if matches!(error, Error::Ledger(_)) {
            self.metrics.ledger_errors.inc();
        }
        log(format_args!("{what}: {error}"));
    }
}

/// Reports its call as cancelled if it is dropped before the guard has answered.
struct Decision<'a> {
    proxy: &'a Proxy,
    /// The tool and the scope, if decisions are logged.
    names: Option<[String; 2]>,
    is_reported: bool,
}

impl Decision<'_> {
    fn report(&mut self, code: &str, details: &str) {
        self.is_reported = true;
        self.proxy.metrics.calls.count(code);
        if code == "ledger-error" {
            self.proxy.metrics.ledger_errors.inc();
        }
        if let Some([tool, scope]) = self.names.as_ref().filter(|_| code != "pass") {
            let details = Object::of(Some(details));
            let (write, state) = (details.string("write"), details.string("state"));
            tracing::debug!(code, write, state, tool, scope, server = self.proxy.options.server, "decided");
        }
    }
}

impl Drop for Decision<'_> {
    fn drop(&mut self) {
        if !self.is_reported {
            self.report("cancelled", "{}");
        }
    }
}
