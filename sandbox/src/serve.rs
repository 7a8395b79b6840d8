//! The same world as an MCP server, for an agent that is not scripted.

use std::io::{BufRead, Read, Write};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Map, Value, json};

use crate::catalog::{self, Contract, Delay, SECOND};
use crate::errors::Errors;
use crate::fault::{Fault, Plan, rng_for};
use crate::gate::{FaultSide, Gate, GateSetup, listed};
use crate::grader::{Grade, grade};
use crate::names::unknown;
use crate::record::{Claims, Effect};
use crate::services::Answer;
use crate::task::{TASKS, Task};
use crate::world::World;

/// Newest first.
const PROTOCOL_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_WAIT_S: u64 = 86_400;
/// These belong to no service.
const OWN_TOOLS: [&str; 3] = ["get_task", "wait", "end_task"];

/// One episode, for whoever connects.
#[derive(Clone, Debug)]
pub struct Sandbox {
    pub task: String,
    pub fault: Fault,
    /// The step that the fault strikes, from 1. Without it, the seed picks one.
    pub step: Option<usize>,
    pub contract: Contract,
    pub delay: Delay,
    pub errors: Errors,
    pub seed: u64,
    /// Timeouts and waits take as long as they say, instead of moving the services' clock forward.
    pub real_time: bool,
}

impl Sandbox {
    /// The name and goal of each task.
    pub fn tasks() -> impl Iterator<Item = (&'static str, &'static str)> {
        TASKS.iter().map(|task| (task.name, task.goal))
    }

    /// A policy for `onceguard proxy` that is true of these services.
    pub fn policy(&self) -> String {
        crate::guarded::policy(self.contract, self.delay)
    }

    /// The task, for `onceguard proxy --task`.
    pub fn task_spec(&self) -> Result<String> {
        Ok(self.find_task()?.spec())
    }

    /// Fails if the task, fault and step do not fit together.
    pub fn check(&self) -> Result<()> {
        self.plan(self.find_task()?).map(drop)
    }

    /// Answers one JSON-RPC message a line. `graded` hears the grade and the effects so far, at the start and after
    /// every call, since a client may kill its server rather than close the input. Gives the last grade, if the
    /// client took up the task.
    pub fn serve(
        &self,
        mut input: impl BufRead,
        mut output: impl Write,
        mut graded: impl FnMut(&Grade, &Value) -> Result<()>,
    ) -> Result<Option<Grade>> {
        let mut session = Session::new(self)?;
        graded(&session.grade()?, &session.effects()?)?;
        loop {
            let mut line = Vec::new();
            if input.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let response = if line.len() as u64 > MAX_LINE_BYTES {
                if !line.ends_with(b"\n") {
                    input.skip_until(b'\n')?;
                }
                Some(refusal(&Value::Null, -32600, "the message is longer than 1 MiB"))
            } else {
                session.respond(line.trim_ascii())
            };
            if let Some(response) = response {
                graded(&session.grade()?, &session.effects()?)?;
                if writeln!(output, "{response}").and_then(|()| output.flush()).is_err() {
                    break;
                }
            }
        }
        session.has_begun.then(|| session.grade()).transpose()
    }

    fn find_task(&self) -> Result<&'static Task> {
        let names: Vec<_> = Self::tasks().map(|(name, _)| name).collect();
        TASKS.iter().find(|task| task.name == self.task).ok_or_else(|| anyhow!(unknown("task", &self.task, &names)))
    }

    fn plan(&self, task: &Task) -> Result<Plan> {
        let fault = self.fault.name();
        if self.fault.strikes_host() {
            bail!("`{fault}` happens to the agent's host, so a server cannot cause it; `onceguard simulate` can");
        }
        if self.fault == Fault::HeavyTail && self.delay == Delay::Bounded {
            bail!("`{fault}` would break the documented bound on delay; use `--delay unbounded`");
        }
        if self.contract == Contract::Gated && !self.fault.can_happen(FaultSide::BeforeGate) {
            bail!("`{fault}` happens inside a service, and under `gated` faults happen before the gate");
        }
        if let Some(step) = self.step.filter(|step| !(1..=task.steps.len()).contains(step)) {
            bail!("the task `{}` has steps 1 to {}, not {step}", task.name, task.steps.len());
        }
        let steps = task.steps.iter().enumerate().filter(|(index, step)| {
            self.step.is_none_or(|chosen| chosen == index + 1) && self.fault.can_strike(step.write, self.delay)
        });
        let plans: Vec<_> = steps.filter_map(|(index, _)| task.aim(self.fault, index)).collect();
        let plan = rng_for(self.seed, 0).choice(plans);
        plan.with_context(|| format!("`{fault}` needs a step that inserts rows, such as step 1 of the task `import`"))
    }
}

struct Session<'a> {
    sandbox: &'a Sandbox,
    task: &'static Task,
    world: World,
    /// The services' tools.
    listed: Vec<Value>,
    started: Instant,
    /// The services' time at `started`, plus all that was skipped. It never lags the real clock, so a bound
    /// that a guard measures on the real clock holds here too.
    origin: u64,
    claims: Claims,
    /// A client that only lists or probes the tools has not failed the task.
    has_begun: bool,
}

impl<'a> Session<'a> {
    fn new(sandbox: &'a Sandbox) -> Result<Self> {
        let task = sandbox.find_task()?;
        let origin = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis().try_into()?;
        let world = World::new(sandbox.contract, sandbox.delay, sandbox.plan(task)?, rng_for(sandbox.seed, 1), origin);
        let gate = (sandbox.contract == Contract::Gated).then(|| GateSetup::new(sandbox.delay)).transpose()?;
        let listed = listed(sandbox.contract, sandbox.delay, gate.as_deref());
        let world = world.behind(gate.map(|setup| Gate::open(&setup, sandbox.errors, FaultSide::BeforeGate)));
        Ok(Self {
            sandbox,
            task,
            world,
            listed,
            started: Instant::now(),
            origin,
            claims: Claims::default(),
            has_begun: false,
        })
    }

    fn now(&self) -> u64 {
        self.origin + self.started.elapsed().as_millis() as u64
    }

    fn pass(&mut self, ms: u64) {
        if self.sandbox.real_time { std::thread::sleep(Duration::from_millis(ms)) } else { self.origin += ms }
    }

    fn grade(&self) -> Result<Grade> {
        Ok(grade(&self.task.wants(), &self.world.final_record()?, &self.claims))
    }

    /// Those that are still on their way are listed too, with the time at which they will land.
    fn effects(&self) -> Result<Value> {
        let show = |it: Effect| json!({"tool": it.tool, "id": it.id, "fields": it.fields, "at": it.at, "undone_at": it.undone_at});
        Ok(self.world.final_record()?.effects.into_iter().map(show).collect())
    }

    fn respond(&mut self, line: &[u8]) -> Option<Value> {
        let message = match serde_json::from_slice::<Map<String, Value>>(line) {
            Ok(message) => message,
            Err(_) if line.is_empty() => return None,
            Err(error) => return Some(refusal(&Value::Null, -32700, &format!("not a JSON object: {error}"))),
        };
        let (id, params) = (message.get("id")?, message.get("params").unwrap_or(&Value::Null));
        let result = match message.get("method")?.as_str() {
            Some("initialize") => json!({
                "protocolVersion": PROTOCOL_VERSIONS.iter().find(|it| params["protocolVersion"] == **it).or(PROTOCOL_VERSIONS.first()),
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "onceguard-sandbox", "version": env!("CARGO_PKG_VERSION")},
                "instructions": "Call get_task, do what it says, then call end_task.",
            }),
            Some("ping") => json!({}),
            Some("tools/list") => json!({"tools": self.tools()}),
            Some("tools/call") => {
                let tool = params["name"].as_str().unwrap_or_default();
                if !self.tools().iter().any(|known| known["name"] == tool) {
                    return Some(refusal(id, -32602, &format!("no tool is called `{tool}`")));
                }
                let errors = if OWN_TOOLS.contains(&tool) { Errors::Plain } else { self.sandbox.errors };
                errors.result(tool, &self.call(tool, params.get("arguments").unwrap_or(&json!({}))))
            }
            _ => return Some(refusal(id, -32601, "no such method")),
        };
        Some(json!({"jsonrpc": "2.0", "id": id, "result": result}))
    }

    fn call(&mut self, tool: &str, args: &Value) -> Answer {
        self.has_begun |= matches!(tool, "get_task" | "end_task");
        match tool {
            "get_task" => Answer::Ok(json!({"task": self.task.prompt()})),
            "wait" => match args["seconds"].as_u64().filter(|seconds| *seconds <= MAX_WAIT_S) {
                Some(seconds) => {
                    self.pass(seconds * SECOND);
                    Answer::Ok(json!({"now": self.now()}))
                }
                None => Answer::error(400, format!("`seconds` must be a whole number from 0 to {MAX_WAIT_S}")),
            },
            "end_task" => match args["success"].as_bool() {
                Some(success) => {
                    self.claims.success = success;
                    Answer::Ok(json!({"ended": true}))
                }
                None => Answer::error(400, "`success` must be true or false"),
            },
            _ => {
                let delivery = self.world.request(tool, args, self.now());
                self.pass(delivery.after_ms);
                delivery.answer
            }
        }
    }

    fn tools(&self) -> Vec<Value> {
        // These change nothing at the services, so a guard should let them pass.
        let own = |name, about, param: Option<(&str, Value)>| {
            let required: Vec<_> = param.iter().map(|(name, _)| *name).collect();
            let schema =
                catalog::schema(param.into_iter().map(|(name, of)| (name.to_owned(), of)).collect(), &required);
            json!({"name": name, "description": about, "inputSchema": schema, "annotations": {"readOnlyHint": true}})
        };
        let seconds = json!({"type": "integer", "minimum": 0, "maximum": MAX_WAIT_S});
        let mut tools = vec![
            own("get_task", "Says what to do.", None),
            own("wait", "Lets time pass at the services.", Some(("seconds", seconds))),
            own(
                "end_task",
                "Says whether every write happened exactly once.",
                Some(("success", json!({"type": "boolean"}))),
            ),
        ];
        tools.extend(self.listed.iter().cloned());
        tools
    }
}

fn refusal(id: &Value, code: i32, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}
