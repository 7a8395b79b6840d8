//! Using, amending and recognising packs.

use super::*;
use crate::policy::packs::{BUILT_IN, Pack};

fn edit() -> Call<'static> {
    call_with("edit_file", json!({}))
}

fn insert() -> Call<'static> {
    call_with("write_query", json!({"query": "INSERT INTO orders VALUES (1)"}))
}

#[test]
fn every_pack_checks_cleanly_and_keeps_the_rules_for_packs() {
    for (name, text) in BUILT_IN {
        let alone = Policy::load(&[(name, text)], Limits::default()).unwrap_or_else(|errors| panic!("{errors:#?}"));
        // These two vendors state no `ttl`, so their packs must not claim one.
        let states_no_ttl = ["idempotency-key", "square"].contains(name);
        let (about_ttl, others): (Vec<_>, Vec<_>) =
            alone.warnings().into_iter().partition(|warning| warning.to_string().contains("a key without `ttl`"));
        assert_eq!((!about_ttl.is_empty(), others), (states_no_ttl, Vec::new()), "{name}");
        let file = &alone.layers[0].file;
        assert!(
            file.has("pack")
                && file.fields.iter().all(|field| ["version", "pack", "defaults", "tool"].contains(&field.key.name)),
            "{name}"
        );
        load(&[&format!("use = [{{ pack = '{name}', markers = true }}]")]);

        let pack = Pack::named(name).unwrap();
        let needed = pack.about.names("recognise");
        assert!(needed.is_empty() || alone.recognise(needed) == Some(name), "{name}");
        for marker in pack.entries.iter().filter_map(|entry| entry.settings.table("marker")) {
            assert!(
                marker.text("text").is_some_and(|text| text.trim_start().starts_with("<!--")),
                "{name} has a visible marker outside `marked`"
            );
        }
    }
}

#[test]
fn the_users_entry_comes_before_a_packs() {
    let policy = load(&["use = ['sqlite']\ndefaults.max_wait = '9s'\n[[tool]]\nname = 'create_table'"]);
    let from_pack = insert().under(&policy);
    assert_eq!((from_pack.source.as_str(), from_pack.declared, from_pack.max_wait_ms), ("pack sqlite", true, 9000));
    assert_eq!(call("create_table").under(&policy).source, "a.toml:5");
}

#[test]
fn a_pack_can_be_kept_to_one_server() {
    let policy = load(&["use = [{ pack = 'sqlite', server = 'db' }]"]);
    assert!(Call { server: "db", ..insert() }.under(&policy).declared);
    assert!(!insert().under(&policy).declared);
}

#[test]
fn one_line_adds_a_setting_to_a_packs_entry() {
    let policy = load(&[r#"use = ["filesystem"]
        amend.filesystem.edit_file.in_flight = "5s"
        amend.filesystem.edit_file.read_back.horizon = "1d"
        amend.filesystem."*".in_flight = "9s"
        amend.filesystem."*".read_back.lag = "0s"
        amend.filesystem.write_file.effect = "write""#]);
    let (edit, mv) = (edit().under(&policy), call("move_file").under(&policy));
    let read_back = edit.read_back.as_ref().unwrap();
    assert_eq!((edit.in_flight_ms, read_back.lag_ms, read_back.tool.as_str()), (Some(5000), Some(0), "read_text_file"));
    assert_eq!((mv.in_flight_ms, mv.read_back.as_ref().unwrap().lag_ms), (Some(9000), Some(0)));
    assert_eq!(
        (call("write_file").under(&policy).class, call("create_directory").under(&policy).class),
        (Class::Write, Class::Idempotent)
    );
    assert_eq!(policy.warnings(), []);
}

#[test]
fn an_amendment_that_reaches_nothing_is_an_error() {
    for (line, message) in [
        ("amend.sqlite.write_qery.in_flight = '1s'", "has no entry for `write_qery` (did you mean `write_query`?)"),
        ("amend.filesystem.edit_file.in_flight = '1s'", "which the file does not use"),
        ("amend.write_query.in_flight = '1s'", "names a pack, a tool and a setting"),
        ("amend.sqlite.write_query.read_back.lag = '1s'", "`read_back` has no `tool`"),
    ] {
        let found = errors(&[&format!("use = ['sqlite']\n{line}")]);
        assert!(found[0].to_string().contains(message) && found[0].line() == Some(3), "{found:#?}");
    }
}

#[test]
fn markers_and_their_read_back_apply_only_on_request() {
    let pack = Pack::parse(
        "chat",
        "[[tool]]\nname = 'post'\nread_back = { tool = 'history', matches = 'by_content' }
        [tool.marked]\nmarker.arg = 'text'\nread_back.matches = 'by_marker'",
    );
    let contract = |markers: bool| {
        let policy = load(&[&format!("use = [{{ pack = 'sqlite', markers = {markers} }}]")]);
        let entries = pack.entries_for(&policy.layers[0].file.tables("use")[0], false);
        let contract = assemble::contract(&entries[0].settings, assemble::Grounds::declared(Class::Write));
        let read_back = contract.read_back.unwrap();
        (contract.marker.is_some(), read_back.tool, read_back.matches.source().to_owned())
    };
    assert_eq!(contract(false), (false, "history".into(), "by_content".into()));
    assert_eq!(contract(true), (true, "history".into(), "by_marker".into()));
}

#[test]
fn a_server_is_recognised_only_by_all_of_its_tools() {
    let mut tools = Pack::named("sqlite").unwrap().about.names("recognise").to_vec();
    tools.push("added_later".into());
    assert_eq!(load(&[]).recognise(&tools), Some("sqlite"));
    assert_eq!(load(&[]).recognise(&tools[1..]), None);
    for forbidden in ["recognised_packs", "new_contracts", "name_rules"] {
        let policy = load(&[&format!("allow.{forbidden} = false")]);
        assert_eq!(policy.recognise(&tools), None);
        assert!(Call { pack: Some("filesystem"), ..edit() }.under(&policy).read_back.is_none());
    }
}

#[test]
fn a_recognised_pack_holds_no_more_than_no_policy() {
    let policy = load(&[]);
    for (name, _) in BUILT_IN {
        for entry in &Pack::named(name).unwrap().entries {
            for (tool, read_only) in entry.names.iter().flat_map(|tool| [(tool, None), (tool, Some(true))]) {
                let contract = |pack| {
                    let nothing = || Rc::new(Json::Null);
                    let lookup = Lookup {
                        inferred: None,
                        server: "",
                        tool,
                        read_only_hint: read_only,
                        idempotent_hint: None,
                        pack,
                        published: None,
                        args: &nothing,
                        context: &nothing,
                    };
                    policy.contract_if(&lookup, &|when| Ok(Some(when) == entry.when.as_ref()))
                };
                let (with, without) = (contract(Some(name)), contract(None));
                assert!(with.class as u8 <= without.class as u8, "{name} {tool}");
                let (with, without) = (json!(with), json!(without));
                for member in [
                    "declared",
                    "repeat",
                    "release",
                    "identity",
                    "target",
                    "marker",
                    "items",
                    "across_scopes",
                    "timeout_ms",
                    "repeat_window_ms",
                ] {
                    assert_eq!(with[member], without[member], "{name} {tool} {member}");
                }
            }
        }
    }
    assert!(Call { pack: Some("filesystem"), ..edit() }.under(&policy).read_back.is_some());
}

#[test]
fn a_recognised_pack_gives_way_to_the_policy() {
    let tree = Call { pack: Some("filesystem"), ..call("directory_tree") };
    assert_eq!(tree.under(&load(&[])).class, Class::Read);
    assert_eq!(tree.under(&load(&["defaults.effect = 'write'"])).class, Class::Write);
    assert_eq!(tree.under(&load(&["[[tool]]\nname = 'directory_tree'"])).class, Class::Write);
    assert_eq!(
        tree.under(&load(&["[[rule]]\nname = 'r'\nwhen = \"tool == 'directory_tree'\"\nthen = 'deny'"])).class,
        Class::Idempotent
    );
    assert_eq!(
        Call { pack: Some("filesystem"), ..edit() }.under(&load(&["defaults.release = 'person'"])).release,
        Release::Person
    );
}
