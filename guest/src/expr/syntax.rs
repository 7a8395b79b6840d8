//! Calls the `cel` parser, after refusing any source that could overflow its stack.

use std::ops::Range;

use cel::parser::PrattParser;
use cel::parser::pratt_parser::{Lexer, Token, TokenKind};
use cel::{IdedExpr, ParseError};

use super::Mistake;
use super::number::Number;
use crate::base::diagnostic::{excerpt, typography_help};

const MAX_BYTES: usize = 16 << 10;
/// The parser bounds brackets, but not chains such as `a ? b : c ? d : ...`.
const MAX_TOKENS: usize = 1000;
const MAX_BRACKETS: u16 = 32;

pub fn parse(source: &str) -> Result<IdedExpr, Vec<Mistake>> {
    if source.len() > MAX_BYTES || tokens(source).nth(MAX_TOKENS).is_some() {
        let message = format!("the expression has more than {MAX_TOKENS} tokens or {MAX_BYTES} bytes");
        return Err(vec![Mistake::new(0..source.len(), message, "split it over several entries or rules")]);
    }
    if let Some(mistake) = tokens(source).find_map(|token| bad_token(source, &token)) {
        return Err(vec![mistake]);
    }
    let parser = PrattParser::new().max_recursion_depth(MAX_BRACKETS);
    let parsed = parser.enable_optional_syntax(true).enable_ident_escape_syntax(true).parse(source);
    // Only the first syntax error is reported, since the later ones mostly follow from it.
    parsed.map_err(|found| found.errors.iter().take(1).map(|error| explain(source, error)).collect())
}

pub fn too_deep(source: &str) -> Mistake {
    Mistake::new(
        0..source.len(),
        "the expression is nested too deeply",
        "name its parts with `cel.bind(name, value, ...)`",
    )
}

/// Searches the source for a name or a string to underline, since the parser keeps no positions. `after` is the token
/// before it, if that is known.
pub fn find(source: &str, after: Option<&str>, word: &str) -> Range<usize> {
    let all: Vec<_> = tokens(source).collect();
    let before =
        |index: usize| index.checked_sub(1).and_then(|index| all.get(index)).map_or("", |token| text(source, token));
    let found = all.iter().enumerate().find(|(index, token)| {
        text(source, token) == word && after.map_or(before(*index) != ".", |after| before(*index) == after)
    });
    found.map_or(0..source.len(), |(_, token)| token.start..token.end)
}

/// Where the string literal with this value stands.
pub fn find_string(source: &str, value: &str) -> Range<usize> {
    let holds = |token: &Token| {
        token.kind == TokenKind::TokString
            && matches!(parse(text(source, token)).map(|parsed| parsed.expr),
                Ok(cel::common::ast::Expr::Literal(cel::common::ast::LiteralValue::String(found))) if found.inner() == value)
    };
    tokens(source).find(holds).map_or(0..source.len(), |token| token.start..token.end)
}

fn tokens(source: &str) -> impl Iterator<Item = Token> {
    let mut lexer = Lexer::new(source);
    std::iter::from_fn(move || Some(lexer.lex()))
        .take_while(|token| token.kind != TokenKind::TokEnd)
        .filter(|token| !matches!(token.kind, TokenKind::TokWhitespace | TokenKind::TokComment))
}

fn text<'a>(source: &'a str, token: &Token) -> &'a str {
    source.get(token.start..source.ceil_char_boundary(token.end)).unwrap_or_default()
}

fn bad_token(source: &str, token: &Token) -> Option<Mistake> {
    let typed = text(source, token);
    let unexpected = || format!("unexpected `{}` in the expression", excerpt(typed));
    let (message, help) = match token.kind {
        TokenKind::TokEqual => (unexpected(), "compare with `==`"),
        TokenKind::TokBytes => ("bytes are not supported".into(), "remove the `b` to make it a string"),
        TokenKind::TokFloat if !is_exact(typed) => {
            (format!("`{}` would be rounded", excerpt(typed)), "write it as a string: `double('...')`")
        }
        TokenKind::TokError => match typed.chars().next()? {
            '&' | '|' => (unexpected(), "join conditions with `&&` or `||`"),
            '0'..='9' => (unexpected(), "a duration is written `duration('90s')`"),
            _ if typed.contains(['\'', '"', '`']) => {
                ("a string in the expression never ends".into(), "add the closing quote")
            }
            first => (unexpected(), typography_help(first).unwrap_or("put text in quotes")),
        },
        _ => return None,
    };
    Some(Mistake::new(token.start..token.start + typed.len(), message, help))
}

/// Whether a number in the source keeps its value when the parser reads it as a double.
fn is_exact(literal: &str) -> bool {
    let padded = if literal.starts_with('.') { format!("0{literal}") } else { literal.to_owned() };
    let nearest = literal.parse::<f64>().map(|value| format!("{value:?}")).unwrap_or_default();
    let order = Number::parse(&padded).and_then(|typed| typed.compare(&Number::parse(&nearest)?));
    order.is_ok_and(|order| order.is_eq())
}

fn explain(source: &str, error: &ParseError) -> Mistake {
    if error.msg.contains("recursion limit") {
        return too_deep(source);
    }
    let from_one = |position: isize| usize::try_from(position - 1).unwrap_or(0);
    let line_start: usize = source.split_inclusive('\n').take(from_one(error.pos.0)).map(str::len).sum();
    let offset = line_start + from_one(error.pos.1);
    let Some(token) = tokens(source).find(|token| token.end > offset) else {
        let last = tokens(source).last().map_or(0..source.len(), |token| token.start..token.end);
        return Mistake::new(last, "the expression ends too early", "look for a missing operand or closing bracket");
    };
    let typed = text(source, &token);
    let said = excerpt(error.msg.trim_start_matches("Syntax error: "));
    let help = match typed {
        "and" | "AND" => "write `&&`",
        "or" | "OR" => "write `||`",
        "not" | "NOT" | "is" => "write `!(...)`, `==` or `!=`",
        _ if token.kind == TokenKind::TokString && typed.contains('\\') => "write a pattern as a raw string: r'\\d+'",
        _ if matches!(token.kind, TokenKind::TokInt | TokenKind::TokUint) && typed.len() > 18 => {
            "write a very large number as a string: `int('...')`"
        }
        _ if said.contains("has()") => "`has` takes a field, as in `has(args.name)`",
        _ => "look for a missing operator, comma or bracket",
    };
    let message = if error.msg.starts_with("Syntax error") {
        format!("unexpected `{}` in the expression", excerpt(typed))
    } else {
        format!("invalid expression: {said}")
    };
    Mistake::new(token.start..token.end, message, help)
}

impl Mistake {
    pub(super) fn new(bytes: Range<usize>, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { bytes, message: message.into(), help: help.into() }
    }
}
