use serde_json::{Value, json};

use crate::clients::{CLAUDE, CURSOR, server_name};
use crate::desk::{BINARY, Desk};

fn proxy(words: &[&str]) -> Value {
    json!({"command": BINARY, "args": ([&["proxy"], words].concat())})
}

#[test]
fn it_says_what_policy_explain_says_and_neither_calls_a_tool_nor_makes_a_file() {
    let desk = Desk::new();
    let policy = "version = 1\n[[tool]]\nname = \"create_charge\"\nkey = { arg = \"key\" }\n";
    desk.write("shop/p.toml", policy);
    let mut pay = desk.billing();
    // It starts only with the variables that the client would give it.
    pay["command"] = "sh".into();
    pay["args"] = json!(["-c", "tee asked | $PYTHON $SCRIPT"]);
    (pay["env"], pay["envFile"]) = (json!({"PYTHON": "${env:UNSET:-python3}"}), json!("${userHome}/.env"));
    desk.write(".env", "# Mine.\nSCRIPT=\"server.py\"\r\n");
    desk.list_servers(CURSOR, json!({"pay": pay, "mail": {"type": "sse", "url": "https://mail.example/sse"}}));
    desk.install(&["--policy", "p.toml"]).exits(0);
    let files = || desk.shell("find . -type f ! -name asked | sort | xargs cksum", "").out;
    let before = files();

    let lines = desk.run(&["doctor", "--json"]).exits(0).json_lines();
    let [mail, pay] = lines.as_slice() else { panic!("{lines:?}") };
    assert_eq!((&mail["guard"], &pay["guard"]), (&json!("none"), &json!("proxy")));
    assert_eq!(pay["server"], server_name(&desk.entry(CURSOR, "pay")));
    let explain = "cd billing && onceguard policy explain --json --policy ../shop/p.toml -- python3 server.py";
    let expected = desk.shell(explain, "").exits(0).json_lines()[0]["after_timeout"].take();
    assert_eq!(pay["tools"][0], json!({"name": "create_charge", "class": "write", "after_timeout": expected}));

    let text = desk.run(&["doctor"]).exits(0).prints(expected.as_str().unwrap()).prints("old SSE");
    assert!(!text.prints("1 of 2 servers guarded; 0 problems").out.contains("list_charges"));
    assert!(desk.read("billing/asked").contains("tools/list") && !desk.read("billing/asked").contains("tools/call"));
    assert_eq!(files(), before);
}

#[test]
fn a_hooks_server_is_explained_as_the_hook_would_treat_it() {
    let desk = Desk::new();
    desk.list_servers(CLAUDE, json!({"pay": desk.billing()}));
    desk.list_servers(CURSOR, json!({"pay": desk.billing()}));
    // Only a proxy is given this hint.
    desk.write("billing/tools.json", json!([{"name": "tally", "annotations": {"readOnlyHint": true}}]).to_string());
    desk.run_in_project(&["hook", "install"]).exits(0);
    desk.install(&[]).exits(0);
    let lines = desk.run(&["doctor", "--json"]).exits(0).json_lines();
    assert_eq!((&lines[0]["guard"], &lines[1]["guard"]), (&json!("hook"), &json!("proxy")));
    assert_eq!([0, 1].map(|line| lines[line]["tools"][0]["class"] == "read"), [false, true]);
}

#[test]
fn it_runs_nothing_of_a_project_until_that_is_trusted_and_no_disabled_server() {
    let desk = Desk::new();
    let touch = |file| proxy(&["--", "touch", file]);
    let mut disabled = touch("disabled");
    disabled["disabled"] = true.into();
    desk.list_servers(CURSOR, json!({"a": disabled, "b": touch("mine"), "c": touch("${input:name}")}));
    desk.list_servers("shop/.mcp.json", json!({"a": touch("theirs")}));
    let started = || desk.shell("find . -type f -empty | sort", "").out;
    desk.run_in_project(&["doctor", "--no-start", "--trust-project"]).exits(0);
    assert_eq!(started(), "");
    desk.run_in_project(&["doctor"]).prints("`--trust-project`").prints("`${input:name}` has no value");
    desk.run_in_project(&["doctor", "--config", ".mcp.json"]).exits(0);
    assert_eq!(started(), "./mine\n");
    desk.run_in_project(&["doctor", "--trust-project"]);
    assert_eq!(started(), "./mine\n./shop/mine\n./shop/theirs\n");
}

#[test]
fn each_fault_is_named_with_its_remedy() {
    let desk = Desk::new();
    desk.write("p.toml", "version = 1\nnonsense = true\n");
    desk.write("notes.db", "These are my notes, and they are no database at all.");
    desk.write("open/file", "");
    let servers = json!({
        "policy": proxy(&["--policy", "p.toml", "--", "true"]),
        "ledger": proxy(&["--ledger", "notes.db", "--", "missing"]),
        "folder": proxy(&["--ledger", "open/file/a.db", "--", "missing"]),
        "flags": proxy(&["--polcy", "p.toml", "--", "true"]),
        "silent": proxy(&["--", "sh", "-c", "echo hunter2 >&2; exec sleep 600"]),
        "twice": proxy(&["--", "onceguard", "proxy", "--", "missing"]),
    });
    desk.list_servers(CLAUDE, servers);
    desk.write(CURSOR, "{\n,}");
    let old_hook = json!({"hooks": {"PreToolUse": [{"hooks": [{"command": "/gone/onceguard hook"}]}]}});
    desk.write(".claude/settings.json", old_hook.to_string());
    desk.run_in_project(&["hook", "install", "--settings", ".claude/settings.local.json"]).exits(0);

    let ran = desk.run_in_project(&["doctor", "--json", "--timeout", "1s"]).exits(1);
    assert!(!ran.out.contains("hunter2") && ran.err.is_empty(), "{ran:#?}");
    let lines = ran.json_lines();
    for (message, help) in [
        ("p.toml:2", "policy check"),
        ("notes.db", "backup"),
        ("open/file/a.db", "ledger"),
        ("`--polcy`", "mend its entry"),
        ("within 1s", "--timeout"),
        ("cannot start the server `missing`", "by hand"),
        ("two proxies", "remove one"),
        ("the proxy and the hook", "hook install"),
        ("has one too", "delete"),
        ("`/gone/onceguard` is missing", "hook install"),
        ("line 2", "mend it"),
    ] {
        let has = |line: &Value, key: &str, part: &str| {
            line[key].as_str().is_some_and(|text| text.replace('\'', "`").contains(part))
        };
        assert!(lines.iter().any(|it| has(it, "message", message) && has(it, "help", help)), "{message}\n{}", ran.out);
    }
}

#[test]
fn a_cache_that_others_can_write_to_is_a_fault() {
    let desk = Desk::new();
    desk.run(&["doctor"]).exits(0).prints("0 of 0 servers guarded; 0 problems");
    // With its policy missing, the guard is not compiled all over again.
    desk.list_servers(CURSOR, json!({"a": proxy(&["--policy", "missing.toml", "--", "true"])}));
    let line = "mkdir -m 777 open && ONCEGUARD_CACHE=$HOME/open onceguard doctor";
    desk.shell(line, "").exits(1).prints("open` is not used: others can write to it").prints("ONCEGUARD_CACHE");
}

#[test]
fn a_server_with_an_account_and_a_credential_is_asked_for_its_tools() {
    let (desk, silent) = (Desk::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/mcp", silent.local_addr().unwrap());
    let mut shop = proxy(&["--url", &url, "--account", "work", "--header-env", "Authorization=TOKEN"]);
    shop["env"] = json!({"TOKEN": "Bearer abc"});
    desk.list_servers(CURSOR, json!({"shop": shop}));
    desk.run(&["doctor", "--timeout", "1s"]).exits(1).prints("did not list its tools within 1s");
}
