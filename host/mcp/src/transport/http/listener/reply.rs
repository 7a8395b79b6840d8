//! HTTP responses, and the status that a JSON-RPC response goes under.

use std::convert::Infallible;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Response, StatusCode};

use super::session_id;
use crate::transport::http::answer::Head;
use crate::transport::http::{JSON, SESSION_ID};
use crate::wire::json::Object;
use crate::wire::message::{self, INVALID_REQUEST, Id};

pub(super) type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

/// The listener's own answer to a request that goes no further.
pub(super) struct Refusal {
    pub status: StatusCode,
    code: i64,
    id: Option<Id>,
    pub reason: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self { status, code: INVALID_REQUEST, id: None, reason: reason.into() }
    }

    pub fn bad_request(code: i64, reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason).coded(code)
    }

    pub fn coded(self, code: i64) -> Self {
        Self { code, ..self }
    }

    pub fn of(self, id: Option<&Id>) -> Self {
        Self { id: id.cloned(), ..self }
    }

    pub fn into_reply(self) -> Reply {
        tracing::debug!(status = self.status.as_u16(), "refused a request");
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, JSON)]);
        headers.extend(match self.status {
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, HeaderValue::from(1))),
            StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, HeaderValue::from_static("POST"))),
            _ => None,
        });
        let reason = format!("onceguard did not send this request: {}", self.reason);
        whole(self.status, headers, message::error_response(self.id.as_ref(), self.code, &reason).into())
    }
}

pub(super) fn whole(status: StatusCode, headers: HeaderMap, body: Bytes) -> Reply {
    let mut reply = Response::new(Full::new(body).boxed_unsync());
    (*reply.status_mut(), *reply.headers_mut()) = (status, headers);
    reply
}

/// The server's answer as it gave it. A client that followed a redirect would send its call past the guard.
pub(super) fn passed_on(head: &Head) -> Reply {
    if head.status.is_redirection() {
        let body = message::error_response(None, message::INTERNAL_ERROR, &head.describe());
        return whole(StatusCode::BAD_GATEWAY, HeaderMap::from_iter([(CONTENT_TYPE, JSON)]), body.into());
    }
    let mut headers = passed_headers(head);
    headers
        .extend(head.headers.get(CONTENT_TYPE).filter(|_| !head.page.is_empty()).map(|it| (CONTENT_TYPE, it.clone())));
    whole(head.status, headers, head.page.clone())
}

pub(super) fn passed_headers(head: &Head) -> HeaderMap {
    let passed = head.headers.iter().filter(|(name, _)| [WWW_AUTHENTICATE, RETRY_AFTER, ALLOW].contains(name));
    let session = session_id::for_client(&head.headers).map(|id| (SESSION_ID, id));
    passed.map(|(name, value)| (name.clone(), value.clone())).chain(session).collect()
}

/// What the server said over HTTP in one exchange.
#[derive(Clone, Default)]
pub(super) struct Heads {
    /// To the client's own message, the last time that it was sent.
    pub own: Option<Head>,
    /// To any request: that the caller must sign in, or begin a new session.
    pub challenge: Option<Head>,
}

impl Heads {
    /// For a write that may have happened. On a 401 or a 404 the official clients renew their token or session and send
    /// the call again unasked, perhaps as another caller, and no model would have seen the notice.
    pub fn reply_to_be_read(&self, response: Bytes) -> Reply {
        let mut headers = self.own.as_ref().map(passed_headers).unwrap_or_default();
        headers.remove(WWW_AUTHENTICATE);
        headers.insert(CONTENT_TYPE, JSON);
        whole(StatusCode::OK, headers, response)
    }

    /// Clients show a model nothing of a body whose status is no success. So a reply of the guard's gets such a status
    /// only if the client has to act on it, and a 503 to a write comes back as a 200 with the guard's notice.
    pub fn reply_with(&self, response: Bytes, is_guarded: bool, is_modern: bool) -> Reply {
        let refusal = self.own.as_ref().filter(|head| !head.status.is_success());
        if let Some(head) = refusal.filter(|head| !is_guarded && !head.page.is_empty()) {
            return passed_on(head);
        }
        let may_have_a_status = refusal.is_some() || self.challenge.is_some() || is_modern && self.own.is_none();
        let members = Object::of(may_have_a_status.then(|| str::from_utf8(&response).ok()).flatten());
        let has_failed = members.get("error").is_some() || members.object("result").get("isError") == Some("true");
        let refusal = refusal.filter(|head| !is_guarded || matches!(head.status.as_u16(), 400 | 403 | 404));
        let cause = self.challenge.as_ref().or(refusal).filter(|_| has_failed);
        let status = match (cause, members.object("error").get("code")) {
            (Some(head), _) if head.status.is_redirection() => StatusCode::BAD_GATEWAY,
            (Some(head), _) => head.status,
            _ if !is_modern || self.own.is_some() => StatusCode::OK,
            (None, Some("-32601")) => StatusCode::NOT_FOUND,
            (None, Some("-32700" | "-32600" | "-32020" | "-32021" | "-32022")) => StatusCode::BAD_REQUEST,
            (None, _) => StatusCode::OK,
        };
        let mut headers = cause.or(self.own.as_ref()).map(passed_headers).unwrap_or_default();
        headers.insert(CONTENT_TYPE, JSON);
        whole(status, headers, response)
    }
}
