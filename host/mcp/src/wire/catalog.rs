//! What a server says of its tools.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::wire::json::{self, Object};
use crate::wire::schema::OutputSchema;
use crate::wire::upstream::Upstream;

/// A server that gives more pages than this is taken to give them for ever.
const MAX_PAGES: usize = 1000;

/// One result of `tools/list`.
pub(crate) struct Page<'a> {
    pub tools: Vec<&'a str>,
    /// As JSON. Some servers end a list with an empty one.
    pub next_cursor: Option<&'a str>,
}

impl<'a> Page<'a> {
    pub fn of(result: &'a Object) -> Option<Self> {
        let next_cursor = result.get("nextCursor").filter(|cursor| *cursor != r#""""#);
        Some(Self { tools: json::elements(result.get("tools")?)?, next_cursor })
    }
}

/// The definition of every tool, from every page. `meta` is the `_meta` that the revision requires, if any.
pub(crate) async fn list_tools<R>(server: &Upstream<R>, meta: Option<&str>, patience: Duration) -> Result<Vec<String>> {
    let mut params = Object::default();
    params.extend("_meta", meta);
    let (mut tools, mut cursors) = (Vec::new(), HashSet::new());
    for _ in 0..MAX_PAGES {
        let response = server.ask("tools/list", &params.to_string(), patience).await?;
        if let Some(error) = response.error() {
            bail!("the server refused `tools/list`: {}", crate::wire::message::describe(error));
        }
        let result = Object::of(response.result());
        let page = Page::of(&result).context("the server's answer to `tools/list` has no `tools`")?;
        tools.extend(page.tools.into_iter().map(str::to_owned));
        match page.next_cursor {
            None => return Ok(tools),
            Some(cursor) if cursors.insert(cursor.to_owned()) => params.set("cursor", cursor.to_owned()),
            Some(_) => break,
        }
    }
    bail!("the server's list of tools does not end")
}

#[derive(Default)]
pub(crate) struct Catalog {
    definitions: BTreeMap<String, Arc<str>>,
    /// Each is compiled at its tool's first write.
    output_schemas: BTreeMap<String, Option<Arc<OutputSchema>>>,
    /// Every page was seen since the list last changed, or the proxy has asked in vain.
    settled: bool,
    /// Stands for this list among all that the catalog has held.
    edition: u64,
    /// The pack that was recognised from these tools, and the generation of the guard that was asked.
    pub pack: Option<(u64, Option<Arc<str>>)>,
}

impl Catalog {
    pub fn is_settled(&self) -> bool {
        self.settled
    }

    pub fn definition(&self, tool: &str) -> Option<Arc<str>> {
        self.definitions.get(tool).cloned()
    }

    pub fn output_schema(&mut self, tool: &str) -> Option<Arc<OutputSchema>> {
        let definition = self.definitions.get(tool)?;
        self.output_schemas.entry(tool.to_owned()).or_insert_with(|| OutputSchema::of(definition).map(Arc::new)).clone()
    }

    pub fn edition(&self) -> u64 {
        self.edition
    }

    pub fn definitions(&self) -> Vec<Arc<str>> {
        self.definitions.values().cloned().collect()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.definitions.keys().map(String::as_str)
    }

    /// An old hint must not pass a tool that has become a write.
    pub fn forget(&mut self) {
        *self = Self { edition: self.edition + 1, ..Self::default() };
    }

    pub fn give_up(&mut self) {
        self.settled = true;
    }

    pub fn learn<S: AsRef<str>>(&mut self, tools: &[S], first_page: bool, last_page: bool) {
        // A later page completes the list only if the earlier ones were seen.
        let from_the_start = first_page || !self.definitions.is_empty();
        if first_page {
            self.forget();
        }
        for tool in tools.iter().map(AsRef::as_ref) {
            self.definitions.extend(Object::of(Some(tool)).string("name").map(|name| (name, tool.into())));
        }
        self.settled |= from_the_start && last_page;
        self.output_schemas.clear();
        self.pack = None;
        self.edition += 1;
    }
}
