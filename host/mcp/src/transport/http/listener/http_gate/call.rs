//! A request as the guard is told of it.

use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, COOKIE, HeaderValue};
use hyper::{HeaderMap, Request, StatusCode};
use onceguard::Call;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::Options;
use crate::ops::naming::caller_digits;
use crate::transport::http::listener::Callers;
use crate::transport::http::listener::credentials::Identity;
use crate::transport::http::listener::reply::Refusal;
use crate::transport::http::text_of;
use crate::wire::json::{Object, quote};

pub(super) const KEY: &str = "idempotency-key";
const FIRST_SENT: &str = "repeatability-first-sent";

/// Any cookie may change between a request and its retry, and nothing in one says whose it is. With one kin for all,
/// a key that comes with other cookies is neither answered nor run again.
const KIN_OF_COOKIES: &str = "cookie";

/// A request with no key has no owner, and so needs no `--caller-header`.
pub(super) fn context(callers: &Callers, given: &HeaderMap) -> Result<String, Refusal> {
    let mut context = Object::default();
    if given.contains_key(KEY) {
        let mut headers = Object::default();
        for name in [KEY, FIRST_SENT] {
            headers.extend(name, only_value(given, name)?.map(quote));
        }
        let Identity { tenant, kin } = identify(callers, given)?;
        context.set("headers", headers.to_string());
        context.extend("tenant", tenant.as_deref().map(quote));
        context.extend("kin", kin.as_deref().map(quote));
    }
    Ok(context.to_string())
}

pub(super) fn of(request: &Request<Option<Bytes>>, context: String, options: &Options) -> Call {
    let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
    let args = match request.body() {
        Some(body) => json!({ "path": path, "digest": digest(query, body, boundary(request.headers())) }),
        None => json!({ "path": path }),
    };
    let call = Call::new(&options.default_scope, request.method().as_str(), args.to_string());
    Call { server: options.server.clone(), context, ..call }
}

fn only_value<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Refusal> {
    let Some(first) = headers.get(name) else { return Ok(None) };
    let text = str::from_utf8(first.as_bytes()).ok().filter(|_| headers.get_all(name).iter().all(|it| it == first));
    let refusal = || Refusal::new(StatusCode::BAD_REQUEST, format!("its `{name}` header is not one text in UTF-8"));
    text.map(Some).ok_or_else(refusal)
}

fn identify(callers: &Callers, given: &HeaderMap) -> Result<Identity, Refusal> {
    let identity = callers.identify(given)?;
    if identity.tenant.is_some() || !given.contains_key(COOKIE) {
        return Ok(identity);
    }
    let cookies = given.get_all(COOKIE).iter().map(HeaderValue::as_bytes);
    let tenant = caller_digits([&b"cookie"[..]].into_iter().chain(cookies));
    Ok(Identity { tenant: Some(tenant), kin: Some(KIN_OF_COOKIES.to_owned()) })
}

/// A client makes a new multipart boundary for each try, so it does not count.
fn digest(query: &str, body: &[u8], boundary: Option<&str>) -> String {
    let mut digest = Sha256::new_with_prefix(query).chain_update("\n");
    let mut rest = body;
    if let Some(delimiter) = boundary.map(|boundary| format!("--{boundary}")) {
        let finder = memchr::memmem::Finder::new(&delimiter);
        while let Some((before, from)) = finder.find(rest).and_then(|at| rest.split_at_checked(at)) {
            digest.update(before);
            digest.update("--");
            rest = from.get(delimiter.len()..).unwrap_or_default();
        }
    }
    digest.chain_update(rest).finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn boundary(headers: &HeaderMap) -> Option<&str> {
    let (media_type, parameters) = text_of(headers, CONTENT_TYPE)?.split_once(';')?;
    let mut parameters = parameters.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, value) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("boundary"))?;
    media_type.to_ascii_lowercase().starts_with("multipart/").then(|| value.trim().trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ledgers hold these digests, so a change would make every retry a conflict.
    #[test]
    fn the_digest_never_changes() {
        assert_eq!(digest("a=1", b"tea", None), "f3bce66a96dcddf2dd8c86528ab418e6d3a96ae57be9fdacc7271f0ef9e6fc53");
        assert_eq!(digest("", b"--x\r\nx\r\n--x--", Some("x")), digest("", b"--\r\nx\r\n----", None));
    }
}
