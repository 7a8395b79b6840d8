//! The relay as a gate, in front of the scripted server.

use std::time::Duration;

use onceguard_mcp::{GateOptions, Protocol};
use serde_json::{Value, json};

use crate::rig::*;

const PATIENT: &str = "version = 1\n[defaults]\nmax_wait = '1m'\n";

fn gate(revision: &'static str, policy: &str) -> Setup {
    let mut setup = Setup::new(revision, policy);
    setup.options.gate = Some(GateOptions::new(Protocol::Mcp));
    setup.options.learn = true;
    setup
}

fn keyed(rig: &Rig, id: u32, key: &str) -> Value {
    rig.request(id, "tools/call", json!({"name": "post", "arguments": {"text": "hi", "idempotency_key": key}}))
}

async fn look_up(rig: &mut Rig, arguments: Value) -> Value {
    let call = rig.request(90, "tools/call", json!({"name": "onceguard_lookup", "arguments": arguments}));
    rig.answered_alone(call).await["result"]["structuredContent"].clone()
}

fn cancellation(id: u32) -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
}

#[tokio::test]
async fn a_listing_gains_keys_contracts_and_the_lookup_and_keeps_the_rest() {
    let mut rig = gate(LEGACY, NO_CONTRACT).connect().await;
    let read = r#"{"name": "peek", "annotations": {"readOnlyHint": true}, "n": 1.10}"#;
    let write = r#"{"name":"post","inputSchema":{"properties":{"n":{"maximum": 123456789012345678901234567890}}"#;
    let rest = r#","required":["n"]},"_meta":{"mine":1.0}}"#;
    rig.forward(rig.request(1, "tools/list", json!({}))).await;
    let tools = format!(r#"[{read},{{"name":"onceguard_lookup"}},{write}{rest}]"#);
    rig.server.send_line(format!(r#"{{"jsonrpc":"2.0","id":1,"result":{{"tools":{tools}}}}}"#)).await;

    let line = rig.client.line().await;
    let kept = [read, write.strip_suffix('}').unwrap(), rest.strip_suffix("}}").unwrap()];
    assert!(kept.iter().all(|text| line.contains(text)), "{line}");
    let tools = serde_json::from_str::<Value>(&line).unwrap()["result"]["tools"].clone();
    let names: Vec<_> = tools.as_array().unwrap().iter().map(|tool| &tool["name"]).collect();
    assert_eq!(names, ["peek", "post", "onceguard_lookup"]);
    assert_eq!(tools[1]["inputSchema"]["properties"]["idempotency_key"]["type"], "string");
    assert_eq!(tools[1]["_meta"]["onceguard/contract"]["read_back"]["tool"], "onceguard_lookup");
    assert_eq!(tools[2]["inputSchema"]["required"], json!(["key"]));
}

#[tokio::test]
async fn the_first_of_several_pages_is_published_under_the_pack_of_the_whole_list() {
    let page = |names: &[&str]| names.iter().map(|name| json!({"name": name, "inputSchema": {}})).collect::<Value>();
    let names = ["create_table", "read_query", "write_query", "list_tables", "describe_table", "append_insight"];
    let (first, last) = (json!({"tools": page(&names[..1]), "nextCursor": "2"}), json!({"tools": page(&names[1..])}));
    let mut rig = gate(LEGACY, NO_CONTRACT).connect().await;
    let list = rig.request(1, "tools/list", json!({}));
    let [with_pack, without] = [
        rig.round_trip(list.clone(), json!({"tools": page(&names)})).await["result"]["tools"][0].clone(),
        rig.round_trip(list.clone(), json!({"tools": page(&names[..1])})).await["result"]["tools"][0].clone(),
    ];
    assert_ne!(with_pack, without);

    let asked = rig.forward(list).await;
    rig.server.answer(&asked, first.clone()).await;
    for result in [&first, &last] {
        let own = rig.server.receive().await;
        rig.server.answer(&own, result.clone()).await;
    }
    assert_eq!(rig.client.receive().await["result"], json!({"tools": [with_pack], "nextCursor": "2"}));
    let shown = rig.round_trip(rig.request(2, "tools/list", json!({"cursor": "2"})), last).await;
    assert_eq!(shown["result"]["tools"][5]["name"], "onceguard_lookup");

    let arguments = json!({"query": "INSERT INTO t VALUES (1)", "idempotency_key": "k"});
    let call = rig.request(3, "tools/call", json!({"name": "write_query", "arguments": arguments}));
    rig.round_trip(call, text_result("Database error: no such table: t")).await;
    assert_eq!(rig.writes()[0]["state"], "not-applied");
}

#[tokio::test]
async fn a_repeat_gets_the_first_answer_exactly_and_another_key_is_another_write() {
    let result = json!({"content": [], "structuredContent": {"id": 1}, "_meta": {"a": 1}, "resultType": "complete"});
    let error = json!({"code": -32000, "message": "Your card was declined", "data": {"why": "funds"}});
    for revision in REVISIONS {
        let mut rig = gate(revision, NO_CONTRACT).start().await;
        for (key, member, answer) in [("k1", "result", &result), ("k2", "error", &error)] {
            let got = rig.forward(keyed(&rig, 1, key)).await;
            assert_eq!(got["params"]["arguments"], json!({"text": "hi"}));
            rig.server.send(json!({"jsonrpc": "2.0", "id": got["id"], member: answer})).await;
            assert_eq!(rig.client.receive().await, json!({"jsonrpc": "2.0", "id": 1, member: answer}));
            let again = rig.answered_alone(keyed(&rig, 2, key)).await;
            assert_eq!(again, json!({"jsonrpc": "2.0", "id": 2, member: answer}));
        }
    }
}

#[tokio::test]
async fn a_key_in_meta_counts_and_a_tools_own_argument_reaches_it() {
    let mut rig = gate(LEGACY, NO_CONTRACT).start().await;
    let mut call = rig.call(1, "post");
    call["params"]["_meta"] = json!({"onceguard/idempotency-key": "k1"});
    let first = rig.round_trip(call.clone(), text_result("posted")).await;
    assert_eq!(rig.answered_alone(call).await, first);

    let mut charge = keyed(&rig, 2, "k2");
    charge["params"]["name"] = "charge".into();
    assert_eq!(rig.forward(charge.clone()).await["params"], charge["params"]);
}

#[tokio::test]
async fn two_copies_with_one_id_are_sent_once_and_both_answered() {
    let mut rig = gate(LEGACY, PATIENT).start().await;
    let got = rig.forward(keyed(&rig, 1, "k")).await;
    rig.client.send(keyed(&rig, 1, "k")).await;
    rig.assert_quiet().await;
    rig.server.answer(&got, text_result("posted")).await;
    for _ in 0..2 {
        assert_eq!(rig.client.receive().await, json!({"jsonrpc": "2.0", "id": 1, "result": text_result("posted")}));
    }
    rig.assert_quiet().await;
}

#[tokio::test]
async fn only_a_call_with_no_key_can_be_cancelled() {
    let mut rig = gate(LEGACY, NO_CONTRACT).start().await;
    let got = rig.forward(keyed(&rig, 1, "k")).await;
    rig.client.send(cancellation(1)).await;
    rig.assert_quiet().await;
    rig.server.answer(&got, text_result("posted")).await;
    assert_eq!(texts(&rig.client.receive().await), ["posted"]);

    let line = r#"{"id": 1, "method": "tools/call", "params": {"name": "post", "arguments": {"n": 1.0}}}"#;
    rig.client.send_line(line).await;
    assert_eq!(rig.server.line().await, line);
    assert_eq!(rig.forward(cancellation(1)).await, cancellation(1));
    assert_eq!(rig.writes().len(), 1);
}

#[tokio::test]
async fn a_keyed_call_outlasts_the_clients_stdin() {
    let mut setup = gate(LEGACY, NO_CONTRACT);
    setup.options.grace = Duration::from_millis(30);
    let mut rig = setup.start().await;
    let got = rig.forward(keyed(&rig, 1, "k")).await;
    rig.client.close().await;
    tokio::time::sleep(setup.options.grace * 10).await;
    rig.server.answer(&got, text_result("posted")).await;
    assert_eq!(rig.server.bytes().await, None);

    let mut rig = setup.start().await;
    assert_eq!(texts(&rig.answered_alone(keyed(&rig, 1, "k")).await), ["posted"]);
}

#[tokio::test]
async fn a_silent_service_leaves_the_key_unknown_until_it_answers() {
    let mut setup = gate(LEGACY, NO_CONTRACT);
    setup.options.gate.as_mut().unwrap().timeout = Some("1s".to_owned());
    let mut rig = setup.start().await;
    let got = rig.forward(keyed(&rig, 1, "k")).await;
    for response in [rig.client.receive().await, rig.answered_alone(keyed(&rig, 2, "k")).await] {
        assert!(
            is_error(&response) && matches!(texts(&response)[..], [it] if it.starts_with("onceguard gate (unknown)"))
        );
    }
    rig.server.answer(&got, text_result("posted")).await;
    rig.wait_for_state("applied").await;
    assert_eq!(texts(&rig.answered_alone(keyed(&rig, 3, "k")).await), ["posted"]);
}

#[tokio::test]
async fn a_fence_refuses_a_late_request() {
    let mut rig = gate(MODERN, NO_CONTRACT).start().await;
    assert_eq!(look_up(&mut rig, json!({"key": "k"})).await["state"], "absent");
    assert_eq!(look_up(&mut rig, json!({"key": "k", "fence": true})).await["state"], "fenced");
    let late = rig.answered_alone(keyed(&rig, 1, "k")).await;
    assert!(texts(&late)[0].starts_with("onceguard gate (fenced)") && late["result"]["resultType"] == "complete");
}

#[tokio::test]
async fn a_continuation_is_sent_under_its_key_once() {
    let mut rig = gate(MODERN, NO_CONTRACT).start().await;
    let stopped = json!({"resultType": "input_required", "inputRequests": {"q": {}}, "requestState": "opaque"});
    assert_eq!(rig.round_trip(keyed(&rig, 1, "k"), stopped.clone()).await["result"], stopped);
    let mut next = keyed(&rig, 2, "k");
    (next["params"]["requestState"], next["params"]["inputResponses"]) = (json!("opaque"), json!({"q": {}}));
    let got = rig.forward(next.clone()).await;
    assert_eq!(
        (&got["params"]["requestState"], &got["params"]["arguments"]),
        (&json!("opaque"), &json!({"text": "hi"}))
    );
    rig.server.answer(&got, text_result("posted")).await;
    assert_eq!(texts(&rig.client.receive().await), ["posted"]);
    for again in [next, keyed(&rig, 3, "k")] {
        assert_eq!(texts(&rig.answered_alone(again).await), ["posted"]);
    }
}

#[tokio::test]
async fn a_task_whose_handle_is_lost_is_followed_to_its_result() {
    let working = json!({"taskId": "t", "status": "working"});
    let new_handle = json!({"resultType": "task", "taskId": "t", "status": "working"});
    let with_result = json!({"taskId": "t", "status": "completed", "result": text_result("posted")});
    let fetched =
        vec![("tasks/get", json!({"taskId": "t", "status": "completed"})), ("tasks/result", text_result("posted"))];
    for (revision, handle, polls) in [
        (MODERN, new_handle, vec![("tasks/get", working.clone()), ("tasks/get", with_result)]),
        (LEGACY, json!({"task": working}), fetched),
    ] {
        let mut rig = gate(revision, NO_CONTRACT).start().await;
        assert_eq!(rig.round_trip(keyed(&rig, 1, "k"), handle.clone()).await["result"], handle);
        rig.client.send(keyed(&rig, 2, "k")).await;
        assert!(texts(&rig.client.receive().await)[0].starts_with("onceguard gate (running)"));
        for (method, result) in polls {
            let poll = rig.server.receive().await;
            assert_eq!((&poll["method"], &poll["params"]["taskId"]), (&json!(method), &json!("t")));
            rig.server.answer(&poll, result).await;
        }
        rig.wait_for_state("applied").await;
        assert_eq!(texts(&rig.answered_alone(keyed(&rig, 3, "k")).await), ["posted"]);

        if revision == LEGACY {
            let mut wants_handle = keyed(&rig, 4, "k");
            wants_handle["params"]["task"] = json!({});
            let task = json!({"taskId": rig.answered_alone(wants_handle).await["result"]["task"]["taskId"]});
            assert_eq!(texts(&rig.answered_alone(rig.request(5, "tasks/result", task)).await), ["posted"]);
        }
    }
}

#[tokio::test]
async fn a_write_that_needs_approval_gets_no_form() {
    let mut setup = gate(LEGACY, "version = 1\n[[rule]]\nname = 'all'\nwhen = 'true'\nthen = 'ask'\n");
    setup.capabilities = json!({"elicitation": {}});
    let mut rig = setup.start().await;
    assert!(texts(&rig.answered_alone(keyed(&rig, 1, "k")).await)[0].contains("A person must approve"));
    rig.review(json!({"command": "approve", "id": rig.writes()[0]["id"]}));
    assert_eq!(texts(&rig.round_trip(keyed(&rig, 2, "k"), text_result("posted")).await), ["posted"]);
}
