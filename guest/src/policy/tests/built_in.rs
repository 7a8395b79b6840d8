//! What holds with no policy.

use super::*;
use crate::expr::Vars;
use crate::policy::reader::Origin;

#[test]
fn the_default_files_check_cleanly() {
    let mut report = Report::default();
    for file in [defaults::READS, defaults::ADDS, defaults::CANDIDATES, defaults::SECRETS, defaults::OUTCOMES] {
        file.read(Origin::User, &mut report);
    }
    assert_eq!(report.into_sorted(), []);
}

#[test]
fn a_name_is_a_read_only_beyond_doubt() {
    let policy = load(&[]);
    let reads = "get_user getUser GetObject get-user list_commits list-emails read_query search_issues describe_table issue_read \
        API-get-block-children API-retrieve-a-comment slack_get_channel_history acme_get_order jira_search conversations_history \
        mcp__github__list_issues users.list git_status git_diff_staged get_post getHTTPStatus whoami batchGetItem";
    for tool in reads.split(' ') {
        let contract = call(tool).under(&policy);
        assert_eq!((contract.class, contract.source.as_str()), (Class::Read, "name"), "{tool}");
    }
    let writes = "get_or_create getOrCreateUser find-or-create search_and_replace search_replace findAndModify check_out checkout query \
        execute query_database execute_sql fetch mark_read mark_as_read shopping_list_add shuffle_list list_append API-post-page \
        API-post-search status_update budget forget getaway listen readme_publish get_next_job get_lock chat.postMessage delete.list \
        post_find log_event send_email ｇet_user ";
    for tool in writes.split(' ') {
        let contract = call(tool).under(&policy);
        assert_eq!(
            (contract.class, contract.declared, contract.source.as_str()),
            (Class::Write, false, "default"),
            "{tool}"
        );
    }
}

#[test]
fn hints_come_before_names() {
    let class = |tool, read_only, idempotent| Call { read_only, idempotent, ..call(tool) }.under(&load(&[])).class;
    assert_eq!(class("query", Some(true), None), Class::Read);
    assert_eq!(class("get_ticket", Some(false), None), Class::Write);
    assert_eq!(class("write_file", Some(false), Some(true)), Class::Idempotent);
}

#[test]
fn secrets_are_known_by_name() {
    let policy = load(&[]);
    for name in
        "password dbPassword api_key X-API-Key token bot_token accessToken client_secret Authorization cvv".split(' ')
    {
        assert!(policy.is_secret(name), "{name}");
    }
    for name in "max_tokens page_token nextPageToken idempotency_key author key passenger shipping ".split(' ') {
        assert!(!policy.is_secret(name), "{name}");
    }
}

fn verdict(policy: &Policy, text: &str, raised: Json) -> Option<(Verdict, bool)> {
    let result = json!({"error": true, "unechoed": text, "type": raised["type"], "code": raised["code"], "status": raised["status"]});
    let vars = Vars::default().json("result", &result);
    policy.default_outcomes().iter().find(|rule| rule.when.test(&vars).unwrap()).map(|rule| (rule.is, rule.silent))
}

fn assert_verdicts(texts: &[&str], expected: Option<(Verdict, bool)>) {
    let policy = load(&[]);
    let wrong: Vec<_> = texts.iter().filter(|text| verdict(&policy, text, Json::Null) != expected).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn silence_is_unknown() {
    let traceback = format!("Traceback:\n{}httpx.ReadTimeout", "  File \"x.py\", in f\n".repeat(2000));
    assert_verdicts(
        &[
            "MCP error -32001: Request timed out",
            "Tool 'send' timed out after 5 seconds.",
            "Timeout 30000ms exceeded.",
            r#"{"error":"timeout"}"#,
            "timeout of 5000ms exceeded",
            "TimeoutError",
            "dial tcp 10.0.0.1:443: i/o timeout",
            "failed to create issue: context deadline exceeded",
            "failed to create issue: Post \"https://api.example/issues\": EOF",
            "context canceled",
            "Request was cancelled",
            "The operation was aborted",
            "MCP error -32000: Connection closed",
            "connect: connection refused",
            "read ECONNRESET",
            "socket hang up",
            "TypeError: fetch failed",
            "All connection attempts failed",
            "Server disconnected without sending a response.",
            "[Errno 32] Broken pipe",
            r#"Email failed to send: {"name":"application_error","statusCode":null,"message":"Unable to fetch data. The request could not be resolved."}"#,
            &traceback,
        ],
        Some((Verdict::Unknown, true)),
    );
}

#[test]
fn a_failure_of_the_service_is_unknown_and_not_silent() {
    assert_verdicts(
        &[
            "502 Bad Gateway",
            "504 Gateway Timeout",
            "HTTP 500",
            "HTTP/1.1 503",
            "500: oops",
            "Request failed with status code 503",
            "failed to create issue: POST https://api.example/issues: 502  []",
            "[POST http://127.0.0.1:3000/issues] 500: {}",
            r#"Email failed to send: {"statusCode":500,"name":"x"}"#,
            "upstream answered 502 to the charge",
            "Server Error",
            "internal_error",
            "fatal_error",
            "ratelimited",
            "429 Too Many Requests",
            "failed to request reviewers: GitHub API rate limit exceeded. Retry after 3s.",
            "GitHub secondary rate limit exceeded",
            "An error occurred while running the tool. Please try again.",
            "Service temporarily unavailable",
        ],
        Some((Verdict::Unknown, false)),
    );
}

#[test]
fn a_plain_error_fits_no_rule() {
    assert_verdicts(
        &[
            "syntax error at line 502",
            "Error: line 502: unexpected token",
            "main.c:502: error: expected ';'",
            "no such table: timeout_log",
            "no such column: timeout",
            "unexpected keyword argument 'timeout'",
            "timeout must be positive",
            "1 validation error\ntimeout\n  Input should be a valid integer",
            "ENOENT: no such file or directory, open '/src/timeout.ts'",
            "value too long for type varchar(500)",
            "500 characters at most",
            "issue #503 not found",
            "order 42 is already cancelled",
            "SyntaxError: unexpected EOF while parsing",
            "unknown connection name",
            "HTTP 404",
            "card_declined",
            "MCP error -32601: Method not found",
            "",
        ],
        None,
    );
}

#[test]
fn only_the_protocol_proves_that_nothing_ran() {
    let policy = load(&[]);
    let (silent, answered) = (Some((Verdict::Unknown, true)), Some((Verdict::Unknown, false)));
    for (raised, expected) in [
        (json!({"type": "jsonrpc", "code": -32601}), Some((Verdict::NotApplied, false))),
        (json!({"type": "jsonrpc", "code": -32700}), Some((Verdict::NotApplied, false))),
        (json!({"type": "jsonrpc", "code": -32602}), None),
        (json!({"type": "McpError", "code": -32601}), None),
        (json!({"type": "jsonrpc", "code": -32001}), silent),
        (json!({"type": "Error", "code": "CONNECTION_CLOSED"}), silent),
        (json!({"type": "Error", "code": "ECONNRESET"}), silent),
        (json!({"type": "CancelledError"}), silent),
        (json!({"type": "ReadTimeout"}), silent),
        (json!({"type": "HTTPError", "status": 503}), answered),
        (json!({"type": "HTTPError", "status": 402}), None),
        (json!({"type": "ValueError"}), None),
    ] {
        assert_eq!(verdict(&policy, "no", raised.clone()), expected, "{raised}");
    }
}
