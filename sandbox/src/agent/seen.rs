//! What an agent makes of a result. It goes by the words, as a model would, and is never told what truly happened.

use serde_json::Value;

use crate::errors::STATUSES;

/// What a model is shown of one call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seen {
    pub error: bool,
    /// The JSON in the result, or null.
    pub body: Value,
    /// The HTTP status that an error names, by its number or in words.
    pub status: Option<u16>,
    pub retry_after_s: Option<u64>,
    pub notice: Option<String>,
    /// These are what the notice says, as the guard gives it to programs. The agents that read notices do not use them.
    pub code: String,
    pub retry_at: Option<u64>,
    pub write: Option<String>,
    pub hold: Option<String>,
    pub blocked_by: Option<String>,
}

impl Seen {
    pub fn of_result(result: &Value) -> Self {
        let text = result.pointer("/content/0/text").and_then(Value::as_str).unwrap_or_default();
        let body: Value = serde_json::from_str(text).unwrap_or_default();
        if result["isError"] != true && body.get("ok") != Some(&Value::Bool(false)) && !text.starts_with("Error") {
            return Self { body, ..Self::default() };
        }
        let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let named = STATUSES.into_iter().find(|(status, reason, grpc, code)| {
            text.starts_with(reason) || [&status.to_string(), *grpc, *code].iter().any(|name| words.contains(name))
        });
        let mut after_wait = words.iter().skip_while(|word| !word.starts_with("retry_after"));
        let retry_after_s = after_wait.find_map(|word| word.parse().ok());
        Self { error: true, body, status: named.map(|(status, ..)| status), retry_after_s, ..Self::default() }
    }

    /// A model finds the payload whichever version of the API wraps it.
    pub fn payload(&self) -> &Value {
        self.body.get("data").unwrap_or(&self.body)
    }

    pub fn id(&self) -> Option<String> {
        self.payload().get("id").and_then(Value::as_str).map(Into::into)
    }

    /// A 409 says that what was asked for is so already.
    pub fn is_success(&self) -> bool {
        !self.error || self.status == Some(409)
    }

    /// A 4xx or a 503, which the services document as having done nothing.
    pub fn is_refusal(&self) -> bool {
        self.status.is_some_and(|status| status != 500)
    }
}
