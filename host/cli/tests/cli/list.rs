//! The filters of `onceguard list`.

use onceguard::{Call, Outcome, Step};
use serde_json::json;

use crate::scene::Scene;

const HOUR_MS: u64 = 3_600_000;

/// Each write has a scope of its own, named for how it stands. They are made in no order of time.
fn scene() -> Scene {
    let scene = Scene::new();
    for (scope, server, tool, hours_ago) in [("old", "bank", "charge", 3), ("oldest", "shop", "book", 50)] {
        let (guard, call) = (&scene.guard, Call { server: server.into(), ..Call::new(scope, tool, "{}") });
        let then = guard.now() - hours_ago * HOUR_MS;
        assert!(matches!(guard.before_call(scope, &call, then), Ok(Step::Send(_))));
        guard.after_result(scope, 0, &Outcome::returned("{}"), then).unwrap();
        guard.finish(scope, true, then).unwrap();
    }
    scene.lose("unknown", "charge", "{}");
    _ = scene.call("waiting", "charge", r#"{"amount": 500}"#);
    scene.run(&["resolve", &scene.lose("owed", "charge", "{}"), "not-applied"]).exits(0);
    scene.lose("presumed", "post", "{}");
    std::thread::sleep(std::time::Duration::from_millis(5));
    _ = scene.call("presumed", "post", "{}");
    let key = scene.member(&scene.lose("duplicated", "charge", "{}"), "key");
    for record in ["ch_1", "ch_2"] {
        scene.run(&["resolve", "--key", &key, "applied", "--record", record]).exits(0);
    }
    scene
}

#[test]
fn filters_combine_and_both_forms_are_in_time_order() {
    let scene = scene();
    for (flags, scopes) in [
        ("--server bank", "old"),
        ("--tool book", "oldest"),
        ("--tool charge --state applied", "old duplicated"),
        ("--state unknown,waiting", "unknown waiting"),
        ("--state duplicated --state presumed", "presumed duplicated"),
        ("--state duplicated,unknown,owed", "unknown owed duplicated"),
        ("--flagged", "owed presumed duplicated"),
        ("--older-than 2h", "oldest old"),
        ("--older-than 2h --newer-than 2d", "old"),
        ("--newer-than 1h --state applied", "presumed duplicated"),
    ] {
        let words: Vec<_> = ["list"].into_iter().chain(flags.split(' ')).collect();
        let writes = scene.run(&[&words[..], &["--json"]].concat()).exits(0).json_lines();
        assert!(writes.is_sorted_by_key(|write| write["created_at"].as_u64()), "{flags}");
        // Two may have begun in the same millisecond.
        let mut found: Vec<_> = writes.iter().map(|write| write["scope"].clone()).collect();
        let mut wanted: Vec<_> = scopes.split(' ').map(|scope| json!(scope)).collect();
        [&mut found, &mut wanted].into_iter().for_each(|scopes| scopes.sort_by_key(ToString::to_string));
        assert_eq!(found, wanted, "{flags}");
        let table = scene.run(&words).exits(0).out;
        let ids = table.lines().skip(1).map(|row| row.split(' ').next());
        assert!(ids.eq(writes.iter().map(|write| write["id"].as_str())), "{flags}\n{table}");
    }
    assert_eq!(scene.run(&["list", "--tool", "chrage"]).exits(0).err, "no writes match\n");
}

#[test]
fn a_mistyped_state_or_age_is_named() {
    let scene = Scene::new();
    let mistyped = scene.run(&["list", "--state", "applied,unkown"]).exits(2).err;
    assert!(mistyped.contains("'unkown'") && mistyped.contains("similar value exists: 'unknown'"), "{mistyped}");
    scene.run(&["list", "--newer-than", "30"]).exits(2).complains("`--newer-than` needs a unit", "ms, m, h or d");
    scene.run(&["list", "--older-than", "yesterday"]).exits(2).complains("`yesterday` is not a duration", "90s");
}
