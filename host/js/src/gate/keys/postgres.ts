// The table of keys through `pg`.

import {
  definitionWith,
  INTO,
  keyIsTaken,
  MAX_WAIT_MS,
  noTransaction,
  type Row,
  type Rows,
  TABLE,
  VERSION,
} from "./rows.js";

/** A client or a pool of `pg`. */
export interface PostgresClient {
  query(text: string, values?: unknown[]): Promise<{ rows: unknown[]; rowCount: number | null }>;
}

/** A single client would not do, since a fence must not join a transaction that a tool has open. */
export interface PostgresPool extends PostgresClient {
  totalCount: number;
}

const UNIQUE_VIOLATION = "23505";
const NO_TRANSACTION = "25P01";
const LOCK_TIMEOUT = "55P03";
const SERIALIZATION_FAILURE = "40001";

const codeOf = (error: unknown): unknown => (error as { code?: unknown } | undefined)?.code;

export class PostgresRows implements Rows {
  readonly #pool: PostgresPool;

  constructor(pool: PostgresPool) {
    this.#pool = pool;
  }

  async create(): Promise<void> {
    // A role that may not create tables is refused even `IF NOT EXISTS`.
    if (await this.#exists()) return;
    await this.#pool.query(definitionWith("TIMESTAMPTZ")).catch(async (error: unknown) => {
      // Another process may have been creating it at the same moment.
      if (!(await this.#exists())) throw error;
    });
  }

  async #exists(): Promise<boolean> {
    return (await this.#pool.query("SELECT WHERE to_regclass($1) IS NOT NULL", [TABLE])).rows.length > 0;
  }

  async insert(client: PostgresClient, key: string, result: string): Promise<void> {
    try {
      // The insert takes this lock anyway. Asked for by name, it is refused outside a transaction.
      await client.query(`LOCK TABLE ${TABLE} IN ROW EXCLUSIVE MODE`);
      // A conflict aborts the transaction, even if the tool catches the error.
      const insert = `INSERT ${INTO} VALUES ($1, ${VERSION}, 'applied', $2)`;
      await client.query(insert, [key, result]);
    } catch (error) {
      if (codeOf(error) === NO_TRANSACTION) throw noTransaction(error);
      throw codeOf(error) === UNIQUE_VIOLATION ? keyIsTaken(error) : error;
    }
  }

  async fence(key: string): Promise<Row | undefined> {
    // The settings last for this one statement. A fence that a crash of the database lost would be no fence.
    const insert = `INSERT ${INTO}
      SELECT $1, ${VERSION}, 'fenced', NULL
      FROM set_config('lock_timeout', '${MAX_WAIT_MS}', true) AS bounded,
        set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true) AS flushed
      ON CONFLICT DO NOTHING`;
    try {
      await this.#pool.query(insert, [key]);
    } catch (error) {
      if (codeOf(error) === LOCK_TIMEOUT) return undefined;
      // Above `READ COMMITTED`, this is how the insert hears of a row that was committed while it waited.
      if (codeOf(error) !== SERIALIZATION_FAILURE) throw error;
    }
    const { rows } = await this.#pool.query(`SELECT version, state, result FROM ${TABLE} WHERE write_key = $1`, [key]);
    return rows[0] as Row | undefined;
  }

  async prune(olderThanDays: number, but: string[]): Promise<number> {
    const remove = `DELETE FROM ${TABLE} WHERE created_at < now() - $1 * interval '1 day' AND write_key <> ALL($2)`;
    return (await this.#pool.query(remove, [olderThanDays, but])).rowCount ?? 0;
  }
}
