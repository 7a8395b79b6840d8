//! The reads that the proxy makes with no agent asking. The test is the server, so it sees each of them.

use std::time::Duration;

use onceguard_mcp::{GateOptions, Protocol};
use serde_json::{Value, json};

use crate::rig::*;

fn sweeping(revision: &'static str) -> Setup {
    let mut setup = Setup::new(revision, &with_read_back());
    setup.options.background = true;
    setup
}

async fn next_read(rig: &mut Rig) -> Value {
    let read = rig.server.receive().await;
    assert_eq!(read["params"]["name"], "list_charges", "{read}");
    read
}

async fn show_the_charge(rig: &mut Rig, read: &Value) {
    rig.server.answer(read, text_result(r#"{"data": [{"id": "ch_1"}]}"#)).await;
    rig.wait_for_state("applied").await;
}

#[tokio::test]
async fn a_late_landing_is_settled_with_no_agent_and_its_retry_is_told() {
    let story = async |revision| {
        let mut rig = sweeping(revision).start().await;
        let mut call = rig.call(1, "charge");
        call["params"]["_meta"]["progressToken"] = 7.into();
        call["params"]["_meta"]["io.modelcontextprotocol/logLevel"] = "debug".into();
        rig.lose_answer(call).await;
        let read = next_read(&mut rig).await;
        assert_eq!(read["params"]["_meta"], rig.request(0, "", json!({}))["params"]["_meta"]);
        rig.server.answer(&read, text_result(r#"{"data": []}"#)).await;
        let read = next_read(&mut rig).await;
        show_the_charge(&mut rig, &read).await;
        let retry = rig.answered_alone(rig.call(2, "charge")).await;
        assert!(!is_error(&retry) && texts(&retry)[0].contains("ch_1"), "{retry}");
    };
    tokio::join!(story(LEGACY), story(MODERN));
}

#[tokio::test]
async fn a_read_that_hangs_reaches_no_client_and_holds_up_no_call_and_no_ending() {
    let mut setup = sweeping(LEGACY);
    // Longer than the test waits for anything.
    setup.options.grace = Duration::from_secs(3600);
    let mut rig = setup.start().await;
    let write = rig.lose_answer(rig.call(1, "charge")).await;
    rig.server.answer(&write, error_result("502 Bad Gateway")).await;
    next_read(&mut rig).await;
    let log = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "listing"}});
    rig.server.send(log.clone()).await;
    rig.server.send(json!({"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": {}})).await;
    let refusal = rig.server.receive().await;
    assert!(refusal["id"] == "q" && refusal["error"].is_object(), "{refusal}");
    rig.assert_quiet().await;

    // This one may be about the client's own call.
    let post = rig.forward(rig.call(2, "post")).await;
    rig.server.send(log.clone()).await;
    assert_eq!(rig.client.receive().await, log);
    rig.server.answer(&post, text_result("posted")).await;
    assert_eq!(texts(&rig.client.receive().await), ["posted"]);
    rig.client.close().await;
    assert_eq!(rig.server.bytes().await, None);
}

/// The proxy that should read starts last, so any other that would has had its chance.
#[tokio::test]
async fn an_earlier_proxy_s_write_is_read_only_by_one_that_may_ask_and_reaches_its_data() {
    let story = async |folder: &str, name_says_which_data| {
        let mut setup = Setup::new(LEGACY, &with_read_back());
        let mut earlier = setup.start().await;
        earlier.lose_answer(earlier.call(1, "charge")).await;
        setup.options.background = true;
        let mut ungreeted = setup.connect().await;
        setup.options.shadow = true;
        let mut shadow = setup.start().await;
        (setup.options.shadow, setup.options.default_scope) = (false, "elsewhere".to_owned());
        let mut elsewhere = setup.start().await;
        tokio::time::sleep(Duration::from_secs(3)).await;

        (setup.options.default_scope, setup.options.name_says_which_data) = (folder.to_owned(), name_says_which_data);
        let mut next = setup.start().await;
        let read = next_read(&mut next).await;
        show_the_charge(&mut next, &read).await;
        for rig in [&mut earlier, &mut ungreeted, &mut shadow, &mut elsewhere, &mut next] {
            rig.assert_quiet().await;
        }
    };
    tokio::join!(story("folder", false), story("a third", true));
}

#[tokio::test]
async fn a_conversation_s_write_is_read_and_a_reload_does_not_end_that() {
    let mut rig = sweeping(LEGACY).start().await;
    let mut call = rig.call(1, "charge");
    call["params"]["_meta"]["threadId"] = "thread".into();
    rig.lose_answer(call).await;
    rig.proxy.reload().unwrap();
    let read = next_read(&mut rig).await;
    show_the_charge(&mut rig, &read).await;
}

#[tokio::test]
async fn a_gate_reads_back_too() {
    let mut setup = sweeping(LEGACY);
    (setup.options.gate, setup.options.name_says_which_data) = (Some(GateOptions::new(Protocol::Mcp)), true);
    let mut rig = setup.start().await;
    let mut call = rig.call(1, "charge");
    call["params"]["arguments"]["idempotency_key"] = "k".into();
    let write = rig.forward(call).await;
    rig.server.answer(&write, error_result("502 Bad Gateway")).await;
    loop {
        tokio::select! {
            read = rig.server.receive() => rig.server.answer(&read, text_result(r#"{"data": []}"#)).await,
            reply = rig.client.receive() => break assert!(is_error(&reply)),
        }
    }
    let read = next_read(&mut rig).await;
    show_the_charge(&mut rig, &read).await;
}
