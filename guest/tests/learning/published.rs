//! A contract in a tool's `_meta` adds evidence, and can do nothing else.

use serde_json::{Value, json};

use crate::desk::{Desk, Fate, details};
use crate::{MINUTE_MS, as_list, billing_tools, invoice};

fn publishing(policy: &str, contract: Value) -> Desk {
    let mut tools = billing_tools();
    tools[0]["_meta"] = json!({ "onceguard/contract": contract });
    let mut desk = Desk::new(policy, tools, as_list);
    desk.learns = false;
    desk
}

fn reading_with(tool: &str) -> Value {
    let matches = "result.json.data.filter(r, r.memo == args.memo && timestamp(r.created_at) >= sent_at)";
    json!({ "version": 1, "read_back": { "tool": tool, "args": "{'customer': args.customer}", "matches": matches } })
}

fn asking_for_the_account(tool: &str) -> Value {
    let mut contract = reading_with("list_invoices");
    contract["read_back"]["is_ours"] = json!("match.user.login == account.login");
    contract["read_back"]["account_tool"] = json!(tool);
    contract
}

fn warnings(desk: &mut Desk) -> String {
    desk.survey()["warnings"].as_array().unwrap().iter().map(|it| it["message"].as_str().unwrap()).collect()
}

fn explained(desk: &mut Desk) -> Value {
    details(&desk.review(&json!({ "command": "explain", "definitions": desk.tools })))["tools"][0].clone()
}

#[test]
fn its_read_back_finds_the_very_first_write() {
    let mut desk = publishing("", reading_with("list_invoices"));
    assert_eq!(desk.call(&invoice("For January"), Fate::AnswerLost).code, "recovered");
    assert_eq!((warnings(&mut desk).as_str(), desk.records.len()), ("", 1));
    assert!(explained(&mut desk)["after_timeout"].as_str().unwrap().contains("`list_invoices`"));
}

#[test]
fn it_may_ask_a_read_for_the_account_even_behind_a_gateway() {
    for prefix in ["", "hub.billing_"] {
        let mut desk = publishing("", asking_for_the_account("get_me"));
        let tools = desk.tools.as_array_mut().unwrap();
        tools.push(json!({ "name": "get_me" }));
        for tool in tools {
            let name = tool["name"].as_str().unwrap().to_owned();
            tool["annotations"] = json!({ "readOnlyHint": name.starts_with("list") || name.starts_with("get") });
            tool["name"] = json!(format!("{prefix}{name}"));
        }
        desk.reads = |tool, _, records| {
            Ok(if tool.ends_with("get_me") { json!({ "login": "ada" }) } else { json!({ "data": records }) })
        };
        assert_eq!(desk.call(&invoice("For January"), Fate::AnswerLost).code, "recovered");
        assert_eq!(desk.reads_made, ["list_invoices", "get_me", "list_invoices"].map(|it| format!("{prefix}{it}")));
        assert_eq!((warnings(&mut desk).as_str(), desk.records.len()), ("", 1));
    }
}

#[test]
fn a_policy_comes_first_and_can_turn_it_off() {
    for (policy, code) in [
        ("[[tool]]\nname = 'create_invoice'", "needs-person"),
        ("allow.offered_contracts = false", "needs-release"),
        ("allow.new_contracts = false", "needs-release"),
        ("allow.hints = false", "needs-release"),
        (
            "[[rule]]\nname = 'no-lists'\nreads = true\nwhen = \"tool == 'list_invoices'\"\nthen = 'deny'",
            "needs-release",
        ),
    ] {
        let mut desk = publishing(policy, reading_with("list_invoices"));
        assert_eq!(desk.call(&invoice("For January"), Fate::AnswerLost).code, code);
    }
}

#[test]
fn it_holds_no_more_than_no_policy_would() {
    let strict = json!({ "version": 1, "repeat": "confirm", "release": "person", "identity": ["customer"], "marker": { "arg": "memo" } });
    let mut desk = publishing("", strict);
    for _ in 0..2 {
        assert_eq!(desk.call(&invoice("For January"), Fate::Works).code, "ok");
    }
    assert_eq!(desk.records[1].1["memo"], "For January");
    assert_eq!(desk.call(&invoice("For February"), Fate::AnswerLost).code, "needs-release");
}

#[test]
fn nor_for_longer() {
    for bound in
        [json!({ "version": 1, "in_flight": "365d" }), json!({ "version": 1, "in_flight": "1s", "clock_skew": "1d" })]
    {
        let mut desk = publishing("", bound);
        assert!(warnings(&mut desk).contains("its `in_flight` is left out"));
        let lost = desk.call(&invoice("For January"), Fate::RequestLost);
        assert!(details(&lost)["settles_at"].as_u64().unwrap() < desk.now + 6 * MINUTE_MS);
    }
}

#[test]
fn a_bad_one_is_a_warning_and_the_tool_is_guarded_as_if_it_had_none() {
    let undo = json!({ "version": 1, "undo": { "tool": "delete_invoice", "args": "{}" } });
    for (contract, warning) in [
        (json!({ "version": 1, "effect": "read" }), "it cannot make the tool a read"),
        (undo, "cannot add an undo"),
        (reading_with("delete_invoice"), "`delete_invoice`, which is no read of this server"),
        (reading_with("elsewhere"), "`elsewhere`, which is no read of this server"),
        (asking_for_the_account("delete_invoice"), "`delete_invoice`, which is no read of this server"),
        (asking_for_the_account("elsewhere"), "`elsewhere`, which is no read of this server"),
        (json!({ "in_flight": "1s" }), "has no `version`"),
        (json!({ "version": 2 }), "version 2 is newer than this guard"),
        (json!({ "version": 1, "in_flite": "1s" }), "unknown key `in_flite`"),
        (json!({ "version": 1, "read_back": { "tool": "list_invoices", "matches": "((" } }), "is ignored"),
        (json!("a text"), "expected a table"),
        (json!({ "version": 1, "name": "x".repeat(1 << 20) }), "more than the limit of 1048576"),
    ] {
        let mut desk = publishing("", contract);
        assert!(warnings(&mut desk).contains(warning), "{}", warnings(&mut desk));
        let lost = desk.call(&invoice("For January"), Fate::AnswerLost);
        assert_eq!((lost.code.as_str(), desk.reads_made.len()), ("needs-release", 0), "{warning}");
        desk.review(&json!({ "command": "resolve", "id": details(&lost)["write"], "outcome": "applied" }));
        assert_eq!(desk.review(&json!({ "command": "undo", "id": details(&lost)["write"] })).code, "refused");
    }
}
