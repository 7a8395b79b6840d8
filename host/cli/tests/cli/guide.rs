//! Follows docs/guides/ship-a-policy.md: saves its files, runs its commands in one shell, and looks for its output.

use crate::desk::Desk;

const GUIDE: &str = include_str!("../../../../docs/guides/ship-a-policy.md");
const END_OF_COMMAND: &str = "--- status ";

/// `…` stands for any text.
fn fits(shown: &str, printed: &str) -> bool {
    match shown.split_once('…') {
        None => shown == printed,
        Some((start, rest)) => printed.strip_prefix(start).is_some_and(|printed| {
            (0..=printed.len()).filter_map(|skipped| printed.get(skipped..)).any(|printed| fits(rest, printed))
        }),
    }
}

#[test]
fn the_guide_works_as_written() {
    let desk = Desk::new();
    let mut commands: Vec<(&str, Vec<&str>)> = Vec::new();
    let parts: Vec<_> = GUIDE.split("```").collect();
    for [prose, block] in parts.as_chunks().0 {
        match block.split_once('\n').unwrap() {
            ("console", session) => session.lines().for_each(|line| match line.strip_prefix("$ ") {
                Some(command) => commands.push((command, Vec::new())),
                None => commands.last_mut().unwrap().1.push(line),
            }),
            (_, content) => {
                let name = prose.trim_end().strip_suffix("`:").expect("a file's name before its text");
                desk.write(name.rsplit('`').next().unwrap(), content);
            }
        }
    }
    assert!(commands.iter().any(|(command, _)| command.contains("proxy --guard")));
    let script = commands.iter().map(|(command, _)| format!("{command}\necho \"{END_OF_COMMAND}$?\"\n"));
    let printed = desk.shell(&format!("exec 2>&1\n{}", script.collect::<String>()), "").out;

    let mut rest = printed.as_str();
    for (command, shown) in commands {
        let (output, after) = rest.split_once(END_OF_COMMAND).unwrap();
        let status;
        (status, rest) = after.split_once('\n').unwrap();
        assert_eq!(status, command.split_once("# exits with ").map_or("0", |(_, code)| code), "{command}\n{output}");
        let mut lines = output.lines();
        for line in shown {
            assert!(lines.any(|printed| fits(line, printed)), "{command}\ndoes not print\n{line}\nbut\n{output}");
        }
    }
}
