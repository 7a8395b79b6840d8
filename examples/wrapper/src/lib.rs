//! Withholds a write that has a member called `iban`, at any depth, whose check digits are wrong.
//!
//! A model that copies an account number may swap or drop a digit. A policy can match the shape of the number, but
//! its expressions can neither walk arguments of unknown shape nor carry a remainder along a string.

mod wrapper;

use serde_json::Value;

wit_bindgen::generate!({ path: "../../wit", world: "wrapper" });

/// Why a request with these arguments must not be sent. The text is for the model, so it quotes no argument.
fn objection(args: &str) -> Option<&'static str> {
    match serde_json::from_str(args) {
        Ok(args) if !has_wrong_iban(&args) => None,
        Ok(_) => Some("An `iban` in this call has wrong check digits. Copy it again from its source; do not guess."),
        Err(_) => Some("The arguments are nested too deeply to be checked for account numbers."),
    }
}

fn has_wrong_iban(value: &Value) -> bool {
    match value {
        Value::Array(elements) => elements.iter().any(has_wrong_iban),
        Value::Object(members) => members.iter().any(|(name, member)| match member {
            Value::String(text) if name.eq_ignore_ascii_case("iban") => !is_iban(text),
            _ => has_wrong_iban(member),
        }),
        _ => false,
    }
}

/// ISO 13616: with its first four characters moved to the end and A to Z read as 10 to 35, an IBAN is 1 modulo 97.
fn is_iban(text: &str) -> bool {
    let digits: Option<Vec<u32>> = text.chars().filter(|&it| it != ' ').map(|it| it.to_digit(36)).collect();
    let Some((start, account)) = digits.as_deref().and_then(<[u32]>::split_first_chunk) else { return false };
    let has_shape = matches!(start, [10..36, 10..36, 0..10, 0..10]) && (11..=30).contains(&account.len());
    let append = |rest: u32, &digit: &u32| (rest * if digit < 10 { 10 } else { 100 } + digit) % 97;
    has_shape && account.iter().chain(start).fold(0, append) == 1
}
