//! A guard that decides nothing. Its policy is a driver story: it logs each hook, and answers as the story's line says.

use std::process::abort;
use std::sync::OnceLock;

use exports::onceguard::guard::{hooks, review};
use onceguard::guard::ledger;
use onceguard::guard::types::{Body, Call, Document, Effect, Outcome, OutcomeKind, Reply, Request, Step};

wit_bindgen::generate!({ path: "../../../../wit", world: "guard" });

const SETTINGS: &str =
    r#"{"tools":[],"fallback":"Broken.","policy-digest":"none","max-value-bytes":64,"max-depth":128}"#;
const HOUR_MS: u64 = 3_600_000;
/// An instance is dropped after a trap, so the number of `hook` lines that have been told is kept in the ledger.
const TOLD: &str = "told";

static STORY: OnceLock<String> = OnceLock::new();

/// A hook that the story does not expect here is logged like any other, which fails the story.
fn hear(hook: &str, now: u64) -> Step {
    let told = ledger::get(TOLD).and_then(|count| count.parse().ok()).unwrap_or(0);
    let lines = STORY.get().into_iter().flat_map(|story| story.lines()).filter_map(|line| line.strip_prefix("hook "));
    let lines = lines.map(|line| line.split_once(" => ").unwrap_or((line, "late")));
    let next = lines.enumerate().skip(told).find(|(_, (expected, step))| *expected == hook || !is_fault(step));
    let next = next.filter(|(_, (expected, _))| *expected == hook);
    let step = next.map_or("late", |(_, (_, step))| step);
    if !is_fault(step) {
        ledger::log(&format!(r#"{{"hook":{hook:?}}}"#));
        next.inspect(|(at, _)| ledger::put(TOLD, Some(&(at + 1).to_string())));
    }
    parse(step, now)
}

/// A host may drop such a hook's transaction, so it is neither logged nor counted.
fn is_fault(step: &str) -> bool {
    matches!(step, "trap" | "stray-pass")
}

fn parse(step: &str, now: u64) -> Step {
    let words: Vec<&str> = step.split(' ').collect();
    let named = |name: &str| words.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    let recorded = |kind, value| Body::Recorded(Outcome { kind, value, lossy: false });
    match *words.as_slice() {
        ["pass" | "stray-pass"] => Step::Pass,
        ["late"] => parse("reply late unknown", now),
        ["wait", ms] => Step::Wait(now + u64::from(number(ms))),
        ["send", request, whose, tool, args, ..] => Step::Send(Request {
            number: number(request),
            for_agent: whose == "agent",
            server: String::new(),
            tool: tool.to_owned(),
            args: args.to_owned(),
            envelope: "{}".to_owned(),
            send_by: if words.contains(&"overdue") { now - 1 } else { now + HOUR_MS },
            timeout_ms: named("timeout").map(number),
        }),
        ["reply", code, effect, ..] => Step::Reply(Reply {
            effect: match effect {
                "applied" => Effect::Applied,
                "not-applied" => Effect::NotApplied,
                _ => Effect::Unknown,
            },
            code: code.to_owned(),
            body: match (named("returned"), named("raised")) {
                (Some(value), _) => recorded(OutcomeKind::Returned, value.to_owned()),
                (_, Some(text)) => recorded(OutcomeKind::Raised, format!(r#"{{"type":"Error","message":{text:?}}}"#)),
                _ if words.contains(&"as-returned") => Body::AsReturned,
                _ => Body::None,
            },
            notice: named("notice").map(str::to_owned),
            details: named("details").unwrap_or("{}").to_owned(),
        }),
        _ => abort(),
    }
}

fn number(word: &str) -> u32 {
    word.parse().unwrap_or_else(|_| abort())
}

struct StoryGuard;

impl hooks::Guest for StoryGuard {
    fn configure(policies: Vec<Document>, _: String) -> Result<String, String> {
        STORY.get_or_init(|| policies.into_iter().map(|policy| policy.text).collect());
        Ok(SETTINGS.to_owned())
    }

    fn before_call(_: String, _: Call, now: u64) -> Step {
        hear("before-call", now)
    }

    fn after_result(_: String, number: u32, outcome: Outcome, now: u64) -> Step {
        let outcome = match outcome.kind {
            OutcomeKind::Returned if outcome.lossy => "lossy".to_owned(),
            OutcomeKind::Returned => format!("returned={}", outcome.value),
            OutcomeKind::Raised => "raised".to_owned(),
            OutcomeKind::NotSent => "not-sent".to_owned(),
            OutcomeKind::Suspended => "suspended".to_owned(),
            OutcomeKind::Accepted => "accepted".to_owned(),
        };
        hear(&format!("after-result {number} {outcome}"), now)
    }

    fn on_timeout(_: String, number: u32, _: String, now: u64) -> Step {
        hear(&format!("on-timeout {number}"), now)
    }

    fn resume(_: String, now: u64) -> Step {
        hear("resume", now)
    }

    fn finish(_: String, delivered: bool, now: u64) {
        hear(&format!("finish {delivered}"), now);
    }
}

impl review::Guest for StoryGuard {
    fn run(_: String, _: String, now: u64) -> Step {
        hear("run", now)
    }
}

export!(StoryGuard);
