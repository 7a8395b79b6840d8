//! A task done once with no fault, the day before an episode, so that the guard can learn from it.

use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use fastrand::Rng;

use crate::catalog::{HOUR, MINUTE};
use crate::clock::{Clock, START};
use crate::errors::Errors;
use crate::fault::Plan;
use crate::gate::{FaultSide, Gate};
use crate::guarded::Host;
use crate::task::Task;
use crate::wire::Wire;
use crate::world::World;

const SCOPE: &str = "rehearsal";
const BEGINS_AT: u64 = START - 24 * HOUR;
/// Longer than the guard goes on reading for one tool.
const TIME_TO_LEARN_MS: u64 = 10 * MINUTE;

/// Only the host's ledger keeps anything of it. The episode's services start empty, as under every other condition.
pub fn play(host: &Host, task: &Task, clock: &Clock) -> Result<()> {
    let world = World::new(host.contract, host.delay, Plan::Mix { percent: 0 }, Rng::with_seed(0), BEGINS_AT);
    let gate = host.gate.as_ref().map(|setup| Gate::open(setup, Errors::Plain, FaultSide::BeforeGate));
    let world = Arc::new(Mutex::new(world.with_other_ids().behind(gate)));
    let wire = Wire::new(clock.clone(), Errors::Plain, world, false);
    clock.run_from(BEGINS_AT, async {
        let mut last_id = None;
        for (number, step) in task.steps.iter().enumerate() {
            let (seen, _) = host
                .call(&wire, SCOPE, &format!("rehearsal-{number}"), step.write.tool, &step.args_after(last_id))
                .await?;
            // An equal step that follows on purpose is held for a confirmation, and would teach nothing more.
            ensure!(!seen.error || seen.hold.is_some(), "step {} of the rehearsal failed: {seen:?}", number + 1);
            last_id = seen.id();
        }
        clock.sleep(TIME_TO_LEARN_MS).await;
        Ok(())
    })?
}
