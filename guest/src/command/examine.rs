//! Runs each part of a write's read-back over answers that the host brings, and says which part missed. It is for
//! whoever writes a contract, and changes nothing that is known of the write.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::diagnostic::{excerpt, quoted_list};
use crate::base::json;
use crate::base::wit::{Outcome, OutcomeKind};
use crate::call::outgoing::{self, SentWrite};
use crate::call::provenance::{self, Provenance};
use crate::call::{identity, result};
use crate::expr::time::duration_text;
use crate::expr::{Expr, Vars};
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::writes;
use crate::record::contract::ReadBack;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::StoredReply;
use crate::record::scan::Account;
use crate::record::ticket::CallOrigin;

const MAX_QUOTED_BYTES: usize = 200;

/// One request of a read-back, with what the tool returned or raised.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Page {
    /// Where it is not the read-back's `tool`, it is its `account_tool`.
    tool: Option<String>,
    args: Value,
    answer: Value,
    #[serde(default)]
    raised: bool,
}

#[derive(Serialize)]
struct Miss {
    /// A key of `[tool.read_back]`.
    part: &'static str,
    reason: String,
}

fn miss(part: &'static str, reason: impl Into<String>) -> Miss {
    Miss { part, reason: reason.into() }
}

fn failed(part: &'static str) -> impl Fn(String) -> Miss {
    move |error| miss(part, format!("it failed: {}", json::clip(&error, MAX_QUOTED_BYTES)))
}

/// `{has_key, read, found, missed}`. With no pages, only `args` can miss.
pub fn read_back(tx: &mut Tx, mut loaded: LoadedWrite, pages: Vec<Page>) -> Result<StoredReply, Fault> {
    let has_key = loaded.contract.key.is_some();
    let sent = writes::sent(tx, &mut loaded, &CallOrigin::default())?;
    let Some(read_back) = &loaded.contract.read_back else {
        return Ok(StoredReply::done(json!({ "has_key": has_key })));
    };
    let viewed = |Page { args, answer, raised, .. }| {
        let kind = if raised { OutcomeKind::Raised } else { OutcomeKind::Returned };
        let outcome = Outcome { kind, value: answer.to_string(), lossy: false };
        (args, result::view(&outcome, &Value::Null, tx.policy.limits().depth))
    };
    let is_of_account = |page: &Page| page.tool.as_ref().is_some_and(|tool| *tool != read_back.tool);
    let (accounts, listed): (Vec<_>, Vec<_>) = pages.into_iter().partition(is_of_account);
    let account = accounts.into_iter().map(viewed).next_back();
    let account = account.map_or(Account::Unread, |(_, it)| Account::Read(it.get("json").cloned().unwrap_or_default()));
    let mut pages: Vec<_> = listed.into_iter().map(viewed).collect();
    // A page is asked for again once the account has been read.
    pages.dedup();
    // Of a batch, the first item stands for all.
    let is_per_item = loaded.write.is_marked() && outgoing::marks_each_item(&loaded.write, &loaded.contract);
    let item_marker = is_per_item.then(|| loaded.write.marker(Some(0)));
    let mut vars = sent.vars();
    if let Some(item) = identity::items(&loaded.contract, &sent.args).first() {
        vars = vars.json("item", item);
    }
    if let Some(marker) = &item_marker {
        vars = vars.text("marker", marker);
    }
    let trial = Trial { loaded: &loaded, read_back, vars, pages: &pages, account, now: tx.now };
    let args = first_args(read_back, &sent);
    let read = json!({ "tool": read_back.tool, "args": args.as_ref().ok(), "before": read_back.before });
    let missed = args.and_then(|_| trial.run()).err();
    let found = trial.own_records();
    Ok(StoredReply::done(json!({ "has_key": has_key, "read": read, "found": found, "missed": missed })))
}

fn first_args(read_back: &ReadBack, sent: &SentWrite) -> Result<Value, Miss> {
    let args =
        read_back.args.as_ref().map_or(Ok(json!({})), |args| args.value(&sent.vars())).map_err(failed("args"))?;
    if args.is_object() { Ok(args) } else { Err(miss("args", "it gave no map")) }
}

struct Trial<'a> {
    loaded: &'a LoadedWrite,
    read_back: &'a ReadBack,
    vars: Vars<'a>,
    /// Each one's arguments and `result`.
    pages: &'a [(Value, Value)],
    account: Account,
    now: u64,
}

impl Trial<'_> {
    fn each_page(&self) -> impl Iterator<Item = (&Value, Vars<'_>)> {
        self.pages.iter().map(|(read, result)| (result, self.vars.clone().json("read", read).json("result", result)))
    }

    fn count(&self, selection: &Expr) -> Result<usize, String> {
        self.each_page().map(|(_, vars)| Ok(records(selection, &vars)?.len())).sum()
    }

    /// How many of the records that match could be the write's by their time and author.
    fn own_records(&self) -> usize {
        let on_page = |(_, vars): (_, Vars)| {
            let is_own = |record: &&Value| {
                let found =
                    provenance::of_record(self.loaded, &vars.clone().json("match", record), &self.account, self.now);
                record.is_boolean() || matches!(found, Provenance::Own | Provenance::NeedsAccount)
            };
            records(&self.read_back.matches, &vars).unwrap_or_default().iter().filter(is_own).count()
        };
        self.each_page().map(on_page).sum()
    }

    /// For a record that matches, and is still not taken for the write.
    fn why_not_own(&self, vars: &Vars) -> Miss {
        let latest = provenance::latest_record_at(self.loaded, self.now).unwrap_or(u64::MAX);
        match self.read_back.made_at.as_ref().map(|made_at| made_at.instant_ms(vars)) {
            Some(Err(error)) => return failed("made_at")(error),
            Some(Ok(at)) if at > latest => {
                return miss(
                    "made_at",
                    format!("the record is {} too late to be the write", duration_text(at - latest)),
                );
            }
            _ => {}
        }
        let vars = vars.clone().json("account", self.account.answer());
        match self.read_back.is_ours.as_ref().map(|is_ours| is_ours.test(&vars)) {
            Some(Err(_)) if self.account == Account::Read(Value::Null) => miss("account_tool", "it gave no JSON"),
            Some(Err(error)) => failed("is_ours")(error),
            _ => miss("is_ours", "it takes the record for another author's"),
        }
    }

    fn run(&self) -> Result<(), Miss> {
        let ReadBack { matches, returns, complete, next, .. } = self.read_back;
        let reads_errors = matches.paths("result").iter().any(|path| path == "error");
        let (mut is_found, is_own) = (false, self.own_records() > 0);
        for (number, (result, vars)) in self.each_page().enumerate() {
            if result.get("error") == Some(&Value::Bool(true)) && !reads_errors {
                let error =
                    json::clip(result.get("text").and_then(Value::as_str).unwrap_or_default(), MAX_QUOTED_BYTES);
                let part = if number == 0 { "args" } else { "next" };
                return Err(miss(part, format!("with these arguments the read gave an error: {error}")));
            }
            let found =
                records(matches, &vars).map_err(|error| failed("matches")(format!("{error}; {}", shape(result))))?;
            if let (Some(returns), Some(record)) = (returns, found.first()) {
                returns.value(&vars.clone().json("match", record)).map_err(failed("returns"))?;
            }
            if let Some(record) = found.first().filter(|_| !is_own) {
                return Err(self.why_not_own(&vars.clone().json("match", record)));
            }
            is_found |= !found.is_empty();
            let is_last =
                complete.as_ref().map(|complete| complete.test(&vars)).transpose().map_err(failed("complete"))?;
            if let Some(next) = next.as_ref().filter(|_| is_last != Some(true)) {
                next.value(&vars).map_err(failed("next"))?;
            }
        }
        if is_found || self.pages.is_empty() { Ok(()) } else { Err(self.why_nothing_matched()) }
    }

    /// Adds the filter's conditions one by one, to find the one after which no record is left.
    fn why_nothing_matched(&self) -> Miss {
        let Some(filter) = self.read_back.matches.as_filter() else { return miss("matches", "it selects nothing") };
        let mut left = None;
        for kept in 0..=filter.conditions.len() {
            match (self.count(&filter.with_first(kept)), left) {
                (Ok(0), None) => {
                    return miss("args", "the read lists no record at all, so it may look in the wrong place");
                }
                (Ok(0), Some(left)) => {
                    let condition = filter.conditions.get(kept - 1).unwrap_or(&"");
                    let which = if kept == 1 { "that were read" } else { "that pass the conditions before it" };
                    return miss("matches", format!("`{condition}` holds for none of the records {which} ({left})"));
                }
                (Ok(count), _) => left = Some(count),
                (Err(_), _) => {}
            }
        }
        miss("matches", "it selects nothing")
    }
}

fn records(selection: &Expr, vars: &Vars) -> Result<Vec<Value>, String> {
    match selection.value(vars)? {
        Value::Array(records) => Ok(records),
        Value::Bool(holds) => Ok(holds.then_some(Value::Bool(true)).into_iter().collect()),
        _ => Err("it gave neither a list nor a bool".to_owned()),
    }
}

/// What the author needs to know to correct a path into the answer.
fn shape(result: &Value) -> String {
    let names = |object: &serde_json::Map<String, Value>| quoted_list(&object.keys().take(30).collect::<Vec<_>>());
    let of_records = |list: &Value| Some(format!("a list of records with {}", names(list.get(0)?.as_object()?)));
    match result.get("json") {
        Some(Value::Object(members)) => {
            let list =
                members.iter().find_map(|(name, it)| Some(format!(", and `{}` is {}", excerpt(name), of_records(it)?)));
            format!("`result.json` has {}{}", names(members), list.unwrap_or_default())
        }
        Some(list @ Value::Array(_)) => format!("`result.json` is {}", of_records(list).as_deref().unwrap_or("a list")),
        _ => format!("the answer is text: {}", excerpt(result.get("text").and_then(Value::as_str).unwrap_or_default())),
    }
}
