use crate::desk::Desk;

const MISSPELT: &str = "version = 1\n\n[[tool]]\nname = \"charge\"\neffect = \"write\"\nin_fligth = \"2m\"\n";

#[test]
fn an_error_has_its_line_underlined_and_a_suggestion() {
    let desk = Desk::new();
    desk.write("plain.toml", MISSPELT);
    desk.write("notepad.toml", format!("\u{feff}{}", MISSPELT.replace('\n', "\r\n")));
    for file in ["plain.toml", "notepad.toml"] {
        let check = desk.run(&["policy", "check", file]).exits(1).prints("refused: 1 error in 1 file");
        let picture = format!("--> {file}:6:1\n  |\n6 | in_fligth = \"2m\"\n  | ^^^^^^^^^\n");
        assert!(check.err.starts_with("error: ") && check.err.contains(&picture), "{}", check.err);
        assert!(check.err.contains("help: did you mean `in_flight`"), "{}", check.err);
    }
}

#[test]
fn an_underline_stays_in_place_after_escapes_and_accents() {
    let desk = Desk::new();
    desk.write("p.toml", "version = 1\ntool = [{ name = \"é\u{202e}\", efect = \"write\" }]\n");
    let check = desk.run(&["policy", "check", "p.toml"]).exits(1);
    let column = |text| check.err.lines().skip(1).find_map(|line| Some(line.split_once(text)?.0.chars().count()));
    assert!(check.err.contains("é\\u202e") && column("efect").is_some(), "{}", check.err);
    assert_eq!(column("efect"), column("^^^^^"), "{}", check.err);
}

#[test]
fn several_files_are_checked_together() {
    let desk = Desk::new();
    desk.write("good.toml", "version = 1\n[[tool]]\nname = \"get_*\"\neffect = \"read\"\n");
    desk.write("more.toml", "version = 1\n");
    desk.write("bad.toml", MISSPELT);
    desk.run(&["policy", "check", "good.toml", "more.toml"]).exits(0).prints("in 2 files");
    assert!(desk.run(&["policy", "check", "good.toml", "bad.toml"]).exits(1).err.contains("--> bad.toml:6:1"));
}

#[test]
fn a_warning_passes_unless_warnings_are_denied() {
    let desk = Desk::new();
    let key_without_ttl = "version = 1\n[[tool]]\nname = \"charge\"\neffect = \"write\"\nkey = { arg = \"k\" }\n";
    desk.write("p.toml", key_without_ttl);
    let check = desk.run(&["policy", "check", "p.toml"]).exits(0);
    assert!(check.err.starts_with("warning: ") && check.err.contains("--> p.toml:"), "{}", check.err);
    desk.run(&["policy", "check", "--deny-warnings", "p.toml"]).exits(1);
}

#[test]
fn a_file_that_cannot_be_checked_is_a_failure_not_a_refusal() {
    let desk = Desk::new();
    desk.run(&["policy", "check", "gone.toml"]).exits(3).complains("cannot read `gone.toml`", "check the path");
    desk.write("long.toml", format!("version = 1\n#{}\n", "x".repeat(2000)));
    desk.run(&["policy", "check", "long.toml"]).exits(0);
    desk.run(&["policy", "check", "long.toml", "--max-policy-bytes", "1KiB"]).exits(3).complains("long.toml", "");
    desk.run(&["policy", "check", "long.toml", "--guard", "long.toml"])
        .exits(3)
        .complains("not WebAssembly", "--guard");
}

#[test]
fn each_error_of_a_task_is_shown_as_a_policy_s_is() {
    let desk = Desk::new();
    desk.write("task.toml", "version = 1\ndeadlin = '1h'\nmax_writes = 'many'");
    let said = desk.run(&["proxy", "--task", "task.toml", "--", "true"]).exits(3).err;
    for part in ["--> task.toml:2:1", "did you mean `deadline`?", "--> task.toml:3:14"] {
        assert!(said.contains(part), "{said}");
    }
}

#[test]
fn a_policy_or_a_server_in_the_wrong_place_is_told_the_right_one() {
    let desk = Desk::new();
    for command in ["check", "test", "seal"] {
        let help = format!("`onceguard policy {command} FILE`");
        desk.run(&["policy", command, "--policy", "p.toml"]).exits(2).complains("`--policy`", &help);
    }
    for command in ["proxy", "reconcile", "undo w1", "policy init", "policy explain", "policy probe --tool t"] {
        let line = format!("onceguard {command} mcp-server-sqlite --db-path a.db");
        desk.shell(&line, "").exits(2).complains("`mcp-server-sqlite`", "goes last, after `--`");
    }
    assert!(desk.run(&["proxy", "--shadwo"]).exits(2).err.contains("--shadow"));
}
