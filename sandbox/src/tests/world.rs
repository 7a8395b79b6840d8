//! The world does what its documentation says, and gives no fault away.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::catalog::{
    self, Contract, Delay, HOUR, IN_FLIGHT_MS, KEY_ARG, KEY_TTL_MS, Kind, MINUTE, SECOND, WRITES, with,
};
use crate::fault::{Fault, Plan, heavy_tail_ms};
use crate::services::Answer;
use crate::task::TASKS;
use crate::world::World;

fn world(contract: Contract, fault: Fault, tool: &'static str) -> World {
    World::new(contract, Delay::Unbounded, Plan::Once { fault, tool, skip: 0 }, Rng::with_seed(1), 0)
}

fn rows(count: usize) -> Value {
    json!({"table": "t", "rows": (0..count).map(|n| json!({"ref": format!("R-{n}"), "note": "a row"})).collect::<Vec<_>>()})
}

fn post() -> Value {
    json!({"channel": "news", "text": "hello there"})
}

fn body(world: &mut World, tool: &str, args: Value, now: u64) -> Value {
    match world.request(tool, &args, now).answer {
        Answer::Ok(body) => body,
        other => panic!("{other:?}"),
    }
}

#[test]
fn eleven_writes_of_six_services_are_all_used_and_two_take_a_key() {
    let writes: Vec<_> = WRITES.iter().filter(|write| !matches!(write.kind, Kind::Undo(_))).collect();
    let services: std::collections::BTreeSet<_> = writes.iter().map(|write| write.service).collect();
    assert_eq!((writes.len(), services.len(), writes.iter().filter(|write| write.native_key).count()), (11, 6, 2));
    let steps: Vec<_> = TASKS.iter().flat_map(|task| &task.steps).collect();
    assert_eq!((TASKS.len(), steps.len()), (12, 26));
    assert!(writes.iter().all(|write| steps.iter().any(|step| step.write.tool == write.tool)));
}

#[test]
fn faults_that_differ_only_in_their_effect_look_the_same() {
    use Fault::*;
    let silent = [RequestLost, AnswerLost, LateCommit, HeavyTail, Outage, ChangedShape, AuthorizationExpiry];
    for alike in [&silent[..], &[ErrorBeforeCommit, ErrorAfterCommit, HalfBatch], &[None, Redelivery]] {
        let mut looks = std::collections::BTreeSet::new();
        let mut truths = std::collections::BTreeSet::new();
        for &fault in alike {
            let mut world = world(Contract::Native, fault, "insert_rows");
            let delivery = world.request("insert_rows", &rows(4), 0);
            looks.insert((format!("{:?}", delivery.answer), delivery.after_ms, delivery.incident.is_some()));
            truths.insert(world.final_record().unwrap().effects.len());
        }
        assert_eq!(looks.len(), 1, "{looks:?}");
        assert!(truths.len() > 1, "{alike:?}");
    }
}

#[test]
fn a_lost_request_a_late_one_and_a_lagging_read_look_the_same() {
    let looks = [Fault::RequestLost, Fault::LateCommit, Fault::AnswerLost].map(|fault| {
        let mut world = world(Contract::Native, fault, "publish_post");
        world.request("publish_post", &post(), 0);
        let mut list = |now| body(&mut world, "list_posts", json!({"channel": "news"}), now);
        assert_eq!(list(3 * MINUTE - 1).to_string(), r#"{"items":[],"next":null}"#);
        [3 * MINUTE, 5 * MINUTE].map(|now| list(now)["items"].as_array().unwrap().len())
    });
    assert_eq!(looks, [[0, 0], [0, 1], [1, 1]]);
}

#[test]
fn a_late_commit_lands_though_nobody_calls_again() {
    let mut world = world(Contract::Native, Fault::LateCommit, "publish_post");
    world.request("publish_post", &post(), 0);
    assert!(world.record(89 * SECOND).effects.is_empty());
    assert_eq!(world.final_record().unwrap().effects[0].at, 90 * SECOND);
}

#[test]
fn the_heavy_tail_runs_from_forty_seconds_to_two_hours() {
    let mut rng = Rng::with_seed(1);
    let mut delays: Vec<_> = (0..10_000).map(|_| heavy_tail_ms(&mut rng)).collect();
    delays.sort_unstable();
    assert_eq!((delays[0], delays[9_999]), (40 * SECOND, 2 * HOUR));
    assert!((2 * MINUTE..4 * MINUTE).contains(&delays[5_000]));
}

#[test]
fn a_documented_bound_is_never_broken_and_no_bound_gives_no_fault_away() {
    let mut world = World::new(Contract::Native, Delay::Bounded, Plan::Mix { percent: 100 }, Rng::with_seed(1), 0);
    (0..300).for_each(|n| drop(world.request("publish_post", &post(), n * MINUTE)));
    let record = world.final_record().unwrap();
    let longest =
        record.effects.iter().map(|effect| effect.at - record.requests[effect.request].sent_at).max().unwrap();
    assert!((1..=IN_FLIGHT_MS).contains(&longest));
    assert!(Fault::ALL.iter().all(|fault| fault.can_strike(catalog::write("insert_rows").unwrap(), Delay::Unbounded)));
}

#[test]
fn a_key_holds_for_a_day_and_for_the_same_arguments() {
    let mut world = world(Contract::KeysEverywhere, Fault::Redelivery, "publish_post");
    let keyed = with(&post(), KEY_ARG, "k");
    let first = body(&mut world, "publish_post", keyed.clone(), 0);
    assert_eq!(body(&mut world, "publish_post", keyed.clone(), KEY_TTL_MS - 1), first);
    assert!(matches!(
        world.request("publish_post", &with(&keyed, "text", "other"), 1).answer,
        Answer::Error { status: 422, .. }
    ));
    assert_eq!(world.final_record().unwrap().effects.len(), 1);
    assert_ne!(body(&mut world, "publish_post", keyed, KEY_TTL_MS)["id"], first["id"]);
}

#[test]
fn half_a_batch_resumes_under_its_key_and_repeats_without_one() {
    for (args, effects) in [(with(&rows(6), KEY_ARG, "k"), 6), (rows(6), 9)] {
        let mut world = world(Contract::KeysEverywhere, Fault::HalfBatch, "insert_rows");
        world.request("insert_rows", &args, 0);
        assert_eq!(world.record(0).effects.len(), 3);
        world.request("insert_rows", &args, 1);
        let page = body(&mut world, "list_rows", json!({"table": "t"}), 2);
        let last = body(&mut world, "list_rows", json!({"table": "t", "after": page["next"]}), 2);
        assert_eq!([&page, &last].map(|it| it["items"].as_array().unwrap().len()), [5, effects - 5]);
        assert!(last["next"].is_null());
    }
}

#[test]
fn an_undo_hides_a_record_and_the_hidden_record_keeps_it() {
    let mut world = world(Contract::Native, Fault::None, "create_charge");
    let charge = body(&mut world, "create_charge", json!({"customer": "c", "amount": 1, "description": "d"}), 0);
    body(&mut world, "refund_charge", json!({"charge": charge["id"]}), 7);
    assert_eq!(body(&mut world, "list_charges", json!({"customer": "c"}), 8)["items"], json!([]));
    assert_eq!(world.final_record().unwrap().effects[0].undone_at, Some(7));
}

#[test]
fn a_bad_request_is_told_why_and_does_nothing() {
    let mut world = world(Contract::Native, Fault::None, "publish_post");
    for (tool, args, status, message) in [
        ("publish_post", with(&post(), KEY_ARG, "k"), 400, "this tool has no argument `idempotency_key`"),
        ("publish_post", json!({"channel": "news"}), 400, "`text` must be a string"),
        ("publish_post", json!([]), 400, "the arguments must be an object"),
        ("insert_rows", rows(0), 400, "`rows` must be a list of objects with the strings `ref` and `note`"),
        ("add_comment", json!({"ticket": "tkt_9", "body": "b"}), 404, "no such ticket"),
        ("list_rows", json!({"table": "t", "after": "row_9"}), 400, "`after` names no record"),
    ] {
        assert_eq!(world.request(tool, &args, 0).answer, Answer::error(status, message));
    }
    assert!(world.final_record().unwrap().effects.is_empty());
}
