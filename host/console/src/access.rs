//! Who is asking, and whether they may decide.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderName};
use serde::Serialize;

use crate::{digest, hex};

/// Nothing slows down a guesser, so a token must be too long to guess.
const SHORTEST_TOKEN: usize = 20;
const LONGEST_NAME_BYTES: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Read,
    Decide,
}

#[derive(Clone)]
pub struct User {
    pub name: String,
    pub role: Role,
}

#[derive(Default)]
pub struct Access {
    /// By the digest of their token, so that the time of a look-up says nothing of the token.
    users: HashMap<String, User>,
    gateway: Option<Gateway>,
}

struct Gateway {
    header: HeaderName,
    deciders: Vec<String>,
}

pub fn new_token() -> Result<String> {
    let mut bytes = [0; 20];
    getrandom::fill(&mut bytes).ok().context("this system gives no random numbers")?;
    Ok(hex(&bytes))
}

impl Access {
    /// No error quotes the token.
    pub fn add_token(&mut self, token: &str, user: User) -> Result<()> {
        let is_plain = token.chars().all(|it| it.is_ascii_alphanumeric() || "-._~+/=".contains(it));
        ensure!(is_plain, "a token may hold only letters, digits and `-._~+/=`");
        ensure!(token.len() >= SHORTEST_TOKEN, "a token needs at least {SHORTEST_TOKEN} characters");
        ensure!(self.users.insert(digest(token), user).is_none(), "two users have the same token");
        Ok(())
    }

    /// Each line is `ROLE TOKEN NAME`, or a comment.
    pub fn add_tokens(&mut self, text: &str) -> Result<()> {
        let lines = (1..).zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim));
        let lines: Vec<_> = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).collect();
        ensure!(!lines.is_empty(), "it holds no token");
        lines.into_iter().try_for_each(|(number, line)| self.add_line(line).with_context(|| format!("line {number}")))
    }

    fn add_line(&mut self, line: &str) -> Result<()> {
        let words: Vec<_> = line.split_whitespace().collect();
        let (role, token, name) = match words.as_slice() {
            ["read", token, name @ ..] if !name.is_empty() => (Role::Read, token, name),
            ["decide", token, name @ ..] if !name.is_empty() => (Role::Decide, token, name),
            _ => bail!("it is not `read` or `decide`, then a token, then a name"),
        };
        self.add_token(token, User { name: name.join(" "), role })
    }

    /// Believes this header about who is asking. Only the `deciders` may decide, and `*` among them stands for all.
    pub fn trust_gateway(&mut self, header: HeaderName, deciders: Vec<String>) {
        self.gateway = Some(Gateway { header, deciders });
    }

    pub fn admits_nobody(&self) -> bool {
        self.users.is_empty() && self.gateway.is_none()
    }

    /// A gateway may pass on a bearer token of its own, so one that is not ours is no reason to ignore its header.
    pub(crate) fn user(&self, headers: &HeaderMap) -> Option<User> {
        self.bearer(headers).or_else(|| self.gateway.as_ref()?.user(headers))
    }

    fn bearer(&self, headers: &HeaderMap) -> Option<User> {
        let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        self.users.get(&digest(token.trim())).filter(|_| scheme.eq_ignore_ascii_case("bearer")).cloned()
    }
}

impl Gateway {
    fn user(&self, headers: &HeaderMap) -> Option<User> {
        // With two, the gateway has added its own to one that the caller made up.
        let [value] = headers.get_all(&self.header).iter().collect::<Vec<_>>()[..] else { return None };
        let name = str::from_utf8(value.as_bytes()).ok()?.trim();
        let decides = self.deciders.iter().any(|decider| decider == "*" || decider == name);
        let role = if decides { Role::Decide } else { Role::Read };
        (1..=LONGEST_NAME_BYTES).contains(&name.len()).then(|| User { name: name.to_owned(), role })
    }
}
