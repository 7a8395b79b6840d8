//! Every link between the repository's pages, and every page that its code names, leads somewhere.

use std::fs;
use std::path::Path;
use std::process::Command;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Each match of `pattern` in the files of `glob`, with its file.
fn found(pattern: &str, glob: &str) -> Vec<(String, String)> {
    let grep = Command::new("git").args(["-C", ROOT, "grep", "--untracked", "-IoE", pattern, "--", glob]).output();
    let lines = String::from_utf8(grep.unwrap().stdout).unwrap();
    assert!(lines.lines().count() > 10, "git found no `{pattern}`");
    lines.lines().map(|line| line.split_once(':').unwrap()).map(|(file, text)| (file.into(), text.into())).collect()
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let is_kept = |it: &char| it.is_alphanumeric() || matches!(it, '-' | '_');
    let slug = |title: &str| title.trim().to_lowercase().replace(' ', "-").chars().filter(is_kept).collect::<String>();
    let text = fs::read_to_string(page).unwrap_or_default();
    text.lines().any(|line| line.starts_with('#') && slug(line.trim_start_matches('#')) == anchor)
}

#[test]
fn links_lead_to_a_file_and_a_heading() {
    let is_broken = |(file, link): &(String, String)| {
        let link = &link[2..link.len() - 1];
        let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
        let from = Path::new(ROOT).join(file);
        let to = if path.is_empty() { from } else { from.with_file_name(path) };
        !(to.exists() && (anchor.is_empty() || has_heading(&to, anchor)))
    };
    let broken: Vec<_> = found(r"\]\([^ :)]+\)", "*.md").into_iter().filter(is_broken).collect();
    assert_eq!(broken, []);
}

#[test]
fn pages_that_are_named_exist() {
    let mut named = found(r"\bdocs/[a-z/-]+\.md", "*");
    named.retain(|(file, page)| !file.starts_with("tests/contract/") && !Path::new(ROOT).join(page).exists());
    assert_eq!(named, []);
}
