//! Contracts that no policy states: those that a server publishes, and those that the guard learns.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::review::{details_of, lacks_the_command};
use crate::{Call, Diagnostic, Document, Error, Guard, Step};

/// A server's tools, for [`Guard::survey`].
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "command", rename = "survey")]
#[must_use]
pub struct Survey {
    server: String,
    definitions: Vec<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pack: Option<String>,
    learn: bool,
}

impl Survey {
    /// Each definition is a tool as MCP lists it, in JSON. `server` is that of the calls.
    pub fn new(server: &str, definitions: &[impl AsRef<str>]) -> Result<Self, Error> {
        let parse = |(at, definition): (usize, &str)| {
            RawValue::from_string(definition.to_owned()).map_err(|error| {
                let notice = Some(format!("the definition at index {at} is not JSON: {error}"));
                Error::Refused { code: "invalid".to_owned(), notice }
            })
        };
        let definitions = definitions.iter().map(AsRef::as_ref).enumerate().map(parse).collect::<Result<_, _>>()?;
        Ok(Self { server: server.to_owned(), definitions, pack: None, learn: false })
    }

    /// The pack that the calls name in their context, if any.
    pub fn pack(self, pack: Option<&str>) -> Self {
        Self { pack: pack.map(str::to_owned), ..self }
    }

    /// Lets the guard learn which read shows each write, and use what its ledger has learned. See
    /// [`Answer::learn`](crate::Answer::learn).
    pub fn learn(self, learn: bool) -> Self {
        Self { learn, ..self }
    }
}

/// What the guard found in a server's tools, and wants back with each call.
#[derive(Clone, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct Offers {
    offers: BTreeMap<String, Box<RawValue>>,
    /// Published contracts that are flawed, and so are not used.
    #[serde(default)]
    pub warnings: Vec<Diagnostic>,
    #[serde(skip)]
    definitions: BTreeMap<String, Box<RawValue>>,
}

impl Offers {
    /// The JSON for `offer` in the context of this tool's calls. Only the guard reads it.
    pub fn of(&self, tool: &str) -> Option<&str> {
        self.offers.get(tool).map(|offer| offer.get())
    }

    /// Puts the tool's `offer` and `definition` in the call's context, unless it has its own.
    pub fn attach(&self, call: Call) -> Call {
        // The guard refuses a context that is no object, and says why.
        let Ok(mut context) = serde_json::from_str::<BTreeMap<String, &RawValue>>(&call.context) else { return call };
        for (member, by_tool) in [("offer", &self.offers), ("definition", &self.definitions)] {
            if let Some(value) = by_tool.get(&call.tool) {
                context.entry(member.to_owned()).or_insert(value);
            }
        }
        let Ok(context) = serde_json::to_string(&context) else { return call };
        Call { context, ..call }
    }
}

impl Guard {
    /// Finds the published contracts among a server's tools, and the reads that may show each write. Run it again when
    /// the tools change, and after a reload. It blocks, but never waits for the ledger.
    ///
    /// A guard that was sealed before there were offers gives none.
    pub fn survey(&self, survey: &Survey) -> Result<Offers, Error> {
        let command = serde_json::to_string(survey).map_err(|error| Error::Guest(error.to_string()))?;
        let offers: Offers = self.ask_without_ledger(&command)?;
        let named = |definition: &RawValue| Some((name_in(definition)?, definition.to_owned()));
        Ok(Offers { definitions: survey.definitions.iter().filter_map(|it| named(it)).collect(), ..offers })
    }

    /// Warns of contracts, packs and obligations of the task that are meant for this server and fit none of its tools,
    /// as `Notify` does not fit `notify`. It blocks, but never waits for the ledger.
    pub fn unmatched(&self, server: &str, tools: &[&str], task: Option<&Document>) -> Result<Vec<Diagnostic>, Error> {
        #[derive(Default, Deserialize)]
        struct Unmatched {
            warnings: Vec<Diagnostic>,
        }
        let task = task.map(|task| json!({ "name": task.name, "text": task.text }));
        let command = json!({ "command": "unmatched", "server": server, "tools": tools, "task": task });
        Ok(self.ask_without_ledger::<Unmatched>(&command.to_string())?.warnings)
    }

    /// Gives the default if the guard was sealed before there was such a command.
    pub(crate) fn ask_without_ledger<T: DeserializeOwned + Default>(&self, command: &str) -> Result<T, Error> {
        // The bare hook, since `finish` would open a transaction.
        let Step::Reply(reply) = self.run(&self.new_ticket(), command, self.now())? else {
            return Err(Error::NeedsTools);
        };
        if lacks_the_command(&reply.code, reply.notice.as_deref()) { Ok(T::default()) } else { details_of(reply) }
    }
}

fn name_in(definition: &RawValue) -> Option<String> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }
    serde_json::from_str::<Named>(definition.get()).ok().map(|named| named.name)
}

/// The `learn` command for a reply with these details to a call with this context, if the guard asks for one.
pub(crate) fn learn_command(details: &str, context: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Asked<'a> {
        learn: bool,
        #[serde(borrow)]
        write: &'a RawValue,
    }
    #[derive(Deserialize)]
    struct Offered<'a> {
        #[serde(borrow)]
        offer: &'a RawValue,
    }
    let Asked { write, .. } = serde_json::from_str(details).ok().filter(|asked: &Asked| asked.learn)?;
    let Offered { offer } = serde_json::from_str(context).ok()?;
    Some(format!(r#"{{"command":"learn","id":{write},"offer":{offer}}}"#))
}
