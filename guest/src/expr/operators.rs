//! Binary operators that need both of their operands.

use std::cmp::Ordering;

use cel::common::ast::operators as op;

use super::number::Arithmetic;
use super::time;
use super::value::{Budget, Evaluated, Value};

#[derive(Clone, Copy)]
pub enum Operator {
    /// `==` if true, else `!=`.
    Equal(bool),
    Order(fn(Ordering) -> bool),
    In,
    Arithmetic(Arithmetic),
}

impl Operator {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            op::EQUALS => Self::Equal(true),
            op::NOT_EQUALS => Self::Equal(false),
            op::LESS => Self::Order(Ordering::is_lt),
            op::LESS_EQUALS => Self::Order(Ordering::is_le),
            op::GREATER => Self::Order(Ordering::is_gt),
            op::GREATER_EQUALS => Self::Order(Ordering::is_ge),
            op::IN => Self::In,
            op::ADD => Self::Arithmetic(Arithmetic::Add),
            op::SUBSTRACT => Self::Arithmetic(Arithmetic::Subtract),
            op::MULTIPLY => Self::Arithmetic(Arithmetic::Multiply),
            op::DIVIDE => Self::Arithmetic(Arithmetic::Divide),
            op::MODULO => Self::Arithmetic(Arithmetic::Remainder),
            _ => return None,
        })
    }

    pub fn apply<'a>(self, left: &Value<'a>, right: &Value<'a>, budget: &mut Budget) -> Evaluated<'a> {
        match self {
            Self::Equal(wanted) => {
                // In CEL, `m.?text == args.text` is always false, since only one side is an optional. A read-back with
                // that mistake would prove every write absent, so here it is an error.
                if matches!(left, Value::Optional(_)) != matches!(right, Value::Optional(_)) {
                    return Err("cannot compare an optional with a plain value; use orValue()".into());
                }
                Ok(Value::Bool(left.equals(right, budget)? == wanted))
            }
            Self::Order(holds) => Ok(Value::Bool(holds(left.compare(right, budget)?))),
            Self::In => contains(right, left, budget).map(Value::Bool),
            Self::Arithmetic(operation) => {
                // Arithmetic on decimals reads them several times, and writes one.
                let passes = if matches!(left, Value::Number(_)) { 4 } else { 1 };
                budget.spend(passes * (1 + left.weight() + right.weight()))?;
                calculate(operation, left, right)
            }
        }
    }
}

pub fn contains<'a>(collection: &Value<'a>, wanted: &Value<'a>, budget: &mut Budget) -> Result<bool, String> {
    match collection {
        Value::Map(members) => {
            budget.spend(wanted.weight())?;
            Ok(members.get(wanted.as_text()?).is_some())
        }
        Value::List(items) => {
            for item in items.iter() {
                if item.equals(wanted, budget)? {
                    return Ok(true);
                }
            }
            Ok(false)
        }
        _ => Err(collection.expected("a list or a map")),
    }
}

pub fn calculate<'a>(operation: Arithmetic, left: &Value<'a>, right: &Value<'a>) -> Evaluated<'a> {
    use Arithmetic::{Add, Subtract};
    let instant = |nanos: i128| time::civil(nanos).map(|_| Value::Time(nanos));
    let duration = |nanos: i128| time::checked_duration(Some(nanos)).map(Value::Duration);
    match (operation, left, right) {
        (_, Value::Number(left), Value::Number(right)) => left.calculate(operation, right).map(Value::Number),
        (Add, Value::Text(left), Value::Text(right)) => Ok(Value::text(&[&**left, &**right].concat())),
        (Add, Value::List(left), Value::List(right)) => Ok(Value::list(left.iter().chain(right.iter()).collect())),
        (Add, Value::Time(at), Value::Duration(by)) | (Add, Value::Duration(by), Value::Time(at)) => instant(at + by),
        (Subtract, Value::Time(at), Value::Duration(by)) => instant(at - by),
        (Add, Value::Duration(left), Value::Duration(right)) => duration(left + right),
        (Subtract, Value::Time(left), Value::Time(right))
        | (Subtract, Value::Duration(left), Value::Duration(right)) => duration(left - right),
        _ => Err(format!("no such arithmetic on {} and {}", left.type_name(), right.type_name())),
    }
}
