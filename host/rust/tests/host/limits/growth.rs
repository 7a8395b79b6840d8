//! What one write costs, and that this does not follow the size of its scope.

use serde_json::{Value, json};

use super::meter::{Body, Meter, SCOPE, Spent, details, replied, sent, write_of};

#[path = "../../../../../tests/bench/workload.rs"]
#[expect(dead_code, reason = "the meter makes its own tickets and results")]
mod workload;

fn cost_of_write(meter: &mut Meter, tool: &str, number: u64) -> Spent {
    let spent = meter.spent(|meter| meter.write(tool, &workload::args(number))).1;
    println!("{tool} {number}: {spent:?}");
    spent
}

#[test]
fn an_ordinary_write_is_cheap() {
    let meter = &mut Meter::configured(workload::POLICY).unwrap();
    meter.context = workload::CONTEXT.into();
    let stored_bytes = |meter: &mut Meter| {
        let rows = meter.state().rows.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
        rows + meter.state().log.iter().map(String::len).sum::<usize>()
    };
    (0..10).for_each(|number| meter.write(workload::TOOL, &workload::args(number)));
    let before = stored_bytes(meter);
    let spent = cost_of_write(meter, workload::TOOL, 10);
    let stored = stored_bytes(meter) - before;
    println!("stored: {stored} bytes");
    assert!(stored <= 2900, "{stored} bytes");
    assert!(spent.reads <= 17 && spent.changes <= 17 && spent.fuel <= 1_000_000, "{spent:?}");
}

#[test]
fn an_obligation_does_not_load_the_writes_that_have_met_it() {
    let meter = &mut Meter::new("");
    let obligations = json!([
        { "name": "charges", "tool": "charge", "count": 2000 },
        { "name": "receipts", "tool": "send_receipt", "count": 2, "after": ["charges"] },
    ]);
    let spec = json!({ "version": 1, "obligation": obligations });
    assert_eq!(meter.review(&json!({ "command": "begin", "scope": SCOPE, "spec": spec })).code, "ok");
    // A write that failed stays bound, so the list is then longer than the count.
    assert_eq!(meter.failed_write("charge", "{}", 400).code, "failed");
    let first = cost_of_write(meter, "charge", 0);
    (1..1999).for_each(|number| meter.write("charge", &workload::args(number)));
    let (early, blocked) = meter.spent(|meter| replied(meter.call("send_receipt", "{}")));
    assert_eq!(early.code, "blocked");
    let last = cost_of_write(meter, "charge", 1999);
    let (excess, refused) = meter.spent(|meter| replied(meter.call("charge", "{}")));
    assert_eq!(excess.code, "blocked");
    for spent in [blocked, last, refused, cost_of_write(meter, "send_receipt", 0)] {
        // Release 0.1.0 reads the ids from the task's row, so that row must grow.
        assert!(spent.reads <= first.reads + 16 && spent.fuel <= 6 * first.fuel, "{spent:?} against {first:?}");
    }
}

#[test]
fn a_long_obligation_still_holds_back_what_comes_after_it() {
    let meter = &mut Meter::new("");
    let obligations = json!([
        { "name": "charges", "tool": "create_charge", "count": 50 },
        { "name": "receipts", "tool": "send_receipt", "after": ["charges"] },
    ]);
    let spec = json!({ "version": 1, "obligation": obligations });
    meter.review(&json!({ "command": "begin", "scope": SCOPE, "spec": spec }));
    (0..49).for_each(|number| meter.write("create_charge", &workload::args(number)));
    let lost = write_of(&meter.failed_write("create_charge", &workload::args(49), 504));
    for tool in ["send_receipt", "create_charge"] {
        assert_eq!(details(&replied(meter.call(tool, r#"{"customer":"other"}"#)))["blocked_by"], lost, "{tool}");
    }
    meter.now += 3_600_000;
    meter.review(&json!({ "command": "resolve", "id": lost, "outcome": "not-applied" }));
    assert_eq!(replied(meter.call("send_receipt", "{}")).code, "blocked");
    meter.write("create_charge", r#"{"customer":"other"}"#);
    meter.write("send_receipt", "{}");
    assert_eq!(details(&meter.review(&json!({ "command": "certify", "scope": SCOPE })))["verdict"], "complete");
}

const CAPPED: &str = r#"[[rule]]
name = "cap"
when = "tool == 'charge' && writes('charge') > 10002"
then = "deny""#;

#[test]
fn a_rule_counts_open_writes_without_loading_them() {
    let meter = &mut Meter::new(CAPPED);
    let lost = write_of(&meter.failed_write("charge", &workload::args(9), 504));
    let first = [cost_of_write(meter, "charge", 0), cost_of_write(meter, "refund", 0)];
    meter.copy_write(&lost, 0..10_000);
    let [counted, uncounted] = [cost_of_write(meter, "charge", 1), cost_of_write(meter, "refund", 1)];
    assert!(counted.reads <= first[0].reads + 2, "{counted:?} against {first:?}");
    assert!(uncounted.fuel <= first[1].fuel, "{uncounted:?} against {first:?}");
    assert_eq!(replied(meter.call("charge", &workload::args(2))).code, "denied");
}

#[test]
fn a_rule_reads_only_the_counts_of_the_tools_that_it_names() {
    let meter = &mut Meter::new(CAPPED);
    meter.write("charge", "{}");
    let first = cost_of_write(meter, "charge", 0);
    (0..1200).for_each(|number| meter.write(&format!("tool_{number}"), "{}"));
    meter.write("charge", "{}");
    let last = cost_of_write(meter, "charge", 1);
    assert!(last.reads == first.reads && last.fuel <= first.fuel * 5 / 4, "{last:?} against {first:?}");
}

#[test]
fn a_catalog_costs_the_same_for_each_tool_however_long_it_is() {
    let meter = &mut Meter::new("");
    let tool = |number: usize| {
        let name = format!("{}_thing{}", ["create", "list", "get"][number % 3], number / 3);
        json!({ "name": name, "inputSchema": { "type": "object", "properties": { "title": { "type": "string" } } } })
    };
    let [few, many] = [1200, 12_000].map(|tools| {
        let definitions: Vec<_> = (0..tools).map(tool).collect();
        let names: Vec<_> = definitions.iter().map(|it| &it["name"]).collect();
        let commands = [
            json!({ "command": "recognise", "tools": names }),
            json!({ "command": "unmatched", "tools": names }),
            json!({ "command": "survey", "definitions": definitions, "learn": true }),
        ];
        commands.map(|command| {
            let (reply, spent) = meter.spent(|meter| meter.review(&command));
            assert_eq!(reply.code, "ok");
            spent.fuel / tools as u64
        })
    });
    println!("fuel for each tool: {few:?} and {many:?}");
    assert!(few.iter().zip(many).all(|(few, many)| many <= few * 3 / 2), "{many:?} against {few:?}");
}

#[test]
fn a_call_is_compared_with_only_so_many_writes_on_its_target() {
    let note = r#"{"to":"ann","text":"Shall we have lunch on Friday?"}"#;
    // Past the limit, a write that adds is asked about, since it may be a retry of one that was not compared.
    for (tool, code) in [("run_script", None), ("send_note", Some("needs-confirmation"))] {
        let meter = &mut Meter::new("");
        let lost = write_of(&meter.failed_write(tool, r#"{"to":"ann","text":"The boiler is broken again."}"#, 504));
        meter.now += 3_600_000;
        meter.copy_write(&lost, 0..31);
        let ((), at_limit) = meter.spent(|meter| meter.write(tool, note));
        meter.copy_write(&lost, 31..300);
        let (step, past_it) = meter.spent(|meter| meter.call(tool, note));
        println!("{tool}: {at_limit:?} and {past_it:?}");
        assert!(past_it.reads <= at_limit.reads + 4 && past_it.fuel <= at_limit.fuel * 3 / 2, "{past_it:?}");
        if let Some(code) = code {
            let held = replied(step);
            assert_eq!(held.code, code);
            meter.review(&json!({ "command": "confirm", "id": details(&held)["hold"] }));
            meter.write(tool, note);
        } else {
            sent(step);
        }
    }
}

#[test]
fn slow_writes_on_a_target_do_not_hide_a_lost_one_that_was_not_compared() {
    let meter = &mut Meter::new("");
    let note = |text: &str| json!({ "to": "ann", "text": text }).to_string();
    let lost = write_of(&meter.failed_write("send_note", &note("The boiler is broken again."), 504));
    meter.now += 3_600_000;
    sent(meter.call("send_note", &note("Shall we have lunch on Friday?")));
    let listed = details(&meter.review(&json!({ "command": "list" })));
    let mut ids = listed["writes"].as_array().unwrap().iter().map(|write| write["id"].as_str().unwrap());
    meter.copy_write(ids.find(|id| *id != lost).unwrap(), 1..40);
    meter.copy_write(&lost, 0..1);
    meter.now += 3_600_000;
    let held = replied(meter.call("send_note", &note("Your parcel has come at last.")));
    assert_eq!(details(&held)["against"], json!([format!("{}{:014x}", &lost[..6], 0)]));
}

fn agents(meter: &mut Meter, action: &str) -> String {
    let reply = replied(meter.call("onceguard", &json!({ "action": action }).to_string()));
    if let Body::Recorded(outcome) = reply.body { outcome.value } else { reply.notice.unwrap() }
}

#[test]
fn an_agents_certificate_has_totals_and_the_first_few_writes() {
    let meter = &mut Meter::new("");
    let lost = write_of(&meter.failed_write("charge", "{}", 504));
    meter.copy_write(&lost, 1..1000);
    let text = agents(meter, "certify");
    let certificate: Value = serde_json::from_str(&text).unwrap();
    println!("the certificate has {} bytes", text.len());
    assert_eq!([&certificate["totals"]["unknown"], &certificate["counts"]["unknown"]], [1000, 1000]);
    assert_eq!(certificate["unknown"].as_array().unwrap().len(), 5);
    assert!(text.len() < 5000, "{} bytes", text.len());
}

#[test]
fn a_certificate_names_25_000_writes_and_is_refused_for_more() {
    let meter = &mut Meter::new("");
    let certify = json!({ "command": "certify", "scope": SCOPE });
    let lost = write_of(&meter.failed_write("charge", &workload::args(0), 504));
    meter.copy_write(&lost, 1..25_000);
    let (reply, spent) = meter.spent(|meter| meter.review(&certify));
    println!("{spent:?}");
    assert_eq!(reply.details.matches(r#""state":"unknown""#).count(), 25_000);
    assert!(agents(meter, "status").contains(r#""count":25000"#));

    meter.copy_write(&lost, 25_000..25_001);
    let (reply, spent) = meter.spent(|meter| meter.review(&certify));
    assert!(reply.code == "refused" && spent.reads < 10, "{reply:?} {spent:?}");
    for notice in [reply.notice.unwrap(), agents(meter, "certify"), agents(meter, "status")] {
        assert!(notice.contains("more than 25000 writes"), "{notice}");
    }
}
