//! The Rust host's side of tests/bench/run. Each command prints its measurements as JSON.

#[allow(dead_code, clippy::unwrap_used, clippy::indexing_slicing, reason = "it is the tests' own")]
#[path = "../../tests/host/support/relay.rs"]
mod relay;
mod watched;
#[path = "../../../../tests/bench/workload.rs"]
mod workload;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use onceguard::{Call, Dispatch, Guard, Ledger, MemoryLedger, Outcome, PostgresLedger, SqliteLedger, Step};
use serde_json::{Value, json};
use watched::Watched;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Things that are compared take turns, so that a busy moment strikes them alike.
const ROUNDS: usize = 9;
/// Enough for several of SQLite's checkpoints, which are part of the cost.
const WRITES_A_ROUND: u64 = 1024;

fn guard(ledger: impl Ledger) -> Result<Guard> {
    Ok(Guard::builder(ledger).policy("policy.toml", workload::POLICY).build()?)
}

fn new_call(scope: &str) -> (u64, Call) {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let number = CALLS.fetch_add(1, Relaxed);
    let mut call = Call::new(scope, workload::TOOL, workload::args(number));
    call.context = workload::CONTEXT.to_owned();
    (number, call)
}

fn run_hooks(guard: &Guard, (number, call): (u64, Call)) -> Result<()> {
    let (ticket, now) = (workload::ticket(number), guard.now());
    let sent = guard.before_call(&ticket, &call, now)?;
    let replied = guard.after_result(&ticket, 0, &Outcome::returned(workload::RESULT), now)?;
    guard.finish(&ticket, true, now)?;
    match (sent, replied) {
        (Step::Send(_), Step::Reply(reply)) if reply.code == "ok" => Ok(()),
        (_, replied) => Err(format!("the write was not an ordinary one: {replied:?}").into()),
    }
}

fn mean_us(times: u64, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    (0..times).try_for_each(|_| work())?;
    Ok(began.elapsed().as_secs_f64() * 1e6 / times as f64)
}

fn write_us(guard: &Guard, scope: &str, writes: u64) -> Result<f64> {
    mean_us(writes, || run_hooks(guard, new_call(scope)))
}

/// The median of each measurement over the rounds.
fn medians<const N: usize>(mut round: impl FnMut() -> Result<[f64; N]>) -> Result<[f64; N]> {
    let rounds = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|which| {
        let mut samples: Vec<_> = rounds.iter().filter_map(|round| round.get(which).copied()).collect();
        samples.sort_by(f64::total_cmp);
        samples.get(ROUNDS / 2).copied().unwrap_or(f64::NAN)
    }))
}

fn durable(folder: &Path) -> Result<Value> {
    let plain = rusqlite::Connection::open(folder.join("plain.db"))?;
    plain.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (value TEXT)")?;
    let (mut insert, row) = (plain.prepare("INSERT INTO t VALUES (?)")?, workload::args(0));
    let ledger = Arc::new(Watched::new(SqliteLedger::open(folder.join("durable.db"))?));
    let guard = guard(ledger.clone())?;
    let [commit_us, write_us] = medians(|| {
        let commit_us = mean_us(WRITES_A_ROUND, || Ok(insert.execute([&row]).map(drop)?))?;
        Ok([commit_us, write_us(&guard, "bench", WRITES_A_ROUND)?])
    })?;
    let flushes = ledger.flushes() as f64 / (ROUNDS as f64 * WRITES_A_ROUND as f64);
    let bytes = SqliteLedger::open(folder.join("durable.db"))?.size()? / (ROUNDS as u64 * WRITES_A_ROUND);
    let (before, read) = (ledger.transactions(), Call::new("bench", "list_charges", workload::args(0)));
    let read_us = mean_us(100_000, || Ok(guard.before_call("ticket", &read, 0).map(drop)?))?;
    let read_transactions = ledger.transactions() - before;
    Ok(json!({
        "commit_us": commit_us, "write_us": write_us, "flushes": flushes, "bytes": bytes,
        "read_us": read_us, "read_transactions": read_transactions,
    }))
}

async fn write_through_driver(guard: Guard, writes: u64) -> Result<()> {
    let service = |_: Dispatch| async { Ok(Outcome::returned(workload::RESULT)) };
    for _ in 0..writes {
        let answer = guard.call(new_call("bench").1, &service).await;
        answer.deliver().await?;
        if answer.code != "ok" {
            return Err(format!("a write ended in `{}`", answer.code).into());
        }
    }
    Ok(())
}

fn writers(folder: &Path) -> Result<Value> {
    let guard = guard(SqliteLedger::open(folder.join("writers.db"))?)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let per_second = |writers: u64| -> Result<f64> {
        let began = Instant::now();
        let write = |_| runtime.spawn(write_through_driver(guard.clone(), WRITES_A_ROUND / writers));
        for task in (0..writers).map(write).collect::<Vec<_>>() {
            runtime.block_on(task)??;
        }
        Ok(WRITES_A_ROUND as f64 / began.elapsed().as_secs_f64())
    };
    let [one, many] = medians(|| Ok([per_second(1)?, per_second(64)?]))?;
    Ok(json!({ "one": one, "many": many }))
}

/// The mean for one write. `login` is the user and the password of the server on this port.
fn round_trips(login: &str, port: u16) -> Result<Value> {
    const WRITES: u64 = 100;
    let relay = relay::Relay::to(port);
    let guard = guard(PostgresLedger::open(&format!("postgres://{login}@{}/postgres", relay.host()))?)?;
    let before = relay.round_trips.load(Relaxed);
    write_us(&guard, "bench", WRITES)?;
    Ok(json!((relay.round_trips.load(Relaxed) - before) as f64 / WRITES as f64))
}

/// Every tenth write is in one scope, and the rest in scopes of a hundred.
fn filled(path: &Path, writes: u64) -> Result<Guard> {
    let filler = guard(Watched::never_flushing(SqliteLedger::open(path)?))?;
    for number in 0..writes {
        let scope = if number % 10 == 0 { "large".to_owned() } else { format!("small-{}", number / 111) };
        run_hooks(&filler, new_call(&scope))?;
    }
    guard(SqliteLedger::open(path)?)
}

fn scale(folder: &Path, writes: u64) -> Result<Value> {
    let (small, large) = (filled(&folder.join("small.db"), writes / 10)?, filled(&folder.join("large.db"), writes)?);
    let mut round = 0;
    let [small_ledger, large_ledger, small_scope, large_scope] = medians(|| {
        round += 1;
        let new_scope = format!("new-{round}");
        let cost = |guard, scope| write_us(guard, scope, WRITES_A_ROUND / 2);
        Ok([cost(&small, &new_scope)?, cost(&large, &new_scope)?, cost(&small, "large")?, cost(&large, "large")?])
    })?;
    Ok(json!({
        "ledger_us": [small_ledger, large_ledger], "scope_us": [small_scope, large_scope],
        "bytes_a_write": folder.join("large.db").metadata()?.len() / writes,
    }))
}

fn peak_mb() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? / 1000.0)
}

/// One write, whose note is this long, in a process of its own so that the peak is its own.
fn large_arguments(folder: &Path, bytes: usize) -> Result<Value> {
    let guard = guard(SqliteLedger::open(folder.join(format!("arguments-{}.db", std::process::id())))?)?;
    write_us(&guard, "bench", 1)?;
    let (before, (number, mut call)) = (peak_mb()?, new_call("bench"));
    call.args = call.args.replacen("tea", &"tea for two. ".repeat(bytes / 13), 1);
    let began = Instant::now();
    run_hooks(&guard, (number, call))?;
    Ok(json!({ "ms": began.elapsed().as_secs_f64() * 1e3, "mb": peak_mb()? - before }))
}

/// Fills the compile cache, as any busy process does, so that no other row is timed while the guard is optimised.
fn optimise() -> Result<Value> {
    write_us(&guard(MemoryLedger::new())?, "bench", WRITES_A_ROUND)?;
    let is_compiler = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name.starts_with("onceguard-compi"))
    };
    while std::fs::read_dir("/proc/self/task")?.flatten().any(is_compiler) {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    Ok(Value::Null)
}

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let measured = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["optimise"] => optimise()?,
        ["hooks"] => json!(write_us(&guard(MemoryLedger::new())?, "bench", 5000)?),
        ["durable", folder] => durable(folder.as_ref())?,
        ["writers", folder] => writers(folder.as_ref())?,
        ["round-trips", login, port] => round_trips(login, port.parse()?)?,
        ["scale", folder, writes] => scale(folder.as_ref(), writes.parse()?)?,
        ["arguments", folder, bytes] => large_arguments(folder.as_ref(), bytes.parse()?)?,
        _ => return Err("run tests/bench/run, which starts this program".into()),
    };
    println!("{measured}");
    Ok(())
}
