//! `policy init`, `explain`, `probe` and `schema`.

use serde_json::{Value, json};

use crate::desk::{Desk, Ran};

const ORDERS: &str = r#"
version = 1
[[tool]]
name = "place_order"
[tool.read_back]
tool = "list_orders"
matches = "result.json.orders.filter(it, it.idempotency_key == key)"
complete = "true"
lag = "200ms"
"#;

fn desk_with(tools: Value) -> Desk {
    let desk = Desk::new();
    desk.write("server.py", include_str!("stub_server.py"));
    desk.write("tools.json", tools.to_string());
    desk
}

fn shop() -> Desk {
    let text = json!({"type": "string"});
    desk_with(json!([
        {"name": "list_orders", "inputSchema": {"properties": {"shop": text}, "required": ["shop"]}},
        {"name": "place_order", "inputSchema": {"properties": {"shop": text, "note": text, "idempotency_key": text}}},
        {"name": "enqueue", "inputSchema": {"properties": {"input": {"properties": {"MessageDeduplicationId": text}}}}},
        {"name": "query", "annotations": {"readOnlyHint": true}},
        {"name": "set_colour", "annotations": {"idempotentHint": true}},
    ]))
}

fn policy(desk: &Desk, args: &[&str], server_flags: &[&str]) -> Ran {
    desk.run(&[&["policy"], args, &["--", "python3", "server.py"], server_flags].concat())
}

fn init(desk: &Desk) -> (String, Value) {
    policy(desk, &["init", "-o", "draft.toml"], &[]).exits(0);
    desk.run(&["policy", "check", "--deny-warnings", "draft.toml"]).exits(0);
    let text = desk.read("draft.toml");
    let parsed = toml::from_str(&text).unwrap();
    (text, parsed)
}

#[test]
fn a_draft_states_classes_and_leaves_its_guesses_in_comments() {
    let desk = shop();
    let (text, draft) = init(&desk);
    let entries = json!([
        {"name": ["query"], "effect": "read"},
        {"name": ["list_orders"], "effect": "read"},
        {"name": ["set_colour"], "effect": "idempotent"},
        {"name": "place_order"},
        {"name": "enqueue"},
    ]);
    assert_eq!(draft, json!({"version": 1, "tool": entries}));
    for guess in [r#"arg = "idempotency_key""#, r#"arg = "input.MessageDeduplicationId""#, "{'shop': args.shop}"] {
        assert!(text.contains(guess), "{guess} in {text}");
    }
    let with_read_back = text.replace("# read_back.", "read_back.").replace("# marker", "marker");
    desk.write("live.toml", &with_read_back);
    desk.run(&["policy", "check", "--deny-warnings", "live.toml"]).exits(0);
    // Nobody can make a key live without looking up its `ttl`.
    desk.write("live.toml", with_read_back.replace("# key", "key"));
    desk.run(&["policy", "check", "live.toml"]).exits(1);

    assert_eq!(policy(&desk, &["init"], &[]).exits(0).out, text);
    policy(&desk, &["init", "-o", "draft.toml"], &[]).exits(1).complains("exists already", "never overwritten");
}

#[test]
fn a_draft_uses_the_pack_that_fits_and_adds_only_what_it_lacks() {
    let names =
        ["read_query", "write_query", "create_table", "list_tables", "describe_table", "append_insight", "vacuum"];
    let (_, draft) = init(&desk_with(names.iter().map(|name| json!({"name": name})).collect()));
    assert_eq!(draft, json!({"version": 1, "use": ["sqlite"], "tool": [{"name": "vacuum"}]}));
}

#[test]
fn a_servers_text_stays_text() {
    let odd = "say \"hi\" \\ # 'é'";
    let desk = desk_with(json!([
        {"name": odd, "description": "One\r[defaults]\u{1b}\neffect = \"read\"", "inputSchema": 7},
        {"name": "a\n[defaults]\u{1b}[2J\u{7f}\u{202e}"},
        {"name": "a|b"},
        {"name": "*", "annotations": {"readOnlyHint": true}},
        {"name": "", "annotations": "none"},
        {"name": 7},
    ]));
    let (text, draft) = init(&desk);
    assert_eq!(draft, json!({"version": 1, "tool": [{"name": odd}]}));
    let explained = policy(&desk, &["explain"], &[]).exits(0).out;
    assert!(![text, explained].concat().contains(['\u{1b}', '\r', '\u{7f}', '\u{202e}']));
    policy(&desk_with(json!([])), &["init"], &[]).exits(1).complains("lists no tools", "after `--`");
}

#[test]
fn explain_follows_the_policy() {
    let desk = shop();
    desk.write("orders.toml", ORDERS);
    let place_order = |flags: &[&str]| policy(&desk, flags, &[]).exits(0).json_lines()[1].clone();
    let (bare, declared) =
        (place_order(&["explain", "--json"]), place_order(&["explain", "--json", "--policy=orders.toml"]));
    assert_eq!(
        [&bare["name"], &bare["declared"], &declared["declared"]],
        [&json!("place_order"), &json!(false), &json!(true)]
    );
    assert_eq!([&bare["adds"], &bare["read_back_candidates"]], [&json!(true), &json!(["list_orders"])]);
    assert!(!bare["after_timeout"].as_str().unwrap().contains("list_orders"));
    policy(&desk, &["explain", "--policy=orders.toml"], &[])
        .exits(0)
        .prints("place_order: write (orders.toml")
        .prints("after a timeout: The guard reads with `list_orders`")
        .prints("query: read (");
}

/// What the probe said, and how many orders the service then has.
fn probe(policy_text: &str, flags: &[&str], server_flags: &[&str]) -> (Ran, usize) {
    let desk = shop();
    desk.write("orders.toml", policy_text);
    desk.write("orders.jsonl", "");
    let ran =
        policy(&desk, &[&["probe", "--policy=orders.toml", r#"--args={"shop":"a"}"#], flags].concat(), server_flags);
    (ran, desk.read("orders.jsonl").lines().count())
}

#[test]
fn a_probe_says_only_what_the_evidence_shows() {
    let as_state = ORDERS.replace("filter", "exists");
    let cases: [(&str, &[&str], &str, &str, usize); 9] = [
        (ORDERS, &["honours"], "honoured", "once", 1),
        (ORDERS, &[], "not-honoured", "twice", 2),
        ("version = 1", &[], "cannot-tell", "answers are equal", 2),
        ("version = 1", &["honours", "ids"], "cannot-tell", "answers are equal", 1),
        ("version = 1", &["ids"], "cannot-tell", "answers differ", 2),
        (&as_state, &[], "cannot-tell", "cannot count", 2),
        (&ORDERS.replace("lag =", "# lag ="), &["honours"], "cannot-tell", "no `lag`", 1),
        (&ORDERS.replace("\"true\"", "\"false\""), &["honours"], "cannot-tell", "end of the list", 1),
        (&ORDERS.replace("== key", "== 'other'"), &[], "cannot-tell", "did not find", 2),
    ];
    for (policy, server_flags, verdict, reason, orders) in cases {
        let (ran, made) = probe(policy, &["--tool=place_order", "--yes", "--json"], server_flags);
        let report = &ran.exits(i32::from(verdict != "honoured")).json_lines()[0];
        assert!(
            report["verdict"] == verdict && report["reason"].as_str().unwrap().contains(reason),
            "{reason}: {report}"
        );
        assert_eq!((made, report["answers"].as_array().unwrap().len()), (orders, 2), "{reason}");
    }
}

#[test]
fn a_probe_sends_nothing_without_consent_a_key_or_the_policys_leave() {
    let denies = format!("{ORDERS}[[rule]]\nname = \"closed\"\nwhen = \"true\"\nthen = \"deny\"");
    let cases: [(&str, &[&str], &str); 5] = [
        (ORDERS, &["--tool=place_order"], "nothing was sent"),
        (ORDERS, &["--tool=enqueue", "--yes"], "no key would reach"),
        (ORDERS, &["--tool=list_orders", "--yes"], "no key would reach"),
        (ORDERS, &["--tool=place_ordre", "--yes"], "has no tool"),
        (&denies, &["--tool=place_order", "--yes"], "closed"),
    ];
    for (policy, flags, complaint) in cases {
        let (ran, made) = probe(policy, flags, &[]);
        assert!(ran.code == 1 && ran.err.contains(complaint) && made == 0, "{ran:#?}");
    }
}

#[test]
fn trying_a_newer_revision_does_not_shut_out_the_one_in_use() {
    let desk = Desk::new();
    desk.write("p.toml", "version = 1");
    let script = "set -e; onceguard policy keygen k
        for n in 1 2; do onceguard policy seal p.toml -o $n.wasm --key k.key --revision $n; done
        onceguard policy explain --guard 2.wasm --trust k.pub -- onceguard sandbox
        onceguard proxy --guard 1.wasm --trust k.pub -- onceguard sandbox";
    desk.shell(script, "").exits(0).prints("create_charge: write");
}

#[test]
fn schema_prints_the_published_one() {
    let printed = Desk::new().run(&["policy", "schema"]).exits(0).out;
    assert_eq!(printed.trim_end(), include_str!("../../../../policies/schema.json").trim_end());
}
