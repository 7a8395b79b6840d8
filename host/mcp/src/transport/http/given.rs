//! The headers that the operator gives for a server. They may be secrets, so no error quotes a value or a line.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};

use crate::{lock, log};

const MAX_FILE_BYTES: u64 = 64 << 10;
/// The transport's own.
const RESERVED: &[&str] = &[
    "accept",
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "last-event-id",
    "transfer-encoding",
];

#[derive(Default)]
pub struct GivenHeaders {
    fixed: HeaderMap,
    /// A file that is read for each request, so that a token in it can be renewed.
    file: Option<PathBuf>,
    /// What the file last held, and whether it has been bad since.
    last_read: Mutex<(HeaderMap, bool)>,
}

impl GivenHeaders {
    pub fn add(&mut self, name: &str, value: &str) -> Result<()> {
        let (name, value) = header(name, value)?;
        self.fixed.append(name, value);
        Ok(())
    }

    /// The file has one `Name: value` a line. A pipe is read once.
    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        self.last_read = Mutex::new((read(path)?, false));
        self.file = path.is_file().then(|| path.to_owned());
        Ok(())
    }

    pub(super) fn current(&self) -> HeaderMap {
        let (last, was_bad) = &mut *lock(&self.last_read);
        match self.file.as_deref().map(read) {
            Some(Ok(headers)) => (*last, *was_bad) = (headers, false),
            Some(Err(error)) if !std::mem::replace(was_bad, true) => {
                log(format_args!("kept the last headers: {error:#}"))
            }
            _ => {}
        }
        let mut headers = self.fixed.clone();
        headers.extend(last.clone());
        headers
    }
}

fn read(path: &Path) -> Result<HeaderMap> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| std::io::Read::read_to_string(&mut std::io::Read::take(file, MAX_FILE_BYTES + 1), &mut text))
        .with_context(|| format!("cannot read `{}`", path.display()))?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "`{}` is larger than {MAX_FILE_BYTES} bytes", path.display());
    let mut headers = HeaderMap::new();
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty() && !line.starts_with('#')) {
        let parsed = line.split_once(':').context("it has no `:`").and_then(|(name, value)| header(name, value));
        let (name, value) = parsed.with_context(|| format!("line {number} of `{}` is no header", path.display()))?;
        headers.append(name, value);
    }
    // A file is empty for a moment while it is rewritten.
    ensure!(!headers.is_empty(), "`{}` holds no header", path.display());
    Ok(headers)
}

fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue)> {
    let name = HeaderName::try_from(name.trim()).ok().context("its name has a character that a header's cannot")?;
    ensure!(
        !RESERVED.contains(&name.as_str()) && !name.as_str().starts_with("mcp-"),
        "`{name}` is set by the transport"
    );
    ensure!(!value.trim().is_empty(), "its value is empty");
    let mut value = HeaderValue::try_from(value.trim()).ok().context("its value has a control character")?;
    value.set_sensitive(true);
    Ok((name, value))
}
