//! Keeps other sites' pages out. One can reach a listener on its visitor's machine, by its address or by a name of its
//! own that it has pointed there (DNS rebinding).

use std::net::IpAddr;

use hyper::header::{HOST, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};
use reqwest::Url;

use super::reply::Refusal;

pub fn admit(own_url: &Url, headers: &HeaderMap) -> Result<(), Refusal> {
    let forbid = |what| {
        let message =
            format!("The console does not answer {what}. Its `--public-url` names the address that people use.");
        Err(Refusal::new(StatusCode::FORBIDDEN, "forbidden", message))
    };
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).filter(|host| !host.contains('@'));
    let authority = host.and_then(|host| Authority::try_from(host).ok());
    let name = authority.as_ref().map_or("", Authority::host);
    let is_name = |known: &str| known.eq_ignore_ascii_case(name);
    // Nobody can point an address elsewhere.
    let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    if !(is_address || is_name("localhost") || own_url.host_str().is_some_and(is_name)) {
        return forbid("under this host name");
    }
    // Where people come by TLS, a page at the same name without it is not ours.
    let direct = host.filter(|_| is_address || is_name("localhost")).map(|host| format!("http://{host}"));
    let mut ours = direct.into_iter().chain([own_url.origin().ascii_serialization()]);
    match headers.get(ORIGIN) {
        Some(origin) if !ours.any(|it| it.as_bytes().eq_ignore_ascii_case(origin.as_bytes())) => {
            forbid("pages of this origin")
        }
        _ => Ok(()),
    }
}
