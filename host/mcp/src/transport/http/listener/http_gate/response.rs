//! Responses: the service's, those that the guard has recorded or worded, and the few that never reach the guard.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER};
use hyper::http::response::Parts;
use hyper::{Response, StatusCode};
use onceguard::Outcome;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{Body, Gate, Reply, full};
use crate::transport::http::listener::budget::Charged;
use crate::transport::http::listener::reply::Refusal;
use crate::wire::upstream::{Failure, LATE_RESULT_PATIENCE};

type Piece = Result<Frame<Bytes>, hyper::Error>;

/// A response as the WIT has it. Each character of a header's value stands for one byte.
#[derive(Deserialize, Serialize)]
struct Record {
    status: u16,
    #[serde(default)]
    headers: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
}

/// Gives what the guard is told of a response, and the same response for its caller. The status counts even if the body
/// is too long, too slow or broken.
pub(super) async fn hear(gate: &Gate, response: Response<Incoming>, max_value_bytes: usize) -> (Outcome, Reply) {
    let (head, mut body) = response.into_parts();
    let status_alone =
        Outcome { lossy: true, ..Outcome::returned(json!({ "status": head.status.as_u16() }).to_string()) };
    let Ok(mut start) = gate.budget.admit() else {
        return (status_alone, Response::from_parts(head, streamed(gate, Vec::new(), body)));
    };
    let unkept = tokio::select! {
        read = timeout(gate.options.body_patience, read(gate, &mut body, &mut start)) => read.unwrap_or(Err(None)),
        () = gate.cut_off() => Err(None),
    };
    let start = Bytes::from_owner(start);
    if let Err(next) = unkept {
        let pieces = [Ok(Frame::data(start))].into_iter().chain(next).collect();
        return (status_alone, Response::from_parts(head, streamed(gate, pieces, body)));
    }
    let value = serde_json::to_string(&record(&head, &start)).ok().filter(|value| value.len() <= max_value_bytes);
    (value.map_or(status_alone, Outcome::returned), Response::from_parts(head, full(start)))
}

/// Fails with the piece at which it had to stop.
async fn read(gate: &Gate, body: &mut Incoming, into: &mut Charged) -> Result<(), Option<Piece>> {
    while let Some(piece) = body.frame().await {
        let is_kept = piece.as_ref().is_ok_and(|frame| {
            let data = frame.data_ref().map(Bytes::as_ref).unwrap_or_default();
            into.bytes.len() + data.len() <= gate.options.max_result_bytes && gate.budget.append(into, data).is_ok()
        });
        if !is_kept {
            return Err(Some(piece));
        }
    }
    Ok(())
}

/// The rest is read even if the caller has gone, since a service may stop its work when nobody reads.
fn streamed(gate: &Gate, start: Vec<Piece>, rest: Incoming) -> Body {
    let (sender, mut receiver) = mpsc::channel(1);
    let mut pieces = futures_util::stream::iter(start).chain(http_body_util::BodyStream::new(rest));
    gate.proxy.spawn(async move {
        let unread = async {
            sender.closed().await;
            tokio::time::sleep(LATE_RESULT_PATIENCE).await;
        };
        let pump = async {
            while let Some(piece) = pieces.next().await {
                let _ = sender.send(piece).await;
            }
        };
        tokio::select! { () = pump => {}, () = unread => {} }
    });
    StreamBody::new(futures_util::stream::poll_fn(move |context| receiver.poll_recv(context))).boxed_unsync()
}

fn record(head: &Parts, body: &[u8]) -> Record {
    let headers = head.headers.iter().filter(|(name, _)| *name != CONTENT_LENGTH);
    let headers =
        headers.map(|(name, value)| (name.to_string(), value.as_bytes().iter().copied().map(char::from).collect()));
    let text = str::from_utf8(body).ok().map(str::to_owned);
    let base64 = text.is_none().then(|| STANDARD.encode(body));
    Record { status: head.status.as_u16(), headers: headers.collect(), text, base64 }
}

/// Gives nothing if the value is not a response.
pub(super) fn recorded(value: &str) -> Option<Reply> {
    let Record { status, headers, text, base64 } = serde_json::from_str(value).ok()?;
    let body = match base64 {
        Some(encoded) => STANDARD.decode(encoded).ok()?,
        None => text.unwrap_or_default().into(),
    };
    let mut reply = Response::new(full(body));
    *reply.status_mut() = StatusCode::from_u16(status).ok()?;
    for (name, value) in headers {
        let bytes = value.chars().map(u8::try_from).collect::<Result<_, _>>().unwrap_or_else(|_| value.into_bytes());
        reply.headers_mut().append(HeaderName::try_from(name).ok()?, HeaderValue::try_from(bytes).ok()?);
    }
    reply.headers_mut().remove(CONTENT_LENGTH);
    Some(reply)
}

pub(super) fn refused(Refusal { status, reason, .. }: &Refusal) -> Reply {
    tracing::debug!(status = status.as_u16(), "refused a request");
    problem(*status, "refused", &format!("This request was not sent: {reason}."))
}

/// The guard or its ledger has failed.
pub(super) fn unavailable(notice: &str) -> Reply {
    problem(StatusCode::SERVICE_UNAVAILABLE, "unavailable", notice)
}

/// For a request that passed. The cause is for the log, since it may name the service's address.
pub(super) fn unanswered(failure: &Failure) -> Reply {
    let (state, detail) = match failure {
        Failure::NotSent(_) => ("not-applied", "The service cannot be reached, and this request was not sent."),
        _ => ("unknown", "The service did not answer this request, which may or may not have been carried out."),
    };
    problem(StatusCode::BAD_GATEWAY, state, detail)
}

/// In the form of the guard's own answers.
fn problem(status: StatusCode, state: &'static str, detail: &str) -> Reply {
    let title = format!("onceguard gate: {state}");
    let problem = json!({ "title": title, "status": status.as_u16(), "detail": detail, "state": state });
    let mut reply = Response::new(full(problem.to_string()));
    *reply.status_mut() = status;
    let headers = reply.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
    headers.insert("onceguard-state", HeaderValue::from_static(state));
    headers.extend((status == StatusCode::SERVICE_UNAVAILABLE).then(|| (RETRY_AFTER, HeaderValue::from(1))));
    reply
}
