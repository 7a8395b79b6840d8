//! Notices for a call that is not sent because of an earlier write.

use serde_json::Value;

use super::{action, at_most, doubt, fact, how_to_confirm, named, notice, positions, read, standing};
use crate::ledger::tx::Tx;
use crate::record::hold::HoldReason;
use crate::record::loaded::LoadedWrite;
use crate::record::write::{State, Write};

pub struct Held<'a> {
    pub reason: HoldReason,
    pub earlier: &'a LoadedWrite,
    pub older: &'a [LoadedWrite],
    /// The positions of the call's items that the earlier write has too.
    pub shared_items: &'a [usize],
    /// Given if a confirmation can let the call go.
    pub hold: Option<&'a str>,
}

impl Held<'_> {
    /// `read` is one that the agent should make first. `prompts` says that the harness can ask its user.
    pub fn notice(&self, tx: &Tx, read: Option<&Value>, prompts: bool) -> String {
        let write = &self.earlier.write;
        let overlaps = self.reason != HoldReason::LookAlike && !self.shared_items.is_empty();
        let relation = match self.reason {
            _ if overlaps => format!("its items at positions {} are in", positions(self.shared_items.iter().copied())),
            HoldReason::LookAlike => "it looks like".to_owned(),
            _ => "it repeats".to_owned(),
        };
        let why = format!("This call was not sent: {relation} {}.", self.writes(tx));
        let others = if overlaps { "Send any other items in a call of their own." } else { "" };
        let if_another = self.hold.map(|hold| format!("If it is another action, {}", how_to_confirm(tx, hold)));
        let by_key = self.reason == HoldReason::Repeat && write.key.from_caller;
        let by_key = if by_key { " A new key does not show that, since retries bring new keys too." } else { "" };
        let if_another = if_another.map(|if_another| if_another + by_key).unwrap_or_default();
        let (outlook, person) = match write.is_in_doubt() {
            true => (doubt::outlook(tx, self.earlier), doubt::for_a_person(tx, self.earlier)),
            false => Default::default(),
        };
        let same = read.map_or_else(|| self.if_the_same(tx, prompts), read::to_make);
        if read.is_some() || self.hold.is_none() {
            return notice(&same, [&why, &outlook, others, &if_another, &person]);
        }
        let next = format!("decide whether this call is the same action as write {}.", write.id);
        notice(&next, [&why, &outlook, others, &if_another, &format!("If it is the same, {same}"), &person])
    }

    /// One confirmation covers all the writes that the call looks like, so the agent must hear of each.
    fn writes(&self, tx: &Tx) -> String {
        let older = self.older.iter().filter(|_| self.reason == HoldReason::LookAlike).rev();
        let describe =
            |LoadedWrite { write, .. }: &LoadedWrite| format!("write {}, which {}", named(tx, write), standing(write));
        at_most(std::iter::once(self.earlier).chain(older).map(describe).collect()).join("; and ")
    }

    fn if_the_same(&self, tx: &Tx, prompts: bool) -> String {
        let write = &self.earlier.write;
        let check = action(tx, "check", &write.id);
        match write.state() {
            _ if write.is_in_doubt() => doubt::next_step(tx, self.earlier, prompts),
            _ if write.is_partly_applied() => {
                "look which part of it is missing, and send only that. A call with just that part is another action."
                    .to_owned()
            }
            State::Partial => {
                let finish = check.unwrap_or_else(|| "make the earlier call again".to_owned());
                format!("{finish}. That sends only the items that are missing.")
            }
            _ => {
                let result = check.map(|check| format!(" To see its result, {check}, which sends nothing."));
                format!("go on with your work, and do not send it again.{}", result.unwrap_or_default())
            }
        }
    }
}

pub fn for_kin() -> String {
    notice(
        "ask a person, who can find the write with `onceguard list --open`.",
        [
            "This call was not sent: an equal one was made under other credentials that may be yours.",
            "It may have happened or may yet happen. Do not reword it, make it another way or report it as done.",
        ],
    )
}

pub fn key_conflict(tx: &Tx, other: &Write) -> String {
    notice(
        &format!("decide whether this call is the same action as write {}.", other.id),
        [
            "This call was not sent: its key is that write's, and its arguments are not.",
            &fact(tx, other),
            "If it is the same action, use the first call's arguments. If it is another, give it a new key, and it is sent.",
        ],
    )
}
