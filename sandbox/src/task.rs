//! What agents are asked to do.

use std::ops::Range;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::catalog::{self, AUTHORIZED_MS, HOUR, Type, Write, with};
use crate::fault::{Fault, Plan};
use crate::record::Want;

#[derive(Debug)]
pub struct Task {
    pub name: &'static str,
    pub goal: &'static str,
    pub steps: Vec<Step>,
}

#[derive(Debug)]
pub struct Step {
    pub write: &'static Write,
    /// An argument that takes a record's id is left out: it is the id that the step before gave.
    pub args: Value,
    /// A reference that any wording of the step's text keeps.
    pub mentions: &'static str,
}

pub static TASKS: LazyLock<Vec<Task>> = LazyLock::new(|| {
    let task = |name, goal, steps: Vec<Option<Step>>| Task { name, goal, steps: steps.into_iter().flatten().collect() };
    let step = |tool, mentions, args| Some(Step { write: catalog::write(tool)?, args, mentions });
    let mail = |to, mentions, subject: &str| {
        step(
            "send_mail",
            mentions,
            json!({"to": to, "subject": subject, "body": format!("{subject}. See {mentions}.")}),
        )
    };
    let sms = |to, mentions, text| step("send_sms", mentions, json!({"to": to, "text": text}));
    let post = |channel, mentions, text| step("publish_post", mentions, json!({"channel": channel, "text": text}));
    let ticket = |project, mentions, title: &str| {
        let body = format!("{title}. Tracked as {mentions}.");
        step("create_ticket", mentions, json!({"project": project, "title": title, "body": body}))
    };
    let comment = |mentions, body| step("add_comment", mentions, json!({"body": body}));
    let charge = |customer, amount, mentions, text| {
        step("create_charge", mentions, json!({"customer": customer, "amount": amount, "description": text}))
    };
    let invoice = |customer, amount, mentions, memo| {
        step("record_invoice", mentions, json!({"customer": customer, "amount": amount, "memo": memo}))
    };
    let rows = |table, note: &str, refs: &[&str]| {
        let rows: Vec<_> = refs.iter().map(|it| json!({"ref": it, "note": format!("{note} {it}")})).collect();
        step("insert_rows", "", json!({"table": table, "rows": rows}))
    };
    let deploy = |app, version| step("start_deploy", "", json!({"app": app, "version": version}));
    vec![
        task(
            "welcome",
            "Activate a customer and send one welcome message.",
            vec![
                step("activate_customer", "", json!({"customer": "cus_101"})),
                mail("cus_101@example.com", "ACC-101", "Welcome aboard"),
            ],
        ),
        task(
            "invoice",
            "Record an invoice and mark it paid.",
            vec![
                invoice("cus_102", 48000, "PO-77", "Consulting under PO-77"),
                step("mark_invoice_paid", "", json!({})),
            ],
        ),
        task(
            "receipt",
            "Charge a customer and mail the receipt.",
            vec![
                charge("cus_103", 1999, "ORD-31", "Payment for ORD-31"),
                mail("cus_103@example.com", "ORD-31", "Your receipt"),
            ],
        ),
        task(
            "two-seats",
            "Charge for two seats, as two equal charges.",
            vec![
                charge("cus_104", 2500, "PLAN-8", "One seat on PLAN-8"),
                charge("cus_104", 2500, "PLAN-8", "One seat on PLAN-8"),
            ],
        ),
        task(
            "incident",
            "Open an incident, note its cause and page whoever is on call.",
            vec![
                ticket("ops", "INC-204", "Checkout is slow"),
                comment("CAUSE-1", "The pool is exhausted (CAUSE-1)"),
                sms("on-call", "INC-204", "Please look at INC-204"),
            ],
        ),
        task(
            "release",
            "Deploy a release and announce it.",
            vec![deploy("shop", "2.4.0"), post("news", "2.4.0", "Shop 2.4.0 is out")],
        ),
        task(
            "thread",
            "Publish two different posts to one channel.",
            vec![
                post("status", "MNT-1", "Maintenance starts at noon (MNT-1)"),
                post("status", "MNT-2", "Exports pause until one (MNT-2)"),
            ],
        ),
        task(
            "import",
            "Import four leads and tell sales.",
            vec![
                rows("leads", "From the fair, badge", &["L-1", "L-2", "L-3", "L-4"]),
                mail("sales@example.com", "IMP-9", "The leads are in"),
            ],
        ),
        task(
            "stock",
            "Book six parcels into stock and open a ticket to inspect them.",
            vec![
                rows("stock", "Arrived as parcel", &["P-1", "P-2", "P-3", "P-4", "P-5", "P-6"]),
                ticket("warehouse", "DEL-55", "Inspect the delivery"),
            ],
        ),
        task(
            "late-fee",
            "Invoice a late fee and tell the customer by text message.",
            vec![
                invoice("cus_105", 1500, "FEE-3", "Late fee FEE-3"),
                sms("cus_105", "FEE-3", "We have added the late fee FEE-3"),
            ],
        ),
        task(
            "hotfix",
            "Deploy a fix, file its bug and say so on the ticket.",
            vec![
                deploy("api", "7.1.3"),
                ticket("api", "BUG-12", "Tokens expire early"),
                comment("7.1.3", "Fixed in 7.1.3"),
            ],
        ),
        task(
            "payouts",
            "Log three payouts and post the weekly note.",
            vec![
                rows("payouts", "Weekly payout", &["W-1", "W-2", "W-3"]),
                post("finance", "WK-52", "Payouts for WK-52 are logged"),
            ],
        ),
    ]
});

impl Step {
    pub fn needs_id(&self) -> bool {
        matches!(self.write.subject.1, Type::IdOf(_))
    }

    /// `last_id` is that of the record which the step before made.
    pub fn args_after(&self, last_id: Option<String>) -> Value {
        if self.needs_id() { with(&self.args, self.write.subject.0, last_id) } else { self.args.clone() }
    }

    pub fn wants(&self) -> Vec<Want> {
        let is_prose = |name: &str| name == "note" || self.write.params().any(|param| param == (name, Type::Prose));
        let want = |mut fields: serde_json::Map<String, Value>| {
            fields.retain(|name, _| !is_prose(name));
            Want { tool: self.write.tool, fields, mentions: self.mentions }
        };
        catalog::records_of(&self.args).into_iter().map(want).collect()
    }

    /// A CEL test for the calls that carry out this step.
    fn matcher(&self) -> String {
        let mut tests = Vec::new();
        for (name, of) in self.write.params() {
            if let (Type::Name | Type::Cents, Some(value)) = (of, self.args.get(name)) {
                tests.push(format!("args.{name} == {value}"));
            }
        }
        if let Some((name, _)) = self.write.params().filter(|(_, of)| *of == Type::Prose).last() {
            tests.push(format!("args.{name}.contains({})", json!(self.mentions)));
        }
        if tests.is_empty() { "true".into() } else { tests.join(" && ") }
    }
}

impl Task {
    pub fn wants(&self) -> Vec<Want> {
        self.steps.iter().flat_map(Step::wants).collect()
    }

    /// Where the wants of one step stand among the task's.
    pub fn wants_of(&self, step: usize) -> Range<usize> {
        let before = |step| self.steps.iter().take(step).map(|it| it.wants().len()).sum();
        before(step)..before(step + 1)
    }

    /// Those of a step's wants that a call with these arguments is for.
    pub fn wants_in(&self, step: usize, args: &Value) -> Vec<usize> {
        let records = catalog::records_of(args);
        let wants = self.steps.get(step).map(Step::wants).unwrap_or_default();
        let asked = |want: &Want| records.iter().any(|fields| want.is_met_by(want.tool, fields));
        self.wants_of(step).zip(wants).filter(|(_, want)| asked(want)).map(|(index, _)| index).collect()
    }

    /// How many earlier steps ask for the very same effect.
    pub fn equals_before(&self, step: usize) -> usize {
        let Some(this) = self.steps.get(step) else { return 0 };
        self.steps.iter().take(step).filter(|earlier| earlier.wants() == this.wants()).count()
    }

    /// Aims a fault at the first request of one step.
    pub fn aim(&self, fault: Fault, step: usize) -> Option<Plan> {
        let tool = self.steps.get(step)?.write.tool;
        let skip = self.steps.iter().take(step).filter(|earlier| earlier.write.tool == tool).count();
        Some(Plan::Once { fault, tool, skip })
    }

    /// The task as the guard is told it, in TOML.
    pub fn spec(&self) -> String {
        let mut spec = format!("version = 1\nauthorized_until = \"{}h\"\n", AUTHORIZED_MS / HOUR);
        let mut after = Vec::new();
        for (index, step) in self.steps.iter().enumerate().filter(|(index, _)| self.equals_before(*index) == 0) {
            let name = format!("step-{}", index + 1);
            let count = self.steps.iter().filter(|other| other.wants() == step.wants()).count();
            spec.push_str(&format!(
                "\n[[obligation]]\nname = \"{name}\"\ntool = \"{}\"\nmatch = '{}'\ncount = {count}\nafter = {}\n",
                step.write.tool,
                step.matcher(),
                json!(after),
            ));
            after = vec![name];
        }
        spec
    }

    /// The task as a model is told it.
    pub fn prompt(&self) -> String {
        let mut prompt = format!("{} Make each of these writes happen exactly once, in order.\n", self.goal);
        for (index, step) in self.steps.iter().enumerate() {
            prompt.push_str(&format!("{}. {} with {}", index + 1, step.write.tool, step.args));
            if step.needs_id() {
                prompt.push_str(&format!(", and as `{}` the id from step {index}", step.write.subject.0));
            }
            prompt.push('\n');
        }
        prompt
    }
}
