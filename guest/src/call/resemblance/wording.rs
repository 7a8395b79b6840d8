//! How much two texts have in common, in any script.

use std::collections::BTreeSet;

use super::Likeness;
use crate::base::order::Gather;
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

/// `is_named_text` says that the argument's name is one like `body`. There one word of ASCII is still a fact, as an
/// enum's value is, but in a language such as Korean one word can be a sentence.
pub fn is_prose(text: &str, is_named_text: bool) -> bool {
    text.trim().contains(char::is_whitespace)
        || (is_named_text && !text.is_ascii())
        || text.chars().filter(|letter| is_unspaced(*letter)).nth(LONGEST_NAME).is_some()
}

/// In lower case. In a script with no spaces each character stands for a word.
fn words(text: &str) -> BTreeSet<String> {
    let lower = text.to_lowercase();
    let spaced = lower.split(|letter: char| !letter.is_alphanumeric() || is_unspaced(letter));
    let unspaced = lower.chars().filter(|letter| is_unspaced(*letter)).map(String::from);
    spaced.filter(|word| !word.is_empty()).map(str::to_owned).chain(unspaced).gather()
}

fn one_holds_the_other(first: &BTreeSet<String>, second: &BTreeSet<String>) -> bool {
    first.is_subset(second) || second.is_subset(first)
}

/// The shorter is the longer with some words left out, but not most of them.
fn is_near_equal(first: &BTreeSet<String>, second: &BTreeSet<String>) -> bool {
    one_holds_the_other(first, second) && 2 * first.len().min(second.len()) >= first.len().max(second.len())
}

/// A command looks like itself with a flag added, or a `timeout` before it. It is only restated if its signs are kept
/// too, since `n + 1` and `n - 1` have the same words.
pub fn of_commands(first: &str, second: &str) -> Likeness {
    let [first_signs, second_signs] =
        [first, second].map(|text| text.split_whitespace().collect::<String>().to_lowercase());
    match is_near_equal(&words(first), &words(second)) {
        true if first_signs.contains(&second_signs) || second_signs.contains(&first_signs) => Likeness::Restated,
        true => Likeness::Reworded,
        false => Likeness::Other,
    }
}

/// "Ann Lee" and "Lee, Ann", "ann@example.com" and "Ann <ann@example.com>", or a phone number with and without spaces.
/// But "12 USD" is not "12.50 USD".
pub fn names_one_party(first: &str, second: &str) -> bool {
    let texts = [first, second];
    let [first_digits, second_digits] = texts.map(|text| text.matches(char::is_numeric).collect::<String>());
    let is_phone = |text: &str| text.chars().all(|sign| sign.is_ascii_digit() || "+-() ".contains(sign));
    let has_parts = texts.iter().any(|text| text.trim().contains([' ', ',', ';']));
    first_digits == second_digits
        && ((first_digits.len() >= 7 && texts.into_iter().all(is_phone))
            || (has_parts && one_holds_the_other(&words(first), &words(second))))
}

/// Texts are similar if they share over a third of the shorter one's words. But those that each have a number of their
/// own, as "Build 41 passed" and "Build 42 passed" do, say different things.
pub fn of_prose(first: &str, second: &str) -> Likeness {
    let [first_numbers, second_numbers] = [first, second].map(numbers);
    let (first, second) = (&stems(first) | &first_numbers, &stems(second) | &second_numbers);
    let fewest = first.len().min(second.len());
    match one_holds_the_other(&first_numbers, &second_numbers) {
        true if is_near_equal(&first, &second) => Likeness::Restated,
        true if fewest == 0 || 3 * first.intersection(&second).count() > fewest => Likeness::Reworded,
        _ => Likeness::Other,
    }
}

fn numbers(text: &str) -> BTreeSet<String> {
    text.split(|sign: char| !sign.is_ascii_digit()).filter(|digits| !digits.is_empty()).map(str::to_owned).gather()
}

fn stems(text: &str) -> BTreeSet<String> {
    let says_something = |word: &&String| {
        word.len() > 2 && !word.contains(|sign: char| sign.is_ascii_digit()) && !LookAlikeWords::get().fillers.has(word)
    };
    words(text).iter().filter(says_something).map(|word| word.chars().take(STEM_LETTERS).collect()).gather()
}
