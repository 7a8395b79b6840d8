//! Names a server after its command or its URL, and a scope after its folder and its caller.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::Path;

use sha2::{Digest, Sha256};

const CALLER_BYTES: usize = 16;
/// Programs that only start the server, which an argument then names.
const LAUNCHERS: &[&str] =
    &["npx", "bunx", "uvx", "uv", "pipx", "node", "bun", "deno", "python", "python3", "sh", "bash"];
/// What may stand between a launcher and the server's name, and is known to take no value.
const LAUNCHER_WORDS: &[&str] = &["-y", "--yes", "-q", "--quiet", "-m", "-u", "run", "tool"];
const SECRET_WORDS: &[&str] =
    &["token", "secret", "password", "passwd", "apikey", "accesskey", "secretkey", "privatekey", "authorization"];

/// The program's name and eight digits that tell its arguments apart, such as `mcp-server-sqlite-5f0c21ab`.
/// Values that look like credentials are left out of the digits, so that a new token does not make a new server.
pub fn server_name(command: &[OsString]) -> String {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    format!("{}-{}", program_name(&words), digits(without_secrets(&words).join("\0"), 4))
}

/// The host and eight digits that tell its URLs apart, such as `mcp.shop.example-5f0c21ab`, with no credential in them.
pub fn remote_name(url: &reqwest::Url) -> String {
    format!("{}-{}", url.host_str().unwrap_or("server").trim_matches(['[', ']']), digits(place(url), 4))
}

/// Names the file of an account's tokens. It is long enough that no server can choose a URL that has another's.
pub(crate) fn sign_in_name(url: &reqwest::Url, account: Option<&str>) -> String {
    digits(format!("{}\n{}", place(url), account.unwrap_or_default()), CALLER_BYTES)
}

fn place(url: &reqwest::Url) -> String {
    let is_kept = |(name, _): &(Cow<str>, _)| !names_secret(name) && name != "key";
    let query: Vec<_> = url.query_pairs().filter(is_kept).map(|(name, value)| format!("{name}={value}")).collect();
    format!("{}{}?{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'), query.join("&"))
}

/// Stands for a caller's credentials, and is long enough that nobody can find others with the same digits.
pub(crate) fn caller_digits<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut bytes = b"onceguard caller".to_vec();
    for part in parts {
        // No header holds a line feed.
        bytes.extend([b"\n", part].concat());
    }
    digits(bytes, CALLER_BYTES)
}

/// A caller names its own conversation, so one with no credentials must not be able to spell another's scope.
pub(crate) fn callers_scope(scope: String, caller: Option<&str>) -> String {
    match caller {
        Some(caller) => format!("{scope}~{caller}"),
        None if split_scope(&scope).1.is_some() || scope.ends_with('~') => scope + "~",
        None => scope,
    }
}

/// A scope without its caller, and that caller.
pub fn split_scope(scope: &str) -> (&str, Option<&str>) {
    let is_caller = |digits: &str| digits.len() == 2 * CALLER_BYTES && digits.bytes().all(|it| it.is_ascii_hexdigit());
    let halves = scope.rsplit_once('~').filter(|(_, caller)| is_caller(caller));
    halves.map_or((scope, None), |(scope, caller)| (scope, Some(caller)))
}

/// The scope of calls that name no conversation.
pub fn folder_scope(server: &str, folder: &Path) -> String {
    format!("{server}@{}", digits(&*folder.to_string_lossy(), 4))
}

/// What tells the guard's tool on this server from the one on another. Short, since clients limit a tool's name.
pub(crate) fn tool_suffix(server: &str) -> String {
    digits(server, 3)
}

fn digits(text: impl AsRef<[u8]>, bytes: usize) -> String {
    Sha256::digest(text).iter().take(bytes).map(|byte| format!("{byte:02x}")).collect()
}

fn program_name(words: &[&str]) -> String {
    let program = stem(words.first().unwrap_or(&""));
    let launched = words.iter().skip(1).find(|word| !LAUNCHER_WORDS.contains(word));
    match launched {
        // After any other flag the next word may be its value, and so a secret.
        Some(word) if LAUNCHERS.contains(&&*program) && !word.starts_with('-') && !word.contains([':', '=']) => {
            stem(word)
        }
        _ => program,
    }
}

/// A path or package without its folder, version and extension.
fn stem(word: &str) -> String {
    let file = word.rsplit(['/', '\\']).next().unwrap_or_default();
    let name: String = file.chars().take_while(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(40).collect();
    if name.is_empty() { "server".to_owned() } else { name }
}

fn names_secret(name: &str) -> bool {
    let name = name.to_lowercase().replace(['-', '_'], "");
    SECRET_WORDS.iter().any(|word| name.ends_with(word))
}

fn without_secrets(words: &[&str]) -> Vec<String> {
    let before = std::iter::once(&"").chain(words);
    let masked = words.iter().zip(before).map(|(word, before)| match word.split_once(['=', ':']) {
        _ if before.starts_with('-') && !before.contains('=') && names_secret(before) => String::new(),
        Some((name, _)) if names_secret(name) => name.to_owned(),
        _ => {
            let word = without_url_password(word).unwrap_or_else(|| (*word).to_owned());
            let is_secret = |part: &&str| part.split_once('=').is_some_and(|(name, _)| names_secret(name));
            // A URL's query may hold one too.
            word.split_inclusive(['?', '&']).filter(|part| !is_secret(part)).collect()
        }
    });
    masked.collect()
}

fn without_url_password(word: &str) -> Option<String> {
    let (scheme, rest) = word.split_once("://")?;
    let (credentials, place) = rest.split_once('@').filter(|(credentials, _)| !credentials.contains('/'))?;
    let (user, _) = credentials.split_once(':')?;
    Some(format!("{scheme}://{user}@{place}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(command: &str) -> String {
        server_name(&command.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn names_the_server_and_not_its_launcher() {
        for (command, start) in [
            ("npx -y @modelcontextprotocol/server-filesystem@2026.8.31 /data", "server-filesystem-"),
            ("uvx mcp-server-sqlite --db-path a.db", "mcp-server-sqlite-"),
            ("/venv/bin/python3.11 -m shop", "shop-"),
            ("npx --token hunter2 shop", "npx-"),
            ("env TOKEN=hunter2 shop", "env-"),
        ] {
            assert_eq!(name(command).strip_prefix(start).map(str::len), Some(8), "{}", name(command));
        }
    }

    #[test]
    fn differs_by_argument_and_not_by_credential() {
        for place in [
            "--api-key {}",
            "--token={}",
            "-e GITHUB_TOKEN={}",
            "STRIPE_SECRET_KEY={}",
            "postgres://me:{}@db/shop",
            "https://shop.example/mcp?a=1&api_key={}",
        ] {
            let with = |secret, db| name(&format!("shop {} {db}", place.replace("{}", secret)));
            assert_eq!(with("old", "a.db"), with("new", "a.db"), "{place}");
            assert_ne!(with("old", "a.db"), with("old", "b.db"), "{place}");
        }
    }

    #[test]
    fn a_url_differs_by_its_place_and_not_by_a_credential() {
        let name = |url: &str| remote_name(&format!("https://shop.example{url}").parse().unwrap());
        assert_eq!(name("/mcp?a=1&api_key=old"), name(":443/mcp/?key=new&a=1"));
        assert!(["/mcp?a=2", "/other?a=1", ":8443/mcp?a=1"].iter().all(|other| name(other) != name("/mcp?a=1")));
    }

    /// Ledgers hold these names, so a change would hide every open write from its server.
    #[test]
    fn the_names_never_change() {
        assert_eq!(name("shop --db a.db"), "shop-3e92b46d");
        assert_eq!(remote_name(&"https://shop.example/mcp?a=1".parse().unwrap()), "shop.example-2e547281");
        assert_eq!(caller_digits([&b"authorization"[..], b"Bearer a"]), "f49d88d05169b683a5507c37700f40ad");
        assert_eq!(folder_scope("shop", Path::new("/srv")), "shop@a3d9ac4f");
    }
}
