//! Where the component comes from, and who must have signed it.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use onceguard::{Builder, Error, Guard, MemoryLedger};

use crate::exit::Problem;
use crate::registry::{Address, Follower, RegistryArgs};

const DEFAULT_REFRESH: Duration = Duration::from_secs(60);

#[derive(clap::Args, Clone, Debug)]
pub struct TrustArgs {
    /// Refuse a component unless this key signed it. Repeat it for several keys
    #[arg(long = "trust", value_name = "NAME.pub", help_heading = "Guard")]
    pub keys: Vec<PathBuf>,
}

impl TrustArgs {
    fn apply(&self, builder: Builder) -> Builder {
        let builder = builder.on_warning(|warning| crate::terminal::note(format!("warning: {warning}")));
        self.keys.iter().fold(builder, Builder::trust_file)
    }

    /// For judging a component by itself: no policy, and a ledger that is thrown away.
    pub fn trial(&self) -> Builder {
        self.apply(Guard::builder(MemoryLedger::default()))
    }
}

/// For the commands that go on guarding calls while a registry changes.
#[derive(clap::Args)]
pub struct RefreshArg {
    /// How often to ask the registry of --guard for a new component [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = parse_period, requires = "guard", help_heading = "Guard")]
    pub refresh: Option<Duration>,
}

impl RefreshArg {
    pub fn period(&self) -> Duration {
        self.refresh.unwrap_or(DEFAULT_REFRESH)
    }
}

#[derive(clap::Args, Clone)]
pub struct OriginArgs {
    /// Run this component instead of the built-in guard: a file, or oci://HOST/NAME:TAG
    #[arg(long, value_name = "FILE.wasm", help_heading = "Guard")]
    pub guard: Option<PathBuf>,
    #[command(flatten)]
    pub trust: TrustArgs,
    #[command(flatten)]
    pub registry: RegistryArgs,
    /// How long the registry's last answer serves, for a command that starts for every call.
    #[arg(skip)]
    pub max_age: Duration,
    /// Where revisions are recorded, for a command that only tries a component.
    #[arg(skip)]
    pub state_folder: Option<PathBuf>,
    #[arg(skip)]
    follower: Arc<OnceLock<Follower>>,
}

impl OriginArgs {
    pub fn apply(&self, builder: Builder) -> Builder {
        let builder = self.with_state(self.trust.apply(builder));
        let Some(address) = self.address().map(str::to_owned) else {
            return self.guard.iter().fold(builder, Builder::component_file);
        };
        let origin = self.clone();
        builder.component_from(move || {
            origin.follow(&address).and_then(Follower::component).map_err(|error| {
                // Kept whole, so that the user gets its help line too.
                let error = match error.downcast::<Problem>() {
                    Ok(problem) => return Error::Source(Arc::new(problem)),
                    Err(error) => error,
                };
                error.downcast().unwrap_or_else(|error| Error::Component(format!("{error:#}")))
            })
        })
    }

    fn with_state(&self, builder: Builder) -> Builder {
        self.state_folder.iter().fold(builder, Builder::state_folder)
    }

    pub fn address(&self) -> Option<&str> {
        Address::within(self.guard.as_deref()?)
    }

    /// The files that a build reads, by their flags.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        let component = self.guard.iter().filter(|_| self.address().is_none()).map(|file| ("guard", file));
        component.chain(self.trust.keys.iter().map(|key| ("trust", key)))
    }

    /// Asks the registry, if there is one, and says whether the next build will run another component.
    pub fn has_news(&self) -> Result<bool> {
        self.follower.get().map_or(Ok(false), Follower::refresh)
    }

    fn follow(&self, address: &str) -> Result<&Follower> {
        let registry = self.registry.registry(address)?;
        Ok(self.follower.get_or_init(|| Follower::new(registry, self.with_state(self.trust.trial()), self.max_age)))
    }
}

impl std::fmt::Debug for OriginArgs {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("OriginArgs").field("trust", &self.trust).finish_non_exhaustive()
    }
}

pub fn parse_period(text: &str) -> Result<Duration, &'static str> {
    let period = text.parse::<jiff::SignedDuration>().ok().and_then(|period| Duration::try_from(period).ok());
    period.filter(|period| period.as_secs() >= 1).ok_or("give a second or more, such as `30s` or `5m`")
}
