//! The reads that no agent asks for, over HTTP. The shop shows each caller only its own charges.

use std::time::Duration;

use hyper::Method;

use crate::commands;
use crate::rig::*;
use crate::shop::{Fault, Shop};

fn sweeping(read_back: &str) -> Rig {
    let mut rig = Rig::new(&declared(&format!("[tool.read_back]\n{read_back}")));
    (rig.options.background, rig.options.name_says_which_data) = (true, true);
    rig
}

fn at_the_shop() -> (Shop, Rig) {
    (Shop::start(), sweeping("tool = 'list_charges'\nargs = \"{'ledger': 'main'}\"\nmatches = 'result.json.data'"))
}

/// Leaves a write unknown, which then lands. Gives how many reads there have been.
async fn land_late(shop: &Shop, call: impl Future<Output = serde_json::Value>) -> usize {
    shop.state().hides_charges = true;
    shop.fail(Fault::Status(502));
    assert!(has_failed(&call.await));
    shop.state().hides_charges = false;
    shop.requests("list_charges").len()
}

#[tokio::test]
async fn a_late_landing_is_settled_in_every_way_that_needs_no_caller_s_credentials() {
    let story = async |way| {
        let (shop, rig) = at_the_shop();
        let mut client = rig.connect(way, &shop.url).await;
        land_late(&shop, client.call("charge")).await;
        shop.state().chatters = true;
        until(|| rig.states() == ["applied"]).await;
        // On stdio, the next message is the reply and not the shop's log.
        assert!(!has_failed(&client.call("charge").await), "{way:?}");
        assert_eq!(shop.requests("charge").len(), 1);
    };
    futures_util::future::join_all(WAYS.map(story)).await;
}

#[tokio::test]
async fn a_caller_s_write_is_read_only_while_a_request_or_stream_of_its_own_is_open() {
    let story = async |revision| {
        let (shop, mut rig) = at_the_shop();
        let proxy = rig.listen(remote(&shop.url), |_| ()).await;
        let ann = proxy.client(revision, &[("authorization", "ann")]).await;
        let bob = proxy.client(LEGACY, &[("authorization", "bob")]).await;
        let _bobs = bob.send(Method::GET, "").await;
        ann.ask(&request(revision, "resources/list", serde_json::json!({}))).await;
        rig.options.background = false;
        let earlier = rig.listen(remote(&shop.url), |_| ()).await;
        let earlier = earlier.client(revision, &[("authorization", "ann")]).await;
        let reads = land_late(&shop, earlier.call("charge")).await;
        // The write falls due in this time.
        tokio::time::sleep(Duration::from_secs(3)).await;
        assert_eq!(shop.requests("list_charges").len(), reads);

        shop.fail(Fault::Hold);
        let _open = match revision {
            MODERN => ann.post(&call(revision, "slow_read")).await,
            _ => ann.with(&[("accept", "text/event-stream")]).send(Method::GET, "").await,
        };
        until(|| rig.states() == ["applied"]).await;
        assert_eq!(shop.requests("list_charges").len(), reads + 1);
        for read in shop.requests("list_charges") {
            assert!(read.header("authorization") == "ann" && read.header("accept").contains("application/json"));
        }
    };
    tokio::join!(story(LEGACY), story(MODERN));
}

#[tokio::test]
async fn a_read_that_hangs_keeps_no_idle_session_s_process() {
    let story = async |revision| {
        let rig = sweeping("tool = 'stuck_read'\nargs = '{}'\nmatches = 'result.json'");
        let (proxy, journal) = commands::start(&rig, |options| options.max_sessions = 1).await;
        let ann = proxy.client(revision, &[("authorization", "ann")]).await;
        let mut call = call(revision, "slow_charge");
        call["params"]["_meta"]["progressToken"] = 0.into();
        let mut answer = ann.post(&call).await;
        answer.next().await.unwrap();
        if revision == MODERN {
            drop(answer);
        } else {
            ann.post(&notification("notifications/cancelled", serde_json::json!({"requestId": call["id"]}))).await;
        }
        until(|| journal.count("stuck") == 1).await;
        // The write's own request is still listened for, which does keep the session.
        ann.call("release").await;
        let other = proxy.stranger(LEGACY, &[("authorization", "bob")]);
        let admitted = async { while other.post(&greeting(LEGACY)).await.status() != 200 {} };
        // Well within the time after which the guard gives up on the read.
        tokio::time::timeout(Duration::from_secs(20), admitted).await.unwrap();
        until(|| journal.count("end") == 1).await;
        assert_eq!(journal.count("charge"), 1);
    };
    tokio::join!(story(LEGACY), story(MODERN));
}
