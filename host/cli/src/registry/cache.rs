//! The last good artifact of an address, for starts without the registry.
//!
//! An entry is the manifest's length as four little-endian bytes, the manifest, and the component. It was last
//! modified when the registry was last asked.

use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use onceguard::Component;

use super::artifact::{Layer, MAX_LAYER_BYTES, MAX_MANIFEST_BYTES};
use super::{Address, Artifact};
use crate::commands::setup::cache_folder;
use crate::component::{digest, draft};

const FOLDER: &str = "pulled-v1";

pub(super) struct Entry<'a>(pub &'a Address);

impl Entry<'_> {
    fn path(&self) -> io::Result<PathBuf> {
        let name = digest(self.0.to_string().as_bytes()).replace(':', "-");
        Ok(cache_folder().ok_or_else(|| io::Error::other("this user has no cache folder"))?.join(FOLDER).join(name))
    }

    /// An entry that does not match its digests is as good as none.
    pub fn read(&self) -> Option<Artifact> {
        let mut bytes = Vec::new();
        let most = (4 + MAX_MANIFEST_BYTES + MAX_LAYER_BYTES) as u64;
        File::open(self.path().ok()?).ok()?.take(most).read_to_end(&mut bytes).ok()?;
        let (length, rest) = bytes.split_first_chunk()?;
        let (manifest, component) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let is_whole = Layer::named_by(manifest, self.0).ok()?.is(component);
        is_whole.then(|| Artifact { manifest: manifest.to_vec(), component: Component::from_bytes(component) })
    }

    pub fn write(&self, Artifact { manifest, component }: &Artifact) -> io::Result<()> {
        let path = self.path()?;
        let mut folders = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        path.parent().map_or(Ok(()), |folder| folders.recursive(true).create(folder))?;
        let length = u32::try_from(manifest.len()).map_err(io::Error::other)?.to_le_bytes();
        draft(&path, &[&length[..], manifest, component.bytes()].concat(), 0o600)?.persist(&path)?;
        Ok(())
    }

    /// How long ago the registry was asked, if that is known.
    pub fn age(&self) -> Option<Duration> {
        self.path().and_then(|path| path.metadata()?.modified()).ok()?.elapsed().ok()
    }

    pub fn mark_asked(&self) {
        _ = self.path().and_then(|path| File::options().write(true).open(path)?.set_modified(SystemTime::now()));
    }
}
