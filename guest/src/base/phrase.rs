//! Finds phrases among a text's words. policies/defaults/error-kinds.toml says how a phrase is written.
//!
//! The same error comes as `ReadTimeout`, `READ_TIMEOUT` and "read timeout", so text is compared word by word. That is
//! also far cheaper to set up than a regular expression, which matters in a hook that is started for one call.

use std::rc::Rc;

const MAX_SKIPPED_WORDS: usize = 4;

/// What stands between a word and the one before it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gap {
    /// They are parts of one name, as in `read_timeout`, `ReadTimeout` or `main.c:502`.
    Joined,
    Space,
    Punctuation,
}

#[derive(Clone)]
struct Word {
    text: Rc<str>,
    gap: Gap,
}

/// A text's words, in lower case.
#[derive(Clone)]
pub struct Words(Vec<Word>);

impl Words {
    pub fn of(text: &str) -> Words {
        let text = without_paths(&unescaped(text)).replace("can't", "cannot").replace("n't", " not");
        let mut words = Vec::new();
        let mut rest = text.as_str();
        while let Some((between, from_word)) = rest.find(is_in_word).map(|at| rest.split_at(at)) {
            let (word, after) = from_word.split_at(word_length(from_word));
            let gap = if words.is_empty() { Gap::Punctuation } else { gap_of(between, word) };
            words.push(Word { text: word.to_lowercase().into(), gap });
            rest = after;
        }
        Words(words)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|word| &*word.text)
    }

    pub fn has(&self, phrases: &Phrases) -> bool {
        (0..self.0.len()).any(|at| phrases.end_of_match(&self.0, at).is_some())
    }

    pub fn without(&self, phrases: &Phrases) -> Words {
        let (mut kept, mut resume_at) = (Vec::new(), 0);
        for (at, word) in self.0.iter().enumerate() {
            if at < resume_at {
                continue;
            }
            match phrases.end_of_match(&self.0, at) {
                Some(end) => resume_at = end,
                None if at == resume_at => kept.push(Word { gap: Gap::Punctuation, ..word.clone() }),
                None => kept.push(word.clone()),
            }
        }
        Words(kept)
    }
}

/// Errors often quote JSON, in which a line break or a Chinese letter is an escape.
fn unescaped(text: &str) -> String {
    let mut pieces = text.split('\\');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let code = piece.strip_prefix('u').and_then(|code| code.split_at_checked(4));
        match code.and_then(|(code, rest)| Some((char::from_u32(u32::from_str_radix(code, 16).ok()?)?, rest))) {
            Some((letter, rest)) => plain.extend([letter].into_iter().chain(rest.chars())),
            None => plain.extend(["\n", piece.strip_prefix(['n', 'r', 't']).unwrap_or(piece)]),
        }
    }
    plain.replace('’', "'")
}

/// The words of `/src/timeout.ts` or `https://host/v1/not-found` say nothing of what happened.
fn without_paths(text: &str) -> String {
    let ends_path = |letter: char| !letter.is_ascii_graphic() || "\"'`()<>[]{},".contains(letter);
    let mut rest = String::with_capacity(text.len());
    for piece in text.split_inclusive(ends_path) {
        let run = piece.trim_end_matches(|letter| ends_path(letter) || ":.".contains(letter));
        let is_path = run.split_once('/').is_some_and(|(before, after)| {
            let has_extension = after.rsplit_once('.').is_some_and(|(_, end)| end.starts_with(char::is_alphabetic));
            before.is_empty() || after.contains('/') || has_extension
        });
        rest.extend(if is_path { ["url", piece.split_at(run.len()).1] } else { [piece, ""] });
    }
    rest
}

fn is_in_word(letter: char) -> bool {
    // The range takes in the marks that Indic scripts and Thai put on their letters.
    letter.is_alphanumeric() || ('\u{900}'..'\u{1000}').contains(&letter)
}

/// Whether this is a letter of a script that runs words, or words and their endings, together.
fn runs_together(letter: char) -> bool {
    matches!(letter, '\u{E00}'..'\u{F00}' | '\u{3000}'..)
}

fn word_length(text: &str) -> usize {
    let mut letters = text.char_indices().peekable();
    let Some((_, mut previous)) = letters.next() else { return 0 };
    while let Some((at, letter)) = letters.next() {
        let ends_capitals = letters.peek().is_some_and(|(_, next)| next.is_lowercase());
        let starts_word = letter.is_uppercase() && (!previous.is_uppercase() || ends_capitals);
        if !is_in_word(letter) || starts_word || runs_together(letter) != runs_together(previous) {
            return at;
        }
        previous = letter;
    }
    text.len()
}

fn gap_of(between: &str, word: &str) -> Gap {
    match between {
        "" | "_" | "__" | "-" | "." | "/" | "'" => Gap::Joined,
        ":" | "(" if word.starts_with(|first: char| first.is_ascii_digit()) => Gap::Joined,
        _ if between.chars().all(|letter| matches!(letter, ' ' | '#' | '=' | '\u{A0}')) => Gap::Space,
        _ => Gap::Punctuation,
    }
}

pub struct Phrases(Vec<Phrase>);

struct Phrase {
    parts: Vec<Part>,
    /// The `start_bit` of every word with which the phrase can begin. Testing that first saves nearly all of the work.
    starts: u128,
}

enum Part {
    Start,
    End,
    Punctuation,
    Skip,
    SkipInClause,
    /// With no spellings, any name fits.
    Name(Vec<Spelling>),
    Word(Vec<Spelling>),
    OptionalWord(Vec<Spelling>),
}

struct Spelling {
    letters: Box<str>,
    open_start: bool,
    open_end: bool,
}

impl Phrases {
    pub fn new(phrases: &[String]) -> Phrases {
        Phrases(phrases.iter().map(|phrase| Phrase::new(phrase)).collect())
    }

    fn end_of_match(&self, words: &[Word], at: usize) -> Option<usize> {
        let start = start_bit(&words.get(at)?.text);
        let mut candidates = self.0.iter().filter(|phrase| phrase.starts & start != 0);
        candidates.find_map(|phrase| end_of_match(&phrase.parts, words, at))
    }
}

impl Phrase {
    fn new(phrase: &str) -> Phrase {
        let parts: Vec<_> = phrase.split(' ').map(|part| Part::new(part, phrase.starts_with('^'))).collect();
        let starts = match parts.iter().find(|part| !matches!(part, Part::Start | Part::Punctuation)) {
            Some(Part::Word(spellings)) => spellings.iter().fold(0, |starts, spelling| starts | spelling.starts()),
            _ => u128::MAX,
        };
        Phrase { parts, starts }
    }
}

/// One of 128 bits, picked by a word's first two bytes. All numbers share one, and so do all words in the scripts
/// where a spelling may stand inside a word.
fn start_bit(word: &str) -> u128 {
    match word.as_bytes() {
        [b'0'..=b'9' | b'#', ..] => 1,
        _ if word.starts_with(runs_together) => 2,
        bytes => 1 << (bytes.iter().take(2).fold(0, |sum, byte| sum * 31 + u32::from(*byte)) % 128),
    }
}

impl Part {
    fn new(part: &str, is_anchored: bool) -> Part {
        let spellings =
            |choices: &str| choices.split_terminator('|').map(|it| Spelling::new(it, is_anchored)).collect();
        match part {
            "^" => Part::Start,
            "$" => Part::End,
            ":" => Part::Punctuation,
            ".." => Part::Skip,
            "~" => Part::SkipInClause,
            _ if let Some(endings) = part.strip_prefix('_') => Part::Name(spellings(endings)),
            _ if let Some(choices) = part.strip_suffix('?') => Part::OptionalWord(spellings(choices)),
            _ => Part::Word(spellings(part)),
        }
    }
}

impl Spelling {
    fn new(spelling: &str, is_anchored: bool) -> Spelling {
        let is_inside = !is_anchored && spelling.starts_with(runs_together);
        Spelling {
            letters: spelling.trim_matches('*').into(),
            open_start: is_inside || spelling.starts_with('*'),
            open_end: is_inside || spelling.ends_with('*'),
        }
    }

    fn starts(&self) -> u128 {
        let starts_anyhow = (self.open_start && !self.letters.starts_with(runs_together))
            || self.letters.get(1..).is_some_and(|rest| rest.starts_with('#') || (rest.is_empty() && self.open_end));
        let is_number = self.letters.starts_with(|first: char| first == '#' || first.is_ascii_digit());
        if (starts_anyhow && !is_number) || self.letters.is_empty() { u128::MAX } else { start_bit(&self.letters) }
    }

    fn fits(&self, word: &str) -> bool {
        let letters = &*self.letters;
        let is_alike = |(wanted, found): (u8, u8)| wanted == found || (wanted == b'#' && found.is_ascii_digit());
        match (self.open_start, self.open_end) {
            _ if word.len() < letters.len() => false,
            (true, true) => word.contains(letters),
            (true, false) => word.ends_with(letters),
            (false, open_end) => {
                (open_end || word.len() == letters.len()) && letters.bytes().zip(word.bytes()).all(is_alike)
            }
        }
    }
}

fn end_of_match(parts: &[Part], words: &[Word], at: usize) -> Option<usize> {
    let Some((part, later)) = parts.split_first() else { return Some(at) };
    let go_on = |at| end_of_match(later, words, at);
    let is_one_of = |spellings: &[Spelling], at: usize| {
        words.get(at).is_some_and(|word| spellings.iter().any(|spelling| spelling.fits(&word.text)))
    };
    match part {
        Part::Start if at == 0 => go_on(at),
        Part::End if at == words.len() => go_on(at),
        Part::Punctuation if words.get(at).is_none_or(|word| word.gap == Gap::Punctuation) => go_on(at),
        Part::Skip => (at..=words.len().min(at + MAX_SKIPPED_WORDS)).find_map(go_on),
        Part::SkipInClause => {
            let rest = words.get(at + 1..).unwrap_or_default().iter().take(MAX_SKIPPED_WORDS);
            (at..=at + rest.take_while(|word| word.gap != Gap::Punctuation).count()).find_map(go_on)
        }
        Part::Name(endings) => {
            let last = at + words.get(at + 1..)?.iter().take_while(|word| word.gap == Gap::Joined).count();
            (endings.is_empty() || is_one_of(endings, last)).then(|| go_on(last + 1))?
        }
        Part::Word(spellings) if is_one_of(spellings, at) => go_on(at + 1),
        Part::OptionalWord(spellings) => {
            is_one_of(spellings, at).then(|| go_on(at + 1)).flatten().or_else(|| go_on(at))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_of_a_phrase_finds_what_it_should_and_no_more() {
        for (phrase, found, not_found) in [
            ("read timeout", "httpx.ReadTimeout", "thread timeout"),
            ("read timeout", "READ_TIMEOUT", "open /read/timeout"),
            ("http error", "HTTPError", "https error"),
            ("could not", "Couldn’t", "could note"),
            ("a|b c? d", "b d", "a c c d"),
            ("throttl* *out", "Throttling timeout", "throttling outer"),
            ("code 5##", "code=504", "code 5040"),
            (": 502 :", "failed (502)", "main.c:502: error"),
            ("^ a .. b $", "a 1 2 3 4 b.", "a 1 2 3 4 5 b"),
            ("^ ~ failed", "The third upload failed", "Noted: upload failed"),
            ("^ _error :", "json.JSONDecodeError: x", "Timeout error: x"),
            ("tool _ failed", "tool 'send-mail' failed", "tool use has failed"),
            ("url 502", "POST https://host/a: 502", "POST https://host/502"),
            ("超时", r#"{"error":"\u7b49\u5f85\u8d85\u65f6"}"#, "超过时间"),
            ("^ 错误 504", "错误504", "错误报告 504"),
            ("timeout", r#""failed\ntimeout""#, "src/timeout.ts"),
        ] {
            let phrases = Phrases::new(&[phrase.to_owned()]);
            assert!(Words::of(found).has(&phrases), "`{phrase}` in `{found}`");
            assert!(!Words::of(not_found).has(&phrases), "`{phrase}` in `{not_found}`");
        }
    }
}
