// The format of docs/internals/formats.md, as statements. Every setting and lock ends with its transaction.

import schema from "../built-in/schema.js";
import { successorOf } from "../core/ledger.js";
import type { Statement } from "./session.js";
import type { Range, Run } from "./view.js";

export const VERSION = 1;

/** `commit_hook` keeps its plans for a connection's life, so one that is made for an empty table must suit a large one. */
const SETTINGS = Object.entries({
  search_path: "pg_catalog",
  client_min_messages: "warning",
  plan_cache_mode: "force_generic_plan",
  jit: "off",
  enable_seqscan: "off",
  enable_bitmapscan: "off",
  max_parallel_workers_per_gather: "0",
  // It ends the session of a host that has vanished.
  idle_in_transaction_session_timeout: "60s",
})
  .map(([name, value]) => `pg_catalog.set_config('${name}', '${value}', true)`)
  .join(", ");

/** The server gives up on a lock before we give up on the server. */
export function begin(isolation: "REPEATABLE READ READ ONLY" | "READ COMMITTED", patienceMs: number): Statement[] {
  return [[`BEGIN ISOLATION LEVEL ${isolation}`], [`SELECT ${SETTINGS}`], boundLocks((patienceMs * 2) / 3)];
}

function boundLocks(ms: number): Statement {
  return ["SELECT set_config('lock_timeout', $1, true)", String(Math.ceil(ms))];
}

/** Those who lost over one key take turns at their next try. A turn may be held by a host that hangs. */
export function takeTurn(key: string, patienceMs: number): Statement[] {
  const lock: Statement = ["SELECT pg_advisory_xact_lock(hashtextextended('onceguard queue ' || $1, 0))", key];
  return [boundLocks(patienceMs / 6), lock, boundLocks((patienceMs * 2) / 3)];
}

const IS_READ_ONLY = "pg_is_in_recovery() OR current_setting('default_transaction_read_only') = 'on'";

export const SURVEY: Statement = [
  `SELECT ${IS_READ_ONLY}, current_setting('server_encoding'),
    EXISTS (SELECT FROM pg_namespace WHERE nspname = 'onceguard'),
    EXISTS (SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'onceguard'),
    (SELECT count(*) = 2 FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
      JOIN pg_namespace n ON n.oid = relnamespace
      WHERE nspname = 'onceguard' AND relname = 'format'
        AND (attname, atttypid) IN (('application', 'text'::regtype), ('version', 'integer'::regtype)))`,
];

export const CREATE_ALONE: Statement = ["SELECT pg_advisory_xact_lock(hashtextextended('onceguard create', 0))"];

/** Even `IF NOT EXISTS` needs the right to create a schema, which the owner of a ready one may lack. */
export function create(hasSchema: boolean): Statement {
  return [`DO $create$ BEGIN ${hasSchema ? "" : "CREATE SCHEMA onceguard;"}\n${schema}\nEND $create$`];
}

export const GREET: Statement = [
  `SELECT version, id, extract(epoch FROM clock_timestamp()) * 1000, ${IS_READ_ONLY}
  FROM onceguard.format WHERE application = 'onceguard'`,
];

/** So that a ledger which has lost a part is refused when it is opened. */
export const CHECK_TABLES: Statement = ["SELECT key, value, seq, event FROM onceguard.kv, onceguard.log LIMIT 0"];

/** Each row is a range's position from 1, a key, its value and its version. */
export function read(ranges: Range[]): Statement {
  return [
    `SELECT at, found.* FROM unnest($1::text[], $2::text[], $3::bigint[]) WITH ORDINALITY AS wanted (low, high, most, at),
      LATERAL (SELECT key, value, xmin::text FROM onceguard.kv WHERE key >= low AND key < high ORDER BY key LIMIT most) found
    ORDER BY at, key`,
    ranges.map(({ low }) => low),
    ranges.map(({ high }) => high),
    ranges.map(({ limit }) => String(limit)),
  ];
}

/** Its one row is null, or the key over which the hook lost. */
export function commit(id: string, { gets, scans, reads, writes, events }: Run, flush: boolean): Statement {
  const seen = [...reads.values()];
  return [
    "SELECT onceguard.commit_hook($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
    String(VERSION),
    id,
    [...gets],
    [...scans],
    seen.map(({ range }) => range.low),
    // A read that was cut short by its limit says nothing of the rows after its last.
    seen.map(({ range, rows }) => {
      const last = rows[range.limit - 1];
      return last ? successorOf(last.key) : range.high;
    }),
    seen.map(({ rows }) => rows.map(({ version }) => version).join(" ")),
    [...writes.keys()],
    [...writes.values()].map((value) => value ?? null),
    events,
    String(flush),
  ];
}
