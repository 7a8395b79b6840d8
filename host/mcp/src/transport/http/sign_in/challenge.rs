//! What a server asks for when it turns a request away.

use hyper::header::WWW_AUTHENTICATE;
use hyper::{HeaderMap, StatusCode};

use super::Scopes;

#[derive(Default)]
pub(super) struct Challenge {
    /// The token is good, but not for this request.
    pub wants_more_scopes: bool,
    pub scopes: Scopes,
    /// Where the server's metadata is.
    pub metadata: Option<String>,
}

impl Challenge {
    /// Nothing if no token would change the answer.
    pub fn of(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let bearer = values
            .flat_map(|value| http_auth::ChallengeParser::new(value).map_while(Result::ok))
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let parameter = |wanted: &str| {
            let (_, value) = bearer.as_ref()?.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
            Some(value.to_unescaped())
        };
        let wants_more_scopes =
            status == StatusCode::FORBIDDEN && parameter("error").as_deref() == Some("insufficient_scope");
        (wants_more_scopes || status == StatusCode::UNAUTHORIZED).then(|| Self {
            wants_more_scopes,
            scopes: parameter("scope").unwrap_or_default().split_whitespace().map(str::to_owned).collect(),
            metadata: parameter("resource_metadata"),
        })
    }

    /// Whether a new token that was asked for with these scopes is worth a try.
    pub fn is_met_by(&self, scopes: &Scopes) -> bool {
        !self.wants_more_scopes || self.scopes.is_subset(scopes)
    }
}
