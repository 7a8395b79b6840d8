//! The command's flags, and the members of all that it prints as JSON.

#[path = "../../../../tests/contract/public-names/pin.rs"]
mod pin;

use std::collections::{BTreeMap, BTreeSet};

use onceguard::{Call, Dispatch, Guard, Outcome, Silence, SqliteLedger};
use serde_json::{Value, json};

use crate::desk::{self, Desk};

fn add_flags(desk: &Desk, command: &[&str], found: &mut BTreeSet<String>) {
    let help = desk.run(&[command, &["-h"]].concat()).exits(0).out;
    let name = [&["onceguard"], command].concat().join(" ");
    let flags = help.lines().map(str::trim).filter(|line| line.starts_with('-'));
    let flags = flags.flat_map(|line| line.split([' ', ',']).take_while(|it| it.is_empty() || it.starts_with('-')));
    found.extend(flags.filter(|flag| !["", "-h", "--help"].contains(flag)).map(|flag| format!("{name} {flag}")));
    found.insert(name);
    let below = help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.strip_prefix("  "));
    for word in below.filter_map(|line| line.split(' ').next()).filter(|word| !["", "help"].contains(word)) {
        add_flags(desk, &[command, &[word]].concat(), found);
    }
}

#[test]
fn the_commands_and_flags_are_those_that_are_pinned() {
    let mut found = BTreeSet::new();
    add_flags(&Desk::new(), &[], &mut found);
    pin::assert_pinned("flags.txt", found);
}

const POLICY: &str = r#"
version = 1
[defaults]
max_wait = "0s"

[[tool]]
name = "place_order"
when = "has(args.rows)"
items = "rows"

[[tool]]
name = "place_order"
in_flight = "1h"
marker = { arg = "note" }
undo = { tool = "cancel_order", args = "{'id': result.json.id}" }
read_back = { tool = "list_orders", matches = "result.json.orders.filter(it, it.note.contains(marker))" }

[[tool]]
name = "ship"
target = "args.to"

[[tool]]
name = "mail"
effect = "write"

[[tool]]
name = "post"
key = { header = "Idempotency-Key" }

[[rule]]
name = "large"
when = "has(args.amount)"
then = "ask"
"#;

/// What is inside these is a user's data, or is not promised.
const OPAQUE: [&str; 10] =
    ["args", "result", "answers", "later_answer", "counts", "call", "heard", "read", "cases", "unfinished"];

/// A ledger in which as many members as possible are not null. Gives its writes.
fn fill_ledger(desk: &Desk) -> Vec<Value> {
    let builder = Guard::builder(SqliteLedger::open(desk.path("ledger.db")).unwrap()).policy("p.toml", POLICY);
    let guard = builder.cache_folder(Some(desk::cache())).build().unwrap();
    let service = |request: Dispatch| async move {
        let answer = if request.for_agent { json!({"id": 1}) } else { json!({"orders": []}) };
        if request.args.contains("lost") {
            Err(Silence::timed_out())
        } else {
            Ok(Outcome::returned(answer.to_string()))
        }
    };
    let review = async |command: Value| {
        let answer = guard.review(&command.to_string(), &service).await;
        assert_eq!(answer.code, "ok", "{command}: {:?}", answer.notice);
        answer.deliver().await.unwrap();
        serde_json::from_str::<Value>(&answer.details).unwrap()
    };
    let call = async |tool: &str, args: Value| {
        let call = Call::new("s", tool, args.to_string());
        let answer =
            guard.call(Call { server: "shop".into(), context: r#"{"actor": "ann"}"#.into(), ..call }, &service).await;
        answer.deliver().await.unwrap();
        serde_json::from_str::<Value>(&answer.details).unwrap()
    };
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        let spec = json!({"deadline": "1h", "obligation": [{"name": "a", "tool": "ship"}, {"name": "b", "tool": "bill"}]});
        review(json!({"command": "begin", "scope": "s", "spec": spec})).await;
        call("ship", json!({"to": ["a list", "is a target too"]})).await;
        call("mail", json!({"to": "lost"})).await;
        call("post", json!({"longer_than_a_target_may_be": "x".repeat(500)})).await;
        let made = call("place_order", json!({"shop": "a", "note": "tea"})).await;
        let held = call("place_order", json!({"shop": "a", "note": "tea"})).await;
        review(json!({"command": "confirm", "id": held["hold"]})).await;
        call("place_order", json!({"shop": "a", "note": "tea"})).await;
        // It is held against both of those.
        call("place_order", json!({"shop": "a", "note": "tea"})).await;
        review(json!({"command": "undo", "id": made["write"]})).await;
        let asked = call("place_order", json!({"shop": "b", "note": "tea", "amount": 5})).await;
        review(json!({"command": "approve", "id": asked["write"], "by": "bob"})).await;
        call("place_order", json!({"shop": "c", "note": "lost"})).await;
        let batch = call("place_order", json!({"shop": "lost", "rows": [1, 2]})).await;
        review(json!({"command": "resolve", "id": batch["write"], "outcome": "applied", "items": [0], "by": "bob", "note": "seen"})).await;
        let writes = review(json!({"command": "list"})).await;
        writes["writes"].as_array().unwrap().clone()
    })
}

fn add_members(path: &str, value: &Value, types: &mut BTreeMap<String, BTreeSet<&str>>) {
    let kind = match value {
        Value::Null => None,
        Value::Bool(_) => Some("boolean"),
        Value::Number(_) => Some("number"),
        Value::String(_) => Some("string"),
        Value::Array(_) => Some("list"),
        Value::Object(_) => Some("object"),
    };
    types.entry(path.to_owned()).or_default().extend(kind);
    // A write is pinned once, under `list`.
    if path.starts_with("certify") && value.get("state").is_some() || OPAQUE.contains(&path.rsplit('.').next().unwrap())
    {
        return;
    }
    value.as_array().into_iter().flatten().for_each(|element| add_members(&format!("{path}[]"), element, types));
    for (name, member) in value.as_object().into_iter().flatten() {
        add_members(&format!("{path}.{name}"), member, types);
    }
}

#[test]
fn each_json_member_is_pinned_and_has_one_type() {
    let desk = Desk::new();
    desk.write("p.toml", POLICY);
    desk.write("flawed.toml", format!("{}returns = 'match.missing'", crate::authoring::ORDERS));
    desk.write("none.toml", "version = 1");
    desk.write("server.py", include_str!("stub_server.py"));
    let order = json!({"name": "place_order", "inputSchema": {"properties": {"idempotency_key": {}}}});
    desk.write("tools.json", json!([{"name": "list_orders"}, order]).to_string());
    desk.write("guard.wasm", onceguard::Component::built_in().bytes());
    let proxy =
        |server| json!({"command": "onceguard", "args": ["proxy", "--server", "shop", "--", server, "server.py"]});
    let project = json!({"mcpServers": {"shop": proxy("python3"), "broken": proxy("missing")}});
    desk.write("servers.json", json!({"projects": {desk.path("").to_str().unwrap(): project}}).to_string());
    let writes = fill_ledger(&desk);
    let shows: Vec<_> = writes.iter().map(|write| format!("show {} --json", write["id"])).collect();
    let in_state = |state| writes.iter().find(|write| write["state"] == state).unwrap();
    let decisions = [
        format!("resolve --key {} applied --json", in_state("unknown")["key"]),
        format!("erase {} --json", in_state("undone")["id"]),
    ];
    let others = [
        "list --json",
        "log --json",
        "certify --scope s --json",
        "replay --policy none.toml --json",
        "reconcile --server shop --json -- python3 server.py",
        "policy explain --policy p.toml --json -- python3 server.py",
        "policy probe --tool place_order --args {} --yes --json -- python3 server.py",
        "policy learn --tool place_order --args '{\"note\": \"Green tea\"}' --yes --json -- python3 server.py",
        "policy learned --json",
        "policy learned --forget place_order --json",
        "policy probe --policy flawed.toml --tool place_order --args {} --yes --json -- python3 server.py honours",
        "doctor --config servers.json --json",
        "policy inspect guard.wasm --json",
        "simulate --condition guard --contract native --fault answer-lost --agent blind-retry --json",
    ];
    let mut types = BTreeMap::new();
    for line in shows.iter().map(String::as_str).chain(others).chain(decisions.iter().map(String::as_str)) {
        let ran = desk.shell(&format!("ONCEGUARD_LEDGER=ledger.db onceguard {line}"), "");
        assert!(!ran.out.is_empty(), "{line}: {ran:#?}");
        let command = line.trim_start_matches("policy ").split(' ').next().unwrap();
        // It prints writes, and may add no member of its own.
        let command = command.replace("reconcile", "list");
        for mut object in ran.json_lines() {
            if command == "resolve" {
                add_members("resolve.changed", &object.as_object_mut().unwrap().remove("changed").unwrap(), &mut types);
            }
            add_members(&command.replace("resolve", "list"), &object, &mut types);
        }
    }
    let varying: Vec<_> = types.iter().filter(|(_, kinds)| kinds.len() > 1).collect();
    assert!(varying.is_empty(), "{varying:#?}");
    let line = |(path, kinds): (String, BTreeSet<&str>)| format!("{path} {}", kinds.first().unwrap_or(&"null here"));
    pin::assert_pinned("json.txt", types.into_iter().map(line).collect());
}
