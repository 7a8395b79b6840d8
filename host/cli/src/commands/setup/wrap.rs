//! Puts the proxy in front of an entry, and takes it away again.

use std::path::Path;

use anyhow::Result;

use super::clients::{Client, Source};
use super::config::{self, Change};
use super::entry::{self, Entry, Fields, Wrapper};
use super::receipt::Receipt;
use super::remote;

/// Why an entry is left as it is, and what the user can do about it.
pub type Obstacle = String;

/// `proxy` has no server yet. `is_vouched_for` says that the user asked for this remote server by name.
pub fn with(mut proxy: Wrapper, client: Client, fields: &Fields, is_vouched_for: bool) -> Result<Fields, Obstacle> {
    let mut fields = fields.clone();
    match (fields.contains_key("command"), entry::url(&fields).is_some()) {
        (true, false) => proxy.server = local_command(&fields)?,
        (false, true) => {
            remote::check(client, &fields, is_vouched_for)?;
            proxy.flags.extend(remote::into_flags(client, &mut fields));
        }
        (true, true) => return Err("it has both a command and a URL; remove the one that is not used".into()),
        (false, false) => return Err("it has neither a command nor a URL".into()),
    }
    proxy.put_in(&mut fields);
    Ok(fields)
}

fn local_command(fields: &Fields) -> Result<Vec<String>, Obstacle> {
    let words = entry::words(fields).ok_or("its `command` is not a text, or its `args` not a list of texts")?;
    let program = words.first().map_or("", String::as_str);
    let place = ["experimental_environment", "environment_id"].into_iter().find_map(|key| entry::text(fields, key));
    let obstacle = if program.is_empty() {
        "its `command` is empty"
    } else if is_a_command_line(program) || program.starts_with('~') {
        "its `command` needs a shell; give the program alone, with no `~`, and the rest in `args`"
    } else if fields.get("sandboxEnabled") == Some(&true.into()) {
        "its sandbox would keep the proxy from the ledger; allow that folder, and add the proxy by hand"
    } else if fields.get("dev").is_some_and(|dev| dev.get("debug").is_some()) {
        "its debugger would start the proxy instead; remove `dev.debug` first"
    } else if place.is_some_and(|place| place != "local") {
        "it runs on another machine; install onceguard there, and add the proxy by hand"
    } else {
        return Ok(words);
    };
    Err(obstacle.into())
}

/// Cursor takes `npx -y shop` for a command. The space in `C:\Program Files\nodejs\npx` is only a folder's.
fn is_a_command_line(program: &str) -> bool {
    let path = Path::new(program);
    let name = path.file_name().filter(|_| path.parent().is_some_and(Path::is_dir)).unwrap_or(path.as_os_str());
    name.to_string_lossy().contains(' ') && !program.contains('$') && !path.is_file()
}

/// `earlier` is the entry before it was wrapped, if that is known. It only chooses between spellings.
pub fn without(proxy: &Wrapper, client: Client, fields: &Fields, earlier: Option<&Fields>) -> Fields {
    let mut fields = fields.clone();
    fields.remove("args");
    let Some((program, args)) = proxy.server.split_first() else {
        fields.remove("command");
        remote::from_flags(proxy, client, &mut fields, earlier);
        return fields;
    };
    fields.insert("command".into(), program.clone().into());
    if !args.is_empty() || earlier.is_none_or(|earlier| earlier.contains_key("args")) {
        fields.insert("args".into(), args.into());
    }
    fields
}

/// The changes that take out what `install` put in, and the text that follows.
pub fn undone<'a>(source: &Source, text: &str, entries: &'a [Entry]) -> Result<(Vec<Change<'a>>, String)> {
    let receipt = Receipt::of(&source.path);
    let earlier = receipt.as_ref().and_then(|it| config::entries(source, &it.before).ok()).unwrap_or_default();
    let change = |entry: &'a Entry| {
        let proxy = Wrapper::of(&entry.fields).filter(Wrapper::is_installed)?;
        let earlier = earlier.iter().find(|earlier| earlier.keys == entry.keys).map(|earlier| &earlier.fields);
        Some((entry, without(&proxy, source.client, &entry.fields, earlier)))
    };
    let changes: Vec<_> = entries.iter().filter_map(change).collect();
    let text = match receipt.filter(|receipt| receipt.is_for(text)) {
        Some(receipt) => receipt.before,
        None => config::with_changes(source, text, &changes)?,
    };
    Ok((changes, text))
}
