//! Checks a document against a table of keys, and reports everything that is wrong with it.

use std::rc::Rc;

use super::document::{Item, Member, Raw};
use super::keys::{self, Key, Keys, Shape, VERSION};
use super::scalars::{self, Refusal};
use super::settings::{Field, Setting, Table};
use crate::base::diagnostic::{Location, Report, Source, choose_from, excerpt, suggest};
use crate::expr::{Expr, Signature};

/// The longest list. Some checks compare every element with every other, so their work grows with the square of this.
const MAX_LIST: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    User,
    /// A pack or a default. Our tests check its expressions, so loading does not, and each is compiled on first use.
    BuiltIn,
}

pub fn read_toml(source: &Rc<Source>, keys: Keys, origin: Origin, report: &mut Report) -> Table {
    let (item, errors) = Item::from_toml(source);
    if errors.is_empty() {
        return read(&item, keys, origin, report);
    }
    // The lines that did parse are checked too, so that all errors show at once. But not after a broken header or a
    // string that never ends, since the rest would be read wrongly and give false errors.
    let lines = || errors.iter().filter_map(|error| error.place.as_ref());
    let derailed =
        lines().any(|place| place.source.trim_start().starts_with(['[', '`']) || place.source.contains('\0'));
    if !derailed {
        let mut rest = Report::default();
        Reader { root: keys, origin, partial: true, report: &mut rest }.root(&item);
        let elsewhere =
            rest.into_sorted().into_iter().filter(|found| lines().all(|place| Some(place.line) != found.line()));
        elsewhere.for_each(|found| report.push(found));
    }
    errors.into_iter().for_each(|error| report.push(error));
    Table::default()
}

pub fn read(item: &Item, keys: Keys, origin: Origin, report: &mut Report) -> Table {
    Reader { root: keys, origin, partial: false, report }.root(item)
}

struct Reader<'r> {
    root: Keys,
    origin: Origin,
    /// Required keys may be missing.
    partial: bool,
    report: &'r mut Report,
}

impl Reader<'_> {
    fn root(&mut self, item: &Item) -> Table {
        let Raw::Table(members) = &item.value else {
            self.report.add(
                &item.at,
                format!("expected a table, found {}", item.kind()),
                "give an object with named members",
            );
            return Table::default();
        };
        // A newer format may have any keys, and complaints about them would hide the cause.
        if let Some(version) = members.iter().find(|member| member.name == "version")
            && let Raw::Number(number) = &version.item.value
            && number.parse::<u64>().is_ok_and(|number| number > VERSION)
        {
            let message = format!("version {number} is newer than this guard, which reads version {VERSION}");
            self.report.add(
                &version.item.at,
                message,
                format!("upgrade onceguard, or write the file as `version = {VERSION}`"),
            );
            return Table::default();
        }
        self.table(&item.at, members, self.root, "")
    }

    fn table(&mut self, at: &Location, members: &[Member], keys: Keys, name: &str) -> Table {
        let mut table = Table { at: at.clone(), fields: Vec::new() };
        let names: Vec<_> = keys::each(keys).map(|key| key.name).collect();
        let mut meant = Vec::new();
        for member in members {
            if self.report.is_full() {
                break;
            }
            let Some(key) = keys::find(keys, &member.name) else {
                self.unknown_key(member, &names, name);
                meant.extend(suggest(&member.name, &names));
                continue;
            };
            meant.push(key.name);
            if let Some(value) = self.setting(key, &member.item) {
                table.fields.push(Field { key, at: member.at.through(&member.item.at), value });
            }
        }
        for key in keys::each(keys).filter(|key| key.required && !self.partial && !meant.contains(&key.name)) {
            let (owner, place) =
                if name.is_empty() { ("the file".into(), " at the top") } else { (format!("`{name}`"), "") };
            self.report.add(
                at,
                format!("{owner} has no `{}`", key.name),
                format!("add `{} = {}`{place}", key.name, key.example),
            );
        }
        if name == "key" {
            self.check_key(&table);
        }
        table
    }

    fn unknown_key(&mut self, member: &Member, names: &[&str], within: &str) {
        let typed = member.name.as_str();
        let near = suggest(typed, names).filter(|near| near.len().abs_diff(typed.len()) <= 1);
        let help = match home_of(self.root, typed).filter(|_| near.is_none()) {
            Some(home) if home.is_empty() => format!("move `{typed}` to the top of the file, above the first header"),
            Some(home) => format!("`{typed}` belongs in `{home}`"),
            None => choose_from(typed, names),
        };
        let within = if within.is_empty() { String::new() } else { format!(" in `{within}`") };
        self.report.add(&member.at, format!("unknown key `{}`{within}", excerpt(typed)), help);
    }

    fn check_key(&mut self, key: &Table) {
        if let Some(second) =
            key.fields.iter().filter(|field| matches!(field.key.name, "arg" | "header" | "meta")).nth(1)
        {
            self.report.add(&second.at, "a key goes in one place", "keep one of `arg`, `header` and `meta`");
        }
    }

    fn setting(&mut self, key: &'static Key, item: &Item) -> Option<Setting> {
        Some(match (&key.shape, &item.value) {
            (Shape::Expr(signature), Raw::Text(source)) => self.expression(source, signature, item),
            (Shape::Expr(signature), Raw::Flag(flag)) => self.expression(&flag.to_string(), signature, item),
            (Shape::Selector, Raw::Text(source)) => self.expression(source, &keys::SELECTOR, item),
            (Shape::Selector, Raw::List(_)) | (Shape::Paths | Shape::Names | Shape::Globs, _) => {
                let items = self.list(key, item)?;
                if items.is_empty() && matches!(key.shape, Shape::Globs) {
                    self.report.add(&item.at, format!("`{}` is an empty list", key.name), example(key));
                }
                let names: Vec<_> = items.iter().map(|item| self.accept(item, scalars::name(key, item))).collect();
                Setting::Names(names.into_iter().collect::<Option<_>>()?)
            }
            (Shape::Table(keys), Raw::Table(members)) => Setting::Table(self.table(&item.at, members, keys, key.name)),
            (Shape::Changes(keys), Raw::Table(members)) => {
                Setting::Table(self.changes(&item.at, members, keys, key.name))
            }
            (Shape::Tables(_), Raw::Table(_)) => {
                let help =
                    format!("write its header with double brackets, such as `[[{}]]`", header_of(self.root, key));
                self.report.add(&item.at, format!("`{}` is a list of tables", key.name), help);
                return None;
            }
            (Shape::Tables(_) | Shape::Uses(_), _) => {
                Setting::Tables(self.list(key, item)?.iter().filter_map(|item| self.element(key, item)).collect())
            }
            (Shape::Amendments(_), _) => {
                let mut found = Vec::new();
                self.amendments(key, item, &[], &mut found);
                Setting::Named(found)
            }
            _ => self.accept(item, scalars::setting(key, item))?,
        })
    }

    fn accept<T>(&mut self, item: &Item, read: Result<T, Refusal>) -> Option<T> {
        read.map_err(|(message, help)| self.report.add(&item.at, message, help)).ok()
    }

    /// The elements of a list. A single value is taken as a list of one, so `name = "a"` means `name = ["a"]`.
    fn list<'i>(&mut self, key: &Key, item: &'i Item) -> Option<&'i [Item]> {
        let items = if let Raw::List(items) = &item.value { items } else { std::slice::from_ref(item) };
        if let Some(extra) = items.get(MAX_LIST) {
            self.report.add(
                &extra.at,
                format!("`{}` has more than {MAX_LIST} elements", key.name),
                "use fewer; a name may hold `*`",
            );
            return None;
        }
        Some(items)
    }

    fn element(&mut self, key: &'static Key, item: &Item) -> Option<Table> {
        // An amendment may leave out required keys, but not those of an outcome rule, since it adds a rule and changes
        // none.
        let partial = self.partial;
        match (&key.shape, &item.value) {
            (_, Raw::Table(members)) => {
                self.partial = partial && key.name != "outcome";
                let table = self.table(&item.at, members, key.inner(), key.name);
                self.partial = partial;
                Some(table)
            }
            (Shape::Uses(keys), Raw::Text(_)) => {
                let first = keys::each(keys).next()?;
                let field = Field { key: first, at: item.at.clone(), value: self.setting(first, item)? };
                Some(Table { at: item.at.clone(), fields: vec![field] })
            }
            _ => self.accept(item, Err(scalars::wrong_kind(key, item))),
        }
    }

    fn changes(&mut self, at: &Location, members: &[Member], keys: Keys, name: &str) -> Table {
        let partial = std::mem::replace(&mut self.partial, true);
        let table = self.table(at, members, keys, name);
        self.partial = partial;
        table
    }

    fn amendments(&mut self, key: &Key, item: &Item, path: &[&Member], found: &mut Vec<(Vec<String>, Table)>) {
        let Raw::Table(members) = &item.value else {
            let help =
                "write `amend.<pack>.<tool>.<setting> = ...`, as in `amend.filesystem.edit_file.in_flight = \"5s\"`";
            return self.report.add(&item.at, "an amendment names a pack, a tool and a setting", help);
        };
        if let [pack, tool] = path {
            let changes = self.changes(&tool.at, members, key.inner(), key.name);
            return found.push((vec![pack.name.clone(), tool.name.clone()], changes));
        }
        for member in members.iter().take(MAX_LIST + 1) {
            self.amendments(key, &member.item, &[path, &[member]].concat(), found);
        }
        if let Some(extra) = members.get(MAX_LIST) {
            self.report.add(&extra.at, format!("more than {MAX_LIST} amendments"), "use fewer; a name may hold `*`");
        }
    }

    fn expression(&mut self, source: &str, signature: &Signature, item: &Item) -> Setting {
        let expr = Expr::new(source);
        if self.origin == Origin::User {
            for mistake in expr.check(signature) {
                let at = if let Raw::Text(_) = item.value { item.inside(&mistake.bytes) } else { item.at.clone() };
                self.report.add(&at, mistake.message, mistake.help);
            }
        }
        Setting::Expr(expr)
    }
}

pub fn example(key: &Key) -> String {
    format!("write it as in `{} = {}`", key.name, key.example)
}

/// The dotted name of the nearest table that has this key; "" for the top of the file.
fn home_of(keys: Keys, name: &str) -> Option<String> {
    if keys::find(keys, name).is_some() {
        return Some(String::new());
    }
    // These tables take the same keys as `[[tool]]`, which is where a misplaced key more likely belongs.
    let tables = keys::each(keys).filter(|key| !matches!(key.name, "use" | "amend" | "defaults" | "marked"));
    let homes = tables.filter_map(|key| {
        Some(format!("{}.{}", key.name, home_of(key.inner(), name)?).trim_end_matches('.').to_owned())
    });
    homes.min_by_key(|home| home.matches('.').count())
}

fn header_of(root: Keys, key: &Key) -> String {
    format!("{}.{}", home_of(root, key.name).unwrap_or_default(), key.name).trim_start_matches('.').to_owned()
}
