//! A read-back that is under way, kept between the hooks of its pages.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::ids::WriteId;
use crate::base::spelling::is_default;
use crate::record::attempt::Evidence;
use crate::record::ticket::CallOrigin;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReadPurpose {
    /// To note what is there before the first send.
    Before,
    /// To settle a write in doubt.
    Recover,
    /// To check a success, and to find any duplicate.
    Verify,
}

/// What a scan knows of the account that the write was made as.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Account {
    #[default]
    Unread,
    /// The scan's next request is to the contract's `account_tool`. After that it asks for its page again.
    Asked,
    /// The JSON that the tool gave, or null if the server would not say.
    Read(Value),
}

impl Account {
    pub fn answer(&self) -> &Value {
        if let Self::Read(answer) = self { answer } else { &Value::Null }
    }
}

/// One read-back, from its first page to its last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scan {
    pub purpose: ReadPurpose,
    /// When its first page was asked for, and how many attempts the write had then.
    pub asked_at: u64,
    pub attempts: usize,
    /// The arguments of the page to read next.
    pub args: String,
    pub first_args: String,
    pub pages: u32,
    /// For the write, or for each of its items: the digests of the records that matched.
    pub records: Vec<Vec<String>>,
    /// `matches` gave a bool, such as "the issue is closed". That shows a state, and cannot count duplicates.
    pub is_state_check: bool,
    /// The first matching record that was not there before the send, as JSON.
    pub first_match: Option<String>,
    /// What the contract's `returns` made of that record, to stand in for the lost result.
    pub returns: Option<String>,
    /// The host reported no page so far as `lossy`, and no record is `Provenance::Doubtful`.
    pub whole: bool,
    /// Pages are picked by number, so a record can slip between two of them.
    pub by_offset: bool,
    /// A digest of this pass's pages. Pages that are picked by number are read again, until it equals
    /// `earlier_contents`, the digest of the pass before.
    pub contents: String,
    pub earlier_contents: Option<String>,
    pub passes: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub account: Account,
    /// A record has the write's content, but another author or too late a time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_doubtful: bool,
    /// The `sweep` command began it, so no caller waits for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_background: bool,
    /// For a learned read-back, which has one page: see `Baseline::ids`.
    #[serde(skip)]
    pub ids: Vec<String>,
    /// It has ended, and would have shown the write had that landed.
    #[serde(skip)]
    pub shows_absence: bool,
}

impl Scan {
    pub fn restarted(self) -> Scan {
        let unread = Scan::unread(self.purpose, self.asked_at, self.attempts, self.first_args, self.records.len());
        Scan { is_background: self.is_background, ..unread }
    }

    /// Drops what was taken from the write's arguments or from its record.
    pub fn erase(&mut self) {
        (self.args, self.first_args) = ("{}".to_owned(), "{}".to_owned());
        (self.first_match, self.returns) = (None, None);
    }

    /// `units` is the number of a batch's items, or 1 for any other write.
    pub fn unread(purpose: ReadPurpose, asked_at: u64, attempts: usize, args: String, units: usize) -> Scan {
        Scan {
            purpose,
            asked_at,
            attempts,
            first_args: args.clone(),
            args,
            pages: 0,
            records: vec![Vec::new(); units],
            is_state_check: false,
            first_match: None,
            returns: None,
            whole: true,
            by_offset: false,
            contents: String::new(),
            earlier_contents: None,
            passes: 0,
            account: Account::Unread,
            has_doubtful: false,
            is_background: false,
            ids: Vec::new(),
            shows_absence: false,
        }
    }

    pub fn has_begun(&self) -> bool {
        self.pages > 0 || self.passes > 0
    }

    /// Long after a write, its record may have been deleted or its state changed again, for good reasons.
    pub fn is_long_after(&self, applied: &Evidence, repeat_window_ms: u64) -> bool {
        self.asked_at > applied.at.saturating_add(repeat_window_ms)
    }
}

/// A write that waits for one particular read.
#[derive(Serialize, Deserialize)]
pub struct Awaiting {
    pub write: WriteId,
    pub origin: CallOrigin,
    pub scan: Scan,
}
