//! Splits a POSIX shell script into its simple commands. Nothing is expanded, and text that a shell would refuse is read
//! as far as it goes.

use std::mem::take;

use super::{MAX_COMMANDS, MAX_DEPTH};

/// Stands for what `$(...)` prints, and for a command that could not be read. Its space makes a word count as prose.
const UNREAD: &str = "$( )";
const SILENT_FILES: [&str; 3] = ["/dev/null", "/dev/stdout", "/dev/stderr"];

#[derive(Default)]
pub struct Simple {
    /// Without their quotes, and without redirections.
    pub words: Vec<String>,
    /// It, or its pipeline, follows `&&`.
    pub is_chained: bool,
    /// It stands in a loop.
    pub repeats: bool,
    pub writes_file: bool,
    /// A pipe or a redirection gives it input.
    pub is_fed: bool,
}

pub fn commands(script: &str) -> Vec<Simple> {
    let mut reader = Reader { rest: script, ..Reader::default() };
    reader.list(None);
    reader.found
}

#[derive(Default)]
struct Reader<'s> {
    rest: &'s str,
    found: Vec<Simple>,
    /// The here-documents that start after this line: each one's last line, and whether the shell expands its text.
    documents: Vec<(String, bool)>,
    is_chained: bool,
    loops: usize,
    depth: usize,
}

impl Reader<'_> {
    /// Reads commands up to `closer`, or to the end.
    fn list(&mut self, closer: Option<char>) {
        let mut command = Simple::default();
        self.depth += 1;
        while let Some(next) = self.rest.chars().next() {
            if self.depth > MAX_DEPTH || self.found.len() > MAX_COMMANDS {
                (self.rest, command.words) = ("", vec![UNREAD.to_owned()]);
            } else if Some(next) == closer {
                self.next();
                break;
            } else if next == '#' {
                self.skip_to("\n");
            } else if self.eat("\\\n") || self.eat(" ") || self.eat("\t") || self.eat("\r") {
            } else if self.eat("<(") || self.eat(">(") {
                self.nested(')');
                command.words.push(UNREAD.to_owned());
            } else if self.redirection(&mut command, closer) {
            } else if self.eat("(") {
                self.end(&mut command);
                self.nested(')');
            } else if let Some(operator) =
                ["&&", "||", "|&", "|", "&", ";", ")", "\n"].into_iter().find(|it| self.eat(it))
            {
                // A line that ends in `&&` or `|` goes on in the next.
                let goes_on = operator == "\n" && command.words.is_empty();
                let is_pipe = ["|", "|&"].contains(&operator);
                let is_fed = is_pipe || (goes_on && command.is_fed);
                self.end(&mut command);
                command.is_fed = is_fed;
                self.is_chained = operator == "&&" || (self.is_chained && (goes_on || is_pipe));
                if operator == "\n" {
                    self.skip_documents();
                }
            } else {
                let word = self.word(closer);
                self.add_word(&mut command, word);
            }
        }
        self.end(&mut command);
        self.depth -= 1;
    }

    fn nested(&mut self, closer: char) {
        let is_chained = self.is_chained;
        self.list(Some(closer));
        self.is_chained = is_chained;
    }

    fn add_word(&mut self, command: &mut Simple, word: String) {
        match if command.words.is_empty() { word.as_str() } else { "" } {
            "if" | "then" | "elif" | "else" | "fi" | "do" | "{" | "}" | "!" => {}
            "while" | "until" => self.loops += 1,
            "done" => self.loops = self.loops.saturating_sub(1),
            _ => command.words.push(word),
        }
    }

    fn end(&mut self, command: &mut Simple) {
        let command = take(command);
        if command.words.first().is_some_and(|first| first == "for") {
            self.loops += 1;
        } else if !command.words.is_empty() || command.writes_file {
            self.found.push(Simple { is_chained: self.is_chained, repeats: self.loops > 0, ..command });
        }
    }

    /// Reads a redirection with its target, if one comes next.
    fn redirection(&mut self, command: &mut Simple, closer: Option<char>) -> bool {
        let after_number = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let operators = ["<<<", "<<-", "<<", "<&", "<", "&>>", "&>", ">>", ">&", ">|", ">"];
        let Some((operator, rest)) = operators.into_iter().find_map(|it| Some((it, after_number.strip_prefix(it)?)))
        else {
            return false;
        };
        self.rest = rest.trim_start_matches([' ', '\t']);
        let is_quoted = self.rest.starts_with(['\'', '"', '\\']);
        let target = self.word(closer);
        let is_descriptor = operator == ">&" && target.chars().all(|c| c.is_ascii_digit() || c == '-');
        command.is_fed |= operator.starts_with('<') && target != "/dev/null";
        match operator {
            "<<" | "<<-" => self.documents.push((target, !is_quoted)),
            _ => command.writes_file |= operator.contains('>') && !is_descriptor && !SILENT_FILES.contains(&&*target),
        }
        true
    }

    fn skip_documents(&mut self) {
        for (last_line, is_expanded) in take(&mut self.documents) {
            let mut runs_commands = false;
            while !self.rest.is_empty() {
                let line = self.skip_to("\n");
                self.eat("\n");
                if line.trim() == last_line {
                    break;
                }
                runs_commands |= is_expanded && (line.contains("$(") || line.contains('`'));
            }
            self.found.extend(runs_commands.then(|| Simple { words: vec![UNREAD.to_owned()], ..Simple::default() }));
        }
    }

    fn word(&mut self, closer: Option<char>) -> String {
        let (mut word, mut in_quotes) = (String::new(), false);
        while let Some(next) = self.rest.chars().next() {
            if !in_quotes && (" \t\r\n;&|()<>".contains(next) || Some(next) == closer) {
                break;
            }
            self.next();
            match next {
                '"' => in_quotes = !in_quotes,
                '\'' if !in_quotes => {
                    word.push_str(&self.skip_to("'"));
                    self.next();
                }
                '\\' => word.extend(self.next().filter(|escaped| *escaped != '\n')),
                '$' if !in_quotes && self.eat("'") => {
                    while let Some(inner) = self.next().filter(|inner| *inner != '\'') {
                        word.extend(if inner == '\\' { self.next() } else { Some(inner) });
                    }
                }
                '$' if self.eat("((") => {
                    word.push_str(&self.skip_to("))"));
                    self.eat("))");
                }
                '$' if self.eat("(") => self.substitute(')', &mut word),
                '`' => self.substitute('`', &mut word),
                other => word.push(other),
            }
        }
        word
    }

    fn substitute(&mut self, closer: char, word: &mut String) {
        self.nested(closer);
        word.push_str(UNREAD);
    }

    fn next(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let next = characters.next();
        self.rest = characters.as_str();
        next
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    /// Gives the text before `end`, and stops in front of that.
    fn skip_to(&mut self, end: &str) -> String {
        let (skipped, rest) = self.rest.split_at(self.rest.find(end).unwrap_or(self.rest.len()));
        self.rest = rest;
        skipped.to_owned()
    }
}
