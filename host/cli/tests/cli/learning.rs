//! `policy learn` and `policy learned`, and the commands of docs/concepts/no-policy.md and docs/reference/policy.md.

use serde_json::{Value, json};

use crate::desk::{Desk, Ran};

const LEARNING: &str = include_str!("../../../../docs/concepts/no-policy.md");
const PUBLISHING: &str = include_str!("../../../../docs/reference/policy.md");
const CHARGE: &str = r#"{"customer": "test", "amount": 100}"#;

fn block<'p>(page: &'p str, language: &str) -> &'p str {
    page.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

/// `your-server` has the tool that docs/reference/policy.md shows, after `change`, and a read of what it makes.
fn billing(change: impl FnOnce(&mut Value)) -> Desk {
    let (desk, mut charge) = (Desk::new(), serde_json::from_str(block(PUBLISHING, "json")).unwrap());
    change(&mut charge);
    let list =
        json!({"name": "list_charges", "inputSchema": {"properties": {"customer": {}}, "required": ["customer"]}});
    desk.write("tools.json", json!([charge, list, {"name": "beep"}]).to_string());
    desk.write("your-server", concat!("#!/usr/bin/env python3\n", include_str!("billing_server.py")));
    desk.write("records.jsonl", "");
    shell(&desk, "chmod +x your-server", "").exits(0);
    desk
}

fn unpublished() -> Desk {
    billing(|tool| tool["_meta"] = json!({}))
}

fn shell(desk: &Desk, lines: &str, input: &str) -> Ran {
    desk.shell(&format!("set -e; PATH=$PATH:$HOME\n{lines}"), input)
}

fn learn(desk: &Desk, flags: &[&str]) -> Ran {
    desk.run(&[&["policy", "learn", "--server", "billing"], flags, &["--", "./your-server"]].concat())
}

fn records(desk: &Desk) -> usize {
    desk.read("records.jsonl").lines().count()
}

/// Runs a proxy for one charge that is made and then answered with a 502. Gives whether the client got a success.
fn recovers(desk: &Desk, proxy: &str, amount: u32) -> (bool, String) {
    let call = json!({"name": "create_charge", "arguments": {"customer": "unlucky", "amount": amount}});
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}});
    let line = |(id, (method, params))| {
        format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
    };
    let input: String = [("initialize", hello), ("tools/call", call)].into_iter().enumerate().map(line).collect();
    let (before, ran) = (records(desk), shell(desk, proxy, &input).exits(0));
    assert_eq!(records(desk), before + 1, "{ran:#?}");
    (ran.json_lines().last().unwrap()["result"]["isError"] != true, ran.err)
}

#[test]
fn the_commands_of_the_page_give_a_policy_that_works_and_then_forget_it() {
    let desk = unpublished();
    let commands = block(LEARNING, "sh").replace("policy learn ", "policy learn --yes ");
    let (keep, forget) = commands.trim().rsplit_once('\n').unwrap();
    let proxy = "onceguard proxy --server billing -- your-server";
    shell(&desk, keep, "").exits(0).prints("[tool.read_back]\ntool = \"list_charges\"");
    assert_eq!(records(&desk), 1);
    assert!(recovers(&desk, proxy, 1).0);
    assert!(!recovers(&desk, &proxy.replace("proxy", "proxy --no-learn --scope other"), 2).0);

    desk.run(&["policy", "check", "--deny-warnings", "learned.toml"]).exits(0);
    let elsewhere = proxy.replace("proxy", "proxy --ledger other.db --no-learn --policy learned.toml");
    assert!(recovers(&desk, &elsewhere, 3).0);

    shell(&desk, forget, "").exits(0).prints("forgot 1 lesson of `create_charge`");
    assert!(!recovers(&desk, proxy, 4).0);
    assert_eq!(desk.run(&["policy", "learned", "--json"]).exits(0).out, "");
    shell(&desk, forget, "").exits(1).complains("nothing has been learned of `create_charge`", "policy learned");
}

#[test]
fn nothing_is_sent_unless_the_user_agrees_and_every_call_makes_sense() {
    let desk = unpublished();
    let charge = ["--tool", "create_charge", "--args", CHARGE];
    let asked = learn(&desk, &charge).exits(1);
    assert!(asked.err.contains(CHARGE) && asked.err.contains("nothing was sent"), "{asked:#?}");
    let then = |tool| learn(&desk, &[&charge[..], &["--yes", "--tool", tool, "--args", "{}"]].concat()).exits(1);
    then("make_charge").complains("the server has no tool `make_charge`", "policy explain");
    then("list_charges").complains("`list_charges` is a read", "policy explain");
    learn(&desk, &["--yes", "--tool", "beep", "--args", CHARGE]).exits(1).complains("none was sent", "candidate");
    learn(&desk, &[&charge[..], &["--tool", "beep"]].concat()).exits(2).complains("needs one `--args`", "{}");
    learn(&desk, &["--yes", "--tool", "create_charge", "--args", "[]"]).exits(2);
    assert_eq!(records(&desk), 0);
}

#[test]
fn no_call_follows_one_that_did_not_succeed() {
    let desk = unpublished();
    let calls =
        [r#"{"customer": "unlucky", "amount": 1}"#, CHARGE].map(|args| ["--tool", "create_charge", "--args", args]);
    let ran = learn(&desk, &[&["--yes"], calls.as_flattened()].concat()).exits(1);
    assert!(ran.err.contains("`create_charge` did not plainly succeed") && ran.err.contains("502"), "{ran:#?}");
    assert_eq!((records(&desk), ran.out.as_str()), (1, ""));
}

#[test]
fn a_server_s_names_stay_text_in_the_printed_policy() {
    for (name, fits_a_policy) in [("create_charge\"]#\\", true), ("create_charge\n[[tool]]\u{1b}[2J", false)] {
        let desk = billing(|tool| (tool["name"], tool["_meta"]) = (json!(name), json!({})));
        let ran = learn(&desk, &["--yes", "--tool", name, "--args", CHARGE]).exits(0);
        assert!(!ran.out.contains('\u{1b}') && !ran.err.contains('\u{1b}'), "{ran:#?}");
        let policy: Value = toml::from_str(&ran.out).unwrap();
        assert_eq!(policy["tool"][0]["name"].as_str(), fits_a_policy.then_some(name), "{ran:#?}");
        assert_eq!(ran.err.contains("has no entry"), !fits_a_policy, "{ran:#?}");
    }
}

#[test]
fn a_replay_under_the_same_policy_does_not_miss_what_was_learned() {
    let desk = unpublished();
    learn(&desk, &["--yes", "--tool", "create_charge", "--args", CHARGE]).exits(0);
    desk.write("same.toml", "version = 1");
    assert!(recovers(&desk, "onceguard proxy --server billing --policy same.toml -- your-server", 1).0);
    desk.run(&["replay", "--policy", "same.toml"]).exits(0);
}

#[test]
fn the_published_contract_of_the_page_works_with_its_commands() {
    let desk = billing(|_| ());
    let (explain, proxy) = block(PUBLISHING, "sh").split_once('\n').unwrap();
    shell(&desk, explain, "").exits(0).prints("`list_charges`");
    let (recovered, said) = recovers(&desk, proxy, 1);
    assert!(recovered && !said.contains("publishes"), "{said}");
    assert!(desk.read("records.jsonl").contains("request_key"));
}

#[test]
fn a_flawed_contract_is_one_warning_and_its_tool_is_still_sent() {
    let flaws =
        [("in_flight", json!("soon")), ("effect", json!("read")), ("version", json!(2)), ("colour", json!("red"))];
    for (member, value) in flaws {
        let desk = billing(|tool| tool["_meta"]["onceguard/contract"][member] = value);
        let (recovered, said) = recovers(&desk, "onceguard proxy -- your-server", 1);
        let warnings = said.matches("the contract that `create_charge` publishes is ignored").count();
        assert_eq!((recovered, warnings), (false, 1), "{said}");
    }
}
