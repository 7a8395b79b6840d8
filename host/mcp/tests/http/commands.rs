//! A server on stdio behind the listener.

use std::time::Duration;

use hyper::Method;
use onceguard_mcp::{ListenOptions, Server};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::rig::*;

pub struct Journal(pub NamedTempFile);

impl Journal {
    pub fn count(&self, line: &str) -> usize {
        std::fs::read_to_string(&self.0).unwrap().lines().filter(|it| it.starts_with(line)).count()
    }
}

pub async fn start(rig: &Rig, adjust: impl FnOnce(&mut ListenOptions)) -> (Listening, Journal) {
    let (file, script) =
        (NamedTempFile::new().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/http/stdio_shop.py"));
    let command = vec!["python3".into(), "-S".into(), script.into(), file.path().into()];
    (rig.listen(Server::Command(command), adjust).await, Journal(file))
}

/// Every such call has the same id and the same progress token.
async fn slow(client: &HttpClient, tool: &str, amount: u32) -> Answer {
    let mut call = call(client.revision, tool);
    (call["id"], call["params"]["_meta"]["progressToken"]) = (json!("same"), json!(0));
    call["params"]["arguments"]["amount"] = amount.into();
    let mut answer = client.post(&call).await;
    assert_eq!(answer.next().await.unwrap()["params"]["progressToken"], 0);
    answer
}

async fn pid(client: &HttpClient) -> u32 {
    text(&client.call("pid").await).parse().unwrap()
}

#[tokio::test]
async fn each_session_and_each_caller_without_one_has_a_process_of_its_own() {
    let (proxy, journal) = start(&Rig::new(NO_CONTRACT), |_| ()).await;
    let alice = [("authorization", "alice")];
    let (first, second) = (proxy.client(LEGACY, &alice).await, proxy.client(LEGACY, &alice).await);
    let (stateless, other) = (proxy.client(MODERN, &alice).await, proxy.client(MODERN, &[]).await);
    let pids = [pid(&first).await, pid(&second).await, pid(&stateless).await, pid(&other).await];
    assert_eq!((std::collections::HashSet::from(pids).len(), pid(&stateless).await), (4, pids[2]));
    for method in [Method::POST, Method::GET, Method::DELETE] {
        let bob = first.with(&[("authorization", "bob")]);
        assert_eq!(bob.send(method, call(LEGACY, "charge").to_string()).await.status(), 404);
    }
    assert_eq!(first.send(Method::DELETE, "").await.status(), 200);
    until(|| journal.count("end") == 1).await;
    assert_eq!(first.post(&call(LEGACY, "charge")).await.status(), 404);
    proxy.stop.send(()).unwrap();
    proxy.task.await.unwrap();
    for pid in pids {
        // SAFETY: signal 0 is not sent, and `kill` takes no pointer.
        until(|| unsafe { libc::kill(pid.cast_signed(), 0) } != 0).await;
    }
    assert_eq!(journal.count("charge"), 0);
}

#[tokio::test]
async fn clients_that_share_a_process_keep_their_own_ids_tokens_and_subscriptions() {
    let (proxy, _journal) = start(&Rig::new(NO_CONTRACT), |_| ()).await;
    let client = proxy.client(MODERN, &[]).await;
    let mut listening = request(MODERN, "subscriptions/listen", json!({}));
    listening["id"] = "same".into();
    let mut subscription = client.post(&listening).await;
    let tag = |message: Value| message["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"].clone();
    assert_eq!(subscription.next().await.map(tag).unwrap(), "same");
    let answers = [
        slow(&client, "slow_charge", 0).await,
        slow(&client, "slow_charge", 1).await,
        slow(&client, "slow_read", 2).await,
    ];
    client.call("announce").await;
    client.call("release").await;
    assert_eq!(subscription.next().await.map(tag).unwrap(), "same");
    for (amount, mut answer) in answers.into_iter().enumerate() {
        let response = answer.response().await;
        assert_eq!((&response["id"], text(&response)), (&json!("same"), amount.to_string()));
    }
}

#[tokio::test]
async fn hanging_up_cancels_a_read_and_leaves_a_write_to_end() {
    let rig = Rig::new(NO_CONTRACT);
    let (proxy, journal) = start(&rig, |_| ()).await;
    let client = proxy.client(MODERN, &[]).await;
    let (write, before) = (slow(&client, "slow_charge", 5).await, rig.shown());
    drop(write);
    until(|| rig.shown() != before).await;
    drop(slow(&client, "slow_read", 0).await);
    until(|| journal.count("cancelled ['slow_read']") == 1).await;
    client.call("release").await;
    until(|| rig.states() == ["applied"]).await;
    assert!(text(&client.call("slow_charge").await).starts_with("5\nonceguard"));
    assert_eq!((journal.count("charge"), journal.count("cancelled")), (1, 1));
}

#[tokio::test]
async fn a_write_that_ends_its_server_is_unknown_to_the_next_one_too() {
    for revision in [LEGACY, MODERN] {
        let rig = Rig::new(NO_CONTRACT);
        let (proxy, journal) = start(&rig, |_| ()).await;
        for _ in 0..2 {
            let client = proxy.client(revision, &[]).await;
            assert!(has_failed(&client.call("fatal_charge").await));
        }
        pid(&proxy.client(revision, &[]).await).await;
        assert_eq!((journal.count("charge"), rig.states()), (1, vec!["unknown".into()]));
    }
}

#[tokio::test]
async fn what_belongs_to_no_request_waits_for_the_get_stream() {
    let (proxy, _journal) = start(&Rig::new(NO_CONTRACT), |_| ()).await;
    let client = proxy.client(LEGACY, &[]).await;
    client.call("announce").await;
    let mut unasked = client.send(Method::GET, "").await;
    assert_eq!(unasked.next().await.unwrap()["method"], "notifications/resources/list_changed");
}

#[tokio::test]
async fn an_idle_session_makes_room_or_expires() {
    let (proxy, journal) = start(&Rig::new(NO_CONTRACT), |options| options.max_sessions = 2).await;
    let (old, listening) = (proxy.client(LEGACY, &[]).await, proxy.client(LEGACY, &[]).await);
    let _unasked = listening.send(Method::GET, "").await;
    proxy.client(LEGACY, &[]).await;
    until(|| journal.count("end") == 1).await;
    assert_eq!(old.post(&call(LEGACY, "pid")).await.status(), 404);
    pid(&listening).await;

    let (proxy, journal) = start(&Rig::new(NO_CONTRACT), |options| options.session_timeout = Duration::ZERO).await;
    proxy.stranger(LEGACY, &[]).ask(&greeting(LEGACY)).await;
    until(|| journal.count("end") == 1).await;
}

#[tokio::test]
async fn the_listener_checks_what_a_server_on_stdio_cannot() {
    let (proxy, journal) = start(&Rig::new(NO_CONTRACT), |_| ()).await;
    let (modern, sessionless) = (proxy.client(MODERN, &[]).await, proxy.stranger(LEGACY, &[]));
    for (client, message, status, code) in [
        (&modern.with(&[("mcp-param-region", "us")]), call(MODERN, "charge"), 400, -32020),
        (&modern.with(&[("mcp-protocol-version", LEGACY)]), call(MODERN, "charge"), 400, -32020),
        (&modern, call(LEGACY, "charge"), 400, -32602),
        (&modern, request(MODERN, "no/such", json!({})), 404, -32601),
        (&modern, greeting(MODERN), 404, -32601),
        (&sessionless, call(LEGACY, "charge"), 400, -32600),
    ] {
        let mut answer = client.post(&message).await;
        assert_eq!((answer.status(), &answer.response().await["error"]["code"]), (status, &json!(code)), "{message}");
    }
    assert_eq!((modern.send(Method::GET, "").await.status(), journal.count("charge")), (405, 0));
}

#[tokio::test]
async fn a_command_that_cannot_start_is_a_bad_gateway() {
    let proxy = Rig::new(NO_CONTRACT).listen(Server::Command(vec!["/no/such/server".into()]), |_| ()).await;
    assert_eq!(proxy.stranger(LEGACY, &[]).post(&greeting(LEGACY)).await.status(), 502);
}

#[tokio::test]
async fn a_call_that_is_cancelled_while_it_waits_for_a_delivery_is_not_sent() {
    for is_batch in [false, true] {
        let rig = Rig::new(NO_CONTRACT);
        let (proxy, journal) = start(&rig, |_| ()).await;
        let client = proxy.client(LEGACY, &[]).await;
        // The first charge's reply waits for the rest of its batch, and the caller's next call for that reply.
        let mut read = call(LEGACY, "slow_read");
        read["params"]["_meta"]["progressToken"] = 0.into();
        let undelivered = client.post(&json!([call(LEGACY, "charge"), read])).await;
        until(|| rig.states() == ["applied"]).await;
        let mut charge = call(LEGACY, "charge");
        charge["params"]["arguments"]["amount"] = 6.into();
        let cancellation = notification("notifications/cancelled", json!({"requestId": charge["id"]}));
        let mut answer = client.post(&if is_batch { json!([charge, call(LEGACY, "pid")]) } else { charge }).await;
        assert_eq!(client.post(&cancellation).await.status(), 202);
        drop(undelivered);
        assert_eq!(answer.next().await.map(|replies| replies.as_array().unwrap().len()), is_batch.then_some(1));
        pid(&client).await;
        assert_eq!((journal.count("charge"), rig.writes().len()), (1, 1));
    }
}

#[tokio::test]
async fn a_listener_before_another_keeps_the_inner_ones_session() {
    let (inner, journal) = start(&Rig::new(NO_CONTRACT), |_| ()).await;
    let middle = Rig::new(NO_CONTRACT).listen(remote(&inner.url), |_| ()).await;
    let outer = Rig::new(NO_CONTRACT).listen(remote(&middle.url), |_| ()).await;
    let client = outer.client(LEGACY, &[]).await;
    assert!(!has_failed(&client.call("charge").await));
    assert_eq!(client.send(Method::DELETE, "").await.status(), 200);
    until(|| journal.count("end") == 1).await;
    assert_eq!((client.post(&call(LEGACY, "charge")).await.status(), journal.count("charge")), (404, 1));
}
