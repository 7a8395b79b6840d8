//! Calls that stop for input, and task handles.

use serde_json::{Value, json};

use crate::rig::*;

fn continuing(mut call: Value, stopped: &Value) -> Value {
    call["params"]["inputResponses"] = json!({"q": {"action": "accept"}});
    if let Some(state) = stopped.get("requestState") {
        call["params"]["requestState"] = state.clone();
    }
    call
}

fn stop_for_input() -> Value {
    json!({"resultType": "input_required", "inputRequests": {"q": {"method": "elicitation/create"}}})
}

#[tokio::test]
async fn every_leg_is_sent_with_the_same_key_and_is_one_write() {
    let mut with_state = stop_for_input();
    with_state["requestState"] = "opaque".into();
    let mut rig = Rig::start(MODERN, &with_key()).await;
    let first = rig.forward(rig.call(1, "charge")).await;
    for stopped in [with_state, stop_for_input()] {
        rig.server.answer(&first, stopped.clone()).await;
        assert_eq!(rig.client.receive().await["result"], stopped);
        assert_eq!(rig.forward(continuing(rig.call(1, "charge"), &stopped)).await, continuing(first.clone(), &stopped));
    }
    rig.server.answer(&first, text_result("charged")).await;
    assert_eq!(texts(&rig.client.receive().await), ["charged"]);
    assert_eq!(rig.writes().len(), 1);
}

#[tokio::test]
async fn a_continuation_whose_answer_is_lost_is_not_sent_again() {
    let mut rig = Rig::start(MODERN, NO_CONTRACT).await;
    rig.round_trip(rig.call(1, "post"), stop_for_input()).await;
    rig.lose_answer(continuing(rig.call(2, "post"), &stop_for_input())).await;
    assert!(is_error(&rig.answered_alone(continuing(rig.call(3, "post"), &stop_for_input())).await));
    assert!(is_error(&rig.answered_alone(rig.call(4, "post")).await));
}

#[tokio::test]
async fn a_continuation_goes_through_a_restarted_proxy() {
    let setup = Setup::new(MODERN, &with_key());
    let mut rig = setup.start().await;
    let first = rig.forward(rig.call(1, "charge")).await;
    rig.server.answer(&first, stop_for_input()).await;
    rig.client.receive().await;
    rig.assert_quiet().await;

    let mut rig = setup.start().await;
    let next = rig.forward(continuing(rig.call(1, "charge"), &stop_for_input())).await;
    assert_eq!(next, continuing(first, &stop_for_input()));
}

#[tokio::test]
async fn a_handle_is_not_a_result_and_the_tasks_end_is_seen() {
    let ended = json!({"taskId": "t", "status": "completed", "result": text_result("posted")});
    let new_handle = json!({"resultType": "task", "taskId": "t", "status": "working"});
    let old_handle = json!({"task": {"taskId": "t", "status": "working"}});
    for (revision, handle, method, end) in [
        (MODERN, &new_handle, "tasks/get", &ended),
        (MODERN, &new_handle, "notifications/tasks", &ended),
        (LEGACY, &old_handle, "tasks/result", &text_result("posted")),
    ] {
        let mut rig = Rig::start(revision, NO_CONTRACT).await;
        assert_eq!(&rig.round_trip(rig.call(1, "post"), handle.clone()).await["result"], handle);
        rig.answered_alone(rig.call(2, "post")).await;
        assert_ne!(rig.writes()[0]["state"], "applied");

        if method.starts_with("notifications") {
            rig.server.send(json!({"method": method, "params": end})).await;
            assert_eq!(&rig.client.receive().await["params"], end);
        } else {
            let response = rig.round_trip(rig.request(3, method, json!({"taskId": "t"})), end.clone()).await;
            assert_eq!(&response["result"], end);
        }
        assert_eq!(rig.writes()[0]["state"], "applied");
    }
}

#[tokio::test]
async fn a_task_can_be_repeated_once_its_result_is_delivered() {
    let handle = json!({"resultType": "task", "taskId": "t", "status": "working"});
    let ended = json!({"taskId": "t", "status": "completed", "result": text_result("posted")});
    let mut rig = Rig::start(MODERN, NO_CONTRACT).await;
    rig.round_trip(rig.call(1, "post"), handle).await;
    rig.round_trip(rig.request(2, "tasks/get", json!({"taskId": "t"})), ended).await;
    let again = rig.round_trip(rig.call(3, "post"), text_result("posted again")).await;
    assert_eq!(again["result"]["content"], text_result("posted again")["content"]);
}

#[tokio::test]
async fn a_task_that_is_not_found_may_still_have_run() {
    let mut rig = Rig::start(LEGACY, NO_CONTRACT).await;
    rig.round_trip(rig.call(1, "post"), json!({"task": {"taskId": "t"}})).await;
    rig.forward(rig.request(2, "tasks/result", json!({"taskId": "t"}))).await;
    rig.server.send(json!({"id": 2, "error": {"code": -32602, "message": "Task not found"}})).await;
    rig.client.receive().await;
    rig.answered_alone(rig.call(3, "post")).await;
}

#[tokio::test]
async fn a_client_that_asked_for_a_handle_gets_the_guards_answer_as_a_task() {
    let mut rig = Rig::start(LEGACY, NO_CONTRACT).await;
    rig.lose_answer(rig.call(1, "post")).await;
    let mut retry = rig.call(2, "post");
    retry["params"]["task"] = json!({});
    let task = rig.answered_alone(retry).await["result"]["task"].clone();
    let params = json!({"taskId": task["taskId"]});
    assert_eq!(rig.answered_alone(rig.request(3, "tasks/get", params.clone())).await["result"], task);
    let result = rig.answered_alone(rig.request(4, "tasks/result", params)).await;
    assert_eq!((&task["status"], &task["statusMessage"]), (&json!("failed"), &json!(texts(&result)[0])));
}

/// The client is given a handle for `post`, and then this status by polling or unasked. It fetches no result.
async fn task_ends(mut status: Value, is_polled: bool) -> Rig {
    let mut rig = Rig::start(LEGACY, NO_CONTRACT).await;
    rig.round_trip(rig.call(1, "post"), json!({"task": {"taskId": "t", "status": "working"}})).await;
    status["taskId"] = "t".into();
    if is_polled {
        assert_eq!(
            rig.round_trip(rig.request(2, "tasks/get", json!({"taskId": "t"})), status.clone()).await["result"],
            status
        );
    } else {
        rig.server.send(json!({"method": "notifications/tasks/status", "params": status})).await;
        assert_eq!(rig.client.receive().await["params"], status);
    }
    rig
}

/// Retries `post`, and gives the proxy's `tasks/result` this response. Gives the reply, or nothing if it was sent.
async fn retry_after_fetch(rig: &mut Rig, mut response: Value) -> Option<Value> {
    let fetch = rig.forward(rig.call(3, "post")).await;
    assert_eq!((&fetch["method"], &fetch["params"]), (&json!("tasks/result"), &json!({"taskId": "t"})));
    response["id"] = fetch["id"].clone();
    rig.server.send(response).await;
    tokio::select! {
        sent = rig.server.receive() => { assert_eq!(sent["params"]["name"], "post"); None }
        reply = rig.client.receive() => Some(reply),
    }
}

#[tokio::test]
async fn a_failed_task_is_judged_by_its_error_though_the_client_never_fetches_it() {
    let error = |code, message| json!({"error": {"code": code, "message": message}});
    let (refusal, timeout) = ("Invalid amount: must be positive", "upstream timed out");
    for (status_message, response, is_sent) in [
        (None, json!({"result": error_result(refusal)}), true),
        (Some(refusal), json!({"result": error_result(timeout)}), false),
        (None, error(-32000, refusal), true),
        (None, error(-32600, timeout), false),
        (Some(refusal), error(-32602, "Task not found"), true),
        (Some(timeout), error(-32602, "Task not found"), false),
        (None, error(-32602, "Task not found"), false),
    ] {
        for is_polled in [true, false] {
            let mut rig = task_ends(json!({"status": "failed", "statusMessage": status_message}), is_polled).await;
            assert_eq!(rig.writes()[0]["state"], "unknown");
            let reply = retry_after_fetch(&mut rig, response.clone()).await;
            assert_eq!(reply.is_none(), is_sent, "{status_message:?} {response}");
            assert!(reply.is_none_or(|reply| is_error(&reply) && !reply.to_string().contains("not finished")));
        }
    }
}

#[tokio::test]
async fn the_retry_of_a_completed_task_gets_the_result_that_the_client_never_fetched() {
    let mut rig = task_ends(json!({"status": "completed"}), true).await;
    let reply = retry_after_fetch(&mut rig, json!({"result": text_result("posted")})).await.unwrap();
    assert_eq!((texts(&reply)[0], is_error(&reply)), ("posted", false));
}

#[tokio::test]
async fn a_cancelled_task_is_unknown() {
    let mut rig = task_ends(json!({"status": "cancelled"}), true).await;
    assert!(is_error(&rig.answered_alone(rig.call(3, "post")).await));
    assert_eq!(rig.writes()[0]["state"], "unknown");
}

#[tokio::test]
async fn a_result_that_the_client_fetches_is_not_fetched_again() {
    let mut rig = task_ends(json!({"status": "failed"}), true).await;
    let refusal = error_result("Invalid amount: must be positive");
    rig.round_trip(rig.request(3, "tasks/result", json!({"taskId": "t"})), refusal).await;
    assert_eq!(rig.forward(rig.call(4, "post")).await["method"], "tools/call");
}
