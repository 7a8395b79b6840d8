//! `policy probe`.

use serde_json::json;

use crate::authoring::{ORDERS, policy, shop};
use crate::desk::Ran;

/// For `enqueue`, which takes no key.
const KEYLESS: &str = r#"
version = 1
[[tool]]
name = "enqueue"
[tool.read_back]
tool = "list_orders"
args = "{'shop': args.shop}"
matches = "result.json.orders.filter(it, it.shop == args.shop && it.id == 0)"
returns = "match.id"
complete = "true"
lag = "0s"
"#;

/// What the probe said, and how many orders the service then has.
fn probe(policy_text: &str, flags: &[&str], server_flags: &[&str]) -> (Ran, usize) {
    let desk = shop();
    desk.write("orders.toml", policy_text);
    desk.write("orders.jsonl", "");
    let ran =
        policy(&desk, &[&["probe", "--policy=orders.toml", r#"--args={"shop":"a"}"#], flags].concat(), server_flags);
    (ran, desk.read("orders.jsonl").lines().count())
}

#[test]
fn a_probe_says_only_what_the_evidence_shows() {
    let as_state = ORDERS.replace("filter", "exists");
    let cases: [(&str, &[&str], &str, &str, usize); 11] = [
        (ORDERS, &["honours"], "honoured", "once", 1),
        (ORDERS, &[], "not-honoured", "twice", 2),
        (ORDERS, &["honours", "races"], "not-honoured", "two requests that overlapped", 2),
        (ORDERS, &["honours", "refuses-overlap"], "honoured", "once", 1),
        ("version = 1", &[], "cannot-tell", "answers are equal", 2),
        ("version = 1", &["honours", "ids"], "cannot-tell", "answers are equal", 1),
        ("version = 1", &["ids"], "cannot-tell", "answers differ", 2),
        (&as_state, &[], "cannot-tell", "cannot count", 2),
        (&ORDERS.replace("lag =", "# lag ="), &["honours"], "cannot-tell", "no `lag`", 1),
        (&ORDERS.replace("\"true\"", "\"false\""), &["honours"], "cannot-tell", "end of the list", 1),
        (&ORDERS.replace("== key", "== 'other'"), &[], "cannot-tell", "did not find", 2),
    ];
    for (policy, server_flags, verdict, reason, orders) in cases {
        let (ran, made) = probe(policy, &["--tool=place_order", "--yes", "--json"], server_flags);
        let report = &ran.exits(i32::from(verdict != "honoured")).json_lines()[0];
        assert!(
            report["verdict"] == verdict && report["reason"].as_str().unwrap().contains(reason),
            "{reason}: {report}"
        );
        assert_eq!((made, report["answers"].as_array().unwrap().len()), (orders, 2), "{reason}");
    }
}

#[test]
fn a_probe_sends_nothing_without_consent_a_key_or_the_policys_leave() {
    let denies = format!("{ORDERS}[[rule]]\nname = \"closed\"\nwhen = \"true\"\nthen = \"deny\"");
    let cases: [(&str, &[&str], &str); 5] = [
        (ORDERS, &["--tool=place_order"], "nothing was sent"),
        (ORDERS, &["--tool=enqueue", "--yes"], "no key would reach"),
        (ORDERS, &["--tool=list_orders", "--yes"], "no key would reach"),
        (ORDERS, &["--tool=place_ordre", "--yes"], "has no tool"),
        (&denies, &["--tool=place_order", "--yes"], "closed"),
    ];
    for (policy, flags, complaint) in cases {
        let (ran, made) = probe(policy, flags, &[]);
        assert!(ran.code == 1 && ran.err.contains(complaint) && made == 0, "{ran:#?}");
    }
}

#[test]
fn a_key_that_holds_only_while_requests_overlap_is_not_honoured() {
    let (ran, made) = probe(ORDERS, &["--tool=place_order", "--yes"], &["refuses-overlap"]);
    ran.exits(1)
        .prints("answer 3: ")
        .prints("NOT honoured: the read-back found the write twice, after a later request");
    assert_eq!(made, 2);
}

#[test]
fn a_read_back_is_tried_with_one_write_and_the_part_that_missed_is_named() {
    let (ran, made) = probe(KEYLESS, &["--tool=enqueue", "--yes"], &[]);
    ran.exits(0).prints("found: a complete read-back found the write");
    assert_eq!(made, 1);
    let echo = "[result.json.query].filter(it, it.shop == args.shop)";
    for (right, wrong, part, reason, orders) in [
        ("json.orders", "json.items", "matches", "`orders` is a list of records with `id`, `shop`", 1),
        ("it.id == 0", "it.id == 7", "matches", "`it.id == 7` holds for none of the records", 1),
        ("match.id", "match.number", "returns", "no field `number`", 1),
        ("\"true\"", "\"!result.json.more\"", "complete", "no field `more`", 1),
        ("args.shop}", "args.store}", "args", "no field `store`", 0),
        ("result.json.orders.filter(it, it.shop == args.shop && it.id == 0)", echo, "matches", "before anything", 0),
    ] {
        let (ran, made) = probe(&KEYLESS.replace(right, wrong), &["--tool=enqueue", "--yes", "--json"], &[]);
        let report = &ran.exits(1).json_lines()[0];
        assert_eq!(
            [&report["verdict"], &report["missed"]["part"], &json!(made)],
            [&json!("missed"), &json!(part), &json!(orders)]
        );
        assert!(report["missed"]["reason"].as_str().unwrap().contains(reason), "{report}");
    }
}
