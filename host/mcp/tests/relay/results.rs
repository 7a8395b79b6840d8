//! Where notices go, and the shape of results that the guard gives.

use serde_json::{Value, json};

use crate::rig::*;

async fn recovered_under(output_schema: Value) -> Value {
    let mut tools = tools();
    tools[0]["outputSchema"] = output_schema;
    let mut rig = Setup::new(LEGACY, &with_read_back()).start_with(tools).await;
    rig.lose_answer(rig.call(1, "charge")).await;
    rig.round_trip(rig.call(2, "charge"), text_result(r#"{"data": [{"id": 9}]}"#)).await
}

#[tokio::test]
async fn a_recovered_result_takes_the_shape_that_the_tool_declares() {
    let bare = recovered_under(json!({"type": "object", "required": ["id"]})).await;
    assert_eq!((&bare["result"]["structuredContent"], is_error(&bare)), (&json!({"id": 9}), false));
    let wrapped = recovered_under(json!({"properties": {"result": {"type": "object"}}, "required": ["result"]})).await;
    assert_eq!(wrapped["result"]["structuredContent"], json!({"result": {"id": 9}}));
}

#[tokio::test]
async fn a_recovered_result_that_fits_no_shape_says_that_the_write_was_applied() {
    let reply = recovered_under(json!({"type": "object", "required": ["receipt", "total"]})).await;
    assert_eq!(reply["result"].get("structuredContent"), None);
    assert!(texts(&reply)[0].starts_with("The write was applied."));
    assert_eq!(texts(&reply)[1], r#"{"id":9}"#);
}

#[tokio::test]
async fn a_notice_goes_beside_a_result_or_into_an_error() {
    let mut rig = Rig::start(LEGACY, NO_CONTRACT).await;
    let failure = json!({"content": [{"type": "text", "text": "upstream timed out"}], "isError": true, "x": 1});
    let reply = rig.round_trip(rig.call(1, "post"), failure).await;
    assert!(matches!(texts(&reply)[..], ["upstream timed out", _notice]), "{reply}");
    assert_eq!((&reply["result"]["x"], is_error(&reply)), (&json!(1), true));

    rig.forward(rig.call(2, "charge")).await;
    rig.server.send(json!({"id": 2, "error": {"code": -32603, "message": "socket hang up", "data": [1]}})).await;
    let error = rig.client.receive().await["error"].clone();
    assert_eq!((&error["code"], &error["data"]), (&json!(-32603), &json!([1])));
    assert!(error["message"].as_str().unwrap().starts_with("socket hang up\n\n"), "{error}");
}

#[tokio::test]
async fn invalid_params_does_not_prove_that_a_declared_write_never_ran() {
    let mut rig = Rig::start(LEGACY, &declared("")).await;
    let mut failure = text_result("MCP error -32602: Output validation error");
    failure["isError"] = true.into();
    rig.round_trip(rig.call(1, "charge"), failure).await;
    assert!(is_error(&rig.answered_alone(rig.call(2, "charge")).await));
}

#[tokio::test]
async fn an_oversized_result_reaches_the_agent_whole() {
    let mut setup = Setup::new(LEGACY, NO_CONTRACT);
    setup.builder = setup.builder.max_message_bytes(4096).max_result_bytes(1024);
    setup.options.max_message_bytes = 4096;
    let mut rig = setup.start().await;
    let large = "é".repeat(200_000);
    for tool in ["post", "peek"] {
        assert_eq!(texts(&rig.round_trip(rig.call(1, tool), text_result(&large)).await)[0], large);
    }
}

#[tokio::test]
async fn a_result_too_deep_for_the_guard_reaches_the_agent_whole() {
    let mut rig = Rig::start(LEGACY, NO_CONTRACT).await;
    rig.forward(rig.call(1, "post")).await;
    let deep = "[".repeat(5000) + &"]".repeat(5000);
    let response = format!(r#"{{"id":1,"result":{{"content":[],"structuredContent":{{"a":{deep}}}}}}}"#);
    rig.server.send_line(&response).await;
    assert_eq!(rig.client.line().await, response);
}

/// `post` promises an object with a string as its `id`.
async fn with_output_schema(revision: &'static str) -> Rig {
    let mut tools = tools();
    tools[3]["outputSchema"] = json!({"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]});
    Setup::new(revision, NO_CONTRACT).start_with(tools).await
}

#[tokio::test]
async fn a_success_that_the_client_must_throw_away_is_not_sent_again() {
    let misshapen = json!({"content": [], "structuredContent": {"id": 7}});
    for (result, shown) in [(text_result("made p_1"), "made p_1"), (text_result("7"), "7"), (misshapen, r#"{"id":7}"#)]
    {
        for revision in [LEGACY, MODERN] {
            let mut rig = with_output_schema(revision).await;
            assert_eq!(rig.round_trip(rig.call(1, "post"), result.clone()).await["result"], result);
            // Each reply is marked as an error, so a blind agent goes on.
            for id in 2..5 {
                let reply = rig.answered_alone(rig.call(id, "post")).await;
                assert!(is_error(&reply) && reply["result"].get("structuredContent").is_none(), "{reply}");
                assert!(texts(&reply)[0].starts_with("The write was applied."));
                assert_eq!(texts(&reply)[1], shown);
            }
        }
    }
}

#[tokio::test]
async fn the_retry_gets_a_success_if_the_recorded_result_can_be_made_to_fit() {
    let mut rig = with_output_schema(LEGACY).await;
    rig.round_trip(rig.call(1, "post"), text_result("{\n  \"id\": \"p_1\"\n}")).await;
    let reply = rig.answered_alone(rig.call(2, "post")).await;
    assert_eq!((&reply["result"]["structuredContent"], is_error(&reply)), (&json!({"id": "p_1"}), false));
    // The guard cannot see that the result was mended, so a second post takes the confirmation that its notice offers.
    assert!(texts(&reply)[1].contains(r#"action "confirm""#), "{reply}");
    rig.answered_alone(rig.call(3, "post")).await;
    rig.review(json!({"command": "confirm", "id": rig.writes()[0]["id"]}));
    rig.forward(rig.call(4, "post")).await;
}

#[tokio::test]
async fn a_result_that_keeps_its_schema_and_an_error_are_delivered() {
    let sound = json!({"content": [], "structuredContent": {"id": "p_1"}});
    for result in [sound, error_result("Invalid amount: must be positive")] {
        let mut rig = with_output_schema(LEGACY).await;
        rig.round_trip(rig.call(1, "post"), result).await;
        rig.assert_quiet().await;
        assert_eq!(rig.writes()[0]["open"], false);
        rig.forward(rig.call(2, "post")).await;
    }
}

#[tokio::test]
async fn a_task_s_result_that_breaks_the_schema_is_not_delivered_either() {
    let mut rig = with_output_schema(LEGACY).await;
    rig.round_trip(rig.call(1, "post"), json!({"task": {"taskId": "t"}})).await;
    rig.round_trip(rig.request(2, "tasks/result", json!({"taskId": "t"})), text_result("made p_1")).await;
    assert_eq!(texts(&rig.answered_alone(rig.call(3, "post")).await)[1], "made p_1");
}
