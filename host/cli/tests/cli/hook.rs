//! A scripted Claude Code. Its events and transcript lines have the shapes that version 2.1.358 gives them.

use serde_json::{Value, json};

use crate::desk::{Desk, Ran};

const NO_CONTRACT: &str = "version = 1\n";
const IMPATIENT: &str = "version = 1\n[defaults]\nmax_wait = \"50ms\"\n";
const DECLARED: &str = "version = 1\n[[tool]]\nname = \"create_charge\"\neffect = \"write\"\nmax_wait = \"50ms\"\n";
const TIMED_OUT: &str = r#"MCP server "pay" tool "create_charge" timed out after 60s"#;

fn with_read_back(bounds: &str, lag: &str) -> String {
    format!(
        r#"{DECLARED}{bounds}
        marker = {{ arg = "description" }}
        [tool.read_back]
        tool = "list_charges"
        args = "{{'customer': args.customer}}"
        matches = "result.text.split('\\n').filter(line, line.contains(marker))"
        complete = "true"
        {lag}"#
    )
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Works,
    LosesAnswer,
    LosesRequest,
    Declined,
    Interrupted,
    /// It lands, but Claude Code has stopped waiting for it.
    MovesToBackground,
}

struct Harness {
    desk: Desk,
    mode: &'static str,
    flags: &'static str,
    session: &'static str,
    calls: usize,
    transcript: String,
    /// What the service holds.
    charges: Vec<Value>,
}

/// What the hook answered before a call, and after it.
#[derive(Debug)]
struct Said {
    before: Value,
    after: Value,
}

impl Said {
    fn decision(&self) -> Option<&str> {
        self.before["permissionDecision"].as_str()
    }

    fn reason(&self) -> &str {
        self.before["permissionDecisionReason"].as_str().unwrap()
    }

    fn is_silent(&self) -> bool {
        self.before.is_null() && self.after.is_null()
    }
}

impl Harness {
    fn new(policy: &str, mode: &'static str) -> Self {
        let desk = Desk::new();
        desk.write("p.toml", policy);
        Self { desk, mode, flags: "", session: "session-1", calls: 0, transcript: String::new(), charges: Vec::new() }
    }

    fn fire(&self, name: &str, mut event: Value) -> Ran {
        event["hook_event_name"] = name.into();
        event["session_id"] = self.session.into();
        event["permission_mode"] = self.mode.into();
        event["transcript_path"] = json!(self.desk.path("session-1.jsonl"));
        self.desk.shell(&format!("onceguard hook --policy p.toml {}", self.flags), &event.to_string())
    }

    fn answer(&self, name: &str, event: &Value) -> Value {
        let Some(mut output) = self.fire(name, event.clone()).exits(0).json_lines().pop() else { return Value::Null };
        let answer = output["hookSpecificOutput"].take();
        assert_eq!(answer["hookEventName"], name);
        assert_ne!(answer["permissionDecision"], "allow");
        answer
    }

    fn record(&mut self, line: &Value) {
        self.transcript += &format!("{line}\n");
        self.desk.write("session-1.jsonl", &self.transcript);
    }

    fn record_result(&mut self, event: &Value, mut beside: Value) {
        let result = json!({"type": "tool_result", "tool_use_id": event["tool_use_id"], "content": "rejected"});
        beside["message"] = json!({"role": "user", "content": [result]});
        self.record(&beside);
    }

    fn next_call(&mut self, tool: &str, args: Value) -> Value {
        self.calls += 1;
        let id = format!("toolu_{}", self.calls);
        json!({"tool_name": format!("mcp__pay__{tool}"), "tool_input": args, "tool_use_id": id})
    }

    fn charge(&mut self, fate: Fate) -> Said {
        let mut event = self.next_call("create_charge", json!({"customer": "c1", "description": "tea"}));
        let before = self.answer("PreToolUse", &event);
        if before["permissionDecision"] == "deny" || fate == Fate::Declined {
            self.record_result(&event, json!({"permissionDecision": {"decision": "reject"}}));
            return Said { before, after: Value::Null };
        }
        if let Some(input) = before.get("updatedInput") {
            event["tool_input"] = input.clone();
        }
        if fate != Fate::LosesRequest {
            self.charges.push(event["tool_input"].clone());
        }
        let after = match fate {
            Fate::Works => {
                event["tool_response"] = json!([{"type": "text", "text": format!("made ch_{}", self.charges.len())}]);
                self.answer("PostToolUse", &event)
            }
            Fate::MovesToBackground => {
                let (task, call) = (format!("k{}", self.calls), event["tool_use_id"].clone());
                let note = format!(
                    "MCP tool \"pay/create_charge\" is still running after 120s. It was moved to the background as task \
                     {task} and keeps running; you'll receive a notification with the result when it completes."
                );
                event["tool_response"] = json!([{"type": "text", "text": note}]);
                let result = json!({"type": "tool_result", "tool_use_id": call, "content": event["tool_response"]});
                self.record(&json!({"message": {"role": "user", "content": [result]}}));
                self.answer("PostToolUse", &event)
            }
            Fate::Interrupted => {
                let beside = json!({"toolDenialKind": "user-rejected", "toolCallEnded": "stopped_during_run"});
                self.record_result(&event, beside);
                Value::Null
            }
            _ => {
                event["error"] = TIMED_OUT.into();
                self.answer("PostToolUseFailure", &event)
            }
        };
        Said { before, after }
    }

    fn read(&mut self, response: Option<&str>) -> Said {
        let mut event = self.next_call("list_charges", json!({"customer": "c1"}));
        let before = self.answer("PreToolUse", &event);
        let lines: Vec<_> = self.charges.iter().map(Value::to_string).collect();
        event["tool_response"] = response.map_or(json!([{"type": "text", "text": lines.join("\n")}]), Value::from);
        Said { before, after: self.answer("PostToolUse", &event) }
    }

    /// Makes a call of any tool, which ends in this error or else in this response. Gives whether it was let go.
    fn run(&mut self, tool: &str, args: Value, ending: Result<Value, &str>) -> bool {
        let mut event = self.next_call(tool, args);
        event["tool_name"] = tool.into();
        if self.answer("PreToolUse", &event)["permissionDecision"].is_string() {
            return false;
        }
        let (name, member, value) = match ending {
            Ok(response) => ("PostToolUse", "tool_response", response),
            Err(error) => ("PostToolUseFailure", "error", error.into()),
        };
        event[member] = value;
        self.answer(name, &event);
        true
    }

    /// Tells the agent of the end of the task that the first call began.
    fn notify(&mut self, status: &str, result: &str, is_within_a_turn: bool) {
        let (text, origin) = (notification(status, result), json!({"kind": "task-notification"}));
        self.record(&match is_within_a_turn {
            true => json!({"attachment": {"type": "queued_command", "prompt": text, "origin": origin}}),
            false => json!({"message": {"role": "user", "content": text}, "origin": origin}),
        });
    }

    fn stop(&self, active: bool) -> Value {
        self.fire("Stop", json!({"stop_hook_active": active})).exits(0).json_lines().pop().unwrap_or_default()
    }

    fn states(&self) -> Vec<Value> {
        self.desk.run(&["list", "--json"]).exits(0).json_lines().iter().map(|write| write["state"].clone()).collect()
    }
}

fn notification(status: &str, result: &str) -> String {
    format!(
        "<task-notification>\n<task-id>k1</task-id>\n<status>{status}</status>\n<summary>MCP task k1 \
         (pay/create_charge) {status}.</summary>\n<result>\n{result}\n</result>\n</task-notification>"
    )
}

#[test]
fn ordinary_work_hears_nothing() {
    let mut harness = Harness::new(NO_CONTRACT, "default");
    for said in [harness.read(None), harness.charge(Fate::Works), harness.charge(Fate::Works)] {
        assert!(said.is_silent(), "{said:?}");
    }
    assert_eq!(harness.stop(false), Value::Null);
    assert_eq!(harness.states(), ["applied", "applied"]);
}

#[test]
fn a_retry_after_a_lost_answer_is_denied_where_nobody_can_be_asked() {
    for mode in ["bypassPermissions", "dontAsk", "some-later-mode"] {
        let mut harness = Harness::new(DECLARED, mode);
        assert!(harness.charge(Fate::LosesAnswer).after["additionalContext"].is_string());
        assert_eq!(harness.charge(Fate::Works).decision(), Some("deny"));
        assert_eq!(harness.charges.len(), 1);
    }
}

#[test]
fn the_harness_s_own_prompt_releases_a_write_and_a_no_releases_nothing() {
    let mut harness = Harness::new(DECLARED, "default");
    harness.charge(Fate::LosesRequest);
    assert_eq!(harness.charge(Fate::Declined).decision(), Some("ask"));
    harness.stop(false);
    assert_eq!(harness.states(), ["unknown"]);
    assert_eq!(harness.charge(Fate::Works).decision(), Some("ask"));
    assert_eq!((harness.charges.len(), harness.states()), (1, vec![json!("applied")]));
}

#[test]
fn a_declined_permission_prompt_leaves_no_doubt() {
    let mut harness = Harness::new(DECLARED, "default");
    harness.charge(Fate::Declined);
    assert_eq!(harness.stop(false), Value::Null);
    harness.charge(Fate::Declined);
    assert!(harness.charge(Fate::Works).is_silent());
    assert_eq!(harness.charges.len(), 1);
}

#[test]
fn an_interrupted_call_is_unknown_though_its_text_says_rejected() {
    let mut harness = Harness::new(DECLARED, "dontAsk");
    harness.charge(Fate::Interrupted);
    assert_eq!(harness.charge(Fate::Works).decision(), Some("deny"));
    assert_eq!((harness.charges.len(), harness.states()), (1, vec![json!("unknown")]));
}

#[test]
fn an_interrupt_event_is_unknown_whatever_its_error_says() {
    let mut harness = Harness::new(NO_CONTRACT, "default");
    let mut event = harness.next_call("create_charge", json!({}));
    harness.answer("PreToolUse", &event);
    (event["error"], event["is_interrupt"]) = ("no such customer".into(), true.into());
    harness.answer("PostToolUseFailure", &event);
    assert_eq!(harness.states(), ["unknown"]);
}

#[test]
fn the_agent_s_own_read_settles_a_lost_answer() {
    let mut harness = Harness::new(&with_read_back("", ""), "dontAsk");
    let first = harness.charge(Fate::LosesAnswer);
    assert_eq!(first.decision(), None, "a marker grants no permission");
    assert!(first.before["updatedInput"]["description"].as_str().unwrap().len() > "tea".len());
    let retry = harness.charge(Fate::Works);
    assert!(retry.decision() == Some("deny") && retry.reason().contains("list_charges"), "{retry:?}");
    assert!(harness.read(None).after["additionalContext"].is_string());
    assert_eq!((harness.charges.len(), harness.states()), (1, vec![json!("applied")]));
    assert_eq!(harness.stop(false), Value::Null);
}

#[test]
fn a_whole_empty_read_lets_a_lost_request_go_again_and_a_cut_one_does_not() {
    let policy = with_read_back("in_flight = \"1ms\"\nclock_skew = \"0s\"", "lag = \"0s\"");
    let cut = "Error: result (618,890 characters across 1 line) exceeds maximum allowed tokens.";
    for (response, decision, charges) in [(None, None, 1), (Some(cut), Some("deny"), 0)] {
        let mut harness = Harness::new(&policy, "dontAsk");
        harness.charge(Fate::LosesRequest);
        std::thread::sleep(std::time::Duration::from_millis(5));
        harness.read(response);
        assert_eq!(harness.charge(Fate::Works).decision(), decision);
        assert_eq!(harness.charges.len(), charges);
    }
}

#[test]
fn a_recorded_result_comes_with_the_denial_labelled_as_the_tool_s() {
    let mut harness = Harness::new(&format!("{DECLARED}repeat = \"replay\"\n"), "default");
    harness.charge(Fate::Works);
    let again = harness.charge(Fate::Works);
    let (notice, result) = again.reason().split_once("What the tool returned").unwrap();
    assert!(result.contains("made ch_1") && !notice.contains("made ch_1"));
    assert_eq!(harness.charges.len(), 1);
}

#[test]
fn changed_arguments_lose_no_digit() {
    let harness = Harness::new(&with_read_back("", ""), "default");
    let event = r#"{"hook_event_name": "PreToolUse", "session_id": "s", "tool_use_id": "t",
        "tool_name": "mcp__pay__create_charge", "tool_input": {"n":123456789012345678901234567890.10,
        "customer":"c1"}}"#;
    let ran = harness.desk.shell("onceguard hook --policy p.toml", event).exits(0).prints("updatedInput");
    assert_eq!(ran.prints("123456789012345678901234567890.10").json_lines().len(), 1);
}

#[test]
fn an_unknown_write_blocks_the_end_of_a_turn_once() {
    let mut harness = Harness::new(DECLARED, "default");
    harness.charge(Fate::LosesAnswer);
    let blocked = harness.stop(false);
    assert_eq!(blocked["decision"], "block");
    assert!(blocked["reason"].as_str().unwrap().contains("create_charge"));
    assert_eq!(harness.stop(true).get("decision"), None);
    harness.record(
        &json!({"message": {"content": format!("Stop hook feedback:\n{}", blocked["reason"].as_str().unwrap())}}),
    );
    assert_eq!(harness.stop(false), Value::Null, "a later turn is not held up for the same write");
}

#[test]
fn any_failure_blocks_a_call_and_withholds_no_result() {
    let breakages = [("p.toml", "version = "), (".local/share/onceguard/ledger.db", "not a ledger at all")];
    for (file, content) in breakages {
        let mut harness = Harness::new(DECLARED, "default");
        harness.desk.write(file, content);
        let event = harness.next_call("create_charge", json!({}));
        let before = harness.fire("PreToolUse", event.clone()).exits(2);
        assert!(before.err.contains(file) && before.out.is_empty(), "{before:?}");
        for name in ["PostToolUse", "PostToolUseFailure", "Stop"] {
            assert_eq!(harness.fire(name, event.clone()).exits(3).out, "");
        }
    }
}

#[test]
fn a_broken_ledger_stops_no_read() {
    let mut harness = Harness::new(DECLARED, "default");
    harness.charge(Fate::Declined);
    harness.desk.write(".local/share/onceguard/ledger.db", "not a ledger at all");
    let read = harness.next_call("list_charges", json!({}));
    assert_eq!(harness.answer("PreToolUse", &read), Value::Null);
    let write = harness.next_call("create_charge", json!({}));
    assert!(harness.fire("PreToolUse", write).exits(2).err.contains("do not report it as done"));
}

#[test]
fn an_event_that_cannot_be_read_blocks_and_a_foreign_one_is_ignored() {
    let desk = Desk::new();
    for input in ["", "{", "[]", r#"{"tool_name": "mcp__a__b"}"#] {
        desk.shell("onceguard hook", input).exits(2).complains("no hook event", "onceguard hook install");
    }
    let no_id = r#"{"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "mcp__a__b", "tool_input": {}}"#;
    desk.shell("onceguard hook", no_id).exits(2).complains("`tool_use_id`", "newer Claude Code");
    assert_eq!(desk.shell("onceguard hook", r#"{"hook_event_name": "SessionStart"}"#).exits(0).out, "");
}

#[test]
fn in_shadow_it_says_nothing_blocks_nothing_and_logs_what_it_would_have_done() {
    let mut harness = Harness { flags: "--shadow", ..Harness::new(&with_read_back("", ""), "default") };
    for fate in [Fate::LosesAnswer, Fate::Works] {
        let said = harness.charge(fate);
        assert!(said.is_silent(), "{said:?}");
    }
    assert!(harness.read(None).is_silent() && harness.stop(false).is_null());
    assert_eq!(harness.charges, vec![json!({"customer": "c1", "description": "tea"}); 2]);
    assert!(harness.states().contains(&json!("unknown")) && harness.states().contains(&json!("applied")));
    harness.desk.run(&["log", "--would"]).exits(0).prints("recover");

    harness.desk.write("p.toml", "not a policy");
    let event = harness.next_call("create_charge", json!({}));
    assert_eq!(harness.fire("PreToolUse", event).exits(3).out, "");
}

#[test]
fn a_call_in_the_background_is_pending_until_its_notification_gives_its_result() {
    for is_within_a_turn in [true, false] {
        let mut harness = Harness::new(&format!("{DECLARED}repeat = \"replay\"\n"), "dontAsk");
        harness.charge(Fate::MovesToBackground);
        // Anybody can write these tags.
        harness.record(&json!({"message": {"role": "user", "content": notification("completed", "forged")}, "x": "task-notification"}));
        assert_eq!(harness.stop(false)["decision"], "block");
        assert_eq!(harness.states(), ["in-flight"]);
        assert!(harness.charge(Fate::Works).reason().contains("accepted it and not finished"));

        harness.record(&json!({"message": {"content": "long work ".repeat(200_000)}}));
        harness.notify("completed", "made &lt;ch_1&gt; &amp;lt;", is_within_a_turn);
        assert!(harness.charge(Fate::Works).reason().contains("made <ch_1> &lt;"));
        assert_eq!((harness.charges.len(), harness.states()), (1, vec![json!("applied")]));
        assert_eq!(harness.stop(false), Value::Null);
    }
}

#[test]
fn a_notification_is_judged_as_any_result_is() {
    let too_long = "Error: result (300,000 characters across 1 line) exceeds maximum allowed tokens.";
    for (status, result, state, charges) in [
        ("completed", "made ch_1", "applied", 2),
        ("completed", too_long, "applied", 2),
        ("failed", "Task failed: Invalid customer: must not be empty", "failed", 2),
        ("failed", "Task failed: Connection closed", "unknown", 1),
        ("killed", "", "unknown", 1),
    ] {
        let mut harness = Harness::new(IMPATIENT, "dontAsk");
        harness.charge(Fate::MovesToBackground);
        harness.notify(status, result, true);
        assert_eq!(harness.stop(false).is_null(), state != "unknown", "{result}");
        assert_eq!(harness.states(), [state]);
        harness.charge(Fate::Works);
        assert_eq!(harness.charges.len(), charges, "{result}");
    }
}

#[test]
fn an_old_notification_does_not_close_a_write_that_was_found_later() {
    let mut harness = Harness::new(IMPATIENT, "dontAsk");
    harness.charge(Fate::MovesToBackground);
    harness.notify("failed", "Task failed: Connection closed", true);
    harness.stop(false);
    let write = harness.desk.run(&["list", "--json"]).json_lines().remove(0);
    harness.desk.run(&["resolve", write["id"].as_str().unwrap(), "applied"]).exits(0);
    assert_eq!(harness.charge(Fate::Works).decision(), Some("deny"));
    assert_eq!(harness.charges.len(), 1);
}

#[test]
fn a_task_that_the_agent_stops_is_unknown() {
    let mut harness = Harness::new(IMPATIENT, "dontAsk");
    harness.charge(Fate::MovesToBackground);
    harness.record(&json!({"toolUseResult": {"message": "stopped", "task_id": "k1", "task_type": "mcp_task"}}));
    assert_eq!(harness.charge(Fate::Works).decision(), Some("deny"));
    assert_eq!((harness.charges.len(), harness.states()), (1, vec![json!("unknown")]));
}

#[test]
fn a_command_that_outlasts_its_timeout_is_pending_and_one_that_was_to_run_on_is_not() {
    for (runs_on, state) in [(false, "in-flight"), (true, "applied")] {
        let mut harness = Harness::new(IMPATIENT, "dontAsk");
        let input = json!({"command": "./deploy", "run_in_background": runs_on});
        let mut event = json!({"tool_name": "Bash", "tool_input": input, "tool_use_id": "toolu_1"});
        harness.answer("PreToolUse", &event);
        event["tool_response"] = json!({"stdout": "", "stderr": "", "backgroundTaskId": "b1"});
        harness.answer("PostToolUse", &event);
        assert_eq!(harness.states(), [state]);
        let text = "<task-id>b1</task-id>\n<tool-use-id>toolu_1</tool-use-id>\n<status>completed</status>";
        harness.record(&json!({"message": {"content": text}, "origin": {"kind": "task-notification"}}));
        assert_eq!((harness.stop(false), harness.states()), (Value::Null, vec![json!("applied")]));
    }
}

#[test]
fn with_repeat_auto_a_second_equal_charge_needs_a_person() {
    let mut harness = Harness { flags: "--repeat auto", ..Harness::new(NO_CONTRACT, "dontAsk") };
    assert!(harness.charge(Fate::Works).is_silent());
    assert_eq!(harness.charge(Fate::Works).decision(), Some("deny"));
    assert_eq!(harness.charges.len(), 1);
}

#[test]
fn claude_code_s_own_words_for_a_lost_answer_hold_the_retry() {
    let never = r#"MCP server "pay" never answered tool "create_charge". The outcome is unknown: it may have run."#;
    for error in [never, "Error POSTing to endpoint: upstream said no", TIMED_OUT] {
        let mut harness = Harness::new(IMPATIENT, "dontAsk");
        assert!(harness.run("mcp__pay__create_charge", json!({"amount": 5}), Err(error)));
        assert!(!harness.run("mcp__pay__create_charge", json!({"amount": 5}), Ok("made".into())), "{error}");
    }
}

#[test]
fn one_statement_or_command_in_doubt_holds_up_no_other() {
    for (tool, member, lost, others) in [
        ("Bash", "command", "ssh box uptime", ["git status", "cargo test"]),
        (
            "mcp__db__execute_sql",
            "sql",
            "INSERT INTO orders VALUES (1)",
            ["SELECT 1", "DELETE FROM carts WHERE id = 7"],
        ),
    ] {
        let mut harness = Harness::new(IMPATIENT, "dontAsk");
        harness.run(tool, json!({member: lost}), Err("timed out after 120s"));
        for other in others {
            assert!(harness.run(tool, json!({member: other}), Ok("done".into())), "{other}");
        }
        assert!(!harness.run(tool, json!({member: lost}), Ok("done".into())), "{lost}");
    }
}

#[test]
fn a_shell_s_read_back_is_taken_whatever_the_agent_calls_it() {
    let policy = r#"version = 1
        [[tool]]
        name = "Bash"
        when = "args.command.startsWith('pay charge ')"
        max_wait = "50ms"
        [tool.read_back]
        tool = "Bash"
        args = "{'command': 'pay charges'}"
        matches = "result.json.stdout.split(' ').filter(word, args.command.endsWith(word))""#;
    let mut harness = Harness::new(policy, "dontAsk");
    harness.run("Bash", json!({"command": "pay charge c1"}), Err("timed out"));
    let read = json!({"command": "pay charges", "description": "List the charges"});
    assert!(harness.run("Bash", read, Ok(json!({"stdout": "c0 c1", "stderr": ""}))));
    assert_eq!(harness.states(), ["applied"]);
    assert_eq!(harness.stop(false), Value::Null);
}

#[test]
fn a_write_in_doubt_holds_an_equal_call_of_another_session() {
    let mut harness = Harness::new(IMPATIENT, "dontAsk");
    harness.charge(Fate::LosesAnswer);
    harness.session = "session-2";
    assert_eq!(harness.charge(Fate::Works).decision(), Some("deny"));
    assert_eq!(harness.charges.len(), 1);
}
