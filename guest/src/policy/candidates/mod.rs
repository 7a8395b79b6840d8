//! Which of a server's reads may show a write, and how the write's own arguments would fill theirs.
//!
//! This goes by names and schemas alone, so a candidate is only something to try. The words are in candidates.toml.

mod fill;
mod outline;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use self::fill::fills;
use self::outline::{Outline, arguments, words_of};
use super::defaults::{AddWords, CandidateWords};
use super::definition::Definition;
use super::infer::is_verb;
use crate::base::order::{Gather, Order};

const MAX_CANDIDATES: usize = 3;
/// The most reads that one write is compared with, so that the work grows with the number of tools and not its square.
const MAX_COMPARED: usize = 48;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub tool: String,
    /// How to fill each of the read's arguments, by its name. Every required one is here.
    pub args: BTreeMap<String, Fill>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fill {
    /// A dotted path in the write's arguments. If a call has nothing there, the read's argument is left out.
    Argument(String),
    Constant(Json),
}

/// A server's reads, by the words of their names and arguments.
pub struct Reads<'a> {
    all: Vec<Outline<'a>>,
    by_word: BTreeMap<String, Vec<usize>>,
    /// Words in nearly every tool's name, such as a vendor's prefix. They tell nothing.
    everywhere: BTreeSet<String>,
}

/// A write, with what its name says that it makes.
struct Write<'a> {
    outline: Outline<'a>,
    /// The last noun before any preposition: `comment` in `add_issue_comment` and in `add_comment_to_issue`.
    made: Option<String>,
    nouns: Vec<String>,
    /// Words that name where such a thing is listed: a `message` shows in a `history`.
    related: BTreeSet<&'static str>,
}

impl<'a> Reads<'a> {
    /// `is_read` says which of a server's `definitions` the guard takes for reads.
    pub fn new(definitions: &'a [Json], is_read: impl Fn(&Json) -> bool) -> Self {
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for definition in definitions.iter().filter_map(Definition::of) {
            let words: BTreeSet<_> = words_of(definition.own_name()).into_iter().gather();
            words.into_iter().for_each(|word| *counts.entry(word).or_default() += 1);
        }
        counts.retain(|_, count| *count > 4 && *count * 10 > definitions.len() * 9);
        let reads = definitions.iter().filter(|definition| is_read(definition)).filter_map(Definition::of);
        let all: Vec<_> = reads.map(Outline::new).collect();
        let mut by_word: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for (index, read) in all.iter().enumerate() {
            let arguments = read.arguments.iter().map(|argument| argument.words.concat());
            for word in read.name.iter().cloned().chain(arguments).gather::<BTreeSet<_>>() {
                by_word.entry(word).or_default().push(index);
            }
        }
        Self { all, by_word, everywhere: counts.into_keys().collect() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.all.iter().any(|read| read.definition.name == name)
    }

    /// Up to three, the likeliest first.
    pub fn candidates(&self, write: &Json) -> Vec<Candidate> {
        let Some(write) = Definition::of(write).map(|write| self.write(write)) else { return Vec::new() };
        let others = self.nearest(&write).filter(|read| read.definition.name != write.outline.definition.name);
        let mut scored: Vec<_> = others
            .filter_map(|read| {
                let args = fills(read, &write)?;
                Some((self.score(read, &write, &args)?, Candidate { tool: read.definition.name.to_owned(), args }))
            })
            .collect();
        scored.order_by(|(left, a), (right, b)| (Reverse(left), &a.tool).cmp(&(Reverse(right), &b.tool)));
        scored.into_iter().take(MAX_CANDIDATES).map(|(_, candidate)| candidate).collect()
    }

    /// The read of this name, however unlike the write's its name is.
    pub fn candidate(&self, write: &Json, name: &str) -> Option<Candidate> {
        let read = self.all.iter().find(|read| read.definition.name == name)?;
        Some(Candidate { tool: name.to_owned(), args: fills(read, &self.write(Definition::of(write)?))? })
    }

    /// Whether a candidate is named for what the write makes: `list_issues` for `create_issue`, but not
    /// `list_issue_types`.
    pub fn is_named_for(&self, write: &Json, candidate: &Candidate) -> bool {
        let read = self.all.iter().find(|read| read.definition.name == candidate.tool);
        let Some((write, read)) = Definition::of(write).zip(read) else { return false };
        let (write, listed) = (self.write(write), self.write(read.definition).made);
        let is_made = |word: String| write.related.contains(word.as_str()) || write.made == Some(word);
        let chosen =
            candidate.args.values().filter_map(|it| if let Fill::Constant(it) = it { it.as_str() } else { None });
        listed.into_iter().chain(chosen.flat_map(words_of)).any(is_made)
    }

    fn is_noun(&self, word: &str) -> bool {
        !is_verb(word) && !self.everywhere.contains(word) && !CandidateWords::get().empty.has(word)
    }

    fn write(&self, definition: Definition<'a>) -> Write<'a> {
        let (lists, mut outline) = (CandidateWords::get(), Outline::new(definition));
        let inner = outline.arguments.iter().flat_map(|outer| arguments(outer.schema, Some(outer)));
        let inner: Vec<_> = inner.take(MAX_COMPARED).collect();
        outline.arguments.extend(inner);
        let nouns: Vec<_> = outline.name.iter().filter(|word| self.is_noun(word)).cloned().collect();
        let mut parts = outline.name.split(|word| AddWords::get().prepositions.has(word));
        let made = parts.find_map(|part| part.iter().rfind(|word| self.is_noun(word))).cloned();
        let related = lists.shown_by.entries().filter_map(|entry| entry.split_once(": "));
        let related =
            related.filter(|(written, _)| written.split(' ').any(|word| outline.name.iter().any(|own| own == word)));
        Write { related: related.flat_map(|(_, shown)| shown.split(' ')).collect(), outline, made, nouns }
    }

    /// The reads that share the write's rarest words. On a small server, that is all of them.
    fn nearest(&self, write: &Write) -> impl Iterator<Item = &Outline<'a>> {
        let arguments: Vec<_> = write.outline.arguments.iter().map(|argument| argument.words.concat()).collect();
        let mut sharing: Vec<_> = [&write.nouns, &arguments]
            .into_iter()
            .enumerate()
            .flat_map(|(rank, words)| words.iter().map(move |word| (rank, word.as_str())))
            .chain(write.related.iter().map(|word| (0, *word)))
            .filter_map(|(rank, word)| Some((rank, self.by_word.get(word)?)))
            .collect();
        sharing.order_by_key(|(rank, reads)| (*rank, reads.len()));
        let mut chosen = BTreeSet::new();
        let indices = sharing.into_iter().flat_map(|(_, reads)| reads.iter().copied()).chain(0..self.all.len());
        indices.filter(move |index| chosen.insert(*index)).take(MAX_COMPARED).filter_map(|index| self.all.get(index))
    }

    /// Higher is likelier. Nothing, if no word or argument ties the read to the write.
    fn score(&self, read: &Outline, write: &Write, args: &BTreeMap<String, Fill>) -> Option<i32> {
        let lists = CandidateWords::get();
        let constants = args.values().filter_map(|fill| if let Fill::Constant(it) = fill { it.as_str() } else { None });
        let chosen: Vec<_> = constants.flat_map(words_of).collect();
        let names = |word: &str| read.name.iter().chain(&chosen).any(|own| own == word);
        let points = |holds: bool, points: i32| i32::from(holds) * points;
        let count = |number: usize, most: usize| number.min(most) as i32;

        let made = write.made.as_deref().unwrap_or_default();
        let other_nouns = write.nouns.iter().filter(|noun| *noun != made && names(noun)).count();
        let copied = args.values().filter(|fill| matches!(fill, Fill::Argument(_))).count();
        let ties = points(names(made), 10)
            + points(!names(made) && read.sentence.contains(made), 4)
            + points(!names(made) && write.related.iter().any(|word| names(word)), 7)
            + 3 * count(other_nouns, 2)
            + 2 * count(copied, 4);

        let is_foreign = |word: &&String| {
            let is_shared = write.nouns.contains(word) || write.related.contains(word.as_str());
            self.is_noun(word) && !is_shared && !lists.whole.has(word) && !write.outline.sentence.contains(*word)
        };
        let foreign = read.name.iter().filter(is_foreign).count();
        // A search may not match a text as it is, and its index often lags.
        let searches = read.arguments.iter().any(|it| it.is_required && lists.queries.has(&it.words.join(" ")));
        let merits = points(read.name.iter().any(|word| lists.listing.has(word)), 1) - points(searches, 4);
        (ties > 0).then(|| ties + merits - 2 * count(foreign, 3))
    }
}
