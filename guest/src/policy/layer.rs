//! One policy file, with the packs that it uses.

use std::rc::Rc;

use super::keys::{self, DEFAULT_EXPIRES_MS, POLICY, SETTINGS};
use super::reader::{Origin, read_toml};
use super::settings::{Field, Setting, Table};
use super::{Rule, Then, packs, recognition};
use crate::base::diagnostic::{Location, Report, Source};
use crate::base::glob;
use crate::expr::Expr;

/// The most tool names in one file, each counted once for each of its servers. The check for loosening compares every
/// name with every name of the earlier layers, so this bounds its work.
const MAX_NAMES: usize = 2000;

pub struct Layer {
    pub source: Rc<Source>,
    pub file: Table,
    pub defaults: Table,
    /// The file's own `[[tool]]` entries, then those of its packs. The first that fits a call is used.
    pub entries: Vec<Entry>,
    pub rules: Vec<(Rule, Location)>,
}

#[derive(Clone)]
pub struct Entry {
    pub names: Vec<String>,
    pub servers: Vec<String>,
    pub when: Option<Expr>,
    pub settings: Table,
    /// The pack that it is from, and where `use` names that.
    pub pack: Option<(&'static str, Location)>,
    pub prefix: Prefix,
}

/// What a gateway may put in front of an entry's names.
#[derive(Clone)]
pub enum Prefix {
    /// Just this. It is empty for a policy's own entries.
    Stated(String),
    /// Nothing, or whatever is found for the entry's pack.
    Found,
}

impl Layer {
    pub fn read(source: Rc<Source>, earlier: &[Self], report: &mut Report) -> Self {
        let file = read_toml(&source, POLICY, Origin::User, report);
        let mut entries: Vec<_> = file.tables("tool").iter().map(Entry::new).collect();
        for entry in &entries {
            entry.check_marked(file.has("pack"), report);
        }
        let mut names = 0;
        if let Some(extra) = entries.iter().find(|entry| {
            names += entry.names.len() * entry.servers.len();
            names > MAX_NAMES
        }) {
            report.add(
                extra.place(),
                format!("the policy names more than {MAX_NAMES} tools"),
                "use fewer; a name may hold `*`",
            );
            entries.clear();
        }
        entries.extend(packs::used_by(&file, earlier, report));
        let rules =
            file.tables("rule").iter().filter_map(|table| Some((rule(table, report)?, table.place_of("name").clone())));
        Self {
            rules: rules.collect(),
            defaults: file.table("defaults").cloned().unwrap_or_default(),
            source,
            entries,
            file,
        }
    }

    /// Where this layer turns off one of the things in `[allow]`.
    pub fn forbids(&self, what: &str) -> Option<&Location> {
        self.file.table("allow").filter(|allow| allow.flag(what) == Some(false)).map(|allow| allow.place_of(what))
    }
}

impl Entry {
    pub fn new(table: &Table) -> Self {
        let mut settings = table.clone();
        settings.remove(&["name", "server", "when"]);
        settings.at = table.place_of("name").clone();
        // An entry with no `effect` declares a write. Setting that here makes it bind later layers like any other
        // setting, and keeps `[defaults]` from filling in another effect.
        if let Some(key) = keys::find(&[SETTINGS], "effect").filter(|_| !settings.has("effect")) {
            settings.set(Field { key, at: settings.at.clone(), value: Setting::Text("write".into()) });
        }
        let servers = if table.has("server") { table.names("server").to_vec() } else { vec!["*".into()] };
        let (names, when) = (table.names("name").to_vec(), table.expr("when").cloned());
        Self { names, servers, when, settings, pack: None, prefix: Prefix::Stated(String::new()) }
    }

    /// Whether the entry's names fit this server and tool. Its `when` is not looked at.
    pub fn names_call(&self, server: &str, tool: &str) -> bool {
        self.names.iter().any(|name| glob::matches(name, tool))
            && self.servers.iter().any(|name| glob::matches(name, server))
    }

    /// Like `names_call`, for a tool whose name may have a gateway's prefix, which it gives. `recognised` is the
    /// context's `pack`.
    pub fn prefix_in<'t>(&self, server: &str, tool: &'t str, recognised: Option<&str>) -> Option<&'t str> {
        let fits = |prefix: &&str| tool.strip_prefix(*prefix).is_some_and(|own| self.names_call(server, own));
        match (&self.prefix, &self.pack) {
            (Prefix::Stated(prefix), _) => tool.get(..prefix.len()).filter(|start| start == prefix).filter(fits),
            (Prefix::Found, Some((pack, _))) => {
                [""].into_iter().chain(recognition::prefixes(pack, tool, recognised)).find(fits)
            }
            (Prefix::Found, None) => None,
        }
    }

    /// A pack's entry with a gateway's prefix on the tools that it calls.
    pub fn under(mut self, prefix: &str) -> Self {
        for field in self.settings.fields.iter_mut().filter(|_| self.pack.is_some()) {
            let Setting::Table(table) = &mut field.value else { continue };
            for inner in table.fields.iter_mut().filter(|inner| ["tool", "account_tool"].contains(&inner.key.name)) {
                if let Setting::Text(tool) = &mut inner.value {
                    tool.insert_str(0, prefix);
                }
            }
        }
        self
    }

    pub fn is_read(&self) -> bool {
        self.settings.text("effect") == Some("read")
    }

    /// The line of the user's own file that brings this entry in.
    pub fn place(&self) -> &Location {
        self.pack.as_ref().map_or(&self.settings.at, |(_, used_at)| used_at)
    }

    /// Its settings once the user has opted in to markers.
    pub fn marked(&self) -> Table {
        let mut settings = self.settings.clone();
        if let Some(changes) = self.settings.table("marked") {
            settings.amend(changes);
        }
        settings.remove(&["marked"]);
        settings
    }

    fn check_marked(&self, in_pack: bool, report: &mut Report) {
        match self.settings.field("marked") {
            Some(marked) if !in_pack => {
                report.add(&marked.at, "only a pack can have `marked`", "put these settings in the entry itself")
            }
            Some(marked) => require_whole(&self.marked(), &marked.at, report),
            None => {}
        }
    }
}

/// Reports the required keys that are missing after an amendment. For example, amending only `read_back.lag` is an
/// error if the entry had no read-back, since the result has no `read_back.tool`.
pub fn require_whole(settings: &Table, changed_at: &Location, report: &mut Report) {
    for field in &settings.fields {
        let Setting::Table(table) = &field.value else { continue };
        for missing in keys::each(field.key.inner()).filter(|key| key.required && !table.has(key.name)) {
            let (outer, inner) = (field.key.name, missing.name);
            let help =
                format!("the entry has no `{outer}` to change, so add `{outer}.{inner} = {}` too", missing.example);
            report.add(changed_at, format!("`{outer}` has no `{inner}`"), help);
        }
    }
}

fn rule(table: &Table, report: &mut Report) -> Option<Rule> {
    let then = if table.text("then")? == "deny" { Then::Deny } else { Then::Ask };
    if then == Then::Ask && table.is_on("reads") {
        report.add(
            table.place_of("reads"),
            "only a deny rule can cover reads",
            "write `then = \"deny\"`, or declare the tool a write",
        );
    }
    Some(Rule {
        name: table.text("name")?.to_owned(),
        when: table.expr("when")?.clone(),
        then,
        expires_ms: table.number("expires").unwrap_or(DEFAULT_EXPIRES_MS),
        message: table.text("message").map(str::to_owned),
        reads: table.is_on("reads"),
    })
}
