//! Contracts that load, but are unsafe or cannot work as written.

use super::assemble::Grounds;
use super::keys::READ_BACK_TOOLS;
use super::layer::{Entry, Layer};
use super::loosening::shadowed_by;
use super::settings::{Setting, Table};
use super::stack::Stack;
use super::{Class, Contract, KeyFormat, KeyPlace, Lookup, Policy, ReadBack, Selector, Then, Verdict, assemble};
use crate::base::diagnostic::{Diagnostic, Report, excerpt};
use crate::base::glob;
use crate::expr::{Expr, Vars};

/// Members in which a search repeats what it was asked, or says in words what it found.
const ECHOING_FIELDS: [&str; 8] = ["query", "q", "search", "search_query", "searchQuery", "term", "jql", "message"];

pub fn all(policy: &Policy) -> Vec<Diagnostic> {
    let mut all = Vec::new();
    for (index, layer) in policy.layers.iter().enumerate() {
        let mut report = Report::default();
        of_file(layer, &mut report);
        for entry in &layer.entries {
            of_reach(layer, entry, &mut report);
            let marked = entry.settings.has("marked").then(|| Entry { settings: entry.marked(), ..entry.clone() });
            for entry in [entry].into_iter().chain(&marked) {
                of_entry(policy, index, entry, &mut report);
            }
        }
        // Warnings that point into a built-in pack are dropped, since the user cannot edit it.
        let own = |warning: &Diagnostic| warning.place.as_ref().is_some_and(|place| place.file == layer.source.name);
        all.extend(report.into_sorted().into_iter().filter(own));
    }
    all
}

fn of_entry(policy: &Policy, index: usize, entry: &Entry, report: &mut Report) {
    let (Some(server), Some(tool)) = (entry.servers.first(), entry.names.first()) else { return };
    let mut stack = Stack::default();
    for (position, layer) in policy.layers.iter().enumerate().take(index + 1) {
        let fitting = || layer.entries.iter().find(|other| other.when.is_none() && other.names_call(server, tool));
        stack.push(&layer.defaults, if position == index { Some(entry) } else { fitting() });
    }
    let settings = &stack.settings;
    let contract =
        assemble::contract(settings, Grounds::declared(assemble::class_in(settings).unwrap_or(Class::Write)));
    if contract.class == Class::Read {
        let idle =
            entry.settings.fields.iter().find(|field| field.key.name != "effect").filter(|_| entry.pack.is_none());
        if let Some(field) = idle {
            report.add(
                &field.at,
                format!("`{}` does nothing for a read", field.key.name),
                "remove it, or change `effect`",
            );
        }
        return;
    }
    of_identity(&contract, settings, report);
    of_doubt(&contract, &entry.settings, report);
    of_paths(settings, report);
    of_key(&contract, settings, report);
    of_outcomes(&contract, settings, report);
    of_missing_variables(&contract, settings, report);
    if let (Some(read_back), Some(table)) = (&contract.read_back, settings.table("read_back")) {
        of_read_back(&contract, read_back, table, report);
        of_echo(&contract, read_back, table, report);
        of_provenance(read_back, table, report);
        for key in READ_BACK_TOOLS {
            of_read_tool(policy, server, table, key, report);
        }
    }
    if contract.marker.is_some() && !contract.read_back.as_ref().is_some_and(|read_back| reads(read_back, "marker")) {
        let help = "use `marker` in `read_back.matches`, or remove it";
        report.add(
            settings.place_of("marker"),
            "the marker changes what people read, and no read-back looks for it",
            help,
        );
    }
}

fn of_read_tool(policy: &Policy, server: &str, table: &Table, key: &str, report: &mut Report) {
    let Some(tool) = table.text(key) else { return };
    let nothing = || std::rc::Rc::new(serde_json::Value::Null);
    let call = Lookup {
        server,
        tool,
        read_only_hint: None,
        idempotent_hint: None,
        inferred: None,
        pack: None,
        published: None,
        args: &nothing,
        context: &nothing,
    };
    let may_read = [true, false]
        .into_iter()
        .map(|holds| policy.contract_if(&call, &|_| Ok(holds)))
        .any(|found| found.class == Class::Read || !found.declared);
    let conditional = policy
        .layers
        .iter()
        .flat_map(|layer| &layer.entries)
        .any(|entry| entry.when.is_some() && entry.names_call(server, call.tool));
    if !may_read && !conditional {
        let message = format!("the read-back calls `{}`, which the policy declares a write", excerpt(call.tool));
        report.add(table.place_of(key), message, "read with a tool that changes nothing");
    }
}

fn of_file(layer: &Layer, report: &mut Report) {
    if let Some(effect @ ("read" | "idempotent")) = layer.defaults.text("effect") {
        let message = format!("every tool with no entry is taken as `{effect}`, so its retries are never held");
        report.add(layer.defaults.place_of("effect"), message, "declare such tools by name");
    }
    for ((rule, _), table) in layer.rules.iter().zip(layer.file.tables("rule")) {
        if rule.then == Then::Deny && table.has("expires") {
            report.add(
                table.place_of("expires"),
                "`expires` does nothing in a deny rule",
                "it says how long an approval lasts; remove it",
            );
        }
        let bare = serde_json::json!({});
        let other_call = Vars::default()
            .text("tool", glob::ANYTHING)
            .text("server", glob::ANYTHING)
            .json("args", &bare)
            .json("context", &bare);
        if rule.when.test(&other_call).is_err_and(|why| why.starts_with("no field")) {
            let help = "start with `tool == '...' &&`, or test for the field with `has(...)`";
            report.add(table.place_of("when"), "the rule stops every call that lacks a field that it reads", help);
        }
    }
}

fn of_reach(layer: &Layer, entry: &Entry, report: &mut Report) {
    if entry.pack.is_some() {
        return;
    }
    for tool in &entry.names {
        let shadows: Option<Vec<_>> =
            entry.servers.iter().map(|server| shadowed_by(layer, entry, server, tool)).collect();
        if let Some(first) = shadows.as_ref().and_then(|shadows| shadows.first()) {
            let message = format!("this entry can never match `{}`, which is taken by the entry", excerpt(tool));
            report.conflict(
                entry.place(),
                &message,
                first.place(),
                "the first entry that fits wins, so put the narrower one first",
            );
        }
    }
    let can_hold = |when: &Expr| {
        let vars = |tool| if glob::is_glob(tool) { Vars::default() } else { Vars::default().text("tool", tool) };
        entry.names.iter().any(|tool| when.test(&vars(tool)) != Ok(false))
    };
    if entry.when.as_ref().is_some_and(|when| !can_hold(when)) {
        report.add(
            entry.place(),
            "this entry can never match, since its `when` is always false",
            "correct `when`, or remove the entry",
        );
    }
}

fn of_identity(contract: &Contract, settings: &Table, report: &mut Report) {
    let at = settings.place_of("identity");
    let paths = match &contract.identity {
        Some(Selector::Paths(paths)) => paths.clone(),
        Some(Selector::Expr(expr)) => {
            expr.paths("args").into_iter().chain(expr.uses("item").then(|| "item".into())).collect()
        }
        None => return,
    };
    if paths.is_empty() {
        report.add(
            at,
            "the identity reads no argument, so all calls to this tool are the same write",
            "name the arguments that tell writes apart",
        );
    } else if contract.items.is_some() && !paths.iter().any(|path| path.split('.').next() == Some("item")) {
        report.add(
            at,
            "the identity does not read `item`, so all items of a batch are the same write",
            "add \"item\", or a field such as \"item.id\"",
        );
    }
    if let Some(KeyPlace::Arg(arg)) = contract.key.as_ref().and_then(|key| key.place.as_ref())
        && paths.contains(arg)
    {
        report.add(
            at,
            "the identity holds the key, so a retry with a new key is a new write",
            format!("remove `{}` from it", excerpt(arg)),
        );
    }
}

fn of_doubt(contract: &Contract, own: &Table, report: &mut Report) {
    if contract.class == Class::Idempotent && own.is_on("adds") {
        let message = "a write that adds is not idempotent, so `adds` does nothing here";
        report.add(own.place_of("adds"), message, "remove it, or remove `effect`");
    }
    if own.number("presume_lost_after").zip(contract.in_flight_ms).is_some_and(|(presumed, bound)| presumed < bound) {
        let message = "`presume_lost_after` is shorter than `in_flight`, which says that the write may still land";
        report.add(own.place_of("presume_lost_after"), message, "remove it, or make it at least as long");
    }
}

fn of_paths(settings: &Table, report: &mut Report) {
    for name in ["identity", "target", "redact"] {
        if let Some(bare) = settings.names(name).iter().find_map(|path| path.strip_prefix("args.")) {
            let help = format!("paths start inside the arguments, so write \"{}\"", excerpt(bare));
            report.add(settings.place_of(name), format!("`{name}` looks for an argument named `args`"), help);
        }
    }
}

fn of_key(contract: &Contract, settings: &Table, report: &mut Report) {
    let (Some(key), Some(table)) = (&contract.key, settings.table("key")) else { return };
    match key.ttl_ms {
        None => {
            let help = "add `ttl`: how long the service says that it remembers a key";
            report.add(settings.place_of("key"), "a key without `ttl` is sent, but never licenses a resend", help);
        }
        Some(ttl_ms) if contract.in_flight_ms.unwrap_or(0) + contract.clock_skew_ms >= ttl_ms => {
            let message = "the key expires before a resend could land, so it never licenses one";
            report.add(
                table.place_of("ttl"),
                message,
                "`ttl` must be longer than `in_flight` and `clock_skew` together",
            );
        }
        Some(_) if !contract.atomic && !key.resumes && contract.read_back.is_none() => {
            let help = "add `resumes = true` if the service finishes a half-made write, or add a read-back";
            report.add(settings.place_of("key"), "the write is not atomic, so its key never licenses a resend", help);
        }
        Some(_) => {}
    }
    if key.format == KeyFormat::Quoted && key.max_length.is_some_and(|length| length < 38) {
        report.add(
            table.place_of("max_length"),
            "a quoted UUID has 38 characters, and does not fit",
            "use `format = \"hex\"`",
        );
    }
}

fn of_outcomes(contract: &Contract, settings: &Table, report: &mut Report) {
    for (rule, table) in contract.outcomes.iter().zip(settings.tables("outcome")) {
        let parts = rule.when.paths("result");
        if rule.is == Verdict::NotApplied && parts.iter().all(|part| matches!(part.as_str(), "error" | "raised")) {
            let help = "name the errors that the service gives only before it acts";
            report.add(
                table.place_of("when"),
                "this takes any error for \"not-applied\", though a timeout may come after the commit",
                help,
            );
        }
        if rule.silent && matches!(rule.is, Verdict::Applied | Verdict::Pending) {
            report.add(table.place_of("silent"), "`silent` matters only when the outcome is an error", "remove it");
        }
    }
}

fn of_missing_variables(contract: &Contract, settings: &Table, report: &mut Report) {
    let reads_before = contract.read_back.as_ref().is_some_and(|read_back| read_back.before);
    let needs = [
        ("marker", contract.marker.is_some(), "marker"),
        ("item", contract.items.is_some(), "items"),
        ("before", reads_before, "read_back.before"),
    ];
    let tables = [Some(settings), settings.table("read_back"), settings.table("undo")]
        .into_iter()
        .flatten()
        .chain(settings.tables("outcome"));
    for field in tables.flat_map(|table| &table.fields) {
        let Setting::Expr(expr) = &field.value else { continue };
        for (variable, _, setting) in needs.iter().filter(|(variable, present, _)| !present && expr.uses(variable)) {
            report.add(
                &field.at,
                format!("this reads `{variable}`, but the contract has no `{setting}`"),
                format!("add `{setting}` to the contract"),
            );
        }
    }
}

fn reads(read_back: &ReadBack, variable: &str) -> bool {
    read_back.args.iter().chain([&read_back.matches]).any(|expr| expr.uses(variable))
}

/// A search often repeats its query, as in `No results for "og-7f3a"`. So what the read was asked for must be looked for
/// in its records, and not in the answer as a whole.
fn of_echo(contract: &Contract, read_back: &ReadBack, table: &Table, report: &mut Report) {
    let (matches, Some(asks)) = (&read_back.matches, &read_back.args) else { return };
    let overlap = |variable| {
        let (sought, asked) = (matches.paths(variable), asks.paths(variable));
        // The marker is sent inside an argument, so a search for that argument's text holds the marker too.
        let carrier = contract.marker.as_ref().filter(|_| variable == "marker").map(|marker| &marker.arg);
        let is_carried = carrier.is_some_and(|arg| asks.paths("args").contains(arg));
        sought.iter().any(|path| is_carried || asked.contains(path))
    };
    let Some(echoed) =
        ["marker", "key", "args"].into_iter().find(|it| overlap(it)).or(matches.uses("read").then_some("read"))
    else {
        return;
    };
    let parses_text = matches.calls("csv") || matches.calls("parseJson");
    let may_hold_query = |path: &String| match path.as_str() {
        "text" => !parses_text,
        "json" | "" => matches.calls("toJson") || matches.calls("string") && !matches.gives_list(),
        path => path.split('.').any(|field| ECHOING_FIELDS.contains(&field)),
    };
    if matches.paths("result").iter().any(may_hold_query) {
        let what = match echoed {
            "marker" | "key" => format!("the {echoed}"),
            _ => "an argument".to_owned(),
        };
        report.add(
            table.place_of("matches"),
            format!("the read is given {what}, so an answer that only echoes its query can pass for the write"),
            "look in a field of each record, as in `result.json.items.filter(x, x.body.contains(marker))`",
        );
    }
}

fn of_provenance(read_back: &ReadBack, table: &Table, report: &mut Report) {
    match (read_back.is_ours.as_ref().is_some_and(|is_ours| is_ours.uses("account")), &read_back.account_tool) {
        (true, None) => {
            let message = "this reads `account`, but the read-back has no `account_tool`";
            report.add(table.place_of("is_ours"), message, "name the read that says who the server acts as");
        }
        // An amendment may replace a pack's `is_ours` and leave its tool, which is then never called.
        (false, Some(_)) if read_back.is_ours.is_none() => {
            let help = "compare a record's author with `account` in `is_ours`, or remove it";
            report.add(table.place_of("account_tool"), "nothing reads what `account_tool` gives", help);
        }
        _ => {}
    }
}

fn of_read_back(contract: &Contract, read_back: &ReadBack, table: &Table, report: &mut Report) {
    let matches_at = table.place_of("matches");
    let tied = ["marker", "key", "sent_at"].iter().any(|variable| reads(read_back, variable)) || read_back.before;
    if !read_back.matches.uses("result") {
        report.add(
            matches_at,
            "`matches` does not look at what was read",
            "select the write's records from `result.json`",
        );
    } else if !tied && (read_back.matches.gives_list() || !(reads(read_back, "args") || reads(read_back, "item"))) {
        let help = "look for `marker` or `key`, compare a record's time with `sent_at`, or add `before = true`";
        report.add(matches_at, "nothing ties this read-back to this write, so an older record can pass for it", help);
    }
    if contract.items.is_some() && !read_back.matches.uses("item") && !read_back.matches.uses("marker") {
        report.add(
            matches_at,
            "`matches` does not read `item`, so one item that landed passes for all",
            "compare each record with `item`",
        );
    }
    if table.is_on("fences") && !read_back.fences {
        report.add(table.place_of("fences"), "a read cannot fence a key that it is not given", "pass `key` in `args`");
    }
    if read_back.lag_ms.is_none() {
        return;
    }
    let lag_at = table.place_of("lag");
    if read_back.complete.is_none() && read_back.next.is_none() {
        let help = "add `complete`; write `complete = \"true\"` if one read always shows everything";
        report.add(lag_at, "`lag` without `complete`: nothing says that the read left no page out", help);
    }
    match contract.in_flight_ms {
        // With `after`, `lag` has a use without `in_flight`: it says when a success can be verified.
        None if read_back.after => {}
        None => report.add(
            lag_at,
            "`lag` without `in_flight` never proves a write absent",
            "add `in_flight` if the service bounds it, or remove `lag`",
        ),
        Some(in_flight_ms) => {
            let wait_ms = in_flight_ms + read_back.lag_ms.unwrap_or(0) + contract.clock_skew_ms;
            if read_back.horizon_ms.is_some_and(|horizon_ms| horizon_ms <= wait_ms) {
                let help = "`horizon` must be longer than `in_flight`, `lag` and `clock_skew` together";
                report.add(
                    table.place_of("horizon"),
                    "a write leaves the read's horizon before it can be proven absent",
                    help,
                );
            }
        }
    }
}
