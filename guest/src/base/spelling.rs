//! How stored values are spelled in JSON.

use std::fmt;

use serde::Serialize;

use crate::base::json;

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Gives an enum of plain variants the spelling that serde has for it.
pub fn spell<T: Serialize>(word: &T, out: &mut fmt::Formatter) -> fmt::Result {
    out.write_str(json::text(word).trim_matches('"'))
}
