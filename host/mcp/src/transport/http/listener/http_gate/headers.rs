//! The headers that belong to one hop, and those that tell a service of the hop before.

use std::net::IpAddr;

use hyper::header::{CONNECTION, EXPECT, HOST, HeaderName, HeaderValue, TRANSFER_ENCODING, UPGRADE};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method};

use crate::transport::http::text_of;

const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
const FORWARDED_FOR: &str = "x-forwarded-for";

pub(super) fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let named = headers.get_all(CONNECTION).iter().flat_map(|names| names.as_bytes().split(|byte| *byte == b','));
    let named: Vec<_> = named.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect();
    for name in named.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

pub(super) fn offer_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Makes a caller's headers those that the service gets.
pub(super) fn forward(head: &mut Parts, caller: IpAddr) {
    let headers = &mut head.headers;
    // Any other protocol, such as HTTP/2, would carry requests past the gate.
    let wants_websocket = text_of(headers, UPGRADE).is_some_and(|it| it.eq_ignore_ascii_case("websocket"));
    // Hyper takes a GET of unknown length to have no body unless it is told.
    let coding = headers.get(TRANSFER_ENCODING).cloned();
    drop_hop_by_hop(headers);
    headers.extend(coding.map(|coding| (TRANSFER_ENCODING, coding)));
    // Hyper answers it as the body is read.
    headers.remove(EXPECT);
    if wants_websocket && head.method == Method::GET {
        offer_websocket(headers);
    }
    let caller = caller.to_canonical().to_string();
    let hops: Vec<_> =
        headers.get_all(FORWARDED_FOR).iter().map(HeaderValue::as_bytes).chain([caller.as_bytes()]).collect();
    if let Ok(hops) = HeaderValue::from_bytes(&hops.join(&b", "[..])) {
        headers.insert(FORWARDED_FOR, hops);
    }
    headers.entry("x-forwarded-proto").or_insert(HeaderValue::from_static("http"));
    if let Some(host) = headers.get(HOST).cloned() {
        headers.entry("x-forwarded-host").or_insert(host);
    }
}
