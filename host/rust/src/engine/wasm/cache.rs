//! Compiled components on disk. The cache is only ever a short cut: whatever goes wrong with it, we say so and
//! compile.
//!
//! An entry is wasmtime's serialized component followed by its CRC-32, named for the format, engine and component.

use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use wasmtime::Engine;
use wasmtime::component::Component;

use crate::{files, limits};

const PREFIX: &str = "compiled-v1-";
const MAX_ENTRIES: usize = 32;
/// How long to wait for another process's compile before doing the same work.
const MAX_WAIT: Duration = Duration::from_secs(60);

pub(super) fn load_or_compile(
    engine: &Engine,
    folder: Option<&Path>,
    id: &str,
    bytes: &[u8],
    warn: &dyn Fn(&str),
) -> wasmtime::Result<Component> {
    // SAFETY: the machine code comes straight from `compile`.
    let from_memory = |code: Vec<u8>| unsafe { Component::deserialize(engine, code) };
    let Some(folder) = folder else { return from_memory(compile(engine, bytes)?) };
    let complain = |reason: String| {
        warn(&format!(
            "each start compiles the guard again, since the compile cache `{}` cannot be used: {reason}; mend that, or \
             set ONCEGUARD_CACHE to a folder that only this user can write to",
            folder.display()
        ));
    };
    if let Err(reason) = files::create_private_folder(folder).and_then(|()| check_ours(&folder.metadata()?)) {
        complain(reason.to_string());
        return from_memory(compile(engine, bytes)?);
    }
    let path = entry_path(engine, folder, id);
    if let Ok(component) = load(engine, &path) {
        return Ok(component);
    }
    let _turn = wait_for_turn(&path.with_extension("lock"));
    if let Ok(component) = load(engine, &path) {
        return Ok(component);
    }
    let code = compile(engine, bytes);
    let stored = code.as_ref().map_or(Ok(()), |code| store(code, folder, &path));
    let _ = fs::remove_file(path.with_extension("lock"));
    let code = code?;
    let _ = prune(folder);
    let stored = stored.map_err(|error| format!("it cannot be written: {error}{}", limits::file_size_hint()));
    // Mapped from its file, only the code that runs takes memory.
    let unfit = |error| format!("code cannot be run from it, as on a `noexec` mount: {error:#}");
    stored.and_then(|()| load(engine, &path).map_err(unfit)).or_else(|reason| {
        complain(reason);
        from_memory(code)
    })
}

pub(super) fn find(engine: &Engine, folder: &Path, id: &str) -> Option<Component> {
    check_ours(&folder.metadata().ok()?).ok()?;
    load(engine, &entry_path(engine, folder, id)).ok()
}

fn entry_path(engine: &Engine, folder: &Path, id: &str) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut hasher);
    folder.join(format!("{PREFIX}{:016x}-{id}.cwasm", hasher.finish()))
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

fn load(engine: &Engine, path: &Path) -> wasmtime::Result<Component> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    check_ours(&metadata)?;
    if !is_intact(&file, metadata.len())? {
        wasmtime::bail!("an entry is damaged");
    }
    // SAFETY: this is machine code, so it must be what `store` wrote. The file and its folder are this user's, nobody
    // else may write to them, the checksum holds, and `store` replaces entries rather than changing them.
    unsafe { Component::deserialize_file(engine, path) }
}

#[cfg(unix)]
fn check_ours(metadata: &Metadata) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;
    // SAFETY: `geteuid` takes nothing and cannot fail.
    if metadata.uid() != unsafe { libc::geteuid() } {
        return Err(io::Error::other("it belongs to another user"));
    }
    if metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("other users may write to it, which `chmod go-w` stops"));
    }
    Ok(())
}

#[cfg(not(unix))]
fn check_ours(_: &Metadata) -> io::Result<()> {
    Ok(())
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
