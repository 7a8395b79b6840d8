use anyhow::Result;

use crate::exit::Exit;
use crate::server::{SignInArgs, block_on};
use crate::terminal::note;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sign_in: SignInArgs,
}

pub fn run(args: Args) -> Result<Exit> {
    note(match block_on(args.sign_in.open()?.log_out())? {
        true => "forgot the sign-in; the server's open writes will be read back in the account that signs in next",
        false => "there was no sign-in for this URL and account",
    });
    Ok(Exit::Done)
}
