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
    #[serde(skip_serializing_if = "is_default")]
    pub first_attempt: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub max_length: Option<usize>,
    /// When the service may first have seen it, if that was with the write that this one replaces.
    #[serde(skip_serializing_if = "is_default")]
    pub used_since: Option<u64>,
}
