//! A `postgres://` URL, read as libpq reads it. No error quotes a part that could belong to a password.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding;

use super::password;
use super::tls::Tls;
use crate::{LedgerError, LedgerErrorKind};

const DEFAULT_PORT: u16 = 5432;
/// With a second's wait for the pool, this stays under the five after which some MCP clients give up.
const DEFAULT_TIMEOUT_SECONDS: u16 = 3;
/// Ten hosts fit in a server's default `max_connections`.
const DEFAULT_POOL_SIZE: u16 = 8;
const FILES: [&str; 4] = ["passfile", "sslcert", "sslkey", "sslrootcert"];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_QUERY: &AsciiSet = &ESCAPED.remove(b'/');

/// Each parameter, and the variable that stands in for it.
const PARAMETERS: [(&str, Option<&str>); 17] = [
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("host", Some("PGHOST")),
    ("options", None),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("pool_size", None),
    ("port", Some("PGPORT")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("target_session_attrs", None),
    ("user", Some("PGUSER")),
];

/// libpq's other variables that choose a server or demand something of it, and the values that demand nothing.
const UNSUPPORTED: [(&str, &[&str]); 10] = [
    ("PGGSSENCMODE", &["disable", "prefer"]),
    ("PGHOSTADDR", &[]),
    ("PGREQUIREAUTH", &[]),
    ("PGREQUIREPEER", &[]),
    ("PGREQUIRESSL", &["0"]),
    ("PGSERVICE", &[]),
    ("PGSSLCERTMODE", &["allow"]),
    ("PGSSLCRL", &[]),
    ("PGSSLCRLDIR", &[]),
    ("PGSSLMAXPROTOCOLVERSION", &["TLSv1.3"]),
];

/// With the parameters, these mark a connection string of libpq's or of another driver's.
const OTHER_KEYWORDS: [&str; 6] = ["database", "hostaddr", "pwd", "server", "service", "sslpassword"];
const STRAY_PARAMETER: &str =
    "has a parameter out of place; put `?` before the first and `&` between them, and percent-encode any other `=`";

pub(super) type Parameters = BTreeMap<&'static str, String>;

pub(super) struct Address {
    /// A URL that reaches the same ledger from any folder, less the password.
    pub(super) location: String,
    pub(super) hosts: Vec<Host>,
    /// The longest that the server may be silent.
    pub(super) timeout: Duration,
    pub(super) pool_size: usize,
    pub(super) tls: Tls,
    login: Config,
    password_file: Option<PathBuf>,
}

#[derive(Clone)]
pub(super) struct Host {
    /// A name, an address, or the folder of a Unix socket.
    pub(super) name: String,
    pub(super) port: u16,
}

impl Host {
    pub(super) fn is_socket(&self) -> bool {
        self.name.starts_with('/')
    }
}

pub(super) fn is_url(text: &str) -> bool {
    let text = text.trim_start_matches([' ', '"', '\'']);
    let has_login = text.split_once('@').is_some_and(|(login, _)| login.contains(':') && !login.contains(['/', '\\']));
    has_scheme(text) || has_login || has_keyword(text)
}

fn has_keyword(text: &str) -> bool {
    let is_separator = |mark: char| mark.is_whitespace() || ";&?".contains(mark);
    let mut words = text.rsplit('=').skip(1).filter_map(|before| before.trim_end().rsplit(is_separator).next());
    let keywords = || PARAMETERS.iter().map(|(name, _)| name).chain(&OTHER_KEYWORDS);
    words.any(|word| keywords().any(|keyword| word.eq_ignore_ascii_case(keyword)))
}

fn has_scheme(text: &str) -> bool {
    let Some((scheme, rest)) = text.split_once(':') else { return false };
    let is_scheme = scheme.len() > 1 && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+');
    is_scheme && (rest.starts_with("//") || scheme == "jdbc" || scheme.to_ascii_lowercase().starts_with("postgres"))
}

impl Address {
    pub(super) fn parse(url: &str) -> Result<Self, LedgerError> {
        Self::parse_in(url, |variable| std::env::var(variable).ok())
            .map_err(|reason| LedgerError::new(LedgerErrorKind::Refused, format!("the ledger's URL {reason}")))
    }

    fn parse_in(url: &str, environment: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let mut given = split(url)?;
        for (name, variable) in PARAMETERS {
            let value = given.remove(name).filter(|value| !value.is_empty()).or_else(|| environment(variable?));
            given.extend(value.filter(|value| !value.is_empty()).map(|value| (name, value)));
        }
        if given.iter().any(|(name, value)| *name != "password" && names_a_password(value)) {
            return Err(STRAY_PARAMETER.to_owned());
        }
        for (variable, harmless) in UNSUPPORTED {
            if environment(variable).is_some_and(|value| !value.is_empty() && !harmless.contains(&value.as_str())) {
                return Err(format!("cannot be used with `{variable}`, which onceguard does not support; unset it"));
            }
        }
        for (_, file) in given.iter_mut().filter(|(name, file)| FILES.contains(name) && *file != "system") {
            // An MCP client starts the proxy with no shell to expand this.
            let in_home = file.strip_prefix("~/").zip(dirs::home_dir()).map(|(below, home)| home.join(below));
            let path = std::path::absolute(in_home.unwrap_or_else(|| PathBuf::from(&file)));
            *file = path.map_err(|error| format!("names a file that cannot be found: {error}"))?.display().to_string();
        }
        let hosts = hosts(&given)?;
        let seconds = number(&given, "connect_timeout")?.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        Ok(Self {
            location: location(&given, &hosts),
            hosts,
            timeout: Duration::from_secs(seconds.into()),
            pool_size: number(&given, "pool_size")?.unwrap_or(DEFAULT_POOL_SIZE).into(),
            tls: Tls::new(&given)?,
            login: login(&given)?,
            password_file: given.get("passfile").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".pgpass"))),
        })
    }

    /// The password file is read each time, so that a changed password needs no restart.
    pub(super) fn login_at(&self, host: &Host) -> Config {
        let mut login = self.login.clone();
        login.ssl_mode(self.tls.negotiation(host));
        if let (None, Some(file)) = (login.get_password(), &self.password_file) {
            let user = self.login.get_user().unwrap_or_default();
            let name = if host.is_socket() { "localhost" } else { &host.name };
            let wanted = [name, &host.port.to_string(), self.login.get_dbname().unwrap_or(user), user];
            password::look_up(file, wanted).map(|password| login.password(password));
        }
        login
    }
}

fn names_a_password(text: &str) -> bool {
    text.to_ascii_lowercase().contains("password=")
}

fn split(url: &str) -> Result<Parameters, String> {
    let rest = ["postgres://", "postgresql://"].iter().find_map(|scheme| url.strip_prefix(scheme));
    let rest = rest.ok_or(
        "must start with `postgres://` or `postgresql://`, as in `postgres://user@host/database`; \
         `keyword=value` strings are not read, and a SQLite ledger is named by its path",
    )?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let may_hold_at = |name| matches!(name, "user" | "password");
    if database.contains('@')
        || pairs.clone().any(|(name, value)| !may_hold_at(name) && [name, value].concat().contains('@'))
    {
        return Err("has an `@` after its host; percent-encode each `@`, `/` and `?` of a password or value".to_owned());
    }
    // After a mistyped separator, a password would be taken for a part of something that is shown.
    let values = pairs.clone().filter(|(name, _)| *name != "password").map(|(_, value)| value);
    if names_a_password(rest) || values.chain([user, servers, database]).any(|part| part.contains('=')) {
        return Err(STRAY_PARAMETER.to_owned());
    }
    let (names, ports): (Vec<_>, Vec<_>) = servers.split(',').map(split_port).unzip();
    let mut given = Parameters::new();
    let (names, ports) = (names.join(","), ports.join(","));
    for (name, value) in
        [("user", user), ("password", password), ("host", &names), ("port", &ports), ("dbname", database)]
    {
        given.insert(name, decode(value)?);
    }
    let mut follows_password = false;
    for (name, value) in pairs {
        let Some((known, _)) = PARAMETERS.iter().find(|(known, _)| *known == name) else {
            let is_a_name = !value.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            let shown = if is_a_name && !follows_password { format!(" `{name}`") } else { String::new() };
            let known = PARAMETERS.map(|(name, _)| name).join(", ");
            return Err(format!("has an unknown parameter{shown}; the known ones are {known}"));
        };
        follows_password |= name == "password";
        given.insert(known, decode(value)?);
    }
    Ok(given)
}

fn split_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|decoded| !decoded.contains('\0'));
    Ok(decoded.ok_or("has a percent-encoded part that is not text")?.into_owned())
}

fn hosts(given: &Parameters) -> Result<Vec<Host>, String> {
    let names: Vec<_> = given.get("host").map_or("", String::as_str).split(',').collect();
    let ports: Vec<_> = given.get("port").map_or("", String::as_str).split(',').collect();
    if ports.len() != 1 && ports.len() != names.len() {
        return Err("must have one port, or one for each host".to_owned());
    }
    let host = |(name, port): (&str, &str)| {
        let port = if port.is_empty() { Some(DEFAULT_PORT) } else { port.parse().ok().filter(|port| *port > 0) };
        match (name, port) {
            ("", _) => Err("names no host; give a name, or the folder of a socket as `?host=/run/postgresql`"),
            (_, None) => Err("has a port that is not a number from 1 to 65535"),
            (name, Some(port)) => Ok(Host { name: name.to_owned(), port }),
        }
    };
    Ok(names.into_iter().zip(ports.into_iter().cycle()).map(host).collect::<Result<_, _>>()?)
}

fn number(given: &Parameters, name: &str) -> Result<Option<u16>, String> {
    let parse = |text: &String| text.parse().ok().filter(|number| (1..=1000).contains(number));
    given.get(name).map(|text| parse(text).ok_or(format!("needs a number from 1 to 1000 for `{name}`"))).transpose()
}

fn login(given: &Parameters) -> Result<Config, String> {
    let text = |name| given.get(name).map(String::as_str);
    let mut login = Config::new();
    let login_name = || ["USER", "LOGNAME", "USERNAME"].iter().find_map(|variable| std::env::var(variable).ok());
    text("user").map(str::to_owned).or_else(login_name).map(|user| login.user(user));
    text("password").map(|password| login.password(password));
    text("dbname").map(|database| login.dbname(database));
    text("options").map(|options| login.options(options));
    login.application_name(text("application_name").unwrap_or("onceguard"));
    login.channel_binding(match text("channel_binding") {
        Some("disable") => ChannelBinding::Disable,
        Some("prefer") | None => ChannelBinding::Prefer,
        Some("require") => ChannelBinding::Require,
        Some(_) => return Err("needs disable, prefer or require for `channel_binding`".to_owned()),
    });
    match text("target_session_attrs") {
        None | Some("any" | "read-write" | "primary") => Ok(login),
        Some(_) => Err("asks for a standby in `target_session_attrs`, and a ledger needs the primary".to_owned()),
    }
}

fn location(given: &Parameters, hosts: &[Host]) -> String {
    let escaped = |name| given.get(name).map(|text| utf8_percent_encode(text, ESCAPED).to_string());
    let server = |Host { name, port }: &Host| {
        let is_v6 = name.parse::<std::net::Ipv6Addr>().is_ok();
        let name = if is_v6 { format!("[{name}]") } else { utf8_percent_encode(name, ESCAPED).to_string() };
        if *port == DEFAULT_PORT { name } else { format!("{name}:{port}") }
    };
    let query = given.iter().filter(|(name, _)| !["user", "password", "host", "port", "dbname"].contains(name));
    let query: Vec<_> =
        query.map(|(name, text)| format!("{name}={}", utf8_percent_encode(text, ESCAPED_IN_QUERY))).collect();
    format!(
        "postgres://{}{}/{}{}{}",
        escaped("user").map_or(String::new(), |user| user + "@"),
        hosts.iter().map(server).collect::<Vec<_>>().join(","),
        escaped("dbname").unwrap_or_default(),
        if query.is_empty() { "" } else { "?" },
        query.join("&")
    )
}

#[cfg(test)]
mod tests;
