//! The server's tools: as a client lists them, or as the proxy does before a call.

use std::time::Duration;

use tokio::time::Instant;

use super::Session;
use crate::wire::catalog::{self, Page};
use crate::wire::json::{self, Object};
use crate::wire::message;
use crate::wire::mirror;
use crate::wire::tool_call::ToolCall;
use crate::wire::upstream::{Failure, Hearer};
use crate::{lock, log};

/// How long a call waits for a page of tools that the proxy asked for, before it goes on as an unknown tool's.
pub(super) const LIST_PATIENCE: Duration = Duration::from_secs(10);
/// Over HTTP, no stream may be open on which to hear that the list has changed.
const LIST_LIFETIME: Duration = Duration::from_secs(60);

impl Session {
    /// Fails with the response to a call that the guard need not see.
    pub(super) async fn prepare(&self, call: &ToolCall) -> Result<(), String> {
        self.learn_tools(call).await?;
        let unchecked = self.caller().and_then(|caller| caller.unchecked_headers.as_ref());
        let Some((headers, definition)) = unchecked.and_then(|it| Some((it, self.definition(&call.tool)?))) else {
            return Ok(());
        };
        mirror::check_parameters(headers, &definition, &call.args).map_err(|reason| {
            let reason = format!("onceguard did not send this request: {reason}");
            message::error_response(Some(&call.id), mirror::HEADER_MISMATCH, &reason)
        })
    }

    /// Lists the tools if the client has not. Before a handshake the protocol allows no such request.
    async fn learn_tools(&self, call: &ToolCall) -> Result<(), String> {
        {
            let memory = lock(&self.memory);
            let is_stale = self.uses_http() && memory.listed_at.is_none_or(|at| at.elapsed() > LIST_LIFETIME);
            let may_ask = (call.modern || memory.handshake.is_some()) && !self.proxy.options.shadow;
            if memory.catalog.is_settled() && !is_stale || !may_ask {
                return Ok(());
            }
        }
        let asked_at = Instant::now();
        let listed = catalog::list_tools(&self.server, call.borrowed_meta().as_deref(), LIST_PATIENCE).await;
        if let Some(failure) = listed.as_ref().err().and_then(anyhow::Error::downcast_ref) {
            self.check_admitted(call, failure).await?;
        }
        let memory = &mut lock(&self.memory);
        match listed {
            Ok(tools) => memory.catalog.learn(&tools, true, true),
            Err(error) => {
                log(format_args!("going on without the tools' definitions: {error:#}"));
                // The trouble may pass, or be this request's alone. Only silence is too dear to meet again.
                if self.uses_http() && (error.is::<Failure>() || asked_at.elapsed() < LIST_PATIENCE) {
                    return Ok(());
                }
                memory.catalog.give_up();
            }
        }
        memory.listed_at = Some(Instant::now());
        Ok(())
    }

    /// A stranger must not fill the ledger, and a token that is no longer good must not read from it.
    async fn check_admitted(&self, call: &ToolCall, listing: &Failure) -> Result<(), String> {
        let is_shut_out = match listing.status() {
            Some(401) => true,
            Some(403) => self.is_forbidden_everything(call).await,
            Some(404) => !call.modern,
            _ => false,
        };
        if is_shut_out { Err(listing.response(&call.id)) } else { Ok(()) }
    }

    /// A server may forbid only listing, so this asks what it must answer to any client.
    async fn is_forbidden_everything(&self, call: &ToolCall) -> bool {
        let (method, mut params) = (if call.modern { "server/discover" } else { "ping" }, Object::default());
        params.extend("_meta", call.borrowed_meta());
        let asked = self.server.ask(method, &params.to_string(), LIST_PATIENCE).await;
        asked.is_err_and(|error| matches!(error.downcast_ref().and_then(Failure::status), Some(401 | 403)))
    }

    /// Learns a page of tools. Gives the page to show instead, if it has to change: the last gains the guard's tools.
    pub(super) fn see_tools(&self, result: &Object, first_page: bool, is_modern: bool) -> Option<String> {
        let Page { mut tools, next_cursor } = Page::of(result)?;
        {
            let memory = &mut lock(&self.memory);
            memory.catalog.learn(&tools, first_page, next_cursor.is_none());
            memory.listed_at = Some(Instant::now());
        }
        let (guard, generation) = self.proxy.guard();
        let is_gate = self.proxy.options.is_gate();
        if !is_gate {
            // Now, so that the first call need not wait for it.
            self.survey(&guard, generation).inspect(|surveyed| drop(surveyed.begin()));
        }
        if self.proxy.options.shadow {
            return None;
        }
        let listed = tools.len();
        // A client on stdio leaves this duty of an HTTP client to the proxy.
        if is_modern && self.carriage.has_http_server && self.caller().is_none() {
            tools.retain(|tool| can_be_mirrored(tool));
        }
        let added = if next_cursor.is_none() { guard.settings().tools.as_slice() } else { &[] };
        let published = is_gate.then(|| self.publish(&guard, generation, &tools));
        if let Some(published) = &published {
            tools = published.iter().map(String::as_str).collect();
        } else if added.is_empty() && tools.len() == listed {
            return None;
        }
        let tools = json::array(tools.into_iter().chain(added.iter().map(String::as_str)));
        Some(result.clone().with("tools", tools).to_string())
    }
}

fn can_be_mirrored(definition: &str) -> bool {
    let Err(reason) = mirror::parameters(definition) else { return true };
    let name = Object::of(Some(definition)).string("name").unwrap_or_default();
    log(format_args!("left out the tool `{name}`: its `x-mcp-header` {reason}"));
    false
}
