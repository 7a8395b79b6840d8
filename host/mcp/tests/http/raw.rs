//! One end of an HTTP/1.1 connection, played byte by byte.

use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::rig::PATIENCE;

pub struct Wire(BufReader<TcpStream>);

/// A request or a response.
#[derive(Debug)]
pub struct Heard {
    pub line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Wire {
    pub async fn connect(address: SocketAddr) -> Self {
        Self(BufReader::new(TcpStream::connect(address).await.unwrap()))
    }

    pub async fn accept(listener: &TcpListener) -> Self {
        Self(BufReader::new(timeout(PATIENCE, listener.accept()).await.expect("nobody came").unwrap().0))
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).await.unwrap();
    }

    /// Each byte is a character. It is empty at the end.
    pub async fn line(&mut self) -> String {
        let mut line = Vec::new();
        let _ = timeout(PATIENCE, self.0.read_until(b'\n', &mut line)).await.expect("nothing came");
        line.trim_ascii_end().iter().copied().map(char::from).collect()
    }

    pub async fn head(&mut self) -> Heard {
        let mut heard = Heard { line: self.line().await, headers: Vec::new(), body: Vec::new() };
        while let Some((name, value)) = self.line().await.split_once(": ") {
            heard.headers.push((name.to_lowercase(), value.to_owned()));
        }
        heard
    }

    /// Fewer if the connection ends.
    pub async fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ =
            timeout(PATIENCE, (&mut self.0).take(count as u64).read_to_end(&mut bytes)).await.expect("nothing came");
        bytes
    }

    /// It is empty at the end.
    pub async fn chunk(&mut self) -> Vec<u8> {
        let size = usize::from_str_radix(&self.line().await, 16).unwrap_or(0);
        let chunk = self.bytes(size).await;
        self.line().await;
        chunk
    }

    pub async fn message(&mut self) -> Heard {
        let mut heard = self.head().await;
        heard.body = self.bytes(heard.header("content-length").parse().unwrap_or(0)).await;
        while heard.header("transfer-encoding") == "chunked"
            && let chunk = self.chunk().await
            && !chunk.is_empty()
        {
            heard.body.extend(chunk);
        }
        heard
    }
}

impl Heard {
    /// All values of the name.
    pub fn header(&self, name: &str) -> String {
        self.headers.iter().filter(|(it, _)| it == name).map(|(_, value)| &**value).collect::<Vec<_>>().join("|")
    }

    pub fn status(&self) -> u16 {
        self.line.split(' ').nth(1).and_then(|it| it.parse().ok()).unwrap_or_else(|| panic!("no response: {self:?}"))
    }

    /// The status, and what the gate says of the key.
    pub fn verdict(&self) -> String {
        format!("{} {}", self.status(), self.header("onceguard-state")).trim_end().to_owned()
    }
}

/// `head` is a first line and any headers, with `\n` between them.
pub fn message(head: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    [&bare(&format!("{head}\ncontent-length: {}", body.as_ref().len())), body.as_ref()].concat()
}

/// A head with no length.
pub fn bare(head: &str) -> Vec<u8> {
    format!("{head}\n\n").replace('\n', "\r\n").chars().map(|it| u8::try_from(it).unwrap()).collect()
}
