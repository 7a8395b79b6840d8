//! Keys, mirrored headers, and the headers that the operator gives.

use onceguard_mcp::{GivenHeaders, Remote, Server};
use serde_json::json;

use crate::rig::*;
use crate::shop::{Fault, Shop};

const READ_BACK: &str = "[tool.read_back]\ntool = 'list_charges'\nargs = \"{'ledger': 'main'}\"\n\
                         matches = 'result.json.data'\nreturns = 'match.id'";

#[tokio::test]
async fn a_key_in_a_header_reaches_the_server_and_licenses_a_resend() {
    let policy = declared("key = { header = 'Idempotency-Key', ttl = '24h' }").replace("50ms", "30s");
    for way in WAYS {
        let (shop, rig) = (Shop::start(), Rig::new(&policy));
        let mut client = rig.connect(way, &shop.url).await;
        shop.fail(Fault::CutConnection);
        assert!(text(&client.call("charge").await).starts_with("ch_1"));
        let keys: Vec<_> =
            shop.requests("charge").iter().map(|seen| seen.header("idempotency-key").to_owned()).collect();
        assert_eq!((keys.len(), keys[0].len(), &keys[0], shop.charges()), (2, 36, &keys[1], 1), "{way:?}");
    }
}

/// The pack speaks for Stripe's API, and nothing says that an MCP server passes the header on to that.
#[tokio::test]
async fn a_packs_key_in_a_header_licenses_no_resend() {
    let policy = "version = 1\nuse = [{ pack = 'stripe', server = '*' }]";
    for way in WAYS {
        let (shop, rig) = (Shop::start(), Rig::new(policy));
        let mut client = rig.connect(way, &shop.url).await;
        shop.fail(Fault::CutConnection);
        client.call("charge").await;
        assert_eq!((shop.requests("charge").len(), rig.states()), (1, vec!["unknown".into()]), "{way:?}");
    }
}

#[tokio::test]
async fn a_callers_own_key_is_kept_and_stays_off_the_read_back() {
    let (shop, rig) = (Shop::start(), Rig::new(&declared(&format!("key.header = 'Idempotency-Key'\n{READ_BACK}"))));
    let client = rig.listen(remote(&shop.url), |_| ()).await.client(MODERN, &[("idempotency-key", "mine")]).await;
    shop.fail(Fault::CutConnection);
    assert!(text(&client.call("charge").await).starts_with("ch_1"));
    assert_eq!(shop.requests("charge")[0].header("idempotency-key"), "mine");
    assert_eq!(shop.requests("list_charges")[0].header("idempotency-key"), "");
}

/// The shop refuses a request whose mirrored headers and body differ.
#[tokio::test]
async fn mirrored_headers_follow_an_added_key_and_a_read_back() {
    let policy = declared(&format!("key.arg = 'idempotency_key'\n{READ_BACK}"));
    for front in [Front::Stdio, Front::Http] {
        let (shop, rig) = (Shop::start(), Rig::new(&policy));
        let mut client = rig.connect((front, MODERN), &shop.url).await;
        shop.fail(Fault::CutConnection);
        assert!(text(&client.call("keyed_charge").await).starts_with("ch_1"), "{front:?}");
        assert_eq!(shop.requests("keyed_charge")[0].header("mcp-param-key").len(), 36);
        assert_eq!(shop.requests("list_charges")[0].header("mcp-param-ledger"), "main");
        assert_eq!((shop.charges(), rig.states()), (1, vec!["applied".into()]));
    }
}

#[tokio::test]
async fn a_clients_wrong_header_is_refused_and_an_unknown_one_goes_on() {
    let (shop, rig) = (Shop::start(), Rig::new(&declared("")));
    let client = rig.listen(remote(&shop.url), |_| ()).await.client(MODERN, &[]).await;
    for wrong in [("mcp-name", "list_charges"), ("mcp-method", "ping"), ("mcp-param-region", "us")] {
        let mut answer = client.with(&[wrong]).post(&call(MODERN, "keyed_charge")).await;
        assert_eq!((answer.status(), &answer.response().await["error"]["code"]), (400, &json!(-32020)), "{wrong:?}");
    }
    assert_eq!(shop.charges(), 0);
    assert!(!has_failed(&client.with(&[("mcp-param-other", "kept")]).call("keyed_charge").await));
    assert_eq!(shop.requests("keyed_charge").last().unwrap().header("mcp-param-other"), "kept");
}

#[tokio::test]
async fn a_stdio_client_is_not_shown_a_tool_that_cannot_be_mirrored() {
    let (shop, rig) = (Shop::start(), Rig::new(NO_CONTRACT));
    let schema = json!({"properties": {"a": {"type": "string", "x-mcp-header": "no spaces"}}});
    shop.state().extra_tools.push(json!({"name": "broken", "inputSchema": schema}));
    let listed = rig.bridge(remote(&shop.url), MODERN).await.ask(request(MODERN, "tools/list", json!({}))).await;
    assert!(listed.to_string().contains("keyed_charge") && !listed.to_string().contains("broken"));
}

#[tokio::test]
async fn a_token_that_is_renewed_in_its_file_is_the_same_caller() {
    let (shop, rig, file) = (Shop::start(), Rig::new(NO_CONTRACT), tempfile::NamedTempFile::new().unwrap());
    let renew = |token: &str| {
        shop.state().tokens = vec![token.to_owned()];
        std::fs::write(&file, format!("# for the shop\nAuthorization: {token}\n")).unwrap();
    };
    renew("Bearer first-secret");
    let mut headers = GivenHeaders::default();
    headers.add_file(file.path()).unwrap();
    let mut client = rig.bridge(Server::Remote(Remote::new(shop.url.parse().unwrap(), headers).unwrap()), LEGACY).await;
    shop.fail(Fault::Status(503));
    let told = client.ask(call(LEGACY, "charge")).await.to_string();
    assert!(told.contains("sorry") && !(told + &rig.shown()).contains("first-secret"));
    renew("Bearer second-secret");
    assert!(!has_failed(&client.ask(call(LEGACY, "list_charges")).await));
    std::fs::write(&file, "").unwrap();
    assert!(!has_failed(&client.ask(call(LEGACY, "list_charges")).await));
    assert!(has_failed(&client.ask(call(LEGACY, "charge")).await));
    assert_eq!(shop.charges(), 1);
}
