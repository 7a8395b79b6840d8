//! Finds the contract for a call.

use std::cell::LazyCell;
use std::rc::Rc;

use serde_json::Value as Json;

use super::assemble::Grounds;
use super::candidates::Reads;
use super::definition::Definition;
use super::infer::{self, Inferred};
use super::layer::Entry;
use super::loosening::may_fire;
use super::packs::Pack;
use super::settings::{Setting, Table};
use super::stack::Stack;
use super::{Class, Contract, Lookup, Policy, assemble, offer, recognition};
use crate::base::json;
use crate::expr::{Expr, Vars};

const MAX_CACHED: usize = 4096;

/// Conditions, each with the contract that it picks.
type Cases = Vec<(Expr, Rc<Contract>)>;

/// Everything about a call that its contract depends on. Contracts are cached under this.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Choice {
    /// The entry that fits in each layer.
    entries: Vec<Option<Fit>>,
    recognised: Option<(&'static str, usize)>,
    published: Option<String>,
    /// What a gateway has put in front of the name that a pack knows the tool by.
    prefix: String,
    guess: Guess,
    seems_to_add: bool,
    /// A later layer calls the tool a read, but an earlier layer has a rule that may stop it. Reads bypass most rules,
    /// so the tool is treated as an idempotent write.
    ruled: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Entry(usize),
    /// This entry's `when` failed to evaluate, so nobody knows whether the entry applies. To be safe, the call is a
    /// write that takes only `redact` from the entry.
    Doubt(usize),
}

/// What a tool is taken for when no policy says.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Guess {
    ReadByHint,
    ReadByName,
    ReadByDescription,
    IdempotentByHint,
    /// The hint says that it is idempotent, but its name says that it adds.
    WriteByName,
    WriteByHint,
    Write,
}

impl Guess {
    fn class_and_source(self) -> (Class, &'static str) {
        match self {
            Self::ReadByHint => (Class::Read, "hint"),
            Self::ReadByName => (Class::Read, "name"),
            Self::ReadByDescription => (Class::Read, "description"),
            Self::IdempotentByHint => (Class::Idempotent, "hint"),
            Self::WriteByName => (Class::Write, "name"),
            Self::WriteByHint => (Class::Write, "hint"),
            Self::Write => (Class::Write, "default"),
        }
    }
}

impl Fit {
    fn prefix<'t>(self, entries: &[Entry], call: &Lookup<'t>) -> Option<&'t str> {
        let (Self::Entry(index) | Self::Doubt(index)) = self;
        entries.get(index)?.prefix_in(call.server, call.tool, call.pack).filter(|prefix| !prefix.is_empty())
    }

    fn entry(self, entries: &[Entry]) -> Option<Entry> {
        let (Self::Entry(index) | Self::Doubt(index)) = self;
        let mut entry = entries.get(index)?.clone();
        if let Self::Doubt(_) = self {
            let mut plain = Entry::new(&Table { at: entry.settings.at.clone(), fields: Vec::new() }).settings;
            plain.fields.extend(entry.settings.field("redact").cloned());
            entry.settings = plain;
        }
        Some(entry)
    }
}

impl Policy {
    /// Never parses `call.args` or `call.context` unless a `when` needs them. Gives the same `Rc` for the same entry.
    pub fn contract_for(&self, call: &Lookup) -> Rc<Contract> {
        self.contract_if(call, &|when| holds(when, call))
    }

    /// The contract of a tool of which only the name is known, supposing that every `when` holds. An empty name gives
    /// the defaults and what the policy says of every tool.
    pub fn contract_by_name(&self, server: &str, tool: &str) -> Rc<Contract> {
        self.contract_if(&Lookup::of_write(server, tool, &Rc::default), &|_| Ok(true))
    }

    /// For a tool as MCP lists it, with no call at hand: its contract if no `when` holds, and each `when` that picks
    /// another.
    pub fn contracts_of(
        &self,
        server: &str,
        tool: &Json,
        pack: Option<&str>,
        published: Option<&str>,
    ) -> Option<(Rc<Contract>, Cases)> {
        let definition = Definition::of(tool)?;
        let hint = |name| tool.get("annotations")?.get(name)?.as_bool();
        let inferred = LazyCell::new(|| infer::infer(definition));
        let call = Lookup {
            server,
            tool: definition.name,
            read_only_hint: hint("readOnlyHint"),
            idempotent_hint: hint("idempotentHint"),
            inferred: Some(&|| *inferred),
            pack,
            published,
            args: &Rc::default,
            context: &Rc::default,
        };
        let otherwise = self.contract_if(&call, &|_| Ok(false));
        let recognised = self.recognised(pack, call.tool);
        let entries =
            self.layers.iter().flat_map(|layer| &layer.entries).chain(recognised.iter().flat_map(|pack| &pack.entries));
        let conditions = entries
            .filter(|entry| entry.prefix_in(server, call.tool, pack).is_some())
            .filter_map(|it| it.when.as_ref());
        let cases = conditions.map(|when| (when.clone(), self.contract_if(&call, &|other| Ok(other == when))));
        let cases = cases.filter(|(_, contract)| !Rc::ptr_eq(contract, &otherwise)).collect();
        Some((otherwise, cases))
    }

    /// Those of a server's tools that are reads whatever their arguments, from which to pick a write's candidates.
    pub fn reads_among<'d>(&self, server: &str, definitions: &'d [Json], pack: Option<&str>) -> Reads<'d> {
        Reads::new(definitions, |tool| {
            self.contracts_of(server, tool, pack, None).is_some_and(|(otherwise, cases)| {
                cases.iter().map(|(_, contract)| contract).chain([&otherwise]).all(|it| it.class == Class::Read)
            })
        })
    }

    /// The contract when `holds` says which conditions are true.
    pub(super) fn contract_if(&self, call: &Lookup, holds: &dyn Fn(&Expr) -> Result<bool, String>) -> Rc<Contract> {
        let entries: Vec<_> = self.layers.iter().map(|layer| first_fit(&layer.entries, call, holds)).collect();
        let declared_in = entries.iter().position(Option::is_some);
        let mut prefix =
            self.layers.iter().zip(&entries).find_map(|(layer, fit)| fit.as_ref()?.prefix(&layer.entries, call));
        let recognised = self.recognised(call.pack, call.tool).filter(|_| declared_in.is_none()).and_then(|pack| {
            let Fit::Entry(index) = first_fit(&pack.entries, call, holds)? else { return None };
            prefix = Fit::Entry(index).prefix(&pack.entries, call);
            Some((pack.name, index))
        });
        let lowered_in = match declared_in {
            None if recognised.is_some() => self.layers.len(),
            _ => self
                .layers
                .iter()
                .zip(&entries)
                .position(|(layer, fit)| fit.is_some() || layer.defaults.has("effect"))
                .unwrap_or(0),
        };
        let inferred = LazyCell::new(|| call.inferred.map_or_else(|| infer::from_name(call.tool), |given| given()));
        let guess = || self.guess(call, &|| *inferred);
        let is_offered = |published: &&str| {
            declared_in.is_none() && (recognised.is_none() || offer::is_gated(published)) && self.believes_servers()
        };
        let published = call.published.filter(is_offered).map(str::to_owned);
        let prefix = prefix.unwrap_or_default().to_owned();
        let mut choice =
            Choice { entries, recognised, published, prefix, guess: Guess::Write, seems_to_add: false, ruled: false };
        if declared_in.is_none() {
            choice.guess = guess();
        }
        let contract = self.cached(&choice);
        // Most calls are reads, and one that has a hint or a contract needs no look at its description.
        choice.seems_to_add =
            contract.class == Class::Write && matches!(*inferred, Inferred::Adds | Inferred::LikelyAdds);
        let mut rules_above = self.layers.iter().take(lowered_in).flat_map(|layer| &layer.rules);
        choice.ruled = contract.class == Class::Read
            && lowered_in > 0
            && guess() > Guess::ReadByDescription
            && rules_above.any(|(rule, _)| !rule.reads && may_fire(rule, Some(call.server), call.tool));
        if choice.ruled || choice.seems_to_add { self.cached(&choice) } else { contract }
    }

    pub(super) fn recognised(&self, pack: Option<&str>, tool: &str) -> Option<Rc<Pack>> {
        Pack::named(recognition::of_tool(pack, tool).filter(|_| self.allows_recognition())?.0)
    }

    pub(super) fn allows_recognition(&self) -> bool {
        ["recognised_packs", "new_contracts", "name_rules"].iter().all(|what| self.allows(what))
    }

    fn guess(&self, call: &Lookup, inferred: &dyn Fn() -> Inferred) -> Guess {
        let trusted = |hint: Option<bool>| hint == Some(true) && self.allows("hints");
        let reads = |by| call.read_only_hint != Some(false) && self.allows("name_rules") && inferred() == by;
        if trusted(call.read_only_hint) {
            Guess::ReadByHint
        } else if reads(Inferred::ReadByName) {
            Guess::ReadByName
        } else if reads(Inferred::ReadByDescription) && self.allows("hints") {
            Guess::ReadByDescription
        } else if trusted(call.idempotent_hint) {
            if inferred() == Inferred::Adds { Guess::WriteByName } else { Guess::IdempotentByHint }
        } else if call.read_only_hint == Some(false) {
            Guess::WriteByHint
        } else {
            Guess::Write
        }
    }

    fn cached(&self, choice: &Choice) -> Rc<Contract> {
        if let Some(known) = self.contracts.borrow().get(choice) {
            return Rc::clone(known);
        }
        let contract = Rc::new(self.build(choice));
        let mut cached = self.contracts.borrow_mut();
        // A policy makes only so many contracts, but there is no end to those that a server can publish, or to prefixes.
        if cached.len() >= MAX_CACHED {
            cached.retain(|choice, _| choice.published.is_none() && choice.prefix.is_empty());
        }
        cached.insert(choice.clone(), Rc::clone(&contract));
        contract
    }

    fn build(&self, choice: &Choice) -> Contract {
        let mut stack = Stack::default();
        let mut declared_by = None;
        for (layer, fit) in self.layers.iter().zip(&choice.entries) {
            let entry = fit.and_then(|fit| fit.entry(&layer.entries)).map(|entry| entry.under(&choice.prefix));
            stack.push(&layer.defaults, entry.as_ref());
            declared_by = declared_by.or(entry);
        }
        let guess = match (choice.guess, stack.settings.flag("adds")) {
            (Guess::WriteByName, Some(false)) => Guess::IdempotentByHint,
            (guess, _) => guess,
        };
        let (guessed, guessed_by) = guess.class_and_source();
        let mut class = assemble::class_in(&stack.settings).unwrap_or(guessed);
        let mut source = match (&declared_by, stack.settings.field("effect")) {
            (Some(Entry { pack: Some((pack, _)), settings, .. }), _) if assemble::class_in(settings) == Some(class) => {
                format!("pack {pack}")
            }
            (Some(entry), _) if assemble::class_in(&entry.settings) == Some(class) => entry.settings.at.to_string(),
            (_, Some(effect)) => effect.at.to_string(),
            (_, None) => guessed_by.to_owned(),
        };
        let mut of_pack = Table::default();
        if let Some((pack, entry)) =
            choice.recognised.and_then(|(name, index)| Some((name, Pack::named(name)?.entries.get(index)?.clone())))
        {
            let known = assemble::class_in(&entry.settings).unwrap_or(Class::Write);
            if !stack.settings.has("effect") && strictness(known) <= strictness(class) {
                (class, source) = (known, format!("pack {pack}"));
            }
            of_pack = entry.under(&choice.prefix).settings;
            keep_only_evidence(&mut of_pack);
        }
        let published = choice.published.as_ref().and_then(|text| json::parse(text, self.limits.depth).ok());
        if let Some(Ok(mut settings)) =
            published.filter(|_| class != Class::Read).as_ref().map(offer::published_settings)
        {
            if settings.text("effect") == Some("idempotent") && !stack.settings.has("effect") {
                (class, source) = (Class::Idempotent, "server".to_owned());
            }
            keep_only_evidence(&mut settings);
            stack.push(&settings, None);
            // There is a pack too only behind a gate. It still knows the server's own answers.
            of_pack.fields.retain(|field| field.key.name == "outcome");
        }
        stack.push(&of_pack, None);
        if choice.ruled {
            class = Class::Idempotent;
        }
        let (declared, seems_to_add, repeats_auto) = (declared_by.is_some(), choice.seems_to_add, self.repeats_auto);
        let grounds = Grounds { class, declared, source, seems_to_add, repeats_auto };
        Contract { prefix: choice.prefix.clone(), ..assemble::contract(&stack.settings, grounds) }
    }
}

fn strictness(class: Class) -> u8 {
    match class {
        Class::Read => 0,
        Class::Idempotent => 1,
        Class::Write => 2,
    }
}

/// Cuts the settings of a recognised pack or a published contract down to those that help to find out what
/// happened. The user did not ask for it, so it must not hold more calls, or put markers into text that people read.
fn keep_only_evidence(settings: &mut Table) {
    let needs = |name: &str, variable| {
        let parts = settings
            .table(name)
            .into_iter()
            .flat_map(|table| table.fields.iter().filter_map(|field| table.expr(field.key.name)));
        parts.into_iter().any(|expr| expr.uses(variable))
    };
    let lost: Vec<_> =
        ["read_back", "undo"].into_iter().filter(|name| needs(name, "marker") || needs(name, "item")).collect();
    // Without its items a batch is one write that may be half made, so nothing may license sending it again.
    if settings.has("items") && !settings.is_on("atomic") {
        settings.remove(&["key", "conditional", "in_flight", "read_back"]);
    }
    settings.remove(&lost);
    if settings.is_on("adds") {
        settings.remove(&["adds"]);
    }
    for field in &mut settings.fields {
        if let Setting::Table(table) = &mut field.value {
            table.remove(&["after"]);
        }
    }
    settings.remove(&[
        "effect",
        "identity",
        "target",
        "across",
        "items",
        "repeat",
        "repeat_window",
        "retention",
        "release",
        "presume_lost_after",
        "timeout",
        "max_wait",
        "marker",
        "marked",
    ]);
}

fn first_fit(entries: &[Entry], call: &Lookup, holds: &dyn Fn(&Expr) -> Result<bool, String>) -> Option<Fit> {
    let mut named =
        entries.iter().enumerate().filter(|(_, entry)| entry.prefix_in(call.server, call.tool, call.pack).is_some());
    named.find_map(|(index, entry)| match entry.when.as_ref().map_or(Ok(true), holds) {
        Ok(fits) => fits.then_some(Fit::Entry(index)),
        Err(_) => Some(Fit::Doubt(index)),
    })
}

fn holds(when: &Expr, call: &Lookup) -> Result<bool, String> {
    let (args, context) = (when.uses("args").then(call.args), when.uses("context").then(call.context));
    let mut vars = Vars::default().text("server", call.server).text("tool", call.tool);
    for (name, value) in [("args", &args), ("context", &context)] {
        if let Some(value) = value {
            vars = vars.json(name, value);
        }
    }
    when.test(&vars)
}
