//! Evaluates a compiled expression, within a budget of steps.

use std::collections::BTreeMap;

use super::Vars;
use super::search::Searches;
use super::tree::{Loop, Node};
use super::value::{Budget, Evaluated, Value};
use crate::base::diagnostic::excerpt;

/// The states in which a write has, or may have, taken effect.
const COUNTED_STATES: [&str; 4] = ["in-flight", "unknown", "partial", "applied"];

pub struct Evaluation<'v, 'a> {
    vars: &'v Vars<'a>,
    pub locals: Vec<Value<'a>>,
    pub budget: Budget,
    /// Only in a batch, whose items share them.
    pub searches: Option<&'v mut Searches<'a>>,
}

impl<'v, 'a> Evaluation<'v, 'a> {
    pub fn new(vars: &'v Vars<'a>) -> Self {
        Self { vars, locals: Vec::new(), budget: Budget::new(), searches: None }
    }

    pub fn run(&mut self, node: &Node) -> Evaluated<'a> {
        self.budget.spend(1)?;
        match node {
            Node::Literal(value) => Ok(value.clone()),
            Node::Variable(name) => {
                let found = self.vars.values.iter().rfind(|(known, _)| known == name);
                found.map(|(_, value)| value.clone()).ok_or_else(|| format!("`{name}` has no value here"))
            }
            Node::Local(index) => self.locals.get(*index).cloned().ok_or_else(|| "a name is unbound".into()),
            Node::Member { of, key, optional } => self.member(of, key, *optional),
            Node::Has(of, field) => Ok(Value::Bool(match self.run(of)? {
                Value::Optional(inner) => {
                    inner.map_or(Ok(false), |inner| inner.as_map().map(|map| map.get(field).is_some()))?
                }
                value => value.as_map()?.get(field).is_some(),
            })),
            Node::List(elements) => {
                let present =
                    elements.iter().filter_map(|(element, optional)| self.element(element, *optional).transpose());
                present.collect::<Result<_, _>>().map(Value::list)
            }
            Node::Map(entries) => self.map(entries),
            Node::Logic { decisive, operands } => self.until(*decisive, operands.iter(), Self::run),
            Node::Choice(parts) => {
                let [test, yes, no] = &**parts;
                let chosen = if self.run(test)?.as_bool()? { yes } else { no };
                self.run(chosen)
            }
            Node::Operator(operator, operands) => {
                let [left, right] = &**operands;
                operator.apply(&self.run(left)?, &self.run(right)?, &mut self.budget)
            }
            Node::Call(function, operands) => function.call(&self.all(operands)?, &mut self.budget),
            Node::Loop { kind, over, test } => self.iterate(kind, over, test),
            Node::Bind(parts) => {
                let [value, body] = &**parts;
                self.run(value).and_then(|value| self.with_local(value, body))
            }
            Node::OptionalMap(parts) => {
                let [value, body] = &**parts;
                let inner = self.run(value)?.as_optional()?;
                inner.map(|inner| self.with_local(inner, body)).transpose().map(Value::optional)
            }
            Node::Fallback { unwrap, operands } => {
                let [value, fallback] = &**operands;
                match self.run(value)?.as_optional()? {
                    Some(inner) if *unwrap => Ok(inner),
                    Some(inner) => Ok(Value::optional(Some(inner))),
                    None => self.run(fallback),
                }
            }
            Node::Writes(operands) => self.writes(operands),
        }
    }

    fn all(&mut self, nodes: &[Node]) -> Result<Vec<Value<'a>>, String> {
        nodes.iter().map(|node| self.run(node)).collect()
    }

    pub fn with_local(&mut self, value: Value<'a>, body: &Node) -> Evaluated<'a> {
        self.locals.push(value);
        let outcome = self.run(body);
        self.locals.pop();
        outcome
    }

    fn element(&mut self, node: &Node, optional: bool) -> Result<Option<Value<'a>>, String> {
        let value = self.run(node)?;
        if optional { value.as_optional() } else { Ok(Some(value)) }
    }

    fn map(&mut self, entries: &[(Node, Node, bool)]) -> Evaluated<'a> {
        let mut members = BTreeMap::new();
        for (key, value, optional) in entries {
            let key = self.run(key)?;
            self.budget.spend(4 + key.weight())?;
            if let Some(value) = self.element(value, *optional)?
                && members.insert(key.as_text()?.into(), value).is_some()
            {
                return Err("a map has the same key twice".into());
            }
        }
        Ok(Value::map(members))
    }

    fn member(&mut self, of: &Node, key_node: &Node, optional: bool) -> Evaluated<'a> {
        let (of, optional) = match self.run(of)? {
            Value::Optional(None) => return Ok(Value::Optional(None)),
            Value::Optional(Some(inner)) => ((*inner).clone(), true),
            plain => (plain, optional),
        };
        let key = self.run(key_node)?;
        self.budget.spend(key.weight())?;
        let found = match (&of, &key) {
            (Value::Map(members), _) => members.get(key.as_text()?),
            (Value::List(items), Value::Number(_)) => {
                usize::try_from(key.as_i64()?).ok().and_then(|index| items.get(index))
            }
            // `a.?b` asks whether something is there. If `a` has another shape, the answer is no, and not an error.
            _ if optional => None,
            (_, Value::Number(_)) => return Err(of.expected("a list")),
            _ => return Err(of.expected("a map")),
        };
        match (found, key_node) {
            // Services write an absent field as null as often as they leave it out.
            (found, _) if optional => Ok(Value::optional(found.filter(|value| !matches!(value, Value::Null)))),
            (Some(value), _) => Ok(value),
            (None, Node::Literal(Value::Text(field))) => Err(format!("no field `{}`", excerpt(field))),
            (None, _) => Err("no such key or index".into()),
        }
    }

    /// Evaluates `&&`, `||`, `all` or `exists`, until an operand gives `decisive`: true for `||`, false for `&&`. As in
    /// CEL, that operand settles the result even if an earlier one failed.
    fn until<T>(
        &mut self,
        decisive: bool,
        operands: impl Iterator<Item = T>,
        mut run: impl FnMut(&mut Self, T) -> Evaluated<'a>,
    ) -> Evaluated<'a> {
        let mut failure = None;
        for operand in operands {
            self.budget.spend(1)?;
            match run(self, operand).and_then(|value| value.as_bool()) {
                Ok(flag) if flag == decisive => return Ok(Value::Bool(decisive)),
                Ok(_) => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(Value::Bool(!decisive)), Err)
    }

    /// A loop goes over a list's elements, or a map's keys.
    pub fn elements(&mut self, over: &Node) -> Evaluated<'a> {
        Ok(match self.run(over)? {
            Value::Map(members) => {
                Value::list(members.members(&mut self.budget)?.into_iter().map(|(key, _)| Value::Text(key)).collect())
            }
            other => other,
        })
    }

    fn iterate(&mut self, kind: &Loop, over: &Node, test: &Node) -> Evaluated<'a> {
        let over = self.elements_to_test(kind, over, test)?;
        let items = over.as_list()?.iter();
        if let Loop::Until(decisive) = kind {
            return self.until(*decisive, items, |this, item| this.with_local(item, test));
        }
        let mut kept = Vec::new();
        for item in items {
            if self.with_local(item.clone(), test)?.as_bool()? {
                kept.push(if let Loop::Collect(element) = kind { self.with_local(item, element)? } else { item });
            }
        }
        Ok(if let Loop::ExistsOne = kind { Value::Bool(kept.len() == 1) } else { Value::list(kept) })
    }

    fn writes(&mut self, operands: &[Node]) -> Evaluated<'a> {
        let operands = self.all(operands)?;
        let texts = operands.iter().map(Value::as_text).collect::<Result<Vec<_>, _>>()?;
        let (tool, states) = texts.split_first().ok_or("`writes` needs a tool")?;
        let states = if states.is_empty() { &COUNTED_STATES } else { states };
        let (count, compared) = self.vars.counts.and_then(|it| it(tool, states)).ok_or("`writes` has no value here")?;
        self.budget.spend(compared.saturating_mul(1 + tool.len() / 16))?;
        Ok(Value::whole(count.into()))
    }
}
