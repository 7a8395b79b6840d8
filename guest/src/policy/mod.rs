//! Policies: reading them, laying them over each other, and finding the contract for a call.

mod assemble;
pub mod candidates;
pub mod defaults;
mod definition;
mod document;
mod explain;
mod infer;
mod keys;
mod layer;
mod loosening;
mod offer;
pub mod options;
mod packs;
mod reader;
mod recognition;
mod resolve;
mod scalars;
mod sealed;
mod settings;
mod stack;
pub mod task_file;
#[cfg(test)]
mod tests;
pub mod unmatched;
mod warnings;
pub mod wording;
pub mod words;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value as Json;
use sha2::{Digest, Sha256};

pub use defaults::{SecretWords, names_a_secret};
pub use definition::Definition;
pub use infer::{Inferred, infer, names_a_read, names_a_write};
pub use keys::DEFAULT_PRESUME_LOST_AFTER_MS;
use layer::Layer;
pub use offer::{CONTRACT_MEMBER, published, survey};
pub use packs::set_draft_pack;
use recognition::Recognition;

use crate::base::diagnostic::{Diagnostic, Report, Source};
use crate::expr::Expr;
use crate::record::contract::*;

/// Arguments that are taken to carry an idempotency key wherever a tool's schema has one.
pub const WELL_KNOWN_KEY_ARGS: &[&str] =
    &["idempotency_key", "idempotencyKey", "IdempotencyKey", "idempotency-key", "Idempotency-Key"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub message_bytes: usize,
    pub depth: usize,
    pub policy_bytes: usize,
    pub result_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { message_bytes: 16 << 20, depth: 128, policy_bytes: 1 << 20, result_bytes: 1 << 20 }
    }
}

impl Limits {
    fn by_name(&mut self) -> [(&'static str, &mut usize); 4] {
        let Self { message_bytes, depth, policy_bytes, result_bytes } = self;
        [
            ("message_bytes", message_bytes),
            ("depth", depth),
            ("policy_bytes", policy_bytes),
            ("result_bytes", result_bytes),
        ]
    }

    fn tighten(&mut self, layer: &Layer) {
        for (name, limit) in self.by_name() {
            let stated = layer.file.table("limits").and_then(|limits| limits.number(name));
            *limit = stated.and_then(|stated| usize::try_from(stated).ok()).map_or(*limit, |stated| stated.min(*limit));
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: String,
    pub when: Expr,
    pub then: Then,
    pub expires_ms: u64,
    pub message: Option<String>,
    /// A deny rule that covers reads too.
    pub reads: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    Ask,
    Deny,
}

pub struct Lookup<'a> {
    pub server: &'a str,
    pub tool: &'a str,
    pub read_only_hint: Option<bool>,
    pub idempotent_hint: Option<bool>,
    /// What the tool's definition suggests. Without it, the name is all that is known.
    pub inferred: Option<&'a dyn Fn() -> Inferred>,
    /// The pack that was recognised for this server, or its packs with their prefixes.
    pub pack: Option<&'a str>,
    /// `Offer::published`, if the server has published a contract for this tool.
    pub published: Option<&'a str>,
    pub args: &'a dyn Fn() -> Rc<Json>,
    pub context: &'a dyn Fn() -> Rc<Json>,
}

pub struct Policy {
    /// Most authoritative first.
    layers: Vec<Layer>,
    rules: Vec<Rule>,
    limits: Limits,
    sealed: bool,
    /// The host asks for `repeat = "auto"` wherever no policy states a `repeat`.
    repeats_auto: bool,
    digest: String,
    contracts: RefCell<BTreeMap<resolve::Choice, Rc<Contract>>>,
}

impl<'a> Lookup<'a> {
    /// A lookup for a stored write. The ledger does not keep its call's hints or whole context, so this has none.
    pub fn of_write(server: &'a str, tool: &'a str, args: &'a dyn Fn() -> Rc<serde_json::Value>) -> Self {
        let context = &Rc::default;
        Lookup {
            server,
            tool,
            read_only_hint: Some(false),
            idempotent_hint: None,
            inferred: None,
            pack: None,
            published: None,
            args,
            context,
        }
    }
}

/// Reads a duration as a policy would. Fails with a message and its help.
pub fn duration_ms(name: &str, text: &str) -> Result<u64, (String, String)> {
    scalars::duration(name, text, 0)
}

impl Policy {
    /// Puts the sealed policy, if any, first. `limits` are the host's; a policy can only tighten them.
    pub fn load(documents: &[(&str, &str)], limits: Limits) -> Result<Self, Vec<Diagnostic>> {
        Self::load_under(sealed::policy().map_err(|damage| vec![damage])?, documents, limits)
    }

    fn load_under(
        sealed: Option<&str>,
        documents: &[(&str, &str)],
        mut limits: Limits,
    ) -> Result<Self, Vec<Diagnostic>> {
        let mut report = Report::default();
        let mut layers: Vec<Layer> = Vec::new();
        for (index, (name, text)) in sealed.map(|text| (sealed::NAME, text)).iter().chain(documents).enumerate() {
            if text.len() > limits.policy_bytes && (index > 0 || sealed.is_none()) {
                let message =
                    format!("the policy has {} bytes, more than the limit of {}", text.len(), limits.policy_bytes);
                report.add(
                    &Source::new(name, "").at(0..0),
                    message,
                    "split it into several files, or raise `max-policy-bytes`",
                );
                continue;
            }
            let layer = Layer::read(Source::new(name, text), &layers, &mut report);
            loosening::check(&layers, &layer, &mut report);
            limits.tighten(&layer);
            layers.push(layer);
        }
        let mut rules: Vec<Rule> = Vec::new();
        for (rule, _) in layers.iter().flat_map(|layer| &layer.rules) {
            if !rules.contains(rule) {
                rules.push(rule.clone());
            }
        }
        let (digest, sealed) = (digest(&layers), sealed.is_some());
        report.or_ok(Self { layers, rules, limits, sealed, repeats_auto: false, digest, contracts: RefCell::default() })
    }

    /// Makes `repeat = "auto"` the default of undeclared writes, which is otherwise "allow".
    pub fn with_auto_repeats(self, repeats_auto: bool) -> Self {
        Self { repeats_auto, ..self }
    }

    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    /// The rules of all layers, the most authoritative layer's first.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn labels_sources(&self) -> bool {
        self.layers.iter().any(|layer| layer.file.flag("label_sources") == Some(true))
    }

    pub fn refuses_undeclared(&self) -> bool {
        !self.allows("undeclared_writes")
    }

    /// Does the value of an argument with this name stay out of the log, in any tool?
    pub fn is_secret(&self, argument_name: &str) -> bool {
        defaults::names_a_secret(argument_name)
    }

    /// The packs of a server that has these tools.
    pub fn recognise(&self, tools: &[String]) -> Recognition {
        Recognition::of(tools.iter().map(String::as_str).filter(|_| self.allows_recognition()))
    }

    /// Contracts that load, but are unsafe or cannot work as written.
    pub fn warnings(&self) -> Vec<Diagnostic> {
        warnings::all(self)
    }

    pub fn allows_offers(&self) -> bool {
        self.allows("offered_contracts") && self.allows("new_contracts")
    }

    /// A policy that doubts a server's hints would not have a write sent again on that server's word either.
    fn believes_servers(&self) -> bool {
        self.allows_offers() && self.allows("hints")
    }

    fn allows(&self, what: &str) -> bool {
        self.layers.iter().all(|layer| layer.forbids(what).is_none())
    }
}

/// A digest of the policies' texts and of the packs that they use. It leaves out the files' names, which differ from
/// host to host.
fn digest(layers: &[Layer]) -> String {
    let mut hash = Sha256::new();
    for layer in layers {
        let used = layer.file.tables("use").iter().filter_map(|used| packs::Pack::named(used.text("pack")?));
        for text in [layer.source.text.as_str()].into_iter().chain(used.map(|pack| -> &str { pack.text })) {
            hash.update((text.len() as u64).to_le_bytes());
            hash.update(text);
        }
    }
    hash.finalize().iter().fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}
