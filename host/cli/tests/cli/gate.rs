//! `onceguard gate` as a process, and the other commands on its ledger.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::desk::{BINARY, Desk};

const SEALED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/contract/fixtures/0.1.0/sealed.wasm");

/// Gives its URL and its count of requests. It answers `/STATUS` with that status.
fn service() -> (String, Arc<AtomicUsize>) {
    let (listener, count) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let (url, counted) = (format!("http://{}", listener.local_addr().unwrap()), count.clone());
    std::thread::spawn(move || {
        for stream in listener.incoming().map(Result::unwrap) {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
            counted.fetch_add(1, Ordering::SeqCst);
            write!(&stream, "HTTP/1.1 {} X\r\nconnection: close\r\n\r\n", &head[0]["POST /".len()..][..3]).unwrap();
        }
    });
    (url, count)
}

struct Gate {
    process: Child,
    address: String,
}

impl Gate {
    fn start(desk: &Desk, upstream: &str, flags: &[&str]) -> Self {
        let mut command = desk.command(BINARY);
        command.args(["gate", "--listen", "0", "--upstream", upstream]).args(flags);
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let address = lines.find_map(|line| Some(line.split_once("listening at http://")?.1.to_owned())).unwrap();
        Self { process, address }
    }

    fn post(&self, path: &str, key: Option<&str>) -> u16 {
        let (mut stream, mut response) = (TcpStream::connect(&self.address).unwrap(), String::new());
        let key = key.map(|key| format!("idempotency-key: {key}\r\n")).unwrap_or_default();
        write!(stream, "POST {path} HTTP/1.1\r\nconnection: close\r\n{key}\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        response["HTTP/1.1 ".len()..][..3].parse().unwrap()
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn flags_that_make_no_sense_are_refused() {
    let desk = Desk::new();
    let http = "gate --listen 0 --upstream http://127.0.0.1:1";
    for (line, code, said) in [
        ("gate".to_owned(), 2, "COMMAND"),
        ("gate --upstream http://127.0.0.1:1".to_owned(), 2, "`--upstream` needs `--listen`"),
        (format!("{http}/hunter2"), 2, "bad `--upstream`: it has a path"),
        (format!("{http} -- true"), 2, "cannot be used with"),
        (format!("{http} --url http://127.0.0.1:1"), 2, "cannot be used with '--url"),
        (format!("{http} --max-sessions 1"), 2, "cannot be used with '--max-sessions"),
        (format!("{http} --header-env A=B"), 2, "cannot be used with '--header-env"),
        ("gate --caller-header x-user -- true".to_owned(), 2, "--listen"),
        ("gate --shadow -- true".to_owned(), 2, "--shadow"),
        ("gate --retention soon -- true".to_owned(), 3, "`soon` is not a duration"),
        ("gate --timeout 0s -- true".to_owned(), 3, "`timeout` must be a second or more"),
    ] {
        let ran = desk.run(&line.split(' ').collect::<Vec<_>>()).exits(code);
        assert!(ran.err.contains(said) && !ran.err.contains("hunter2"), "{line}: {ran:#?}");
    }
}

#[test]
fn a_component_of_the_first_release_cannot_be_a_gate() {
    let ran = Desk::new().run(&["gate", "--guard", SEALED, "--", "true"]);
    ran.exits(3).complains("sealed by a release that has no gate; seal its policy again", "without `--guard`");
}

#[test]
fn keys_outlast_a_move_of_the_service_but_not_a_new_name() {
    let desk = Desk::new();
    for (flags, sent) in [(&[][..], 1), (&[], 0), (&["--server", "other"], 1)] {
        let (url, count) = service();
        assert_eq!(Gate::start(&desk, &url, flags).post("/201", Some("k")), 201);
        assert_eq!(count.load(Ordering::SeqCst), sent);
    }
}

#[test]
fn a_key_can_be_required_and_a_changed_policy_is_taken_up() {
    let (desk, (url, count)) = (Desk::new(), service());
    desk.write(
        "policy.toml",
        "version = 1\n[[rule]]\nname = 'closed'\nwhen = \"args.path == '/201'\"\nthen = 'deny'\n",
    );
    let gate = Gate::start(&desk, &url, &["--require-key", "--policy", "policy.toml"]);
    assert_eq!([gate.post("/201", None), gate.post("/201", Some("k"))], [400, 403]);
    desk.write("policy.toml", "version = 1\n");
    until(|| gate.post("/201", Some("k")) == 201);
    assert_eq!((gate.post("/201", None), count.load(Ordering::SeqCst)), (400, 1));
}

#[test]
fn with_its_ledger_down_a_gate_sends_only_what_has_no_key() {
    let (desk, (url, count), database) = (Desk::new(), service(), TcpListener::bind("127.0.0.1:0").unwrap());
    let ledger = format!("postgres://gate@{}/ledger", database.local_addr().unwrap());
    std::thread::spawn(move || database.incoming().for_each(drop));
    let gate = Gate::start(&desk, &url, &["--ledger", &ledger]);
    assert_eq!([gate.post("/201", Some("k")), gate.post("/201", None)], [503, 201]);
    assert_eq!(count.load(Ordering::SeqCst), 1);
}

#[test]
fn people_look_at_a_gates_writes_and_decide_them() {
    let (desk, (url, count)) = (Desk::new(), service());
    let gate = Gate::start(&desk, &url, &[]);
    assert_eq!(
        [gate.post("/201", Some("good")), gate.post("/500", Some("bad")), gate.post("/500", Some("bad"))],
        [201, 500, 500]
    );
    desk.run(&["list"]).exits(0).prints("key:good");
    let open = desk.run(&["list", "--open", "--json"]).exits(0).json_lines();
    let [write] = &open[..] else { panic!("{open:?}") };
    assert_eq!([&write["call_id"], &write["state"], &write["server"]], ["bad", "unknown", "gate"]);
    let id = write["id"].as_str().unwrap();
    desk.run(&["show", id]).exits(0).prints("/500");
    desk.run(&["log", "--scope", "key:bad"]).exits(0).prints(id);
    desk.run(&["replay"]).exits(1).complains("no call to replay", "a gate's writes cannot be replayed");
    assert_eq!(count.load(Ordering::SeqCst), 2);

    desk.run(&["resolve", id, "not-applied"]).exits(0);
    desk.run(&["halt"]).exits(0);
    assert_eq!(
        [gate.post("/500", Some("bad")), gate.post("/201", Some("good")), gate.post("/201", None)],
        [503, 201, 201]
    );
    desk.run(&["halt", "--lift"]).exits(0);
    assert_eq!((gate.post("/500", Some("bad")), count.load(Ordering::SeqCst)), (500, 4));
    desk.run(&["resolve", id, "applied"]).exits(0);
    assert_eq!((gate.post("/500", Some("bad")), count.load(Ordering::SeqCst)), (200, 4));
}

#[test]
fn pruning_keeps_a_key_for_its_retention() {
    let (desk, (url, count)) = (Desk::new(), service());
    let gate = Gate::start(&desk, &url, &[]);
    gate.post("/201", Some("k"));
    desk.run(&["prune", "--older-than", "0s"]).exits(0);
    assert_eq!((gate.post("/201", Some("k")), count.load(Ordering::SeqCst)), (201, 1));
}
