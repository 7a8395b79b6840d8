//! Answers and refusals, and the headers that every one of them has.

use std::fmt::Display;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Response, StatusCode};
use onceguard::{Error, LedgerErrorKind};
use serde::Serialize;
use serde_json::json;

pub type Reply = Response<Full<Bytes>>;

/// With `trusted-types 'none'`, the browser refuses to turn any text into markup, even if our own script asks it to.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const PROTECTIONS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // Under `no-referrer`, a browser may give our own requests the origin "null".
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub fn protected(mut reply: Reply) -> Reply {
    for (name, value) in PROTECTIONS {
        reply.headers_mut().entry(HeaderName::from_static(name)).or_insert(HeaderValue::from_static(value));
    }
    reply
}

pub fn typed(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

pub fn json(status: StatusCode, value: &impl Serialize) -> Reply {
    let mut reply = typed("application/json", serde_json::to_vec(value).unwrap_or_default());
    *reply.status_mut() = status;
    reply
}

pub struct Refusal {
    pub status: StatusCode,
    code: &'static str,
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", message)
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "no-route", "The console has nothing at this path, for this method.")
    }

    pub fn not_signed_in() -> Self {
        let message = "Send one of the console's tokens as `Authorization: Bearer TOKEN`.";
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
    }

    pub fn failed(reason: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "failed", reason.to_string())
    }

    pub fn into_reply(self) -> Reply {
        let mut reply = json(self.status, &json!({ "error": { "code": self.code, "message": self.message } }));
        if self.status == StatusCode::UNAUTHORIZED {
            reply.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        reply
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let message = error.to_string().trim_start_matches("onceguard: ").to_owned();
        let (status, code) = match &error {
            Error::Refused { code, .. } => match code.as_str() {
                "invalid" => (StatusCode::BAD_REQUEST, "invalid"),
                "not-found" => (StatusCode::NOT_FOUND, "not-found"),
                "ledger-error" => (StatusCode::SERVICE_UNAVAILABLE, "ledger-error"),
                _ => (StatusCode::CONFLICT, "refused"),
            },
            Error::Ledger(error) if error.kind() == LedgerErrorKind::InDoubt => {
                let message = format!("The decision may have been saved, so look before you try again: {message}");
                return Self::new(StatusCode::SERVICE_UNAVAILABLE, "ledger-error", message);
            }
            Error::Ledger(_) => (StatusCode::SERVICE_UNAVAILABLE, "ledger-error"),
            _ => return Self::failed(message),
        };
        Self::new(status, code, message)
    }
}
