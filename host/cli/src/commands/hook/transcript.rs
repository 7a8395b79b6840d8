//! Reads what Claude Code tells its transcript and no hook: that a call was refused, or stopped while it ran.
//!
//! A missing post event proves nothing, and the text of a result can come from a tool. So only members that Claude
//! Code writes beside the result count. Their format is not promised; one that we do not know leaves a write unknown.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde_json::Value;

/// The transcript is read at every guarded call. This bounds what that costs.
const TAIL_BYTES: u64 = 1 << 20;
/// The most that is read, and only in search of the call that began a task.
const LONGEST_TAIL_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// By the user at a prompt, a permission rule or a hook. It never ran.
    Refused,
    Interrupted,
}

pub struct Transcript {
    path: PathBuf,
    tail: String,
    limit_bytes: u64,
}

impl Transcript {
    /// Empty if it cannot be read.
    pub fn read(path: &Path) -> Self {
        Self::read_last(path, TAIL_BYTES)
    }

    fn read_last(path: &Path, limit_bytes: u64) -> Self {
        let tail = String::from_utf8(read_tail(path, limit_bytes).unwrap_or_default());
        let tail = tail.unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        Self { path: path.to_owned(), tail, limit_bytes }
    }

    /// A longer tail, if there is more and the limit allows it.
    pub fn further_back(&self) -> Option<Self> {
        let has_more = self.tail.len() as u64 >= self.limit_bytes && self.limit_bytes < LONGEST_TAIL_BYTES;
        has_more.then(|| Self::read_last(&self.path, self.limit_bytes * 8))
    }

    /// The entries whose text holds one of these. The others, which are nearly all, are not parsed.
    pub fn entries_with(&self, marks: &[&str]) -> impl Iterator<Item = Value> {
        let lines = self.tail.lines().filter(|line| marks.iter().any(|mark| line.contains(mark)));
        lines.filter_map(|line| serde_json::from_str(line).ok())
    }

    /// The calls that ended without a post event, by `tool_use_id`.
    pub fn endings(&self) -> impl Iterator<Item = (String, Ending)> {
        self.entries_with(&["\"reject\"", "\"stopped_during_run\""]).filter_map(|entry| ending(&entry))
    }

    pub fn mentions(&self, text: &str) -> bool {
        let quoted = Value::from(text).to_string();
        quoted.get(1..quoted.len() - 1).is_some_and(|escaped| self.tail.contains(escaped))
    }
}

pub fn of_subagent(main: &Path, agent_id: &str) -> PathBuf {
    subagents_folder(main).join(format!("agent-{agent_id}.jsonl"))
}

pub fn of_all_subagents(main: &Path) -> impl Iterator<Item = PathBuf> {
    subagents_folder(main).read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn subagents_folder(main: &Path) -> PathBuf {
    main.with_extension("").join("subagents")
}

fn read_tail(path: &Path, limit_bytes: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    file.seek(SeekFrom::Start(length.saturating_sub(limit_bytes)))?;
    let mut tail = Vec::with_capacity(length.min(limit_bytes) as usize);
    file.take(limit_bytes).read_to_end(&mut tail)?;
    Ok(tail)
}

fn ending(entry: &Value) -> Option<(String, Ending)> {
    let says = |pointer, word: &str| entry.pointer(pointer).is_some_and(|value| value == word);
    let ending = if says("/toolCallEnded", "stopped_during_run") {
        Ending::Interrupted
    } else {
        says("/permissionDecision/decision", "reject").then_some(Ending::Refused)?
    };
    let blocks = entry.pointer("/message/content")?.as_array()?;
    let mut calls = blocks.iter().filter_map(|block| block.get("tool_use_id")?.as_str());
    let call = calls.next()?;
    // With several results on one line, it could be about any of them.
    calls.next().is_none().then(|| (call.to_owned(), ending))
}
