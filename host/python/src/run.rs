//! One call under way. Python advances it, runs the requests that it gives, and closes it.

use onceguard::{PolledCall, PolledRequest, Silence};
use pyo3::prelude::*;

use crate::{OutcomeTuple, effect_name, kind_name, outcome_from};

#[pyclass(frozen, module = "onceguard._native")]
pub struct Run(pub PolledCall);

#[pymethods]
impl Run {
    fn advance(&self, py: Python<'_>) -> (Option<Answer>, Option<f64>) {
        py.detach(|| match self.0.advance() {
            Ok(answer) => (Some(Answer::of(&answer)), None),
            Err(time_left) => (None, time_left.map(|time| time.as_secs_f64())),
        })
    }

    fn take_request(&self) -> Option<Request> {
        self.0.take_request().map(Request)
    }

    fn deliver(&self, py: Python<'_>) {
        py.detach(|| self.0.deliver());
    }

    fn cancel(&self, py: Python<'_>) {
        py.detach(|| self.0.cancel());
    }
}

#[pyclass(frozen, module = "onceguard._native")]
pub struct Request(PolledRequest);

#[pymethods]
impl Request {
    #[getter]
    fn number(&self) -> u32 {
        self.0.dispatch.number
    }

    #[getter]
    fn for_agent(&self) -> bool {
        self.0.dispatch.for_agent
    }

    #[getter]
    fn passed(&self) -> bool {
        self.0.dispatch.passed
    }

    #[getter]
    fn server(&self) -> &str {
        &self.0.dispatch.server
    }

    #[getter]
    fn tool(&self) -> &str {
        &self.0.dispatch.tool
    }

    #[getter]
    fn args(&self) -> &str {
        &self.0.dispatch.args
    }

    #[getter]
    fn envelope(&self) -> &str {
        &self.0.dispatch.envelope
    }

    fn too_late(&self) -> Option<String> {
        self.0.dispatch.too_late().map(|outcome| outcome.value)
    }

    fn witness(&self, command: String) {
        self.0.witness(command);
    }

    fn record_witnessed(&self, py: Python<'_>) {
        // If the ledger is still failing when the request ends, the call's answer says so.
        let _ = py.detach(|| self.0.record_witnessed());
    }

    fn report(&self, py: Python<'_>, outcome: OutcomeTuple) -> PyResult<()> {
        let outcome = outcome_from(outcome)?;
        py.detach(|| self.0.end(Ok(outcome)));
        Ok(())
    }

    fn report_silence(&self, py: Python<'_>, reason: &str) {
        py.detach(|| self.0.end(Err(Silence::new(reason))));
    }
}

#[pyclass(frozen, get_all, module = "onceguard._native")]
pub struct Answer {
    effect: &'static str,
    code: String,
    kind: Option<&'static str>,
    request: Option<u32>,
    /// Python has its own copy of any other value.
    recorded: Option<String>,
    is_error: bool,
    is_delivered_early: bool,
    notice: Option<String>,
    details: String,
    failure: Option<String>,
    learn_command: Option<String>,
}

impl Answer {
    fn of(answer: &onceguard::Answer) -> Self {
        Self {
            effect: effect_name(answer.effect),
            code: answer.code.clone(),
            kind: answer.outcome.as_ref().map(|outcome| kind_name(outcome.kind)),
            request: answer.request,
            recorded: answer.outcome.as_ref().filter(|_| answer.recorded).map(|outcome| outcome.value.clone()),
            is_error: answer.is_error(),
            is_delivered_early: answer.is_delivered_early(),
            notice: answer.notice.clone(),
            details: answer.details.clone(),
            failure: answer.failure.as_ref().map(ToString::to_string),
            learn_command: answer.learn_command().map(str::to_owned),
        }
    }
}
