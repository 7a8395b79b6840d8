//! `replay`, on traffic that the library recorded on a virtual clock.

use std::cell::RefCell;
use std::collections::BTreeSet;

use onceguard::{Answer, Call, Dispatch, Guard, Outcome, Silence, SqliteLedger, Step, Tools};
use onceguard_sandbox::Clock;
use serde_json::{Value, json};

use crate::desk::{Desk, Ran, cache};

const POLICY: &str = r#"version = 1
[[tool]]
name = "charge"
key = { arg = "idempotency_key", ttl = "1h" }
[[tool.outcome]]
when = "result.text == 'declined'"
is = "not-applied"
[[tool]]
name = "post"
in_flight = "1m"
marker = { arg = "text" }
read_back = { tool = "list", matches = "result.json.filter(it, it.contains(marker))", complete = "true", lag = "0s" }
[[rule]]
name = "large"
when = "tool == 'charge' && args.n > 1"
then = "ask"
"#;

#[derive(Clone, Copy)]
enum Fate {
    Done,
    AnswerLost,
    RequestLost,
    Declined,
    Unavailable,
}

/// A service whose writes meet these fates in turn, and then succeed.
#[derive(Default)]
struct Service {
    fates: RefCell<Vec<Fate>>,
    records: RefCell<Vec<String>>,
}

impl Tools for Service {
    fn run(&self, request: Dispatch) -> impl Future<Output = Result<Outcome, Silence>> + Send + 'static {
        if request.tool == "list" {
            return std::future::ready(Ok(Outcome::returned(json!(self.records).to_string())));
        }
        let fate = self.fates.borrow_mut().pop().unwrap_or(Fate::Done);
        self.records.borrow_mut().extend(matches!(fate, Fate::Done | Fate::AnswerLost).then_some(request.args));
        std::future::ready(match fate {
            Fate::Done => Ok(Outcome::returned(r#"{"ok": true}"#)),
            Fate::AnswerLost | Fate::RequestLost => Err(Silence::timed_out()),
            Fate::Declined => {
                Ok(Outcome::returned(r#"{"isError":true,"content":[{"type":"text","text":"declined"}]}"#))
            }
            Fate::Unavailable => Ok(Outcome::new(onceguard::OutcomeKind::Raised, r#"{"message":"no","status":503}"#)),
        })
    }
}

struct Recording {
    desk: Desk,
    clock: Clock,
    guard: Guard,
    service: Service,
}

impl Recording {
    fn new(policy: &str, shadow: bool) -> Self {
        let (desk, clock) = (Desk::new(), Clock::default());
        let builder = Guard::builder(SqliteLedger::open(desk.path("ledger.db")).unwrap()).cache_folder(Some(cache()));
        let guard = builder.policy("old.toml", policy).shadow(shadow).runtime(clock.clone()).build().unwrap();
        Self { desk, clock, guard, service: Service::default() }
    }

    fn call(scope: &str, tool: &str, args: &Value) -> Call {
        let arguments = if tool == "charge" { json!({"idempotency_key": {}}) } else { json!({"text": {}}) };
        let context = json!({"definition": {"inputSchema": {"properties": arguments}}}).to_string();
        Call { context, ..Call::new(scope, tool, args.to_string()) }
    }

    async fn make(&self, call: Call, fates: &[Fate]) -> Answer {
        self.service.fates.replace(fates.iter().rev().copied().collect());
        self.guard.call(call, &self.service).await
    }

    fn play(&self, calls: &[(&str, Value, &[Fate])]) {
        let played = self.clock.run(async {
            for (tool, args, fates) in calls {
                self.make(Self::call("s", tool, args), fates).await.deliver().await.unwrap();
            }
        });
        played.unwrap();
    }

    /// An agent and a person who do anything at all.
    async fn wander(&self, scope: &str, random: &mut fastrand::Rng) {
        use Fate::*;
        let mut details = Value::Null;
        for _ in 0..12 {
            self.clock.sleep(random.choice([0, 1000, 1000, 90_000, 700_000]).unwrap()).await;
            let (write, outcome) = (&details["write"], random.choice(["applied", "not-applied"]));
            let commands = [
                json!({"command": "confirm", "id": details["hold"]}),
                json!({"command": "approve", "id": write}),
                json!({"command": "reconcile", "id": write}),
                json!({"command": "drop", "id": write}),
                json!({"command": "resolve", "id": write, "outcome": outcome}),
            ];
            if let Some(command) = commands.get(random.usize(..10)) {
                self.guard.review(&command.to_string(), &self.service).await.deliver().await.unwrap();
            }
            let (tool, args) = match random.choice(["charge", "post", "post", "mail", "mail", "onceguard"]).unwrap() {
                "onceguard" if self.guard.settings().tools.is_empty() => continue,
                tool @ "onceguard" => {
                    let action = random.choice(["check", "wait", "release"]);
                    (tool, json!({"action": action, "id": write, "outcome": outcome, "evidence": "I looked"}))
                }
                tool => (tool, json!({"n": random.u8(1..3), "text": random.choice(["a b", "a b", "c d"])})),
            };
            let call = Self::call(scope, tool, &args);
            if tool != "onceguard" && random.u8(..8) == 0 {
                self.crash_during(&call, random.bool());
                continue;
            }
            let fates = [(); 3].map(|()| random.choice([Done, Done, AnswerLost, RequestLost, Declined, Unavailable]));
            let answer = self.make(call, &fates.map(Option::unwrap)).await;
            details = serde_json::from_str(&answer.details).unwrap();
            if random.u8(..6) > 0 {
                answer.deliver().await.unwrap();
            }
        }
    }

    /// The host dies before it finishes the ticket.
    fn crash_during(&self, call: &Call, after_answer: bool) {
        let (ticket, now) = (self.guard.new_ticket(), self.clock.now());
        if let Step::Send(request) = self.guard.before_call(&ticket, call, now).unwrap()
            && request.for_agent
            && after_answer
        {
            self.guard.after_result(&ticket, request.number, &Outcome::returned("{}"), now).unwrap();
        }
    }

    fn run(&self, args: &[&str]) -> Ran {
        self.desk.run(&[args, &["--ledger", "ledger.db"]].concat())
    }

    fn replay(&self, policy: &str, flags: &[&str]) -> Ran {
        self.desk.write("new.toml", policy);
        self.run(&[&["replay", "--policy", "new.toml"], flags].concat())
    }

    fn differences(&self, policy: &str) -> Vec<String> {
        let brief =
            |it: &Value| format!("{} {}: {} -> {}", it["tool"], it["on"], it["was"], it["would"]).replace('"', "");
        self.replay(policy, &["--json"]).exits(1).json_lines().iter().map(brief).collect()
    }
}

#[test]
fn the_same_policy_in_other_words_changes_no_decision() {
    for shadow in [false, true] {
        let recording = Recording::new(POLICY, shadow);
        let wandered = recording.clock.run(async {
            for seed in 0..40 {
                recording.wander(&format!("seed-{seed}"), &mut fastrand::Rng::with_seed(seed)).await;
            }
        });
        wandered.unwrap();
        let log = recording.run(&["log", "--json"]).exits(0);
        // With another digest, nothing is put down to a missing fact.
        recording.replay(&format!("{POLICY}# reworded"), &[]).exits(0).prints(" 0 different decisions");
        assert_eq!(recording.run(&["log", "--json"]).out, log.out);

        let member = if shadow { "would" } else { "decision" };
        let seen: BTreeSet<_> = log.json_lines().iter().map(|line| line[member].as_str().map(str::to_owned)).collect();
        let enforced = ["recovered", "approve", "confirm", "release", "resolve", "gone", "ask-later", "needs-release"];
        let wanted = ["send", "joined", "needs-confirmation", "needs-approval"].iter();
        for decision in wanted.chain(enforced.iter().filter(|_| !shadow)) {
            assert!(seen.contains(&Some((*decision).to_owned())), "the traffic has no `{decision}`");
        }
    }
}

#[test]
fn a_decision_that_hung_on_a_description_and_the_repeat_option_is_reproduced() {
    let mut recording = Recording::new("version = 1", false);
    recording.guard = recording.guard.to_builder().options(r#"{"repeat": "auto"}"#).build().unwrap();
    let context = json!({"definition": {"description": "Publishes a message to every queue."}}).to_string();
    let played = recording.clock.run(async {
        for _ in 0..2 {
            let call = Call { context: context.clone(), ..Call::new("s", "fanout", "{}") };
            recording.make(call, &[]).await.deliver().await.unwrap();
        }
    });
    played.unwrap();
    assert_eq!(recording.service.records.borrow().len(), 1);
    assert!(!recording.run(&["log", "--json"]).out.contains("every queue"));
    recording.replay("version = 1 # reworded", &[]).exits(0).prints(" 0 different decisions");
    let differences = recording.differences("version = 1\ndefaults.adds = false");
    assert_eq!(differences, ["fanout call: needs-confirmation -> send"]);
}

#[test]
fn another_policy_lists_what_it_would_change() {
    let recording = Recording::new("version = 1", false);
    recording.play(&[
        ("charge", json!({"n": 1}), &[Fate::Declined]),
        ("charge", json!({"n": 2}), &[]),
        ("charge", json!({"n": 0}), &[Fate::AnswerLost]),
        ("post", json!({"text": "a"}), &[]),
        ("post", json!({"text": "a"}), &[]),
        ("post", json!({"text": "b"}), &[Fate::AnswerLost]),
        ("mail", json!({}), &[]),
    ]);
    let expected = [
        "charge verdict: failed -> not-applied",
        "charge call: send -> needs-approval",
        "charge next: needs-release -> send",
        "post call: send -> needs-confirmation",
        "post next: needs-release -> read-back",
    ];
    assert_eq!(recording.differences(POLICY), expected);
    let ran = recording.replay(POLICY, &[]).prints("would be needs-approval, by the rule `large`");
    assert!(ran.err.contains("1 read-back could not be made") && ran.err.contains("1 send never happened"), "{ran:#?}");
    assert_eq!(
        recording.differences("version = 1\n[[tool]]\nname = 'mail'\neffect = 'read'"),
        ["mail call: send -> pass"]
    );
    recording.replay(POLICY, &["--scope", "other"]).exits(1).complains("no call to replay", "onceguard log");
}

#[test]
fn what_the_log_hides_makes_a_difference_uncertain() {
    let rule =
        |when| format!("version = 1\n[[tool]]\nname = '*'\n[[rule]]\nname = 'r'\nwhen = \"{when}\"\nthen = 'deny'");
    let policy = rule("tool == 'login' && args.password == 'hunter2'");
    let recording = Recording::new(&policy, false);
    let long = |end| json!({"text": format!("{}{end}", "a".repeat(9000))});
    let logins = ["hunter2", "x", "y"].map(|password| ("login", json!({"password": password}), &[][..]));
    recording.play(&[&logins[..], &[("post", long(1), &[]), ("post", long(2), &[])]].concat());

    assert!(recording.replay(&policy, &[]).exits(0).err.contains("5 calls could not be rebuilt exactly"));
    let ran = recording.replay(&rule("tool == 'post'"), &["--json"]).exits(1);
    let doubts: Vec<_> = ran.json_lines().iter().map(|it| it["uncertain"].clone()).collect();
    assert_eq!(doubts, ["an argument was redacted", "its arguments were cut", "its arguments were cut"]);
    assert!(!ran.out.contains("hunter2"));
}

#[test]
fn the_log_shows_what_a_guard_in_shadow_would_have_done() {
    let recording = Recording::new(POLICY, true);
    recording.play(&[("charge", json!({"n": 2}), &[]), ("post", json!({}), &[]), ("post", json!({}), &[])]);
    assert_eq!(recording.service.records.borrow().len(), 3);
    let ran = recording.run(&["log", "--would"]).exits(0).prints("would=needs-approval rule=large ");
    assert_eq!(ran.prints("would=needs-confirmation because_of=").out.lines().count(), 2);
    let lenient = POLICY.replace("args.n > 1", "args.n > 5");
    assert_eq!(recording.differences(&lenient), ["charge call: needs-approval -> send"]);
}
