//! `load PORT CALLERS MILLISECONDS PREFIX`: callers that each send keyed writes on one connection, one after another.
//! It prints the median microseconds of a write, and the writes a second. `gate.py` compiles this file.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [port, callers, milliseconds, prefix] = &arguments[..] else { panic!("give PORT CALLERS MILLISECONDS PREFIX") };
    let began = Instant::now();
    let end = began + Duration::from_millis(milliseconds.parse().unwrap());
    let mut times: Vec<Duration> = std::thread::scope(|scope| {
        let start = |caller: u32| scope.spawn(move || call(port, &format!("{prefix}-{caller}"), end));
        let callers: Vec<_> = (0..callers.parse().unwrap()).map(start).collect();
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    let rate = times.len() as f64 / began.elapsed().as_secs_f64();
    times.sort();
    println!("{} {rate}", times[times.len() / 2].as_secs_f64() * 1e6);
}

fn call(port: &str, prefix: &str, end: Instant) -> Vec<Duration> {
    let mut stream = BufReader::new(TcpStream::connect(format!("127.0.0.1:{port}")).unwrap());
    stream.get_ref().set_nodelay(true).unwrap();
    let (body, mut times) = (format!(r#"{{"note":"{}"}}"#, "x".repeat(189)), Vec::new());
    while Instant::now() < end {
        let request = format!(
            "POST /orders HTTP/1.1\r\nhost: shop\r\nauthorization: Bearer {prefix}\r\nidempotency-key: {prefix}-{}\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            times.len(),
            body.len()
        );
        let sent = Instant::now();
        stream.get_mut().write_all(request.as_bytes()).unwrap();
        let mut head = String::new();
        while stream.read_line(&mut head).unwrap() > 2 {}
        head.make_ascii_lowercase();
        assert!(head.starts_with("http/1.1 201") && !head.contains("idempotent-replayed"), "{head}");
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        stream.read_exact(&mut vec![0; length.parse().unwrap()]).unwrap();
        times.push(sent.elapsed());
    }
    times
}
