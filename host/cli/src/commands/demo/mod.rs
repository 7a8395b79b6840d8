//! One scripted agent against one flaky service, without the guard and with it.

mod night;
mod world;

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use onceguard::{Call, Dispatch, Guard, MemoryLedger, Outcome};
use serde_json::Value;

use self::world::{Fault, Line, World};
use super::console::{self, Site};
use crate::exit::Exit;
use crate::operations::parse_address;
use crate::terminal::{Out, count};

const POLICY: &str = include_str!("policy.toml");
const CHARGE: &str = r#"{"customer": "cus_42", "dollars": 20, "description": "One umbrella"}"#;
const MAX_TRIES: usize = 3;

const OPENING: &str = "\
A scripted agent has to charge a customer $20, once. Its call times out, so it tries again.
A timeout can mean three things, and they all look the same from where the agent stands.
The service and the clock are simulated. The guard is the real one, with a short contract:
a charge lands within two minutes or never, and `list_charges` shows it.";

const CLOSING: &str = "\
An agent that retries charges twice in two cases. One that never retries loses the third sale.
The guard tags the charge, looks for the tag, and sends it again only when it can no longer land.

To guard an MCP server of your own:    onceguard proxy -- YOUR-SERVER-COMMAND
To see how a person settles the rest:  onceguard demo --console";

const ACTS: [(&str, Fault); 3] = [
    ("The answer is lost", Fault::LostAnswer),
    ("The charge lands late", Fault::LateLanding),
    ("The request is lost", Fault::LostRequest),
];

#[derive(clap::Args)]
pub struct Args {
    /// Open the console on a made-up ledger with a write in every state. Nothing is saved
    #[arg(long)]
    console: bool,
    /// Where the console listens: a port on loopback, or HOST:PORT [default: a free port]
    #[arg(long, value_name = "ADDR", value_parser = parse_address, requires = "console")]
    listen: Option<SocketAddr>,
}

pub fn run(args: Args) -> Result<Exit> {
    if args.console { open_console(args.listen) } else { compare() }
}

fn open_console(listen: Option<SocketAddr>) -> Result<Exit> {
    let listen = listen.unwrap_or_else(|| ([127, 0, 0, 1], 0).into());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let guard = night::play().await?;
        Out::default()
            .trusted("Scripted agents have had a bad night with simulated services. Ctrl-C ends the demo.")?;
        let site = Site { listen, url: None, name: "demo".to_owned(), access: Default::default(), notify: None };
        console::serve(guard, site).await
    })
}

fn compare() -> Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let mut out = Out::default();
    out.trusted(OPENING)?;
    let mut scores = Vec::new();
    for (number, (title, fault)) in (1..).zip(ACTS) {
        out.trusted(&format!("\n{number}. {title}\n"))?;
        let without = tell(&mut out, "Without the guard", &runtime.block_on(play(fault, false))?)?;
        out.line("")?;
        let with = tell(&mut out, "With the guard", &runtime.block_on(play(fault, true))?)?;
        scores.push((title, without, with));
    }
    out.trusted(&format!("\n{:<24}{:>10}{:>16}", "Charges at the service", "without", "with the guard"))?;
    for (title, without, with) in &scores {
        out.line(format!("  {title:<22}{without:>10}{with:>16}"))?;
    }
    ensure!(scores.iter().all(|(_, _, with)| *with == 1), "the guard did not make each charge exactly once");
    out.trusted(&format!("\n{CLOSING}"))?;
    Ok(Exit::Done)
}

async fn play(fault: Fault, guarded: bool) -> Result<World> {
    let world = World::new(fault);
    let builder = || Guard::builder(MemoryLedger::default()).policy("demo.toml", POLICY).runtime(world.clone());
    let guard = guarded.then(|| builder().build()).transpose()?;
    for tries in 0..MAX_TRIES {
        world.tell("agent", if tries == 0 { "charges $20" } else { "times out, and charges $20 again" });
        let result = match &guard {
            Some(guard) => charge_through(guard, &world).await?,
            None => world.call("create_charge", CHARGE).ok(),
        };
        if let Some(result) = result {
            let charge: Value = serde_json::from_str(&result.value)?;
            world.tell("agent", format!("gets {}, and reports success", text(&charge, "id")));
            break;
        }
    }
    Ok(world)
}

async fn charge_through(guard: &Guard, world: &World) -> Result<Option<Outcome>> {
    let sent = std::cell::Cell::new(false);
    let tools = |request: Dispatch| {
        if !request.for_agent {
            let found = if world.count_charges() == 0 { "not there" } else { "it is there" };
            world.tell("guard", format!("looks for the charge: {found}"));
        } else if sent.replace(true) {
            world.tell("guard", "by the contract it can no longer land: sends it again");
        }
        std::future::ready(world.call(&request.tool, &request.args))
    };
    let answer = guard.call(Call::new("demo", "create_charge", CHARGE), &tools).await;
    answer.deliver().await?;
    answer.failure.clone().map_or(Ok(()), Err)?;
    Ok(answer.outcome.clone().filter(|_| !answer.is_error()))
}

/// Prints what happened, and gives the number of charges that the service holds.
fn tell(out: &mut Out, heading: &str, world: &World) -> Result<usize> {
    let (story, charges) = world.end();
    out.line(format!("   {heading}"))?;
    for Line { at_ms, who, what } in story {
        out.line(format!("     {}:{:02}  {who:<8} {what}", at_ms / 60_000, at_ms / 1000 % 60))?;
    }
    let held: Vec<_> =
        charges.iter().map(|charge| format!("{} ${}", text(charge, "id"), text(charge, "dollars"))).collect();
    let verdict = if held.len() > 1 { "  <- paid twice" } else { "" };
    out.line(format!("     The service holds {}: {}{verdict}", count(held.len(), "charge"), held.join(", ")))?;
    Ok(held.len())
}

fn text(object: &Value, name: &str) -> String {
    object.get(name).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned)).unwrap_or_default()
}
