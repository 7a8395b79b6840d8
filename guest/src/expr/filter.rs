//! Takes the source of `LIST.filter(x, A && B)` apart, so that a message can quote the condition that no record met.

use super::Expr;

pub struct Filter<'s> {
    list: &'s str,
    variable: &'s str,
    pub conditions: Vec<&'s str>,
}

impl<'s> Filter<'s> {
    /// Only for a source that ends in `filter` or `exists`.
    pub(super) fn of(source: &'s str) -> Option<Self> {
        let source = source.trim();
        let (open, _) = outermost(source).filter(|(_, character)| *character == '(').last()?;
        let head = source.get(..open)?.trim_end();
        let list = [".filter", ".exists"].iter().find_map(|call| head.strip_suffix(call))?;
        let (variable, test) = source.get(open + 1..)?.strip_suffix(')')?.split_once(',')?;
        // `||` and `? :` bind less tightly than `&&`, and make the whole one condition.
        let is_split = !outermost(test).any(|(_, character)| matches!(character, '|' | ':'));
        let mut ands = outermost(test).filter(|(_, character)| is_split && *character == '&').step_by(2);
        let (mut conditions, mut start) = (Vec::new(), 0);
        while let Some((end, _)) = ands.next().or((start < test.len()).then_some((test.len(), '&'))) {
            conditions.push(test.get(start..end)?.trim());
            start = end + 2;
        }
        Some(Self { list, variable, conditions })
    }

    /// The records that meet the first `count` conditions.
    pub fn with_first(&self, count: usize) -> Expr {
        let conditions: Vec<_> = ["true"].into_iter().chain(self.conditions.iter().copied().take(count)).collect();
        Expr::new(format!("{}.filter({}, ({}))", self.list, self.variable, conditions.join(") && (")))
    }
}

/// The characters that are outside all strings and brackets, with the opening brackets themselves.
fn outermost(source: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut depth, mut quote, mut is_escaped) = (0_usize, None, false);
    source.char_indices().filter(move |(_, character)| {
        let is_outside = depth == 0 && quote.is_none();
        match (quote, character) {
            (Some(_), _) if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(opening), _) => quote = Some(opening).filter(|opening| opening != character),
            (None, '\'' | '"') => quote = Some(*character),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            (None, _) => {}
        }
        is_outside
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_outermost_ands_part_conditions() {
        let conditions = |source| Filter::of(source).map(|filter| filter.conditions);
        let nested = "r.flatten().filter(x, x.a == 'b && (' && x.c.exists(y, y && z) && (p || q))";
        assert_eq!(conditions(nested).unwrap(), ["x.a == 'b && ('", "x.c.exists(y, y && z)", "(p || q)"]);
        assert_eq!(conditions("r.exists(x, a && b || c)").unwrap(), ["a && b || c"]);
        assert_eq!(conditions("r.filter(x, a).map(x, x.id)"), None);
    }
}
