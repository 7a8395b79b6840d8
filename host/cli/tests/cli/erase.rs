//! `onceguard erase`, judged by the bytes of the ledger's files, which a proxy keeps open throughout.

use std::process::Stdio;

use onceguard::{Call, Dispatch, Guard, Outcome, SqliteLedger};
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::agent::{Agent, LEDGER};
use crate::desk::{self, Desk};

const SECRET: &str = "Quillfeather";

/// Another process searches, since closing a file here would drop this one's locks on it.
fn files_with(desk: &Desk, text: &str) -> String {
    let mut grep = desk.command("grep");
    let found = grep.args(["-rlaF", text, "store"]).stderr(Stdio::inherit()).output().unwrap();
    assert!(found.status.code() < Some(2));
    String::from_utf8(found.stdout).unwrap()
}

fn args(customer: &str, repeats: usize) -> Value {
    json!({"customer": customer, "to": SECRET, "text": format!("{SECRET} ").repeat(repeats)})
}

#[test]
fn no_byte_is_left_of_a_small_or_a_large_write_and_its_replay_is_not_sent() {
    let mut agent = Agent::start(&[]);
    for (round, repeats) in [1, 150, 20_000].into_iter().enumerate() {
        let (call, args) = (format!("call-{round}"), args(&format!("c{round}"), repeats));
        assert!(agent.charge(&call, &args).to_string().contains(SECRET));
        agent.charge(&call, &args);
        agent.charge(&format!("{call}-repeated"), &args);
        // Its old rows are moved, freed and partly written over, and then some reach the main file.
        for other in 0..12 {
            agent.charge(&format!("{call}-{other}"), &json!({"customer": format!("Bystander-{round}-{other}")}));
        }
        Connection::open(agent.desk.path(LEDGER)).unwrap().execute_batch("PRAGMA wal_checkpoint").unwrap();
        assert_eq!(files_with(&agent.desk, SECRET).lines().count(), 2, "the file and its log");
        let (id, log, effects) = (agent.id_of(&call), agent.run(&["log", "--json"]).json_lines(), agent.effects());

        agent.run(&["erase", &id, "--by", "ann"]).exits(0).prints(&format!("erased write {id}")).prints("backups");
        assert_eq!(files_with(&agent.desk, SECRET), "", "{}", agent.run(&["log", "--json"]).out);
        assert_ne!(files_with(&agent.desk, "Bystander-0-0"), "");
        let cleaned = agent.run(&["log", "--json"]).json_lines();
        for (old, new) in log.iter().zip(&cleaned) {
            assert!(old == new || (old.to_string().contains(SECRET) && old["ticket"] == new["ticket"]), "{old}\n{new}");
        }
        let added: Vec<_> = cleaned[log.len()..].iter().map(|entry| (&entry["decision"], &entry["actor"])).collect();
        assert_eq!(added, [(&json!("erase"), &json!("ann"))]);

        assert_ne!(agent.charge(&call, &args)["isError"], true);
        assert_eq!((agent.effects(), files_with(&agent.desk, SECRET)), (effects, String::new()));
    }
}

#[test]
fn an_unknown_write_is_erased_once_it_is_resolved_and_stops_no_other() {
    let mut agent = Agent::start(&[]);
    agent.charge("lost", &args("unlucky", 1));
    agent.charge("retry", &args("unlucky", 1));
    agent.charge("made", &json!({"customer": "Thistledown"}));
    let (lost, made) = (agent.id_of("lost"), agent.id_of("made"));
    agent.run(&["erase", &lost]).exits(1).complains("resolve it, and then erase it", &format!("onceguard show {lost}"));
    let erased = agent.run(&["erase", &lost, "typo", &made, "--json"]).exits(1);
    assert!(erased.err.ends_with(&format!("erased 1 of 3 writes; refused: {lost} typo\n")), "{erased:#?}");
    assert_eq!((&erased.json_lines()[0]["id"], files_with(&agent.desk, "Thistledown")), (&json!(made), String::new()));

    agent.run(&["resolve", &lost, "applied", "--note", &format!("{SECRET} has it")]).exits(0);
    agent.run(&["show", &lost, "--reveal"]).exits(0).prints(SECRET);
    agent.run(&["erase", &lost]).exits(0);
    agent.charge("third", &args("unlucky", 1));
    assert_eq!((agent.effects(), files_with(&agent.desk, SECRET)), (2, String::new()));
    agent.run(&["show", &lost, "--reveal"]).exits(0).prints("arguments  erased");
}

#[test]
fn what_a_read_back_asked_and_found_goes_too() {
    let mut agent = Agent::start(&[]);
    let found = agent.charge("lost", &json!({"customer": "unlucky", "to": SECRET, "note": "tea"}));
    assert!(found["isError"] != true && found.to_string().contains(SECRET), "{found}");
    // The read-back of a later write lists the earlier one's record.
    agent.charge("later", &json!({"customer": "unlucky", "to": "bo", "note": "cake", "order_id": 2}));
    agent.run(&["erase", &agent.id_of("lost")]).exits(0);
    assert_eq!((agent.effects(), files_with(&agent.desk, SECRET)), (2, String::new()));
}

#[test]
fn it_says_so_while_a_reader_keeps_old_pages_and_a_second_run_finishes() {
    let mut agent = Agent::start(&[]);
    agent.charge("call", &args("c", 1));
    let id = agent.id_of("call");
    let backup = Connection::open(agent.desk.path(LEDGER)).unwrap();
    backup.execute_batch("BEGIN; SELECT count(*) FROM kv").unwrap();
    agent.run(&["erase", &id]).exits(3).complains("is being read by another program", "run the same command again");
    assert_ne!(files_with(&agent.desk, SECRET), "");
    backup.execute_batch("COMMIT").unwrap();
    agent.run(&["erase", &id]).exits(0).prints("cleaned 0 lines");
    assert_eq!(files_with(&agent.desk, SECRET), "");
}

#[test]
fn a_large_ledger_is_rewritten_only_with_leave() {
    let mut agent = Agent::start(&[]);
    agent.charge("call", &args("c", 1));
    let id = agent.id_of("call");
    let grow =
        "INSERT INTO kv VALUES ('wrapper/filler', hex(zeroblob(9 << 20))); DELETE FROM kv WHERE key = 'wrapper/filler'";
    agent.hang_up();
    Connection::open(agent.desk.path(LEDGER)).unwrap().execute_batch(grow).unwrap();
    let asked = agent.run(&["erase", &id]).exits(1);
    assert!(asked.err.contains("Every write waits") && asked.err.contains("with `--yes`"), "{asked:#?}");
    assert!(!agent.run(&["log", "--json"]).out.contains(SECRET));
    agent.run(&["erase", &id, "--yes"]).exits(0);
    assert!(agent.desk.path(LEDGER).metadata().unwrap().len() < 1 << 20);
    assert_eq!(files_with(&agent.desk, SECRET), "");
}

#[test]
fn an_undo_is_named_until_it_is_erased_too() {
    let desk = Desk::new();
    let policy = "version = 1\n[[tool]]\nname = 'add'\nundo = { tool = 'remove', args = 'args' }";
    let builder = Guard::builder(SqliteLedger::open(desk.path(LEDGER)).unwrap()).cache_folder(Some(desk::cache()));
    let guard = builder.policy("p.toml", policy).build().unwrap();
    let service = |_: Dispatch| std::future::ready(Ok(Outcome::returned("{}")));
    let run = |words: &[&str]| desk.run(&[words, &["--ledger", LEDGER]].concat()).exits(0);
    let id = |tool| run(&["list", "--json", "--tool", tool]).json_lines()[0]["id"].as_str().unwrap().to_owned();
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        guard.call(Call::new("s", "add", args("c", 1).to_string()), &service).await.deliver().await.unwrap();
        let undo = json!({"command": "undo", "id": id("add")}).to_string();
        guard.review(&undo, &service).await.deliver().await.unwrap();
    });
    assert!(run(&["erase", &id("add")]).err.contains(&format!("`onceguard erase {}`", id("remove"))));
    assert_ne!(files_with(&desk, SECRET), "");
    assert_eq!(run(&["erase", &id("remove")]).err, "");
    assert_eq!(files_with(&desk, SECRET), "");
}
