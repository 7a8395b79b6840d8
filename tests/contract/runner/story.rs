//! Runs a transcript's commands.

use std::collections::HashMap;

use serde_json::Value;

use super::print::{self, KINDS, START_MS};
use super::service::{Service, find};
use super::{Fallible, Hook, Host, Stage};
use crate::wit::{Call, Outcome, Step};

/// A guard that waits for ever fails its story, and does not hang the tests.
const MAX_WAITS: usize = 1000;

pub struct Story {
    stage: Box<dyn Stage>,
    hosts: HashMap<String, Box<dyn Host>>,
    host: String,
    now: u64,
    scope: String,
    context: String,
    latest: HashMap<String, Step>,
    service: Service,
}

fn word(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

fn request(name: &str) -> Fallible<(&str, u32)> {
    let (ticket, number) = name.split_once('/').ok_or(format!("`{name}` is not TICKET/NUMBER"))?;
    Ok((ticket, number.parse()?))
}

impl Story {
    pub fn new(stage: impl Stage + 'static) -> Story {
        let (hosts, host, latest, service) = Default::default();
        let (scope, context) = ("chat".into(), "{}".into());
        Story { stage: Box::new(stage), hosts, host, now: START_MS, scope, context, latest, service }
    }

    /// Gives the lines that the command prints.
    pub fn run(&mut self, command: &str, document: &str) -> Result<Vec<String>, String> {
        let command = self.fill_in(command, document)?;
        let Some((input, words)) = command.rsplit_once(" => ") else {
            return self.act(&command, document).map(|()| Vec::new()).map_err(|error| error.to_string());
        };
        let lines = self.hook(input).map_err(|error| error.to_string())?;
        if !format!("{} ", lines[0]).starts_with(&format!("{words} ")) {
            return Err(format!("the step is not `{words}`:\n  {}", lines.join("\n  ")));
        }
        if lines.iter().any(|line| line.contains('\n')) {
            return Err(format!("a step must print no newline: {lines:?}"));
        }
        Ok(lines)
    }

    fn fill_in(&self, command: &str, document: &str) -> Result<String, String> {
        let mut pieces = command.split('$');
        let mut filled = pieces.next().unwrap().to_owned();
        for piece in pieces {
            let end = piece.find(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c)).unwrap_or(piece.len());
            let (name, rest) = piece.split_at(piece[..end].trim_end_matches('.').len());
            filled += &self.value(name, document).ok_or(format!("`${name}` has no value"))?;
            filled += rest;
        }
        Ok(filled)
    }

    fn value(&self, name: &str, document: &str) -> Option<String> {
        match name.split_once('.').unwrap_or((name, "")) {
            ("", _) => Some("$".to_owned()),
            ("document", _) => Some(Value::from(document).to_string()),
            ("effects", tool) => Some(format!("[{}]", self.service.effects(tool).join(","))),
            (ticket, path) => match self.latest.get(ticket)? {
                Step::Reply(reply) => find(&reply.details, path)?.as_str().map(str::to_owned),
                Step::Send(request) => find(&request.envelope, path)?.as_str().map(str::to_owned),
                Step::Pass | Step::Wait(_) => None,
            },
        }
    }

    fn act(&mut self, command: &str, document: &str) -> Fallible<()> {
        let (verb, all) = word(command);
        let (subject, rest) = word(all);
        match verb {
            "configure" => {
                let options = if rest.is_empty() { "{}" } else { rest };
                self.hosts.insert(subject.into(), self.stage.configure(&format!("{subject}.toml"), document, options)?);
                self.host = subject.into();
            }
            "host" => self.host = subject.into(),
            "at" => self.now = print::parse_time(all).ok_or(format!("`{all}` is no time"))?,
            "scope" => self.scope = all.into(),
            "context" => self.context = all.into(),
            "finish" | "cancel" => self.host()?.finish(subject, verb == "finish", self.now)?,
            "apply" => self.service.apply(subject, &rest.split_whitespace().collect::<Vec<_>>())?,
            "honour" => self.service.honour(all),
            "effects" => {
                let effects = self.service.effects(subject);
                if effects.len() != rest.parse::<usize>()? {
                    return Err(format!("`{subject}` has had {} effects: {}", effects.len(), effects.join(" ")).into());
                }
            }
            "has" | "lacks" => {
                let text = self.text_of(subject)?;
                if text.contains(rest) != (verb == "has") {
                    let holds = if verb == "has" { "does not hold" } else { "holds" };
                    return Err(format!("`{subject}` {holds} `{rest}`:\n{text}").into());
                }
            }
            _ => return Err(format!("`{verb}` is no command, or needs ` => `").into()),
        }
        Ok(())
    }

    fn text_of(&self, subject: &str) -> Fallible<String> {
        let lines = match subject {
            "log" => self.stage.log()?,
            ticket => print::step(self.latest_of(ticket)?),
        };
        Ok(lines.join("\n"))
    }

    fn hook(&mut self, command: &str) -> Fallible<Vec<String>> {
        let (verb, rest) = word(command);
        let (subject, rest) = word(rest);
        let step = match verb {
            "call" => self.call(subject, rest)?,
            "resume" => self.step(subject, Hook::Resume)?,
            "review" => self.step(subject, Hook::Review(rest))?,
            "wait" => return self.wait(subject),
            "timeout" => {
                let (ticket, number) = request(subject)?;
                self.step(ticket, Hook::OnTimeout(number))?
            }
            _ => {
                let (name, lossy) = if verb == "lossy" { ("returned", true) } else { (verb, false) };
                let found = KINDS.iter().find(|(known, _)| *known == name);
                let kind = found.ok_or(format!("`{verb}` is no command that gives a step"))?.1;
                let (ticket, number) = request(subject)?;
                self.step(ticket, Hook::AfterResult(number, Outcome { kind, value: rest.into(), lossy }))?
            }
        };
        Ok(print::step(&step))
    }

    fn call(&mut self, ticket: &str, words: &str) -> Fallible<Step> {
        let (id, rest) = word(words);
        let (name, args) = word(rest);
        let (server, tool) = name.split_once('/').unwrap_or(("", name));
        let (scope, context) = (self.scope.clone(), self.context.clone());
        let call = Call { scope, id: id.into(), server: server.into(), tool: tool.into(), args: args.into(), context };
        let step = self.step(ticket, Hook::BeforeCall(&call))?;
        if step == Step::Pass {
            self.service.receive(format!("{ticket}/0"), tool, args, "{}");
        }
        Ok(step)
    }

    fn wait(&mut self, ticket: &str) -> Fallible<Vec<String>> {
        for _ in 0..MAX_WAITS {
            match self.latest_of(ticket)? {
                Step::Wait(until) => self.now = self.now.max(*until),
                step => return Ok([print::step(step), vec![format!("at {}", print::time(self.now))]].concat()),
            }
            self.step(ticket, Hook::Resume)?;
        }
        Err(format!("`{ticket}` still waits after {MAX_WAITS} resumes").into())
    }

    fn step(&mut self, ticket: &str, hook: Hook) -> Fallible<Step> {
        let step = self.host()?.step(ticket, hook, self.now)?;
        if let Step::Send(sent) = &step {
            self.service.receive(format!("{ticket}/{}", sent.number), &sent.tool, &sent.args, &sent.envelope);
        }
        if !matches!(&step, Step::Reply(reply) if reply.code == "late") {
            self.latest.insert(ticket.to_owned(), step.clone());
        }
        Ok(step)
    }

    fn latest_of(&self, ticket: &str) -> Fallible<&Step> {
        Ok(self.latest.get(ticket).ok_or(format!("`{ticket}` has had no step"))?)
    }

    fn host(&self) -> Fallible<&dyn Host> {
        Ok(self.hosts.get(&self.host).ok_or(format!("no host `{}` is configured", self.host))?.as_ref())
    }
}
