use serde_json::{Value, json};

use super::Likeness::{Other, Restated, Reworded, SameFacts};
use super::*;

/// 2027-01-05T10:00:00Z
const FIRST_AT: u64 = 1_799_143_200_000;

fn resemblance(tool: &str, earlier: &Value, later: &Value, is_lenient: bool) -> Resemblance {
    let (earlier, later) =
        (Side { args: earlier, made_at: FIRST_AT }, Side { args: later, made_at: FIRST_AT + 40_000 });
    of_calls(tool, earlier, later, is_lenient)
}

/// Tells no `Restated` from `Reworded`.
fn likeness(tool: &str, earlier: &Value, later: &Value, is_lenient: bool) -> Likeness {
    resemblance(tool, earlier, later, is_lenient).likeness.min(Reworded)
}

/// Compares a charge with itself, after giving one of its arguments two values.
fn with(name: &str, earlier: Value, later: Value) -> Likeness {
    let [earlier, later] = [earlier, later].map(|value| json!({"invoice": "in_7", name: value}));
    let there = likeness("create_charge", &earlier, &later, false);
    assert_eq!(there == Other, likeness("create_charge", &later, &earlier, false) == Other, "{earlier} {later}");
    there
}

#[test]
fn what_a_retry_changes_makes_no_other_write() {
    for (name, earlier, later) in [
        ("reason", json!(null), json!("late")),
        ("amount", json!(12), json!("12.00")),
        ("capture", json!(true), json!("True")),
        ("currency", json!("EUR"), json!("eur")),
        ("to", json!(["ann", "bob"]), json!(["Bob", "Ann"])),
        ("to", json!(["ann"]), json!("ann")),
        ("to", json!("ann@example.com"), json!("Ann <ann@example.com>")),
        ("lines", json!([{"sku": "a", "n": 1}, {"sku": "b", "n": 2}]), json!([{"sku": "b", "n": "2"}])),
        ("due", json!("2027-03-04"), json!("2027-03-04T00:00:00Z")),
        ("due", json!("2027-03-04"), json!("Thursday, March 4th, 2027")),
        ("due", json!("2027/3/4 15:30"), json!("4 Mar 2027 at 3:30 pm")),
        ("due", json!("2027-03-04"), json!("2027年3月4日")),
        ("due", json!("2027-03-04T12:00:00+02:00"), json!("2027-03-04T10:00:00.000Z")),
        ("due", json!(1_804_154_400), json!("2027-03-04T10:00:00Z")),
        ("at", json!("2027-01-05T10:00:01Z"), json!("2027-01-05T10:00:39Z")),
        ("at", json!(FIRST_AT), json!(FIRST_AT + 40_000)),
        ("timestamp", json!("2020-01-01T00:00:00Z"), json!("2020-01-01T00:05:00Z")),
        ("at", json!("2027-01-05T12:00:01.250113"), json!("2027-01-05T12:00:41.871204")),
        ("at", json!("Tue, 05 Jan 2027 10:00:01 GMT"), json!("Tue, 05 Jan 2027 10:00:41 GMT")),
        ("due", json!("2027-03-04T10:30:00+02:00"), json!("2027-03-04T10:30:00")),
        ("due", json!(20_270_304), json!("2027-03-04")),
        ("amount", json!(1200), json!("1,200.00")),
        ("channel", json!("#ops"), json!("ops")),
        ("to", json!("+1 (555) 010-0199"), json!("+15550100199")),
        ("to", json!("ann@example.com,bob@example.com"), json!("bob@example.com,ann@example.com")),
        ("values", json!(r#"{"a":1,"b":"x"}"#), json!(r#"{"b": "x", "a": 1}"#)),
        ("transaction_id", json!("0b8f7c1e59a44c579d0e0c1f2a3b4c5d"), json!("7d2e4a901b3c4f6a8e5d9a8b7c6d5e4f")),
        ("memo", json!("Version 2 is out today"), json!("v2 is out today")),
        ("waitSecs", json!(20), json!(90)),
        ("timeout", json!(20), json!(90)),
        ("timeoutMs", json!(20), json!(90)),
        ("request_id", json!("r1"), json!("r2")),
        ("clientMsgId", json!("r1"), json!("r2")),
        ("charge_id", json!("c1"), json!("c2")),
        ("id", json!("0b8f7c1e-59a4-4c57-9d0e-0c1f2a3b4c5d"), json!("7d2e4a90-1b3c-4f6a-8e5d-9a8b7c6d5e4f")),
        ("memo", json!("Deployed"), json!("deployed!")),
        ("memo", json!("The deploy has finished"), json!("Deployment finished, thanks")),
        ("memo", json!("部署已经完成"), json!("部署完成了")),
        ("memo", json!("Оплата прошла успешно"), json!("Ваша оплата успешно завершена")),
    ] {
        assert_eq!(with(name, earlier.clone(), later.clone()), Reworded, "{name}: {earlier} and {later}");
    }
}

#[test]
fn another_party_amount_or_date_makes_another_write() {
    for (name, earlier, later) in [
        ("amount", json!(12), json!(13)),
        ("amount", json!("12 USD"), json!("13 USD")),
        ("amount", json!("100 USD"), json!("100,000 USD")),
        ("amount", json!("1.5 ETH"), json!("5.1 ETH")),
        ("amount", json!("1,5"), json!(15)),
        ("values", json!(r#"{"a": 1}"#), json!(r#"{"a": 2}"#)),
        ("id", json!("ch_3MqLiJ2eZvKYlo2C"), json!("ch_3NaPbQ2eZvKYlo2C")),
        ("customer", json!("Ann Lee"), json!("Bob Lee")),
        ("customer_name", json!("张三丰先生"), json!("李四光先生")),
        ("city", json!("北京"), json!("上海")),
        ("to", json!(["ann", "bob"]), json!(["ann", "cy"])),
        ("to", json!("ann@example.com"), json!("ann.lee@example.com")),
        ("phone", json!(1_799_143_201), json!(1_799_143_239)),
        ("client_id", json!("c1"), json!("c2")),
        ("pull_request_id", json!(1), json!(2)),
        ("id", json!(1), json!(2)),
        ("user_id", json!("0b8f7c1e-59a4-4c57-9d0e-0c1f2a3b4c5d"), json!("7d2e4a90-1b3c-4f6a-8e5d-9a8b7c6d5e4f")),
        ("due", json!("2027-03-04"), json!("2027-04-03")),
        ("due", json!("March 4, 2027"), json!("March 5, 2027")),
        ("due", json!("2027-03-04 09:00"), json!("2027-03-04 10:00")),
        ("at", json!("2027-01-05T10:00:00Z"), json!("2027-01-05T10:30:00Z")),
        ("code", json!("SPRING"), json!("SUMMER")),
        ("big", json!("9007199254740993"), json!(9_007_199_254_740_992_u64)),
    ] {
        assert_eq!(with(name, earlier.clone(), later.clone()), Other, "{name}: {earlier} and {later}");
    }
    let (to_channel, to_user) = (json!({"channel": "ops", "text": "a b"}), json!({"user": "ann", "text": "a b"}));
    assert_eq!(likeness("post", &to_channel, &to_user, false), Other);
}

#[test]
fn other_wording_leaves_only_the_facts_in_common() {
    assert_eq!(with("memo", json!("The deploy has finished"), json!("Lunch is in the kitchen")), SameFacts);
    assert_eq!(with("memo", json!("Build 41 has passed"), json!("Build 42 has passed")), SameFacts);
    assert_eq!(with("memo", json!("部署已经完成"), json!("午饭在厨房里")), SameFacts);
    assert_eq!(with("memo", json!("배포완료"), json!("배포했습니다")), SameFacts);
}

#[test]
fn what_may_be_another_write_is_only_loosely_alike() {
    let is_loose = |earlier: Value, later: Value| {
        let found = resemblance("create_order", &earlier, &later, false);
        assert!(found.likeness >= Reworded, "{earlier} and {later}");
        found.is_loose
    };
    assert!(is_loose(json!({"to": ["a", "b"]}), json!({"to": ["a"]})));
    assert!(is_loose(json!({"to": "a", "cc": "b"}), json!({"to": "a", "from_email": "c"})));
    assert!(is_loose(json!({"n": 1, "order_id": 1001}), json!({"n": 1, "order_id": 1002})));
    assert!(is_loose(json!({"n": 1, "timestamp": "1.1"}), json!({"n": 1, "timestamp": "2.2"})));
    assert!(is_loose(json!({"n": 1, "name": "Ann Lee"}), json!({"n": 1, "name": "Bob Lee"})));
    assert!(is_loose(json!({"charge": "ch_1"}), json!({"payment_intent": "pi_1"})));
    assert!(is_loose(json!({"sql": "set n = n + 1"}), json!({"sql": "set n = n - 1"})));
    assert!(!is_loose(
        json!({"to": ["a", "b"], "request_id": 1}),
        json!({"to": ["B", "a"], "timeout": 9, "note": "x"})
    ));
}

#[test]
fn wording_is_restated_only_if_one_text_says_all_that_the_other_does() {
    let of = |earlier, later| resemblance("post", &json!({"text": earlier}), &json!({"text": later}), false).likeness;
    assert_eq!(of("Your order has shipped", "We have shipped the order"), Restated);
    assert_eq!(of("Fix login crash on iOS", "Fix checkout crash on Android"), Reworded);
}

#[test]
fn with_no_fact_in_common_the_wording_must_agree() {
    let text = |text: &str| json!({"text": text, "public": true});
    let posted = text("Version two is out today");
    assert_eq!(likeness("tweet", &posted, &text("Out today: our second version"), false), Reworded);
    assert_eq!(likeness("tweet", &posted, &text("We are hiring engineers"), false), Other);
    assert_eq!(likeness("type", &posted, &text("Out today: our second version"), true), Other);
}

#[test]
fn only_near_equal_commands_look_alike() {
    let run = |command: &str, description: &str| json!({"command": command, "description": description, "cwd": "/app"});
    let hung = run("ssh box uptime", "Check the box");
    for (command, expected) in [
        ("ssh  box uptime ", Reworded),
        ("timeout 90 ssh box uptime", Reworded),
        ("ssh box reboot", Other),
        ("git status", Other),
        ("ls", Other),
    ] {
        assert_eq!(likeness("Bash", &hung, &run(command, "Try it another way"), true), expected, "{command}");
    }
    let sql = |statement: &str| json!({"database": "shop", "sql": statement});
    let lost = sql("INSERT INTO orders VALUES (1, 'tea')");
    assert_eq!(likeness("execute", &lost, &sql("insert into orders values (1,'tea');"), false), Reworded);
    assert_eq!(likeness("execute", &lost, &sql("INSERT INTO orders VALUES (2, 'tea')"), false), Other);
}

#[test]
fn a_stated_target_may_differ_only_in_form() {
    assert!(are_same_target(&json!({"order_id": 12, "to": ["A", "b"]}), &json!({"order_id": "12", "to": ["b", "a"]})));
    assert!(!are_same_target(&json!({"request_id": "r1"}), &json!({"request_id": "r2"})));
    assert!(!are_same_target(&json!({"title": "a b"}), &json!({"title": "a c"})));
    assert!(!are_same_target(&json!({"to": "a", "thread": "t"}), &json!({"to": "a"})));
}

#[test]
fn siblings_are_compared_by_their_values() {
    let photo = json!({"chat_id": 7, "photo": "cat.png", "timeout": 20});
    assert!(have_equal_values(&photo, &json!({"chat_id": "7", "document": "cat.png", "caption": null})));
    assert!(!have_equal_values(&photo, &json!({"chat_id": 8, "document": "cat.png"})));
    assert!(!have_equal_values(&json!({}), &json!({})));
}

#[test]
fn lists_too_long_to_compare_are_taken_to_be_alike() {
    let list = |from: usize| json!((from..from + 10_000).map(|n| format!("user{n}")).collect::<Vec<_>>());
    assert_eq!(with("to", list(0), list(20_000)), Reworded);
    let wide: Map<_, _> = (0..50_000).map(|n| (format!("k{n}"), json!(n))).collect();
    let found =
        resemblance("add", &json!({"rows": [wide]}), &json!({"rows": vec![json!({"k0": "other"}); 200]}), false);
    assert!(found.is_loose && found.likeness >= Reworded, "it gives up before it has looked at every pair");
}
