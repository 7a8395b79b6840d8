//! The settings that hang on whether a write adds. The inference itself has its cases in policies/defaults.

use super::*;

#[test]
fn the_defaults_follow_from_what_is_inferred_and_a_policy_overrules_them() {
    let five_minutes = Some(300_000);
    for (text, tool, expected) in [
        ("", "charge", (true, false, five_minutes)),
        ("", "edit", (false, false, None)),
        ("defaults.adds = true", "edit", (true, false, five_minutes)),
        ("defaults = { adds = true, presume_lost_after = '1m' }", "get_user", (false, false, None)),
        ("defaults.adds = false", "charge", (false, false, None)),
        ("defaults.presume_lost_after = '1m'", "edit", (false, false, Some(60_000))),
        ("allow = { hints = false, name_rules = false }", "charge", (true, false, five_minutes)),
        ("[[tool]]\nname = 'charge'", "charge", (true, false, None)),
        ("[[tool]]\nname = 'charge'\neffect = 'idempotent'", "charge", (false, false, None)),
        (
            "[[tool]]\nname = 'x'\nadds = true\nrefusals = 'trust'\npresume_lost_after = '1s'",
            "x",
            (true, true, Some(1000)),
        ),
    ] {
        let contract = call(tool).under(&load(&[text]));
        assert_eq!(
            (contract.adds, contract.trusts_refusals, contract.presume_lost_after_ms),
            expected,
            "{tool}: {text}"
        );
    }
}

#[test]
fn auto_confirms_only_what_adds_and_the_option_yields_to_a_policy() {
    use Repeat::{Allow, Confirm, Replay};
    for (text, option, expected) in [
        ("", false, [Allow, Allow]),
        ("", true, [Confirm, Allow]),
        ("defaults.repeat = 'auto'", false, [Confirm, Allow]),
        ("defaults.repeat = 'allow'", true, [Allow, Allow]),
        ("defaults.repeat = 'replay'", true, [Replay, Replay]),
        ("[[tool]]\nname = '*'", true, [Confirm, Confirm]),
        ("[[tool]]\nname = '*'\nrepeat = 'auto'", false, [Confirm, Allow]),
    ] {
        let policy = load(&[text]).with_auto_repeats(option);
        assert_eq!(["charge", "edit"].map(|tool| call(tool).under(&policy).repeat), expected, "{option}: {text}");
    }
}

#[test]
fn a_later_policy_tightens_each() {
    let earlier = "[[tool]]\nname = 'x'\nadds = false\nrefusals = 'trust'\nrepeat = 'allow'\npresume_lost_after = '1s'";
    let later = "[[tool]]\nname = 'x'\nadds = true\nrefusals = 'doubt'\nrepeat = 'auto'\npresume_lost_after = '2s'";
    let contract = call("x").under(&load(&[earlier, later]));
    assert_eq!(
        (contract.adds, contract.trusts_refusals, contract.repeat, contract.presume_lost_after_ms),
        (true, false, Repeat::Confirm, Some(2000))
    );
}

#[test]
fn the_hint_stands_where_a_policy_says_that_nothing_adds() {
    let class = |text| Call { idempotent: Some(true), ..call("create_invoice") }.under(&load(&[text])).class;
    assert_eq!([class(""), class("defaults.adds = false")], [Class::Write, Class::Idempotent]);
}

#[test]
fn a_description_makes_a_read_only_where_guessing_is_allowed() {
    let weather = Call { description: "Returns the forecast.", ..call("weather") };
    assert_eq!(weather.under(&load(&[])).source, "description");
    for text in ["allow.hints = false", "allow.name_rules = false"] {
        assert_eq!(weather.under(&load(&[text])).class, Class::Write, "{text}");
    }
    assert_eq!(Call { read_only: Some(false), ..weather }.under(&load(&[])).class, Class::Write);
}

#[test]
fn only_the_start_of_a_description_is_read() {
    let adds = |padding: usize| {
        let description = format!("{}creates a thing", "— ".repeat(padding));
        Call { description: &description, ..call("thing") }.under(&load(&[])).adds
    };
    assert_eq!([adds(10), adds(definition::DESCRIPTION_BYTES)], [true, false]);
}
