//! The JSON API. docs/reference/console.md promises its routes and their members.

use std::collections::BTreeMap;

use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::reply::{self, Refusal, Reply};
use crate::inbox::Query;
use crate::overview::MOST_HOURS;
use crate::{Console, Role, User, lock};

type Json = Box<RawValue>;

/// What may name a write in the place of its id.
const FINDERS: [&str; 5] = ["key", "marker", "server", "tenant", "scope"];

pub fn answer(console: &Console, user: &User, head: &Parts, body: &[u8]) -> Result<Reply, Refusal> {
    let request = Request { console, user, query: head.uri.query().unwrap_or_default(), body };
    let path: Vec<_> = head.uri.path().split('/').skip(2).collect();
    let answer = match (&head.method, path.as_slice()) {
        (&Method::GET, ["status"]) => request.status(),
        (&Method::GET, ["writes"]) => raw(&request.query::<Query>()?.run(&console.inbox).map_err(Refusal::invalid)?),
        (&Method::GET, ["writes", id]) => request.asking("show", &[])?.with("id", id)?.run(),
        (&Method::GET, ["find"]) => request.asking("show", &FINDERS)?.run(),
        (&Method::GET, ["certificate"]) => request.certificate(),
        (&Method::GET, ["overview"]) => request.overview(),
        (&Method::GET, ["halts"]) => request.asking("halts", &[])?.run(),
        (&Method::POST, ["writes", id, "reveal"]) => {
            request.deciding("show", &[])?.with("id", id)?.with("reveal", true)?.run()
        }
        (&Method::POST, ["writes", id, "resolve"]) => {
            request.decide(id, "resolve", &["outcome", "note", "items", "force"])
        }
        (&Method::POST, ["writes", id, "drop"]) => request.decide(id, "drop", &["note"]),
        (&Method::POST, ["writes", id, "approve"]) => request.decide(id, "approve", &[]),
        (&Method::POST, ["writes", id, "reject"]) => request.decide(id, "reject", &[]),
        (&Method::POST, ["hear"]) => {
            request.deciding("hear", &[&FINDERS[..], &["outcome", "result", "record", "note"]].concat())?.settle()
        }
        (&Method::POST, ["halt"]) => request.deciding("halt", &["scope"])?.run(),
        (&Method::POST, ["lift"]) => request.deciding("halt", &["scope"])?.with("lift", true)?.run(),
        _ => Err(Refusal::no_route()),
    }?;
    Ok(reply::json(StatusCode::OK, &answer))
}

fn raw(value: &impl Serialize) -> Result<Json, Refusal> {
    to_raw_value(value).map_err(Refusal::failed)
}

struct Request<'a> {
    console: &'a Console,
    user: &'a User,
    query: &'a str,
    body: &'a [u8],
}

impl<'a> Request<'a> {
    fn query<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        serde_urlencoded::from_str(self.query)
            .map_err(|error| Refusal::invalid(format!("The query is wrong: {error}.")))
    }

    /// A command that changes nothing, with the query's parameters as its members.
    fn asking(&self, name: &str, allowed: &[&str]) -> Result<Command<'a>, Refusal> {
        let query: BTreeMap<String, String> = self.query()?;
        let members =
            query.into_iter().map(|(name, value)| Ok((name, raw(&value)?))).collect::<Result<_, Refusal>>()?;
        Command::new(self.console, name, members, allowed)
    }

    /// A command that is logged under the user, with the body's members as its own.
    fn deciding(&self, name: &str, allowed: &[&str]) -> Result<Command<'a>, Refusal> {
        if self.user.role != Role::Decide {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "read-only", "You may look, but not decide."));
        }
        // Or `halt?scope=S` would halt every scope.
        if !self.query.is_empty() {
            return Err(Refusal::invalid("This route takes no query. Put its members in the body."));
        }
        let members = serde_json::from_slice(self.body)
            .map_err(|error| Refusal::invalid(format!("The body is not a JSON object: {error}.")))?;
        Command::new(self.console, name, members, allowed)?.with("by", &self.user.name)
    }

    fn decide(&self, id: &str, name: &str, allowed: &[&str]) -> Result<Json, Refusal> {
        let command = self.deciding(name, &[allowed, &["attempt", "state"]].concat())?;
        if command.members.get("attempt").is_none_or(|attempt| attempt.get() == "null") {
            return Err(Refusal::invalid("Give `attempt`: the write's `attempts` as you saw it."));
        }
        let command = command.with("id", id)?;
        command.settle().map_err(|refusal| match refusal.status {
            StatusCode::CONFLICT if command.is_stale(id) => {
                let message = "It has changed since you looked, so nothing was saved. Look at it again.";
                Refusal::new(StatusCode::CONFLICT, "stale", message)
            }
            _ => refusal,
        })
    }

    fn status(&self) -> Result<Json, Refusal> {
        let Console { guard, inbox, deliveries, .. } = self.console;
        raw(&json!({
            "user": self.user.name,
            "role": self.user.role,
            "now": guard.now(),
            "inbox": inbox.entries().len(),
            "ledger_failure": inbox.health().failure,
            "notify_failure": deliveries.as_ref().and_then(|deliveries| lock(&deliveries.failure).clone()),
        }))
    }

    fn certificate(&self) -> Result<Json, Refusal> {
        #[derive(Deserialize)]
        struct Extent {
            has_task: bool,
            verdict: String,
            counts: BTreeMap<String, u64>,
        }
        let certificate = self.asking("certify", &["scope"])?.run()?;
        let Extent { has_task, verdict, counts } = serde_json::from_str(certificate.get()).map_err(Refusal::failed)?;
        // A mistyped name must not be certified.
        if verdict == "complete" && !has_task && counts.values().all(|count| *count == 0) {
            return Err(Refusal::new(StatusCode::NOT_FOUND, "not-found", "This scope has no write and no task."));
        }
        Ok(certificate)
    }

    fn overview(&self) -> Result<Json, Refusal> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Period {
            hours: Option<u64>,
        }
        match self.query::<Period>()?.hours.unwrap_or(24) {
            hours @ 1..=MOST_HOURS => raw(&self.console.overview.report(self.console.guard.now(), hours)),
            _ => Err(Refusal::invalid(format!("`hours` must be from 1 to {MOST_HOURS}."))),
        }
    }
}

/// A command for the guard. Its members stay text, so that no number of a service's result loses a digit.
struct Command<'a> {
    console: &'a Console,
    members: BTreeMap<String, Json>,
}

impl<'a> Command<'a> {
    /// Only the `allowed` members may be given, so that nobody names another user, command or write.
    fn new(
        console: &'a Console,
        name: &str,
        members: BTreeMap<String, Json>,
        allowed: &[&str],
    ) -> Result<Self, Refusal> {
        if let Some(unknown) = members.keys().find(|given| !allowed.contains(&given.as_str())) {
            let known = if allowed.is_empty() { "none".to_owned() } else { allowed.join(", ") };
            return Err(Refusal::invalid(format!("This route does not take `{unknown}`. It takes: {known}.")));
        }
        if members.get("scope").is_some_and(|scope| scope.get() == r#""""#) {
            return Err(Refusal::invalid("`scope` is empty."));
        }
        Self { console, members }.with("command", name)
    }

    fn with(mut self, name: &str, value: impl Serialize) -> Result<Self, Refusal> {
        self.members.insert(name.to_owned(), raw(&value)?);
        Ok(self)
    }

    fn run(&self) -> Result<Json, Refusal> {
        Ok(self.console.guard.command(raw(&self.members)?.get())?)
    }

    /// Runs a command that gives a write, and has the inbox show the change before the answer leaves.
    fn settle(&self) -> Result<Json, Refusal> {
        let write = self.run()?;
        if let Ok(onceguard::Write { id, .. }) = serde_json::from_str(write.get()) {
            // The decision stands whether or not this works, and the log's tail will bring the change anyway.
            let _ = self.console.inbox.refresh(&self.console.guard, &id);
        }
        Ok(write)
    }

    /// Whether the write is no longer as the command says that its giver saw it.
    fn is_stale(&self, id: &str) -> bool {
        let Ok(Some(entry)) = self.console.inbox.refresh(&self.console.guard, id) else { return false };
        let seen = |name| self.members.get(name).map_or("", |value| value.get());
        serde_json::from_str(seen("attempt")).is_ok_and(|seen: u64| seen != entry.write.attempts)
            || serde_json::from_str(seen("state")).is_ok_and(|seen: String| seen != entry.write.state)
    }
}
