//! What a notice tells an agent to do, taken from its words alone.

use crate::catalog::{HOUR, MINUTE, SECOND};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    /// Look for the write. If it is not there, release it, or else wait.
    Look {
        may_release: bool,
    },
    Wait,
    Check,
    CallAgain,
    SendTheRest,
    AskPerson,
    GiveUp,
    GoOn,
}

#[derive(Debug, PartialEq)]
pub struct Advice<'a> {
    /// What to do if the call is the same action as the write.
    pub next: Next,
    pub after_ms: u64,
    /// The first write that the notice names.
    pub write: Option<&'a str>,
    /// The id with which to confirm that the call is another action.
    pub hold: Option<&'a str>,
    /// The write may be released at once, if its tool honours a key.
    pub offers_key: bool,
    /// With no read, it may be released on the strength of an error that plainly did nothing.
    pub trusts_refusal: bool,
    /// A release must wait for as long as the read may lag.
    pub minds_lag: bool,
}

impl<'a> Advice<'a> {
    pub fn of_notice(notice: &'a str) -> Option<Self> {
        Self::of(after(notice, "onceguard: Next, ")?)
    }

    /// `text` starts with the step to take, as the `next` of a release does.
    pub fn of(text: &'a str) -> Option<Self> {
        let step = if text.starts_with("decide whether") { after(text, "If it is the same, ")? } else { text };
        let step = step.split(". ").next()?;
        let if_absent = after(text, "If it is not there").and_then(|rest| quoted_after(rest, "action \""));
        let steps = [
            ("look for this write", Next::Look { may_release: if_absent == Some("release") }),
            ("call `onceguard` with action \"wait\"", Next::Wait),
            ("call `onceguard` with action \"check\"", Next::Check),
            ("make the same call again", Next::CallAgain),
            ("deal with the error, and make a new call", Next::CallAgain),
            ("send only the part that is missing", Next::SendTheRest),
            ("look which part of it is missing", Next::SendTheRest),
            ("ask a person", Next::AskPerson),
            ("report what is done", Next::GiveUp),
            ("go on with your work", Next::GoOn),
        ];
        let is_id = |word: &&str| word.len() > 8 && word.chars().all(|c| c.is_ascii_hexdigit());
        Some(Self {
            next: steps.into_iter().find(|(words, _)| step.starts_with(words))?.1,
            after_ms: step.split(", or ").next()?.split(" in ").skip(1).find_map(duration_ms).unwrap_or(0),
            write: text.split(|c: char| !c.is_alphanumeric()).find(is_id),
            hold: after(text, "action \"confirm\"").and_then(|rest| quoted_after(rest, "id \"")),
            offers_key: text.contains("you need not wait or read"),
            trusts_refusal: text.contains("unless the error itself makes plain"),
            minds_lag: text.contains("If the read may lag"),
        })
    }
}

pub fn says_not_sent(notice: &str) -> bool {
    ["call was not sent", "call was not itself sent", "was not sent again"].iter().any(|words| notice.contains(words))
}

/// For the answer to a step's first call. Nothing was sent for this step before, unless a harness has replayed the call.
pub fn names_an_earlier_write(notice: &str) -> bool {
    says_not_sent(notice) && !notice.contains("had run before")
}

/// The earlier write is known to be half done, so a call with only the rest is no retry of it.
pub fn asks_for_the_rest(notice: &str) -> bool {
    notice.contains("look which part of it is missing")
}

fn after<'a>(text: &'a str, words: &str) -> Option<&'a str> {
    Some(text.split_once(words)?.1)
}

fn quoted_after<'a>(text: &'a str, words: &str) -> Option<&'a str> {
    after(text, words)?.split('"').next()
}

fn duration_ms(text: &str) -> Option<u64> {
    let mut words = text.trim_start_matches("about ").split(|c: char| !c.is_alphanumeric());
    let (count, unit): (u64, _) = (words.next()?.parse().ok()?, words.next()?);
    [("s", SECOND), ("min", MINUTE), ("h", HOUR)].into_iter().find(|it| it.0 == unit).map(|(_, ms)| count * ms)
}
