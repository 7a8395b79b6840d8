//! Reads what a server answers over HTTP: one JSON body, a stream of events, or a status.

use std::time::Duration;

use bytes::Bytes;
use hyper::header::{ACCEPT, HeaderValue, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Method, StatusCode};
use reqwest::Response;
use tokio::time::{Instant, sleep, timeout};

use super::events::Parser;
use super::remote::{add_keys, broken};
use super::{EVENT_STREAM, LAST_EVENT_ID, Remote, has_type};
use crate::wire::json::{self, Object, quote};
use crate::wire::message::{Id, Message};
use crate::wire::mirror;
use crate::wire::skim::Skim;
use crate::wire::upstream::{Failure, Hearer};

pub(super) const MAX_ANSWER_BYTES: usize = 256 << 20;
pub(super) const MAX_PAGE_BYTES: usize = 64 << 10;
const EXCERPT_BYTES: usize = 300;
/// How often a request that is out asks whether anybody still listens for it.
pub(super) const INTEREST_INTERVAL: Duration = Duration::from_secs(1);
/// For a status that no tool's work holds up.
pub(super) const STATUS_PATIENCE: Duration = Duration::from_secs(30);
const DEFAULT_RETRY: Duration = Duration::from_secs(1);
const SHORTEST_RETRY: Duration = Duration::from_millis(50);
const MAX_FAILED_RESUMPTIONS: u32 = 3;
/// One after a refresh, and one after a person has signed in.
const MAX_REPEATS: u32 = 2;
const SIGNING_IN: &str =
    "onceguard is signing in anew; if this recurs, a person has to finish that in the browser or run `onceguard login`";

/// How an answer began.
#[derive(Clone)]
pub(super) struct Head {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The body, if the status is no success.
    pub page: Bytes,
    /// What came of signing in, if the status asked for that.
    pub sign_in: Option<String>,
}

impl Head {
    /// Stands for an answer that never came.
    pub fn unanswered() -> Self {
        Self { status: StatusCode::BAD_GATEWAY, headers: HeaderMap::new(), page: Bytes::new(), sign_in: None }
    }

    /// With no page.
    pub fn of(remote: &Remote, response: &Response) -> Self {
        let mut headers = response.headers().clone();
        for (_, challenge) in headers.iter_mut().filter(|(name, _)| **name == WWW_AUTHENTICATE) {
            if let Ok(hidden) = remote.hide_path(&String::from_utf8_lossy(challenge.as_bytes())).try_into() {
                *challenge = hidden;
            }
        }
        Self { status: response.status(), headers, page: Bytes::new(), sign_in: None }
    }

    pub async fn read(remote: &Remote, response: &mut Response, sent: &HeaderMap) -> Self {
        let mut head = Self::of(remote, response);
        if !head.status.is_success() {
            let page = timeout(STATUS_PATIENCE, body_of(response, MAX_PAGE_BYTES)).await;
            let page = page.ok().and_then(Result::ok).unwrap_or_default();
            head.page = remote.hide_secrets(String::from_utf8_lossy(&page).into_owned(), sent).into();
        }
        head
    }

    pub fn streams(&self) -> bool {
        self.status.is_success() && has_type(&self.headers, &EVENT_STREAM)
    }

    pub fn describe(&self) -> String {
        let hint = if self.status.is_redirection() { ", and onceguard follows no redirect" } else { "" };
        let sign_in = self.sign_in.as_ref().map(|news| format!(" ({news})")).unwrap_or_default();
        format!("the server answered HTTP {}{hint}{sign_in}", self.status)
    }

    /// A JSON-RPC error with the request's id is the server's own word. Any other page may be a gateway's.
    fn into_failure(self, id: &Id) -> Failure {
        let (status, page) = (self.status.as_u16(), String::from_utf8_lossy(&self.page));
        let response = Message::parse(page.to_string()).ok();
        let error = response.as_ref().and_then(Message::error).and_then(Object::parse);
        let is_own = self.status.is_client_error() && response.as_ref().is_some_and(|it| it.id.as_ref() == Some(id));
        if let Some(error) = error.as_ref().filter(|_| is_own) {
            return Failure::Status { status, kind: "jsonrpc", error: error.to_string() };
        }
        let error = error.unwrap_or_default();
        let said = error.string("message").unwrap_or_else(|| page.split_whitespace().collect::<Vec<_>>().join(" "));
        let said = said.split_at(said.floor_char_boundary(EXCERPT_BYTES)).0;
        let message = format!("{}{}{said}", self.describe(), if said.is_empty() { "" } else { ": " });
        Failure::Status { status, kind: "mcp-http", error: error.with("message", quote(&message)).to_string() }
    }
}

/// One message for a server.
pub(super) struct Post {
    pub headers: HeaderMap,
    /// The `headers` of the guard's envelope.
    pub keys: Option<String>,
    pub body: Bytes,
    pub send_by: Option<Instant>,
    /// Set for a request.
    pub id: Option<Id>,
    /// Whether the revision lets a broken stream be taken up again.
    pub resumes: bool,
}

impl Post {
    /// Sends it, and tells `hearer` all that comes back, or why no response will. Fails with the reason if a message
    /// that is no request was not taken.
    pub async fn run(self, remote: &Remote, hearer: &impl Hearer, on_head: impl FnOnce(&Head)) -> Result<(), String> {
        let id = self.id.clone();
        let lost_interest = async {
            let Some(id) = &id else { return sleep(STATUS_PATIENCE).await };
            loop {
                sleep(INTEREST_INTERVAL).await;
                if !hearer.listens_for(id) {
                    return;
                }
            }
        };
        let handing_over = tokio::sync::Mutex::new(());
        let reader = Reader { remote, hearer, id: id.as_ref(), handing_over: &handing_over };
        let heard = tokio::select! {
            heard = reader.post(self, on_head) => heard,
            _ = async { lost_interest.await; handing_over.lock().await } => {
                return if id.is_some() { Ok(()) } else { Err("the server did not answer".to_owned()) };
            }
        };
        match (heard, &id) {
            (Err(failure), Some(id)) => hearer.fail(id, failure).await,
            (Err(failure), None) => return Err(failure.to_string()),
            (Ok(()), _) => {}
        }
        Ok(())
    }

    /// A message that is turned away for its token goes again under a new one, unless it may be a tool's call. Only the
    /// guard can tell whether that is safe, so it hears of the refusal at once, while the sign-in is mended.
    async fn send(&self, remote: &Remote) -> Result<(Head, Response), Failure> {
        let mut repeats = 0;
        loop {
            let mut sent = remote.complete(self.headers.clone()).await;
            add_keys(&mut sent, self.keys.as_deref())?;
            let mut response = remote.post(sent.clone(), self.body.clone(), self.send_by).await?;
            let mut head = Head::read(remote, &mut response, &sent).await;
            let Some(mending) = remote.sign_in.as_ref().and_then(|sign_in| sign_in.see(&head, &sent)) else {
                return Ok((head, response));
            };
            let mended = if repeats < MAX_REPEATS && !self.may_be_a_call() { mending.await.ok() } else { None };
            head.sign_in = Some(match mended {
                Some(Ok(())) => {
                    repeats += 1;
                    continue;
                }
                Some(Err(error)) => format!("cannot sign in: {error:#}"),
                None => SIGNING_IN.to_owned(),
            });
            return Ok((head, response));
        }
    }

    fn may_be_a_call(&self) -> bool {
        let message = Message::parse(String::from_utf8_lossy(&self.body).into_owned());
        !message.is_ok_and(|message| message.ambiguous.is_none() && !message.is("tools/call"))
    }
}

/// Reads the stream on which a server speaks unasked, until it ends. `parser` says where to go on from.
pub(super) async fn listen(
    remote: &Remote,
    headers: HeaderMap,
    hearer: &impl Hearer,
    parser: &mut Parser,
    on_head: impl FnOnce(&Head),
) {
    let reader = Reader { remote, hearer, id: None, handing_over: &tokio::sync::Mutex::new(()) };
    let (head, response) = reader.get(headers, parser).await;
    on_head(&head);
    if let Some(response) = response {
        let _ = reader.read_events(response, parser).await;
    }
}

pub(super) fn pause_before_resuming(parser: &Parser) -> Duration {
    parser.retry.unwrap_or(DEFAULT_RETRY).max(SHORTEST_RETRY)
}

pub(super) async fn body_of(response: &mut Response, limit: usize) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(broken)? {
        body.extend_from_slice(&piece);
        if body.len() > limit {
            return Err(too_large(limit));
        }
    }
    Ok(body)
}

fn too_large(limit: usize) -> Failure {
    Failure::Broken(format!("the server's answer is larger than the limit of {limit} bytes"))
}

struct Reader<'a, H> {
    remote: &'a Remote,
    hearer: &'a H,
    /// The request whose response ends the reading.
    id: Option<&'a Id>,
    /// Held while the hearer has a message, which must not be cut short.
    handing_over: &'a tokio::sync::Mutex<()>,
}

impl<H: Hearer> Reader<'_, H> {
    async fn post(&self, post: Post, on_head: impl FnOnce(&Head)) -> Result<(), Failure> {
        let head = post.send(self.remote).await;
        drop(post.body);
        on_head(head.as_ref().map_or(&Head::unanswered(), |(head, _)| head));
        let (head, mut response) = head?;
        match self.id {
            Some(id) if !head.status.is_success() => Err(head.into_failure(id)),
            None if !head.status.is_success() => Err(Failure::Broken(head.describe())),
            _ if head.streams() => self.follow(response, Some(post.headers).filter(|_| post.resumes)).await,
            _ => {
                let is_answered = self.hand_over(body_of(&mut response, MAX_ANSWER_BYTES).await?).await;
                let unanswered = || Failure::Broken(format!("{} with no response to the request", head.describe()));
                if is_answered || self.id.is_none() { Ok(()) } else { Err(unanswered()) }
            }
        }
    }

    /// Resuming asks for the rest of the answer. It never sends the request again.
    async fn follow(&self, response: Response, resume_with: Option<HeaderMap>) -> Result<(), Failure> {
        let (mut parser, mut response, mut failures) = (Parser::default(), Some(response), 0);
        let mut failure = Failure::Broken(String::new());
        loop {
            let before = parser.last_id.clone();
            if let Some(response) = response.take() {
                match self.read_events(response, &mut parser).await {
                    Ok(()) => return Ok(()),
                    Err(_) if self.id.is_none() => return Ok(()),
                    Err(cut) => failure = cut,
                }
            }
            failures = if parser.last_id == before { failures + 1 } else { 0 };
            let is_hopeless = failures >= MAX_FAILED_RESUMPTIONS || parser.unfinished_bytes() > MAX_ANSWER_BYTES;
            let Some(headers) = resume_with.clone().filter(|_| parser.last_id.is_some() && !is_hopeless) else {
                return Err(failure);
            };
            parser = parser.resumed();
            sleep(pause_before_resuming(&parser)).await;
            match self.get(headers, &parser).await {
                // The status is that of the GET, and says nothing of the request.
                (head, None) if head.status.is_client_error() => return Err(failure),
                (_, resumed) => response = resumed,
            }
        }
    }

    async fn get(&self, headers: HeaderMap, parser: &Parser) -> (Head, Option<Response>) {
        let headers = headers.iter().filter(|(name, _)| !mirror::is_mirror(name));
        let mut sent = self.remote.complete(headers.map(|(name, value)| (name.clone(), value.clone())).collect()).await;
        sent.insert(ACCEPT, EVENT_STREAM);
        sent.extend(parser.last_id.as_deref().and_then(|id| Some((LAST_EVENT_ID, HeaderValue::from_bytes(id).ok()?))));
        let Ok(mut response) = self.remote.send(Method::GET, sent.clone()).await else {
            return (Head::unanswered(), None);
        };
        let head = Head::read(self.remote, &mut response, &sent).await;
        let response = head.streams().then_some(response);
        (head, response)
    }

    /// Fails if the stream ends before the response.
    async fn read_events(&self, mut response: Response, parser: &mut Parser) -> Result<(), Failure> {
        while let Some(piece) = response.chunk().await.map_err(broken)? {
            parser.feed(&piece);
            while let Some(message) = parser.next() {
                if self.hand_over(message).await {
                    // Only a connection whose stream was read to its end is used again.
                    tokio::spawn(timeout(
                        INTEREST_INTERVAL,
                        async move { body_of(&mut response, MAX_PAGE_BYTES).await },
                    ));
                    return Ok(());
                }
            }
            if parser.unfinished_bytes() > MAX_ANSWER_BYTES {
                return Err(too_large(MAX_ANSWER_BYTES));
            }
        }
        Err(Failure::Broken("the server ended its stream before the response".to_owned()))
    }

    /// Tells whether the response was in it.
    async fn hand_over(&self, bytes: Vec<u8>) -> bool {
        let _handing_over = self.handing_over.lock().await;
        let batch = bytes.trim_ascii_start().starts_with(b"[").then(|| json::elements(str::from_utf8(&bytes).ok()?));
        let Some(batch) = batch.flatten() else { return self.hand_over_one(bytes).await };
        let mut is_answered = false;
        for element in batch {
            is_answered |= self.hand_over_one(element.into()).await;
        }
        is_answered
    }

    async fn hand_over_one(&self, bytes: Vec<u8>) -> bool {
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return false;
        }
        let skim = Skim::of(&bytes);
        let Some(id) = self.id.filter(|_| skim.is_response()) else {
            match self.id {
                Some(id) => self.hearer.hear_during(id, bytes).await,
                None => self.hearer.hear(bytes).await,
            }
            return false;
        };
        let bytes = match skim.id() {
            Some(found) if found == *id => Some(bytes),
            Some(_) => None,
            // A server that could not read the request does not know its id.
            None => Message::parse(String::from_utf8_lossy(&bytes).into_owned())
                .ok()
                .filter(|response| response.error().is_some())
                .map(|response| response.into_text_under(id).into()),
        };
        let Some(bytes) = bytes else { return false };
        self.hearer.hear(bytes).await;
        true
    }
}
