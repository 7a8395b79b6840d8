//! Every word that a model or an approver reads.
//!
//! A notice says what is known, what is not, and what to do. It never promises that the guard will verify or that a
//! retry is safe, since models then retry more freely; and no text from a tool is put into one.

use serde_json::Value;

use crate::base::json;
use crate::call::state::CallState;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::policy::Rule;
use crate::record::attempt::{AttemptStatus, License, Proof};
use crate::record::contract::Release;
use crate::record::hold::HoldReason;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, ResultSource};
use crate::record::ticket::Role;
use crate::record::write::{State, Write};

pub const FALLBACK: &str = "onceguard: the guard could not complete this call, and sends nothing more for it. If this \
    call, or an earlier one like it, was already sent, it may have taken effect. Do not make the write another way, \
    and do not report it as done. Tell a person that the guard or its ledger needs attention.";

pub const REJECTED: &str = "a person rejected it";

const LATE_LANDING: &str =
    "It may have happened or may yet happen, and an empty read does not rule out a late landing.";

const MAX_NAMED: usize = 10;

/// Words that depend on how the host is set up.
pub struct NoticeContext<'a> {
    agent_tool: Option<&'a str>,
    ledger: Option<&'a str>,
    now: u64,
}

fn paragraph<const N: usize>(sentences: [&str; N]) -> String {
    let said: Vec<_> = sentences.into_iter().filter(|sentence| !sentence.is_empty()).collect();
    format!("onceguard: {}", said.join(" "))
}

/// A name in backticks. Servers and users choose names, so only what names are made of gets through.
pub fn quoted(name: &str) -> String {
    let plain = |c: char| if c.is_alphanumeric() || "_-.:/@".contains(c) { c } else { '_' };
    format!("`{}`", name.chars().take(80).map(plain).collect::<String>())
}

fn named(write: &Write) -> String {
    format!("write {} ({})", write.id, quoted(&write.tool))
}

fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@+,".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

pub fn of_kin() -> String {
    paragraph([
        "this call was not sent: an equal one was made under other credentials that may be yours.",
        LATE_LANDING,
        "Do not reword it, make it another way or report it as done. Ask a person, who can find it with `onceguard list --open`.",
    ])
}

pub fn pruned(write: &str, state: Option<State>) -> String {
    let ending = match state {
        Some(State::Applied) => "It was applied, and its result is no longer kept.",
        Some(State::Undone) => "It was applied and then undone.",
        _ => "Whether it, or a later call like it, took effect is no longer known.",
    };
    paragraph([
        &format!("this call was not sent: it was made before, as write {write}, whose record has been pruned."),
        ending,
        "If you mean to make a new write, look at the service or ask a person first, and then make a new call.",
    ])
}

pub fn duration(ms: u64) -> String {
    match ms.div_ceil(1000) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds.div_ceil(60)),
        seconds => format!("{} h", seconds.div_ceil(3600)),
    }
}

fn evidence(write: &Write) -> &'static str {
    match write.evidence().map(|evidence| evidence.kind) {
        Some(Proof::Answer) => "the tool's answer",
        Some(Proof::NeverSent) => "it never left",
        Some(Proof::ReadBack) => "a read-back",
        Some(Proof::Person) => "a person's word",
        Some(Proof::Agent) => "the agent's own release",
        None => "none",
    }
}

/// Completes "write ID ...".
fn standing(write: &Write) -> String {
    match write.state() {
        State::Applied => format!("was applied (evidence: {})", evidence(write)),
        State::NotApplied => format!("was not applied (evidence: {})", evidence(write)),
        State::Undone => "was applied and then undone".to_owned(),
        State::InFlight | State::Unknown => "has an unknown outcome".to_owned(),
        State::Partial => {
            let applied = positions(write.applied_items.iter().copied());
            format!("was applied only in part, for the items at positions {applied} (evidence: {})", evidence(write))
        }
        State::Waiting => "has not been sent".to_owned(),
        State::Rejected => "was rejected by a person".to_owned(),
        State::Suspended => "has stopped for input".to_owned(),
        State::Failed => "ended in an error".to_owned(),
    }
}

fn positions(positions: impl ExactSizeIterator<Item = usize>) -> String {
    let more = positions.len().checked_sub(MAX_NAMED * 5).filter(|more| *more > 0);
    let listed: Vec<_> = positions.take(MAX_NAMED * 5).map(|position| position.to_string()).collect();
    format!(
        "{}{} (counting from 0)",
        listed.join(", "),
        more.map(|more| format!(" and {more} more")).unwrap_or_default()
    )
}

fn at_most(mut facts: Vec<String>) -> Vec<String> {
    if facts.len() > MAX_NAMED {
        let more = facts.split_off(MAX_NAMED).len();
        facts.push(format!("{more} more like these"));
    }
    facts
}

fn anomalies(write: &Write) -> &'static str {
    if write.anomalies.duplicates > 0 {
        "The service holds it more often than it was meant: there is a duplicate. Tell a person."
    } else if write.may_be_doubled() {
        "A resend of it may have happened too, which would be a duplicate. Tell a person."
    } else if write.anomalies.contradicted {
        "The tool reported success, but a read-back does not show the write. Do not send it again; tell a person."
    } else {
        ""
    }
}

fn label(source: ResultSource) -> &'static str {
    match source {
        ResultSource::Returned | ResultSource::Raised => "The result shown is the tool's own, as recorded.",
        ResultSource::ReadBack => "The result shown is built from what the tool's read returned.",
        ResultSource::Missing => "There is no result to show.",
    }
}

pub fn not_sent(reason: &str) -> String {
    paragraph([&format!("this call was not sent: {reason}."), "Change the call, or ask a person."])
}

pub fn stopped(reason: &str, code: Code) -> String {
    paragraph([&format!("this call was not sent: {reason}."), way_forward(code)])
}

fn way_forward(code: Code) -> &'static str {
    match code {
        Code::Halted => "Reads still work. Make the call again once a person has lifted the halt.",
        Code::Expired | Code::OverBudget => "Reads still work. Report what is done and what is not, or ask a person.",
        Code::Blocked => "You can always ask a person.",
        _ => "Do not try to get the same effect another way. Ask a person if it is needed.",
    }
}

pub fn ledger_fault(fault: &Fault) -> String {
    format!("{FALLBACK} The cause: {fault}.")
}

pub fn no_such(what: &str, id: &str) -> String {
    format!("there is no {what} with the id {}", quoted(id))
}

pub fn denied_by(rule: &Rule, failed: bool) -> String {
    let how = if failed { "could not be evaluated for it, and so denies it" } else { "denies it" };
    let message =
        rule.message.as_ref().map(|message| format!(" ({})", message.trim_end_matches('.'))).unwrap_or_default();
    format!("the policy's rule {} {how}{message}", quoted(&rule.name))
}

pub fn overtaken(twin: &Write) -> String {
    format!("{} has since been sent for the same thing, and it {}", named(twin), standing(twin))
}

pub fn question_of_hold(reason: HoldReason, earlier: &Write, now: u64) -> String {
    let relation = if reason == HoldReason::LookAlike { "has the same target as" } else { "repeats" };
    let ago = duration(now.saturating_sub(earlier.created_at));
    let fact = format!("this call {relation} {} of {ago} ago, which {}.", named(earlier), standing(earlier));
    paragraph([&fact, "Allow it only if it is another action."])
}

pub fn question_of_release(write: &Write) -> String {
    let fact = format!("this call repeats {}, whose outcome is unknown.", named(write));
    paragraph([&fact, LATE_LANDING, "Allow it only if you know that the first did not happen."])
}

/// For the agent's read, once it has been taken as evidence.
pub fn observed(write: &Write) -> String {
    let next = match write.state() {
        State::Applied => "Do not make that call again.",
        State::NotApplied | State::Partial => "If it is still wanted, make exactly that call again.",
        _ if write.failed_reads > 0 => "This read failed. Make it again, or ask a person.",
        _ => "This read does not settle it, and an empty read does not rule out a late landing. You can ask a person.",
    };
    paragraph([&format!("{} {}.", named(write), standing(write)), anomalies(write), next])
}

/// A cursor is the tool's text, so only its argument is named.
pub fn read_next_page(write: &Write, read: &Value, earlier: &Value) -> String {
    let changed = read.as_object().into_iter().flatten().filter(|(name, value)| earlier.get(name) != Some(value));
    let describe = |(name, value): (&String, &Value)| match value {
        Value::Number(number) => format!("{} set to {number}", quoted(name)),
        _ => format!("{} set as this result indicates for the next page", quoted(name)),
    };
    let changes: Vec<_> = changed.map(describe).collect();
    let how = if changes.is_empty() {
        "as you made it for the first page".to_owned()
    } else {
        format!("with {}", changes.join(" and "))
    };
    paragraph([&format!("this page does not settle {}.", named(write)), &format!("Make the same read again {how}.")])
}

impl NoticeContext<'_> {
    fn command(&self, words: &str) -> String {
        let ledger = self.ledger.map(|ledger| format!(" --ledger {}", shell_word(ledger))).unwrap_or_default();
        format!("`onceguard {words}{ledger}`")
    }

    fn resolve(&self, write: &Write, outcome: &str) -> String {
        self.command(&format!("resolve {} {outcome} --attempt {}", write.id, write.attempts.len()))
    }

    fn how_to_settle(&self, LoadedWrite { write, contract, .. }: &LoadedWrite) -> String {
        let person = format!(
            "A person who has checked can run {} or {}.",
            self.resolve(write, "applied"),
            self.resolve(write, "not-applied")
        );
        match self.agent_tool.filter(|_| contract.release == Release::Agent) {
            Some(tool) => format!(
                "Read the service's state; then call `{tool}` with action \"release\", id \"{}\", outcome \"applied\" or \
                 \"not-applied\", and what you read as evidence. If you cannot tell, ask a person. {person}",
                write.id
            ),
            None => format!("You can ask a person. {person}"),
        }
    }

    fn how_to_confirm(&self, hold: &str) -> String {
        let command = self.command(&format!("confirm {hold}"));
        match self.agent_tool {
            Some(tool) => format!(
                "call `{tool}` with action \"confirm\" and id \"{hold}\", or ask a person to run {command}; then make a new call."
            ),
            None => format!("ask a person to run {command}; then make a new call."),
        }
    }

    fn if_second(&self, write: &Write, hold: Option<&str>) -> String {
        let new_key = if write.key.from_caller { " Give that call a new key." } else { "" };
        hold.map(|hold| format!("If you meant a second, separate action, {}{new_key}", self.how_to_confirm(hold)))
            .unwrap_or_default()
    }

    pub fn applied(
        &self,
        call: &CallState,
        code: Code,
        as_returned: bool,
        source: ResultSource,
        hold: Option<&str>,
    ) -> Option<String> {
        let write = &call.loaded.write;
        let fact = format!("{} {}.", named(write), standing(write));
        let differs = if call.ticket.origin.differs {
            "The write was sent with the first call's arguments, not this call's."
        } else {
            ""
        };
        if code == Code::Ok {
            return (write.has_anomalies() || !differs.is_empty())
                .then(|| paragraph([&fact, differs, anomalies(write)]));
        }
        let relation = match call.ticket.role {
            _ if call.was_taken_for_retry() => "This call was not itself sent: it was taken for a retry of that write.",
            Role::Replay if code == Code::Replayed => "This call had run before, and was not sent again.",
            _ => "",
        };
        let result = match call.own_attempt().filter(|_| as_returned) {
            Some(own) if own.items.is_some() => {
                "The items that were missing were sent again, and the result covers only those."
            }
            Some(own) if own.license == License::NoDoubt && !write.was_cleared() => {
                "An earlier attempt did not go through, and the result shown is that of the resend."
            }
            Some(_) => "An earlier attempt had no clear answer, and the result shown is that of the resend.",
            None => label(source),
        };
        Some(paragraph([&fact, relation, differs, result, anomalies(write), &self.if_second(write, hold)]))
    }

    pub fn repeated(&self, write: &Write, source: ResultSource, hold: Option<&str>) -> String {
        let fact = format!("this call was not sent: it repeats {}, which {}.", named(write), standing(write));
        paragraph([&fact, label(source), &self.if_second(write, hold)])
    }

    pub fn undone(&self, write: &Write) -> String {
        paragraph([
            &format!("{} {}.", named(write), standing(write)),
            "This call was not sent. Ask a person before you make it anew.",
        ])
    }

    pub fn failed_before(&self, write: &Write, source: ResultSource) -> String {
        let fact = format!("{} {}, and was not sent again.", named(write), standing(write));
        paragraph([&fact, label(source), "Once the cause is dealt with, make a new call."])
    }

    pub fn not_applied(&self, call: &CallState) -> String {
        let write = &call.loaded.write;
        let relation = if call.own_attempt().is_none() && call.ticket.role != Role::Check {
            "This call was not itself sent."
        } else {
            ""
        };
        let cause = match call.own_attempt().map(|own| own.status) {
            Some(AttemptStatus::NotSent) => "The request could not be handed to the tool.",
            _ => "",
        };
        let next = "If it is still wanted, deal with any error and make the call again, or ask a person.";
        paragraph([&format!("{} {}.", named(write), standing(write)), relation, cause, next])
    }

    fn opening(&self, call: &CallState) -> String {
        let write = named(&call.loaded.write);
        if call.was_taken_for_retry() {
            format!("this call was not itself sent: it was taken for a retry of {write}, whose outcome is unknown.")
        } else {
            format!("the outcome of {write} is unknown.")
        }
    }

    pub fn unknown(&self, call: &CallState, code: Code, retry_at: Option<u64>) -> String {
        let advice = match (code, retry_at) {
            (Code::Unknown, _) => {
                "The tool is marked idempotent, so the same call will not be held. Do not report it as done.".to_owned()
            }
            (_, Some(at)) => format!(
                "Do not reword it or report it as done. To ask again, make exactly the same call in {} or later.",
                duration(at.saturating_sub(self.now))
            ),
            _ => "Do not reword it, make it another way or report it as done.".to_owned(),
        };
        let running = if code == Code::Pending { "The tool has accepted it and not finished." } else { "" };
        let second =
            if call.was_taken_for_retry() { "A second, separate action must wait until it is settled." } else { "" };
        paragraph([&self.opening(call), running, LATE_LANDING, &advice, second, &self.how_to_settle(&call.loaded)])
    }

    pub fn needs_read(&self, call: &CallState, read: &Value, not_before: Option<u64>) -> String {
        let tool = quoted(read.get("tool").and_then(Value::as_str).unwrap_or_default());
        let args = read.get("args").map(json::text).unwrap_or_default();
        let ask = format!("Do not reword it or report it as done. Call {tool} with exactly these arguments: {args}.");
        let later = not_before.map(|at| {
            format!("If that does not show it, make the read again in {}.", duration(at.saturating_sub(self.now)))
        });
        paragraph([
            &self.opening(call),
            LATE_LANDING,
            &ask,
            &later.unwrap_or_default(),
            &self.how_to_settle(&call.loaded),
        ])
    }

    pub fn stopped(&self, call: &CallState, code: Code, reason: &str) -> String {
        let write = &call.loaded.write;
        let cannot = format!("It was not sent again: {reason}.");
        match write.state() {
            State::InFlight | State::Unknown => {
                paragraph([&self.opening(call), &cannot, LATE_LANDING, &self.how_to_settle(&call.loaded)])
            }
            _ if write.attempts.is_empty() => stopped(reason, code),
            _ => paragraph([&format!("{} {}.", named(write), standing(write)), &cannot, way_forward(code)]),
        }
    }

    pub fn needs_approval(&self, LoadedWrite { write, .. }: &LoadedWrite) -> String {
        let fact = match write.attempts.is_empty() {
            true => format!("this call was not sent: {} needs a person's approval.", named(write)),
            false => format!("{} {}, and sending it again needs a person's approval.", named(write), standing(write)),
        };
        let [approve, reject] = ["approve", "reject"].map(|verb| self.command(&format!("{verb} {}", write.id)));
        paragraph([
            &fact,
            &format!(
                "Ask a person to run {approve} or {reject}. Once it is approved, make exactly the same call again."
            ),
        ])
    }

    /// `hold` is given if a confirmation can let the call go.
    pub fn held(
        &self,
        reason: HoldReason,
        earlier: &LoadedWrite,
        older: &[LoadedWrite],
        shared_items: &[usize],
        hold: Option<&String>,
    ) -> String {
        let write = &earlier.write;
        let is_partial_overlap = reason != HoldReason::LookAlike && !shared_items.is_empty();
        let relation = match reason {
            _ if is_partial_overlap => {
                format!("its items at positions {} are in", positions(shared_items.iter().copied()))
            }
            HoldReason::LookAlike => "it has the same target as".to_owned(),
            _ => "it repeats".to_owned(),
        };
        // One confirmation covers all of them, so the agent must hear of each.
        let older = older.iter().filter(|_| reason == HoldReason::LookAlike).rev();
        let facts = std::iter::once(earlier)
            .chain(older)
            .map(|LoadedWrite { write, .. }| format!("{}, which {}", named(write), standing(write)));
        let fact = format!("this call was not sent: {relation} {}.", at_most(facts.collect()).join("; and "));
        let others = if is_partial_overlap { "Send any other items in a call of their own." } else { "" };
        let confirm = hold
            .map(|hold| format!("If this call is another action, {}", self.how_to_confirm(hold)))
            .unwrap_or_default();
        if write.state().is_settled() {
            return paragraph([&fact, others, "If it is the same action, do not send it again.", &confirm]);
        }
        let check = match self.agent_tool {
            Some(tool) => format!(
                "If it is the same action, do not reword it: call `{tool}` with action \"check\" and id \"{}\".",
                write.id
            ),
            None => {
                "If it is the same action, do not reword it: ask about it with exactly the earlier call.".to_owned()
            }
        };
        paragraph([&fact, LATE_LANDING, others, &check, &confirm, &self.how_to_settle(earlier)])
    }

    pub fn question_of_approval(&self, write: &Write, rules: &[&Rule], args: &Value, is_cut: bool) -> String {
        let reason = |rule: &&Rule| {
            rule.message.clone().unwrap_or_else(|| format!("Rule {} needs your approval.", quoted(&rule.name)))
        };
        let reasons: Vec<_> = rules.iter().map(reason).collect();
        let cut = is_cut.then(|| {
            format!(
                "These are only some of its arguments; {} shows them all.",
                self.command(&format!("show {}", write.id))
            )
        });
        paragraph([
            &format!("allow {} with {args}?", quoted(&write.tool)),
            &cut.unwrap_or_default(),
            &reasons.join(" "),
        ])
    }

    pub fn key_conflict(&self, LoadedWrite { write, .. }: &LoadedWrite) -> String {
        let fact = format!(
            "this call was not sent: its key is that of {}, which has other arguments and {}.",
            named(write),
            standing(write)
        );
        paragraph([
            &fact,
            "If it is the same action, use the first call's arguments. If it is another, give it a new key. You can ask a person.",
        ])
    }

    pub fn settle_first(&self, loaded: &LoadedWrite) -> String {
        let fact =
            format!("{} {}, and a confirmation cannot release it.", named(&loaded.write), standing(&loaded.write));
        paragraph([&fact, &self.how_to_settle(loaded)])
    }

    pub fn needs_person(&self, loaded: &LoadedWrite) -> String {
        paragraph([&format!("only a person can release {}.", named(&loaded.write)), &self.how_to_settle(loaded)])
    }

    pub fn obligation_taken(&self, name: &str, by: Option<&LoadedWrite>) -> String {
        let by = by
            .map(|LoadedWrite { write, .. }| format!(", and {} for it {}", named(write), standing(write)))
            .unwrap_or_default();
        format!("the task has no room for another {}{by}", quoted(name))
    }

    pub fn comes_after(&self, name: &str, obstacle: Option<&LoadedWrite>) -> String {
        let first = format!("the task puts it after {}", quoted(name));
        match obstacle {
            None => format!("{first}, which is not done yet; make this call again after that"),
            Some(LoadedWrite { write, .. }) if write.has_anomalies() && write.applied.is_some() => format!(
                "{first}, whose {} did not leave the service as it should; a person who has put that right can run {}",
                named(write),
                self.resolve(write, "applied")
            ),
            Some(LoadedWrite { write, .. }) => format!(
                "{first}, whose {} {}; make this call again once that is settled",
                named(write),
                standing(write)
            ),
        }
    }

    /// What an agent must own up to before it ends its run. It holds no time, so it is the same while the facts are.
    pub fn at_end<'c>(&self, loaded_writes: impl Iterator<Item = &'c LoadedWrite>) -> Option<String> {
        let fact = |write: &Write| match write.state() {
            State::InFlight | State::Unknown | State::Partial => Some(format!("{} {}", named(write), standing(write))),
            _ if write.anomalies.acknowledged => None,
            _ if write.may_be_doubled() => Some(format!("{} may have been applied twice", named(write))),
            _ if write.anomalies.duplicates > 0 => Some(format!("{} was applied more than once", named(write))),
            _ => write
                .anomalies
                .contradicted
                .then(|| format!("{} was reported as applied, but a read-back does not show it", named(write))),
        };
        let (writes, facts): (Vec<_>, Vec<_>) =
            loaded_writes.filter_map(|LoadedWrite { write, .. }| Some((write, fact(write)?))).unzip();
        let facts = at_most(facts);
        // A duplicate is not among the open writes.
        let settled = writes.iter().find(|write| write.state().is_settled());
        let look = settled.map_or("list --open".to_owned(), |write| format!("show {}", write.id));
        let advice = format!(
            "Do not report this work as complete: say so in your answer. A person can look with {}.",
            self.command(&look)
        );
        (!facts.is_empty()).then(|| paragraph([&format!("{}.", facts.join("; ")), &advice]))
    }
}

pub fn context<'a>(tx: &Tx<'a>) -> NoticeContext<'a> {
    NoticeContext { agent_tool: tx.options.agent_tool.as_deref(), ledger: tx.options.ledger.as_deref(), now: tx.now }
}
