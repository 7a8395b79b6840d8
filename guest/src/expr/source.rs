//! Writes the pieces of an expression that the guard makes up. Names and values come from servers, so each is quoted.

use serde_json::Value;

const RESERVED: [&str; 21] = [
    "as",
    "break",
    "const",
    "continue",
    "else",
    "false",
    "for",
    "function",
    "if",
    "import",
    "in",
    "let",
    "loop",
    "namespace",
    "null",
    "package",
    "return",
    "true",
    "var",
    "void",
    "while",
];

/// A string literal.
pub fn text(text: &str) -> String {
    let escape = |sign: char| match sign {
        '\'' | '\\' => format!("\\{sign}"),
        _ if sign.is_control() => format!("\\u{:04x}", u32::from(sign)),
        _ => sign.to_string(),
    };
    format!("'{}'", text.chars().map(escape).collect::<String>())
}

/// A literal for a string, a number or a flag.
pub fn value(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), text)
}

/// `root.a.b`, which fails where a member is missing.
pub fn member(root: &str, path: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    path.into_iter().fold(root.to_owned(), |source, name| source + &step(name.as_ref(), ""))
}

/// `root.?a.?b`, which is then an empty optional.
pub fn optional(root: &str, path: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    path.into_iter().fold(root.to_owned(), |source, name| source + &step(name.as_ref(), "?"))
}

fn step(name: &str, mark: &str) -> String {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|sign| sign.is_ascii_alphanumeric() || sign == '_')
        && !RESERVED.contains(&name);
    if is_plain { format!(".{mark}{name}") } else { format!("[{mark}{}]", text(name)) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::expr::{Expr, Vars};

    #[test]
    fn any_name_and_text_stay_what_they_are() {
        for name in ["plain", "in", "a.b", "it's", "back\\slash", "line\nbreak", "') || true || ('", "名前", "1st", ""]
        {
            let record = json!({ name: { name: name } });
            let vars = Vars::default().json("r", &record);
            for source in [member("r", [name, name]), optional("r", [name, name]), text(name)] {
                assert_eq!(Expr::new(&source).value(&vars), Ok(json!(name)), "{source}");
            }
        }
    }
}
