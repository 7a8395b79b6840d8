//! How stored values are spelled in JSON.

use std::fmt;

use serde::Serialize;

use crate::base::json;

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Prints a variant that has no fields as serde names it, so that messages and stored rows use the same word.
pub fn spell<T: Serialize>(word: &T, out: &mut fmt::Formatter) -> fmt::Result {
    out.write_str(json::text(word).trim_matches('"'))
}
