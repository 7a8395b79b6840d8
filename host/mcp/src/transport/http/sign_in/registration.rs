//! The name under which onceguard is known to an authorisation server: one that it was given, or one that it registers.

use anyhow::{Context, Result, bail, ensure};
use hyper::Request;
use hyper::header::{ACCEPT, CONTENT_TYPE};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::browser::Port;
use super::discovery::Authority;
use super::grant::Refused;
use super::store::Record;
use super::{Scopes, web};
use crate::transport::http::remote::is_loopback;
use crate::transport::http::{JSON, Remote};

const NO_SECRET: &str = "none";
const SECRET_IN_HEADER: &str = "client_secret_basic";
const SECRET_IN_BODY: &str = "client_secret_post";

/// A client that was registered beforehand, or whose id is the URL of its metadata document.
pub struct GivenClient {
    pub id: String,
    pub secret: Option<String>,
    /// Without it, any free port will do.
    pub redirect: Option<Url>,
}

impl GivenClient {
    /// Fails with the reason if a browser cannot be sent back here by this URL.
    pub fn parse_redirect(text: &str) -> Result<Url> {
        let url = Remote::parse_url(text)?;
        ensure!(url.scheme() == "http" && is_loopback(&url), "it is not an `http` address of this machine");
        Ok(url)
    }

    fn is_document(&self) -> bool {
        self.secret.is_none() && self.id.starts_with("https://")
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Client {
    pub id: String,
    pub secret: Option<String>,
    pub sends_secret_in_body: bool,
    pub redirect: Option<String>,
    pub is_given: bool,
    /// The authorisation server has said that it does not know this client.
    pub is_forgotten: bool,
}

/// Also opens the port to which that client's browser comes back.
pub(super) async fn client_for(
    authority: &Authority,
    scopes: &Scopes,
    given: Option<GivenClient>,
    stored: Option<&Record>,
) -> Result<(Client, Port)> {
    let given = given.or_else(|| stored.filter(|record| record.client.is_given).map(|it| it.client.as_given()));
    let must_register = |given: &GivenClient| {
        given.is_document() && !authority.takes_metadata_documents && authority.registration_endpoint.is_some()
    };
    if let Some(given) = given.filter(|given| !must_register(given)) {
        let is_anothers = stored.is_some_and(|it| it.client.id == given.id && it.issuer != authority.issuer);
        ensure!(
            given.is_document() || !is_anothers,
            "the server now names another authorisation server than the one that knows this client; \
             if that is right, run `onceguard logout` and then `onceguard login`"
        );
        let client = Client {
            sends_secret_in_body: secret_proof(authority) == SECRET_IN_BODY,
            redirect: given.redirect.as_ref().map(Url::to_string),
            id: given.id,
            secret: given.secret,
            is_given: true,
            is_forgotten: false,
        };
        return Ok((client, Port::open(given.redirect).await?));
    }
    // A registration holds for one issuer and one port, and may hold only for the scopes that it named.
    let fits = |it: &&Record| it.issuer == authority.issuer && !it.client.is_forgotten && scopes.is_subset(&it.scopes);
    if let Some(Record { client, .. }) = stored.filter(fits)
        && let Ok(port) = Port::open(client.as_given().redirect).await
    {
        return Ok((client.clone(), port));
    }
    let port = Port::open(None).await?;
    Ok((register(authority, scopes, &port.redirect).await?, port))
}

impl Client {
    fn as_given(&self) -> GivenClient {
        let redirect = self.redirect.as_deref().and_then(|url| GivenClient::parse_redirect(url).ok());
        GivenClient { id: self.id.clone(), secret: self.secret.clone(), redirect }
    }
}

fn offers(authority: &Authority, proof: &str) -> bool {
    authority.client_proofs.is_empty() || authority.client_proofs.iter().any(|offered| offered == proof)
}

fn secret_proof(authority: &Authority) -> &'static str {
    if offers(authority, SECRET_IN_HEADER) { SECRET_IN_HEADER } else { SECRET_IN_BODY }
}

/// RFC 7591.
async fn register(authority: &Authority, scopes: &Scopes, redirect: &Url) -> Result<Client> {
    let Some(endpoint) = &authority.registration_endpoint else {
        bail!(
            "the authorisation server registers no clients; register one there, and run `onceguard login --client-id`"
        );
    };
    let proof = if offers(authority, NO_SECRET) { NO_SECRET } else { secret_proof(authority) };
    let mut wish = json!({
        "client_name": "onceguard",
        "application_type": "native",
        "redirect_uris": [redirect.as_str()],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": proof,
    });
    if let Some(wish) = wish.as_object_mut().filter(|_| !scopes.is_empty()) {
        wish.insert("scope".to_owned(), Vec::from_iter(scopes.iter().map(String::as_str)).join(" ").into());
    }
    let request = Request::post(endpoint.as_str()).header(CONTENT_TYPE, JSON).header(ACCEPT, JSON);
    let response = web::send(request.body(wish.to_string().into_bytes())?).await?;
    if !response.status().is_success() {
        let cause = Refused::in_body(response.body(), &[]).map(|refused| refused.to_string());
        let cause = cause.unwrap_or_else(|| format!("the authorisation server answered HTTP {}", response.status()));
        bail!("cannot register: {cause}; `onceguard login --client-id` uses a client that is registered already");
    }
    let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let member = |name| answer.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
    let proof = member("token_endpoint_auth_method");
    Ok(Client {
        id: member("client_id").context("cannot register: the answer has no `client_id`")?.to_owned(),
        secret: member("client_secret").filter(|_| proof != Some(NO_SECRET)).map(str::to_owned),
        sends_secret_in_body: proof.unwrap_or(secret_proof(authority)) == SECRET_IN_BODY,
        redirect: Some(redirect.to_string()),
        is_given: false,
        is_forgotten: false,
    })
}
