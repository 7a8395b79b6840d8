//! Regular expressions: compiled on first use, and charged for by their size.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use regex_lite::{Captures, Regex, RegexBuilder};

use super::value::{Budget, Evaluated, Value};

const MAX_PATTERN_BYTES: usize = 4096;
const MAX_GROUPS: usize = 32;
const MAX_CACHED: usize = 64;
const MAX_COMPILED_BYTES: usize = 128 << 10;
/// At worst, a search runs the whole compiled pattern on every byte of the text. So each byte of text costs one step of
/// the budget for every so many bytes of compiled pattern.
const COMPILED_BYTES_PER_STEP: usize = 128;

pub struct Pattern {
    regex: Regex,
    steps_per_byte: usize,
}

thread_local! {
    static CACHE: RefCell<BTreeMap<String, Rc<Pattern>>> = const { RefCell::new(BTreeMap::new()) };
}

impl Pattern {
    pub fn compile(source: &str) -> Result<Rc<Self>, String> {
        CACHE.with_borrow_mut(|cache| {
            if let Some(known) = cache.get(source) {
                return Ok(Rc::clone(known));
            }
            let pattern = Rc::new(Self::build(source).map_err(|why| format!("invalid regular expression: {why}"))?);
            if cache.len() >= MAX_CACHED {
                cache.clear();
            }
            cache.insert(source.to_owned(), Rc::clone(&pattern));
            Ok(pattern)
        })
    }

    fn build(source: &str) -> Result<Self, String> {
        if source.len() > MAX_PATTERN_BYTES {
            return Err(format!("longer than {MAX_PATTERN_BYTES} bytes"));
        }
        // The engine tells a pattern's size only by refusing a limit, so this starts from a guess and doubles it.
        let mut limit = (16 * source.len()).max(512);
        loop {
            match RegexBuilder::new(source).size_limit(limit.min(MAX_COMPILED_BYTES)).build() {
                Ok(regex) if regex.captures_len() > MAX_GROUPS + 1 => {
                    return Err(format!("more than {MAX_GROUPS} groups"));
                }
                Ok(regex) => {
                    let steps_per_byte = limit / COMPILED_BYTES_PER_STEP * (1 + regex.captures_len() / 8);
                    return Ok(Self { regex, steps_per_byte });
                }
                Err(error) if limit >= MAX_COMPILED_BYTES => return Err(error.to_string()),
                Err(_) => limit *= 2,
            }
        }
    }

    /// Compiles a pattern, and charges the budget for one search of `text`. Compiling is charged even if the pattern is
    /// cached, since otherwise an expression could run out of budget in one instance and not in another.
    pub fn for_search(source: &Value, text: &str, budget: &mut Budget) -> Result<Rc<Self>, String> {
        let source = source.as_text()?;
        budget.spend(source.len())?;
        let pattern = Self::compile(source)?;
        budget.spend((text.len() + 8).saturating_mul(pattern.steps_per_byte))?;
        Ok(pattern)
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }

    pub fn first<'a>(&self, text: &str) -> Value<'a> {
        Value::optional(self.regex.captures(text).and_then(|found| self.extracted(&found)))
    }

    pub fn all<'a>(&self, text: &str, budget: &mut Budget) -> Evaluated<'a> {
        let mut all = Vec::new();
        self.each(text, budget, |found, _| {
            all.extend(self.extracted(found));
            Ok(())
        })?;
        Ok(Value::list(all))
    }

    pub fn named_groups<'a>(&self, text: &str) -> Value<'a> {
        Value::optional(self.regex.captures(text).map(|found| {
            let names = self.regex.capture_names().flatten();
            Value::map(names.filter_map(|name| Some((name.into(), Value::text(found.name(name)?.as_str())))).collect())
        }))
    }

    /// `$1` and the like mean nothing in the replacement, since it often comes from a call's arguments.
    pub fn replace<'a>(&self, text: &str, replacement: &str, budget: &mut Budget) -> Evaluated<'a> {
        let (mut replaced, mut copied) = (String::new(), 0);
        self.each(text, budget, |found, budget| {
            budget.spend(replacement.len().div_ceil(16))?;
            let range = found.get(0).map_or(copied..copied, |whole| whole.range());
            replaced.extend([text.get(copied..range.start).unwrap_or_default(), replacement]);
            copied = range.end;
            Ok(())
        })?;
        replaced.push_str(text.get(copied..).unwrap_or_default());
        Ok(Value::text(&replaced))
    }

    fn each(
        &self,
        text: &str,
        budget: &mut Budget,
        mut visit: impl FnMut(&Captures, &mut Budget) -> Result<(), String>,
    ) -> Result<(), String> {
        self.regex.captures_iter(text).try_for_each(|found| {
            // Each search may look ahead as far as the end of the text, though few do.
            let ahead = text.len() - found.get(0).map_or(0, |whole| whole.end());
            budget.spend((1 + ahead / 8).saturating_mul(self.steps_per_byte))?;
            visit(&found, budget)
        })
    }

    /// The first group, or the whole match if there is no group.
    fn extracted<'a>(&self, found: &Captures) -> Option<Value<'a>> {
        found.get(usize::from(self.regex.captures_len() > 1)).map(|part| Value::text(part.as_str()))
    }
}
