//! What holds with no policy, read from policies/defaults on first use.

use super::keys::{Keys, OUTCOME, Shape, VERSION_KEY, key};
use super::reader::{Origin, read_toml};
use super::settings::Table;
use super::{OutcomeRule, assemble};
use crate::base::diagnostic::{Report, Source};
use crate::base::memo::Memo;

pub struct File {
    text: &'static str,
    keys: Keys,
}

macro_rules! lists {
    ($($name:literal),*) => { &[&[VERSION_KEY, $(key($name, Shape::Names, "[]", "")),*]] };
}

pub const READS: File = File {
    text: include_str!("../../../policies/defaults/reads.toml"),
    keys: lists!("verbs", "verbs_or_nouns", "whole_names", "prefixes", "write_verbs", "write_verbs_or_nouns"),
};
pub const SECRETS: File = File {
    text: include_str!("../../../policies/defaults/secrets.toml"),
    keys: lists!("anywhere", "last_word", "except_after"),
};
pub const OUTCOMES: File = File {
    text: include_str!("../../../policies/defaults/outcomes.toml"),
    keys: &[&[VERSION_KEY, key("outcome", Shape::Tables(OUTCOME), "[]", "")]],
};

impl File {
    pub fn read(&self, origin: Origin, report: &mut Report) -> Table {
        read_toml(&Source::new("defaults", self.text), self.keys, origin, report)
    }

    fn table(&self) -> Table {
        self.read(Origin::BuiltIn, &mut Report::default())
    }
}

thread_local! {
    static READ_NAMES: Names = Names::new(&READS, is_read);
    static SECRET_NAMES: Names = Names::new(&SECRETS, is_secret);
}

pub fn outcomes() -> Vec<OutcomeRule> {
    assemble::outcomes(&OUTCOMES.table())
}

pub fn names_a_read(tool: &str) -> bool {
    READ_NAMES.with(|names| names.judge(tool))
}

pub fn names_a_secret(argument: &str) -> bool {
    SECRET_NAMES.with(|names| names.judge(argument))
}

/// Judges names by lists of words. The same few names come again and again, so it remembers them.
struct Names {
    lists: Table,
    rule: fn(&Table, &str) -> bool,
    judged: Memo<bool>,
}

impl Names {
    fn new(file: &File, rule: fn(&Table, &str) -> bool) -> Self {
        Self { lists: file.table(), rule, judged: Memo::new() }
    }

    fn judge(&self, name: &str) -> bool {
        self.judged.get(name, || (self.rule)(&self.lists, name))
    }
}

fn listed(lists: &Table, list: &str, word: &str) -> bool {
    lists.names(list).iter().any(|known| known == word)
}

fn is_read(lists: &Table, name: &str) -> bool {
    const MAX_BYTES: usize = 256;
    if name.len() > MAX_BYTES || !name.is_ascii() {
        return false;
    }
    let is = |list, word: &String| listed(lists, list, word);
    let (namespace, own) = name.rsplit_once("__").or_else(|| name.rsplit_once(['.', ':'])).unwrap_or(("", name));
    let (namespace, own) = (words(namespace), words(own));
    if namespace.iter().chain(&own).any(|word| is("write_verbs", word)) {
        return false;
    }
    let prefixes = own.iter().take_while(|word| is("prefixes", word)).count();
    let verb = match own.get(prefixes..).unwrap_or_default() {
        [only] if is("whole_names", only) => Some(prefixes),
        [first, ..] if is("verbs_or_nouns", first) => Some(prefixes),
        _ => own.iter().position(|word| is("verbs", word)),
    };
    verb.is_some_and(|verb| !namespace.iter().chain(own.iter().take(verb)).any(|word| is("write_verbs_or_nouns", word)))
}

fn is_secret(lists: &Table, name: &str) -> bool {
    let words = words(name);
    let joined = words.concat();
    lists.names("anywhere").iter().any(|part| joined.contains(part.as_str()))
        || match words.as_slice() {
            [.., before, _] if listed(lists, "except_after", before) => false,
            [.., last] => listed(lists, "last_word", last),
            [] => false,
        }
}

/// In lower case, from snake_case, kebab-case, camelCase or HTTPCamelCase.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len() + 8);
    let mut previous = ' ';
    let mut letters = name.chars().peekable();
    while let Some(letter) = letters.next() {
        let ends_capitals = previous.is_ascii_uppercase() && letters.peek().is_some_and(char::is_ascii_lowercase);
        if letter.is_ascii_uppercase() && (!previous.is_ascii_uppercase() || ends_capitals) {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
        previous = letter;
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}
