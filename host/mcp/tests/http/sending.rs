//! Nothing below the guard sends a write twice, and the guard is told only what is known.

use serde_json::json;
use tokio::net::TcpListener;

use crate::rig::*;
use crate::shop::{Fault, Shop, event};

#[tokio::test]
async fn a_delivered_write_is_sent_once_and_may_be_repeated_in_every_revision() {
    for front in [Front::Stdio, Front::Http] {
        for (revision, streams) in REVISIONS.into_iter().flat_map(|revision| [(revision, false), (revision, true)]) {
            let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
            shop.state().streams = streams;
            let mut client = rig.connect((front, revision), &shop.url).await;
            for number in 1..=3 {
                assert_eq!(text(&client.call("charge").await), format!("ch_{number}"), "{front:?} {revision}");
            }
            assert_eq!(shop.requests("charge").len(), 3);
        }
    }
}

#[tokio::test]
async fn a_write_whose_answer_breaks_off_is_unknown_and_its_retry_is_held() {
    for way in WAYS {
        for fault in [Fault::CutConnection, Fault::CutStream, Fault::Status(503), Fault::Status(202)] {
            let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
            let mut client = rig.connect(way, &shop.url).await;
            // The write then meets a connection from the pool.
            client.call("list_charges").await;
            shop.fail(fault);
            for _ in 0..2 {
                let response = client.call("charge").await;
                assert!(has_failed(&response) && text(&response).contains("onceguard"), "{way:?} {fault:?} {response}");
            }
            assert_eq!((shop.requests("charge").len(), rig.states()), (1, vec!["unknown".into()]), "{way:?} {fault:?}");
        }
    }
}

#[tokio::test]
async fn no_redirect_is_followed_or_shown_to_the_client() {
    for status in [301, 302, 303, 307, 308] {
        let (shop, rig) = (Shop::start(), Rig::new(&declared("")));
        let client = rig.listen(remote(&shop.url), |_| ()).await.client(MODERN, &[]).await;
        for (tool, shown) in [("charge", 200), ("slow_read", 502)] {
            shop.fail(Fault::Status(status));
            let mut answer = client.post(&call(MODERN, tool)).await;
            assert_eq!((answer.status(), answer.header("location")), (shown, ""));
            assert!(text(&answer.response().await).contains(&format!("HTTP {status}")));
        }
        assert!(shop.state().seen.iter().all(|seen| seen.path == "/v1/mcp"));
        assert_eq!((shop.requests("charge").len(), rig.states()), (1, vec!["unknown".into()]));
    }
}

#[tokio::test]
async fn a_write_to_a_server_that_is_down_is_not_applied_and_its_retry_goes() {
    for front in [Front::Stdio, Front::Http] {
        let ((shop, socket), rig) = (Shop::closed(), Rig::new(&declared("")));
        let mut client = rig.connect((front, MODERN), &shop.url).await;
        for (tool, told) in [("charge", "was not applied"), ("list_charges", "cannot reach the server")] {
            let response = client.call(tool).await;
            assert!(text(&response).contains(told), "{response}");
        }
        assert_eq!(rig.states(), ["not-applied"]);
        shop.open(socket);
        assert!(text(&client.call("charge").await).starts_with("ch_1"));
    }
}

#[tokio::test]
async fn a_write_that_has_no_connection_by_its_time_is_withheld() {
    // It takes the connection and never begins TLS.
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/mcp", silent.local_addr().unwrap());
    let rig = Rig::new(&declared("in_flight = '500ms'"));
    let mut client = rig.bridge(remote(&url), MODERN).await;
    // A call with no `_meta` and no handshake is not preceded by a list of tools.
    let response = client.ask(call(LEGACY, "charge")).await;
    assert!(has_failed(&response), "{response}");
    assert_eq!(rig.states(), ["not-applied"]);
}

#[tokio::test]
async fn a_contract_sees_the_status() {
    let policy =
        declared("[[tool.outcome]]\nwhen = \"result.type == 'mcp-http' && result.status == 429\"\nis = 'not-applied'");
    for way in WAYS {
        let (shop, rig) = (Shop::start(), Rig::new(&policy));
        let mut client = rig.connect(way, &shop.url).await;
        shop.fail(Fault::Refuse(429));
        assert!(text(&client.call("charge").await).contains("HTTP 429"));
        assert!(!has_failed(&client.call("charge").await));
        assert_eq!(shop.charges(), 1);
    }
}

#[tokio::test]
async fn a_broken_stream_is_resumed_by_a_get_where_the_revision_allows() {
    for way @ (_, revision) in WAYS {
        let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
        let mut client = rig.connect(way, &shop.url).await;
        shop.fail(Fault::CutResumableStream);
        let response = client.call("charge").await;
        assert_eq!(text(&response) == "ch_1", revision == LEGACY, "{way:?} {response}");
        assert_eq!(shop.requests("charge").len(), 1);
    }
}

#[tokio::test]
async fn after_a_session_expires_a_stdio_client_gets_a_new_one_and_nothing_is_resent() {
    for (status, policy) in [(404, declared("")), (400, NO_CONTRACT.to_owned()), (410, NO_CONTRACT.to_owned())] {
        let (shop, rig) = (Shop::start(), Rig::new(&policy));
        shop.state().unknown_session = Some(status);
        let mut client = rig.connect((Front::Stdio, LEGACY), &shop.url).await;
        client.call("list_charges").await;
        shop.state().sessions.clear();
        assert!(text(&client.call("charge").await).contains(&format!("HTTP {status}")));
        assert!(!has_failed(&client.call("list_charges").await));
        assert_eq!((shop.requests("charge").len(), shop.requests("initialize").len(), shop.charges()), (1, 2, 0));
        assert!(text(&client.call("charge").await).starts_with("ch_1"), "{status}");
    }
}

#[tokio::test]
async fn a_400_for_one_request_does_not_replace_a_live_session() {
    let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
    let mut client = rig.connect((Front::Stdio, LEGACY), &shop.url).await;
    shop.fail(Fault::Refuse(400));
    assert!(has_failed(&client.call("charge").await));
    for _ in 0..2 {
        assert!(!has_failed(&client.call("list_charges").await));
    }
    assert_eq!((shop.requests("initialize").len(), shop.requests("ping").len(), shop.charges()), (1, 1, 0));
}

#[tokio::test]
async fn an_expiry_that_the_get_stream_meets_fails_no_call() {
    for status in [404, 400] {
        let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
        shop.state().unknown_session = Some(status);
        let mut client = rig.connect((Front::Stdio, LEGACY), &shop.url).await;
        until(|| !shop.state().listeners.is_empty()).await;
        shop.state().sessions.clear();
        shop.state().listeners.remove(0).send("retry: 1\n\n".to_owned()).unwrap();
        until(|| shop.requests("GET").len() == 2).await;
        // The proxy closes its connections when they are idle, which is after it has read the answer.
        until(|| shop.state().connections == 0).await;
        assert_eq!(text(&client.call("charge").await), "ch_1");
    }
}

#[tokio::test]
async fn after_a_session_expires_an_http_client_is_told_so() {
    let (shop, rig) = (Shop::start(), Rig::new(&declared("")));
    let proxy = rig.listen(remote(&shop.url), |_| ()).await;
    let client = proxy.client(LEGACY, &[]).await;
    client.call("list_charges").await;
    shop.state().sessions.clear();
    assert_eq!(client.post(&call(LEGACY, "charge")).await.status(), 404);
    assert_eq!((shop.requests("charge").len(), shop.charges()), (1, 0));
    assert!(text(&proxy.client(LEGACY, &[]).await.call("charge").await).starts_with("ch_1"));
}

#[tokio::test]
async fn a_stdio_client_hears_the_get_stream_and_its_end_deletes_the_session() {
    let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
    let mut client = rig.bridge(remote(&shop.url), LEGACY).await;
    let ping = json!({"jsonrpc": "2.0", "id": "p", "method": "ping"});
    for last_id in ["", "41"] {
        until(|| !shop.state().listeners.is_empty()).await;
        assert_eq!(shop.requests("GET").last().unwrap().header("last-event-id"), last_id);
        shop.state().listeners.remove(0).send(format!("id: 41\nretry: 1\n{}", event(&ping))).unwrap();
        assert_eq!(client.receive().await, ping);
    }
    client.send(json!({"jsonrpc": "2.0", "id": "p", "result": {}})).await;
    until(|| shop.state().seen.iter().any(|seen| seen.body["id"] == "p")).await;
    drop(client);
    until(|| shop.state().sessions.is_empty()).await;
}

#[tokio::test]
async fn an_http_client_hears_the_get_stream_and_deletes_its_session() {
    for is_stateless in [false, true] {
        let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
        shop.state().is_stateless = is_stateless;
        let client = rig.listen(remote(&shop.url), |_| ()).await.client(LEGACY, &[]).await;
        let mut unasked = client.send(hyper::Method::GET, "").await;
        let changed = notification("notifications/tools/list_changed", json!({}));
        shop.state().listeners[0].send(event(&changed)).unwrap();
        assert_eq!(unasked.next().await, Some(changed));
        assert_eq!(client.send(hyper::Method::DELETE, "").await.status(), 200);
        assert_eq!(unasked.next().await, None);
        assert_eq!(client.post(&call(LEGACY, "charge")).await.status(), 404);
        assert_eq!(shop.charges(), 0);
    }
}

#[tokio::test]
async fn another_proxy_on_the_ledger_takes_up_a_session_and_holds_its_retry() {
    for is_stateless in [false, true] {
        let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
        shop.state().is_stateless = is_stateless;
        let mut client = rig.listen(remote(&shop.url), |_| ()).await.client(LEGACY, &[]).await;
        shop.fail(Fault::CutConnection);
        client.call("charge").await;
        client.url = rig.listen(remote(&shop.url), |_| ()).await.url;
        assert!(text(&client.call("list_charges").await).contains("ch_1"));
        assert!(has_failed(&client.call("charge").await));
        assert_eq!(shop.charges(), 1);
    }
}

#[tokio::test]
async fn a_batch_is_guarded_call_by_call() {
    let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
    let client = rig.listen(remote(&shop.url), |_| ()).await.client("2025-03-26", &[]).await;
    let batch = json!([call(LEGACY, "charge"), request(LEGACY, "ping", json!({})), call(LEGACY, "keyed_charge")]);
    let responses = client.ask(&batch).await;
    assert_eq!(responses.as_array().unwrap().iter().filter(|response| !has_failed(response)).count(), 3);
    assert_eq!((shop.charges(), rig.states()), (2, vec!["applied".into(); 2]));
}

#[tokio::test]
async fn in_shadow_a_failure_reaches_the_client_and_nothing_is_held() {
    for way in WAYS {
        let (shop, mut rig) = (Shop::start(), Rig::new(NO_CONTRACT));
        rig.options.shadow = true;
        let mut client = rig.connect(way, &shop.url).await;
        shop.fail(Fault::CutConnection);
        assert!(text(&client.call("pay").await).contains("connection to the server broke"));
        assert_eq!(text(&client.call("pay").await), "ch_2");
    }
}

#[tokio::test]
async fn no_status_prompts_a_client_to_resend_a_write_that_may_have_happened() {
    let read_back = "[tool.read_back]\ntool = 'list_charges'\nargs = '{}'\nmatches = 'result.json.data'";
    for contract in [read_back, "key = { arg = 'idempotency_key', ttl = '24h' }"] {
        for (revision, status) in [(MODERN, 401), (MODERN, 403), (LEGACY, 404)] {
            let (shop, rig) = (Shop::start(), Rig::new(&declared(contract).replace("50ms", "1s")));
            let client = rig.listen(remote(&shop.url), |_| ()).await.client(revision, &[]).await;
            shop.fail(Fault::ThenShutOut(status));
            for _ in 0..2 {
                let mut answer = client.post(&call(revision, "keyed_charge")).await;
                assert_eq!((answer.status(), answer.header("www-authenticate")), (200, ""), "{contract} {status}");
                assert!(text(&answer.response().await).contains("onceguard"));
            }
            assert!(shop.requests("tools/call").len() > 1, "nothing met the {status}");
            assert_eq!((shop.charges(), rig.states()), (1, vec!["unknown".into()]));
            assert_eq!(client.post(&call(revision, "list_charges")).await.status(), status);
        }
    }
}

#[tokio::test]
async fn a_servers_error_cannot_pass_for_a_refusal_by_its_endpoint() {
    let (shop, rig) = (Shop::start(), Rig::new(&declared("")));
    let mut client = rig.connect((Front::Http, LEGACY), &shop.url).await;
    shop.fail(Fault::ClaimStatus(404));
    assert_eq!(client.call("charge").await["error"]["status"], 404);
    assert!(has_failed(&client.call("charge").await));
    assert_eq!((shop.charges(), rig.states()), (1, vec!["unknown".into()]));
}
