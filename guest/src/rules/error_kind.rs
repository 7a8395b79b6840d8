//! Reads an error for what it shows of the request: by the protocol's codes, and by policies/defaults/outcomes.toml.

use serde_json::Value;

use crate::base::json;
use crate::base::phrase::Words;
use crate::call::result::ErrorText;
use crate::policy::wording::{ErrorKind, ErrorWording, Sign};

/// An MCP endpoint gives these when it refuses the caller, the session or the request's form.
const ENDPOINT_REFUSALS: [i64; 7] = [401, 403, 404, 405, 406, 413, 415];
/// No such method, headers that do not match, a missing capability, a wrong revision, and a URL to visit first.
/// Not -32602, which servers also give for a bad result.
const CODES_BEFORE_THE_TOOL: [i64; 5] = [-32601, -32020, -32021, -32022, -32042];
/// A client raises these over a bad result too, and a gateway passes them on with its own words.
const CODES_WITH_THEIR_WORDS: [(i64, &str); 2] = [(-32700, "parse error"), (-32600, "invalid request")];

pub struct Reading {
    pub sign: Sign,
    /// The protocol turned the request away, which is proof and no mere sign.
    pub is_proven_unrun: bool,
    /// The name of the kind, for the log.
    pub kind: Option<String>,
}

/// `result` is the answer as expressions see it.
pub fn read(result: &Value, text: &ErrorText, adds: bool) -> Reading {
    let wording = ErrorWording::get();
    let labels = Words::of(&format!("{}\n{}", names(result), numbers(result)));
    let kind_of = |message: &Words| {
        let mut kinds = wording.kinds.iter().filter(|kind| !(adds && kind.sign == Sign::Command));
        kinds.find(|kind| fits(kind, message) || fits(kind, &labels))
    };
    let message = Words::of(&text.unechoed).without(&wording.ignored);
    // The arguments may hold the very words of a real timeout. So where the rest of the error shows nothing, their
    // echo may still raise a doubt, though it can never make a refusal.
    let doubt_in_echo = || {
        let whole = (text.whole != text.unechoed).then(|| Words::of(&text.whole).without(&wording.ignored))?;
        kind_of(&whole).filter(|kind| is_doubt(kind.sign))
    };
    let kind = match kind_of(&message) {
        Some(kind) if kind.sign != Sign::Unclear => Some(kind),
        unclear => doubt_in_echo().or(unclear),
    };
    let sign = kind.map(|kind| kind.sign);
    let is_proven_unrun = was_turned_away(result, &text.whole, sign);
    match kind {
        None if is_blank(wording, &text.whole) => {
            Reading { sign: Sign::Lost, is_proven_unrun, kind: Some("a blank error".to_owned()) }
        }
        _ => Reading { sign: sign.unwrap_or(Sign::Unclear), is_proven_unrun, kind: kind.map(|it| it.name.clone()) },
    }
}

/// Whether a library raises its own error in place of this one, if the write is in doubt.
pub fn is_replaced(result: &Value, text: &ErrorText) -> bool {
    let wording = ErrorWording::get();
    Words::of(&names(result)).has(&wording.replaced_types)
        || [&numbers(result), &text.unechoed].into_iter().any(|text| Words::of(text).has(&wording.replaced))
}

fn fits(kind: &ErrorKind, words: &Words) -> bool {
    words.has(&kind.phrases) && words.without(&kind.except).has(&kind.phrases)
}

fn is_doubt(sign: Sign) -> bool {
    matches!(sign, Sign::Lost | Sign::Silent | Sign::Unavailable)
}

fn is_blank(wording: &ErrorWording, text: &str) -> bool {
    let is_filler = |word| wording.filler.iter().any(|filler| filler == word);
    text.trim_end().ends_with(':') || Words::of(text).without(&wording.ignored).iter().all(is_filler)
}

fn was_turned_away(result: &Value, text: &str, sign: Option<Sign>) -> bool {
    let number = |name| result.get(name).and_then(Value::as_i64);
    let is_its_own = |code| {
        let has_its_words = |(known, words): &(i64, &str)| {
            *known == code
                && (text.trim().eq_ignore_ascii_case(words)
                    || number("status") == Some(400)
                    || matches!(sign, Some(Sign::Unrun | Sign::Refused)))
        };
        CODES_BEFORE_THE_TOOL.contains(&code) || CODES_WITH_THEIR_WORDS.iter().any(has_its_words)
    };
    match result.get("type").and_then(Value::as_str) {
        Some("mcp-http" | "jsonrpc") if number("status").is_some_and(|it| ENDPOINT_REFUSALS.contains(&it)) => true,
        Some("jsonrpc") => number("code").is_some_and(is_its_own) && !sign.is_some_and(is_doubt),
        _ => false,
    }
}

/// A raised error's type and code, such as `ReadTimeout` and `ECONNRESET`.
fn names(result: &Value) -> String {
    let name = |label| result.get(label)?.as_str().map(|name| json::clip(name, 200));
    format!("{}\ncode {}", name("type").unwrap_or_default(), name("code").unwrap_or_default())
}

fn numbers(result: &Value) -> String {
    let line = |label| Some(format!("{label} {}\n", result.get(label)?.as_i64()?));
    ["code", "status"].into_iter().filter_map(line).collect()
}
