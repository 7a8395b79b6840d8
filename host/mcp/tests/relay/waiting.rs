//! The `wait` of the guard's own tool.

use std::time::Duration;

use serde_json::{Value, json};

use crate::rig::*;

/// A session in which the client has given up on a write. Gives that write as the server got it, and a `wait` for it.
async fn after_a_lost_answer(patience: Duration) -> (Rig, Value, Value) {
    let mut setup = Setup::new(LEGACY, NO_CONTRACT);
    setup.options.patience = patience;
    let mut rig = setup.connect().await;
    let listed = rig.round_trip(rig.request(1, "tools/list", json!({})), json!({"tools": tools()})).await;
    let own_tool = &listed["result"]["tools"][4]["name"];
    let write = rig.lose_answer(rig.call(2, "post")).await;
    let arguments = json!({"action": "wait", "id": rig.writes()[0]["id"]});
    let wait = rig.request(3, "tools/call", json!({"name": own_tool, "arguments": arguments}));
    (rig, write, wait)
}

#[tokio::test]
async fn a_wait_reports_progress_holds_up_no_other_call_and_ends_with_the_late_result() {
    let (mut rig, write, mut wait) = after_a_lost_answer(Duration::from_secs(50)).await;
    wait["params"]["_meta"]["progressToken"] = "p".into();
    rig.client.send(wait).await;
    assert_eq!(rig.client.receive().await["params"]["progressToken"], "p");
    let read = rig.forward(rig.call(4, "peek")).await;
    assert_eq!(read["params"]["name"], "peek");

    rig.server.answer(&write, text_result("posted")).await;
    let mut reply = rig.client.receive().await;
    while reply["method"] == "notifications/progress" {
        reply = rig.client.receive().await;
    }
    assert_eq!((&reply["id"], is_error(&reply), texts(&reply)[0]), (&json!(3), false, "posted"));
    rig.assert_quiet().await;
}

#[tokio::test]
async fn a_wait_ends_with_the_proxys_patience_and_sends_nothing() {
    let (mut rig, _, mut wait) = after_a_lost_answer(Duration::ZERO).await;
    // A longer wait would report progress first.
    wait["params"]["_meta"]["progressToken"] = "p".into();
    let reply = rig.answered_alone(wait).await;
    assert!(texts(&reply).concat().contains(r#"action "wait""#), "{reply}");
}
