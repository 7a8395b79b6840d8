//! A component's bytes, compiled once for the whole process.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};

use sha2::{Digest, Sha256};
use wasmtime::component::Linker;
use wasmtime::{Config, Engine};

use super::bindings::Linked;
use super::cache;
use super::imports::{self, State};
use crate::{Error, files, limits, lock};

const MAX_COMPONENT_BYTES: usize = 64 << 20;
/// More than the data that a guard starts with.
const MAX_IMAGE_BYTES: u64 = 4 << 20;
/// A process that reloads often must not keep every component that it ever ran.
const MAX_REMEMBERED: usize = 8;

static ENGINE: LazyLock<Result<Engine, String>> = LazyLock::new(|| {
    let mut config = Config::new();
    config.consume_fuel(true).generate_address_map(false).wasm_backtrace_max_frames(None);
    if limits::address_space_bytes().is_some() {
        // An instance usually reserves over 4 GiB of addresses, which spares its code the checks of bounds.
        config.memory_reservation(0).memory_reservation_for_growth(16 << 20).memory_guard_size(64 << 10);
    }
    if limits::file_bytes().is_some_and(|bytes| bytes < MAX_IMAGE_BYTES) {
        // The image that instances share would be a file in memory, to which the limit applies too.
        config.memory_init_cow(false);
    }
    Engine::new(&config).map_err(|error| format!("{error:#}"))
});

static BUILT_IN: LazyLock<Component> = LazyLock::new(|| {
    Component::new(env!("ONCEGUARD_BUILT_IN_ID").to_owned(), include_bytes!("../../../guard.wasm").into())
});

static REMEMBERED: Mutex<VecDeque<Component>> = Mutex::new(VecDeque::new());

/// A guard's code. It is compiled when the first [`Guard`](crate::Guard) is built from it, and then shared.
#[derive(Clone)]
pub struct Component(Arc<Code>);

struct Code {
    id: String,
    bytes: Cow<'static, [u8]>,
    linked: Mutex<Option<Linked<State>>>,
}

impl Component {
    fn new(id: String, bytes: Cow<'static, [u8]>) -> Self {
        Self(Arc::new(Code { id, bytes, linked: Mutex::new(None) }))
    }

    /// The guard that ships with this crate.
    pub fn built_in() -> Self {
        BUILT_IN.clone()
    }

    /// A component in the binary format.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        let id: String = Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
        let mut remembered = lock(&REMEMBERED);
        let known = remembered.iter().position(|known| known.0.id == id).and_then(|at| remembered.remove(at));
        let component = known.unwrap_or_else(|| Self::new(id, bytes.into()));
        remembered.push_front(component.clone());
        remembered.truncate(MAX_REMEMBERED);
        component
    }

    /// Reads a component of at most 64 MiB.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let bytes = files::read_start(path.as_ref(), MAX_COMPONENT_BYTES)?;
        if bytes.len() > MAX_COMPONENT_BYTES {
            return Err(Error::File { path: path.as_ref().to_owned(), reason: files::too_large(MAX_COMPONENT_BYTES) });
        }
        Ok(Self::from_bytes(bytes))
    }

    /// The component in the binary format.
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    pub(crate) fn compile(&self, cache_folder: Option<&Path>, warn: &dyn Fn(&str)) -> Result<Linked<State>, Error> {
        let mut linked = lock(&self.0.linked);
        if let Some(linked) = &*linked {
            return Ok(linked.clone());
        }
        Ok(linked.insert(self.link(cache_folder, warn).map_err(Error::Component)?).clone())
    }

    fn link(&self, cache_folder: Option<&Path>, warn: &dyn Fn(&str)) -> Result<Linked<State>, String> {
        match self.bytes() {
            [0, b'a', b's', b'm', _, _, 1, 0, ..] => {}
            [0, b'a', b's', b'm', ..] => return Err("it is a core WebAssembly module, not a component".to_owned()),
            _ => return Err("it is not WebAssembly".to_owned()),
        }
        let engine = ENGINE.as_ref()?;
        let compiled = cache::load_or_compile(engine, cache_folder, &self.0.id, self.bytes(), warn)
            .map_err(|error| format!("it is not valid: {error:#}"))?;
        if let Some((name, _)) = compiled.component_type().imports(engine).find(|(name, _)| !imports::provides(name)) {
            return Err(format!("it imports `{}`, and a guard may import nothing but the ledger", name.escape_debug()));
        }
        let mut linker = Linker::new(engine);
        imports::define(&mut linker)
            .and_then(|()| Linked::new(linker.instantiate_pre(&compiled)?))
            .map_err(|error| format!("it is not a guard of this version: {error:#}"))
    }
}

impl std::fmt::Debug for Component {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Component").field(&self.0.id).finish()
    }
}
