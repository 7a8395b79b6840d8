//! A write that only a person can settle, and the client's user.

use serde_json::{Value, json};

use crate::rig::*;

async fn start(revision: &'static str) -> Rig {
    Setup { capabilities: json!({"elicitation": {}}), ..Setup::new(revision, &declared("")) }.start().await
}

/// Has the server fail the call unclearly, and gives what the client gets.
async fn lose(rig: &mut Rig, message: Value) -> Value {
    let sent = rig.forward(message).await;
    assert!(sent["params"]["name"] == "charge" && sent["params"]["requestState"].is_null(), "{sent}");
    rig.server.answer(&sent, error_result("502 Bad Gateway")).await;
    rig.client.receive().await
}

/// The message by which the client would answer. `words` are in the label that its user chooses.
fn answer(rig: &Rig, asked: &Value, action: &str, words: &str) -> Value {
    let modern = asked["result"]["inputRequests"].as_object().and_then(|requests| requests.iter().next());
    let request = modern.map_or(asked, |(_, request)| request);
    assert_eq!(request["method"], "elicitation/create", "{asked}");
    let labels = request["params"]["requestedSchema"]["properties"]["outcome"]["enum"].as_array().unwrap();
    let label = labels.iter().find(|label| label.as_str().unwrap().contains(words));
    let result = json!({"action": action, "content": {"outcome": label.unwrap_or(&words.into())}});
    let Some((name, _)) = modern else { return json!({"jsonrpc": "2.0", "id": asked["id"], "result": result}) };
    let mut again = rig.call(1, "charge");
    again["params"]["inputResponses"] = json!({name: result});
    again["params"]["requestState"] = asked["result"]["requestState"].clone();
    again
}

async fn asked(revision: &'static str) -> (Rig, Value) {
    let mut rig = start(revision).await;
    let call = rig.call(1, "charge");
    let asked = lose(&mut rig, call).await;
    (rig, asked)
}

#[tokio::test]
async fn a_user_who_says_that_it_happened_is_logged_and_nothing_is_sent() {
    for (revision, by) in [(LEGACY, "the user of scripted"), (MODERN, "the user of the MCP client")] {
        let (mut rig, asked) = asked(revision).await;
        let reply = rig.answered_alone(answer(&rig, &asked, "accept", "It happened")).await;
        assert!(!is_error(&reply) && texts(&reply).concat().contains("applied"), "{reply}");
        let write = &rig.writes()[0];
        assert_eq!((&write["evidence"]["by"], &write["open"]), (&by.into(), &false.into()));
    }
}

#[tokio::test]
async fn a_user_who_says_that_it_did_not_happen_has_it_sent_again() {
    for revision in ["2025-06-18", LEGACY, MODERN] {
        let (mut rig, asked) = asked(revision).await;
        let sent = rig.forward(answer(&rig, &asked, "accept", "did not")).await;
        rig.server.answer(&sent, text_result("ch_1")).await;
        assert_eq!(texts(&rig.client.receive().await)[0], "ch_1");
        rig.assert_quiet().await;
    }
}

#[tokio::test]
async fn any_other_answer_settles_nothing_and_retries_do_not_ask_again() {
    for revision in [LEGACY, MODERN] {
        for (action, words) in [("decline", "did not"), ("cancel", "did not"), ("accept", "not-applied")] {
            let (mut rig, asked) = asked(revision).await;
            for message in [answer(&rig, &asked, action, words), rig.call(2, "charge")] {
                let reply = rig.answered_alone(message).await;
                assert!(is_error(&reply) && texts(&reply).concat().contains("unknown"), "{reply}");
            }
            assert_eq!(rig.writes()[0]["state"], "unknown");
        }
    }
}

#[tokio::test]
async fn one_call_asks_once_and_only_a_retry_asks_about_its_resend() {
    for revision in [LEGACY, MODERN] {
        let (mut rig, asked) = asked(revision).await;
        let release = answer(&rig, &asked, "accept", "did not");
        assert!(is_error(&lose(&mut rig, release).await));
        let asked = rig.answered_alone(rig.call(2, "charge")).await;
        assert!(!is_error(&rig.answered_alone(answer(&rig, &asked, "accept", "It happened")).await));
    }
}

#[tokio::test]
async fn a_late_form_settles_no_newer_attempt_and_overrules_nobody() {
    for revision in [LEGACY, MODERN] {
        for (colleague_says, state) in [("not-applied", "unknown"), ("applied", "applied")] {
            let (mut rig, asked) = asked(revision).await;
            rig.review(json!({"command": "resolve", "id": rig.writes()[0]["id"], "outcome": colleague_says}));
            if colleague_says == "not-applied" {
                let retry = rig.call(2, "charge");
                lose(&mut rig, retry).await;
            }
            rig.answered_alone(answer(&rig, &asked, "accept", "did not")).await;
            assert_eq!(rig.writes()[0]["state"], state);
        }
    }
}
