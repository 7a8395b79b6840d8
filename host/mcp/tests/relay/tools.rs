//! What the proxy learns from `tools/list`, and adds to it.

use serde_json::{Value, json};

use crate::rig::*;

fn names(response: &Value) -> Vec<&str> {
    response["result"]["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}

async fn own_tool(server: &str) -> (Rig, String) {
    let mut setup = Setup::new(LEGACY, NO_CONTRACT);
    setup.options.server = server.to_owned();
    let mut rig = setup.connect().await;
    let listed = rig.round_trip(rig.request(1, "tools/list", json!({})), json!({"tools": tools()})).await;
    let name = names(&listed)[4].to_owned();
    (rig, name)
}

#[tokio::test]
async fn every_page_is_learnt_and_only_the_last_gains_the_guards_tool() {
    for revision in REVISIONS {
        let mut rig = Setup::new(revision, NO_CONTRACT).connect().await;
        let page = json!({"tools": [tools()[2]], "nextCursor": "2"});
        assert_eq!(rig.round_trip(rig.request(1, "tools/list", json!({})), page.clone()).await["result"], page);
        let page = json!({"tools": [tools()[3]], "ttlMs": 5});
        let last = rig.round_trip(rig.request(2, "tools/list", json!({"cursor": "2"})), page).await;
        assert!(matches!(names(&last)[..], ["post", own] if own.starts_with("onceguard_")), "{last}");
        assert_eq!(last["result"]["ttlMs"], 5);

        rig.lose_answer(rig.call(3, "peek")).await;
        assert_eq!(rig.forward(rig.call(4, "peek")).await["method"], "tools/call");
    }
}

#[tokio::test]
async fn the_guards_tool_differs_between_servers_and_never_reaches_one() {
    let (mut rig, name) = own_tool("shop").await;
    assert_eq!(name, own_tool("shop").await.1);
    assert_ne!(name, own_tool("mail").await.1);

    rig.lose_answer(rig.call(2, "post")).await;
    let call = rig.request(3, "tools/call", json!({"name": name, "arguments": {"action": "status"}}));
    let status = rig.answered_alone(call).await;
    assert!(!is_error(&status) && texts(&status)[0].contains("post"), "{status}");
}

#[tokio::test]
async fn the_proxy_lists_the_tools_if_the_client_does_not() {
    for revision in REVISIONS {
        let mut rig = Setup::new(revision, &with_key()).connect().await;
        let first = rig.forward(rig.call(1, "charge")).await;
        assert_eq!(first["method"], "tools/list");
        assert_eq!(first["params"]["_meta"], rig.call(1, "charge")["params"]["_meta"]);
        // A server may need an answer of the client's before it can list anything.
        assert_eq!(rig.forward(json!({"id": "roots", "result": {}})).await["id"], "roots");
        rig.server.answer(&first, json!({"tools": [], "nextCursor": "2"})).await;
        let second = rig.server.receive().await;
        assert_eq!(second["params"]["cursor"], "2");
        rig.server.answer(&second, json!({"tools": tools()})).await;

        assert!(rig.server.receive().await["params"]["arguments"]["idempotency_key"].is_string());
        rig.assert_quiet().await;
    }
}

#[tokio::test]
async fn a_tool_that_cannot_be_listed_is_a_write() {
    let mut rig = Setup::new(LEGACY, NO_CONTRACT).connect().await;
    let list = rig.forward(rig.call(1, "frobnicate")).await;
    rig.server.send(json!({"id": list["id"], "error": {"code": -32601, "message": "no"}})).await;
    assert_eq!(rig.server.receive().await, rig.call(1, "frobnicate"));
    rig.cancel(1).await;
    assert!(is_error(&rig.answered_alone(rig.call(2, "frobnicate")).await));
}

#[tokio::test]
async fn a_changed_list_ends_an_old_hint() {
    let mut rig = Rig::start(LEGACY, NO_CONTRACT).await;
    rig.server.send(json!({"method": "notifications/tools/list_changed"})).await;
    rig.client.receive().await;
    let list = rig.forward(rig.call(1, "peek")).await;
    rig.server.answer(&list, json!({"tools": [{"name": "peek", "annotations": {"readOnlyHint": false}}]})).await;
    rig.server.receive().await;
    rig.cancel(1).await;
    assert!(is_error(&rig.answered_alone(rig.call(2, "peek")).await));
}

#[tokio::test]
async fn a_known_server_gets_its_pack_unless_that_is_turned_off() {
    let known = ["read_query", "write_query", "create_table", "list_tables", "describe_table", "append_insight"];
    // Only the pack knows that this server's error, which has no flag, proves that nothing was written.
    for (prefix, listed, recognise, state) in [
        ("", 6, true, "not-applied"),
        ("db__", 6, true, "not-applied"),
        ("", 6, false, "failed"),
        ("", 2, true, "failed"),
    ] {
        let mut setup = Setup::new(LEGACY, NO_CONTRACT);
        setup.options.recognise = recognise;
        let tools = known[..listed].iter().map(|name| json!({"name": format!("{prefix}{name}")}));
        let mut rig = setup.start_with(tools.collect()).await;
        rig.round_trip(rig.call(1, &format!("{prefix}write_query")), text_result("Database error: no such table"))
            .await;
        assert_eq!(rig.writes()[0]["state"], state);
    }
}
