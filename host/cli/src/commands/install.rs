use std::ffi::OsStr;

use anyhow::{Result, ensure};
use onceguard::{MemoryLedger, SqliteLedger};

use super::setup::clients::{self, Client, ConfigArg};
use super::setup::entry::{self, Entry, Fields, INSTALLED, Wrapper};
use super::setup::hooks::{self, Hook, SKIP_PROXIED};
use super::setup::names::Names;
use super::setup::plan::{Config, Edit, Plan, show_change};
use super::setup::program::{self, Flag, flag_words};
use super::setup::wrap::{self, Obstacle};
use super::setup::{config, folder_in};
use crate::exit::{Exit, Problem};
use crate::options::{GuardArgs, Place};
use crate::origin::RefreshArg;
use crate::terminal::Out;

/// What a shared file calls the program, which each machine finds on its own PATH.
const BARE: &str = "onceguard";
const TWO_ACCOUNTS: &str =
    "another entry has its URL, and their proxies would share one sign-in; add each by hand, with its own `--account`";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Do not ask
    #[arg(long)]
    yes: bool,
    /// Also change the project's files that git does not ignore. Whoever shares them then needs `onceguard` on PATH
    #[arg(long, conflicts_with_all = ["policies", "ledger", "guard", "keys"])]
    shared: bool,
    /// Guard the remote server of this name, although the proxy may have to sign in to it. Repeat it for several
    #[arg(long, value_name = "NAME")]
    remote: Vec<String>,
    #[command(flatten)]
    guard: GuardArgs,
    #[command(flatten)]
    refresh: RefreshArg,
}

struct Installer {
    program: String,
    /// The guard's flags that the user gave.
    given: Vec<Flag>,
    /// For a new entry, where the user gave no ledger.
    ledger: Option<Flag>,
    hooks: Vec<Hook>,
    names: Names,
    args: Args,
}

pub fn run(args: Args, program: &OsStr) -> Result<Exit> {
    let (mut plan, mut out) = (Plan::default(), Out::default());
    let configs = plan.read(args.config.sources()?);
    let entries = || configs.iter().flat_map(|config| &config.entries);
    for name in &args.remote {
        let unknown = Problem::usage(format!("no server is named `{name}`"), "give `--remote` a name from the file");
        ensure!(entries().any(|entry| entry.name() == name), unknown);
    }
    if entries().next().is_none() {
        out.line("found no MCP server; run this in a project's folder, or name a file with `--config`")?;
    } else {
        // A policy that does not load would stop every server. This also compiles the component, which a client
        // might not wait for.
        args.guard.builder_on(MemoryLedger::default()).build()?;
    }
    let mut installer = Installer {
        program: program::locate(program)?,
        given: program::guard_flags(&args.guard, &args.refresh)?,
        ledger: moved_ledger(&args.guard)?,
        hooks: hooks::find(entries()),
        names: Names::default(),
        args,
    };
    let others = if installer.args.config.config.is_some() { clients::all() } else { Vec::new() };
    let others: Vec<_> = others.into_iter().filter_map(|source| Config::read(source).ok()).collect();
    for Config { source, entries, .. } in configs.iter().chain(&others) {
        entries.iter().for_each(|entry| installer.names.reserve(source.client, entry));
    }
    for config in configs.iter().filter(|config| !config.entries.is_empty()) {
        plan.add(config, installer.edit(&mut out, config));
    }
    if let Some(Place::Url(_)) = installer.args.guard.ledger.given() {
        out.line("the ledger's password is never stored here; put it in ~/.pgpass")?;
    }
    plan.carry_out(&mut out, installer.args.yes)
}

/// Several clients pass on only a few variables, and their proxies would not find a data folder that one has moved.
fn moved_ledger(guard: &GuardArgs) -> Result<Option<Flag>> {
    if guard.ledger.given().is_some() || folder_in("XDG_DATA_HOME").is_none() {
        return Ok(None);
    }
    Ok(Some(("--ledger".into(), Some(program::absolute(&SqliteLedger::default_path()?)?))))
}

impl Installer {
    fn edit(&mut self, out: &mut Out, Config { source, file, entries }: &Config) -> Result<Edit> {
        let (is_shared, mut changes) = (source.is_shared(), Vec::new());
        out.line(source.heading())?;
        for entry in entries {
            let changed = match Wrapper::of(&entry.fields).filter(Wrapper::is_installed) {
                Some(proxy) => self.updated(proxy, entry, is_shared).map(|new| ("bring up to date", new)),
                None if shares_its_url(entry, entries) => Err(TWO_ACCOUNTS.into()),
                None => self.guarded(source.client, entry, is_shared).map(|new| ("guard", new)),
            };
            match changed {
                Ok((verb, new)) => {
                    show_change(out, entry, verb, &new)?;
                    changes.push((entry, new));
                }
                Err(why) => out.line(format!("  {}: left alone: {why}", entry.label()))?,
            }
        }
        out.line("")?;
        let (_, original) = wrap::undone(source, &file.text, entries)?;
        Ok(Edit { text: config::with_changes(source, &file.text, &changes)?, original: Some(original) })
    }

    fn guarded(&mut self, client: Client, entry: &Entry, is_shared: bool) -> Result<Fields, Obstacle> {
        if entry::proxies(&entry.fields) > 0 {
            return Err("it is behind a proxy that was put there by hand".into());
        }
        self.hooks.iter().filter(|hook| hook.meets(client, entry)).try_for_each(|it| gives_way(it, client, entry))?;
        let flags = ["--server", &self.names.give(entry), "--repeat", "auto", INSTALLED].map(str::to_owned);
        let mut proxy = Wrapper { program: BARE.into(), flags: flags.into(), server: Vec::new() };
        if !is_shared {
            proxy.program.clone_from(&self.program);
            proxy.flags.extend(flag_words(&self.given).chain(flag_words(self.ledger.as_slice())));
        }
        let is_vouched_for = self.args.remote.iter().any(|name| name == entry.name());
        let fields = wrap::with(proxy, client, &entry.fields, is_vouched_for)?;
        if is_shared && !self.args.shared {
            return Err("git does not ignore this file, so others may use it; give `--shared` to change it".into());
        }
        Ok(fields)
    }

    /// Its name stays, for its open writes are under it. So does each flag that was not given again.
    fn updated(&self, old: Wrapper, entry: &Entry, is_shared: bool) -> Result<Fields, Obstacle> {
        let mut proxy = old.clone();
        if is_shared && self.args.shared {
            proxy.program = BARE.into();
        } else if !(is_shared && old.program == BARE) {
            proxy.program.clone_from(&self.program);
            let has = |(flag, value): &Flag| {
                let wanted = self.given.iter().filter(|it| it.0 == *flag).filter_map(|it| it.1.as_deref());
                if value.is_some() { wanted.eq(old.values(flag)) } else { old.flags.contains(flag) }
            };
            let new: Vec<_> = self.given.iter().filter(|flag| !has(flag)).cloned().collect();
            new.iter().for_each(|(flag, _)| proxy.remove(flag));
            proxy.flags.extend(flag_words(&new));
        }
        let mut fields = entry.fields.clone();
        proxy.put_in(&mut fields);
        if proxy == old { Err("it is guarded already".into()) } else { Ok(fields) }
    }
}

/// A client keeps a sign-in for each entry, so two that look alike may be two accounts.
fn shares_its_url(entry: &Entry, all: &[Entry]) -> bool {
    let has_headers = |it: &Entry| it.fields.keys().any(|key| key.ends_with("headers"));
    let url = |it: &Entry| entry::url(&it.fields).filter(|_| !has_headers(it)).map(|(_, url)| url.to_owned());
    url(entry).is_some() && all.iter().filter(|it| it.project == entry.project && url(it) == url(entry)).count() > 1
}

/// A server that the hook guards gets a proxy only where that guards more, and the hook will then leave it alone.
fn gives_way(hook: &Hook, client: Client, entry: &Entry) -> Result<(), Obstacle> {
    let is_everywhere = hook.project.is_none() || entry.project.is_some();
    let why = if client == Client::ClaudeCode && is_everywhere && hook.takes_all_of(entry) {
        ""
    } else if hook.has_policy() {
        " in Claude Code, with a policy that a proxy would set aside"
    } else if !hook.has(SKIP_PROXIED) {
        " in Claude Code; run `onceguard hook install` again, and it can have a proxy instead"
    } else {
        return Ok(());
    };
    Err(format!("the hook in `{}` guards it{why}", hook.settings.display()))
}
