//! Feeds the recorded lines to the scratch guard, hook by hook and at their recorded times.
//!
//! What a read-back returned is not recorded. So the scratch guard's reads get silence, and it is told instead what the
//! recorded ones settled. Only decisions that no read can sway are compared.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};
use onceguard::{Call, Guard, Outcome, Step};
use serde::Serialize;
use serde_json::{Value, json};

use super::answer;
use super::line::{Arrived, Heard, Line};
use super::scratch::Scratch;
use crate::write::Instant;

/// More than the guard takes to give up on a read that gets no answer.
const MAX_NUDGES: usize = 8;
/// The guard bounds its own recovery, so only a broken one takes this many steps.
const MAX_RECOVERY_STEPS: usize = 10_000;

#[derive(Default)]
pub struct Findings {
    pub calls: usize,
    pub differences: Vec<Difference>,
    /// Calls that could not be rebuilt exactly.
    pub in_doubt: usize,
    /// Read-backs and sends that the new policy asked for, and that the record has no answer to.
    pub reads: usize,
    pub unanswered: usize,
}

#[derive(Serialize)]
pub struct Difference {
    pub at: Instant,
    scope: Option<String>,
    server: Option<String>,
    pub tool: String,
    pub target: String,
    write: Option<String>,
    pub on: Occasion,
    pub was: String,
    pub would: String,
    pub rule: Option<String>,
    pub uncertain: Option<&'static str>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Occasion {
    Call,
    Verdict,
    Next,
    Release,
}

impl Occasion {
    pub fn words(self) -> &'static str {
        match self {
            Self::Call => "the call",
            Self::Verdict => "its answer",
            Self::Next => "the step after its answer",
            Self::Release => "the agent's release",
        }
    }
}

/// A recorded ticket, as it goes under the new policy.
struct Visit {
    guard: Guard,
    step: Step,
    /// The scratch request that stands for each recorded attempt.
    numbers: HashMap<usize, u32>,
    doubt: Option<&'static str>,
    has_read: bool,
    has_ended: bool,
}

struct Player<'a> {
    record: &'a Guard,
    scratch: Scratch,
    scope: Option<&'a str>,
    findings: Findings,
    visits: HashMap<&'a str, Visit>,
    /// By recorded write: the scratch write, the id of the call that began it, and the latest hold against it.
    writes: HashMap<&'a str, (String, Option<&'a str>)>,
    holds: HashMap<&'a str, Value>,
    /// For a ticket that its host was slow to finish, or never did: the last line that found it so.
    unfinished_until: HashMap<&'a str, usize>,
    /// The tickets whose call is still to come in the log, with their lines so far: the recovery of a write in its way.
    to_arrive: HashMap<&'a str, Vec<&'a Line>>,
    scopes_with_task: HashSet<&'a str>,
    /// Servers and tools whose writes may have parted from the record for want of a fact.
    astray: HashSet<(&'a Option<String>, &'a Option<String>)>,
}

pub fn play(lines: &[Line], record: &Guard, scratch: Scratch, scope: Option<&str>) -> Result<Findings> {
    let mentions = lines.iter().enumerate().flat_map(|(at, line)| line.unfinished.iter().map(move |it| (&**it, at)));
    let mut player = Player {
        record,
        scratch,
        scope,
        findings: Findings::default(),
        visits: HashMap::new(),
        writes: HashMap::new(),
        holds: HashMap::new(),
        unfinished_until: mentions.collect(),
        to_arrive: lines.iter().filter(|line| line.call.is_some()).map(|line| (&*line.ticket, Vec::new())).collect(),
        scopes_with_task: HashSet::new(),
        astray: HashSet::new(),
    };
    for (position, line) in lines.iter().enumerate() {
        player.take(line)?;
        for ticket in line.unfinished.iter().chain([&line.ticket]) {
            player.finish_if_due(ticket, position, line.at)?;
        }
    }
    Ok(player.findings)
}

impl<'a> Player<'a> {
    fn take(&mut self, line: &'a Line) -> Result<()> {
        let mut visit = match (&line.call, self.visits.remove(&*line.ticket)) {
            (Some(arrived), _) => self.arrive(line, arrived)?,
            (None, Some(visit)) => visit,
            (None, None) if let Some(recovery) = self.to_arrive.get_mut(&*line.ticket) => {
                recovery.push(line);
                return Ok(());
            }
            (None, None) => match self.take_other(line)? {
                Some(check) => check,
                None => return Ok(()),
            },
        };
        let was_judged = line.heard.as_ref().map(|heard| self.hear(line, heard, &mut visit)).transpose()?;
        if was_judged != Some(true) {
            self.settle_as_recorded(line)?;
        }
        if line.decision == "gone" {
            visit.guard.finish(&line.ticket, false, line.at)?;
        } else if line.decision == "send" {
            self.nudge(line, &mut visit)?;
        } else if line.ends_call() {
            self.end(line, &mut visit)?;
        }
        self.visits.insert(&line.ticket, visit);
        Ok(())
    }

    fn arrive(&mut self, line: &'a Line, arrived: &Arrived) -> Result<Visit> {
        let guard = self.scratch.host(line.would.is_some(), arrived)?;
        let (call, doubt) = line.rebuilt(arrived);
        let (step, new) = self.take_in(&guard, line, &call)?;
        let reads_context = new.as_ref().and_then(|new| new.call.as_ref()).is_some_and(|call| call.context_read);
        let doubt = doubt
            .or(reads_context.then_some("the policy reads `context`, which is recorded only in part"))
            .or(self.scopes_with_task.contains(&*call.scope).then_some("its scope has a task, which is not replayed"));
        let would = match (&new, &step) {
            (Some(new), _) => new.reception(),
            (None, Step::Reply(reply)) => &reply.code,
            (None, _) => "pass",
        };
        if self.covers(line) {
            self.findings.calls += 1;
            self.findings.in_doubt += usize::from(doubt.is_some());
        }
        let rule = new.as_ref().and_then(|new| new.rule.as_deref());
        if self.compare(line, Occasion::Call, [line.reception(), would], rule, doubt)
            && let Some((was, is)) = line.write.as_deref().zip(new.as_ref().and_then(|new| new.write.clone()))
        {
            self.writes.entry(was).or_insert((is, line.call_id.as_deref()));
        }
        Ok(Visit::new(guard, step, doubt))
    }

    /// Gives the call's first step of its own, and its line. Before that the guard may try to recover a write in its
    /// way, and then learns only what the recorded recovery settled.
    fn take_in(&mut self, guard: &Guard, line: &Line, call: &Call) -> Result<(Step, Option<Line>)> {
        let recovery = self.to_arrive.remove(&*line.ticket).unwrap_or_default();
        self.scratch.latest_line()?;
        let mut step = guard.before_call(&line.ticket, call, recovery.first().map_or(line.at, |first| first.at))?;
        let (mut new, mut now) = (self.scratch.latest_line()?, line.at);
        recovery.iter().try_for_each(|line| self.settle_as_recorded(line))?;
        for _ in 0..MAX_RECOVERY_STEPS {
            step = match step {
                _ if new.as_ref().is_some_and(|new| new.call.is_some()) => return Ok((step, new)),
                Step::Pass | Step::Reply(_) => return Ok((step, new)),
                Step::Send(request) => guard.on_timeout(&line.ticket, request.number, "not-recorded", now)?,
                Step::Wait(until) => {
                    now = now.max(until);
                    guard.resume(&line.ticket, now)?
                }
            };
            new = self.scratch.latest_line()?;
        }
        bail!("the guard never took in the call of `{}`", call.tool)
    }

    /// Whether the scratch guard had a request out for this answer, and so came to a verdict of its own.
    fn hear(&mut self, line: &'a Line, heard: &Heard, visit: &mut Visit) -> Result<bool> {
        let is_late = line.decision == "late";
        if !visit.numbers.contains_key(&heard.attempt) {
            self.nudge(line, visit)?;
            let Some(number) = visit.own_request() else { return Ok(false) };
            visit.numbers.insert(heard.attempt, number);
        }
        let Some(&number) = visit.numbers.get(&heard.attempt) else { return Ok(false) };
        let (outcome, doubt) = answer::rebuilt(self.record, line.write.as_deref(), heard);
        self.scratch.latest_line()?;
        let step = match outcome {
            Some(outcome) => visit.guard.after_result(&line.ticket, number, &outcome, line.at)?,
            None => visit.guard.on_timeout(&line.ticket, number, "timed-out", line.at)?,
        };
        match step {
            // The end of a task reaches its agent after the call was answered.
            Step::Reply(reply) if reply.code == "late" => visit.has_ended |= visit.is_following(),
            step => visit.step = step,
        }
        let Some(new) = self.scratch.latest_line()? else { return Ok(false) };
        let Some(new_heard) = &new.heard else { return Ok(false) };
        self.findings.in_doubt += usize::from(doubt.is_some() && visit.doubt.is_none() && self.covers(line));
        visit.doubt = visit.doubt.or(doubt);
        let is_same = self.compare(line, Occasion::Verdict, [&heard.verdict, &new_heard.verdict], None, visit.doubt);
        if is_same && !is_late && heard.attempt == 1 && new_heard.attempt == 1 {
            self.compare(line, Occasion::Next, [&line.decision, &new.decision], None, visit.doubt);
        }
        Ok(true)
    }

    /// Takes the visit past its reads, and past waits that are over.
    fn nudge(&mut self, line: &Line, visit: &mut Visit) -> Result<()> {
        for _ in 0..MAX_NUDGES {
            visit.step = match &visit.step {
                Step::Send(read) if !read.for_agent => {
                    self.findings.reads += usize::from(!visit.has_read && self.covers(line));
                    visit.has_read = true;
                    visit.guard.on_timeout(&line.ticket, read.number, "not-recorded", line.at)?
                }
                Step::Wait(_) => visit.guard.resume(&line.ticket, line.at)?,
                _ => break,
            };
        }
        Ok(())
    }

    fn end(&mut self, line: &'a Line, visit: &mut Visit) -> Result<()> {
        self.nudge(line, visit)?;
        if let (Step::Reply(reply), Some(write)) = (&visit.step, &line.write) {
            let details: Value = serde_json::from_str(&reply.details)?;
            self.holds.extend(details.get("hold").map(|hold| (write.as_str(), hold.clone())));
        }
        if let Some(number) = visit.own_request() {
            self.findings.unanswered += usize::from(self.covers(line));
            visit.guard.finish(&line.ticket, true, line.at)?;
            visit.step = visit.guard.after_result(&line.ticket, number, &Outcome::not_sent("not recorded"), line.at)?;
        }
        visit.has_ended = true;
        Ok(())
    }

    fn finish_if_due(&mut self, ticket: &str, position: usize, now: u64) -> Result<()> {
        let is_due = self.unfinished_until.get(ticket).is_none_or(|last| *last <= position);
        if let Some(visit) = self.visits.get_mut(ticket).filter(|visit| is_due && visit.has_ended) {
            visit.has_ended = false;
            visit.guard.finish(ticket, true, now)?;
        }
        Ok(())
    }

    /// A line that belongs to no tool call. Gives a visit if it begins the agent's check of a write.
    fn take_other(&mut self, line: &'a Line) -> Result<Option<Visit>> {
        let (decision, at) = (line.decision.as_str(), line.at);
        match (decision, line.write.as_deref().and_then(|write| self.writes.get(write))) {
            ("begin", _) => self.scopes_with_task.extend(line.scope.as_deref()),
            ("halt" | "lift", _) => {
                let command = json!({ "command": "halt", "scope": line.scope, "lift": decision == "lift" });
                self.scratch.command(&command, at)?;
            }
            ("undone", _) => _ = self.astray.insert((&line.server, &line.tool)),
            ("confirm", _) => {
                // A hold keeps its name unless the new policy changes the call's identity.
                let by_write = line.write.as_deref().and_then(|write| self.holds.get(write));
                if !self.scratch.command(&json!({ "command": "confirm", "id": line.hold }), at)? {
                    self.scratch.command(&json!({ "command": "confirm", "id": by_write }), at)?;
                }
            }
            (_, None) => {}
            ("approve" | "reject" | "drop", Some((id, _))) => {
                self.scratch.command(&json!({ "command": decision, "id": id }), at)?;
            }
            ("release", Some((id, _))) => {
                let args = json!({ "action": "release", "id": id, "outcome": line.settled_as(), "evidence": "replay" });
                match self.scratch.ask_as_agent(line, &args)? {
                    Step::Reply(reply) if matches!(&*reply.code, "needs-person" | "refused") => {
                        self.compare(line, Occasion::Release, ["ok", &reply.code], None, None);
                    }
                    _ => self.settle_as_recorded(line)?,
                }
            }
            // A check is a call of the agent's, with an id of its own. A person's command borrows the write's.
            (_, Some((id, first_call))) if decision != "observed" && *first_call != line.call_id.as_deref() => {
                let step = self.scratch.ask_as_agent(line, &json!({ "action": "check", "id": id }))?;
                return Ok(Some(Visit::new(self.scratch.usual.clone(), step, None)));
            }
            _ => self.settle_as_recorded(line)?,
        }
        Ok(None)
    }

    fn settle_as_recorded(&mut self, line: &Line) -> Result<()> {
        let scratch_write = line.write.as_deref().and_then(|write| self.writes.get(write));
        if let (Some((id, _)), Some(outcome)) = (scratch_write, line.settled_as()) {
            let command = json!({ "command": "resolve", "id": id, "outcome": outcome, "force": true });
            self.scratch.command(&command, line.at)?;
        }
        Ok(())
    }

    fn covers(&self, line: &Line) -> bool {
        self.scope.is_none_or(|scope| line.scope.as_deref() == Some(scope))
    }

    /// Whether the two are the same. If not, that is a finding.
    fn compare(
        &mut self,
        line: &'a Line,
        on: Occasion,
        [was, would]: [&str; 2],
        rule: Option<&str>,
        doubt: Option<&'static str>,
    ) -> bool {
        if was == would {
            return true;
        }
        let tool = (&line.server, &line.tool);
        let uncertain =
            doubt.or(self.astray.contains(&tool).then_some("an earlier call could not be replayed exactly"));
        self.astray.extend(uncertain.map(|_| tool));
        // Under the very policy that made the decision, only the missing fact can be what differs.
        let is_artefact = uncertain.is_some() && line.policy == self.scratch.usual.settings().policy_digest;
        if !is_artefact && self.covers(line) {
            self.findings.differences.push(Difference {
                at: line.at.into(),
                scope: line.scope.clone(),
                server: line.server.clone(),
                tool: line.tool.clone().unwrap_or_default(),
                target: line.target.clone().unwrap_or_default(),
                write: line.write.clone(),
                on,
                was: was.to_owned(),
                would: would.to_owned(),
                rule: rule.map(str::to_owned),
                uncertain,
            });
        }
        false
    }
}

impl Visit {
    fn new(guard: Guard, step: Step, doubt: Option<&'static str>) -> Self {
        Self { guard, step, numbers: HashMap::new(), doubt, has_read: false, has_ended: false }
    }

    /// The write that it wants sent, and that no recorded attempt stands for yet.
    fn own_request(&self) -> Option<u32> {
        let Step::Send(request) = &self.step else { return None };
        (request.for_agent && !self.numbers.values().any(|number| *number == request.number)).then_some(request.number)
    }

    fn is_following(&self) -> bool {
        matches!(&self.step, Step::Reply(reply) if reply.code == "pending")
    }
}
