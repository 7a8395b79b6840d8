//! Names that fit none of a server's tools.

use super::*;
use crate::record::task::TaskSpec;

fn warnings(policy: &str, obligations: Json) -> Vec<String> {
    let task = TaskSpec::from_json(&json!({ "obligation": obligations })).unwrap();
    let tools = ["notify", "list_notices", "crm__add_lead"].map(str::to_owned);
    let all = crate::policy::unmatched::warnings(&load(&[policy]), Some(&task), "desk", &tools);
    all.iter().map(Diagnostic::to_string).collect()
}

#[test]
fn a_name_that_fits_no_tool_draws_a_warning() {
    let lacks = |tool| format!("server `desk` has no tool `{tool}`");
    for (policy, line, message, help) in [
        ("[[tool]]\nname = 'Notify'", 3, lacks("Notify"), "did you mean `notify`?"),
        ("[[tool]]\nname = ['notify', 'listNotices']", 3, lacks("listNotices"), "did you mean `list_notices`?"),
        ("[[tool]]\nname = 'add_lead'\nserver = 'd*'", 3, lacks("add_lead"), "did you mean `crm__add_lead`?"),
        ("[[tool]]\nname = 'pay_*'", 3, lacks("pay_*"), "give `server`"),
        ("[[tool]]\nname = ['pay', 'ship']", 3, "2 names in contracts fit no tool".into(), "`pay`, `ship`"),
        ("use = ['sqlite']", 2, "the pack `sqlite` fits no tool".into(), "server = "),
        ("[[tool]]\nname = 'notify'\nundo = { tool = 'retract', args = '{}' }", 4, lacks("retract"), "`undo`"),
        (
            "[[tool]]\nname = 'notify'\nread_back = { tool = 'list_notice', matches = 'result.json' }",
            4,
            lacks("list_notice"),
            "did you mean `list_notices`?",
        ),
    ] {
        let all = warnings(policy, json!([]));
        let start = format!("a.toml:{line}: {message}");
        assert!(matches!(all.as_slice(), [only] if only.starts_with(&start) && only.contains(help)), "{all:#?}");
    }
    let expected =
        "server `desk` has no tool `Notify`, so no call to it meets the obligation `tell` (did you mean `notify`?)";
    assert_eq!(warnings("", json!([{"name": "tell", "tool": "Notify"}])), [expected]);
}

#[test]
fn what_fits_or_is_for_another_server_draws_none() {
    let policy = "use = [{ pack = 'sqlite', server = 'db' }]
        tool = [{ name = ['notify', 'list_*'] }, { name = 'Notify', server = 'pager' }]";
    let obligations = json!([{"name": "a", "tool": "notify"}, {"name": "b", "tool": "pay", "server": "bank"}]);
    assert_eq!(warnings(policy, obligations), Vec::<String>::new());
}

#[test]
fn a_pack_fits_behind_a_gateways_prefix() {
    let own = ["read_query", "write_query", "create_table", "list_tables", "describe_table", "append_insight"];
    let tools = own.map(|tool| format!("db__{tool}"));
    assert!(crate::policy::unmatched::warnings(&load(&["use = ['sqlite']"]), None, "desk", &tools).is_empty());
}
