//! Signs in to a server by MCP's OAuth flow, and keeps a live token for it.
//!
//! `discovery` finds the authorisation server, `registration` gets a client's name there, the `browser` brings a
//! person's consent, and `grant` turns that into tokens, which all of a user's processes share through the `store`.
//! The guard hears of none of this, so a call under a new token is the same caller's.

mod browser;
mod challenge;
mod discovery;
mod grant;
mod registration;
mod store;
mod web;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use reqwest::Url;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use self::browser::{Callback, PERSON_PATIENCE, Visit};
use self::challenge::Challenge;
use self::discovery::Authority;
use self::grant::{Consent, Refused};
pub use self::registration::GivenClient;
use self::store::{Record, Store};
use super::answer::{Head, STATUS_PATIENCE};
use super::{GivenHeaders, Remote, text_of};
use crate::wire::message::{self, Id};
use crate::{lock, log};

/// Requests that queue behind a refresh that failed must not each wait for one of their own.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// If a token that replaced a rejected one is rejected this soon, another refresh will not help.
const TRIAL: Duration = Duration::from_secs(60);
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

type Scopes = BTreeSet<String>;

/// One user's sign-in to one server.
pub struct SignIn {
    url: Url,
    store: Store,
    /// Puts a line before the person.
    tell: fn(&str),
    memory: Mutex<Memory>,
    /// Held during a refresh. It has the time and the cause of the last one that failed.
    refreshing: tokio::sync::Mutex<Option<(Instant, String)>>,
    /// Each task that mends the sign-in holds a receiver.
    mending: watch::Sender<()>,
}

/// What keeps this process from refreshing, or opening a browser, over and over.
#[derive(Default)]
struct Memory {
    /// The access token that last met a 401.
    rejected: Option<String>,
    /// When a rejected token was replaced, if the server has accepted nothing since.
    on_trial_since: Option<Instant>,
    /// The scopes of each challenge for which a browser was opened to no avail.
    asked: BTreeSet<Scopes>,
    /// Those among them whose sign-in has ended well, and has yet to be accepted.
    granted: Option<Scopes>,
}

impl SignIn {
    /// `state` is the folder in which onceguard keeps things for this user. Each `account` has tokens of its own.
    pub fn new(url: Url, account: Option<&str>, state: &Path, tell: fn(&str)) -> Arc<Self> {
        let (memory, refreshing, mending) = Default::default();
        Arc::new(Self { store: Store::new(state, &url, account), url, tell, memory, refreshing, mending })
    }

    /// Asks a person to sign in, whatever is stored. `scopes` are asked for besides those that the server names.
    pub async fn log_in(&self, client: Option<GivenClient>, scopes: Vec<String>) -> Result<()> {
        let stored = self.store.read()?;
        web::check_server(&self.url)?;
        let remote = Remote::new(self.url.clone(), GivenHeaders::default())?;
        let ping = message::request(&Id::text("onceguard-login".to_owned()), "ping", "{}");
        let response = tokio::time::timeout(STATUS_PATIENCE, remote.post(HeaderMap::new(), ping.into(), None)).await;
        let response = response.context("the server did not answer")??;
        let challenge = Challenge::of(response.status(), response.headers()).unwrap_or_default();
        let authority = Authority::discover(&self.url, &challenge, stored.as_ref()).await?;
        let mut wanted = authority.scopes_for(&challenge, stored.as_ref());
        wanted.extend(scopes.iter().flat_map(|scopes| scopes.split_whitespace()).map(str::to_owned));
        // A server may have forgotten a registration, and says so only to the browser. So this never uses an old one.
        let stored = stored.filter(|record| record.client.is_given);
        let (consent, mut callback) = self.ask(authority, wanted, client, stored.as_ref()).await?;
        let visit = callback.visit().await?;
        self.finish(consent, callback, visit).await
    }

    /// Tells whether there was a sign-in to forget.
    pub async fn log_out(&self) -> Result<bool> {
        self.store.remove().await
    }

    /// If this fails, a request with the stale token meets a 401, which is where the trouble is reported.
    pub(super) async fn renew_if_due(self: &Arc<Self>) {
        if self.store.read().ok().flatten().is_some_and(|record| self.is_due(&record)) {
            // On a task of its own: were the request dropped in the middle, the next refresh token would be lost.
            let this = self.clone();
            let _ = tokio::spawn(async move { this.refresh().await }).await;
        }
    }

    pub(super) fn authorization(&self) -> Option<HeaderValue> {
        let mut header = HeaderValue::try_from(format!("Bearer {}", self.store.read().ok()??.tokens.access)).ok()?;
        header.set_sensitive(true);
        Some(header)
    }

    /// A server may tie a session to the OAuth client that began it.
    pub(super) fn client_id(&self) -> Option<String> {
        Some(self.store.read().ok()??.client.id)
    }

    /// Takes note of how the server answered a request with the headers `sent`. If a new token may help, this begins to
    /// get one, and goes on whether or not anybody waits for it.
    pub(super) fn see(self: &Arc<Self>, head: &Head, sent: &HeaderMap) -> Option<JoinHandle<Result<()>>> {
        let token = text_of(sent, AUTHORIZATION).and_then(|it| it.strip_prefix("Bearer ")).map(str::to_owned);
        let memory = &mut *lock(&self.memory);
        if head.status.is_success() && token.is_some() {
            memory.on_trial_since = None;
            memory.granted.take().inspect(|scopes| _ = memory.asked.remove(scopes));
            memory.rejected.take_if(|rejected| Some(&*rejected) == token.as_ref());
        }
        let challenge = Challenge::of(head.status, &head.headers)?;
        // A slow request may bring news of a token that has long been replaced.
        if !challenge.wants_more_scopes && sent.get(AUTHORIZATION) == self.authorization().as_ref() {
            memory.rejected.clone_from(&token);
        }
        let (this, busy) = (self.clone(), self.mending.subscribe());
        Some(tokio::spawn(async move {
            let mended = this.mend(&challenge, token.as_deref()).await;
            drop(busy);
            mended.inspect_err(|error| log(format_args!("cannot sign in: {error:#}")))
        }))
    }

    /// Waits for a sign-in that is under way, and tells whether there was one.
    pub(crate) async fn wait(&self) -> bool {
        let is_under_way = !self.mending.is_closed();
        self.mending.closed().await;
        self.finish_refreshing().await;
        is_under_way
    }

    /// A process that ends during a refresh loses the next refresh token.
    pub(super) async fn finish_refreshing(&self) {
        drop(self.refreshing.lock().await);
    }

    fn is_due(&self, Record { tokens, .. }: &Record) -> bool {
        let memory = lock(&self.memory);
        let is_on_trial = memory.on_trial_since.is_some_and(|since| since.elapsed() < TRIAL);
        let is_rejected = memory.rejected.as_ref() == Some(&tokens.access) && !is_on_trial;
        tokens.refresh.is_some() && (is_rejected || tokens.is_old())
    }

    /// A refresh token may work only once, so it is read, used and replaced under a lock that all processes share.
    /// Fails if the authorisation server gave no verdict, which is no reason to trouble a person.
    async fn refresh(&self) -> Result<()> {
        let mut last_failure = self.refreshing.lock().await;
        if !self.store.read()?.is_some_and(|record| self.is_due(&record)) {
            return Ok(());
        }
        if let Some((_, cause)) = last_failure.as_ref().filter(|(at, _)| at.elapsed() < PAUSE_AFTER_FAILURE) {
            bail!("{cause}");
        }
        let refreshed = self.refresh_alone().await.context("cannot renew the token");
        *last_failure = refreshed.as_ref().err().map(|error| (Instant::now(), format!("{error:#}")));
        refreshed
    }

    async fn refresh_alone(&self) -> Result<()> {
        let locked = self.store.lock().await?;
        let Some(mut record) = self.store.read()?.filter(|record| self.is_due(record)) else { return Ok(()) };
        match grant::refresh(&self.url, &record).await.map_err(anyhow::Error::downcast::<Refused>) {
            Ok(tokens) => {
                let memory = &mut lock(&self.memory);
                let was_rejected = memory.rejected.take().is_some_and(|rejected| rejected == record.tokens.access);
                memory.on_trial_since = was_rejected.then(Instant::now);
                record.tokens = tokens;
            }
            Err(Ok(refused)) => {
                (self.tell)(&format!("the sign-in has ended: {refused}"));
                record.tokens.refresh = None;
                record.client.is_forgotten = !refused.is_of_the_grant();
            }
            Err(Err(error)) => return Err(error),
        }
        locked.write(&record)
    }

    async fn mend(&self, challenge: &Challenge, sent: Option<&str>) -> Result<()> {
        self.refresh().await?;
        // Another request, another process or `onceguard login` may get there first, at any time.
        let is_mended = || {
            let is_new = |record: &Record| Some(&*record.tokens.access) != sent && challenge.is_met_by(&record.scopes);
            anyhow::Ok(self.store.read()?.as_ref().is_some_and(is_new))
        };
        let mended = || async {
            while !is_mended()? {
                sleep(WATCH_INTERVAL).await;
            }
            Ok(())
        };
        if is_mended()? {
            return Ok(());
        }
        let stored = self.store.read()?;
        let authority = Authority::discover(&self.url, challenge, stored.as_ref()).await?;
        let wanted = authority.scopes_for(challenge, stored.as_ref());
        ensure!(
            !challenge.wants_more_scopes || stored.as_ref().is_none_or(|record| record.scopes != wanted),
            "the server wants scopes that were asked for already; `onceguard login` asks again"
        );
        let _turn = tokio::select! {
            mended = mended() => return mended,
            turn = self.store.turn_at_the_browser(PERSON_PATIENCE) => turn?,
        };
        if is_mended()? {
            return Ok(());
        }
        ensure!(
            !lock(&self.memory).asked.contains(&challenge.scopes),
            "signing in has been tried, to no avail; `onceguard login` tries again"
        );
        let (consent, mut callback) = self.ask(authority, wanted, None, stored.as_ref()).await?;
        lock(&self.memory).asked.insert(challenge.scopes.clone());
        tokio::select! {
            mended = mended() => mended?,
            visit = callback.visit() => self.finish(consent, callback, visit?).await?,
        }
        let memory = &mut lock(&self.memory);
        (memory.on_trial_since, memory.granted) = (Some(Instant::now()), Some(challenge.scopes.clone()));
        Ok(())
    }

    async fn ask(
        &self,
        authority: Authority,
        scopes: Scopes,
        given: Option<GivenClient>,
        stored: Option<&Record>,
    ) -> Result<(Consent, Callback)> {
        let (client, port) = registration::client_for(&authority, &scopes, given, stored).await?;
        let consent = Consent::new(authority, client, &port.redirect, scopes);
        let callback = Callback::serve(port, consent.state());
        (self.tell)(&format!("to sign in to {}, open {}", web::place(&self.url), consent.link));
        browser::open(&consent.link, self.tell);
        Ok((consent, callback))
    }

    async fn finish(&self, consent: Consent, callback: Callback, visit: Visit) -> Result<()> {
        let saved = async { self.save(consent.redeem(&visit.query).await?).await }.await;
        callback.answer(visit, &saved).await;
        saved.inspect(|()| (self.tell)(&format!("signed in to {}", web::place(&self.url))))
    }

    /// In another account, a read-back would take this one's open writes for absent.
    async fn save(&self, mut new: Record) -> Result<()> {
        let locked = self.store.lock().await?;
        let before = self.store.read()?.filter(|old| old.issuer == new.issuer).and_then(|old| old.subject);
        if before.as_ref().zip(new.subject.as_ref()).is_some_and(|(before, now)| before != now) {
            bail!(
                "that is another account than before; give it a name of its own with `--account`, \
                 or settle the open writes and run `onceguard logout`"
            );
        }
        new.subject = new.subject.or(before);
        locked.write(&new)
    }
}
