//! MCP clients' files, and a scripted client that starts an entry as the real ones do.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::desk::{BINARY, Desk, Ran, feed};

pub const CURSOR: &str = ".cursor/mcp.json";
pub const CODEX: &str = ".codex/config.toml";
pub const CLAUDE: &str = ".claude.json";

impl Desk {
    pub fn list_servers(&self, file: &str, servers: Value) {
        self.write(file, format!("{:#}\n", json!({"mcpServers": servers})));
    }

    pub fn parsed(&self, file: &str) -> Value {
        let text = self.read(file);
        let text = text.trim_start_matches('\u{feff}');
        if file.ends_with(".toml") {
            return toml::from_str(text).unwrap();
        }
        jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default()).unwrap().value.unwrap().into()
    }

    pub fn entry(&self, file: &str, name: &str) -> Value {
        let root = self.parsed(file);
        ["mcpServers", "servers", "mcp_servers"].iter().find_map(|key| root[key].get(name)).unwrap().clone()
    }

    /// Runs the command in the folder `shop`, which is a project.
    pub fn run_in_project(&self, args: &[&str]) -> Ran {
        std::fs::create_dir_all(self.path("shop")).unwrap();
        feed(self.command(BINARY).args(args).current_dir(self.path("shop")), "")
    }

    pub fn install(&self, more: &[&str]) -> Ran {
        self.run_in_project(&[&["install", "--yes"], more].concat())
    }

    pub fn uninstall(&self) -> Ran {
        self.run_in_project(&["uninstall", "--yes"]).exits(0)
    }

    /// An entry for billing_server.py, which works in the folder `billing`.
    pub fn billing(&self) -> Value {
        self.write("billing/server.py", include_str!("billing_server.py"));
        let tools = ["create_charge", "list_charges"].map(|name| json!({"name": name, "inputSchema": {}}));
        self.write("billing/tools.json", json!(tools).to_string());
        json!({"command": "python3", "args": ["server.py"], "cwd": self.path("billing")})
    }

    pub fn charges(&self) -> usize {
        std::fs::read_to_string(self.path("billing/records.jsonl")).unwrap_or_default().lines().count()
    }
}

pub fn args_of(entry: &Value) -> Vec<&str> {
    entry["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect()
}

pub fn server_name(entry: &Value) -> String {
    args_of(entry).into_iter().skip_while(|word| *word != "--server").nth(1).unwrap().to_owned()
}

pub struct Session {
    server: Child,
    answers: Lines<BufReader<ChildStdout>>,
    asked: u32,
}

impl Session {
    /// A client's PATH does not hold `onceguard`.
    pub fn start(desk: &Desk, entry: &Value) -> Self {
        let mut command = desk.command(entry["command"].as_str().unwrap());
        command.args(args_of(entry)).env("PATH", "/usr/bin:/bin").current_dir(entry["cwd"].as_str().unwrap_or("/"));
        command.envs(entry["env"].as_object().into_iter().flatten().map(|(name, it)| (name, it.as_str().unwrap())));
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let answers = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut session = Self { server, answers, asked: 0 };
        session.ask("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}}));
        session.ask("tools/list", json!({}));
        session
    }

    pub fn charge(&mut self, customer: &str) -> Value {
        self.ask("tools/call", json!({"name": "create_charge", "arguments": {"customer": customer}}))
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.asked += 1;
        let request = json!({"jsonrpc": "2.0", "id": self.asked, "method": method, "params": params});
        writeln!(self.server.stdin.as_mut().unwrap(), "{request}").unwrap();
        let mut messages = self.answers.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        messages.find(|message| message["id"] == self.asked).unwrap()["result"].take()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        _ = self.server.wait();
    }
}
