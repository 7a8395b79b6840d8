//! Who is calling, and which of a request's headers go on to the server.
//!
//! A header that is not known here stops at the proxy. If it went on, and a server took it for a credential, two
//! callers would count as one; and if it counted, one that differs in each request would make every retry a new write.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hyper::header::{AUTHORIZATION, HeaderName};
use hyper::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::ListenOptions;
use super::reply::Refusal;
use crate::ops::naming::caller_digits;
use crate::transport::http::{SESSION_ID, text_of};

const CREDENTIALS: &[&str] = &["authorization", "x-api-key", "api-key"];
/// Where a caller may put a key of its own.
pub(super) const KEYS: &[&str] = &["idempotency-key", "x-idempotency-key"];
const HARMLESS: &[&str] = &["accept", "accept-language", "user-agent", "traceparent", "tracestate", "baggage"];

#[derive(Clone)]
pub(super) struct Credentials {
    /// Absent for a caller that gave none.
    pub tenant: Option<String>,
    /// Equal for callers that may be one person with a renewed token. Nothing proves it, so it shows nobody anything.
    pub kin: Option<String>,
    /// What goes on to the server.
    pub headers: HeaderMap,
}

impl Credentials {
    pub fn of(options: &ListenOptions, given: &HeaderMap) -> Result<Self, Refusal> {
        let is_credential =
            |name: &HeaderName| CREDENTIALS.contains(&name.as_str()) || options.credential_headers.contains(name);
        let mut headers = HeaderMap::new();
        for (name, value) in given {
            let is_known = [KEYS, HARMLESS].iter().any(|names| names.contains(&name.as_str()));
            let is_secret = is_credential(name);
            if is_secret
                || is_known
                || name.as_str().starts_with("mcp-")
                || options.caller_header.as_ref() == Some(name)
            {
                let mut value = value.clone();
                value.set_sensitive(is_secret);
                headers.append(name, value);
            }
        }
        if let Some(name) = &options.caller_header {
            let [caller] = given.get_all(name).iter().filter(|value| !value.is_empty()).collect::<Vec<_>>()[..] else {
                return Err(Refusal::new(StatusCode::BAD_REQUEST, format!("it needs exactly one `{name}` header")));
            };
            return Ok(Self { tenant: Some(caller_digits([b"caller", caller.as_bytes()])), kin: None, headers });
        }
        let mut secrets: Vec<_> = given.iter().filter(|(name, _)| is_credential(name)).collect();
        secrets.sort_by_key(|(name, _)| name.as_str());
        let parts = secrets.iter().flat_map(|(name, value)| [name.as_str().as_bytes(), value.as_bytes()]);
        let tenant = (!secrets.is_empty()).then(|| caller_digits(parts));
        let session = || text_of(given, SESSION_ID).map(|id| json!(["session", id]));
        let kin = subject(given).or_else(session).filter(|_| tenant.is_some());
        Ok(Self { tenant, kin: kin.map(|kin| caller_digits([kin.to_string().as_bytes()])), headers })
    }

    /// The caller's own keys, as the guard takes them.
    pub fn keys(&self) -> Option<String> {
        let keys = KEYS.iter().filter_map(|name| Some((name.to_string(), text_of(&self.headers, *name)?.into())));
        Some(keys.collect::<serde_json::Map<_, _>>())
            .filter(|keys| !keys.is_empty())
            .map(|keys| json!(keys).to_string())
    }
}

/// Whom a JSON Web Token says that it is for.
fn subject(headers: &HeaderMap) -> Option<Value> {
    let claims = text_of(headers, AUTHORIZATION)?.split('.').nth(1)?;
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    Some(json!(["subject", claims.get("iss"), claims.get("sub")?]))
}
