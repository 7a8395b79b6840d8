//! The configured guard, and the transaction that each of its hooks runs in.

use serde_json::json;

use crate::base::diagnostic::Diagnostic;
use crate::base::wit::{Body, Call, Document, Effect, Outcome, Reply, Step};
use crate::call::result::Response;
use crate::command::{agent_tool, publish, review};
use crate::flow::finish;
use crate::hooks;
use crate::ledger::contracts::ContractCache;
use crate::ledger::store::{Fault, Ledger, Store};
use crate::ledger::tx::Tx;
use crate::policy::options::{Options, Protocol};
use crate::policy::{self, Policy};
use crate::record::reply::Code;
use crate::report::{gate, notice, step};

/// One method for each export of the `guard` world, whose comments say what they do.
pub struct Guard {
    policy: Policy,
    options: Options,
    contracts: ContractCache,
}

/// The error that `configure` gives the host, as JSON.
pub fn failure(diagnostics: &[Diagnostic]) -> String {
    json!({ "diagnostics": diagnostics }).to_string()
}

impl Guard {
    pub fn configure(policies: &[Document], options: &str) -> Result<Guard, String> {
        let options = Options::parse(options).map_err(|diagnostic| failure(&[diagnostic]))?;
        policy::set_draft_pack(options.draft_pack.as_ref().map(|pack| (pack.name.as_str(), pack.text.as_str())));
        let documents: Vec<_> = policies.iter().map(|policy| (policy.name.as_str(), policy.text.as_str())).collect();
        let policy = Policy::load(&documents, options.limits()).map_err(|diagnostics| failure(&diagnostics))?;
        let policy = policy.with_auto_repeats(options.repeat.is_some());
        if options.shadow && policy.is_sealed() {
            let help = Some("try the policy in shadow before you seal it".to_owned());
            return Err(failure(&[Diagnostic::plain("a sealed policy cannot run in shadow", help)]));
        }
        if options.draft_pack.is_some() && policy.is_sealed() {
            let help = Some("test the pack with the built-in guard".to_owned());
            return Err(failure(&[Diagnostic::plain("a sealed policy cannot take a draft pack", help)]));
        }
        Ok(Guard { policy, options, contracts: ContractCache::default() })
    }

    /// What `configure` gives the host.
    pub fn configuration(&self) -> String {
        let limits = self.policy.limits();
        let (tool, fallback) = match &self.options.gate {
            Some(options) => ((options.protocol == Protocol::Mcp).then(publish::lookup_tool), gate::fallback()),
            None => (self.options.agent_tool.as_deref().map(agent_tool::definition), notice::refusal::FALLBACK.into()),
        };
        let is_for_a_model = self.options.gate.is_none() && !self.options.shadow;
        json!({
            "tools": tool.as_slice(),
            "fallback": fallback,
            "policy-digest": self.policy.digest(),
            "max-value-bytes": limits.message_bytes,
            "max-depth": limits.depth,
            "label-sources": is_for_a_model && self.policy.labels_sources(),
            "warnings": if self.options.lint { self.policy.warnings() } else { Vec::new() },
        })
        .to_string()
    }

    pub fn before_call(&self, ledger: &mut dyn Ledger, ticket: &str, call: &Call, now: u64) -> Step {
        match self.transact(ledger, ticket, now, |tx| hooks::before_call(tx, call)) {
            Err(_) if self.options.shadow => Step::Pass,
            step => self.for_host(step, Body::None),
        }
    }

    pub fn after_result(
        &self,
        ledger: &mut dyn Ledger,
        ticket: &str,
        number: u32,
        outcome: &Outcome,
        now: u64,
    ) -> Step {
        let step = self.transact(ledger, ticket, now, |tx| hooks::on_result(tx, number, Response::Answer(outcome)));
        self.for_host(step, Body::AsReturned)
    }

    pub fn on_timeout(&self, ledger: &mut dyn Ledger, ticket: &str, number: u32, reason: &str, now: u64) -> Step {
        let step = self.transact(ledger, ticket, now, |tx| hooks::on_result(tx, number, Response::Silence(reason)));
        self.for_host(step, Body::AsReturned)
    }

    pub fn resume(&self, ledger: &mut dyn Ledger, ticket: &str, now: u64) -> Step {
        self.for_host(self.transact(ledger, ticket, now, hooks::resume), Body::AsReturned)
    }

    /// The step to give the host. `body` is that of the reply if the hook met a fault.
    fn for_host(&self, step: Result<Step, Fault>, body: Body) -> Step {
        let step = step.unwrap_or_else(|fault| broken(&fault, body));
        match &self.options.gate {
            Some(options) => gate::complete(options, step),
            None => step,
        }
    }

    pub fn finish(&self, ledger: &mut dyn Ledger, ticket: &str, delivered: bool, now: u64) {
        // A finish that fails leaves the write open, which is the safe side, and there is nobody to tell.
        let _ = self.transact(ledger, ticket, now, |tx| finish::call(tx, delivered));
    }

    pub fn review(&self, ledger: &mut dyn Ledger, ticket: &str, command: &str, now: u64) -> Step {
        self.transact(ledger, ticket, now, |tx| review::run(tx, command))
            .unwrap_or_else(|fault| step::refusal(Code::LedgerError, fault.to_string()))
    }

    /// Runs a hook, and passes its changes to the ledger only if it succeeds. So a hook that meets a fault changes
    /// nothing.
    fn transact<T>(
        &self,
        ledger: &mut dyn Ledger,
        ticket_id: &str,
        now: u64,
        hook: impl FnOnce(&mut Tx) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let Guard { policy, options, contracts } = self;
        let mut tx = Tx { policy, options, contracts, store: Store::new(ledger), ticket_id, now };
        let result = hook(&mut tx)?;
        tx.store.commit();
        Ok(result)
    }
}

/// The reply of a hook that met a fault in the ledger. After a send, `body` lets the host hand over the tool's answer
/// all the same.
fn broken(fault: &Fault, body: Body) -> Step {
    Step::Reply(Reply {
        effect: Effect::Unknown,
        code: Code::LedgerError.to_string(),
        body,
        notice: Some(notice::refusal::ledger_fault(fault)),
        details: "{}".to_owned(),
    })
}
