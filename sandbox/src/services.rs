//! What the services do with a request that reaches them.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::catalog::{self, Contract, KEY_ARG, KEY_TTL_MS, Kind, PAGE_SIZE, Read, SECOND, Type, Write};
use crate::record::{Effect, Record};

/// How long a caller waits for an answer.
pub const TIMEOUT_MS: u64 = 30 * SECOND;

/// All that a caller learns from a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Ok(Value),
    Error {
        status: u16,
        message: String,
        retry_after_s: Option<u64>,
    },
    TimedOut,
    /// An MCP result that a gate gave in the service's place: an error of its own, or one that it had kept.
    OfGate(Value),
}

impl Answer {
    pub fn error(status: u16, message: impl Into<String>) -> Self {
        Self::Error { status, message: message.into(), retry_after_s: None }
    }

    /// The services document that every other error did nothing.
    pub fn leaves_doubt(&self) -> bool {
        matches!(self, Self::TimedOut | Self::Error { status: 500, .. })
    }
}

/// A write request on its way to a service.
#[derive(Clone, Debug)]
pub struct Parcel {
    pub write: &'static Write,
    pub args: Value,
    pub request: usize,
}

#[derive(Clone)]
struct KeyUse {
    args: Value,
    first_at: u64,
    /// One for each record made so far, so that a half-made batch is resumed.
    results: Vec<Value>,
}

#[derive(Clone)]
pub struct Services {
    contract: Contract,
    keys: BTreeMap<(&'static str, String), KeyUse>,
    /// The number in the id of the first record.
    pub first_number: usize,
    pub record: Record,
}

impl Services {
    pub fn new(contract: Contract) -> Self {
        Self { contract, keys: BTreeMap::new(), first_number: 1, record: Record::default() }
    }

    pub fn check(&self, write: &Write, args: &Value) -> Result<(), Answer> {
        let key = write.takes_key(self.contract).then_some(KEY_ARG);
        let optional: Vec<_> = write.optional.iter().copied().chain(key).collect();
        check_args(args, &write.params().collect::<Vec<_>>(), &optional)
    }

    /// Carries out a write, or only the first `limit` records of it.
    pub fn apply(&mut self, parcel: &Parcel, now: u64, limit: usize) -> Answer {
        let key = parcel.args.get(KEY_ARG).and_then(Value::as_str).map(|key| (parcel.write.tool, key.to_owned()));
        let live = key.as_ref().and_then(|key| self.keys.get(key)).filter(|used| now < used.first_at + KEY_TTL_MS);
        let (first_at, mut results) = match live {
            Some(used) if used.args != parcel.args => {
                return Answer::error(422, "this idempotency key was used with other arguments");
            }
            Some(used) => (used.first_at, used.results.clone()),
            None => (now, Vec::new()),
        };
        for fields in catalog::records_of(&parcel.args).into_iter().take(limit).skip(results.len()) {
            match self.apply_one(parcel, fields, now) {
                Ok(result) => results.push(result),
                Err(answer) => return answer,
            }
        }
        let body = match parcel.write.kind {
            Kind::Batch => json!({"items": results}),
            _ => results.first().cloned().unwrap_or_default(),
        };
        if let Some(key) = key {
            self.keys.insert(key, KeyUse { args: parcel.args.clone(), first_at, results });
        }
        Answer::Ok(body)
    }

    fn apply_one(&mut self, parcel: &Parcel, fields: Map<String, Value>, now: u64) -> Result<Value, Answer> {
        let write = parcel.write;
        let subject = self.subject(write, &parcel.args)?;
        let numbered = |prefix| format!("{prefix}_{}", self.first_number + self.record.effects.len());
        let id = match write.kind {
            Kind::Create(prefix) => numbered(prefix),
            Kind::Batch => numbered("row"),
            Kind::Set { state, refuses_repeat, .. } if self.has(write.tool, subject) => {
                let refusal = Answer::error(409, format!("the {} is already {state}", write.subject.0));
                return if refuses_repeat { Err(refusal) } else { Ok(json!({"id": subject, "state": state})) };
            }
            Kind::Set { .. } => subject.to_owned(),
            Kind::Undo(tool) => {
                let mut effects = self.record.effects.iter_mut();
                let standing = effects.find(|it| it.tool == tool && it.id == subject && it.undone_at.is_none());
                standing.ok_or_else(|| Answer::error(409, "that is already undone"))?.undone_at = Some(now);
                return Ok(json!({"id": subject, "state": "undone"}));
            }
        };
        let effect = Effect { tool: write.tool, id, fields, request: parcel.request, at: now, undone_at: None };
        let result = show(write, &effect);
        self.record.effects.push(effect);
        Ok(result)
    }

    pub fn read(&self, write: &Write, read: &Read, args: &Value, now: u64) -> Result<Value, Answer> {
        let is_state = matches!(write.kind, Kind::Set { .. });
        check_args(args, &[write.subject], if is_state { &[] } else { &["after"] })?;
        let subject = self.subject(write, args)?;
        if let Kind::Set { state, initially, .. } = write.kind {
            return Ok(json!({"id": subject, "state": if self.has(write.tool, subject) { state } else { initially }}));
        }
        let is_visible = |at: u64| at + read.lag_ms <= now;
        let mut listed = self.record.effects.iter().filter(|effect| {
            effect.tool == write.tool
                && effect.fields.get(write.subject.0) == args.get(write.subject.0)
                && is_visible(effect.at)
        });
        if let Some(after) = args.get("after").and_then(Value::as_str) {
            listed.find(|effect| effect.id == after).ok_or_else(|| Answer::error(400, "`after` names no record"))?;
        }
        let mut standing = listed.filter(|effect| !effect.undone_at.is_some_and(is_visible));
        let page: Vec<_> = standing.by_ref().take(PAGE_SIZE).collect();
        let next = standing.next().and(page.last()).map(|last| &last.id);
        Ok(json!({"items": page.iter().map(|effect| show(write, effect)).collect::<Vec<_>>(), "next": next}))
    }

    fn subject<'a>(&self, write: &Write, args: &'a Value) -> Result<&'a str, Answer> {
        let (name, of) = write.subject;
        let subject = args.get(name).and_then(Value::as_str).unwrap_or_default();
        match of {
            Type::IdOf(tool) if !self.has(tool, subject) => Err(Answer::error(404, format!("no such {name}"))),
            _ => Ok(subject),
        }
    }

    fn has(&self, tool: &str, id: &str) -> bool {
        self.record.effects.iter().any(|effect| effect.tool == tool && effect.id == id)
    }
}

fn show(write: &Write, effect: &Effect) -> Value {
    let mut shown = match write.kind {
        Kind::Set { state, .. } => Map::from_iter([("state".to_owned(), state.into())]),
        _ => effect.fields.clone(),
    };
    shown.insert("id".into(), effect.id.clone().into());
    if !matches!(write.kind, Kind::Set { .. }) {
        shown.insert("created_at".into(), effect.at.into());
    }
    shown.into()
}

fn check_args(args: &Value, required: &[(&str, Type)], optional: &[&str]) -> Result<(), Answer> {
    let refuse = |message| Err(Answer::error(400, message));
    let Some(members) = args.as_object() else { return refuse("the arguments must be an object".to_owned()) };
    let given = optional.iter().filter(|name| members.get(**name).is_some_and(|value| !value.is_null()));
    for (name, of) in required.iter().copied().chain(given.map(|name| (*name, Type::Name))) {
        if let Some(expected) = of.complaint(members.get(name).unwrap_or(&Value::Null)) {
            return refuse(format!("`{name}` must be {expected}"));
        }
    }
    match members
        .keys()
        .find(|name| !required.iter().any(|(known, _)| known == name) && !optional.contains(&name.as_str()))
    {
        Some(name) => refuse(format!("this tool has no argument `{name}`")),
        None => Ok(()),
    }
}
