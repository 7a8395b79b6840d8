//! A configured guard: whole calls for the package, and single hooks for the transcripts.

use std::collections::HashMap;
use std::path::PathBuf;

use onceguard::{Body, Builder, Call, Error, Polled, PolledCall, Step, Survey};
use pyo3::prelude::*;
use serde_json::json;

use crate::ledger::Ledger;
use crate::rehearsal::{Rehearsable, rehearse};
use crate::run::Run;
use crate::{OutcomeTuple, effect_name, failure, kind_name, outcome_from};

/// The members of the WIT's `call`, in its order.
type CallTuple = (String, String, String, String, String, String);

fn call_from((scope, id, server, tool, args, context): CallTuple) -> Call {
    Call { scope, id, server, tool, args, context }
}

#[derive(FromPyObject)]
enum Policy {
    File(PathBuf),
    Text(String, String),
}

#[pyclass(frozen, module = "onceguard._native")]
pub struct Guard(onceguard::Guard);

#[pymethods]
impl Guard {
    #[new]
    fn new(
        py: Python<'_>,
        ledger: &Ledger,
        policies: Vec<Policy>,
        component: Option<PathBuf>,
        trust: Vec<PathBuf>,
        options: String,
    ) -> PyResult<Self> {
        let builder = onceguard::Guard::builder(Rehearsable(ledger.0.clone())).runtime(Polled).options(options);
        let builder = policies.into_iter().fold(builder, |builder, policy| match policy {
            Policy::File(path) => builder.policy_file(path),
            Policy::Text(name, text) => builder.policy(name, text),
        });
        let builder = component.into_iter().fold(builder, Builder::component_file);
        let builder = trust.into_iter().fold(builder, Builder::trust_file);
        py.detach(|| builder.build()).map(Self).map_err(failure)
    }

    #[getter]
    fn tools(&self) -> Vec<String> {
        self.0.settings().tools.clone()
    }

    #[getter]
    fn fallback(&self) -> &str {
        &self.0.settings().fallback
    }

    #[getter]
    fn label_sources(&self) -> bool {
        self.0.settings().label_sources
    }

    #[staticmethod]
    fn read_document(py: Python<'_>, path: PathBuf) -> PyResult<(String, String)> {
        py.detach(|| onceguard::Document::read(path)).map(|document| (document.name, document.text)).map_err(failure)
    }

    fn now(&self, py: Python<'_>) -> u64 {
        py.detach(|| self.0.now())
    }

    fn call(&self, call: CallTuple) -> Run {
        Run(PolledCall::call(&self.0, call_from(call)))
    }

    fn review(&self, command: String) -> Run {
        Run(PolledCall::review(&self.0, command))
    }

    fn survey(
        &self,
        py: Python<'_>,
        tools: Vec<(String, String)>,
        learn: bool,
    ) -> PyResult<(HashMap<String, String>, Vec<String>)> {
        let (names, definitions): (Vec<_>, Vec<_>) = tools.into_iter().unzip();
        let offers = py.detach(|| self.0.survey(&Survey::new("", &definitions)?.learn(learn))).map_err(failure)?;
        let by_name = names.into_iter().filter_map(|name| offers.of(&name).map(|offer| (name, offer.to_owned())));
        Ok((by_name.collect(), offers.warnings.iter().map(ToString::to_string).collect()))
    }

    fn rehearse(&self, py: Python<'_>, call: CallTuple) -> PyResult<String> {
        step(py, || rehearse(|| self.0.before_call(&self.0.new_ticket(), &call_from(call), self.0.now())))
    }

    fn before_call(&self, py: Python<'_>, ticket: &str, call: CallTuple, now: u64) -> PyResult<String> {
        step(py, || self.0.before_call(ticket, &call_from(call), now))
    }

    fn after_result(
        &self,
        py: Python<'_>,
        ticket: &str,
        number: u32,
        outcome: OutcomeTuple,
        now: u64,
    ) -> PyResult<String> {
        let outcome = outcome_from(outcome)?;
        step(py, || self.0.after_result(ticket, number, &outcome, now))
    }

    fn on_timeout(&self, py: Python<'_>, ticket: &str, number: u32, reason: &str, now: u64) -> PyResult<String> {
        step(py, || self.0.on_timeout(ticket, number, reason, now))
    }

    fn resume(&self, py: Python<'_>, ticket: &str, now: u64) -> PyResult<String> {
        step(py, || self.0.resume(ticket, now))
    }

    fn finish(&self, py: Python<'_>, ticket: &str, delivered: bool, now: u64) -> PyResult<()> {
        py.detach(|| self.0.finish(ticket, delivered, now)).map_err(failure)
    }

    fn run(&self, py: Python<'_>, ticket: &str, command: &str, now: u64) -> PyResult<String> {
        step(py, || self.0.run(ticket, command, now))
    }
}

/// Runs a hook, and gives its step as JSON with the WIT's names. The guard's own JSON stays text inside it.
fn step(py: Python<'_>, hook: impl FnOnce() -> Result<Step, Error> + Send) -> PyResult<String> {
    let step = match py.detach(hook).map_err(failure)? {
        Step::Pass => json!({"step": "pass"}),
        Step::Wait(until) => json!({"step": "wait", "until": until}),
        Step::Send(request) => json!({
            "step": "send", "number": request.number, "for-agent": request.for_agent, "server": request.server,
            "tool": request.tool, "args": request.args, "envelope": request.envelope, "send-by": request.send_by,
            "timeout-ms": request.timeout_ms,
        }),
        Step::Reply(reply) => {
            let (body, value) = match reply.body {
                Body::AsReturned => ("as-returned", None),
                Body::Recorded(outcome) => (kind_name(outcome.kind), Some(outcome.value)),
                Body::None => ("none", None),
            };
            json!({
                "step": "reply", "effect": effect_name(reply.effect), "code": reply.code, "body": body,
                "value": value, "notice": reply.notice, "details": reply.details,
            })
        }
    };
    Ok(step.to_string())
}
