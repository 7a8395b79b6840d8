//! Stands between the guard and the server. It lets the guard's first write through and no other, and keeps what passed.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use onceguard::{BoxFuture, Dispatch, Outcome, OutcomeKind, Silence, Tools};
use onceguard_mcp::Client;
use serde_json::Value;

/// A request with its answer, if it got one.
pub type Exchange = (Dispatch, Option<Outcome>);

#[derive(Default)]
pub struct Gate<'a> {
    /// With none, nothing is sent at all.
    client: Option<&'a Client>,
    /// The write leaves twice, the second time before the first is answered.
    overlaps: bool,
    write: RefCell<Option<Dispatch>>,
    passed: Arc<Mutex<Vec<Exchange>>>,
}

pub fn is_success(answer: &Option<Outcome>) -> bool {
    let is_error = |value: Value| value.get("isError") == Some(&Value::Bool(true));
    answer
        .as_ref()
        .is_some_and(|it| it.kind == OutcomeKind::Returned && !serde_json::from_str(&it.value).is_ok_and(is_error))
}

impl<'a> Gate<'a> {
    pub fn shut() -> Self {
        Self::default()
    }

    pub fn open(client: &'a Client, overlaps: bool) -> Self {
        Self { client: Some(client), overlaps, ..Self::default() }
    }

    pub fn write(&self) -> Option<Dispatch> {
        self.write.borrow().clone()
    }

    pub fn answers(&self) -> Vec<Option<Outcome>> {
        self.exchanges(true).into_iter().map(|(_, answer)| answer).collect()
    }

    pub fn reads(&self) -> Vec<Exchange> {
        self.exchanges(false)
    }

    fn exchanges(&self, for_agent: bool) -> Vec<Exchange> {
        let passed = self.passed.lock().unwrap_or_else(PoisonError::into_inner);
        passed.iter().filter(|(request, _)| request.for_agent == for_agent).cloned().collect()
    }
}

impl Tools for Gate<'_> {
    fn run(&self, request: Dispatch) -> impl Future<Output = Result<Outcome, Silence>> + Send + 'static {
        let is_first_write = request.for_agent && self.write.borrow().is_none();
        if is_first_write {
            self.write.replace(Some(request.clone()));
        }
        let Some(client) = self.client.filter(|_| is_first_write || !request.for_agent) else {
            return Box::pin(async { Ok(Outcome::not_sent("the probe did not send it")) }) as BoxFuture<_>;
        };
        let (first, passed) = (client.run(request.clone()), self.passed.clone());
        let second = (is_first_write && self.overlaps).then(|| client.run(request.clone()));
        Box::pin(async move {
            let (first, second) = tokio::join!(first, async { Some(second?.await) });
            let sent = |answer: &Result<Outcome, _>| {
                answer.as_ref().ok().filter(|it| it.kind != OutcomeKind::NotSent).cloned()
            };
            let exchanges = [&first].into_iter().chain(&second).map(|answer| (request.clone(), sent(answer)));
            passed.lock().unwrap_or_else(PoisonError::into_inner).extend(exchanges);
            // A service may refuse either of two requests that overlap. The guard hears the one that it took.
            second.filter(|second| !is_success(&sent(&first)) && is_success(&sent(second))).unwrap_or(first)
        })
    }
}
