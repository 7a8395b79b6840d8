//! What a single policy means.

use super::*;
use crate::base::glob;

const FULL: &str = include_str!("full.toml");

fn load_text(text: &str) -> Policy {
    Policy::load(&[("full.toml", text)], Limits::default()).unwrap()
}

#[test]
fn a_full_entry_becomes_its_contract() {
    let policy = load_text(FULL);
    let expected = json!({
        "class": "write", "declared": true, "source": "full.toml:9",
        "identity": {"paths": ["customer", "amount"]}, "target": {"paths": ["customer"]},
        "across_scopes": false, "items": null, "atomic": true, "conditional": false, "repeat": "confirm",
        "release": "person", "repeat_window_ms": 600_000, "retention_ms": null,
        "max_wait_ms": 4000, "clock_skew_ms": 1000,
        "timeout_ms": 30_000, "in_flight_ms": 120_000,
        "key": {"place": {"arg": "idempotency_key"}, "format": "uuid", "max_length": null, "ttl_ms": 86_400_000,
            "caches_errors": false, "resumes": false},
        "marker": {"arg": "description", "text": " [{marker}]"},
        "outcomes": [{"when": "result.text.contains('card_declined')", "is": "not-applied", "silent": false}],
        "read_back": {"tool": "list_charges", "args": "{'customer': args.customer}",
            "matches": "result.json.data.filter(c, c.description.contains(marker))", "complete": "!result.json.has_more",
            "next": "{'starting_after': result.json.last_id}", "returns": "match", "lag_ms": 5000, "horizon_ms": null,
            "before": false, "after": false},
        "undo": {"tool": "refund_charge", "args": "{'charge': result.json.id}"},
        "redact": [], "adds": true,
    });
    assert_eq!(json!(call("create_charge").under(&policy)), expected);
    let [rule] = policy.rules() else { panic!() };
    assert_eq!(
        (rule.name.as_str(), rule.then, rule.expires_ms, rule.reads),
        ("large-charges", Then::Ask, 3_600_000, false)
    );
    assert_eq!(policy.warnings(), []);
}

#[test]
fn the_other_settings_arrive_too() {
    let policy = load(&[r#"
        [[tool]]
        name = "insert"
        identity = "[args.table, item.id]"
        across = "scopes"
        items = "rows"
        conditional = true
        release = "agent"
        repeat = "replay"
        redact = "card.number"
        key = { header = "X-Key", format = "hex", max_length = 25, caches_errors = true, resumes = true }
        marker = { arg = "item.note", text = " ({marker})" }
        outcome = [{ when = "resend", is = "unknown", silent = true }]
        read_back = { tool = "rows", matches = "result.json.ok", horizon = "1d", before = true, after = true }
    "#]);
    let contract = json!(call("insert").under(&policy));
    for (pointer, expected) in [
        ("/identity", json!({"expr": "[args.table, item.id]"})),
        ("/across_scopes", json!(true)),
        ("/items", json!("rows")),
        ("/atomic", json!(false)),
        ("/conditional", json!(true)),
        ("/release", json!("agent")),
        ("/repeat", json!("replay")),
        ("/redact", json!(["card.number"])),
        (
            "/key",
            json!({"place": {"header": "X-Key"}, "format": "hex", "max_length": 25, "ttl_ms": null, "caches_errors": true, "resumes": true}),
        ),
        ("/marker/text", json!(" ({marker})")),
        ("/outcomes/0/silent", json!(true)),
        ("/read_back/horizon_ms", json!(86_400_000)),
        ("/read_back/before", json!(true)),
        ("/read_back/after", json!(true)),
    ] {
        assert_eq!(contract.pointer(pointer), Some(&expected), "{pointer}");
    }
}

#[test]
fn how_a_file_was_saved_changes_nothing() {
    let plain = load_text(FULL);
    for text in [format!("\u{feff}{FULL}"), FULL.replace('\n', "\r\n"), FULL.replace('\n', "\r")] {
        let policy = load_text(&text);
        assert_eq!(policy.digest(), plain.digest());
        assert_eq!(json!(call("create_charge").under(&policy)), json!(call("create_charge").under(&plain)));
    }
    assert_ne!(load_text(&FULL.replace("50000", "50001")).digest(), plain.digest());
}

#[test]
fn durations_read_as_people_type_them() {
    for typed in [
        "5400s",
        "90 min",
        "1h30m",
        "1.5 hours",
        "1 Hour, 30 Minutes",
        "1h and 30m",
        " 1h 30m ",
        "90\u{a0}min",
        "5400000ms",
    ] {
        let policy = load(&[&format!("defaults.timeout = \"{typed}\"")]);
        assert_eq!(call("send").under(&policy).timeout_ms, Some(5_400_000), "{typed}");
    }
}

#[test]
fn defaults_reach_tools_with_no_entry_and_leave_them_undeclared() {
    let policy = load(&["defaults = { max_wait = '9s', redact = ['a'] }\n[[tool]]\nname = 'pay'\nredact = ['b']"]);
    let (bare, declared) = (call("send").under(&policy), call("pay").under(&policy));
    assert_eq!(
        (bare.declared, bare.repeat, bare.release, bare.max_wait_ms),
        (false, Repeat::Allow, Release::Agent, 9000)
    );
    assert_eq!(
        (declared.declared, declared.class, declared.repeat, declared.release),
        (true, Class::Write, Repeat::Confirm, Release::Person)
    );
    assert_eq!((declared.max_wait_ms, declared.redact.as_slice()), (9000, ["b".to_owned(), "a".to_owned()].as_slice()));
    assert_eq!(call("send").under(&load(&["defaults.release = 'person'"])).release, Release::Person);
}

#[test]
fn the_effect_of_defaults_is_only_for_tools_with_no_entry() {
    let policy = load(&["defaults.effect = 'read'\n[[tool]]\nname = 'pay'"]);
    assert_eq!((call("send").under(&policy).class, call("pay").under(&policy).class), (Class::Read, Class::Write));
    assert_eq!(
        Call { read_only: Some(true), ..call("get_x") }.under(&load(&["defaults.effect = 'write'"])).class,
        Class::Write
    );
}

#[test]
fn the_first_entry_that_fits_wins() {
    let policy = load(&[r#"tool = [
        { name = "api", when = "args.method == 'GET'", effect = "read" },
        { name = ["api", "put_*"], server = "s3*", effect = "idempotent" },
        { name = "*", timeout = "1s" },
    ]"#]);
    assert_eq!(call_with("api", json!({"method": "GET"})).under(&policy).class, Class::Read);
    assert_eq!(call_with("api", json!({"method": "POST"})).under(&policy).timeout_ms, Some(1000));
    assert_eq!(Call { server: "s3-eu", ..call("put_object") }.under(&policy).class, Class::Idempotent);
    assert!(Rc::ptr_eq(&call("put_object").under(&policy), &call("get_user").under(&policy)));
}

#[test]
fn a_when_that_fails_gives_a_write_with_no_facts() {
    let policy = load(&[
        "tool = [{ name = 'api', when = 'args.safe', effect = 'idempotent', in_flight = '1s', redact = ['x'] }, { name = 'api', effect = 'read' }]",
    ]);
    let contract = call_with("api", json!({})).under(&policy);
    assert_eq!(
        (contract.class, contract.declared, contract.in_flight_ms, contract.redact.len()),
        (Class::Write, true, None, 1)
    );
}

#[test]
fn a_policy_only_lowers_limits() {
    let policy = load(&["limits = { message_bytes = '2 KiB', depth = 9000, result_bytes = 5000 }"]);
    assert_eq!(policy.limits(), Limits { message_bytes: 2048, result_bytes: 5000, ..Limits::default() });
    let refused = errors(&["limits.policy_bytes = '1 KiB'", &"#".repeat(1024)]);
    assert_eq!(refused[0].message, "the policy has 1036 bytes, more than the limit of 1024");
}

#[test]
fn a_sealed_policy_comes_first() {
    let sealed = Some("version = 1\n[[tool]]\nname = 'pay'");
    let tiny = Limits { policy_bytes: 1, ..Limits::default() };
    let policy = Policy::load_under(sealed, &[], tiny).unwrap();
    assert!(policy.is_sealed() && !load(&[]).is_sealed());
    assert_eq!(call("pay").under(&policy).source, "sealed policy:3");
    let later = [("team.toml", "version = 1\ndefaults.repeat = 'allow'")];
    let refused = Policy::load_under(sealed, &later, Limits::default()).err().unwrap();
    assert_eq!(refused[0].message, "`repeat` loosens what is set at sealed policy:3");
}

#[test]
fn a_damaged_seal_is_refused() {
    let read = |layout: u32, length: u32, room| sealed::read(layout.to_le_bytes(), length.to_le_bytes(), room).ok();
    assert_eq!((read(1, 0, b"    "), read(1, 2, b"ab  ")), (Some(None), Some(Some("ab"))));
    assert_eq!([read(2, 2, b"ab  "), read(1, 5, b"ab  "), read(1, 2, b"a\xff  ")], [None; 3]);
}

#[test]
fn globs_overlap_exactly_when_some_name_fits_both() {
    let all = |letters: &[&str], length| {
        (0..length).fold(vec![String::new()], |shorter: Vec<String>, _| {
            shorter
                .iter()
                .flat_map(|start| letters.iter().map(move |letter| format!("{start}{letter}")))
                .chain([String::new()])
                .collect()
        })
    };
    let (patterns, names) = (all(&["a", "b", "*"], 3), all(&["a", "b"], 6));
    for left in &patterns {
        let regex = regex_lite::Regex::new(&format!("^{}$", left.replace('*', ".*"))).unwrap();
        assert!(names.iter().all(|name| glob::matches(left, name) == regex.is_match(name)), "{left}");
        for right in &patterns {
            let shared = names.iter().any(|name| glob::matches(left, name) && glob::matches(right, name));
            assert_eq!(glob::overlap(left, right).is_some(), shared, "{left} and {right}");
        }
    }
}
