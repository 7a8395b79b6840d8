//! Credentials go to the server and nowhere else, and no caller learns of another's writes.

use base64::Engine;
use hyper::Method;
use serde_json::{Value, json};

use crate::rig::*;
use crate::shop::{Fault, Shop};

const ALICE: (&str, &str) = ("authorization", "Bearer alices-secret");
const BOB: (&str, &str) = ("authorization", "Bearer bobs-secret");

fn named(mut call: Value, meta: Value) -> Value {
    meta.as_object().unwrap().iter().for_each(|(name, value)| call["params"]["_meta"][name] = value.clone());
    call
}

fn token(subject: &str, serial: u32) -> String {
    let claims = json!({"iss": "https://shop.invalid", "sub": subject, "jti": serial}).to_string();
    format!("Bearer e30.{}.signature", base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(claims))
}

#[tokio::test]
async fn equal_calls_of_different_callers_never_meet() {
    for revision in [LEGACY, MODERN] {
        for scope in [None, Some("fixed".to_owned())] {
            let (shop, mut rig) = (Shop::start(), Rig::new(&declared("across = 'scopes'\nrepeat = 'replay'")));
            rig.options.scope = scope;
            let proxy = rig
                .listen(remote(&shop.url), |it| it.callers.credential_headers = vec!["cookie".parse().unwrap()])
                .await;
            let callers: [&[_]; 6] =
                [&[ALICE], &[BOB], &[], &[("x-api-key", "a")], &[("cookie", "a")], &[ALICE, ("cookie", "a")]];
            for (headers, number) in callers.into_iter().zip(1..) {
                let client = proxy.client(revision, headers).await;
                for _ in 0..2 {
                    let call = named(call(revision, "charge"), json!({"callId": "same", "threadId": "same"}));
                    assert!(text(&client.ask(&call).await).starts_with(&format!("ch_{number}")), "{headers:?}");
                }
            }
            assert_eq!(shop.charges(), 6);
        }
    }
}

#[tokio::test]
async fn a_header_names_the_conversation_and_never_another_callers() {
    for revision in [LEGACY, MODERN] {
        let (shop, rig) = (Shop::start(), Rig::new(&declared("repeat = 'replay'")));
        let proxy = rig.listen(remote(&shop.url), |it| it.scope_header = Some("x-thread".parse().unwrap())).await;
        let (one, two) = (("x-thread", "one"), ("x-thread", "two"));
        let calls: [(&[_], _, _); 6] = [
            (&[ALICE, one], "a", 1),
            (&[ALICE, one], "b", 1),
            (&[ALICE, two], "a", 2),
            (&[BOB, one], "a", 3),
            (&[ALICE], "one", 3),
            (&[ALICE, ("x-thread", "")], "a", 4),
        ];
        for (headers, thread, charges) in calls {
            let call = named(call(revision, "charge"), json!({"threadId": thread}));
            assert!(!has_failed(&proxy.client(revision, headers).await.ask(&call).await));
            assert_eq!(shop.charges(), charges, "{headers:?}");
        }
        assert!(shop.state().seen.iter().all(|seen| !seen.headers.contains_key("x-thread")));

        let mut twice = proxy.client(revision, &[one]).await;
        let too_long = twice.with(&[("x-thread", &"x".repeat(257))]);
        twice.headers.append("x-thread", "two".parse().unwrap());
        for client in [twice, too_long] {
            assert_eq!(client.post(&call(revision, "charge")).await.status(), 400);
        }
        assert_eq!(shop.charges(), 4);
    }
}

#[tokio::test]
async fn the_agents_tool_shows_and_releases_only_its_callers_writes() {
    let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
    let proxy = rig.listen(remote(&shop.url), |_| ()).await;
    let alice = proxy.client(LEGACY, &[ALICE]).await;
    shop.fail(Fault::CutConnection);
    alice.call("charge").await;
    let write = rig.writes().remove(0);
    let (id, scope) = (write["id"].as_str().unwrap(), write["scope"].as_str().unwrap());
    // The shop ties no session to a caller, so it lets Bob use Alice's.
    for other in [alice.with(&[BOB]), proxy.client(MODERN, &[BOB]).await, proxy.client(MODERN, &[]).await] {
        for action in ["status", "certify"] {
            assert!(text(&alice.ask_the_guard(json!({"action": action})).await).contains(id), "{action}");
            let shown = other.ask_the_guard(json!({"action": action})).await;
            assert!(!has_failed(&shown) && !shown.to_string().contains(id), "{shown}");
        }
        let release = json!({"action": "release", "id": id, "outcome": "not-applied", "evidence": "I looked"});
        other.ask_the_guard(release).await;
        assert_eq!(rig.review(json!({"command": "show", "id": id}))["state"], "unknown");
    }
    let nobody = proxy.client(MODERN, &[]).await;
    nobody.ask(&named(call(MODERN, "charge"), json!({"threadId": scope}))).await;
    assert_eq!((shop.charges(), rig.writes().iter().filter(|write| write["scope"] == scope).count()), (2, 1));
}

#[tokio::test]
async fn anothers_session_id_resumes_and_cancels_nothing_of_theirs() {
    let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
    shop.state().is_stateless = true;
    let alice = rig.listen(remote(&shop.url), |_| ()).await.client(LEGACY, &[ALICE]).await;
    let (bob, charge) = (alice.with(&[BOB]), call(LEGACY, "charge"));
    shop.fail(Fault::Hold);
    let mut answer = alice.post(&charge).await;
    answer.next().await;
    assert_eq!(
        bob.with(&[("last-event-id", answer.last_id.as_deref().unwrap())]).send(Method::GET, "").await.status(),
        400
    );
    bob.post(&notification("notifications/cancelled", json!({"requestId": charge["id"]}))).await;
    bob.send(Method::DELETE, "").await;
    shop.release();
    assert_eq!(text(&answer.response().await), "ch_1");
    assert_eq!(text(&alice.call("charge").await), "ch_2");
    assert!(shop.requests("GET").is_empty());
}

#[tokio::test]
async fn a_challenge_comes_back_and_a_stranger_leaves_nothing_in_the_ledger() {
    let (shop, rig) = (Shop::start(), Rig::new(&declared("")));
    shop.state().tokens = vec![ALICE.1.to_owned()];
    let proxy = rig.listen(remote(&shop.url), |_| ()).await;
    for (revision, message) in [(LEGACY, greeting(LEGACY)), (MODERN, call(MODERN, "charge"))] {
        let answer = proxy.stranger(revision, &[BOB]).post(&message).await;
        assert_eq!((answer.status(), answer.header("www-authenticate")), (401, "Bearer realm=\"shop\""));
    }
    assert!(rig.writes().is_empty());
    let mut browser = proxy.stranger(MODERN, &[ALICE]);
    browser.url = proxy.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp");
    let document = browser.send(Method::GET, "").await.response().await;
    assert_eq!(document["asked_for"], "/.well-known/oauth-protected-resource/v1/mcp");
}

#[tokio::test]
async fn a_write_that_meets_an_expired_token_goes_once_it_is_renewed() {
    for revision in [LEGACY, MODERN] {
        let (shop, rig, old, new) = (Shop::start(), Rig::new(&declared("")), token("alice", 1), token("alice", 2));
        let client = rig.listen(remote(&shop.url), |_| ()).await.client(revision, &[("authorization", &old)]).await;
        client.call("list_charges").await;
        shop.state().tokens = vec![new.clone()];
        let answer = client.post(&call(revision, "charge")).await;
        assert_eq!((answer.status(), answer.header("www-authenticate")), (401, "Bearer realm=\"shop\""));
        assert_eq!(text(&client.with(&[("authorization", &new)]).call("charge").await), "ch_1");
    }
}

#[tokio::test]
async fn after_a_renewal_the_retry_of_an_unknown_write_is_held_and_shown_nothing() {
    let opaque = ("Bearer old".to_owned(), "Bearer new".to_owned());
    for (revision, (old, new)) in [(MODERN, (token("alice", 1), token("alice", 2))), (LEGACY, opaque)] {
        let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
        let proxy = rig.listen(remote(&shop.url), |_| ()).await;
        let client = proxy.client(revision, &[("authorization", &old)]).await;
        shop.fail(Fault::CutConnection);
        client.call("charge").await;
        let id = rig.writes()[0]["id"].as_str().unwrap().to_owned();
        let retry = client.with(&[("authorization", &new)]).call("charge").await;
        assert!(has_failed(&retry) && !retry.to_string().contains(&id), "{retry}");
        assert_eq!(shop.charges(), 1);
        let bob = proxy.client(revision, &[("authorization", &token("bob", 1))]).await;
        assert_eq!(text(&bob.call("charge").await), "ch_2");
    }
}

#[tokio::test]
async fn a_gateways_header_names_the_caller_whatever_its_token() {
    let (shop, rig) = (Shop::start(), Rig::new(&declared("repeat = 'replay'")));
    let proxy = rig.listen(remote(&shop.url), |it| it.callers.caller_header = "x-user".parse().ok()).await;
    for (user, token, charge) in
        [("alice", "Bearer 1", "ch_1"), ("alice", "Bearer 2", "ch_1"), ("bob", "Bearer 2", "ch_2")]
    {
        let client = proxy.client(MODERN, &[("x-user", user), ("authorization", token)]).await;
        assert!(text(&client.call("charge").await).starts_with(charge));
    }
    assert_eq!(proxy.stranger(MODERN, &[ALICE]).post(&call(MODERN, "charge")).await.status(), 400);
    assert_eq!(shop.charges(), 2);
}

#[tokio::test]
async fn an_error_page_that_quotes_a_token_is_kept_without_it() {
    let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
    let client = rig.listen(remote(&shop.url), |_| ()).await.client(MODERN, &[ALICE]).await;
    shop.fail(Fault::Status(500));
    client.call("charge").await;
    assert!(rig.shown().contains("sorry, Bearer [hidden]") && !rig.shown().contains("alices-secret"));
}

#[tokio::test]
async fn a_read_back_has_its_callers_credentials_and_no_other_header_goes_on() {
    let policy = declared(
        "[tool.read_back]\ntool = 'list_charges'\nargs = \"{'amount': args.amount}\"\n\
         matches = 'result.json.data'\nreturns = 'match.id'",
    );
    let (shop, rig) = (Shop::start(), Rig::new(&policy));
    let proxy = rig.listen(remote(&shop.url), |_| ()).await;
    for (caller, amount, charge) in [(ALICE, 5, "ch_1"), (BOB, 6, "ch_2")] {
        let client = proxy.client(MODERN, &[caller, ("cookie", "a"), ("x-token", "b")]).await;
        shop.fail(Fault::Status(500));
        let call = json!({"name": "charge", "arguments": {"amount": amount, "region": "eu"}});
        assert!(text(&client.ask(&request(MODERN, "tools/call", call)).await).starts_with(charge));
    }
    assert!(shop.state().seen.iter().all(|seen| seen.header("cookie").is_empty() && seen.header("x-token").is_empty()));
}

#[tokio::test]
async fn a_name_in_the_urls_path_stays_in_a_sign_in_document() {
    let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
    let mut browser =
        rig.listen(remote(&shop.url.replace("/v1/", "/acme2024/")), |_| ()).await.client(MODERN, &[]).await;
    browser.url = browser.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp");
    let document = browser.send(Method::GET, "").await.response().await;
    assert_eq!(document["asked_for"], "/.well-known/oauth-protected-resource/acme2024/mcp");
}

#[tokio::test]
async fn a_token_in_the_urls_path_is_neither_kept_nor_shown() {
    let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
    let url = shop.url.replace("/v1/", "/streamable/s3cretT0ken4TheShop%3D/");
    let client = rig.listen(remote(&url), |_| ()).await.client(MODERN, &[]).await;
    shop.fail(Fault::Status(502));
    for shown in [text(&client.call("charge").await), rig.shown()] {
        assert!(shown.contains("/[hidden]/[hidden]%3D/mcp (streamable mcp)") && !shown.contains("s3cret"), "{shown}");
    }
    let mut browser = client.clone();
    browser.url = client.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp");
    let document = browser.send(Method::GET, "").await.response().await;
    assert_eq!(document["asked_for"], "/.well-known/oauth-protected-resource/[hidden]");
    shop.state().shuts_out = Some(404);
    let answer = browser.send(Method::GET, "").await;
    assert_eq!((answer.status(), answer.text().await.as_str()), (404, ""));
    shop.state().shuts_out = Some(401);
    assert_eq!(
        client.post(&call(MODERN, "list_charges")).await.header("www-authenticate"),
        "Bearer realm=\"/[hidden]\""
    );
    assert_eq!(shop.charges(), 1);
}

#[tokio::test]
async fn a_token_that_is_forbidden_everything_gets_no_replay_and_one_that_may_not_list_does() {
    for revision in [LEGACY, MODERN] {
        let (shop, rig) = (Shop::start(), Rig::new(&declared("repeat = 'replay'")));
        shop.state().forbids_listing = true;
        let client = rig.listen(remote(&shop.url), |_| ()).await.client(revision, &[ALICE]).await;
        for _ in 0..2 {
            assert!(text(&client.call("charge").await).starts_with("ch_1"));
        }
        shop.state().shuts_out = Some(403);
        for tool in ["charge", "keyed_charge"] {
            let mut answer = client.post(&call(revision, tool)).await;
            assert_eq!((answer.status(), text(&answer.response().await).contains("ch_1")), (403, false));
        }
        assert_eq!((shop.requests("tools/call").len(), rig.writes().len()), (1, 1));
    }
}
