//! What the ledger keeps of a call's context.

use crate::native::Native;
use crate::runner;

const STORY: &str = r#"transcript 1
| version = 1
| [[rule]]
| name = "r"
| when = "context.team != 'billing'"
| then = "deny"
configure policy
context {"team":"billing","meta":{"credential":"hunter2"}}
call a c1 charge {} => send
"#;

#[test]
fn only_the_members_that_a_rule_reads_are_stored() {
    let ledger = Native::default();
    runner::play(ledger.clone(), STORY, false).unwrap();
    assert_eq!((ledger.mentions("billing"), ledger.mentions("hunter2")), (true, false));
}
