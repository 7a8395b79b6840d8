use super::*;

fn each(script: &str, member: &str) -> Vec<Value> {
    commands(script).as_array().unwrap().iter().map(|command| command[member].clone()).collect()
}

fn effects(script: &str) -> String {
    each(script, "effect").iter().map(|effect| effect.as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_example_has_its_effects() {
    let examples = include_str!("examples.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let wrong = examples.filter_map(|line| {
        let (expected, script) = line.split_once(": ").unwrap();
        let found = effects(&script.replace('⏎', "\n"));
        (found != expected).then(|| format!("{line} is `{found}`"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn loops_and_chains_are_marked() {
    assert_eq!(each("ls; for n in 1 2; do gh issue close $n; done; ls", "repeats"), [false, true, false]);
    assert_eq!(each("cat ids | xargs -I{} sh -c 'gh issue comment {}'", "repeats"), [false, true]);
    assert_eq!(each("make &&\n echo $(date) | wc; ls || ls", "chained"), [false, true, true, true, false, false]);
}

#[test]
fn facts_survive_what_a_retry_changes_and_nothing_else() {
    let facts = |script| each(script, "facts");
    let first = facts("gh issue create --title 'Lamp is dark' --body 'It does not light'");
    assert_eq!(first, facts("timeout 90 gh issue create -b Dark --title='Lamp is dark' 2>&1"));
    assert_ne!(first, facts("gh issue create --title 'Door is stuck' --body 'It does not light'"));
    let first = facts("curl -d amount=5 https://pay.example/charges");
    assert_eq!(first, facts("curl -sS --max-time 90 -X POST https://pay.example/charges --data amount=5"));
    assert_ne!(first, facts("curl -d amount=7 https://pay.example/charges"));
    assert_eq!(first, facts(r#"curl --json '{"note": "For the lamp", "amount": 5}' https://pay.example/charges"#));
    let first = facts("gh api repos/ada/shop/issues -f 'title=Lamp is dark' -f body=Dark");
    assert_eq!(first, facts("gh api repos/ada/shop/issues -f title='Lamp is dark' -f body='It does not light'"));
    assert_ne!(first, facts("gh api repos/ada/shop/issues -f 'title=Door is stuck' -f body=Dark"));
}

#[test]
fn a_script_past_a_limit_is_never_a_read() {
    for script in
        ["ls;".repeat(1000), "$(".repeat(10_000), format!("ls {}", "a ".repeat(20_000)), "env ".repeat(99) + "ls"]
    {
        assert!(effects(&script).contains("unknown"), "{}", clip(&script, 20));
    }
}

#[test]
fn any_text_is_read_to_its_end() {
    let pieces = [
        "'", "\"", "`", "$(", "$((", "$'", "(", ")", "<<", "<", ">", "2", "&", "|", "\\", "\n", " ", "#", "é", "for ",
        "sh -c ",
    ];
    let mut seed = 1_usize;
    for _ in 0..5000 {
        let mut pick = |_| {
            seed = seed.wrapping_mul(1_103_515_245).wrapping_add(12_345);
            pieces[(seed >> 16) % pieces.len()]
        };
        let noise: String = (0..12).map(&mut pick).collect();
        assert!(effects(&format!("npm publish\n{noise}")).starts_with("adds"), "{noise}");
    }
}

#[test]
fn a_list_of_words_is_one_command() {
    assert_eq!(effects(&quoted(&["echo", "it's; gh issue create"])), "reads");
    assert_eq!(effects(&quoted(&["bash", "-lc", "echo 'a' && gh issue create"])), "reads adds");
}
