//! Finds a server's authorisation server: by RFC 9728, and then by RFC 8414 or OpenID Connect Discovery.

use anyhow::{Context, Result, bail, ensure};
use hyper::header::ACCEPT;
use hyper::{Request, StatusCode};
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::challenge::Challenge;
use super::store::Record;
use super::{Scopes, web};
use crate::transport::http::{ISSUER_DOCUMENT, JSON, RESOURCE_DOCUMENT};

const OPENID_DOCUMENT: &str = "/.well-known/openid-configuration";
/// Some authorisation servers give no refresh token without it.
const OFFLINE_ACCESS: &str = "offline_access";

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Scopes>,
}

#[derive(Deserialize)]
struct IssuerMetadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    registration_endpoint: Option<String>,
    scopes_supported: Option<Scopes>,
    code_challenge_methods_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    client_id_metadata_document_supported: Option<bool>,
    authorization_response_iss_parameter_supported: Option<bool>,
}

/// Who gives out tokens for a server. Its addresses have been checked.
pub(super) struct Authority {
    /// The server, as its tokens name it.
    pub resource: String,
    pub issuer: String,
    pub authorization_endpoint: Url,
    pub token_endpoint: Url,
    pub registration_endpoint: Option<Url>,
    /// The ways in which a client can prove itself at the token endpoint. Empty if it does not say.
    pub client_proofs: Vec<String>,
    pub takes_metadata_documents: bool,
    /// It names itself in each redirect.
    pub sends_issuer: bool,
    usual_scopes: Scopes,
    offers_offline_access: bool,
}

impl Authority {
    pub async fn discover(server: &Url, challenge: &Challenge, stored: Option<&Record>) -> Result<Self> {
        web::check_server(server)?;
        let resource = resource_metadata(server, challenge).await?;
        let is_described = resource.is_some();
        // In 2025-03-26 a server has no such document, and is its own authorisation server.
        let resource = resource.unwrap_or_else(|| ResourceMetadata {
            resource: format!("{}{}", web::place(server), server.path().trim_end_matches('/')),
            authorization_servers: vec![web::place(server)],
            scopes_supported: None,
        });
        // Otherwise a server could have a person fetch it a token for another.
        ensure!(covers(&resource.resource, server), "the server's metadata is that of another resource");
        let named = &resource.authorization_servers;
        let issuer = named.iter().find(|issuer| stored.is_some_and(|record| is_same(&record.issuer, issuer)));
        let issuer = issuer.or(named.first()).context("the server's metadata names no authorisation server")?;
        let url = web::address(server, "authorisation server", issuer)?;
        let place = web::place(&url);
        let metadata: IssuerMetadata = match first_of(issuer_documents(&url)).await? {
            Some(metadata) => metadata,
            None if is_described => bail!("the authorisation server at {place} has no metadata"),
            None => bail!("the server does not say how to sign in; `--header-env` or `--header-file` gives it a key"),
        };
        ensure!(is_same(&metadata.issuer, issuer), "the metadata at {place} is that of another issuer");
        let has_pkce = metadata.code_challenge_methods_supported.iter().flatten().any(|method| method == "S256");
        ensure!(has_pkce, "the authorisation server at {place} does not offer PKCE with S256, which MCP requires");
        let registration = metadata.registration_endpoint.map(|it| web::address(server, "registration endpoint", &it));
        Ok(Self {
            resource: resource.resource,
            issuer: metadata.issuer,
            authorization_endpoint: web::address(server, "sign-in page", &metadata.authorization_endpoint)?,
            token_endpoint: web::address(server, "token endpoint", &metadata.token_endpoint)?,
            registration_endpoint: registration.transpose()?,
            client_proofs: metadata.token_endpoint_auth_methods_supported.unwrap_or_default(),
            takes_metadata_documents: metadata.client_id_metadata_document_supported == Some(true),
            sends_issuer: metadata.authorization_response_iss_parameter_supported == Some(true),
            usual_scopes: resource.scopes_supported.unwrap_or_default(),
            offers_offline_access: metadata.scopes_supported.is_some_and(|scopes| scopes.contains(OFFLINE_ACCESS)),
        })
    }

    /// A challenge names only what one request lacks, so what was asked for before is kept.
    pub fn scopes_for(&self, challenge: &Challenge, stored: Option<&Record>) -> Scopes {
        let mut scopes = if challenge.scopes.is_empty() { &self.usual_scopes } else { &challenge.scopes }.clone();
        scopes
            .extend(stored.filter(|record| record.issuer == self.issuer).into_iter().flat_map(|it| it.scopes.clone()));
        // On its own it would take the place of the scopes that are given by default.
        if self.offers_offline_access && !scopes.is_empty() {
            scopes.insert(OFFLINE_ACCESS.to_owned());
        }
        scopes
    }
}

/// Whether a token for `resource` is meant for `server`: it has the same origin, and the same path or one above it.
pub(super) fn covers(resource: &str, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|it| it.origin() == server.origin() && folder(server).starts_with(&folder(&it)))
}

/// A last slash makes no difference to where an issuer's metadata is, so it cannot stand for another issuer.
fn is_same(issuer: &str, other: &str) -> bool {
    issuer.trim_end_matches('/') == other.trim_end_matches('/')
}

async fn resource_metadata(server: &Url, challenge: &Challenge) -> Result<Option<ResourceMetadata>> {
    let Some(named) = &challenge.metadata else {
        let path = server.path().trim_end_matches('/');
        return first_of(at(server, [format!("{RESOURCE_DOCUMENT}{path}"), RESOURCE_DOCUMENT.to_owned()])).await;
    };
    let metadata = first_of(vec![web::address(server, "server's metadata", named)?]).await?;
    metadata.context("the server's metadata is not where it says").map(Some)
}

fn issuer_documents(issuer: &Url) -> Vec<Url> {
    let path = issuer.path().trim_end_matches('/');
    let paths =
        [format!("{ISSUER_DOCUMENT}{path}"), format!("{OPENID_DOCUMENT}{path}"), format!("{path}{OPENID_DOCUMENT}")];
    at(issuer, paths)
}

fn at(origin: &Url, paths: impl IntoIterator<Item = String>) -> Vec<Url> {
    let with_path = |path: String| {
        let mut url = origin.clone();
        url.set_path(&path);
        url.set_query(None);
        url
    };
    let mut urls: Vec<_> = paths.into_iter().map(with_path).collect();
    urls.dedup();
    urls
}

/// Many sites answer any path with a page, so what is not JSON counts as absent.
async fn first_of<T: DeserializeOwned>(urls: Vec<Url>) -> Result<Option<T>> {
    let mut trouble = None;
    for url in urls {
        let response = web::send(Request::get(url.as_str()).header(ACCEPT, JSON).body(Vec::new())?).await?;
        let (status, place) = (response.status(), web::place(&url));
        match serde_json::from_slice(response.body()) {
            Ok(document) if status == StatusCode::OK => return Ok(Some(document)),
            Err(error) if status == StatusCode::OK && error.is_data() => {
                trouble = Some(format!("the metadata at {place} cannot be used: {error}"));
            }
            _ if status.is_server_error() => trouble = Some(format!("{place} answered HTTP {status} for its metadata")),
            _ => {}
        }
    }
    trouble.map_or(Ok(None), |trouble| bail!(trouble))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_only_its_own_origin_and_paths() {
        let server = "https://shop.example/a/mcp?region=eu".parse().unwrap();
        for resource in ["https://shop.example", "https://SHOP.example:443/a/", "https://shop.example/a/mcp/"] {
            assert!(covers(resource, &server), "{resource}");
        }
        for other in
            ["https://shop.example/a/m", "https://shop.example/b", "http://shop.example", "https://example", ""]
        {
            assert!(!covers(other, &server), "{other}");
        }
    }
}
