//! Cuts an oversized outcome to the shape that the WIT gives. The agent still gets the whole.

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::{Outcome, OutcomeKind};

/// The members that survive a cut, left unparsed so that a huge or deep value costs no memory.
#[derive(Default, Deserialize)]
struct Members<'a> {
    #[serde(borrow, rename = "isError")]
    is_error: Option<&'a RawValue>,
    #[serde(borrow, rename = "type")]
    error_type: Option<&'a RawValue>,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    #[serde(borrow)]
    code: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

/// A longer `type`, `code` or `status` is not one.
const MAX_LABEL_BYTES: usize = 256;

pub(crate) fn to_fit(outcome: &Outcome, max_bytes: usize) -> Outcome {
    if outcome.value.len() <= max_bytes {
        return outcome.clone();
    }
    // Escaping can turn one byte into six.
    let start = |text: &str| text[..text.floor_char_boundary(max_bytes / 8)].to_owned();
    let object = Some(&outcome.value).filter(|value| value.trim_start().starts_with('{'));
    let members: Members = object.and_then(|value| serde_json::from_str(value).ok()).unwrap_or_default();
    let value = if matches!(outcome.kind, OutcomeKind::Raised | OutcomeKind::NotSent) {
        let message = members.message.and_then(|raw| serde_json::from_str::<String>(raw.get()).ok());
        let labels = [("type", members.error_type), ("code", members.code), ("status", members.status)];
        let labels: String = labels
            .into_iter()
            .filter_map(|(name, raw)| Some((name, raw?.get())))
            .filter(|(_, text)| text.len() <= MAX_LABEL_BYTES)
            .map(|(name, text)| format!(r#""{name}":{text},"#))
            .collect();
        format!(r#"{{{labels}"message":{}}}"#, json!(start(message.as_deref().unwrap_or(&outcome.value))))
    } else {
        let is_error = members.is_error.is_some_and(|raw| raw.get() == "true");
        format!(r#"{{"isError":{is_error},"content":[{{"type":"text","text":{}}}]}}"#, json!(start(&outcome.value)))
    };
    Outcome { kind: outcome.kind, value, lossy: true }
}
