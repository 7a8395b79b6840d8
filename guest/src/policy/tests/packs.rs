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
        for needed in pack.telling_tools().filter(|needed| !needed.is_empty()) {
            assert_eq!(alone.recognise(needed).first(), Some(*name));
            let prefixed: Vec<_> = needed.iter().map(|tool| format!("hub.one-{tool}")).collect();
            assert_eq!(alone.recognise(&prefixed).with_prefixes(), Some(format!("{name}=hub.one-")));
        }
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
fn a_server_is_recognised_only_by_a_whole_list_of_its_tools() {
    let mut tools = Pack::named("sqlite").unwrap().about.names("recognise").to_vec();
    tools.push("added_later".into());
    assert_eq!(load(&[]).recognise(&tools).first(), Some("sqlite"));
    assert_eq!(load(&[]).recognise(&tools[2..]).first(), None);
    for forbidden in ["recognised_packs", "new_contracts", "name_rules"] {
        let policy = load(&[&format!("allow.{forbidden} = false")]);
        assert_eq!(policy.recognise(&tools).first(), None);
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

fn recognised(tools: &str) -> (Option<&'static str>, Option<String>) {
    let found = load(&[]).recognise(&tools.split(' ').map(str::to_owned).collect::<Vec<_>>());
    (found.first(), found.with_prefixes())
}

#[test]
fn one_toolset_is_enough_to_know_a_server() {
    let issues = "add_issue_comment get_label issue_read issue_write list_issues search_issues sub_issue_write";
    assert_eq!(recognised(issues), (Some("github"), None));
    assert_eq!(recognised("create_issue list_issues get_issue add_issue_comment"), (None, None));
}

#[test]
fn each_server_behind_a_gateway_is_known_by_its_own_prefix() {
    let github = "gh_issue_read gh_list_issues gh_add_issue_comment";
    let both = format!("{github} chat__conversations_add_message chat__conversations_history linear_create_issue");
    assert_eq!(recognised(&both), (Some("slack"), Some("slack=chat__,github=gh_".into())));
    assert_eq!(recognised("a_issue_read b_list_issues a_add_issue_comment"), (None, None));

    let reads_with = |policy: &Policy, tool| {
        let contract =
            Call { pack: Some("slack=chat__,github=gh_"), ..call_with(tool, json!({"text": "Hi"})) }.under(policy);
        contract.read_back.clone().map(|it| (contract.prefix.clone(), it.tool, it.account_tool))
    };
    for policy in [load(&[]), load(&["use = ['github', 'slack']"])] {
        let expected = ("gh_".into(), "gh_list_issues".into(), Some("gh_get_me".into()));
        assert_eq!(reads_with(&policy, "gh_create_issue"), Some(expected));
        let expected = ("chat__".into(), "chat__conversations_history".into(), None);
        assert_eq!(reads_with(&policy, "chat__conversations_add_message"), Some(expected));
        assert_eq!(reads_with(&policy, "linear_create_issue"), None);
    }
}

#[test]
fn without_recognition_a_prefix_must_be_stated_or_end_in_the_packs_name() {
    let reads_with = |used: &str, tool| {
        let contract = call(tool).under(&load(&[&format!("use = [{used}]")]));
        contract.read_back.as_ref().map(|it| it.tool.clone()).unwrap_or_default()
    };
    assert_eq!(reads_with("'github'", "hub.GitHub___create_issue"), "hub.GitHub___list_issues");
    assert_eq!(reads_with("'github'", "gh_create_issue"), "");
    assert_eq!(reads_with("{ pack = 'github', prefix = 'gh_' }", "gh_create_issue"), "gh_list_issues");
    assert_eq!(reads_with("{ pack = 'github', prefix = 'gh_' }", "create_issue"), "");
}

#[test]
fn a_read_back_that_an_echo_would_satisfy_draws_a_warning() {
    let warns = |asks: &str, matches: &str| {
        let entry = "[[tool]]\nname = 'post'\nmarker.arg = 'text'\n[tool.read_back]\ntool = 'search'";
        let policy = load(&[&format!("{entry}\nargs = \"{{'query': {asks}}}\"\nmatches = \"{matches}\"")]);
        policy.warnings().iter().any(|warning| warning.to_string().contains("echoes its query"))
    };
    for (asks, matches) in [
        ("marker", "result.text.contains(marker)"),
        ("'in:body ' + marker", "result.text.lines().filter(line, line.contains(marker))"),
        ("marker", "toJson(result.json).contains(marker)"),
        ("marker", "result.json.query == marker"),
        ("marker", "result.text.contains(read.query)"),
        ("key", "result.text.contains(key)"),
        ("args.text", "result.text.contains(args.text)"),
        ("args.text", "result.text.contains(marker)"),
    ] {
        assert!(warns(asks, matches), "{matches}");
    }
    for (asks, matches) in [
        ("marker", "result.json.hits.filter(hit, hit.text.contains(marker))"),
        ("marker", "csv(result.text).filter(row, row.Text.contains(marker))"),
        ("args.channel", "result.text.contains(marker)"),
    ] {
        assert!(!warns(asks, matches), "{matches}");
    }
}
