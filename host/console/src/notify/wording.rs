//! A draft as the body of a message.

use std::fmt::Write;

use reqwest::Url;
use serde_json::json;

use super::Format;
use super::outbox::{Draft, News};

const LONGEST_NAME: usize = 80;

pub fn body(draft: &Draft, format: Format, console: &Url, now: u64) -> String {
    let link = |news: &News| format!("{console}?write={}", news.id);
    let total: u64 = draft.counts.values().sum();
    let headline = match total {
        1 => "1 write needs a person".to_owned(),
        _ => format!("{total} writes need a person"),
    };
    match format {
        Format::Webhook => {
            let write = |news: &News| {
                let News { id, concern, since, server, tool } = news;
                json!({ "id": id, "concern": concern, "since": since, "server": server, "tool": tool, "url": link(news) })
            };
            let writes: Vec<_> = draft.named.iter().map(write).collect();
            let data = json!({ "text": headline, "url": console.as_str(), "counts": draft.counts, "writes": writes });
            let timestamp = jiff::Timestamp::from_millisecond(now.cast_signed()).unwrap_or_default().to_string();
            json!({ "type": "writes.need_person", "timestamp": timestamp, "data": data }).to_string()
        }
        Format::Slack => {
            let mut text = format!("*{headline}.* <{console}|Open the inbox>");
            for news in &draft.named {
                let on = if news.server.is_empty() { String::new() } else { format!(" on {}", as_code(&news.server)) };
                let _ = write!(text, "\n• <{}|{}>: {}{on}", link(news), in_words(&news.concern), as_code(&news.tool));
            }
            if let more @ 1.. = total.saturating_sub(draft.named.len() as u64) {
                let _ = write!(text, "\n… and {more} more");
            }
            json!({ "text": text, "unfurl_links": false }).to_string()
        }
    }
}

fn in_words(concern: &str) -> &'static str {
    match concern {
        "unknown" => "May or may not have happened",
        "approval" => "Waits for approval",
        "owed" => "Did not happen, and is still to be made",
        "duplicated" => "Happened more than once",
        "partial" => "Happened only in part",
        _ => "Needs a look",
    }
}

pub fn shortened(name: &str) -> String {
    let start: String = name.chars().take(LONGEST_NAME).collect();
    if start.len() < name.len() { start + "…" } else { start }
}

/// Slack makes no link, mention or emphasis of text in backticks, once `&`, `<` and `>` are escaped.
fn as_code(name: &str) -> String {
    let escape = |character: char| match character {
        '&' => "&amp;".to_owned(),
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '`' => "\\u{60}".to_owned(),
        '\'' | '"' | '\\' => character.to_string(),
        // This spells out line ends, and whatever else does not show or would reorder the text.
        _ => character.escape_debug().to_string(),
    };
    format!("`{}`", name.chars().map(escape).collect::<String>())
}
