//! A component's bytes, compiled once for the whole process.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};

use sha2::{Digest, Sha256};

use super::compiled::{Compiled, Source};
use crate::{Error, files, lock};

const MAX_COMPONENT_BYTES: usize = 64 << 20;
const BUILT_IN_ID: &str = env!("ONCEGUARD_BUILT_IN_ID");
/// A process that reloads often must not keep every component that it ever ran.
const MAX_REMEMBERED: usize = 8;

static BUILT_IN: LazyLock<Component> =
    LazyLock::new(|| Component::new(BUILT_IN_ID.to_owned(), include_bytes!("../../../guard.wasm").into()));

static REMEMBERED: Mutex<VecDeque<Component>> = Mutex::new(VecDeque::new());

/// A guard's code. It is compiled when the first [`Guard`](crate::Guard) is built from it, and then shared.
#[derive(Clone)]
pub struct Component(Arc<Code>);

struct Code {
    source: Arc<Source>,
    compiled: Mutex<Option<Arc<Compiled>>>,
}

impl Component {
    fn new(id: String, bytes: Cow<'static, [u8]>) -> Self {
        Self(Arc::new(Code { source: Arc::new(Source { id, bytes }), compiled: Mutex::new(None) }))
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
        let known = remembered.iter().position(|known| known.0.source.id == id).and_then(|at| remembered.remove(at));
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
        &self.0.source.bytes
    }

    pub(crate) fn compile(&self, cache_folder: Option<&Path>, warn: &dyn Fn(&str)) -> Result<Arc<Compiled>, Error> {
        let (source, mut compiled) = (&self.0.source, lock(&self.0.compiled));
        if let Some(compiled) = &*compiled {
            return Ok(compiled.clone());
        }
        let code = if source.id == BUILT_IN_ID {
            Compiled::soonest(source, cache_folder, warn)
        } else {
            Compiled::optimised(source, cache_folder, warn)
        };
        Ok(compiled.insert(Arc::new(code.map_err(Error::Component)?)).clone())
    }
}

impl std::fmt::Debug for Component {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Component").field(&self.0.source.id).finish()
    }
}
