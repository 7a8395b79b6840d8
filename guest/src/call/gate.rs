//! What a call asks of a gate: to go through, to be made under a key, or to be told what became of a key.

use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc2822;

use crate::base::json;
use crate::base::wit::Call;
use crate::call::raw::RawCall;
use crate::expr::time::{MILLISECOND, parse_instant};
use crate::policy::options::{GateOptions, Protocol};
use crate::record::contract::{Class, Contract};

pub const KEY_ARG: &str = "idempotency_key";
pub const LOOKUP_TOOL: &str = "onceguard_lookup";

const KEY_META: &str = "onceguard/idempotency-key";
const FIRST_SENT_META: &str = "onceguard/first-sent";

const KEY_HEADER: &str = "idempotency-key";
const FIRST_SENT_HEADER: &str = "repeatability-first-sent";

const LOOKUP_PATH: &str = "/.well-known/onceguard/key";
const SAFE_METHODS: [&str; 4] = ["GET", "HEAD", "OPTIONS", "TRACE"];

const MAX_KEY_BYTES: usize = 255;

pub enum Ask {
    Pass,
    /// `args` are what the service is sent.
    Write {
        key: CallersKey,
        args: String,
    },
    Lookup {
        key: CallersKey,
        fences: bool,
    },
}

pub struct CallersKey {
    pub text: String,
    /// When the caller says that it first used the key.
    pub first_sent: Option<u64>,
}

/// Whether the call has nothing in it for the gate. This looks at no more of it than it must, since such a call goes
/// through even if it is past the guard's limits.
pub fn is_plain(gate: &GateOptions, call: &Call) -> bool {
    !gate.require_key
        && match gate.protocol {
            Protocol::Http => header(call, KEY_HEADER).is_none() && !is_http_lookup(call),
            Protocol::Mcp => {
                let has_key = meta(call, KEY_META).or(json::member(&call.args, KEY_ARG)).is_some();
                !has_key && call.tool != LOOKUP_TOOL
            }
        }
}

/// Whether the tool records the write's key in the transaction of its effect.
pub fn is_recorded(call: &Call) -> bool {
    json::member(&call.context, "recorded") == Some("true")
}

// These give a value's JSON text.
fn header<'c>(call: &'c Call, wanted: &str) -> Option<&'c str> {
    let headers = json::members(json::member(&call.context, "headers")?, usize::MAX)?;
    Some(headers.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?.1)
}

fn meta<'c>(call: &'c Call, name: &str) -> Option<&'c str> {
    json::member(json::member(&call.context, "meta")?, name)
}

fn is_http_lookup(call: &Call) -> bool {
    matches!(call.tool.as_str(), "GET" | "POST")
        && text_of("path", json::member(&call.args, "path")).is_ok_and(|path| path.as_deref() == Some(LOOKUP_PATH))
}

/// Fails with the reason why the call is invalid. `ticket` stands in for a key that is null.
pub fn ask(gate: &GateOptions, raw: &RawCall, contract: &Contract, ticket: &str) -> Result<Ask, String> {
    let (ask, place) = match gate.protocol {
        Protocol::Http => (over_http(raw, contract)?, "an `Idempotency-Key` header"),
        Protocol::Mcp => (over_mcp(gate, raw, contract, ticket)?, "an `idempotency_key`"),
    };
    match ask {
        Some(ask) => Ok(ask),
        None if gate.require_key => Err(format!("it needs {place}")),
        None => Ok(Ask::Pass),
    }
}

/// Gives nothing for a write with no key.
fn over_http(raw: &RawCall, contract: &Contract) -> Result<Option<Ask>, String> {
    let call = raw.call;
    let key = || {
        let Some(given) = text_of("key", header(call, KEY_HEADER))? else { return Ok(None) };
        // The IETF draft puts the key in quotes, and most clients do not.
        let key = given.trim();
        let bare = key.strip_prefix('"').and_then(|key| key.strip_suffix('"')).unwrap_or(key);
        CallersKey::new(bare, header(call, FIRST_SENT_HEADER)).map(Some)
    };
    if is_http_lookup(call) {
        let key = key()?.ok_or("a lookup needs an `Idempotency-Key` header")?;
        return Ok(Some(Ask::Lookup { key, fences: call.tool == "POST" }));
    }
    if SAFE_METHODS.contains(&call.tool.as_str()) || contract.class == Class::Read {
        return Ok(Some(Ask::Pass));
    }
    raw.args()?;
    Ok(key()?.map(|key| Ask::Write { key, args: call.args.clone() }))
}

/// Gives nothing for a write with no key.
fn over_mcp(gate: &GateOptions, raw: &RawCall, contract: &Contract, ticket: &str) -> Result<Option<Ask>, String> {
    let call = raw.call;
    let argument = |name| json::member(&call.args, name);
    let key_in = |place| text_of("key", place).map(|key| key.filter(|key| !key.is_empty()));
    if call.tool == LOOKUP_TOOL {
        let key = key_in(argument("key"))?.ok_or("a lookup needs a `key`")?;
        let fences = match argument("fence") {
            None | Some("null") => false,
            Some(fence) => fence.parse().map_err(|_| "`fence` must be true or false")?,
        };
        return Ok(Some(Ask::Lookup { key: CallersKey::new(&key, argument("first_sent"))?, fences }));
    }
    // A tool may be a read for some arguments only. Its caller cannot know that, and counts on the key.
    if contract.class == Class::Read && argument(KEY_ARG).is_none() {
        return Ok(Some(Ask::Pass));
    }
    // If the tool's definition is not known, the argument may be the tool's own.
    let is_the_gates = argument(KEY_ARG).is_some() && raw.schema().is_some_and(|schema| !lists_key(schema));
    let key = match key_in(meta(call, KEY_META))? {
        None => key_in(argument(KEY_ARG))?,
        in_meta => in_meta,
    };
    // A model that must fill every argument sends null. The service may refuse that, so the call cannot pass as it
    // came. Under a key that nobody else has, it is sent without the argument.
    let Some(key) = key.or_else(|| (is_the_gates && !gate.require_key).then(|| ticket.to_owned())) else {
        return Ok(None);
    };
    raw.args()?;
    let args = if is_the_gates { json::without(&call.args, KEY_ARG) } else { call.args.clone() };
    Ok(Some(Ask::Write { key: CallersKey::new(&key, meta(call, FIRST_SENT_META))?, args }))
}

/// Whether the tool has the key's argument of its own accord.
pub fn lists_key(schema: &Value) -> bool {
    schema.get("properties").is_some_and(|properties| properties.get(KEY_ARG).is_some())
}

fn text_of(what: &str, json: Option<&str>) -> Result<Option<String>, String> {
    match json.map(|json| json::parse(json, 0)) {
        None | Some(Ok(Value::Null)) => Ok(None),
        Some(Ok(Value::String(text))) => Ok(Some(text)),
        Some(Ok(Value::Number(number))) => Ok(Some(number.to_string())),
        Some(_) => Err(format!("its {what} must be a string")),
    }
}

impl CallersKey {
    fn new(text: &str, first_sent: Option<&str>) -> Result<CallersKey, String> {
        if !(1..=MAX_KEY_BYTES).contains(&text.len()) || text.contains(char::is_control) {
            return Err(format!("its key must have 1 to {MAX_KEY_BYTES} bytes, and no control character"));
        }
        let unreadable = "its first-sent time must be an HTTP date or an RFC 3339 time";
        let first_sent = text_of("first-sent time", first_sent)?.map(|time| instant(&time).ok_or(unreadable));
        Ok(CallersKey { text: text.to_owned(), first_sent: first_sent.transpose()? })
    }
}

fn instant(text: &str) -> Option<u64> {
    let as_http_date = || OffsetDateTime::parse(text.trim(), &Rfc2822).ok().map(OffsetDateTime::unix_timestamp_nanos);
    u64::try_from((parse_instant(text).or_else(as_http_date)? / MILLISECOND).max(0)).ok()
}
