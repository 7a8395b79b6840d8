//! `csv()`: comma-separated text under a header, as a list of maps.

use std::rc::Rc;

use super::value::{Budget, Evaluated, Value};

/// Strict, because a table that was cut short or is not CSV at all must not pass for one that lacks a row.
pub fn parse<'a>(text: &str, budget: &mut Budget) -> Evaluated<'a> {
    budget.spend(text.len() / 2)?;
    let mut rest = text.trim_start_matches(['\u{feff}', '\r', '\n']);
    if rest.is_empty() {
        return Err("the CSV has no header".into());
    }
    let header: Vec<Rc<str>> = record(&mut rest)?.into_iter().map(Rc::from).collect();
    let mut rows = Vec::new();
    while !rest.is_empty() {
        let cells = record(&mut rest)?;
        if cells.len() != header.len() {
            return Err(format!("row {} of the CSV has {} cells, not {}", rows.len() + 1, cells.len(), header.len()));
        }
        budget.spend(4 + cells.len())?;
        rows.push(Value::map(header.iter().cloned().zip(cells.iter().map(|cell| Value::text(cell))).collect()));
    }
    Ok(Value::list(rows))
}

fn record(rest: &mut &str) -> Result<Vec<String>, String> {
    let mut cells = vec![cell(rest)?];
    while let Some(after) = rest.strip_prefix(',') {
        *rest = after;
        cells.push(cell(rest)?);
    }
    if !rest.is_empty() && !rest.starts_with(['\r', '\n']) {
        return Err("the CSV has text after a closing quote".into());
    }
    *rest = rest.trim_start_matches(['\r', '\n']);
    Ok(cells)
}

fn cell(rest: &mut &str) -> Result<String, String> {
    if !rest.starts_with('"') {
        let (cell, after) = rest.split_at(rest.find([',', '\r', '\n']).unwrap_or(rest.len()));
        *rest = after;
        return Ok(cell.to_owned());
    }
    let mut parts = Vec::new();
    while let Some(opened) = rest.strip_prefix('"') {
        let (part, after) = opened.split_once('"').ok_or("the CSV ends inside a quoted cell")?;
        parts.push(part);
        *rest = after;
    }
    Ok(parts.join("\""))
}
