//! `reconcile` under a policy whose read-back has been corrected.

use serde_json::json;

use crate::authoring::{shop, through_proxy};
use crate::desk::{Desk, Ran};

const FIXED: &str = r#"
version = 1
[[tool]]
name = "enqueue"
max_wait = "0s"
in_flight = "1ms"
clock_skew = "0s"
marker = { arg = "note" }
[tool.read_back]
tool = "list_orders"
matches = "result.json.orders.filter(it, it.note.contains(marker))"
complete = "true"
lag = "0s"
"#;

/// A write that was made, answered with a 502, and looked for in the wrong place.
fn with_a_write_in_doubt() -> Desk {
    let desk = shop();
    desk.write("wrong.toml", FIXED.replace("json.orders", "json.items"));
    desk.write("fixed.toml", FIXED);
    through_proxy(&desk, "--policy wrong.toml", "bad-gateway", "enqueue", json!({"note": "Tea"}));
    desk
}

fn reconcile(desk: &Desk, flags: &str) -> Ran {
    desk.shell(&format!("onceguard reconcile --server shop {flags} -- python3 server.py"), "")
}

#[test]
fn a_corrected_read_back_finds_the_write() {
    let desk = with_a_write_in_doubt();
    for flags in ["", "--policy wrong.toml", "--policy fixed.toml --as-sent"] {
        assert!(!reconcile(&desk, flags).exits(1).prints("enqueue  unknown").err.contains("took the place"));
    }
    let ran = reconcile(&desk, "--policy fixed.toml").exits(0).prints("enqueue  applied");
    assert!(ran.err.contains("for 1 write, the policy's read-back took the place"), "{ran:#?}");
    assert_eq!(desk.read("orders.jsonl").lines().count(), 1);
}

#[test]
fn one_that_the_write_was_not_sent_for_is_refused_with_the_reason() {
    let desk = with_a_write_in_doubt();
    desk.write("other.toml", FIXED.replace("it.note.contains(marker)", "true") + "before = true");
    let ran = reconcile(&desk, "--policy other.toml").exits(1).prints("enqueue  unknown");
    assert!(ran.err.contains("was not made before the send") && ran.err.contains("`--as-sent`"), "{ran:#?}");
}
