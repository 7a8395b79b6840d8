//! The rules that need only a write and its contract, each at the instants where its answer changes.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::call::state::CallState;
use crate::policy::{Limits, Policy};
use crate::record::attempt::{Evidence, Proof};
use crate::record::contract::KeyPlace;
use crate::record::loaded::LoadedWrite;
use crate::record::ticket::{LastRead, Role, Ticket};
use crate::record::write::{Caller, CallerStatus, Write};
use crate::rules::release::{Claim, Ruling};
use crate::rules::resend;

const MINUTE: u64 = 60_000;
const DAY: u64 = 24 * 60 * MINUTE;

const POLICY: &str = r#"version = 1
defaults.clock_skew = "1s"
[[tool]]
name = "declared"
release = "agent"
[[tool]]
name = "bounded"
in_flight = "48h"
[[tool]]
name = "presuming"
presume_lost_after = "1m"
read_back = { tool = "list", matches = "result.json", lag = "10s" }
"#;

/// A write that left at instant 0 and timed out, whose caller has gone. `changes` go into its one attempt.
fn lost(tool: &str, changes: Value) -> LoadedWrite {
    let policy = Policy::load(&[("policy.toml", POLICY)], Limits::default()).unwrap();
    let mut attempt = json!({
        "ticket": "t", "number": 0, "sent_at": 0, "left_by": 0, "license": "no-doubt", "end": "unknown", "ended_at": 0,
    });
    attempt.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
    let gone = Caller { ticket: "t".to_owned(), call_id: "c".to_owned(), since: 0, status: CallerStatus::Gone };
    let write =
        Write { attempts: vec![serde_json::from_value(attempt).unwrap()], callers: vec![gone], ..Write::default() };
    LoadedWrite::unsaved(write, policy.contract_by_name("", tool), "{}", Rc::default())
}

fn ruling(outcome: Claim) -> Ruling {
    Ruling { outcome, by: None, note: None, attempt: None, force: false, items: None }
}

/// The first minute, within three days, at which the ruling is not too early.
fn first_minute(ruling: &Ruling, loaded: &LoadedWrite, kind: Proof) -> Option<u64> {
    (0..3 * DAY / MINUTE).find(|minute| !ruling.is_too_early(loaded, kind, minute * MINUTE))
}

#[test]
fn only_the_agent_waits_out_a_presumption_and_everyone_waits_out_in_flight() {
    let not_applied = ruling(Claim::NotApplied);
    for (tool, changes, agent, person) in [
        ("create_charge", json!({}), 5, 0),
        ("create_charge", json!({"has_ended": true}), 0, 0),
        ("click", json!({}), 0, 0),
        ("declared", json!({}), 0, 0),
        ("presuming", json!({}), 1, 0),
        ("bounded", json!({"has_ended": true}), 48 * 60 + 1, 48 * 60 + 1),
    ] {
        let loaded = lost(tool, changes);
        let minutes = [Proof::Agent, Proof::Person].map(|kind| first_minute(&not_applied, &loaded, kind));
        assert_eq!(minutes, [Some(agent), Some(person)], "{tool}");
    }
}

#[test]
fn a_ruling_waits_only_if_it_lets_something_be_sent_again() {
    let loaded = lost("create_charge", json!({}));
    assert_eq!(first_minute(&ruling(Claim::Applied), &loaded, Proof::Agent), Some(0));
    assert_eq!(first_minute(&ruling(Claim::Partly), &loaded, Proof::Agent), Some(5));
}

#[test]
fn a_key_spares_the_wait_only_if_it_reached_a_listed_argument() {
    for (place, attempt, minute) in [
        (KeyPlace::Arg("idempotency_key".to_owned()), json!({"key": 0}), 0),
        (KeyPlace::Arg("idempotency_key".to_owned()), json!({}), 5),
        (KeyPlace::Header("Idempotency-Key".to_owned()), json!({"key": 0}), 5),
    ] {
        let mut loaded = lost("create_charge", attempt);
        loaded.write.key.place = Some(place);
        assert_eq!(first_minute(&ruling(Claim::NotApplied), &loaded, Proof::Agent), Some(minute));
    }
}

#[test]
fn nobody_overrules_the_tools_answer_and_only_a_person_overrules_a_release() {
    let not_applied = ruling(Claim::NotApplied);
    for (evidence, kind, stands) in [
        (Proof::Answer, Proof::Person, false),
        (Proof::ReadBack, Proof::Person, false),
        (Proof::Agent, Proof::Person, true),
        (Proof::Agent, Proof::Agent, false),
    ] {
        let write = Write { applied: Some(Evidence::new(evidence, 0)), ..lost("declared", json!({})).write };
        assert_eq!(not_applied.objection(&write, kind).is_none(), stands, "{kind:?} against {evidence:?}");
    }
}

#[test]
fn a_ruling_on_an_earlier_attempt_is_refused() {
    let write = lost("declared", json!({})).write;
    let about =
        |attempt| Ruling { attempt: Some(attempt), ..ruling(Claim::NotApplied) }.objection(&write, Proof::Person);
    assert_eq!(about(1), None);
    assert!(about(0).unwrap().contains("its last attempt is 1"));
}

#[test]
fn a_presumption_needs_a_late_and_empty_read_by_a_call_that_has_not_sent() {
    let shows_after = 10_000 + lost("presuming", json!({})).contract.clock_skew_ms;
    let late = LastRead { asked_at: MINUTE + shows_after, attempts: 1, failures: 0, shows_absence: true };
    let presumes = |attempt, read, role, own_attempt| {
        let mut call = CallState::new(lost("presuming", attempt), Ticket { role, ..Ticket::default() });
        (call.ticket.progress.read, call.ticket.progress.attempt) = (Some(read), own_attempt);
        resend::may_presume_lost(&call)
    };
    assert!(presumes(json!({}), late, Role::Retry, None));
    assert!(presumes(json!({"has_ended": true}), LastRead { asked_at: shows_after, ..late }, Role::Retry, None));
    assert!(!presumes(json!({"has_ended": true}), LastRead { asked_at: shows_after - 1, ..late }, Role::Retry, None));
    assert!(!presumes(json!({}), LastRead { asked_at: late.asked_at - 1, ..late }, Role::Retry, None));
    assert!(!presumes(json!({}), LastRead { shows_absence: false, ..late }, Role::Retry, None));
    assert!(!presumes(json!({}), LastRead { attempts: 0, ..late }, Role::Retry, None));
    assert!(!presumes(json!({"end": "pending"}), late, Role::Retry, None));
    assert!(!presumes(json!({}), late, Role::Reconcile, None));
    assert!(!presumes(json!({}), late, Role::Own, Some(0)));
}

#[test]
fn a_write_in_doubt_may_be_retried_for_a_day_or_until_it_has_settled() {
    for (tool, until) in [("create_charge", DAY), ("bounded", 2 * DAY + 10 * MINUTE)] {
        let loaded = lost(tool, json!({}));
        assert_eq!([until - 1, until].map(|now| loaded.may_be_retried(now)), [true, false], "{tool}");
        assert!(loaded.is_open(u64::MAX));
    }
}

#[test]
fn an_applied_write_waits_for_its_caller_for_as_long_as_a_repeat_would_matter() {
    for (tool, kind, until) in [
        ("create_charge", Proof::Answer, 30 * DAY),
        ("declared", Proof::Answer, 30 * DAY),
        ("click", Proof::Person, 30 * DAY),
        ("click", Proof::Answer, 10 * MINUTE),
    ] {
        let mut loaded = lost(tool, json!({}));
        loaded.write.applied = Some(Evidence::new(kind, 0));
        assert_eq!([until - 1, until].map(|now| loaded.is_open(now)), [true, false], "{tool}");
        loaded.write.callers.clear();
        assert!(!loaded.is_open(0));
    }
}

#[test]
fn only_a_write_that_was_in_doubt_is_owed() {
    assert!(!lost("create_charge", json!({"end": "failed"})).write.is_owed());
    let mut write = lost("create_charge", json!({})).write;
    assert!(!write.is_owed());
    write.clear_doubt(&Evidence::new(Proof::Person, 0));
    assert!(write.is_owed());
    assert!(!Write { dropped: true, ..write.clone() }.is_owed());
    assert!(!Write { replaced_by: Some("other".into()), ..write }.is_owed());
}

#[test]
fn a_listed_key_is_not_relied_on_once_a_service_may_have_forgotten_it() {
    let mut loaded = lost("create_charge", json!({"key": 0}));
    loaded.write.key.place = Some(KeyPlace::Arg("idempotency_key".to_owned()));
    assert_eq!([DAY / 2 - 1, DAY / 2].map(|now| loaded.carries_listed_key(now)), [true, false]);
}
