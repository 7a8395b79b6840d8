//! Which hooks ask for a flush. One too few can cost a duplicate after a power cut, and one too many halves the speed.

use crate::native::Native;
use crate::runner::story::Story;

const POLICY: &str = r#"version = 1
[[tool]]
name = "post"
[[tool.outcome]]
when = "result.text == 'declined'"
is = "not-applied"
[[tool]]
name = "mail"
read_back = { tool = "list_mail", matches = "result.json", lag = "0s", after = true }
[[tool]]
name = "refund"
key = { header = "Idempotency-Key", ttl = "24h" }
[[rule]]
name = "large"
when = "tool == 'wire'"
then = "ask"
"#;

/// Each line is a transcript's command, after `F` if its hook must flush and `-` if it must not.
fn check(lines: &str) {
    let ledger = Native::default();
    let mut story = Story::new(ledger.clone());
    story.run("configure policy", POLICY).unwrap();
    for (mark, command) in lines.lines().filter_map(|line| line.trim().split_once(' ')) {
        story.run(command, "").unwrap();
        assert_eq!(if ledger.has_flushed() { "F" } else { "-" }, mark, "{command}");
    }
}

#[test]
fn an_ordinary_write_flushes_once_and_a_read_never() {
    check(
        r#"- call r c0 get_post {} => pass
        F call a c1 post {} => send
        - returned a/0 {} => reply ok
        - finish a
        - review l {"command":"list"} => reply ok
        - review c {"command":"certify","scope":"chat"} => reply ok"#,
    );
}

#[test]
fn what_a_host_witnessed_flushes_only_if_it_takes_the_key_back() {
    check(
        r#"- call r c0 get_post {} => pass
        - context {"drops":["unread-headers"]}
        F call a c1 refund {} => send
        - review a {"command":"witness","number":0,"key_sent":true} => reply ok
        F review a {"command":"witness","number":0,"key_sent":false} => reply ok
        - review a {"command":"witness","number":0,"key_sent":false,"ends":["silent"]} => reply ok"#,
    );
}

#[test]
fn joining_holding_and_confirming_flush() {
    check(
        r#"F call a c1 post {} => send
        F call b c2 post {} => wait
        - resume b => wait
        - returned a/0 {} => reply ok
        - finish a
        - resume b => reply joined
        - finish b
        F call c c3 post {} => reply needs-confirmation
        F review d {"command":"confirm","id":"$c.hold"} => reply ok"#,
    );
}

#[test]
fn a_caller_that_leaves_and_every_change_of_outcome_after_it_flush() {
    check(
        r#"F call a c1 post {"n":1} => send
        - timeout a/0 => reply needs-person
        F finish a
        F review r {"command":"resolve","id":"$a.write","outcome":"not-applied"} => reply ok
        F returned a/0 {} => reply late
        F call b c2 post {"n":2} => send
        F cancel b
        - returned b/0 {} => reply late"#,
    );
}

#[test]
fn a_write_that_did_not_happen_flushes() {
    check(
        r#"F call a c1 post {} => send
        F returned a/0 "declined" => reply not-applied
        - finish a"#,
    );
}

#[test]
fn a_read_back_flushes_when_it_begins_and_when_it_finds_something_wrong() {
    for (found, mark) in [("[1]", "-"), ("[1,2]", "F"), ("[]", "F")] {
        check(&format!(
            "F call a c1 mail {{}} => send mail
            F returned a/0 {{}} => send list_mail
            {mark} returned a/1 {found} => reply ok"
        ));
    }
}

#[test]
fn the_background_flushes_nothing_and_the_services_word_flushes_once() {
    check(
        r#"- review i {"command":"sweep"} => reply ok
        F call a c1 mail {} => send mail
        F cancel a
        F at 0:00:10
        - review s {"command":"sweep"} => send list_mail
        - returned s/0 [] => reply ok
        - finish s
        F review h {"command":"hear","key":"$a.key"} => reply ok
        - review j {"command":"hear","key":"$a.key"} => reply ok"#,
    );
}

#[test]
fn decisions_flush_and_a_refusal_at_the_door_does_not() {
    check(
        r#"F call a c1 wire {} => reply needs-approval
        F review b {"command":"approve","id":"$a.write"} => reply ok
        F review c {"command":"begin","scope":"chat","spec":{}} => reply ok
        F review d {"command":"halt"} => reply ok
        - call e c2 post {} => reply halted"#,
    );
}

#[test]
fn a_gate_flushes_to_send_and_to_fence() {
    check(
        r#"- call r c0 get_post {} => pass
        - configure gate {"gate":{"protocol":"mcp"}}
        F call a c1 post {"idempotency_key":"k1"} => send
        - returned a/0 {} => reply ok
        - finish a
        - call b c2 post {"idempotency_key":"k1"} => reply replayed
        - call c c3 onceguard_lookup {"key":"k2"} => reply ok
        F call d c4 onceguard_lookup {"key":"k2","fence":true} => reply ok"#,
    );
}
