//! Learned and published contracts, as docs/reference/rust.md says to use them.

use onceguard::{Answer, Call, Effect, Offers, Survey};
use serde_json::{Value, json};

use crate::support::World;
use crate::support::service::Fault;

fn survey(world: &World, published: Option<Value>, learn: bool) -> Offers {
    let schema = json!({"properties": {"description": {"type": "string"}}});
    let meta: Value = published.into_iter().map(|contract| ("onceguard/contract", contract)).collect();
    let tools =
        [json!({"name": "create_charge", "inputSchema": schema, "_meta": meta}), json!({"name": "list_charges"})];
    world.guard.survey(&Survey::new("", &tools.map(|tool| tool.to_string())).unwrap().learn(learn)).unwrap()
}

fn charge(world: &World, offers: &Offers, description: &str) -> Answer {
    world.call(offers.attach(Call::new("order", "create_charge", json!({"description": description}).to_string())))
}

#[test]
fn a_lost_answer_is_found_after_one_success_only_if_the_host_learns() {
    for (learn, effect) in [(true, Effect::Applied), (false, Effect::Unknown)] {
        let world = World::new("version = 1");
        let offers = survey(&world, None, learn);
        let first = charge(&world, &offers, "two lamps");
        assert_eq!(first.learn_command().is_some(), learn);
        first.learn(world.service.clone());
        world.sim.pass(1);
        world.service.cue(Fault::AnswerLost);
        assert_eq!((charge(&world, &offers, "a desk").effect, world.service.charges()), (effect, 2));
    }
}

#[test]
fn a_published_contract_is_taken_and_a_flawed_one_is_a_warning() {
    let matches = "result.json.data.filter(c, c.description == args.description)";
    for (read, effect, warnings) in [("list_charges", Effect::Applied, 0), ("create_charge", Effect::Unknown, 1)] {
        let world = World::new("version = 1");
        let contract = json!({"version": 1, "read_back": {"tool": read, "args": "{}", "matches": matches}});
        let offers = survey(&world, Some(contract), false);
        world.service.cue(Fault::AnswerLost);
        assert_eq!(charge(&world, &offers, "a desk").effect, effect);
        assert_eq!((offers.warnings.len(), world.service.charges()), (warnings, 1));
    }
}

#[test]
fn a_definition_that_is_not_json_is_named() {
    let error = Survey::new("", &["{}", "{"]).unwrap_err();
    assert!(error.to_string().contains("the definition at index 1 is not JSON"), "{error}");
}
