//! Tells each driver story to the async driver, as tests/contract/driver-stories/README.md says.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use onceguard::{
    Answer, BoxFuture, Call, Component, Dispatch, Guard, MemoryLedger, Outcome, OutcomeKind, Runtime, Silence,
};
use tokio::sync::oneshot;

use crate::support::intercepted::Intercepted;
use crate::support::json;
use crate::support::sim::Sim;

/// More than the loop needs to do all that it can without the story's next line. Each takes a virtual second.
const TURNS: usize = 16;

/// Runs each hook in a later turn than its caller's, as a thread would, so that a call can be dropped during one.
struct Deferring(Arc<Sim>);

impl Runtime for Deferring {
    fn now(&self) -> u64 {
        self.0.now()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture {
        self.0.sleep(duration)
    }

    fn spawn(&self, task: BoxFuture) {
        self.0.spawn(task);
    }

    fn unblock(&self, job: Box<dyn FnOnce() + Send>) {
        self.0.spawn(Box::pin(async { job() }));
    }
}

fn ending(word: &str) -> Result<Outcome, Silence> {
    match word.split_once('=') {
        Some(("returned", value)) => Ok(Outcome::returned(value)),
        Some(("raised", message)) => Ok(Outcome::raised("Error", message)),
        _ if word == "not-sent" => Ok(Outcome::not_sent("no connection")),
        _ => Err(Silence::disconnected()),
    }
}

fn words_of(answer: &Answer) -> BTreeSet<String> {
    let body = answer.outcome.as_ref().and_then(|outcome| match outcome.kind {
        OutcomeKind::Returned => Some(format!("returned={}", outcome.value)),
        OutcomeKind::Raised => Some(format!("raised={}", json(&outcome.value)["message"].as_str().unwrap())),
        _ => None,
    });
    let notice = answer.notice.as_ref().map(|notice| format!("notice={notice}"));
    let marks = [answer.is_error().then_some("error"), answer.is_in_doubt().then_some("in-doubt")];
    body.into_iter().chain(notice).chain(marks.into_iter().flatten().map(str::to_owned)).collect()
}

fn tell(component: &Component, story: &str) {
    let sim = Sim::new();
    // It may block, as far as the driver knows, so its hooks go through `unblock`.
    let ledger = Intercepted::new(MemoryLedger::new(), |transaction, flush| transaction.commit(flush));
    let builder = Guard::builder(ledger).component(component.clone()).cache_folder(None);
    let guard = builder.runtime(Deferring(sim.clone())).policy("story.txt", story).build().unwrap();
    let hooks = || -> Vec<String> {
        let log = guard.ledger().read_log(0, u32::MAX).unwrap();
        log.iter().map(|entry| json(&entry.event)["hook"].as_str().unwrap().to_owned()).collect()
    };

    let (started, answered) = (Mutex::new(VecDeque::new()), Mutex::new(None));
    let tools = |dispatch: Dispatch| {
        let (end, ended) = oneshot::channel();
        started.lock().unwrap().push_back((format!("{} {}", dispatch.tool, dispatch.args), end));
        ended.map(|ended| ended.unwrap())
    };
    let mut call = Box::pin(async {
        let answer = guard.call(Call::new("chat", "charge", r#"{"amount":500}"#), &tools).await;
        *answered.lock().unwrap() = Some(words_of(&answer));
        let _ = answer.deliver().await;
    })
    .left_future()
    .fuse();

    let (mut running, mut expected_hooks) = (HashMap::new(), Vec::new());
    for line in story.lines().skip(1).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match *line.splitn(3, ' ').collect::<Vec<_>>() {
            ["needs", _] => continue,
            [cancel @ ("cancel" | "cancel-in-first-hook")] => {
                if cancel == "cancel-in-first-hook" {
                    sim.run(async { _ = (&mut call).now_or_never() });
                }
                call = std::future::ready(()).right_future().fuse();
                answered.lock().unwrap().get_or_insert(["cancelled".to_owned()].into());
            }
            ["end", name, word] => {
                let end: oneshot::Sender<_> = running.remove(name).unwrap();
                assert!(end.send(ending(word)).is_ok(), "nobody listens: {line}");
            }
            ["run", name, request] => {
                let (started, end) = started.lock().unwrap().pop_front().expect(line);
                assert_eq!(started, request);
                running.insert(name, end);
            }
            ["hook", ..] if line.ends_with("=> trap") || line.ends_with("=> stray-pass") => {}
            ["hook", ..] => expected_hooks.extend(line["hook ".len()..].split(" => ").next()),
            ["answer", ..] => {
                let expected = line.split(' ').skip(1).filter(|word| !word.starts_with("function="));
                assert_eq!(answered.lock().unwrap().take(), Some(expected.map(str::to_owned).collect()));
            }
            _ => panic!("there is no such line: {line}"),
        }
        for _ in 0..TURNS {
            sim.run(async { _ = (&mut call).now_or_never() });
            sim.stall(1);
        }
        assert_eq!(hooks().get(..expected_hooks.len()).unwrap_or(&hooks()), expected_hooks);
    }
    assert_eq!(hooks(), expected_hooks);
    assert!(started.lock().unwrap().is_empty(), "a tool was run that the story does not name");
}

#[test]
fn the_driver_does_as_each_story_says() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut build = Command::new(root.join("guest/build"));
    let built = build.args(["--wrapper", "story-guard"]).stderr(Stdio::inherit()).output().unwrap();
    assert!(built.status.success());
    let component = Component::from_file(String::from_utf8(built.stdout).unwrap().trim_end()).unwrap();

    let (mut told, mut failed) = (0, Vec::new());
    for entry in root.join("tests/contract/driver-stories").read_dir().unwrap() {
        let Some(path) = Some(entry.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "txt"))
        else {
            continue;
        };
        let text = std::fs::read_to_string(path).unwrap();
        let mut stories = text.split("\nstory ");
        assert_eq!(stories.next().unwrap().lines().next(), Some("driver-stories 1"));
        for story in stories {
            told += 1;
            if catch_unwind(AssertUnwindSafe(|| tell(&component, story))).is_err() {
                failed.extend(story.lines().next().map(str::to_owned));
            }
        }
    }
    assert!(told > 0 && failed.is_empty(), "of {told} stories, these failed: {failed:#?}");
}
