//! A batch of the largest size is read back, repaired, held against and pruned.

use serde_json::{Value, json};

use super::meter::{Meter, Step, details, list, replied, sent, write_of};

const ITEMS: usize = 10_000;

fn policy(matches: &str) -> String {
    format!(
        r#"[[tool]]
name = "insert"
items = "rows"
in_flight = "1m"
max_wait = "0s"
{}
[tool.read_back]
tool = "select"
matches = "{matches}"
lag = "0s""#,
        if matches.contains("marker") { r#"marker = { arg = "item.note" }"# } else { "" }
    )
}

fn row(number: usize) -> String {
    format!(r#"{{"sku":"s{number}","count":{number},"note":"n"}}"#)
}

fn batch(items: usize) -> String {
    format!(r#"{{"rows":{}}}"#, list(items, row))
}

fn rows_in(args: &str) -> Vec<Value> {
    serde_json::from_str::<Value>(args).unwrap()["rows"].as_array().unwrap().clone()
}

/// Sends the batch, loses its answer, and answers the read-back with what `listing` makes of the rows that were sent.
fn lose(meter: &mut Meter, items: usize, listing: impl Fn(Vec<Value>) -> Vec<Value>) -> Step {
    let request = sent(meter.call("insert", &batch(items)));
    meter.now += 120_000;
    let read = sent(meter.raised(&request, 504));
    meter.returned(&read, &json!(listing(rows_in(&request.args))).to_string())
}

#[test]
fn only_the_missing_items_of_the_largest_batch_are_sent_again() {
    for matches in [
        "result.json.filter(r, r.note == item.note && item.count == r.count)",
        "result.json.filter(r, r.note.contains(marker))",
    ] {
        let meter = &mut Meter::new(&policy(matches));
        let resend = sent(lose(meter, ITEMS, |rows| rows.into_iter().step_by(2).collect()));
        let counts: Vec<_> = rows_in(&resend.args).iter().map(|row| row["count"].as_u64().unwrap()).collect();
        assert!(counts.into_iter().eq((1..ITEMS as u64).step_by(2)), "{matches}");
        assert_eq!(replied(meter.returned(&resend, "{}")).code, "recovered");
    }
}

#[test]
fn a_few_items_are_found_in_a_long_list() {
    let meter = &mut Meter::new(&policy("result.json.filter(r, r.sku == item.sku)"));
    let step = lose(meter, 200, |_| rows_in(&batch(15_000)).into_iter().rev().collect());
    assert_eq!(replied(step).code, "recovered");
}

#[test]
fn a_search_with_no_index_serves_800_items_and_ends_in_a_notice_for_many_more() {
    let policy = policy("result.json.filter(r, r.sku.endsWith(item.sku))");
    assert_eq!(replied(lose(&mut Meter::new(&policy), 800, |rows| rows)).code, "recovered");
    let meter = &mut Meter::new(&policy);
    let reply = replied(lose(meter, 1500, |rows| rows));
    assert!(reply.notice.as_ref().unwrap().contains("is unknown"), "{reply:?}");
    assert!(meter.review(&json!({ "command": "show", "id": write_of(&reply) })).details.contains("too many steps"));
}

#[test]
fn the_largest_batch_is_told_from_an_equal_one_and_can_be_resolved_and_pruned() {
    let meter = &mut Meter::new(&policy("result.json.filter(r, r.sku == item.sku)"));
    meter.write("insert", &batch(ITEMS));
    meter.now += 2 * 24 * 3_600_000;
    let id = write_of(&replied(lose(meter, ITEMS, |rows| rows)));
    meter.finish();

    let overlapping = format!(r#"{{"rows":{}}}"#, list(ITEMS, |number| row(number + 1)));
    let read = sent(meter.call("insert", &overlapping));
    assert!(matches!(meter.returned(&read, &list(ITEMS, row)), Step::Wait(_)));
    assert!(replied(meter.resume()).notice.unwrap().contains("its items at positions"));

    let items: Vec<_> = (0..ITEMS).collect();
    let resolved = meter.review(&json!({ "command": "resolve", "id": id, "outcome": "applied", "items": items }));
    assert_eq!(details(&resolved)["state"], "applied");

    meter.now += 100 * 24 * 3_600_000;
    let (mut pruned, mut after) = (0, Value::Null);
    while pruned < 2 {
        let page = details(&meter.review(&json!({ "command": "prune", "after": after })));
        (pruned, after) = (pruned + page["pruned"].as_u64().unwrap(), page["next"].clone());
        assert!(!after.is_null(), "only {pruned} writes were pruned");
    }
}

#[test]
fn a_larger_batch_is_refused_before_the_ledger_is_searched() {
    let meter = &mut Meter::new(&policy("result.json.filter(r, r.sku == item.sku)"));
    let (step, spent) = meter.spent(|meter| meter.call("insert", &batch(ITEMS + 1)));
    assert!(replied(step).notice.unwrap().contains("10001 items, over the limit of 10000"));
    assert!(spent.reads <= 2 && spent.fuel < 300_000_000, "{spent:?}");
}
