//! Rebuilds a tool's answer from its line in the log and from what the ledger keeps of the write.

use onceguard::{Guard, Outcome, OutcomeKind};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::line::Heard;
use crate::review;

/// The ledger keeps 500 bytes of an error, less a character that would be split.
const SURELY_WHOLE_BYTES: usize = 496;

#[derive(Default, Deserialize)]
struct Shown {
    result: Option<Box<RawValue>>,
    result_origin: Option<String>,
    history: Vec<Attempt>,
}

#[derive(Deserialize)]
struct Attempt {
    number: usize,
    verdict: String,
    answer: Option<String>,
}

impl Shown {
    /// A write keeps one result: its first success, or else its latest plain failure.
    fn result_of(&self, attempt: usize) -> Option<&str> {
        let success = self.history.iter().find(|it| it.verdict == "applied");
        let kept = success.or_else(|| self.history.iter().rfind(|it| it.verdict == "failed"))?;
        let is_it = kept.number == attempt && self.result_origin.as_deref() == Some("tool");
        self.result.as_deref().filter(|_| is_it).map(RawValue::get)
    }
}

/// The answer unless it was silence, and why it is not exact.
pub fn rebuilt(record: &Guard, write: Option<&str>, heard: &Heard) -> (Option<Outcome>, Option<&'static str>) {
    let kind = match heard.kind.as_str() {
        "returned" => OutcomeKind::Returned,
        "raised" => OutcomeKind::Raised,
        "not-sent" => return (Some(Outcome::not_sent("it was not sent")), None),
        "suspended" => return (Some(Outcome::new(OutcomeKind::Suspended, "{}")), None),
        "accepted" => return (Some(Outcome::new(OutcomeKind::Accepted, "{}")), None),
        _ => return (None, None),
    };
    let shown: Shown = review::run(record, json!({ "command": "show", "id": write })).unwrap_or_default();
    if let Some(result) = shown.result_of(heard.attempt) {
        return (Some(Outcome::new(kind, result)), None);
    }
    let attempt = shown.history.iter().find(|attempt| attempt.number == heard.attempt);
    let kept = attempt.and_then(|attempt| attempt.answer.as_deref());
    let text = kept.unwrap_or_default();
    let value = match kind {
        OutcomeKind::Raised => {
            json!({ "type": heard.error_type, "code": heard.code, "status": heard.status, "message": text })
        }
        _ => json!({ "content": [{ "type": "text", "text": text }], "isError": heard.error }),
    };
    let is_whole = kept.is_some_and(|text| text.len() <= SURELY_WHOLE_BYTES);
    let outcome = Outcome { kind, value: value.to_string(), lossy: heard.lossy };
    (Some(outcome), (!is_whole).then_some("the tool's answer was not kept whole"))
}
