//! What an MCP gate adds to the list of tools: a key and a contract for each write, and the lookup.

use serde_json::{Map, Value, json};

use crate::base::order::Gather;
use crate::call::gate::{KEY_ARG, LOOKUP_TOOL, lists_key};
use crate::ledger::tx::Tx;
use crate::policy::options::GateOptions;
use crate::policy::{CONTRACT_MEMBER, Definition};
use crate::record::contract::{Class, Contract};
use crate::report::gate::{KeyState, opening};

const KEY_ABOUT: &str = "Optional. A new random UUID for each action that you intend. If the call fails or times out, \
    make it again with the same key and arguments: that is safe, since it takes effect once at most.";

/// For each write, the members to add to its `_meta` and to its schema's `properties`.
pub fn tools(tx: &Tx, gate: &GateOptions, server: &str, definitions: &[Value], pack: Option<&str>) -> Value {
    let additions = definitions.iter().filter_map(|tool| {
        let Definition { name, schema, .. } = Definition::of(tool)?;
        let (otherwise, cases) = tx.policy.contracts_of(server, tool, pack, None)?;
        let contracts: Vec<_> = cases.iter().map(|(_, contract)| &**contract).chain([&*otherwise]).collect();
        if contracts.iter().all(|contract| contract.class == Class::Read) {
            return None;
        }
        let key =
            (!lists_key(schema)).then(|| (KEY_ARG.to_owned(), json!({ "type": "string", "description": KEY_ABOUT })));
        let meta = json!({ CONTRACT_MEMBER: contract(gate.memory_ms(tx.policy), &contracts) });
        Some((name.to_owned(), json!({ "properties": Map::from_iter(key), "meta": meta })))
    });
    json!({ "tools": additions.gather::<Map<_, _>>() })
}

/// The key is in an argument, since some gateways and SDKs drop `_meta`.
fn contract(memory_ms: u64, at_the_gate: &[&Contract]) -> Value {
    let rule = |states: &[KeyState], is: &str, silent: bool| {
        let openings: Vec<_> = states.iter().map(|state| opening(*state)).collect();
        let when = format!("result.error && {}.exists(it, result.text.startsWith(it))", json!(openings));
        json!({ "when": when, "is": is, "silent": silent })
    };
    // Only for a write that adds does `failed` mean a refusal. Any other may have failed half way.
    let is_refusal = at_the_gate.iter().all(|contract| contract.adds);
    let settled = [KeyState::Applied, KeyState::Fenced].into_iter().chain(is_refusal.then_some(KeyState::Failed));
    json!({
        "version": 1,
        "key": { "arg": KEY_ARG, "ttl": format!("{}s", memory_ms / 1000), "caches_errors": true },
        "outcome": [
            rule(&[KeyState::Running, KeyState::Unavailable], "unknown", true),
            rule(&[KeyState::Unknown, KeyState::Forgotten], "unknown", false),
            rule(&[KeyState::NotApplied, KeyState::Refused], "not-applied", true),
            rule(&[KeyState::Fenced, KeyState::Conflict], "not-applied", false),
            rule(&[KeyState::Failed], "failed", false),
            rule(&[KeyState::Applied], "applied", false),
        ],
        "read_back": {
            "tool": LOOKUP_TOOL,
            "args": "{'key': key, 'first_sent': sent_at, 'fence': true}",
            "matches": "[result.json].filter(found, found.key == key && found.state == 'applied')",
            "complete": format!("result.json.state in {}", json!(settled.collect::<Vec<_>>())),
            "returns": "match.?result",
            "fences": true,
        },
    })
}

/// It is marked as a read because even a fence changes nothing at the service.
pub fn lookup_tool() -> Value {
    json!({
        "name": LOOKUP_TOOL,
        "description": "Says what became of the call that carried an `idempotency_key`. The state is applied (with \
            its result), failed, running, unknown, absent (not seen so far), fenced (it did not happen and never \
            will) or forgotten. Use it after a timeout, if you do not want to make the call again.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "key": { "type": "string", "description": "The call's `idempotency_key`." },
                "fence": { "type": "boolean", "description": "If the key is absent, refuse it from now on." },
                "first_sent": { "type": "string", "description": "When the key was first used, in RFC 3339." },
            },
            "required": ["key"],
        },
        "annotations": { "readOnlyHint": true, "openWorldHint": false },
    })
}
