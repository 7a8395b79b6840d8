//! The ledger fails while a request is out, as when the disk fills up, and works again after the call has ended.

use onceguard::{Dispatch, Guard, Tools};

use crate::support::faulty::Faulty;
use crate::support::service::Fault;
use crate::support::{BARE, World, charge};

#[test]
fn how_the_request_ended_is_recorded_once_there_is_room_with_no_further_call() {
    for (fault, state, retried) in [
        (None, "applied", "joined"),
        (Some(Fault::Slow(30)), "applied", "joined"),
        (Some(Fault::AnswerLost), "unknown", "needs-person"),
    ] {
        let ledger = Faulty::default();
        let world = World::with(Guard::builder(ledger.clone()), BARE);
        fault.into_iter().for_each(|fault| world.service.cue(fault));
        let tools = |dispatch: Dispatch| {
            ledger.go_down();
            world.service.run(dispatch)
        };
        let answer = world.sim.run(world.guard.call(charge(), &tools));
        assert!(world.sim.run(answer.deliver()).is_err());
        world.sim.pass(120);
        ledger.come_back();
        world.sim.pass(5);
        assert_eq!(world.states(), [state], "{fault:?}");
        assert_eq!((world.call(charge()).code.as_str(), world.service.charges()), (retried, 1), "{fault:?}");
        let operations = ledger.plan().operations;
        world.sim.pass(60);
        assert_eq!(ledger.plan().operations, operations, "{fault:?}: it is still being offered");
    }
}
