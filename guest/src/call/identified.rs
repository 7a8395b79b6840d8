//! A write call with everything that identifies it worked out.

use std::cell::OnceCell;
use std::rc::Rc;

use serde_json::Value;

use crate::base::digest;
use crate::call::identity::{Identity, Subject};
use crate::call::raw::RawCall;
use crate::record::contract::{Class, Contract};
use crate::record::ticket::CallOrigin;
use crate::record::write::Write;

/// A write call, with what identifies it.
pub struct IdentifiedCall<'a> {
    pub raw: &'a RawCall<'a>,
    pub contract: Rc<Contract>,
    pub args: Rc<Value>,
    pub identities: Identities,
    /// The name of the call's `CallRecord`, which a replay works out again. A write that the call begins gets it as its
    /// id.
    pub record: String,
    pub callers_key: Option<String>,
    /// The name of the `Hold` in which a confirmation of this call would be kept.
    pub hold: String,
    pub logged_args: OnceCell<Value>,
}

/// A call's identity under each scheme that its tool has had; the first is that of its own contract.
pub struct Identities {
    pub own: Identity,
    pub earlier: Vec<Identity>,
}

impl Identities {
    pub fn all(&self) -> impl Iterator<Item = &Identity> {
        std::iter::once(&self.own).chain(&self.earlier)
    }

    /// Whether the call's arguments equal the write's, apart from the key. Equal identities alone do not show that,
    /// since a contract may pick only some arguments for the identity.
    pub fn are_exactly(&self, write: &Write) -> bool {
        self.all().any(|identity| identity.args == write.args_digest)
    }
}

impl IdentifiedCall<'_> {
    pub fn subject(&self) -> Subject<'_> {
        self.raw.subject(&self.args)
    }

    pub fn origin(&self) -> CallOrigin {
        CallOrigin { record: Some(self.record.clone()), ..self.raw.origin() }
    }

    /// A digest by which an equal call is found outside its own tenant or scope. With the context's `kin`, it is shared
    /// by tenants that may be one person, as after a token is refreshed. With `neighbours`, it is shared by one
    /// tenant's conversations.
    pub fn kin(&self) -> Option<String> {
        let RawCall { call, context, .. } = self.raw;
        let (relation, name) = match &context.kin {
            Some(kin) => ("kin", kin.as_str()),
            None if context.neighbours && self.contract.class == Class::Write => ("neighbours", self.raw.tenant()),
            None => return None,
        };
        Some(digest::of(&[relation, name, &call.server, &call.tool, &self.identities.own.args]))
    }

    /// The name of the row that says for which write the caller has used this key.
    pub fn key_row(&self, key: &str) -> String {
        let Subject { tenant, scope, server, tool, .. } = self.subject();
        digest::of(&[tenant, if self.contract.across_scopes { "" } else { scope }, server, tool, key])
    }
}

pub fn record_name(raw: &RawCall, identity: &str) -> String {
    digest::id_in_scope(&raw.call.scope, &["call", &raw.call.id, identity])
}

pub fn hold_name(scope: &str, identity: &str) -> String {
    digest::id_in_scope(scope, &["hold", identity])
}
