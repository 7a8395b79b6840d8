//! A tool's name and the first sentence of its description, as words with their parts of speech.

use crate::policy::defaults::{AddWords, ReadWords};
use crate::policy::definition::{Definition, MAX_NAME_BYTES, members};
use crate::policy::words::{self, singular};

/// "Billing API: list invoices" has a label of two words.
const LABEL_WORDS: usize = 5;

/// What a word does as a verb. The `Sure` ones are verbs wherever they stand, and the others may be nouns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    SureRead,
    Read,
    LikelyRead,
    SureAdd,
    Add,
    LikelyAdd,
    /// What it acts on decides whether it adds.
    Open,
    SureChange,
    Change,
}

pub struct Word {
    pub text: String,
    pub role: Option<Role>,
}

#[derive(Default)]
pub struct Phrase(pub Vec<Word>);

pub struct Tool<'a> {
    pub definition: Definition<'a>,
    pub name: Phrase,
    /// Where the name goes on after its namespace.
    pub own: usize,
    /// The description's first sentence from its verb on. Empty unless it opens with a known verb.
    pub sentence: Phrase,
}

/// Is it listed as a verb that is no noun as well?
pub fn is_verb(word: &str) -> bool {
    let word = Word::new(word.to_owned());
    word.reads() || word.surely_writes()
}

impl AsRef<str> for Word {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl Word {
    pub fn new(text: String) -> Self {
        let (reads, adds) = (ReadWords::get(), AddWords::get());
        let lists = [
            (&reads.verbs, Role::SureRead),
            (&reads.verbs_or_nouns, Role::Read),
            (&reads.likely_verbs, Role::LikelyRead),
            (&adds.verbs, Role::SureAdd),
            (&adds.verbs_or_nouns, Role::Add),
            (&adds.likely_verbs, Role::LikelyAdd),
            (&adds.open_verbs, Role::Open),
            (&reads.write_verbs, Role::SureChange),
            (&reads.write_verbs_or_nouns, Role::Change),
        ];
        Self { role: lists.into_iter().find(|(list, _)| list.has(&text)).map(|(_, role)| role), text }
    }

    pub fn is(&self, role: Role) -> bool {
        self.role == Some(role)
    }

    pub fn reads(&self) -> bool {
        matches!(self.role, Some(Role::SureRead | Role::Read | Role::LikelyRead))
    }

    pub fn may_write(&self) -> bool {
        self.role.is_some() && !self.reads()
    }

    /// It may write, and is not more often a noun.
    pub fn likely_writes(&self) -> bool {
        self.may_write() && !ReadWords::get().subjects.has(&self.text)
    }

    pub fn surely_writes(&self) -> bool {
        self.is(Role::SureAdd) || ReadWords::get().write_verbs.has(&self.text)
    }
}

impl Phrase {
    /// Empty past the end.
    pub fn text(&self, at: usize) -> &str {
        self.0.get(at).map_or("", |word| &word.text)
    }

    pub fn role(&self, at: usize) -> Option<Role> {
        self.0.get(at)?.role
    }

    pub fn has(&self, wanted: impl Fn(&Word) -> bool) -> bool {
        self.0.iter().any(wanted)
    }

    pub fn first(&self, wanted: impl Fn(&Word) -> bool) -> Option<usize> {
        self.0.iter().position(wanted)
    }

    pub fn last(&self) -> usize {
        self.0.len().saturating_sub(1)
    }

    /// As `order_status` does.
    pub fn ends_in_what_is_read(&self) -> bool {
        ReadWords::get().nouns.has(self.text(self.last()))
    }

    /// The words that a verb acts on: up to the next preposition.
    pub fn after(&self, verb: usize) -> &[Word] {
        let rest = self.0.get(verb + 1..).unwrap_or_default();
        rest.split(|word| AddWords::get().prepositions.has(&word.text)).next().unwrap_or_default()
    }

    /// The noun that a verb acts on, in the singular: `label` in both `add_labels_to_issue` and `issue_labels_add`.
    pub fn object(&self, verb: usize) -> String {
        let before = verb.checked_sub(1).map_or("", |before| self.text(before));
        singular(self.after(verb).last().map_or(before, |word| &word.text))
    }
}

impl<'a> Tool<'a> {
    pub fn new(definition: Definition<'a>) -> Option<Self> {
        let name = Some(definition.own_name()).filter(|name| name.len() <= MAX_NAME_BYTES)?;
        let (namespace, own) = name.rsplit_once("__").or_else(|| name.rsplit_once(['.', ':'])).unwrap_or(("", name));
        let (namespace, own) = (words::of_name(namespace), words::of_name(own));
        let sentence = definition.first_sentence();
        Some(Self {
            definition,
            own: namespace.len(),
            name: Phrase(namespace.into_iter().map(Word::new).chain(own.into_iter().flat_map(unfused)).collect()),
            sentence: from_verb_on(sentence).or_else(|| from_verb_on(after_label(sentence)?)).unwrap_or_default(),
        })
    }

    /// As a shell or an SQL runner does.
    pub fn takes_a_program(&self) -> bool {
        let is_program = |word: &String| ReadWords::get().programs.has(&singular(word));
        members(self.definition.schema).any(|(name, _)| words::of_name(name).first().is_some_and(is_program))
    }
}

/// Makes two words of `sendmail`, but not of `sender`.
fn unfused(text: String) -> Vec<Word> {
    let whole = Word::new(text);
    let halves = (3..whole.text.len()).filter_map(|at| whole.text.split_at_checked(at));
    let mut pairs = halves
        .filter(|(_, thing)| whole.role.is_none() && AddWords::get().things.has(thing))
        .map(|(verb, thing)| [verb, thing].map(|half| Word::new(half.to_owned())));
    pairs.find(|[verb, _]| verb.role.is_some()).map(Vec::from).unwrap_or_else(|| vec![whole])
}

/// What follows a label, as in "[beta] List users", "Purpose: list users" or "A fast web tool that lists users".
fn after_label(sentence: &str) -> Option<&str> {
    let labelled = sentence.split_once([']', ':', '|']).or_else(|| sentence.split_once(" - "));
    let labelled = labelled.filter(|(label, _)| words::of_prose(label).len() <= LABEL_WORDS);
    Some(labelled.or_else(|| sentence.split_once(" tool that "))?.1)
}

/// A sentence from its verb on, if only fillers stand before that. Its verbs lose their endings.
fn from_verb_on(sentence: &str) -> Option<Phrase> {
    let lists = ReadWords::get();
    let as_verb = |text: &str| {
        let opens = |word: &Word| lists.opening_verbs.has(&word.text) || lists.running_verbs.has(&word.text);
        words::stems(text).into_iter().map(Word::new).find(|word| word.role.is_some() || opens(word))
    };
    let is_filler = |text: &String| lists.fillers.has(text) || (text.ends_with("ly") && as_verb(text).is_none());
    // In "List, create and close tabs" the comma joins two verbs, as "or" does.
    let mut rest = words::of_prose(&sentence.replace([',', '/'], " or ")).into_iter().skip_while(is_filler);
    let opening = rest.next()?;
    let verb = as_verb(&opening)?;
    // A second verb has the ending of the first, so "Get orders and refunds" has only one.
    let has_ending = verb.text != opening;
    let mut phrase = vec![verb];
    for text in rest {
        let is_joined = has_ending && phrase.last().is_some_and(|before| lists.joiners.has(&before.text));
        phrase.push(is_joined.then(|| as_verb(&text)).flatten().unwrap_or_else(|| Word::new(text)));
    }
    Some(Phrase(phrase))
}
