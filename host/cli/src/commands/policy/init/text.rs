//! Writes a draft as TOML. Whatever is a guess, or only the service's owner can know, is left as a comment.

use onceguard::{Guard, MemoryLedger};
use serde::Deserialize;
use serde_json::Value;

use crate::commands::policy::survey::Catalog;
use crate::terminal::harmless;

const QUOTED_CHARACTERS: usize = 110;

/// The most that a policy takes in one list.
const NAMES_IN_A_GROUP: usize = 1000;

const HOW_TO_READ: &str = "\
#
# The guard relies on what this file states, so read it through. Lines that start with `# ` and a key are guesses:
# make one live only when you have checked it, as `onceguard policy probe` does, and take each empty value from the
# service's documentation.
version = 1";

const FROM_SERVER: &str = "# Drafted by `onceguard policy init`, from what the server says of its tools.";

const FROM_OPENAPI: &str = "\
# Drafted by `onceguard policy init`, from an OpenAPI document. It takes each operation for a tool that is named by its
# `operationId`, has its parameters and the members of its body as arguments, and returns the body of its response.";

const ABOUT_WRITES: &str = "\
# Writes. With an entry, a lost answer or an unexplained error holds the retry until there is evidence or a person's
# word, and an equal call within ten minutes is held until the agent confirms it. The guard learns no read-back for it.
# With a key and its `ttl`, or a read-back, the guard can finish such a write by itself. To resend after a read-back
# that found nothing, it also needs `in_flight`, and the read-back's `complete` and `lag`.";

/// The effect and the ground of the tools that share an entry, and what to say of them.
const GROUPS: [(&str, &str, &str); 5] = [
    ("read", "hint", "Reads, by the server's own hint. They pass unguarded, so remove any that changes something."),
    (
        "read",
        "name",
        "Reads, by their names or descriptions. They pass unguarded, so remove any that changes something.",
    ),
    ("read", "method", "Reads, by their HTTP method. They pass unguarded, so remove any that changes something."),
    ("idempotent", "hint", "By the server's own hint, doing one of these twice does no harm. A retry is sent."),
    ("idempotent", "method", "HTTP says that doing a PUT or a DELETE twice does no harm. A retry is sent."),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Server,
    OpenApi,
}

/// What the guard's `draft` command gives for one tool.
#[derive(Deserialize)]
pub struct Entry {
    name: String,
    effect: String,
    ground: String,
    key: Option<Key>,
    read_back: Option<ReadBack>,
    candidates: Vec<String>,
}

#[derive(Deserialize)]
struct Key {
    arg: Option<String>,
    header: Option<String>,
    max_length: Option<u64>,
    description: Option<String>,
}

#[derive(Deserialize)]
struct ReadBack {
    tool: String,
    args: String,
    matches: String,
    made_at: Option<String>,
    author: Option<String>,
    before: bool,
    marker: Option<String>,
    is_guessed: bool,
}

/// A TOML string. JSON's escapes are all TOML's too.
fn quoted(text: &str) -> String {
    harmless(&Value::from(text).to_string())
}

/// A policy refuses a name that could be misread, and takes `*` for anything, which would bring in other tools.
fn can_be_named(tool: &str) -> bool {
    let is_plain = (1..=64).contains(&tool.len()) && tool.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    let entry = || format!("version = 1\n[[tool]]\nname = {}", quoted(tool));
    is_plain || !tool.contains('*') && Guard::builder(MemoryLedger::default()).policy("draft", entry()).build().is_ok()
}

/// Lines that are safe in TOML and on a terminal.
pub struct Draft {
    lines: Vec<String>,
    origin: Origin,
}

impl Draft {
    pub fn new(origin: Origin) -> Self {
        let source = if origin == Origin::Server { FROM_SERVER } else { FROM_OPENAPI };
        Self { lines: vec![source.to_owned(), HOW_TO_READ.to_owned()], origin }
    }

    pub fn text(&self) -> String {
        self.lines.join("\n") + "\n"
    }

    /// `packs` is a name, or such as `github=gh_,slack=chat.` behind a gateway.
    pub fn use_packs(&mut self, packs: &str) {
        self.comment(
            "The server's tools fit this built-in pack. `onceguard policy explain` shows what it does for each.",
        );
        let used = packs.split(',').map(|found| match found.split_once('=').unwrap_or((found, "")) {
            (pack, "") => quoted(pack),
            (pack, prefix) => format!("{{ pack = {}, prefix = {} }}", quoted(pack), quoted(prefix)),
        });
        self.lines.push(format!("use = [{}]", used.collect::<Vec<_>>().join(", ")));
    }

    pub fn add_tools(&mut self, entries: &[Entry], catalog: &Catalog) {
        let mut writes = Vec::new();
        let (mut groups, mut left_out) = (GROUPS.map(|group| (group, Vec::new())), Vec::new());
        for entry in entries {
            let mut fitting = groups.iter_mut();
            match fitting.find(|((effect, ground, _), _)| entry.effect == *effect && entry.ground == *ground) {
                _ if !can_be_named(&entry.name) => left_out.push((entry, "no entry can name it alone")),
                _ if entry.ground == "published" => {
                    left_out.push((entry, "one would replace the server's own contract"))
                }
                Some((_, names)) => names.push(format!("    {},", quoted(&entry.name))),
                None => writes.push(entry),
            }
        }
        for ((effect, _, about), names) in &groups {
            for names in names.chunks(NAMES_IN_A_GROUP).map(|names| names.join("\n")) {
                self.lines.push(format!("\n# {about}\n[[tool]]\nname = [\n{names}\n]\neffect = \"{effect}\""));
            }
        }
        if !writes.is_empty() {
            self.lines.extend([String::new(), ABOUT_WRITES.to_owned()]);
        }
        writes.into_iter().for_each(|write| self.add_write(write, catalog.get(&write.name).unwrap_or(&Value::Null)));
        for (entry, reason) in left_out {
            self.lines.push(String::new());
            self.comment(format!("The tool {} has no entry, since {reason}.", quoted(&entry.name)));
        }
    }

    fn comment(&mut self, text: impl AsRef<str>) {
        self.lines.push(format!("# {}", harmless(text.as_ref())).trim_end().to_owned());
    }

    /// The start of someone else's text, behind words of ours, so that it cannot pass for a guess.
    fn quote(&mut self, text: &str, lines: usize) {
        let speaker = if self.origin == Origin::Server { "server" } else { "document" };
        let start: String = text.chars().take(lines * QUOTED_CHARACTERS).collect();
        if !start.trim().is_empty() {
            self.comment(format!(
                "The {speaker} says: {}{}",
                start.trim(),
                if start.len() < text.len() { "…" } else { "" }
            ));
        }
    }

    fn add_write(&mut self, entry: &Entry, definition: &Value) {
        let text_at = |pointer| definition.pointer(pointer).and_then(Value::as_str);
        self.lines.push(String::new());
        if let Some((method, path)) = text_at("/http/method").zip(text_at("/http/path")) {
            self.comment(format!("{method} {path}"));
        }
        self.quote(text_at("/description").and_then(|text| text.trim().lines().next()).unwrap_or_default(), 1);
        self.lines.push(format!("[[tool]]\nname = {}", quoted(&entry.name)));
        if entry.effect == "read" {
            self.comment(
                "It sounds like a read, but its method promises nothing. If it is one, add `effect = \"read\"`.",
            );
        } else if entry.ground == "name-against-method" {
            self.comment(
                "Its method is that of a read, but it sounds like a write. If it is none, add `effect = \"read\"`.",
            );
        }
        entry.key.iter().for_each(|key| self.add_key(key));
        match (&entry.read_back, entry.candidates.first()) {
            (Some(read_back), _) => self.add_read_back(read_back),
            (None, Some(read)) => self.comment(format!(
                "It may show in {}, but the schemas do not say how to tell its record from others.",
                quoted(read)
            )),
            (None, None) => {}
        }
    }

    fn add_key(&mut self, key: &Key) {
        self.comment("This looks like an idempotency key. `ttl` is how long the service remembers one.");
        self.quote(key.description.as_deref().unwrap_or_default(), 3);
        let places = [("arg", &key.arg), ("header", &key.header)];
        let place = places.into_iter().filter_map(|(kind, name)| Some(format!("{kind} = {}", quoted(name.as_ref()?))));
        let members: Vec<_> = place.chain(key.max_length.map(|most| format!("max_length = {most}"))).collect();
        self.comment(format!("key = {{ {}, ttl = \"\" }}", members.join(", ")));
    }

    fn add_read_back(&mut self, read_back: &ReadBack) {
        self.comment(match read_back.is_guessed {
            true => {
                "This read may show the write. No schema says what its records hold, so check the names in `matches`."
            }
            false => "This read may show the write. The names in `matches` are from the schema of its answer.",
        });
        if let Some(arg) = &read_back.marker {
            self.comment("People will see the marker, a short token at the end of this argument.");
            self.comment(format!("marker = {{ arg = {} }}", quoted(arg)));
        }
        self.comment(format!("read_back.tool = {}", quoted(&read_back.tool)));
        self.comment(format!("read_back.args = {}", quoted(&read_back.args)));
        self.comment(format!("read_back.matches = {}", quoted(&read_back.matches)));
        read_back.made_at.iter().for_each(|it| self.comment(format!("read_back.made_at = {}", quoted(it))));
        if read_back.before {
            self.comment("read_back.before = true");
        }
        self.comment("read_back.returns = \"match\"");
        if let Some(author) = &read_back.author {
            self.comment("Someone else's equal record would pass for the write. To rule that out, name your account:");
            self.comment(format!("  read_back.is_ours = {}", quoted(&format!("{author} == 'YOUR ACCOUNT'"))));
        }
    }
}
