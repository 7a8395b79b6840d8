use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use onceguard::{Component, Document, Error, Guard, MemoryLedger, SigningKey};
use serde_json::{Value, json};

use crate::component::{self, room};
use crate::exit::{Exit, Problem};
use crate::terminal::Out;
use crate::{diagnostics, review};

/// Every JSON reader keeps a number up to this one exact.
const MAX_REVISION: u64 = (1 << 53) - 1;

#[derive(clap::Args)]
pub struct Args {
    /// The policy that no later policy or option will loosen
    policy: PathBuf,
    /// The component to write
    #[arg(short, long, value_name = "OUT.wasm")]
    output: PathBuf,
    /// Sign it with this key
    #[arg(long, value_name = "NAME.key")]
    key: Option<PathBuf>,
    /// A host that has run this revision refuses lower ones from the same key
    #[arg(long, value_name = "N", default_value_t = 1, requires = "key")]
    #[arg(value_parser = clap::value_parser!(u64).range(..=MAX_REVISION))]
    revision: u64,
    /// Put this component of the `wrapper` world around the guard
    #[arg(long, value_name = "CODE.wasm")]
    wrap: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<Exit> {
    let key = args.key.map(SigningKey::from_file).transpose()?;
    let policy = Document::read(&args.policy)?;
    if policy.text.len() > room::MAX_POLICY_BYTES {
        let (bytes, most) = (policy.text.len(), room::MAX_POLICY_BYTES);
        let message = format!("`{}` has {bytes} bytes, and a sealed policy at most {most}", policy.name);
        return Err(Problem::refused(message, "seal what must bind, and give the rest with `--policy`").into());
    }
    match Guard::builder(MemoryLedger::default()).policy(&policy.name, &policy.text).lint(true).build() {
        Ok(guard) => diagnostics::print_warnings(&guard.settings().warnings),
        Err(Error::Policy(errors)) => {
            diagnostics::print_errors(&errors);
            return Ok(Exit::Refused);
        }
        Err(error) => return Err(error.into()),
    }

    let finish = |bytes: Vec<u8>| {
        let component = key.iter().fold(Component::from_bytes(bytes), |it, key| it.signed(key, args.revision));
        check_binds(&component, &policy.text).map(|()| component)
    };
    let guard = room::sealed(&policy.text)?;
    let sealed = match &args.wrap {
        None => finish(guard)?,
        Some(path) => {
            let wrapper = read_wrapper(path, &args.output)?;
            let help = "build it for the `wrapper` world of guard.wit, and the target wasm32-unknown-unknown";
            let unfit = || Problem::refused(format!("cannot wrap the guard in `{}`", path.display()), help);
            component::wrap(&guard, wrapper.bytes()).and_then(finish).with_context(unfit)?
        }
    };
    component::save(&sealed, &args.output)?;

    let signed = key.map(|key| format!("revision {}, signed by {}", args.revision, key.public_key()));
    let signed = signed.unwrap_or_else(|| "not signed".to_owned());
    Out::default().line(format!("sealed `{}` in `{}`: {signed}", policy.name, args.output.display()))?;
    Ok(Exit::Done)
}

fn read_wrapper(path: &Path, output: &Path) -> Result<Component> {
    let is_output = output.canonicalize().is_ok_and(|output| path.canonicalize().is_ok_and(|path| path == output));
    ensure!(!is_output, Problem::usage("the output would replace the wrapper", "name another file with `-o`"));
    Ok(Component::from_file(path)?)
}

/// Runs the very bytes that will be written, so that a file which cannot start never reaches a host.
fn check_binds(component: &Component, policy: &str) -> Result<()> {
    ensure!(room::policy(component.bytes())? == Some(policy), "the policy cannot be read back from the result");
    let guard = Guard::builder(MemoryLedger::default()).component(component.clone()).build()?;
    let in_force: Value = review::run(&guard, json!({"command": "policy"}))?;
    ensure!(in_force.get("sealed") == Some(&Value::Bool(true)), "the sealed policy is not in force in the result");
    Ok(())
}
