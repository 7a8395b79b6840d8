//! Each error's message, underline and help.

use super::*;
use crate::expr::tests::Random;

fn assert_error(found: &[Diagnostic], text: &str, (underline, message, help): (&str, &str, &str)) {
    let [error] = found else { panic!("{text}: {found:#?}") };
    assert!(error.message.contains(message), "{text}: {error}");
    assert!(error.help.as_ref().unwrap().contains(help), "{text}: {error}");
    assert_eq!(underlined(error.place.as_ref().unwrap()), underline, "{text}: {error}");
}

#[test]
fn mistakes_in_an_entry() {
    for (line, expected) in [
        ("efect = 'read'", ("efect", "unknown key `efect` in `tool`", "did you mean `effect`?")),
        ("inFlight = '1s'", ("inFlight", "unknown key", "did you mean `in_flight`?")),
        ("lag = '1s'", ("lag", "unknown key", "belongs in `tool.read_back`")),
        ("use = ['sqlite']", ("use", "unknown key", "top of the file")),
        ("effect = 'Read'", ("'Read'", "`effect` cannot be `Read`", "did you mean `read`?")),
        ("repeat = 'never'", ("'never'", "cannot be", "`allow`, `auto`, `confirm`, `replay`")),
        ("timeout = 30", ("30", "`timeout` needs a unit", "write \"30s\"")),
        ("timeout = '30'", ("'30'", "needs a unit", "write \"30s\"")),
        ("timeout = '1h30'", ("'1h30'", "is not a duration", "\"1h30m\"")),
        ("timeout = '1,5 h'", ("'1,5 h'", "is not a duration", "with a point")),
        ("timeout = '1 month'", ("'1 month'", "is not a duration", "the units are")),
        ("timeout = '-1s'", ("'-1s'", "at least 1ms", "longer")),
        ("```", ("```", "invalid TOML", "Markdown fence")),
        ("timeout = 30s", ("30s", "invalid TOML", "in quotes")),
        ("effect = “read”", ("“read”", "invalid TOML", "curly quotes")),
        ("atomic = 'yes'", ("'yes'", "`atomic` cannot be a string", "`atomic = true`")),
        ("name = 'again'", ("name", "duplicate key", "start a new entry")),
        ("server = 'a|b'", ("'a|b'", "not a name or a glob", "as a list")),
        ("identity = ['a..b']", ("'a..b'", "not a dotted path", "\"card.number\"")),
        ("identity = 'customer'", ("customer", "unknown variable `customer`", "`args.customer`")),
        ("key = { arg = 'a', header = 'B' }", ("header = 'B'", "one place", "keep one")),
        ("key = { max_length = 8 }", ("8", "at least 16", "max_length = 25")),
        ("marker = { arg = 'a', text = '{key}' }", ("'{key}'", "must hold `{marker}`", "[{marker}]")),
        ("[tool.undo]\ntool = 'u'", ("[tool.undo]", "`undo` has no `args`", "add `args = ")),
        ("[tool.outcome]\nis = 'applied'", ("[tool.outcome]", "list of tables", "`[[tool.outcome]]`")),
        ("[[tool.undo]]", ("[[tool.undo]]", "cannot be a list", "single brackets")),
        ("[tool.marked]", ("[tool.marked]", "only a pack", "in the entry itself")),
    ] {
        assert_error(&errors(&[&format!("[[tool]]\nname = 'pay'\n{line}")]), line, expected);
    }
}

#[test]
fn mistakes_in_an_expression() {
    for (when, expected) in [
        (r#""arg.amount > 5""#, ("arg", "unknown variable `arg`", "did you mean `args`?")),
        (r#""args.result > result.n""#, ("result", "unknown variable `result`", "this expression sees")),
        (r#""args.ok == True""#, ("True", "unknown variable", "write `true`")),
        (r#""tool.startWith('a')""#, ("startWith", "unknown function `startWith`", "did you mean `startsWith`?")),
        (r#""len(tool) > 1""#, ("len", "unknown function", "`size`")),
        (r#""tool.contains()""#, ("contains", "wrong arguments", "text.contains(part)")),
        (r#""tool = 'a'""#, ("=", "unexpected `=`", "`==`")),
        (r#""tool == 'a' and true""#, ("and", "unexpected `and`", "`&&`")),
        (r#""tool == ‘a’""#, ("‘", "unexpected `‘`", "curly quotes")),
        (r#""tool == 'a""#, ("'a", "never ends", "closing quote")),
        (r#""(tool == 'a'""#, ("'a'", "ends too early", "closing bracket")),
        (r#""tool.matches('(')""#, ("'('", "invalid regular expression", "escape a bracket")),
        (r#"'''tool.matches("\d")'''"#, (r#""\d""#, "invalid expression", "raw string")),
        (r#""now > timestamp('noon')""#, ("'noon'", "not a timestamp", "2026-01-31T12:00:00Z")),
        (r#""writes('a', 'aplied') > 1""#, ("'aplied'", "not a state", "did you mean `applied`?")),
        (r#""[tool]""#, ("[tool]", "must give true or false", "write a condition")),
        (r#""tool == \"\u00e9é\" && oops""#, ("oops", "unknown variable", "args.oops")),
        ("\"\"\"\ntrue && \\\n   true &&\n  oops\"\"\"", ("oops", "unknown variable", "args.oops")),
    ] {
        assert_error(&errors(&[&format!("[[rule]]\nname = 'r'\nthen = 'deny'\nwhen = {when}")]), when, expected);
    }
    let text = "defaults.outcome = [{ when = 'result.isError', is = 'unknown' }]";
    assert_error(&errors(&[text]), text, ("isError", "`result` has no field `isError`", "`error`"));
}

#[test]
fn mistakes_in_the_version() {
    for (text, expected) in [
        ("", ("", "the file has no `version`", "add `version = 1` at the top")),
        ("version = 2\nnovelty = true", ("2", "version 2 is newer", "upgrade onceguard")),
        ("version = '1'", ("'1'", "must be the number 1", "`version = 1`")),
        ("verison = 1", ("verison", "unknown key", "did you mean `version`?")),
    ] {
        assert_error(&Policy::load(&[("p", text)], Limits::default()).err().unwrap(), text, expected);
    }
}

#[test]
fn all_errors_are_reported_in_order() {
    let found = errors(&[
        "use = ['sqlit']\n[[tool]]\nname = 'a'\ntimeout = 5\nwhen = 'x && y'",
        "[[tool]]\nnmae = 'a'\ntimeout = 5s\neffect = 'no'",
    ]);
    let places: Vec<_> = found
        .iter()
        .flat_map(|error| &error.place)
        .map(|at| format!("{}:{}:{}", at.file, at.line, at.column))
        .collect();
    assert_eq!(
        places,
        ["a.toml:2:8", "a.toml:5:11", "a.toml:6:9", "a.toml:6:14", "b.toml:3:1", "b.toml:4:11", "b.toml:5:10"]
    );
    assert_eq!(found[0].to_string(), "a.toml:2: unknown pack `sqlit` (did you mean `sqlite`?)");
}

#[test]
fn a_policy_past_a_limit_is_refused() {
    let names: Vec<_> = (0..50).map(|number| number.to_string()).collect();
    for (text, cause) in [
        ("[[tool]]\nname = 'a'\n".repeat(1001), "more than 1000 elements"),
        (format!("[[tool]]\nname = {names:?}\nserver = {names:?}"), "more than 2000 tools"),
        (format!("a = {}", "[".repeat(100_000)), "invalid TOML"),
    ] {
        assert!(errors(&[&text]).iter().any(|error| error.message.contains(cause)), "{cause}");
    }
}

#[test]
fn a_mangled_policy_loads_or_says_where_and_what_to_do() {
    let whole: Vec<char> = include_str!("full.toml").chars().collect();
    let mut random = Random(3);
    for _ in 0..1500 {
        let mut text = whole.clone();
        for _ in 0..=random.below(3) {
            let at = random.below(text.len() - 3);
            text.splice(
                at..at + random.below(4),
                [*random.pick(&['"', '\'', '\\', '\n', '[', '{', '.', '=', 'é', '“', '0', ' ', '\0'])],
            );
        }
        match Policy::load(&[("p", &String::from_iter(text))], Limits::default()) {
            Ok(policy) => assert!(policy.warnings().iter().all(|warning| warning.place.is_some())),
            Err(found) => assert!(found.iter().all(|error| error.place.is_some() && error.help.is_some()), "{found:?}"),
        }
    }
}
