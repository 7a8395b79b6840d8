//! The commands of people and harnesses.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::diagnostic::{Diagnostic, suggest};
use crate::base::json;
use crate::base::wit::Step;
use crate::command::decisions::SOMEONE;
use crate::command::{
    certify, decisions, draft, erase, examine, hear, lessons, publish, reconcile, sweep, undo, view, witness,
};
use crate::flow::{learn, run};
use crate::ledger::prune::PruneRequest;
use crate::ledger::store::Fault;
use crate::ledger::tx::Tx;
use crate::ledger::{halts, log, prune, writes};
use crate::policy;
use crate::record::attempt::Proof;
use crate::record::lesson::Offer;
use crate::record::loaded::LoadedWrite;
use crate::record::reply::{Code, StoredReply};
use crate::record::task::TaskSpec;
use crate::record::write::State;
use crate::report::{notice, step};
use crate::rules::release::{self, Claim, Ruling};

const COMMANDS: [&str; 31] = [
    "list",
    "show",
    "peek",
    "sweep",
    "hear",
    "erase",
    "resolve",
    "drop",
    "approve",
    "reject",
    "confirm",
    "halt",
    "halts",
    "begin",
    "certify",
    "reconcile",
    "examine",
    "undo",
    "prune",
    "policy",
    "unmatched",
    "explain",
    "draft",
    "recognise",
    "survey",
    "learn",
    "learned",
    "forget",
    "witness",
    "publish",
    "label",
];

/// A mistyped member is an error: `scop` must not halt every scope.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
enum Command {
    List(view::Listing),
    Show {
        id: Option<String>,
        key: Option<String>,
        marker: Option<String>,
        server: Option<String>,
        tenant: Option<String>,
        scope: Option<String>,
        reveal: Option<bool>,
        by: Option<String>,
    },
    Peek {
        id: String,
    },
    Sweep(sweep::Sweep),
    Hear(hear::Word),
    Erase {
        id: String,
        by: Option<String>,
        after: Option<String>,
    },
    Resolve {
        id: String,
        outcome: Claim,
        by: Option<String>,
        note: Option<String>,
        attempt: Option<usize>,
        state: Option<State>,
        force: Option<bool>,
        items: Option<Vec<usize>>,
    },
    Drop {
        id: String,
        by: Option<String>,
        note: Option<String>,
        attempt: Option<usize>,
        state: Option<State>,
    },
    Approve(Answer),
    Reject(Answer),
    Confirm {
        id: String,
        by: Option<String>,
    },
    Halt {
        scope: Option<String>,
        lift: Option<bool>,
        by: Option<String>,
    },
    Halts {},
    Begin {
        scope: String,
        task: Option<TaskFile>,
        spec: Option<Value>,
    },
    Certify {
        scope: String,
    },
    Reconcile {
        id: String,
        by: Option<String>,
        current: Option<bool>,
    },
    Examine {
        id: String,
        pages: Option<Vec<examine::Page>>,
    },
    Undo {
        id: String,
        by: Option<String>,
        definitions: Option<Vec<Value>>,
        drops: Option<Vec<String>>,
    },
    Prune {
        older_than: Option<String>,
        after: Option<String>,
        dry_run: Option<bool>,
    },
    Policy {},
    Unmatched {
        server: Option<String>,
        tools: Vec<String>,
        task: Option<TaskFile>,
    },
    Explain {
        server: Option<String>,
        definitions: Vec<Value>,
        pack: Option<String>,
    },
    Draft {
        server: Option<String>,
        definitions: Vec<Value>,
    },
    Recognise {
        tools: Vec<String>,
    },
    Survey {
        server: Option<String>,
        definitions: Vec<Value>,
        pack: Option<String>,
        learn: Option<bool>,
    },
    Learn {
        id: String,
        offer: Offer,
        force: Option<bool>,
    },
    Learned {
        server: Option<String>,
    },
    Forget {
        server: Option<String>,
        tool: String,
        by: Option<String>,
    },
    Witness(witness::Report),
    Publish {
        server: Option<String>,
        definitions: Vec<Value>,
        pack: Option<String>,
    },
    Label {
        server: Option<String>,
        tool: String,
        call_id: Option<String>,
    },
}

/// A person's answer to a request for approval.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    id: String,
    by: Option<String>,
    attempt: Option<usize>,
    state: Option<State>,
}

#[derive(Deserialize)]
struct TaskFile {
    name: String,
    text: String,
}

pub fn run(tx: &mut Tx, command: &str) -> Result<Step, Fault> {
    match parse_command(tx, command) {
        Err(reason) => run::answer(tx, StoredReply::refusal(Code::Invalid, reason)),
        // These need no ledger, and a host may ask them before a read.
        Ok(
            command @ (Command::Policy {}
            | Command::Unmatched { .. }
            | Command::Explain { .. }
            | Command::Draft { .. }
            | Command::Recognise { .. }
            | Command::Survey { .. }
            | Command::Publish { .. }
            | Command::Label { .. }),
        ) => carry_out(tx, command),
        // It runs under the ticket of a call that is under way, and repeating it changes nothing.
        Ok(command @ Command::Witness(_)) => carry_out(tx, command),
        // These store no ticket.
        Ok(command @ (Command::Peek { .. } | Command::Erase { .. })) => carry_out(tx, command),
        Ok(command) => run::once(tx, |tx| carry_out(tx, command)),
    }
}

fn carry_out(tx: &mut Tx, command: Command) -> Result<Step, Fault> {
    let policy = tx.policy;
    let reply = match command {
        Command::List(listing) => view::list(tx, &listing)?,
        // Its reply is not stored, since it may hold secrets.
        Command::Show { id, key, marker, server, tenant, scope, reveal, by } => {
            let revealed_to = (reveal == Some(true)).then(|| by.as_deref().unwrap_or(SOMEONE));
            let show = |tx: &mut Tx, loaded| {
                view::show(tx, loaded, revealed_to).and_then(|shown| step::reply(tx, &shown)).map(Step::Reply)
            };
            match (id, key.is_some() || marker.is_some()) {
                (Some(id), false) => return with_write(tx, &id, show),
                (None, true) => match hear::named_by(tx, &hear::Word::naming(key, marker, server, tenant, scope))? {
                    Ok(named) => return show(tx, named.loaded),
                    Err(refusal) => refusal,
                },
                _ => StoredReply::refusal(Code::Invalid, "`show` needs one of `id`, `key` and `marker`".to_owned()),
            }
        }
        Command::Peek { id } => return with_write(tx, &id, |tx, loaded| run::answer(tx, view::peek(tx, &loaded))),
        Command::Sweep(request) => return sweep::run(tx, &request),
        Command::Hear(word) => hear::take(tx, &word)?,
        Command::Erase { id, by, after } => {
            let by = by.as_deref().unwrap_or(SOMEONE);
            return with_write(tx, &id, |tx, loaded| erase::page(tx, loaded, by, after.as_deref()));
        }
        Command::Resolve { id, outcome, by, note, attempt, state, force, items } => {
            let ruling = Ruling { outcome, by, note, attempt, force: force == Some(true), items };
            return with_write_as_seen(tx, &id, (None, state), |tx, loaded| {
                decisions::settle(tx, loaded, ruling, Proof::Person).and_then(|reply| run::answer(tx, reply))
            });
        }
        Command::Drop { id, by, note, attempt, state } => {
            return with_write_as_seen(tx, &id, (attempt, state), |tx, loaded| {
                decisions::drop_owed(tx, loaded, by, note).and_then(|reply| run::answer(tx, reply))
            });
        }
        Command::Approve(Answer { id, by, attempt, state }) => {
            return with_write_as_seen(tx, &id, (attempt, state), |tx, loaded| {
                decisions::answer_approval(tx, loaded, true, by)
            });
        }
        Command::Reject(Answer { id, by, attempt, state }) => {
            return with_write_as_seen(tx, &id, (attempt, state), |tx, loaded| {
                decisions::answer_approval(tx, loaded, false, by)
            });
        }
        Command::Confirm { id, by } => decisions::confirm(tx, &id, by.as_deref().unwrap_or(SOMEONE), None)?,
        Command::Halt { scope, lift, by } => decisions::halt(tx, scope.as_deref(), lift == Some(true), by)?,
        Command::Halts {} => StoredReply::done(json!({ "halts": halts::all(tx)? })),
        Command::Begin { scope, task, spec } => match parse_task(tx, task, spec) {
            Ok(spec) => decisions::begin_task(tx, &scope, spec)?,
            Err(diagnostics) => {
                let lines: Vec<_> = diagnostics.iter().map(Diagnostic::to_string).collect();
                StoredReply::refusal(Code::Invalid, lines.join("\n")).with("diagnostics", json!(diagnostics))
            }
        },
        Command::Certify { scope } => certify::scope(tx, &scope, None)?,
        Command::Reconcile { id, by, current } => {
            return with_arguments(tx, &id, |tx, loaded| reconcile::begin(tx, loaded, by, current == Some(true)));
        }
        Command::Examine { id, pages } => {
            return with_arguments(tx, &id, |tx, loaded| {
                examine::read_back(tx, loaded, pages.unwrap_or_default()).and_then(|reply| run::answer(tx, reply))
            });
        }
        Command::Undo { id, by, definitions, drops } => {
            return with_arguments(tx, &id, |tx, loaded| {
                undo::begin(tx, loaded, by, &definitions.unwrap_or_default(), drops)
            });
        }
        Command::Prune { older_than, after, dry_run } => {
            match older_than.map(|text| policy::duration_ms("older_than", &text)).transpose() {
                Ok(older_than_ms) => {
                    prune_page(tx, PruneRequest { older_than_ms, after, dry_run: dry_run == Some(true) })?
                }
                Err((message, help)) => StoredReply::refusal(Code::Invalid, format!("{message}; {help}")),
            }
        }
        Command::Policy {} => StoredReply::done(policy.describe()),
        Command::Unmatched { server, tools, task } => {
            // `begin` is what reports a task that cannot be read.
            let task = parse_task(tx, task, None).ok();
            let warnings = policy::unmatched::warnings(policy, task.as_ref(), &server.unwrap_or_default(), &tools);
            StoredReply::done(json!({ "warnings": warnings }))
        }
        Command::Explain { server, definitions, pack } => {
            StoredReply::done(policy.explain(server.as_deref().unwrap_or_default(), &definitions, pack.as_deref()))
        }
        Command::Draft { server, definitions } => {
            StoredReply::done(draft::tools(policy, server.as_deref().unwrap_or_default(), &definitions))
        }
        Command::Survey { server, definitions, pack, learn } => {
            let server = server.as_deref().unwrap_or_default();
            StoredReply::done(policy::survey(policy, server, &definitions, pack.as_deref(), learn == Some(true)))
        }
        Command::Publish { server, definitions, pack } => match &tx.options.gate {
            Some(gate) => {
                let server = server.as_deref().unwrap_or_default();
                StoredReply::done(publish::tools(tx, gate, server, &definitions, pack.as_deref()))
            }
            None => StoredReply::refusal(Code::Refused, "only a gate can `publish`".to_owned()),
        },
        Command::Label { server, tool, call_id } => {
            StoredReply::done(notice::label::of_result(tx.ticket_id, server.as_deref(), &tool, call_id.as_deref()))
        }
        Command::Learn { id, offer, force } => {
            return with_arguments(tx, &id, |tx, loaded| learn::begin(tx, &loaded, offer, force == Some(true)));
        }
        // Its reply is not stored, since that would take the place of the call's ticket.
        Command::Witness(report) => {
            return witness::take(tx, report).and_then(|reply| step::reply(tx, &reply)).map(Step::Reply);
        }
        Command::Learned { server } => lessons::list(tx, server.as_deref())?,
        Command::Forget { server, tool, by } => lessons::forget(tx, server.as_deref(), &tool, by.as_deref())?,
        Command::Recognise { tools } => {
            let found = policy.recognise(&tools);
            let reply = StoredReply::done(json!({ "pack": found.first() }));
            found.with_prefixes().into_iter().fold(reply, |reply, packs| reply.with("packs", packs))
        }
    };
    run::answer(tx, reply)
}

fn parse_command(tx: &Tx, text: &str) -> Result<Command, String> {
    let limits = tx.policy.limits();
    if text.len() > limits.message_bytes {
        return Err(format!("the command is {} bytes, over the limit of {}", text.len(), limits.message_bytes));
    }
    let mut members = json::parse(text, limits.depth).map_err(|reason| format!("the command is {reason}"))?;
    let name = members.as_object_mut().and_then(|members| members.remove("command"));
    let name = name.as_ref().and_then(Value::as_str).ok_or("the command has no `command` member")?;
    if !COMMANDS.contains(&name) {
        let help = suggest(name, &COMMANDS).map(|known| format!("; did you mean `{known}`?")).unwrap_or_default();
        return Err(format!("there is no command {}{help}", notice::quoted(name)));
    }
    serde_json::from_str(&json!({ name: members }).to_string())
        .map_err(|error| format!("`{name}` is not valid: {error}"))
}

fn parse_task(tx: &Tx, file: Option<TaskFile>, spec: Option<Value>) -> Result<TaskSpec, Vec<Diagnostic>> {
    let max_bytes = tx.policy.limits().policy_bytes;
    match (file, spec) {
        (Some(file), None) if file.text.len() > max_bytes => Err(vec![Diagnostic::plain(
            format!("the task is {} bytes, over the limit of {max_bytes}", file.text.len()),
            None,
        )]),
        (Some(file), None) => TaskSpec::from_toml(&file.name, &file.text),
        (None, Some(spec)) => TaskSpec::from_json(&spec),
        _ => Err(vec![Diagnostic::plain("`begin` needs either `task` or `spec`", None)]),
    }
}

fn with_write(
    tx: &mut Tx,
    id: &str,
    command: impl FnOnce(&mut Tx, LoadedWrite) -> Result<Step, Fault>,
) -> Result<Step, Fault> {
    match writes::find_named(tx, id)? {
        Some(loaded) => command(tx, loaded),
        None => run::answer(tx, StoredReply::refusal(Code::NotFound, notice::refusal::no_such("write", id))),
    }
}

/// For a decision whose giver saw the write with this many attempts, and in this state. Two people may be looking at
/// the same attempt, and the second must not overrule the first unawares.
fn with_write_as_seen(
    tx: &mut Tx,
    id: &str,
    (attempts, state): (Option<usize>, Option<State>),
    command: impl FnOnce(&mut Tx, LoadedWrite) -> Result<Step, Fault>,
) -> Result<Step, Fault> {
    with_write(tx, id, |tx, loaded| {
        let (write, now) = (&loaded.write, loaded.write.shown_state(&loaded.contract, tx.now));
        let reason = match (attempts, state) {
            (Some(seen), _) if seen != write.attempts.len() => release::out_of_date(write, seen),
            (_, Some(seen)) if seen != now => {
                format!("write {} was `{seen}`, and is now `{now}`; look again", write.id)
            }
            _ => return command(tx, loaded),
        };
        run::answer(tx, StoredReply::refusal(Code::Refused, reason).with("attempts", write.attempts.len()))
    })
}

/// For a command that builds a request from the write's arguments.
fn with_arguments(
    tx: &mut Tx,
    id: &str,
    command: impl FnOnce(&mut Tx, LoadedWrite) -> Result<Step, Fault>,
) -> Result<Step, Fault> {
    with_write(tx, id, |tx, loaded| match loaded.write.is_erased() {
        true => Ok(step::refusal(
            Code::Refused,
            format!("write {} is erased, and this needs its arguments", loaded.write.id),
        )),
        false => command(tx, loaded),
    })
}

fn prune_page(tx: &mut Tx, request: PruneRequest) -> Result<StoredReply, Fault> {
    let dry_run = request.dry_run;
    let Some(report) = prune::page(tx, request)? else {
        return Ok(StoredReply::refusal(Code::Invalid, "`after` is not a `next` that `prune` gave".to_owned()));
    };
    if report.pruned > 0 && !dry_run {
        log::entry(tx, "prune", None).with("pruned", report.pruned).log(&mut tx.store);
    }
    Ok(StoredReply::done(json!(report)))
}
