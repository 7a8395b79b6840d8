//! Says what is guarded, and what is wrong. It calls no tool, and changes no client's file and no ledger.

mod examine;
mod faults;
mod launch;
mod report;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use self::examine::Examined;
use self::launch::{Launch, Variables};
use self::report::{Finding, Guarding, Report, Server};
use super::setup::clients::{self, Client, ConfigArg, Source};
use super::setup::entry::{self, Entry, Fields, Wrapper};
use super::setup::hooks::{self, Hook};
use super::setup::plan::Config;
use super::setup::{program, secrets, wrap};
use crate::exit::Exit;
use crate::origin::parse_period;
use crate::terminal::Out;

const SERVERS_AT_ONCE: usize = 8;
const NOT_STARTED: &str = "run its command by hand to see its messages; give `--timeout` if it is slow, or \
                           `--trust-project` if it must start in this folder";
const UNTRUSTED: &str = "not examined, since a project's file can run anything; give `--trust-project` if you trust it";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    config: ConfigArg,
    /// Print each server and each problem as a JSON object on a line
    #[arg(long)]
    json: bool,
    /// Start no server, and so list no tools
    #[arg(long)]
    no_start: bool,
    /// Start the servers of this project's files too, which runs whatever they name
    #[arg(long)]
    trust_project: bool,
    /// How long a server may take to list its tools
    #[arg(long, value_name = "DURATION", value_parser = parse_period, default_value = "20s")]
    timeout: Duration,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(hide = true)]
    Examine(Box<examine::Args>),
}

/// An examination that is still to run, and the server that it is about. A hook's is about none.
struct Case {
    subject: String,
    server: Option<usize>,
    launch: Launch,
}

struct Doctor {
    args: Args,
    /// The current folder, and those above it in its repository.
    here: Vec<PathBuf>,
    report: Report,
    cases: Vec<Case>,
}

pub fn run(args: Args, program: &OsStr) -> Result<Exit> {
    if let Some(Command::Examine(args)) = &args.command {
        return examine::run(args);
    }
    let sources = args.config.sources()?;
    let mut doctor = Doctor { args, here: clients::project_folders(), report: Report::default(), cases: Vec::new() };
    let read = |source| Config::read(source).map_err(|error| doctor.report.add(Finding::of(&error, ""))).ok();
    let configs: Vec<_> = sources.into_iter().filter_map(read).collect();
    let mut hooks = hooks::find(configs.iter().flat_map(|config| &config.entries));
    hooks.retain(|_| doctor.args.config.config.is_none() || configs.iter().any(|it| it.source.client.is_claude_code()));
    hooks.iter().for_each(|hook| doctor.see_hook(hook, &hooks));
    for Config { source, entries, .. } in &configs {
        entries.iter().for_each(|entry| doctor.see_server(source, entry, &hooks));
    }
    if doctor.cases.is_empty() {
        // The ledger and the cache that a first `install` would use.
        doctor.see_guard("the default guard", Vec::new(), None);
    }
    doctor.examine(&program::locate(program)?);
    let (report, mut out) = (doctor.report, Out::default());
    if doctor.args.json {
        report.print_json(&mut out)?;
    } else {
        report.print(&mut out)?;
    }
    Ok(if report.problems.is_empty() { Exit::Done } else { Exit::Refused })
}

impl Doctor {
    /// Of a file that came with a project. The flag speaks of the project that the user is in, or has named.
    fn trusts(&self, project: Option<&Path>) -> bool {
        let is_meant = |project| self.args.config.config.is_some() || self.here.iter().any(|here| here == project);
        project.is_none_or(|project| self.args.trust_project && is_meant(project))
    }

    fn see_hook(&mut self, hook: &Hook, all: &[Hook]) {
        let subject = format!("the hook in `{}`", hook.settings.display());
        faults::of_hook(hook, all).for_each(|fault| self.report.add(fault.about(&subject)));
        if self.trusts(hook.project.as_deref()) {
            self.see_guard(&subject, hook_flags(hook), hook.project.as_deref());
        }
    }

    fn see_guard(&mut self, subject: &str, flags: Vec<String>, workspace: Option<&Path>) {
        let launch = Variables { client: Client::ClaudeCode, workspace }.launch(&unstarted(flags), &Fields::new());
        self.cases.extend(launch.ok().map(|launch| Case { subject: subject.to_owned(), server: None, launch }));
    }

    fn see_server(&mut self, source: &Source, entry: &Entry, hooks: &[Hook]) {
        let subject = format!("`{}` in `{}`", entry.label(), source.path.display());
        let hooks: Vec<_> = hooks.iter().filter(|hook| hook.meets(source.client, entry)).collect();
        let (proxy, proxies) = (Wrapper::of(&entry.fields), entry::proxies(&entry.fields));
        let (guard, hook) = match hooks.iter().find(|hook| hook.takes_all_of(entry)) {
            _ if entry::is_guarded(&entry.fields) => (Guarding::Proxy, None),
            Some(hook) => (Guarding::Hook, Some(*hook)),
            None => (if proxies > 0 { Guarding::Shadow } else { Guarding::None }, None),
        };
        faults::of_entry(&entry.fields, &hooks).into_iter().for_each(|fault| self.report.add(fault.about(&subject)));
        let mut notes = Vec::new();
        if guard == Guarding::Hook && source.client == Client::Several {
            notes.push("only in Claude Code, and not in the other clients that read this file".to_owned());
        }
        notes.extend(hook.and_then(|it| it.project.as_ref()).map(|it| format!("only in `{}`", it.display())));
        let name = match hook {
            Some(_) => Some(hooks::spelled(entry.name())),
            None => proxy.as_ref().and_then(|proxy| proxy.values("--server").first().map(|name| (*name).to_owned())),
        };
        let examined = match (guard, hook, proxy) {
            (Guarding::None, ..) => Err(advice(source, entry, !hooks.is_empty())),
            _ if !self.trusts(source.project.as_deref()) => Err(UNTRUSTED.to_owned()),
            (_, Some(hook), _) if !self.trusts(hook.project.as_deref()) => Err(UNTRUSTED.to_owned()),
            (_, Some(hook), _) => {
                as_if_proxied(hook, source.client, entry).map(|fields| (Wrapper::of(&fields), fields))
            }
            (.., proxy) => Ok((proxy, entry.fields.clone())),
        };
        match examined {
            Ok((Some(proxy), fields)) => notes.extend(self.add_case(subject, source.client, entry, &proxy, &fields)),
            Ok((None, _)) => notes.push("not examined, since another program starts its proxy".to_owned()),
            Err(note) => notes.push(note),
        }
        self.report.servers.push(Server {
            client: source.client.name(),
            file: source.path.clone(),
            project: entry.project.clone(),
            name: entry.name().to_owned(),
            label: entry.label(),
            guard,
            disabled: entry.is_disabled,
            server: name,
            ledger: None,
            tools: None,
            notes,
        });
    }

    /// Gives the reason if the server will not be started, in which case its guard is still examined.
    fn add_case(
        &mut self,
        subject: String,
        client: Client,
        entry: &Entry,
        proxy: &Wrapper,
        fields: &Fields,
    ) -> Option<String> {
        let here = self.here.first().filter(|_| self.args.trust_project);
        let variables = Variables { client, workspace: entry.project.as_ref().or(here).map(PathBuf::as_path) };
        let mut words = proxy.arguments();
        let is_elsewhere = entry.project.as_ref().is_some_and(|it| !self.here.contains(it));
        let mut why_not = if self.args.no_start || entry.is_disabled {
            Some(String::new())
        } else if is_elsewhere && self.args.config.config.is_none() {
            Some("run `doctor` in its project".to_owned())
        } else {
            may_ask_to_sign_in(proxy).then(|| "it may need a sign-in; use `onceguard policy explain --url`".to_owned())
        };
        if why_not.is_none() {
            words.insert(0, format!("--start-within={}s", self.args.timeout.as_secs()));
        }
        let launch = variables.launch(&words, fields).or_else(|error| {
            why_not.get_or_insert(format!("{error:#}"));
            let mut guard = proxy.clone();
            ["--url", "--account", "--header-env", "--header-file"].into_iter().for_each(|flag| guard.remove(flag));
            variables.launch(&unstarted(guard.flags), &Fields::new())
        });
        let server = Some(self.report.servers.len());
        self.cases.extend(launch.ok().map(|launch| Case { subject, server, launch }));
        why_not.filter(|why| !why.is_empty()).map(|why| format!("its tools were not listed: {why}"))
    }

    /// A server that several clients start alike is started once.
    fn examine(&mut self, program: &str) {
        let mut launches: Vec<&Launch> = Vec::new();
        for case in &self.cases {
            launches.extend(Some(&case.launch).filter(|launch| !launches.contains(launch)));
        }
        let mut results: Vec<Examined> = Vec::new();
        for some in launches.chunks(SERVERS_AT_ONCE) {
            std::thread::scope(|scope| {
                let running: Vec<_> = some.iter().map(|launch| scope.spawn(|| launch.examine(program))).collect();
                results.extend(running.into_iter().map(|thread| thread.join().unwrap_or_default()));
            });
        }
        for Case { subject, server, launch } in &self.cases {
            let found = launches.iter().zip(&results).find(|(examined, _)| **examined == launch);
            let Examined { ledger, own, shared, tools, failure } = found.map(|it| it.1.clone()).unwrap_or_default();
            let own = own.into_iter().chain(failure.map(|failure| Finding::new(failure, NOT_STARTED)));
            own.map(|finding| finding.about(subject)).chain(shared).for_each(|finding| self.report.add(finding));
            if let Some(server) = server.and_then(|index| self.report.servers.get_mut(index)) {
                (server.ledger, server.tools) = (ledger, tools);
            }
        }
    }
}

/// With no credential of its own, a server at a URL may open a browser.
fn may_ask_to_sign_in(proxy: &Wrapper) -> bool {
    let is_credential = |pair: &&str| pair.split_once('=').is_some_and(|(name, _)| secrets::names_one(name));
    let has_credential = proxy.values("--header-env").iter().any(is_credential);
    proxy.server.is_empty() && !has_credential && proxy.values("--header-file").is_empty()
}

/// The proxy's flags need a server, even if it is not started.
fn unstarted(flags: Vec<String>) -> Vec<String> {
    flags.into_iter().chain(["--".to_owned(), "none".to_owned()]).collect()
}

fn hook_flags(hook: &Hook) -> Vec<String> {
    ["--hook".to_owned()].into_iter().chain(hook.flags.iter().cloned()).collect()
}

/// A hook's server is examined through the entry that `install` would write, with the hook's flags.
fn as_if_proxied(hook: &Hook, client: Client, entry: &Entry) -> Result<Fields, String> {
    let flags = hook_flags(hook).into_iter().chain([format!("--server={}", hooks::spelled(entry.name()))]).collect();
    let proxy = Wrapper { program: "onceguard".into(), flags, server: Vec::new() };
    let unlisted = |_| "its tools were not listed: only Claude Code can reach it".to_owned();
    wrap::with(proxy, client, &entry.fields, true).map_err(unlisted)
}

/// How an unguarded server could be guarded.
fn advice(source: &Source, entry: &Entry, meets_a_hook: bool) -> String {
    let proxy = Wrapper { program: String::new(), flags: Vec::new(), server: Vec::new() };
    match wrap::with(proxy, source.client, &entry.fields, false) {
        _ if meets_a_hook => "the hook's matcher takes only some of its tools".to_owned(),
        Ok(_) if source.is_shared() => "`onceguard install --shared` guards it".to_owned(),
        Ok(_) => "`onceguard install` guards it".to_owned(),
        Err(obstacle) => format!("`onceguard install` leaves it alone: {obstacle}"),
    }
}
