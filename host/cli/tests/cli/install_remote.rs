//! `install` itself sends nothing to a URL. Only the server that the first test starts is ever reached.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::clients::{CLAUDE, CODEX, CURSOR, Session, args_of};
use crate::desk::{BINARY, Desk};

const URL: &str = "https://shop.example/mcp";

#[test]
fn a_remote_server_gets_its_header_and_one_charge_and_no_command_line_has_the_token() {
    let desk = Desk::new();
    desk.write("billing/server.py", include_str!("remote_server.py"));
    let mut command = desk.command("python3");
    command.arg("server.py").current_dir(desk.path("billing")).stderr(Stdio::null());
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let port = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let url = format!("http://127.0.0.1:{port}/mcp");
    desk.list_servers(
        CLAUDE,
        json!({"pay": {"type": "http", "url": url, "headers": {"Authorization": "Bearer hunter2"}}}),
    );

    desk.install(&[]).exits(0).prints("`proxy --listen` already").prints("nothing to change");
    assert!(!desk.install(&["--remote", "pay"]).exits(0).out.contains("hunter2"));
    let entry = desk.entry(CLAUDE, "pay");
    assert!(entry["type"] == "stdio" && !entry["args"].to_string().contains("hunter2"), "{entry}");
    desk.run(&["doctor"]).exits(0).prints("create_charge");
    let mut session = Session::start(&desk, &entry);
    session.charge("ann");
    session.charge("ann");
    assert_eq!(desk.charges(), 1);
    drop(session);
    server.wait().unwrap();
}

#[test]
fn each_clients_remote_entry_comes_back_even_with_no_stored_copy() {
    let desk = Desk::new();
    let headers = json!({"Authorization": "Bearer ${TOKEN}", "X-Team": "a"});
    let entries = [
        (CLAUDE, json!({"type": "http", "url": URL, "headers": headers})),
        (CURSOR, json!({"url": URL, "headers": headers})),
        (".gemini/settings.json", json!({"httpUrl": URL, "headers": headers, "timeout": 5})),
        (".codeium/windsurf/mcp_config.json", json!({"serverUrl": URL, "headers": headers})),
        (".copilot/mcp-config.json", json!({"type": "http", "url": URL, "headers": headers, "tools": ["*"]})),
    ];
    entries.iter().for_each(|(file, entry)| desk.list_servers(file, json!({"a": entry})));
    let tables = "env_http_headers = { Authorization = 'AUTH' }\n[mcp_servers.a.http_headers]\nX-Team = 'a'\n";
    desk.write(CODEX, format!("[mcp_servers.a]\nurl = '{URL}'\n{tables}"));
    let codex = desk.entry(CODEX, "a");

    desk.install(&[]).exits(0).prints("changed 6 files");
    for (file, _) in &entries {
        let entry = desk.entry(file, "a");
        assert_eq!(entry["env"], json!({"ONCEGUARD_HEADER_1": "Bearer ${TOKEN}", "ONCEGUARD_HEADER_2": "a"}));
        assert!(args_of(&entry).join(" ").contains(&format!("{URL} --header-env Authorization=ONCEGUARD_HEADER_1")));
    }
    let mut wrapped = desk.entry(CODEX, "a");
    assert!(args_of(&wrapped).ends_with(&["--header-env", "Authorization=AUTH"]));
    wrapped["args"].take();
    assert_eq!(
        wrapped,
        json!({"command": BINARY, "args": null, "env": {"ONCEGUARD_HEADER_1": "a"}, "env_vars": ["AUTH"]})
    );

    desk.shell("ONCEGUARD_STATE=lost onceguard uninstall --yes", "").exits(0);
    entries.iter().for_each(|(file, entry)| assert_eq!(desk.entry(file, "a"), *entry));
    assert_eq!(desk.entry(CODEX, "a"), codex);
}

#[test]
fn the_comments_of_a_remote_entry_survive_both_ways() {
    let json = r#"{"mcpServers": {"a": {
        // one
        "url": "https://shop.example/mcp", // two
        "headers": {
            "Authorization": "k" // three
        }
    }}}"#;
    let toml =
        format!("[mcp_servers.a]\n# one\nurl = '{URL}' # two\nhttp_headers = {{ Authorization = 'k' }} # three\n");
    for (file, text) in [(CURSOR, json), (CODEX, &toml)] {
        let desk = Desk::new();
        desk.write(file, text);
        let (before, has_all) =
            (desk.entry(file, "a"), || [" one", " two", " three"].map(|it| desk.read(file).contains(it)));
        desk.install(&[]).exits(0).prints("changed 1");
        assert_eq!(has_all(), [true; 3]);
        desk.write(file, desk.read(file) + "\n");
        desk.uninstall();
        assert_eq!((has_all(), desk.entry(file, "a")), ([true; 3], before));
    }
}

#[test]
fn one_that_a_proxy_might_not_reach_is_left_alone_with_what_to_do() {
    let desk = Desk::new();
    let key = json!({"X-Api-Key": "k"});
    for (entry, why, can_be_named) in [
        (json!({"type": "http", "url": URL}), "onceguard login --url", true),
        (json!({"url": "https://shop.example/v1", "headers": key}), "may use the old SSE", true),
        (json!({"type": "sse", "url": URL, "headers": key}), "old SSE", false),
        (json!({"url": "https://shop.example/sse", "headers": key}), "old SSE", false),
        (json!({"url": URL, "auth": {"CLIENT_ID": "c"}}), "keeps the tokens", false),
        (json!({"url": URL, "headersHelper": "get-token"}), "keeps the tokens", false),
        (json!({"url": URL, "bearer_token_env_var": "TOKEN"}), "env_http_headers", false),
        (json!({"url": format!("{URL}?api_key=hunter2")}), "may hold a secret", false),
        (json!({"url": "${SHOP_URL}"}), "may hold a secret", false),
        (json!({"url": URL, "headers": {"Accept": "text/plain"}}), "set by the transport", false),
        (json!({"url": "unix:///tmp/shop.sock"}), "cannot use its URL", false),
    ] {
        desk.list_servers(CURSOR, json!({"a": entry}));
        assert!(!desk.install(&[]).exits(0).prints(why).prints("nothing to change").out.contains("hunter2"));
        desk.install(&["--remote", "a"]).exits(0).prints(if can_be_named { "changed 1" } else { why });
    }
    desk.install(&["--remote", "typo"]).exits(2).complains("no server is named `typo`", "--remote");
    desk.list_servers(CURSOR, json!({"work": {"url": URL}, "home": {"url": URL}}));
    desk.install(&["--remote", "work"]).exits(0).prints("share one sign-in").prints("nothing to change");
}
