//! Each limit that the docs state works at the limit, and is refused past it with little work.

use serde_json::json;

use super::meter::{Body, Meter, SCOPE, Step, details, list, replied, sent, write_of};

const MIB: usize = 1 << 20;

/// An object of exactly this many bytes.
fn text_of(bytes: usize) -> String {
    format!(r#"{{"text":"{}"}}"#, "a".repeat(bytes - r#"{"text":""}"#.len()))
}

fn nested(depth: usize) -> String {
    format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth))
}

#[track_caller]
fn assert_refused_quickly(meter: &mut Meter, tool: &str, args: &str, reason: &str) {
    let (reply, spent) = meter.spent(|meter| replied(meter.call(tool, args)));
    assert!(reply.code == "invalid" && reply.notice.as_ref().unwrap().contains(reason), "{reply:?}");
    assert!(spent.reads == 0 && spent.fuel < 100_000 + 100 * args.len() as u64, "{spent:?}");
}

#[test]
fn a_calls_size_depth_and_names() {
    let meter = &mut Meter::new("");
    meter.write("post", &text_of(16 * MIB));
    assert_refused_quickly(meter, "post", &text_of(16 * MIB + 1), "over the limit of 16777216");
    meter.write("post", &nested(128));
    assert_refused_quickly(meter, "post", &nested(129), "deeper than the limit of 128");
    assert_refused_quickly(meter, "post", &nested(1_000_000), "deeper than the limit of 128");
    meter.write(&"p".repeat(1024), "{}");
    assert_refused_quickly(meter, &"p".repeat(1025), "{}", "limit of 1024 bytes");
    meter.context = text_of(16 * MIB);
    meter.write("post", "{}");
    meter.context = text_of(16 * MIB + 1);
    assert_refused_quickly(meter, "post", "{}", "over the limit of 16777216");
}

#[test]
fn a_result_is_kept_up_to_its_limit() {
    for (bytes, is_kept) in [(MIB, true), (MIB + 1, false)] {
        let meter = &mut Meter::new("");
        let request = sent(meter.call("post", "{}"));
        assert!(matches!(replied(meter.returned(&request, &text_of(bytes))).body, Body::AsReturned));
        let retry = replied(meter.call("post", "{}"));
        assert_eq!(retry.code, "joined");
        assert_eq!(matches!(retry.body, Body::Recorded(result) if result.value.len() == bytes), is_kept);
    }
}

const READ_BACK: &str = r#"[[tool]]
name = "post"
max_wait = "0s"
[tool.read_back]
tool = "list_posts"
matches = "result.json.posts.filter(p, p.n == args.n)"
next = "result.json.?next.optMap(next, {'cursor': next}).orValue(null)""#;

#[test]
fn a_read_back_takes_100_pages() {
    for (found_on, is_found) in [(100, true), (101, false)] {
        let meter = &mut Meter::new(READ_BACK);
        let request = sent(meter.call("post", r#"{"n":0}"#));
        let (mut step, mut pages) = (meter.raised(&request, 504), 0);
        while let Step::Send(read) = step {
            pages += 1;
            let page = json!({ "posts": [{ "n": found_on - pages }], "next": format!("after-{pages}") });
            step = meter.returned(&read, &page.to_string());
        }
        let reply = replied(step);
        assert_eq!((pages, reply.code == "recovered", reply.notice.is_some()), (100, is_found, true));
    }
}

#[test]
fn an_expression_filters_100_000_records_and_stops_at_its_limit_of_steps() {
    for (records, is_found) in [(100_000, true), (400_000, false)] {
        let meter = &mut Meter::new(READ_BACK);
        let request = sent(meter.call("post", r#"{"n":0}"#));
        let read = sent(meter.raised(&request, 504));
        let page = format!(r#"{{"posts":{}}}"#, list(records, |number| format!(r#"{{"n":{number}}}"#)));
        let reply = replied(meter.returned(&read, &page));
        assert_eq!((reply.code == "recovered", reply.notice.is_some()), (is_found, true));
        let shown = meter.review(&json!({ "command": "show", "id": write_of(&reply) }));
        assert_eq!(shown.details.contains("too many steps"), !is_found);
    }
}

fn rule(when: &str) -> String {
    format!("[[rule]]\nname = \"rule\"\nthen = \"deny\"\nwhen = \"{when}\"\n")
}

#[test]
fn a_rule_that_runs_out_of_steps_denies_the_call_long_before_fuel_runs_out() {
    let args = format!(r#"{{"n":{},"text":"{}"}}"#, list(2000, |number| number.to_string()), "ab".repeat(2000));
    for test in ["x + y >= 0", "x * 1.5 / 7.0 > -1.0", "{'x': x} != {}", "!args.text.matches('(a|b)*c')"] {
        let meter = &mut Meter::new(&rule(&format!("!args.n.all(x, args.n.all(y, {test}))")));
        let (reply, spent) = meter.spent(|meter| replied(meter.call("post", &args)));
        println!("{test}: {spent:?}");
        assert!(reply.code == "denied" && reply.notice.is_some(), "{reply:?}");
    }
}

#[test]
fn a_policys_size_lists_and_expressions() {
    let tools = |count: usize| {
        let entry =
            |first| format!("[[tool]]\nname = {}\n", list(100.min(count - first), |n| format!("'t{first}_{n}'")));
        (0..count).step_by(100).map(entry).collect()
    };
    type Policy<'a> = &'a dyn Fn(usize) -> String;
    let cases: [(usize, &str, Policy); 9] = [
        (MIB, "bytes", &|bytes| "#".repeat(bytes - "version = 1\n".len())),
        (1000, "1000", &|names| format!("[[tool]]\nname = {}", list(names, |number| format!("'t{number}'")))),
        (2000, "more than 2000 tools", &tools),
        (16 << 10, "16384 bytes", &|bytes| rule(&format!("tool == '{}'", "a".repeat(bytes - "tool == ''".len())))),
        (499, "1000 tokens", &|numbers| {
            rule(&format!("1 in [{}]", vec!["1"; numbers - 1].join(",")).replace("1]", "1,]"))
        }),
        (32, "deep", &|levels| rule(&format!("{}1{} != []", "[".repeat(levels), "]".repeat(levels)))),
        (100, "nested too deeply", &|levels| rule(&format!("args{} == 1", ".a".repeat(levels - 2)))),
        (4096, "4096 bytes", &|bytes| rule(&format!("tool.matches('[{}]')", "a".repeat(bytes - "[]".len())))),
        (32, "32 groups", &|groups| rule(&format!("tool.matches('{}')", "(a)".repeat(groups)))),
    ];
    for (limit, reason, policy) in cases {
        let [at_limit, past_it] =
            [limit, limit + 1].map(|size| Meter::configured(&format!("version = 1\n{}", policy(size))));
        assert_eq!(at_limit.err(), None, "{reason}");
        let error = past_it.err().unwrap_or_else(|| panic!("{} was accepted: {reason}", limit + 1));
        assert!(error.contains(reason), "{error:.400}");
    }
}

#[test]
fn a_tasks_size_and_obligations() {
    let begin = |text: String| {
        let task = json!({ "name": "task.toml", "text": format!("version = 1\n{text}") });
        Meter::new("").review(&json!({ "command": "begin", "scope": SCOPE, "task": task })).code
    };
    assert_eq!([MIB, MIB + 1].map(|bytes| begin("#".repeat(bytes - "version = 1\n".len()))), ["ok", "invalid"]);
    let obligation = |number| format!("[[obligation]]\nname = 'o{number}'\ntool = 'post'\n");
    assert_eq!([1000, 1001].map(|count| begin((0..count).map(obligation).collect())), ["ok", "invalid"]);
}

/// The ratio is the same for 15 MB, which would take too long here.
const SMALL_OBJECTS: usize = 400_000;

fn small_objects() -> String {
    format!(r#"{{"n":0,"posts":{}}}"#, list(SMALL_OBJECTS, |_| r#"{"n":1}"#.to_owned()))
}

#[track_caller]
fn assert_within_30_times(meter: &mut Meter, text: &str) {
    let times = meter.state().memory_bytes / text.len();
    println!("{} bytes took {times} times their size", text.len());
    assert!(times < 30, "{times} times its size");
}

#[test]
fn small_objects_in_arguments_take_under_30_times_their_size() {
    let (meter, args) = (&mut Meter::new(""), small_objects());
    let lost = write_of(&meter.failed_write("create_post", &args, 504));
    let reworded = replied(meter.call("create_post", &args.replacen('{', r#"{"note":"once more","#, 1)));
    assert_eq!(details(&reworded)["against"], json!([lost]));
    assert_within_30_times(meter, &args);
}

#[test]
fn small_objects_in_a_result_take_under_30_times_their_size() {
    let policy = format!("{READ_BACK}\n[[tool.outcome]]\nwhen = 'size(result.json.posts) > 9'\nis = 'applied'");
    let meter = &mut Meter::new(&policy);
    let result = json!({ "content": [{ "type": "text", "text": small_objects() }] }).to_string();
    let request = sent(meter.call("post", r#"{"n":0}"#));
    assert_eq!(replied(meter.returned(&request, &result)).code, "ok");
    assert_within_30_times(meter, &small_objects());
}
