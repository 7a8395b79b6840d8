//! A call's arguments as the log and people see them: without secrets, and cut to a size.

use serde_json::Value;

use crate::base::order::Gather;
use crate::base::{folded, json};
use crate::call::identified::IdentifiedCall;
use crate::call::identity::{Subject, item_path};
use crate::call::secrets::{self, REDACTED};
use crate::policy::{Policy, SecretWords};
use crate::record::contract::Contract;

/// JSON inside a string is read to this depth. Deeper, it is searched as text.
const INNER_DEPTH: usize = 16;

/// Longer JSON inside a string would cost too much to read for the sake of a short excerpt, so none of it is shown.
const LONGEST_INNER_BYTES: usize = 32 * 1024;

/// Longer arguments are logged in part.
pub const WHOLE_ARGS_BYTES: usize = 8 * 1024;

const TARGET_BYTES: usize = 400;

/// What a shortened copy keeps: bytes of one string, and values in all.
const SHORT_TEXT_BYTES: usize = 200;

const SHORT_VALUES: usize = 64;

pub fn logged_args<'a>(policy: &Policy, identified: &'a IdentifiedCall) -> &'a Value {
    let is_cut = identified.raw.call.args.len() > WHOLE_ARGS_BYTES;
    identified.logged_args.get_or_init(|| shown_args(policy, &identified.args, &identified.contract, is_cut))
}

pub fn shown_args(policy: &Policy, args: &Value, contract: &Contract, shorten: bool) -> Value {
    let in_items = |path: &String| match (item_path(path), &contract.items) {
        (Some(below), Some(items)) => format!("{items}.{below}").trim_end_matches('.').to_owned(),
        _ => path.clone(),
    };
    let paths: Vec<_> = contract.redact.iter().map(in_items).collect();
    let mut copier = Copier { policy, values_left: shorten.then_some(SHORT_VALUES) };
    copier.copy(args, &paths.iter().map(String::as_str).collect::<Vec<_>>())
}

/// A result, or a read's arguments, without secrets.
pub fn shown_value(policy: &Policy, value: &Value) -> Value {
    Copier { policy, values_left: None }.copy(value, &[])
}

fn is_among(mut names: impl Iterator<Item = &'static str>, name: &str) -> bool {
    names.any(|known| known.eq_ignore_ascii_case(name))
}

/// `subject` must have the redacted arguments, so that no selector can bring a secret back.
pub fn shown_target(subject: Subject, contract: &Contract) -> String {
    let target = subject.target(contract);
    // A call that is all prose, such as one SQL statement, has an empty target. Its arguments are shown instead, so
    // that a person can tell one such write from the next.
    let is_empty = target.as_object().is_some_and(serde_json::Map::is_empty);
    let target = json::text(if is_empty { subject.args } else { &target });
    if target.len() <= TARGET_BYTES { target } else { format!("{}…", json::clip(&target, TARGET_BYTES)) }
}

struct Copier<'a> {
    policy: &'a Policy,
    values_left: Option<usize>,
}

impl Copier<'_> {
    fn has_room(&mut self) -> bool {
        let has_room = self.values_left != Some(0);
        self.values_left = self.values_left.map(|left| left.saturating_sub(1));
        has_room
    }

    /// `redact` has the paths to hide, relative to `value`. A path applies to each element of a list that it meets, so
    /// `cards.number` hides the number of every card.
    fn copy(&mut self, value: &Value, redact: &[&str]) -> Value {
        match value {
            Value::String(text) if self.values_left.is_some() && text.len() > SHORT_TEXT_BYTES => {
                format!("{}…", self.start_of(text)).into()
            }
            Value::String(text) => self.text(text).into(),
            Value::Array(elements) => {
                let at_most = self.values_left.unwrap_or(usize::MAX);
                let mut copy = |index: usize, element: &Value| {
                    let mut copy = self.has_room().then(|| self.member(&index.to_string(), element, redact, redact))?;
                    // A list of pairs, as headers often are.
                    if let Some([name, value]) = copy.as_array_mut().map(Vec::as_mut_slice)
                        && self.is_secrets_name(name)
                    {
                        *value = REDACTED.into();
                    }
                    Some(copy)
                };
                folded::map(elements, at_most, &mut copy)
            }
            Value::Object(members) => {
                let words = SecretWords::get();
                let is_value = |name: &str| is_among(words.pair_values.entries(), name);
                let is_secret_pair = members.keys().any(|name| is_value(name))
                    && members
                        .iter()
                        .any(|(name, it)| is_among(words.pair_names.entries(), name) && self.is_secrets_name(it));
                let copy = |(name, member): (&String, _)| {
                    self.has_room().then(|| match is_secret_pair && is_value(name) {
                        true => (name.clone(), REDACTED.into()),
                        false => (name.clone(), self.member(name, member, redact, &[])),
                    })
                };
                Value::Object(members.iter().map_while(copy).gather())
            }
            _ => value.clone(),
        }
    }

    fn is_secrets_name(&self, name: &Value) -> bool {
        name.as_str().is_some_and(|name| name.len() <= SHORT_TEXT_BYTES && self.policy.is_secret(name))
    }

    /// Only the whole of a JSON text shows which of its values are secrets, since a value may come before its name.
    fn start_of(&self, text: &str) -> String {
        match text.starts_with(['{', '[']) {
            true if text.len() > LONGEST_INNER_BYTES => json::clip(text, 1).to_owned(),
            true => json::clip(&self.text(text), SHORT_TEXT_BYTES).to_owned(),
            false => secrets::excerpt(text, SHORT_TEXT_BYTES),
        }
    }

    /// JSON inside a string keeps its own spelling, unless it holds a secret.
    fn text(&self, text: &str) -> String {
        match text.starts_with(['{', '[']).then(|| folded::parse(text, INNER_DEPTH)) {
            Some(Some(inner)) => {
                let shown = shown_value(self.policy, &inner);
                if shown == inner { text.to_owned() } else { folded::text(&shown) }
            }
            _ => secrets::hide(text).into_owned(),
        }
    }

    fn member(&mut self, name: &str, value: &Value, redact: &[&str], inherited: &[&str]) -> Value {
        if redact.contains(&name) || self.policy.is_secret(name) {
            return REDACTED.into();
        }
        self.copy(value, &[json::paths_below(redact, name).as_slice(), inherited].concat())
    }
}
