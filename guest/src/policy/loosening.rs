//! Finds every attempt of a layer to loosen the layers before it.

use super::Rule;
use super::infer::names_a_read;
use super::keys::{READ_BACK_TOOLS, Shape, Tighter};
use super::layer::{Entry, Layer};
use super::settings::{Field, Table};
use super::stack::{Loosening, Stack};
use crate::base::diagnostic::{Location, Report, excerpt};
use crate::base::glob;
use crate::expr::Vars;

pub fn check(earlier: &[Layer], layer: &Layer, report: &mut Report) {
    check_rule_names(earlier, layer, report);
    if earlier.is_empty() {
        return;
    }
    for before in earlier {
        check_switches(before, layer, report);
    }
    let mut check = Check { earlier, layer, report };
    check.defaults();
    for entry in &layer.entries {
        for (server, tool) in calls_of(entry) {
            check.entry(entry, server, tool);
        }
    }
}

/// Could this rule stop some call to this tool? It could, unless the names of server and tool alone make its `when`
/// false.
pub fn may_fire(rule: &Rule, server: Option<&str>, tool: &str) -> bool {
    let vars = Vars::default().text("tool", tool);
    rule.when.test(&server.map_or(vars.clone(), |server| vars.text("server", server))) != Ok(false)
}

fn calls_of(entry: &Entry) -> impl Iterator<Item = (&str, &str)> {
    entry.servers.iter().flat_map(|server| entry.names.iter().map(move |tool| (server.as_str(), tool.as_str())))
}

fn check_rule_names(earlier: &[Layer], layer: &Layer, report: &mut Report) {
    for (index, (rule, at)) in layer.rules.iter().enumerate() {
        let mut before = earlier.iter().flat_map(|layer| &layer.rules).chain(layer.rules.iter().take(index));
        if let Some((_, other)) = before.find(|(known, _)| known.name == rule.name && known != rule) {
            let message = format!("the rule `{}` cannot replace the one", excerpt(&rule.name));
            report.conflict(at, &message, other, "give it another name; both rules then apply");
        }
    }
}

fn check_switches(before: &Layer, layer: &Layer, report: &mut Report) {
    let labels = "label_sources";
    if (before.file.flag(labels), layer.file.flag(labels)) == (Some(true), Some(false)) {
        let (at, bound) = (layer.file.place_of(labels), before.file.place_of(labels));
        report.conflict(at, "`label_sources` loosens what is set", bound, "remove it: a later policy may only tighten");
    }
    for name in ["allow", "limits"] {
        let (Some(earlier), Some(later)) = (before.file.table(name), layer.file.table(name)) else { continue };
        for field in &later.fields {
            if let Some(bound) = earlier.field(field.key.name).filter(|bound| field.rank() > bound.rank()) {
                let message = format!("`{name}.{}` loosens what is set", field.key.name);
                report.conflict(&field.at, &message, &bound.at, "remove it: a later policy may only tighten");
            }
        }
    }
}

struct Check<'c> {
    earlier: &'c [Layer],
    layer: &'c Layer,
    report: &'c mut Report,
}

impl<'c> Check<'c> {
    fn forbidden(&self, what: &str) -> Option<&'c Location> {
        self.earlier.iter().find_map(|layer| layer.forbids(what))
    }

    fn earlier_entries(&self) -> impl Iterator<Item = &'c Entry> + use<'c> {
        self.earlier.iter().flat_map(|layer| &layer.entries)
    }

    fn defaults(&mut self) {
        let defaults = &self.layer.defaults;
        if defaults.fields.is_empty() {
            return;
        }
        self.compare(None, None, glob::ANYTHING, glob::ANYTHING);
        for before in self.earlier_entries() {
            for (server, tool) in calls_of(before) {
                self.compare(Some(before), None, server, tool);
            }
        }
        self.exempts_unseen_tools(defaults);
        let effect_at = defaults.place_of("effect");
        let lowers = defaults.text("effect").is_some_and(|effect| effect != "write");
        let guards = ["undeclared_writes", "new_contracts", "hints", "name_rules"];
        if let Some(other) = guards.iter().find_map(|what| self.forbidden(what)).filter(|_| lowers) {
            self.report.conflict(
                effect_at,
                "this `effect` lets every tool past what is set",
                other,
                "declare each tool by name",
            );
        }
        if defaults.text("effect") == Some("read") {
            self.treated_as_read(effect_at, "*", "*", false);
        }
        if let Some(read_back) = defaults.table("read_back") {
            self.reads_with(read_back, "*");
        }
        if let Some(other) = self.forbidden("new_contracts") {
            let facts = [
                "identity",
                "target",
                "items",
                "conditional",
                "in_flight",
                "presume_lost_after",
                "key",
                "marker",
                "outcome",
                "read_back",
                "undo",
            ];
            let never_adds = defaults.field("adds").filter(|_| !defaults.is_on("adds"));
            for fact in facts.iter().filter_map(|name| defaults.field(name)).chain(never_adds) {
                let message = format!("`{}` makes a new contract, which is forbidden", fact.key.name);
                self.report.conflict(&fact.at, &message, other, "ask the owner of that policy to add it");
            }
        }
    }

    fn entry(&mut self, entry: &'c Entry, server: &str, tool: &str) {
        if self.report.is_full() || !is_reached(self.layer, entry, server, tool) {
            return;
        }
        self.compare(None, Some(entry), server, tool);
        let mut covered = false;
        for before in self.earlier_entries() {
            // Entries with different `when`s may never fit the same call, so they are not compared. If both do fit one,
            // `Stack` ignores whatever the later entry loosens.
            if before.when.is_some() && entry.when.is_some() && before.when != entry.when {
                continue;
            }
            for (other_server, other_tool) in calls_of(before) {
                if let Some(tool) = glob::overlap(tool, other_tool)
                    && let Some(server) = glob::overlap(server, other_server)
                {
                    self.compare(Some(before), Some(entry), &server, &tool);
                }
            }
            covered |= before.names_call(server, tool) && (before.when.is_none() || before.when == entry.when);
        }
        if let Some(read_back) = entry.settings.table("read_back").filter(|_| entry.pack.is_none())
            && !self.earlier_entries().any(|before| before.settings.table("read_back") == Some(read_back))
        {
            self.reads_with(read_back, server);
        }
        if covered {
            return;
        }
        if glob::is_glob(tool) && entry.pack.is_none() && !names_a_read(tool) {
            self.exempts_unseen_tools(&entry.settings);
        }
        let shown = excerpt(tool);
        if let Some(other) = self.forbidden("new_contracts") {
            let what = entry
                .pack
                .as_ref()
                .map_or(format!("a contract for `{shown}`"), |(pack, _)| format!("the pack `{pack}`"));
            self.report.conflict(
                entry.place(),
                &format!("{what} is new, which is forbidden"),
                other,
                "ask the owner of that policy to add it",
            );
        }
        if let Some(other) = self.forbidden("undeclared_writes").filter(|_| glob::is_glob(tool) && entry.pack.is_none())
        {
            let message = format!("`{shown}` declares tools unseen, while undeclared writes are refused");
            self.report.conflict(entry.place(), &message, other, "list the tools by name");
        }
        if entry.is_read() {
            self.treated_as_read(entry.place(), server, tool, entry.pack.is_some());
        }
    }

    fn reads_with(&mut self, read_back: &Table, server: &str) {
        for key in READ_BACK_TOOLS {
            if let Some(tool) = read_back.text(key) {
                self.treated_as_read(read_back.place_of(key), server, tool, false);
            }
        }
    }

    /// Refuses an entry with a `*` in its name that would free tools from an earlier `[defaults]`. For example, `effect
    /// = "read"` frees them from a strict `repeat`, and `adds = false` from `repeat = "auto"`.
    fn exempts_unseen_tools(&mut self, settings: &Table) {
        let defaults = || self.earlier.iter().map(|layer| &layer.defaults);
        let is_strict = |field: &&Field| {
            matches!(field.key.name, "repeat" | "release" | "across" | "adds" | "presume_lost_after")
                && field.rank() > Some(0)
        };
        let no_write = settings.field("effect").filter(|_| settings.text("effect") != Some("write"));
        let strict = defaults().flat_map(|defaults| &defaults.fields).find(is_strict);
        let never_adds = settings.field("adds").filter(|_| !settings.is_on("adds"));
        let auto = defaults().find(|it| it.text("repeat") == Some("auto")).and_then(|it| it.field("repeat"));
        if let Some((exemption, demand)) = no_write.zip(strict).or(never_adds.zip(auto)) {
            let (name, demanded) = (exemption.key.name, demand.key.name);
            let message = format!("this `{name}` takes tools unseen past the `{demanded}` that is set");
            self.report.conflict(&exemption.at, &message, &demand.at, "declare each tool by name");
        }
    }

    /// Resolves a call to `tool` as the guard would, supposing that the `when` of the given entries holds.
    fn compare(&mut self, before: Option<&Entry>, entry: Option<&Entry>, server: &str, tool: &str) {
        if self.report.is_full() || entry.is_some_and(|entry| !is_reached(self.layer, entry, server, tool)) {
            return;
        }
        let supposed = |candidate: &Entry| {
            [before, entry]
                .iter()
                .flatten()
                .any(|given| std::ptr::eq(*given, candidate) || (given.when.is_some() && given.when == candidate.when))
        };
        let first_fit = |layer: &'c Layer| {
            layer.entries.iter().find(|candidate| {
                candidate.names_call(server, tool) && (candidate.when.is_none() || supposed(candidate))
            })
        };
        let mut stack = Stack::default();
        for layer in self.earlier {
            stack.push(&layer.defaults, first_fit(layer));
        }
        stack.refused.clear();
        let entry = first_fit(self.layer);
        stack.push(&self.layer.defaults, entry);
        let earlier_pack = self.earlier.iter().filter_map(first_fit).find(|fit| fit.pack.is_some());
        for mut loosening in stack.refused {
            // The user cannot open a built-in pack, so the error points at the `use` that brought it in.
            if let Some(pack) =
                earlier_pack.filter(|_| !self.earlier.iter().any(|layer| loosening.earlier.is_in(&layer.source)))
            {
                loosening.earlier = pack.place().clone();
            }
            self.refuse(&loosening, entry);
        }
    }

    fn refuse(&mut self, loosening: &Loosening, entry: Option<&Entry>) {
        let Loosening { name, attempt, earlier } = loosening;
        let in_pack = entry.and_then(|entry| entry.pack.as_ref()).filter(|_| !attempt.at.is_in(&self.layer.source));
        if let Some((pack, used_at)) = in_pack {
            let help = format!("narrow the pack with `server`, or make it agree with `amend.{pack}.<tool>.{name}`");
            return self.report.conflict(
                used_at,
                &format!("`{name}` in the pack `{pack}` loosens what is set"),
                earlier,
                help,
            );
        }
        let allowed = match (attempt.key.tighter, &attempt.key.shape) {
            (Tighter::Higher(_), Shape::OneOf(words)) => {
                format!("move it only towards \"{}\"", words.last().unwrap_or(&""))
            }
            (Tighter::Higher(_), Shape::Flag) => "only turn it on".into(),
            (Tighter::Lower(_), Shape::Flag) => "only turn it off".into(),
            (Tighter::Higher(_), _) => "only lengthen one that the earlier policy has".into(),
            (Tighter::Lower(_), _) => "only shorten one that the earlier policy has".into(),
            (Tighter::MoreDoubt, _) => "add only rules that say \"unknown\"".into(),
            _ => "not add or change it".into(),
        };
        let help = format!(
            "a later policy may {allowed}; remove it, or keep it to tools that the earlier policy does not cover"
        );
        self.report.conflict(&attempt.at, &format!("`{name}` loosens what is set"), earlier, help);
    }

    /// Refuses to let this layer call a tool a read if an earlier layer's rule may stop that tool, since a read
    /// bypasses every rule without `reads = true`. A pack's read is refused only if the rule depends on the tool's
    /// name: otherwise one rule about all tools would forbid every pack.
    fn treated_as_read(&mut self, at: &Location, server: &str, pattern: &str, by_pack: bool) {
        let server = Some(server).filter(|server| !glob::is_glob(server));
        let named_reads = self.forbidden("name_rules").is_none();
        for (rule, rule_at) in self.earlier.iter().flat_map(|layer| &layer.rules).filter(|(rule, _)| !rule.reads) {
            if by_pack && may_fire(rule, server, glob::ANYTHING) {
                continue;
            }
            let is_read =
                |tool: &str| match self.earlier_entries().find(|entry| entry.names_call(server.unwrap_or("*"), tool)) {
                    Some(entry) => entry.is_read(),
                    None => named_reads && names_a_read(tool),
                };
            let mut tools = rule.when.strings().filter(|tool| glob::matches(pattern, tool)).chain([pattern]);
            if tools.any(|tool| may_fire(rule, server, tool) && !is_read(tool)) {
                let message = format!(
                    "treating `{}` as a read takes it past the rule `{}`",
                    excerpt(pattern),
                    excerpt(&rule.name)
                );
                let help = "declare it with `effect = \"idempotent\"`, which rules cover, or have the earlier policy declare it a read";
                self.report.conflict(at, &message, rule_at, help);
            }
        }
    }
}

/// Can a call to `tool` get as far as this entry, or does an entry above it in its layer always fit first?
fn is_reached(layer: &Layer, entry: &Entry, server: &str, tool: &str) -> bool {
    shadowed_by(layer, entry, server, tool).is_none()
}

pub fn shadowed_by<'l>(layer: &'l Layer, entry: &Entry, server: &str, tool: &str) -> Option<&'l Entry> {
    let mut before = layer.entries.iter().take_while(|other| !std::ptr::eq(*other, entry));
    before.find(|other| other.names_call(server, tool) && (other.when.is_none() || other.when == entry.when))
}
