//! What a call asks of a gate: to go through, to be made under a key, or to be told what became of a key.

use serde::Deserialize;
use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc2822;

use crate::base::json;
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

/// The members of a call's context that only a gate reads.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct GateContext {
    headers: Value,
    meta: Value,
    /// The tool records the write's key in the transaction of its effect.
    pub recorded: bool,
}

impl GateContext {
    pub fn of(raw: &RawCall) -> Result<GateContext, String> {
        serde_json::from_str(&raw.call.context).map_err(|error| format!("its context is wrong ({error})"))
    }

    fn header(&self, wanted: &str) -> Option<&Value> {
        Some(self.headers.as_object()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?.1)
    }
}

/// Fails with the reason why the call is invalid. `ticket` stands in for a key that is null.
pub fn ask(
    gate: &GateOptions,
    raw: &RawCall,
    context: &GateContext,
    contract: &Contract,
    ticket: &str,
) -> Result<Ask, String> {
    let (ask, place) = match gate.protocol {
        Protocol::Http => (over_http(raw, context, contract)?, "an `Idempotency-Key` header"),
        Protocol::Mcp => (over_mcp(gate, raw, context, contract, ticket)?, "an `idempotency_key`"),
    };
    match ask {
        Some(ask) => Ok(ask),
        None if gate.require_key => Err(format!("it needs {place}")),
        None => Ok(Ask::Pass),
    }
}

/// Gives nothing for a write with no key.
fn over_http(raw: &RawCall, context: &GateContext, contract: &Contract) -> Result<Option<Ask>, String> {
    let method = raw.call.tool.as_str();
    let key = || {
        let given = context.header(KEY_HEADER).and_then(Value::as_str).map(str::trim);
        // The IETF draft puts the key in quotes, and most clients do not.
        let bare = given.map(|key| key.strip_prefix('"').and_then(|key| key.strip_suffix('"')).unwrap_or(key));
        bare.map(|key| CallersKey::new(key, context.header(FIRST_SENT_HEADER))).transpose()
    };
    if raw.args()?.get("path").is_some_and(|path| path == LOOKUP_PATH) && matches!(method, "GET" | "POST") {
        let key = key()?.ok_or("a lookup needs an `Idempotency-Key` header")?;
        return Ok(Some(Ask::Lookup { key, fences: method == "POST" }));
    }
    if SAFE_METHODS.contains(&method) || contract.class == Class::Read {
        return Ok(Some(Ask::Pass));
    }
    Ok(key()?.map(|key| Ask::Write { key, args: raw.call.args.clone() }))
}

/// Gives nothing for a write with no key.
fn over_mcp(
    gate: &GateOptions,
    raw: &RawCall,
    context: &GateContext,
    contract: &Contract,
    ticket: &str,
) -> Result<Option<Ask>, String> {
    if raw.call.tool == LOOKUP_TOOL {
        let args = raw.args()?;
        let key = text_of(args.get("key"))?.ok_or("a lookup needs a `key`")?;
        let fences = match args.get("fence") {
            None | Some(Value::Null) => false,
            Some(fence) => fence.as_bool().ok_or("`fence` must be true or false")?,
        };
        return Ok(Some(Ask::Lookup { key: CallersKey::new(&key, args.get("first_sent"))?, fences }));
    }
    // A tool may be a read for some arguments only. Its caller cannot know that, and counts on the key.
    if contract.class == Class::Read && json::member(&raw.call.args, KEY_ARG).is_none() {
        return Ok(Some(Ask::Pass));
    }
    let args = raw.args()?;
    // If the tool's definition is not known, the argument may be the tool's own.
    let is_the_gates = args.get(KEY_ARG).is_some() && raw.schema().is_some_and(|schema| !lists_key(schema));
    let key = match text_of(context.meta.get(KEY_META))? {
        None => text_of(args.get(KEY_ARG))?,
        in_meta => in_meta,
    };
    // A model that must fill every argument sends null. The service may refuse that, so the call cannot pass as it
    // came. Under a key that nobody else has, it is sent without the argument.
    let Some(key) = key.or_else(|| (is_the_gates && !gate.require_key).then(|| ticket.to_owned())) else {
        return Ok(None);
    };
    let args = if is_the_gates { json::without(&raw.call.args, KEY_ARG) } else { raw.call.args.clone() };
    Ok(Some(Ask::Write { key: CallersKey::new(&key, context.meta.get(FIRST_SENT_META))?, args }))
}

/// Whether the tool has the key's argument of its own accord.
pub fn lists_key(schema: &Value) -> bool {
    schema.get("properties").is_some_and(|properties| properties.get(KEY_ARG).is_some())
}

fn text_of(key: Option<&Value>) -> Result<Option<String>, String> {
    match key {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(key)) => Ok((!key.is_empty()).then(|| key.clone())),
        Some(Value::Number(key)) => Ok(Some(key.to_string())),
        Some(_) => Err("its key must be a string".to_owned()),
    }
}

impl CallersKey {
    fn new(text: &str, first_sent: Option<&Value>) -> Result<CallersKey, String> {
        if !(1..=MAX_KEY_BYTES).contains(&text.len()) || text.contains(char::is_control) {
            return Err(format!("its key must have 1 to {MAX_KEY_BYTES} bytes, and no control character"));
        }
        let unreadable = "its first-sent time must be an HTTP date or an RFC 3339 time";
        let first_sent = first_sent.filter(|time| !time.is_null()).map(|time| instant(time).ok_or(unreadable));
        Ok(CallersKey { text: text.to_owned(), first_sent: first_sent.transpose()? })
    }
}

fn instant(time: &Value) -> Option<u64> {
    let text = time.as_str()?;
    let as_http_date = || OffsetDateTime::parse(text.trim(), &Rfc2822).ok().map(OffsetDateTime::unix_timestamp_nanos);
    u64::try_from((parse_instant(text).or_else(as_http_date)? / MILLISECOND).max(0)).ok()
}
