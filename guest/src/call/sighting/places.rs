//! Where in a read's answer its records may be.

use serde_json::Value;

use crate::expr::{Expr, Vars, source};

const MAX_DEPTH: usize = 4;

const MAX_PLACES: usize = 32;

const CSV: &str = "csv(result.text)";

pub struct Place {
    /// An expression that gives the records as a list.
    pub source: String,
    pub records: Vec<Value>,
    /// Otherwise the read gave one record, which it was asked for by name.
    pub is_list: bool,
}

pub fn in_result(result: &Value) -> Vec<Place> {
    let mut places = Vec::new();
    if let Some(json) = result.get("json") {
        collect(json, &mut Vec::new(), &mut places);
    } else if let Ok(Value::Array(records)) = Expr::new(CSV).value(&Vars::default().json("result", result)) {
        places.push(Place { source: CSV.to_owned(), records, is_list: true });
    }
    places
}

fn collect<'v>(value: &'v Value, path: &mut Vec<&'v str>, places: &mut Vec<Place>) {
    if places.len() >= MAX_PLACES {
        return;
    }
    let here = source::member("result.json", path.iter());
    match value {
        // Go gives null for an empty list.
        Value::Array(records) if records.iter().any(Value::is_object) => {
            places.push(Place {
                source: format!("{here} == null ? [] : {here}"),
                records: records.clone(),
                is_list: true,
            });
        }
        // Some servers put their JSON into a string, inside the object that an `outputSchema` demands.
        Value::String(text) if path.len() == 1 && text.starts_with(['[', '{']) => {
            let parsed = crate::base::json::parse(text, 2 * MAX_DEPTH).unwrap_or_default();
            let mut inner = Vec::new();
            collect(&parsed, &mut Vec::new(), &mut inner);
            let within = |place: Place| Place {
                source: place.source.replace("result.json", &format!("parseJson({here})")),
                ..place
            };
            places.extend(inner.into_iter().map(within));
        }
        Value::Object(members) if !members.is_empty() => {
            // An object whose members are all records is a list by id, whose names say nothing of the next write.
            let is_by_id =
                members.values().all(Value::is_object) && members.keys().all(|id| id.contains(char::is_numeric));
            if is_by_id {
                let records = members.values().cloned().collect();
                return places.push(Place { source: format!("{here}.values()"), records, is_list: true });
            }
            places.push(Place { source: format!("[{here}]"), records: vec![value.clone()], is_list: false });
            for (name, member) in members.iter().filter(|_| path.len() < MAX_DEPTH).collect::<Vec<_>>() {
                path.push(name);
                collect(member, path, places);
                path.pop();
            }
        }
        _ => {}
    }
}
