//! How the MCP server before a service words what went wrong. The truth behind an error is the same in every style.

use serde_json::{Value, json};

use crate::catalog;
use crate::names::named;
use crate::services::Answer;

named! {
    /// The libraries that a service's MCP server is made of, which decide what its errors look like.
    Errors, "style of errors" {
        /// A status and a message, as JSON.
        Plain = "plain",
        /// FastMCP around async httpx, whose timeouts have no message.
        Httpx = "httpx",
        /// FastMCP around requests.
        Requests = "requests",
        /// FastMCP that shows the tool's own refusals and masks every other error.
        Masked = "masked",
        /// The pages of a reverse proxy, handed on as they came.
        Gateway = "gateway",
        /// Node's fetch, which does not say why it failed.
        Fetch = "fetch",
        Grpc = "grpc",
        /// `{"ok": false}` with no error flag.
        Payload = "payload",
        /// A caught exception as text, with no error flag.
        Caught = "caught",
    }
}

/// What HTTP, gRPC and a JSON API call each status that the services give.
pub const STATUSES: [(u16, &str, &str, &str); 8] = [
    (400, "Bad Request", "InvalidArgument", "invalid_arguments"),
    (401, "Unauthorized", "Unauthenticated", "token_expired"),
    (404, "Not Found", "NotFound", "not_found"),
    (409, "Conflict", "AlreadyExists", "already_done"),
    (422, "Unprocessable Entity", "FailedPrecondition", "idempotency_mismatch"),
    (429, "Too Many Requests", "ResourceExhausted", "ratelimited"),
    (500, "Internal Server Error", "Internal", "internal_error"),
    (503, "Service Unavailable", "Unavailable", "service_unavailable"),
];

impl Errors {
    /// An answer as the result of an MCP tool.
    pub(crate) fn result(self, tool: &str, answer: &Answer) -> Value {
        if let Answer::OfGate(result) = answer {
            return result.clone();
        }
        let is_flagged = !matches!(answer, Answer::Ok(_)) && !matches!(self, Self::Payload | Self::Caught);
        json!({"content": [{"type": "text", "text": self.text(tool, answer)}], "isError": is_flagged})
    }

    pub(crate) fn text(self, tool: &str, answer: &Answer) -> String {
        match answer {
            Answer::Ok(body) => body.to_string(),
            Answer::TimedOut => self.timeout(tool),
            Answer::OfGate(result) => {
                result.pointer("/content/0/text").and_then(Value::as_str).unwrap_or_default().to_owned()
            }
            Answer::Error { status, message, retry_after_s } => self.error(tool, *status, message, *retry_after_s),
        }
    }

    fn timeout(self, tool: &str) -> String {
        match self {
            Self::Plain => "the request timed out after 30 seconds".to_owned(),
            Self::Httpx => format!("Error executing tool {tool}: "),
            Self::Requests => format!(
                "Error executing tool {tool}: HTTPSConnectionPool(host='{}', port=443): Read timed out. (read timeout=30)",
                host(tool)
            ),
            Self::Masked => masked(tool),
            Self::Gateway => page("504 Gateway Time-out"),
            Self::Fetch => "fetch failed".to_owned(),
            Self::Grpc => "rpc error: code = DeadlineExceeded desc = context deadline exceeded".to_owned(),
            Self::Payload => json!({"ok": false, "error": "request_timeout"}).to_string(),
            Self::Caught => "Error: timeout of 30000ms exceeded".to_owned(),
        }
    }

    fn error(self, tool: &str, status: u16, message: &str, retry_after_s: Option<u64>) -> String {
        let (_, reason, grpc, code) = STATUSES.into_iter().find(|known| known.0 == status).unwrap_or_default();
        let url = format!("https://{}/v1/{tool}", host(tool));
        let body = |mut body: Value, wait: &str| {
            if let Some(seconds) = retry_after_s {
                body = catalog::with(&body, wait, seconds);
            }
            body.to_string()
        };
        let side = if status < 500 { "Client" } else { "Server" };
        match self {
            Self::Plain => body(json!({"status": status, "error": message}), "retry_after_s"),
            Self::Httpx => format!(
                "Error executing tool {tool}: {side} error '{status} {reason}' for url '{url}'\n\
                 For more information check: https://developer.mozilla.org/en-US/docs/Web/HTTP/Status/{status}"
            ),
            Self::Requests => format!("Error executing tool {tool}: {status} {side} Error: {reason} for url: {url}"),
            Self::Masked if status >= 500 => masked(tool),
            Self::Masked => format!("{reason}: {message}"),
            Self::Gateway => page(&format!("{status} {reason}")),
            Self::Fetch => {
                format!("API error: {status} {reason}\n{}", body(json!({"message": message}), "retry_after"))
            }
            Self::Grpc => format!("rpc error: code = {grpc} desc = {message}"),
            Self::Payload => body(json!({"ok": false, "error": code, "detail": message}), "retry_after"),
            Self::Caught => format!("Error: Request failed with status code {status}"),
        }
    }
}

fn host(tool: &str) -> String {
    let write = catalog::write(tool).or_else(|| catalog::shown_by(tool).map(|(write, _)| write));
    format!("{}.example.com", write.map_or("api", |write| write.service))
}

fn masked(tool: &str) -> String {
    format!("Error calling tool '{tool}'")
}

fn page(title: &str) -> String {
    format!(
        "<html>\r\n<head><title>{title}</title></head>\r\n<body>\r\n<center><h1>{title}</h1></center>\r\n\
         <hr><center>nginx</center>\r\n</body>\r\n</html>\r\n"
    )
}
