//! The files of `pages/`, which are built into the program. They hold no data, so they need no sign-in.

use super::reply::{self, Refusal, Reply};

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$((concat!("/", $name), include_str!(concat!("../../pages/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "icon.svg",
    "style/theme.css",
    "style/frame.css",
    "style/controls.css",
    "style/inbox.css",
    "style/write.css",
    "style/overview.css",
    "script/api.js",
    "script/decide.js",
    "script/dom.js",
    "script/halts.js",
    "script/inbox.js",
    "script/main.js",
    "script/overview.js",
    "script/plot.js",
    "script/rows.js",
    "script/scopes.js",
    "script/selection.js",
    "script/timeline.js",
    "script/values.js",
    "script/words.js",
    "script/write.js",
];

/// The templates go into the one page, since the content policy lets no script make markup of text.
const MARKUP: &[(&str, &str)] = files![
    "markup/decide.html",
    "markup/frame.html",
    "markup/inbox.html",
    "markup/overview.html",
    "markup/scopes.html",
    "markup/write.html",
];

pub fn file(path: &str) -> Result<Reply, Refusal> {
    if path == "/" {
        let markup: String = MARKUP.iter().map(|(_, text)| *text).collect();
        let page = include_str!("../../pages/index.html").replace("<!-- markup/ -->", &markup);
        return Ok(reply::typed("text/html; charset=utf-8", page));
    }
    let (_, text) = FILES.iter().find(|(name, _)| *name == path).ok_or_else(Refusal::no_route)?;
    let content_type = match path.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(reply::typed(content_type, *text))
}
