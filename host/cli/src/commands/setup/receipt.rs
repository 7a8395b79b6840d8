//! What a file held before `install`, so that `uninstall` can give back the same bytes. It holds that file's secrets,
//! and so is for its owner alone. Without it `uninstall` still works, from the entries themselves.

use std::fs::{self, DirBuilder};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{hex_digest, state_folder};

/// Another version of the format would have another folder.
const FOLDER: &str = "installed-v1";

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    path: PathBuf,
    pub before: String,
    /// The SHA-256 of what `install` wrote.
    after: String,
}

impl Receipt {
    pub fn of(path: &Path) -> Option<Self> {
        read(&place(path)?)
    }

    pub fn is_for(&self, text: &str) -> bool {
        self.after == hex_digest(text)
    }
}

pub fn keep(path: &Path, before: &str, after: &str) -> Result<()> {
    let (folder, place) = folder().zip(place(path)).context("this user has no data folder")?;
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(&folder)?;
    let receipt = Receipt { path: path.to_owned(), before: before.into(), after: hex_digest(after) };
    // A temporary file is made for its owner alone.
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&draft, serde_json::to_vec(&receipt)?)?;
    draft.persist(place)?;
    Ok(())
}

pub fn discard(path: &Path) -> Result<()> {
    match place(path).map(fs::remove_file) {
        Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

/// Every file that `install` has changed.
pub fn paths() -> Vec<PathBuf> {
    let places = folder().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let mut paths: Vec<_> = places.filter_map(|place| Some(read(&place.path())?.path)).collect();
    paths.sort();
    paths
}

fn read(place: &Path) -> Option<Receipt> {
    serde_json::from_slice(&fs::read(place).ok()?).ok()
}

fn place(path: &Path) -> Option<PathBuf> {
    Some(folder()?.join(hex_digest(path.canonicalize().ok()?.as_os_str().as_encoded_bytes()) + ".json"))
}

fn folder() -> Option<PathBuf> {
    Some(state_folder()?.join(FOLDER))
}
