//! What a host says about itself in `configure`.

use serde::{Deserialize, Serialize};

use super::{Limits, Policy, duration_ms};
use crate::base::diagnostic::Diagnostic;
use crate::record::openness::DEFAULT_RETENTION_MS;

/// Values are walked recursively, and the component's stack holds this many levels with room to spare.
const DEEPEST_ALLOWED: usize = 512;
/// Clients refuse tool names longer than 64 characters, and some put the server's name in front.
const LONGEST_SUFFIX: usize = 32;

/// Far longer than callers wait, since an answer that the gate hears spares a person the question.
const DEFAULT_GATE_TIMEOUT_MS: u64 = 5 * 60 * 1000;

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
    pub gate: Option<GateOptions>,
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct GateOptions {
    pub protocol: Protocol,
    #[serde(default)]
    pub require_key: bool,
    retention: Option<String>,
    timeout: Option<String>,
    #[serde(skip)]
    retention_ms: Option<u64>,
    #[serde(skip)]
    pub timeout_ms: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    Mcp,
    Http,
}

impl GateOptions {
    fn read_durations(&mut self) -> Result<(), Diagnostic> {
        let read = |name, text: &Option<String>| match text.as_deref().map(|text| duration_ms(name, text)).transpose() {
            Ok(Some(..1000)) => Err(Diagnostic::plain(format!("a gate's `{name}` must be a second or more"), None)),
            read => {
                read.map_err(|(message, help)| Diagnostic::plain(format!("a gate's `{name}`: {message}"), Some(help)))
            }
        };
        self.retention_ms = read("retention", &self.retention)?;
        self.timeout_ms = read("timeout", &self.timeout)?.unwrap_or(DEFAULT_GATE_TIMEOUT_MS);
        Ok(())
    }

    /// How long every key is kept. It is the same for all tools, since a lookup names none.
    pub fn memory_ms(&self, policy: &Policy) -> u64 {
        self.retention_ms.max(policy.contract_by_name("", "").retention_ms).unwrap_or(DEFAULT_RETENTION_MS)
    }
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
            gate: None,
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
        if options.gate.is_some() && (options.shadow || !options.runs_tools) {
            return Err(Diagnostic::plain("a gate must run tools, and cannot run in shadow", None));
        }
        options.gate.as_mut().map(GateOptions::read_durations).transpose()?;
        let has_agent = options.runs_tools && !options.shadow && options.gate.is_none();
        options.agent_tool = has_agent.then(|| match options.tool_suffix.as_str() {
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
