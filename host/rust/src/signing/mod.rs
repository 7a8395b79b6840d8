//! Signed components. `docs/internals/formats.md` gives the formats.

mod keys;
mod revisions;
mod section;

use std::path::Path;

pub use keys::{PublicKey, SigningKey};
use revisions::Revisions;
pub use section::Signature;

use crate::{Component, Error};

/// A signature of a trusted key, on a revision that is no rollback.
pub(crate) struct Trusted {
    pub(crate) signature: Signature,
    revisions: Revisions,
}

impl Trusted {
    pub(crate) fn check(component: &Component, keys: &[PublicKey], state: Option<&Path>) -> Result<Self, Error> {
        let signature = component.signature()?.ok_or_else(|| Error::Untrusted("it is not signed".to_owned()))?;
        let Signature { signer, revision } = signature;
        if !keys.contains(&signer) {
            return Err(Error::Untrusted(format!("it is signed by `{signer}`, which is not a trusted key")));
        }
        let revisions = Revisions::of(&signer, state)?;
        revisions.admit(revision)?;
        Ok(Self { signature, revisions })
    }

    /// From now on a lower revision is a rollback.
    pub(crate) fn record(&self) -> Result<(), Error> {
        // Another process may have seen a higher one while this one was compiling.
        self.revisions.admit(self.signature.revision)?;
        self.revisions.record(self.signature.revision)
    }
}
