//! What a host says about itself in `configure`.

use serde::{Deserialize, Serialize};

use super::Limits;
use crate::base::diagnostic::Diagnostic;

/// Values are walked recursively, and the component's stack holds this many levels with room to spare.
const DEEPEST_ALLOWED: usize = 512;
/// Clients refuse tool names longer than 64 characters, and some put the server's name in front.
const LONGEST_SUFFIX: usize = 32;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Options {
    pub runs_tools: bool,
    tool_suffix: String,
    /// The name of the agent's tool, where one is offered.
    #[serde(skip)]
    pub agent_tool: Option<String>,
    pub ledger: Option<String>,
    pub shadow: bool,
    pub repeat: Option<RepeatOption>,
    pub lint: bool,
    pub draft_pack: Option<DraftPack>,
    max_message_bytes: usize,
    max_depth: usize,
    max_policy_bytes: usize,
    max_result_bytes: usize,
}

/// The values of the option `repeat`. There is no "allow", since an option must not loosen a policy.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RepeatOption {
    Auto,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DraftPack {
    pub name: String,
    pub text: String,
}

impl Default for Options {
    fn default() -> Self {
        let limits = Limits::default();
        Options {
            runs_tools: true,
            tool_suffix: String::new(),
            agent_tool: None,
            ledger: None,
            shadow: false,
            repeat: None,
            lint: false,
            draft_pack: None,
            max_message_bytes: limits.message_bytes,
            max_depth: limits.depth,
            max_policy_bytes: limits.policy_bytes,
            max_result_bytes: limits.result_bytes,
        }
    }
}

impl Options {
    pub fn parse(text: &str) -> Result<Options, Diagnostic> {
        let mut options: Options = serde_json::from_str(text)
            .map_err(|error| Diagnostic::plain(format!("the host's options are not valid: {error}"), None))?;
        if !(1..=DEEPEST_ALLOWED).contains(&options.max_depth) {
            let help = format!("give a depth from 1 to {DEEPEST_ALLOWED}");
            return Err(Diagnostic::plain(format!("`max-depth` cannot be `{}`", options.max_depth), Some(help)));
        }
        let fits_a_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        if options.tool_suffix.len() > LONGEST_SUFFIX || !options.tool_suffix.chars().all(fits_a_name) {
            let help = format!("use at most {LONGEST_SUFFIX} ASCII letters, digits, `_` and `-`");
            return Err(Diagnostic::plain("`tool-suffix` cannot be part of a tool's name", Some(help)));
        }
        options.agent_tool = (options.runs_tools && !options.shadow).then(|| match options.tool_suffix.as_str() {
            "" => "onceguard".to_owned(),
            suffix => format!("onceguard_{suffix}"),
        });
        Ok(options)
    }

    pub fn limits(&self) -> Limits {
        Limits {
            message_bytes: self.max_message_bytes,
            depth: self.max_depth,
            policy_bytes: self.max_policy_bytes,
            result_bytes: self.max_result_bytes,
        }
    }
}
