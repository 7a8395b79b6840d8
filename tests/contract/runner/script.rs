//! A transcript's lines, read so that they can be written again with only the expected ones changed.

use std::fmt;
use std::mem::take;

const FOLD: &str = "\n    ";
const WIDTH: usize = 120;

pub struct Script {
    pub commands: Vec<Command>,
    tail: String,
}

pub struct Command {
    pub line: usize,
    pub text: String,
    pub document: String,
    pub expected: Vec<String>,
    /// As written, with the comments and the document before it.
    source: String,
}

impl Script {
    pub fn parse(text: &str) -> Result<Script, String> {
        if !text.starts_with("transcript 1\n") {
            return Err("1: the first line must be `transcript 1`".to_owned());
        }
        let mut lines = Vec::<(usize, String)>::new();
        for (index, line) in text.split_terminator('\n').enumerate() {
            match lines.last_mut() {
                Some((_, folded)) if line.starts_with("    ") => *folded += &format!("\n{line}"),
                _ => lines.push((index + 1, line.to_owned())),
            }
        }
        let (mut commands, mut source, mut document) = (Vec::<Command>::new(), String::new(), String::new());
        for (line, folded) in lines {
            let text = folded.replace(FOLD, "");
            if let Some(expected) = text.strip_prefix("  ") {
                let command = commands.last_mut().ok_or(format!("{line}: an expected line needs a command"))?;
                command.expected.push(expected.to_owned());
                continue;
            }
            source += &format!("{folded}\n");
            if let Some(rest) = text.strip_prefix('|') {
                document += &format!("{}\n", rest.strip_prefix(' ').unwrap_or(rest));
            } else if line > 1 && !text.is_empty() && !text.starts_with('#') {
                let (document, source) = (take(&mut document), take(&mut source));
                commands.push(Command { line, text, document, expected: Vec::new(), source });
            }
        }
        Ok(Script { commands, tail: source })
    }
}

impl fmt::Display for Script {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for command in &self.commands {
            out.write_str(&command.source)?;
            command.expected.iter().try_for_each(|line| writeln!(out, "{}", fold(line)))?;
        }
        out.write_str(&self.tail)
    }
}

/// Breaks before a space or between JSON members, so that no line ends in a space for an editor to trim.
fn fold(line: &str) -> String {
    let is_break = |at: &usize| {
        let (before, after) = line.split_at(*at);
        !before.ends_with(' ') && (after.starts_with(' ') || (before.ends_with(',') && after.starts_with(['"', '{'])))
    };
    let breaks = line.char_indices().map(|(at, _)| at).skip(1).filter(is_break).chain([line.len()]);
    let (mut folded, mut start, mut column) = ("  ".to_owned(), 0, 2);
    for end in breaks {
        let piece = &line[start..end];
        let width = piece.chars().count();
        if start > 0 && column + width > WIDTH {
            folded += FOLD;
            column = 4;
        }
        folded += piece;
        (start, column) = (end, column + width);
    }
    folded
}
