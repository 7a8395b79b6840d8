//! Reads an error for what it shows of the request: by the protocol's codes, and by policies/defaults/error-kinds.toml.

use serde_json::Value;

use crate::base::json;
use crate::base::phrase::Words;
use crate::base::wit::Outcome;
use crate::call::result::{ErrorText, is_error};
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

/// Whether this is an error after which the same read may well succeed, such as a 502 or a rate limit.
pub fn is_transient(outcome: &Outcome, result: &Value) -> bool {
    let sign = || read(result, &ErrorText::new(outcome, result, &Value::Null), false).sign;
    is_error(outcome) && !matches!(sign(), Sign::Unrun | Sign::Refused | Sign::Command | Sign::Unclear)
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::wit::OutcomeKind;
    use crate::call::result;

    fn reading(raised: &Value, args: &Value, adds: bool) -> Reading {
        let outcome = Outcome { kind: OutcomeKind::Raised, value: raised.to_string(), lossy: false };
        let view = result::view(&outcome, args, 8);
        read(&view, &ErrorText::new(&outcome, &view, args), adds)
    }

    fn sign(message: &str) -> Sign {
        reading(&json!({ "message": message }), &Value::Null, true).sign
    }

    #[test]
    fn doubt_beats_refusal_wherever_it_stands() {
        assert_eq!(sign("invalid address"), Sign::Refused);
        assert_eq!(sign("invalid address; then the request timed out"), Sign::Silent);
        assert_eq!(sign("HTTP 502; invalid address"), Sign::Lost);
        assert_eq!(sign("KeyError: invalid address"), Sign::Unclear);
    }

    #[test]
    fn only_the_wait_for_a_connection_is_no_doubt() {
        assert_eq!(sign("ConnectTimeout"), Sign::Unconnected);
        assert_eq!(sign("ConnectTimeout, after a ReadTimeout"), Sign::Silent);
    }

    #[test]
    fn an_error_with_no_words_may_be_a_timeout_but_one_with_unknown_words_has_ended() {
        assert_eq!([sign(""), sign("Error executing tool send_invalid_notice: ")], [Sign::Lost; 2]);
        assert_eq!(sign("E_WIDGET_17"), Sign::Unclear);
    }

    #[test]
    fn a_type_or_status_speaks_where_the_message_does_not() {
        let sign = |raised| reading(&raised, &Value::Null, true).sign;
        assert_eq!(sign(json!({"message": "no good", "type": "ReadTimeout"})), Sign::Silent);
        assert_eq!(sign(json!({"message": "no good", "status": 429})), Sign::Later);
        assert_eq!(sign(json!({"message": "not found", "status": 502})), Sign::Lost);
    }

    #[test]
    fn an_echo_can_raise_a_doubt_but_never_makes_a_refusal() {
        let sign = |message: &str, body: &str| {
            reading(&json!({ "message": format!("{message}: {body}") }), &json!({ "body": body }), true).sign
        };
        assert_eq!(sign("widget 17", "the request timed out"), Sign::Silent);
        assert_eq!(sign("widget 17", "the address is invalid"), Sign::Unclear);
        assert_eq!(sign("too long", "the request timed out"), Sign::Refused);
    }

    #[test]
    fn what_a_command_printed_counts_only_if_the_write_adds() {
        let raised = json!({"message": "Exit code 1\nread timed out"});
        assert_eq!([true, false].map(|adds| reading(&raised, &Value::Null, adds).sign), [Sign::Silent, Sign::Command]);
    }

    #[test]
    fn a_code_is_proof_only_if_it_cannot_come_from_after_the_call() {
        for (code, message, is_proof) in [
            (-32601, "Method not found", true),
            (-32042, "Visit this page first", true),
            (-32021, "The client lacks a capability", true),
            (-32600, "Invalid Request", true),
            (-32600, "Tool charge has an output schema but did not return structured content", false),
            (-32700, "Unexpected end of JSON input", false),
            (-32601, "The upstream call timed out", false),
            (-32602, "Invalid params", false),
        ] {
            let raised = json!({"type": "jsonrpc", "code": code, "message": message});
            assert_eq!(reading(&raised, &Value::Null, true).is_proven_unrun, is_proof, "{code} {message}");
        }
    }
}
