//! A month after the run: pruning keeps what is open, stops every replay while the scope lives, and then leaves nothing.

use onceguard_guest::{Call, Outcome, OutcomeKind, Step};
use serde_json::{Value, json};

use crate::guards::Hook;
use crate::world::{Checked, World};

const MONTH_MS: u64 = 31 * 24 * 60 * 60 * 1000;
/// Pruning leaves tickets of its own.
const REVIEW_TICKETS: &str = "t/r";

impl World<'_> {
    pub fn check_pruning(&mut self) -> Checked {
        self.now += MONTH_MS;
        let open = self.listed(true);
        self.keep_the_scope_alive();
        self.prune()?;
        if self.listed(true) != open {
            return Err("pruning changed the open writes".to_owned());
        }
        let kept = self.listed(false);
        for (index, (call, write)) in std::mem::take(&mut self.sent_calls).into_iter().enumerate() {
            // A write that was kept may be safe to finish.
            if kept.iter().any(|kept| kept["id"] == write) {
                continue;
            }
            match self.bare_call(&format!("replay-{index}"), &call) {
                Step::Reply(reply) if reply.code != "ledger-error" => self.count("replay after pruning"),
                step => return Err(format!("after pruning, a replay of {call:?} gave {step:?}")),
            }
        }
        let certificate = self.command_on(0, &json!({ "command": "certify", "scope": "scope" })).details;
        if self.listed(true).is_empty() && ["unknown", "owed_writes"].iter().all(|list| certificate[list] == json!([]))
        {
            self.now += MONTH_MS;
            self.prune()?;
            // Contracts stay, and so does a count of the records that a read-back could mistake.
            let is_lasting = |key: &str| key.starts_with(['p', 'q']) || key.ends_with("/pruned");
            if let Some(key) = self.ledger.keys().find(|key| !is_lasting(key) && !key.starts_with(REVIEW_TICKETS)) {
                return Err(format!("pruning an ended scope left the row {key}"));
            }
            self.count("scope pruned whole");
        }
        Ok(())
    }

    fn listed(&mut self, open: bool) -> Vec<Value> {
        self.command_on(0, &json!({ "command": "list", "open": open })).details["writes"].as_array().unwrap().clone()
    }

    fn prune(&mut self) -> Checked {
        let mut after = Value::Null;
        loop {
            let page = self.command_on(0, &json!({ "command": "prune", "after": after }));
            self.trace(|| format!("  {}", page.details));
            after = page.details["next"].clone();
            match (page.code.as_str(), &after) {
                ("ok", Value::Null) => return Ok(()),
                ("ok", _) => {}
                (code, _) => return Err(format!("pruning ended in `{code}`")),
            }
        }
    }

    fn bare_call(&mut self, ticket: &str, call: &Call) -> Step {
        self.ledger.transact(|ledger| self.hosts[0].guard.step(ledger, ticket, Hook::BeforeCall(call), self.now))
    }

    fn keep_the_scope_alive(&mut self) {
        let call = Call { tool: "stamp".to_owned(), ..self.tool_call(json!({})) };
        assert!(matches!(self.bare_call("stamp", &call), Step::Send(_)));
        let done = Outcome { kind: OutcomeKind::Returned, value: "{}".to_owned(), lossy: false };
        self.ledger.transact(|ledger| self.hosts[0].guard.step(ledger, "stamp", Hook::AfterResult(0, &done), self.now));
        self.ledger.transact(|ledger| self.hosts[0].guard.end(ledger, "stamp", true, self.now));
    }
}
