use std::collections::BTreeMap;

use anyhow::{Result, bail};
use onceguard::Write;
use serde::Deserialize;
use serde_json::json;

use crate::exit::{Exit, Problem};
use crate::options::GuardArgs;
use crate::review;
use crate::terminal::Out;
use crate::write::{in_words, print_table, shorten, standing};

#[derive(clap::Args)]
pub struct Args {
    /// The task or conversation
    #[arg(long)]
    scope: String,
    /// The certificate as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    guard: GuardArgs,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Certificate {
    verdict: String,
    reasons: Vec<String>,
    has_task: bool,
    counts: BTreeMap<String, u64>,
    obligations: Vec<Obligation>,
    unknown: Vec<Write>,
    owed_writes: Vec<Write>,
    presumed: Vec<Write>,
    duplicates: Vec<Write>,
    contradicted: Vec<Write>,
    unverified: Vec<Write>,
    agent_releases: Vec<Write>,
    unfinished: Vec<Write>,
}

#[derive(Deserialize)]
struct Obligation {
    name: String,
    count: u64,
    met: u64,
    writes: Vec<Write>,
}

pub fn run(args: Args) -> Result<Exit> {
    let details = review::ask(&args.guard.reviewer()?, json!({"command": "certify", "scope": args.scope}))?;
    let certificate: Certificate = review::parse(&details)?;
    // Such a scope owes nothing, but a mistyped name must not pass for finished work.
    if certificate.counts.is_empty() && !certificate.has_task {
        let message = format!("the ledger has no write and no task in scope `{}`", args.scope);
        bail!(Problem::refused(message, "`onceguard list` shows each write's scope"));
    }
    let mut out = Out::default();
    if args.json {
        out.json(&details)?
    } else {
        print(&mut out, &args.scope, &certificate)?
    }
    Ok(if certificate.verdict == "complete" { Exit::Done } else { Exit::Refused })
}

fn print(out: &mut Out, scope: &str, certificate: &Certificate) -> Result<()> {
    out.line(format!("scope `{scope}`: {}", certificate.verdict.replace('-', " ")))?;
    certificate.reasons.iter().try_for_each(|reason| out.line(format!("  {reason}")))?;
    let counts: Vec<_> = certificate.counts.iter().map(|(state, count)| format!("{count} {state}")).collect();
    out.line(format!("writes: {}", if counts.is_empty() { "none".to_owned() } else { counts.join(", ") }))?;
    if !certificate.obligations.is_empty() {
        out.trusted("\nobligations")?;
        print_table(out, "  ", certificate.obligations.iter().map(obligation_row).collect())?;
    }
    let named = [
        ("outcome unknown", &certificate.unknown),
        ("did not happen, and still owed; `onceguard drop ID` gives one up", &certificate.owed_writes),
        (
            "sent again on the presumption that an earlier attempt was lost; `onceguard resolve ID applied` signs one off",
            &certificate.presumed,
        ),
        ("happened more than once", &certificate.duplicates),
        ("reported as applied, but a read did not show it", &certificate.contradicted),
        ("still to be verified by a read; `onceguard reconcile` makes it", &certificate.unverified),
        ("settled on the agent's word alone", &certificate.agent_releases),
        ("unfinished", &certificate.unfinished),
    ];
    for (heading, writes) in named.into_iter().filter(|(_, writes)| !writes.is_empty()) {
        out.trusted(&format!("\n{heading}"))?;
        let row = |write: &Write| [write.id.clone(), standing(write), shorten(&write.tool), shorten(&write.target)];
        print_table(out, "  ", writes.iter().map(row).collect())?;
    }
    Ok(())
}

fn obligation_row(Obligation { name, count, met, writes }: &Obligation) -> [String; 4] {
    let proof = |write: &Write| {
        write.evidence.iter().fold(write.id.clone(), |id, evidence| format!("{id} on {}", in_words(evidence)))
    };
    let proofs = writes.iter().map(proof).collect::<Vec<_>>().join("; ");
    [if met < count { "owed" } else { "met" }.to_owned(), name.clone(), format!("{met} of {count}"), proofs]
}
