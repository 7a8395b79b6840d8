//! A later policy may add and tighten, and nothing else.

use super::*;
use crate::expr::tests::Random;

const PAY: &str = "[[tool]]\nname = 'pay'\nin_flight = '1m'\nkey = { arg = 'k', ttl = '1h' }";
const RULE: &str = "[[rule]]\nname = 'big'\nwhen = \"tool == 'pay' && args.amount > 5\"\nthen = 'deny'";

fn assert_refused(earlier: &str, later: &str, message: &str) {
    let found = errors(&[earlier, later]);
    let error =
        found.iter().find(|error| error.message.contains(message)).unwrap_or_else(|| panic!("{later}: {found:#?}"));
    let (place, related) = (error.place.as_ref().unwrap(), error.related.as_ref().unwrap());
    assert_eq!((place.file.as_str(), related.file.as_str()), ("b.toml", "a.toml"), "{later}");
    assert!(error.message.ends_with(&format!(" at a.toml:{}", related.line)), "{error}");
}

#[test]
fn labels_can_be_turned_on_but_not_off() {
    assert_refused("label_sources = true", "label_sources = false", "loosens");
    assert!(try_load(&["label_sources = false", "label_sources = true"]).unwrap().labels_sources());
}

#[test]
fn no_setting_of_a_contract_can_be_loosened_by_any_route() {
    for setting in [
        "effect = 'read'",
        "effect = 'idempotent'",
        "repeat = 'allow'",
        "repeat = 'auto'",
        "adds = false",
        "refusals = 'trust'",
        "presume_lost_after = '1h'",
        "release = 'agent'",
        "repeat_window = '1s'",
        "clock_skew = '0s'",
        "in_flight = '1s'",
        "conditional = true",
        "identity = ['nonce']",
        "target = ['nonce']",
        "items = 'rows'",
        "key.ttl = '2h'",
        "key.header = 'K'",
        "key.resumes = true",
        "marker = { arg = 'note' }",
        "outcome = [{ when = 'result.error', is = 'not-applied' }]",
        "read_back = { tool = 'get_pay', matches = 'false' }",
        "undo = { tool = 'x', args = '{}' }",
    ] {
        let name = setting.split(' ').next().unwrap();
        for header in [
            "[defaults]",
            "[[tool]]\nname = 'pay'",
            "[[tool]]\nname = ['x', 'p*']",
            "[[tool]]\nname = '*'\nserver = 's'",
            "[[tool]]\nname = 'pay'\nwhen = 'args.x'",
        ] {
            assert_refused(PAY, &format!("{header}\n{setting}"), &format!("`{name}` loosens"));
        }
    }
}

#[test]
fn other_routes_are_closed_too() {
    for (earlier, later, message) in [
        ("[[tool]]\nname = 'create_*'", "[[tool]]\nname = '*_issue'\nrepeat = 'allow'", "`repeat` loosens"),
        ("[[tool]]\nname = 'pay'\nwhen = 'args.x'", "[[tool]]\nname = 'pay'\nin_flight = '9h'", "`in_flight` loosens"),
        ("[[tool]]\nname = 'put'\nitems = 'rows'", "[[tool]]\nname = 'put'\natomic = true", "`atomic` loosens"),
        ("[[tool]]\nname = 'edit_file'", "use = ['filesystem']", "`repeat` in the pack `filesystem` loosens"),
        ("defaults.release = 'person'", "use = ['filesystem']", "`release` in the pack"),
        ("use = ['sqlite']", "use = ['sqlite']\namend.sqlite.write_query.repeat = 'allow'", "`repeat` loosens"),
        ("use = ['sqlite']", "[[tool]]\nname = 'write_query'\neffect = 'read'", "`effect` loosens"),
        ("defaults.repeat = 'confirm'", "[[tool]]\nname = 'new'\nrepeat = 'allow'", "`repeat` loosens"),
        ("defaults.repeat = 'confirm'", "defaults.repeat = 'allow'", "`repeat` loosens"),
        ("defaults.repeat = 'confirm'", "defaults.effect = 'read'", "takes tools unseen"),
        ("defaults.release = 'person'", "[[tool]]\nname = '*'\neffect = 'idempotent'", "takes tools unseen"),
        ("defaults.effect = 'write'", "[[tool]]\nname = 'get_x'\neffect = 'read'", "`effect` loosens"),
        ("defaults.repeat = 'auto'", "defaults.repeat = 'allow'", "`repeat` loosens"),
        ("defaults.repeat = 'auto'", "defaults.adds = false", "this `adds` takes tools unseen"),
        ("defaults.repeat = 'auto'", "[[tool]]\nname = '*'\nadds = false", "this `adds` takes tools unseen"),
        ("defaults.adds = true", "defaults.effect = 'idempotent'", "takes tools unseen"),
        ("defaults.presume_lost_after = '9m'", "defaults.effect = 'idempotent'", "takes tools unseen"),
        ("defaults.refusals = 'doubt'", "[[tool]]\nname = 'x'\nrefusals = 'trust'", "`refusals` loosens"),
        ("defaults.presume_lost_after = '9m'", "defaults.presume_lost_after = '8m'", "`presume_lost_after` loosens"),
        ("allow.new_contracts = false", "defaults.presume_lost_after = '1s'", "makes a new contract"),
        ("allow.new_contracts = false", "defaults.adds = false", "makes a new contract"),
        ("limits.depth = 16", "limits.depth = 17", "`limits.depth` loosens"),
        ("allow.hints = false", "allow.hints = true", "`allow.hints` loosens"),
        (RULE, &RULE.replace("deny", "ask"), "cannot replace"),
        (RULE, "[[tool]]\nname = 'pay'\neffect = 'read'", "past the rule `big`"),
        (RULE, "[[tool]]\nname = 'p*'\neffect = 'read'", "past the rule `big`"),
        (RULE, "defaults.effect = 'read'", "past the rule `big`"),
        (RULE, "[[tool]]\nname = 'x'\nread_back = { tool = 'pay', matches = 'true' }", "past the rule `big`"),
        (&RULE.replace("pay", "directory_tree"), "use = ['filesystem']", "past the rule `big`"),
        ("allow.new_contracts = false", "[[tool]]\nname = 'x'", "is new, which is forbidden"),
        ("allow.new_contracts = false", "use = ['sqlite']", "the pack `sqlite` is new"),
        ("allow.new_contracts = false", "defaults.in_flight = '1s'", "makes a new contract"),
        ("allow.undeclared_writes = false", "[[tool]]\nname = '*'", "declares tools unseen"),
        ("allow.undeclared_writes = false", "defaults.effect = 'read'", "lets every tool past"),
    ] {
        assert_refused(earlier, later, message);
    }
}

#[test]
fn a_later_policy_tightens_and_adds() {
    let later = "limits.depth = 16\ndefaults.max_wait = '1s'
        [[tool]]\nname = 'pay'\nrepeat = 'replay'\nin_flight = '2m'\nkey.ttl = '30m'\nredact = ['card']
        outcome = [{ when = 'result.json.odd', is = 'unknown' }]
        [[tool]]\nname = 'mail'\nrepeat = 'allow'\nin_flight = '1s'
        [[tool]]\nname = 'tree'\neffect = 'read'
        [[rule]]\nname = 'more'\nwhen = 'true'\nthen = 'ask'";
    let policy = load(&[&format!("{PAY}\n{RULE}"), later]);
    let pay = call("pay").under(&policy);
    let key = pay.key.as_ref().unwrap();
    assert_eq!(
        (pay.repeat, pay.in_flight_ms, pay.max_wait_ms, pay.outcomes.len()),
        (Repeat::Replay, Some(120_000), 1000, 1)
    );
    assert_eq!(
        (key.place.clone(), key.ttl_ms, pay.source.as_str()),
        (Some(KeyPlace::Arg("k".into())), Some(1_800_000), "a.toml:3")
    );
    assert_eq!(
        (call("mail").under(&policy).in_flight_ms, call("tree").under(&policy).class),
        (Some(1000), Class::Read)
    );
    assert_eq!((policy.rules().len(), policy.limits().depth), (2, 16));
}

#[test]
fn what_loosens_nothing_is_no_error() {
    let full = include_str!("full.toml").replace("version = 1", "");
    assert_eq!(load(&[&full, &full]).rules().len(), 1);
    load(&["use = ['filesystem']\namend.filesystem.edit_file.repeat = 'confirm'", "use = ['filesystem']"]);
    load(&[PAY, "[[tool]]\nname = 'pay'\n[[tool]]\nname = '*'\nrepeat = 'allow'"]);
    load(&["[[tool]]\nname = 'pay'\nserver = 'a'", "[[tool]]\nname = 'pay'\nserver = 'b'\nrepeat = 'allow'"]);
    load(&[&format!("allow.new_contracts = false\n{PAY}"), "[[tool]]\nname = 'pay'\nrepeat = 'replay'"]);
    load(&[
        "[[rule]]\nname = 'cap'\nwhen = \"writes('*') > 9\"\nthen = 'deny'",
        "use = ['filesystem']\n[[tool]]\nname = 'get_*'\neffect = 'read'",
    ]);
}

#[test]
fn what_the_check_cannot_foresee_still_has_no_effect() {
    let policy =
        load(&["[[tool]]\nname = 'api'\nwhen = 'args.a'", "[[tool]]\nname = 'api'\nwhen = 'args.b'\neffect = 'read'"]);
    assert_eq!(call_with("api", json!({"a": true, "b": true})).under(&policy).class, Class::Write);
    assert_eq!(call_with("api", json!({"a": false, "b": true})).under(&policy).class, Class::Read);

    let policy = load(&[
        "[[rule]]\nname = 'r'\nwhen = \"tool.endsWith('_all')\"\nthen = 'deny'",
        "[[tool]]\nname = 'wipe*'\neffect = 'read'",
    ]);
    assert_eq!(
        (call("wipe_all").under(&policy).class, call("wipe_one").under(&policy).class),
        (Class::Idempotent, Class::Read)
    );
}

#[test]
fn hints_and_names_can_be_distrusted() {
    let hinted = Call { read_only: Some(true), idempotent: Some(true), ..call("wipe") };
    assert_eq!(hinted.under(&load(&["allow.hints = false", ""])).class, Class::Write);
    assert_eq!(call("get_x").under(&load(&["allow.hints = false"])).class, Class::Read);
    assert_eq!(call("get_x").under(&load(&["allow.name_rules = false"])).class, Class::Write);
    assert!(load(&["allow.undeclared_writes = false", ""]).refuses_undeclared() && !load(&[""]).refuses_undeclared());
}

#[test]
fn no_later_policy_that_loads_weakens_a_declared_write() {
    let settings = [
        "effect = 'read'",
        "effect = 'idempotent'",
        "repeat = 'allow'",
        "repeat = 'replay'",
        "release = 'agent'",
        "in_flight = '1s'",
        "in_flight = '1h'",
        "identity = ['x']",
        "key = { arg = 'k', ttl = '1h' }",
        "key.ttl = '1m'",
        "timeout = '1s'",
        "",
    ];
    let mut random = Random(11);
    let mut layer = || {
        let mut text = format!("[defaults]\n{}\n", if random.below(3) == 0 { random.pick(&settings) } else { "" });
        for _ in 0..random.below(3) {
            let narrowing =
                random.pick(&["", "", "server = 's'", "when = 'args.x'", "when = 'args.y'", "when = 'args.gone'"]);
            text += &format!(
                "[[tool]]\nname = '{}'\n{narrowing}\n{}\n",
                random.pick(&["ab", "b", "a*", "*b", "*"]),
                random.pick(&settings)
            );
        }
        text
    };
    let strength = |contract: &Contract| {
        let ttl_ms = contract.key.as_ref().and_then(|key| key.ttl_ms).unwrap_or(0);
        [
            contract.class as u64,
            contract.repeat as u64,
            contract.release as u64,
            contract.in_flight_ms.unwrap_or(u64::MAX),
            u64::MAX - ttl_ms,
        ]
    };
    let mut compared = 0;
    for _ in 0..3000 {
        let (first, second) = (layer(), layer());
        let (alone, Ok(both)) = (load(&[&first]), try_load(&[&first, &second])) else { continue };
        for (tool, server, x) in [("ab", "s", true), ("ab", "", false), ("b", "s", false), ("a", "", true)] {
            let call = Call { server, ..call_with(tool, json!({"x": x, "y": true})) };
            let (before, after) = (call.under(&alone), call.under(&both));
            if before.declared && before.class == Class::Write {
                compared += 1;
                let holds = strength(&before).iter().zip(strength(&after)).all(|(before, after)| after >= *before);
                assert!(holds && before.identity == after.identity, "{first}\n---\n{second}\n{before:?}\n{after:?}");
            }
        }
    }
    assert!(compared > 1000, "{compared}");
}
