//! Bounded reads of the user's files, and creation of our own.

use std::fs::{DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, Read};
use std::path::Path;

use crate::{Document, Error};

pub(crate) const DEFAULT_MAX_POLICY_BYTES: usize = 1 << 20;

impl Document {
    /// Reads a text file of at most 1 MiB: UTF-8, or UTF-16 with a byte order mark, as Windows saves it.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::read_up_to(path.as_ref(), DEFAULT_MAX_POLICY_BYTES)
    }

    /// The same, with another limit.
    pub fn read_up_to(path: &Path, max_bytes: usize) -> Result<Self, Error> {
        // The limit is on the text as UTF-8, which may be half the size of the file.
        let bytes = read_start(path, max_bytes.saturating_mul(2).saturating_add(3))?;
        let text = if bytes.len() > max_bytes.saturating_mul(2).saturating_add(3) {
            Err(too_large(max_bytes))
        } else {
            decode(&bytes).and_then(|text| if text.len() > max_bytes { Err(too_large(max_bytes)) } else { Ok(text) })
        };
        let text = text.map_err(|reason| Error::File { path: path.to_owned(), reason })?;
        Ok(Self { name: path.display().to_string(), text })
    }
}

pub(crate) fn too_large(max_bytes: usize) -> String {
    format!("it is larger than the limit of {max_bytes} bytes")
}

/// Reads one byte more than `max_bytes` at most, so that the caller can tell that there was more.
pub(crate) fn read_start(path: &Path, max_bytes: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take((max_bytes as u64).saturating_add(1)).read_to_end(&mut bytes))
        .map_err(|error| Error::File { path: path.to_owned(), reason: error.to_string() })?;
    Ok(bytes)
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => decode_utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => decode_utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => str::from_utf8(rest).map(str::to_owned).map_err(|error| {
            let line = 1 + rest.iter().take(error.valid_up_to()).filter(|&&byte| byte == b'\n').count();
            format!("line {line} is not UTF-8; save the file as UTF-8")
        }),
    }?;
    if text.contains('\0') { Err("it is not text; save the file as UTF-8".to_owned()) } else { Ok(text) }
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok();
    text.filter(|_| odd.is_empty()).ok_or_else(|| "it is not valid UTF-16; save the file as UTF-8".to_owned())
}

/// Creates the missing folders of a path for the owner alone. Those that exist are left as they are.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Options for writing a file that, if new, is for the owner alone.
pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true);
    options
}

/// A file's device and number, which outlast its name.
pub(crate) type FileId = (u64, u64);

#[cfg(unix)]
pub(crate) fn id_of(metadata: &Metadata) -> Option<FileId> {
    use std::os::unix::fs::MetadataExt;
    Some((metadata.dev(), metadata.ino()))
}

/// Elsewhere a file that is open cannot be deleted or replaced.
#[cfg(not(unix))]
pub(crate) fn id_of(_: &Metadata) -> Option<FileId> {
    None
}

#[cfg_attr(not(unix), expect(unused_variables, reason = "only Unix has modes"))]
pub(crate) fn make_private(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    Ok(())
}
