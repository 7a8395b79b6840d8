//! A call as it arrives. Its JSON is parsed only when something needs it, since most calls are reads.

use std::cell::OnceCell;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::base::memo::Memo;
use crate::base::wit::Call;
use crate::base::{folded, json};
use crate::call::identity::Subject;
use crate::policy::{self, Inferred, Limits, Lookup, Policy};
use crate::record::contract::Contract;
use crate::record::lesson::Offer;
use crate::record::loaded::LoadedWrite;
use crate::record::shape::Shape;
use crate::record::ticket::CallOrigin;

/// Among a call's `drops`, it says that a header goes only if the tool takes it.
pub const UNREAD_HEADERS: &str = "unread-headers";

/// Scopes, ids and names are stored with every write and shown to people.
const MAX_NAME_BYTES: usize = 1024;

/// The members of `call.context` that the guard itself reads.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Context<'a> {
    #[serde(borrow)]
    definition: Option<Definition<'a>>,
    /// What was inferred of the tool when the call was logged. `onceguard replay` passes it, since the log has no
    /// definition. It may be any JSON, because a caller's own context may have a member of this name.
    #[serde(borrow)]
    inferred: Option<&'a RawValue>,
    pub continues: Option<String>,
    pub drops: Vec<String>,
    /// Any JSON, since rules may want a user's role or team.
    #[serde(borrow)]
    actor: Option<&'a RawValue>,
    tenant: Option<String>,
    pub kin: Option<String>,
    pub deadline: Option<u64>,
    pub pack: Option<String>,
    pub prompts: bool,
    /// Any JSON, because a caller's own context may have a member of this name.
    #[serde(borrow)]
    mcp: Option<&'a RawValue>,
    pub neighbours: bool,
    pub patience_ms: Option<u64>,
    /// Any JSON, like `inferred`.
    #[serde(borrow)]
    offer: Option<&'a RawValue>,
}

/// The names of the members of `Context`. A deferred call keeps these, so a new member must be listed here too.
pub const CONTEXT_MEMBERS: [&str; 14] = [
    "definition",
    "inferred",
    "continues",
    "drops",
    "actor",
    "tenant",
    "kin",
    "deadline",
    "pack",
    "prompts",
    "mcp",
    "neighbours",
    "patience_ms",
    "offer",
];

/// A server writes this, so none of it can be trusted to have the right type.
#[derive(Deserialize)]
struct Definition<'a> {
    #[serde(borrow)]
    description: Option<&'a RawValue>,
    #[serde(borrow, rename = "inputSchema")]
    schema: Option<&'a RawValue>,
    #[serde(borrow, rename = "outputSchema")]
    output_schema: Option<&'a RawValue>,
    #[serde(borrow)]
    annotations: Option<&'a RawValue>,
}

pub struct RawCall<'a> {
    pub call: &'a Call,
    pub context: Context<'a>,
    limits: Limits,
    args: OnceCell<Result<Rc<Value>, String>>,
    whole_context: OnceCell<Rc<Value>>,
    schema: OnceCell<Option<Rc<Value>>>,
    offer: OnceCell<Option<Offer>>,
}

impl<'a> RawCall<'a> {
    /// Fails with the reason, which completes "this call was not sent: ...".
    pub fn new(call: &'a Call, limits: Limits) -> Result<Self, String> {
        for (what, text) in [("arguments are", &call.args), ("context is", &call.context)] {
            if text.len() > limits.message_bytes {
                return Err(format!("its {what} {} bytes, over the limit of {}", text.len(), limits.message_bytes));
            }
        }
        if json::is_deeper_than(&call.args, limits.depth) {
            return Err(format!("its arguments are nested deeper than the limit of {}", limits.depth));
        }
        for (what, name) in [("scope", &call.scope), ("id", &call.id), ("server", &call.server), ("tool", &call.tool)] {
            if name.len() > MAX_NAME_BYTES {
                return Err(format!("its {what} is longer than the limit of {MAX_NAME_BYTES} bytes"));
            }
        }
        let context = serde_json::from_str(&call.context).map_err(|error| format!("its context is wrong ({error})"))?;
        let (args, whole_context, schema, offer) = Default::default();
        Ok(RawCall { call, context, limits, args, whole_context, schema, offer })
    }

    pub fn args(&self) -> Result<Rc<Value>, String> {
        let parse = || match folded::parse_checked(&self.call.args) {
            // Parsers disagree on which of the two counts, so a rule could pass one value and the tool get the other.
            Ok(args) if json::repeats_a_member(&self.call.args, &args) => {
                Err("its arguments have two members of one name".to_owned())
            }
            Ok(args @ Value::Object(_)) => Ok(Rc::new(args)),
            Ok(_) => Err("its arguments are not a JSON object".to_owned()),
            Err(reason) => Err(format!("its arguments are {reason}")),
        };
        self.args.get_or_init(parse).clone()
    }

    pub fn whole_context(&self) -> Rc<Value> {
        let parse = || Rc::new(json::parse(&self.call.context, self.limits.depth).unwrap_or_default());
        self.whole_context.get_or_init(parse).clone()
    }

    pub fn schema(&self) -> Option<&Value> {
        thread_local! {
            static PARSED: Memo<Option<Rc<Value>>> = const { Memo::new() };
        }
        let parse = || {
            let text = self.context.definition.as_ref()?.schema?.get();
            let is_shallow = !json::is_deeper_than(text, self.limits.depth);
            is_shallow
                .then(|| PARSED.with(|parsed| parsed.get(text, || json::parse_checked(text).ok().map(Rc::new))))?
        };
        self.schema.get_or_init(parse).as_deref()
    }

    /// What the tool's name, description and schema suggest.
    pub fn inferred(&self) -> Inferred {
        thread_local! {
            static INFERRED: Memo<Inferred> = const { Memo::new() };
        }
        if let Some(recorded) = self.context.inferred.and_then(|word| serde_json::from_str(word.get()).ok()) {
            return recorded;
        }
        let (name, definition) = (self.call.tool.as_str(), self.context.definition.as_ref());
        let description = definition.and_then(|it| it.description).map_or("", RawValue::get);
        let schema = definition.and_then(|it| it.schema).map_or("", RawValue::get);
        let infer = || {
            let description: String = serde_json::from_str(description).unwrap_or_default();
            let schema = self.schema().unwrap_or(&Value::Null);
            policy::infer(policy::Definition { name, description: &description, schema })
        };
        // JSON holds no raw NUL, so joining with one gives each definition a memo key of its own.
        INFERRED.with(|inferred| inferred.get(&[name, description, schema].join("\0"), infer))
    }

    pub fn output_shape(&self) -> Option<Rc<Shape>> {
        thread_local! {
            static SHAPES: Memo<Option<Rc<Shape>>> = const { Memo::new() };
        }
        let text = self.context.definition.as_ref()?.output_schema?.get();
        let shape =
            || json::parse_checked(text).ok().filter(Value::is_object).map(|schema| Rc::new(Shape::of(&schema)));
        (!json::is_deeper_than(text, self.limits.depth)).then(|| SHAPES.with(|shapes| shapes.get(text, shape)))?
    }

    pub fn offer(&self) -> Option<&Offer> {
        self.offer.get_or_init(|| serde_json::from_str(self.context.offer?.get()).ok()).as_ref()
    }

    pub fn origin(&self) -> CallOrigin {
        CallOrigin {
            scope: self.call.scope.clone(),
            call_id: self.call.id.clone(),
            actor: self.actor(),
            deadline: self.context.deadline,
            prompts: self.context.prompts,
            witnessed: self.context.drops.iter().any(|dropped| dropped == UNREAD_HEADERS),
            ..CallOrigin::default()
        }
    }

    pub fn subject<'s>(&'s self, args: &'s Value) -> Subject<'s> {
        let Call { scope, server, tool, .. } = self.call;
        Subject { scope, tenant: self.tenant(), server, tool, args }
    }

    pub fn goes_to_mcp(&self) -> bool {
        self.context.mcp.is_some_and(|flag| flag.get() == "true")
    }

    pub fn tenant(&self) -> &str {
        self.context.tenant.as_deref().unwrap_or_default()
    }

    /// Whether this caller may know of a write, and speak for it.
    pub fn can_reach(&self, LoadedWrite { write, contract, .. }: &LoadedWrite) -> bool {
        let is_neighbours = self.context.neighbours && write.kin.is_some();
        write.tenant == self.tenant() && (write.scope == self.call.scope || contract.across_scopes || is_neighbours)
    }

    pub fn hint(&self, name: &str) -> Option<bool> {
        json::member(self.context.definition.as_ref()?.annotations?.get(), name)?.parse().ok()
    }

    pub fn actor(&self) -> Option<String> {
        let actor = self.context.actor?.get();
        let name = serde_json::from_str(actor).unwrap_or_else(|_| actor.to_owned());
        Some(json::clip(&name, MAX_NAME_BYTES).to_owned())
    }

    pub fn contract(&self, policy: &Policy) -> Rc<Contract> {
        policy.contract_for(&Lookup {
            server: &self.call.server,
            tool: &self.call.tool,
            read_only_hint: self.hint("readOnlyHint"),
            idempotent_hint: self.hint("idempotentHint"),
            inferred: Some(&|| self.inferred()),
            pack: self.context.pack.as_deref(),
            published: self.offer().and_then(|offer| offer.published.as_deref()),
            args: &|| self.args().unwrap_or_default(),
            context: &|| self.whole_context(),
        })
    }
}
