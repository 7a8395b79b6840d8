// The SQLite file's format, as docs/internals/formats.md gives it, and the checks that come before any write to it.

import type { DatabaseSync } from "node:sqlite";
import { messageOf } from "../../core/errors.js";
import { primaryCode, SQLITE_CORRUPT, SQLITE_ERROR, SQLITE_NOTADB } from "./codes.js";

/** "once" in ASCII. */
const APPLICATION_ID = 0x6f6e6365;
const VERSION = 1;
/** A ledger of up to this size is checked whole when it is opened. A larger one would slow every start. */
const MAX_CHECKED_BYTES = 1 << 20;

/** The file must never be written to. The message completes "the ledger ...". */
export class Refusal extends Error {}

export function damaged(reason: string): Refusal {
  return new Refusal(`is damaged or is not a ledger (${reason}), and was left untouched`);
}

export function refusalIn(error: unknown): Refusal | undefined {
  if (error instanceof Refusal) return error;
  return [SQLITE_CORRUPT, SQLITE_NOTADB].includes(primaryCode(error)) ? damaged(messageOf(error)) : undefined;
}

export function scalar(database: DatabaseSync, sql: string): unknown {
  return Object.values(database.prepare(sql).get() ?? {})[0];
}

export function checkVersion(version: unknown): void {
  if (Number(version) < VERSION) throw damaged(`there is no format ${version}`);
  if (Number(version) > VERSION) {
    throw new Refusal(
      `has format ${version}, newer than this onceguard's ${VERSION}, and was left untouched; upgrade onceguard`,
    );
  }
}

/** True for a ledger of our version, false for an empty database. Only reads. */
export function exists(database: DatabaseSync): boolean {
  const query = `SELECT application_id AS id, user_version AS version, (SELECT count(*) FROM sqlite_schema) AS objects
                 FROM pragma_application_id, pragma_user_version`;
  const { id, version, objects } = database.prepare(query).get() ?? {};
  if (id === 0 && version === 0 && objects === 0) return false;
  if (id !== APPLICATION_ID) throw new Refusal("is another program's database, and was left untouched");
  checkVersion(version);
  return true;
}

/** Looks for damage in a bounded time. Only reads. */
export function checkHealth(database: DatabaseSync): void {
  try {
    database.exec("SELECT key, value FROM kv LIMIT 1; SELECT seq, event FROM log ORDER BY seq DESC LIMIT 1");
  } catch (error) {
    throw primaryCode(error) === SQLITE_ERROR ? damaged(messageOf(error)) : error;
  }
  const size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
  if (Number(scalar(database, size)) > MAX_CHECKED_BYTES) return;
  const verdict = String(scalar(database, "PRAGMA quick_check(1)"));
  if (verdict !== "ok") throw damaged(verdict.split("\n").at(-1) ?? verdict);
}

/** Makes an empty database a ledger, unless another process just did. */
export function create(database: DatabaseSync): void {
  database.exec("BEGIN IMMEDIATE");
  try {
    if (!exists(database)) {
      database.exec(`
        CREATE TABLE kv (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
        CREATE TABLE log (seq INTEGER PRIMARY KEY, event TEXT NOT NULL) STRICT;
        PRAGMA application_id = ${APPLICATION_ID};
        PRAGMA user_version = ${VERSION}`);
    }
    database.exec("COMMIT");
  } finally {
    if (database.isTransaction) database.exec("ROLLBACK");
  }
}
