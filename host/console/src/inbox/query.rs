//! Searches the inbox.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{CONCERNS, Entry, Inbox};

const USUAL_PAGE: usize = 50;
const LARGEST_PAGE: usize = 1000;
/// Of each of servers, tools and scopes, only the commonest are listed.
const MOST_NAMES: usize = 100;
const MOST_SEARCH_WORDS: usize = 16;

/// A mistyped filter is an error, since a program may settle whatever it is given.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    concern: Option<String>,
    server: Option<String>,
    tool: Option<String>,
    scope: Option<String>,
    #[serde(default)]
    q: String,
    #[serde(default)]
    offset: usize,
    limit: Option<usize>,
}

#[derive(Serialize)]
pub struct Found {
    writes: Vec<Box<RawValue>>,
    total: usize,
    /// By concern, under every other filter.
    counts: BTreeMap<String, usize>,
    servers: Vec<Name>,
    tools: Vec<Name>,
    scopes: Vec<Name>,
    loading: bool,
}

#[derive(Serialize)]
struct Name {
    name: String,
    count: usize,
}

impl Query {
    /// The error says what is wrong with the query.
    pub fn run(&self, inbox: &Inbox) -> Result<Found, String> {
        let limit = self.limit.unwrap_or(USUAL_PAGE);
        if limit > LARGEST_PAGE {
            return Err(format!("`limit` may be at most {LARGEST_PAGE}."));
        }
        let search = self.q.to_lowercase();
        let words: Vec<_> = search.split_whitespace().collect();
        if words.len() > MOST_SEARCH_WORDS {
            return Err(format!("A search may have at most {MOST_SEARCH_WORDS} words."));
        }
        let (loading, entries) = (!inbox.health().is_whole, inbox.entries());
        let fits = |wanted: &Option<String>, value: &str| wanted.as_deref().is_none_or(|wanted| wanted == value);
        let mut counts = BTreeMap::from(CONCERNS.map(|concern| (concern, 0)));
        let mut found = Vec::new();
        for entry in &entries {
            let write = &entry.write;
            let is_wanted = fits(&self.server, &write.server)
                && fits(&self.tool, &write.tool)
                && fits(&self.scope, &write.scope)
                && words.iter().all(|word| entry.words.contains(word));
            *counts.entry(entry.concern()).or_default() += usize::from(is_wanted);
            found.extend((is_wanted && fits(&self.concern, entry.concern())).then_some(entry));
        }
        if self.concern.as_deref().is_some_and(|concern| !counts.contains_key(concern)) {
            return Err(format!("`concern` must be one of {}.", CONCERNS.join(", ")));
        }
        let names = |of: fn(&Entry) -> &str| commonest(entries.iter().map(|entry| of(entry)));
        Ok(Found {
            writes: found.iter().skip(self.offset).take(limit).map(|entry| entry.json.clone()).collect(),
            total: found.len(),
            counts: counts.into_iter().map(|(concern, count)| (concern.to_owned(), count)).collect(),
            servers: names(|entry| &entry.write.server),
            tools: names(|entry| &entry.write.tool),
            scopes: names(|entry| &entry.write.scope),
            loading,
        })
    }
}

fn commonest<'a>(names: impl Iterator<Item = &'a str>) -> Vec<Name> {
    let mut counts = BTreeMap::<_, usize>::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts.into_iter().take(MOST_NAMES).map(|(name, count)| Name { name: name.to_owned(), count }).collect()
}
