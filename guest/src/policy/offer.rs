//! Surveys a server's tools for what can be used with no policy: the contracts that it publishes, and the reads that
//! may show each write.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::candidates::{Candidate, Fill, Reads};
use super::definition::{Definition, members};
use super::document::Item;
use super::keys::{DEFAULT_PRESUME_LOST_AFTER_MS, PUBLISHED, READ_BACK_TOOLS};
use super::loosening::may_fire;
use super::reader::{Origin, read};
use super::settings::Table;
use super::{Policy, recognition};
use crate::base::diagnostic::{Diagnostic, Report, excerpt};
use crate::base::order::Gather;
use crate::base::{digest, json};
use crate::expr::{Expr, source};
use crate::record::lesson::{CandidateRead, Offer};

pub const CONTRACT_MEMBER: &str = "onceguard/contract";

/// As deep as the tables of a contract go, and a little more so that the reader can say what is wrong.
const MAX_NESTING: usize = 8;

const MAX_WARNINGS: usize = 50;

/// Reads a published contract. Whoever hands it over may have changed it, so it is checked each time.
pub(super) fn published_settings(contract: &Json) -> Result<Table, Vec<Diagnostic>> {
    let mut report = Report::default();
    let mut settings = read(&Item::from_json(contract, MAX_NESTING), PUBLISHED, Origin::User, &mut report);
    settings.remove(&["version", "name", "undo"]);
    report.or_ok(settings)
}

/// Whether a published contract is a gate's. It then comes before a pack, which knows nothing of the gate's keys.
pub(super) fn is_gated(published: &str) -> bool {
    json::member(published, "read_back").and_then(|read_back| json::member(read_back, "fences")) == Some("true")
}

/// `{offers, warnings}`, with an `Offer` for each tool that has anything in it. Only with `learns` are there
/// candidate reads.
pub fn survey(policy: &Policy, server: &str, definitions: &[Json], pack: Option<&str>, learns: bool) -> Json {
    let (mut offers, mut warnings) = (BTreeMap::new(), Vec::new());
    let reads = policy.reads_among(server, definitions, pack);
    let by_name: BTreeMap<_, _> = definitions.iter().filter_map(|it| Some((Definition::of(it)?.name, it))).gather();
    for (name, tool) in by_name.iter().filter(|_| policy.allows_offers()) {
        let mut offer = Offer { published: published(policy, server, tool, &reads, &mut warnings), ..Offer::default() };
        let contract = policy.contracts_of(server, tool, pack, offer.published.as_deref());
        if learns && contract.is_some_and(|(contract, _)| contract.can_learn()) {
            add_candidates(policy, &mut offer, server, tool, &reads, &by_name);
        }
        offers.extend((offer != Offer::default()).then_some((*name, offer)));
    }
    warnings.truncate(MAX_WARNINGS);
    json!({ "offers": offers, "warnings": warnings })
}

/// The tool's own contract, without what a server may not say.
pub fn published(
    policy: &Policy,
    server: &str,
    tool: &Json,
    reads: &Reads,
    warnings: &mut Vec<Diagnostic>,
) -> Option<String> {
    let mut contract = tool.get("_meta")?.get(CONTRACT_MEMBER).filter(|_| policy.believes_servers())?.clone();
    let own_name = Definition::of(tool)?.name;
    let name = excerpt(own_name);
    let mut warn = |problem: &str, help: Option<String>| {
        warnings.push(Diagnostic::plain(format!("the contract that `{name}` publishes {problem}"), help));
    };
    let (bytes, limit) = (json::text(&contract).len(), policy.limits.policy_bytes);
    if bytes > limit {
        warn(&format!("is ignored: it has {bytes} bytes, more than the limit of {limit}"), None);
        return None;
    }
    let settings = match published_settings(&contract) {
        Ok(settings) => settings,
        Err(mistakes) => {
            mistakes.into_iter().for_each(|it| warn(&format!("is ignored: {}", it.message), it.help));
            return None;
        }
    };
    let help = |what: &str| Some(format!("if you trust the server, state the {what} in your own policy"));
    if settings.text("effect") == Some("read") {
        warn("is ignored: it cannot make the tool a read", help("effect"));
        return None;
    }
    let members = contract.as_object_mut()?;
    if members.remove("undo").is_some_and(|undo| !undo.is_null()) {
        warn("cannot add an undo, which is left out", help("undo"));
    }
    let lands_within_ms =
        settings.number("in_flight").map(|ms| ms.saturating_add(settings.number("clock_skew").unwrap_or(0)));
    if lands_within_ms.is_some_and(|ms| ms > DEFAULT_PRESUME_LOST_AFTER_MS) {
        warn("cannot hold a retry for more than five minutes, so its `in_flight` is left out", help("bound"));
        members.remove("in_flight");
    }
    for key in READ_BACK_TOOLS {
        let Some(read) = settings.table("read_back").and_then(|it| it.text(key)) else { continue };
        let Some(served) = recognition::served_as(read, own_name, |it| reads.has(it)) else {
            let problem =
                format!("reads back with `{}`, which is no read of this server, so that is left out", excerpt(read));
            warn(&problem, help("read-back"));
            members.remove("read_back");
            break;
        };
        if is_denied(policy, server, &served) {
            warn(
                &format!("reads back with `{}`, which a rule may deny, so that is left out", excerpt(read)),
                help("read-back"),
            );
            members.remove("read_back");
            break;
        }
        members.get_mut("read_back")?.as_object_mut()?.insert(key.to_owned(), served.into());
    }
    Some(json::text(&contract))
}

/// The guard's own reads pass no rule, so it must not make one that the policy keeps from the agent.
fn is_denied(policy: &Policy, server: &str, read: &str) -> bool {
    policy.rules.iter().any(|rule| rule.reads && may_fire(rule, Some(server), read))
}

fn add_candidates(
    policy: &Policy,
    offer: &mut Offer,
    server: &str,
    tool: &Json,
    reads: &Reads,
    all: &BTreeMap<&str, &Json>,
) {
    offer.candidates =
        reads.candidates(tool).iter().filter(|it| !is_denied(policy, server, &it.tool)).map(candidate_read).collect();
    let Some(Definition { schema, .. }) = Definition::of(tool).filter(|_| !offer.candidates.is_empty()) else {
        return;
    };
    let candidates = offer.candidates.iter().filter_map(|read| all.get(read.tool.as_str()).copied());
    let digests: Vec<_> = candidates.chain([tool]).map(|it| digest::of_json_without(it, &["_meta"])).collect();
    offer.definitions = digest::short(&[&digests.concat()], 16);
    let required = schema.get("required").and_then(Json::as_array);
    let is_required = |name: &String| required.is_some_and(|all| all.iter().any(|it| it == name));
    (offer.required, offer.optional) = members(schema).map(|(name, _)| name.to_owned()).partition(is_required);
}

fn candidate_read(Candidate { tool, args }: &Candidate) -> CandidateRead {
    let member = |(name, fill): (&String, &Fill)| match fill {
        Fill::Argument(path) => format!("?{}: {}", source::text(name), source::optional("args", path.split('.'))),
        Fill::Constant(value) => format!("{}: {}", source::text(name), source::value(value)),
    };
    let passed =
        args.values().filter_map(|fill| if let Fill::Argument(path) = fill { Some(path.clone()) } else { None });
    let members: Vec<_> = args.iter().map(member).collect();
    CandidateRead {
        tool: tool.clone(),
        args: Expr::new(format!("{{{}}}", members.join(", "))),
        passed: passed.collect(),
    }
}
