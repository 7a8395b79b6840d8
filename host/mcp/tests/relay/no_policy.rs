//! What the guard can tell with no contract, from what the proxy gives it: definitions, errors and neighbours.

use serde_json::{Value, json};

use crate::rig::*;

fn calling(rig: &Rig, id: u32, tool: &str, arguments: Value) -> Value {
    rig.request(id, "tools/call", json!({"name": tool, "arguments": arguments}))
}

/// Whether the server got the request. If so, it answers with a success.
async fn is_sent(rig: &mut Rig, request: Value) -> bool {
    rig.client.send(request).await;
    let got = tokio::select! {
        got = rig.server.receive() => got,
        _ = rig.client.receive() => return false,
    };
    rig.server.answer(&got, text_result("done")).await;
    rig.client.receive().await;
    true
}

#[tokio::test]
async fn a_retry_goes_only_after_an_answer_that_is_a_refusal() {
    let error = |code: i32, message: &str| json!({"error": {"code": code, "message": message}});
    let result = |result: Value| json!({"result": result});
    let relayed = "Tool charge has an output schema but did not return structured content";
    let missing = "1 validation error for call[charge]\ncustomer\n  Missing required argument [type=missing_argument]";
    let declared = declared("");
    for (policy, mut response, goes) in [
        (NO_CONTRACT, error(-32600, relayed), false),
        (NO_CONTRACT, result(error_result("Error executing tool charge: ")), false),
        (NO_CONTRACT, result(error_result("等待响应超时")), false),
        (NO_CONTRACT, result(text_result(r#"{"status": "timeout"}"#)), false),
        (NO_CONTRACT, result(text_result(r#"{"success": false, "error": ""}"#)), false),
        (NO_CONTRACT, result(text_result(r#"{"error": "account is not funded"}"#)), true),
        (NO_CONTRACT, result(error_result("429 Too Many Requests")), true),
        (&declared, result(error_result(missing)), true),
        (&declared, error(-32042, "This request requires more information."), true),
        (&declared, error(-32021, "Missing required client capability"), true),
    ] {
        let mut rig = Rig::start(LEGACY, policy).await;
        response["id"] = rig.forward(rig.call(1, "charge")).await["id"].take();
        rig.server.send(response.clone()).await;
        rig.client.receive().await;
        let retry = rig.call(2, "charge");
        assert_eq!(is_sent(&mut rig, retry).await, goes, "{response}");
    }
}

#[tokio::test]
async fn a_description_shows_that_a_write_adds() {
    for (description, goes) in [("Sends a new message to a customer.", false), ("Sets the volume.", true)] {
        let tools = json!([{"name": "zorp", "description": description, "inputSchema": {"type": "object"}}]);
        let mut rig = Setup::new(LEGACY, NO_CONTRACT).start_with(tools).await;
        rig.round_trip(rig.call(1, "zorp"), error_result("the flux is out of order")).await;
        let retry = rig.call(2, "zorp");
        assert_eq!(is_sent(&mut rig, retry).await, goes, "{description}");
    }
}

#[tokio::test]
async fn a_create_is_not_repeated_on_its_own_claim_to_be_idempotent() {
    let tools = json!([{"name": "create_order", "annotations": {"idempotentHint": true}}]);
    let mut rig = Setup::new(LEGACY, NO_CONTRACT).start_with(tools).await;
    rig.lose_answer(rig.call(1, "create_order")).await;
    assert!(is_error(&rig.answered_alone(rig.call(2, "create_order")).await));
}

#[tokio::test]
async fn a_retry_under_the_agents_own_key_goes_if_the_schema_lists_it() {
    let mut rig = Rig::start(LEGACY, NO_CONTRACT).await;
    let arguments = json!({"amount": 5, "idempotency_key": "mine"});
    rig.round_trip(calling(&rig, 1, "charge", arguments.clone()), error_result("timed out")).await;
    assert_eq!(rig.forward(calling(&rig, 2, "charge", arguments.clone())).await["params"]["arguments"], arguments);
}

#[tokio::test]
async fn an_equal_call_from_another_conversation_looks_like_a_write_in_doubt() {
    let mut rig = Rig::start(LEGACY, NO_CONTRACT).await;
    let from = |rig: &Rig, id, thread: &str, amount: u32| {
        let mut call = calling(rig, id, "post", json!({"amount": amount}));
        call["params"]["_meta"]["threadId"] = thread.into();
        call
    };
    rig.round_trip(from(&rig, 1, "a", 5), error_result("timed out")).await;
    assert!(is_error(&rig.answered_alone(from(&rig, 2, "b", 5)).await));
    rig.forward(from(&rig, 3, "b", 6)).await;
}

#[tokio::test]
async fn with_repeat_auto_only_the_repeat_of_a_write_that_adds_is_held() {
    let mut setup = Setup::new(LEGACY, NO_CONTRACT);
    setup.options.holds_repeats = true;
    let mut rig = setup.start_with(json!([{"name": "charge"}, {"name": "click"}])).await;
    for (id, tool, goes) in [(1, "charge", true), (2, "charge", false), (3, "click", true), (4, "click", true)] {
        let call = rig.call(id, tool);
        assert_eq!(is_sent(&mut rig, call).await, goes, "{id}");
    }
}
