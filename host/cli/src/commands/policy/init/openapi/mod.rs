//! Turns the operations of an OpenAPI 3 or Swagger 2 document into tools, as MCP would list them.

mod file;
mod schemas;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::exit::Problem;
use crate::terminal::{count, note};
use schemas::Schemas;

const METHODS: [&str; 7] = ["get", "head", "options", "post", "put", "patch", "delete"];

/// As many names as a policy may hold.
const MAX_OPERATIONS: usize = 2000;

/// An argument may be an object whose members say what is written.
const INPUT_LEVELS: usize = 2;

/// A record may be in a list in an object in the answer.
const OUTPUT_LEVELS: usize = 3;

pub fn tools(path: &Path) -> Result<Vec<Value>> {
    let document = file::read(path)?;
    let refuse = |what: String, help: &str| Err(Problem::refused(format!("`{}` {what}", path.display()), help).into());
    // YAML takes an unquoted 2.0 for a number.
    let version = document.get("openapi").or(document.get("swagger")).map(Value::to_string);
    let help = "give an OpenAPI 3 or Swagger 2 document";
    match version.as_deref().map(|version| version.trim_matches('"')) {
        Some(version) if matches!(version.split('.').next(), Some("2" | "3")) => {}
        Some(version) => return refuse(format!("has the version `{version:.20}`"), help),
        None => return refuse("has no `openapi` or `swagger` member".to_owned(), help),
    }

    let schemas = Schemas::new(&document);
    let paths = document.get("paths").and_then(Value::as_object).into_iter().flatten();
    let items = paths.filter(|(path, _)| !path.starts_with("x-")).map(|(path, item)| (path, schemas.follow(item)));
    let operations = items.flat_map(|(path, item)| {
        METHODS.into_iter().filter_map(move |method| Some(Operation { method, path, item, own: item.get(method)? }))
    });
    let operations: Vec<_> = operations.map(|it| Operation { own: schemas.follow(it.own), ..it }).collect();
    if operations.len() > MAX_OPERATIONS {
        let what = format!("has {} operations, and a policy can name {MAX_OPERATIONS}", operations.len());
        return refuse(what, "give a document with only the paths that your tools use");
    }
    let mut uses = BTreeMap::<_, usize>::new();
    operations.iter().filter_map(Operation::id).for_each(|id| *uses.entry(id).or_default() += 1);
    // An entry for a name that a read and a write share would pass the write as a read.
    let mut taken: BTreeSet<_> = uses.keys().map(|id| (*id).to_owned()).collect();
    let mut name_of = |operation: &Operation| match operation.id().filter(|id| uses.get(id) == Some(&1)) {
        Some(id) => id.to_owned(),
        None => {
            let mut name = operation.made_up_name();
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            name
        }
    };
    let tools: Vec<_> = operations.iter().map(|operation| operation.tool(name_of(operation), &schemas)).collect();

    let help = "if its references lead to other files, bundle them into one first";
    if let Some((first, number)) = schemas.unfollowed() {
        note(format!("left out what is behind {}, such as `{first:.100}`; {help}", count(number, "reference")));
    }
    if tools.is_empty() { refuse("has no operations under `paths`".to_owned(), help) } else { Ok(tools) }
}

struct Operation<'d> {
    method: &'static str,
    path: &'d str,
    /// What all of the path's operations share.
    item: &'d Value,
    own: &'d Value,
}

/// The schema of an object, as it is put together.
#[derive(Default)]
struct Members {
    properties: Map<String, Value>,
    required: Vec<String>,
}

impl Members {
    /// The first of a name stays.
    fn add(&mut self, name: &str, schema: Value, is_required: bool) {
        if !self.properties.contains_key(name) {
            self.properties.insert(name.to_owned(), schema);
            self.required.extend(is_required.then(|| name.to_owned()));
        }
    }

    fn into_schema(self) -> Value {
        json!({ "type": "object", "properties": self.properties, "required": self.required })
    }
}

fn text<'d>(value: &'d Value, member: &str) -> Option<&'d str> {
    value.get(member)?.as_str().filter(|text| !text.trim().is_empty())
}

fn is_required(value: &Value) -> bool {
    value.get("required") == Some(&Value::Bool(true))
}

/// The schema of a parameter, body or response: in JSON if it has several forms.
fn schema_of(holder: &Value) -> Option<&Value> {
    let forms = holder.get("content").and_then(Value::as_object).into_iter().flatten();
    let form = forms.min_by_key(|(media_type, _)| !media_type.contains("json")).map(|(_, form)| form);
    form.unwrap_or(holder).get("schema")
}

impl<'d> Operation<'d> {
    fn id(&self) -> Option<&'d str> {
        text(self.own, "operationId")
    }

    /// As in `post_repos_owner_issues`.
    fn made_up_name(&self) -> String {
        let words = self.path.split(|sign: char| !sign.is_alphanumeric()).filter(|word| !word.is_empty());
        [self.method].into_iter().chain(words).collect::<Vec<_>>().join("_")
    }

    fn tool(&self, name: String, schemas: &Schemas<'d>) -> Value {
        let (mut arguments, mut headers) = (Members::default(), Members::default());
        let mut body = self.own.get("requestBody").map(|body| schemas.follow(body));
        let lists = [self.own, self.item].into_iter().filter_map(|it| it.get("parameters")?.as_array());
        for parameter in lists.flatten().map(|parameter| schemas.follow(parameter)) {
            let Some((name, place)) = text(parameter, "name").zip(text(parameter, "in")) else { continue };
            // Swagger 2 has the type in the parameter itself.
            let schema = || schemas.described(schema_of(parameter).unwrap_or(parameter), parameter);
            match place {
                "body" => body = body.or(Some(parameter)),
                "header" => headers.add(name, schema(), false),
                "path" | "query" | "formData" => {
                    arguments.add(name, schema(), place == "path" || is_required(parameter))
                }
                _ => {}
            }
        }
        if let Some(schema) = body.and_then(schema_of) {
            let outline = schemas.input(schema, INPUT_LEVELS);
            let required = outline.get("required").and_then(Value::as_array);
            match outline.get("properties").and_then(Value::as_object) {
                Some(members) => members.iter().for_each(|(name, schema)| {
                    arguments.add(name, schema.clone(), required.is_some_and(|all| all.iter().any(|it| it == name)));
                }),
                None => arguments.add("body", outline.clone(), true),
            }
        }
        let responses = self.own.get("responses").and_then(Value::as_object).into_iter().flatten();
        let success =
            responses.filter(|(status, _)| status.starts_with('2')).find_map(|(_, it)| schema_of(schemas.follow(it)));
        let description = text(self.own, "summary").or(text(self.own, "description")).unwrap_or_default();
        json!({
            "name": name,
            "description": schemas::shortened(description),
            "inputSchema": arguments.into_schema(),
            "outputSchema": success.filter(|_| matches!(self.method, "get" | "post")).map(|it| schemas.output(it, OUTPUT_LEVELS)),
            "http": { "method": self.method.to_uppercase(), "path": self.path, "headers": headers.into_schema() },
        })
    }
}
