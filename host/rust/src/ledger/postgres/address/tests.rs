use super::{Address, is_url};

fn parse(url: &str) -> Result<Address, String> {
    Address::parse_in(url, |_| None)
}

#[test]
fn a_location_is_the_url_less_its_password_and_reads_back_as_itself() {
    for (url, location, password) in [
        ("postgresql://ann:s%2Fcret@db:5432/app", "postgres://ann@db/app", "s/cret"),
        ("postgres://ann:s@cr:et#@db:6432/app", "postgres://ann@db:6432/app", "s@cr:et#"),
        ("postgres://db/app?user=ann@corp&password=a@b", "postgres://ann%40corp@db/app", "a@b"),
        ("postgres://ann:x@[::1]:7,two/my%20app", "postgres://ann@[::1]:7,two/my%20app", "x"),
        ("postgres://:x@/app?host=/run/postgresql", "postgres://%2Frun%2Fpostgresql/app", "x"),
        (
            "postgres://a:x@db/app?sslrootcert=/etc/my ca.pem&sslmode=verify-ca",
            "postgres://a@db/app?sslmode=verify-ca&sslrootcert=/etc/my%20ca.pem",
            "x",
        ),
    ] {
        let address = parse(url).unwrap();
        assert_eq!((&*address.location, address.login.get_password()), (location, Some(password.as_bytes())));
        assert_eq!(parse(location).unwrap().location, location);
    }
}

#[test]
fn variables_fill_in_what_the_url_leaves_out() {
    let variables = [("PGPASSWORD", "secret"), ("PGUSER", "bob"), ("PGPORT", "7"), ("PGSSLMODE", "require")];
    let environment = |wanted: &str| variables.iter().find(|(name, _)| *name == wanted).map(|it| it.1.to_owned());
    let address = Address::parse_in("postgres://ann@db/app", environment).unwrap();
    assert_eq!(address.location, "postgres://ann@db:7/app?sslmode=require");
    assert_eq!(address.login.get_password(), Some(&b"secret"[..]));
}

#[test]
fn a_mistake_is_named() {
    for (url, reason) in [
        ("postgresql+psycopg://db/app", "must start with `postgres://`"),
        ("host=db password=x", "`keyword=value` strings are not read"),
        ("postgres://db/app&sslmode=require", "put `?` before the first"),
        ("postgres://db/app?ssl_min_protocol_version=1.3", "TLSv1.2 or TLSv1.3"),
        ("postgres:///app", "names no host"),
        ("postgres://db:0/app", "has a port that is not a number"),
        ("postgres://a,b/app?port=1,2,3", "one for each host"),
        ("postgres://db/app?ssl=true", "unknown parameter `ssl`"),
        ("postgres://db/app?sslmode=verify", "for `sslmode`"),
        ("postgres://db/app?sslmode=require&sslrootcert=system", "needs `sslmode=verify-full`"),
        ("postgres://db/app?sslcert=/a.pem", "both `sslcert` and `sslkey`"),
        ("postgres://db/app?pool_size=0", "for `pool_size`"),
        ("postgres://db/app?target_session_attrs=standby", "needs the primary"),
        ("postgres://db/a%00", "not text"),
    ] {
        let error = parse(url).err().unwrap();
        assert!(error.contains(reason), "{url}: {error}");
    }
}

#[test]
fn no_part_of_a_password_is_shown_whatever_it_holds() {
    let marks = ["", "@", "/", "?", ":", "#", "&", "=", ",", "%", "[", " ", "%ff"];
    for (first, second) in marks.iter().flat_map(|first| marks.map(|second| (first, second))) {
        let password = format!("777{first}hunter{second}hunter");
        for url in [
            format!("postgres://ann:{password}@db/app"),
            format!("postgres://ann:{password}@db?sslmode=require"),
            format!("postgres://db/app?password={password}&user=ann"),
            format!("postgres://ann@db/app&password={password}"),
            format!("postgres://ann@db&password={password}"),
            format!("postgres://db:5432&password={password}"),
            format!("postgres://db/app;pwd={password}"),
            format!("postgres://db/app?application_name=a?password={password}"),
            format!("postgres://db/app?sslrootcert=ca.pem password={password}"),
            format!("postgres://db/app?password:{password}"),
            format!("host=db password={password}"),
        ] {
            let shown = parse(&url).map_or_else(|error| error, |address| address.location);
            assert!(!shown.contains("777") && !shown.contains("hunter"), "{url}: {shown}");
        }
    }
}

#[test]
fn a_mistyped_url_is_not_taken_for_a_file() {
    for url in ["postgres:/a:b@c", "POSTGRES://c", "mysql://a:b@c", "jdbc:postgresql://c", "'postgres://a:b@c'"] {
        assert!(is_url(url), "{url}");
    }
    for text in ["host=db user=a password=b", " dbname = app", "'user=a'", "keepalives=1 password=b", "Server=c;Pwd=b"]
    {
        assert!(is_url(text), "{text}");
    }
    assert!(is_url("ann:secret@db/app"));
    for path in ["env=prod/ledger.db", "/data/user=ann/ledger.db", "./host=a.db", "ann@corp.db", r"C:\a@b\ledger.db"] {
        assert!(!is_url(path), "{path}");
    }
    for path in ["ledger.db", "postgres.db", "./postgres://x", "/data/a:b", "C://data/ledger.db", ":memory:"] {
        assert!(!is_url(path), "{path}");
    }
}

#[test]
fn no_variable_that_guards_the_connection_is_ignored() {
    let with = |name: &str, value: &str| {
        let address = Address::parse_in("postgres://db/app", |wanted| (wanted == name).then(|| value.to_owned()));
        address.map(|address| address.location)
    };
    for name in ["PGSSLCRL", "PGSSLCRLDIR", "PGREQUIREAUTH", "PGGSSENCMODE", "PGREQUIRESSL", "PGSERVICE"] {
        assert!(with(name, "require").unwrap_err().contains(&format!("`{name}`")));
        assert!(with(name, "").is_ok());
    }
    assert!(with("PGGSSENCMODE", "disable").is_ok());
    assert!(with("PGSSLMINPROTOCOLVERSION", "TLSv1.3").unwrap().ends_with("?ssl_min_protocol_version=TLSv1.3"));
    assert!(!with("PGUSER", "dbname=app password=hunter").unwrap_err().contains("hunter"));
}
