//! Names in which `*` stands for any run of characters.

/// In a name that `overlap` gives, this marks where any text would do. No real name holds it.
pub const ANYTHING: &str = "\0";

pub fn is_glob(pattern: &str) -> bool {
    pattern.contains('*')
}

pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, middle, end)) = split(pattern) else { return pattern == name };
    let rest = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    rest.and_then(|rest| middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

/// An example of a name that fits both patterns, if there is one. It has `ANYTHING` where they leave a choice, so that
/// it fits as few other patterns as it can.
pub fn overlap(left: &str, right: &str) -> Option<String> {
    let name = match (split(left), split(right)) {
        (None, _) => return matches(right, left).then(|| left.to_owned()),
        (_, None) => return matches(left, right).then(|| right.to_owned()),
        (Some(left), Some(right)) => {
            let start = if left.0.len() > right.0.len() { left.0 } else { right.0 };
            let end = if left.2.len() > right.2.len() { left.2 } else { right.2 };
            [start, left.1, right.1, end].join("*").replace('*', ANYTHING)
        }
    };
    (matches(left, &name) && matches(right, &name)).then_some(name)
}

/// A pattern in three parts: before its first `*`, between its first and its last, and after its last.
fn split(pattern: &str) -> Option<(&str, &str, &str)> {
    let (start, rest) = pattern.split_once('*')?;
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    Some((start, middle, end))
}
