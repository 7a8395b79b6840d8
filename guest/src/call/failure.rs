//! Does a result with no error flag report failure all the same? Every success is asked this, so it reads only the
//! top of the result, and builds no tree of it. The words are in policies/defaults/unflagged-failures.toml.

use std::borrow::Cow;

use serde_json::Value;

use crate::base::json;
use crate::base::phrase::{Phrases, Words};
use crate::policy::defaults::FailureWords;
use crate::policy::words::WordList;

const OPENING_BYTES: usize = 100;
/// A report of failure has few members.
const MAX_MEMBERS: usize = 32;
/// Enough for JSON in a string in `result` in the text of an MCP result.
const MAX_WRAPPINGS: usize = 5;

/// `value` is JSON, and `args` are the call's own. `adds` says whether the write adds. Only then do the weaker signs
/// count, since a shell or a browser hands over other people's text, which may start with any words.
pub fn is_reported(value: &str, args: &Value, adds: bool) -> bool {
    Reader { wording: FailureWords::get(), args, adds }.value_fails(value, MAX_WRAPPINGS)
}

struct Reader<'a> {
    wording: &'a FailureWords,
    args: &'a Value,
    adds: bool,
}

impl Reader<'_> {
    fn value_fails(&self, value: &str, wrappings: usize) -> bool {
        let inner_fails = |inner: &str| wrappings > 0 && self.value_fails(inner, wrappings - 1);
        let value = value.trim_start();
        if let Some(quoted) = value.strip_prefix('"') {
            // Python prints a dict with single quotes, which leaves only its opening to go by.
            if quoted.starts_with(['{', '[']) && !quoted.starts_with("{'") && !is_tag(quoted) {
                return serde_json::from_str::<String>(value).is_ok_and(|text| inner_fails(&text));
            }
            return self.text_fails(quoted);
        }
        // Some frameworks hand over an MCP result's content alone.
        if value.starts_with('[') {
            return json::clip(value, OPENING_BYTES).contains("\"text\"") && first_text(value).is_some_and(inner_fails);
        }
        let members = json::members(value, MAX_MEMBERS).unwrap_or_default();
        let member = |wanted: &str| members.iter().find(|(name, _)| name == wanted).map(|(_, value)| *value);
        match (members.as_slice(), member("content").and_then(first_text), member("structuredContent")) {
            ([(name, wrapped)], ..) if self.wording.wrappers.has(name) && inner_fails(wrapped) => true,
            (_, None, None) => self.members_fail(&members),
            (_, text, structured) => text.into_iter().chain(structured).any(inner_fails),
        }
    }

    fn text_fails(&self, text: &str) -> bool {
        let (wording, opening) = (self.wording, Words::of(json::clip(text, OPENING_BYTES)));
        let is_likely = || {
            self.adds && opening.has(&wording.likely_openings) && !opening.without(&wording.undone).has(&wording.done)
        };
        (opening.has(&wording.openings) || is_likely()) && !opening.has(&wording.other_openings)
    }

    fn members_fail(&self, members: &[(Cow<str>, &str)]) -> bool {
        let wording = self.wording;
        let members: Vec<_> = members.iter().map(|(name, value)| (bare(name), &**name, *value)).collect();
        let is_echo = |name: &str, value: &str| {
            self.args.get(name).is_some_and(|arg| json::parse(value, MAX_MEMBERS).is_ok_and(|value| value == *arg))
        };
        let any = |list: &WordList, fits: &dyn Fn(&str) -> bool| {
            members.iter().any(|(bare, name, value)| list.has(bare) && fits(value) && !is_echo(name, value))
        };
        let status_is = |phrases| any(&wording.statuses, &|status| says(status, phrases));
        for (flag, fails) in [("true", false), ("false", true)] {
            if any(&wording.flags, &|value| value.trim_matches('"') == flag) {
                return fails;
            }
        }
        // Beside the code 0, or in an error whose own code is "ok", the message is one of success.
        let is_fine = |value: &str| value == "0" || says(value, &wording.no_error);
        if status_is(&wording.succeeded) || any(&wording.error_codes, &is_fine) {
            return false;
        }
        let is_error = |value: &str| !is_empty(value) && !is_fine(json::member(value, "code").unwrap_or(value));
        let is_record = members.iter().filter(|(.., value)| !is_empty(value)).any(|(bare, name, _)| {
            let names_an_id = name.ends_with("_id") || name.ends_with("Id");
            wording.record_ids.has(bare) || (names_an_id && !wording.envelope.has(bare))
        });
        let is_dated_record = is_record && any(&wording.creation_times, &|time| !is_empty(time));
        let is_envelope = members.iter().all(|(bare, _, value)| {
            [&wording.envelope, &wording.messages, &wording.error_lists].iter().any(|list| list.has(bare))
                || holds_nothing(value)
        });
        let message_fails = || any(&wording.messages, &|text| text.starts_with('"') && self.text_fails(text));
        let is_bad_status = |status: &str| {
            status == "false" || status.trim_matches('"').parse().is_ok_and(|status: u16| (400..600).contains(&status))
        };
        let has_failed = status_is(&wording.failed)
            || any(&wording.types, &|name| says(name, &wording.failed) || says(name, &wording.timed_out))
            || any(&wording.http_statuses, &is_bad_status);
        status_is(&wording.timed_out)
            || (!is_dated_record && (any(&wording.errors, &is_error) || any(&wording.error_codes, &is_error)))
            || (!is_dated_record && status_is(&wording.unknown))
            || (is_envelope && (any(&wording.error_lists, &is_error) || message_fails()))
            || (has_failed && !is_record)
            || (!is_dated_record && status_is(&wording.failed) && any(&wording.messages, &|text| !is_empty(text)))
    }
}

/// The text of the first of an MCP result's blocks of content.
fn first_text(blocks: &str) -> Option<&str> {
    let block = *json::elements(blocks)?.first()?;
    json::member(block, "text").filter(|_| json::member(block, "type") == Some("\"text\""))
}

/// Whether this JSON value is a short string with one of the phrases in it.
fn says(value: &str, phrases: &Phrases) -> bool {
    value.starts_with('"') && value.len() <= OPENING_BYTES && Words::of(value).has(phrases)
}

/// A member's name as unflagged-failures.toml spells it.
fn bare(name: &str) -> String {
    json::clip(name, OPENING_BYTES).replace(['_', '-'], "").to_ascii_lowercase()
}

/// Such as `[ERROR]`, and not a list.
fn is_tag(text: &str) -> bool {
    text.strip_prefix('[').is_some_and(|rest| rest.starts_with(char::is_alphabetic))
}

fn is_empty(value: &str) -> bool {
    let inside = value.strip_prefix(['"', '[', '{']).and_then(|rest| rest.get(..rest.len().checked_sub(1)?));
    matches!(value, "null" | "false" | "0") || inside.is_some_and(|inside| inside.trim_start().is_empty())
}

/// GraphQL answers a failed mutation with `"data": {"createIssue": null}`.
fn holds_nothing(value: &str) -> bool {
    is_empty(value) || json::members(value, MAX_MEMBERS).is_some_and(|all| all.iter().all(|(_, inner)| is_empty(inner)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_weak_sign_counts_only_for_a_write_that_adds() {
        let reported = |text: &str| [true, false].map(|adds| is_reported(&json::text(text), &Value::Null, adds));
        assert_eq!(reported("Error: socket hang up"), [true, true]);
        assert_eq!(reported("socket hang up"), [true, false]);
        assert_eq!(reported("Sending failed: the message was not sent"), [true, false]);
        assert_eq!(reported("Sending failed once, and then it was sent"), [false, false]);
    }

    #[test]
    fn a_member_that_repeats_its_argument_reports_nothing() {
        for name in ["error", "message", "status"] {
            let result = json!({ name: "timed out" });
            assert!(is_reported(&result.to_string(), &json!({ name: "other words" }), true), "{name}");
            assert!(!is_reported(&result.to_string(), &result, true), "{name}");
        }
    }

    #[test]
    fn only_so_many_wrappings_are_opened() {
        let wrapped = |times| (0..times).fold(json!({"ok": false}), |inner, _| json!({ "result": inner })).to_string();
        assert!(is_reported(&wrapped(MAX_WRAPPINGS), &Value::Null, true));
        assert!(!is_reported(&wrapped(MAX_WRAPPINGS + 1), &Value::Null, true));
    }
}
