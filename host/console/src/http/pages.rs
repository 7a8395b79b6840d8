//! The files of `pages/`, which are built into the program. They hold no data, so they need no sign-in.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use hyper::header::{CACHE_CONTROL, HeaderValue};

use super::reply::{self, Refusal, Reply};

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$((concat!("/", $name), include_str!(concat!("../../pages/", $name)))),*] };
}

const SCRIPTS: &[(&str, &str)] = files![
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

/// These are served as one sheet, in this order.
const STYLES: &[(&str, &str)] = files![
    "style/theme.css",
    "style/frame.css",
    "style/controls.css",
    "style/inbox.css",
    "style/write.css",
    "style/overview.css",
];

/// The page names its scripts and its sheet under a folder that changes with them, so a browser can keep them.
static EDITION: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    (SCRIPTS, STYLES).hash(&mut hasher);
    format!("{:x}", hasher.finish())
});

pub fn file(path: &str) -> Result<Reply, Refusal> {
    let in_edition = path.strip_prefix('/').and_then(|path| path.strip_prefix(&*EDITION));
    let Some(path) = in_edition.filter(|path| *path != "/") else { return current(path) };
    let mut reply = current(path)?;
    reply.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, max-age=31536000, immutable"));
    Ok(reply)
}

fn current(path: &str) -> Result<Reply, Refusal> {
    let joined = |files: &[(&str, &'static str)]| files.iter().map(|(_, text)| *text).collect::<String>();
    Ok(match path {
        "/" => {
            let page = include_str!("../../pages/index.html")
                .replace("\"script/", &format!("\"{}/script/", *EDITION))
                .replace("\"style.css", &format!("\"{}/style.css", *EDITION))
                .replace("<!-- markup/ -->", &joined(MARKUP));
            reply::typed("text/html; charset=utf-8", page)
        }
        "/style.css" => reply::typed("text/css; charset=utf-8", joined(STYLES)),
        "/icon.svg" => reply::typed("image/svg+xml", include_str!("../../pages/icon.svg")),
        _ => {
            let (_, script) = SCRIPTS.iter().find(|(name, _)| *name == path).ok_or_else(Refusal::no_route)?;
            reply::typed("text/javascript; charset=utf-8", *script)
        }
    })
}
