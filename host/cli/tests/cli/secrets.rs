//! Secrets in a call's arguments, which the server repeats in its result, as a person would meet them.

use serde_json::{Value, json};

use crate::agent::Agent;

/// Each has `§` in the place of its secret.
fn shapes() -> Vec<Value> {
    vec![
        json!({"url": "postgres://ann:§@db.example/shop"}),
        json!({"url": "https://x.example/login?user=ann&password=§&page=2"}),
        json!({"query": "password=§&user=ann"}),
        json!({"body": "user=ann&password=§"}),
        json!({"form": {"user": "ann", "password": "§"}}),
        json!({"fields": [{"name": "password", "value": "§"}]}),
        json!({"fields": [{"name": "Password", "type": "textbox", "ref": "e7", "value": "§"}]}),
        json!({"headers": [["Authorization", "§"]]}),
        json!({"env": [{"key": "STRIPE_KEY", "value": "§"}]}),
        json!({"env": {"STRIPE_KEY": "§"}}),
        json!({"command": "STRIPE_KEY=§ ./deploy"}),
        json!({"body": r#"{"user": "ann", "password": "§"}"#}),
        json!({"body": r#"{"fields": [{"name": "password", "value": "§"}]}"#}),
        json!({"body": format!(r#"{{"password": "§", "text": "{}"}}"#, "long ".repeat(2000))}),
        json!({"body": format!(r#"{{"name": "password", "value": "§", "text": "{}"}}"#, "long ".repeat(2000))}),
    ]
}

#[test]
fn no_secret_is_printed_until_a_person_asks_for_it_by_name() {
    let secret = |number: usize| format!("swordfish{}", char::from(b'a' + number as u8));
    let mut agent = Agent::start(&["--log-level", "debug"]);
    for (number, shape) in shapes().iter().enumerate() {
        // The unlucky customer's write stays unknown, and its retry is held.
        for customer in ["ann", "unlucky"] {
            let mut args: Value = serde_json::from_str(&shape.to_string().replace('§', &secret(number))).unwrap();
            (args["customer"], args["order_id"]) = (json!(customer), json!(number));
            (0..2).for_each(|again| _ = agent.charge(&format!("{customer}-{number}-{again}"), &args));
        }
    }
    agent.hang_up();
    assert_eq!(agent.effects(), 2 * shapes().len());

    let mut outputs = vec![("the proxy".to_owned(), agent.desk.read("stderr"))];
    for words in [&["log"][..], &["log", "--json"], &["list"], &["list", "--json"]] {
        outputs.push((words.join(" "), agent.run(words).exits(0).out));
    }
    // The text of `show` is made from its JSON.
    let writes = agent.run(&["list", "--json"]).json_lines();
    for write in &writes {
        let shown = agent.run(&["show", write["id"].as_str().unwrap(), "--json"]).exits(0).prints("[redacted]");
        let members = shown.json_lines()[0].as_object().unwrap().clone();
        outputs.extend(members.iter().map(|(name, member)| (format!("show's {name}"), member.to_string())));
    }
    let mut leaks = Vec::new();
    for (number, shape) in shapes().iter().enumerate() {
        let places = outputs.iter().filter(|(_, text)| text.contains(&secret(number)));
        leaks.extend(places.map(|(place, _)| format!("{place}: {:.100}", shape.to_string())));
    }
    assert!(leaks.is_empty(), "{leaks:#?}");

    let id = agent.id_of("ann-0-0");
    assert!(!agent.run(&["show", &id]).exits(0).out.contains("swordfish"));
    agent.run(&["show", &id, "--reveal", "--by", "bo"]).exits(0).prints(&secret(0));
    let logged = agent.run(&["log", "--json"]).json_lines().pop().unwrap();
    assert_eq!([&logged["decision"], &logged["actor"], &logged["write"]], ["reveal", "bo", &id]);
    assert!(!logged.to_string().contains("swordfish"));
}
