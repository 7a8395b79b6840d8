//! The hook beside the proxies that `install` adds, and under other programs that run Claude Code's hooks.

use serde_json::{Value, json};

use crate::clients::{CLAUDE, CURSOR};
use crate::desk::{BINARY, Desk, Ran};

const DENY_ALL: &str = "version = 1\n[[rule]]\nname = \"never\"\nwhen = \"true\"\nthen = \"deny\"\n";

fn fire(desk: &Desk, event: &Value) -> Ran {
    let settings = desk.parsed(".claude/settings.json");
    desk.shell(settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap(), &event.to_string())
}

/// The hook's policy denies every write, so it says nothing only of a call that it leaves alone.
fn judges(desk: &Desk, server: &str, folder: &str) -> bool {
    let event = json!({
        "hook_event_name": "PreToolUse", "session_id": "s", "cwd": desk.path(folder), "tool_input": {},
        "tool_use_id": format!("t{}", fastrand::u64(..)), "tool_name": format!("mcp__{server}__send"),
    });
    fire(desk, &event).exits(0).out.contains("deny")
}

#[test]
fn a_hook_that_comes_after_install_judges_only_what_no_proxy_guards() {
    let desk = Desk::new();
    desk.write("shop/p.toml", DENY_ALL);
    desk.list_servers(CLAUDE, json!({"my.pay": {"command": "pay"}, "mail": {"url": "https://mail.example/mcp"}}));
    desk.list_servers("shop/.mcp.json", json!({"db": {"command": "db"}}));
    desk.list_servers("other/.mcp.json", json!({"db": {"command": "db"}, "my.pay": {"command": "pay"}}));
    desk.install(&[]).exits(0);
    desk.run_in_project(&["hook", "install"]).exits(0).prints("skips:    db, my_pay,");
    // A hook with a policy gives way to no proxy, until its user says so.
    desk.run_in_project(&["hook", "install", "--policy", "p.toml"]).exits(0).prints("twice:    db, my_pay,");
    assert!(judges(&desk, "db", "shop"));
    desk.run_in_project(&["doctor", "--no-start"]).exits(1).prints("add `--skip-proxied`");
    desk.write(".claude/settings.json", desk.read(".claude/settings.json").replace(" hook ", " hook --skip-proxied "));
    assert_eq!(["my_pay", "db", "mail"].map(|server| judges(&desk, server, "shop")), [false, false, true]);
    assert_eq!(["my_pay", "db"].map(|server| judges(&desk, server, "other")), [true, true]);
    desk.run_in_project(&["doctor", "--no-start"]).exits(0).prints("mail: guarded by the hook");

    desk.uninstall();
    assert_eq!(["my_pay", "db"].map(|server| judges(&desk, server, "shop")), [true, true]);
}

#[test]
fn install_leaves_to_the_hook_what_it_guards() {
    let shop = json!({"command": "shop"});
    let wrapped = |flags: &[&str], edit: fn(String) -> String| {
        let desk = Desk::new();
        desk.write("p.toml", DENY_ALL);
        let files = [CLAUDE, "shop/.mcp.json", CURSOR];
        files.iter().for_each(|file| desk.list_servers(file, json!({"a": shop})));
        desk.run(&[&["hook", "install"], flags].concat()).exits(0);
        desk.write(".claude/settings.json", edit(desk.read(".claude/settings.json")));
        desk.install(&[]).exits(0);
        files.map(|file| desk.entry(file, "a")["command"] == BINARY)
    };
    // Other clients read `.mcp.json` too, and the hook gives way to the proxy that they need.
    assert_eq!(wrapped(&[], |same| same), [false, true, true]);
    assert_eq!(wrapped(&[], |new| new.replace(" --skip-proxied", "")), [false, false, true]);
    assert_eq!(wrapped(&["--policy", "p.toml"], |same| same), [false, false, true]);
    assert_eq!(wrapped(&["--matcher", "mcp__b__.*|Bash"], |same| same), [true; 3]);
    assert_eq!(wrapped(&["--shadow"], |same| same), [true; 3]);
}

/// The events have the members that Copilot CLI 1.0.102 sends. It denies a call if the hook exits with 2.
#[test]
fn under_copilot_cli_the_hook_says_and_stores_nothing() {
    let desk = Desk::new();
    desk.run(&["hook", "install", "--shell"]).exits(0);
    let mut event = json!({
        "session_id": "s", "timestamp": "2026-12-31T08:56:19.548Z", "cwd": "/", "tool_name": "Bash",
        "tool_input": {"command": "gh issue create"},
    });
    for name in ["Stop", "PostToolUse", "PostToolUseFailure", "PreToolUse"] {
        event["hook_event_name"] = name.into();
        let ran = fire(&desk, &event).exits(0);
        assert_eq!(ran.out + &ran.err, "");
    }
    desk.run(&["list"]).exits(3).complains("no ledger", "--ledger");
    // From Claude Code, a call with no id is still blocked.
    event.as_object_mut().unwrap().remove("timestamp");
    fire(&desk, &event).exits(2);
}
