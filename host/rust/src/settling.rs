//! Awaiting a write's settlement, and settling it by the service's own word.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::review::{blame_age, details_of};
use crate::{Error, Guard, Step, Ticket, Write};

/// What a service has said of a write, as in a signed event that the host has verified. By default, that it happened.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "command", rename = "hear")]
#[must_use]
pub struct Event {
    key: Option<String>,
    marker: Option<String>,
    outcome: &'static str,
    #[serde(skip)]
    result: Option<String>,
    record: Option<String>,
    server: Option<String>,
    tenant: Option<String>,
    scope: Option<String>,
    by: Option<String>,
    note: Option<String>,
}

impl Event {
    /// About the write that was sent under this key.
    pub fn for_key(key: &str) -> Self {
        Self::about(Some(key.to_owned()), None)
    }

    /// About the write that carried this marker.
    pub fn for_marker(marker: &str) -> Self {
        Self::about(None, Some(marker.to_owned()))
    }

    fn about(key: Option<String>, marker: Option<String>) -> Self {
        let (result, record, server, tenant, scope, by, note) = Default::default();
        Self { key, marker, outcome: "applied", result, record, server, tenant, scope, by, note }
    }

    /// It did not happen, and never will.
    pub fn not_applied(self) -> Self {
        Self { outcome: "not-applied", ..self }
    }

    /// JSON, for a retry to get.
    pub fn result(self, json: &str) -> Self {
        Self { result: Some(json.to_owned()), ..self }
    }

    /// The service's id of what it made, not of the event. Two for one write show a duplicate.
    pub fn record(self, id: &str) -> Self {
        Self { record: Some(id.to_owned()), ..self }
    }

    /// This, `tenant` and `scope` narrow the search, where several writes may have one key.
    pub fn server(self, server: &str) -> Self {
        Self { server: Some(server.to_owned()), ..self }
    }

    pub fn tenant(self, tenant: &str) -> Self {
        Self { tenant: Some(tenant.to_owned()), ..self }
    }

    pub fn scope(self, scope: &str) -> Self {
        Self { scope: Some(scope.to_owned()), ..self }
    }

    /// Who says so, for the audit log.
    pub fn by(self, name: &str) -> Self {
        Self { by: Some(name.to_owned()), ..self }
    }

    pub fn note(self, note: &str) -> Self {
        Self { note: Some(note.to_owned()), ..self }
    }

    /// The result goes in as text, so that no number loses a digit.
    fn command(&self) -> serde_json::Result<String> {
        #[derive(Serialize)]
        struct Command<'a> {
            #[serde(flatten)]
            event: &'a Event,
            #[serde(skip_serializing_if = "Option::is_none")]
            result: Option<&'a RawValue>,
        }
        let result = self.result.as_deref().map(serde_json::from_str).transpose()?;
        serde_json::to_string(&Command { event: self, result })
    }
}

/// The write that an [`Event`] was about.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Heard {
    #[serde(flatten)]
    pub write: Write,
    /// False if the event said nothing new.
    pub changed: bool,
}

impl Guard {
    /// Settles the write that an event is about. It blocks. If no write fits, the error's code is `not-found`.
    pub fn hear(&self, event: &Event) -> Result<Heard, Error> {
        let invalid = |error| Error::Refused {
            code: "invalid".to_owned(),
            notice: Some(format!("the event's result is not JSON: {error}")),
        };
        self.command(&event.command().map_err(invalid)?).map_err(|error| blame_age("hear", error))
    }

    /// Waits until the write is settled or is `partial`, by whichever host or person, and gives it. The same call, made
    /// again, then learns the outcome. This only watches the ledger, and has no time limit: drop it to stop.
    pub async fn settled(&self, write: &str) -> Result<Write, Error> {
        #[derive(Deserialize)]
        struct Peeked {
            #[serde(flatten)]
            write: Write,
            peek_at: u64,
        }
        let command = json!({"command": "peek", "id": write}).to_string();
        loop {
            let Step::Reply(reply) = Ticket::run_bare(self, command.clone()).await? else {
                return Err(Error::NeedsTools);
            };
            let Peeked { write, peek_at } = details_of(reply).map_err(|error| blame_age("peek", error))?;
            if write.settled == Some(true) || write.state == "partial" {
                return Ok(write);
            }
            self.runtime().sleep(Duration::from_millis(peek_at.saturating_sub(self.now()))).await;
        }
    }
}
