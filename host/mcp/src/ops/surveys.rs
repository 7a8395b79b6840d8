//! What the guard makes of each list of tools. Sessions share it, so a list is surveyed, and warned of, only once.

use std::sync::{Arc, Mutex, OnceLock};

use onceguard::{Guard, Offers, Survey};
use sha2::{Digest, Sha256};

use crate::recent::Recent;
use crate::{Options, lock, log};

/// By a digest of all that goes into one. Callers with other rights may each see another list.
#[derive(Default)]
pub(crate) struct Surveys(Mutex<Recent<[u8; 32], Arc<Surveyed>, 16>>);

/// A survey that is made when it is first needed.
pub(crate) struct Surveyed {
    /// Taken when the survey is made, so that a replaced guard is not kept.
    job: Mutex<Option<(Guard, Survey)>>,
    offers: OnceLock<Offers>,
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
            let job = Mutex::new(Some((guard.clone(), survey.pack(pack).learn(options.learn))));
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
        let (guard, survey) = lock(&self.job).take()?;
        let offers = guard.survey(&survey).inspect_err(complain).ok()?;
        offers.warnings.iter().for_each(log);
        Some(offers)
    }
}

fn complain(error: &onceguard::Error) {
    log(format_args!("going on without published or learned contracts: {error}"));
}
