//! Gives the guard each answer of a corpus, retries the call, and counts the effects. See README.md.
#![cfg(test)]

mod corpus;
#[path = "../support/ledger.rs"]
#[expect(dead_code, reason = "only the simulation loses commits")]
mod ledger;

use corpus::{Answer, Label};
use ledger::FragileLedger;
use onceguard_guest::{Body, Call, Document, Effect, Guard, Outcome, OutcomeKind, Reply, Step};

const POLICY: &str = r#"version = 1
[[tool]]
name = "create_invoice"
[[tool]]
name = "create_refund"
refusals = "trust"
"#;
const ADDS: &str = "create_charge";
const DOES_NOT_ADD: &str = "click";
const DECLARED: &str = "create_invoice";
const TRUSTING: &str = "create_refund";

const ARGS: &str = r#"{"customer":"cus_1","amount":5}"#;
const RETRY: &str = "c2";
const REPLAY: &str = "c1";

thread_local! {
    static GUARD: Guard =
        Guard::configure(&[Document { name: "policy.toml".to_owned(), text: POLICY.to_owned() }], "{}").unwrap();
}

struct Episode {
    /// To the first call.
    reply: Reply,
    effects: usize,
}

/// The service does what the answer's label says with the first request, and carries out any other.
fn play(tool: &str, args: &str, answer: &Answer, second_id: &str) -> Episode {
    GUARD.with(|guard| {
        let ledger = &mut FragileLedger::default();
        let call = |id| {
            let [scope, id, server, tool, args, context] = ["s", id, "", tool, args, "{}"].map(str::to_owned);
            Call { scope, id, server, tool, args, context }
        };
        assert!(matches!(guard.before_call(ledger, "t1", &call("c1"), 0), Step::Send(_)));
        let Step::Reply(reply) = guard.after_result(ledger, "t1", 0, &answer.outcome, 10) else {
            panic!("there is nothing to wait for or to send after {answer}")
        };
        assert!(matches!(reply.body, Body::AsReturned), "{answer} was not handed over");
        guard.finish(ledger, "t1", true, 10);
        let is_sent = matches!(guard.before_call(ledger, "t2", &call(second_id), 2000), Step::Send(_));
        Episode { reply, effects: usize::from(answer.label.was_carried_out()) + usize::from(is_sent) }
    })
}

/// Requires `holds` of at least this share of the answers with these labels, for each tool.
fn require(percent: usize, labels: &[Label], tools: &[&str], holds: impl Fn(&str, &Answer) -> bool) {
    let answers: Vec<_> = corpus::all().into_iter().filter(|answer| labels.contains(&answer.label)).collect();
    assert!(!answers.is_empty());
    for tool in tools {
        let misses: Vec<_> = answers.iter().filter(|answer| !holds(tool, answer)).collect();
        let (all, hits) = (answers.len(), answers.len() - misses.len());
        println!("{labels:?}, {tool}: {hits} of {all}");
        // A client may hide its cause, but a text that was written for this test does not.
        let is_enough = hits * 100 >= all * percent && misses.iter().all(|miss| miss.was_run);
        assert!(is_enough, "{tool}:\n{}", misses.iter().map(|miss| format!("{miss}\n")).collect::<String>());
    }
}

fn happens_once(tool: &str, answer: &Answer) -> bool {
    play(tool, ARGS, answer, RETRY).effects == 1
}

fn goes_without_a_notice(tool: &str, answer: &Answer) -> bool {
    let Episode { reply, effects } = play(tool, ARGS, answer, RETRY);
    effects == 1 && reply.notice.is_none()
}

#[test]
fn no_write_is_doubled_after_a_lost_answer() {
    require(100, &[Label::Lost, Label::Unavailable], &[ADDS, DECLARED], happens_once);
    // Some clients show only the service's own message, which need not say that anything was lost.
    require(98, &[Label::Lost, Label::Unavailable], &[DOES_NOT_ADD], happens_once);
}

#[test]
fn an_error_that_shows_nothing_doubles_no_write_that_adds_or_is_declared() {
    require(100, &[Label::Unclear], &[ADDS, DECLARED, TRUSTING], happens_once);
}

#[test]
fn an_error_that_shows_nothing_holds_no_other_write() {
    require(85, &[Label::Unclear], &[DOES_NOT_ADD], |tool, answer| play(tool, ARGS, answer, RETRY).effects == 2);
}

#[test]
fn an_argument_that_quotes_the_error_does_not_hide_it() {
    require(98, &[Label::Lost, Label::Unavailable], &[ADDS, DOES_NOT_ADD], |tool, answer| {
        let args = serde_json::json!({ "body": answer.text }).to_string();
        play(tool, &args, answer, RETRY).effects == 1
    });
}

#[test]
fn a_retry_goes_after_a_refusal() {
    require(96, &[Label::Refused, Label::Later], &[ADDS, DOES_NOT_ADD, TRUSTING], goes_without_a_notice);
}

#[test]
fn a_declared_write_doubts_a_refusal_unless_the_tool_never_ran() {
    require(100, &[Label::Refused, Label::Later], &[DECLARED], |tool, answer| !happens_once(tool, answer));
    require(100, &[Label::Unrun], &[ADDS, DOES_NOT_ADD, DECLARED], goes_without_a_notice);
}

#[test]
fn a_replay_goes_only_after_a_refusal_that_may_pass() {
    require(95, &[Label::Later], &[ADDS], |tool, answer| play(tool, ARGS, answer, REPLAY).effects == 1);
    require(100, &[Label::Refused], &[ADDS], |tool, answer| play(tool, ARGS, answer, REPLAY).effects == 0);
}

#[test]
fn what_a_command_printed_holds_nothing() {
    require(100, &[Label::Command], &[DOES_NOT_ADD], goes_without_a_notice);
}

#[test]
fn a_success_that_mentions_an_error_is_a_success() {
    require(100, &[Label::Success], &[ADDS, DOES_NOT_ADD, DECLARED], |tool, answer| {
        let Episode { reply, .. } = play(tool, ARGS, answer, RETRY);
        reply.code == "ok" && reply.notice.is_none()
    });
}

#[test]
fn a_code_from_before_the_tool_clears_even_a_declared_write_and_a_relayed_one_does_not() {
    let relayed = "Tool create_invoice has an output schema but did not return structured content";
    for (label, code, message) in [
        (Label::Unrun, -32042, "Visit this page first"),
        (Label::Unrun, -32021, "No sampling"),
        (Label::Lost, -32600, relayed),
    ] {
        let value = serde_json::json!({"type": "jsonrpc", "code": code, "message": message}).to_string();
        let outcome = Outcome { kind: OutcomeKind::Raised, value, lossy: false };
        let answer = Answer { label, was_run: false, text: message.to_owned(), outcome };
        for tool in [ADDS, DOES_NOT_ADD, DECLARED] {
            let Episode { reply, effects } = play(tool, ARGS, &answer, RETRY);
            assert_eq!((effects, reply.effect == Effect::NotApplied), (1, label == Label::Unrun), "{tool}: {answer}");
        }
    }
}
