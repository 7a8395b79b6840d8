use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::desk::{BINARY, Desk, Ran, feed};

const THEIRS: &str = r#"{
    "zebra": 12345678901234567890123.10,
    "hooks": {
        "PreToolUse": [
            { "matcher": "Bash", "hooks": [{ "type": "command", "command": "audit \u00e9" }] }
        ],
        "Stop": []
    },
    "apple": {"b": 1, "a": "é"}
}
"#;

fn install(desk: &Desk, more: &[&str]) -> Ran {
    desk.run(&[&["hook", "install", "--settings", "s.json"], more].concat())
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap()
}

/// Whether `new` is `old` with something inserted and nothing else changed.
fn only_adds_to(old: &str, new: &str) -> bool {
    let mut rest = new.chars();
    old.chars().all(|kept| rest.any(|character| character == kept))
}

#[test]
fn by_default_it_covers_mcp_tools_in_the_users_settings() {
    let desk = Desk::new();
    desk.run(&["hook", "install"]).exits(0).prints("installed the hook in");
    let command = parse(&desk.read(".claude/settings.json"))["hooks"]["Stop"][0]["hooks"][0]["command"].clone();
    assert!(command.as_str().unwrap().contains(BINARY));
    let hooks = json!([{"type": "command", "command": command}]);
    let blocking = json!([{"type": "command", "command": command, "onFailure": "block"}]);
    let expected = json!({"hooks": {
        "PreToolUse": [{"matcher": "mcp__.*", "hooks": blocking}],
        "PostToolUse": [{"matcher": "mcp__.*", "hooks": hooks}],
        "PostToolUseFailure": [{"matcher": "mcp__.*", "hooks": hooks}],
        "Stop": [{"hooks": hooks}],
    }});
    assert_eq!(parse(&desk.read(".claude/settings.json")), expected);

    feed(desk.command("onceguard").args(["hook", "install"]).env("CLAUDE_CONFIG_DIR", "elsewhere"), "").exits(0);
    assert_eq!(parse(&desk.read("elsewhere/settings.json")), expected);
}

#[test]
fn it_only_inserts_however_the_file_was_saved_and_does_so_once() {
    let desk = Desk::new();
    let windows = format!("\u{feff}{}", THEIRS.replace('\n', "\r\n"));
    let repeated = THEIRS.replacen('{', r#"{"hooks": {"Stop": 1},"#, 1);
    for theirs in [THEIRS.to_owned(), windows, THEIRS.replace("    ", "\t"), THEIRS.replace('\n', ""), repeated] {
        desk.write("s.json", &theirs);
        install(&desk, &[]).exits(0);
        let ours = desk.read("s.json");
        // What was on one line is spread over several, which takes the place of the spaces between its members.
        let kept = if theirs.contains('\n') { theirs.clone() } else { theirs.replace("  ", "") };
        assert!(only_adds_to(&kept, &ours), "{ours}");
        assert_eq!(ours.starts_with('\u{feff}'), theirs.starts_with('\u{feff}'));
        assert_eq!(ours.matches("\r\n").count(), if theirs.contains('\r') { ours.matches('\n').count() } else { 0 });
        let hooks = &parse(&ours)["hooks"];
        assert_eq!(hooks["PreToolUse"][0], parse(THEIRS)["hooks"]["PreToolUse"][0]);
        assert_eq!(hooks["PreToolUse"][1]["matcher"], "mcp__.*");
        assert_eq!(hooks["Stop"].as_array().unwrap().len(), 1);
        install(&desk, &[]).exits(0).prints("already");
        assert_eq!(desk.read("s.json"), ours);
    }
}

#[test]
fn a_second_install_updates_the_first_and_leaves_its_neighbours_alone() {
    let desk = Desk::new();
    let old = json!({"type": "command", "command": "/old/onceguard hook", "timeout": 90});
    let neighbour = json!({"type": "command", "command": "audit"});
    let hooks = json!({
        "PreToolUse": [{"matcher": "mcp__.*", "hooks": [old]}],
        "PostToolUse": [{"matcher": "mcp__.*", "hooks": [neighbour, old]}],
    });
    desk.write("s.json", json!({"hooks": hooks}).to_string());
    install(&desk, &["--matcher", "mcp__pay__.*", "--max-depth", "9"]).exits(0);
    let text = desk.read("s.json");
    assert_eq!(
        (text.matches("/old/").count(), text.matches(" hook --repeat auto --max-depth 9").count()),
        (0, 4),
        "{text}"
    );
    let hooks = &parse(&text)["hooks"];
    assert_eq!(hooks["PreToolUse"][0]["matcher"], "mcp__pay__.*");
    assert_eq!(hooks["PreToolUse"][0]["hooks"][0]["timeout"], 90);
    assert_eq!(hooks["PreToolUse"][0]["hooks"][0]["onFailure"], "block");
    assert_eq!(hooks["PostToolUse"][0], json!({"matcher": "mcp__.*", "hooks": [neighbour]}));
    assert_eq!(hooks["PostToolUse"][1]["matcher"], "mcp__pay__.*");
}

#[test]
fn the_shell_pack_adds_bash_to_a_matcher_that_lacks_it() {
    let desk = Desk::new();
    for (given, installed) in [("mcp__.*", "mcp__.*|Bash"), ("Bash|Edit", "Bash|Edit"), ("*", "*")] {
        install(&desk, &["--shell", "--matcher", given]).exits(0);
        let entry = &parse(&desk.read("s.json"))["hooks"]["PreToolUse"][0];
        assert_eq!(entry["matcher"], installed);
        assert!(entry["hooks"][0]["command"].as_str().unwrap().contains(" --shell"));
    }
}

#[test]
fn a_link_and_a_mode_are_kept() {
    let desk = Desk::new();
    desk.write("dotfiles/claude.json", "");
    fs::set_permissions(desk.path("dotfiles/claude.json"), Permissions::from_mode(0o640)).unwrap();
    symlink("dotfiles/claude.json", desk.path("s.json")).unwrap();
    install(&desk, &[]).exits(0);
    assert!(desk.path("s.json").is_symlink());
    assert!(desk.read("dotfiles/claude.json").contains("PreToolUse"));
    assert_eq!(desk.path("s.json").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(desk.path("dotfiles").read_dir().unwrap().count(), 1);
}

#[test]
fn a_file_that_it_does_not_understand_is_left_as_it_was() {
    let desk = Desk::new();
    let cases: [(&[u8], &str); 6] = [
        (b"{\n  \"a\": 1,\n}", "line 3"),
        (b"// mine\n{}", "not JSON"),
        (b"[]", "not a JSON object"),
        (br#"{"hooks": []}"#, "`hooks` is not an object"),
        (br#"{"hooks": {"Stop": {}}}"#, "`hooks.Stop` is not a list"),
        (b"\xff\xfe{\0}\0", "not UTF-8"),
    ];
    for (content, why) in cases {
        desk.write("s.json", content);
        install(&desk, &[]).exits(3).complains(why, "left as it was");
        assert_eq!(fs::read(desk.path("s.json")).unwrap(), content);
    }
}

#[test]
fn a_policy_that_would_block_every_call_is_not_installed() {
    let desk = Desk::new();
    desk.write("p.toml", "version = 1\nnonsense = true\n");
    assert!(install(&desk, &["--policy", "p.toml"]).exits(3).err.contains("p.toml:2:1"));
    assert!(!desk.path("s.json").exists());
}

#[test]
fn the_installed_command_runs_from_any_folder_whatever_its_paths_hold() {
    let desk = Desk::new();
    let policy = "it's \"$mine\" `p`.toml";
    desk.write(policy, "version = 1\n[[rule]]\nname = \"never\"\nwhen = \"true\"\nthen = \"deny\"\n");
    install(&desk, &["--policy", policy, "--ledger", "my ledgers/a;b.db"]).exits(0);
    let settings = parse(&desk.read("s.json"));
    let command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    let event = json!({
        "hook_event_name": "PreToolUse", "session_id": "s", "tool_use_id": "t", "tool_name": "mcp__a__send", "tool_input": {},
    });
    desk.shell(&format!("cd / && PATH= {command}"), &event.to_string()).exits(0).prints(r#""deny""#);
    assert!(desk.path("my ledgers/a;b.db").exists());
}

#[test]
fn a_hook_in_shadow_does_not_block_when_it_fails() {
    let first = r#"{"hooks": {"PreToolUse": [{"hooks": [{"onFailure": "block", "command": "onceguard hook"}]}]}}"#;
    for before in [first, "{}"] {
        let desk = Desk::new();
        desk.write("s.json", before);
        for flags in [&[][..], &["--shadow"], &[]] {
            install(&desk, flags).exits(0);
            let hook = parse(&desk.read("s.json"))["hooks"]["PreToolUse"][0]["hooks"][0].take();
            assert_eq!(hook["command"].as_str().unwrap().contains(" --shadow"), !flags.is_empty(), "{hook}");
            assert_eq!(hook["onFailure"] == "block", flags.is_empty(), "{hook}");
        }
    }
}

#[test]
fn repeat_auto_is_installed_and_a_guard_that_is_too_old_for_it_still_runs() {
    let desk = Desk::new();
    let sealed = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/contract/fixtures/0.1.0/sealed.wasm");
    assert_eq!(install(&desk, &[]).exits(0).prints(" hook --repeat auto").err, "");
    install(&desk, &["--repeat", "off"]).exits(0).prints(" hook --skip-proxied\n");
    let warning = "warning: going on without `--repeat auto`";
    assert!(install(&desk, &["--guard", sealed]).exits(0).err.contains(warning));
    let settings = parse(&desk.read("s.json"));
    let command = settings["hooks"]["Stop"][0]["hooks"][0]["command"].as_str().unwrap();
    let event = json!({"hook_event_name": "Stop", "session_id": "s"});
    assert!(desk.shell(command, &event.to_string()).exits(0).err.contains(warning));
}
