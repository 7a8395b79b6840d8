//! Compiled components on disk. The cache is only ever a short cut: whatever goes wrong with it, we compile.
//!
//! An entry is wasmtime's serialized component followed by its CRC-32, named for the format, engine and component.

use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use wasmtime::Engine;
use wasmtime::component::Component;

use crate::files;

const PREFIX: &str = "compiled-v1-";
const MAX_ENTRIES: usize = 32;
/// How long to wait for another process's compile before doing the same work.
const MAX_WAIT: Duration = Duration::from_secs(60);

pub(super) fn load_or_compile(
    engine: &Engine,
    folder: Option<&Path>,
    id: &str,
    bytes: &[u8],
) -> wasmtime::Result<Component> {
    // SAFETY: the machine code comes straight from `compile`.
    let from_memory = |code: Vec<u8>| unsafe { Component::deserialize(engine, code) };
    let Some(folder) = folder.filter(|folder| is_usable(folder)) else {
        return from_memory(compile(engine, bytes)?);
    };
    let mut hasher = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut hasher);
    let path = folder.join(format!("{PREFIX}{:016x}-{id}.cwasm", hasher.finish()));
    if let Some(component) = load(engine, &path) {
        return Ok(component);
    }
    let _turn = wait_for_turn(&path.with_extension("lock"));
    if let Some(component) = load(engine, &path) {
        return Ok(component);
    }
    let code = compile(engine, bytes);
    let stored = code.as_ref().is_ok_and(|code| store(code, folder, &path).is_ok());
    let _ = fs::remove_file(path.with_extension("lock"));
    if stored {
        let _ = prune(folder);
    }
    // Mapped from its file, only the code that runs takes memory.
    load(engine, &path).map_or_else(|| from_memory(code?), Ok)
}

/// An engine keeps its compiler's working memory, and the allocator keeps what is freed. Together that is three times
/// what a guard needs to run, so the compiler gets an engine of its own and the memory goes back to the system.
fn compile(engine: &Engine, bytes: &[u8]) -> wasmtime::Result<Vec<u8>> {
    let code = Engine::new(engine.config())?.precompile_component(bytes);
    // SAFETY: `malloc_trim` takes no pointer, and any thread may call it.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
    code
}

fn is_usable(folder: &Path) -> bool {
    files::create_private_folder(folder).and_then(|()| folder.metadata()).is_ok_and(|metadata| is_ours(&metadata))
}

fn load(engine: &Engine, path: &Path) -> Option<Component> {
    let file = File::open(path).ok()?;
    let metadata = file.metadata().ok()?;
    if !is_ours(&metadata) || !is_intact(&file, metadata.len()).ok()? {
        return None;
    }
    // SAFETY: this is machine code, so it must be what `store` wrote. The file and its folder are this user's, nobody
    // else may write to them, the checksum holds, and `store` replaces entries rather than changing them.
    unsafe { Component::deserialize_file(engine, path) }.ok()
}

#[cfg(unix)]
fn is_ours(metadata: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    // SAFETY: `geteuid` takes nothing and cannot fail.
    metadata.uid() == unsafe { libc::geteuid() } && metadata.mode() & 0o022 == 0
}

#[cfg(not(unix))]
fn is_ours(_: &Metadata) -> bool {
    true
}

fn is_intact(file: &File, length: u64) -> io::Result<bool> {
    let mut body = BufReader::with_capacity(64 << 10, file).take(length.saturating_sub(4));
    let mut checksum = crc32fast::Hasher::new();
    while let chunk @ [_, ..] = body.fill_buf()? {
        checksum.update(chunk);
        let read = chunk.len();
        body.consume(read);
    }
    let mut stored = [0; 4];
    body.into_inner().read_exact(&mut stored)?;
    Ok(checksum.finalize().to_le_bytes() == stored)
}

fn store(code: &[u8], folder: &Path, path: &Path) -> io::Result<()> {
    let mut file = tempfile::Builder::new().prefix(PREFIX).tempfile_in(folder)?;
    file.write_all(code)?;
    file.write_all(&crc32fast::hash(code).to_le_bytes())?;
    file.persist(path)?;
    Ok(())
}

/// Many processes that start at once on a cold cache then compile once between them.
fn wait_for_turn(path: &Path) -> Option<File> {
    let file = files::private_file().create(true).open(path).ok()?;
    let started = Instant::now();
    while matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) && started.elapsed() < MAX_WAIT {
        std::thread::sleep(Duration::from_millis(20));
    }
    Some(file)
}

fn prune(folder: &Path) -> io::Result<()> {
    let mut entries: Vec<_> = fs::read_dir(folder)?
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
        .collect();
    entries.sort();
    entries.iter().rev().skip(MAX_ENTRIES).try_for_each(|(_, path)| fs::remove_file(path))
}
