use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::clients::{CLAUDE, CODEX, CURSOR, Session, args_of, server_name};
use crate::desk::{BINARY, Desk, feed};

const APPS: &str = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };

const JSONC: &str = r#"// My servers.
{
    "zebra": 12345678901234567890123.10,
    "mcpServers": {
        "db": {
            "command": "uvx", // the launcher
            "args": [ // in order
                "mcp-server-sqlite", /* pinned soon */
                "${workspaceFolder}/caf\u00e9.db",
            ],
            "env": {"MODE": "${env:MODE}"},
            "envFile": ".env",
        },
        "short": {"command": "npx", "args": ["-y", "shop"], "disabled": true},
    },
}
"#;

const TOML: &str = r#"# My servers.
model = "o9"
note = """
two
lines"""

[mcp_servers.db]
command = "uvx" # the launcher
args = [
  'mcp-server-sqlite', # pinned soon
  "${workspaceFolder}/café.db",
]

[mcp_servers.db.env]
MODE = "a"

[mcp_servers]
short = { command = "npx", args = ["-y", "shop"], enabled = false }
"#;

fn shop() -> Value {
    json!({"command": "npx", "args": ["-y", "shop"]})
}

#[test]
fn a_retry_charges_twice_before_install_and_once_after_it_even_from_another_client() {
    let desk = Desk::new();
    desk.list_servers(CURSOR, json!({"pay": desk.billing()}));
    desk.list_servers(".gemini/settings.json", json!({"billing": desk.billing()}));
    let twice = |file, name, customer| {
        let mut session = Session::start(&desk, &desk.entry(file, name));
        session.charge(customer);
        session.charge(customer)
    };
    twice(CURSOR, "pay", "unlucky");
    assert_eq!(desk.charges(), 2);

    desk.install(&[]).exits(0).prints("changed 2 files");
    assert_eq!(twice(CURSOR, "pay", "unlucky")["isError"], true);
    twice(".gemini/settings.json", "billing", "unlucky");
    assert_eq!(desk.charges(), 3);
    // `--repeat auto` holds the repeat of a charge that was answered.
    twice(CURSOR, "pay", "ann");
    assert_eq!(desk.charges(), 4);

    desk.uninstall();
    twice(CURSOR, "pay", "unlucky");
    assert_eq!(desk.charges(), 6);
}

#[test]
fn it_finds_every_client_does_nothing_the_second_time_and_is_undone_to_the_byte() {
    let desk = Desk::new();
    let in_apps = ["Claude/claude_desktop_config.json", "Code/User/mcp.json", "Code/User/profiles/-1a/mcp.json"];
    let in_home = [CLAUDE, CURSOR, CODEX, ".gemini/settings.json", ".codeium/windsurf/mcp_config.json"];
    let in_project = [".mcp.json", CURSOR, ".vscode/mcp.json", CODEX, ".gemini/settings.json", ".github/mcp.json"];
    let mut files = Vec::from(in_apps.map(|file| format!("{APPS}/{file}")));
    files.extend(in_home.into_iter().chain([".copilot/mcp-config.json"]).map(str::to_owned));
    files.extend(in_project.map(|file| format!("shop/{file}")));
    let original = |file: &str| match file {
        _ if file.ends_with(".toml") => "[mcp_servers.a]\ncommand = 'shop'".to_owned(),
        _ if file.to_lowercase().contains("code/") => json!({"servers": {"a": shop()}}).to_string(),
        CLAUDE => json!({"mcpServers": {"a": shop()}, "projects": {"/p": {"mcpServers": {"b": shop()}}}}).to_string(),
        _ => json!({"mcpServers": {"a": {"command": "shop"}}}).to_string(),
    };
    files.iter().for_each(|file| desk.write(file, original(file)));

    desk.install(&[]).exits(0).prints("b (in /p): guard").prints("changed 15 files");
    for file in &files {
        let entry = desk.entry(file, "a");
        assert_eq!(entry["command"], BINARY, "{file}");
        let expected = ["proxy", "--server", &server_name(&entry), "--repeat", "auto", "--installed", "--"];
        assert!(args_of(&entry).starts_with(&expected) && args_of(&entry).ends_with(&["shop"]), "{entry}");
    }
    assert_eq!(desk.parsed(CLAUDE)["projects"]["/p"]["mcpServers"]["b"]["command"], BINARY);
    let installed: Vec<_> = files.iter().map(|file| desk.read(file)).collect();
    desk.run_in_project(&["install"]).exits(0).prints("guarded already").prints("nothing to change");
    assert_eq!(files.iter().map(|file| desk.read(file)).collect::<Vec<_>>(), installed);

    let copies =
        desk.shell("find . -path '*onceguard/installed-v1*' | wc -l; find . -path '*/installed*' -perm /077", "");
    assert_eq!(copies.out.trim(), "16");
    // From another folder, it still knows of the project's files.
    desk.run(&["uninstall", "--yes"]).exits(0);
    files.iter().for_each(|file| assert_eq!(desk.read(file), original(file)));
    assert_eq!(desk.shell("find . -path '*onceguard/installed-v1/*'", "").out, "");
}

#[test]
fn a_client_that_a_variable_has_moved_is_found_and_so_is_the_ledger() {
    let desk = Desk::new();
    let files = ["a/.claude.json", "b/.gemini/settings.json", "c/mcp-config.json"];
    files.iter().for_each(|file| desk.list_servers(file, json!({"a": shop()})));
    desk.write("d/config.toml", TOML);
    let line = "CLAUDE_CONFIG_DIR=a GEMINI_CLI_HOME=b COPILOT_HOME=c CODEX_HOME=d XDG_DATA_HOME=$HOME/data onceguard";
    desk.shell(&format!("{line} install --yes"), "").exits(0).prints("changed 4 files");
    assert!(args_of(&desk.entry("d/config.toml", "db")).join(" ").contains("/onceguard/ledger.db --"));
}

#[test]
fn the_rest_of_a_file_is_kept_however_it_was_saved_and_so_are_later_edits() {
    for (file, plain) in [(CURSOR, JSONC), (CODEX, TOML)] {
        let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
        let mixed = plain.replacen('\n', "\r\n", 3);
        for theirs in [plain.to_owned(), windows, mixed, plain.replace("  ", "\t"), plain.trim_end().to_owned()] {
            let desk = Desk::new();
            desk.write(file, &theirs);
            desk.install(&[]).exits(0).prints("short: guard; it stays disabled");
            let ours = desk.read(file);
            assert!(args_of(&desk.entry(file, "db")).ends_with(&["mcp-server-sqlite", "${workspaceFolder}/café.db"]));
            for line in theirs.split_inclusive('\n').filter(|line| !line.contains("command")) {
                assert!(ours.contains(line), "{line:?} is not in\n{ours}");
            }
            assert!(ours.contains(" the launcher"), "{ours}");
            assert_eq!(ours.matches("\r\n").count() == ours.matches('\n').count(), theirs.starts_with('\u{feff}'));

            let edited = |text: &str| text.replace("My servers", "Mine").replace("server-sqlite", "server-sqlite@2");
            desk.write(file, edited(&ours));
            desk.uninstall();
            assert_eq!(desk.read(file), edited(&theirs));
        }
    }
}

#[test]
fn a_file_that_its_client_has_written_anew_is_unwrapped_in_that_layout() {
    let desk = Desk::new();
    desk.list_servers(CLAUDE, json!({"a": shop(), "b": {"command": "b", "args": []}, "c": {"command": "c"}}));
    let before = desk.read(CLAUDE);
    desk.install(&[]).exits(0);
    desk.list_servers(CLAUDE, desk.parsed(CLAUDE)["mcpServers"].take());
    desk.uninstall();
    assert_eq!(desk.read(CLAUDE), before);
}

#[test]
fn half_an_emoji_and_a_repeated_key_are_read_as_javascript_reads_them() {
    let desk = Desk::new();
    let start = r#"{"history": "cut \ud83d, whole \ud83d\ude00, plain \\ud83d", "mcpServers": {"a": 1}, "#;
    desk.write(CLAUDE, format!(r#"{start}"mcpServers": {{"a": {}}}}}"#, shop()));
    desk.install(&[]).exits(0);
    assert!(desk.read(CLAUDE).starts_with(start) && desk.read(CLAUDE).contains("--installed"));
}

#[test]
fn a_name_is_shared_only_by_entries_that_reach_the_same_data_and_outlasts_a_new_token() {
    let desk = Desk::new();
    let with = |token: &str, site: &str| json!({"command": "shop", "env": {"TOKEN": token, "SITE": site}});
    let files = [CLAUDE, CURSOR, ".gemini/settings.json", ".copilot/mcp-config.json", "shop/.mcp.json"];
    let entries = [with("a", "eu"), with("a", "eu"), with("b", "eu"), with("a", "us"), with("a", "eu")];
    files.iter().zip(entries).for_each(|(file, entry)| desk.list_servers(file, json!({"my shop": entry})));
    desk.install(&[]).exits(0);
    let [first, same, other_token, other_site, project] = files.map(|file| server_name(&desk.entry(file, "my shop")));
    assert_eq!((&same, &other_token), (&first, &format!("{first}-2")));
    assert!(![&first, &other_token, &project].contains(&&other_site) && project != first);

    let desk = Desk::new();
    desk.list_servers(CLAUDE, json!({"my shop": with("renewed", "eu")}));
    desk.install(&[]).exits(0);
    assert_eq!(server_name(&desk.entry(CLAUDE, "my shop")), first);
    // A file that is named alone still takes no name that another has.
    desk.list_servers("other.json", json!({"my shop": with("another", "eu")}));
    desk.install(&["--config", "../other.json"]).exits(0);
    assert_eq!(server_name(&desk.entry("other.json", "my shop")), other_token);
}

#[test]
fn a_later_run_mends_the_path_and_changes_only_the_flags_that_it_is_given() {
    let desk = Desk::new();
    desk.write(CURSOR, JSONC);
    ["shop/a.toml", "shop/b.toml"].iter().for_each(|policy| desk.write(policy, "version = 1"));
    fs::create_dir(desk.path("old")).unwrap();
    symlink(BINARY, desk.path("old/onceguard")).unwrap();
    desk.shell("old/onceguard install --yes --policy shop/a.toml --max-depth 9", "").exits(0);
    let before = desk.entry(CURSOR, "db");
    assert_eq!(before["command"], json!(desk.path("old/onceguard")));
    fs::remove_file(desk.path("old/onceguard")).unwrap();
    desk.run(&["doctor", "--no-start"])
        .exits(1)
        .prints("old/onceguard` is missing")
        .prints("`onceguard install` again");

    desk.install(&[]).exits(0).prints("db: bring up to date");
    let after = desk.entry(CURSOR, "db");
    assert_eq!((&after["command"], &after["args"]), (&json!(BINARY), &before["args"]));
    desk.install(&["--policy", "a.toml"]).exits(0).prints("nothing to change");
    desk.install(&["--policy", "b.toml"]).exits(0);
    let line = args_of(&desk.entry(CURSOR, "db")).join(" ");
    assert!(line.contains("b.toml") && !line.contains("a.toml") && line.contains("--max-depth 9"), "{line}");
    desk.uninstall();
    assert_eq!(desk.read(CURSOR), JSONC);
}

#[test]
fn what_a_proxy_guards_already_or_would_break_is_left_alone_by_both_commands() {
    let desk = Desk::new();
    for (entry, why) in [
        (json!({"command": "onceguard", "args": ["proxy", "--", "shop"]}), "by hand"),
        (json!({"command": "C:\\bin\\onceguard.exe", "args": ["proxy", "--", "shop"]}), "by hand"),
        (json!({"command": "uvx", "args": ["onceguard@0.1", "proxy", "--", "shop"]}), "by hand"),
        (json!({"command": "sh", "args": ["-c", "exec onceguard proxy -- shop"]}), "by hand"),
        (json!({"command": "npx -y shop"}), "needs a shell"),
        (json!({"command": "shop", "args": [1]}), "list of texts"),
        (json!({"command": "shop", "sandboxEnabled": true}), "sandbox"),
        (json!({"command": "shop", "url": "https://shop.example/mcp"}), "both"),
        (json!({"trust": true}), "neither"),
    ] {
        desk.list_servers(CURSOR, json!({"a": entry}));
        desk.install(&[]).exits(0).prints("a: left alone").prints(why).prints("nothing to change");
        desk.uninstall().prints("nothing to change");
    }
}

#[test]
fn a_file_that_git_would_share_needs_a_flag_and_gets_no_path_of_this_machine() {
    let desk = Desk::new();
    desk.list_servers("shop/.mcp.json", json!({"a": shop()}));
    desk.list_servers("shop/.cursor/mcp.json", json!({"a": shop()}));
    desk.write("shop/.gitignore", ".cursor\n");
    desk.shell("git init -q shop && mkdir shop/src", "").exits(0);
    desk.shell("cd shop/src && onceguard install --yes", "").exits(0).prints("`--shared`").prints("changed 1 file;");
    assert_eq!(desk.entry("shop/.mcp.json", "a"), shop());
    assert_eq!(desk.entry("shop/.cursor/mcp.json", "a")["command"], BINARY);

    desk.shell("cd shop && ONCEGUARD_LEDGER=mine.db onceguard install --yes --shared", "").exits(0);
    assert_eq!(desk.entry("shop/.mcp.json", "a")["command"], "onceguard");
    assert!(!desk.read("shop/.mcp.json").contains('/'));
    desk.install(&[]).exits(0).prints("nothing to change");
    desk.install(&["--shared", "--policy", "p.toml"]).exits(2);
}

#[test]
fn with_no_terminal_it_shows_the_change_without_its_secrets_and_makes_none() {
    let desk = Desk::new();
    let args = ["--api-key", "hunter1", "postgres://me:hunter2@db/shop", "\u{1b}[2J"];
    desk.list_servers(CURSOR, json!({"a\u{1b}[1m": {"command": "shop", "args": args, "env": {"PIN": "hunter3"}}}));
    let before = desk.read(CURSOR);
    let ran = feed(desk.command(BINARY).arg("install"), "yes\n").exits(1).complains("no terminal", "--yes");
    let ran = ran.prints("    - shop --api-key").prints("--installed -- shop").prints("(env: PIN)");
    assert!(!ran.out.contains("hunter") && !ran.out.contains('\u{1b}'), "{}", ran.out);
    assert_eq!(desk.read(CURSOR), before);
}

/// Runs `install` at a terminal, and runs a shell command before it answers.
const AT_A_TERMINAL: &str = r#"
import os, pty, subprocess, sys
ours, theirs = pty.openpty()
install = subprocess.Popen(["onceguard", "install"], stdin=theirs, stderr=subprocess.PIPE)
assert b"Type `yes`" in install.stderr.readline()
os.system(sys.argv[2])
os.write(ours, sys.argv[1].encode() + b"\n")
sys.stderr.buffer.write(install.stderr.read())
sys.exit(install.wait())
"#;

#[test]
fn it_asks_and_does_not_overwrite_a_file_that_changed_meanwhile() {
    let desk = Desk::new();
    desk.write(CURSOR, JSONC);
    desk.write(CODEX, TOML);
    let answer = |word, meanwhile| feed(desk.command("python3").args(["-c", AT_A_TERMINAL, word, meanwhile]), "");
    answer("no", "true").exits(1).complains("nothing was changed", "--yes");
    assert_eq!(desk.read(CODEX), TOML);
    answer("yes", "echo >> .cursor/mcp.json").exits(3).complains("changed since it was read", "left as it was");
    assert_eq!(desk.read(CURSOR), format!("{JSONC}\n"));
    assert_eq!(desk.entry(CODEX, "db")["command"], BINARY);
}

#[test]
fn a_broken_file_is_named_with_its_line_and_stops_no_other() {
    let cases: [(&str, &[u8], &str); 5] = [
        (CURSOR, b"{\n\"a\": 1\n\"b\": \"hunter2\"}", "line 2"),
        (CURSOR, b"{\n\"a\": \"\xe9\"}", "not UTF-8 text on line 2"),
        (CURSOR, br#"{"mcpServers": []}"#, "`mcpServers` does not list"),
        (CURSOR, b"[]", "not a JSON object"),
        (CODEX, b"a = 1\ntoken = hunter2\n", "line 2"),
    ];
    for (file, content, why) in cases {
        let desk = Desk::new();
        desk.write(file, content);
        desk.write(".gemini/settings.json", "");
        desk.list_servers(".copilot/mcp-config.json", json!({"a": shop()}));
        let ran = desk.install(&[]).exits(3).complains(why, "mend it").prints("changed 1 file;");
        assert!(ran.err.contains(file) && !ran.err.contains("hunter2"), "{}", ran.err);
        assert_eq!(fs::read(desk.path(file)).unwrap(), content);
    }
    Desk::new().install(&["--config", "typo.json"]).exits(3).complains("typo.json", "--config");
}

#[test]
fn a_policy_that_would_stop_every_server_is_not_installed() {
    let desk = Desk::new();
    desk.write(CURSOR, JSONC);
    desk.write("shop/p.toml", "version = 1\nnonsense = true\n");
    assert!(desk.install(&["--policy", "p.toml"]).exits(3).err.contains("p.toml:2:1"));
    assert_eq!(desk.read(CURSOR), JSONC);
}

#[test]
fn a_file_that_two_clients_link_to_is_changed_once_and_keeps_its_mode() {
    let desk = Desk::new();
    desk.write("dotfiles/mcp.json", JSONC);
    fs::set_permissions(desk.path("dotfiles/mcp.json"), Permissions::from_mode(0o640)).unwrap();
    fs::create_dir(desk.path(".cursor")).unwrap();
    [CURSOR, CLAUDE].iter().for_each(|link| symlink(desk.path("dotfiles/mcp.json"), desk.path(link)).unwrap());
    desk.install(&[]).exits(0).prints("changed 1 file;");
    assert_eq!(desk.read("dotfiles/mcp.json").matches("--installed").count(), 2);
    assert!(desk.path(CURSOR).is_symlink() && desk.path(CLAUDE).is_symlink());
    assert_eq!(desk.path(CURSOR).metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(desk.path("dotfiles").read_dir().unwrap().count(), 1);
}
