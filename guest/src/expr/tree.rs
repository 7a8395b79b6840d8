//! Turns the parser's output into a tree whose names are resolved, and checks it.

use std::rc::Rc;

use cel::IdedExpr;
use cel::common::ast::{self, CallExpr, ComprehensionExpr, EntryExpr, LiteralValue, operators as op};

use super::functions::{self, Function, Literal};
use super::number::Number;
use super::operators::Operator;
use super::value::{Text, Value};
use super::{Gives, Mistake, Signature, syntax};
use crate::base::diagnostic::{choose_from, quoted_list, suggest};

const MAX_DEPTH: usize = 100;
const MAX_MISTAKES: usize = 10;
const TYPES: &[&str] = &["bool", "int", "double", "string", "list", "map", "null_type", "type", "optional_type"];
const RESULT_FIELDS: &[&str] = &["error", "text", "json", "unechoed", "raised", "type", "code", "status"];
/// Qualifiers that CEL's extensions put before a function's name.
const NAMESPACES: &[&str] = &["cel", "optional"];
/// Calls that are not in the table of functions, with how each is written.
const FORMS: &[(&str, &str)] = &[
    ("has", "has(args.field)"),
    ("all", "list.all(x, condition)"),
    ("exists", "list.exists(x, condition)"),
    ("exists_one", "list.exists_one(x, condition)"),
    ("filter", "list.filter(x, condition)"),
    ("map", "list.map(x, value)"),
    ("optMap", "optional.optMap(x, value)"),
    ("or", "optional.or(optional)"),
    ("orValue", "optional.orValue(value)"),
    ("cel.bind", "cel.bind(name, value, expression)"),
    ("writes", "writes(tool) or writes(tool, state)"),
];

pub enum Node {
    Literal(Value<'static>),
    Variable(String),
    /// A name that the expression binds itself, such as the `x` of `all(x, ...)`. The outermost one is number 0.
    Local(usize),
    /// `a.b`, `a[b]`, and with `optional`, `a.?b` and `a[?b]`.
    Member {
        of: Box<Node>,
        key: Box<Node>,
        optional: bool,
    },
    Has(Box<Node>, String),
    /// Each element, and whether it is an optional to leave out when empty.
    List(Vec<(Node, bool)>),
    Map(Vec<(Node, Node, bool)>),
    /// `||` if `decisive` is true, else `&&`.
    Logic {
        decisive: bool,
        operands: Vec<Node>,
    },
    Choice(Box<[Node; 3]>),
    Operator(Operator, Box<[Node; 2]>),
    Call(&'static Function, Vec<Node>),
    Loop {
        kind: Loop,
        over: Box<Node>,
        test: Box<Node>,
    },
    Bind(Box<[Node; 2]>),
    OptionalMap(Box<[Node; 2]>),
    Fallback {
        unwrap: bool,
        operands: Box<[Node; 2]>,
    },
    Writes(Vec<Node>),
}

pub enum Loop {
    /// `exists` if true, else `all`.
    Until(bool),
    ExistsOne,
    /// `map` and `filter`.
    Collect(Box<Node>),
}

/// A variable, and the fields below it that are named in the source.
pub struct Read {
    pub variable: String,
    pub fields: Vec<String>,
}

pub struct Tree {
    pub root: Node,
    pub reads: Vec<Read>,
    pub strings: Vec<Rc<str>>,
    pub functions: Vec<&'static str>,
    /// The literal patterns, durations and the like. They are kept so that a check can report a bad one before it is
    /// used.
    literals: Vec<(Literal, Rc<str>)>,
    /// Calls that could not be compiled. A check reports them, and an evaluation fails only if it reaches one.
    bad_calls: Vec<Mistake>,
}

impl Tree {
    pub fn compile(source: &str) -> Result<Self, Vec<Mistake>> {
        let parsed = syntax::parse(source)?;
        let root = Node::Literal(Value::Null);
        let (reads, strings, functions, literals, bad_calls) = Default::default();
        let tree = Self { root, reads, strings, functions, literals, bad_calls };
        let mut builder = Builder { source, tree, locals: Vec::new(), depth: 0 };
        let root = builder.node(&parsed).map_err(|mistake| vec![mistake])?;
        Ok(Self { root, ..builder.tree })
    }

    pub fn check(&self, source: &str, signature: &Signature) -> Vec<Mistake> {
        let bad_reads = self.reads.iter().filter_map(|read| read.check(source, signature.names));
        let bad_literals = self.literals.iter().filter_map(|(kind, text)| {
            let (message, help) = kind.check(text).err()?;
            Some(Mistake::new(syntax::find_string(source, text), message, help))
        });
        let mut mistakes: Vec<_> =
            self.bad_calls.iter().cloned().chain(bad_reads).chain(bad_literals).take(MAX_MISTAKES).collect();
        let (fits, wanted, help): (&[&str], _, _) = match signature.gives {
            Gives::Bool => (&["bool"], "true or false", "write a condition, such as `args.amount > 100`"),
            Gives::Map => (&["map", "null_type"], "a map", "write arguments, such as `{'id': args.id}`"),
            Gives::BoolOrList => (&["bool", "list"], "a list, true or false", "select records with `.filter(x, ...)`"),
            Gives::Timestamp => (&[], "a timestamp", "write a time, such as `timestamp(match.created_at)`"),
            Gives::Anything => return mistakes,
        };
        if let Some(found) = self.root.evident_type().filter(|found| !fits.contains(found)) {
            let message = format!("the expression must give {wanted}, but its type is {found}");
            mistakes.push(Mistake::new(0..source.len(), message, help));
        }
        mistakes
    }
}

impl Read {
    fn check(&self, source: &str, names: &[&str]) -> Option<Mistake> {
        let name = self.variable.as_str();
        if !names.contains(&name) {
            let help = match (name, suggest(name, names)) {
                ("True" | "False", _) => format!("write `{}`", name.to_lowercase()),
                ("None" | "nil", _) => "write `null`".to_owned(),
                ("arguments" | "params" | "input", _) => "did you mean `args`?".to_owned(),
                (_, Some(near)) => format!("did you mean `{near}`?"),
                _ => format!(
                    "this expression sees {}; an argument is `args.{name}`, and text needs quotes",
                    quoted_list(names)
                ),
            };
            let message = match name {
                "writes" => "`writes` is known only in a rule".to_owned(),
                _ => format!("unknown variable `{name}`"),
            };
            return Some(Mistake::new(syntax::find(source, None, name), message, help));
        }
        let field = self.fields.first().filter(|field| name == "result" && !RESULT_FIELDS.contains(&field.as_str()))?;
        let help = match suggest(field, RESULT_FIELDS) {
            _ if field == "isError" => "did you mean `error`?".to_owned(),
            Some(_) => choose_from(field, RESULT_FIELDS),
            None => format!("what the tool returned is below `result.json`, as in `result.json.{field}`"),
        };
        Some(Mistake::new(syntax::find(source, Some("."), field), format!("`result` has no field `{field}`"), help))
    }
}

impl Node {
    pub fn evident_type(&self) -> Option<&'static str> {
        match self {
            Self::Literal(value) => Some(value.type_name()),
            Self::List(_) | Self::Loop { kind: Loop::Collect(_), .. } => Some("list"),
            Self::Map(_) => Some("map"),
            Self::Has(..) | Self::Logic { .. } | Self::Loop { .. } => Some("bool"),
            Self::Operator(Operator::Arithmetic(_), _) => None,
            Self::Operator(..) => Some("bool"),
            Self::Member { optional: true, .. } => Some("optional_type"),
            Self::Writes(_) => Some("int"),
            _ => None,
        }
    }

    /// Is this a variable, followed by nothing but fields that the source names?
    fn is_plain_path(&self) -> bool {
        match self {
            Self::Variable(_) => true,
            Self::Member { of, key, .. } => matches!(**key, Self::Literal(Value::Text(_))) && of.is_plain_path(),
            _ => false,
        }
    }
}

struct Builder<'s> {
    source: &'s str,
    tree: Tree,
    locals: Vec<String>,
    depth: usize,
}

type Built = Result<Node, Mistake>;

impl Builder<'_> {
    fn node(&mut self, parsed: &IdedExpr) -> Built {
        if self.depth >= MAX_DEPTH {
            return Err(syntax::too_deep(self.source));
        }
        self.depth += 1;
        let node = match &parsed.expr {
            ast::Expr::Literal(literal) => self.literal(literal).map(Node::Literal),
            ast::Expr::Ident(name) => Ok(self.name(name)),
            ast::Expr::Select(select) => self.node(&select.operand).map(|of| {
                self.note_field(&of, &select.field);
                if select.test {
                    return Node::Has(Box::new(of), select.field.clone());
                }
                Node::Member {
                    of: Box::new(of),
                    key: Box::new(Node::Literal(Value::text(&select.field))),
                    optional: false,
                }
            }),
            ast::Expr::List(list) => {
                let elements = list.elements.iter().enumerate();
                let built =
                    elements.map(|(index, element)| Ok((self.node(element)?, list.optional_indices.contains(&index))));
                built.collect::<Result<_, _>>().map(Node::List)
            }
            ast::Expr::Map(map) => {
                let built = map.entries.iter().map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => {
                        Ok((self.node(&entry.key)?, self.node(&entry.value)?, entry.optional))
                    }
                    EntryExpr::StructField(_) => Err(self.unsupported()),
                });
                built.collect::<Result<_, _>>().map(Node::Map)
            }
            ast::Expr::Call(call) => self.operator(call).transpose().unwrap_or_else(|| self.call(call)),
            ast::Expr::Comprehension(expanded) => self.comprehension(expanded),
            ast::Expr::Struct(_) | ast::Expr::Unspecified => Err(self.unsupported()),
        };
        self.depth -= 1;
        node
    }

    fn unsupported(&self) -> Mistake {
        Mistake::new(
            0..self.source.len(),
            "the expression uses a part of CEL that is not supported",
            "build a map with `{'name': value}`",
        )
    }

    fn literal(&mut self, literal: &LiteralValue) -> Result<Value<'static>, Mistake> {
        Ok(match literal {
            LiteralValue::Null => Value::Null,
            LiteralValue::Boolean(flag) => Value::Bool(*flag.inner()),
            LiteralValue::Int(whole) => Value::whole((*whole.inner()).into()),
            LiteralValue::UInt(whole) => Value::whole((*whole.inner()).into()),
            LiteralValue::Double(value) => {
                Value::Number(Number::parse(&format!("{:?}", value.inner())).map_err(|_| self.unsupported())?)
            }
            LiteralValue::String(text) => {
                let text: Rc<str> = text.inner().into();
                self.tree.strings.push(Rc::clone(&text));
                Value::Text(Text::Shared(text))
            }
            LiteralValue::Bytes(_) => return Err(self.unsupported()),
        })
    }

    fn name(&mut self, name: &str) -> Node {
        if let Some(index) = self.locals.iter().rposition(|local| local == name) {
            return Node::Local(index);
        }
        if let Some(name) = TYPES.iter().find(|known| **known == name) {
            return Node::Literal(Value::Type(name));
        }
        self.tree.reads.push(Read { variable: name.to_owned(), fields: Vec::new() });
        Node::Variable(name.to_owned())
    }

    fn note_field(&mut self, of: &Node, field: &str) {
        if let Some(read) = self.tree.reads.last_mut().filter(|_| of.is_plain_path()) {
            read.fields.push(field.to_owned());
        }
    }

    fn pair(&mut self, left: &IdedExpr, right: &IdedExpr) -> Result<Box<[Node; 2]>, Mistake> {
        Ok(Box::new([self.node(left)?, self.node(right)?]))
    }

    fn all<'e>(&mut self, parsed: impl IntoIterator<Item = &'e IdedExpr>) -> Result<Vec<Node>, Mistake> {
        parsed.into_iter().map(|each| self.node(each)).collect()
    }

    fn with_local(&mut self, name: &str, body: &IdedExpr) -> Built {
        self.locals.push(name.to_owned());
        let node = self.node(body);
        self.locals.pop();
        node
    }

    fn operator(&mut self, call: &CallExpr) -> Result<Option<Node>, Mistake> {
        Ok(Some(match (call.func_name.as_str(), call.args.as_slice()) {
            (name @ (op::LOGICAL_AND | op::LOGICAL_OR), operands) => {
                Node::Logic { decisive: name == op::LOGICAL_OR, operands: self.all(operands)? }
            }
            (op::CONDITIONAL, [test, yes, no]) => {
                Node::Choice(Box::new([self.node(test)?, self.node(yes)?, self.node(no)?]))
            }
            (op::LOGICAL_NOT, operand) => Node::Call(&functions::NOT, self.all(operand)?),
            (op::NEGATE, operand) => Node::Call(&functions::NEGATE, self.all(operand)?),
            (name @ (op::INDEX | op::OPT_INDEX | op::OPT_SELECT), [of, key]) => {
                let [of, key] = *self.pair(of, key)?;
                if let Node::Literal(Value::Text(field)) = &key {
                    self.note_field(&of, field);
                }
                Node::Member { of: Box::new(of), key: Box::new(key), optional: name != op::INDEX }
            }
            (name, [left, right]) => match Operator::named(name) {
                Some(operator) => Node::Operator(operator, self.pair(left, right)?),
                None => return Ok(None),
            },
            _ => return Ok(None),
        }))
    }

    fn call(&mut self, call: &CallExpr) -> Built {
        let (name, receiver) = match call.target.as_deref() {
            Some(IdedExpr { expr: ast::Expr::Ident(space), .. })
                if NAMESPACES.contains(&space.as_str()) && !self.locals.contains(space) =>
            {
                (format!("{space}.{}", call.func_name), None)
            }
            receiver => (call.func_name.clone(), receiver),
        };
        let operands: Vec<_> = receiver.into_iter().chain(&call.args).collect();
        Ok(match (name.as_str(), operands.as_slice()) {
            ("cel.bind", [IdedExpr { expr: ast::Expr::Ident(local), .. }, value, body]) => {
                Node::Bind(Box::new([self.node(value)?, self.with_local(local, body)?]))
            }
            ("optMap", [value, IdedExpr { expr: ast::Expr::Ident(local), .. }, body]) => {
                Node::OptionalMap(Box::new([self.node(value)?, self.with_local(local, body)?]))
            }
            ("or" | "orValue", [value, fallback]) => {
                Node::Fallback { unwrap: name == "orValue", operands: self.pair(value, fallback)? }
            }
            ("writes", [_] | [_, _]) => {
                self.tree.reads.push(Read { variable: name, fields: Vec::new() });
                let operands = self.all(operands)?;
                self.note_literal(Some((1, Literal::State)), &operands);
                Node::Writes(operands)
            }
            _ => match functions::named(&name).filter(|function| function.operands.contains(&operands.len())) {
                Some(function) => {
                    let operands = self.all(operands)?;
                    self.note_literal(Literal::taken_by(&name), &operands);
                    self.tree.functions.push(function.name);
                    Node::Call(function, operands)
                }
                None => {
                    self.all(receiver)?;
                    let bytes = syntax::find(self.source, call.target.as_ref().map(|_| "."), &call.func_name);
                    let (message, help) = describe_bad_call(&name);
                    self.tree.bad_calls.push(Mistake::new(bytes, message.clone(), help));
                    Node::Call(&functions::FAIL, vec![Node::Literal(Value::text(&message))])
                }
            },
        })
    }

    fn note_literal(&mut self, taken: Option<(usize, Literal)>, operands: &[Node]) {
        if let Some((index, kind)) = taken
            && let Some(Node::Literal(Value::Text(Text::Shared(text)))) = operands.get(index)
        {
            self.tree.literals.push((kind, Rc::clone(text)));
        }
    }

    /// The parser expands `map`, `filter`, `all` and their like into a general fold, which would copy its list at every
    /// element. This works out which macro it was, and builds a plain loop.
    fn comprehension(&mut self, fold: &ComprehensionExpr) -> Built {
        let over = Box::new(self.node(&fold.iter_range)?);
        let (test, step) = match as_call(&fold.loop_step) {
            (op::CONDITIONAL, [test, step, _]) => (Some(test), step),
            _ => (None, &fold.loop_step),
        };
        let (kind, test) = match as_call(step) {
            (name @ (op::LOGICAL_OR | op::LOGICAL_AND), [_, test]) => (Loop::Until(name == op::LOGICAL_OR), Some(test)),
            (op::ADD, [_, IdedExpr { expr: ast::Expr::List(added), .. }]) => {
                let element = added.elements.first().ok_or_else(|| self.unsupported())?;
                (Loop::Collect(Box::new(self.with_local(&fold.iter_var, element)?)), test)
            }
            (op::ADD, _) => (Loop::ExistsOne, test),
            _ => return Err(self.unsupported()),
        };
        let test = test.map_or(Ok(Node::Literal(Value::Bool(true))), |test| self.with_local(&fold.iter_var, test))?;
        Ok(Node::Loop { kind, over, test: Box::new(test) })
    }
}

fn as_call(parsed: &IdedExpr) -> (&str, &[IdedExpr]) {
    if let ast::Expr::Call(call) = &parsed.expr { (&call.func_name, &call.args) } else { ("", &[]) }
}

fn describe_bad_call(name: &str) -> (String, String) {
    let usages = || FORMS.iter().copied().chain(functions::ALL.iter().map(|function| (function.name, function.usage)));
    if let Some((_, usage)) = usages().find(|(known, _)| *known == name) {
        return (format!("wrong arguments for `{name}`"), format!("write `{usage}`"));
    }
    let near = match name {
        "len" | "length" | "count" => Some("size"),
        "lower" | "toLowerCase" => Some("lowerAscii"),
        "upper" | "toUpperCase" => Some("upperAscii"),
        "includes" => Some("contains"),
        "any" | "some" => Some("exists"),
        "json" => Some("parseJson"),
        _ => suggest(name, &usages().map(|(known, _)| known).collect::<Vec<_>>()),
    };
    let help =
        near.map_or("the policy reference lists the functions".to_owned(), |near| format!("did you mean `{near}`?"));
    (format!("unknown function `{name}`"), help)
}
