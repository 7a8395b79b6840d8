//! Warnings, and what `explain` and `describe` tell a person.

use super::*;

#[test]
fn unsafe_contracts_get_a_warning() {
    let read = |rest: &str| {
        format!("read_back = {{ tool = 'get_x', matches = 'result.json.filter(r, r.id == key)', {rest} }}")
    };
    for (settings, message) in [
        ("read_back = { tool = 'ls', matches = 'result.json.filter(r, r.title == args.title)' }", "nothing ties"),
        ("read_back = { tool = 'ls', matches = 'size(result.json) > 0' }", "nothing ties"),
        ("read_back = { tool = 'ls', matches = 'true' }", "does not look at what was read"),
        ("read_back = { tool = 'pay', matches = 'result.text.contains(key)' }", "declares a write"),
        ("read_back = { tool = 'ls', matches = 'result.text.contains(marker)' }", "has no `marker`"),
        (&format!("in_flight = '1m'\n{}", read("lag = '1s'")), "`lag` without `complete`"),
        (&read("lag = '1s', complete = 'true'"), "`lag` without `in_flight`"),
        (
            &format!("in_flight = '1m'\n{}", read("lag = '1s', complete = 'true', horizon = '1m'")),
            "leaves the read's horizon",
        ),
        (&format!("items = 'rows'\n{}", read("")), "passes for all"),
        ("key.arg = 'k'", "without `ttl`"),
        ("key.ttl = '1m'\nin_flight = '2m'", "expires before"),
        ("key.ttl = '1m'\natomic = false", "not atomic"),
        ("key = { arg = 'k', ttl = '1h' }\nidentity = ['k', 'to']", "holds the key"),
        ("effect = 'idempotent'\nadds = true", "`adds` does nothing"),
        ("in_flight = '1h'\npresume_lost_after = '5m'", "shorter than `in_flight`"),
        ("identity = []", "reads no argument"),
        ("redact = ['args.card']", "an argument named `args`"),
        ("marker.arg = 'text'", "no read-back looks for it"),
        ("outcome = [{ when = 'result.error', is = 'not-applied' }]", "takes any error"),
        ("effect = 'read'\ntimeout = '1s'", "does nothing for a read"),
        ("when = \"tool == 'other'\"", "always false"),
        ("[[tool]]\nname = 'pay'", "can never match `pay`, which is taken by the entry at a.toml:3"),
        ("[defaults]\neffect = 'read'", "never held"),
        ("[[rule]]\nname = 'r'\nwhen = 'args.amount > 5'\nthen = 'ask'", "lacks a field"),
    ] {
        let warnings = load(&[&format!("[[tool]]\nname = 'pay'\n{settings}")]).warnings();
        assert!(matches!(warnings.as_slice(), [only] if only.message.contains(message)), "{settings}: {warnings:#?}");
    }
}

#[test]
fn sound_contracts_get_none() {
    for settings in [
        "read_back = { tool = 'get_invoice', args = \"{'id': args.id}\", matches = 'result.json.paid' }",
        "read_back = { tool = 'ls', matches = 'result.json.filter(r, r.to == args.to && timestamp(r.at) >= sent_at)' }",
        "when = 'args.a'\n[[tool]]\nname = 'pay'",
        "[[rule]]\nname = 'r'\nwhen = 'has(args.amount) && args.amount > 5'\nthen = 'ask'",
    ] {
        assert_eq!(load(&[&format!("[[tool]]\nname = 'pay'\n{settings}")]).warnings(), []);
    }
}

#[test]
fn explain_says_what_follows_a_timeout() {
    let policy = Policy::load(&[("p.toml", include_str!("full.toml"))], Limits::default()).unwrap();
    let definitions = [
        json!({"name": "create_charge", "inputSchema": {"properties": {"idempotency_key": {}}}}),
        json!({"name": "create_charge"}),
        json!({"name": "poll", "annotations": {"readOnlyHint": true}}),
        json!({"name": "send"}),
        json!({"name": "edit_file"}),
    ];
    let explained = policy.explain("", &definitions, Some("filesystem"));
    let [charge, keyless, poll, send, edit] = explained["tools"].as_array().unwrap().as_slice() else { panic!() };
    assert_eq!(
        *charge,
        json!({
            "name": "create_charge", "class": "write", "source": "p.toml:9", "declared": true, "rules": ["large-charges"], "cases": [],
            "adds": true, "read_back_candidates": [],
            "after_error": "The contract's own rules come first. The outcome is unknown, unless the call was refused before the tool ran.",
            "on_repeat": "Within 10m, it is held until the agent confirms it.",
            "after_timeout": "The guard reads with `list_charges`, and reports success if it finds the write. \
                For about 23h58m, the guard sends it again under the same key, in the argument `idempotency_key`. \
                If a complete read still finds nothing about 2m6s after the send, the write is sent again. \
                While the outcome is unknown, a retry is held until a person settles it with `onceguard resolve`.",
        })
    );
    assert!(keyless["after_timeout"].as_str().unwrap().contains("schema has no `idempotency_key`"));
    assert_eq!((&poll["class"], &poll["source"], &send["rules"]), (&json!("read"), &json!("hint"), &json!([])));
    assert_eq!(
        send["after_timeout"],
        "The outcome stays unknown, and a retry is held until the agent checks the service and releases it. \
         The write may land late, so for 5m only a person can say that it did not happen."
    );
    assert_eq!((&edit["source"], &edit["cases"][0]["class"]), (&json!("pack filesystem"), &json!("read")));
}

#[test]
fn describe_gives_each_layer() {
    let described = load(&["allow.hints = false", "use = ['sqlite']\n[[tool]]\nname = 'pay'"]).describe();
    assert_eq!((&described["allow"]["hints"], &described["limits"]["depth"]), (&json!(false), &json!(128)));
    let second = &described["layers"][1];
    assert_eq!(
        (&second["name"], &second["tools"], &second["packs"][0]["checked"]),
        (&json!("b.toml"), &json!(["pay"]), &json!("run"))
    );
}
