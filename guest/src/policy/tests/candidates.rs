//! Which reads may show a write.

use super::*;

/// An argument that ends in `?` is optional.
fn tool(name: &str, arguments: &str) -> Json {
    let properties: Json = arguments.split_whitespace().map(|it| (it.trim_end_matches('?'), json!({}))).collect();
    let required: Json = arguments.split_whitespace().filter(|it| !it.ends_with('?')).collect();
    json!({"name": name, "inputSchema": {"properties": properties, "required": required}})
}

fn with(mut tool: Json, argument: &str, schema: Json) -> Json {
    tool["inputSchema"]["properties"][argument] = schema;
    tool
}

/// For the first tool, as they are stored.
fn candidates(policy: &str, tools: &[Json]) -> Json {
    json!(load(&[policy]).reads_among("", tools, None).candidates(&tools[0]))
}

fn names(policy: &str, tools: &[Json]) -> Vec<Json> {
    candidates(policy, tools).as_array().unwrap().iter().map(|it| it["tool"].clone()).collect()
}

#[test]
fn the_read_that_names_what_is_made_comes_first_and_one_that_needs_the_result_is_none() {
    let tools = [
        tool("add_issue_comment", "repo issue_id body"),
        tool("get_comment", "repo id"),
        tool("get_issue", "repo id"),
        tool("list_issue_comments", "repo issueId"),
        tool("delete_comments", "repo issue_id"),
        tool("get_weather", ""),
    ];
    assert_eq!(
        candidates("", &tools),
        json!([
            {"tool": "list_issue_comments", "args": {"repo": {"argument": "repo"}, "issueId": {"argument": "issue_id"}}},
            {"tool": "get_issue", "args": {"repo": {"argument": "repo"}, "id": {"argument": "issue_id"}}},
        ])
    );
}

#[test]
fn optional_arguments_narrow_to_the_place_and_put_the_newest_first() {
    let write =
        with(tool("post", "message"), "message", json!({"properties": {"channel": {}, "text": {}, "limit": {}}}));
    let read = with(tool("chat_history", "channel_id? text? limit? order?"), "order", json!({"enum": ["asc", "desc"]}));
    assert_eq!(
        candidates("", &[write, read])[0]["args"],
        json!({"channel_id": {"argument": "message.channel"}, "order": {"constant": "desc"}})
    );
}

#[test]
fn required_choices_and_paging_get_constants() {
    let write = with(tool("add_comment", "method ticket"), "method", json!({"enum": ["create"]}));
    let read = with(tool("ticket_read", "method ticket limit"), "method", json!({"enum": ["get", "get_comments"]}));
    let read = with(read, "limit", json!({"type": "integer", "maximum": 20}));
    assert_eq!(
        candidates("", &[write, read])[0]["args"],
        json!({"method": {"constant": "get_comments"}, "ticket": {"argument": "ticket"}, "limit": {"constant": 20}})
    );
}

#[test]
fn a_name_is_not_given_for_an_id_nor_a_list_for_a_text() {
    let by_name = [tool("send_message", "channel_name"), tool("list_messages", "channel_id")];
    let typed = |name, kind| with(tool(name, "channel"), "channel", json!({"type": kind}));
    for tools in [by_name, [typed("send_message", "array"), typed("list_messages", "string")]] {
        assert_eq!(candidates("", &tools), json!([]));
    }
}

#[test]
fn a_candidate_is_a_read_under_the_policy_whatever_its_arguments() {
    let tools = [tool("create_order", ""), tool("list_orders", ""), tool("orders", "")];
    assert_eq!(names("", &tools), ["list_orders"]);
    assert_eq!(names("allow.name_rules = false\n[[tool]]\nname = 'orders'\neffect = 'read'", &tools), ["orders"]);
    assert_eq!(candidates("[[tool]]\nname = 'list_orders'\nwhen = 'has(args.mark)'", &tools), json!([]));
}

#[test]
fn among_many_reads_the_one_with_the_rarest_word_is_found() {
    let others = (0..500).map(|number| tool(&format!("list_project_thing{number}"), "project"));
    let tools: Vec<_> = [tool("create_project_thing499", "project")].into_iter().chain(others).collect();
    let found = names("", &tools);
    assert_eq!((found.len(), &found[0]), (3, &json!("list_project_thing499")));
}

#[test]
fn a_malformed_definition_is_passed_over() {
    let odd = json!({"name": "get_orders", "description": 7, "inputSchema": {"properties": [], "required": ["x", 1]}});
    assert_eq!(names("", &[tool("create_order", "x"), json!(null), odd, tool("list_orders", "")]), ["list_orders"]);
}
