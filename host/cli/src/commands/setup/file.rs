//! A settings file that belongs to another program, which may write it at any time.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

const MAX_BYTES: u64 = 16 << 20;
const MAX_LINKS: usize = 40;

pub struct SettingsFile {
    path: PathBuf,
    /// Empty if there is no such file.
    pub text: String,
}

impl SettingsFile {
    pub fn read(path: &Path) -> Result<Self> {
        let path = follow_links(path)?;
        Ok(Self { text: read_text(&path)?, path })
    }

    /// Replaces the file in one step, unless it has changed since it was read. Links, its mode and its owner are kept.
    pub fn replace(&self, text: &str) -> Result<()> {
        let folder = self.path.parent().context("it is not a file")?;
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::Builder::new().prefix(".onceguard-").tempfile_in(folder)?;
        if let Ok(metadata) = self.path.metadata() {
            ensure!(!metadata.permissions().readonly(), "it is read-only");
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                let (owner, group) = (Some(metadata.uid()), Some(metadata.gid()));
                fchown(draft.as_file(), owner, group).context("its owner cannot be kept")?;
            }
            draft.as_file().set_permissions(metadata.permissions())?;
        }
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        // As late as can be, since no client takes a lock that we could share.
        ensure!(read_text(&self.path)? == self.text, "it has changed since it was read");
        draft.persist(&self.path)?;
        Ok(())
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    let metadata = match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(String::new()),
        metadata => metadata?,
    };
    ensure!(metadata.is_file(), "it is not a file");
    ensure!(metadata.len() <= MAX_BYTES, "it is over {} MiB", MAX_BYTES >> 20);
    let bytes = fs::read(path)?;
    let sound = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()).split('\0').next().unwrap_or_default();
    if sound.len() < bytes.len() {
        return Err(anyhow!("it is not UTF-8 text on line {}", 1 + sound.matches('\n').count()));
    }
    Ok(sound.to_owned())
}

/// The byte order mark, if there is one, and the rest.
pub fn split_mark(text: &str) -> (&'static str, &str) {
    text.strip_prefix('\u{feff}').map_or(("", text), |rest| ("\u{feff}", rest))
}

/// Unlike `canonicalize`, this follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else { break };
        path.pop();
        path.push(target);
    }
    Ok(path)
}
