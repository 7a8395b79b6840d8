//! Splits names and descriptions into words, and looks words up in the lists of policies/defaults.

use std::collections::BTreeSet;

use crate::base::json::clip;
use crate::base::order::Gather;

/// Words, and phrases with one space between their words.
pub struct WordList(BTreeSet<String>);

impl WordList {
    pub fn new(entries: &[String]) -> Self {
        Self(entries.iter().cloned().gather())
    }

    pub fn has(&self, word: &str) -> bool {
        self.0.contains(word)
    }

    pub fn has_pair(&self, first: &str, second: &str) -> bool {
        self.has(&[first, second].join(" "))
    }

    /// Is one of these words listed, or two that stand side by side?
    pub fn occurs_in(&self, words: &[impl AsRef<str>]) -> bool {
        let words = words.iter().map(AsRef::as_ref);
        words.clone().any(|word| self.has(word))
            || words.clone().zip(words.skip(1)).any(|(first, second)| self.has_pair(first, second))
    }

    pub fn entries(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

/// In lower case, from prose, snake_case, kebab-case, camelCase or HTTPCamelCase.
pub fn of_name(name: &str) -> Vec<String> {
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

/// In lower case. Capitals split nothing here, so that "GraphQL" is one word.
pub fn of_prose(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_ascii_lowercase).collect()
}

/// Roughly: it only has to give the same for a noun and its plural.
pub fn singular(word: &str) -> String {
    if let Some(stem) = word.strip_suffix("ies").filter(|stem| stem.len() > 1) {
        return format!("{stem}y");
    }
    let hisses = |stem: &&str| ["ss", "x", "ch", "sh", "tus"].iter().any(|end| stem.ends_with(end));
    let is_plural = |stem: &&str| stem.len() > 1 && !stem.ends_with(['s', 'u']) && *stem != "sm";
    word.strip_suffix("es").filter(hisses).or(word.strip_suffix('s').filter(is_plural)).unwrap_or(word).to_owned()
}

/// What a verb may be without its ending: `creates` and `creating` both give `create`, among others.
pub fn stems(word: &str) -> Vec<String> {
    let mut stems = vec![word.to_owned(), singular(word)];
    if let Some(stem) = word.strip_suffix("ing") {
        stems.extend([stem.to_owned(), format!("{stem}e"), clip(stem, stem.len().saturating_sub(1)).to_owned()]);
    }
    stems
}
