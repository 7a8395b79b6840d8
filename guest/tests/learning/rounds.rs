//! When the guard reads in order to learn, how often, and how that is seen and turned off.

use serde_json::json;

use crate::desk::{Desk, Fate, Reads, details};
use crate::{MINUTE_MS, as_list, billing_tools, invoice, lessons, taught, tool};

const SHOWS_NOTHING: Reads = |_, _, _| Ok(json!([]));

#[test]
fn no_read_comes_before_a_reply_and_none_once_the_tool_is_known() {
    let mut desk = Desk::new("", billing_tools(), as_list);
    let reply = desk.call_without_learning(&invoice("For January"), Fate::Works);
    assert_eq!((reply.notice.as_deref(), desk.reads_made.len()), (None, 0));
    assert_eq!(desk.learn_from(&reply), json!({ "learned": true, "read": "list_invoices" }));
    for month in 2..20 {
        assert_eq!(details(&desk.call(&invoice(&format!("Month {month}")), Fate::Works))["learn"], json!(null));
    }
    assert_eq!(desk.reads_made, ["list_invoices"]);
}

#[test]
fn reads_that_fit_nothing_are_few_and_ever_rarer() {
    let reads =
        ["list_invoices", "get_invoice", "search_invoices", "list_recent_invoices"].map(|it| tool(it, &["customer"]));
    let tools = [billing_tools()[0].clone()].into_iter().chain(reads).collect();
    let mut desk = Desk::new("", tools, SHOWS_NOTHING);
    desk.call(&invoice("First"), Fate::Works);
    assert_eq!(desk.reads_made.len(), 9);
    for hour in 0..24 {
        desk.now += 60 * MINUTE_MS;
        desk.call(&invoice(&format!("Hour {hour}")), Fate::Works);
    }
    assert_eq!(desk.reads_made.len(), 5 * 9);
}

#[test]
fn a_read_that_lags_is_learned_but_one_that_lags_much_presumes_nothing() {
    for (lag_ms, code) in [(5000, "recovered"), (2 * MINUTE_MS, "needs-release")] {
        let mut desk = Desk::new("", billing_tools(), as_list);
        desk.lag_ms = lag_ms;
        desk.call(&invoice("For January"), Fate::Works);
        desk.call(&invoice("For February"), Fate::AnswerLost);
        let lost = json!({ "customer": "cus_2", "amount": 1, "memo": "For March" });
        desk.call(&lost, Fate::RequestLost);
        desk.now += 10 * MINUTE_MS;
        assert_eq!(desk.call(&invoice("For February"), Fate::Works).code, "recovered");
        assert_eq!(desk.call(&lost, Fate::Works).code, code);
    }
}

#[test]
fn a_write_that_was_lost_before_the_lesson_is_found_after_it() {
    let mut desk = Desk::new("", billing_tools(), as_list);
    let first = desk.call_without_learning(&invoice("For January"), Fate::Works);
    let lost = desk.call(&invoice("For February"), Fate::AnswerLost);
    assert!(lost.notice.unwrap().contains("The likeliest is `list_invoices`."));
    desk.learn_from(&first);
    assert_eq!(desk.call(&invoice("For February"), Fate::Works).code, "recovered");
    assert_eq!(desk.records.len(), 2);
}

#[test]
fn only_a_success_teaches() {
    let mut desk = Desk::new("", billing_tools(), as_list);
    let lost = desk.call(&invoice("For January"), Fate::AnswerLost);
    desk.learn_from(&lost);
    assert!(desk.reads_made.is_empty());
}

#[test]
fn what_is_forgotten_is_not_used_and_is_learned_anew() {
    let mut desk = taught(billing_tools(), as_list, &invoice("For January"));
    let forgotten = desk.review(&json!({ "command": "forget", "tool": "create_invoice" }));
    assert_eq!(details(&forgotten), json!({ "forgotten": 1 }));
    assert_eq!(desk.call(&invoice("For February"), Fate::AnswerLost).code, "needs-release");
    desk.call(&json!({ "customer": "cus_2", "amount": 1, "memo": "For March" }), Fate::Works);
    assert_eq!(lessons(&mut desk).len(), 1);
}

#[test]
fn a_lesson_works_as_a_policy() {
    let read_back = lessons(&mut taught(billing_tools(), as_list, &invoice("For January")))[0]["read_back"].clone();
    let settings: String =
        read_back.as_object().unwrap().iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
    let mut desk = Desk::new(
        &format!("[[tool]]\nname = 'create_invoice'\n[tool.read_back]\n{settings}"),
        billing_tools(),
        as_list,
    );
    desk.call(&invoice("For January"), Fate::Works);
    desk.now += MINUTE_MS;
    assert_eq!(
        desk.call(&json!({ "customer": "cus_1", "amount": 9, "memo": "Tea" }), Fate::AnswerLost).code,
        "recovered"
    );
}

#[test]
fn nothing_is_read_where_the_host_or_the_policy_says_no() {
    for (policy, learns) in [
        ("", false),
        ("allow.offered_contracts = false", true),
        ("[[tool]]\nname = 'create_invoice'", true),
        ("[[rule]]\nname = 'private'\nwhen = \"tool == 'list_invoices'\"\nthen = 'deny'\nreads = true", true),
    ] {
        let mut desk = Desk::new(policy, billing_tools(), as_list);
        desk.learns = learns;
        assert_eq!(desk.call(&invoice("For January"), Fate::Works).code, "ok");
        assert!(desk.reads_made.is_empty(), "{policy}");
    }
}
