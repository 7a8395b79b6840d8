//! Plays one case through the guard and its driver, up to the first thing that is not as expected.

use std::fmt::Display;
use std::ops::Range;

use anyhow::Result;
use onceguard::{Answer, Call, Effect, Guard};
use onceguard_sandbox::Clock;
use serde::Serialize;
use serde_json::{Value, json};
use toml::Spanned;

use super::answers::Answers;
use super::file::{self, Case, CaseCall, CaseFile, First};
use super::subject::Subject;
use super::tokens::Tokens;
use crate::review;

pub struct Miss {
    pub at: Range<usize>,
    pub what: String,
    pub expected: String,
    pub actual: String,
    pub notice: Option<String>,
}

impl Miss {
    pub fn new(at: Range<usize>, what: impl Into<String>, expected: impl Display, actual: impl Display) -> Self {
        Self { at, what: what.into(), expected: expected.to_string(), actual: actual.to_string(), notice: None }
    }
}

struct Player<'a> {
    file: &'a CaseFile,
    guard: Guard,
    clock: &'a Clock,
    recognised: Option<&'a str>,
    tokens: Tokens,
    previous: Call,
    previous_details: Value,
    log_seen: u64,
}

pub fn play(file: &CaseFile, case: &Case, subject: &Subject) -> Result<Option<Miss>> {
    let clock = Clock::default();
    let mut player = Player {
        file,
        guard: subject.guard_for(case, &clock)?,
        clock: &clock,
        recognised: subject.pack.as_deref().filter(|_| case.recognised),
        tokens: Tokens::default(),
        previous: Call::new("", "", "{}"),
        previous_details: Value::Null,
        log_seen: 0,
    };
    for (tool, member, expected) in case.claims() {
        let actual = player.explained(tool.get_ref(), member)?;
        if expected != actual {
            return Ok(Some(Miss::new(tool.span(), format!("{member} of `{}`", tool.get_ref()), expected, actual)));
        }
    }
    clock.run(async {
        for (number, call) in (1..).zip(&case.calls) {
            if let Some(miss) = player.make(call.get_ref()).await? {
                return Ok(Some(Miss { what: format!("call {number}, {}", miss.what), ..miss }));
            }
        }
        Ok(None)
    })?
}

impl Player<'_> {
    fn explained(&self, tool: &str, member: &str) -> Result<Value> {
        let (server, definitions) = (&self.file.server, self.file.definitions_from(tool));
        let command =
            json!({ "command": "explain", "server": server, "definitions": definitions, "pack": self.recognised });
        let explained: Value = review::run(&self.guard, command)?;
        Ok(explained.pointer(&format!("/tools/0/{member}")).cloned().unwrap_or_default())
    }

    async fn make(&mut self, call: &CaseCall) -> Result<Option<Miss>> {
        if let Some(miss) = call.first.as_ref().and_then(|first| self.release_previous(first)) {
            return Ok(Some(miss));
        }
        self.clock.sleep(call.after.map_or(0, |after| after.0)).await;
        self.previous = self.agents_call(call);
        let tools = Answers::new(call, self.clock, &mut self.tokens);
        let answer = self.guard.call(self.previous.clone(), &tools).await;
        let wrong_request = tools.miss();
        if let Some(failure) = &answer.failure {
            return Err(failure.clone().into());
        }
        if call.delivered != Some(false) {
            answer.deliver().await?;
        }
        self.previous_details = review::parse(&answer.details)?;
        let logged = self.logged_call()?;
        Ok(wrong_request
            .or_else(|| Some(Miss { notice: answer.notice.clone(), ..self.check(call, &answer, &logged)? })))
    }

    fn release_previous(&self, first: &Spanned<First>) -> Option<Miss> {
        let (command, member) = match first.get_ref() {
            First::Confirm => ("confirm", "hold"),
            First::Approve => ("approve", "write"),
        };
        let refusal = match self.previous_details.get(member).filter(|id| id.is_string()) {
            Some(id) => review::ask(&self.guard, json!({ "command": command, "id": id })).err()?.to_string(),
            None => "the previous call was not held".to_owned(),
        };
        Some(Miss::new(first.span(), "`first`", format!("a call to {command}"), refusal))
    }

    fn agents_call(&self, call: &CaseCall) -> Call {
        let tool = call.tool.clone().unwrap_or_else(|| self.previous.tool.clone());
        let args = match (&call.args, &call.tool) {
            (Some(args), _) => self.tokens.fill(&json!(args.0).to_string()),
            (None, Some(_)) => "{}".to_owned(),
            (None, None) => self.previous.args.clone(),
        };
        let mut context = call.context.clone().unwrap_or_default().0;
        context.entry("definition").or_insert_with(|| self.file.definition(&tool));
        context.extend(self.recognised.map(|pack| ("pack".to_owned(), pack.into())));
        Call {
            scope: call.scope.clone().unwrap_or_else(|| "case".to_owned()),
            id: call.id.clone().unwrap_or_default(),
            server: self.file.server.clone(),
            tool,
            args,
            context: Value::from(context).to_string(),
        }
    }

    /// What the audit log says of the latest call, or null for a read.
    fn logged_call(&mut self) -> Result<Value> {
        let mut logged = Value::Null;
        for entry in self.guard.ledger().read_log(self.log_seen, u32::MAX)? {
            self.log_seen = entry.seq;
            if let Some(call) = review::parse::<Value>(&entry.event)?.get_mut("call") {
                logged = call.take();
            }
        }
        Ok(logged)
    }

    fn check(&mut self, call: &CaseCall, answer: &Answer, logged: &Value) -> Option<Miss> {
        fn stated<T, J: Serialize>(given: &Option<Spanned<T>>, view: fn(&T) -> &J) -> Option<(Range<usize>, Value)> {
            given.as_ref().map(|given| (given.span(), json!(view(given.get_ref()))))
        }
        let effect = match answer.effect {
            Effect::Applied => file::Effect::Applied,
            Effect::NotApplied => file::Effect::NotApplied,
            Effect::Unknown => file::Effect::Unknown,
        };
        // Only a read is passed, or denied with no arguments in the log.
        let is_read = matches!(answer.code.as_str(), "pass" | "denied");
        let class = logged.get("class").cloned().unwrap_or_else(|| json!(is_read.then_some(file::Class::Read)));
        let result = answer.outcome.as_ref().and_then(|outcome| serde_json::from_str(&outcome.value).ok());
        let checks = [
            ("class", stated(&call.class, |class| class), class),
            ("code", stated(&call.code, |code| code), json!(answer.code)),
            ("effect", stated(&call.effect, |effect| effect), json!(effect)),
            ("result", stated(&call.result, |result| &result.0), result.unwrap_or_default()),
            ("logged", stated(&call.logged, |args| &args.0), json!(logged.get("args"))),
        ];
        for (name, expected, actual) in checks {
            if let Some((at, expected)) = expected.filter(|(_, expected)| !self.tokens.fit(expected, &actual)) {
                return Some(Miss::new(at, format!("`{name}`"), self.tokens.fill(&expected.to_string()), actual));
            }
        }
        let words = call.notice.as_ref()?;
        let holds_them = answer.notice.as_ref().is_some_and(|notice| notice.contains(words.get_ref()));
        let actual = if answer.notice.is_some() { "a notice without it" } else { "no notice" };
        (!holds_them).then(|| Miss::new(words.span(), "`notice`", json!(words.get_ref()), actual))
    }
}
