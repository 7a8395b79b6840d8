//! CEL expressions over JSON.
//!
//! The `cel` crate parses. Evaluation is here, because that crate's interpreter walks maps in hash order, rounds JSON
//! numbers to doubles, needs a clock and a time-zone table for timestamps, and puts no bound on its work.

mod csv;
mod eval;
mod filter;
mod functions;
mod number;
mod operators;
mod pattern;
mod search;
pub mod source;
mod syntax;
#[cfg(test)]
pub mod tests;
pub mod time;
mod tree;
mod value;

use std::cell::OnceCell;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use eval::Evaluation;
use tree::Tree;
use value::Value;

use crate::base::order::Order;

/// Compiled on first use, once. Stored and compared as its source.
#[derive(Clone)]
pub struct Expr(Rc<Lazy>);

struct Lazy {
    source: String,
    tree: OnceCell<Result<Tree, Vec<Mistake>>>,
}

/// Something wrong in an expression, and where in its source.
#[derive(Clone, Debug)]
pub struct Mistake {
    pub bytes: Range<usize>,
    pub message: String,
    pub help: String,
}

/// What an expression may read and what it must give, in one place of a policy.
pub struct Signature {
    /// The variables that it may read, and "writes" if it may call that function.
    pub names: &'static [&'static str],
    pub gives: Gives,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gives {
    Bool,
    Map,
    BoolOrList,
    Timestamp,
    Anything,
}

impl Expr {
    pub fn new(source: impl Into<String>) -> Self {
        Self(Rc::new(Lazy { source: source.into(), tree: OnceCell::new() }))
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Everything that can be found wrong without running it.
    pub fn check(&self, signature: &Signature) -> Vec<Mistake> {
        match self.tree() {
            Ok(tree) => tree.check(self.source(), signature),
            Err(mistakes) => mistakes.clone(),
        }
    }

    /// Does it read this top-level variable, or call this function (`writes`)?
    pub fn uses(&self, name: &str) -> bool {
        self.tree().as_ref().is_ok_and(|tree| tree.reads.iter().any(|read| read.variable == name))
    }

    /// Does it call this function of the table in `functions`?
    pub fn calls(&self, function: &str) -> bool {
        self.tree().as_ref().is_ok_and(|tree| tree.functions.contains(&function))
    }

    /// The dotted paths that it reads below `variable`, as far as the source spells them out. For `args`, `args.a.b`
    /// gives "a.b", `args.a[i]` gives "a", and `size(args)` gives "".
    pub fn paths(&self, variable: &str) -> Vec<String> {
        let reads = self.tree().iter().flat_map(|tree| &tree.reads).filter(|read| read.variable == variable);
        // A dotted path cannot name a field that has a dot in its name, so the path stops before that field.
        let dotted =
            |fields: &[String]| fields.iter().take_while(|field| !field.contains('.')).cloned().collect::<Vec<_>>();
        let mut paths: Vec<_> = reads.map(|read| dotted(&read.fields).join(".")).collect();
        paths.order_by(Ord::cmp);
        paths.dedup();
        paths
    }

    /// Is it plain from its source that it gives a list?
    pub fn gives_list(&self) -> bool {
        self.root().is_ok_and(|root| root.evident_type() == Some("list"))
    }

    /// Its list and conditions, if it ends in `filter` or `exists`.
    pub fn as_filter(&self) -> Option<filter::Filter<'_>> {
        filter::Filter::of(self.source())
    }

    /// The strings written in it.
    pub fn strings(&self) -> impl Iterator<Item = &str> {
        self.tree().iter().flat_map(|tree| &tree.strings).map(|text| &**text)
    }

    pub fn test(&self, vars: &Vars) -> Result<bool, String> {
        Evaluation::new(vars).run(self.root()?)?.as_bool()
    }

    pub fn value(&self, vars: &Vars) -> Result<serde_json::Value, String> {
        let mut evaluation = Evaluation::new(vars);
        evaluation.run(self.root()?)?.to_json(&mut evaluation.budget)
    }

    /// The timestamp that it gives, in milliseconds since the Unix epoch.
    pub fn instant_ms(&self, vars: &Vars) -> Result<u64, String> {
        match Evaluation::new(vars).run(self.root()?)? {
            Value::Time(nanos) => Ok(u64::try_from(nanos / time::MILLISECOND).unwrap_or(0)),
            other => Err(other.expected("a timestamp")),
        }
    }

    fn tree(&self) -> &Result<Tree, Vec<Mistake>> {
        self.0.tree.get_or_init(|| Tree::compile(self.source()))
    }

    fn root(&self) -> Result<&tree::Node, String> {
        let tree = self.tree().as_ref().map_err(|mistakes| mistakes.first().map(|first| first.message.clone()));
        tree.map(|tree| &tree.root).map_err(Option::unwrap_or_default)
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.source() == other.source()
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source().fmt(f)
    }
}

impl Serialize for Expr {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.source())
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::new)
    }
}

/// Given a name that may hold `*` and some states, it gives the number of such writes, and how many names it compared.
type CountWrites<'a> = dyn Fn(&str, &[&str]) -> Option<(u64, usize)> + 'a;

/// The variables of an evaluation. JSON is read where it lies, never copied. Setting a name again replaces it.
#[derive(Clone, Default)]
pub struct Vars<'a> {
    values: Vec<(&'static str, Value<'a>)>,
    counts: Option<&'a CountWrites<'a>>,
}

impl<'a> Vars<'a> {
    pub fn json(self, name: &'static str, value: &'a serde_json::Value) -> Self {
        self.with(name, Value::from_json(value))
    }

    pub fn text(self, name: &'static str, value: &'a str) -> Self {
        self.with(name, Value::Text(value::Text::Borrowed(value)))
    }

    pub fn flag(self, name: &'static str, value: bool) -> Self {
        self.with(name, Value::Bool(value))
    }

    pub fn time(self, name: &'static str, epoch_ms: u64) -> Self {
        self.with(name, Value::Time(i128::from(epoch_ms) * time::MILLISECOND))
    }

    /// Sets what answers `writes(tool)` and `writes(tool, state)`.
    pub fn counts(self, count: &'a CountWrites<'a>) -> Self {
        Self { counts: Some(count), ..self }
    }

    fn with(mut self, name: &'static str, value: Value<'a>) -> Self {
        self.values.push((name, value));
        self
    }
}
