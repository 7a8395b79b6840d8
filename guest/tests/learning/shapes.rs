//! However a service lays out its records, one success teaches the guard to find the next write.

use serde_json::{Value, json};

use crate::desk::{Desk, Fate, Reads, START_MS, details, stamp};
use crate::{MINUTE_MS, as_list, billing_tools, invoice, lessons, taught, tool};

/// A lost answer is found at once. A lost request is not taken for applied, and is sent again after five minutes.
fn check(mut desk: Desk, [landed, lost]: [Value; 2]) {
    assert_eq!(lessons(&mut desk).len(), 1, "after reading {:?}", desk.reads_made);
    let records = desk.records.len();
    assert_eq!(desk.call(&landed, Fate::AnswerLost).code, "recovered", "{:#}", lessons(&mut desk)[0]);
    assert_eq!(desk.call(&lost, Fate::RequestLost).code, "ask-later", "{:#}", lessons(&mut desk)[0]);
    desk.now += 4 * MINUTE_MS;
    assert_eq!(desk.call(&lost, Fate::Works).code, "ask-later");
    assert_eq!(desk.records.len(), records + 1);
    desk.now += 2 * MINUTE_MS;
    assert_eq!(desk.call(&lost, Fate::Works).code, "recovered");
    assert_eq!(desk.records.len(), records + 2);
    let certificate = details(&desk.review(&json!({ "command": "certify", "scope": "chat" })));
    assert_eq!(certificate["presumed"].as_array().unwrap().len(), 1);
}

fn check_invoices(reads: Reads) {
    check(taught(billing_tools(), reads, &invoice("For January")), [invoice("For February"), invoice("For March")]);
}

fn reshaped(records: &[Value], shape: fn(&Value) -> Value) -> Result<Value, &'static str> {
    Ok(records.iter().map(shape).collect())
}

fn seconds_of(record: &Value) -> u64 {
    let parts: Vec<u64> =
        record["created_at"].as_str().unwrap()[11..19].split(':').map(|it| it.parse().unwrap()).collect();
    START_MS / 1000 + (parts[0] - 10) * 3600 + parts[1] * 60 + parts[2]
}

#[test]
fn in_a_list() {
    check_invoices(as_list);
}

#[test]
fn in_a_bare_list_with_the_newest_first() {
    check_invoices(|_, _, records| Ok(records.iter().rev().cloned().collect()));
}

#[test]
fn deep_in_the_answer_and_under_other_names() {
    check_invoices(|_, _, records| {
        let shape = |it: &Value| json!({ "n": it["id"], "fields": { "note": it["memo"], "total-amount": it["amount"] }, "ts": seconds_of(it) });
        Ok(json!({ "result": { "page": { "in": reshaped(records, shape)? } } }))
    });
}

#[test]
fn with_the_time_in_milliseconds_or_without_a_zone() {
    check_invoices(|_, _, all| {
        reshaped(all, |it| json!({ "memo": it["memo"], "amount": it["amount"], "createdAt": seconds_of(it) * 1000 }))
    });
    check_invoices(|_, _, all| {
        reshaped(all, |it| {
            let created = it["created_at"].as_str().unwrap().replace('T', " ").replace('Z', "");
            json!({ "memo": it["memo"], "amount": it["amount"], "created": created })
        })
    });
}

#[test]
fn as_csv() {
    check_invoices(|_, _, records| {
        let row = |it: &Value| format!("{},{},{},{}\n", it["id"], it["amount"], it["memo"], it["created_at"]);
        Ok(format!("id,amount,memo,created_at\n{}", records.iter().map(row).collect::<String>()).into())
    });
}

#[test]
fn as_json_inside_a_string() {
    check_invoices(|_, _, records| Ok(json!({ "result": json!(records).to_string() })));
}

#[test]
fn in_an_object_by_id() {
    check_invoices(|_, _, records| Ok(records.iter().map(|it| (format!("in_{}", it["id"]), it.clone())).collect()));
}

#[test]
fn with_no_time() {
    check_invoices(|_, _, all| {
        reshaped(all, |it| json!({ "id": it["id"], "memo": it["memo"], "amount": it["amount"] }))
    });
}

#[test]
fn by_an_id_that_the_caller_chose() {
    let tools = json!([tool("create_note", &["slug", "text"]), tool("get_note", &["slug"])]);
    let reads: Reads = |_, args, all| all.iter().find(|it| it["slug"] == args["slug"]).cloned().ok_or("Note not found");
    let note = |slug: &str| json!({ "slug": slug, "text": "The same words" });
    check(taught(tools, reads, &note("one")), [note("two"), note("three")]);
}

#[test]
fn inside_a_parent_whose_title_is_the_first_text() {
    let tools = json!([tool("add_comment", &["issue", "body"]), tool("get_issue", &["issue"])]);
    let comment = |body: &str| json!({ "issue": "LAMP-1", "body": body });
    fn issue(body: Option<&str>, comments: &[Value]) -> Result<Value, &'static str> {
        let shape = |it: &Value| json!({ "id": it["id"], "body": it["body"], "created_at": it["created_at"] });
        let (comments, made) = (reshaped(comments, shape)?, stamp(START_MS));
        Ok(
            json!({ "id": 1, "issue": "LAMP-1", "title": "It flickers", "body": body, "created_at": made, "comments": comments }),
        )
    }
    let desk = taught(tools.clone(), |_, _, all| issue(None, all), &comment("It flickers"));
    check(desk, [comment("So does mine"), comment("Mended")]);
    let mut without_comments = taught(tools, |_, _, _| issue(Some("Since May"), &[]), &comment("It flickers"));
    assert_eq!(lessons(&mut without_comments).len(), 0);
}

#[test]
fn with_a_whole_record_for_an_argument_that_the_first_write_left_out() {
    let reads: Reads = |_, _, all| {
        reshaped(all, |it| {
            let mut shown = it.clone();
            shown["due"] = it.get("due").map(|due| json!({ "id": due, "name": "Spring" })).into();
            shown
        })
    };
    let due = |memo: &str| json!({ "customer": "cus_1", "amount": 5, "memo": memo, "due": 3 });
    check(taught(billing_tools(), reads, &invoice("For January")), [due("For February"), due("For March")]);
}

#[test]
fn as_one_record_for_each_element_of_a_list() {
    let tools = json!([tool("create_entities", &["entities"]), tool("list_entities", &[])]);
    let reads: Reads = |_, _, all| Ok(all.iter().flat_map(|it| it["entities"].as_array().unwrap().clone()).collect());
    let two = |name: &str| json!({ "entities": [{ "name": name, "kind": "person" }, { "name": format!("Not {name}"), "kind": "cat" }] });
    check(taught(tools, reads, &two("Ann")), [two("Bob"), two("Cyril")]);
}

#[test]
fn with_a_date_that_the_service_respells() {
    let reads: Reads = |_, _, all| Ok(json!(all).to_string().replace("T09:00:00Z", "T09:00:00.000+00:00").into());
    let due = |day: u8| json!({ "customer": "cus_1", "amount": 5, "memo": "Rent is due", "due": format!("2027-03-0{day}T09:00:00Z") });
    let mut desk = taught(billing_tools(), reads, &due(1));
    assert_eq!(desk.call(&due(2), Fate::AnswerLost).code, "recovered");
    assert_ne!(desk.call(&due(3), Fate::RequestLost).code, "recovered");
}

#[test]
fn a_write_that_lands_late_is_found_by_its_retry() {
    let mut desk = taught(billing_tools(), as_list, &invoice("For January"));
    assert_eq!(desk.call(&invoice("For February"), Fate::RequestLost).code, "ask-later");
    desk.now += 4 * MINUTE_MS;
    desk.add(desk.record_of(&invoice("For February")));
    desk.now += 30 * MINUTE_MS;
    assert_eq!(desk.call(&invoice("For February"), Fate::Works).code, "recovered");
    assert_eq!(desk.records.len(), 2);
}

#[test]
fn in_a_long_list_with_the_newest_first() {
    let mut desk =
        taught(billing_tools(), |_, _, all| Ok(all.iter().rev().take(20).cloned().collect()), &invoice("For January"));
    for number in 0..30 {
        desk.add(desk.record_of(&invoice(&format!("Other {number}"))));
        desk.now += MINUTE_MS;
    }
    check(desk, [invoice("For February"), invoice("For March")]);
}

#[test]
fn with_a_clock_that_is_behind_and_a_first_write_that_was_stamped_late() {
    let reads: Reads = |_, _, all| {
        reshaped(all, |it| json!({ "memo": it["memo"], "amount": it["amount"], "created": it["stamp_ms"] }))
    };
    let mut desk = Desk::new("", billing_tools(), reads);
    // The service's clock is 10 ms behind. It stamps the first write as it answers, and the second as that arrives.
    let first = desk.call_without_learning(&invoice("For January"), Fate::Works);
    desk.records[0].1["stamp_ms"] = json!(desk.now - 10);
    desk.learn_from(&first);
    desk.now += MINUTE_MS;
    let (sent_at, mut record) = (desk.now, desk.record_of(&invoice("For February")));
    desk.call(&invoice("For February"), Fate::RequestLost);
    record["stamp_ms"] = json!(sent_at - 10);
    desk.add(record);
    assert_eq!(desk.call(&invoice("For February"), Fate::RequestLost).code, "recovered");
}

#[test]
fn beside_a_text_that_differs_only_by_a_digit() {
    let without_time: Reads =
        |_, _, all| reshaped(all, |it| json!({ "id": it["id"], "memo": it["memo"], "amount": it["amount"] }));
    let desk = taught(billing_tools(), without_time, &invoice("Lamp 10 is dark"));
    check(desk, [invoice("Lamp 11 is dark"), invoice("Lamp 1 is dark")]);
}
