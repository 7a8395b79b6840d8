//! Everything printed goes through here, because much of it was written by a tool or an agent.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};

use crate::exit::Problem;

/// Whether a character can move the cursor, start an escape sequence, or reorder the text around it.
fn steers_terminal(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text as one harmless line, with the escapes that JSON would use.
pub fn harmless(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => line.push_str("\\n"),
            '\r' => line.push_str("\\r"),
            '\t' => line.push_str("\\t"),
            _ if steers_terminal(character) => _ = write!(line, "\\u{:04x}", u32::from(character)),
            _ => line.push(character),
        }
    }
    line
}

/// The same JSON value on one harmless line. In JSON text, raw tabs and line ends are only ever white space.
pub fn harmless_json(json: &str) -> String {
    harmless(&json.replace(['\n', '\r', '\t'], ""))
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Standard output. A reader that has gone, as `head` does, is no error and leaves the exit code as it would have been.
#[derive(Default)]
pub struct Out {
    closed: bool,
}

impl Out {
    pub fn line(&mut self, text: impl AsRef<str>) -> Result<()> {
        self.trusted(&harmless(text.as_ref().trim_end_matches(' ')))
    }

    pub fn json(&mut self, json: &str) -> Result<()> {
        self.trusted(&harmless_json(json))
    }

    /// For our own layout and colours, around text that is already harmless.
    pub fn trusted(&mut self, text: &str) -> Result<()> {
        let mut stdout = io::stdout().lock();
        match writeln!(stdout, "{text}").and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.closed = true,
            written => written.context("cannot write to standard output")?,
        }
        Ok(())
    }

    /// Long listings stop early on this.
    pub fn is_closed(&self) -> bool {
        self.closed
    }
}

/// One line on standard error. Unlike `eprintln!`, it never panics.
pub fn note(text: impl AsRef<str>) {
    if crate::logs::are_json() {
        tracing::warn!("{}", text.as_ref());
    } else {
        trusted_note(&harmless(text.as_ref()));
    }
}

pub fn trusted_note(text: &str) {
    crate::stderr::write_line(text);
}

/// Asks whether to do what the caller has just described. With no terminal the answer is no.
pub fn agrees() -> io::Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    note("Type `yes` to go on.");
    let typed = io::stdin().lines().next().transpose()?;
    Ok(typed.is_some_and(|typed| ["y", "yes"].contains(&typed.trim().to_lowercase().as_str())))
}

/// Asks before a real write, unless `--yes` was given.
pub async fn agree(yes: bool) -> Result<()> {
    // On another thread, so that an interrupt is still heard.
    if yes || tokio::task::spawn_blocking(agrees).await?? {
        Ok(())
    } else {
        Err(Problem::refused("nothing was sent", "agree at a terminal, or give `--yes`").into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_not_obeyed() {
        assert_eq!(harmless("a\x1b[2J\u{9b}\x7f\r\n\u{202e}é漢"), r"a\u001b[2J\u009b\u007f\r\n\u202eé漢");
    }

    #[test]
    fn json_keeps_its_value_and_its_digits() {
        let json = "{\r\n\t\"a\u{9b}\": \"\u{202e}\\n\",\n\"n\": 123456789012345678901234567890.10}";
        let line = harmless_json(json);
        assert_eq!(line, r#"{"a\u009b": "\u202e\n","n": 123456789012345678901234567890.10}"#);
        let value = |text| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(value(&line), value(json));
    }
}
