// The server: connections that are not waited for while it is silent, and the checks that come before any hook.

import { DatabaseClock, type Moment, moment } from "./clock.js";
import { Fault, faultOf, silent, unreachable, untouched } from "./fault.js";
import { type Client, type Pool, type Row, Session, watchSilence } from "./session.js";
import * as sql from "./statements.js";

/** With a second's wait for the pool, this stays under the five after which some MCP clients give up. */
export const DEFAULT_PATIENCE_MS = 3000;
/** How long a caller waits to hear whether a silent server is back. */
export const GLANCE_MS = 1000;

export interface Server {
  pool: Pool;
  /** A URL with no password. The program's own pool has none. */
  location?: string;
  /** The longest that the server may be silent. */
  patienceMs?: number;
  /** Present if the pool is ours. */
  end?(): Promise<void>;
}

const readOnly = () => unreachable("the server is a standby, or read-only");
const foreign = () => untouched("has a schema `onceguard` that is not a ledger");

export class Database {
  readonly clock = new DatabaseClock();
  readonly pool: Pool;
  readonly patienceMs: number;
  /** That of the first ledger seen. One that vanishes later must not be replaced by an empty one unnoticed. */
  #id?: string;
  #heardAt = -Infinity;
  #isSilent = false;

  constructor({ pool, patienceMs = DEFAULT_PATIENCE_MS }: Server) {
    this.pool = pool;
    this.patienceMs = patienceMs;
  }

  /** Lends a connection to `work`, which ends its transaction unless it fails. */
  async use<T>(work: (session: Session) => Promise<T>): Promise<T> {
    let session: Session | undefined;
    try {
      session = new Session(await this.#connect(), this.#isSilent ? GLANCE_MS : this.patienceMs, () => {
        [this.#heardAt, this.#isSilent] = [performance.now(), false];
      });
      if (this.#id === undefined) await this.#prepare(session);
      const result = await work(session);
      await session.release(false);
      return result;
    } catch (error) {
      const fault = error instanceof Fault ? error : undefined;
      this.#isSilent ||= fault?.kind === "silent";
      // A connection to a standby must not be kept, since the name may lead to the primary next time.
      await session?.release(true, fault?.isOutage);
      throw error;
    }
  }

  /** A place in the pool is waited for as long as the server answers other hooks. */
  #connect(): Promise<Client> {
    const askedAt = performance.now();
    const { promise, resolve, reject } = Promise.withResolvers<Client>();
    let hasGivenUp = false;
    const stopWatching = watchSilence(
      this.#isSilent ? GLANCE_MS : this.patienceMs,
      () => Math.max(askedAt, this.#heardAt),
      () => {
        hasGivenUp = true;
        reject(new Fault("silent", `${silent().message}, or no connection of the pool is free`));
      },
    );
    (this.pool.connect() as Promise<Client>).then(
      (client) => (hasGivenUp ? client.release() : resolve(client)),
      (error: unknown) => reject(new ConnectFault(faultOf(error, true))),
    );
    return promise.finally(stopWatching);
  }

  /** Only reads, unless the database has no ledger. */
  async #prepare(session: Session): Promise<void> {
    const begin = sql.begin("READ COMMITTED", this.patienceMs);
    if (!surveyed(await session.run([...begin, sql.SURVEY])).hasLedger) {
      // Another host may have created it while we waited for the lock.
      const { hasLedger, hasSchema } = surveyed(await session.run([sql.CREATE_ALONE, sql.SURVEY]));
      if (!hasLedger) await session.run([sql.create(hasSchema), ["COMMIT"], ...begin]);
    }
    const asked = moment();
    const [greeting] = await session.run([sql.GREET]);
    checkVersion(greeting?.[0]);
    await session.run([sql.CHECK_TABLES, ["COMMIT"]]);
    this.greet(greeting?.[0], asked);
  }

  /** Checks the format's version and the ledger's id, either of which may change at any time, and sets the clock. */
  greet(row: Row | undefined, asked: Moment): string {
    const [, id, instant, isReadOnly] = checkVersion(row);
    if (isReadOnly === "t") throw readOnly();
    this.#id ??= String(id);
    if (id !== this.#id) {
      const advice = "restore it, or restart the host";
      throw new Fault("refused", `was replaced by another, which does not know of this host's writes; ${advice}`);
    }
    this.clock.set(asked, Number(instant));
    return this.#id;
  }
}

/** No connection was made, so another try would do no better. */
export class ConnectFault extends Fault {
  constructor({ kind, message }: Fault) {
    super(kind, message);
  }
}

function checkVersion(greeting: Row | undefined): Row {
  if (!greeting) throw foreign();
  const version = Number(greeting[0]);
  if (version < sql.VERSION) throw untouched(`is damaged (there is no format ${version})`);
  if (version === sql.VERSION) return greeting;
  const { message } = untouched(`has format ${version}, newer than this onceguard's ${sql.VERSION}`);
  throw new Fault("refused", `${message}; upgrade onceguard`);
}

function surveyed(results: Row[][]): { hasLedger: boolean; hasSchema: boolean } {
  const [isReadOnly, encoding, hasSchema, hasTables, hasFormat] = results.at(-1)?.[0] ?? [];
  if (isReadOnly === "t") throw readOnly();
  // SQL_ASCII keeps any bytes as they are.
  if (encoding !== "UTF8" && encoding !== "SQL_ASCII") {
    throw new Fault("refused", `needs a database whose encoding is UTF8, not ${encoding}`);
  }
  if (hasTables === "t" && hasFormat !== "t") throw foreign();
  return { hasLedger: hasTables === "t", hasSchema: hasSchema === "t" };
}
