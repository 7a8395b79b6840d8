//! Lays one layer's settings over those of the layers before it, taking only what does not loosen them.
//!
//! The same code checks a policy when it is loaded and builds each call's contract. So a loosening that the check
//! cannot foresee, such as one behind a `when`, still has no effect.

use super::keys::Tighter;
use super::layer::Entry;
use super::settings::{Field, Setting, Table};
use crate::base::diagnostic::Location;

#[derive(Clone, Default)]
pub struct Stack {
    pub settings: Table,
    /// Where a layer first declared the tool a write. From then on a setting that was left out counts as set to its
    /// default, which later layers cannot loosen either.
    settled_at: Option<Location>,
    declared: bool,
    pub refused: Vec<Loosening>,
}

#[derive(Clone)]
pub struct Loosening {
    /// The setting's dotted name, such as `read_back.lag`.
    pub name: String,
    pub attempt: Field,
    pub earlier: Location,
}

impl Stack {
    pub fn push(&mut self, defaults: &Table, entry: Option<&Entry>) {
        let mut own = entry.map(|entry| entry.settings.clone()).unwrap_or_default();
        own.fall_back_on(defaults);
        let effect_before = self.settings.field("effect").cloned();
        let items_at = self.settings.field("items").map(|items| items.at.clone());
        if let Some(earlier) = items_at.filter(|_| own.is_on("atomic") && !self.settings.has("atomic")) {
            self.refused.extend(own.field("atomic").map(|attempt| Loosening {
                name: "atomic".into(),
                attempt: attempt.clone(),
                earlier,
            }));
            own.remove(&["atomic"]);
        }
        tighten(&mut self.settings, &own, self.settled_at.as_ref(), "", &mut self.refused);
        // The `effect` of `[defaults]` is for tools with no entry, so it must not replace that of an earlier entry.
        if let Some(effect) =
            effect_before.filter(|_| self.declared && !entry.is_some_and(|entry| entry.settings.has("effect")))
        {
            self.settings.set(effect);
        }
        if let Some(entry) = entry {
            self.declared = true;
            if self.settled_at.is_none() && self.settings.text("effect") == Some("write") {
                self.settled_at = Some(entry.place().clone());
            }
        }
    }
}

fn tighten(
    settings: &mut Table,
    later: &Table,
    settled_at: Option<&Location>,
    prefix: &str,
    refused: &mut Vec<Loosening>,
) {
    for attempt in &later.fields {
        let name = format!("{prefix}{}", attempt.key.name);
        let earlier = settings.field(attempt.key.name);
        let value = match (earlier.map(|earlier| &earlier.value), &attempt.value) {
            (Some(Setting::Table(table)), Setting::Table(changes)) => {
                // A table such as `read_back` is true only as a whole, so the keys that it leaves out are bound too.
                // For example, a later layer cannot add a `lag` to an earlier layer's read-back.
                let mut table = table.clone();
                let at = table.at.clone();
                tighten(&mut table, changes, Some(&at), &format!("{name}."), refused);
                Setting::Table(table)
            }
            (Some(same), value) if same == value => continue,
            _ => match earlier.map(|earlier| &earlier.at).or(settled_at) {
                Some(bound_at) if !is_tighter(attempt, earlier, settled_at.is_some()) => {
                    refused.push(Loosening { name, attempt: attempt.clone(), earlier: bound_at.clone() });
                    continue;
                }
                _ => earlier
                    .filter(|_| attempt.key.is_additive())
                    .map_or_else(|| attempt.value.clone(), |earlier| earlier.value.followed_by(&attempt.value)),
            },
        };
        settings.set(Field { value, ..attempt.clone() });
    }
}

fn is_tighter(attempt: &Field, earlier: Option<&Field>, settled: bool) -> bool {
    let earlier_rank = |omitted| earlier.and_then(Field::rank).or(Some(omitted));
    match (attempt.key.tighter, &attempt.value) {
        (Tighter::Any | Tighter::More, _) => true,
        (Tighter::Higher(omitted), _) => attempt.rank() >= earlier_rank(omitted),
        (Tighter::Lower(omitted), _) => attempt.rank() <= earlier_rank(omitted),
        (Tighter::MoreDoubt, Setting::Tables(rules)) => {
            let known = |rule| matches!(earlier.map(|earlier| &earlier.value), Some(Setting::Tables(all)) if all.contains(rule));
            !settled
                || rules.iter().all(|rule| known(rule) || (rule.text("is") == Some("unknown") && !rule.is_on("silent")))
        }
        _ => false,
    }
}
