//! What has been told to one receiver, and what is yet to be. It is kept in the ledger, so it outlives a console and
//! is shared by all of them. No guard reads a key that starts with `console/`.

use std::collections::BTreeMap;

use onceguard::{Ledger, LedgerError, LedgerErrorKind, Transaction};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Starts each value, as in the guard's own rows.
const VERSION: &str = "1:";
/// How many writes a message names. It counts the rest.
const MOST_NAMED: usize = 20;
const MARKS_A_PAGE: u32 = 200;

#[derive(Default, PartialEq, Clone, Serialize, Deserialize)]
pub struct Outbox {
    /// News that is being gathered for the next message.
    pub draft: Option<Draft>,
    /// The one message that is on its way. The next is not made until it has arrived.
    pub message: Option<Message>,
    pub last_made_at: u64,
}

#[derive(Default, PartialEq, Clone, Serialize, Deserialize)]
pub struct Draft {
    pub opened_at: u64,
    pub added_at: u64,
    /// By concern.
    pub counts: BTreeMap<String, u64>,
    pub named: Vec<News>,
}

/// One write that needs a person. It holds nothing of the write's arguments.
#[derive(PartialEq, Clone, Serialize, Deserialize)]
pub struct News {
    pub id: String,
    pub concern: String,
    pub since: u64,
    pub server: String,
    pub tool: String,
}

#[derive(PartialEq, Clone, Serialize, Deserialize)]
pub struct Message {
    pub id: String,
    pub body: String,
    pub tries: u32,
    /// No console posts it before then.
    pub held_until: u64,
}

/// A mark says that one occasion has been put into a draft.
#[derive(Serialize, Deserialize)]
struct Mark {
    at: u64,
}

pub struct Store {
    outbox_key: String,
    mark_prefix: String,
}

impl Store {
    pub fn new(receiver: &str) -> Self {
        Self { outbox_key: format!("console/{receiver}/outbox"), mark_prefix: format!("console/{receiver}/told/") }
    }

    /// Changes the outbox in one transaction. A change is flushed, or a power cut could give a message a second id.
    pub fn change<T>(
        &self,
        ledger: &dyn Ledger,
        edit: impl FnOnce(&mut Outbox, &mut dyn Transaction) -> Result<T, LedgerError>,
    ) -> Result<T, LedgerError> {
        let mut transaction = ledger.begin()?;
        let stored = transaction.get(&self.outbox_key)?;
        let before: Outbox = stored.as_deref().map(decode).transpose()?.unwrap_or_default();
        let mut outbox = before.clone();
        let result = edit(&mut outbox, &mut *transaction)?;
        if outbox != before {
            transaction.put(&self.outbox_key, Some(&encode(&outbox)))?;
            transaction.commit(true)?;
        }
        Ok(result)
    }

    /// Adds the news of each occasion that no console has added before.
    pub fn add(&self, ledger: &dyn Ledger, occasions: &[(String, News)], now: u64) -> Result<(), LedgerError> {
        self.change(ledger, |outbox, transaction| {
            for (occasion, news) in occasions {
                let key = format!("{}{occasion}", self.mark_prefix);
                if transaction.get(&key)?.is_none() {
                    transaction.put(&key, Some(&encode(&Mark { at: now })))?;
                    let draft = outbox.draft.get_or_insert_with(|| Draft { opened_at: now, ..Draft::default() });
                    draft.added_at = now;
                    *draft.counts.entry(news.concern.clone()).or_default() += 1;
                    draft.named.extend((draft.named.len() < MOST_NAMED).then(|| news.clone()));
                }
            }
            Ok(())
        })
    }

    /// Deletes, from one page of marks, those whose occasion and time make them `is_spent`. Gives the next `after`.
    pub fn tidy(
        &self,
        ledger: &dyn Ledger,
        after: Option<&str>,
        is_spent: impl Fn(&str, u64) -> bool,
    ) -> Result<Option<String>, LedgerError> {
        let mut transaction = ledger.begin()?;
        let mut marks = transaction.scan(&self.mark_prefix, after, MARKS_A_PAGE)?;
        for (key, value) in &marks {
            if is_spent(key.trim_start_matches(&self.mark_prefix), decode::<Mark>(value)?.at) {
                transaction.put(key, None)?;
            }
        }
        transaction.commit(false)?;
        Ok(marks.pop().map(|(key, _)| key))
    }
}

fn encode(value: &impl Serialize) -> String {
    format!("{VERSION}{}", serde_json::to_string(value).unwrap_or_default())
}

fn decode<T: DeserializeOwned>(stored: &str) -> Result<T, LedgerError> {
    stored.strip_prefix(VERSION).and_then(|json| serde_json::from_str(json).ok()).ok_or_else(|| {
        let message = "what the ledger holds of notifications is from a newer onceguard, or is damaged";
        LedgerError::new(LedgerErrorKind::Refused, message)
    })
}
