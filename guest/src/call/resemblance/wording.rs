//! How much two texts have in common, in any script.

use std::collections::BTreeSet;

use crate::policy::defaults::LookAlikeWords;

/// How much of a call's wording is compared.
pub const MAX_BYTES: usize = 16 * 1024;

/// Words that share this many first letters are taken for forms of one word.
const STEM_LETTERS: usize = 5;

/// In a script with no spaces, a name or a place has up to this many characters.
const LONGEST_NAME: usize = 4;

/// Thai, Lao, Burmese, Khmer, Japanese and Chinese, which put no space between words.
fn is_unspaced(letter: char) -> bool {
    matches!(u32::from(letter), 0xE00..=0xEFF | 0x1000..=0x109F | 0x1780..=0x17FF | 0x3040..=0x30FF | 0x3400..=0x9FFF)
}

/// Whether a value is wording and not a fact: it has spaces, or is too long for a name in a script that has none.
/// `is_named_text` says that the argument's name is one like `body`, and then any length of such a script will do.
pub fn is_prose(text: &str, is_named_text: bool) -> bool {
    let needed = if is_named_text { 0 } else { LONGEST_NAME };
    text.trim().contains(char::is_whitespace)
        || text.chars().filter(|letter| is_unspaced(*letter)).nth(needed).is_some()
}

/// In lower case. In a script with no spaces each character stands for a word.
fn words(text: &str) -> BTreeSet<String> {
    let lower = crate::base::json::clip(text, MAX_BYTES).to_lowercase();
    let spaced = lower.split(|letter: char| !letter.is_alphanumeric() || is_unspaced(letter));
    let unspaced = lower.chars().filter(|letter| is_unspaced(*letter)).map(String::from);
    spaced.filter(|word| !word.is_empty()).map(str::to_owned).chain(unspaced).collect()
}

fn one_holds_the_other(first: &BTreeSet<String>, second: &BTreeSet<String>) -> bool {
    first.is_subset(second) || second.is_subset(first)
}

/// One text is the other with some words added, as a command is with a flag or a `timeout` before it.
pub fn is_near_equal(first: &str, second: &str) -> bool {
    let (first, second) = (words(first), words(second));
    one_holds_the_other(&first, &second) && 2 * first.len().min(second.len()) >= first.len().max(second.len())
}

/// "Ann Lee" and "Lee, Ann", or "ann@example.com" and "Ann <ann@example.com>".
pub fn names_one_party(first: &str, second: &str) -> bool {
    let has_spaces = [first, second].iter().any(|text| text.trim().contains(char::is_whitespace));
    has_spaces && one_holds_the_other(&words(first), &words(second))
}

/// They share over a third of the shorter one's words. Texts that each have a number of their own, as "Build 41
/// passed" and "Build 42 passed" do, say different things.
pub fn is_similar(first: &str, second: &str) -> bool {
    let [(first_numbers, first), (second_numbers, second)] = [first, second].map(numbers_and_stems);
    let shared = first.intersection(&second).count() + first_numbers.intersection(&second_numbers).count();
    let fewest = (first.len() + first_numbers.len()).min(second.len() + second_numbers.len());
    one_holds_the_other(&first_numbers, &second_numbers) && (fewest == 0 || 3 * shared > fewest)
}

fn numbers_and_stems(text: &str) -> (BTreeSet<String>, BTreeSet<String>) {
    let (numbers, others): (BTreeSet<_>, _) =
        words(text).into_iter().partition(|word| word.contains(|letter: char| letter.is_ascii_digit()));
    let says_something = |word: &&String| word.len() > 2 && !LookAlikeWords::get().fillers.has(word);
    (numbers, others.iter().filter(says_something).map(|word| word.chars().take(STEM_LETTERS).collect()).collect())
}
