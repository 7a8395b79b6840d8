//! A write's key: how it is made, where it goes, and whether it gets there.

use serde_json::{Value, json};

use crate::base::{digest, json};
use crate::call::raw::RawCall;
use crate::policy::WELL_KNOWN_KEY_ARGS;
use crate::record::contract::{Contract, KeyFormat, KeyPlace};
use crate::record::key::WriteKey;
use crate::record::write::Write;

pub const UUID_LENGTH: usize = 36;

/// Below 64 bits, two writes might share a key and the service would drop one.
const SHORTEST: usize = 16;

/// A new write's key: the caller's own if it brought one, or else one that is derived from `seed`.
pub fn first(raw: &RawCall, args: &Value, contract: &Contract, seed: &[&str]) -> WriteKey {
    let place = place(raw, args, contract);
    let by_schema = || match &place {
        Some(KeyPlace::Arg(path)) => match argument(raw.schema()?, path) {
            Argument::Listed(schema) => usize::try_from(schema.get("maxLength")?.as_u64()?).ok(),
            _ => None,
        },
        _ => None,
    };
    let max_length = contract.key.as_ref().and_then(|key| key.max_length).or_else(by_schema);
    let given = place.as_ref().and_then(|place| given(raw, args, place));
    let from_caller = given.is_some();
    let value = given.unwrap_or_else(|| derive(seed, contract, max_length));
    // A caller's own key stays where the caller put it. The guard's key gets no place if the tool would refuse it
    // there.
    let place = place.filter(|place| from_caller || fits(raw, args, place, max_length));
    WriteKey { value, place, from_caller, max_length, ..WriteKey::default() }
}

/// A key that goes into no request, and is only offered to the tool.
pub fn unplaced(seed: &[&str], contract: &Contract) -> WriteKey {
    WriteKey { value: derive(seed, contract, None), ..WriteKey::default() }
}

/// Gives the write a new key, which its next attempt will be the first to carry.
pub fn replace(Write { id, key, attempts, .. }: &mut Write, contract: &Contract) {
    if key.first_attempt < attempts.len() {
        key.earlier.push((key.value.clone(), key.first_attempt));
    }
    key.generation += 1;
    key.first_attempt = attempts.len();
    (key.from_caller, key.used_since) = (false, None);
    key.value = derive(&[id, &key.value], contract, key.max_length);
}

/// The key that the caller itself put on this call.
pub fn callers(raw: &RawCall, args: &Value, contract: &Contract) -> Option<String> {
    given(raw, args, &place(raw, args, contract)?)
}

/// Whether a key at `place` is known to reach the service. A server may drop an argument that it does not list.
pub fn arrives(raw: &RawCall, place: &KeyPlace, runs_tools: bool) -> bool {
    match place {
        KeyPlace::Header(_) | KeyPlace::Meta(_) => runs_tools && !is_dropped(&raw.context.drops, place),
        KeyPlace::Arg(path) => raw
            .schema()
            .is_some_and(|schema| matches!(argument(schema, path), Argument::Listed(_) | Argument::PassedOn)),
    }
}

/// Like `arrives`, for a call that brings no schema of the write's tool, such as the agent's `check`. It goes by
/// whether the key arrived with the write's last attempt.
pub fn still_arrives(drops: &[String], write: &Write) -> bool {
    write.key.place.as_ref().is_some_and(|place| !is_dropped(drops, place))
        && write.attempts.last().is_some_and(|last| last.key.or(last.wire.offered_key).is_some())
}

/// The member of an envelope or a context that carries a key beside the arguments, with its value.
pub fn carried(place: &KeyPlace, key: &str) -> Option<(&'static str, Value)> {
    match place {
        KeyPlace::Header(name) => Some(("headers", json!({ name: key }))),
        KeyPlace::Meta(name) => Some(("meta", json!({ name: key }))),
        KeyPlace::Arg(_) => None,
    }
}

fn is_dropped(drops: &[String], place: &KeyPlace) -> bool {
    let carrier = match place {
        KeyPlace::Header(_) => "headers",
        KeyPlace::Meta(_) => "meta",
        KeyPlace::Arg(_) => return false,
    };
    drops.iter().any(|dropped| dropped == carrier)
}

fn derive(seed: &[&str], contract: &Contract, max_length: Option<usize>) -> String {
    let bytes = digest::bytes(&[&["key"], seed].concat());
    let format = contract.key.as_ref().map_or(KeyFormat::Uuid, |key| key.format);
    let max_length = max_length.unwrap_or(usize::MAX).max(SHORTEST);
    let bare = if format == KeyFormat::Hex || max_length < UUID_LENGTH {
        json::clip(&digest::hex(&bytes), max_length).to_owned()
    } else {
        uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
    };
    if format == KeyFormat::Quoted { format!("\"{bare}\"") } else { bare }
}

fn place(raw: &RawCall, args: &Value, contract: &Contract) -> Option<KeyPlace> {
    contract.key.as_ref().and_then(|key| key.place.clone()).or_else(|| {
        let given = WELL_KNOWN_KEY_ARGS.iter().find(|name| args.get(name).is_some_and(|key| !key.is_null()));
        let is_listed = |name| raw.schema().is_some_and(|schema| matches!(argument(schema, name), Argument::Listed(_)));
        let name = given.or_else(|| WELL_KNOWN_KEY_ARGS.iter().find(|name| is_listed(name)))?;
        Some(KeyPlace::Arg((*name).to_owned()))
    })
}

fn given(raw: &RawCall, args: &Value, place: &KeyPlace) -> Option<String> {
    let value = match place {
        KeyPlace::Arg(path) => json::at(args, path)?.clone(),
        KeyPlace::Meta(name) => raw.whole_context().get("meta")?.get(name)?.clone(),
        KeyPlace::Header(name) => {
            let context = raw.whole_context();
            let headers = context.get("headers")?.as_object()?;
            headers.iter().find(|(header, _)| header.eq_ignore_ascii_case(name))?.1.clone()
        }
    };
    match value {
        Value::Null => None,
        Value::String(key) => (!key.is_empty()).then_some(key),
        other => Some(other.to_string()),
    }
}

/// Whether the guard can put a key of its own at `place` without making the call invalid.
fn fits(raw: &RawCall, args: &Value, place: &KeyPlace, max_length: Option<usize>) -> bool {
    let KeyPlace::Arg(path) = place else { return true };
    let mut parents = path.match_indices('.').filter_map(|(end, _)| json::at(args, path.get(..end)?));
    let takes_text = |schema: &Value| schema.get("type").and_then(Value::as_str).is_none_or(|kind| kind == "string");
    let schema_allows = raw.schema().is_none_or(|schema| match argument(schema, path) {
        Argument::Listed(schema) => takes_text(schema),
        Argument::PassedOn | Argument::Tolerated => true,
        Argument::Absent => false,
    });
    schema_allows
        && parents.all(|parent| parent.is_object() || parent.is_null())
        && max_length.is_none_or(|length| length >= SHORTEST)
}

/// What a tool's schema says of the argument at some path.
enum Argument<'s> {
    Listed(&'s Value),
    /// Inside an argument that is a free-form object, which a server can only hand on whole.
    PassedOn,
    /// The schema would not refuse it, but nothing says that it is read.
    Tolerated,
    Absent,
}

fn argument<'s>(root: &'s Value, path: &str) -> Argument<'s> {
    let mut schema = root;
    for (depth, name) in path.split('.').enumerate() {
        let forms = forms(root, schema, 0);
        let lists_members = forms
            .iter()
            .any(|form| form.get("properties").and_then(Value::as_object).is_some_and(|all| !all.is_empty()));
        let is_open = forms.iter().any(|form| form.get("additionalProperties") == Some(&Value::Bool(true)));
        match forms.iter().find_map(|form| form.get("properties")?.get(name)) {
            Some(member) => schema = member,
            None if depth > 0 && !lists_members => return Argument::PassedOn,
            None if is_open || !lists_members => return Argument::Tolerated,
            None => return Argument::Absent,
        }
    }
    Argument::Listed(schema)
}

/// A schema with those that it refers to or offers as alternatives, as generators write optional objects.
pub fn forms<'s>(root: &'s Value, schema: &'s Value, depth: usize) -> Vec<&'s Value> {
    let referred = schema.get("$ref").and_then(|link| root.pointer(link.as_str()?.strip_prefix('#')?));
    let alternatives =
        ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|word| schema.get(word)?.as_array()).flatten();
    let nested = referred.into_iter().chain(alternatives).take(if depth < 3 { 8 } else { 0 });
    std::iter::once(schema).chain(nested.flat_map(|inner| forms(root, inner, depth + 1))).collect()
}
