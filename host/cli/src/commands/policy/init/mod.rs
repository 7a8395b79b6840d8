//! Drafts a policy from a server's tools. Whatever only the service's owner can know is left as a comment.

mod guess;

use std::io::Write as _;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use onceguard::{Guard, MemoryLedger};
use serde_json::Value;

use super::survey::{Catalog, Explained};
use crate::exit::{Exit, Problem};
use crate::server::ServerArgs;
use crate::terminal::{Out, count, harmless, note};

const DESCRIPTION_CHARACTERS: usize = 110;

const HEADING: &str = "\
# Drafted by `onceguard policy init`, from what the server says of its tools.
#
# The guard relies on what this file states, so read it through. Lines that start with `# ` and a key are guesses:
# make one live only when you have checked it, and take each empty value from the service's documentation.
version = 1";

const ABOUT_WRITES: &str = "\
# Writes. With an entry, a lost answer or an unexplained error holds the retry until there is evidence or a person's
# word, and an equal call within ten minutes is held until the agent confirms it.
# With a key and its `ttl`, or a read-back, the guard can finish such a write by itself. To resend after a read-back
# that found nothing, it also needs `in_flight`, and the read-back's `complete` and `lag`.";

#[derive(clap::Args)]
pub struct Args {
    /// Write it to this file, which must not exist [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: Args) -> Result<Exit> {
    if let Some(taken) = args.output.as_ref().filter(|path| path.symlink_metadata().is_ok()) {
        let help = "a policy is never overwritten; name another file with `-o`";
        return Err(Problem::refused(format!("`{}` exists already", taken.display()), help).into());
    }
    let catalog = args.server.with_client(Catalog::of)?;
    let builder = Guard::builder(MemoryLedger::default());
    let pack = catalog.recognised_by(&builder.build()?)?;
    let mut draft = Draft(vec![HEADING.to_owned()]);
    if let Some(pack) = &pack {
        draft.comment(
            "The server's tools fit this built-in pack. `onceguard policy explain` shows what it does for each.",
        );
        draft.0.push(format!("use = [{}]", quoted(pack)));
    }
    let so_far = builder.clone().policy("draft", draft.text()).build()?;
    let tools: Vec<Explained> = catalog.explain(&so_far, &args.server.name(), None)?;
    draft.add_tools(&tools, &catalog);

    let (text, help) = (draft.text(), "the server may have more tools than one policy can name");
    let loads = builder.policy("draft", &text).build();
    loads.map_err(|error| Problem::failed(format!("the draft is not a valid policy: {error}"), help))?;
    match &args.output {
        Some(path) => {
            save(path, &text)?;
            note(format!("drafted `{}` from {}", path.display(), count(tools.len(), "tool")));
        }
        None => Out::default().trusted(text.trim_end())?,
    }
    Ok(Exit::Done)
}

fn save(path: &Path, text: &str) -> Result<()> {
    let saved = std::fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    let help = "check that the folder exists, and that you can write to it";
    saved.with_context(|| Problem::failed(format!("cannot write `{}`", path.display()), help))
}

/// A TOML string. JSON's escapes are all TOML's too.
fn quoted(text: &str) -> String {
    harmless(&Value::from(text).to_string())
}

/// A policy refuses a name that could be misread, and takes `*` for anything, which would bring in other tools.
fn can_be_named(tool: &str) -> bool {
    let entry = format!("version = 1\n[[tool]]\nname = {}", quoted(tool));
    !tool.contains('*') && Guard::builder(MemoryLedger::default()).policy("draft", entry).build().is_ok()
}

/// Lines that are safe in TOML and on a terminal.
struct Draft(Vec<String>);

impl Draft {
    fn text(&self) -> String {
        self.0.join("\n") + "\n"
    }

    fn comment(&mut self, text: impl AsRef<str>) {
        self.0.push(format!("# {}", harmless(text.as_ref())).trim_end().to_owned());
    }

    fn add_tools(&mut self, tools: &[Explained], catalog: &Catalog) {
        let (named, unnamed): (Vec<_>, Vec<_>) =
            tools.iter().filter(|tool| !tool.declared).partition(|tool| can_be_named(&tool.name));
        let is_hinted = |tool: &Explained| {
            catalog.get(&tool.name).and_then(|it| it.pointer("/annotations/readOnlyHint")) == Some(&Value::Bool(true))
        };
        let groups = [
            (
                "read",
                true,
                "Reads, by the server's own hint. They pass unguarded, so remove any that changes something.",
            ),
            (
                "read",
                false,
                "Reads, by their names or descriptions. They pass unguarded, so remove any that changes something.",
            ),
            ("idempotent", false, "By the server's own hint, doing one of these twice does no harm. A retry is sent."),
        ];
        for (class, hinted, about) in groups {
            let group = named.iter().filter(|tool| tool.class == class && is_hinted(tool) == hinted);
            self.add_group(class, about, group.map(|tool| format!("    {},", quoted(&tool.name))).collect());
        }
        let reads = tools.iter().filter(|tool| tool.class == "read").filter_map(|tool| catalog.get(&tool.name));
        let reads: Vec<_> = reads.collect();
        for (position, write) in named.iter().filter(|tool| tool.class == "write").enumerate() {
            if position == 0 {
                self.0.extend([String::new(), ABOUT_WRITES.to_owned()]);
            }
            self.add_write(&write.name, catalog.get(&write.name).unwrap_or(&Value::Null), &reads);
        }
        for tool in unnamed {
            self.0.push(String::new());
            self.comment(format!("The tool {} has no entry, since no entry can name it alone.", quoted(&tool.name)));
        }
    }

    fn add_group(&mut self, class: &str, about: &str, names: Vec<String>) {
        if !names.is_empty() {
            self.0.push(format!("\n# {about}\n[[tool]]\nname = [\n{}\n]\neffect = \"{class}\"", names.join("\n")));
        }
    }

    fn add_write(&mut self, name: &str, definition: &Value, reads: &[&Value]) {
        self.0.push(String::new());
        let description = definition.get("description").and_then(Value::as_str).unwrap_or_default();
        if let Some(first_line) = description.trim().lines().next() {
            let start: String = first_line.chars().take(DESCRIPTION_CHARACTERS).collect();
            self.comment(format!("The server says: {start}{}", if start.len() < first_line.len() { "…" } else { "" }));
        }
        self.0.push(format!("[[tool]]\nname = {}", quoted(name)));
        if let Some(path) = guess::key_argument(definition) {
            self.comment("This looks like an idempotency key. `ttl` is how long the service remembers one.");
            self.comment(format!("key = {{ arg = {}, ttl = \"\" }}", quoted(&path)));
        }
        let Some(read) = guess::read_back(definition, reads) else { return };
        self.comment("This read may show the write. Fit `matches` to what it returns.");
        let test = match read.text_argument {
            Some(text) => {
                self.comment(format!("marker = {{ arg = \"{text}\" }}"));
                format!("it.{text}.contains(marker)")
            }
            None => "timestamp(it.created_at) >= sent_at".to_owned(),
        };
        let args: Vec<_> = read.shared_arguments.iter().map(|name| format!("'{name}': args.{name}")).collect();
        self.comment(format!("read_back.tool = {}", quoted(read.tool)));
        self.comment(format!("read_back.args = \"{{{}}}\"", args.join(", ")));
        self.comment(format!("read_back.matches = \"result.json.items.filter(it, {test})\""));
    }
}
