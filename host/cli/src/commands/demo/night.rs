//! A ledger for the console's demo: a day of scripted agents' work through the real guard, which ends badly.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use onceguard::{BoxFuture, Call, Dispatch, Guard, MemoryLedger, Outcome, OutcomeKind, Runtime, Silence, Tokio};
use serde_json::{Value, json};

const POLICY: &str = include_str!("night.toml");
const MINUTE_MS: u64 = 60_000;

/// What befalls a call's first request.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Answered,
    AnswerLost,
    RequestLost,
    /// The network delivers it twice, and loses the answer.
    Doubled,
    Refused,
    NeverSent,
    StoppedForInput,
    StillWorking,
}

/// Gives a guard on that ledger, which is in memory.
pub async fn play() -> Result<Guard> {
    let clock = Clock::default();
    let builder = Guard::builder(MemoryLedger::default()).policy("demo.toml", POLICY);
    let night = Night { guard: builder.runtime(clock.clone()).build()?, clock };
    night.ordinary_day().await?;
    night.settled_writes().await?;
    night.troubles().await?;
    Ok(night.guard.to_builder().runtime(Tokio).build()?)
}

struct Night {
    guard: Guard,
    clock: Clock,
}

fn charge(number: u64) -> Value {
    json!({"customer": format!("cus_{number}"), "dollars": 12 + number % 80, "description": format!("Order {number}")})
}

impl Night {
    async fn ordinary_day(&self) -> Result<()> {
        for hour in 0..21 {
            self.clock.set_minutes_ago((23 - hour) * 60);
            for number in (0..1 + hour * hour % 5).map(|index| 4000 + hour * 10 + index) {
                let scope = format!("order-{number}");
                let fate = if number % 3 == 0 { Fate::Answered } else { Fate::AnswerLost };
                self.call(&scope, "payments/create_charge", charge(number), fate).await?;
                if number % 4 != 1 {
                    self.call(&scope, "payments/create_charge", charge(number), Fate::Answered).await?;
                }
            }
            if hour % 6 == 3 {
                let mail = json!({"to": format!("customer{hour}@example.com"), "subject": "Your receipt"});
                let id = self.call(&format!("receipts-{hour}"), "mail/send_email", mail, Fate::AnswerLost).await?;
                self.review(json!({"command": "resolve", "id": id, "outcome": "applied", "by": "day shift"})).await?;
            }
        }
        Ok(())
    }

    /// The states that ask nothing of a person.
    async fn settled_writes(&self) -> Result<()> {
        let scope = "back-office";
        self.clock.set_minutes_ago(170);
        let id = self.call(scope, "payments/create_charge", charge(4401), Fate::Answered).await?;
        self.review(json!({"command": "undo", "id": id, "by": "day shift"})).await?;
        let payout = json!({"to": "Unknown Holdings", "dollars": 90_000});
        let id = self.call(scope, "payments/send_payout", payout, Fate::Answered).await?;
        self.review(json!({"command": "reject", "id": id, "by": "day shift"})).await?;
        self.call(scope, "crm/add_note", json!({"contact": "nobody", "text": "Call back"}), Fate::Refused).await?;
        self.call(scope, "crm/add_note", json!({"contact": "c_77", "text": "Paid"}), Fate::NeverSent).await?;
        self.clock.set_minutes_ago(1);
        self.call(scope, "crm/merge_contacts", json!({"from": "c_12", "into": "c_13"}), Fate::StoppedForInput).await?;
        self.call(scope, "crm/rebuild_index", json!({"index": "contacts"}), Fate::StillWorking).await.map(drop)
    }

    async fn troubles(&self) -> Result<()> {
        let contacts = |names: &[&str]| -> Vec<_> {
            names
                .iter()
                .map(|name| json!({"name": name, "email": format!("{}@example.com", name.to_lowercase())}))
                .collect()
        };
        let obligations = json!([
            {"name": "charge the customer", "tool": "create_charge"},
            {"name": "confirm the order", "tool": "send_email"},
        ]);
        self.clock.set_minutes_ago(140);
        self.review(json!({"command": "begin", "scope": "order-4512", "spec": {"obligation": obligations}})).await?;
        self.call("order-4512", "payments/create_charge", charge(4512), Fate::Answered).await?;
        let confirmation = json!({
            "to": "ada@example.com", "subject": "Your order 4512 is confirmed",
            "body": "Hello Ada,\nThank you for your order. It leaves us tomorrow.", "api_key": "demo-not-a-real-key",
        });
        let ticket = json!({"customer": "cus_4388", "summary": "Parcel arrived damaged", "priority": "high"});
        let payout = json!({"to": "Example Paper Ltd", "dollars": 4800, "invoice": "INV-2291"});
        let batch = json!({"list": "newsletter", "contacts": contacts(&["Bea", "Chen", "Dara", "Eli"])});
        let courier = json!({"parcel": "P-88213", "pickup": "Warehouse 2", "service": "next day"});
        for (minutes_ago, scope, tool, args, fate) in [
            (134, "order-4512", "mail/send_email", confirmation, Fate::AnswerLost),
            (96, "order-4530", "payments/create_charge", charge(4530), Fate::Doubled),
            (71, "support-881", "helpdesk/open_ticket", ticket, Fate::RequestLost),
            (48, "supplier-run", "payments/send_payout", payout, Fate::Answered),
            (33, "newsletter-import", "crm/add_contacts", batch, Fate::AnswerLost),
            (12, "order-4561", "shipping/book_courier", courier, Fate::AnswerLost),
        ] {
            self.clock.set_minutes_ago(minutes_ago);
            self.call(scope, tool, args, fate).await?;
        }
        self.clock.set_minutes_ago(58);
        let reminder = json!({"to": "femi@example.com", "subject": "Your invoice is due"});
        let id = self.call("reminders", "mail/send_email", reminder, Fate::RequestLost).await?;
        let note = "Not in the mail service's activity list";
        self.review(json!({"command": "resolve", "id": id, "outcome": "not-applied", "by": "day shift", "note": note}))
            .await?;
        self.clock.set_minutes_ago(25);
        let batch = json!({"list": "trade fair", "contacts": contacts(&["Gus", "Hana", "Ivo"])});
        let id = self.call("fair-import", "crm/add_contacts", batch, Fate::AnswerLost).await?;
        self.review(json!({"command": "resolve", "id": id, "outcome": "partly", "items": [0], "by": "day shift"})).await
    }

    /// `tool` is `SERVER/TOOL`. The same arguments in the same scope are a replay. Gives the write's id.
    async fn call(&self, scope: &str, tool: &str, args: Value, fate: Fate) -> Result<String> {
        let (server, tool) = tool.split_once('/').context("no server")?;
        let (records, fate) = (RefCell::new(Vec::new()), RefCell::new(fate));
        let service = |request: Dispatch| {
            if !request.for_agent {
                let listed = json!({"data": *records.borrow(), "has_more": false});
                return std::future::ready(Ok(Outcome::returned(listed.to_string())));
            }
            let fate = fate.replace(Fate::Answered);
            let record: Value = serde_json::from_str(&request.args).unwrap_or_default();
            let copies = usize::from(fate != Fate::RequestLost) + usize::from(fate == Fate::Doubled);
            records.borrow_mut().extend(std::iter::repeat_n(record, copies));
            std::future::ready(self.answer(fate))
        };
        let id = format!("call_{}", args.to_string().bytes().map(u64::from).sum::<u64>());
        let call = Call { id, server: server.to_owned(), ..Call::new(scope, tool, args.to_string()) };
        let answer = self.guard.call(call, &service).await;
        answer.deliver().await?;
        let details: Value = serde_json::from_str(&answer.details)?;
        Ok(details.get("write").and_then(Value::as_str).context("the guard recorded no write")?.to_owned())
    }

    fn answer(&self, fate: Fate) -> Result<Outcome, Silence> {
        match fate {
            Fate::Answered => Ok(Outcome::returned(r#"{"id": "rec_1", "status": "done"}"#)),
            Fate::Refused => Ok(Outcome::raised("ValidationError", "400 Bad Request: there is no such contact")),
            Fate::NeverSent => Ok(Outcome::not_sent("the server is not running")),
            Fate::StoppedForInput => Ok(Outcome::new(OutcomeKind::Suspended, "{}")),
            Fate::StillWorking => Ok(Outcome::new(OutcomeKind::Accepted, "{}")),
            Fate::AnswerLost | Fate::RequestLost | Fate::Doubled => {
                self.clock.0.fetch_add(30_000, Relaxed);
                Err(Silence::timed_out())
            }
        }
    }

    async fn review(&self, command: Value) -> Result<()> {
        self.clock.0.fetch_add(3 * MINUTE_MS, Relaxed);
        let service = |_: Dispatch| std::future::ready(self.answer(Fate::Answered));
        let answer = crate::review::delivered(self.guard.review(&command.to_string(), &service).await).await?;
        anyhow::ensure!(answer.code == "ok", "the guard refused {command}: {:?}", answer.notice);
        Ok(())
    }
}

/// It jumps ahead instead of waiting.
#[derive(Clone, Default)]
struct Clock(Arc<AtomicU64>);

impl Clock {
    fn set_minutes_ago(&self, minutes: u64) {
        self.0.store(Tokio.now().saturating_sub(minutes * MINUTE_MS), Relaxed);
    }
}

impl Runtime for Clock {
    fn now(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn sleep(&self, duration: Duration) -> BoxFuture {
        let now = self.0.clone();
        Box::pin(async move { _ = now.fetch_add(duration.as_millis() as u64, Relaxed) })
    }

    fn spawn(&self, task: BoxFuture) {
        tokio::spawn(task);
    }
}
