use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::wasm::{Caps, Pool};
use crate::driver::{Alarms, ClockSteps};
use crate::files::DEFAULT_MAX_POLICY_BYTES;
use crate::signing::Trusted;
use crate::{Component, Diagnostic, Document, Error, Guard, Ledger, PublicKey, Runtime, Signature, Tokio};

/// Makes a [`Guard`]. Files are read by [`Builder::build`], so building again takes up changed ones.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(crate) ledger: Arc<dyn Ledger>,
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) alarms: Arc<Alarms>,
    pub(crate) clock_steps: Arc<ClockSteps>,
    policies: Vec<Source<Document>>,
    component: Arc<dyn Fn() -> Result<Component, Error> + Send + Sync>,
    trusted_keys: Vec<Source<PublicKey>>,
    /// Later ones override earlier ones.
    options: Vec<String>,
    caps: Caps,
    cache_folder: Option<PathBuf>,
    state_folder: Option<PathBuf>,
    warn: Arc<dyn Fn(&str) + Send + Sync>,
}

#[derive(Clone)]
enum Source<T> {
    Given(T),
    File(PathBuf),
}

impl<T: Clone> Source<T> {
    fn get(&self, read: impl FnOnce(&Path) -> Result<T, Error>) -> Result<T, Error> {
        match self {
            Self::Given(value) => Ok(value.clone()),
            Self::File(path) => read(path),
        }
    }
}

impl Builder {
    pub(crate) fn new(ledger: Arc<dyn Ledger>) -> Self {
        let named = |variable| std::env::var_os(variable).filter(|folder| !folder.is_empty()).map(PathBuf::from);
        Self {
            ledger,
            runtime: Arc::new(Tokio),
            alarms: Arc::default(),
            clock_steps: Arc::default(),
            policies: Vec::new(),
            component: Arc::new(|| Ok(Component::built_in())),
            trusted_keys: Vec::new(),
            options: Vec::new(),
            caps: Caps::default(),
            cache_folder: named("ONCEGUARD_CACHE").or_else(|| Some(dirs::cache_dir()?.join("onceguard"))),
            state_folder: named("ONCEGUARD_STATE").or_else(|| Some(dirs::data_local_dir()?.join("onceguard"))),
            warn: Arc::new(|_| ()),
        }
    }

    /// Adds a policy. The first is the most authoritative. The name appears in diagnostics.
    pub fn policy(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.policies.push(Source::Given(Document { name: name.into(), text: text.into() }));
        self
    }

    /// Adds a policy from a file: UTF-8, or UTF-16 with a byte order mark.
    pub fn policy_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.policies.push(Source::File(path.into()));
        self
    }

    /// Runs this component instead of the built-in one.
    pub fn component(self, component: Component) -> Self {
        self.component_from(move || Ok(component.clone()))
    }

    /// Runs the component in this file instead of the built-in one.
    pub fn component_file(self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        self.component_from(move || Component::from_file(&path))
    }

    /// Runs the component that this function gives at each build, such as one from a registry.
    pub fn component_from(mut self, get: impl Fn() -> Result<Component, Error> + Send + Sync + 'static) -> Self {
        self.component = Arc::new(get);
        self
    }

    /// Adds a trusted key. With one or more, a component is refused before it is compiled unless one of them signed
    /// it, at a revision no lower than any seen from that key. The built-in component is not signed.
    pub fn trust(mut self, key: PublicKey) -> Self {
        self.trusted_keys.push(Source::Given(key));
        self
    }

    /// Adds a [trusted key](Self::trust) from a `.pub` file.
    pub fn trust_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.trusted_keys.push(Source::File(path.into()));
        self
    }

    /// Where the revisions seen from trusted keys are kept. The default is `$ONCEGUARD_STATE`, or else `onceguard`
    /// in the user's local data folder.
    pub fn state_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.state_folder = Some(folder.into());
        self
    }

    /// Replaces the clock, the sleep, the executor and the source of tickets.
    pub fn runtime(mut self, runtime: impl Runtime) -> Self {
        (self.runtime, self.clock_steps) = (Arc::new(runtime), Arc::default());
        self
    }

    /// Sets options of `configure` from a JSON object, by their names in the WIT.
    pub fn options(mut self, json: impl Into<String>) -> Self {
        self.options.push(json.into());
        self
    }

    fn option(self, name: &str, value: impl Into<Value>) -> Self {
        self.options(format!(r#"{{"{name}":{}}}"#, value.into()))
    }

    /// False for a host that only sees the harness's calls go by.
    pub fn runs_tools(self, runs_tools: bool) -> Self {
        self.option("runs-tools", runs_tools)
    }

    /// Names the agent's tool `onceguard_<suffix>`.
    pub fn tool_suffix(self, suffix: &str) -> Self {
        self.option("tool-suffix", suffix)
    }

    /// Sends every call as it came, and logs what would have been done.
    pub fn shadow(self, shadow: bool) -> Self {
        self.option("shadow", shadow)
    }

    /// With `"auto"`, the repeat of a delivered write is held for confirmation if doing it twice makes two of something.
    pub fn repeat(self, repeat: &str) -> Self {
        self.option("repeat", repeat)
    }

    /// Fills [`Settings::warnings`](crate::Settings::warnings).
    pub fn lint(self, lint: bool) -> Self {
        self.option("lint", lint)
    }

    /// A larger call is refused before it is sent. The default is 16 MiB.
    pub fn max_message_bytes(self, bytes: usize) -> Self {
        self.option("max-message-bytes", bytes)
    }

    /// A call nested more deeply is refused before it is sent. The default is 128.
    pub fn max_depth(self, depth: usize) -> Self {
        self.option("max-depth", depth)
    }

    /// A larger policy is refused. The default is 1 MiB.
    pub fn max_policy_bytes(self, bytes: usize) -> Self {
        self.option("max-policy-bytes", bytes)
    }

    /// A larger result reaches the agent but is not stored. The default is 1 MiB.
    pub fn max_result_bytes(self, bytes: usize) -> Self {
        self.option("max-result-bytes", bytes)
    }

    /// The fuel of one hook, in about as many instructions. A hook gets more in proportion to its largest input.
    pub fn fuel(mut self, fuel: u64) -> Self {
        self.caps.fuel = fuel;
        self
    }

    /// The memory of one instance. The default is 2 GiB.
    pub fn max_memory_bytes(mut self, bytes: usize) -> Self {
        self.caps.memory_bytes = bytes;
        self
    }

    /// Where compiled components are kept, or `None` to keep none. The default is `$ONCEGUARD_CACHE`, or else
    /// `onceguard` in the user's cache folder.
    pub fn cache_folder(mut self, folder: Option<PathBuf>) -> Self {
        self.cache_folder = folder;
        self
    }

    /// Is given one line for a person when a build succeeds in a poor way, as when the cache folder cannot be used.
    pub fn on_warning(mut self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.warn = Arc::new(warn);
        self
    }

    /// Checks a component against the trusted keys as [`build`](Self::build) would, but runs and records nothing.
    /// Gives `None` if no key is trusted, for then nothing is checked.
    pub fn verify(&self, component: &Component) -> Result<Option<Signature>, Error> {
        Ok(self.check_trust(component)?.map(|trusted| trusted.signature))
    }

    fn check_trust(&self, component: &Component) -> Result<Option<Trusted>, Error> {
        let keys = self.trusted_keys.iter().map(|source| source.get(|path| PublicKey::from_file(path)));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        (!keys.is_empty()).then(|| Trusted::check(component, &keys, self.state_folder.as_deref())).transpose()
    }

    /// Reads the files, verifies the component, compiles it unless that was done before, and configures it.
    pub fn build(&self) -> Result<Guard, Error> {
        let options = self.merged_options()?;
        let max_policy_bytes = options.get("max-policy-bytes").and_then(Value::as_u64);
        let max_policy_bytes = max_policy_bytes.and_then(|bytes| bytes.try_into().ok());
        let read_policy =
            |path: &Path| Document::read_up_to(path, max_policy_bytes.unwrap_or(DEFAULT_MAX_POLICY_BYTES));
        let policies = self.policies.iter().map(|source| source.get(read_policy)).collect::<Result<_, _>>()?;
        let component = (self.component)()?;
        let trusted = self.check_trust(&component)?;
        let compiled = component.compile(self.cache_folder.as_deref(), &*self.warn)?;
        let (pool, settings) = Pool::new(compiled, policies, Value::Object(options), self.caps)?;
        // Only now, or a revision that cannot run would shut out the last one that could.
        trusted.as_ref().map(Trusted::record).transpose()?;
        let guard = Guard::new(self.clone(), pool, settings);
        // The first look, with which later ones are compared.
        guard.recent_clock_step();
        Ok(guard)
    }

    fn merged_options(&self) -> Result<Map<String, Value>, Error> {
        let mut merged = Map::new();
        merged.extend(self.ledger.location().map(|location| ("ledger".to_owned(), location.into())));
        for options in &self.options {
            merged.extend(serde_json::from_str::<Map<_, _>>(options).map_err(|error| {
                let message = format!("the options are not a JSON object: {error}");
                Error::Policy(vec![Diagnostic { message, help: None, place: None, related: None }])
            })?);
        }
        Ok(merged)
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").field("ledger", &self.ledger.location()).finish_non_exhaustive()
    }
}
