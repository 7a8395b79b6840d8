//! Which packs a server's tools show it to have. A gateway may serve several servers at once, and put a prefix such as
//! `github__` in front of each one's tools.

use std::collections::{BTreeMap, BTreeSet};

use super::definition::MAX_NAME_BYTES;
use super::packs::{BUILT_IN, Pack};

/// The result goes with every call, so it is kept short.
const MAX_PREFIXES: usize = 32;
const SEPARATORS: [char; 5] = ['_', '-', '.', '/', ':'];

/// The pack that fits under each prefix. The empty prefix is that of a server's own names.
pub struct Recognition(BTreeMap<String, &'static str>);

impl Recognition {
    /// A pack fits where one of its lists of tools is all there under one prefix. If several do, the longest list wins.
    pub fn of<'t>(tools: impl IntoIterator<Item = &'t str>) -> Self {
        let mut prefixes_of = BTreeMap::<_, BTreeSet<_>>::new();
        for (prefix, own) in tools.into_iter().flat_map(splits) {
            prefixes_of.entry(own).or_default().insert(prefix);
        }
        // Parsing a pack is dear, so one that quotes none of these names is passed over.
        let likely = BUILT_IN.iter().filter(|(_, text)| text.split('"').any(|quoted| prefixes_of.contains_key(quoted)));
        let mut best = BTreeMap::new();
        for pack in likely.filter_map(|(name, _)| Pack::named(name)) {
            for list in pack.telling_tools() {
                let under = |tool: &String| prefixes_of.get(tool.as_str());
                let has_all =
                    |prefix: &&&str| list.iter().all(|tool| under(tool).is_some_and(|it| it.contains(*prefix)));
                for prefix in list.first().and_then(under).into_iter().flatten().filter(has_all) {
                    let longest = best.entry(*prefix).or_insert((0, pack.name));
                    *longest = (list.len(), pack.name).max(*longest);
                }
            }
        }
        Self(best.into_iter().take(MAX_PREFIXES).map(|(prefix, (_, pack))| (prefix.to_owned(), pack)).collect())
    }

    /// The pack of the server's own names, or else the first that has a prefix.
    pub fn first(&self) -> Option<&'static str> {
        self.0.values().next().copied()
    }

    /// All of it as a call's context has it in `pack`, such as `github=gh_,slack=chat.`, if any pack has a prefix.
    pub fn with_prefixes(&self) -> Option<String> {
        let spell = |(prefix, pack): (&String, &&str)| format!("{pack}={prefix}");
        let has_prefix = self.0.keys().any(|prefix| !prefix.is_empty());
        has_prefix.then(|| self.0.iter().map(spell).collect::<Vec<_>>().join(","))
    }
}

/// The pack that a tool belongs to, with its prefix. `recognised` is the context's `pack`.
pub fn of_tool<'r>(recognised: Option<&'r str>, tool: &str) -> Option<(&'r str, &'r str)> {
    let all = recognised?.split(',').map(|one| one.split_once('=').unwrap_or((one, "")));
    all.filter(|(_, prefix)| tool.starts_with(prefix)).max_by_key(|(_, prefix)| prefix.len())
}

/// The prefixes under which `tool` may be one of `pack`'s: the one that was recognised, and any that ends in the pack's
/// name. No other is guessed at, since `jira_create_issue` is not GitHub's `create_issue`.
pub fn prefixes<'t>(pack: &str, tool: &'t str, recognised: Option<&str>) -> impl Iterator<Item = &'t str> {
    let known = of_tool(recognised, tool).filter(|(name, _)| *name == pack).map(|(_, prefix)| prefix);
    let names_pack = move |prefix: &str| {
        let last_word = prefix.trim_end_matches(SEPARATORS).rsplit(SEPARATORS).next();
        last_word.is_some_and(|word| word.eq_ignore_ascii_case(pack))
    };
    splits(tool).map(|(prefix, _)| prefix).filter(move |prefix| known == Some(prefix) || names_pack(prefix))
}

/// The name under which `tool` is served, if `exists` knows one: its own, or else one with a prefix that `sibling`, a tool
/// of the same server, has too.
pub fn served_as(tool: &str, sibling: &str, exists: impl Fn(&str) -> bool) -> Option<String> {
    let prefixed = || splits(sibling).map(|(prefix, _)| [prefix, tool].concat()).filter(|name| exists(name)).last();
    if exists(tool) { Some(tool.to_owned()) } else { prefixed() }
}

/// Every way to read a name as a prefix and a tool's own name, starting with no prefix at all.
fn splits(tool: &str) -> impl Iterator<Item = (&str, &str)> {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || SEPARATORS.contains(&character);
    let may_split = tool.len() <= MAX_NAME_BYTES && tool.chars().all(is_plain);
    let ends = tool.match_indices(SEPARATORS).map(|(at, _)| at + 1).take_while(move |_| may_split);
    [0].into_iter().chain(ends).filter_map(|end| tool.split_at_checked(end))
}
