//! The gate for plain HTTP: a reverse proxy that puts each request to the guard.
//!
//! `call` makes the guard's call of a request, `service` sends one request once, and `response` turns what comes back
//! into an outcome, and a recorded outcome into a response.

mod call;
mod headers;
mod response;
mod service;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use hyper::{Method, Request, Response, StatusCode};
use onceguard::{Answer, Dispatch, Outcome, Silence};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use super::budget::Budget;
use super::reply::Refusal;
use super::socket::Peer;
use super::{Callers, STEP_PATIENCE, connections};
use crate::ops::gate::DRAIN;
use crate::ops::proxy::send_by;
use crate::wire::json::Object;
use crate::wire::upstream::{LATE_RESULT_PATIENCE, NoResponse};
use crate::{Proxy, lock, log};
pub use service::HttpService;

type Body = UnsyncBoxBody<Bytes, hyper::Error>;
type Reply = Response<Body>;

#[derive(Clone, Debug)]
pub struct HttpGateOptions {
    pub callers: Callers,
    /// A longer response is handed on without being kept.
    pub max_result_bytes: usize,
    /// A response whose body takes longer is handed on without being kept, since it may be a stream with no end.
    pub body_patience: Duration,
    /// How long requests under way may go on after `stop`.
    pub drain: Duration,
}

impl Default for HttpGateOptions {
    fn default() -> Self {
        let body_patience = Duration::from_secs(10);
        Self { callers: Callers::default(), max_result_bytes: 1 << 20, body_patience, drain: DRAIN }
    }
}

struct Gate {
    proxy: Arc<Proxy>,
    service: HttpService,
    options: HttpGateOptions,
    budget: Budget,
    /// No response is waited for any more.
    is_cut_off: watch::Sender<bool>,
}

enum Decision {
    Answer(Reply),
    Pass(Request<Body>),
}

/// A request as its attempts know it. They outlive its answer when the response is late.
struct Arrival {
    gate: Arc<Gate>,
    /// It has a body here only if it may be a keyed write.
    request: Request<Option<Bytes>>,
    max_value_bytes: usize,
    response: Mutex<Option<Reply>>,
    is_answered: watch::Sender<bool>,
}

/// Serves until `stop` completes. Then it takes no more requests, lets those under way end, and records the rest.
pub async fn serve_http_gate(
    proxy: Arc<Proxy>,
    socket: TcpListener,
    service: HttpService,
    options: HttpGateOptions,
    stop: impl Future<Output = ()>,
) {
    let (budget, drain) = (Budget::new(proxy.options.max_message_bytes), options.drain);
    let is_cut_off = watch::Sender::new(false);
    let gate = Arc::new(Gate { proxy: proxy.clone(), service, options, budget, is_cut_off: is_cut_off.clone() });
    let mut connections =
        connections::serve(socket, move |request, peer| gate.clone().answer(request, peer), stop).await;
    tracing::info!("stopping: no more requests are taken");
    proxy.stop();
    proxy.give_up_after(drain + STEP_PATIENCE * 2);
    let mut ended = std::pin::pin!(async {
        while connections.join_next().await.is_some() {}
        proxy.idle().await;
    });
    if timeout(drain, &mut ended).await.is_err() {
        is_cut_off.send_replace(true);
        let _ = timeout(STEP_PATIENCE * 2, ended).await;
    }
}

impl Gate {
    /// Hyper drops the future when the caller leaves, perhaps before its first poll. So the deciding is on a task of its
    /// own, and only a request that passes ends with its caller.
    fn answer(self: Arc<Self>, request: Request<Incoming>, peer: Peer) -> impl Future<Output = Reply> + use<> {
        let ((tell, told), gate) = (oneshot::channel(), self.clone());
        self.proxy.spawn(async move {
            let (decision, answer) = match gate.decide(request, &peer).await {
                Ok(decided) => decided,
                Err(refusal) => (Decision::Answer(response::refused(&refusal)), None),
            };
            let _ = tell.send(decision);
            // Whether the caller got it makes no difference, since it can ask again under its key.
            if let Some(answer) = answer
                && let Err(error) = answer.deliver().await
            {
                gate.proxy.failed("cannot record the end of a request", &error);
            }
        });
        async move {
            match told.await {
                Ok(Decision::Answer(reply)) => reply,
                Ok(Decision::Pass(request)) => self.service.pass(request).await,
                Err(_) => response::unavailable(&self.proxy.guard().0.settings().fallback),
            }
        }
    }

    async fn decide(
        self: &Arc<Self>,
        request: Request<Incoming>,
        peer: &Peer,
    ) -> Result<(Decision, Option<Answer>), Refusal> {
        if request.method() == Method::CONNECT {
            return Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, "a gate opens no tunnel"));
        }
        let (mut head, body) = request.into_parts();
        headers::forward(&mut head, peer.address);
        let context = call::context(&self.options.callers, &head.headers)?;
        let (whole, streamed) = if head.headers.contains_key(call::KEY) && !head.method.is_safe() {
            let whole = Bytes::from_owner(self.budget.read(body).await?);
            if head.headers.remove(TRANSFER_ENCODING).is_some() {
                head.headers.insert(CONTENT_LENGTH, whole.len().into());
            }
            (Some(whole), None)
        } else {
            (None, Some(body.boxed_unsync()))
        };
        let (guard, request) = (self.proxy.guard().0, Request::from_parts(head, whole));
        let call = call::of(&request, context, &self.proxy.options);
        let (max_value_bytes, (response, is_answered)) = (guard.settings().max_value_bytes, Default::default());
        let arrival = Arc::new(Arrival { gate: self.clone(), request, max_value_bytes, response, is_answered });
        let answer = self.proxy.call(&guard, call, &|dispatch| arrival.clone().run(dispatch)).await;
        arrival.is_answered.send_replace(true);
        if answer.code == "pass" {
            let request =
                arrival.request.clone().map(|bytes| streamed.unwrap_or_else(|| full(bytes.unwrap_or_default())));
            return Ok((Decision::Pass(request), None));
        }
        let reply = match &answer.outcome {
            Some(outcome) if answer.recorded => response::recorded(&outcome.value),
            Some(_) => lock(&arrival.response).take(),
            None => None,
        };
        let unavailable = || response::unavailable(answer.notice.as_ref().unwrap_or(&guard.settings().fallback));
        Ok((Decision::Answer(reply.unwrap_or_else(unavailable)), Some(answer)))
    }

    fn cut_off(&self) -> impl Future<Output = ()> + use<> {
        until_set(&self.is_cut_off)
    }
}

impl Arrival {
    async fn run(self: Arc<Self>, dispatch: Dispatch) -> Result<Outcome, Silence> {
        let Self { gate, request, .. } = &*self;
        // The guard has no use for the response to a request that passes, which is sent once it has answered.
        if dispatch.passed {
            return Ok(Outcome::returned(String::new()));
        }
        let Some(body) = request.body().clone().filter(|_| dispatch.for_agent) else {
            return Ok(Outcome::not_sent("a gate for HTTP sends only its caller's keyed request"));
        };
        if gate.proxy.is_stopping() {
            return Ok(Outcome::not_sent("the gate is shutting down"));
        }
        gate.proxy.metrics.requests.count(&Object::of(Some(&dispatch.envelope)).string("purpose").unwrap_or_default());
        let too_late = async {
            until_set(&self.is_answered).await;
            sleep(LATE_RESULT_PATIENCE).await;
        };
        let response = tokio::select! {
            response = gate.service.send(request.clone().map(|_| full(body)), send_by(&dispatch)) => response,
            () = too_late => return Err(Silence::timed_out()),
            () = gate.cut_off() => return Err(Silence::disconnected()),
        };
        match response {
            Ok(response) => {
                let (outcome, reply) = response::hear(gate, response, self.max_value_bytes).await;
                *lock(&self.response) = Some(reply);
                Ok(outcome)
            }
            Err(failure) => {
                log(format_args!("a keyed request failed: {failure}"));
                NoResponse::Failed(failure).into_outcome()
            }
        }
    }
}

fn until_set(flag: &watch::Sender<bool>) -> impl Future<Output = ()> + use<> {
    let mut flag = flag.subscribe();
    async move { drop(flag.wait_for(|is_set| *is_set).await) }
}

fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}
