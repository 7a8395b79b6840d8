//! What all sessions of one proxy share: the guard, and how it is used.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceguard::{BoxFuture, Builder, Dispatch, Document, Error, Guard, Outcome, Runtime, Silence, Tokio};
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::lock;
use crate::ops::background::Background;
use crate::ops::gate::{DRAIN, GateOptions};
use crate::ops::metrics::Metrics;
use crate::ops::naming;
use crate::ops::repeat::build_holding_repeats;
use crate::ops::report::log;
use crate::ops::surveys::Surveys;
use crate::recent::Recent;

#[derive(Clone, Debug)]
pub struct Options {
    /// The server's name in the ledger and in policies.
    pub server: String,
    /// The scope of every call. Without it, a call's scope is its conversation, or else `default_scope`.
    pub scope: Option<String>,
    pub default_scope: String,
    /// Begins in each scope at its first call.
    pub task: Option<Document>,
    /// Whether a known server gets its pack.
    pub recognise: bool,
    /// Whether the guard learns to find writes, and uses what its ledger has learned.
    pub learn: bool,
    /// Whether open writes are read back with no agent asking.
    pub background: bool,
    /// Whether every proxy with this server's name reaches the same data. If not, the background reads only this
    /// proxy's own scopes: one command can reach other data from another folder, where a write would seem missing.
    pub name_says_which_data: bool,
    pub shadow: bool,
    /// `--repeat auto`.
    pub holds_repeats: bool,
    /// How long a `wait` of the guard's own tool may take.
    pub patience: Duration,
    pub max_message_bytes: usize,
    /// How long answers are still taken once either side has gone.
    pub grace: Duration,
    /// Set for a gate, which has no use for scopes, tasks, learning, shadow or repeats.
    pub gate: Option<GateOptions>,
}

impl Options {
    pub fn new(server: String, default_scope: String) -> Self {
        Self {
            server,
            scope: None,
            default_scope,
            task: None,
            recognise: true,
            learn: true,
            background: true,
            name_says_which_data: false,
            shadow: false,
            holds_repeats: false,
            // The official clients give up on a call after a minute.
            patience: Duration::from_secs(50),
            max_message_bytes: 16 << 20,
            grace: Duration::from_secs(3),
            gate: None,
        }
    }

    pub(crate) fn is_gate(&self) -> bool {
        self.gate.is_some()
    }

    /// How long calls go on after a signal, if the client is on stdio. A gate would rather be killed by a client that
    /// cannot wait than cut a write off.
    pub(crate) fn drain_or(&self, usual: Duration) -> Duration {
        if self.is_gate() { DRAIN } else { usual }
    }

    fn build(&self, builder: &Builder) -> Result<Guard, Error> {
        match &self.gate {
            Some(gate) => gate.build(builder),
            None if self.holds_repeats => build_holding_repeats(builder, log),
            None => builder.build(),
        }
    }
}

pub struct Proxy {
    pub(crate) options: Options,
    pub(crate) metrics: Metrics,
    pub(crate) surveys: Surveys,
    pub(crate) background: Background,
    /// The attempts whose outcome a client's user has been asked for.
    pub(crate) asked: Mutex<Recent<(String, u64), (), 1024>>,
    stopping: AtomicBool,
    builder: Builder,
    /// The guard in force, and how many came before it.
    guard: watch::Sender<(Guard, u64)>,
    /// Forgetting a scope costs one more `begin`, which changes nothing.
    begun: Mutex<Recent<String, (), 256>>,
    executor: Executor,
}

impl Proxy {
    pub fn new(builder: Builder, options: Options) -> Result<Arc<Self>, Error> {
        keep_little_freed_memory();
        let executor = Executor(watch::Sender::new(()));
        let suffix = naming::tool_suffix(&options.server);
        let builder = builder.runtime(executor.clone()).tool_suffix(&suffix).shadow(options.shadow);
        let guard = options.build(&builder)?;
        let (metrics, surveys, background, asked, stopping, begun) = Default::default();
        Ok(Arc::new(Self {
            options,
            metrics,
            surveys,
            background,
            asked,
            stopping,
            builder,
            guard: watch::Sender::new((guard, 0)),
            begun,
            executor,
        }))
    }

    /// Reads the policies and the component again, and blocks while it compiles. On failure nothing changes.
    /// Open writes are in the ledger, so the new guard has them; calls under way end on the old one.
    pub fn reload(&self) -> Result<(), Error> {
        let guard = self.options.build(&self.builder);
        self.metrics.reloads.count(if guard.is_ok() { "ok" } else { "failed" });
        let guard = guard?;
        self.guard.send_modify(|current| *current = (guard, current.1 + 1));
        Ok(())
    }

    pub(crate) fn guard(&self) -> (Guard, u64) {
        self.guard.borrow().clone()
    }

    /// Completes once a reload has replaced the guard of this generation.
    pub(crate) async fn replaces(&self, generation: u64) {
        let _ = self.guard.subscribe().wait_for(|(_, current)| *current != generation).await;
    }

    /// From now on no write leaves, in any session. Those that are out are still heard and read back.
    pub(crate) fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    /// Records nothing more after this long. Each call that is left would wait its turn for a ledger that is down, and
    /// block the runtime meanwhile, timers included. Its write stays in flight, as after a crash.
    pub(crate) fn give_up_after(self: &Arc<Self>, patience: Duration) {
        let proxy = Arc::downgrade(self);
        let _ = std::thread::Builder::new().spawn(move || {
            std::thread::sleep(patience);
            proxy.upgrade().inspect(|proxy| proxy.guard().0.abandon());
        });
    }

    /// Fails with the reason if there is a task and it is not in force in this scope.
    pub(crate) async fn begin(&self, guard: &Guard, scope: &String) -> Result<(), String> {
        let Some(task) = self.options.task.as_ref().filter(|_| lock(&self.begun).get(scope).is_none()) else {
            return Ok(());
        };
        review(guard, json!({"command": "begin", "scope": scope, "task": {"name": task.name, "text": task.text}}))
            .await?;
        lock(&self.begun).insert(scope.clone(), ());
        Ok(())
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.executor.track(task)
    }

    /// Waits until no call runs and no late result is being recorded.
    pub(crate) async fn idle(&self) {
        self.executor.0.closed().await;
    }
}

/// Once glibc has freed one large block, it keeps up to 64 MB that each thread has freed. A fixed limit stops that, so
/// that a compile or a large message does not stay with the proxy for life.
fn keep_little_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for setting in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: `mallopt` takes no pointer, and these settings only decide when memory goes back to the system.
        unsafe { libc::mallopt(setting, 2 << 20) };
    }
}

/// Runs a review command that needs no tool. Gives its details, or the guard's reason for refusing it.
pub(crate) async fn review(guard: &Guard, command: Value) -> Result<String, String> {
    let no_tools = |_| async { Ok::<_, Silence>(Outcome::not_sent("no tool can be run for this command")) };
    let answer = guard.review(&command.to_string(), &no_tools).await;
    let _ = answer.deliver().await;
    if answer.code == "ok" { Ok(answer.details) } else { Err(answer.notice.unwrap_or(answer.code)) }
}

/// A dispatch's `send_by` on the transport's clock.
pub(crate) fn send_by(dispatch: &Dispatch) -> Option<Instant> {
    Instant::now().checked_add(dispatch.time_left())
}

tokio::task_local! {
    static TURN: Cell<Option<oneshot::Sender<()>>>;
}

/// Runs a call until it has been sent, made to wait or answered, and gives what is left of it. Taking calls in turn
/// keeps their order, for the guard and for the server. A read is over by then, and never needs a task.
pub(crate) async fn take_turn(call: impl Future<Output = ()> + Send + 'static) -> Option<BoxFuture> {
    let (end, ended) = oneshot::channel();
    let mut call: BoxFuture = Box::pin(TURN.scope(Cell::new(Some(end)), call));
    tokio::select! {
        biased;
        () = &mut call => None,
        _ = ended => Some(call),
    }
}

pub(crate) fn end_turn() {
    let _ = TURN.try_with(Cell::take);
}

/// Tokio, with the guard's tasks counted so that the proxy can wait for them.
#[derive(Clone)]
struct Executor(watch::Sender<()>);

impl Executor {
    fn track(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        let counted = self.0.subscribe();
        tokio::spawn(async move {
            task.await;
            drop(counted);
        })
    }
}

impl Runtime for Executor {
    fn now(&self) -> u64 {
        Tokio.now()
    }

    fn elapsed(&self) -> Option<Duration> {
        Tokio.elapsed()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture {
        // Only when it is polled: the driver sets a request's timer before it lets the request be queued.
        Box::pin(async move {
            end_turn();
            tokio::time::sleep(duration).await;
        })
    }

    fn spawn(&self, task: BoxFuture) {
        if tokio::runtime::Handle::try_current().is_ok() {
            self.track(task);
        }
    }

    fn unblock(&self, job: Box<dyn FnOnce() + Send>) {
        Tokio.unblock(job);
    }
}
