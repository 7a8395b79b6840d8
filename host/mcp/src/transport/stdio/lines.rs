//! The stdio framing: one message a line.

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::{Instant, timeout_at};

use crate::wire::link::{Incoming, Outgoing, Queue, Sent};
use crate::wire::skim::Skim;

const BUFFER_BYTES: usize = 64 * 1024;

pub(crate) struct LineReader<R>(BufReader<R>);

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(reader: R) -> Self {
        Self(BufReader::with_capacity(BUFFER_BYTES, reader))
    }

    /// The next line, of any length, without its line feed.
    pub async fn next(&mut self) -> Option<Vec<u8>> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).await.ok().filter(|read| *read > 0)?;
        line.pop_if(|last| *last == b'\n');
        Some(line)
    }

    /// Like `next`, but never holds more than `limit` bytes.
    pub async fn next_within(&mut self, limit: usize) -> Option<Incoming> {
        let mut line = Vec::new();
        let mut skim: Option<Skim> = None;
        loop {
            let room = if skim.is_some() { BUFFER_BYTES } else { limit.saturating_add(1) };
            let read = (&mut self.0).take(room as u64).read_until(b'\n', &mut line).await.ok()?;
            let ended = line.pop_if(|last| *last == b'\n').is_some() || read < room;
            if skim.is_none() && ended {
                return (read > 0).then_some(Incoming::Whole(line));
            }
            skim.get_or_insert_default().feed(&std::mem::take(&mut line));
            if ended {
                return skim.map(Incoming::Oversized);
            }
        }
    }
}

/// Writes until the queue ends or the peer has gone.
pub(crate) async fn write_lines(mut writer: impl AsyncWrite + Unpin, mut queue: Queue) {
    while let Some(mut message) = queue.next().await {
        let written = write_line(&mut writer, &mut message).await;
        message.report(written.unwrap_or_else(|sent| sent));
        if written.is_err() {
            return;
        }
    }
}

/// Fails if the peer has gone.
async fn write_line(writer: &mut (impl AsyncWrite + Unpin), message: &mut Outgoing) -> Result<Sent, Sent> {
    make_one_line(&mut message.bytes);
    let first = writer.write(&message.bytes);
    let begun = match message.send_by {
        None => first.await,
        Some(send_by) if send_by <= Instant::now() => return Ok(Sent::Nothing),
        Some(send_by) => match timeout_at(send_by, first).await {
            Ok(begun) => begun,
            Err(_) => return Ok(Sent::Nothing),
        },
    };
    let rest = message.bytes.get(begun.or(Err(Sent::Nothing))?..).unwrap_or_default();
    writer.write_all(rest).await.or(Err(Sent::Perhaps))?;
    writer.flush().await.or(Err(Sent::Perhaps))?;
    Ok(Sent::Whole)
}

/// In JSON a bare line break is only white space, but Python ends a line at a carriage return too, and would read
/// what follows as a message of its own.
fn make_one_line(bytes: &mut Vec<u8>) {
    let end = bytes.len() - usize::from(bytes.ends_with(b"\r"));
    if let Some(text) = bytes.get_mut(..end).filter(|text| text.contains(&b'\r') || text.contains(&b'\n')) {
        text.iter_mut().filter(|byte| matches!(byte, b'\r' | b'\n')).for_each(|byte| *byte = b' ');
    }
    bytes.push(b'\n');
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::link::Link;

    #[tokio::test]
    async fn a_line_of_the_limit_is_whole_and_a_longer_one_is_skimmed() {
        let long = format!(r#"{{"a":"{}","id":7}}"#, "x".repeat(3 * BUFFER_BYTES));
        let input = format!("12345678\n{{\"id\":55}}\n{long}\n\nlast");
        let mut reader = LineReader::new(input.as_bytes());
        let mut seen = Vec::new();
        while let Some(line) = reader.next_within(8).await {
            seen.push(match line {
                Incoming::Whole(bytes) => String::from_utf8(bytes).unwrap(),
                Incoming::Oversized(skim) => format!("oversized {}", skim.id().unwrap().json()),
            });
        }
        assert_eq!(seen, ["12345678", "oversized 55", "oversized 7", "", "last"]);
    }

    #[tokio::test]
    async fn a_message_past_its_time_is_not_sent() {
        let (link, queue) = Link::new();
        let due = |text: &str, send_by| {
            let mut message = crate::wire::link::Outgoing::new(text);
            message.send_by = Some(send_by);
            message
        };
        let late = link.track(due("late", Instant::now())).await;
        let timely = link.track(due("timely", Instant::now() + std::time::Duration::from_secs(3600))).await;
        drop(link);
        let mut written = Vec::new();
        write_lines(&mut written, queue).await;
        assert_eq!((late.await, timely.await, &written[..]), (Sent::Nothing, Sent::Whole, &b"timely\n"[..]));
    }
}
