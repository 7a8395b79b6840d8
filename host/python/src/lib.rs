//! `onceguard._native`: the Rust host for Python. `_native.pyi` describes it, and the package wraps it.
//!
//! Nothing here calls back into Python, and whatever may wait does so without the GIL.

mod guard;
mod ledger;
mod rehearsal;
mod run;

use std::ffi::OsString;
use std::sync::{Mutex, MutexGuard, PoisonError};

use onceguard::{Error, Outcome, OutcomeKind};
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(_native, Failure, PyException);

fn failure(error: Error) -> PyErr {
    let (kind, more) = match &error {
        Error::Policy(diagnostics) => ("policy", serde_json::to_string(diagnostics).ok()),
        Error::File { path, .. } => ("file", Some(path.to_string_lossy().into_owned())),
        Error::Ledger(_) => ("ledger", None),
        _ => ("other", None),
    };
    Failure::new_err((kind, error.to_string(), more))
}

/// No lock here guards state that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An outcome's kind, its JSON, and whether that is lossy.
type OutcomeTuple = (String, String, bool);

const KINDS: [(&str, OutcomeKind); 5] = [
    ("returned", OutcomeKind::Returned),
    ("raised", OutcomeKind::Raised),
    ("not-sent", OutcomeKind::NotSent),
    ("suspended", OutcomeKind::Suspended),
    ("accepted", OutcomeKind::Accepted),
];

fn outcome_from((name, value, lossy): OutcomeTuple) -> PyResult<Outcome> {
    let found = KINDS.into_iter().find(|(known, _)| *known == name);
    let (_, kind) = found.ok_or_else(|| PyValueError::new_err(format!("`{name}` is not a kind of outcome")))?;
    Ok(Outcome { kind, value, lossy })
}

fn kind_name(kind: OutcomeKind) -> &'static str {
    KINDS.into_iter().find(|(_, known)| *known == kind).map_or("", |(name, _)| name)
}

fn effect_name(effect: onceguard::Effect) -> &'static str {
    match effect {
        onceguard::Effect::Applied => "applied",
        onceguard::Effect::NotApplied => "not-applied",
        onceguard::Effect::Unknown => "unknown",
    }
}

#[pyfunction]
fn command_line(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| {
        let code = onceguard_cli::run(args);
        // Python's exit does not flush Rust's buffer.
        _ = std::io::Write::flush(&mut std::io::stdout());
        code
    })
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("Failure", module.py().get_type::<Failure>())?;
    module.add_function(wrap_pyfunction!(command_line, module)?)?;
    module.add_class::<guard::Guard>()?;
    module.add_class::<ledger::Ledger>()?;
    module.add_class::<run::Answer>()?;
    module.add_class::<run::Request>()?;
    module.add_class::<run::Run>()
}
