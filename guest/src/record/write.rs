//! A write and its attempts, as the ledger keeps them. Its state is derived from what each attempt is known to have
//! done.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::digest;
use crate::base::ids::{ContractDigest, WriteId};
use crate::base::spelling::{is_default, spell};
use crate::base::wit::Effect;
use crate::record::attempt::{Attempt, AttemptStatus, Evidence, Proof};
use crate::record::contract::Contract;
use crate::record::key::WriteKey;
use crate::record::lesson::Learnable;
use crate::record::schedule::Schedule;

const MAX_STORY: usize = 64;

const MAX_CALLERS: usize = 256;

/// A fenced write has this in place of its arguments' digest. No request equals it, and every release keeps it.
const FENCED: &str = "fenced";

/// An erased write has this as its `shown_target`. No target is spelled so, and every release keeps it.
pub const ERASED: &str = "[erased]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// It waits for a person's approval, or has that and has not been sent yet.
    Waiting,
    Rejected,
    InFlight,
    Suspended,
    Unknown,
    /// Some items of a batch applied, and the rest did not.
    Partial,
    Applied,
    NotApplied,
    Failed,
    Undone,
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        spell(self, out)
    }
}

impl State {
    pub const ALL: [State; 10] = {
        use State::*;
        [Waiting, Rejected, InFlight, Suspended, Unknown, Partial, Applied, NotApplied, Failed, Undone]
    };

    pub fn may_have_happened(self) -> bool {
        matches!(self, State::InFlight | State::Unknown | State::Partial | State::Applied | State::Undone)
    }

    /// It may have happened, and no undo has taken it back.
    pub fn may_stand(self) -> bool {
        self.may_have_happened() && self != State::Undone
    }

    pub fn is_settled(self) -> bool {
        matches!(self, State::Rejected | State::Applied | State::NotApplied | State::Failed | State::Undone)
    }

    pub fn effect(self) -> Effect {
        match self {
            State::Applied | State::Undone => Effect::Applied,
            State::Waiting | State::Rejected | State::NotApplied => Effect::NotApplied,
            State::InFlight | State::Suspended | State::Unknown | State::Partial | State::Failed => Effect::Unknown,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Write {
    pub id: WriteId,
    pub scope: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tenant: String,
    /// A digest that equal calls share across tenants or conversations. `IdentifiedCall::kin` makes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kin: Option<String>,
    pub server: String,
    pub tool: String,
    pub call_id: String,
    #[serde(rename = "contract")]
    pub contract_digest: ContractDigest,
    pub identity: String,
    /// The identity of each element of a batch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub items: Vec<String>,
    pub target: String,
    /// The target as JSON for people, short and redacted.
    pub shown_target: String,
    /// The digest of every argument but the key.
    #[serde(rename = "args")]
    pub args_digest: String,
    pub key: WriteKey,
    /// The marker went into the arguments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub marked: bool,
    /// It carries this earlier write's marker instead. `marked` is then false, so that a guard which does not know
    /// this member never looks for the wrong marker and takes its absence for proof.
    #[serde(default, skip_serializing_if = "is_default")]
    pub marker_of: Option<WriteId>,
    /// It came through a host that cannot run tools.
    #[serde(default, skip_serializing_if = "is_default")]
    pub watched: bool,
    /// A gate made it. Its `call_id` is then the caller's key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gated: bool,
    pub created_at: u64,
    /// When a caller or an answer last touched it.
    pub contact_at: u64,
    /// This release never reads it. Release 0.1.0 holds look-alikes until `repeat_window` after this instant, so it is
    /// set ahead to make that release hold them for as long as this one does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held_at: Option<u64>,
    /// Earlier writes of the same identity that this one is known not to be.
    #[serde(default, skip_serializing_if = "is_default")]
    pub distinct_from: Vec<WriteId>,
    pub attempts: Vec<Attempt>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied: Option<Evidence>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied_items: BTreeSet<usize>,
    /// Those who met it and have not been given its outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub callers: Vec<Caller>,
    /// How many attempts there were when a notice last told of it. A release that names no attempt is taken to be about
    /// those, so it cannot clear an attempt that was made afterwards.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts_shown: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Option<Approval>,
    /// A question for the harness's user, who must agree before the write is sent. It is put with every send until one
    /// attempt has run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub question: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub baseline: Option<Baseline>,
    /// How many records the latest read-back matched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed: Option<usize>,
    /// How many attempts there were when the agent made a read that no further read could improve on. It is not asked
    /// to read again until there is another attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts_read: usize,
    /// How many of the agent's reads in a row got no answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_reads: u32,
    #[serde(rename = "residue", default, skip_serializing_if = "is_default")]
    pub anomalies: Anomalies,
    /// It succeeded with no key, so a redelivery could have doubled it, and its contract asks for a read after a
    /// success. This stays set until a read is late enough to show such a copy, or a person has resolved the write.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unverified: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub undoes: Option<WriteId>,
    /// The write that undoes it, once that has begun.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undo: Option<WriteId>,
    /// The same write, once it has applied.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undone_by: Option<WriteId>,
    /// The owed write that this one is a reworded retry of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: Option<WriteId>,
    /// The reworded retry that has taken this write's place, so that this one is not owed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaced_by: Option<WriteId>,
    /// A person has said that it need not be made any more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub learnable: Option<Learnable>,
    /// The generation of the latest key under which `ledger::tokens` has it. An ordinary write is never filed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub filed: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedule: Schedule,
    /// The positions of the first attempts of the keys under which the service has said that it landed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub heard_keys: Vec<usize>,
    /// Digests of the ids of the records that the service has said it made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub heard_records: Vec<String>,
    /// Since when it has had an anomaly that no person has seen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub anomaly_at: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub story: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub ticket: String,
    pub call_id: String,
    pub since: u64,
    #[serde(rename = "standing", default, skip_serializing_if = "is_default")]
    pub status: CallerStatus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CallerStatus {
    /// It is still waiting for a reply, or its host has died, which looks the same.
    #[default]
    Waiting,
    /// It was given a task handle or a request for input, and has no reason to try other words.
    Following,
    /// It cancelled, or was told "unknown".
    Gone,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub rules: Vec<String>,
    pub lasts_ms: u64,
    pub answer: Option<Consent>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Consent {
    pub approved: bool,
    pub by: String,
    pub at: u64,
}

/// What the read-back matched before the first send.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub asked_at: u64,
    /// For the write, or for each of its items: the digests of the records.
    pub records: Vec<Vec<String>>,
    /// The first of them as JSON, which expressions see as `before`.
    pub first: Option<String>,
    /// Under a learned read-back, a digest of the id of every record that was there, matched or not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ids: Vec<String>,
}

/// What is wrong at the service although the write is settled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Anomalies {
    pub duplicates: usize,
    /// The tool reported success, and a later complete read did not show the write.
    pub contradicted: bool,
    /// A person has seen this, so writes that depend on it may go.
    pub acknowledged: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at: u64,
    pub what: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Option<String>,
}

impl Caller {
    pub fn has_left(&self) -> bool {
        self.status != CallerStatus::Waiting
    }
}

impl Write {
    pub fn state(&self) -> State {
        let answer = self.approval.as_ref().map(|approval| approval.answer.as_ref().map(|answer| answer.approved));
        let last_status = self.attempts.last().filter(|last| last.cleared.is_none()).map(|last| last.status);
        match (answer, last_status) {
            _ if self.undone_by.is_some() => State::Undone,
            _ if self.applied.is_some() => State::Applied,
            (_, Some(AttemptStatus::Out | AttemptStatus::Pending)) => State::InFlight,
            _ if self.is_in_doubt() => State::Unknown,
            _ if !self.applied_items.is_empty() => State::Partial,
            (Some(Some(false)), _) => State::Rejected,
            (Some(None), _) => State::Waiting,
            (Some(Some(true)), _) if self.attempts.is_empty() => State::Waiting,
            (_, Some(AttemptStatus::Suspended)) => State::Suspended,
            (_, Some(AttemptStatus::Failed)) => State::Failed,
            _ => State::NotApplied,
        }
    }

    /// The state for people and agents: a write in flight that nobody is waiting for any more is unknown.
    pub fn shown_state(&self, contract: &Contract, now: u64) -> State {
        match self.state() {
            State::InFlight if self.abandoned_from(contract).is_some_and(|from| from <= now) => State::Unknown,
            State::InFlight if self.gated && self.has_timed_out(contract, now) => State::Unknown,
            State::Applied if self.is_partly_applied() => State::Partial,
            state => state,
        }
    }

    fn has_timed_out(&self, contract: &Contract, now: u64) -> bool {
        self.attempts.last().zip(contract.timeout_ms).is_some_and(|(last, ms)| now > last.sent_at.saturating_add(ms))
    }

    /// Makes a gate refuse its key from now on. Nothing may have been done under that key.
    pub fn fence(&mut self, now: u64) {
        self.clear_doubt(&Evidence::new(Proof::ReadBack, now));
        (self.args_digest, self.approval, self.contact_at) = (FENCED.to_owned(), None, now);
        self.add_event(now, "a lookup fenced its key", None);
    }

    pub fn is_fenced(&self) -> bool {
        self.args_digest == FENCED
    }

    pub fn is_erased(&self) -> bool {
        self.shown_target == ERASED
    }

    /// The attempts made since its key was last replaced.
    pub fn under_key(&self) -> &[Attempt] {
        self.attempts.get(self.key.first_attempt..).unwrap_or_default()
    }

    pub fn doubtful(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| attempt.is_doubtful())
    }

    pub fn is_in_doubt(&self) -> bool {
        self.applied.is_none() && self.doubtful().next().is_some()
    }

    pub fn was_discarded(&self) -> bool {
        self.attempts.iter().any(|attempt| attempt.was_discarded)
    }

    pub fn was_cleared(&self) -> bool {
        self.attempts.iter().any(|attempt| attempt.cleared.is_some())
    }

    /// The end of `repeat_window`, counted from when it was last touched.
    pub fn recent_until(&self, contract: &Contract) -> u64 {
        self.contact_at.saturating_add(contract.repeat_window_ms)
    }

    pub fn is_recent(&self, contract: &Contract, now: u64) -> bool {
        now < self.recent_until(contract)
    }

    /// The instant from which somebody may be retrying it in other words. That is 0, meaning at once, if a caller has
    /// gone or nobody waits for an unknown outcome. Otherwise it is when a caller will have waited past `max_wait`.
    pub fn abandoned_from(&self, contract: &Contract) -> Option<u64> {
        let gives_up = |caller: &Caller| match caller.status {
            CallerStatus::Waiting => Some(caller.since.saturating_add(contract.max_wait_ms)),
            CallerStatus::Following => None,
            CallerStatus::Gone => Some(0),
        };
        let has_waiter = self.callers.iter().any(|caller| caller.status == CallerStatus::Waiting);
        let nobody_knows = (self.state() == State::Unknown && !has_waiter).then_some(0);
        self.callers.iter().filter_map(gives_up).chain(nobody_knows).min()
    }

    /// Adds a caller that must be told the outcome. A replay takes the place of its own earlier arrival. Any other call
    /// takes the place of one caller that left, since it is most likely that caller's retry. Callers that wait side by
    /// side all stay, because each must be told.
    pub fn add_caller(&mut self, mut caller: Caller) {
        self.contact_at = self.contact_at.max(caller.since);
        let itself = self.callers.iter().position(|earlier| earlier.call_id == caller.call_id);
        let overflow = (self.callers.len() >= MAX_CALLERS).then_some(0);
        if let Some(earlier) = itself.or_else(|| self.callers.iter().position(Caller::has_left)).or(overflow) {
            let earlier = self.callers.remove(earlier);
            caller.since = match earlier.status {
                CallerStatus::Waiting => earlier.since,
                CallerStatus::Following => caller.since,
                CallerStatus::Gone => 0,
            };
        }
        self.callers.push(caller);
    }

    /// The instant after which no doubtful attempt can commit, if the contract and the host can bound that.
    pub fn lands_by(&self, contract: &Contract) -> Option<u64> {
        let left_by = self.doubtful().try_fold(0, |latest: u64, attempt| Some(latest.max(attempt.left_by?)))?;
        Some(left_by.saturating_add(contract.in_flight_ms?).saturating_add(contract.clock_skew_ms))
    }

    /// Whether the contract's `in_flight` says that an attempt may yet commit.
    pub fn may_still_land(&self, contract: &Contract, now: u64) -> bool {
        contract.in_flight_ms.is_some() && self.doubtful().next().is_some() && now <= self.reach_ends(contract)
    }

    /// The last instant at which that is so.
    pub fn reach_ends(&self, contract: &Contract) -> u64 {
        let left = self.doubtful().map(|attempt| attempt.left_by.unwrap_or(attempt.sent_at)).max().unwrap_or(0);
        left.saturating_add(contract.in_flight_ms.unwrap_or(0)).saturating_add(contract.clock_skew_ms)
    }

    /// Whether it could yet be sent, so that an answer to its request for approval matters.
    pub fn can_be_approved(&self) -> bool {
        let can_be_sent = !self.state().is_settled() || self.state() == State::Rejected || self.was_cleared();
        can_be_sent && self.applied.is_none() && !self.is_erased()
    }

    /// Records that no attempt in doubt, or stopped for input, has happened.
    pub fn clear_doubt(&mut self, evidence: &Evidence) {
        for attempt in self
            .attempts
            .iter_mut()
            .filter(|attempt| attempt.is_doubtful() || attempt.status == AttemptStatus::Suspended)
        {
            attempt.cleared = Some(evidence.clone());
        }
    }

    /// The items of a batch that are not known to have applied; nothing while that is all of them.
    pub fn missing_items(&self) -> Option<Vec<usize>> {
        let missing = (0..self.items.len()).filter(|item| !self.applied_items.contains(item));
        (!self.applied_items.is_empty()).then(|| missing.collect())
    }

    /// What its state rests on, once that is known.
    pub fn evidence(&self) -> Option<Evidence> {
        if self.applied.is_some() || !matches!(self.state(), State::NotApplied | State::Partial) {
            return self.applied.clone();
        }
        let cleared = self.attempts.iter().rev().find_map(|attempt| attempt.cleared.clone());
        let refused = self.attempts.iter().rev().find(|attempt| attempt.status == AttemptStatus::NotApplied);
        let answered = refused.map(|attempt| Evidence::new(Proof::Answer, attempt.ended_at.unwrap_or(attempt.sent_at)));
        cleared.or(answered).or(Some(Evidence::new(Proof::NeverSent, self.created_at)))
    }

    pub fn was_released_by_agent(&self) -> bool {
        self.clearances().chain(&self.applied).any(|evidence| evidence.kind == Proof::Agent && !evidence.presumed)
    }

    /// An attempt was taken for lost without proof, and nothing has borne that out yet.
    pub fn is_presumed(&self) -> bool {
        self.clearances().any(|evidence| evidence.presumed)
    }

    fn clearances(&self) -> impl Iterator<Item = &Evidence> {
        self.attempts.iter().filter_map(|attempt| attempt.cleared.as_ref())
    }

    /// Gives better evidence to the cleared attempts whose own `is_weaker`, as when a person signs off a presumption.
    pub fn replace_clearances(&mut self, is_weaker: impl Fn(&Evidence) -> bool, evidence: &Evidence) {
        for cleared in self.attempts.iter_mut().filter_map(|attempt| attempt.cleared.as_mut()) {
            if is_weaker(cleared) {
                *cleared = evidence.clone();
            }
        }
    }

    /// It was in doubt, did not happen, and has not been made since. A write that the tool simply refused is not
    /// owed, because its caller saw the refusal. Nor is a gate's, since its caller may make it under another key.
    pub fn is_owed(&self) -> bool {
        let was_refused_late = self.attempts_shown.is_some() && self.callers.iter().any(Caller::has_left);
        let was_in_doubt = self.was_cleared() || was_refused_late || self.replaces.is_some();
        matches!(self.state(), State::NotApplied | State::Failed)
            && was_in_doubt
            && !self.dropped
            && !self.gated
            && self.replaced_by.is_none()
    }

    /// The attempt that the tool itself answered with a success.
    pub fn success(&self) -> Option<&Attempt> {
        self.attempts.iter().find(|attempt| attempt.status == AttemptStatus::Applied && attempt.cleared.is_none())
    }

    pub fn is_partly_applied(&self) -> bool {
        self.applied.as_ref().is_some_and(|evidence| evidence.partly)
    }

    pub fn is_marked(&self) -> bool {
        self.marked || self.marker_of.is_some()
    }

    /// Why the attempt at `index` was allowed, as the log and `show` name it.
    pub fn license_name(&self, index: usize) -> Option<String> {
        let earlier = index.checked_sub(1).and_then(|earlier| self.attempts.get(earlier)?.cleared.as_ref());
        let license = self.attempts.get(index)?.license;
        Some(if earlier.is_some_and(|it| it.presumed) { "presumed".to_owned() } else { license.to_string() })
    }

    /// An attempt that was taken for lost has reported success, and the resend that followed may have landed too.
    pub fn may_be_doubled(&self) -> bool {
        let was_wrongly_cleared =
            |attempt: &&Attempt| attempt.cleared.is_some() && attempt.status == AttemptStatus::Applied;
        let has_rival = |landed: &Attempt| self.doubtful().any(|other| other.key.is_none() || other.key != landed.key);
        self.applied.is_some()
            && !self.anomalies.acknowledged
            && self.attempts.iter().filter(was_wrongly_cleared).any(has_rival)
    }

    pub fn is_unverified(&self) -> bool {
        self.unverified && self.state() == State::Applied
    }

    pub fn has_anomalies(&self) -> bool {
        self.anomalies.duplicates > 0 || self.anomalies.contradicted || self.may_be_doubled()
    }

    pub fn has_unseen_anomalies(&self) -> bool {
        self.has_anomalies() && !self.anomalies.acknowledged
    }

    pub fn record_duplicates(&mut self, duplicates: usize) {
        if duplicates > self.anomalies.duplicates {
            self.anomalies = Anomalies { duplicates, acknowledged: false, ..self.anomalies };
        }
    }

    /// The token by which a read-back knows this write, or one item of it. It has only letters and digits, which
    /// survive a service's sanitising.
    pub fn marker(&self, item: Option<usize>) -> String {
        let item = item.map(|item| item.to_string()).unwrap_or_default();
        format!("og{}", digest::short(&["marker", self.marker_of.as_ref().unwrap_or(&self.id), &item], 12))
    }

    pub fn add_event(&mut self, at: u64, what: impl Into<String>, by: Option<&str>) {
        if self.story.len() >= MAX_STORY {
            // How it began and where it stands matter most; the audit log has the middle.
            self.story.remove(MAX_STORY / 2);
        }
        self.story.push(Event { at, what: what.into(), by: by.map(str::to_owned) });
    }

    /// Adds what a read showed. The background reads many times, so it adds only what is new since the last attempt.
    pub fn add_reading(&mut self, at: u64, what: String, is_background: bool) {
        let since = self.attempts.last().map_or(0, |last| last.sent_at);
        if !is_background || !self.story.iter().any(|event| event.at > since && event.what == what) {
            self.add_event(at, what, None);
        }
    }

    /// The name of the rows that hold its arguments and its result. It starts with the time, so that new rows sort
    /// together and touch few pages of the database's index.
    pub fn content_name(&self) -> String {
        digest::hex(self.created_at.to_be_bytes().get(2..).unwrap_or_default()) + &self.id
    }

    /// The name of its row among the open writes, which are searched by scope and then by target.
    pub fn open_name(&self) -> String {
        [digest::scope_prefix_of(&self.id), "/", &self.target, "/", &self.id].concat()
    }

    /// Clears the attempts that a release says did not happen although they were answered: a success, or an error that
    /// proved nothing.
    pub fn overrule_success(&mut self, evidence: &Evidence) {
        let was_applied = self.applied.take().is_some();
        self.anomalies.contradicted = false;
        for attempt in self.attempts.iter_mut().filter(|attempt| {
            (was_applied && attempt.status == AttemptStatus::Applied) || attempt.status == AttemptStatus::Failed
        }) {
            attempt.cleared = Some(evidence.clone());
        }
    }
}
