//! What a running guest can reach: the ledger, and a bounded amount of memory and fuel.

use std::sync::Arc;

use wasmtime::component::Linker;
use wasmtime::{ResourceLimiter, StoreContextMut};

use super::Lent;
use crate::{Ledger, LedgerError, LedgerErrorKind, Transaction};

const LEDGER: &str = "onceguard:guard/ledger@0.1.0";
/// Fuel granted for each byte of a hook's largest input. A long list of digits, the worst that we know, takes 3,700.
pub(super) const FUEL_PER_INPUT_BYTE: u64 = 5_000;
/// The host's work is charged too, or a guest could loop over the ledger for hours.
const FUEL_PER_LEDGER_CALL: u64 = 10_000;
const FUEL_PER_LEDGER_BYTE: u64 = 10;
const MAX_TABLE_ELEMENTS: usize = 100_000;

/// The `types` interface has no functions, so importing it grants nothing.
pub(super) fn provides(import: &str) -> bool {
    ["onceguard:guard/ledger@", "onceguard:guard/types@"].iter().any(|name| import.starts_with(name))
}

pub(crate) struct State {
    pub(super) memory: Memory,
    pub(super) access: Access,
}

/// One hook's use of the ledger.
#[derive(Default)]
pub(super) struct Access {
    pub(super) ledger: Option<Arc<dyn Ledger>>,
    pub(super) lent: Lent,
    pub(super) transaction: Option<Box<dyn Transaction>>,
    /// After a fault the guest is answered "nothing" until it returns.
    pub(super) fault: Option<LedgerError>,
    pub(super) may_guess: bool,
    pub(super) flush: bool,
    pub(super) largest_input_bytes: usize,
    pub(super) written_bytes: usize,
}

impl Access {
    fn with<T: Default>(&mut self, operation: impl FnOnce(&mut dyn Transaction) -> Result<T, LedgerError>) -> T {
        if self.fault.is_some() {
            return T::default();
        }
        let starts_guessing = std::mem::take(&mut self.may_guess);
        let transaction = match (self.transaction.take().or_else(|| self.lent.take()), &self.ledger) {
            (Some(transaction), _) => Ok(transaction),
            (None, Some(ledger)) => ledger.begin(),
            (None, None) => Err(LedgerError::new(LedgerErrorKind::Unavailable, "there is no ledger here")),
        };
        let operated = transaction.and_then(|mut transaction| {
            if starts_guessing {
                transaction.start_guessing();
            }
            Ok((operation(&mut *transaction)?, transaction))
        });
        match operated {
            Ok((answer, transaction)) => {
                self.transaction = Some(transaction);
                answer
            }
            Err(fault) => {
                self.fault = Some(fault);
                T::default()
            }
        }
    }
}

type Context<'a> = StoreContextMut<'a, State>;

pub(super) fn define(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    let mut ledger = linker.instance(LEDGER)?;
    ledger.func_wrap("get", |mut store: Context, (key,): (String,)| {
        let value = store.data_mut().access.with(|transaction| transaction.get(&key));
        charge(&mut store, key.len(), value.as_ref().map_or(0, String::len))?;
        Ok((value,))
    })?;
    ledger.func_wrap("scan", |mut store: Context, (prefix, after, limit): (String, Option<String>, u32)| {
        let rows = store.data_mut().access.with(|transaction| transaction.scan(&prefix, after.as_deref(), limit));
        charge(&mut store, prefix.len(), rows.iter().map(|(key, value)| key.len() + value.len()).sum())?;
        Ok((rows,))
    })?;
    ledger.func_wrap("put", |mut store: Context, (key, value): (String, Option<String>)| {
        // Every ledger and every host must be able to hold what is stored.
        if !key.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            wasmtime::bail!("it stored a key that is not printable ASCII");
        }
        admit_write(&mut store, key.len(), value.as_deref().unwrap_or_default())?;
        store.data_mut().access.with(|transaction| transaction.put(&key, value.as_deref()));
        Ok(())
    })?;
    ledger.func_wrap("log", |mut store: Context, (event,): (String,)| {
        admit_write(&mut store, 0, &event)?;
        store.data_mut().access.with(|transaction| transaction.log(&event));
        Ok(())
    })?;
    ledger.func_wrap("require-flush", |mut store: Context, (): ()| {
        let access = &mut store.data_mut().access;
        access.flush = access.with(|_| Ok(true));
        charge(&mut store, 0, 0)
    })
}

fn admit_write(store: &mut Context, key_bytes: usize, text: &str) -> wasmtime::Result<()> {
    if text.contains('\0') {
        wasmtime::bail!("it stored a value that holds NUL");
    }
    let State { access, memory } = store.data_mut();
    access.written_bytes = access.written_bytes.saturating_add(key_bytes + text.len());
    if access.written_bytes > memory.max_bytes {
        wasmtime::bail!("it stored more than {} bytes in one hook", memory.max_bytes);
    }
    charge(store, key_bytes + text.len(), 0)
}

/// A stored write can be as large as a call, so what the guest reads counts as input.
fn charge(store: &mut Context, sent_bytes: usize, read_bytes: usize) -> wasmtime::Result<()> {
    let largest = &mut store.data_mut().access.largest_input_bytes;
    let granted = read_bytes.saturating_sub(*largest) as u64 * FUEL_PER_INPUT_BYTE;
    *largest = read_bytes.max(*largest);
    let cost = FUEL_PER_LEDGER_CALL + (sent_bytes + read_bytes) as u64 * FUEL_PER_LEDGER_BYTE;
    let fuel = store.get_fuel()?.saturating_add(granted).saturating_sub(cost);
    store.set_fuel(fuel)
}

/// Caps the sum of an instance's memories, since a composed component has several.
pub(super) struct Memory {
    pub(super) used_bytes: usize,
    pub(super) max_bytes: usize,
}

impl ResourceLimiter for Memory {
    fn memory_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.used_bytes = self.used_bytes.saturating_add(desired.saturating_sub(current));
        if self.used_bytes > self.max_bytes {
            wasmtime::bail!("it needed more than {} bytes of memory", self.max_bytes);
        }
        Ok(true)
    }

    fn table_growing(&mut self, _current: usize, desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        Ok(desired <= MAX_TABLE_ELEMENTS)
    }

    fn tables(&self) -> usize {
        64
    }

    fn memories(&self) -> usize {
        64
    }
}
