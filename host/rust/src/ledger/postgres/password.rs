//! libpq's password file: lines of `host:port:database:user:password`.

use std::path::Path;

/// The password on the first line that fits. As in libpq, a file that others can read is ignored.
pub(super) fn look_up(file: &Path, wanted: [&str; 4]) -> Option<String> {
    #[cfg_attr(not(unix), expect(unused_variables, reason = "only Unix has modes"))]
    let metadata = file.metadata().ok().filter(std::fs::Metadata::is_file)?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
        return None;
    }
    find(&std::fs::read_to_string(file).ok()?, wanted)
}

fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let fits = |fields: &Vec<String>| fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
    text.lines().filter(|line| !line.starts_with('#')).map(fields).filter(fits).find_map(|it| it.into_iter().nth(4))
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[test]
fn the_first_line_that_fits_gives_the_password() {
    let text =
        "#db:*:*:*:comment\ndb:5432\ndb:5432:app:bob:bobs\n\\:\\:1:*:*:*:a\\:b\\\\\n*:*:app:ann:anns\n*:*:*:ann:later";
    assert_eq!(find(text, ["db", "5432", "app", "ann"]).as_deref(), Some("anns"));
    assert_eq!(find(text, ["::1", "5432", "app", "ann"]).as_deref(), Some(r"a:b\"));
    assert_eq!(find(text, ["#db", "5432", "app", "eve"]), None);
}
