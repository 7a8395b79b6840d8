//! Turns a server at a URL into `proxy --url`, and back. Anybody on the machine can read a command line, so the
//! values of its headers go into the entry's environment, where the client expands the same variables.

use onceguard_mcp::{GivenHeaders, Remote};
use serde_json::Value;

use super::clients::Client;
use super::entry::{self, Fields, URL_KEYS, Wrapper};
use super::secrets;
use super::wrap::Obstacle;

const VARIABLE: &str = "ONCEGUARD_HEADER_";
/// Codex's headers whose values are in its own environment, and the variables that it passes on to a command.
const NAMED_HEADERS: &str = "env_http_headers";
const PASSED_ON: &str = "env_vars";

fn headers_key(client: Client) -> &'static str {
    if client == Client::Codex { "http_headers" } else { "headers" }
}

pub fn check(client: Client, fields: &Fields, is_vouched_for: bool) -> Result<(), Obstacle> {
    let (key, address) = entry::url(fields).unwrap_or_default();
    let otherwise = match client.is_claude_code() {
        true => "`onceguard hook install` guards it in Claude Code",
        false => "add `onceguard proxy --url` by hand if the server allows it",
    };
    if address.contains('$') || secrets::hide_in(address) != address {
        return Err("its URL may hold a secret, which a command line would show; move that into a header".into());
    }
    let url = Remote::parse_url(address).map_err(|error| format!("the proxy cannot use its URL: {error}"))?;
    let (path, kind) = (url.path().trim_end_matches('/'), entry::text(fields, "type").map(str::to_lowercase));
    let says_http = kind.as_ref().is_some_and(|it| it.contains("http")) || key == "httpUrl" || client == Client::Codex;
    if kind.as_deref() == Some("sse") || (path.ends_with("/sse") && !says_http) {
        return Err("it uses the old SSE transport; give it the server's Streamable HTTP URL, if there is one".into());
    }
    if fields.contains_key("bearer_token_env_var") {
        return Err(format!("the proxy needs the whole header; name a variable with it in `{NAMED_HEADERS}`"));
    }
    let signs_in =
        |key: &&String| ["auth", "helper", "oidc", "scopes"].iter().any(|it| key.to_lowercase().contains(it));
    if let Some(key) = fields.keys().find(signs_in) {
        return Err(format!("the client signs in to it as `{key}` says, and keeps the tokens; {otherwise}"));
    }
    let headers: Vec<_> =
        entry::pairs(fields, headers_key(client)).chain(entry::pairs(fields, NAMED_HEADERS)).collect();
    for (name, value) in &headers {
        let sent = GivenHeaders::default().add(name, value.as_str().unwrap_or_default());
        sent.map_err(|error| format!("the proxy cannot send one of its headers: {error}"))?;
    }
    let has_credential = headers.iter().any(|(name, _)| secrets::names_one(name));
    let doubt = if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        "it is on this machine, and may be a `proxy --listen` already; if not, name it with `--remote`"
    } else if !has_credential {
        "the client may hold its sign-in; name it with `--remote`, and sign in again with `onceguard login --url`"
    } else if !says_http && !path.ends_with("/mcp") {
        "it may use the old SSE transport; if it speaks Streamable HTTP, name it with `--remote`"
    } else {
        return Ok(());
    };
    if is_vouched_for { Ok(()) } else { Err(doubt.into()) }
}

/// Takes the URL and the headers out of an entry, and gives the proxy's flags for them.
pub fn into_flags(client: Client, fields: &mut Fields) -> Vec<String> {
    let mut flags = vec!["--url".to_owned(), entry::url(fields).unwrap_or_default().1.to_owned()];
    fields.retain(|key, _| !URL_KEYS.contains(&key.as_str()));
    fields.entry("type").and_modify(|kind| *kind = "stdio".into());
    for ((name, value), number) in take(fields, headers_key(client)).into_iter().zip(1..) {
        flags.extend(["--header-env".to_owned(), format!("{name}={VARIABLE}{number}")]);
        put(fields, "env", format!("{VARIABLE}{number}"), value);
    }
    let named = take(fields, NAMED_HEADERS);
    for (name, variable) in &named {
        flags.extend(["--header-env".to_owned(), format!("{name}={}", variable.as_str().unwrap_or_default())]);
    }
    if !named.is_empty() {
        fields.insert(PASSED_ON.into(), named.into_values().collect());
    }
    flags
}

pub fn from_flags(proxy: &Wrapper, client: Client, fields: &mut Fields, earlier: Option<&Fields>) {
    let usual = match client {
        Client::Gemini if !fields.contains_key("type") => "httpUrl",
        Client::Windsurf => "serverUrl",
        _ => "url",
    };
    let earlier = earlier.and_then(|earlier| Some((entry::url(earlier)?.0, entry::text(earlier, "type"))));
    let (key, kind) = earlier.unwrap_or((usual, None));
    fields.extend(proxy.values("--url").first().map(|url| (key.to_owned(), (*url).into())));
    fields.entry("type").and_modify(|it| *it = kind.unwrap_or("http").into());
    let mut environment = take(fields, "env");
    for (name, variable) in proxy.values("--header-env").into_iter().filter_map(|pair| pair.split_once('=')) {
        let (key, value) = match environment.remove(variable) {
            Some(value) => (headers_key(client), value),
            None if client == Client::Codex => (NAMED_HEADERS, variable.into()),
            None if matches!(client, Client::Cursor | Client::VsCode | Client::Windsurf) => {
                ("headers", format!("${{env:{variable}}}").into())
            }
            None => ("headers", format!("${{{variable}}}").into()),
        };
        put(fields, key, name.to_owned(), value);
    }
    fields.remove(PASSED_ON);
    // Codex refuses its whole file if a server at a URL has an environment.
    if !environment.is_empty() && client != Client::Codex {
        fields.insert("env".into(), environment.into());
    }
}

fn take(fields: &mut Fields, key: &str) -> Fields {
    if let Some(Value::Object(members)) = fields.remove(key) { members } else { Fields::new() }
}

fn put(fields: &mut Fields, key: &str, name: String, value: Value) {
    let mut members = take(fields, key);
    members.insert(name, value);
    fields.insert(key.into(), members.into());
}
