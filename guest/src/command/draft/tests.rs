//! Each drafted `matches` is run over answers, as it would be once a person has made it live.

use serde_json::{Value, json};

use crate::expr::{Expr, Vars};
use crate::policy::{Limits, Policy};

const SENT_AT_MS: u64 = 1_767_225_600_000;
const BEFORE: &str = "2025-12-31T23:00:00Z";
const AFTER: &str = "2026-01-01T00:00:02Z";

/// Each word is a member that holds text. One that ends in `?` is optional, and one that starts with `#` is a number.
fn object(members: &str) -> Value {
    let name = |word: &str| word.trim_matches(['?', '#']).to_owned();
    let kind = |word: &str| json!({"type": if word.starts_with('#') { "integer" } else { "string" }});
    let properties: Value = members.split_whitespace().map(|word| (name(word), kind(word))).collect();
    let required: Value = members.split_whitespace().filter(|word| !word.ends_with('?')).map(name).collect();
    json!({"type": "object", "properties": properties, "required": required})
}

fn tool(name: &str, arguments: &str) -> Value {
    json!({"name": name, "inputSchema": object(arguments)})
}

/// As pydantic writes it.
fn listing(name: &str, arguments: &str, record: &str) -> Value {
    let rows = json!({"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/Row"}}, {"type": "null"}]});
    let mut read = tool(name, arguments);
    read["outputSchema"] = json!({"type": "object", "properties": {"rows": rows}, "$defs": {"Row": object(record)}});
    read
}

fn over_http(mut tool: Value, method: &str, path: &str, headers: Value) -> Value {
    tool["http"] = json!({"method": method, "path": path, "headers": {"properties": headers}});
    tool
}

/// The entry of the first tool.
fn entry(tools: &[Value]) -> Value {
    super::tools(&Policy::load(&[], Limits::default()).unwrap(), "", tools)["tools"][0].clone()
}

fn run(read_back: &Value, part: &str, args: &Value, answer: Value) -> Result<Value, String> {
    let result = json!({"json": answer});
    let vars = Vars::default().json("args", args).json("result", &result).time("sent_at", SENT_AT_MS);
    Expr::new(read_back[part].as_str().unwrap()).value(&vars.text("marker", "og-1").text("key", "k1"))
}

#[test]
fn a_record_must_hold_the_calls_values_and_be_new() {
    let tools = [
        tool("send_payment", "account to #amount memo?"),
        listing("list_payments", "account", "id to #amount memo created_by createdAt"),
    ];
    let read_back = &entry(&tools)["read_back"];
    assert_eq!([&read_back["marker"], &read_back["before"]], [&json!(null), &json!(false)]);
    assert_eq!(read_back["made_at"], "timestamp(match.createdAt)");
    let row = |to, amount, memo, at| json!({"to": to, "amount": amount, "memo": memo, "createdAt": at});
    let own = row("ada", 5, "Rent", AFTER);
    let rows = json!({"rows": [
        row("bob", 5, "Rent", AFTER), row("ada", 6, "Rent", AFTER), row("ada", 5, "Rent, May", AFTER),
        row("ada", 5, "Rent", BEFORE), {"createdAt": AFTER}, own,
    ]});
    let args = json!({"account": "a", "to": "ada", "amount": 5, "memo": "Rent"});
    assert_eq!(run(read_back, "matches", &args, rows), Ok(json!([own])));
}

#[test]
fn an_object_is_compared_by_the_members_that_the_call_gave_and_a_time_as_an_instant() {
    let (mut write, mut read) = (tool("create_plan", "name price due?"), listing("list_plans", "", "name price due"));
    write["inputSchema"]["properties"]["price"] = object("#cents");
    write["inputSchema"]["properties"]["due"]["format"] = json!("date-time");
    read["outputSchema"]["$defs"]["Row"]["properties"]["price"] = object("#cents tax");
    let row = |price, due| json!({"name": "A", "price": price, "due": due});
    let own = row(json!({"cents": 5, "tax": "none"}), "2026-01-01T01:00:02+01:00");
    let rows = json!({"rows": [row(json!({"cents": 6}), AFTER), row(json!({"cents": 5}), BEFORE), {"name": "A"}, own]});
    let args = row(json!({"cents": 5}), AFTER);
    assert_eq!(run(&entry(&[write, read])["read_back"], "matches", &args, rows), Ok(json!([own])));
}

#[test]
fn the_member_that_shows_an_author_is_pointed_out() {
    let author = |read| entry(&[tool("create_task", "title"), read])["read_back"]["author"].clone();
    assert_eq!(author(listing("list_tasks", "", "title created_at assignee")), json!(null));
    assert_eq!(author(listing("list_tasks", "", "title created_by")), "match.created_by");
    assert_eq!(author(listing("list_tasks", "", "title #authorId")), "match.authorId");
    let mut nested = listing("list_tasks", "", "title user");
    nested["outputSchema"]["$defs"]["Row"]["properties"]["user"] = object("avatar login");
    assert_eq!(author(nested), "match.user.login");
}

#[test]
fn a_time_may_count_seconds_or_milliseconds() {
    let read_back = &entry(&[tool("create_task", "title"), listing("list_tasks", "", "title #created")])["read_back"];
    let seconds = SENT_AT_MS / 1000;
    for (created, count) in [(seconds + 1, 1), (seconds - 9, 0), (SENT_AT_MS + 1, 1), (SENT_AT_MS - 9000, 0)] {
        let found =
            run(read_back, "matches", &json!({"title": "A"}), json!({"rows": [{"title": "A", "created": created}]}));
        assert_eq!(found.unwrap().as_array().unwrap().len(), count, "{created}");
    }
}

#[test]
fn nothing_is_drafted_where_a_record_could_be_another_writes() {
    let mut prose = tool("list_tasks", "");
    prose["outputSchema"] = object("result");
    for tools in [
        [tool("delete_task", "title"), listing("list_tasks", "", "title created_at")],
        [tool("update_task", "title"), listing("list_tasks", "", "title created_at")],
        [tool("create_task", "board"), listing("list_tasks", "board", "board created_at")],
        [tool("create_task", "title"), listing("list_tasks", "", "id created_at")],
        [tool("create_task", "title"), prose],
        [tool("create_task", "name description"), tool("list_task_types", "")],
        [tool("send_message", "to text"), listing("list_messages", "", "text created_at")],
        [tool("send_message", "to? text?"), listing("list_messages", "", "text created_at")],
        [tool("add_comment", "#issue body"), listing("list_comments", "", "body created_at")],
    ] {
        assert_eq!(entry(&tools)["read_back"], json!(null), "{tools:?}");
    }
}

#[test]
fn an_argument_that_a_call_leaves_out_does_not_stop_the_read() {
    let mut write = tool("create_task", "board team? project? title");
    write["inputSchema"]["properties"]["project"]["default"] = json!("inbox");
    let read_back = &entry(&[write, tool("list_tasks", "board team? project")])["read_back"];
    let args = |given| run(read_back, "args", &given, json!(null)).unwrap();
    assert_eq!(args(json!({"board": "b"})), json!({"board": "b", "project": "inbox"}));
    assert_eq!(
        args(json!({"board": "b", "team": "t", "project": "p"})),
        json!({"board": "b", "team": "t", "project": "p"})
    );
}

#[test]
fn a_marker_goes_only_into_a_remark_about_what_is_made() {
    let marker = |name, arguments| {
        entry(&[tool(name, arguments), tool("list_files", ""), tool("list_notes", "")])["read_back"]["marker"].clone()
    };
    assert_eq!(marker("create_file", "path description?"), "description");
    for (name, arguments) in [("create_file", "path content"), ("create_file", "path text body"), ("add_note", "note")]
    {
        assert_eq!(marker(name, arguments), json!(null), "{name} {arguments}");
    }
}

#[test]
fn with_no_output_schema_it_looks_in_any_list_and_reads_before() {
    let read_back = &entry(&[tool("create_task", "title"), tool("list_tasks", "")])["read_back"];
    assert_eq!([&read_back["before"], &read_back["is_guessed"]], [true, true]);
    let (args, rows) = (json!({"title": "A"}), json!([{"title": "A"}, {"title": "AB"}, {"name": "A"}, "A"]));
    for answer in [rows.clone(), json!({"tasks": rows, "title": "A", "query": {"title": "A"}})] {
        assert_eq!(run(read_back, "matches", &args, answer), Ok(json!([{"title": "A"}])));
    }
}

#[test]
fn a_record_that_shows_the_key_is_found_by_it() {
    let drafted = entry(&[tool("create_job", "name ClientToken?"), listing("list_jobs", "", "name client_token")]);
    assert_eq!(drafted["key"]["arg"], "ClientToken");
    let rows = json!({"rows": [{"name": "a", "client_token": "k0"}, {"client_token": "k1"}]});
    assert_eq!(run(&drafted["read_back"], "matches", &json!({"name": "a"}), rows), Ok(json!([{"client_token": "k1"}])));
}

#[test]
fn a_header_is_a_key_by_its_name_or_its_description() {
    let key = |headers| entry(&[over_http(tool("pay", ""), "POST", "/pay", headers)])["key"].clone();
    for name in ["Idempotency-Key", "x-idempotency-key", "PayPal-Request-Id", "X-Amzn-Client-Token"] {
        assert_eq!(key(json!({"Accept": {}, name: {}}))["header"], name);
    }
    let described = key(json!({"X-Request-Id": {"description": "Makes the call idempotent.", "maxLength": 32}}));
    assert_eq!([&described["header"], &described["max_length"]], [&json!("X-Request-Id"), &json!(32)]);
    for description in ["For tracing.", "This is not an idempotency key."] {
        assert_eq!(key(json!({"X-Request-Id": {"description": description}})), json!(null));
    }
}

#[test]
fn a_method_decides_the_class_unless_the_name_says_otherwise() {
    for (method, name, effect, ground) in [
        ("GET", "repoCompare", "read", "method"),
        ("GET", "notifyGetList", "read", "method"),
        ("GET", "getUpdateStatus", "read", "method"),
        ("GET", "GET_DescribeInstances", "read", "method"),
        ("GET", "GET_RunInstances", "write", "name-against-method"),
        ("GET", "chat_delete", "write", "name-against-method"),
        ("POST", "searchInvoices", "read", "name-against-method"),
        ("PUT", "replaceLabels", "idempotent", "method"),
        ("PUT", "createPayment", "write", "method"),
        ("DELETE", "getRidOf", "idempotent", "method"),
        ("PATCH", "editIssue", "write", "method"),
    ] {
        let drafted = entry(&[over_http(tool(name, ""), method, "/", json!({}))]);
        assert_eq!([&drafted["effect"], &drafted["ground"]], [effect, ground], "{name}");
    }
}

#[test]
fn the_get_of_the_same_path_beats_a_likelier_name() {
    let get = |name, path| over_http(listing(name, "", "title"), "GET", path, json!({}));
    let write = over_http(tool("createTask", "title"), "POST", "/mine", json!({}));
    assert_eq!(entry(&[write, get("listTasks", "/archive"), get("index", "/mine")])["read_back"]["tool"], "index");
}

#[test]
fn a_published_contract_is_not_replaced() {
    let mut write = tool("create_task", "title idempotency_key?");
    write["_meta"] = json!({"onceguard/contract": {"version": 1, "key": {"arg": "idempotency_key", "ttl": "1h"}}});
    assert_eq!(entry(&[write])["ground"], "published");
}
