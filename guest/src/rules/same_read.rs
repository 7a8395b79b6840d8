//! Is the agent's own call the read that the guard asked for?
//!
//! An argument that the guard did not name could narrow a read, and an empty answer would then pass for absence. So
//! only those that are known to change nothing are overlooked.

use serde_json::Value;

/// What a tool that runs a command lets the agent say about it. To any other tool, these could be filters.
const LABELS: &[&str] = &["description", "explanation", "justification"];

/// The arguments without those that cannot change what is read.
pub fn essential_args(server: &str, args: &Value) -> Value {
    let Some(members) = args.as_object().filter(|_| args.get("command").is_some_and(Value::is_string)) else {
        return args.clone();
    };
    let is_inert = |name: &str, value: &Value| match name {
        // A harness's own shell says when it has cut a command short. A server's may give half the output as a success.
        "timeout" => server.is_empty(),
        "run_in_background" => *value == false,
        _ => LABELS.contains(&name),
    };
    members.iter().filter(|(name, value)| !is_inert(name, value)).map(|(name, value)| (name, value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::essential_args;

    #[test]
    fn a_command_is_the_same_under_any_label_or_timeout() {
        let labelled = json!({"command": "ls", "description": "List", "timeout": 5000, "run_in_background": false});
        assert_eq!(essential_args("", &labelled), json!({"command": "ls"}));
    }

    #[test]
    fn whatever_could_narrow_a_read_stays() {
        for (server, args) in [
            ("pay", json!({"customer": "c1", "description": "tea"})),
            ("pay", json!({"customer": "c1", "status": null})),
            ("shell", json!({"command": "ls", "timeout": 1})),
            ("", json!({"command": "ls", "run_in_background": true})),
            ("", json!({"command": "ls", "cwd": "/elsewhere"})),
        ] {
            assert_eq!(essential_args(server, &args), args);
        }
    }
}
