//! A sign-in on disk, in a file that only its owner can read. It is replaced whole, so reading it takes no lock.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use reqwest::Url;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::registration::Client;
use super::{Scopes, discovery, web};
use crate::ops::naming::sign_in_name;

const VERSION: u32 = 1;
/// A token is renewed this long before it expires, or halfway through a shorter life, so that it outlasts a request's way.
const EARLY: Duration = Duration::from_secs(60);
const LOCK_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub resource: String,
    pub issuer: String,
    pub token_endpoint: String,
    pub client: Client,
    /// Those that were asked for.
    pub scopes: Scopes,
    /// A digest of whom the access token said that it was for, if it said.
    pub subject: Option<String>,
    pub tokens: Tokens,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    /// In milliseconds since 1970.
    renew_at: Option<i64>,
}

impl Tokens {
    pub fn new(access: String, refresh: Option<String>, life: Option<Duration>) -> Self {
        // Some servers say 0 of a token that never expires.
        let fresh_for = life.filter(|life| !life.is_zero()).map(|life| life - EARLY.min(life / 2));
        let renew_at = fresh_for.and_then(|it| Timestamp::now().checked_add(it).ok()).map(Timestamp::as_millisecond);
        Self { access, refresh, renew_at }
    }

    pub fn is_old(&self) -> bool {
        self.renew_at.is_some_and(|at| at <= Timestamp::now().as_millisecond())
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    rest: T,
}

pub(super) struct Store {
    server: Url,
    folder: PathBuf,
    path: PathBuf,
}

/// No other process changes the file while this lasts.
pub(super) struct Locked<'a> {
    store: &'a Store,
    _lock: File,
}

impl Store {
    pub fn new(state: &Path, server: &Url, account: Option<&str>) -> Self {
        let folder = state.join("sign-ins");
        Self { path: folder.join(format!("{}.json", sign_in_name(server, account))), folder, server: server.clone() }
    }

    /// A parser's error may quote a token, so none is shown.
    pub fn read(&self) -> Result<Option<Record>> {
        let path = self.path.display();
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read `{path}`"))?,
        };
        let damaged = || format!("`{path}` is damaged; `onceguard logout` removes it");
        let Versioned::<serde_json::Value> { version, rest } =
            serde_json::from_slice(&bytes).ok().with_context(damaged)?;
        ensure!(version == VERSION, "`{path}` has version {version}, which needs a newer onceguard");
        let record: Record = serde_json::from_value(rest).ok().with_context(damaged)?;
        let is_its_own = discovery::covers(&record.resource, &self.server);
        ensure!(is_its_own, "`{path}` holds a token for another server; `onceguard logout` removes it");
        Ok(Some(record))
    }

    pub async fn remove(&self) -> Result<bool> {
        if !self.path.exists() {
            return Ok(false);
        }
        // A refresh that is under way would put it back.
        let _locked = self.lock().await?;
        fs::remove_file(&self.path).with_context(|| format!("cannot remove `{}`", self.path.display()))?;
        Ok(true)
    }

    pub async fn lock(&self) -> Result<Locked<'_>> {
        Ok(Locked { store: self, _lock: self.hold("lock", web::PATIENCE * 2).await? })
    }

    /// So that proxies which start together open one page between them.
    pub async fn turn_at_the_browser(&self, patience: Duration) -> Result<File> {
        self.hold("browser", patience).await
    }

    /// The system lets go of the lock when its process ends, however that comes about.
    async fn hold(&self, extension: &str, patience: Duration) -> Result<File> {
        let (path, began) = (self.path.with_extension(extension), Instant::now());
        let failed = || format!("cannot lock `{}`", path.display());
        let mut folders = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        let file =
            folders.recursive(true).create(&self.folder).and_then(|()| File::create(&path)).with_context(failed)?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) if began.elapsed() < patience => sleep(LOCK_INTERVAL).await,
                Err(TryLockError::WouldBlock) => bail!("another process is still signing in"),
                Err(TryLockError::Error(error)) => return Err(error).with_context(failed),
            }
        }
    }
}

impl Locked<'_> {
    pub fn write(&self, record: &Record) -> Result<()> {
        let Store { folder, path, .. } = self.store;
        let written = || {
            // It is made for the owner alone.
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&serde_json::to_vec_pretty(&Versioned { version: VERSION, rest: record })?)?;
            file.as_file().sync_all()?;
            // Unlike `persist`, this works on Windows while another process is reading the old file.
            let (_, temporary) = file.keep()?;
            anyhow::Ok(fs::rename(&temporary, path).inspect_err(|_| drop(fs::remove_file(&temporary)))?)
        };
        written().with_context(|| format!("cannot write `{}`", path.display()))
    }
}
