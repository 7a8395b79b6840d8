//! Every key of a policy. The loader, the check of layers and the JSON Schema all work from these tables.

use crate::expr::{Gives, Signature};

pub const VERSION: u64 = 1;
pub const DEFAULT_REPEAT_WINDOW_MS: u64 = 600_000;
/// Some MCP clients give up after five seconds.
pub const DEFAULT_MAX_WAIT_MS: u64 = 4000;
pub const DEFAULT_CLOCK_SKEW_MS: u64 = 1000;
/// For an undeclared write that adds. No vendor says how late a request can land, so this is an assumption.
pub const DEFAULT_PRESUME_LOST_AFTER_MS: u64 = 300_000;
pub const DEFAULT_EXPIRES_MS: u64 = 3_600_000;
const UNBOUNDED: u64 = u64::MAX;

pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub required: bool,
    pub tighter: Tighter,
    /// A value to show in help, as TOML.
    pub example: &'static str,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the JSON Schema shows it"))]
    pub about: &'static str,
}

/// Groups of keys that stand side by side in one table.
pub type Keys = &'static [&'static [Key]];

pub enum Shape {
    Version,
    Text,
    Flag,
    OneOf(&'static [&'static str]),
    Count {
        min: u64,
    },
    Bytes,
    Duration {
        min_ms: u64,
    },
    /// A duration or an instant.
    Moment,
    /// A dotted path.
    Path,
    /// One path or several.
    Paths,
    /// One name or several, taken as they are.
    Names,
    /// One name or several, in which `*` is special.
    Globs,
    Header,
    MarkerText,
    Expr(&'static Signature),
    /// A list of paths, or one expression.
    Selector,
    Table(Keys),
    /// A table that changes another, so that nothing in it is required.
    Changes(Keys),
    Tables(Keys),
    /// A list of tables, each of which may be shortened to the value of its first key: `"git"` for `{ pack = "git" }`.
    Uses(Keys),
    /// Tables of changes, each under `<pack>.<tool>`.
    Amendments(Keys),
}

/// Which way a later layer may move a setting. `Higher` and `Lower` compare by `Field::rank`, and hold the rank that
/// the setting has when it is left out.
#[derive(Clone, Copy)]
pub enum Tighter {
    /// It may only say the same.
    Same,
    /// No value is less safe than another.
    Any,
    Higher(u64),
    Lower(u64),
    /// Names are added, never removed.
    More,
    /// Rules are added, and only those that leave an outcome unknown.
    MoreDoubt,
}

pub const fn key(name: &'static str, shape: Shape, example: &'static str, about: &'static str) -> Key {
    Key { name, shape, required: false, tighter: Tighter::Same, example, about }
}

const fn flag(name: &'static str, about: &'static str) -> Key {
    key(name, Shape::Flag, "true", about)
}

const fn duration(name: &'static str, min_ms: u64, about: &'static str) -> Key {
    key(name, Shape::Duration { min_ms }, "\"30s\"", about)
}

impl Key {
    pub const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    const fn tighter(self, tighter: Tighter) -> Self {
        Self { tighter, ..self }
    }

    pub fn is_additive(&self) -> bool {
        matches!(self.tighter, Tighter::More | Tighter::MoreDoubt)
    }

    /// The keys of the table or tables that this key holds.
    pub fn inner(&self) -> Keys {
        match self.shape {
            Shape::Table(keys)
            | Shape::Changes(keys)
            | Shape::Tables(keys)
            | Shape::Uses(keys)
            | Shape::Amendments(keys) => keys,
            _ => &[],
        }
    }
}

pub fn each(keys: Keys) -> impl Iterator<Item = &'static Key> {
    keys.iter().copied().flatten()
}

pub fn find(keys: Keys, name: &str) -> Option<&'static Key> {
    each(keys).find(|key| key.name == name)
}

/// The signature of an expression that can read a write's variables, and the given names too.
macro_rules! of_write {
    ($gives:ident $(, $name:literal)*) => {
        Shape::Expr(&Signature {
            names: &["server", "tool", "args", "context", "key", "marker", "sent_at", "last_sent_at", "now" $(, $name)*],
            gives: Gives::$gives,
        })
    };
}

pub static SELECTOR: Signature = Signature { names: &["server", "tool", "args", "item"], gives: Gives::Anything };
static TOOL_WHEN: Signature = Signature { names: &["server", "tool", "args", "context"], gives: Gives::Bool };
static RULE_WHEN: Signature =
    Signature { names: &["server", "tool", "args", "context", "now", "writes"], gives: Gives::Bool };

use Tighter::{Any, Higher, Lower, More, MoreDoubt};

pub const VERSION_KEY: Key = key("version", Shape::Version, "1", "The version of this format.");

#[rustfmt::skip]
pub const POLICY: Keys = &[&[
    VERSION_KEY.required(),
    key("use", Shape::Uses(USE), "[\"filesystem\"]", "Built-in packs to apply, after this file's own entries."),
    key("amend", Shape::Amendments(&[SETTINGS]), "{ filesystem.edit_file.in_flight = \"5s\" }", "Changes to packs in `use`, as <pack>.<tool>.<setting>."),
    key("defaults", Shape::Table(&[SETTINGS]), "{ max_wait = \"4s\" }", "Settings for every tool that does not have its own."),
    key("tool", Shape::Tables(&[MATCH, SETTINGS, MARKED]), "[{ name = \"send_mail\" }]", "Contracts. The first that fits a call wins."),
    key("rule", Shape::Tables(RULE), "[{ name = \"no-drops\", when = \"tool == 'drop'\", then = \"deny\" }]", "Calls to refuse, or to ask a person about."),
    key("allow", Shape::Table(ALLOW), "{ hints = false }", "What the guard may rely on. No later policy can turn one back on."),
    key("limits", Shape::Table(LIMITS), "{ depth = 64 }", "Limits lower than the host's."),
    flag("label_sources", "Mark each tool result as outside content. No later policy can turn this off."),
    key("pack", Shape::Table(PACK), "{ server = \"name\", version = \"1.0\", source = \"its source\", checked = \"read\" }", "Makes this file a pack, and says where its facts come from."),
]];

/// A contract that a server publishes on its tool.
pub const PUBLISHED: Keys =
    &[&[VERSION_KEY.required(), key("name", Shape::Text, "\"create_charge\"", "The tool's own name.")], SETTINGS];

#[rustfmt::skip]
const USE: Keys = &[&[
    key("pack", Shape::Text, "\"github\"", "The pack's name.").required(),
    key("server", Shape::Globs, "\"github\"", "Apply it only to these servers."),
    key("prefix", Shape::Text, "\"gh_\"", "What a gateway puts in front of the names of the pack's tools."),
    flag("markers", "Let the pack add markers that people can see."),
]];

#[rustfmt::skip]
const MATCH: &[Key] = &[
    key("name", Shape::Globs, "\"create_charge\"", "The tool: a name or a list, where * stands for anything.").required(),
    key("server", Shape::Globs, "\"billing\"", "Only on these servers."),
    key("when", Shape::Expr(&TOOL_WHEN), "\"args.method == 'create'\"", "Only for calls of which this is true."),
];

const MARKED: &[Key] = &[key(
    "marked",
    Shape::Changes(&[SETTINGS]),
    "{ marker.arg = \"body\" }",
    "In a pack: what changes when the user opts in to markers.",
)];

#[rustfmt::skip]
pub const SETTINGS: &[Key] = &[
    key("effect", Shape::OneOf(&["read", "idempotent", "write"]), "\"write\"", "What a call does. An entry without it is a write.").tighter(Higher(2)),
    key("identity", Shape::Selector, "[\"customer\", \"amount\"]", "What makes two calls the same write: dotted paths, or one expression."),
    key("target", Shape::Selector, "[\"customer\"]", "What makes two calls look alike: dotted paths, or one expression."),
    key("across", Shape::OneOf(&["scope", "scopes"]), "\"scopes\"", "Whether retries and repeats are found in one scope or in all.").tighter(Higher(0)),
    key("items", Shape::Path, "\"rows\"", "A list whose elements are writes of their own."),
    flag("atomic", "The write is all or nothing. True unless there are items.").tighter(Lower(1)),
    flag("conditional", "The arguments hold a precondition that fails once the write has applied.").tighter(Lower(0)),
    flag("adds", "Doing it twice makes two of something. Absent: inferred from the tool's definition.").tighter(Higher(1)),
    key("refusals", Shape::OneOf(&["trust", "doubt"]), "\"trust\"", "Whether an error that reads as a refusal lets the retry of a declared write go.").tighter(Higher(1)),
    key("repeat", Shape::OneOf(&["allow", "auto", "confirm", "replay"]), "\"confirm\"", "What happens to a call equal to a recent, delivered write.").tighter(Higher(2)),
    duration("repeat_window", 0, "How long a write counts as recent.").tighter(Higher(DEFAULT_REPEAT_WINDOW_MS)),
    duration("retention", 0, "How long a closed write is kept from pruning, after it stops being recent.").tighter(Higher(0)),
    key("release", Shape::OneOf(&["agent", "person"]), "\"person\"", "Who may settle a write whose outcome stays unknown.").tighter(Higher(1)),
    duration("timeout", 1, "How long the tool may stay silent. Absent: the guard sets no timeout.").tighter(Any),
    duration("max_wait", 0, "The longest that a call waits during recovery.").tighter(Any),
    duration("in_flight", 1, "The longest time from send to commit. Absent: unbounded.").tighter(Higher(UNBOUNDED)),
    duration("presume_lost_after", 0, "How long until a write that has not shown may be taken for lost, with no proof.").tighter(Higher(UNBOUNDED)),
    duration("clock_skew", 0, "The largest difference between any two clocks, the service's included.").tighter(Higher(DEFAULT_CLOCK_SKEW_MS)),
    key("key", Shape::Table(KEY), "{ arg = \"idempotency_key\", ttl = \"24h\" }", "The idempotency key that the service honours."),
    key("marker", Shape::Table(MARKER), "{ arg = \"description\" }", "A token appended to an argument, for the read-back to find."),
    key("outcome", Shape::Tables(OUTCOME), "[{ when = \"result.status == 402\", is = \"not-applied\" }]", "What an answer proves. The first rule that fits wins.").tighter(MoreDoubt),
    key("read_back", Shape::Table(READ_BACK), "{ tool = \"get_invoice\", matches = \"result.json.paid\" }", "How to find out whether the write happened."),
    key("undo", Shape::Table(UNDO), "{ tool = \"refund\", args = \"{'id': result.json.id}\" }", "The call that reverses the write."),
    key("redact", Shape::Paths, "[\"card.number\"]", "Arguments that stay out of the audit log.").tighter(More),
];

#[rustfmt::skip]
const KEY: Keys = &[&[
    key("arg", Shape::Path, "\"idempotency_key\"", "The argument that carries the key."),
    key("header", Shape::Header, "\"Idempotency-Key\"", "The header that carries the key."),
    key("meta", Shape::Text, "\"com.example/key\"", "The member of _meta that carries the key."),
    duration("ttl", 1, "How long the service remembers a key. Absent: the key licenses no resend.").tighter(Lower(0)),
    key("format", Shape::OneOf(&["uuid", "hex", "quoted"]), "\"uuid\"", "A UUID, 32 hex digits, or a UUID in double quotes."),
    key("max_length", Shape::Count { min: 16 }, "25", "The longest key that the service takes."),
    flag("caches_errors", "The service answers a used key with the error that it first gave.").tighter(Higher(0)),
    flag("resumes", "Under the same key, the service finishes a write that it half made.").tighter(Lower(0)),
]];

#[rustfmt::skip]
const MARKER: Keys = &[&[
    key("arg", Shape::Path, "\"description\"", "The string argument to append to.").required(),
    key("text", Shape::MarkerText, "\" [{marker}]\"", "What is appended, with {marker} standing for the token."),
]];

#[rustfmt::skip]
pub const OUTCOME: Keys = &[&[
    key("when", of_write!(Bool, "result", "resend"), "\"result.status == 402\"", "The answers that this rule is about.").required(),
    key("is", Shape::OneOf(&["applied", "pending", "not-applied", "unknown", "failed"]), "\"not-applied\"", "What such an answer proves.").required(),
    flag("silent", "The service has not cached this error under the key, so the next attempt keeps the key."),
]];

/// The keys of a read-back that name a tool for the guard to call. Each such tool must be a read.
pub const READ_BACK_TOOLS: [&str; 2] = ["tool", "account_tool"];

#[rustfmt::skip]
const READ_BACK: Keys = &[&[
    key("tool", Shape::Text, "\"list_charges\"", "The tool to read with, on the same server.").required(),
    key("args", of_write!(Map), "\"{'customer': args.customer}\"", "Its arguments."),
    key("matches", of_write!(BoolOrList, "result", "read", "item", "before"), "\"result.json.data.filter(c, c.note.contains(marker))\"", "The records that are this write, or whether its state holds.").required(),
    key("made_at", of_write!(Timestamp, "result", "match"), "\"timestamp(match.created_at)\"", "When a record was made. One that is too late is not this write's."),
    key("is_ours", of_write!(Bool, "result", "match", "account"), "\"match.user == account.login\"", "Whether a record has this write's author."),
    key("account_tool", Shape::Text, "\"get_me\"", "A read with no arguments, whose JSON is_ours sees as account."),
    key("complete", of_write!(Bool, "result", "read"), "\"!result.json.has_more\"", "Whether no page is left to read."),
    key("next", of_write!(Map, "result", "read"), "\"{'after': result.json.last_id}\"", "Arguments to change for the next page, or null after the last."),
    key("returns", of_write!(Anything, "result", "match"), "\"match\"", "The result to hand over for a write that was found."),
    duration("lag", 0, "How stale the read may be. Absent: it proves presence only.").tighter(Higher(UNBOUNDED)),
    duration("horizon", 1, "How far back the read reaches.").tighter(Lower(UNBOUNDED)),
    flag("before", "Also read before the first send, to know what was already there.").tighter(Higher(0)),
    flag("after", "Also read after a success, to verify it and catch a redelivery.").tighter(Higher(0)),
    flag("fences", "The service refuses a key that this read did not find, so absence needs no wait.").tighter(Lower(0)),
]];

#[rustfmt::skip]
const UNDO: Keys = &[&[
    key("tool", Shape::Text, "\"refund_charge\"", "The tool that reverses the write, on the same server.").required(),
    key("args", of_write!(Map, "result", "before"), "\"{'charge': result.json.id}\"", "Its arguments.").required(),
]];

#[rustfmt::skip]
const RULE: Keys = &[&[
    key("name", Shape::Text, "\"large-charges\"", "Names the rule in notices and in the log.").required(),
    key("when", Shape::Expr(&RULE_WHEN), "\"args.amount > 50000\"", "The calls that it stops. It also stops those on which this fails.").required(),
    key("then", Shape::OneOf(&["ask", "deny"]), "\"ask\"", "Ask a person, or refuse.").required(),
    duration("expires", 1, "How long an approval lasts."),
    key("message", Shape::Text, "\"Finance approves these.\"", "Shown to the agent and to whoever is asked."),
    flag("reads", "A deny rule covers reads too."),
]];

#[rustfmt::skip]
const ALLOW: Keys = &[&[
    flag("new_contracts", "Later policies, and recognised packs, may add contracts."),
    flag("undeclared_writes", "A write with no contract may be sent."),
    flag("hints", "A server's own hint or description can make a tool a read, or idempotent."),
    flag("name_rules", "A name such as get_user, or a description, can make a tool a read."),
    flag("recognised_packs", "A pack may apply because a server has its tools."),
    flag("offered_contracts", "A contract that a server publishes, or that the guard has learned, may be used."),
]];

#[rustfmt::skip]
const LIMITS: Keys = &[&[
    key("message_bytes", Shape::Bytes, "\"1 MiB\"", "The largest call."),
    key("depth", Shape::Count { min: 8 }, "64", "The deepest nesting of a call."),
    key("policy_bytes", Shape::Bytes, "\"64 KiB\"", "The largest later policy."),
    key("result_bytes", Shape::Bytes, "\"256 KiB\"", "The largest result that is stored."),
]];

#[rustfmt::skip]
const PACK: Keys = &[&[
    key("server", Shape::Text, "\"mcp-server-sqlite\"", "The server or API that the pack is for.").required(),
    key("version", Shape::Text, "\"2025.4.25\"", "The version that its facts hold for.").required(),
    key("source", Shape::Text, "\"https://example.com/server\"", "Where the facts come from.").required(),
    key("checked", Shape::OneOf(&["run", "read"]), "\"read\"", "Whether the server was run, or only read.").required(),
    key("recognise", Shape::Names, "[\"read_query\", \"write_query\"]", "A server that has all of these tools is taken to be this one."),
    key("toolset", Shape::Tables(TOOLSET), "[{ recognise = [\"read_query\", \"list_tables\"] }]", "Other lists by which the server is known, when only some of its tools are on."),
]];

#[rustfmt::skip]
const TOOLSET: Keys = &[&[
    key("recognise", Shape::Names, "[\"read_query\", \"list_tables\"]", "A server that has all of these tools is taken to be this one.").required(),
]];
