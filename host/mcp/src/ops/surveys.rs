//! What the guard makes of each list of tools. Sessions share it, so a list is surveyed, and warned of, only once.

use std::sync::{Arc, Mutex, OnceLock};

use onceguard::{Guard, Offers, Survey};
use sha2::{Digest, Sha256};

use crate::recent::Recent;
use crate::wire::json::Object;
use crate::{Options, lock, log};

/// By a digest of all that goes into one. Callers with other rights may each see another list.
#[derive(Default)]
pub(crate) struct Surveys(Mutex<Recent<[u8; 32], Arc<Surveyed>, 16>>);

/// A survey that is made when it is first needed.
pub(crate) struct Surveyed {
    /// Taken when the survey is made, so that a replaced guard is not kept.
    job: Mutex<Option<Job>>,
    offers: OnceLock<Offers>,
}

struct Job {
    guard: Guard,
    survey: Survey,
    definitions: Vec<Arc<str>>,
    pack: Option<String>,
    options: Options,
}

impl Surveys {
    pub fn of(
        &self,
        (guard, generation): (&Guard, u64),
        definitions: &[Arc<str>],
        pack: Option<&str>,
        options: &Options,
    ) -> Option<Arc<Surveyed>> {
        let start = Sha256::new_with_prefix(format!("{generation} {pack:?}"));
        let key = definitions.iter().fold(start, |digest, it| digest.chain_update(it.as_bytes())).finalize().into();
        let known = &mut *lock(&self.0);
        if known.get(&key).is_none() {
            let survey = Survey::new(&options.server, definitions).inspect_err(complain).ok()?;
            let job = Mutex::new(Some(Job {
                guard: guard.clone(),
                survey: survey.pack(pack).learn(options.learn),
                definitions: definitions.to_vec(),
                pack: pack.map(str::to_owned),
                options: options.clone(),
            }));
            known.insert(key, Arc::new(Surveyed { job, offers: OnceLock::new() }));
        }
        known.get(&key).cloned()
    }
}

impl Surveyed {
    /// On a thread of its own, since a long list would hold up every session.
    pub fn begin(self: &Arc<Self>) -> Option<tokio::task::JoinHandle<()>> {
        let this = self.offers.get().is_none().then(|| self.clone())?;
        Some(tokio::task::spawn_blocking(move || _ = this.offers.get_or_init(|| this.make().unwrap_or_default())))
    }

    pub async fn offer_for(self: &Arc<Self>, tool: &str) -> Option<String> {
        if let Some(making) = self.begin() {
            making.await.ok()?;
        }
        self.offers.get()?.of(tool).map(str::to_owned)
    }

    fn make(&self) -> Option<Offers> {
        let job = lock(&self.job).take()?;
        job.say_what_applies();
        let offers = job.guard.survey(&job.survey).inspect_err(complain).ok()?;
        offers.warnings.iter().for_each(log);
        Some(offers)
    }
}

impl Job {
    /// With no tools, the server did not list them, and nothing is known of what fits.
    fn say_what_applies(&self) {
        let Self { guard, definitions, pack, options: Options { server, task, .. }, .. } = self;
        let names: Vec<_> = definitions.iter().filter_map(|it| Object::of(Some(it)).string("name")).collect();
        if names.is_empty() {
            return;
        }
        for found in pack.iter().flat_map(|packs| packs.split(',')) {
            let (pack, prefix) = found.split_once('=').unwrap_or((found, ""));
            let behind = if prefix.is_empty() { String::new() } else { format!(" that start with `{prefix}`") };
            tracing::info!("the pack `{pack}` applies to the tools of server `{server}`{behind}");
        }
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        match guard.unmatched(server, &names, task.as_ref()) {
            Ok(warnings) => warnings.iter().for_each(log),
            Err(error) => log(format_args!("cannot check the policy's names against the server's tools: {error}")),
        }
    }
}

fn complain(error: &onceguard::Error) {
    log(format_args!("going on without published or learned contracts: {error}"));
}
