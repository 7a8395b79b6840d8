//! A component's machine code. The built-in guard starts on code that is quick to make, and a process that keeps it
//! busy moves to optimised code, which later processes find in the cache.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use wasmtime::component::{Component, Linker};

use super::bindings::Linked;
use super::cache;
use super::compiler::Compiler;
use super::imports::{self, State};

/// Optimising takes seconds of a core, which a process that runs fewer hooks than this would waste.
const HOOKS_BEFORE_OPTIMISING: u32 = 1000;

/// A component in the binary format, and its SHA-256.
pub(super) struct Source {
    pub(super) id: String,
    pub(super) bytes: Cow<'static, [u8]>,
}

pub(crate) struct Compiled {
    first: Linked<State>,
    /// Only where `first` is not optimised.
    upgrade: Option<Arc<Upgrade>>,
}

struct Upgrade {
    source: Arc<Source>,
    cache_folder: Option<PathBuf>,
    hooks: AtomicU32,
    optimised: OnceLock<Linked<State>>,
}

impl Compiled {
    pub(super) fn optimised(source: &Source, folder: Option<&Path>, warn: &dyn Fn(&str)) -> Result<Self, String> {
        Ok(Self { first: compile(source, Compiler::Optimising, folder, warn)?, upgrade: None })
    }

    pub(super) fn soonest(source: &Arc<Source>, folder: Option<&Path>, warn: &dyn Fn(&str)) -> Result<Self, String> {
        let cached = Compiler::Optimising.engine().ok().and_then(|engine| cache::find(&engine, folder?, &source.id));
        if let Some(component) = cached {
            return Ok(Self { first: link(&component)?, upgrade: None });
        }
        let Ok(first) = compile(source, Compiler::Quick, folder, warn) else {
            return Self::optimised(source, folder, warn);
        };
        let (source, cache_folder) = (source.clone(), folder.map(Path::to_owned));
        let upgrade = Upgrade { source, cache_folder, hooks: AtomicU32::new(0), optimised: OnceLock::new() };
        Ok(Self { first, upgrade: Some(Arc::new(upgrade)) })
    }

    /// The best code that there is so far.
    pub(super) fn current(&self) -> &Linked<State> {
        self.upgrade.as_ref().and_then(|upgrade| upgrade.optimised.get()).unwrap_or(&self.first)
    }

    pub(super) fn count_hook(&self) {
        let Some(upgrade) = self.upgrade.as_ref().filter(|upgrade| upgrade.optimised.get().is_none()) else { return };
        if upgrade.hooks.fetch_add(1, Ordering::Relaxed) == HOOKS_BEFORE_OPTIMISING {
            let upgrade = upgrade.clone();
            // If this fails, the first code goes on. Its compile has already warned of a cache that cannot be used.
            let _ = std::thread::Builder::new().name("onceguard-compiler".to_owned()).spawn(move || {
                let code = compile(&upgrade.source, Compiler::Background, upgrade.cache_folder.as_deref(), &|_| ());
                code.map(|code| drop(upgrade.optimised.set(code)))
            });
        }
    }
}

fn compile(
    source: &Source,
    compiler: Compiler,
    folder: Option<&Path>,
    warn: &dyn Fn(&str),
) -> Result<Linked<State>, String> {
    match *source.bytes {
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => {}
        [0, b'a', b's', b'm', ..] => return Err("it is a core WebAssembly module, not a component".to_owned()),
        _ => return Err("it is not WebAssembly".to_owned()),
    }
    let engine = compiler.engine().map_err(|error| format!("{error:#}"))?;
    let component = cache::load_or_compile(&engine, folder, &source.id, &source.bytes, warn);
    link(&component.map_err(|error| format!("it is not valid: {error:#}"))?)
}

fn link(component: &Component) -> Result<Linked<State>, String> {
    let engine = component.engine();
    if let Some((name, _)) = component.component_type().imports(engine).find(|(name, _)| !imports::provides(name)) {
        return Err(format!("it imports `{}`, and a guard may import nothing but the ledger", name.escape_debug()));
    }
    let mut linker = Linker::new(engine);
    imports::define(&mut linker)
        .and_then(|()| Linked::new(linker.instantiate_pre(component)?))
        .map_err(|error| format!("it is not a guard of this version: {error:#}"))
}
