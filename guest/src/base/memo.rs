//! Remembers what a pure function gave, since the same scopes, tools and schemas come again and again.

use std::cell::RefCell;
use std::collections::BTreeMap;

/// When the remembered inputs take more bytes than this, all are forgotten.
const MAX_BYTES: usize = 256 << 10;
/// The bytes that an entry is assumed to take besides its input.
const ENTRY_BYTES: usize = 128;

pub struct Memo<T>(RefCell<(BTreeMap<Box<str>, T>, usize)>);

impl<T: Clone> Memo<T> {
    pub const fn new() -> Self {
        Self(RefCell::new((BTreeMap::new(), 0)))
    }

    pub fn get(&self, question: &str, answer: impl FnOnce() -> T) -> T {
        if let Some(known) = self.0.borrow().0.get(question) {
            return known.clone();
        }
        let (answer, cost) = (answer(), question.len() + ENTRY_BYTES);
        if cost <= MAX_BYTES / 4 {
            let (known, bytes) = &mut *self.0.borrow_mut();
            if *bytes + cost > MAX_BYTES {
                (*known, *bytes) = (BTreeMap::new(), 0);
            }
            known.insert(question.into(), answer.clone());
            *bytes += cost;
        }
        answer
    }
}
