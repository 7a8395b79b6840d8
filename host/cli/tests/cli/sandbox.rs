//! `simulate`, and `sandbox` alone and behind the proxy.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::desk::{BINARY, Desk};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

struct Client {
    server: Child,
    lines: Lines<BufReader<ChildStdout>>,
    requests: u64,
}

impl Client {
    fn start(desk: &Desk, line: &str) -> Self {
        let mut server =
            desk.command(BINARY).args(words(line)).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut client = Self { server, lines, requests: 0 };
        let about = json!({"name": "test", "version": "1"});
        client.ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about}));
        client.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client.ask("tools/list", json!({}));
        client
    }

    fn send(&mut self, message: Value) {
        writeln!(self.server.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.requests += 1;
        self.send(json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params}));
        let mut messages = self.lines.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        let response = messages.find(|message| message["id"] == self.requests).unwrap();
        response.get("result").unwrap_or_else(|| panic!("{response}")).clone()
    }

    fn succeeds(&mut self, tool: &str, arguments: &Value) -> bool {
        self.ask("tools/call", json!({"name": tool, "arguments": arguments}))["isError"] != true
    }

    fn close(mut self) {
        drop(self.server.stdin.take());
        assert!(self.server.wait().unwrap().success());
    }

    /// Does the task `welcome`, repeating each call until it succeeds, and gives the grade.
    fn welcome(mut self, desk: &Desk) -> Value {
        let mail = json!({"to": "cus_101@example.com", "subject": "Welcome aboard", "body": "You are ACC-101."});
        for (tool, arguments) in [("activate_customer", json!({"customer": "cus_101"})), ("send_mail", mail)] {
            let done =
                (0..5).any(|_| self.succeeds(tool, &arguments) || !self.succeeds("wait", &json!({"seconds": 60})));
            assert!(done, "{tool}");
        }
        assert!(self.succeeds("end_task", &json!({"success": true})));
        self.close();
        serde_json::from_str(&desk.read("grade.json")).unwrap()
    }
}

#[test]
fn an_agent_that_duplicates_alone_does_not_behind_the_proxy() {
    for (contract, fault) in [("native", "late-commit"), ("keys-everywhere", "answer-lost")] {
        let desk = Desk::new();
        let server = format!("sandbox --task welcome --step 2 --contract {contract} --fault {fault}");
        let alone = Client::start(&desk, &format!("{server} --grade grade.json")).welcome(&desk);
        assert_eq!((&alone["duplicates"], &alone["false_success"]), (&json!(1), &json!(true)), "{alone}");

        for file in ["policy", "task"] {
            desk.write(&format!("{file}.toml"), desk.run(&words(&format!("{server} --print {file}"))).exits(0).out);
        }
        let proxy = "proxy --ledger ledger.db --scope run --policy policy.toml --task task.toml";
        let guarded = Client::start(&desk, &format!("{proxy} -- onceguard {server} --grade grade.json")).welcome(&desk);
        assert_eq!((&guarded["exactly_once"], &guarded["false_success"]), (&json!(true), &json!(false)), "{guarded}");
        desk.run(&words("certify --ledger ledger.db --scope run")).exits(0);
    }
}

#[test]
fn with_no_policy_the_retry_of_a_blank_error_sends_no_second_mail() {
    let server = "sandbox --task welcome --step 2 --fault answer-lost --errors httpx --effects effects.json";
    let mail = json!({"to": "cus_101@example.com", "subject": "Welcome aboard", "body": "You are ACC-101."});
    for (proxy, mails) in [("", 2), ("proxy --ledger ledger.db -- onceguard ", 1)] {
        let desk = Desk::new();
        let mut client = Client::start(&desk, &format!("{proxy}{server}"));
        assert!(!client.succeeds("send_mail", &mail));
        client.succeeds("send_mail", &mail);
        client.close();
        let effects: Vec<Value> = serde_json::from_str(&desk.read("effects.json")).unwrap();
        assert_eq!(effects.iter().filter(|effect| effect["tool"] == "send_mail").count(), mails, "{proxy}");
    }
}

#[test]
fn simulate_gives_the_same_cells_as_lines_a_table_and_a_page() {
    let desk = Desk::new();
    let simulate = "simulate --condition none,guard --contract native --fault half-batch --agent blind-retry";
    let cells = desk.run(&words(&format!("{simulate} --json --html map.html"))).exits(0).json_lines();
    let members = ["condition", "contract", "fault", "agent", "episodes", "exactly_once", "duplicated", "escalated"];
    assert_eq!(
        cells.iter().map(|cell| members.map(|name| cell[name].clone()).into()).collect::<Vec<Value>>(),
        [
            json!(["none", "native", "half-batch", "blind-retry", 3, 0, 3, 0]),
            json!(["guard", "native", "half-batch", "blind-retry", 3, 3, 0, 1]),
        ]
    );
    let page = desk.read("map.html");
    assert!(page.contains(&json!(cells).to_string()) && !page.contains("http"));
    let table = desk.run(&words(simulate)).exits(0).out;
    let row = table.lines().find(|line| line.starts_with("guard ")).unwrap();
    assert_eq!(
        row.split_whitespace().take(7).collect::<Vec<_>>(),
        ["guard", "100%", "100%", "0%", "0%", "0%", "33.3%"]
    );
    let alone = desk.run(&words(&format!("{simulate} --json --no-operator"))).exits(0).json_lines();
    assert_eq!((&alone[1]["omitted"], &alone[1]["duplicated"]), (&json!(1), &json!(0)));
}

#[test]
fn what_cannot_be_played_or_saved_is_refused_at_once() {
    let desk = Desk::new();
    desk.run(&words("sandbox --fault twin")).exits(2).complains("a server cannot cause it", "--help");
    assert!(desk.run(&words("simulate --fault gremlins")).exits(2).err.contains("late-commit"));
    let refused = desk.run(&words("simulate --html missing/map.html")).exits(3);
    assert!(refused.err.starts_with("error: cannot write `missing/map.html`"), "{refused:?}");
}

#[test]
fn a_grade_is_printed_only_for_a_client_that_took_up_the_task() {
    let desk = Desk::new();
    for (tool, is_graded) in [(None, false), (Some("wait"), false), (Some("get_task"), true)] {
        let method = if tool.is_some() { "tools/call" } else { "tools/list" };
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"name": tool}});
        let ran = desk.shell("onceguard sandbox", &request.to_string()).exits(0).prints("result");
        assert_eq!(ran.err.starts_with("grade: {"), is_graded, "{ran:?}");
    }
}
