//! Who is calling, and which of a request's headers go on to the server.
//!
//! A header that is not known here stops at the proxy. If it went on, and a server took it for a credential, two
//! callers would count as one; and if it counted, one that differs in each request would make every retry a new write.

use hyper::header::{AUTHORIZATION, HeaderName};
use hyper::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::ListenOptions;
use super::reply::Refusal;
use crate::ops::naming::caller_digits;
use crate::transport::http::{SESSION_ID, claims_of, text_of};

const CREDENTIALS: &[&str] = &["authorization", "x-api-key", "api-key"];
/// Where a caller may put a key of its own.
pub(super) const KEYS: &[&str] = &["idempotency-key", "x-idempotency-key"];
const HARMLESS: &[&str] = &["accept", "accept-language", "user-agent", "traceparent", "tracestate", "baggage"];
const MAX_SCOPE_BYTES: usize = 256;

/// How callers are told apart.
#[derive(Clone, Debug, Default)]
pub struct Callers {
    /// Further headers that hold a credential.
    pub credential_headers: Vec<HeaderName>,
    /// A header that names the caller, in place of its credentials.
    pub caller_header: Option<HeaderName>,
}

pub(super) struct Identity {
    /// Absent for a caller that gave no credential.
    pub tenant: Option<String>,
    /// Equal for callers that may be one person with a renewed token. Nothing proves it, so it shows nobody anything.
    pub kin: Option<String>,
}

impl Callers {
    pub fn is_credential(&self, name: &HeaderName) -> bool {
        CREDENTIALS.contains(&name.as_str()) || self.credential_headers.contains(name)
    }

    pub(super) fn identify(&self, given: &HeaderMap) -> Result<Identity, Refusal> {
        if let Some(name) = &self.caller_header {
            let [caller] = given.get_all(name).iter().filter(|value| !value.is_empty()).collect::<Vec<_>>()[..] else {
                return Err(Refusal::new(StatusCode::BAD_REQUEST, format!("it needs exactly one `{name}` header")));
            };
            return Ok(Identity { tenant: Some(caller_digits([b"caller", caller.as_bytes()])), kin: None });
        }
        let mut secrets: Vec<_> = given.iter().filter(|(name, _)| self.is_credential(name)).collect();
        secrets.sort_by_key(|(name, _)| name.as_str());
        let parts = secrets.iter().flat_map(|(name, value)| [name.as_str().as_bytes(), value.as_bytes()]);
        let tenant = (!secrets.is_empty()).then(|| caller_digits(parts));
        Ok(Identity { tenant, kin: subject(given).as_ref().map(digits_of) })
    }
}

#[derive(Clone)]
pub(super) struct Credentials {
    /// These two are as in an [`Identity`].
    pub tenant: Option<String>,
    pub kin: Option<String>,
    /// The conversation, if a header names it.
    pub scope: Option<String>,
    /// What goes on to the server.
    pub headers: HeaderMap,
}

impl Credentials {
    pub fn of(options: &ListenOptions, given: &HeaderMap, is_gate: bool) -> Result<Self, Refusal> {
        let (callers, mut headers) = (&options.callers, HeaderMap::new());
        for (name, value) in given {
            let is_known = [KEYS, HARMLESS].iter().any(|names| names.contains(&name.as_str()));
            let is_secret = callers.is_credential(name);
            if is_secret
                || is_known
                || name.as_str().starts_with("mcp-")
                || callers.caller_header.as_ref() == Some(name)
            {
                let mut value = value.clone();
                value.set_sensitive(is_secret);
                headers.append(name, value);
            }
        }
        let Identity { tenant, mut kin } = callers.identify(given)?;
        // A gate files a key under the kin, and a key must outlast its session.
        if tenant.is_some() && kin.is_none() && callers.caller_header.is_none() && !is_gate {
            kin = text_of(given, SESSION_ID).map(|id| digits_of(&json!(["session", id])));
        }
        let scope = options.scope_header.as_ref().map(|name| scope_in(given, name)).transpose()?.flatten();
        Ok(Self { tenant, kin, scope, headers })
    }

    /// The caller's own keys, as the guard takes them.
    pub fn keys(&self) -> Option<String> {
        let keys = KEYS.iter().filter_map(|name| Some((name.to_string(), text_of(&self.headers, *name)?.into())));
        Some(keys.collect::<serde_json::Map<_, _>>())
            .filter(|keys| !keys.is_empty())
            .map(|keys| json!(keys).to_string())
    }
}

fn scope_in(given: &HeaderMap, name: &HeaderName) -> Result<Option<String>, Refusal> {
    let values = given.get_all(name).iter().filter(|value| !value.is_empty());
    match values.map(|value| str::from_utf8(value.as_bytes())).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [Ok(scope)] if scope.len() <= MAX_SCOPE_BYTES => Ok(Some(scope.to_owned())),
        _ => {
            let reason = format!("its `{name}` is not one text of at most {MAX_SCOPE_BYTES} bytes");
            Err(Refusal::new(StatusCode::BAD_REQUEST, reason))
        }
    }
}

fn digits_of(kin: &Value) -> String {
    caller_digits([kin.to_string().as_bytes()])
}

/// Whom a JSON Web Token says that it is for.
fn subject(headers: &HeaderMap) -> Option<Value> {
    let claims = claims_of(text_of(headers, AUTHORIZATION)?)?;
    Some(json!(["subject", claims.get("iss"), claims.get("sub")?]))
}
