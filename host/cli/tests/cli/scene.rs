//! An agent that works through the library, and a person at a terminal on the same ledger.

use std::sync::atomic::{AtomicUsize, Ordering};

use onceguard::{Answer, Call, Dispatch, Guard, Outcome, Silence, SqliteLedger};
use serde_json::{Value, json};

use crate::desk::{self, Desk, Ran};

pub const SEALED_0_1_0: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/contract/fixtures/0.1.0/sealed.wasm");

const POLICY: &str = r#"
version = 1
[defaults]
max_wait = "10ms"

[[tool]]
name = "charge"
effect = "write"

[[tool]]
name = "slow_charge"
effect = "write"
in_flight = "1h"

[[tool]]
name = "insert"
effect = "write"
items = "rows"

[[tool]]
name = "book"
effect = "write"
marker = { arg = "note" }

[[tool]]
name = "pay"
key = { header = "Idempotency-Key" }

[[tool]]
name = "post"
presume_lost_after = "1ms"
read_back = { tool = "list_posts", matches = "result.json.?posts.orValue([])", complete = "true" }

[[rule]]
name = "large"
when = "has(args.amount) && args.amount > 100"
then = "ask"
"#;

pub const LEDGER: &str = "it's a \"ledger\" $HOME/`x` y.db";

pub struct Scene {
    pub desk: Desk,
    pub guard: Guard,
    /// How many requests have reached the service.
    effects: AtomicUsize,
}

impl Scene {
    pub fn new() -> Self {
        let desk = Desk::new();
        let builder = Guard::builder(SqliteLedger::open(desk.path(LEDGER)).unwrap()).cache_folder(Some(desk::cache()));
        Self { guard: builder.policy("p.toml", POLICY).build().unwrap(), desk, effects: AtomicUsize::new(0) }
    }

    pub fn send(&self, call: Call, answer: &Result<Outcome, Silence>) -> Answer {
        let service = |_: Dispatch| {
            self.effects.fetch_add(1, Ordering::SeqCst);
            std::future::ready(answer.clone())
        };
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            let answer = self.guard.call(call, &service).await;
            answer.deliver().await.unwrap();
            answer
        })
    }

    pub fn call(&self, scope: &str, tool: &str, args: &str) -> Answer {
        self.send(Call::new(scope, tool, args), &Ok(Outcome::returned(r#"{"id": "ch_1"}"#)))
    }

    /// Makes a write whose answer is lost, and gives its id.
    pub fn lose(&self, scope: &str, tool: &str, args: &str) -> String {
        write_of(&self.send(Call::new(scope, tool, args), &Err(Silence::timed_out())))
    }

    pub fn effects(&self) -> usize {
        self.effects.load(Ordering::SeqCst)
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.desk.run(&[args, &["--ledger", LEDGER]].concat())
    }

    /// A member of a write that is a string.
    pub fn member(&self, id: &str, name: &str) -> String {
        let shown: Value = self.guard.command(&json!({"command": "show", "id": id}).to_string()).unwrap();
        shown[name].as_str().unwrap().to_owned()
    }

    /// Pastes the command of a notice that holds `word` into a shell, in another folder, with `typed` in that word's place.
    pub fn paste(&self, answer: &Answer, word: &str, typed: &str) {
        let notice = answer.notice.as_deref().unwrap();
        let commands = notice.match_indices("`onceguard ").map(|(start, _)| {
            let (mut quoted, mut escaped) = (false, false);
            let is_inside = |character: &char| {
                quoted ^= *character == '\'' && !escaped;
                escaped = !quoted && *character == '\\';
                quoted || *character != '`'
            };
            notice[start + 1..].chars().take_while(is_inside).collect::<String>()
        });
        let command = { commands }.find(|command| command.contains(word)).expect(notice).replacen(word, typed, 1);
        self.desk.shell(&format!("cd / && {command}"), "").exits(0);
    }
}

pub fn write_of(answer: &Answer) -> String {
    serde_json::from_str::<Value>(&answer.details).unwrap()["write"].as_str().unwrap().to_owned()
}
