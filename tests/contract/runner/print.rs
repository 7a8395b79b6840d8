//! Steps and times as a transcript spells them.

use crate::wit::{Body, Effect, OutcomeKind, Step};

pub const START_MS: u64 = 1_767_225_600_000;
pub const KINDS: [(&str, OutcomeKind); 5] = [
    ("returned", OutcomeKind::Returned),
    ("raised", OutcomeKind::Raised),
    ("not-sent", OutcomeKind::NotSent),
    ("suspended", OutcomeKind::Suspended),
    ("accepted", OutcomeKind::Accepted),
];

pub fn time(instant: u64) -> String {
    let ms = instant - START_MS;
    format!("{}:{:02}:{:02}.{:03}", ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60, ms % 1000).replace(".000", "")
}

pub fn parse_time(text: &str) -> Option<u64> {
    let parts = text.split([':', '.']).zip([3_600_000, 60_000, 1000, 1]);
    let ms = parts.map(|(part, unit)| Some(part.parse::<u64>().ok()? * unit)).sum::<Option<u64>>()?;
    Some(START_MS + ms).filter(|instant| time(*instant) == text)
}

pub fn step(step: &Step) -> Vec<String> {
    match step {
        Step::Pass => vec!["pass".to_owned()],
        Step::Wait(until) => vec![format!("wait {}", time(*until))],
        Step::Send(request) => {
            let slash = if request.server.is_empty() { "" } else { "/" };
            let whose = if request.for_agent { "agent" } else { "guard" };
            let timeout = request.timeout_ms.map(|ms| format!(" timeout {ms}")).unwrap_or_default();
            vec![
                format!("send {}{slash}{} {}", request.server, request.tool, request.args),
                format!(
                    "request {} {whose} by {}{timeout} {}",
                    request.number,
                    time(request.send_by),
                    request.envelope
                ),
            ]
        }
        Step::Reply(reply) => {
            let effect = match reply.effect {
                Effect::Applied => "applied",
                Effect::NotApplied => "not-applied",
                Effect::Unknown => "unknown",
            };
            let body = match &reply.body {
                Body::AsReturned => "as-returned".to_owned(),
                Body::None => "none".to_owned(),
                Body::Recorded(outcome) => {
                    format!("{} {}", KINDS.iter().find(|(_, kind)| *kind == outcome.kind).unwrap().0, outcome.value)
                }
            };
            let mut lines = vec![format!("reply {} {effect} {body}", reply.code), format!("details {}", reply.details)];
            lines.extend(reply.notice.iter().map(|notice| format!("notice {notice}")));
            lines
        }
    }
}
