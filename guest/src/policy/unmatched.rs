//! Names in a policy or a task that fit none of a server's tools. Such a contract guards nothing, and such an obligation
//! is never met, with no error to say so.

use std::collections::BTreeSet;

use super::Policy;
use super::layer::{Entry, Layer};
use super::recognition::Recognition;
use crate::base::diagnostic::{Diagnostic, Location, excerpt, quoted_list, suggest};
use crate::base::glob;
use crate::base::order::Gather;
use crate::record::task::TaskSpec;

/// Finding the likeliest tool compares a name with every tool's, so it is done for no more names than this.
const MAX_LOOKED_INTO: usize = 20;
const MAX_LISTED: usize = 5;

struct Server<'a> {
    name: &'a str,
    tools: Vec<&'a str>,
}

impl Server<'_> {
    fn has(&self, pattern: &str) -> bool {
        match glob::is_glob(pattern) {
            true => self.tools.iter().any(|tool| glob::matches(pattern, tool)),
            false => self.tools.binary_search(&pattern).is_ok(),
        }
    }

    fn is_meant_by(&self, entry: &Entry) -> bool {
        entry.servers.iter().any(|pattern| glob::matches(pattern, self.name))
    }

    /// The help that names the tool which was most likely meant: a misspelling, or the name behind a gateway's prefix.
    fn likeliest(&self, name: &str) -> Option<String> {
        let has_prefix =
            |tool: &&str| tool.strip_suffix(name).is_some_and(|it| it.ends_with(['_', '-', '.', '/', ':']));
        let tool = self.tools.iter().copied().find(has_prefix).or_else(|| suggest(name, &self.tools))?;
        Some(format!("did you mean `{}`?", excerpt(tool)))
    }

    fn lacks(&self, tool: &str) -> String {
        format!("server `{}` has no tool `{}`", excerpt(self.name), excerpt(tool))
    }
}

pub fn warnings(policy: &Policy, task: Option<&TaskSpec>, server: &str, tools: &[String]) -> Vec<Diagnostic> {
    let tools: BTreeSet<_> = tools.iter().map(String::as_str).gather();
    let server = Server { name: server, tools: tools.into_iter().collect() };
    let mut all = Vec::new();
    for layer in &policy.layers {
        all.extend(of_names(layer, &server));
        all.extend(of_packs(layer, &server));
        all.extend(of_tools_called(layer, &server));
    }
    all.extend(task.into_iter().flat_map(|task| of_obligations(task, &server)));
    all
}

/// One policy may serve many servers, so the names that are like none of this one's tools share a single warning.
fn of_names(layer: &Layer, server: &Server) -> Vec<Diagnostic> {
    let entries = layer.entries.iter().filter(|entry| entry.pack.is_none() && server.is_meant_by(entry));
    let names = entries.flat_map(|entry| entry.names.iter().map(|name| (name.as_str(), entry.place())));
    let mut seen = BTreeSet::new();
    let unmatched = names.filter(|(name, _)| seen.insert(*name) && !server.has(name));
    let (mut warnings, mut strangers) = (Vec::new(), Vec::<(&str, &Location)>::new());
    for (index, (name, at)) in unmatched.enumerate() {
        match (index < MAX_LOOKED_INTO).then(|| server.likeliest(name)).flatten() {
            Some(help) => {
                warnings.push(at.diagnostic(format!("{}, so its contract does nothing", server.lacks(name)), help))
            }
            None => strangers.push((name, at)),
        }
    }
    let Some((first, at)) = strangers.first() else { return warnings };
    let message = if strangers.len() == 1 {
        format!("{}, so its contract does nothing", server.lacks(first))
    } else {
        let listed: Vec<_> = strangers.iter().take(MAX_LISTED).map(|(name, _)| *name).collect();
        let rest = if strangers.len() > listed.len() { ", ..." } else { "" };
        let (count, server) = (strangers.len(), excerpt(server.name));
        format!("{count} names in contracts fit no tool of server `{server}`: {}{rest}", quoted_list(&listed))
    };
    warnings.push(at.diagnostic(message, "correct `name`, or give `server` in an entry that is for another server"));
    warnings
}

/// A server may offer only some of a pack's tools, but not none of them.
fn of_packs(layer: &Layer, server: &Server) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    let prefixes =
        layer.file.has("use").then(|| Recognition::of(server.tools.iter().copied()).with_prefixes()).flatten();
    for used in layer.file.tables("use") {
        let Some(pack) = used.text("pack") else { continue };
        let is_of_pack = |entry: &&Entry| entry.pack.as_ref().is_some_and(|(name, _)| *name == pack);
        let entries: Vec<_> = layer.entries.iter().filter(is_of_pack).filter(|it| server.is_meant_by(it)).collect();
        let fits = |entry: &&Entry| {
            server.tools.iter().any(|tool| entry.prefix_in(server.name, tool, prefixes.as_deref()).is_some())
        };
        if !entries.is_empty() && !entries.iter().any(fits) {
            let message = format!("the pack `{pack}` fits no tool of server `{}`", excerpt(server.name));
            let help = format!("if it is for another server, write `{{ pack = \"{pack}\", server = \"NAME\" }}`");
            warnings.push(used.at.diagnostic(message, help));
        }
    }
    warnings
}

/// The read-backs and undos of the contracts that do fit.
fn of_tools_called(layer: &Layer, server: &Server) -> Vec<Diagnostic> {
    let entries = layer.entries.iter().filter(|entry| entry.pack.is_none() && server.is_meant_by(entry));
    let fitting = entries.filter(|entry| entry.names.iter().any(|name| server.has(name)));
    let parts = fitting.flat_map(|entry| ["read_back", "undo"].map(|part| Some((part, entry.settings.table(part)?))));
    let called = parts.flatten().filter_map(|(part, table)| Some((part, table.text("tool")?, table.place_of("tool"))));
    let warning = |(part, tool, at): (&str, &str, &Location)| {
        let help = server.likeliest(tool).unwrap_or_else(|| "name one of the same server's tools".to_owned());
        at.diagnostic(format!("{}, so this `{part}` cannot work", server.lacks(tool)), help)
    };
    called.filter(|(_, tool, _)| !server.has(tool)).take(MAX_LOOKED_INTO).map(warning).collect()
}

fn of_obligations(task: &TaskSpec, server: &Server) -> Vec<Diagnostic> {
    let meant = task.obligations.iter().filter(|it| it.server.as_ref().is_none_or(|name| name == server.name));
    // An obligation's `tool` is no pattern.
    let unmatched = meant.filter(|it| server.tools.binary_search(&it.tool.as_str()).is_err());
    let warnings = unmatched.take(MAX_LOOKED_INTO).map(|obligation| {
        let (lack, name) = (server.lacks(&obligation.tool), excerpt(&obligation.name));
        let otherwise = || "correct `tool`, or give `server` in an obligation that is for another server".to_owned();
        let help = server.likeliest(&obligation.tool).unwrap_or_else(otherwise);
        Diagnostic::plain(format!("{lack}, so no call to it meets the obligation `{name}`"), Some(help))
    });
    warnings.collect()
}
