//! What holds of any policy and of any answer, checked on seeded, mangled ones.
#![cfg(test)]

#[path = "support/ledger.rs"]
#[expect(dead_code, reason = "only the simulation loses commits")]
mod ledger;

use ledger::FragileLedger;
use onceguard_guest::{Body, Call, Document, Effect, Guard, Outcome, OutcomeKind, Step};
use serde_json::{Value, json};

const DENIAL: &str = "version = 1\n[[rule]]\nname = 'never'\nwhen = \"tool == 'wipe'\"\nthen = 'deny'";
pub const CONTRACTS: &str = r#"version = 1
[[tool]]
name = "post"
effect = "write"
[[tool]]
name = "create_charge"
effect = "write"
in_flight = "1s"
marker = { arg = "description" }
[tool.read_back]
tool = "list_charges"
args = "{}"
matches = "result.json.data.filter(c, c.description.contains(marker))"
complete = "!result.json.has_more"
lag = "0s"
"#;
/// Any charge that was sent at 0 has landed by then.
const LATER: u64 = 60_000;

pub fn configure(texts: &[&str]) -> Result<Guard, String> {
    let named = |(number, text): (usize, &&str)| Document { name: number.to_string(), text: (*text).to_owned() };
    Guard::configure(&texts.iter().enumerate().map(named).collect::<Vec<_>>(), r#"{"lint":true}"#)
}

fn call(guard: &Guard, ledger: &mut FragileLedger, ticket: &str, tool: &str) -> Step {
    let args = r#"{"customer":"c","amount":5,"description":"tea"}"#;
    let [scope, id, server, tool, args, context] = ["s", "c1", "", tool, args, "{}"].map(str::to_owned);
    ledger.transact(|ledger| guard.before_call(ledger, ticket, &Call { scope, id, server, tool, args, context }, 0))
}

/// A policy is refused at a place that is in it, or else it loosens no rule above it and sends no write unflushed.
/// Gives whether it loaded.
pub fn check_policy(text: &str) -> bool {
    let guard = match configure(&[DENIAL, text]) {
        Ok(guard) => guard,
        Err(refusal) => {
            let refusal: Value = serde_json::from_str(&refusal).unwrap();
            let diagnostics = refusal["diagnostics"].as_array().unwrap();
            assert!(!diagnostics.is_empty());
            let text = text.replace("\r\n", "\n");
            for place in diagnostics.iter().map(|it| &it["place"]).filter(|place| place["file"] == "1") {
                let [line, column] = ["line", "column"].map(|name| place[name].as_u64().unwrap() as usize);
                let line = text.split(['\n', '\r']).nth(line - 1).unwrap();
                assert!(line.contains(place["source"].as_str().unwrap()), "{place}");
                assert!((1..=line.chars().count() + 1).contains(&column), "{place}");
            }
            return false;
        }
    };
    assert!(serde_json::from_str::<Value>(&guard.configuration()).unwrap()["warnings"].is_array());
    let denied = call(&guard, &mut FragileLedger::default(), "t", "wipe");
    assert!(matches!(&denied, Step::Reply(reply) if reply.effect == Effect::NotApplied), "{denied:?}");
    let mut ledger = FragileLedger::default();
    if matches!(call(&guard, &mut ledger, "t", "create_charge"), Step::Send(request) if request.for_agent) {
        assert_eq!(ledger.unflushed(), 0);
    }
    true
}

/// With no rule of its own, a declared write is applied on a success, which a replay gets byte for byte. No error's
/// text has it sent again. Gives the effect.
pub fn check_answer(guard: &Guard, kind: OutcomeKind, value: &str) -> Effect {
    let mut ledger = FragileLedger::default();
    assert!(matches!(call(guard, &mut ledger, "t1", "post"), Step::Send(_)));
    let outcome = Outcome { kind, value: value.to_owned(), lossy: false };
    let Step::Reply(reply) = ledger.transact(|ledger| guard.after_result(ledger, "t1", 0, &outcome, 0)) else {
        panic!("there is nothing to wait for or to send")
    };
    assert!(matches!(reply.body, Body::AsReturned), "{reply:?}");
    let parsed = serde_json::from_str::<Value>(value);
    match &parsed {
        // The protocol's own codes say that the tool never ran.
        Ok(error) if kind == OutcomeKind::Raised && error["code"].is_number() => {
            assert_ne!(reply.effect, Effect::Applied);
        }
        Ok(result) if kind == OutcomeKind::Returned && result["isError"] != true => {
            assert_eq!(reply.effect, Effect::Applied);
        }
        Ok(_) => assert_eq!(reply.effect, Effect::Unknown),
        Err(_) => {}
    }
    ledger.transact(|ledger| guard.finish(ledger, "t1", true, 0));
    match call(guard, &mut ledger, "t2", "post") {
        Step::Reply(replay) => match replay.body {
            Body::Recorded(recorded) => assert_eq!(recorded.value, value),
            _ => assert!(reply.effect != Effect::Applied || parsed.is_err(), "{replay:?}"),
        },
        step => assert_eq!(reply.effect, Effect::NotApplied, "{step:?}"),
    }
    reply.effect
}

/// What a read-back makes of a page, in which `MARKER` stands for the write's own: `NotApplied` if it sends again.
/// It finds only a marker that is there, and takes absence only from a page that says that it is the last.
pub fn check_page(guard: &Guard, page: &str) -> Effect {
    let mut ledger = FragileLedger::default();
    let Step::Send(write) = call(guard, &mut ledger, "t1", "create_charge") else { panic!("it was not sent") };
    let args: Value = serde_json::from_str(&write.args).unwrap();
    let step = ledger.transact(|ledger| guard.on_timeout(ledger, "t1", 0, "timed-out", LATER));
    assert!(matches!(&step, Step::Send(read) if !read.for_agent), "{step:?}");
    let value = page.replace("MARKER", args["description"].as_str().unwrap());
    let outcome = Outcome { kind: OutcomeKind::Returned, value, lossy: false };
    let says = |word| page.contains(word) || page.contains("\\u");
    match ledger.transact(|ledger| guard.after_result(ledger, "t1", 1, &outcome, LATER)) {
        Step::Reply(reply) if reply.effect == Effect::Applied => {
            assert!(says("MARKER"));
            Effect::Applied
        }
        Step::Send(request) if request.for_agent => {
            assert!(says("data") && says("has_more") && says("false"));
            Effect::NotApplied
        }
        _ => Effect::Unknown,
    }
}

fn mangle(random: &mut fastrand::Rng, text: &str) -> String {
    let pieces = ["\"", "'", "\\", "\n", "\r", "[", "]", "{", "}", ",", "=", ".", "0", " ", "é", "\\ud83d", "", "[]"];
    let mut characters: Vec<char> = text.chars().collect();
    for _ in 0..random.usize(..3) {
        let at = random.usize(..characters.len());
        characters.splice(at..at + random.usize(..2), random.choice(pieces).unwrap().chars());
    }
    characters.into_iter().collect()
}

fn in_text(text: &str) -> String {
    json!({"content": [{"type": "text", "text": text}]}).to_string()
}

#[test]
fn a_mangled_policy_is_refused_at_a_true_place_or_loosens_nothing() {
    let mut random = fastrand::Rng::with_seed(1);
    let loaded = (0..300).filter(|_| check_policy(&mangle(&mut random, CONTRACTS))).count();
    assert!((50..250).contains(&loaded), "{loaded}");
}

#[test]
fn a_mangled_answer_is_applied_only_if_it_is_a_success() {
    let (guard, mut random) = (configure(&[CONTRACTS]).unwrap(), fastrand::Rng::with_seed(2));
    let answers = [
        (OutcomeKind::Returned, r#"{"content":[{"type":"text","text":"{\"id\":1.10}"}],"isError":false}"#),
        (OutcomeKind::Returned, r#"{"content":[{"type":"text","text":"429: 'tea' was not sent"}],"isError":true}"#),
        (OutcomeKind::Raised, r#"{"type":"jsonrpc","code":-32603,"message":"[POST /x] 400: {\"error\":[]}"}"#),
    ];
    let mut effects = Vec::new();
    for (kind, value) in answers.into_iter().cycle().take(600) {
        effects.push(check_answer(&guard, kind, &mangle(&mut random, value)));
    }
    assert!(effects.contains(&Effect::Applied) && effects.contains(&Effect::Unknown));
}

#[test]
fn a_page_that_is_cut_or_mangled_never_hides_the_write() {
    let (guard, mut random) = (configure(&[CONTRACTS]).unwrap(), fastrand::Rng::with_seed(3));
    let empty = r#"{"has_more":false,"data":[]}"#;
    let page = format!("{{\"last\":\n{empty}\n,\"has_more\":false,\"data\":[{{\"description\":\"MARKER\"}}]}}");
    assert_eq!(check_page(&guard, &in_text(empty)), Effect::NotApplied);
    assert_eq!(check_page(&guard, &in_text(&page)), Effect::Applied);
    for end in 0..page.len() {
        assert_eq!(check_page(&guard, &in_text(&page[..end])), Effect::Unknown, "{}", &page[..end]);
    }
    let page = r#"{"has_more":false,"data":[{"description":"MARKER"}]}"#;
    for mangled in (0..400).map(|_| mangle(&mut random, page)).filter(|it| it.contains("MARKER")) {
        assert_ne!(check_page(&guard, &in_text(&mangled)), Effect::NotApplied, "{mangled}");
    }
}
