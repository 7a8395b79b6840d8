//! A client that leaves has not got its answer, and the server's result is still taken.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use hyper::Method;
use onceguard::{Ledger, LedgerError, LedgerErrorKind, LogEntry, MemoryLedger, Transaction};
use serde_json::json;

use crate::rig::*;
use crate::shop::{Fault, Shop};

/// Gives a write that the shop has made and not yet answered.
async fn held(shop: &Shop, client: &HttpClient, call: &serde_json::Value) -> Answer {
    shop.fail(Fault::Hold);
    let mut answer = client.post(call).await;
    assert_eq!(answer.next().await.unwrap()["method"], "notifications/message");
    answer
}

/// Once its caller is gone, a write holds back a call that only looks like it.
async fn hang_up(answer: Answer, rig: &Rig) {
    let before = rig.shown();
    drop(answer);
    until(|| rig.shown() != before).await;
}

#[tokio::test]
async fn the_retry_of_a_client_that_hung_up_gets_the_late_result() {
    for revision in REVISIONS {
        let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
        let client = rig.listen(remote(&shop.url), |_| ()).await.client(revision, &[]).await;
        hang_up(held(&shop, &client, &call(revision, "charge")).await, &rig).await;
        shop.release();
        until(|| rig.states() == ["applied"]).await;
        assert!(text(&client.call("charge").await).starts_with("ch_1\nonceguard"), "{revision}");
        assert_eq!(text(&client.call("charge").await), "ch_2");
    }
}

#[tokio::test]
async fn a_client_that_resumes_gets_the_result_whether_it_came_before_or_after() {
    for comes_before in [true, false] {
        let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
        let client = rig.listen(remote(&shop.url), |_| ()).await.client(LEGACY, &[]).await;
        let charge = call(LEGACY, "charge");
        let answer = held(&shop, &client, &charge).await;
        let resuming = client.with(&[("last-event-id", answer.last_id.as_deref().unwrap())]);
        hang_up(answer, &rig).await;
        if comes_before {
            shop.release();
            until(|| rig.states() == ["applied"]).await;
        }
        let mut answer = resuming.send(Method::GET, "").await;
        // Longer than the policy's `max_wait`, which is no limit for the call's own client.
        tokio::time::sleep(Duration::from_millis(200)).await;
        shop.release();
        let response = answer.response().await;
        assert!(response["id"] == charge["id"] && text(&response).starts_with("ch_1"), "{response}");
        assert_eq!(text(&client.call("charge").await), "ch_2");
    }
}

#[tokio::test]
async fn a_read_is_resumed_from_the_event_that_the_client_names() {
    let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
    let client = rig.listen(remote(&shop.url), |_| ()).await.client(LEGACY, &[]).await;
    let last_id = held(&shop, &client, &call(LEGACY, "slow_read")).await.last_id.unwrap();
    shop.release();
    let mut answer = client.with(&[("last-event-id", &last_id.replace(".1", ".0"))]).send(Method::GET, "").await;
    assert_eq!(answer.next().await.unwrap()["method"], "notifications/message");
    assert_eq!(text(&answer.response().await), "ch_1");
    assert_eq!(shop.requests("slow_read").len(), 1);
}

#[tokio::test]
async fn a_cancelled_call_ends_its_stream_for_good_and_its_result_is_still_taken() {
    for is_stateless in [false, true] {
        let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
        shop.state().is_stateless = is_stateless;
        let client = rig.listen(remote(&shop.url), |_| ()).await.client(LEGACY, &[]).await;
        let charge = call(LEGACY, "charge");
        let mut answer = held(&shop, &client, &charge).await;
        let cancellation = notification("notifications/cancelled", json!({"requestId": charge["id"]}));
        assert_eq!(client.post(&cancellation).await.status(), 202);
        assert_eq!((answer.next().await, &shop.requests("notifications/cancelled")[0].body), (None, &cancellation));
        let resuming = client.with(&[("last-event-id", answer.last_id.as_deref().unwrap())]);
        assert_eq!(resuming.send(Method::GET, "").await.status(), 204);
        shop.release();
        until(|| rig.states() == ["applied"]).await;
        assert!(text(&client.call("charge").await).starts_with("ch_1"));
    }
}

#[tokio::test]
async fn without_sessions_a_read_is_cancelled_by_hanging_up_and_a_write_by_saying_so() {
    let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
    let client = rig.listen(remote(&shop.url), |_| ()).await.client(MODERN, &[]).await;
    drop(held(&shop, &client, &call(MODERN, "slow_read")).await);
    until(|| shop.state().closed_streams == 1).await;

    let (mut client, charge) = (rig.bridge(remote(&shop.url), MODERN).await, call(MODERN, "charge"));
    shop.fail(Fault::Hold);
    client.send(charge.clone()).await;
    client.receive().await;
    client.send(notification("notifications/cancelled", json!({"requestId": charge["id"]}))).await;
    until(|| shop.state().closed_streams == 2).await;
    assert!(has_failed(&client.ask(call(MODERN, "charge")).await));
    assert_eq!((shop.requests("charge").len(), shop.requests("notifications/cancelled").len()), (1, 0));
}

#[tokio::test]
async fn an_approval_is_asked_on_the_calls_stream_and_answered_by_another_request() {
    let (shop, rig) = (Shop::start(), Rig::new("version = 1\n[[rule]]\nname = 'all'\nwhen = 'true'\nthen = 'ask'"));
    let client = rig.listen(remote(&shop.url), |_| ()).await.client_with_forms().await;
    let mut answer = client.post(&call(LEGACY, "charge")).await;
    let question = answer.next().await.unwrap();
    assert_eq!((&question["method"], shop.charges()), (&json!("elicitation/create"), 0));
    let yes =
        json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept", "content": {"approve": true}}});
    assert_eq!(client.post(&yes).await.status(), 202);
    assert!(text(&answer.response().await).starts_with("ch_1"));
}

#[tokio::test]
async fn a_shutdown_answers_what_ends_in_time_and_records_the_rest() {
    for ends_in_time in [true, false] {
        let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
        let drain = if ends_in_time { PATIENCE * 2 } else { Duration::ZERO };
        let proxy = rig.listen(remote(&shop.url), |options| options.drain = drain).await;
        let client = proxy.client(LEGACY, &[]).await;
        let mut unasked = client.send(Method::GET, "").await;
        let mut answer = held(&shop, &client, &call(LEGACY, "charge")).await;
        proxy.stop.send(()).unwrap();
        assert_eq!(unasked.next().await, None);
        if ends_in_time {
            shop.release();
            assert_eq!(text(&answer.response().await), "ch_1");
        }
        tokio::time::timeout(PATIENCE, proxy.task).await.unwrap().unwrap();
        let write = &rig.writes()[0];
        assert_eq!((write["state"] == "applied", write["open"] == false), (ends_in_time, ends_in_time), "{write}");
    }
}

#[tokio::test]
async fn in_shadow_a_resumed_write_is_not_sent_again() {
    for comes_before in [true, false] {
        let (shop, mut rig) = (Shop::start(), Rig::new(&declared("")));
        rig.options.shadow = true;
        let client = rig.listen(remote(&shop.url), |_| ()).await.client(LEGACY, &[]).await;
        let last_id = held(&shop, &client, &call(LEGACY, "charge")).await.last_id.unwrap();
        // Nothing shows that the proxy has seen the connection close.
        tokio::time::sleep(Duration::from_millis(100)).await;
        if comes_before {
            shop.release();
            until(|| rig.states() == ["applied"]).await;
        }
        let mut answer = client.with(&[("last-event-id", &last_id)]).send(Method::GET, "").await;
        shop.release();
        assert_eq!((text(&answer.response().await).as_str(), shop.charges()), ("ch_1", 1));
    }
}

#[derive(Default)]
struct Breakable {
    ledger: MemoryLedger,
    is_broken: AtomicBool,
    failures: AtomicUsize,
}

impl Ledger for Breakable {
    fn begin(&self) -> Result<Box<dyn Transaction>, LedgerError> {
        if self.is_broken.load(SeqCst) {
            self.failures.fetch_add(1, SeqCst);
            return Err(LedgerError::new(LedgerErrorKind::Unavailable, "broken"));
        }
        self.ledger.begin()
    }

    fn read_log(&self, after: u64, limit: u32) -> Result<Vec<LogEntry>, LedgerError> {
        self.ledger.read_log(after, limit)
    }

    fn may_block(&self) -> bool {
        false
    }
}

#[tokio::test]
async fn a_late_result_that_the_ledger_fails_to_take_is_counted() {
    let (shop, ledger) = (Shop::start(), Arc::new(Breakable::default()));
    let rig = Rig::on(ledger.clone(), NO_CONTRACT);
    let proxy = rig.listen(remote(&shop.url), |_| ()).await;
    let client = proxy.client(MODERN, &[]).await;
    hang_up(held(&shop, &client, &call(MODERN, "charge")).await, &rig).await;
    ledger.is_broken.store(true, SeqCst);
    shop.release();
    until(|| ledger.failures.swap(0, SeqCst) > 0).await;
    ledger.is_broken.store(false, SeqCst);
    assert!(has_failed(&client.call("charge").await));
    assert_eq!(shop.charges(), 1);

    let (served, mut scraper) = (proxy.proxy.clone(), client.clone());
    let address =
        tokio::task::spawn_blocking(move || onceguard_mcp::serve_metrics(&served, ([127, 0, 0, 1], 0).into()));
    scraper.url = format!("http://{}/metrics", address.await.unwrap().unwrap());
    let page = scraper.send(Method::GET, "").await.text().await;
    assert!(page.contains("onceguard_ledger_errors_total 1\n"), "{page}");
}
