//! The packs built into the component. None is parsed until it is needed.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use super::keys::POLICY;
use super::layer::{Entry, Layer, Prefix, require_whole};
use super::reader::{Origin, read_toml};
use super::settings::{Setting, Table};
use crate::base::diagnostic::{Report, Source, choose_from, excerpt};
use crate::base::glob;
use crate::base::order::Order;

/// Each pack's name and text.
pub const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/packs.rs"));

pub struct Pack {
    pub name: &'static str,
    pub text: &'static str,
    /// Its `[pack]` table.
    pub about: Table,
    pub entries: Vec<Entry>,
}

thread_local! {
    static PARSED: Vec<OnceCell<Rc<Pack>>> = vec![OnceCell::new(); BUILT_IN.len()];
    static DRAFT: RefCell<Option<Rc<Pack>>> = const { RefCell::new(None) };
}

/// Sets a pack, by name and text, that `use` finds before the built-in ones. So a pack can be tested without building
/// the component.
pub fn set_draft_pack(draft: Option<(&str, &str)>) {
    // Leaking the texts costs nothing: an instance is configured once, and keeps its packs for as long as it lives.
    DRAFT.set(draft.map(|(name, text)| Rc::new(Pack::parse(name.to_owned().leak(), text.to_owned().leak()))));
}

impl Pack {
    pub fn named(name: &str) -> Option<Rc<Self>> {
        if let Some(draft) = DRAFT.with_borrow(Clone::clone).filter(|draft| draft.name == name) {
            return Some(draft);
        }
        PARSED.with(|parsed| {
            let (cell, (name, text)) = parsed.iter().zip(BUILT_IN).find(|(_, (known, _))| *known == name)?;
            Some(Rc::clone(cell.get_or_init(|| Rc::new(Self::parse(name, text)))))
        })
    }

    pub fn parse(name: &'static str, text: &'static str) -> Self {
        let source = Source::new(&format!("packs/{name}.toml"), text);
        let file = read_toml(&source, POLICY, Origin::BuiltIn, &mut Report::default());
        let about = file.table("pack").cloned().unwrap_or_default();
        let mut entries: Vec<_> = file.tables("tool").iter().map(Entry::new).collect();
        for entry in &mut entries {
            entry.settings.fall_back_on(file.table("defaults").unwrap_or(&Table::default()));
            entry.pack = Some((name, entry.settings.at.clone()));
            // Only a pack for an MCP server has tools that a gateway can rename.
            entry.prefix = if about.has("recognise") { Prefix::Found } else { Prefix::Stated(String::new()) };
        }
        Self { name, text, about, entries }
    }

    /// The lists of tools by which its server is recognised.
    pub fn telling_tools(&self) -> impl Iterator<Item = &[String]> {
        [&self.about].into_iter().chain(self.about.tables("toolset")).map(|table| table.names("recognise"))
    }

    /// The pack's entries, with the `server`, `prefix` and `markers` that one element of `use` asks for. `has_it` says that an
    /// earlier layer uses this pack already. The entries then bring only their markers, since repeating the other
    /// settings could conflict with that layer's amendments.
    pub fn entries_for(&self, used: &Table, has_it: bool) -> Vec<Entry> {
        let adapt = |entry: &Entry| {
            let mut entry = entry.clone();
            if has_it {
                entry.settings.fields.retain(|field| field.key.name == "marked");
            }
            if used.is_on("markers") {
                entry.settings = entry.marked();
            }
            entry.settings.remove(&["marked"]);
            if used.has("server") {
                entry.servers = used.names("server").to_vec();
            }
            if let Some(prefix) = used.text("prefix") {
                entry.prefix = Prefix::Stated(prefix.to_owned());
            }
            Entry { pack: Some((self.name, used.at.clone())), ..entry }
        };
        self.entries.iter().map(adapt).collect()
    }
}

/// The entries of the packs in a file's `use`, with its `amend` applied.
pub fn used_by(file: &Table, earlier: &[Layer], report: &mut Report) -> Vec<Entry> {
    let amendments = if let Some(Setting::Named(all)) = file.get("amend") { all.as_slice() } else { &[] };
    let amendments: Vec<_> =
        amendments.iter().filter_map(|(path, changes)| Some((path.first()?, path.last()?, changes))).collect();
    let mut entries = Vec::new();
    for used in file.tables("use") {
        let Some(name) = used.text("pack") else { continue };
        let Some(pack) = Pack::named(name) else {
            let known: Vec<_> = BUILT_IN.iter().map(|(name, _)| *name).collect();
            report.add(used.place_of("pack"), format!("unknown pack `{}`", excerpt(name)), choose_from(name, &known));
            continue;
        };
        let has_it = earlier.iter().flat_map(|layer| layer.file.tables("use")).any(|before| {
            (before.text("pack"), before.get("prefix")) == (Some(name), used.get("prefix"))
                && (!before.has("server") || before.get("server") == used.get("server"))
        });
        let mut own: Vec<_> = amendments
            .iter()
            .filter(|(pack, ..)| *pack == name)
            .map(|(_, tool, changes)| (tool.as_str(), *changes))
            .collect();
        // An amendment that names a tool exactly is applied after those with a `*`, so that it wins.
        own.order_by_key(|(tool, _)| !glob::is_glob(tool));
        check_targets(&pack, &own, report);
        let whole = pack.entries_for(used, false);
        for (entry, whole) in pack.entries_for(used, has_it).into_iter().zip(&whole) {
            entries.extend(amended(&pack, entry, &whole.settings, &own, report));
        }
    }
    for (pack, _, changes) in amendments {
        if !file.tables("use").iter().any(|used| used.text("pack") == Some(pack)) {
            let pack = excerpt(pack);
            report.add(
                &changes.at,
                format!("this amends `{pack}`, which the file does not use"),
                format!("add \"{pack}\" to `use`"),
            );
        }
    }
    entries
}

fn check_targets(pack: &Pack, amendments: &[(&str, &Table)], report: &mut Report) {
    let names: Vec<_> = pack.entries.iter().flat_map(|entry| &entry.names).map(String::as_str).collect();
    for (tool, changes) in amendments {
        if !names.iter().any(|name| glob::overlap(name, tool).is_some()) {
            report.add(
                &changes.at,
                format!("the pack `{}` has no entry for `{}`", pack.name, excerpt(tool)),
                choose_from(tool, &names),
            );
        }
    }
}

/// Splits an entry by name where it must, so that an amendment reaches only the tools that it names.
fn amended(pack: &Pack, entry: Entry, whole: &Table, amendments: &[(&str, &Table)], report: &mut Report) -> Vec<Entry> {
    let shared = |(tool, _): &(&str, &Table)| {
        entry.names.iter().filter_map(|name| glob::overlap(name, tool)).collect::<Vec<_>>()
    };
    let mut names: Vec<_> = amendments.iter().rev().flat_map(shared).collect();
    names.order_by_key(|name| name.contains(glob::ANYTHING));
    names.dedup();
    let mut parts = Vec::new();
    for name in names {
        let (mut settings, mut whole) = (entry.settings.clone(), whole.clone());
        for (tool, changes) in amendments.iter().filter(|(tool, _)| glob::matches(tool, &name)) {
            let mut changes = (*changes).clone();
            // A change to a table, such as `read_back.lag`, is meant for the entries that have that table, so the
            // others skip it. But if it names a tool exactly and none of that tool's entries has the table, it adds
            // one.
            changes.fields.retain(|change| {
                let has_it = |other: &Entry| {
                    other.marked().has(change.key.name) && other.names.iter().any(|known| glob::matches(known, tool))
                };
                let meant_for_others = glob::is_glob(tool) || pack.entries.iter().any(has_it);
                !matches!(change.value, Setting::Table(_)) || whole.has(change.key.name) || !meant_for_others
            });
            settings.amend(&changes);
            whole.amend(&changes);
        }
        if let Some((_, last)) = amendments.iter().rfind(|(tool, _)| glob::matches(tool, &name)) {
            require_whole(&whole, &last.at, report);
        }
        parts.push(Entry { names: vec![name.replace(glob::ANYTHING, "*")], settings, ..entry.clone() });
    }
    parts.push(entry);
    parts
}
