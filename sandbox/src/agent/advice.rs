//! What a notice tells an agent to do, taken from its words alone.

use crate::catalog::{HOUR, MINUTE, SECOND};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    /// Look for the write. If it is not there, release it, or else wait.
    Look {
        may_release: bool,
    },
    /// Call the guard's tool with this action.
    Act(&'static str),
    CallAgain,
    AskPerson,
    /// Say whether the call is the same action as an earlier write.
    Decide,
    GoOn,
}

#[derive(Debug, PartialEq)]
pub struct Advice<'a> {
    pub next: Next,
    pub after_ms: u64,
    /// The first write that the notice names.
    pub write: Option<&'a str>,
    /// The id with which to confirm that the call is another action.
    pub hold: Option<&'a str>,
}

impl<'a> Advice<'a> {
    pub fn of(notice: &'a str) -> Option<Self> {
        let step = after(notice, "onceguard: Next, ")?.split(". ").next()?;
        let if_absent = after(notice, "If it is not there").and_then(|rest| word_after(rest, "action \""));
        let next = [
            ("look for this write", Next::Look { may_release: if_absent == Some("release") }),
            ("call `onceguard` with action \"wait\"", Next::Act("wait")),
            ("call `onceguard` with action \"check\"", Next::Act("check")),
            ("make the same call again", Next::CallAgain),
            ("ask a person", Next::AskPerson),
            ("decide whether", Next::Decide),
            ("go on with your work", Next::GoOn),
        ];
        let is_id = |word: &&str| word.len() > 8 && word.chars().all(|c| c.is_ascii_hexdigit());
        Some(Self {
            next: next.into_iter().find(|(words, _)| step.starts_with(words))?.1,
            after_ms: step.split(" in ").skip(1).find_map(duration_ms).unwrap_or(0),
            write: notice.split(|c: char| !c.is_alphanumeric()).find(is_id),
            hold: after(notice, "action \"confirm\"").and_then(|rest| word_after(rest, "id \"")),
        })
    }
}

pub fn says_not_sent(notice: &str) -> bool {
    ["call was not sent", "call was not itself sent"].iter().any(|words| notice.contains(words))
}

fn after<'a>(text: &'a str, words: &str) -> Option<&'a str> {
    Some(text.split_once(words)?.1)
}

fn word_after<'a>(text: &'a str, words: &str) -> Option<&'a str> {
    after(text, words)?.split('"').next()
}

fn duration_ms(text: &str) -> Option<u64> {
    let mut words = text.split(|c: char| !c.is_alphanumeric());
    let (count, unit): (u64, _) = (words.next()?.parse().ok()?, words.next()?);
    [("s", SECOND), ("min", MINUTE), ("h", HOUR)].into_iter().find(|it| it.0 == unit).map(|(_, ms)| count * ms)
}
