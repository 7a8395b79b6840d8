//! Does a result with no error flag report failure all the same? Every success is asked this, so it reads only the
//! top of the result, and builds no tree of it.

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

/// `value` is JSON. `args` are the call's own.
pub fn is_reported(value: &str, args: &Value) -> bool {
    Reader { wording: FailureWords::get(), args }.value_fails(value, MAX_WRAPPINGS)
}

struct Reader<'a> {
    wording: &'a FailureWords,
    args: &'a Value,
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
            let opening = Words::of(json::clip(quoted, OPENING_BYTES));
            return opening.has(&self.wording.openings) && !opening.has(&self.wording.other_openings);
        }
        let members = json::members(value, MAX_MEMBERS).unwrap_or_default();
        let member = |wanted: &str| members.iter().find(|(name, _)| name == wanted).map(|(_, value)| *value);
        let first_text = member("content").and_then(|blocks| json::member(json::elements(blocks)?.first()?, "text"));
        match (members.as_slice(), first_text, member("structuredContent")) {
            ([(name, wrapped)], ..) if name == "result" && inner_fails(wrapped) => true,
            (_, None, None) => self.members_fail(&members),
            (_, text, structured) => text.into_iter().chain(structured).any(inner_fails),
        }
    }

    fn members_fail(&self, members: &[(Cow<str>, &str)]) -> bool {
        let wording = self.wording;
        let is_echo =
            |name: &str, value: &str| self.args.get(name).is_some_and(|arg| Ok(arg) == parsed(value).as_ref());
        let any = |list: &WordList, fits: &dyn Fn(&str) -> bool| {
            members.iter().any(|(name, value)| list.has(&bare(name)) && fits(value) && !is_echo(name, value))
        };
        let says = |value: &str, phrases: &Phrases| {
            value.starts_with('"') && value.len() <= OPENING_BYTES && Words::of(value).has(phrases)
        };
        let is_error = |value: &str| !is_empty(value) && !says(value, &wording.no_error);
        let is_record = || any(&wording.record_ids, &|id| !is_empty(id));
        let has_only_errors = || {
            let is_of_errors = |name: &str| wording.error_lists.has(&bare(name)) || wording.envelope.has(&bare(name));
            members.iter().all(|(name, value)| is_of_errors(name) || holds_nothing(value))
        };
        let has_failed = || {
            any(&wording.statuses, &|status| says(status, &wording.failed))
                || any(&wording.http_statuses, &|status| {
                    status.parse().is_ok_and(|status: u16| (400..600).contains(&status))
                })
        };
        if any(&wording.flags, &|flag| flag == "true") {
            return false;
        }
        let reports_failure = any(&wording.errors, &is_error)
            || any(&wording.statuses, &|status| says(status, &wording.lost))
            || (any(&wording.error_lists, &is_error) && has_only_errors())
            || (has_failed() && !is_record());
        any(&wording.flags, &|flag| flag == "false")
            || (reports_failure && !any(&wording.statuses, &|status| says(status, &wording.succeeded)))
    }
}

/// A member's name as failures.toml spells it.
fn bare(name: &str) -> String {
    json::clip(name, OPENING_BYTES).replace(['_', '-'], "").to_ascii_lowercase()
}

/// Such as `[ERROR]`, and not a list.
fn is_tag(text: &str) -> bool {
    text.strip_prefix('[').is_some_and(|rest| rest.starts_with(char::is_alphabetic))
}

fn parsed(value: &str) -> Result<Value, String> {
    json::parse(value, MAX_MEMBERS)
}

fn is_empty(value: &str) -> bool {
    let inside = value.strip_prefix(['"', '[', '{']).and_then(|rest| rest.get(..rest.len().checked_sub(1)?));
    matches!(value, "null" | "false" | "0") || inside.is_some_and(|inside| inside.trim_start().is_empty())
}

/// GraphQL answers a failed mutation with `"data": {"createIssue": null}`.
fn holds_nothing(value: &str) -> bool {
    is_empty(value) || json::members(value, MAX_MEMBERS).is_some_and(|all| all.iter().all(|(_, inner)| is_empty(inner)))
}
