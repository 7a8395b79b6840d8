//! What the guard has done lately, counted by the hour. The audit log is read once, and then followed.

mod line;

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use onceguard::{Error, Guard};
use serde::Serialize;

use self::line::Line;
use crate::lock;
use crate::reading::{LOG_PAGE, log_position, rest_after};

const HOUR_MS: u64 = 3_600_000;
pub const MOST_HOURS: u64 = 30 * 24;
const TOOLS_SHOWN: usize = 10;
/// An agent can make up names for tools without end.
const MOST_TOOLS_AN_HOUR: usize = 200;
const POLL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Overview(Mutex<Counted>);

#[derive(Default)]
struct Counted {
    /// By hours since the Unix epoch.
    hours: BTreeMap<u64, Hour>,
    has_caught_up: bool,
}

#[derive(Default)]
struct Hour {
    counts: Counts,
    /// By server and tool.
    tools: BTreeMap<(String, String), Trouble>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Counts {
    duplicates_stopped: u64,
    recovered: u64,
    people_asked: u64,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Trouble {
    /// Writes that the guard left in doubt at the end of a call.
    doubts: u64,
    /// Those of them that it settled later, without anybody's word.
    recovered: u64,
}

#[derive(Serialize)]
pub struct Report {
    loading: bool,
    hours: Vec<ReportedHour>,
    tools: Vec<ReportedTool>,
}

#[derive(Serialize)]
struct ReportedHour {
    at: u64,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Serialize)]
struct ReportedTool {
    server: String,
    tool: String,
    #[serde(flatten)]
    trouble: Trouble,
}

impl Overview {
    /// The last of the hours is the one that is under way.
    pub fn report(&self, now: u64, hours: u64) -> Report {
        let counted = lock(&self.0);
        let period = (now / HOUR_MS + 1).saturating_sub(hours)..=now / HOUR_MS;
        let mut by_tool = BTreeMap::<_, Trouble>::new();
        for (name, trouble) in counted.hours.range(period.clone()).flat_map(|(_, hour)| &hour.tools) {
            let sum = by_tool.entry(name).or_default();
            (sum.doubts, sum.recovered) = (sum.doubts + trouble.doubts, sum.recovered + trouble.recovered);
        }
        let mut tools: Vec<_> = by_tool.into_iter().filter(|(_, it)| it.doubts > it.recovered).collect();
        tools.sort_by_key(|(_, it)| std::cmp::Reverse(it.doubts - it.recovered));
        let tool = |(name, trouble): (&(String, String), _)| {
            let (server, tool) = name.clone();
            ReportedTool { server, tool, trouble }
        };
        let hour = |number| {
            let counts = counted.hours.get(&number).map(|hour| hour.counts).unwrap_or_default();
            ReportedHour { at: number * HOUR_MS, counts }
        };
        let tools = tools.into_iter().take(TOOLS_SHOWN).map(tool).collect();
        Report { loading: !counted.has_caught_up, hours: period.map(hour).collect(), tools }
    }
}

/// Reads the log into an [`Overview`].
#[derive(Default)]
pub struct Counter {
    after: Option<u64>,
    /// The hour in which each write was counted, since every retry of it leaves another line.
    doubted: HashMap<String, u64>,
    asked: HashMap<String, u64>,
    first_hour: u64,
}

impl Counter {
    pub fn step(&mut self, guard: &Guard, overview: &Overview) -> Result<Duration, Error> {
        let (began, ledger) = (Instant::now(), &**guard.ledger());
        self.forget_before((guard.now() / HOUR_MS).saturating_sub(MOST_HOURS), overview);
        let after = match self.after {
            Some(after) => after,
            // A line with no time, such as a wrapper's, can only move the start earlier.
            None => log_position(ledger, |it| Line::parse(it).is_some_and(|it| it.at / HOUR_MS < self.first_hour))?,
        };
        let page = ledger.read_log(after, LOG_PAGE)?;
        self.after = Some(page.last().map_or(after, |last| last.seq));
        let lines: Vec<_> = page.iter().filter_map(Line::parse).collect();
        let mut counted = lock(&overview.0);
        lines.iter().for_each(|line| self.count(line, &mut counted.hours));
        let is_at_end = page.len() < LOG_PAGE as usize;
        counted.has_caught_up |= is_at_end;
        Ok(if is_at_end { POLL } else { rest_after(began) })
    }

    fn count(&mut self, line: &Line, hours: &mut BTreeMap<u64, Hour>) {
        let (Some(write), number) = (&line.write, line.at / HOUR_MS) else { return };
        let is_first =
            |seen: &mut HashMap<_, _>| !seen.contains_key(write) && seen.insert(write.clone(), number).is_none();
        let counts = &mut hours.entry(number).or_default().counts;
        counts.duplicates_stopped += u64::from(line.stops_a_duplicate());
        counts.recovered += u64::from(line.recovers());
        counts.people_asked += u64::from(line.involves_a_person() && is_first(&mut self.asked));

        let is_new_doubt = line.leaves_a_doubt() && is_first(&mut self.doubted);
        if is_new_doubt || line.recovers() {
            let Some(hour) = self.doubted.get(write).and_then(|number| hours.get_mut(number)) else { return };
            let name = (line.server.clone(), line.tool.clone());
            if hour.tools.len() < MOST_TOOLS_AN_HOUR || hour.tools.contains_key(&name) {
                let trouble = hour.tools.entry(name).or_default();
                *(if is_new_doubt { &mut trouble.doubts } else { &mut trouble.recovered }) += 1;
            }
        }
    }

    fn forget_before(&mut self, first_hour: u64, overview: &Overview) {
        if std::mem::replace(&mut self.first_hour, first_hour) != first_hour {
            self.doubted.retain(|_, hour| *hour >= first_hour);
            self.asked.retain(|_, hour| *hour >= first_hour);
            lock(&overview.0).hours.retain(|hour, _| *hour >= first_hour);
        }
    }
}
