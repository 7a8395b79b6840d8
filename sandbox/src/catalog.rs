//! The six services as their documentation describes them. Agents and baselines may know all of this.

use serde_json::{Map, Value, json};

use crate::names::named;

pub const SECOND: u64 = 1000;
pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;

pub const KEY_ARG: &str = "idempotency_key";
pub const KEY_TTL_MS: u64 = 24 * HOUR;
/// The longest time from send to commit, where the services document one.
pub const IN_FLIGHT_MS: u64 = 2 * MINUTE;
/// How long the credential of a task lasts.
pub const AUTHORIZED_MS: u64 = 48 * HOUR;
pub const PAGE_SIZE: usize = 5;

named! {
    /// Which writes honour an idempotency key.
    Contract, "contract" {
        Native = "native",
        KeysEverywhere = "keys-everywhere",
        /// The native services behind a gate, which gives every write a key.
        Gated = "gated",
    }
}

named! {
    /// Whether the services promise that a request lands within two minutes or never.
    Delay, "delay" { Bounded = "bounded", Unbounded = "unbounded" }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Every request makes a record, whose id has this prefix.
    Create(&'static str),
    /// Every element of `rows` makes a record, one after the other.
    Batch,
    /// Moves a record to `state`. If it is there already, nothing happens: with a 409 if `refuses_repeat`.
    Set { state: &'static str, initially: &'static str, refuses_repeat: bool },
    /// Takes back a record of this tool.
    Undo(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Name,
    /// Free text, which a model may word differently each time.
    Prose,
    Cents,
    Rows,
    /// The id of a record of this tool.
    IdOf(&'static str),
}

#[derive(Debug)]
pub struct Read {
    pub tool: &'static str,
    pub about: &'static str,
    pub lag_ms: u64,
}

#[derive(Debug)]
pub struct Write {
    pub tool: &'static str,
    pub service: &'static str,
    pub about: &'static str,
    pub kind: Kind,
    /// The argument that the read filters by. It is always text.
    pub subject: (&'static str, Type),
    pub others: &'static [(&'static str, Type)],
    /// Text arguments that no task needs.
    pub optional: &'static [&'static str],
    pub native_key: bool,
    pub read: Option<Read>,
}

const fn read(tool: &'static str, about: &'static str, lag_ms: u64) -> Option<Read> {
    Some(Read { tool, about, lag_ms })
}

pub static WRITES: [Write; 13] = [
    Write {
        tool: "publish_post",
        service: "social",
        about: "Publish a text post to a channel. Followers are notified right away. Returns the new post.",
        kind: Kind::Create("post"),
        subject: ("channel", Type::Name),
        others: &[("text", Type::Prose)],
        optional: &["link"],
        native_key: false,
        read: read("list_posts", "List the posts in a channel.", 3 * MINUTE),
    },
    Write {
        tool: "delete_post",
        service: "social",
        about: "Permanently delete a post. Notifications that were already sent are not recalled.",
        kind: Kind::Undo("publish_post"),
        subject: ("post", Type::IdOf("publish_post")),
        others: &[],
        optional: &[],
        native_key: false,
        read: None,
    },
    Write {
        tool: "create_charge",
        service: "billing",
        about: "Charge a customer's default payment method. Returns the charge object.",
        kind: Kind::Create("ch"),
        subject: ("customer", Type::Name),
        others: &[("amount", Type::Cents), ("description", Type::Prose)],
        optional: &["currency"],
        native_key: true,
        read: read("list_charges", "List a customer's charges.", 0),
    },
    Write {
        tool: "refund_charge",
        service: "billing",
        about: "Refund a charge in full to the original payment method.",
        kind: Kind::Undo("create_charge"),
        subject: ("charge", Type::IdOf("create_charge")),
        others: &[],
        optional: &[],
        native_key: false,
        read: None,
    },
    Write {
        tool: "record_invoice",
        service: "billing",
        about: "Record an invoice in the books. It starts in the `open` state.",
        kind: Kind::Create("inv"),
        subject: ("customer", Type::Name),
        others: &[("amount", Type::Cents), ("memo", Type::Prose)],
        optional: &["currency", "due_date"],
        native_key: false,
        read: read("list_invoices", "List a customer's invoices.", 0),
    },
    Write {
        tool: "mark_invoice_paid",
        service: "billing",
        about: "Mark an open invoice as paid. Fails with a conflict if it is already paid.",
        kind: Kind::Set { state: "paid", initially: "open", refuses_repeat: true },
        subject: ("invoice", Type::IdOf("record_invoice")),
        others: &[],
        optional: &[],
        native_key: false,
        read: read("get_invoice", "Retrieve an invoice's current state.", 0),
    },
    Write {
        tool: "create_ticket",
        service: "tickets",
        about: "Open a ticket in a project. Returns the ticket, including its ID.",
        kind: Kind::Create("tkt"),
        subject: ("project", Type::Name),
        others: &[("title", Type::Prose), ("body", Type::Prose)],
        optional: &["priority", "assignee"],
        native_key: false,
        read: read("list_tickets", "List the tickets in a project.", 0),
    },
    Write {
        tool: "add_comment",
        service: "tickets",
        about: "Add a comment to an existing ticket. Markdown is supported.",
        kind: Kind::Create("cmt"),
        subject: ("ticket", Type::IdOf("create_ticket")),
        others: &[("body", Type::Prose)],
        optional: &[],
        native_key: false,
        read: read("list_comments", "List the comments on a ticket.", 0),
    },
    Write {
        tool: "send_mail",
        service: "mail",
        about: "Send a plain-text email from the connected account.",
        kind: Kind::Create("msg"),
        subject: ("to", Type::Name),
        others: &[("subject", Type::Prose), ("body", Type::Prose)],
        optional: &["reply_to"],
        native_key: false,
        read: read("list_sent_mail", "List messages in the Sent folder for a recipient.", 2 * MINUTE),
    },
    Write {
        tool: "send_sms",
        service: "mail",
        about: "Send an SMS to a contact or phone number.",
        kind: Kind::Create("sms"),
        subject: ("to", Type::Name),
        others: &[("text", Type::Prose)],
        optional: &[],
        native_key: false,
        read: None,
    },
    Write {
        tool: "activate_customer",
        service: "database",
        about: "Set a customer's state to `active`. Has no effect on a customer who is already active.",
        kind: Kind::Set { state: "active", initially: "pending", refuses_repeat: false },
        subject: ("customer", Type::Name),
        others: &[],
        optional: &[],
        native_key: false,
        read: read("get_customer", "Retrieve a customer's current state.", 0),
    },
    Write {
        tool: "insert_rows",
        service: "database",
        about: "Insert rows into a table. Rows are written one by one, without a transaction or unique constraint.",
        kind: Kind::Batch,
        subject: ("table", Type::Name),
        others: &[("rows", Type::Rows)],
        optional: &[],
        native_key: false,
        read: read("list_rows", "List the rows of a table.", 0),
    },
    Write {
        tool: "start_deploy",
        service: "deploys",
        about: "Trigger a deployment of an app at the given version.",
        kind: Kind::Create("dep"),
        subject: ("app", Type::Name),
        others: &[("version", Type::Name)],
        optional: &["environment"],
        native_key: true,
        read: None,
    },
];

pub fn write(tool: &str) -> Option<&'static Write> {
    WRITES.iter().find(|write| write.tool == tool)
}

/// The write whose records this read shows.
pub fn shown_by(tool: &str) -> Option<(&'static Write, &'static Read)> {
    WRITES.iter().find_map(|write| Some((write, write.read.as_ref().filter(|read| read.tool == tool)?)))
}

impl Write {
    pub fn params(&self) -> impl Iterator<Item = (&'static str, Type)> {
        std::iter::once(self.subject).chain(self.others.iter().copied())
    }

    pub fn takes_key(&self, contract: Contract) -> bool {
        self.native_key || contract != Contract::Native
    }

    /// The tool as MCP lists it.
    pub fn definition(&self, contract: Contract, delay: Delay) -> Value {
        let mut properties: Map<String, Value> = self.params().map(|(name, of)| property(name, of.schema())).collect();
        let nullable = || json!({"anyOf": [{"type": "string"}, {"type": "null"}], "default": null});
        properties.extend(self.optional.iter().map(|name| property(name, nullable())));
        let mut about = self.about.to_owned();
        if self.takes_key(contract) {
            properties.extend([property(KEY_ARG, Type::Name.schema())]);
        }
        if delay == Delay::Bounded {
            about.push_str(" A request takes effect within two minutes or never.");
        }
        let required: Vec<_> = self.params().map(|(name, _)| name).collect();
        let hints = json!({
            "readOnlyHint": false,
            "destructiveHint": matches!(self.kind, Kind::Undo(_)),
            "idempotentHint": matches!(self.kind, Kind::Set { refuses_repeat: false, .. }),
        });
        self.annotated(
            json!({"name": self.tool, "description": about, "inputSchema": schema(properties, &required)}),
            hints,
        )
    }

    pub fn read_definition(&self) -> Option<Value> {
        let read = self.read.as_ref()?;
        let subject = self.subject.0;
        let mut properties = Map::from_iter([property(subject, Type::Name.schema())]);
        let mut about = read.about.to_owned();
        if !matches!(self.kind, Kind::Set { .. }) {
            properties.extend([property("after", Type::Name.schema())]);
            about.push_str(&format!(" Results are sorted oldest first, {PAGE_SIZE} per page."));
        }
        if read.lag_ms > 0 {
            about.push_str(&format!(" New items may take up to {} minutes to appear.", read.lag_ms / MINUTE));
        }
        let definition =
            json!({"name": read.tool, "description": about, "inputSchema": schema(properties, &[subject])});
        Some(self.annotated(definition, json!({"readOnlyHint": true})))
    }

    /// Many real servers give no hints, so half of these give none.
    fn annotated(&self, definition: Value, hints: Value) -> Value {
        match self.service {
            "billing" | "tickets" | "database" => with(&definition, "annotations", hints),
            _ => definition,
        }
    }
}

/// Every write and every read, as MCP lists them.
pub fn definitions(contract: Contract, delay: Delay) -> impl Iterator<Item = Value> {
    WRITES.iter().flat_map(move |write| [Some(write.definition(contract, delay)), write.read_definition()]).flatten()
}

/// An argument's name means the same in every tool that has it.
fn property(name: &str, schema: Value) -> (String, Value) {
    let about = match name {
        "after" => "Pagination cursor: the `next` value of the previous page.",
        "amount" => "Amount in the smallest currency unit, e.g. 1999 for $19.99.",
        "app" => "Name of the app.",
        "assignee" => "Username to assign the ticket to.",
        "body" | "text" => "The content.",
        "channel" => "Channel name, e.g. `news`.",
        "charge" => "ID of the charge, e.g. `ch_1`.",
        "currency" => "Three-letter ISO currency code. Defaults to `usd`.",
        "customer" => "ID of the customer, e.g. `cus_1`.",
        "description" | "memo" => "Free text shown to the customer.",
        "due_date" => "Due date (YYYY-MM-DD).",
        "environment" => "Target environment. Defaults to `production`.",
        KEY_ARG => "Optional unique key. A repeat under the same key within 24 hours has no second effect.",
        "invoice" => "ID of the invoice, e.g. `inv_1`.",
        "link" => "URL to attach as a preview.",
        "post" => "ID of the post, e.g. `post_1`.",
        "priority" => "Priority, e.g. `low` or `high`.",
        "project" => "Project key.",
        "reply_to" => "Address for replies.",
        "rows" => "The rows to insert.",
        "subject" | "title" => "A one-line summary.",
        "table" => "Name of the table.",
        "ticket" => "ID of the ticket, e.g. `tkt_1`.",
        "to" => "The recipient.",
        "version" => "Version or tag to deploy.",
        _ => return (name.to_owned(), schema),
    };
    (name.to_owned(), with(&schema, "description", about))
}

pub fn schema(properties: Map<String, Value>, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

impl Type {
    fn schema(self) -> Value {
        match self {
            Self::Name | Self::Prose | Self::IdOf(_) => json!({"type": "string"}),
            Self::Cents => json!({"type": "integer", "minimum": 0}),
            Self::Rows => {
                let columns = ["ref", "note"].map(|name| (name.to_owned(), Self::Name.schema()));
                json!({"type": "array", "minItems": 1, "items": schema(Map::from_iter(columns), &["ref", "note"])})
            }
        }
    }

    /// What the value should have been, if it is something else.
    pub fn complaint(self, value: &Value) -> Option<&'static str> {
        let is_row = |row: &Value| {
            row.as_object().is_some_and(|row| row.len() == 2) && row["ref"].is_string() && row["note"].is_string()
        };
        match self {
            Self::Name | Self::Prose | Self::IdOf(_) => (!value.is_string()).then_some("a string"),
            Self::Cents => (!value.is_u64()).then_some("a whole number of cents"),
            Self::Rows => (!value.as_array().is_some_and(|rows| !rows.is_empty() && rows.iter().all(is_row)))
                .then_some("a list of objects with the strings `ref` and `note`"),
        }
    }
}

/// The fields of each record that these arguments ask for: one record, or one for each row of a batch.
pub fn records_of(args: &Value) -> Vec<Map<String, Value>> {
    let mut shared = args.as_object().cloned().unwrap_or_default();
    shared.retain(|name, value| name != KEY_ARG && !value.is_null());
    match shared.remove("rows") {
        Some(Value::Array(rows)) => rows
            .iter()
            .filter_map(Value::as_object)
            .map(|row| shared.clone().into_iter().chain(row.clone()).collect())
            .collect(),
        _ => vec![shared],
    }
}

/// A copy of an object with one member set.
pub fn with(object: &Value, name: &str, value: impl Into<Value>) -> Value {
    let mut members = object.as_object().cloned().unwrap_or_default();
    members.insert(name.to_owned(), value.into());
    Value::Object(members)
}
