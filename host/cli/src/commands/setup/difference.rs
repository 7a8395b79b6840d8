//! The least that an editor must do to turn one entry into another. Whatever it does not touch keeps its comments.

use std::mem::discriminant;
use std::ops::Range;

use serde_json::Value;

use super::entry::Fields;

/// The places in which two lists differ: all that lies between the start and the end that they share.
pub fn differing(old: &[Value], new: &[Value]) -> (Range<usize>, Range<usize>) {
    let end = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
    let most = old.len().min(new.len()) - end;
    let start = old.iter().zip(new).take(most).take_while(|(old, new)| old == new).count();
    (start..old.len() - end, start..new.len() - end)
}

/// Has each member that goes renamed to the likest one that comes, as `url` to `command`. Gives what is then there.
pub fn rename_members(old: &Fields, new: &Fields, mut rename: impl FnMut(&str, &str)) -> Fields {
    let likenesses: [fn(&Value, &Value) -> bool; 3] =
        [|one, other| one == other, |one, other| discriminant(one) == discriminant(other), |_, _| true];
    let mut now = old.clone();
    for is_like in likenesses {
        for (to, wanted) in new {
            let mut going = now.iter().filter(|(name, _)| !now.contains_key(to) && !new.contains_key(*name));
            let Some(from) = going.find(|(_, value)| is_like(value, wanted)).map(|it| it.0.clone()) else { continue };
            rename(&from, to);
            let value = now.remove(&from).unwrap_or_default();
            now.insert(to.clone(), value);
        }
    }
    now
}
