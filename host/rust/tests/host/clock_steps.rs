//! The wall clock is set forward while a write is in flight.

use onceguard::{Call, Dispatch, Effect, Outcome, Runtime, Silence, Tools};

use crate::support::service::Fault;
use crate::support::{World, charge, read_back};

/// The service may take 40 seconds over a charge, and a call waits for ten.
fn patient_world() -> World {
    World::new(&read_back(true).replace(r#""2s""#, r#""40s""#).replace(r#""20s""#, r#""10s""#))
}

#[test]
fn a_step_during_a_call_or_before_its_retry_is_no_proof_of_absence() {
    for steps_during_the_call in [true, false] {
        let world = patient_world();
        world.service.cue(Fault::Slow(35));
        let tools = |dispatch: Dispatch| {
            let (is_write, request) = (dispatch.for_agent, world.service.run(dispatch));
            let (sim, steps) = (world.sim.clone(), is_write && steps_during_the_call);
            async move {
                if !is_write {
                    return request.await;
                }
                // The connection breaks, and the service goes on with the charge.
                sim.spawn(Box::pin(async { drop(request.await) }));
                sim.step_clock(if steps { 60 } else { 0 });
                Err::<Outcome, _>(Silence::disconnected())
            }
        };
        let first = world.sim.run(world.guard.call(charge(), &tools));
        world.sim.run(first.deliver()).unwrap();
        world.sim.step_clock(if steps_during_the_call { 0 } else { 60 });
        assert_eq!((first.effect, world.call(charge()).effect), (Effect::Unknown, Effect::Unknown));
        world.sim.pass(40);
        assert_eq!((world.call(charge()).effect, world.service.charges()), (Effect::Applied, 1));
    }
}

#[test]
fn a_lost_write_is_proven_absent_once_the_step_is_long_past() {
    let world = patient_world();
    world.service.cue(Fault::RequestLost);
    assert_eq!(world.call(charge()).effect, Effect::Unknown);
    world.sim.step_clock(60);
    assert_eq!((world.call(charge()).effect, world.service.charges()), (Effect::Unknown, 0));
    world.sim.pass(600);
    assert_eq!((world.call(charge()).effect, world.service.charges()), (Effect::Applied, 1));
}

#[test]
fn a_call_that_comes_after_the_step_recovers_its_own_write_as_usual() {
    let world = World::new(&read_back(true));
    world.sim.step_clock(60);
    world.service.cue(Fault::RequestLost);
    let answer = world.call(Call::new("later", "create_charge", charge().args));
    assert_eq!((answer.effect, world.service.requests(), world.service.charges()), (Effect::Applied, 2, 1));
}
