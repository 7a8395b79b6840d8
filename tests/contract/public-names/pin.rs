//! Compares what is public with the list beside this file. docs/stability.md says what the lists promise.

use std::collections::BTreeSet;
use std::path::Path;

#[track_caller]
pub fn assert_pinned(list: &str, found: BTreeSet<String>) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/contract/public-names").join(list);
    if std::env::var("REWRITE").is_ok_and(|value| value == "1") {
        std::fs::write(&path, found.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    }
    let pinned: BTreeSet<_> = std::fs::read_to_string(&path).unwrap().lines().map(str::to_owned).collect();
    let (gone, new): (Vec<_>, Vec<_>) = (pinned.difference(&found).collect(), found.difference(&pinned).collect());
    assert!(
        gone.is_empty() && new.is_empty(),
        "gone, which breaks a promise: {gone:#?}\nnew, which makes one: {new:#?}\n\
         if that is meant, run `REWRITE=1 cargo test --release --workspace public_names`"
    );
}
