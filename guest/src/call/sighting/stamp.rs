//! Which member of a record says when it was made, and how far the service's clock is behind.

use serde_json::Value;

use super::Sample;
use super::leaf::Leaf;
use crate::expr::time::{self, MILLISECOND};
use crate::expr::{Expr, Vars, source};
use crate::policy::defaults::CandidateWords;
use crate::policy::words;

/// The ways in which services write a time, with `#` for the member.
const TIME_FORMS: [&str; 4] =
    ["timestamp(#)", "timestamp(double(#))", "timestamp(double(#) / 1000.0)", "timestamp(#.replace(' ', 'T') + 'Z')"];

#[derive(Clone)]
pub struct Time {
    /// An expression that gives the record's timestamp.
    pub source: String,
    /// The literal that it gave for the record that was learned from.
    pub own: String,
    /// How far before the send a stamp can be, since clocks differ and some stamps leave out the milliseconds.
    pub early_ms: u64,
}

pub struct OlderRecord;

/// The member that says when the record was made. If it says that this was before the write, it is an older twin.
pub fn of_record(
    sample: &Sample,
    record: &Value,
    members: &[&Leaf],
    is_in_list: bool,
) -> Result<Option<Time>, OlderRecord> {
    let lists = CandidateWords::get();
    let own = || members.iter().filter(|it| it.path.len() == 1 || !lists.authors.occurs_in(&it.words()));
    let is_creation = |member: &&&Leaf| lists.creation_times.occurs_in(&words::of_name(member.name()));
    // In an answer that is one record, a plain `timestamp` may be that of the read.
    let is_other = |member: &&&Leaf| {
        let words = words::of_name(member.name());
        is_in_list && member.path.len() == 1 && lists.times.occurs_in(&words) && !lists.other_times.occurs_in(&words)
    };
    let slack_ms = sample.clock_skew_ms.saturating_add(1000);
    let window = sample.sent_at.saturating_sub(slack_ms)..=sample.answered_at.saturating_add(slack_ms);
    let mut is_older = false;
    for member in own().filter(is_creation).chain(own().filter(is_other)) {
        for source in TIME_FORMS.map(|form| form.replace('#', &source::member("r", &member.path))) {
            let stamp = Expr::new(&source).value(&Vars::default().json("r", record)).unwrap_or_default();
            let Some(nanos) = stamp.as_str().and_then(time::parse_instant) else { continue };
            let stamp_ms = u64::try_from(nanos / MILLISECOND).unwrap_or(0);
            if window.contains(&stamp_ms) {
                let rounding_ms = if nanos % time::SECOND == 0 { 1000 } else { 0 };
                // The stamp may have been made just before the answer, and the next write may be stamped sooner.
                let behind_ms = sample
                    .answered_at
                    .min(sample.sent_at.saturating_add(sample.clock_skew_ms))
                    .saturating_sub(stamp_ms);
                return Ok(Some(Time { source, own: source::value(&stamp), early_ms: behind_ms.max(rounding_ms) + 1 }));
            }
            // Only a time with its zone can show this. Any other may be local time.
            is_older |= source.ends_with(&format!("({})", source::member("r", &member.path)))
                && member.path.len() == 1
                && is_creation(&member)
                && stamp_ms < *window.start();
        }
    }
    if is_older { Err(OlderRecord) } else { Ok(None) }
}
