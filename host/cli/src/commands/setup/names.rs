//! The `--server` name of each entry.
//!
//! Entries that reach the same data should share a name, so that a write left in doubt in one client is held in the
//! next. Entries that may reach other data must not, or a read-back would look in the wrong account.

use std::path::PathBuf;

use super::clients::Client;
use super::entry::{self, Entry, Fields, Wrapper};
use super::{hex_digest, secrets, wrap};

const MAX_STEM_CHARACTERS: usize = 40;

/// All that decides which data an entry reaches.
#[derive(PartialEq)]
struct Launch {
    project: Option<PathBuf>,
    words: Vec<String>,
}

impl Launch {
    fn of(entry: &Entry, fields: &Fields) -> Self {
        let mut words = entry::words(fields).unwrap_or_default();
        words.extend(entry::url(fields).map(|(_, url)| url.to_owned()));
        for key in ["env", "headers", "http_headers", "env_http_headers"] {
            let shown = |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            words.extend(entry::pairs(fields, key).map(|(name, value)| format!("{name}={}", shown(value))));
        }
        for key in ["cwd", "envFile"] {
            words.extend(entry::text(fields, key).map(|path| format!("{key}={path}")));
        }
        Self { project: entry.project.clone(), words }
    }

    /// Secrets do not count, since the name is no secret and must outlast a renewed token.
    fn digits(&self) -> String {
        let project = self.project.as_ref().map(|project| project.to_string_lossy()).unwrap_or_default();
        hex_digest(format!("{project}\0{}", secrets::hide(&self.words).join("\0"))).chars().take(8).collect()
    }
}

#[derive(Default)]
pub struct Names(Vec<(Launch, String)>);

impl Names {
    /// Takes note of the name that an entry has already.
    pub fn reserve(&mut self, client: Client, entry: &Entry) {
        let Some(wrapper) = Wrapper::of(&entry.fields) else { return };
        let launch = Launch::of(entry, &wrap::without(&wrapper, client, &entry.fields, None));
        self.0.extend(wrapper.values("--server").first().map(|name| (launch, (*name).to_owned())));
    }

    /// Such as `github-5f0c21ab`. A second server that differs only in a secret is `github-5f0c21ab-2`.
    pub fn give(&mut self, entry: &Entry) -> String {
        let launch = Launch::of(entry, &entry.fields);
        if let Some((_, name)) = self.0.iter().find(|(known, _)| *known == launch) {
            return name.clone();
        }
        let plain = entry.name().replace(|it: char| !it.is_ascii_alphanumeric() && it != '_', "-");
        let stem: String = plain.trim_matches('-').chars().take(MAX_STEM_CHARACTERS).collect();
        let first = format!("{}-{}", if stem.is_empty() { "server" } else { &stem }, launch.digits());
        let mut names = [first.clone()].into_iter().chain((2..).map(|number| format!("{first}-{number}")));
        let name = names.find(|name| self.0.iter().all(|(_, taken)| taken != name)).unwrap_or_default();
        self.0.push((launch, name.clone()));
        name
    }
}
