//! Starts an examination as a client would start the entry: with its variables, environment and folder.

use std::collections::BTreeMap;
use std::path::{MAIN_SEPARATOR_STR, Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Parser;
use regex::Regex;
use serde_json::Value;

use super::examine::{self, Examined};
use super::report::Finding;
use crate::commands::setup::clients::Client;
use crate::commands::setup::entry::{self, Fields};
use crate::commands::setup::{file, secrets};

#[derive(Clone, Default, PartialEq)]
pub struct Launch {
    /// For `doctor examine`.
    pub words: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub folder: PathBuf,
}

/// What a client would put in place of `${...}`.
pub struct Variables<'a> {
    pub client: Client,
    /// The project that is open, if it may be used.
    pub workspace: Option<&'a Path>,
}

impl Variables<'_> {
    pub fn expand(&self, text: &str) -> Result<String> {
        if matches!(self.client, Client::ClaudeDesktop | Client::Codex) || !text.contains('$') {
            return Ok(text.to_owned());
        }
        let takes_bare = matches!(self.client, Client::Gemini | Client::Copilot);
        let pattern = Regex::new(if takes_bare { r"\$\{([^}]*)\}|\$([A-Za-z_]\w*)" } else { r"\$\{([^}]*)\}" })?;
        let (mut expanded, mut from) = (String::new(), 0);
        for found in pattern.captures_iter(text) {
            let (whole, name) = (found.get_match(), found.get(1).or(found.get(2)).map_or("", |name| name.as_str()));
            let value = self.value(name).with_context(|| format!("`{}` has no value here", whole.as_str()))?;
            expanded.extend([text.get(from..whole.start()).unwrap_or_default(), &value]);
            from = whole.end();
        }
        Ok(expanded + text.get(from..).unwrap_or_default())
    }

    fn value(&self, name: &str) -> Option<String> {
        let text = |path: &Path| path.to_str().map(str::to_owned);
        match name {
            "userHome" => text(&std::env::home_dir()?),
            "workspaceFolder" => text(self.workspace?),
            "workspaceFolderBasename" => text(Path::new(self.workspace?.file_name()?)),
            "/" | "pathSeparator" => Some(MAIN_SEPARATOR_STR.to_owned()),
            _ => {
                let name = name.strip_prefix("env:").unwrap_or(name);
                let (name, default) = name.split_once(":-").map_or((name, None), |(name, it)| (name, Some(it)));
                std::env::var(name).ok().or(default.map(str::to_owned))
            }
        }
    }

    /// With no project it runs in the home folder, since `npx` and `python -m` run what they find in the current one.
    pub fn launch(&self, words: &[String], fields: &Fields) -> Result<Launch> {
        let base = self.workspace.map(Path::to_owned).or_else(std::env::home_dir).context("there is no home folder")?;
        let path = |key| entry::text(fields, key).map(|path| anyhow::Ok(base.join(self.expand(path)?))).transpose();
        let mut environment = path("envFile")?.map(|path| read_env_file(&path)).transpose()?.unwrap_or_default();
        for (name, value) in entry::pairs(fields, "env") {
            match value {
                Value::Null => environment.remove(name),
                Value::String(text) => environment.insert(name.clone(), self.expand(text)?),
                other => environment.insert(name.clone(), other.to_string()),
            };
        }
        let folder = path("cwd")?.unwrap_or(base);
        ensure!(folder.is_dir(), "its folder `{}` is missing", folder.display());
        Ok(Launch { words: words.iter().map(|word| self.expand(word)).collect::<Result<_>>()?, environment, folder })
    }
}

fn read_env_file(path: &Path) -> Result<BTreeMap<String, String>> {
    ensure!(path.exists(), "its `envFile` is missing");
    let text = file::read_text(path).context("its `envFile` cannot be read")?;
    // The parser's error quotes the line.
    let pairs = dotenvy::from_read_iter(file::split_mark(&text).1.as_bytes()).collect::<Result<_, _>>();
    pairs.map_err(|_| anyhow!("its `envFile` has a line that is not `NAME=value`"))
}

impl Launch {
    pub fn examine(&self, program: &str) -> Examined {
        self.run(program).unwrap_or_else(|error| {
            let finding = Finding::new(secrets::hide_in(&format!("{error:#}")), "mend its entry in that file");
            Examined { own: vec![finding], ..Examined::default() }
        })
    }

    fn run(&self, program: &str) -> Result<Examined> {
        if let Err(error) = examine::Args::try_parse_from([&"examine".to_owned()].into_iter().chain(&self.words)) {
            let message = error.to_string();
            bail!("its flags are wrong: {}", message.lines().next().unwrap_or_default().trim_start_matches("error: "));
        }
        let mut command = Command::new(program);
        command.args(["doctor", "examine"]).args(&self.words).envs(&self.environment).current_dir(&self.folder);
        // A server may log its secrets.
        let output = command.stdin(Stdio::null()).stderr(Stdio::null()).output().context("it cannot be examined")?;
        serde_json::from_slice(&output.stdout)
            .ok()
            .with_context(|| format!("its examination ended ({})", output.status))
    }
}
