//! Other programs' settings, as `install`, `uninstall`, `doctor` and `hook install` find, read and change them.

pub mod clients;
pub mod config;
mod difference;
pub mod entry;
pub mod file;
pub mod hooks;
pub mod json;
pub mod names;
pub mod plan;
pub mod program;
pub mod receipt;
pub mod remote;
pub mod secrets;
mod toml;
pub mod wrap;

use std::path::PathBuf;

use sha2::{Digest, Sha256};

/// An empty variable counts as none.
pub fn folder_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

pub fn cache_folder() -> Option<PathBuf> {
    folder_in("ONCEGUARD_CACHE").or_else(|| Some(dirs::cache_dir()?.join("onceguard")))
}

pub fn state_folder() -> Option<PathBuf> {
    folder_in("ONCEGUARD_STATE").or_else(|| Some(dirs::data_local_dir()?.join("onceguard")))
}

fn hex_digest(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
