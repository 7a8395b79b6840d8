//! Task specs.

use super::*;
use crate::record::task::{Moment, TaskSpec};

fn from_toml(text: &str) -> Result<TaskSpec, Vec<Diagnostic>> {
    TaskSpec::from_toml("task.toml", &format!("version = 1\n{text}"))
}

#[test]
fn toml_json_and_the_ledger_agree() {
    let spec = from_toml(
        r#"deadline = "30 min"
        reserve = "2m"
        authorized_until = 2026-01-31T13:00:00+01:00
        max_writes = 3
        [[obligation]]
        name = "activate"
        tool = "set_status"
        [[obligation]]
        name = "welcome"
        tool = "send"
        server = "mail"
        match = "args.to == 'ada'"
        count = 2
        after = ["activate"]"#,
    )
    .unwrap();
    assert_eq!(
        (spec.deadline, spec.authorized_until),
        (Some(Moment::AfterMs(1_800_000)), Some(Moment::At(1_769_860_800_000)))
    );
    assert_eq!((spec.reserve_ms, spec.max_writes, spec.max_attempts), (120_000, Some(3), None));
    assert_eq!(spec.obligations.iter().map(|obligation| obligation.count).collect::<Vec<_>>(), [1, 2]);

    let as_json = json!({
        "deadline": "0.5h", "reserve": "120s", "authorized_until": "2026-01-31T12:00:00Z", "max_writes": 3, "max_attempts": null,
        "obligation": [
            {"name": "activate", "tool": "set_status"},
            {"name": "welcome", "tool": "send", "server": "mail", "match": "args.to == 'ada'", "count": 2, "after": "activate"},
        ],
    });
    assert_eq!(TaskSpec::from_json(&as_json).unwrap(), spec);
    assert_eq!(serde_json::from_str::<TaskSpec>(&json!(spec).to_string()).unwrap(), spec);
}

#[test]
fn mistakes_are_named() {
    let obligation = |name: &str, rest: &str| format!("[[obligation]]\nname = '{name}'\ntool = 't'\n{rest}\n");
    for (text, expected) in [
        ("deadline = 600".to_owned(), "task.toml:2: `deadline` needs a unit"),
        ("deadline = 2026-01-31T12:00:00".into(), "task.toml:2: `deadline` is not an instant"),
        ("deadline = '01/02/2026'".into(), "task.toml:2: `deadline` is not an instant"),
        ("reserve = '1m'".into(), "task.toml:2: `reserve` needs a `deadline`"),
        ("deadline = '1m'\nreserve = '1m'".into(), "task.toml:3: `reserve` leaves no time"),
        ("max_writes = -1".into(), "task.toml:2: `max_writes` must be a whole number"),
        (obligation("a", "match = 'now > now'"), "task.toml:5: unknown variable `now`"),
        (obligation("a", "") + &obligation("a", ""), "task.toml:7: two obligations are named `a`"),
        (
            obligation("pay", "") + &obligation("b", "after = ['pai']"),
            "task.toml:9: no obligation is named `pai` (did you mean `pay`?)",
        ),
        (obligation("a", "after = 'a'"), "task.toml:5: obligations wait for each other: a after a"),
        (
            obligation("a", "after = 'b'") + &obligation("b", "after = 'c'") + &obligation("c", "after = 'b'"),
            "task.toml:13: obligations wait for each other: b after c after b",
        ),
    ] {
        let found = from_toml(&text).unwrap_err();
        assert!(found.len() == 1 && found[0].to_string().starts_with(expected), "{found:#?}");
    }
    assert!(
        from_toml(&(obligation("a", "after = ['b', 'c']") + &obligation("b", "after = 'c'") + &obligation("c", "")))
            .is_ok()
    );
    let found = TaskSpec::from_json(&json!({"obligations": []})).unwrap_err();
    assert_eq!(found[0].to_string(), "unknown key `obligations` (did you mean `obligation`?)");
    assert!(TaskSpec::from_json(&json!([])).is_err());
}
