//! A seeded simulation of several hosts on one ledger, with crashes, lost unflushed commits, clock skew, policy
//! changes and releases. It checks G1 to G5 against what the service really holds, and that every write finishes.
//!
//! `ONCEGUARD_SEEDS=0..200000` picks the seeds. One seed, as in `ONCEGUARD_SEEDS=17`, also prints its trace.
#![cfg(test)]

mod agent;
#[cfg(feature = "two-releases")]
mod earlier_release;
mod guards;
mod host;
#[path = "../support/ledger.rs"]
mod ledger;
mod on_call;
mod operator;
mod pruning;
mod service;
mod setup;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use guards::{Guards, HAS_EARLIER_RELEASE};
use world::World;

const USUAL_SEEDS: Range<u64> = 0..2000;
/// Later seeds that once found a fault, and that run with the usual ones.
const TELLING_SEEDS: [u64; 8] = [2248, 6027, 10251, 47013, 11045, 56706, 23446, 64753];
const MAX_REPORTED: usize = 8;

/// A run in which one of these never happened has stopped testing something.
const MUST_HAPPEN: [&str; 36] = [
    "reply ok",
    "reply recovered",
    "reply replayed",
    "reply joined",
    "reply not-applied",
    "reply failed",
    "reply suspended",
    "reply pending",
    "reply ask-later",
    "reply needs-person",
    "reply needs-release",
    "reply needs-confirmation",
    "reply halted",
    "resend under a key",
    "repair of a batch",
    "commit lost",
    "hook repeated",
    "verdict taken",
    "verdict refused",
    "replay after pruning",
    "scope pruned whole",
    "undeclared write",
    "resend under the agent's own key",
    "resend on a presumption",
    "resend for a look-alike",
    "look-alike sent after recovery",
    "key of an owed write",
    "agent waited",
    "hasty release refused",
    "lost write owed",
    "sweep found applied",
    "sweep found not-applied",
    "event taken",
    "event repeated",
    "every write erased",
    "replay after erasure",
];

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("ONCEGUARD_SEEDS") else { return USUAL_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("ONCEGUARD_SEEDS is a number, or a range such as 0..2000");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

#[test]
fn g1_to_g5_hold_and_every_write_finishes() {
    let seeds = seeds();
    let count = seeds.end - seeds.start;
    let guards = Guards::default();
    let mut happened = BTreeMap::<String, u64>::new();
    let mut violations = Vec::new();
    let telling = TELLING_SEEDS.into_iter().filter(|_| count > 1);
    for seed in seeds.chain(telling) {
        let mut world = World::new(seed, &guards, count == 1);
        if let Err(violation) = world.run() {
            violations.push(format!("seed {seed}: {violation}"));
            if violations.len() == MAX_REPORTED {
                break;
            }
        }
        for (what, times) in world.happened {
            *happened.entry(what).or_default() += times;
        }
    }
    assert!(violations.is_empty(), "\n{}\nONCEGUARD_SEEDS=N shows a seed's trace", violations.join("\n"));
    println!("{count} seeds: {happened:#?}");
    if count >= USUAL_SEEDS.end {
        let missing: Vec<_> = MUST_HAPPEN.iter().filter(|what| !happened.contains_key(**what)).collect();
        assert!(missing.is_empty(), "the simulation never reached {missing:?}");
        assert_eq!(happened.contains_key("hook of the earlier release"), HAS_EARLIER_RELEASE);
    }
}
