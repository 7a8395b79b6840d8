//! A person at a terminal, while an agent works through the library on the same ledger.

use std::process::Stdio;

use onceguard::{Call, Outcome};
use serde_json::{Value, json};

use crate::desk::{BINARY, Desk, feed};
use crate::scene::{LEDGER, SEALED_0_1_0, Scene, write_of};

#[test]
fn a_notice_s_command_settles_the_write_either_way() {
    for (verdict, code, effects) in [("not-applied", "ok", 2), ("applied", "joined", 1)] {
        let scene = Scene::new();
        scene.lose("s", "charge", "{}");
        let held = scene.call("s", "charge", "{}");
        assert_eq!((held.code.as_str(), scene.effects()), ("needs-person", 1));
        assert!(held.notice.as_deref().unwrap().contains("`not-applied`"));
        scene.paste(&held, "applied", verdict);
        assert_eq!((scene.call("s", "charge", "{}").code.as_str(), scene.effects()), (code, effects));
    }
}

#[test]
fn a_notice_s_command_approves_a_write() {
    let scene = Scene::new();
    let held = scene.call("s", "charge", r#"{"amount": 500}"#);
    scene.run(&["list", "--open"]).exits(0).prints("waiting");
    scene.paste(&held, "approve", "approve");
    assert_eq!(scene.effects(), 0);
    assert_eq!((scene.call("s", "charge", r#"{"amount": 500}"#).code.as_str(), scene.effects()), ("ok", 1));
    scene.run(&["show", &write_of(&held)]).exits(0).prints("approved (operator)").prints("asked for by large");
}

#[test]
fn a_rejected_write_is_not_sent() {
    let scene = Scene::new();
    let held = scene.call("s", "charge", r#"{"amount": 500}"#);
    scene.run(&["reject", &write_of(&held)]).exits(0);
    assert_eq!((scene.call("s", "charge", r#"{"amount": 500}"#).code.as_str(), scene.effects()), ("rejected", 0));
}

#[test]
fn a_confirmed_repeat_is_sent() {
    let scene = Scene::new();
    _ = scene.call("s", "charge", "{}");
    let held = scene.call("s", "charge", "{}");
    assert_eq!((held.code.as_str(), scene.effects()), ("needs-confirmation", 1));
    let details: Value = serde_json::from_str(&held.details).unwrap();
    scene.run(&["confirm", details["hold"].as_str().unwrap()]).exits(0);
    assert_eq!((scene.call("s", "charge", "{}").code.as_str(), scene.effects()), ("ok", 2));
}

#[test]
fn a_rash_or_stale_verdict_is_refused() {
    let scene = Scene::new();
    let id = scene.lose("s", "slow_charge", "{}");
    scene.run(&["resolve", &id, "not-applied"]).exits(1).complains("`--force`", &format!("onceguard show {id}"));
    scene.run(&["resolve", &id, "applied", "--attempt", "7"]).exits(1).complains("attempt 7", "onceguard show");
    scene.run(&["resolve", "nope", "applied"]).exits(1).complains("nope", "onceguard list");
    scene.run(&["resolve", &id, "maybe"]).exits(2);
    scene.run(&["list"]).exits(0).prints("unknown");
    scene.run(&["resolve", &id, "not-applied", "--force"]).exits(0).prints("is now not-applied");
}

#[test]
fn a_batch_is_resolved_item_by_item() {
    let scene = Scene::new();
    let id = scene.lose("s", "insert", r#"{"rows": [1, 2, 3]}"#);
    scene.run(&["resolve", &id, "applied", "--items", "0,2"]).exits(0).prints("is now partial");
    scene.run(&["show", &id]).exits(0).prints("3, of which applied: [0, 2]");
}

#[test]
fn a_write_that_happened_in_part_is_unfinished_until_a_person_says_otherwise() {
    let scene = Scene::new();
    let id = scene.lose("s", "charge", "{}");
    scene.run(&["resolve", &id, "partly"]).exits(0).prints(&format!("`onceguard resolve {id} applied`"));
    scene.run(&["certify", "--scope", "s"]).exits(1).prints(&format!("unfinished\n  {id}"));
    scene.run(&["resolve", &id, "applied"]).exits(0);
    scene.run(&["certify", "--scope", "s"]).exits(0);
}

#[test]
fn a_write_that_was_sent_again_on_a_presumption_is_named_until_it_is_signed_off() {
    let scene = Scene::new();
    let id = scene.lose("s", "post", "{}");
    std::thread::sleep(std::time::Duration::from_millis(5));
    assert_eq!(scene.call("s", "post", "{}").code, "recovered");
    scene.run(&["list"]).exits(0).prints("applied, presumed");
    scene.run(&["certify", "--scope", "s"]).exits(1).prints("on the presumption").prints(&id);
    scene.run(&["resolve", &id, "applied"]).exits(0);
    scene.run(&["certify", "--scope", "s"]).exits(0);
}

#[test]
fn show_tells_the_attempts_the_evidence_and_who_decided() {
    let scene = Scene::new();
    let args = r#"{"n":123456789012345678901234567890.10}"#;
    let id = scene.lose("s", "charge", args);
    scene.run(&["resolve", &id, "not-applied", "--note", "not in the dashboard", "--by", "on-call"]).exits(0);
    _ = scene.call("s", "charge", args);
    let shown = scene.run(&["show", &id]).exits(0).prints(&format!("write {id}: applied\n")).prints(args);
    let shown = shown.prints("did not happen, on a person's word (on-call)").prints(": not in the dashboard");
    shown.prints("the tool's answer").prints("said not applied (on-call)").prints("\n  2  ");
    let shown = scene.run(&["show", &id, "--json"]).exits(0).prints(args).json_lines();
    assert_eq!((shown.len(), &shown[0]["attempts"], &shown[0]["result"]), (1, &json!(2), &json!({"id": "ch_1"})));
}

#[test]
fn list_and_log_go_past_one_page_and_filter() {
    let scene = Scene::new();
    (0..300).for_each(|number| _ = scene.call("many", "charge", &format!(r#"{{"n": {number}}}"#)));
    let lost = scene.lose("one", "charge", "{}");
    assert_eq!(scene.run(&["list", "--json"]).exits(0).json_lines().len(), 301);
    assert_eq!(scene.run(&["list", "--scope", "many"]).exits(0).out.lines().count(), 1 + 300);
    assert!(scene.run(&["list"]).out.lines().last().unwrap().starts_with(&lost), "the newest comes last");
    let open = scene.run(&["list", "--open", "--json"]).exits(0).json_lines();
    let members = ["id", "tool", "scope", "state"].map(|name| open[0][name].as_str().unwrap());
    assert_eq!((open.len(), members), (1, [&lost, "charge", "one", "unknown"]));

    let log = scene.run(&["log", "--json"]).exits(0).json_lines();
    assert_eq!(log.iter().filter(|entry| entry["decision"] == "send").count(), 301);
    let about_lost: Vec<_> = log.into_iter().filter(|entry| entry["write"] == *lost).collect();
    assert_eq!(scene.run(&["log", "--json", "--write", &lost]).json_lines(), about_lost);
    let lines = scene.run(&["log", "--scope", "one"]).exits(0).prints(&format!("write={lost} tool=charge"));
    assert_eq!(lines.out.lines().count(), about_lost.len());
}

#[test]
fn a_halt_stops_another_process_s_writes_until_it_is_lifted() {
    let scene = Scene::new();
    scene.run(&["halt", "--scope", "a"]).exits(0);
    assert_eq!([scene.call("a", "charge", "{}").code, scene.call("b", "charge", "{}").code], ["halted", "ok"]);
    scene.run(&["halt", "--lift"]).exits(0).prints("there was no halt").prints("scope `a` is still halted");
    scene.run(&["halt", "--scope", ""]).exits(2);
    scene.run(&["halt"]).exits(0);
    scene.run(&["halt", "--scope", "a", "--lift"]).exits(0).prints("still halted");
    assert_eq!((scene.call("a", "charge", "{}").code.as_str(), scene.effects()), ("halted", 1));
    scene.run(&["halt", "--lift"]).exits(0);
    assert_eq!((scene.call("a", "charge", "{}").code.as_str(), scene.effects()), ("ok", 2));
}

#[test]
fn only_a_complete_scope_certifies() {
    let scene = Scene::new();
    let spec = json!({"version": 1, "obligation": [{"name": "bill", "tool": "charge"}]});
    let begun = scene.guard.review_blocking(&json!({"command": "begin", "scope": "s", "spec": spec}).to_string());
    assert_eq!(begun.unwrap().code, "ok");
    scene.run(&["certify", "--scope", "s"]).exits(1).prints("stopped safely").prints("owed  bill  0 of 1");
    let id = scene.lose("s", "charge", "{}");
    scene.run(&["certify", "--scope", "s"]).exits(1).prints("unresolved").prints(&id);
    scene.run(&["resolve", &id, "applied"]).exits(0);
    scene.run(&["certify", "--scope", "s"]).exits(0).prints(&format!("met  bill  1 of 1  {id} on a person's word"));
    assert_eq!(scene.run(&["certify", "--scope", "s", "--json"]).exits(0).json_lines()[0]["verdict"], "complete");
    scene.run(&["certify", "--scope", "typo"]).exits(1).complains("no write and no task", "onceguard list");
}

#[test]
fn a_write_that_did_not_happen_is_owed_until_it_is_made_or_dropped() {
    for is_dropped in [true, false] {
        let scene = Scene::new();
        let id = scene.lose("s", "charge", "{}");
        scene.run(&["drop", &id]).exits(1).complains("owed", &format!("onceguard show {id}"));
        scene.run(&["resolve", &id, "not-applied"]).exits(0).prints(&format!("`onceguard drop {id}`"));
        scene.run(&["list", "--open"]).exits(0).prints("not-applied, owed");
        let certificate = scene.run(&["certify", "--scope", "s", "--json"]).exits(1).json_lines().remove(0);
        let reason = certificate["reasons"][0].as_str().unwrap();
        scene.run(&["certify", "--scope", "s"]).exits(1).prints(reason).prints(&format!("{id}  not-applied, owed"));
        if is_dropped {
            scene.run(&["drop", &id, "--by", "ann", "--note", "the order was cancelled"]).exits(0);
            scene.run(&["show", &id]).exits(0).prints("(ann)").prints("the order was cancelled");
        } else {
            assert_eq!(scene.call("s", "charge", "{}").code, "ok");
        }
        assert!(scene.run(&["list", "--open", "--json"]).exits(0).json_lines().is_empty());
        scene.run(&["certify", "--scope", "s"]).exits(0);
        assert_eq!(scene.effects(), if is_dropped { 1 } else { 2 });
    }
}

#[test]
fn a_guard_that_is_too_old_for_a_command_or_a_flag_is_named() {
    let scene = Scene::new();
    let id = scene.lose("s", "charge", "{}");
    let run = |words: &[&str]| scene.run(&[words, &["--guard", SEALED_0_1_0]].concat());
    for (words, lacking) in [
        (&["drop", &id][..], "`drop`"),
        (&["erase", &id], "`erase`"),
        (&["resolve", "--key", "k", "applied"], "`hear`"),
        (&["list", "--tool", "charge"], "`tool`"),
        (&["show", &id, "--reveal"], "`show`"),
    ] {
        run(words).exits(3).complains(lacking, "seal its policy again");
    }
    run(&["certify", "--scope", "s"]).exits(1).prints(&id);
    for words in [&["list", "--open"][..], &["show", &id], &["resolve", &id, "applied"]] {
        run(words).exits(0).prints(&id);
    }
}

#[test]
fn show_says_where_to_look_and_its_commands_settle_the_write() {
    let scene = Scene::new();
    let id = scene.lose("s", "slow_charge", "{}");
    let shown = scene.run(&["show", &id]).exits(0).prints("\nwhy\n  ").prints("\nwhere to look\n  ");
    let shown = shown.prints("it happens twice. Until 20").prints("it needs `--force`");
    let command = shown.out.split('`').find(|it| it.starts_with("onceguard resolve")).unwrap();
    scene.run(&command.split(' ').skip(1).collect::<Vec<_>>()).exits(0).prints("is now applied");
    assert!(!scene.run(&["show", &id]).out.contains("what you can decide"));
}

#[test]
fn no_control_character_reaches_the_terminal() {
    let scene = Scene::new();
    let hostile = "a\x1b[2J\x07\r\nerror: \u{9b}\x7f\u{202e}z";
    let call = Call::new(hostile, format!("send{hostile}"), json!({hostile: hostile}).to_string());
    let id = write_of(&scene.send(call, &Ok(Outcome::raised("error", &format!("timed out {hostile}")))));
    let commands: [&[&str]; 10] = [
        &["certify", "--scope", hostile],
        &["certify", "--scope", hostile, "--json"],
        &["resolve", &id, "applied", "--note", hostile, "--by", hostile],
        &["list"],
        &["list", "--json"],
        &["show", &id],
        &["show", &id, "--json"],
        &["log"],
        &["log", "--json"],
        &["halt", "--scope", hostile],
    ];
    for command in commands {
        let ran = scene.run(command).prints("\\u001b[2J");
        let steers = |character: char| character == '\u{202e}' || (character.is_control() && character != '\n');
        assert!(!ran.out.contains(steers) && !ran.out.contains("\nerror: ") && ran.err.is_empty(), "{ran:#?}");
    }
    assert_eq!(scene.run(&["list", "--json"]).json_lines()[0]["scope"], hostile);
    assert!(!scene.run(&["show", hostile]).exits(1).err.contains('\x1b'));
    assert!(!scene.run(&[hostile]).exits(2).err.contains('\x1b'));
}

#[test]
fn a_closed_pipe_changes_no_exit_code() {
    let scene = Scene::new();
    scene.lose("s", "charge", "{}");
    for (args, code) in [(&["list"][..], 0), (&["log", "--json"], 0), (&["certify", "--scope", "s"], 1), (&["-h"], 0)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = scene.desk.command(BINARY);
        let output = command.args(args).env("ONCEGUARD_LEDGER", LEDGER).stdout(writer).stdin(Stdio::null()).output();
        let output = output.unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(code), Vec::new()), "{args:?}");
    }
}

#[test]
fn no_review_command_creates_a_ledger_or_changes_a_foreign_file() {
    let desk = Desk::new();
    desk.write("notes.txt", "my notes");
    let commands = ["list", "show x", "resolve x applied", "log", "approve x", "reject x", "confirm x", "halt"];
    for command in commands.into_iter().chain(["certify --scope s", "drop x", "erase x", "resolve --key k applied"]) {
        let run = |more: &str| desk.shell(&format!("onceguard {command} {more}"), "").exits(3);
        run("").complains("there is no ledger at", "`--ledger`");
        run("--ledger new/typo.db").complains("`new/typo.db`", "`--ledger`");
        run("--ledger notes.txt").complains("`notes.txt`", "`--ledger`");
    }
    assert_eq!((desk.path("").read_dir().unwrap().count(), desk.read("notes.txt").as_str()), (1, "my notes"));
}

#[test]
fn the_flag_wins_over_the_variable_and_an_empty_variable_is_none() {
    let scene = Scene::new();
    let id = scene.lose("s", "charge", "{}");
    let list =
        |variable, args: &[&str]| feed(scene.desk.command(BINARY).env("ONCEGUARD_LEDGER", variable).args(args), "");
    list(LEDGER, &["list"]).exits(0).prints(&id);
    list("other.db", &["list", "--ledger", LEDGER]).exits(0).prints(&id);
    list("", &["list"]).exits(3).complains("onceguard/ledger.db", "ONCEGUARD_LEDGER");
}
