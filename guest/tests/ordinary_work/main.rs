//! Scripted sessions in which nothing is lost. The guard must let every call go at once, and add no word to any answer.
//!
//! A line of a session is `TOOL ARGS => ok TEXT` or `TOOL ARGS => error TEXT`. With `&` before it, the call is slow:
//! its answer comes only at the next line that says `join`.
#![cfg(test)]

#[path = "../support/ledger.rs"]
#[expect(dead_code, reason = "only the simulation loses commits")]
mod ledger;

use ledger::FragileLedger;
use onceguard_guest::{Body, Call, Guard, Outcome, OutcomeKind, Step};
use serde_json::{Value, json};

/// Longer than `max_wait`, after which the guard allows that a slow call's host may have died.
const PAUSE_MS: u64 = 7000;

/// The options and the context of the proxy, and of the hook.
const HOSTS: [(&str, &str); 2] = [
    (r#"{"repeat":"auto"}"#, r#"{"neighbours":true}"#),
    (r#"{"repeat":"auto","runs-tools":false}"#, r#"{"neighbours":true,"prompts":true}"#),
];

fn answer(text: &str) -> Outcome {
    let (kind, text) = text.split_once(' ').unwrap_or((text, ""));
    let value =
        json!({ "content": [{ "type": "text", "text": text.replace("\\n", "\n") }], "isError": kind == "error" });
    Outcome { kind: OutcomeKind::Returned, value: value.to_string(), lossy: false }
}

/// Gives the lines at which the guard got in the way, and the number of writes that it saw.
fn play(session: &str, options: &str, context: &str) -> (Vec<String>, usize) {
    let (guard, ledger) = (Guard::configure(&[], options).unwrap(), &mut FragileLedger::default());
    let (mut running, mut hindered, mut writes, mut now) = (Vec::new(), Vec::new(), 0, 0);
    for (index, line) in session.lines().enumerate().filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        now += PAUSE_MS;
        let mut answered = if line == "join" { std::mem::take(&mut running) } else { Vec::new() };
        if let Some((request, result)) = line.trim_start_matches("& ").rsplit_once(" => ") {
            let (tool, args) = request.split_once(' ').unwrap();
            let [scope, id, server, tool, args, context] =
                ["chat", &format!("t{index}"), "", tool, args, context].map(str::to_owned);
            match guard.before_call(ledger, &id.clone(), &Call { scope, id, server, tool, args, context }, now) {
                Step::Pass => {}
                Step::Send(request) if !request.envelope.contains(r#""ask""#) => {
                    if line.starts_with('&') { &mut running } else { &mut answered }.push((
                        index,
                        line,
                        answer(result),
                    ));
                }
                step => hindered.push(format!("{line}\n  {step:?}")),
            }
        }
        for (index, line, outcome) in answered {
            writes += 1;
            match guard.after_result(ledger, &format!("t{index}"), 0, &outcome, now) {
                Step::Reply(reply) if reply.notice.is_none() && reply.body == Body::AsReturned => {}
                step => hindered.push(format!("{line}\n  {step:?}")),
            }
            guard.finish(ledger, &format!("t{index}"), true, now);
        }
    }
    let Step::Reply(reply) = guard.review(ledger, "end", r#"{"command":"certify","scope":"chat"}"#, now) else {
        panic!("`certify` gave no reply")
    };
    let certificate: Value = serde_json::from_str(&reply.details).unwrap();
    hindered.extend((certificate["verdict"] != "complete").then(|| certificate["reasons"].to_string()));
    (hindered, writes)
}

fn check(session: &str) {
    for (options, context) in HOSTS {
        let (hindered, writes) = play(session, options, context);
        assert!(hindered.is_empty(), "with {options}:\n{}", hindered.join("\n"));
        assert!(writes >= 10, "the session makes only {writes} writes");
    }
}

#[test]
fn editing_building_and_testing_draw_no_hold() {
    check(include_str!("coding.txt"));
}

#[test]
fn browsing_draws_no_hold() {
    check(include_str!("browsing.txt"));
}

#[test]
fn chatting_and_filing_draw_no_hold() {
    check(include_str!("chatting.txt"));
}

#[test]
fn a_session_with_a_lost_answer_does_draw_one() {
    let session = "send_mail {} => error 504 Gateway Timeout\nsend_mail {} => ok sent";
    for (options, context) in HOSTS {
        assert_eq!(play(session, options, context).0.len(), 3, "the notice, the hold and the certificate");
    }
}
