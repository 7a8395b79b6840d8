//! What `install` and `uninstall` share: they read each file, show what would change, ask, and write.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};

use super::clients::Source;
use super::entry::{self, Entry, Fields};
use super::file::SettingsFile;
use super::program::shell_line;
use super::{config, receipt, secrets};
use crate::exit::{self, Exit, Problem};
use crate::terminal::{self, Out, count};

pub struct Config {
    pub source: Source,
    pub file: SettingsFile,
    pub entries: Vec<Entry>,
}

impl Config {
    pub fn read(source: Source) -> Result<Self> {
        let problem = Problem::failed(format!("cannot read `{}`", source.path.display()), "mend it, and try again");
        let read = SettingsFile::read(&source.path).and_then(|file| Ok((config::entries(&source, &file.text)?, file)));
        read.map(|(entries, file)| Self { source, file, entries }).context(problem)
    }

    fn unchanged(&self) -> Problem {
        let help = "the file was left as it was; close its client or mend the cause, and try again";
        Problem::failed(format!("cannot change `{}`", self.source.path.display()), help)
    }
}

pub struct Edit {
    pub text: String,
    /// What `uninstall` is to give back afterwards, if anything of ours is left.
    pub original: Option<String>,
}

/// One file's failure is reported, and the others go on.
#[derive(Default)]
pub struct Plan<'a> {
    edits: Vec<(&'a Config, Edit)>,
    has_failed: bool,
}

impl<'a> Plan<'a> {
    pub fn read(&mut self, sources: Vec<Source>) -> Vec<Config> {
        sources.into_iter().filter_map(|source| self.unless_failed(Config::read(source))).collect()
    }

    pub fn add(&mut self, config: &'a Config, edit: Result<Edit>) {
        let edit = self.unless_failed(edit.with_context(|| config.unchanged()));
        self.edits.extend(edit.filter(|edit| edit.text != config.file.text).map(|edit| (config, edit)));
    }

    pub fn carry_out(mut self, out: &mut Out, yes: bool) -> Result<Exit> {
        if self.edits.is_empty() {
            out.line("nothing to change")?;
        } else if !yes && !terminal::agrees()? {
            let why = if io::stdin().is_terminal() { "" } else { ", since there is no terminal to ask at" };
            return Err(Problem::refused(format!("nothing was changed{why}"), "agree, or give `--yes`").into());
        }
        let mut changed = 0;
        for (config, Edit { text, original }) in std::mem::take(&mut self.edits) {
            if self.unless_failed(config.file.replace(&text).with_context(|| config.unchanged())).is_none() {
                continue;
            }
            changed += 1;
            let path = &config.source.path;
            if let Err(error) = original.map_or_else(|| receipt::discard(path), |it| receipt::keep(path, &it, &text)) {
                terminal::note(format!("warning: cannot update the stored copy of `{}`: {error:#}", path.display()));
            }
        }
        if changed > 0 {
            out.line(format!(
                "changed {}; restart those clients, then run `onceguard doctor`",
                count(changed, "file")
            ))?;
        }
        Ok(if self.has_failed { Exit::Failed } else { Exit::Done })
    }

    fn unless_failed<T>(&mut self, result: Result<T>) -> Option<T> {
        self.has_failed |= result.is_err();
        result.map_err(|error| exit::report(&error)).ok()
    }
}

pub fn show_change(out: &mut Out, entry: &Entry, verb: &str, new: &Fields) -> Result<()> {
    out.line(format!("  {}: {verb}{}", entry.label(), if entry.is_disabled { "; it stays disabled" } else { "" }))?;
    out.line(format!("    - {}", summary(&entry.fields)))?;
    out.line(format!("    + {}", summary(new)))
}

/// How an entry reaches its server. Of its environment and headers only the names are shown.
fn summary(fields: &Fields) -> String {
    let words = entry::words(fields).or_else(|| Some(vec![entry::url(fields)?.1.to_owned()])).unwrap_or_default();
    let mut line = shell_line(secrets::hide(&words));
    for key in ["env", "headers", "http_headers"] {
        let names: Vec<_> = entry::pairs(fields, key).map(|(name, _)| name.as_str()).collect();
        line.extend((!names.is_empty()).then(|| format!("  ({key}: {})", names.join(", "))));
    }
    line
}
