use serde_json::{Value as Json, json};

use super::*;

const ARGS: &str = r#"{
    "five": 5, "five_point_o": 5.0, "price": 19.990, "huge": 123456789012345678901234567890, "tiny": 1e-400,
    "name": "Zoë O'Neil", "none": null, "rows": [{"id": 1, "tag": "a"}, {"id": 2}, {"id": 3, "tag": "c"}],
    "map": {"z": 1, "a": 2, "m": 3}
}"#;
const NOON: u64 = 1_769_860_800_000;
const ANYWHERE: Signature = Signature { names: &["args", "now", "result"], gives: Gives::Anything };

fn run(source: &str) -> Result<String, String> {
    let args: Json = serde_json::from_str(ARGS).unwrap();
    Expr::new(source).value(&Vars::default().json("args", &args).time("now", NOON)).map(|value| value.to_string())
}

fn gives(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        assert_eq!(run(source).as_deref(), Ok(*expected), "{source}");
        assert!(Expr::new(*source).check(&ANYWHERE).is_empty(), "{source}");
    }
}

fn fails(cases: &[(&str, &str)]) {
    for (source, cause) in cases {
        assert!(run(source).is_err_and(|why| why.contains(cause)), "{source} gave {:?}", run(source));
    }
}

#[test]
fn numbers_compare_by_value() {
    for source in [
        "args.five == 5.0 && args.five_point_o == 5 && args.five == args.five_point_o && args.five == 5u",
        "args.five < 5.5 && args.price > 19 && args.price == 19.99 && -args.price < -19.98",
        "args.five_point_o in [4, 5] && [args.five] == [5.0] && {'a': 1} == {'a': 1.0}",
        "args.huge > 9223372036854775807 && args.huge != int('123456789012345678901234567891')",
        "9007199254740993 != 9007199254740992.0 && args.tiny > 0 && 1e3 == 1000 && -0.0 == 0",
        "0.1 + 0.2 == 0.3 && args.five != '5' && args.none == null",
        "1.0 / 3 > 0.33 && 1.0 / 3 < 0.34",
    ] {
        gives(&[(source, "true")]);
    }
}

#[test]
fn a_number_keeps_its_digits_or_the_expression_fails() {
    gives(&[
        (
            "{'n': args.huge, 'p': args.price, 't': args.tiny}",
            r#"{"n":123456789012345678901234567890,"p":19.990,"t":1e-400}"#,
        ),
        (
            "[args.huge + 1, args.price * 100, -args.price, args.price - 20]",
            "[123456789012345678901234567891,1999.0,-19.99,-0.01]",
        ),
        ("[7 / 2, 7.0 / 2, -7 % 2, int(args.price), int(10.0 / 3), double(args.five)]", "[3,3.5,-1,19,3,5.0]"),
        (
            "[string(args.huge), int(' 12 '), double('0.12345678901234567890123')]",
            r#"["123456789012345678901234567890",12,0.12345678901234567890123]"#,
        ),
        ("[9223372036854775807 + 1, [1, 2.5].sum()]", "[9223372036854775808,3.5]"),
    ]);
    fails(&[
        ("10.0 / 3", "not exact"),
        ("string(10.0 / 3 + 1)", "not exact"),
        ("args.huge * args.huge", "too many digits"),
        ("args.tiny + 1", "too many digits"),
        ("0.12345678901234567890123", "would be rounded"),
        ("1 / 0", "division by zero"),
        ("args.five > '4'", "cannot compare"),
    ]);
}

#[test]
fn decimal_arithmetic_agrees_with_whole_cents() {
    let mut random = Random(7);
    let text =
        |cents: i64| format!("({}{}.{:02})", if cents < 0 { "-" } else { "" }, cents.abs() / 100, cents.abs() % 100);
    for _ in 0..500 {
        let [left, right] = [(); 2].map(|()| random.below(20_001) as i64 - 10_000);
        let (a, b) = (text(left), text(right));
        let source = format!("[{a} + {b} == {}, {a} * {b} * 10000 == {}, {a} < {b}]", text(left + right), left * right);
        gives(&[(&source, &format!("[true,true,{}]", left < right))]);
    }
}

#[test]
fn lists_and_maps() {
    gives(&[
        ("args.rows.filter(r, has(r.tag)).map(r, r.id)", "[1,3]"),
        ("args.rows.map(r, r.id > 1, r.id * 2)", "[4,6]"),
        (
            "[args.rows.all(r, r.id > 0), args.rows.exists(r, r.id == 4), args.rows.exists_one(r, r.id > 2)]",
            "[true,false,true]",
        ),
        ("[args.map.map(k, k), args.map.keys(), args.map.values()]", r#"[["a","m","z"],["a","m","z"],[2,3,1]]"#),
        (
            "[[3, 1, 2.5].sort(), [1, 1.0, 2].distinct(), [[1], 2, [3]].flatten(), [1, 2].reverse()]",
            "[[1,2.5,3],[1,2],[1,2,3],[2,1]]",
        ),
        ("[[1, 2, 3].slice(1, 2), [1, 2, 3].take(9), [1, 2, 3].takeLast(1), [1] + [2]]", "[[2],[1,2,3],[3],[1,2]]"),
        (
            "[[2, 9].min(), [2, 9].max(), ['a', 1].join('-'), 'z' in args.map, [1].contains(2)]",
            r#"[2,9,"a-1",true,false]"#,
        ),
        ("[1, 2].map(x, [10].map(y, cel.bind(x, x + y, x)))", "[[11],[12]]"),
        ("[type(args.five) == int, type(args.rows) == list, type(args.none) == null_type]", "[true,true,true]"),
    ]);
    fails(&[
        ("args.rows[3]", "no such"),
        ("args.rows.filter(r, r.tag == 'a')", "no field `tag`"),
        ("[1, 'a'].sort()", "cannot compare"),
    ]);
}

#[test]
fn a_decisive_operand_outweighs_a_failure() {
    gives(&[(
        "[args.gone > 1 && false, args.gone > 1 || true, args.rows.exists(r, r.tag == 'c')]",
        "[false,true,true]",
    )]);
    fails(&[
        ("args.gone > 1 || false", "no field `gone`"),
        ("args.rows.exists(r, r.tag == 'x')", "no field `tag`"),
        ("1 && true", "true or false"),
    ]);
}

#[test]
fn optionals() {
    gives(&[
        (
            "[args.?gone.deeper.orValue(1), args.?none.orValue(2), args.rows[?9].hasValue(), args.?five.value()]",
            "[1,2,false,5]",
        ),
        ("{?'a': args.?gone, ?'b': args.?five, 'c': [?args.?gone], 'd': args.?gone}", r#"{"b":5,"c":[],"d":null}"#),
        (
            "[args.?gone.or(args.?five).optMap(n, n + 1), args.rows.last().id, [].first(), optional.of(1)]",
            "[6,3,null,1]",
        ),
    ]);
    fails(&[("args.?five == 5", "orValue"), ("optional.none().value()", "empty")]);
}

#[test]
fn strings_count_characters() {
    gives(&[
        ("[size(args.name), args.name.indexOf('O'), args.name.lastIndexOf('?')]", "[10,4,-1]"),
        (
            "[args.name.substring(2, 3), args.name.take(3), args.name.takeLast(4), args.name.take(0)]",
            r#"["ë","Zoë","Neil",""]"#,
        ),
        (
            "[' A b '.trim().lowerAscii(), 'a-b'.replace('-', '$1'), 'a,b'.split(','), 'aë'.split(''), 'a\\r\\nb'.lines()]",
            r#"["a b","a$1b",["a","b"],["a","ë"],["a","b"]]"#,
        ),
        (
            r#"[parseJson('{"n": 1.10}').n, toJson({'b': 1, 'a': [true]}), bool('True')]"#,
            r#"[1.10,"{\"a\":[true],\"b\":1}",true]"#,
        ),
    ]);
    fails(&[("args.name.substring(11)", "out of bounds"), ("parseJson('{')", "not JSON")]);
}

#[test]
fn regular_expressions() {
    gives(&[
        (
            r"['id: 42'.matches(r'\d+$'), 'id: 42'.extract(r': (\d+)'), 'id'.extract(r'\d'), '1 22'.extractAll(r'\d+')]",
            r#"[true,"42",null,["1","22"]]"#,
        ),
        (r"'To: a | ID: 7'.capture(r'To: (?P<to>\w+).*ID: (?P<id>\d+)')", r#"{"id":"7","to":"a"}"#),
        (r"'a  b c'.replaceMatches(r'\s+', '$0')", r#""a$0b$0c""#),
    ]);
}

#[test]
fn timestamps_and_durations() {
    gives(&[
        (
            "[now, string(now - duration('1h30m')), int(now)]",
            r#"["2026-01-31T12:00:00Z","2026-01-31T10:30:00Z",1769860800]"#,
        ),
        ("timestamp('2026-01-31T13:00:00+01:00') == now && timestamp('2026-01-31T13:00:00.000+0100') == now", "true"),
        (
            "[timestamp(1769860800.25) - now, timestamp('2024-02-29T00:00:00.5Z'), duration('2 min') > duration('90s')]",
            r#"["0.25s","2024-02-29T00:00:00.5Z",true]"#,
        ),
        (
            "[now.getFullYear(), now.getMonth(), now.getDate(), now.getDayOfWeek(), now.getHours(), duration('2d').getHours()]",
            "[2026,0,31,6,12,48]",
        ),
    ]);
    fails(&[
        ("timestamp('2026-01-31T12:00:00')", "offset"),
        ("timestamp('2026-02-30T12:00:00Z')", "RFC 3339"),
        ("now + duration('500000w')", "out of range"),
        ("now > '2026-01-31T12:00:00Z'", "cannot compare"),
    ]);
}

#[test]
fn csv_is_read_whole_or_not_at_all() {
    gives(&[
        (r#"csv('id,text\r\n1,"a, ""b""\nc"\n\n2,\n')"#, r#"[{"id":"1","text":"a, \"b\"\nc"},{"id":"2","text":""}]"#),
        ("csv('id,text')", "[]"),
    ]);
    fails(&[
        ("csv('')", "no header"),
        (r"csv('a,b\n1')", "1 cells, not 2"),
        (r#"csv('a\n"cut')"#, "inside a quoted cell"),
    ]);
}

#[test]
fn writes_counts_what_may_have_happened() {
    let count = |tool: &str, states: &[&str]| match (tool, states) {
        ("send_*", ["in-flight", "unknown", "partial", "applied"]) => Some((3, 1)),
        ("send_mail", ["failed"]) => Some((5, 1)),
        _ => None,
    };
    let expr = Expr::new("[writes('send_*'), writes('send_mail', 'failed')]");
    assert_eq!(expr.value(&Vars::default().counts(&count)), Ok(json!([3, 5])));
    assert!(expr.uses("writes"));
}

#[test]
fn it_knows_what_it_reads() {
    let expr = Expr::new(
        "args.a.b == args['c'][args.i].d && has(args.e.f) && args.?g.h.orValue([]).all(item, item.x) && size(result) > 0",
    );
    assert_eq!(expr.paths("args"), ["a.b", "c", "e.f", "g.h", "i"]);
    assert_eq!(expr.paths("result"), [""]);
    assert!(expr.uses("args") && !expr.uses("item"));
    assert_eq!(Expr::new("args.to['a.b'].c").paths("args"), ["to"]);
}

#[test]
fn a_stored_expression_is_its_source() {
    let expr: Expr = serde_json::from_str(r#""1 +""#).unwrap();
    assert_eq!(serde_json::to_string(&expr).unwrap(), r#""1 +""#);
    assert_eq!(expr.test(&Vars::default()), Err("the expression ends too early".into()));
}

#[test]
fn no_error_quotes_a_value() {
    for source in [
        "int(args.name)",
        "args.map[args.name]",
        "timestamp(args.name)",
        "args.name + 1",
        "'a'.matches('(' + args.name)",
    ] {
        assert!(!run(source).unwrap_err().contains("Neil"), "{source}");
    }
}

#[test]
fn size_and_work_are_bounded() {
    let doubled = |step: &str, last: &str| {
        format!("cel.bind(a, 'x', {}{last}{}", format!("cel.bind(a, {step}, ").repeat(28), ")".repeat(29))
    };
    let ten = "[0,1,2,3,4,5,6,7,8,9]";
    fails(&[
        (&format!("{}1{}", "[".repeat(400), "]".repeat(400)), "nested too deeply"),
        (&format!("{}1", "true?1:".repeat(240)), "nested too deeply"),
        (&format!("args{}", ".a".repeat(490)), "nested too deeply"),
        (&format!("{}1", "1+".repeat(5000)), "more than 1000 tokens"),
        (&doubled("a + a", "a"), "too many steps"),
        (&doubled("[a, a]", "a"), "too many steps"),
        (&doubled("[a, a]", "a == a"), "too many steps"),
        (&format!("{}true{}", format!("{ten}.all(x, ").repeat(9), ")".repeat(9)), "too many steps"),
        (
            "'aaaaaaaaaa'.replace('', 'aaaaaaaaaa').replace('', 'aaaaaaaaaa').replace('', 'aaaaaaaaaa').matches('(a?){300}b')",
            "too many steps",
        ),
        ("'a'.matches('(a{1000}){1000}')", "invalid regular expression"),
    ]);
    let deep = (0..300).fold(json!(1), |inner, _| Json::Array(vec![inner]));
    assert_eq!(
        Expr::new("args == args").test(&Vars::default().json("args", &deep)),
        Err("a value is nested too deeply".into())
    );
}

#[test]
fn a_long_list_and_a_long_text_fit_the_budget() {
    let result = json!({"rows": (0..100_000).collect::<Vec<_>>(), "text": "x".repeat(16 << 20)});
    let expr = Expr::new(
        "size(result.rows.filter(n, n >= 0)) == 100000 && result.text.startsWith('x') && !result.text.contains('y')",
    );
    assert_eq!(expr.test(&Vars::default().json("result", &result)), Ok(true));
}

#[test]
fn no_source_panics() {
    let names = functions::ALL.iter().map(|function| format!("{}(", function.name));
    let pieces = "args args.rows args.huge args.tiny args.name now . .? [ [? ] ( ) ) ) { } : , , ? + - * / % ! == < && || in 0 -1 1.5 1e308 \
        9223372036854775807 0x 'é' '' ' \" ` \\ é “ r'( b' null true .map(x, .all(x, x has( cel.bind(x, duration('9999w') //";
    let pieces: Vec<_> = pieces.split(' ').map(str::to_owned).chain(names).collect();
    let operands = [
        "args.rows",
        "args.huge",
        "args.tiny",
        "args.name",
        "args.map",
        "now",
        "-1",
        "0",
        "2",
        "1e308",
        "''",
        "null",
        "[]",
        "9223372036854775807",
    ];
    let mut random = Random(1);
    let mut ran = 0;
    for _ in 0..20_000 {
        let soup: String = (0..=random.below(8)).map(|_| random.pick(&pieces).as_str()).collect();
        let function = random.pick(functions::ALL);
        let given: Vec<_> = (0..*function.operands.end()).map(|_| *random.pick(&operands)).collect();
        let call = format!(
            "{}({}) {} {}",
            function.name,
            given.join(","),
            random.pick(&["+", "*", "/", "%", "<", "=="]),
            random.pick(&operands)
        );
        for source in [soup, call] {
            for mistake in Expr::new(&source).check(&ANYWHERE) {
                assert!(source.get(mistake.bytes).is_some() && !mistake.help.is_empty(), "{source}");
            }
            ran += usize::from(run(&source).is_ok());
        }
    }
    assert!(ran > 500, "only {ran} were valid");
}

#[test]
fn the_reference_lists_every_function() {
    let reference = include_str!("../../../docs/reference/expressions.md");
    for function in functions::ALL {
        assert!(reference.contains(&format!("{}(", function.name)), "{}", function.name);
    }
}

/// A seeded xorshift.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 % bound as u64) as usize
    }

    pub fn pick<'a, T>(&mut self, from: &'a [T]) -> &'a T {
        &from[self.below(from.len())]
    }
}
