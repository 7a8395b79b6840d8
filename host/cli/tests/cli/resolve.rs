//! `onceguard resolve` for several writes, and by a key or a marker.

use onceguard::{Call, Silence};
use serde_json::json;

use crate::scene::{Scene, write_of};

#[test]
fn each_of_several_writes_is_reported_and_a_refusal_stops_no_other() {
    let scene = Scene::new();
    let [first, slow, last] =
        [("a", "charge"), ("b", "slow_charge"), ("c", "charge")].map(|it| scene.lose(it.0, it.1, "{}"));
    let ran = scene.run(&["resolve", &first, &slow, "--by", "ann", "typo", &last, &first, "not-applied"]).exits(1);
    assert_eq!(ran.out.matches("is now not-applied").count(), 2, "{ran:#?}");
    assert_eq!(ran.err.matches("error: ").count(), 2, "{ran:#?}");
    assert!(ran.err.ends_with(&format!("resolved 2 of 4 writes; refused: {slow} typo\n")), "{ran:#?}");
    assert_eq!((scene.call("c", "charge", "{}").code.as_str(), scene.effects()), ("ok", 4));

    let writes = scene.run(&["resolve", &first, &slow, "--json", "applied"]).exits(0).json_lines();
    assert_eq!(writes.iter().map(|write| &write["state"]).collect::<Vec<_>>(), ["applied"; 2]);
}

#[test]
fn a_retry_gets_the_result_that_came_with_a_key_or_a_marker() {
    let (scene, result) = (Scene::new(), r#"{"id":"é","n":123456789012345678901234567890.10}"#);
    scene.desk.write("result.json", format!("\u{feff}{result}\r\n"));
    for (by, flag, value) in [("key", "--result", result), ("marker", "--result-file", "result.json")] {
        let id = scene.lose(by, "book", r#"{"note": "tea"}"#);
        let (token, by_flag) = (scene.member(&id, by), format!("--{by}"));
        scene.run(&["show", &by_flag, &token]).exits(0).prints(&format!("write {id}: unknown"));
        let words = ["resolve", &by_flag, &token, "applied", flag, value, "--record", "r1"];
        scene.run(&words).exits(0).prints(&format!("write {id} (`book`) is now applied"));
        scene.run(&words).exits(0).prints("nothing new");
        scene.run(&["show", &id]).exits(0).prints("the service's word (operator)");
        assert_eq!(scene.call(by, "book", r#"{"note": "tea"}"#).outcome.unwrap().value, result);
        scene.run(&["resolve", &by_flag, &token, "applied", "--record", "r2"]).exits(0).prints("applied, 1 duplicate");
    }
    assert_eq!(scene.effects(), 2);
}

#[test]
fn a_key_does_not_release_a_write_that_may_still_land_unless_forced() {
    let scene = Scene::new();
    let key = scene.member(&scene.lose("s", "slow_charge", "{}"), "key");
    scene.run(&["resolve", "--key", &key, "not-applied"]).exits(1).complains("may still land until", "`--force`");
    scene.run(&["list", "--state", "unknown"]).exits(0).prints("slow_charge");
    scene.run(&["resolve", "--key", &key, "not-applied", "--force"]).exits(0).prints("it is owed");
    assert_eq!((scene.call("s", "slow_charge", "{}").code.as_str(), scene.effects()), ("ok", 2));
}

#[test]
fn a_key_that_two_callers_chose_is_narrowed() {
    let scene = Scene::new();
    let [bank, shop] = ["bank", "shop"].map(|server| {
        let context = json!({"headers": {"Idempotency-Key": "order-7"}}).to_string();
        let call = Call { server: server.into(), context, ..Call::new(server, "pay", "{}") };
        write_of(&scene.send(call, &Err(Silence::timed_out())))
    });
    let resolve = |flags: &[&str]| scene.run(&[&["resolve", "--key", "order-7", "applied"], flags].concat());
    resolve(&[]).exits(1).complains("2 writes have the key", &bank).complains("2 writes", &shop);
    resolve(&["--server", "bank", "--scope", "shop"]).exits(1).complains("no write", "onceguard list");
    resolve(&["--server", "bank"]).exits(0).prints(&bank);
    resolve(&["--scope", "shop"]).exits(0).prints(&shop);
}

#[test]
fn words_that_do_not_go_together_change_nothing() {
    let scene = Scene::new();
    let id = scene.lose("s", "charge", "{}");
    let key = scene.member(&id, "key");
    for (words, message) in [
        ("ID", "is not an outcome"),
        ("applied ID", "is not an outcome"),
        ("applied", "no write is named"),
        ("ID applied other not-applied", "more than one outcome"),
        ("ID other applied --items 0", "one batch"),
        ("ID applied --key KEY", "take the place of an id"),
        ("ID applied --result {}", "goes with `--key`"),
        ("ID applied --scope s", "--key"),
        ("--key KEY --marker m applied", "cannot be used with"),
        ("--key KEY applied --attempt 1", "cannot be used with"),
        ("--key KEY partly", "needs the write's id"),
        ("--key KEY not-applied --record r", "has no result and no record"),
        ("--key KEY applied --result ch_1", "`--result` is not JSON"),
        ("--key KEY applied --result [1,2,3] --max-result-bytes 5", "limit of 5 bytes"),
    ] {
        let line = format!("resolve {}", words.replace("ID", &id).replace("KEY", &key));
        let ran = scene.run(&line.split(' ').collect::<Vec<_>>()).exits(2);
        assert!(ran.err.contains(message), "{words}: {}", ran.err);
    }
    assert_eq!(scene.member(&id, "state"), "unknown");
}
