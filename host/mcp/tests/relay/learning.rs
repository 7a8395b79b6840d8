//! The reads by which the proxy learns, and the contracts that a server publishes.

use std::time::Duration;

use serde_json::{Value, json};

use crate::rig::*;

fn learning(revision: &'static str) -> Setup {
    let mut setup = Setup::new(revision, NO_CONTRACT);
    setup.options.learn = true;
    setup
}

fn notes(published: Option<Value>) -> Value {
    let meta: Value = published.into_iter().map(|contract| ("onceguard/contract", contract)).collect();
    let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
    json!([{"name": "add_note", "inputSchema": schema, "_meta": meta}, {"name": "list_notes"}])
}

fn add(rig: &Rig, id: u32, text: &str) -> Value {
    rig.request(id, "tools/call", json!({"name": "add_note", "arguments": {"text": text}}))
}

async fn next_read(rig: &mut Rig) -> Value {
    let read = rig.server.receive().await;
    assert_eq!(read["params"]["name"], "list_notes", "{read}");
    read
}

async fn show(rig: &mut Rig, texts: &[&str]) {
    let (read, listed) = (next_read(rig).await, texts.iter().map(|text| json!({"text": text})).collect::<Value>());
    rig.server.answer(&read, text_result(&listed.to_string())).await;
}

async fn teach(rig: &mut Rig) {
    rig.round_trip(add(rig, 1, "Buy milk"), text_result("added")).await;
    show(rig, &["Buy milk"]).await;
    for _ in 0..6000 {
        if rig.review(json!({"command": "learned"}))["lessons"] != json!([]) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("nothing was learned");
}

#[tokio::test]
async fn another_proxy_on_the_ledger_finds_a_write_by_what_one_has_learned() {
    for revision in [LEGACY, MODERN] {
        let setup = learning(revision);
        teach(&mut setup.start_with(notes(None)).await).await;

        let mut rig = setup.start_with(notes(None)).await;
        rig.client.send(add(&rig, 2, "Call Bob")).await;
        // These records show no time, so the guard first notes which are there.
        show(&mut rig, &["Buy milk"]).await;
        let write = rig.server.receive().await;
        rig.server.answer(&write, error_result("502 Bad Gateway")).await;
        show(&mut rig, &["Buy milk", "Call Bob"]).await;
        let reply = rig.client.receive().await;
        assert!(!is_error(&reply) && texts(&reply).concat().contains("read-back"), "{reply}");
        rig.assert_quiet().await;
    }
}

#[tokio::test]
async fn a_read_that_hangs_holds_up_no_reply_and_no_ending() {
    let mut setup = learning(LEGACY);
    // Longer than the test waits for anything.
    setup.options.grace = Duration::from_secs(3600);
    let mut rig = setup.start_with(notes(None)).await;
    assert_eq!(texts(&rig.round_trip(add(&rig, 1, "Buy milk"), text_result("added")).await), ["added"]);
    next_read(&mut rig).await;
    assert_eq!(texts(&rig.round_trip(add(&rig, 2, "Call Bob"), text_result("added")).await), ["added"]);
    rig.client.close().await;
    assert_eq!(rig.server.bytes().await, None);
}

#[tokio::test]
async fn with_learning_off_nothing_is_read_and_no_lesson_is_used() {
    for (learn, shadow) in [(false, false), (true, true)] {
        let mut setup = learning(LEGACY);
        teach(&mut setup.start_with(notes(None)).await).await;
        (setup.options.learn, setup.options.shadow) = (learn, shadow);
        let mut rig = setup.start_with(notes(None)).await;
        for (id, answer) in [(2, text_result("added")), (3, error_result("502 Bad Gateway"))] {
            let got = rig.forward(add(&rig, id, &format!("Call {id}"))).await;
            assert_eq!(got["params"]["name"], "add_note");
            rig.server.answer(&got, answer).await;
            rig.client.receive().await;
            rig.assert_quiet().await;
        }
    }
}

#[tokio::test]
async fn a_published_contract_finds_the_first_write_even_with_learning_off() {
    let read_back = json!({"tool": "list_notes", "matches": "result.json.filter(n, n.text == args.text)"});
    let setup = Setup::new(LEGACY, NO_CONTRACT);
    let mut rig = setup.start_with(notes(Some(json!({"version": 1, "read_back": read_back})))).await;
    let write = rig.forward(add(&rig, 1, "Buy milk")).await;
    rig.server.answer(&write, error_result("502 Bad Gateway")).await;
    show(&mut rig, &["Buy milk"]).await;
    assert!(!is_error(&rig.client.receive().await));
    rig.assert_quiet().await;
}
