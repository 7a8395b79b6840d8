//! Evaluates one expression for each item of a batch, without going through a whole list for each.
//!
//! `records.filter(r, r.sku == item.sku && ...)` would take items × records steps. So the records are indexed once by
//! `r.sku`, and each item's loop leaves out those for which that condition is false. No result changes, since one false
//! operand settles a `&&` even if another fails.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::eval::Evaluation;
use super::operators::Operator;
use super::tree::{Loop, Node};
use super::value::{Budget, Value};
use super::{Expr, Vars};
use crate::base::digest;
use crate::base::order::Order;

/// For all the items together.
const BATCH_STEPS: usize = 7_000_000;

/// For the work that the caller does on each record that it is given.
const STEPS_PER_MATCH: usize = 40;

/// The variables that differ from one item to the next. All others must stay the same.
const OF_ITEM: [&str; 2] = ["item", "marker"];

pub struct ForEachItem<'e, 'a> {
    expr: &'e Expr,
    budget: Budget,
    searches: Option<Searches<'a>>,
}

/// By the address of a loop's test.
pub type Searches<'a> = BTreeMap<usize, Search<'a>>;

pub struct Search<'a> {
    records: Value<'a>,
    /// By the position of a condition in the test.
    indexes: BTreeMap<usize, Index>,
}

/// `of_record == of_item`, or `of_record.contains(of_item)`.
struct Condition<'n> {
    of_record: &'n Node,
    of_item: &'n Node,
    is_contains: bool,
}

/// For `contains`, an index holds the parts of each text that have one length and one start, as all markers do.
type Shape = Option<(usize, [u8; 2])>;

#[derive(Default)]
struct Index {
    shape: Shape,
    positions: BTreeMap<Vec<u8>, Vec<usize>>,
    /// The records that no key rules out, such as those for which the condition fails.
    unkeyed: Vec<usize>,
}

impl Expr {
    pub fn for_each_item<'a>(&self, items: usize) -> ForEachItem<'_, 'a> {
        ForEachItem { expr: self, budget: Budget::of(BATCH_STEPS), searches: (items > 1).then(Searches::new) }
    }
}

impl<'a> ForEachItem<'_, 'a> {
    pub fn value(&mut self, vars: &Vars<'a>) -> Result<serde_json::Value, String> {
        let Some(searches) = &mut self.searches else { return self.expr.value(vars) };
        let mut evaluation = Evaluation::new(vars);
        (evaluation.budget, evaluation.searches) = (self.budget.clone(), Some(searches));
        let found = evaluation.run(self.expr.root()?)?;
        self.budget = evaluation.budget;
        self.budget.spend(found.weight().saturating_mul(STEPS_PER_MATCH))?;
        found.to_json(&mut self.budget)
    }
}

impl<'a> Evaluation<'_, 'a> {
    /// What a loop goes over, in order. In a batch, it may lack elements that would not pass the `test`.
    pub(super) fn elements_to_test(&mut self, kind: &Loop, over: &Node, test: &Node) -> Result<Value<'a>, String> {
        let is_shared = self.locals.is_empty() && !matches!(kind, Loop::Until(false));
        let Some(searches) = self.searches.take_if(|_| is_shared && !over.has(&is_of_item)) else {
            return self.elements(over);
        };
        let address = std::ptr::from_ref(test).addr();
        let search = match searches.remove(&address) {
            Some(search) => Ok(search),
            None => self.elements(over).map(|records| Search { records, indexes: BTreeMap::new() }),
        };
        let narrowed = search.and_then(|search| self.narrowed(searches.entry(address).or_insert(search), test));
        self.searches = Some(searches);
        narrowed
    }

    fn narrowed(&mut self, search: &mut Search<'a>, test: &Node) -> Result<Value<'a>, String> {
        let mut choices = Vec::new();
        for (place, condition) in conditions(test).into_iter().enumerate() {
            // The loop's variable is not read, but the numbers of inner ones count it.
            let sought = self.with_local(Value::Null, condition.of_item).ok();
            let Some((key, shape)) = sought.and_then(|sought| condition.key(&sought)) else { continue };
            self.budget.spend_bytes(key.len())?;
            if let Entry::Vacant(vacant) = search.indexes.entry(place) {
                vacant.insert(self.index(&search.records, &condition, shape)?);
            }
            choices.push((place, key, shape));
        }
        let candidates = choices.iter().filter_map(|(place, key, shape)| {
            let index = search.indexes.get(place).filter(|index| index.shape == *shape)?;
            Some([index.positions.get(key).map_or(&[][..], Vec::as_slice), &index.unkeyed])
        });
        let Some(fewest) = candidates.min_by_key(|[keyed, unkeyed]| keyed.len() + unkeyed.len()) else {
            return Ok(search.records.clone());
        };
        let mut positions = fewest.concat();
        positions.order_by(Ord::cmp);
        self.budget.spend(positions.len())?;
        let records = search.records.as_list()?;
        Ok(Value::list(positions.into_iter().filter_map(|position| records.get(position)).collect()))
    }

    fn index(&mut self, records: &Value<'a>, condition: &Condition, shape: Shape) -> Result<Index, String> {
        let mut index = Index { shape, ..Index::default() };
        for (position, record) in records.as_list()?.iter().enumerate() {
            let value = self.with_local(record, condition.of_record).ok();
            self.budget.spend(1 + value.as_ref().map_or(0, Value::weight))?;
            let mut file = |key: &[u8]| {
                let positions = index.positions.entry(key.to_owned()).or_default();
                positions.extend((positions.last() != Some(&position)).then_some(position));
                self.budget.spend(8 + key.len() / 16)
            };
            match (value, shape) {
                (Some(Value::Text(text)), Some((length, start))) => {
                    text.as_bytes().windows(length).filter(|part| part.starts_with(&start)).try_for_each(file)?;
                }
                (Some(value), None) if let Some(key) = equality_key(&value) => file(&key)?,
                _ => index.unkeyed.push(position),
            }
        }
        Ok(index)
    }
}

impl Condition<'_> {
    fn key(&self, sought: &Value) -> Option<(Vec<u8>, Shape)> {
        if !self.is_contains {
            return Some((equality_key(sought)?, None));
        }
        let part = sought.as_text().ok()?.as_bytes();
        Some((part.to_owned(), Some((part.len(), *part.first_chunk()?))))
    }
}

/// Two values with different keys are unequal, and comparing them cannot fail.
fn equality_key(value: &Value) -> Option<Vec<u8>> {
    let key = match value {
        Value::Null => String::new(),
        Value::Bool(flag) => flag.to_string(),
        Value::Text(text) => ["\"", text].concat(),
        Value::Number(number) => digest::canonical_number(&number.text().ok().filter(|it| !it.contains(['e', 'E']))?),
        _ => return None,
    };
    Some(key.into_bytes())
}

fn is_of_item(node: &Node) -> bool {
    matches!(node, Node::Variable(name) if OF_ITEM.contains(&name.as_str()))
}

/// The conditions that a record must meet to pass the test, and that an index can look up.
fn conditions(test: &Node) -> Vec<Condition<'_>> {
    let condition = |of_record, of_item, is_contains| {
        let is_of_record = |node: &Node| matches!(node, Node::Local(0));
        let found = Condition { of_record, of_item, is_contains };
        let is_split = !found.of_record.has(&is_of_item) && !found.of_item.has(&is_of_record);
        (is_split && found.of_item.has(&is_of_item)).then_some(found)
    };
    match test {
        Node::Logic { decisive: false, operands } => operands.iter().flat_map(conditions).collect(),
        Node::Operator(Operator::Equal(true), operands) => {
            let [left, right] = &**operands;
            condition(left, right, false).or_else(|| condition(right, left, false)).into_iter().collect()
        }
        Node::Call(function, operands) if let ("contains", [text, part]) = (function.name, operands.as_slice()) => {
            condition(text, part, true).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

impl Node {
    /// Whether `is` holds for this node or for any below it.
    fn has(&self, is: &dyn Fn(&Node) -> bool) -> bool {
        let any = |nodes: &[Node]| nodes.iter().any(|node| node.has(is));
        is(self)
            || match self {
                Node::Literal(_) | Node::Variable(_) | Node::Local(_) => false,
                Node::Member { of, key, .. } => of.has(is) || key.has(is),
                Node::Has(of, _) => of.has(is),
                Node::List(elements) => elements.iter().any(|(element, _)| element.has(is)),
                Node::Map(entries) => entries.iter().any(|(key, value, _)| key.has(is) || value.has(is)),
                Node::Logic { operands, .. } | Node::Call(_, operands) | Node::Writes(operands) => any(operands),
                Node::Choice(parts) => any(&**parts),
                Node::Operator(_, parts)
                | Node::Bind(parts)
                | Node::OptionalMap(parts)
                | Node::Fallback { operands: parts, .. } => any(&**parts),
                Node::Loop { kind, over, test } => {
                    over.has(is) || test.has(is) || matches!(kind, Loop::Collect(element) if element.has(is))
                }
            }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_index_changes_no_result() {
        let values =
            r#"[1, 1.0, 10, 1e1, -0, 0, "1", "og1", "xog1og2", "og2", "", null, true, "true", [1], ["og1"], {}]"#;
        let values: Vec<Value> = serde_json::from_str(values).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut record = || match [0, 1].map(|_| values.get(random.usize(..=values.len()))) {
            [Some(a), Some(b)] => json!({ "a": a, "b": b }),
            [a, _] => json!({ "b": a }),
        };
        let sources = [
            "all.filter(r, r.a == item.a)",
            "all.filter(r, item.a == r.a && r.b == item.b).map(r, r.b)",
            "all.filter(r, has(r.a)).filter(r, r.a.contains(item.a))",
            "all.filter(r, r.a.contains(item.a) && r.b != 1)",
            "all.exists(r, r.?a.orValue(0) == item.a)",
            "all.exists_one(r, r.?a == item.b)",
            "all.all(r, r.b == item.b)",
            "all.filter(r, r.b == item.b || r.b == 1)",
            "all.filter(r, [r.b, item.b][1] == item.a)",
            "all.filter(r, r.b == [item.b].map(x, x)[0])",
            "all.filter(r, r.b == [item.a].map(x, r.b)[0])",
            "(all + [item]).filter(r, r.b == item.b)",
            "[1, 10].map(n, all.filter(r, r.b == n && r.b == item.b))",
        ];
        for expr in sources.map(Expr::new) {
            let mut successes = 0;
            for _ in 0..40 {
                let [all, items]: [Value; 2] = [6, 8].map(|count| (0..count).map(|_| record()).collect());
                let mut for_each = expr.for_each_item(8);
                for item in items.as_array().unwrap() {
                    let vars = Vars::default().json("all", &all).json("item", item);
                    let expected = expr.value(&vars);
                    successes += usize::from(expected.is_ok());
                    assert_eq!(for_each.value(&vars), expected, "{expr:?} for {item} in {all}");
                }
            }
            assert!(successes > 0 || expr.source().contains("r.?a =="), "{expr:?} always fails");
        }
    }
}
