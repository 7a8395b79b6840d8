//! A component's machine code. The built-in guard starts on code that is quick to make, and a process that keeps it
//! busy moves to optimised code, which later processes find in the cache.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use wasmtime::Engine;
use wasmtime::component::{Component, Linker};

use super::bindings::Linked;
use super::cache;
use super::compiler::Compiler;
use super::imports::{self, State};
use crate::lock;

/// Optimising takes seconds of a core, which a process that runs fewer hooks than this would waste.
const HOOKS_BEFORE_OPTIMISING: u64 = 1000;

/// A component in the binary format, and the digest that names its compiled code in the cache.
pub(super) struct Source {
    pub(super) id: String,
    pub(super) bytes: Cow<'static, [u8]>,
}

pub(crate) struct Compiled {
    code: Mutex<Linked<State>>,
    hooks: AtomicU64,
    /// What to optimise and the cache folder, if the first code is not optimised.
    upgrade: Option<(Arc<Source>, Option<PathBuf>)>,
}

impl Compiled {
    fn of(code: Linked<State>) -> Self {
        Self { code: Mutex::new(code), hooks: AtomicU64::new(0), upgrade: None }
    }

    pub(super) fn optimised(source: &Source, folder: Option<&Path>, warn: &dyn Fn(&str)) -> Result<Self, String> {
        compile(source, Compiler::Optimising, folder, warn).map(Self::of)
    }

    pub(super) fn soonest(source: &Arc<Source>, folder: Option<&Path>, warn: &dyn Fn(&str)) -> Result<Self, String> {
        let cached = Compiler::Optimising.engine().ok().and_then(|engine| cache::find(&engine, folder?, &source.id));
        if let Some(component) = cached {
            return link(&component).map(Self::of);
        }
        match compile(source, Compiler::Quick, folder, warn) {
            Ok(code) => Ok(Self { upgrade: Some((source.clone(), folder.map(Path::to_owned))), ..Self::of(code) }),
            Err(_) => Self::optimised(source, folder, warn),
        }
    }

    /// The best code that there is so far.
    pub(super) fn current(&self) -> Linked<State> {
        lock(&self.code).clone()
    }

    pub(super) fn is_current(&self, engine: &Engine) -> bool {
        self.upgrade.is_none() || Engine::same(engine, lock(&self.code).engine())
    }

    pub(super) fn count_hook(self: &Arc<Self>) {
        let is_due = |_: &&_| self.hooks.fetch_add(1, Ordering::Relaxed) == HOOKS_BEFORE_OPTIMISING;
        let Some((source, folder)) = self.upgrade.as_ref().filter(is_due).cloned() else { return };
        let compiled = self.clone();
        // If this fails, the first code goes on. Its compile has already warned of a cache that cannot be used.
        let _ = std::thread::Builder::new().name("onceguard-compiler".to_owned()).spawn(move || {
            if let Ok(code) = compile(&source, Compiler::Background, folder.as_deref(), &|_| ()) {
                *lock(&compiled.code) = code;
            }
        });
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
