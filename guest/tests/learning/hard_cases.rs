//! A request is lost, and the service holds something like it. A learned read must not take that for the write, nor
//! send the write again where it may be there.

use onceguard_guest::Effect;
use serde_json::{Value, json};

use crate::desk::{Desk, Fate, Reads, START_MS, details, stamp};
use crate::{MINUTE_MS, as_list, billing_tools, invoice, lessons, taught, tool};

const MEMO: &str = "For February";

fn without_time(_: &str, _: &Value, records: &[Value]) -> Result<Value, &'static str> {
    let shape = |it: &Value| json!({ "id": it["id"], "user": it["user"], "memo": it["memo"], "amount": it["amount"] });
    Ok(records.iter().map(shape).collect())
}

/// Each of `changes` makes one record that appears while the write is in doubt.
fn is_taken_for_applied(changes: &[Value]) -> bool {
    [as_list as Reads, without_time].into_iter().any(|reads| {
        let mut desk = taught(billing_tools(), reads, &invoice("For January"));
        assert_eq!(lessons(&mut desk).len(), 1);
        desk.call(&invoice(MEMO), Fate::RequestLost);
        for changes in changes {
            let mut record = desk.record_of(&invoice(MEMO));
            record.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            desk.add(record);
        }
        desk.call(&invoice(MEMO), Fate::RequestLost).effect == Effect::Applied
    })
}

#[test]
fn only_the_very_record_is_the_write() {
    assert!(is_taken_for_applied(&[json!({})]));
    for (case, changes) in [
        ("a longer text", vec![json!({ "memo": "For February and March" })]),
        ("a quotation", vec![json!({ "memo": "Re: \"For February\"", "quoted": MEMO })]),
        ("another amount", vec![json!({ "amount": 5000 })]),
        ("another author", vec![json!({ "user": { "login": "bo" } })]),
        ("values spread over two records", vec![json!({ "amount": 7 }), json!({ "memo": "Other" })]),
    ] {
        assert!(!is_taken_for_applied(&changes), "{case}");
    }
}

#[test]
fn an_older_twin_is_not_the_write() {
    for reads in [as_list as Reads, without_time] {
        let mut desk = taught(billing_tools(), reads, &invoice("For January"));
        desk.add(desk.record_of(&invoice(MEMO)));
        desk.now += 2000;
        assert_eq!(desk.call(&invoice(MEMO), Fate::RequestLost).effect, Effect::Unknown);
    }
}

#[test]
fn nor_is_the_write_that_was_learned_from_in_the_same_second() {
    let mut desk = Desk::new("", billing_tools(), as_list);
    desk.call(&invoice(MEMO), Fate::Works);
    assert_eq!(desk.call(&invoice(MEMO), Fate::RequestLost).effect, Effect::Unknown);
}

#[test]
fn a_record_is_found_though_the_one_that_was_learned_from_had_its_number() {
    let numbered_by_customer: Reads = |_, args, all| {
        let own = all.iter().filter(|it| it["customer"] == args["customer"]).zip(1..);
        let shape = |(it, number): (&Value, u32)| json!({ "number": number, "memo": it["memo"], "amount": it["amount"], "created_at": it["created_at"] });
        Ok(own.map(shape).collect())
    };
    let mut desk = taught(billing_tools(), numbered_by_customer, &invoice("For January"));
    let first_of_another = json!({ "customer": "cus_2", "amount": 7, "memo": MEMO });
    assert_eq!(desk.call(&first_of_another, Fate::AnswerLost).code, "recovered");
}

#[test]
fn an_equal_record_from_after_the_write_could_have_landed_is_not_the_write() {
    let mut desk = taught(billing_tools(), as_list, &invoice("For January"));
    desk.call(&invoice(MEMO), Fate::RequestLost);
    desk.now += 180 * MINUTE_MS;
    desk.add(desk.record_of(&invoice(MEMO)));
    assert_eq!(desk.call(&invoice(MEMO), Fate::Works).code, "needs-release");
    assert_eq!(desk.records.len(), 2);
}

#[test]
fn an_argument_that_the_first_write_left_out_is_compared_too() {
    let reads: Reads = |_, _, all| {
        Ok(all
            .iter()
            .map(|it| {
                let mut shown = it.clone();
                shown["due"] = it["due"].clone();
                shown
            })
            .collect())
    };
    let mut desk = taught(billing_tools(), reads, &invoice("For January"));
    let due = |due: &str| json!({ "customer": "cus_1", "amount": 500, "memo": MEMO, "due": due });
    desk.call(&due("Monday"), Fate::RequestLost);
    desk.add(desk.record_of(&due("Friday")));
    assert_eq!(desk.call(&due("Monday"), Fate::RequestLost).effect, Effect::Unknown);
}

#[test]
fn an_order_with_other_lines_is_not_the_write() {
    let tools = json!([tool("create_order", &["customer", "items"]), tool("list_orders", &[])]);
    let priced: Reads = |_, _, all| Ok(json!(all).to_string().replace(r#""sku""#, r#""price":3,"sku""#).into());
    let order = |lines: &[(&str, u8)]| {
        let items: Value = lines.iter().map(|(sku, quantity)| json!({ "sku": sku, "quantity": quantity })).collect();
        json!({ "customer": "cus_2002", "items": items })
    };
    let mut desk = taught(tools.clone(), priced, &order(&[("LAMP", 1)]));
    let sofas = order(&[("SOFA", 3)]);
    desk.call(&sofas, Fate::RequestLost);
    for other in [order(&[("PEN", 3)]), order(&[("SOFA", 1)]), order(&[("SOFA", 3), ("PEN", 1)]), sofas.clone()] {
        assert_eq!(desk.call(&sofas, Fate::RequestLost).effect, Effect::Unknown);
        desk.add(desk.record_of(&other));
    }
    assert_eq!(desk.call(&sofas, Fate::RequestLost).effect, Effect::Applied);

    let without_lines: Reads =
        |_, _, all| Ok(json!([{ "customer": all[0]["customer"], "created_at": all[0]["created_at"] }]));
    assert!(lessons(&mut taught(tools, without_lines, &sofas)).is_empty());
}

#[test]
fn the_time_of_a_read_is_not_that_of_its_record() {
    let tools = json!([tool("add_deposit", &["account", "amount", "memo"]), tool("get_account", &["account"])]);
    let reads: Reads = |_, args, all| {
        let latest = all.last().unwrap();
        let deposit = json!({ "amount": latest["amount"], "memo": latest["memo"] });
        Ok(json!({ "account": args["account"], "latest": deposit, "timestamp": latest["created_at"] }))
    };
    let deposit = |memo: &str| json!({ "account": "acc_1", "amount": 50, "memo": memo });
    let mut desk = taught(tools, reads, &deposit("For January"));
    let older_twin = desk.record_of(&deposit(MEMO));
    desk.add(older_twin);
    assert_eq!(desk.call(&deposit(MEMO), Fate::RequestLost).effect, Effect::Unknown);
}

#[test]
fn a_record_that_another_tool_made_is_not_the_write() {
    let draft = || tool("save_draft", &["customer", "amount", "memo"]);
    let mut desk = taught(billing_tools(), as_list, &invoice("For January"));
    desk.call(&invoice(MEMO), Fate::RequestLost);
    assert_eq!(desk.call_another(draft(), &invoice(MEMO)).code, "ok");
    assert_eq!(desk.call(&invoice(MEMO), Fate::RequestLost).effect, Effect::Unknown);

    assert_eq!(desk.call_another(draft(), &invoice("A new boiler")).code, "ok");
    desk.now += MINUTE_MS;
    let later = json!({ "customer": "cus_1", "amount": 500, "memo": "A new boiler", "due": "May" });
    let mut reply = desk.call(&later, Fate::AnswerLost);
    if let Some(hold) = details(&reply).get("hold") {
        desk.review(&json!({ "command": "confirm", "id": hold }));
        reply = desk.call(&later, Fate::AnswerLost);
    }
    assert_eq!(reply.code, "recovered");
}

#[test]
fn with_no_time_an_old_record_that_was_edited_is_not_the_write() {
    let mut desk = taught(billing_tools(), without_time, &invoice("For January"));
    desk.call(&invoice(MEMO), Fate::RequestLost);
    desk.records[0].1["memo"] = json!(MEMO);
    assert_eq!(desk.call(&invoice(MEMO), Fate::RequestLost).effect, Effect::Unknown);
}

#[test]
fn with_no_time_a_write_waits_two_seconds_at_most_for_its_read() {
    let mut desk = taught(billing_tools(), without_time, &invoice("For January"));
    assert_eq!(desk.call(&invoice(MEMO), Fate::Works).code, "ok");
    assert_eq!(desk.read_timeout_ms, Some(2000));
}

#[test]
fn an_author_counts_under_other_names_too() {
    let names: [Reads; 2] = [
        |_, _, all| Ok(json!(all).to_string().replace(r#""user":{"login":"#, r#""posted_by":{"login":"#).into()),
        |_, _, all| {
            Ok(all.iter().map(|it| json!({ "created_at": it["created_at"], "fields": { "memo": it["memo"], "amount": it["amount"], "creator": it["user"] } })).collect())
        },
    ];
    for reads in names {
        let mut desk = taught(billing_tools(), reads, &invoice("For January"));
        assert!(lessons(&mut desk)[0]["read_back"]["matches"].as_str().unwrap().contains("'ada'"));
    }
}

#[test]
fn a_read_that_echoes_its_query_teaches_nothing() {
    let tools = json!([tool("create_page", &["title"]), tool("search_pages", &["query"])]);
    let echoes: [Reads; 2] = [
        |_, args, _| Ok(json!({ "query": args["query"], "results": [] })),
        |_, args, all| Ok(json!([{ "title": args["query"], "created_at": all[0]["created_at"] }])),
    ];
    for echo in echoes {
        let mut desk = taught(tools.clone(), echo, &json!({ "title": "The plan" }));
        assert!(!desk.reads_made.is_empty() && lessons(&mut desk).is_empty());
        assert_eq!(desk.call(&json!({ "title": "The next plan" }), Fate::RequestLost).effect, Effect::Unknown);
    }
}

#[test]
fn a_read_that_does_not_show_the_amount_teaches_nothing() {
    let reads: Reads =
        |_, _, all| Ok(all.iter().map(|it| json!({ "memo": it["memo"], "created_at": it["created_at"] })).collect());
    assert!(lessons(&mut taught(billing_tools(), reads, &invoice("For January"))).is_empty());
}

#[test]
fn an_older_twin_teaches_nothing_while_the_write_itself_lags() {
    let mut desk = Desk::new("", billing_tools(), as_list);
    let twin =
        json!({ "id": 77, "user": { "login": "bo" }, "amount": 500, "memo": MEMO, "created_at": stamp(desk.now) });
    desk.add(twin);
    (desk.now, desk.lag_ms) = (desk.now + MINUTE_MS, 1500);
    desk.call(&invoice(MEMO), Fate::Works);
    assert!(lessons(&mut desk)[0]["read_back"]["matches"].as_str().unwrap().contains("'ada'"));
}

#[test]
fn a_lesson_ends_with_a_change_to_either_definition() {
    for changed in [0, 1] {
        let mut desk = taught(billing_tools(), as_list, &invoice("For January"));
        desk.tools[changed]["description"] = json!("Works in another way.");
        desk.reads_made.clear();
        assert_eq!(desk.call(&invoice(MEMO), Fate::AnswerLost).code, "needs-release");
        assert_eq!(desk.reads_made, [""; 0]);
    }
}

#[test]
fn nothing_is_presumed_lost_where_the_read_may_hide_it() {
    let hiding: [(&str, Reads); 9] = [
        ("a text that the service has changed", |_, _, all| {
            Ok(json!(all).to_string().replace(MEMO, "for february.").into())
        }),
        ("a page of the oldest ten", |_, _, all| Ok(json!(all.iter().take(10).collect::<Vec<_>>()))),
        ("a page that says that there is more", |_, _, all| Ok(json!({ "data": [all[0]], "has_more": all.len() > 1 }))),
        ("a text that the service has escaped", |_, _, all| {
            Ok(json!(all).to_string().replace(MEMO, "For&nbsp;<b>February</b>").into())
        }),
        ("a page of the oldest twelve", |_, _, all| Ok(json!(all.iter().take(12).collect::<Vec<_>>()))),
        ("a page that names the next", |_, _, all| {
            Ok(json!({ "data": [all[0]], "next_page": (all.len() > 1).then_some(2) }))
        }),
        ("a page with a greater total", |_, _, all| Ok(json!({ "data": [all[0]], "meta": { "total": all.len() } }))),
        ("a page that only starts with a newer record than it ends with", |_, _, all| {
            let page: Vec<_> = all.iter().skip(1).take(9).chain(&all[..1]).collect();
            let middle = json!({ "memo": "Old", "amount": 1, "created_at": stamp(START_MS - MINUTE_MS) });
            let page = [&page[..1], &[&middle], &page[1..]].concat();
            Ok(json!({ "data": page, "has_more": all.len() > 1 }))
        }),
        ("an error", |_, _, all| if all.len() > 1 { Err("Try later") } else { Ok(json!(all)) }),
    ];
    for (case, reads) in hiding {
        let mut desk = taught(billing_tools(), reads, &invoice("For January"));
        assert_eq!(lessons(&mut desk).len(), 1, "{case}");
        (0..11).for_each(|n| desk.add(desk.record_of(&invoice(&format!("Other {n}")))));
        desk.call(&invoice(MEMO), Fate::AnswerLost);
        desk.now += 10 * MINUTE_MS;
        let reply = desk.call(&invoice(MEMO), Fate::Works);
        assert_eq!((reply.code.as_str(), desk.records.len()), ("needs-release", 13), "{case}");
    }
}

#[test]
fn nor_where_the_write_gives_its_record_another_state_than_the_read_was_seen_to_show() {
    let tools = json!([tool("create_task", &["title", "status?"]), tool("list_tasks", &[])]);
    let only_open: Reads = |_, _, all| Ok(all.iter().filter(|it| it["status"] != "done").cloned().collect());
    let mut desk = taught(tools, only_open, &json!({ "title": "Buy a lamp" }));
    let done = json!({ "title": "Pay the rent", "status": "done" });
    desk.call(&done, Fate::AnswerLost);
    desk.now += 10 * MINUTE_MS;
    assert_eq!((desk.call(&done, Fate::Works).code.as_str(), desk.records.len()), ("needs-release", 2));
}
