//! The format of NAME.test.toml. Whatever can fail keeps the place where it was written.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use onceguard::{Diagnostic, Document};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};
use toml::Spanned;

const VERSION: i64 = 1;
const FORMAT_HELP: &str = "docs/reference/authoring.md gives the format of a file of cases";
/// Ten years. The clock then cannot overflow in any file that can be read.
const LONGEST_MS: u64 = 10 * 365 * 24 * 60 * 60 * 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaseFile {
    #[serde(rename = "version")]
    _version: i64,
    pub policy: Option<Vec<PathBuf>>,
    #[serde(default)]
    pub server: String,
    #[serde(default)]
    tools: BTreeMap<String, Object>,
    #[serde(default, rename = "case")]
    pub cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: Spanned<String>,
    #[serde(default)]
    read: Vec<Spanned<String>>,
    #[serde(default)]
    idempotent: Vec<Spanned<String>>,
    #[serde(default)]
    write: Vec<Spanned<String>>,
    #[serde(default)]
    adds: Vec<Spanned<String>>,
    #[serde(default)]
    does_not_add: Vec<Spanned<String>>,
    #[serde(default)]
    likeliest_read: BTreeMap<Spanned<String>, String>,
    #[serde(default)]
    pub markers: bool,
    pub amend: Option<toml::Table>,
    #[serde(default)]
    pub recognised: bool,
    #[serde(default, rename = "call")]
    pub calls: Vec<Spanned<CaseCall>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaseCall {
    pub tool: Option<String>,
    pub args: Option<Object>,
    pub after: Option<Millis>,
    pub first: Option<Spanned<First>>,
    pub id: Option<String>,
    pub scope: Option<String>,
    pub context: Option<Object>,
    pub delivered: Option<bool>,
    pub sends: Option<Spanned<Vec<Spanned<Exchange>>>>,
    pub class: Option<Spanned<Class>>,
    pub code: Option<Spanned<String>>,
    pub effect: Option<Spanned<Effect>>,
    pub result: Option<Spanned<Plain>>,
    pub notice: Option<Spanned<String>>,
    pub logged: Option<Spanned<Object>>,
}

/// One request that must be sent, and its answer.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exchange {
    pub tool: String,
    pub args: Option<Object>,
    pub headers: Option<Object>,
    pub meta: Option<Object>,
    pub takes: Option<Millis>,
    pub times: Option<std::num::NonZeroU16>,
    pub text: Option<String>,
    pub json: Option<Json>,
    pub structured: Option<Json>,
    pub error: Option<String>,
    pub returns: Option<Json>,
    pub raises: Option<Raised>,
    #[serde(default)]
    pub silence: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Raised {
    #[serde(default, rename = "type")]
    kind: String,
    #[serde(default)]
    message: String,
    code: Option<Value>,
    status: Option<u16>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    Read,
    Idempotent,
    Write,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    Applied,
    NotApplied,
    Unknown,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum First {
    Confirm,
    Approve,
}

/// Any TOML value as JSON. A date becomes its text.
pub struct Plain(pub Value);

/// The same, except that a string holds JSON.
pub struct Json(pub Value);

#[derive(Clone, Default)]
pub struct Object(pub Map<String, Value>);

#[derive(Clone, Copy)]
pub struct Millis(pub u64);

fn to_json(value: toml::Value) -> Option<Value> {
    Some(match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(whole) => whole.into(),
        toml::Value::Float(number) => serde_json::Number::from_f64(number)?.into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(datetime) => datetime.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect::<Option<_>>()?,
        toml::Value::Table(table) => {
            table.into_iter().map(|(name, value)| Some((name, to_json(value)?))).collect::<Option<_>>()?
        }
    })
}

impl<'de> Deserialize<'de> for Plain {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        to_json(toml::Value::deserialize(from)?).map(Self).ok_or_else(|| D::Error::custom("JSON has no `nan` or `inf`"))
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Plain::deserialize(from)?.0 {
            Value::String(text) => serde_json::from_str(&text)
                .map(Self)
                .map_err(|error| D::Error::custom(format!("a string here must hold JSON: {error}"))),
            value => Ok(Self(value)),
        }
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Json::deserialize(from)?.0 {
            Value::Object(members) => Ok(Self(members)),
            _ => Err(D::Error::custom("expected a table, or a string that holds a JSON object")),
        }
    }
}

impl<'de> Deserialize<'de> for Millis {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        let span = text.trim().to_lowercase().parse::<jiff::Span>().ok();
        let duration = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
        let ms = duration.and_then(|duration| u64::try_from(duration.as_millis()).ok()).filter(|ms| *ms <= LONGEST_MS);
        ms.map(Self)
            .ok_or_else(|| D::Error::custom("expected a duration of up to ten years, such as \"90s\" or \"2h\""))
    }
}

/// Why a file of cases cannot be run.
#[derive(Debug)]
pub struct Flaw {
    at: Range<usize>,
    message: String,
    help: &'static str,
}

impl Flaw {
    pub fn new(at: Range<usize>, message: impl Into<String>, help: &'static str) -> Self {
        Self { at, message: message.into(), help }
    }

    pub fn diagnostic(&self, Document { name, text }: &Document) -> serde_json::Result<Diagnostic> {
        let line = line_of(text, self.at.start);
        let lead = text.get(..self.at.start).and_then(|before| before.rsplit('\n').next()).unwrap_or_default();
        let marked = text.get(self.at.clone()).and_then(|marked| marked.lines().next()).unwrap_or_default();
        let place = json!({
            "file": name,
            "line": line,
            "column": lead.chars().count() + 1,
            "length": marked.chars().count(),
            "source": text.lines().nth(line - 1).unwrap_or_default(),
        });
        serde_json::from_value(json!({ "message": self.message, "help": self.help, "place": place }))
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Flaw {}

fn read<T: DeserializeOwned>(text: &str) -> Result<T, Flaw> {
    let syntax = toml::Deserializer::parse(text).map_err(|error| {
        let at = error.span().unwrap_or_default();
        let line = text.lines().nth(line_of(text, at.start) - 1).unwrap_or_default();
        Flaw::new(at, error.message(), syntax_help(line))
    })?;
    T::deserialize(syntax).map_err(|error| {
        let message = error.message().replace("unknown field", "unknown key").replace("missing field", "missing key");
        Flaw::new(error.span().unwrap_or_default(), message, FORMAT_HELP)
    })
}

/// Text that was pasted from a page or a chat looks right, and the parser's message does not say why it is not.
fn syntax_help(line: &str) -> &'static str {
    if line.starts_with("```") {
        "remove the Markdown fence around the text"
    } else if line.contains(['“', '”', '„', '‘', '’']) {
        "replace the curly quotes with straight ones: \" or '"
    } else if line.contains(|character: char| character.is_whitespace() && !character.is_ascii()) {
        "replace the no-break space with a plain one"
    } else {
        FORMAT_HELP
    }
}

pub fn line_of(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

impl CaseFile {
    pub fn parse(text: &str) -> Result<Self, Flaw> {
        // Read first and alone, so that a newer file is not blamed for its keys.
        #[derive(Deserialize)]
        struct Versioned {
            version: Spanned<i64>,
        }
        let Versioned { version } = read(text)?;
        if *version.get_ref() != VERSION {
            let message = format!("this onceguard reads cases of version {VERSION}, not {}", version.get_ref());
            return Err(Flaw::new(version.span(), message, "write `version = 1`, or use a newer onceguard"));
        }
        let file: Self = read(text)?;
        if file.cases.is_empty() {
            return Err(Flaw::new(version.span(), "the file has no cases", "add a `[[case]]`"));
        }
        file.cases.iter().try_for_each(Case::check)?;
        Ok(file)
    }

    /// A tool as MCP would list it.
    pub fn definition(&self, tool: &str) -> Value {
        let mut definition = self.tools.get(tool).cloned().unwrap_or_default().0;
        definition.insert("name".to_owned(), tool.into());
        definition.into()
    }

    /// This tool's definition, and then those of the file's other tools.
    pub fn definitions_from(&self, tool: &str) -> Vec<Value> {
        let others = self.tools.keys().map(String::as_str).filter(|other| *other != tool);
        [tool].into_iter().chain(others).map(|tool| self.definition(tool)).collect()
    }
}

impl Case {
    /// Each tool that the case lists, with a member of what `explain` says of it and the value that it must have.
    pub fn claims(&self) -> impl Iterator<Item = (&Spanned<String>, &'static str, Value)> {
        let lists = [
            (&self.read, "class", json!(Class::Read)),
            (&self.idempotent, "class", json!(Class::Idempotent)),
            (&self.write, "class", json!(Class::Write)),
            (&self.adds, "adds", json!(true)),
            (&self.does_not_add, "adds", json!(false)),
        ];
        let listed = lists
            .into_iter()
            .flat_map(|(tools, member, value)| tools.iter().map(move |tool| (tool, member, value.clone())));
        listed.chain(self.likeliest_read.iter().map(|(tool, read)| (tool, "read_back_candidates/0", json!(read))))
    }

    fn check(&self) -> Result<(), Flaw> {
        if self.claims().next().is_none() && !self.calls.iter().any(|call| call.get_ref().expects_something()) {
            let help = "give one of its calls `sends`, `code`, `effect` or `class`";
            return Err(Flaw::new(self.name.span(), "this case expects nothing, so it cannot fail", help));
        }
        if let Some(call) = self.calls.first().filter(|call| call.get_ref().tool.is_none()) {
            return Err(Flaw::new(call.span(), "a case's first call has no `tool`", "add `tool = \"NAME\"`"));
        }
        if let Some(first) = self.calls.first().and_then(|call| call.get_ref().first.as_ref()) {
            return Err(Flaw::new(first.span(), "no call comes before this one", "put the call that is held first"));
        }
        let notices = self.calls.iter().filter_map(|call| call.get_ref().notice.as_ref());
        if let Some(empty) = notices.into_iter().find(|notice| notice.get_ref().trim().is_empty()) {
            return Err(Flaw::new(empty.span(), "every notice holds this text", "give some of its words"));
        }
        let mut exchanges = self.calls.iter().flat_map(|call| &call.get_ref().sends).flat_map(Spanned::get_ref);
        match exchanges.find(|exchange| exchange.get_ref().answers() > 1) {
            Some(exchange) => Err(Flaw::new(exchange.span(), "this request has several answers", "keep one of them")),
            None => Ok(()),
        }
    }
}

impl CaseCall {
    fn expects_something(&self) -> bool {
        let Self { sends, class, code, effect, result, notice, logged, .. } = self;
        let of_reply = code.is_some() || effect.is_some() || result.is_some() || notice.is_some();
        of_reply || sends.is_some() || class.is_some() || logged.is_some()
    }
}

impl Exchange {
    fn answers(&self) -> usize {
        let Self { text, json, structured, error, returns, raises, silence, .. } = self;
        let structured_alone = structured.is_some() && text.is_none() && error.is_none();
        let results = [text.is_some(), json.is_some(), structured_alone, error.is_some(), returns.is_some()];
        results.into_iter().chain([raises.is_some(), *silence]).filter(|given| *given).count()
    }
}
