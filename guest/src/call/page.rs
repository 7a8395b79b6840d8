//! One page of a read-back: the request for it, and the records in its answer that match.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::base::order::Gather;
use crate::base::wit::Request;
use crate::base::{digest, json};
use crate::call::outgoing::{SentWrite, timeout_ms};
use crate::call::provenance::Provenance;
use crate::call::{identity, outgoing, provenance, sighting};
use crate::expr::Vars;
use crate::record::contract::ReadBack;
use crate::record::loaded::LoadedWrite;
use crate::record::scan::{Account, ReadPurpose, Scan};

const MAX_PAGES: u32 = 100;

const MAX_PASSES: u32 = 3;

/// An account is stored with the scan, between its pages.
const MAX_ACCOUNT_BYTES: usize = 16 << 10;

/// A read that the guard made up has no caller of its own to give up on it.
const READ_TIMEOUT_MS: u64 = 30_000;

/// Nobody asked for the read that a learned read-back makes before a write, so the write does not wait long for it.
const LEARNED_BEFORE_TIMEOUT_MS: u64 = 2000;

/// Members by which services say that a list goes on. They count only where a contract has no `complete`.
const MORE_TO_COME: [&str; 8] = [
    "has_more",
    "hasMore",
    "hasNextPage",
    "next_cursor",
    "nextCursor",
    "next_page_token",
    "nextPageToken",
    "truncated",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PageEnd {
    /// Read the page that the scan now names.
    More,
    Complete,
    /// What was found was found, but the rest of the list was not seen.
    Incomplete,
    /// The tool gave no answer, or an error.
    Unanswered,
    /// The contract's expressions do not fit the answer.
    Unreadable,
}

/// Starts a scan at its first page. Gives nothing if the read's arguments cannot be built.
pub fn first(loaded: &LoadedWrite, sent: &SentWrite, purpose: ReadPurpose, now: u64) -> Option<Scan> {
    let args = match &loaded.contract.read_back.as_ref()?.args {
        Some(args) => args.value(&sent.vars()).ok().filter(Value::is_object)?.to_string(),
        None => "{}".to_owned(),
    };
    Some(Scan::unread(purpose, now, loaded.write.attempts.len(), args, loaded.write.items.len().max(1)))
}

pub fn request(scan: &Scan, LoadedWrite { write, contract, .. }: &LoadedWrite, number: u32, send_by: u64) -> Request {
    let (tool, args) = match &contract.read_back {
        Some(read_back) if scan.account == Account::Asked => (read_back.account_tool.clone(), "{}"),
        read_back => (read_back.as_ref().map(|read_back| read_back.tool.clone()), scan.args.as_str()),
    };
    let read = own_read(write.server.clone(), tool.unwrap_or_default(), args.to_owned(), number, send_by);
    let is_learned_before = scan.purpose == ReadPurpose::Before && write.learnable.is_some();
    let limit_ms = is_learned_before.then_some(LEARNED_BEFORE_TIMEOUT_MS).or(contract.timeout_ms);
    Request { timeout_ms: limit_ms.map(timeout_ms).or(read.timeout_ms), ..read }
}

/// A read that the guard has made up.
pub fn own_read(server: String, tool: String, args: String, number: u32, send_by: u64) -> Request {
    let envelope = json!({ "purpose": "read-back" }).to_string();
    Request {
        number,
        for_agent: false,
        server,
        tool,
        args,
        envelope,
        send_by,
        timeout_ms: Some(timeout_ms(READ_TIMEOUT_MS)),
    }
}

/// Takes the answer of the contract's `account_tool`. A server may lack that tool, or refuse it to some credentials.
pub fn take_account(scan: &mut Scan, result: &Value) -> PageEnd {
    let is_usable = |account: &&Value| {
        result.get("error") != Some(&Value::Bool(true)) && json::text(account).len() <= MAX_ACCOUNT_BYTES
    };
    scan.account = Account::Read(result.get("json").filter(is_usable).cloned().unwrap_or_default());
    PageEnd::More
}

/// Adds one page's answer to the scan, and says whether another page must be read.
pub fn take(
    scan: &mut Scan,
    loaded: &LoadedWrite,
    read_back: &ReadBack,
    sent: &SentWrite,
    result: &Value,
) -> Result<PageEnd, String> {
    let read = json::parse_checked(&scan.args)?;
    let vars = sent.vars().json("result", result).json("read", &read);
    gather(scan, loaded, read_back, sent, &vars)?;
    if scan.account == Account::Asked {
        return Ok(PageEnd::More);
    }
    if scan.purpose == ReadPurpose::Before && loaded.write.learnable.is_some() {
        scan.ids = sighting::ids_in(result);
    }
    scan.pages += 1;
    let content = result.get("json").or(result.get("text")).map(digest::of_json).unwrap_or_default();
    scan.contents = digest::of(&[&scan.contents, &content]);

    let next = || read_back.next.as_ref().map_or(Ok(Value::Null), |next| next.value(&vars));
    let is_last = match &read_back.complete {
        Some(complete) => complete.test(&vars),
        None if read_back.next.is_some() => next().map(|next| next.is_null()),
        None => Ok(!result.get("json").is_some_and(|page| says_more(page, 2))),
    };
    Ok(match is_last {
        Ok(true) => end_pass(scan),
        Ok(false) if let Ok(Value::Object(overrides)) = next() => turn_page(scan, read, overrides),
        _ => PageEnd::Incomplete,
    })
}

/// Runs `matches` over the page, for the write or for each of its items, and adds the records to the scan. It stops at
/// a record whose author can be judged only once the account has been read.
fn gather(
    scan: &mut Scan,
    loaded: &LoadedWrite,
    read_back: &ReadBack,
    sent: &SentWrite,
    vars: &Vars,
) -> Result<(), String> {
    let items = identity::items(&loaded.contract, &sent.args);
    let marks_items = loaded.write.is_marked() && outgoing::marks_each_item(&loaded.write, &loaded.contract);
    let (mut first, mut found) = (None, Vec::new());
    let marked = 0..if marks_items { scan.records.len() } else { 0 };
    let markers: Vec<_> = marked.map(|index| loaded.write.marker(Some(index))).collect();
    let mut matcher = read_back.matches.for_each_item(scan.records.len());
    for index in 0..scan.records.len() {
        let mut vars = vars.clone();
        if let Some(item) = items.get(index) {
            vars = vars.json("item", item);
        }
        if let Some(marker) = markers.get(index) {
            vars = vars.text("marker", marker);
        }
        let matches = match matcher.value(&vars)? {
            Value::Array(alike) => {
                let mut own = Vec::new();
                for record in alike {
                    match provenance::of_record(loaded, &vars.clone().json("match", &record), &scan.account, sent.now) {
                        Provenance::Own if was_edited(loaded, &record) => scan.whole = false,
                        Provenance::Own => own.push(record),
                        Provenance::Doubtful => (scan.whole, scan.has_doubtful) = (false, true),
                        Provenance::Foreign => {}
                        Provenance::NeedsAccount => {
                            scan.account = Account::Asked;
                            return Ok(());
                        }
                    }
                }
                own
            }
            Value::Bool(holds) => {
                scan.is_state_check = true;
                holds.then_some(Value::Bool(true)).into_iter().collect()
            }
            _ => return Err("`matches` gave neither a list nor a bool".to_owned()),
        };
        let digests: Vec<_> = matches.iter().map(digest::of_json).collect();
        let was_there = loaded.write.baseline.as_ref().and_then(|baseline| baseline.records.get(index));
        let was_there: BTreeSet<_> = was_there.into_iter().flatten().gather();
        let is_new = |digest: &String| !was_there.contains(digest);
        first =
            first.or(matches.into_iter().zip(&digests).find(|(_, digest)| is_new(digest)).map(|(record, _)| record));
        found.push(digests);
    }
    for (records, digests) in scan.records.iter_mut().zip(found) {
        // A record that shifts to the next page is seen twice, and is still one record.
        let seen: BTreeSet<_> = records.iter().gather();
        let unseen: Vec<_> = digests.into_iter().filter(|digest| !seen.contains(digest)).collect();
        records.extend(unseen);
    }
    if let (None, Some(record)) = (&scan.first_match, first) {
        let returned =
            read_back.returns.as_ref().and_then(|returns| returns.value(&vars.clone().json("match", &record)).ok());
        scan.returns = returned.as_ref().map(Value::to_string);
        scan.first_match = Some(record.to_string());
    }
    Ok(())
}

/// The record was there before the send, and has only since come to look like the write.
fn was_edited(loaded: &LoadedWrite, record: &Value) -> bool {
    loaded.write.baseline.as_ref().filter(|baseline| !baseline.ids.is_empty()).is_some_and(|baseline| {
        let matched_then = baseline.records.iter().flatten().any(|it| *it == digest::of_json(record));
        !matched_then && sighting::id_of(record).is_some_and(|id| baseline.ids.contains(&id))
    })
}

fn turn_page(scan: &mut Scan, mut read: Value, overrides: serde_json::Map<String, Value>) -> PageEnd {
    let is_number = |value: &Value| value.is_number() || value.as_str().is_some_and(|text| text.parse::<u32>().is_ok());
    scan.by_offset |= overrides.values().any(is_number);
    let before = read.clone();
    if let Some(members) = read.as_object_mut() {
        members.extend(overrides);
    }
    scan.args = read.to_string();
    if read == before || scan.pages >= MAX_PAGES { PageEnd::Incomplete } else { PageEnd::More }
}

/// Ends a pass over all the pages. If pages are picked by number, a deletion during the pass can move a record onto a
/// page that has been read already. So such a list counts as complete only once two passes in a row are equal.
fn end_pass(scan: &mut Scan) -> PageEnd {
    if !scan.whole {
        return PageEnd::Incomplete;
    }
    if !scan.by_offset || scan.earlier_contents.as_ref() == Some(&scan.contents) {
        return PageEnd::Complete;
    }
    scan.passes += 1;
    if scan.passes >= MAX_PASSES {
        return PageEnd::Incomplete;
    }
    scan.earlier_contents = Some(std::mem::take(&mut scan.contents));
    (scan.pages, scan.args) = (0, scan.first_args.clone());
    // A record that changed between passes must not count as two.
    scan.records.iter_mut().for_each(Vec::clear);
    PageEnd::More
}

fn says_more(page: &Value, depth: u32) -> bool {
    let is_set = |value: &Value| value == true || value.as_str().is_some_and(|cursor| !cursor.is_empty());
    let says = |(name, value): (&String, &Value)| {
        (MORE_TO_COME.contains(&name.as_str()) && is_set(value)) || (depth > 0 && says_more(value, depth - 1))
    };
    page.as_object().is_some_and(|members| members.iter().any(says))
}
