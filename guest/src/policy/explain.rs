//! The policy in force, and what it means for each tool, for people.

use serde_json::{Value as Json, json};

use super::candidates::Reads;
use super::definition::Definition;
use super::keys::{self, POLICY};
use super::layer::Layer;
use super::loosening::may_fire;
use super::packs::Pack;
use super::recognition::Recognition;
use super::{Class, Contract, KeyPlace, Policy, ReadBack, Release, Repeat, Then, WELL_KNOWN_KEY_ARGS, offer};
use crate::expr::time::duration_text;

impl Policy {
    pub fn describe(&self) -> Json {
        let switches = keys::find(POLICY, "allow").into_iter().flat_map(|allow| keys::each(allow.inner()));
        let allow: Json = switches.map(|key| (key.name, self.allows(key.name))).collect();
        let limits: Json = self.limits().by_name().into_iter().map(|(name, limit)| (name, *limit)).collect();
        let layers: Json = self.layers.iter().map(describe_layer).collect();
        json!({"digest": self.digest, "sealed": self.sealed, "allow": allow, "limits": limits, "layers": layers})
    }

    /// `{tools}`: for each definition its `name`, `class`, `source`, `declared`, `adds`, `after_timeout`, `after_error`,
    /// `on_repeat` and `rules`, in `cases` the same for each `when` that picks another contract, and its
    /// `read_back_candidates`.
    pub fn explain(&self, server: &str, definitions: &[Json], pack: Option<&str>) -> Json {
        // The caller names only a pack, and the tools show under which prefixes it and any others stand.
        let names = || definitions.iter().filter_map(|tool| Some(Definition::of(tool)?.name));
        let with_prefixes = pack.and_then(|_| Recognition::of(names()).with_prefixes());
        let pack = with_prefixes.as_deref().or(pack);
        let reads = self.reads_among(server, definitions, pack);
        let tools: Json = definitions.iter().filter_map(|tool| self.explain_tool(server, tool, pack, &reads)).collect();
        json!({"tools": tools})
    }

    fn explain_tool(&self, server: &str, tool: &Json, pack: Option<&str>, reads: &Reads) -> Option<Json> {
        let definition = Definition::of(tool)?;
        let published = offer::published(self, server, tool, reads, &mut Vec::new());
        let (otherwise, conditional) = self.contracts_of(server, tool, pack, published.as_deref())?;
        let mut cases = Vec::new();
        for (when, contract) in &conditional {
            let mut explained = self.explain_contract(contract, server, definition);
            explained.insert("when".into(), when.source().into());
            if !cases.contains(&explained) {
                cases.push(explained);
            }
        }
        let writes = conditional.iter().map(|(_, it)| it).chain([&otherwise]).any(|it| it.class != Class::Read);
        let candidates = if writes { reads.candidates(tool) } else { Vec::new() };
        let mut explained = self.explain_contract(&otherwise, server, definition);
        explained.insert("name".into(), definition.name.into());
        explained.insert("cases".into(), cases.into());
        explained.insert("read_back_candidates".into(), candidates.into_iter().map(|it| it.tool).collect());
        Some(explained.into())
    }

    fn explain_contract(&self, contract: &Contract, server: &str, tool: Definition) -> serde_json::Map<String, Json> {
        let is_read = contract.class == Class::Read;
        let rules =
            self.rules.iter().filter(|rule| (rule.reads || !is_read) && may_fire(rule, Some(server), tool.name));
        let always =
            |after_failure: &str, on_repeat: &str| [after_failure, after_failure, on_repeat].map(str::to_owned);
        let [after_timeout, after_error, on_repeat] = match contract.class {
            Class::Read => always("It is a read, so the guard lets a retry through.", "It is sent."),
            _ if !contract.declared && self.refuses_undeclared() => {
                always("It is never sent: the policy refuses writes that have no contract.", "It is refused.")
            }
            Class::Idempotent => always("Doing it twice does no harm, so a retry is sent.", "It is sent."),
            Class::Write => [after_timeout(contract, tool.schema), after_error(contract), on_repeat(contract)],
        };
        let members = [
            ("class", json!(contract.class)),
            ("source", contract.source.as_str().into()),
            ("declared", contract.declared.into()),
            ("adds", contract.adds.into()),
            ("after_timeout", Json::String(after_timeout)),
            ("after_error", Json::String(after_error)),
            ("on_repeat", Json::String(on_repeat)),
            ("rules", rules.map(|rule| rule.name.as_str()).collect()),
        ];
        members.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

fn describe_layer(layer: &Layer) -> Json {
    let packs = layer.file.tables("use").iter().filter_map(|used| {
        let pack = Pack::named(used.text("pack")?)?;
        let facts = ["server", "version", "source", "checked"].map(|name| (name, json!(pack.about.text(name))));
        Some(
            facts
                .into_iter()
                .chain([("name", pack.name.into()), ("markers", used.is_on("markers").into())])
                .collect::<Json>(),
        )
    });
    let rules = layer.rules.iter().map(|(rule, _)| {
        json!({"name": rule.name, "when": rule.when, "then": if rule.then == Then::Ask { "ask" } else { "deny" }})
    });
    let own = layer.entries.iter().filter(|entry| entry.pack.is_none());
    json!({
        "name": layer.source.name,
        "text": layer.source.text,
        "packs": packs.collect::<Json>(),
        "tools": own.flat_map(|entry| entry.names.clone()).collect::<Json>(),
        "rules": rules.collect::<Json>(),
    })
}

fn after_timeout(contract: &Contract, schema: &Json) -> String {
    let mut steps = Vec::new();
    if let Some(read_back) = &contract.read_back {
        steps.push(format!("The guard reads with `{}`, and reports success if it finds the write.", read_back.tool));
    }
    steps.extend(key_step(contract, schema));
    if contract.conditional && contract.atomic {
        steps.push("The guard sends it again, since its precondition fails once it has applied.".into());
    }
    if let Some(read_back) = &contract.read_back {
        let what = if contract.items.is_some() { "the missing items are" } else { "the write is" };
        steps.push(match (contract.in_flight_ms, read_back.lag_ms) {
            _ if read_back.fences => format!("If the read finds nothing, it closes the key, and {what} sent again."),
            (Some(in_flight_ms), Some(lag_ms)) => {
                let wait = duration_text(in_flight_ms + lag_ms + contract.clock_skew_ms);
                format!("If a complete read still finds nothing about {wait} after the send, {what} sent again.")
            }
            (None, _) => "Finding nothing proves nothing, because the contract has no `in_flight`.".into(),
            (_, None) => "Finding nothing proves nothing, because the read-back has no `lag`.".into(),
        });
    }
    let presumed_after = contract.presume_lost_after_ms.map(duration_text);
    let proves_absence = |it: &ReadBack| it.fences || contract.in_flight_ms.and(it.lag_ms).is_some();
    if let Some(wait) =
        presumed_after.as_ref().filter(|_| contract.read_back.as_ref().is_some_and(|it| !proves_absence(it)))
    {
        steps.push(format!(
            "If the read still finds nothing after {wait}, the write is presumed lost and a retry is sent."
        ));
    }
    let lead = if steps.is_empty() {
        "The outcome stays unknown, and a retry is held"
    } else {
        "While the outcome is unknown, a retry is held"
    };
    steps.push(match contract.release {
        Release::Agent => format!("{lead} until the agent checks the service and releases it."),
        Release::Person => format!("{lead} until a person settles it with `onceguard resolve`."),
    });
    if let Some(wait) = presumed_after.filter(|_| contract.release == Release::Agent) {
        steps.push(format!("The write may land late, so for {wait} only a person can say that it did not happen."));
    }
    steps.join(" ")
}

fn after_error(contract: &Contract) -> String {
    let rest = match (contract.declared, contract.trusts_refusals, contract.adds) {
        (true, false, _) => "The outcome is unknown, unless the call was refused before the tool ran.",
        (true, true, _) | (false, _, true) => {
            "After a refusal, such as bad input or a rate limit, a retry is sent. Any other error leaves the outcome unknown."
        }
        (false, _, false) => {
            "A timeout, a broken connection or a 5xx leaves the outcome unknown. After any other error, a retry is sent."
        }
    };
    if contract.outcomes.is_empty() { rest.into() } else { format!("The contract's own rules come first. {rest}") }
}

fn key_step(contract: &Contract, schema: &Json) -> Option<String> {
    let has = |path: &str| {
        path.split('.')
            .next()
            .is_some_and(|name| schema.get("properties").and_then(|members| members.get(name)).is_some())
    };
    let well_known = WELL_KNOWN_KEY_ARGS.iter().find(|name| has(name));
    let key = contract.key.as_ref();
    let place = match (key.and_then(|key| key.place.as_ref()), well_known) {
        (Some(KeyPlace::Arg(path)), _) if !has(path) => {
            return Some(format!("The tool's schema has no `{path}`, so the key licenses no resend."));
        }
        (Some(KeyPlace::Arg(path)), _) => format!("the argument `{path}`"),
        (Some(KeyPlace::Header(name)), _) => format!("the header `{name}`, if the host can deliver it"),
        (Some(KeyPlace::Meta(name)), _) => format!("`{name}` of _meta"),
        (None, Some(name)) => format!("the argument `{name}`"),
        (None, None) => return key.map(|_| "The tool's schema has no argument for a key.".into()),
    };
    Some(match key.and_then(|key| Some((key.ttl_ms?, key.resumes))) {
        None => format!("A key goes in {place}, but with no `ttl` it licenses no resend."),
        Some((_, false)) if !contract.atomic => {
            format!("A key goes in {place}, but the write is not atomic, so it licenses no resend.")
        }
        Some((ttl_ms, _)) => {
            let window_ms =
                contract.in_flight_ms.map_or(ttl_ms / 2, |in_flight_ms| ttl_ms.saturating_sub(in_flight_ms));
            let window = duration_text(window_ms);
            format!("For about {window}, the guard sends it again under the same key, in {place}.")
        }
    })
}

fn on_repeat(contract: &Contract) -> String {
    let window = duration_text(contract.repeat_window_ms);
    match contract.repeat {
        Repeat::Allow => "It is sent.".into(),
        Repeat::Confirm => format!("Within {window}, it is held until the agent confirms it."),
        Repeat::Replay => format!("Within {window}, it gets the earlier result and is not sent."),
    }
}
