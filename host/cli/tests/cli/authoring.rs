//! `policy init`, `explain` and `schema`, and the warnings about names that fit no tool.

use serde_json::{Value, json};

use crate::desk::{Desk, Ran};

pub const ORDERS: &str = r#"
version = 1
[[tool]]
name = "place_order"
[tool.read_back]
tool = "list_orders"
matches = "result.json.orders.filter(it, it.idempotency_key == key)"
complete = "true"
lag = "200ms"
"#;

const SQLITE_TOOLS: [&str; 7] =
    ["read_query", "write_query", "create_table", "list_tables", "describe_table", "append_insight", "vacuum"];

pub fn desk_with(tools: Value) -> Desk {
    let desk = Desk::new();
    desk.write("server.py", include_str!("stub_server.py"));
    desk.write("tools.json", tools.to_string());
    desk
}

pub fn shop() -> Desk {
    let text = json!({"type": "string"});
    desk_with(json!([
        {"name": "list_orders", "inputSchema": {"properties": {"shop": text}, "required": ["shop"]}},
        {"name": "place_order", "inputSchema": {"properties": {"shop": text, "note": text, "idempotency_key": text}}},
        {"name": "enqueue", "inputSchema": {"properties": {"input": {"properties": {"MessageDeduplicationId": text}}}}},
        {"name": "query", "annotations": {"readOnlyHint": true}},
        {"name": "set_colour", "annotations": {"idempotentHint": true}},
    ]))
}

pub fn policy(desk: &Desk, args: &[&str], server_flags: &[&str]) -> Ran {
    desk.run(&[&["policy"], args, &["--", "python3", "server.py"], server_flags].concat())
}

/// Makes one call through a proxy for the server `shop`.
pub fn through_proxy(desk: &Desk, flags: &str, server_flags: &str, tool: &str, args: Value) -> Ran {
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}});
    let requests = [("initialize", hello), ("tools/call", json!({"name": tool, "arguments": args}))];
    let line = |(id, (method, params))| {
        format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
    };
    let command = format!("onceguard proxy --server shop {flags} -- python3 server.py {server_flags}");
    desk.shell(&command, &requests.into_iter().enumerate().map(line).collect::<String>()).exits(0)
}

/// A draft with its read-backs and markers made live.
pub fn made_live(draft: &str) -> String {
    draft.replace("\n# read_back.", "\nread_back.").replace("\n# marker =", "\nmarker =")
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
    for guess in [r#"arg = "idempotency_key""#, r#"arg = "input.MessageDeduplicationId""#, "{?'shop': args.?shop}"] {
        assert!(text.contains(guess), "{guess} in {text}");
    }
    let with_read_back = made_live(&text);
    desk.write("live.toml", &with_read_back);
    desk.run(&["policy", "check", "--deny-warnings", "live.toml"]).exits(0);
    // Nobody can make a key live without looking up its `ttl`.
    desk.write("live.toml", with_read_back.replace("# key", "key"));
    desk.run(&["policy", "check", "live.toml"]).exits(1);

    assert_eq!(policy(&desk, &["init"], &[]).exits(0).out, text);
    policy(&desk, &["init", "-o", "draft.toml"], &[]).exits(1).complains("exists already", "never overwritten");
}

#[test]
fn a_draft_offers_to_compare_an_author_that_the_records_show() {
    let text = json!({"type": "string"});
    let tasks = json!({"type": "array", "items": {"properties": {"title": text, "author": text}}});
    let desk = desk_with(json!([
        {"name": "list_tasks", "outputSchema": {"properties": {"tasks": tasks}}},
        {"name": "create_task", "inputSchema": {"properties": {"title": text}, "required": ["title"]}},
    ]));
    let live = made_live(&init(&desk).0).replace("#   read_back.", "read_back.");
    let policy: Value = toml::from_str(&live).unwrap();
    assert_eq!(policy["tool"][1]["read_back"]["is_ours"], "match.author == 'YOUR ACCOUNT'");
    desk.write("live.toml", live);
    desk.run(&["policy", "check", "--deny-warnings", "live.toml"]).exits(0);
}

#[test]
fn a_draft_uses_the_pack_that_fits_and_adds_only_what_it_lacks() {
    let draft = |prefix| {
        init(&desk_with(SQLITE_TOOLS.iter().map(|name| json!({"name": format!("{prefix}{name}")})).collect())).1
    };
    assert_eq!(draft(""), json!({"version": 1, "use": ["sqlite"], "tool": [{"name": "vacuum"}]}));
    let behind_a_gateway = json!([{"pack": "sqlite", "prefix": "db__"}]);
    assert_eq!(draft("db__"), json!({"version": 1, "use": behind_a_gateway, "tool": [{"name": "db__vacuum"}]}));
}

#[test]
fn a_draft_that_is_made_live_finds_a_write_whose_answer_was_lost() {
    let text = json!({"type": "string"});
    let order = json!({"properties": {"shop": text, "content": text}, "required": ["content"]});
    let described = json!({"properties": {"orders": {"type": "array", "items": order}}});
    for output_schema in [described, json!(null)] {
        let desk = desk_with(json!([
            {"name": "list_orders", "inputSchema": {"properties": {"shop": text}}, "outputSchema": output_schema},
            {"name": "place_order", "inputSchema": order},
            {"name": "delete_order", "inputSchema": order},
        ]));
        let live = made_live(&init(&desk).0);
        assert_eq!(live.matches("read_back.tool").count(), 1, "{live}");
        desk.write("live.toml", live);
        desk.run(&["policy", "check", "--deny-warnings", "live.toml"]).exits(0);
        let ran = through_proxy(&desk, "--policy live.toml", "bad-gateway", "place_order", json!({"content": "Tea"}));
        assert_ne!(ran.json_lines().last().unwrap()["result"]["isError"], true, "{ran:#?}");
        assert_eq!(desk.read("orders.jsonl"), "{\"content\": \"Tea\", \"id\": 0}\n");
    }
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

#[test]
fn a_name_that_fits_no_tool_draws_a_warning_from_explain_and_from_the_proxy() {
    let desk = shop();
    desk.write("p.toml", "version = 1\n[[tool]]\nname = 'Place_Order'");
    desk.write("task.toml", "version = 1\n[[obligation]]\nname = 'queue'\ntool = 'Enqueue'");
    let explained = policy(&desk, &["explain", "--policy=p.toml"], &[]).exits(0).err;
    let proxied = through_proxy(&desk, "--policy p.toml --task task.toml", "", "list_orders", json!({})).err;
    for said in [&explained, &proxied] {
        assert!(said.contains("no tool `Place_Order`") && said.contains("did you mean `place_order`?"), "{said}");
    }
    assert!(proxied.contains("the obligation `queue` (did you mean `enqueue`?)"), "{proxied}");
    assert!(!through_proxy(&desk, "", "", "list_orders", json!({})).err.contains("no tool"));
}

#[test]
fn the_proxy_says_which_pack_applies() {
    let desk = desk_with(SQLITE_TOOLS.iter().map(|name| json!({"name": name})).collect());
    let said = |flags| through_proxy(&desk, flags, "", "list_tables", json!({})).err;
    assert!(said("").contains("the pack `sqlite` applies to the tools of server `shop`"));
    assert!(!said("--no-auto-pack").contains("pack"));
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
