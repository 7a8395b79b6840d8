mod check;
mod explain;
mod init;
mod inspect;
mod keygen;
mod learn;
mod learned;
mod probe;
mod pull;
mod push;
mod schema;
mod seal;
pub(super) mod survey;
mod test;

use anyhow::Result;

use crate::exit::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Draft a policy from an MCP server's tools, or from an OpenAPI document
    Init(init::Args),
    /// Find errors and unsafe contracts in policies
    Check(check::Args),
    /// Say what the guard does for each of an MCP server's tools
    Explain(explain::Args),
    /// Run the cases that are kept beside a policy
    Test(test::Args),
    /// Make one real write, and see whether its key is honoured and its read-back finds it
    Probe(probe::Args),
    /// Make writes at a test account, so that the guard learns which read shows each
    Learn(learn::Args),
    /// Print what a ledger has learned as a policy, or forget some of it
    Learned(learned::Args),
    /// Print the JSON Schema of a policy, for editors
    Schema,
    /// Make a key pair for signing components
    Keygen(keygen::Args),
    /// Make one component of the guard and a policy that nothing can loosen, and sign it
    Seal(seal::Args),
    /// Show a component's policy, signer, revision and imports
    Inspect(inspect::Args),
    /// Put a component in an OCI registry
    Push(push::Args),
    /// Get a component from an OCI registry
    Pull(pull::Args),
}

impl Command {
    pub fn run(self) -> Result<Exit> {
        match self {
            Self::Init(args) => init::run(args),
            Self::Check(args) => check::run(args),
            Self::Explain(args) => explain::run(args),
            Self::Test(args) => test::run(args),
            Self::Probe(args) => probe::run(args),
            Self::Learn(args) => learn::run(args),
            Self::Learned(args) => learned::run(args),
            Self::Schema => schema::run(),
            Self::Keygen(args) => keygen::run(args),
            Self::Seal(args) => seal::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Push(args) => push::run(args),
            Self::Pull(args) => pull::run(args),
        }
    }
}
