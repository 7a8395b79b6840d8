//! What a host saw of an attempt from inside the tool. It reports that with the `witness` command.

use serde::{Deserialize, Serialize};

use crate::base::spelling::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WireFacts {
    /// The generation of a header key that only the tool can send. It becomes `Attempt::key` when the host says that
    /// the tool has taken it, so a host that dies first, or a release that drops this member, licenses no resend.
    #[serde(skip_serializing_if = "is_default")]
    pub offered_key: Option<u32>,
    /// The host's name for the request on which it put the key by itself. A resend must put it on the same one.
    #[serde(skip_serializing_if = "is_default")]
    pub key_request: Option<String>,
    /// Each way in which the tool's writing requests ended, with that of the last request at the end.
    #[serde(skip_serializing_if = "is_default")]
    pub ends: Vec<RequestEnd>,
    /// How the request ended on which the host put the key by itself. It is `unmade` if the tool did not make it.
    #[serde(skip_serializing_if = "is_default")]
    pub key_end: Option<RequestEnd>,
}

/// The first and last of each run of statuses that leave open whether a request was carried out.
pub const DOUBTFUL_STATUSES: [[u16; 2]; 2] = [[408, 408], [500, 999]];

pub fn leaves_doubt(status: u16) -> bool {
    DOUBTFUL_STATUSES.iter().any(|[first, last]| (first..=last).contains(&&status))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "an end is an HTTP status or a word")]
pub enum RequestEnd {
    Status(u16),
    /// `unconnected` if it never left. Any other word is a silence.
    Word(String),
}

impl RequestEnd {
    pub fn never_left(&self) -> bool {
        matches!(self, RequestEnd::Word(word) if word == "unconnected")
    }

    pub fn is_unmade(&self) -> bool {
        matches!(self, RequestEnd::Word(word) if word == "unmade")
    }

    /// A 307 or a 308 only asks for the same request at another address.
    pub fn is_success(&self) -> bool {
        matches!(self, RequestEnd::Status(..307 | 309..400))
    }

    pub fn is_doubtful(&self) -> bool {
        match self {
            RequestEnd::Status(status) => leaves_doubt(*status),
            RequestEnd::Word(_) => !self.never_left(),
        }
    }
}

impl WireFacts {
    /// The tool tried to make requests, and no connection was made for any.
    pub fn nothing_left(&self) -> bool {
        !self.ends.is_empty() && self.ends.iter().all(RequestEnd::never_left)
    }
}
