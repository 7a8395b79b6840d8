//! Cells as a table for a terminal, and as a page.

use serde_json::json;

use crate::agent::Agent;
use crate::baseline::Condition;
use crate::catalog::Contract;
use crate::fault::Fault;
use crate::simulate::{Cell, Counts, Simulation};

impl Cell {
    /// Whether the agent was willing, and the world allowed, to finish the task.
    pub(crate) fn is_finishable(&self) -> bool {
        self.agent != Agent::GiveUp && !self.fault.parse().is_ok_and(Fault::is_lasting)
    }
}

pub(crate) fn sum(cells: &[&Cell], count: impl Fn(&Counts) -> u64) -> u64 {
    cells.iter().map(|cell| count(&cell.counts)).sum()
}

/// Only none is shown as 0%, and only all as 100%.
pub(crate) fn percent(part: u64, whole: u64) -> String {
    match part {
        _ if whole == 0 => "-".to_owned(),
        0 => "0%".to_owned(),
        _ if part == whole => "100%".to_owned(),
        _ => format!("{:.1}%", (100.0 * part as f64 / whole as f64).clamp(0.1, 99.9)),
    }
}

fn share(cells: &[&Cell], count: impl Fn(&Counts) -> u64) -> String {
    percent(sum(cells, count), sum(cells, |counts| counts.episodes))
}

fn among<'a>(cells: &[&'a Cell], keep: impl Fn(&Cell) -> bool) -> Vec<&'a Cell> {
    cells.iter().copied().filter(|cell| keep(cell)).collect()
}

fn summary(name: &str, cells: &[&Cell]) -> Vec<String> {
    vec![
        name.to_owned(),
        share(cells, |counts| counts.exactly_once),
        share(&among(cells, Cell::is_finishable), |counts| counts.exactly_once),
        share(cells, |counts| counts.duplicated),
        share(cells, |counts| counts.omitted),
        share(cells, |counts| counts.false_success),
        share(cells, |counts| counts.escalated),
        format!("{} s", sum(cells, |counts| counts.seconds) / sum(cells, |counts| counts.episodes).max(1)),
    ]
}

fn guard_summary(name: &str, cells: &[&Cell]) -> String {
    let (bounded, escalated_bounded) = (sum(cells, |it| it.bounded), sum(cells, |it| it.escalated_bounded));
    format!(
        "{name}: {} episodes duplicated, {} of them by redelivery alone.\n\
         {name}: false \"applied\" in {}, false \"not applied\" in {}, false \"complete\" in {}.\n\
         {name}: escalated in {} of episodes with a documented bound on delay, and in {} without.\n",
        sum(cells, |it| it.duplicated),
        sum(cells, |it| it.redelivered),
        sum(cells, |it| it.false_applied),
        sum(cells, |it| it.false_not_applied),
        sum(cells, |it| it.false_complete),
        percent(escalated_bounded, bounded),
        percent(sum(cells, |it| it.escalated) - escalated_bounded, sum(cells, |it| it.episodes) - bounded),
    )
}

fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column| rows.iter().filter_map(|row| row.get(column)).map(String::len).max().unwrap_or(0);
    let pad = |(column, text): (usize, &String)| match column {
        0 => format!("{text:<0$}", width(column)),
        _ => format!("{text:>0$}", width(column) + 2),
    };
    rows.iter().map(|row| row.iter().enumerate().map(pad).collect::<String>() + "\n").collect()
}

impl Simulation {
    /// For each contract, a row for each condition.
    pub fn table(&self, cells: &[Cell]) -> String {
        let cells: Vec<_> = cells.iter().collect();
        let mut text = format!(
            "{} episodes with scripted agents, seed {}, {} an operator\n",
            sum(&cells, |counts| counts.episodes),
            self.seed,
            if self.operator { "with" } else { "without" },
        );
        for &contract in Contract::ALL.iter().filter(|contract| cells.iter().any(|cell| cell.contract == **contract)) {
            let under = |condition| among(&cells, |cell| cell.contract == contract && cell.condition == condition);
            let head = [
                contract.name(),
                "exactly once",
                "finishable*",
                "duplicated",
                "omitted",
                "false success",
                "escalated",
                "time",
            ];
            let mut rows = vec![head.map(String::from).to_vec()];
            let groups = Condition::ALL.iter().map(|&condition| (condition.name(), under(condition)));
            rows.extend(groups.filter(|(_, group)| !group.is_empty()).map(|(name, group)| summary(name, &group)));
            text.push_str(&format!("\n{}", aligned(&rows)));
            for &guard in Condition::ALL.iter().filter(|it| it.is_guarded() && !under(**it).is_empty()) {
                text.push_str(&format!("\n{}", guard_summary(guard.name(), &under(guard))));
            }
        }
        text + "\n* Exactly once, leaving aside give-up, outage, key-expiry and authorization-expiry.\n"
    }

    /// A heat map, in one HTML file that loads nothing.
    pub fn page(&self, cells: &[Cell]) -> String {
        let data = json!({"seed": self.seed.to_string(), "operator": self.operator, "cells": cells}).to_string();
        include_str!("page.html").replace("{DATA}", &data.replace('<', "\\u003c"))
    }
}
