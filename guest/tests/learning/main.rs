//! Contracts that nobody wrote: those that the guard learns, and those that a server publishes.
#![cfg(test)]

mod desk;
mod hard_cases;
#[path = "../support/ledger.rs"]
#[expect(dead_code, reason = "only the simulation loses commits")]
mod ledger;
mod published;
mod rounds;
mod shapes;

use desk::{Desk, Fate, Reads};
use serde_json::{Value, json};

const MINUTE_MS: u64 = 60_000;

/// `members` are the names of its arguments. One that ends in `?` is optional.
fn tool(name: &str, members: &[&str]) -> Value {
    let properties: Value = members.iter().map(|name| (name.trim_end_matches('?'), json!({}))).collect();
    let required: Vec<_> = members.iter().filter(|name| !name.ends_with('?')).collect();
    json!({ "name": name, "inputSchema": { "type": "object", "properties": properties, "required": required } })
}

fn billing_tools() -> Value {
    json!([
        tool("create_invoice", &["customer", "amount", "memo", "due?"]),
        tool("list_invoices", &["customer"]),
        tool("delete_invoice", &["customer"]),
    ])
}

fn invoice(memo: &str) -> Value {
    json!({ "customer": "cus_1", "amount": 500, "memo": memo })
}

fn as_list(_: &str, _: &Value, records: &[Value]) -> Result<Value, &'static str> {
    Ok(json!({ "data": records }))
}

/// A desk that has seen one write succeed, an hour ago.
fn taught(tools: Value, reads: Reads, args: &Value) -> Desk {
    let mut desk = Desk::new("", tools, reads);
    assert_eq!(desk.call(args, Fate::Works).code, "ok");
    desk.now += 60 * MINUTE_MS;
    desk
}

fn lessons(desk: &mut Desk) -> Vec<Value> {
    desk::details(&desk.review(&json!({ "command": "learned" })))["lessons"].as_array().unwrap().clone()
}
