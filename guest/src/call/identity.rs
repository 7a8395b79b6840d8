//! A call's identity, which makes two calls the same write, and its target, which says what the call acts on.

use std::borrow::Cow;

use serde_json::Value;

use crate::base::order::{Gather, Order};
use crate::base::{digest, folded, json};
use crate::expr::Vars;
use crate::policy::WELL_KNOWN_KEY_ARGS;
use crate::record::contract::{Contract, KeyPlace, Selector};
use crate::record::write::Write;

/// A call, or the call that began a write.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub scope: &'a str,
    pub tenant: &'a str,
    pub server: &'a str,
    pub tool: &'a str,
    pub args: &'a Value,
}

pub struct Identity {
    pub whole: String,
    /// One for each element of a batch.
    pub items: Vec<String>,
    pub target: String,
    /// The digest of every argument but the key.
    pub args: String,
}

/// Whether two contracts give every call the same identity and target.
pub fn same_scheme(one: &Contract, other: &Contract) -> bool {
    (&one.identity, &one.target, one.across_scopes, &one.items, key_paths(one))
        == (&other.identity, &other.target, other.across_scopes, &other.items, key_paths(other))
}

/// Well-known key arguments are left out whatever the schema says, since a call may come without one.
fn key_paths(contract: &Contract) -> Vec<&str> {
    let mut paths = WELL_KNOWN_KEY_ARGS.to_vec();
    if let Some(KeyPlace::Arg(path)) = contract.key.as_ref().and_then(|key| key.place.as_ref())
        && !paths.contains(&path.as_str())
    {
        paths.push(path);
    }
    paths
}

/// The arguments with null in the place of a key that the contract names, since a retry may bring a new one.
pub fn without_key<'v>(contract: &Contract, args: &'v Value) -> Cow<'v, Value> {
    let Some(KeyPlace::Arg(path)) = contract.key.as_ref().and_then(|key| key.place.as_ref()) else {
        return Cow::Borrowed(args);
    };
    let mut args = args.clone();
    path.split('.').try_fold(&mut args, |value, name| value.get_mut(name)).map(Value::take);
    Cow::Owned(args)
}

/// The elements of a batch; none for any other call.
pub fn items<'v>(contract: &Contract, args: &'v Value) -> &'v [Value] {
    contract.items.as_ref().and_then(|path| json::at(args, path)?.as_array()).map_or(&[], Vec::as_slice)
}

impl Subject<'_> {
    pub fn identity(&self, contract: &Contract) -> Identity {
        let keys = key_paths(contract);
        let args = digest::of_json_without(self.args, &keys);
        let elements = items(contract, self.args);
        let shared = match &contract.items {
            Some(path) if !elements.is_empty() => {
                digest::of_json_without(self.args, &[keys.as_slice(), &[path]].concat())
            }
            _ => args.clone(),
        };
        let reach = if contract.across_scopes { "" } else { self.scope };
        let name = |content: &str| digest::of(&["identity", self.tenant, reach, self.server, self.tool, content]);
        let vars = self.vars();
        let identify = |item: Option<&Value>| match self.select(contract.identity.as_ref(), &vars, item) {
            Some(selected) => name(&digest::of_json(&selected)),
            None => name(&[shared.as_str(), &item.map(digest::of_json).unwrap_or_default()].concat()),
        };
        let items: Vec<_> = elements.iter().map(|item| identify(Some(item))).collect();
        let mut sorted: Vec<_> = items.iter().map(String::as_str).collect();
        sorted.order_by(Ord::cmp);
        let whole = if items.is_empty() { identify(None) } else { name(&digest::of(&sorted)) };
        let target = digest::of_json(&self.target(contract));
        let target = digest::short(&["target", self.tenant, self.scope, self.server, self.tool, &target], 16);
        Identity { whole, items, target, args }
    }

    /// What the call acts on. Unless the contract says, it is what makes the identity, less any text with spaces, since
    /// a retry may reword that: `{"to": "ann", "body": "Hi there"}` has the target `{"to": "ann"}`.
    pub fn target(&self, contract: &Contract) -> Value {
        let vars = self.vars();
        if contract.target.is_some() {
            // If the target cannot be worked out it is null. All such calls then share a target, so the guard holds one
            // too many rather than missing a retry.
            return self.select(contract.target.as_ref(), &vars, None).unwrap_or_default();
        }
        let identity = self.select(contract.identity.as_ref(), &vars, None);
        let left_out = [key_paths(contract), contract.items.as_deref().into_iter().collect()].concat();
        let identity = identity.map_or(Cow::Borrowed(self.args), Cow::Owned);
        without_prose(&identity, &left_out).unwrap_or_default()
    }

    pub fn vars(&self) -> Vars<'_> {
        Vars::default().text("server", self.server).text("tool", self.tool).json("args", self.args)
    }

    /// Gives nothing if the expression fails or no path is there: a mistyped path must not make all calls one write.
    fn select(&self, selector: Option<&Selector>, vars: &Vars, item: Option<&Value>) -> Option<Value> {
        match selector? {
            Selector::Expr(expr) => match item {
                Some(item) => expr.value(&vars.clone().json("item", item)).ok(),
                None => expr.value(vars).ok(),
            },
            Selector::Paths(paths) => {
                let find = |path: &str| match (item, item_path(path)) {
                    (Some(item), Some(below)) => json::at(item, below),
                    _ => json::at(self.args, path),
                };
                let found: serde_json::Map<_, _> =
                    paths.iter().filter_map(|path| Some((path.clone(), find(path)?.clone()))).gather();
                let tells_items_apart = item.is_none() || found.keys().any(|path| item_path(path).is_some());
                (!found.is_empty() && tells_items_apart).then_some(Value::Object(found))
            }
        }
    }
}

/// The path within an element, for `item` and `item.x`.
pub fn item_path(path: &str) -> Option<&str> {
    if path == "item" { Some("") } else { path.strip_prefix("item.") }
}

/// The value without the paths that are `left_out`, and without any string that has white space in it.
fn without_prose(value: &Value, left_out: &[&str]) -> Option<Value> {
    match value {
        Value::String(text) if text.contains(char::is_whitespace) => None,
        Value::Array(elements) => {
            Some(folded::map(elements, usize::MAX, &mut |_, element| without_prose(element, &[])))
        }
        Value::Object(members) => {
            let kept = members.iter().filter(|(name, _)| !left_out.contains(&name.as_str()));
            let keep = |(name, member): (&String, _)| {
                Some((name.clone(), without_prose(member, &json::paths_below(left_out, name))?))
            };
            Some(Value::Object(kept.filter_map(keep).gather()))
        }
        _ => Some(value.clone()),
    }
}

impl Write {
    pub fn subject<'a>(&'a self, args: &'a Value) -> Subject<'a> {
        Subject { scope: &self.scope, tenant: &self.tenant, server: &self.server, tool: &self.tool, args }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::call::redact;
    use crate::expr::Expr;
    use crate::policy::Policy;
    use crate::policy::options::Options;

    #[test]
    fn folding_a_long_list_changes_nothing_that_is_made_of_it() {
        let end = r#"{ "b": 1.0, "a": ["two words", {"password": "hunter2"}] }, [12345678901234567890], "\u0000[]", 7"#;
        let text = format!(r#" {{"rows": ["two words", {}{end}]}}"#, "{},".repeat(folded::ALWAYS_PARSED - 1));
        let parsed = folded::parse_checked(&text).unwrap();
        let whole = json::parse_checked(&text).unwrap();
        assert_ne!(parsed, whole, "nothing was folded");
        assert_eq!(folded::text(&parsed), json::text(&whole));

        let policy = Policy::load(&[], Options::parse("{}").unwrap().limits()).unwrap();
        let contract = policy.contract_by_name("", "post");
        let last_rows = Expr::new("[args.rows[10000].a[1], args.rows[10001], args.rows[10002]]");
        let subject = Subject { scope: "", tenant: "", server: "", tool: "post", args: &parsed };
        let last_rows = json::text(&last_rows.value(&subject.vars()).unwrap());
        assert_eq!(last_rows, r#"[{"password":"hunter2"},[12345678901234567890],"\u0000[]"]"#);
        let rest = r#"{},{"a":[{"password":"hunter2"}],"b":1.0},[12345678901234567890],"\u0000[]",7]}"#;
        assert!(folded::text(&subject.target(&contract)).ends_with(rest));
        let shown = folded::text(&redact::shown_value(&policy, &parsed));
        assert_eq!(shown, json::text(&whole).replace("hunter2", "[redacted]"));
        assert!(!json::repeats_a_member(&text, &parsed));

        let mut plain = whole;
        plain["rows"][10_002] = json!([]);
        let mut refolded = parsed;
        assert_ne!(digest::of_json(&refolded), digest::of_json(&plain));
        refolded["rows"][10_002] = json!([]);
        assert_eq!(digest::of_json(&refolded), digest::of_json(&plain));

        let repeated = text.replace("\"b\"", "\"a\"");
        assert!(json::repeats_a_member(&repeated, &folded::parse_checked(&repeated).unwrap()));
        assert!(folded::parse_checked(&format!("{text} x")).is_err());
    }
}
