//! One server in a client's file.

use std::path::PathBuf;

use serde_json::{Map, Value};

/// The proxy's flag by which `install` knows its own work from an entry that was written by hand.
pub const INSTALLED: &str = "--installed";
/// Where clients put a remote server's address, in the order in which they look.
pub const URL_KEYS: [&str; 3] = ["httpUrl", "serverUrl", "url"];

pub type Fields = Map<String, Value>;

pub struct Entry {
    /// The way to it from the top of its file.
    pub keys: Vec<String>,
    pub fields: Fields,
    /// The one project in which it is used.
    pub project: Option<PathBuf>,
    pub is_disabled: bool,
}

impl Entry {
    pub fn name(&self) -> &str {
        self.keys.last().map_or("", String::as_str)
    }

    /// Its name, and what else it takes to find it in its file.
    pub fn label(&self) -> String {
        match self.keys.as_slice() {
            [first, project, _, name] if first == "projects" => format!("{name} (in {project})"),
            _ => self.name().to_owned(),
        }
    }
}

pub fn text<'a>(fields: &'a Fields, key: &str) -> Option<&'a str> {
    fields.get(key)?.as_str()
}

/// The members of `env`, `headers` and the like.
pub fn pairs<'a>(fields: &'a Fields, key: &str) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    fields.get(key).and_then(Value::as_object).into_iter().flatten()
}

/// The key that holds its address, and that address.
pub fn url(fields: &Fields) -> Option<(&'static str, &str)> {
    URL_KEYS.into_iter().find_map(|key| Some((key, text(fields, key)?)))
}

/// Its command and arguments, if it has a command and they are all text.
pub fn words(fields: &Fields) -> Option<Vec<String>> {
    let args = fields.get("args").filter(|args| !args.is_null()).map_or(Some(&[][..]), |it| Some(it.as_array()?))?;
    [fields.get("command")?].into_iter().chain(args).map(|word| word.as_str().map(str::to_owned)).collect()
}

pub fn is_onceguard(program: &str) -> bool {
    let file = program.trim_matches(['\'', '"']).rsplit(['/', '\\']).next().unwrap_or_default();
    file.split(['.', '@', '=']).next().is_some_and(|stem| stem.eq_ignore_ascii_case("onceguard"))
}

/// How many proxies a command goes through, also behind `uvx`, `env` or `sh -c`.
pub fn proxies(fields: &Fields) -> usize {
    let words = words(fields).unwrap_or_default();
    let words: Vec<_> = words.iter().flat_map(|word| word.split_whitespace()).collect();
    let named = words.array_windows().filter(|[program, verb]| is_onceguard(program) && *verb == "proxy").count();
    named.max(Wrapper::of(fields).is_some().into())
}

/// Whether a proxy guards it. One in shadow only watches.
pub fn is_guarded(fields: &Fields) -> bool {
    let words = words(fields).unwrap_or_default();
    proxies(fields) > 0 && !words.iter().flat_map(|word| word.split_whitespace()).any(|word| word == "--shadow")
}

/// A command that is `onceguard proxy` itself.
#[derive(Clone, PartialEq)]
pub struct Wrapper {
    pub program: String,
    pub flags: Vec<String>,
    /// The server's own command, which a server at a URL lacks.
    pub server: Vec<String>,
}

impl Wrapper {
    pub fn of(fields: &Fields) -> Option<Self> {
        let words = words(fields)?;
        let [program, verb, rest @ ..] = words.as_slice() else { return None };
        let mut parts = rest.splitn(2, |word| word == "--").map(<[String]>::to_vec);
        let wrapper = Self { program: program.clone(), flags: parts.next()?, server: parts.next().unwrap_or_default() };
        (verb == "proxy" && (is_onceguard(program) || wrapper.is_installed())).then_some(wrapper)
    }

    pub fn is_installed(&self) -> bool {
        self.flags.iter().any(|flag| flag == INSTALLED)
    }

    pub fn values(&self, flag: &str) -> Vec<&str> {
        let after = self.flags.iter().skip(1).map(|next| Some(next.as_str())).chain([None]);
        let found = self.flags.iter().zip(after).filter_map(|(word, next)| match word.strip_prefix(flag)? {
            "" => next,
            rest => rest.strip_prefix('='),
        });
        found.collect()
    }

    pub fn remove(&mut self, flag: &str) {
        while let Some(at) = self.flags.iter().position(|word| word.split('=').next() == Some(flag)) {
            let has_value = self.flags.remove(at) == flag && self.flags.get(at).is_some_and(|it| !it.starts_with("--"));
            if has_value {
                self.flags.remove(at);
            }
        }
    }

    /// What follows `proxy`.
    pub fn arguments(&self) -> Vec<String> {
        let dashes = (!self.server.is_empty()).then(|| "--".to_owned());
        self.flags.iter().cloned().chain(dashes).chain(self.server.iter().cloned()).collect()
    }

    pub fn put_in(&self, fields: &mut Fields) {
        fields.insert("command".into(), self.program.clone().into());
        fields.insert("args".into(), ["proxy".to_owned()].into_iter().chain(self.arguments()).collect());
    }
}
