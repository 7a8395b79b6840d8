//! Errors and warnings about a policy or a task file, with the place to underline.

use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use serde::Serialize;

use crate::base::order::Order;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<Box<Place>>,
    /// Where the error is a conflict between two settings, the place of the other one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub related: Option<Box<Place>>,
}

/// Counted in characters, from 1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Place {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub length: usize,
    pub source: String,
}

impl Diagnostic {
    pub fn plain(message: impl Into<String>, help: Option<String>) -> Self {
        Self { message: message.into(), help, place: None, related: None }
    }

    pub fn line(&self) -> Option<usize> {
        self.place.as_ref().map(|place| place.line)
    }

    pub fn related(self, other: &Location) -> Self {
        Self { related: other.place(), ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{}:{}: ", place.file, place.line)?;
        }
        f.write_str(&self.message)?;
        self.help.as_ref().map_or(Ok(()), |help| write!(f, " ({help})"))
    }
}

/// Diagnostics past this many are dropped: nobody reads them, and finding each one's line takes a pass over its file.
const MAX_REPORTED: usize = 100;

/// Collects diagnostics, each once.
#[derive(Default)]
pub struct Report(Vec<Diagnostic>);

impl Report {
    pub fn add(&mut self, at: &Location, message: impl Into<String>, help: impl Into<String>) {
        if !self.is_full() {
            self.push(at.diagnostic(message, help));
        }
    }

    /// Reports that `at` conflicts with `other`. The message names `other` too, for hosts that show only the message.
    pub fn conflict(&mut self, at: &Location, message: &str, other: &Location, help: impl Into<String>) {
        if !self.is_full() {
            self.push(at.diagnostic(format!("{message} at {other}"), help).related(other));
        }
    }

    pub fn push(&mut self, diagnostic: Diagnostic) {
        if !self.is_full() && !self.0.contains(&diagnostic) {
            self.0.push(diagnostic);
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_REPORTED
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sorted by file, in the order in which the files were first reported, and then from the top of each.
    pub fn into_sorted(self) -> Vec<Diagnostic> {
        let files: Vec<_> = self.0.iter().map(|found| found.place.as_ref().map(|place| place.file.clone())).collect();
        let mut all = self.0;
        all.order_by_key(|found| {
            let place = found.place.as_ref()?;
            Some((files.iter().position(|file| file.as_ref() == Some(&place.file)), place.line, place.column))
        });
        all
    }

    pub fn or_ok<T>(self, value: T) -> Result<T, Vec<Diagnostic>> {
        if self.is_empty() { Ok(value) } else { Err(self.into_sorted()) }
    }
}

/// A file, with one kind of line ending and no byte order mark.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    pub fn new(name: &str, text: &str) -> Rc<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let text = if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.to_owned() };
        Rc::new(Self { name: name.to_owned(), text })
    }

    pub fn at(self: &Rc<Self>, bytes: Range<usize>) -> Location {
        Location { source: Some(Rc::clone(self)), bytes }
    }
}

/// A range of bytes in a file. The default value has no file, and serves for input that did not come as one.
#[derive(Clone, Debug, Default)]
pub struct Location {
    source: Option<Rc<Source>>,
    bytes: Range<usize>,
}

impl Location {
    pub fn diagnostic(&self, message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
        Diagnostic { place: self.place(), ..Diagnostic::plain(message, Some(help.into())) }
    }

    pub fn is_in(&self, source: &Rc<Source>) -> bool {
        self.source.as_ref().is_some_and(|own| Rc::ptr_eq(own, source))
    }

    pub fn text(&self) -> &str {
        self.source.as_ref().and_then(|source| source.text.get(self.bytes.clone())).unwrap_or_default()
    }

    /// A range inside this location. `bytes` counts from the location's start, not from the file's.
    pub fn part(&self, bytes: Range<usize>) -> Self {
        Self { source: self.source.clone(), bytes: self.bytes.start + bytes.start..self.bytes.start + bytes.end }
    }

    /// The shortest location that covers this one and `other`.
    pub fn through(&self, other: &Self) -> Self {
        Self {
            source: self.source.clone(),
            bytes: self.bytes.start.min(other.bytes.start)..self.bytes.end.max(other.bytes.end),
        }
    }

    pub fn place(&self) -> Option<Box<Place>> {
        let source = self.source.as_ref()?;
        let (before, after) = source.text.split_at_checked(source.text.floor_char_boundary(self.bytes.start))?;
        let left = before.rsplit('\n').next().unwrap_or_default();
        let right = after.split('\n').next().unwrap_or_default();
        Some(Box::new(Place {
            file: source.name.clone(),
            line: before.bytes().filter(|byte| *byte == b'\n').count() + 1,
            column: left.chars().count() + 1,
            length: right.char_indices().take_while(|(offset, _)| *offset < self.bytes.len()).count().max(1),
            source: format!("{left}{right}"),
        }))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place() {
            Some(place) => write!(f, "{}:{}", place.file, place.line),
            None => f.write_str("another place"),
        }
    }
}

/// The known word of which `typed` is most likely a misspelling.
pub fn suggest<'a>(typed: &str, known: &[&'a str]) -> Option<&'a str> {
    let bare =
        |word: &str| -> String { word.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect() };
    let typed = bare(typed);
    if typed.is_empty() || typed.len() > 64 {
        return None;
    }
    let scored = known.iter().filter_map(|word| {
        let candidate = bare(word);
        let slips = strsim::osa_distance(&typed, &candidate);
        let extends =
            typed.len().min(candidate.len()) >= 3 && (candidate.starts_with(&typed) || typed.starts_with(&candidate));
        (slips <= (typed.len() / 3).max(1) || extends).then_some((slips, *word))
    });
    scored.min_by_key(|(slips, _)| *slips).map(|(_, word)| word)
}

/// The help for a word that is not one of `known`.
pub fn choose_from(typed: &str, known: &[&str]) -> String {
    match suggest(typed, known) {
        Some(word) => format!("did you mean `{word}`?"),
        None => format!("expected one of {}", quoted_list(known)),
    }
}

pub fn quoted_list<T: AsRef<str>>(words: &[T]) -> String {
    words.iter().map(|word| format!("`{}`", excerpt(word.as_ref()))).collect::<Vec<_>>().join(", ")
}

/// Someone's text, short and on one line, to quote in a message.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 60;
    let mut shown: String = text.chars().take(MAX_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if text.chars().nth(MAX_CHARS).is_some() {
        shown.push_str("...");
    }
    shown
}

/// The fix for a character that an editor or a web page put in place of a plain one.
pub fn typography_help(character: char) -> Option<&'static str> {
    match character {
        '“' | '”' | '„' | '‘' | '’' | '‚' | '«' | '»' => {
            Some("replace the curly quotes with straight ones: \" or '")
        }
        '\u{a0}' | '\u{2000}'..='\u{200d}' | '\u{202f}' | '\u{2060}' | '\u{3000}' | '\u{feff}' => {
            Some("replace the no-break or invisible space with a plain one")
        }
        '–' | '—' | '−' => Some("replace the dash with a plain `-`"),
        _ => None,
    }
}
