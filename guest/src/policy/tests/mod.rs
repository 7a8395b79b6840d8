mod adding;
mod built_in;
mod candidates;
mod errors;
mod layers;
mod loading;
mod packs;
mod review;
mod schema;
mod task;
mod unmatched;

use serde_json::json;

use super::*;

/// Loads each text under the names a.toml, b.toml and so on, with the version on line 1.
fn try_load(texts: &[&str]) -> Result<Policy, Vec<Diagnostic>> {
    let files: Vec<_> =
        texts.iter().zip('a'..).map(|(text, name)| (format!("{name}.toml"), format!("version = 1\n{text}"))).collect();
    let documents: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    Policy::load(&documents, Limits::default())
}

fn load(texts: &[&str]) -> Policy {
    try_load(texts).unwrap_or_else(|errors| panic!("{texts:?}: {errors:#?}"))
}

fn errors(texts: &[&str]) -> Vec<Diagnostic> {
    try_load(texts).err().unwrap_or_else(|| panic!("{texts:?} loaded"))
}

fn underlined(place: &crate::base::diagnostic::Place) -> String {
    place.source.chars().skip(place.column - 1).take(place.length).collect()
}

#[derive(Default)]
struct Call<'a> {
    server: &'a str,
    tool: &'a str,
    read_only: Option<bool>,
    idempotent: Option<bool>,
    description: &'a str,
    pack: Option<&'a str>,
    args: Option<Json>,
}

impl Call<'_> {
    fn under(&self, policy: &Policy) -> Rc<Contract> {
        policy.contract_for(&Lookup {
            server: self.server,
            tool: self.tool,
            read_only_hint: self.read_only,
            idempotent_hint: self.idempotent,
            inferred: Some(&|| {
                infer(Definition { name: self.tool, description: self.description, schema: &Json::Null })
            }),
            pack: self.pack,
            published: None,
            args: &|| Rc::new(self.args.clone().expect("the arguments were parsed for nothing")),
            context: &|| panic!("the context was parsed for nothing"),
        })
    }
}

fn call(tool: &str) -> Call<'_> {
    Call { tool, ..Call::default() }
}

fn call_with(tool: &str, args: Json) -> Call<'_> {
    Call { args: Some(args), ..call(tool) }
}
