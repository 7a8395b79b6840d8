//! `policy init --openapi`.

use serde_json::{Value, json};

use crate::authoring::made_live;
use crate::desk::{Desk, Ran};

const SHOP: &str = include_str!("shop.openapi.yaml");

fn init(document: impl AsRef<[u8]>) -> Ran {
    let desk = Desk::new();
    desk.write("api", document);
    desk.run(&["policy", "init", "--openapi", "api"])
}

/// The entries once every guess is live, each key with a `ttl`.
fn entries(draft: &str) -> Value {
    let live = made_live(draft).replace("\n# key =", "\nkey =").replace("ttl = \"\"", "ttl = \"1h\"");
    let desk = Desk::new();
    desk.write("live.toml", &live);
    desk.run(&["policy", "check", "--deny-warnings", "live.toml"]).exits(0);
    toml::from_str::<Value>(&live).unwrap()["tool"].take()
}

#[test]
fn a_draft_has_reads_keys_under_their_real_names_and_read_backs() {
    let draft = init(SHOP).exits(0).out;
    let matches = "result.json.data.filter(r, r.?amount == optional.of(args.amount) && r.?sku == optional.of(args.sku) \
                   && (!args.?note.hasValue() || r.?note == args.?note) && timestamp(r.created_at) >= sent_at)";
    let read_back = json!({
        "tool": "listOrders",
        "args": "{'shop': args.shop}",
        "matches": matches,
        "made_at": "timestamp(match.created_at)",
        "returns": "match",
    });
    let expected = json!([
        {"name": ["listOrders", "get_shops_shop_orders_id"], "effect": "read"},
        {"name": ["deleteOrder"], "effect": "idempotent"},
        {"name": "launchMachine", "key": {"arg": "ClientToken", "ttl": "1h"}},
        {"name": "refunds.create", "key": {"header": "PayPal-Request-Id", "max_length": 25, "ttl": "1h"}},
        {"name": "searchOrders"},
        {"name": "createOrder", "key": {"header": "Idempotency-Key", "ttl": "1h"}, "read_back": read_back},
    ]);
    assert_eq!(entries(&draft), expected);
    assert!(draft.contains("# The document says: Kept for 72 hours.\n# key = "), "{draft}");
}

#[test]
fn it_reads_the_same_however_the_file_was_saved() {
    let clean = init(SHOP).exits(0).out;
    let windows = format!("\u{feff}{}", SHOP.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.into_bytes(), utf16, SHOP.replace("3.1.0", "3.0").into_bytes()] {
        assert_eq!(init(saved).exits(0).out, clean);
    }
}

#[test]
fn swagger_2_has_its_body_and_its_answers_elsewhere() {
    let note = json!({"$ref": "#/definitions/Note"});
    let document = json!({
        "swagger": "2.0",
        "paths": {"/notes": {
            "get": {"operationId": "listNotes", "responses": {"200": {"$ref": "#/responses/Notes"}}},
            "post": {"operationId": "addNote", "parameters": [
                {"in": "body", "name": "body", "schema": note},
                {"in": "header", "name": "X-Idempotency-Key", "type": "string"},
            ]},
        }},
        "responses": {"Notes": {"schema": {"type": "array", "items": note}}},
        "definitions": {"Note": {"required": ["title"], "properties": {"title": {"type": "string"}}}},
    });
    let entry = &entries(&init(document.to_string()).exits(0).out)[1];
    assert_eq!([&entry["key"]["header"], &entry["read_back"]["before"]], [&json!("X-Idempotency-Key"), &json!(true)]);
    assert_eq!(entry["read_back"]["matches"], "result.json.filter(r, r.?title == optional.of(args.title))");
}

#[test]
fn a_documents_text_stays_text_and_a_shared_name_makes_no_write_a_read() {
    let odd = "a'\"\n[defaults]\u{1b}";
    let thing = json!({"required": [odd], "properties": {odd: {"type": "string"}}});
    let in_json = |schema| json!({"content": {"application/json": {"schema": schema}}});
    let document = json!({"openapi": "3.0.3", "paths": {
        "/things\n[defaults]": {
            "get": {"operationId": "things", "responses": {"200": in_json(json!({"items": thing}))}},
            "post": {"operationId": "createThing", "summary": "read_back.lag = '0s'", "requestBody": in_json(thing)},
        },
        "/other": {"post": {"operationId": "things"}},
    }});
    let draft = init(document.to_string()).exits(0).out;
    let entries = entries(&draft);
    assert_eq!([&entries[0]["name"], &entries[1]["name"]], [&json!(["get_things_defaults"]), &json!("post_other")]);
    assert_eq!(entries[2]["read_back"].as_object().unwrap().len(), 5);
    assert!(!draft.contains(['\u{1b}']) && !draft.contains("\n[defaults]"), "{draft}");
}

#[test]
fn what_cannot_be_drafted_from_is_refused_with_the_cause() {
    let many: Value = (0..2001).map(|number| (format!("/{number}"), json!({"get": {}}))).collect();
    for (document, message, help) in [
        ("".to_owned(), "no `openapi` or `swagger` member", "OpenAPI 3"),
        ("openapi: 4.0.0".to_owned(), "the version `4.0.0`", "OpenAPI 3"),
        ("openapi: 3.1.0\nwebhooks: {}".to_owned(), "no operations", "bundle"),
        ("openapi: 3.1.0\npaths:\n\t/a: {}".to_owned(), "at line 3", "correct"),
        ("{\"openapi\": \"3.1.0\",\n}".to_owned(), "at line 2", "correct"),
        (json!({"openapi": "3.1.0", "paths": many}).to_string(), "2001 operations", "only the paths"),
    ] {
        init(document).exits(1).complains(message, help);
    }
    let split = init(SHOP.replace("#/components/parameters/Key", "common.yaml#/Key")).exits(0);
    assert!(split.err.contains("1 reference, such as `common.yaml#/Key`"), "{split:#?}");
    Desk::new().run(&["policy", "init", "--openapi", "api", "--", "server"]).exits(2);
}
