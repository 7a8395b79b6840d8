//! Finds the argument or header that takes an idempotency key. The names are in candidates.toml.

use serde::Serialize;
use serde_json::Value;

use super::Http;
use super::schema::{Member, Schema};
use crate::base::json;
use crate::call::key::UUID_LENGTH;
use crate::policy::defaults::{CandidateWords, LookAlikeWords};

const MAX_DESCRIPTION_BYTES: usize = 400;

#[derive(Serialize)]
pub struct Key<'s> {
    pub arg: Option<String>,
    header: Option<&'s str>,
    /// Only where a UUID would not fit.
    max_length: Option<u64>,
    /// It often says how long a key lasts.
    description: Option<&'s str>,
}

pub fn of<'s>(definition: &'s Value, http: Option<&'s Http>) -> Option<Key<'s>> {
    let headers = Schema::of(http.map(|http| &http.headers)).members();
    let own = Schema::of(definition.get("inputSchema")).members();
    let inner: Vec<_> = own.iter().flat_map(Member::inner).collect();
    // A policy's dotted path cannot name a member that has a dot in its own name.
    let arguments = own.iter().chain(&inner).filter(|it| it.path.iter().all(|name| !name.contains('.')));
    let places = headers.iter().map(|it| (it, true)).chain(arguments.map(|it| (it, false)));
    let places = places.filter(|(it, _)| it.schema.kind().is_none_or(|kind| kind == "string"));
    let (member, is_header) = places
        .clone()
        .find(|(it, _)| is_named_a_key(it))
        .or_else(|| places.clone().find(|(it, _)| is_called_a_key(it)))?;
    Some(Key {
        arg: (!is_header).then(|| member.dotted()),
        header: is_header.then(|| member.name()),
        max_length: member.schema.get("maxLength").and_then(Value::as_u64).filter(|most| *most < UUID_LENGTH as u64),
        description: description(member),
    })
}

fn description<'s>(member: &Member<'s>) -> Option<&'s str> {
    member.schema.text("description").map(|text| json::clip(text, MAX_DESCRIPTION_BYTES))
}

fn is_named_a_key(member: &Member) -> bool {
    let joined = member.words().concat();
    CandidateWords::get().keys.entries().any(|ending| joined.ends_with(&ending.replace(' ', "")))
}

/// `X-Request-Id` mostly serves tracing, so such a name counts only if its description speaks of idempotency.
fn is_called_a_key(member: &Member) -> bool {
    let (lists, words) = (LookAlikeWords::get(), member.words());
    let is_made_up = words.last().is_some_and(|last| lists.ids.has(last)) && lists.id_makers.occurs_in(&words);
    let text = description(member).unwrap_or_default().to_lowercase();
    is_made_up && text.contains("idempoten") && !["not ", "n't ", "non-"].iter().any(|denial| text.contains(denial))
}
