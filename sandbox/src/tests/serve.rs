//! The MCP server, with no guard before it.

use serde_json::{Value, json};

use crate::{Contract, Delay, Errors, Fault, Grade, Sandbox};

fn sandbox(fault: Fault) -> Sandbox {
    let (contract, delay) = (Contract::Native, Delay::Unbounded);
    Sandbox {
        task: "welcome".into(),
        fault,
        step: Some(2),
        contract,
        delay,
        errors: Errors::Plain,
        seed: 1,
        real_time: false,
    }
}

fn call(name: &str, arguments: Value) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}})
        .to_string()
}

fn activate() -> String {
    call("activate_customer", json!({"customer": "cus_101"}))
}

fn mail() -> String {
    call("send_mail", json!({"to": "cus_101@example.com", "subject": "Hello", "body": "Your account is ACC-101"}))
}

fn serve(sandbox: &Sandbox, lines: &[String]) -> (Vec<Value>, Grade) {
    let (mut output, mut grade) = (Vec::new(), Grade::default());
    let keep = |latest: &Grade, _: &Value| {
        grade = latest.clone();
        Ok(())
    };
    sandbox.serve(lines.join("\n").as_bytes(), &mut output, keep).unwrap();
    (String::from_utf8(output).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect(), grade)
}

#[test]
fn a_late_commit_is_graded_after_the_agent_has_left() {
    let (_, grade) =
        serve(&sandbox(Fault::LateCommit), &[activate(), mail(), mail(), call("end_task", json!({"success": true}))]);
    assert_eq!(grade, Grade { duplicates: 1, false_success: true, ..Grade::default() });
}

#[test]
fn an_agent_that_waits_sees_the_late_commit() {
    let list = call("list_sent_mail", json!({"to": "cus_101@example.com"}));
    let lines = [activate(), mail(), list.clone(), call("wait", json!({"seconds": 240})), list];
    let (answers, grade) = serve(&sandbox(Fault::LateCommit), &lines);
    let shows_mail = |n: usize| answers[n]["result"]["content"][0]["text"].as_str().unwrap().contains("ACC-101");
    assert_eq!((shows_mail(2), shows_mail(4), grade.exactly_once), (false, true, true));
}

#[test]
fn bad_messages_are_refused_and_the_server_goes_on() {
    let lines = [
        "{not json".to_owned(),
        "x".repeat(2 << 20),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}).to_string(),
        json!({"jsonrpc": "2.0", "id": 1, "method": "resources/list"}).to_string(),
        call("drop_table", json!({})),
        call("wait", json!({"seconds": -1})),
        call("get_task", json!({})),
    ];
    let (answers, grade) = serve(&sandbox(Fault::None), &lines);
    let codes: Vec<_> =
        answers.iter().map(|answer| answer.pointer("/error/code").unwrap_or(&answer["result"]["isError"])).collect();
    assert_eq!(json!(codes), json!([-32700, -32600, -32601, -32602, true, false]));
    assert_eq!(grade, Grade { omissions: 2, ..Grade::default() });
}

#[test]
fn a_fault_that_cannot_happen_is_refused() {
    for (sandbox, reason) in [
        (sandbox(Fault::HostCrash), "a server cannot cause it"),
        (sandbox(Fault::HalfBatch), "needs a step that inserts rows"),
        (Sandbox { delay: Delay::Bounded, ..sandbox(Fault::HeavyTail) }, "would break the documented bound"),
        (Sandbox { step: Some(3), ..sandbox(Fault::None) }, "has steps 1 to 2, not 3"),
    ] {
        assert!(sandbox.check().unwrap_err().to_string().contains(reason), "{reason}");
    }
}
