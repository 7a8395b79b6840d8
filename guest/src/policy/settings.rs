//! A checked document: tables of settings, each with its key and its place.

use std::rc::Rc;

use super::keys::{Key, Shape};
use crate::base::diagnostic::Location;
use crate::expr::Expr;

#[derive(Clone, Default)]
pub struct Table {
    pub at: Location,
    pub fields: Vec<Field>,
}

#[derive(Clone)]
pub struct Field {
    pub key: &'static Key,
    pub at: Location,
    pub value: Setting,
}

#[derive(Clone, PartialEq)]
pub enum Setting {
    Text(String),
    Flag(bool),
    /// A count, bytes or milliseconds.
    Number(u64),
    /// Milliseconds since the Unix epoch.
    Instant(u64),
    Names(Vec<String>),
    Expr(Expr),
    Table(Table),
    Tables(Rc<[Table]>),
    /// Tables under names that the author chose: the path of names to each, and the table.
    Named(Vec<(Vec<String>, Table)>),
}

/// An idempotency key is sent in only one of these places, so setting one unsets the others.
const KEY_PLACES: [&str; 3] = ["arg", "header", "meta"];

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        self.fields.len() == other.fields.len()
            && self.fields.iter().all(|field| other.get(field.key.name) == Some(&field.value))
    }
}

impl Field {
    /// The value as a number, by which layers are compared: a flag is 0 or 1, and a word is its index among its key's.
    pub fn rank(&self) -> Option<u64> {
        match (&self.value, &self.key.shape) {
            (Setting::Number(number), _) => Some(*number),
            (Setting::Flag(flag), _) => Some(u64::from(*flag)),
            (Setting::Text(word), Shape::OneOf(words)) => {
                words.iter().position(|known| known == word).map(|index| index as u64)
            }
            _ => None,
        }
    }
}

impl Table {
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.key.name == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.field(name).is_some()
    }

    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.field(name).map(|field| &field.value)
    }

    /// Where the setting was written, or else the table.
    pub fn place_of(&self, name: &str) -> &Location {
        self.field(name).map_or(&self.at, |field| &field.at)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        if let Setting::Text(text) = self.get(name)? { Some(text) } else { None }
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        if let Setting::Flag(flag) = self.get(name)? { Some(*flag) } else { None }
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.flag(name) == Some(true)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        if let Setting::Number(number) = self.get(name)? { Some(*number) } else { None }
    }

    pub fn names(&self, name: &str) -> &[String] {
        if let Some(Setting::Names(names)) = self.get(name) { names } else { &[] }
    }

    pub fn expr(&self, name: &str) -> Option<&Expr> {
        if let Setting::Expr(expr) = self.get(name)? { Some(expr) } else { None }
    }

    pub fn table(&self, name: &str) -> Option<&Self> {
        if let Setting::Table(table) = self.get(name)? { Some(table) } else { None }
    }

    pub fn tables(&self, name: &str) -> &[Self] {
        if let Some(Setting::Tables(tables)) = self.get(name) { tables } else { &[] }
    }

    pub fn set(&mut self, field: Field) {
        if KEY_PLACES.contains(&field.key.name) {
            self.remove(&KEY_PLACES);
        }
        self.remove(&[field.key.name]);
        self.fields.push(field);
    }

    pub fn remove(&mut self, names: &[&str]) {
        self.fields.retain(|field| !names.contains(&field.key.name));
    }

    /// Changes only the settings that `changes` names, inside tables too. Its outcome rules go first.
    pub fn amend(&mut self, changes: &Self) {
        for change in &changes.fields {
            let value = match (self.get(change.key.name), &change.value) {
                (Some(Setting::Table(table)), Setting::Table(changes)) => {
                    let mut table = table.clone();
                    table.amend(changes);
                    Setting::Table(table)
                }
                (Some(earlier), later) if change.key.is_additive() => later.followed_by(earlier),
                (_, later) => later.clone(),
            };
            self.set(Field { value, ..change.clone() });
        }
    }

    /// Takes from `defaults` each setting that this table lacks. An inner table such as `read_back` is taken whole or
    /// not at all, since half of one and half of another would be true of no service.
    pub fn fall_back_on(&mut self, defaults: &Self) {
        for default in &defaults.fields {
            match self.fields.iter_mut().find(|field| field.key.name == default.key.name) {
                Some(own) if own.key.is_additive() => own.value = own.value.followed_by(&default.value),
                Some(_) => {}
                None => self.fields.push(default.clone()),
            }
        }
    }
}

impl Setting {
    /// Joins two lists of rules or of names, without repeats. For any other kind of setting it gives `self`.
    pub fn followed_by(&self, more: &Self) -> Self {
        fn both<T: Clone + PartialEq, All: FromIterator<T>>(first: &[T], second: &[T]) -> All {
            first.iter().chain(second.iter().filter(|each| !first.contains(each))).cloned().collect()
        }
        match (self, more) {
            (Self::Tables(first), Self::Tables(second)) => Self::Tables(both(first, second)),
            (Self::Names(first), Self::Names(second)) => Self::Names(both(first, second)),
            _ => self.clone(),
        }
    }
}
