//! A write's idempotency key, as it is stored. `call::key` makes it.

use serde::{Deserialize, Serialize};

use crate::base::spelling::is_default;
use crate::record::contract::KeyPlace;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WriteKey {
    pub value: String,
    /// With no place, the key is only offered to the tool in the envelope.
    #[serde(skip_serializing_if = "is_default")]
    pub place: Option<KeyPlace>,
    #[serde(skip_serializing_if = "is_default")]
    pub from_caller: bool,
    /// How often it has been replaced.
    #[serde(skip_serializing_if = "is_default")]
    pub generation: u32,
    /// The index of the first attempt that was made with this value.
    #[serde(skip_serializing_if = "is_default")]
    pub first_attempt: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub max_length: Option<usize>,
    /// Set if the key was taken over from the owed write that this one replaces. The service may have known the key
    /// since then, so its lifetime counts from this instant.
    #[serde(skip_serializing_if = "is_default")]
    pub used_since: Option<u64>,
    /// The values that it has had before, the oldest first, each with its `first_attempt`.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier: Vec<(String, usize)>,
}
