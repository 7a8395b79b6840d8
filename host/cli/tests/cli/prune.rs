//! `onceguard prune`, on a ledger that an agent used two months ago.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use onceguard::{BoxFuture, Call, Dispatch, Guard, Outcome, Runtime, Silence, SqliteLedger, Tokio};
use serde_json::{Value, json};

use crate::desk::{self, BINARY, Desk};

/// More than one page of writes, and of the log.
const WRITES: usize = 510;

struct DaysAgo(u64);

impl Runtime for DaysAgo {
    fn now(&self) -> u64 {
        Tokio.now() - self.0 * 86_400_000
    }

    fn sleep(&self, duration: Duration) -> BoxFuture {
        Tokio.sleep(duration)
    }

    fn spawn(&self, task: BoxFuture) {
        Tokio.spawn(task);
    }
}

/// Makes `count` writes in a scope, and gives the last one's code.
fn write(desk: &Desk, days_ago: u64, scope: &str, count: usize, answer: &Result<Outcome, Silence>) -> String {
    let builder = Guard::builder(SqliteLedger::open(desk.path("l.db")).unwrap()).cache_folder(Some(desk::cache()));
    let guard = builder.runtime(DaysAgo(days_ago)).build().unwrap();
    let service = |_: Dispatch| std::future::ready(answer.clone());
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        let mut code = String::new();
        for number in 0..count {
            let answer = guard.call(Call::new(scope, "charge", json!({ "n": number }).to_string()), &service).await;
            answer.deliver().await.unwrap();
            code = answer.code;
        }
        code
    })
}

fn lines(desk: &Desk, words: &str) -> Vec<Value> {
    desk.shell(&format!("onceguard {words} --json --ledger l.db"), "").exits(0).json_lines()
}

#[test]
fn old_closed_writes_and_their_log_go_and_an_unknown_one_stays_whole() {
    let (desk, done) = (Desk::new(), Ok(Outcome::returned("{}")));
    write(&desk, 60, "old", WRITES, &done);
    write(&desk, 50, "lost", 1, &Err(Silence::timed_out()));
    write(&desk, 40, "later", 1, &done);
    write(&desk, 2, "new", 1, &done);
    let story = lines(&desk, "log --scope lost");

    let mut expected = json!({
        "pruned": WRITES + 1, "kept": {"open": 1, "recent": 1, "needed": 0}, "pruned_log_entries": 2 * WRITES, "dry_run": true,
    });
    assert_eq!(lines(&desk, "prune --dry-run"), [expected.clone()]);
    assert_eq!(lines(&desk, "list").len(), WRITES + 3);
    assert_eq!(lines(&desk, "prune --dry-run --older-than 55d")[0]["pruned"], WRITES);
    expected["dry_run"] = json!(false);
    assert_eq!(lines(&desk, "prune"), [expected]);

    assert_eq!(lines(&desk, "list").len(), 2);
    assert_eq!(lines(&desk, "log")[..story.len()], story);
    // After so long, an equal call is asked whether it is the same action.
    assert_eq!(write(&desk, 0, "lost", 1, &done), "needs-confirmation");
    desk.run(&["prune", "--ledger", "l.db", "--older-than", "1 day"]).exits(0).prints("pruned 1 write and 0 lines");
}

#[test]
fn the_log_can_be_kept_and_a_wrong_time_prunes_nothing() {
    let desk = Desk::new();
    write(&desk, 60, "old", 2, &Ok(Outcome::returned("{}")));
    let prune = |time| desk.run(&["prune", "--ledger", "l.db", "--older-than", time]).exits(2);
    prune("30").complains("`--older-than` needs a unit", "ms, m, h or d");
    prune("-1d").complains("`--older-than` must be at least", "longer time");
    assert_eq!(lines(&desk, "prune --keep-log")[0]["pruned"], 2);
    assert_eq!(lines(&desk, "log --scope old").len(), 4);
}

#[test]
fn a_proxy_prunes_by_its_policy_when_asked() {
    let (desk, done) = (Desk::new(), Ok(Outcome::returned("{}")));
    write(&desk, 10, "old", 2, &done);
    write(&desk, 2, "new", 1, &done);
    desk.write("p.toml", "version = 1\ndefaults.retention = '7d'");
    let mut command = desk.command(BINARY);
    command.args(["proxy", "--prune", "--policy", "p.toml", "--ledger", "l.db", "--", "timeout", "120", "cat"]);
    let mut proxy = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(proxy.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("pruned=2")));
    drop(proxy.stdin.take());
    assert!(proxy.wait().unwrap().success());
    assert_eq!(lines(&desk, "list").len(), 1);
}
