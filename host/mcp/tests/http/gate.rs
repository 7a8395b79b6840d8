//! The MCP gate over HTTP. The shop would honour a key itself, but never sees one.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hyper::Method;
use onceguard_mcp::{GateOptions, Protocol};
use serde_json::{Value, json};

use crate::commands;
use crate::rig::*;
use crate::shop::{Fault, Shop};

fn gate() -> Rig {
    let mut rig = Rig::gate(GateOptions::new(Protocol::Mcp), "version = 1\n[defaults]\nmax_wait = '1m'\n");
    rig.options.grace = Duration::from_millis(30);
    rig
}

fn keyed(revision: &str) -> Value {
    let mut call = call(revision, "charge");
    call["params"]["arguments"]["idempotency_key"] = "k".into();
    call
}

pub fn jwt(subject: &str, issued_at: u32) -> String {
    format!("Bearer e30.{}.c2ln", URL_SAFE_NO_PAD.encode(json!({"sub": subject, "iat": issued_at}).to_string()))
}

#[tokio::test]
async fn a_client_on_stdio_reaches_a_service_at_a_url() {
    for revision in [LEGACY, MODERN] {
        let (shop, rig) = (Shop::start(), gate());
        let mut client = rig.bridge(remote(&shop.url), revision).await;
        for _ in 0..2 {
            assert_eq!(text(&client.ask(keyed(revision)).await), "ch_1");
        }
        assert_eq!(shop.requests("charge").len(), 1);
    }
}

#[tokio::test]
async fn a_keyed_call_outlasts_its_cancellation_its_connection_and_its_session() {
    for revision in REVISIONS {
        let (shop, rig) = (Shop::start(), gate());
        let gate = rig.listen(remote(&shop.url), |_| ()).await;
        let (alice, call) = ([("authorization", "alice")], keyed(revision));
        let client = gate.client(revision, &alice).await;
        shop.fail(Fault::Hold);
        let mut answer = client.post(&call).await;
        answer.next().await.unwrap();
        drop(answer);
        if revision != MODERN {
            client.post(&notification("notifications/cancelled", json!({"requestId": call["id"]}))).await;
            assert_eq!(client.send(Method::DELETE, "").await.status(), 200);
        }
        let again = gate.client(revision, &alice).await;
        let copy = tokio::spawn(async move { again.ask(&call).await });
        tokio::time::sleep(Duration::from_millis(200)).await;
        assert_eq!((shop.requests("DELETE").len(), shop.requests("notifications/cancelled").len()), (0, 0));

        shop.release();
        assert_eq!(text(&copy.await.unwrap()), "ch_1", "{revision}");
        assert_eq!((shop.charges(), shop.state().closed_streams), (1, 0));
        until(|| revision == MODERN || shop.requests("DELETE").len() == 1).await;
    }
}

#[tokio::test]
async fn a_sessions_process_lives_until_its_keyed_call_ends() {
    let rig = gate();
    let (gate, journal) = commands::start(&rig, |_| ()).await;
    let (client, mut call) = (gate.client(LEGACY, &[]).await, keyed(LEGACY));
    call["params"]["arguments"]["by_file"] = true.into();
    let answer = client.post(&call).await;
    until(|| journal.count("charge") == 1).await;
    drop(answer);
    assert_eq!(client.send(Method::DELETE, "").await.status(), 200);
    // Longer than a proxy would wait for the process.
    tokio::time::sleep(Duration::from_millis(1500)).await;

    let release = tempfile::TempPath::try_from_path(format!("{}.release", journal.0.path().display())).unwrap();
    std::fs::write(&release, "").unwrap();
    assert!(!has_failed(&gate.client(LEGACY, &[]).await.ask(&call).await));
    until(|| journal.count("end") == 1).await;
    assert_eq!(journal.count("charge"), 1);
}

#[tokio::test]
async fn two_copies_with_one_id_are_sent_once_and_both_answered() {
    for revision in [LEGACY, MODERN] {
        let (shop, rig) = (Shop::start(), gate());
        let client = rig.listen(remote(&shop.url), |_| ()).await.client(revision, &[]).await;
        let call = keyed(revision);
        let (first, second) = tokio::join!(client.ask(&call), client.ask(&call));
        assert_eq!((&*text(&first), &*text(&second), shop.charges()), ("ch_1", "ch_1", 1));
    }
}

#[tokio::test]
async fn a_key_is_its_callers_and_is_not_run_again_under_a_renewed_token() {
    let (shop, rig) = (Shop::start(), gate());
    let gate = rig.listen(remote(&shop.url), |_| ()).await;
    let ask =
        async |token: &str| text(&gate.client(LEGACY, &[("authorization", token)]).await.ask(&keyed(LEGACY)).await);
    for (token, wanted) in
        [("a", "ch_1"), ("b", "ch_2"), ("a", "ch_1"), (&jwt("ann", 1), "ch_3"), (&jwt("bob", 1), "ch_4")]
    {
        assert_eq!(ask(token).await, wanted);
    }
    assert!(ask(&jwt("ann", 2)).await.contains("used with other credentials"));
    assert_eq!(shop.charges(), 4);

    let gate = rig.listen(remote(&shop.url), |it| it.callers.caller_header = "x-user".parse().ok()).await;
    for token in ["old", "new"] {
        let client = gate.client(LEGACY, &[("authorization", token), ("x-user", "ann")]).await;
        assert_eq!(text(&client.ask(&keyed(LEGACY)).await), "ch_5");
    }
}

#[tokio::test]
async fn a_stop_waits_for_a_keyed_call_for_a_bounded_time() {
    for (is_answered, drain, state) in [(true, PATIENCE, "applied"), (false, Duration::from_millis(50), "unknown")] {
        let (shop, rig) = (Shop::start(), gate());
        let gate = rig.listen(remote(&shop.url), |it| it.drain = drain).await;
        shop.fail(Fault::Hold);
        gate.client(LEGACY, &[]).await.post(&keyed(LEGACY)).await.next().await.unwrap();
        gate.stop.send(()).unwrap();
        if is_answered {
            tokio::time::sleep(Duration::from_millis(100)).await;
            shop.release();
        }
        gate.task.await.unwrap();
        assert_eq!(rig.states(), [state]);
    }
}
