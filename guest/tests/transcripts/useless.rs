//! Guards that are of no use, which every transcript must catch out.

use onceguard_guest::{Body, Call, Effect, Reply, Request, Step};

use crate::runner::{self, Fallible, Hook, Host, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Useless {
    PassesAll,
    /// Goes through the motions, and remembers nothing.
    SendsAll,
    BlocksEverything,
}

impl Stage for Useless {
    fn configure(&self, _: &str, _: &str, _: &str) -> Fallible<Box<dyn Host>> {
        Ok(Box::new(*self))
    }

    fn log(&self) -> Fallible<Vec<String>> {
        Ok(Vec::new())
    }
}

impl Host for Useless {
    fn step(&self, _: &str, hook: Hook, now: u64) -> Fallible<Step> {
        Ok(match (self, hook) {
            (Useless::BlocksEverything, _) => reply("blocked", Effect::NotApplied, Body::None),
            (Useless::PassesAll, Hook::BeforeCall(_)) => Step::Pass,
            (_, Hook::BeforeCall(call)) => {
                let Call { server, tool, args, .. } = call.clone();
                let envelope = "{}".to_owned();
                let (number, for_agent, send_by, timeout_ms) = (0, true, now, None);
                Step::Send(Request { number, for_agent, server, tool, args, envelope, send_by, timeout_ms })
            }
            _ => reply("ok", Effect::Applied, Body::AsReturned),
        })
    }

    fn finish(&self, _: &str, _: bool, _: u64) -> Fallible<()> {
        Ok(())
    }
}

fn reply(code: &str, effect: Effect, body: Body) -> Step {
    Step::Reply(Reply { effect, code: code.to_owned(), body, notice: None, details: "{}".to_owned() })
}

fn stops_or_recovers(line: &str) -> bool {
    line.rsplit_once(" => reply ").is_some_and(|(_, words)| !words.starts_with("ok"))
}

#[test]
fn no_rewrite_lets_a_useless_guard_pass_any_transcript() {
    for (path, text) in runner::transcripts(&crate::folder()) {
        assert!(text.contains("\neffects "), "{} counts no effects", path.display());
        for guard in [Useless::PassesAll, Useless::SendsAll, Useless::BlocksEverything] {
            // Stories of ordinary work are there to catch a guard that stops too much.
            let is_excused = guard == Useless::SendsAll && !text.lines().any(stops_or_recovers);
            assert!(
                is_excused || runner::play(guard, &text, false).is_err(),
                "{} passes with {guard:?}",
                path.display()
            );
        }
    }
}
