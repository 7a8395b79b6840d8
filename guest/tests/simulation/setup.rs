//! What a seed's service is like, and the policies that are true of it.

use fastrand::Rng;

// These are close in size, so that leaving any one of them out of a proof opens a gap that a seed can hit.
pub const IN_FLIGHT_MS: u64 = 10_000;
pub const LAG_MS: u64 = 6_000;
pub const SKEW_MS: u64 = 3_000;
pub const HORIZON_MS: u64 = 45_000;
pub const SHORT_TTL_MS: u64 = 40_000;
pub const LONG_TTL_MS: u64 = 1_000_000_000;
/// Where the contract states no bound, a request still lands within this, and a read lags by at most as much.
pub const UNBOUNDED_MS: u64 = 70_000;
/// True of every seed: it covers the longest pause before a send, the flight, the lag and the skew.
const PRESUME_LOST_AFTER_MS: u64 = 5_000 + 2 * UNBOUNDED_MS + SKEW_MS + 1;
pub const PAGE_SIZE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keys {
    None,
    /// Honoured for a moment, and the contract gives no `ttl`.
    Unstated,
    Short,
    Long,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reads {
    None,
    ByMarker,
    ByContent,
    ByContentAndTime,
    ByContentWithBaseline,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pages {
    One,
    Cursor,
    Offset,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub declared: bool,
    pub keys: Keys,
    pub caches_errors: bool,
    /// Some calls go to a version of the server that has no key argument, and drops it.
    pub mixed_servers: bool,
    pub bounded_flight: bool,
    pub reads: Reads,
    pub bounded_lag: bool,
    pub pages: Pages,
    pub short_memory: bool,
    pub batch: bool,
    pub resumes: bool,
    pub allows_repeats: bool,
    pub max_wait_ms: u64,
    pub has_timeout: bool,
    pub policy_changes: bool,
    pub presumes: bool,
}

/// What may differ between two policies that are both true.
#[derive(Clone, Copy, Debug, Default)]
pub struct Edition {
    pub without_read_back: bool,
    pub narrow_identity: bool,
    /// For release 0.1.0, which does not know every key.
    pub is_earlier: bool,
}

impl Setup {
    pub fn draw(rng: &mut Rng) -> Setup {
        let declared = rng.u8(..4) > 0;
        let keys = rng.choice([Keys::None, Keys::None, Keys::Unstated, Keys::Short, Keys::Short, Keys::Long]).unwrap();
        // With no contract the agent goes by the tool's word, so a key that is listed must be honoured in full.
        let keys = if declared || keys == Keys::None { keys } else { Keys::Long };
        let by_content = [Reads::ByContent, Reads::ByContentAndTime, Reads::ByContentWithBaseline];
        let by_content = rng.choice(by_content).unwrap();
        let reads = rng.choice([Reads::None, Reads::ByMarker, Reads::ByMarker, by_content]).unwrap();
        Setup {
            declared,
            keys,
            caches_errors: declared && rng.u8(..3) == 0,
            mixed_servers: declared && rng.u8(..6) == 0,
            bounded_flight: declared && rng.u8(..4) > 0,
            reads,
            bounded_lag: rng.u8(..5) > 0,
            pages: rng.choice([Pages::One, Pages::One, Pages::Cursor, Pages::Offset]).unwrap(),
            short_memory: rng.u8(..6) == 0,
            batch: declared && rng.u8(..4) == 0,
            resumes: rng.bool(),
            allows_repeats: !declared || rng.u8(..3) == 0,
            max_wait_ms: if declared && rng.bool() { 30_000 } else { 4_000 },
            has_timeout: declared && rng.bool(),
            policy_changes: declared && rng.u8(..4) == 0,
            presumes: declared && rng.bool(),
        }
    }

    /// The argument that takes a key. With no contract, the guard knows only the usual names.
    pub fn key_name(&self) -> &'static str {
        if self.declared { "token" } else { "idempotency_key" }
    }

    pub fn ttl_ms(&self) -> u64 {
        match self.keys {
            Keys::None => 0,
            Keys::Unstated => 1_000,
            Keys::Short => SHORT_TTL_MS,
            Keys::Long => LONG_TTL_MS,
        }
    }

    /// G4: with such a contract every write must finish, although no person comes.
    pub fn needs_nobody(&self) -> bool {
        let by_key =
            self.keys == Keys::Long && !self.caches_errors && !self.mixed_servers && (!self.batch || self.resumes);
        let by_reading = self.reads == Reads::ByMarker
            && self.bounded_flight
            && self.bounded_lag
            && !self.short_memory
            && !self.policy_changes;
        self.declared && (by_key || by_reading)
    }

    pub fn policy(&self, edition: Edition) -> String {
        let mut lines = vec!["version = 1".to_owned(), format!("[defaults]\nclock_skew = '{SKEW_MS}ms'")];
        let mut add = |wanted: bool, line: String| lines.extend((wanted && self.declared).then_some(line));
        add(true, format!("[[tool]]\nname = 'post'\nmax_wait = '{}ms'", self.max_wait_ms));
        add(self.allows_repeats, "repeat = 'allow'".to_owned());
        add(self.has_timeout, "timeout = '2s'".to_owned());
        add(self.bounded_flight, format!("in_flight = '{IN_FLIGHT_MS}ms'"));
        add(self.presumes && !edition.is_earlier, format!("presume_lost_after = '{PRESUME_LOST_AFTER_MS}ms'"));
        add(self.batch, "items = 'rows'".to_owned());
        add(edition.narrow_identity, format!("identity = ['to', '{}']", if self.batch { "item.n" } else { "n" }));
        let ttl = if self.keys == Keys::Unstated { String::new() } else { format!(", ttl = '{}ms'", self.ttl_ms()) };
        let (caches, resumes) = (self.caches_errors, self.batch && self.resumes);
        add(
            self.keys != Keys::None,
            format!("key = {{ arg = 'token'{ttl}, caches_errors = {caches}, resumes = {resumes} }}"),
        );
        let reads = if edition.without_read_back { Reads::None } else { self.reads };
        add(
            reads == Reads::ByMarker,
            format!("marker = {{ arg = '{}' }}", if self.batch { "item.text" } else { "text" }),
        );
        add(true, "[[tool.outcome]]\nwhen = \"result.text.contains('declined')\"\nis = 'not-applied'".to_owned());
        add(reads != Reads::None, self.read_back(reads));
        lines.join("\n")
    }

    fn read_back(&self, reads: Reads) -> String {
        let same = format!("r.to == args.to && r.n == {}.n", if self.batch { "item" } else { "args" });
        let matches = match reads {
            Reads::ByMarker => "r.text.contains(marker)".to_owned(),
            Reads::ByContentAndTime => format!("{same} && timestamp(r.at) >= sent_at"),
            _ => same,
        };
        let mut lines = vec![format!(
            "[tool.read_back]\ntool = 'list'\nmatches = \"result.json.data.filter(r, {matches})\"\ncomplete = '!result.json.more'"
        )];
        lines.extend(match self.pages {
            Pages::One => None,
            Pages::Cursor => Some("next = \"{'after': result.json.last}\"".to_owned()),
            Pages::Offset => Some("next = \"{'offset': result.json.end}\"".to_owned()),
        });
        lines.extend(self.bounded_lag.then(|| format!("lag = '{LAG_MS}ms'")));
        lines.extend(self.short_memory.then(|| format!("horizon = '{HORIZON_MS}ms'")));
        lines.extend((reads == Reads::ByContentWithBaseline).then(|| "before = true".to_owned()));
        lines.join("\n")
    }
}
