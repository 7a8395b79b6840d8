//! Says no more than a probe's evidence shows.

use onceguard::Outcome;
use serde::Serialize;

use super::gate::is_success;
use super::reading::{Count, Miss, Read};
use super::value_of;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Honoured,
    NotHonoured,
    Found,
    Missed,
    CannotTell,
}

impl Verdict {
    pub fn for_people(self) -> &'static str {
        match self {
            Self::Honoured => "honoured",
            Self::NotHonoured => "NOT honoured",
            Self::Found => "found",
            Self::Missed => "MISSED",
            Self::CannotTell => "cannot tell",
        }
    }
}

type Judged = (Verdict, &'static str);

pub const NO_SUCCESS: Judged = (
    Verdict::CannotTell,
    "the write did not plainly succeed, so nothing more was sent; look at the service for its effect",
);

pub fn unsent(has_key: bool) -> Judged {
    (if has_key { Verdict::CannotTell } else { Verdict::Missed }, "the read-back cannot work, so nothing was sent")
}

pub fn of_read_back(count: Option<&Count>, missed: Option<&Miss>) -> Judged {
    match count.filter(|count| count.is_found) {
        None => (Verdict::Missed, "the read-back did not find the write"),
        Some(_) if missed.is_some() => (Verdict::Missed, "the read-back found the write, but a part of it is wrong"),
        Some(count) if count.read.complete => (Verdict::Found, "a complete read-back found the write"),
        Some(_) => (Verdict::Found, "the read-back found the write, but did not read to the end of the list"),
    }
}

/// `overlapping` are the answers to two requests that left together, and `later` that to one which left after them.
pub fn of_key(count: Option<&Count>, overlapping: &[Option<Outcome>], later: Option<&Option<Outcome>>) -> Judged {
    let doubt = match count {
        Some(Count { has_duplicate: true, .. }) if later.is_none() => {
            return (Verdict::NotHonoured, "the read-back found the write twice, after two requests that overlapped");
        }
        Some(Count { has_duplicate: true, .. }) => {
            return (Verdict::NotHonoured, "the read-back found the write twice, after a later request under its key");
        }
        _ if overlapping.iter().chain(later).any(Option::is_none) => "a request got no answer, and may yet land",
        // To refuse one of two requests that overlap is a right way to honour a key, if a read shows that it was done.
        _ if !later.map_or(count.is_some() || overlapping.iter().all(is_success), is_success) => {
            "a second request got an error, which may or may not be about the key"
        }
        None if overlapping.first().map(value_of) == overlapping.last().map(value_of) => {
            "the answers are equal, but two writes can get equal answers; add a read-back to count them"
        }
        None => {
            "the answers differ, which suggests two writes but may be a mere timestamp; add a read-back to count them"
        }
        Some(Count { is_found: false, .. }) => "the read-back did not find the write at all",
        Some(Count { read: Read { counts: false, .. }, .. }) => "the read-back checks a state, and cannot count writes",
        Some(Count { read: Read { complete: false, .. }, .. }) => {
            "the read-back found the write once, but did not read to the end of the list"
        }
        Some(Count { read: Read { lag_ms: None, .. }, .. }) => {
            "the read-back found the write once, but with no `lag` a second copy may not show yet"
        }
        Some(_) => {
            let reason = "a complete read-back found the write once, after two requests that overlapped and a later \
                          one; this does not show how long a key lasts";
            return (Verdict::Honoured, reason);
        }
    };
    (Verdict::CannotTell, doubt)
}
