//! An MCP client of a running proxy, which stands before billing_server.py.

use std::fs::File;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::desk::{BINARY, Desk, Ran};

pub const LEDGER: &str = "store/ledger.db";

const POLICY: &str = r#"
version = 1
[[tool]]
name = "charge"
when = "has(args.note)"
marker = { arg = "note" }

[tool.read_back]
tool = "list_charges"
args = "{'customer': args.customer, 'to': args.to}"
matches = "result.json.data.filter(it, it.note.contains(marker))"
returns = "match"
after = true

[[tool]]
name = "charge"
effect = "write"
max_wait = "10ms"
"#;

pub struct Agent {
    pub desk: Desk,
    proxy: Child,
    answers: Lines<BufReader<ChildStdout>>,
    asked: u32,
}

impl Agent {
    /// The proxy's standard error goes to the file `stderr`.
    pub fn start(flags: &[&str]) -> Self {
        let desk = Desk::new();
        desk.write("p.toml", POLICY);
        desk.write("server.py", include_str!("billing_server.py"));
        let tools = ["charge", "list_charges"].map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
        desk.write("tools.json", json!(tools).to_string());
        let mut command = desk.command(BINARY);
        command.args(["proxy", "--no-learn", "--policy", "p.toml", "--ledger", LEDGER]).args(flags);
        command.args(["--", "python3", "server.py"]).stderr(File::create(desk.path("stderr")).unwrap());
        let mut proxy = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(proxy.stdout.take().unwrap()).lines();
        let mut agent = Self { desk, proxy, answers, asked: 0 };
        agent.ask("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}}));
        agent.ask("tools/list", json!({}));
        agent
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.asked += 1;
        let request = json!({"jsonrpc": "2.0", "id": self.asked, "method": method, "params": params});
        writeln!(self.proxy.stdin.as_mut().unwrap(), "{request}").unwrap();
        let mut messages = self.answers.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        messages.find(|message| message["id"] == self.asked).unwrap()["result"].take()
    }

    /// A second call with the same `call_id` is a replay.
    pub fn charge(&mut self, call_id: &str, args: &Value) -> Value {
        self.ask(
            "tools/call",
            json!({"name": "charge", "arguments": args, "_meta": {"threadId": "s", "callId": call_id}}),
        )
    }

    pub fn run(&self, words: &[&str]) -> Ran {
        self.desk.run(&[words, &["--ledger", LEDGER]].concat())
    }

    pub fn id_of(&self, call_id: &str) -> String {
        let writes = self.run(&["list", "--json"]).exits(0).json_lines();
        writes.iter().find(|write| write["call_id"] == call_id).unwrap()["id"].as_str().unwrap().to_owned()
    }

    /// How many records the service has made.
    pub fn effects(&self) -> usize {
        self.desk.read("records.jsonl").lines().count()
    }

    /// Lets the proxy finish what it has to say.
    pub fn hang_up(&mut self) {
        self.proxy.wait().unwrap();
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        _ = self.proxy.wait();
    }
}
