//! Hides what may be a secret in a server's command or URL. In doubt it hides, since this is only for showing.

use std::sync::LazyLock;

use regex::Regex;

const HIDDEN: &str = "[hidden]";
const NAME: &str =
    r"(?:token|secret|passw(?:or)?d|passphrase|pass|pwd|key|auth\w*|credentials?|cookie|\bpat|_pat|\bsig)";

/// In each, the first group stays and the rest is hidden.
static WITHIN_A_WORD: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let patterns = [
        format!(r#"(?is)({NAME}["']?\s*[=:]\s*|(?:^|\s)-[\w-]*{NAME}\s+|\bbearer\s+|^--(?:header|env)=[^=:]*[=:]).+"#),
        r"(://)\S*@".to_owned(),
        r"((?:^|[\s=])[\w.-]+:)[^\s/@]+@".to_owned(),
        r"([?&]code=|^-p)[^&\s]{3,}".to_owned(),
        r"()\b(?:[spr]k|gh[opsu]|github_pat|glpat|xox\w)[-_][\w-]+".to_owned(),
        r"()[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}".to_owned(),
    ];
    patterns.iter().filter_map(|pattern| Regex::new(pattern).ok()).collect()
});
static SECRET_FLAG: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(&format!(r"(?i)^-[\w-]*{NAME}$")).ok());
const SHORTEST_TOKEN: usize = 16;

pub fn hide_in(word: &str) -> String {
    let hide = |word: String, pattern: &Regex| pattern.replace_all(&word, format!("${{1}}{HIDDEN}")).into_owned();
    let word = WITHIN_A_WORD.iter().fold(word.to_owned(), hide);
    let is_random = |run: &str| run.len() >= SHORTEST_TOKEN && run.contains(|it: char| it.is_ascii_digit());
    let parts = word.split_inclusive(|it: char| !it.is_ascii_alphanumeric() && !"-_".contains(it)).map(|part| {
        let body = part.trim_end_matches(|it: char| !it.is_ascii_alphanumeric());
        if body.split(['-', '_']).any(is_random) { part.replacen(body, HIDDEN, 1) } else { part.to_owned() }
    });
    parts.collect()
}

/// Whether a header of this name carries a credential.
pub fn names_one(name: &str) -> bool {
    SECRET_FLAG.as_ref().is_some_and(|flag| flag.is_match(&format!("-{name}")))
}

pub fn hide(words: &[String]) -> Vec<String> {
    let before = [""].into_iter().chain(words.iter().map(String::as_str));
    let shown = words.iter().zip(before).map(|(word, before)| match (before, word.split_once(['=', ':'])) {
        ("-e" | "--env" | "-H" | "--header" | "--headers" | "-u" | "--user", Some((name, _))) => {
            format!("{}={HIDDEN}", hide_in(name))
        }
        ("--header-env", _) => word.clone(),
        ("-p" | "-k" | "-t", _) if !word.starts_with('-') => HIDDEN.to_owned(),
        _ if SECRET_FLAG.as_ref().is_none_or(|flag| flag.is_match(before)) => HIDDEN.to_owned(),
        _ => hide_in(word),
    });
    shown.collect()
}

#[cfg(test)]
mod tests {
    fn shown(line: &str) -> String {
        super::hide(&line.split('|').map(str::to_owned).collect::<Vec<_>>()).join("|")
    }

    #[test]
    fn secrets_are_hidden_however_they_are_passed() {
        for line in [
            "--api-key|hunter2",
            "--token=hunter2",
            "-p|hunter2",
            "-e|DB=hunter2",
            "GITHUB_PAT=hunter2",
            "--header|X-Shop: hunter2",
            "Authorization:Bearer hunter2",
            "postgres://me:hunter2/x@db/shop",
            "https://shop.example/mcp?a=1&apiKey=hunter2",
            "https://shop.example/s/Zm9vYmFyhunter2YmF6cXV4/mcp",
            "sh|-c|shop --password hunter2",
            r#"--config|{"secret": "hunter2"}"#,
            "sk_live_hunter2",
            "--dsn|root:hunter2@tcp(db:3306)/shop",
            "-u|admin:hunter2",
            "--passphrase|hunter2",
            "-phunter2",
            "https://shop.example/mcp?code=hunter2",
        ] {
            assert!(!shown(line).contains("hunter2") && shown(line).contains("[hidden]"), "{}", shown(line));
        }
    }

    #[test]
    fn an_ordinary_command_is_shown_whole() {
        let line = "npx|-y|@modelcontextprotocol/server-filesystem@2026.8.31|--server|a-5f0c21ab|--path|/home/me/keys|${env:DB}";
        assert_eq!(shown(line), line);
    }
}
