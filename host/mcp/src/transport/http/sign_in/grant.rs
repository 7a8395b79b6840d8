//! Gets tokens: for a person's consent, with PKCE, or for a refresh token.

use std::collections::HashMap;
use std::{fmt, io};

use anyhow::{Context, Result, anyhow, ensure};
use hyper::header::HeaderValue;
use oauth2::basic::{BasicClient, BasicRequestTokenError, BasicTokenResponse};
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet, EndpointSet, HttpRequest,
    HttpResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope,
    TokenResponse, TokenUrl,
};
use reqwest::Url;
use serde::Deserialize;

use super::discovery::Authority;
use super::registration::Client;
use super::store::{Record, Tokens};
use super::{Scopes, web};
use crate::ops::naming::caller_digits;
use crate::transport::http::{HIDDEN, claims_of};

const EXCERPT_BYTES: usize = 300;

/// A request for a person's consent, and what is needed to check and redeem the answer.
pub(super) struct Consent {
    pub link: Url,
    authority: Authority,
    client: Client,
    scopes: Scopes,
    redirect: RedirectUrl,
    state: CsrfToken,
    verifier: PkceCodeVerifier,
}

impl Consent {
    pub fn new(authority: Authority, client: Client, redirect: &Url, scopes: Scopes) -> Self {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let redirect = RedirectUrl::from_url(redirect.clone());
        let (link, state) = BasicClient::new(ClientId::new(client.id.clone()))
            .set_auth_uri(AuthUrl::from_url(authority.authorization_endpoint.clone()))
            .set_redirect_uri(redirect.clone())
            .authorize_url(CsrfToken::new_random)
            .add_scopes(scopes.iter().cloned().map(Scope::new))
            .set_pkce_challenge(challenge)
            .add_extra_param("resource", &authority.resource)
            .url();
        Self { link, authority, client, scopes, redirect, state, verifier }
    }

    pub fn state(&self) -> String {
        self.state.secret().clone()
    }

    /// `query` is that of the redirect, whose `state` has been checked.
    pub async fn redeem(self, query: &HashMap<String, String>) -> Result<Record> {
        let Self { authority, client, scopes, redirect, verifier, .. } = self;
        // RFC 9207. Nothing else in an answer from another issuer may be used or shown.
        let is_the_issuers = query.get("iss").map_or(!authority.sends_issuer, |named| *named == authority.issuer);
        ensure!(is_the_issuers, "the browser's answer does not name the authorisation server that was asked");
        if let Some(error) = query.get("error") {
            return Err(
                Refused { error: error.clone(), error_description: query.get("error_description").cloned() }.into()
            );
        }
        let code = query.get("code").context("the browser's answer has no code")?;
        let secrets = [Some(code.clone()), Some(verifier.secret().clone()), client.secret.clone()];
        let answer = at_endpoint(&client, authority.token_endpoint.clone())
            .set_redirect_uri(redirect)
            .exchange_code(AuthorizationCode::new(code.clone()))
            .set_pkce_verifier(verifier)
            .add_extra_param("resource", &authority.resource)
            .request_async(&send)
            .await;
        let tokens = tokens_of(answer, &secrets)?;
        let subject = claims_of(&tokens.access).and_then(|claims| Some(claims.get("sub")?.to_string()));
        Ok(Record {
            resource: authority.resource,
            issuer: authority.issuer,
            token_endpoint: authority.token_endpoint.into(),
            subject: subject.map(|subject| caller_digits([subject.as_bytes()])),
            client,
            scopes,
            tokens,
        })
    }
}

/// The refresh token goes to the endpoint that gave it, whatever the server's metadata says by now.
pub(super) async fn refresh(server: &Url, record: &Record) -> Result<Tokens> {
    let old = record.tokens.refresh.clone().context("there is no refresh token")?;
    let answer = at_endpoint(&record.client, web::address(server, "token endpoint", &record.token_endpoint)?)
        .exchange_refresh_token(&RefreshToken::new(old.clone()))
        .add_extra_param("resource", &record.resource)
        .request_async(&send)
        .await;
    let mut tokens = tokens_of(answer, &[Some(old.clone()), record.client.secret.clone()])?;
    tokens.refresh.get_or_insert(old);
    Ok(tokens)
}

fn at_endpoint(
    client: &Client,
    endpoint: Url,
) -> BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet> {
    let named = BasicClient::new(ClientId::new(client.id.clone()))
        .set_token_uri(TokenUrl::from_url(endpoint))
        .set_auth_type(if client.sends_secret_in_body { AuthType::RequestBody } else { AuthType::BasicAuth });
    match &client.secret {
        Some(secret) => named.set_client_secret(ClientSecret::new(secret.clone())),
        None => named,
    }
}

/// A refusal comes with 400, 401 or 403. Any other status is no verdict on the grant, whatever its page says.
async fn send(request: HttpRequest) -> io::Result<HttpResponse> {
    let response = web::send(request).await.map_err(|error| io::Error::other(format!("{error:#}")))?;
    match response.status().as_u16() {
        200 | 400 | 401 | 403 => Ok(response),
        _ => Err(io::Error::other(format!("the token endpoint answered HTTP {}", response.status()))),
    }
}

/// No error holds any of the `secrets` that were sent, or anything of an answer that may have tokens in it.
fn tokens_of(
    answer: Result<BasicTokenResponse, BasicRequestTokenError<io::Error>>,
    secrets: &[Option<String>],
) -> Result<Tokens> {
    let refusal_in = |body: &[u8]| match Refused::in_body(body, secrets) {
        Some(refused) => refused.into(),
        None => anyhow!("the token endpoint's answer is not OAuth's"),
    };
    let answer = answer.map_err(|error| match error {
        RequestTokenError::Request(error) => error.into(),
        RequestTokenError::ServerResponse(refusal) => refusal_in(&serde_json::to_vec(&refusal).unwrap_or_default()),
        // Some servers refuse under the status 200.
        RequestTokenError::Parse(_, body) => refusal_in(&body),
        RequestTokenError::Other(_) => refusal_in(b""),
    })?;
    let access = answer.access_token().secret().clone();
    let is_usable = !access.is_empty() && HeaderValue::try_from(&access).is_ok_and(|it| it.to_str().is_ok());
    ensure!(is_usable, "the access token cannot stand in a header");
    Ok(Tokens::new(access, answer.refresh_token().map(|token| token.secret().clone()), answer.expires_in()))
}

/// An authorisation server's no.
#[derive(Debug, Deserialize)]
pub(super) struct Refused {
    error: String,
    error_description: Option<String>,
}

impl Refused {
    pub fn in_body(body: &[u8], secrets: &[Option<String>]) -> Option<Self> {
        let mut refused: Self = serde_json::from_slice(body).ok()?;
        for text in refused.error_description.iter_mut().chain([&mut refused.error]) {
            secrets.iter().flatten().for_each(|secret| *text = text.replace(secret, HIDDEN));
        }
        Some(refused)
    }

    /// As opposed to one of the client.
    pub fn is_of_the_grant(&self) -> bool {
        self.error == "invalid_grant"
    }
}

impl fmt::Display for Refused {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let said = self.error_description.as_ref().map_or(self.error.clone(), |more| format!("{}: {more}", self.error));
        write!(out, "the authorisation server said {:?}", said.split_at(said.floor_char_boundary(EXCERPT_BYTES)).0)
    }
}

impl std::error::Error for Refused {}
