//! Drafts a contract for each of a server's tools, for a person to check. It goes by names and schemas, so it states
//! nothing that only the service's owner can know, such as how long a key lasts.

mod key;
mod read_back;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::order::Gather;
use crate::policy::candidates::{Candidate, Reads};
use crate::policy::{Definition, Policy, names_a_read, names_a_write, published};
use crate::record::contract::Class;

/// A definition's `http` member, where the tool stands for an operation of an HTTP API.
#[derive(Deserialize)]
struct Http {
    method: String,
    path: String,
    /// The schema of an object with one member for each header.
    #[serde(default)]
    headers: Value,
}

/// What a tool's class rests on.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Ground {
    Hint,
    Name,
    Method,
    /// Its name says one thing and its HTTP method another.
    NameAgainstMethod,
    /// Its server publishes a contract, which an entry in a policy would replace.
    Published,
}

struct Tool<'a> {
    name: &'a str,
    definition: &'a Value,
    http: Option<Http>,
    class: Class,
    ground: Ground,
    is_declared: bool,
    is_always_a_read: bool,
    adds: bool,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    effect: Class,
    ground: Ground,
    key: Option<key::Key<'a>>,
    read_back: Option<read_back::Drafted>,
    /// The reads that may show it, whether or not a read-back could be drafted.
    candidates: Vec<String>,
}

/// `{tools}`, with an entry for each definition that the policy does not declare.
pub fn tools(policy: &Policy, server: &str, definitions: &[Value]) -> Value {
    let tools: Vec<_> = definitions.iter().filter_map(|it| Tool::of(policy, server, it)).collect();
    let by_name: BTreeMap<_, _> = tools.iter().map(|tool| (tool.name, tool)).gather();
    let is_read = |definition: &Value| {
        Definition::of(definition).and_then(|it| by_name.get(it.name)).is_some_and(|tool| tool.is_always_a_read)
    };
    let reads = Reads::new(definitions, is_read);
    let gets = tools.iter().filter(|tool| tool.is_always_a_read && tool.ground == Ground::Method);
    let by_path: BTreeMap<_, _> = gets.filter_map(|tool| Some((tool.http.as_ref()?.path.as_str(), tool.name))).gather();

    let entries = tools.iter().filter(|tool| !tool.is_declared).map(|tool| {
        let Tool { name, definition, class: effect, ground, .. } = *tool;
        let entry = Entry { name, effect, ground, key: None, read_back: None, candidates: Vec::new() };
        if published(policy, server, definition, &reads, &mut Vec::new()).is_some() {
            return Entry { ground: Ground::Published, ..entry };
        }
        if effect != Class::Write {
            return entry;
        }
        // What is posted to a path is listed by the GET of that path, which is surer than any likeness of names.
        let same_path = tool.http.as_ref().and_then(|http| by_path.get(http.path.as_str()));
        let candidates: Vec<Candidate> = match same_path {
            // A new record shows only a write that adds one. A list says nothing of a deletion or an edit.
            _ if !tool.adds => Vec::new(),
            Some(read) => reads.candidate(definition, read).into_iter().collect(),
            None => reads.candidates(definition),
        };
        let key = key::of(definition, tool.http.as_ref());
        let key_arg = key.as_ref().and_then(|key| key.arg.as_deref());
        let read_back = candidates.iter().find_map(|candidate| {
            let read = by_name.get(candidate.tool.as_str())?.definition;
            let is_likely = || same_path.is_some() || reads.is_named_for(definition, candidate);
            read_back::draft(definition, key_arg, candidate, read).filter(|it| it.is_borne_out() || is_likely())
        });
        Entry { key, read_back, candidates: candidates.into_iter().map(|it| it.tool).collect(), ..entry }
    });
    json!({ "tools": entries.collect::<Vec<_>>() })
}

impl<'a> Tool<'a> {
    fn of(policy: &Policy, server: &str, definition: &'a Value) -> Option<Self> {
        let name = Definition::of(definition)?.name;
        let (contract, cases) = policy.contracts_of(server, definition, None, None)?;
        let http = definition.get("http").and_then(|http| Http::deserialize(http).ok());
        let (class, ground) = match &http {
            Some(http) => by_method(name, definition, http, contract.class, contract.adds),
            None => (contract.class, if contract.source == "hint" { Ground::Hint } else { Ground::Name }),
        };
        let may_add = http.as_ref().is_none_or(|http| !matches!(http.method.as_str(), "DELETE" | "PATCH"));
        Some(Self {
            name,
            definition,
            http,
            class,
            ground,
            is_declared: contract.declared,
            is_always_a_read: class == Class::Read && cases.iter().all(|(_, case)| case.class == Class::Read),
            adds: contract.adds && may_add,
        })
    }
}

/// HTTP says that a GET changes nothing and that a PUT or DELETE may be repeated. Not every API keeps to that.
fn by_method(name: &str, definition: &Value, http: &Http, by_name: Class, adds: bool) -> (Class, Ground) {
    // Where every operation takes either method, as in AWS's query APIs, they are named `GET_RunInstances`.
    let seems_to_write = name.strip_prefix("GET_").map_or_else(|| names_a_write(name), |own| !names_a_read(own));
    match http.method.as_str() {
        "GET" | "HEAD" | "OPTIONS" if seems_to_write => (Class::Write, Ground::NameAgainstMethod),
        "GET" | "HEAD" | "OPTIONS" => (Class::Read, Ground::Method),
        "POST" if by_name == Class::Read => (Class::Read, Ground::NameAgainstMethod),
        "PUT" | "DELETE" if !adds && key::of(definition, Some(http)).is_none() => (Class::Idempotent, Ground::Method),
        _ => (Class::Write, Ground::Method),
    }
}
