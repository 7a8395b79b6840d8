//! Prints what a ledger has learned as an ordinary policy, or forgets some of it.

use anyhow::Result;
use onceguard::{Guard, MemoryLedger};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::exit::{Exit, Problem};
use crate::options::GuardArgs;
use crate::review::{self, By};
use crate::terminal::{Out, count, harmless, note};

const HEADING: &str = "\
# What the guard has learned of these tools, from writes that succeeded.
#
# An entry declares its tool, which is stricter than having none. The settings above each read-back keep the tool treated
# as it is with no policy. Unlike a lesson, an entry stays in force when its tool changes, and for every caller.
# A `server` that was named after its command or URL fits only that one: give the proxy `--server`, or remove the line.
# A `matches` that names an author finds only that account's records, so change it for another account.
version = 1";

const AS_UNDECLARED: &str = "release = \"agent\"\nrefusals = \"trust\"\nrepeat = \"allow\"";
const AS_UNDECLARED_THAT_ADDS: &str = "presume_lost_after = \"5m\"";

#[derive(clap::Args)]
pub struct Args {
    /// Only of this server
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Forget what was learned of this tool. Its next success is learned from anew
    #[arg(long, value_name = "TOOL")]
    forget: Option<String>,
    /// Print each lesson as a JSON object on a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    by: By,
    #[command(flatten)]
    guard: GuardArgs,
}

#[derive(Deserialize, Serialize)]
pub struct Lesson {
    server: String,
    pub tool: String,
    learned_at: u64,
    adds: bool,
    /// The keys of a policy's `[tool.read_back]`.
    read_back: Map<String, Value>,
}

pub fn run(args: Args) -> Result<Exit> {
    let guard = args.guard.reviewer()?;
    let Some(tool) = &args.forget else {
        let lessons = lessons(&guard, args.server.as_deref())?;
        if lessons.is_empty() {
            note("nothing has been learned yet; the guard learns from a tool's first write that succeeds");
        }
        return print(&lessons, args.json).map(|()| Exit::Done);
    };
    #[derive(Deserialize, Serialize)]
    struct Forgotten {
        forgotten: usize,
    }
    let command = json!({"command": "forget", "tool": tool, "server": args.server, "by": args.by.name()});
    let answer: Forgotten = review::run(&guard, command)?;
    if answer.forgotten == 0 {
        let help = "`onceguard policy learned` shows each lesson's tool and server";
        return Err(Problem::refused(format!("nothing has been learned of `{tool}`"), help).into());
    }
    match args.json {
        true => Out::default().json(&serde_json::to_string(&answer)?)?,
        false => Out::default().line(format!("forgot {} of `{tool}`", count(answer.forgotten, "lesson")))?,
    }
    Ok(Exit::Done)
}

pub fn lessons(guard: &Guard, server: Option<&str>) -> Result<Vec<Lesson>> {
    #[derive(Deserialize)]
    struct Learned {
        lessons: Vec<Lesson>,
    }
    Ok(review::run::<Learned>(guard, json!({"command": "learned", "server": server}))?.lessons)
}

pub fn print(lessons: &[Lesson], as_json: bool) -> Result<()> {
    let mut out = Out::default();
    if as_json {
        return lessons.iter().try_for_each(|lesson| out.json(&serde_json::to_string(lesson)?));
    }
    out.trusted(HEADING)?;
    // An entry with no `server` fits any, and the first entry that fits a call wins.
    let (named, unnamed): (Vec<_>, Vec<_>) = lessons.iter().partition(|lesson| !lesson.server.is_empty());
    for lesson in named.into_iter().chain(unnamed) {
        out.trusted("")?;
        match lesson.entry() {
            Ok(entry) => out.trusted(&entry)?,
            Err(reason) => {
                let complaint = format!("The tool {} has no entry: {reason}", toml(&json!(lesson.tool)));
                out.line(format!("# {complaint}"))?;
                note(complaint);
            }
        }
    }
    Ok(())
}

impl Lesson {
    /// Lines that are safe in TOML and on a terminal, or why a policy cannot hold them.
    fn entry(&self) -> Result<String, String> {
        if self.tool.contains('*') || self.server.contains('*') {
            return Err("a policy takes the `*` in its name or its server's for any text".to_owned());
        }
        let when = i64::try_from(self.learned_at).ok().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
        let mut lines: Vec<_> = when.iter().map(|when| format!("# Learned at {when:.0}.")).collect();
        lines.push(format!("[[tool]]\nname = {}", toml(&json!(self.tool))));
        lines.extend((!self.server.is_empty()).then(|| format!("server = {}", toml(&json!(self.server)))));
        lines.push(format!("adds = {}\n{AS_UNDECLARED}", self.adds));
        lines.extend(self.adds.then(|| AS_UNDECLARED_THAT_ADDS.to_owned()));
        lines.push("\n[tool.read_back]".to_owned());
        let (read, rest): (Vec<_>, Vec<_>) = self.read_back.iter().partition(|(key, _)| *key == "tool");
        let stated =
            read.into_iter().chain(rest).filter(|(_, value)| !matches!(value, Value::Null | Value::Bool(false)));
        lines.extend(stated.map(|(key, value)| format!("{} = {}", harmless(key), toml(value))));
        let entry = lines.join("\n");
        let loads = Guard::builder(MemoryLedger::default()).policy("learned", format!("version = 1\n{entry}")).build();
        loads.map(|_| entry).map_err(|error| error.to_string())
    }
}

/// A string, a number or a boolean. JSON's escapes are all TOML's too.
fn toml(value: &Value) -> String {
    harmless(&value.to_string())
}
