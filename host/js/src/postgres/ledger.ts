// The ledger of a fleet. A hook reads from a snapshot, and one statement commits it if nothing that it read has changed.

import { type Clock, pause } from "../core/clock.js";
import { LedgerError } from "../core/errors.js";
import { FlushError, type Ledger, type Work } from "../core/ledger.js";
import { readAhead } from "./ahead.js";
import { moment } from "./clock.js";
import { ConnectFault, Database, GLANCE_MS, type Server } from "./database.js";
import { conflict, Fault } from "./fault.js";
import type { Row, Session, Statement } from "./session.js";
import * as sql from "./statements.js";
import { Fetched, type Range, Run, type Stored } from "./view.js";

const MAX_CONFLICTS = 40;
const MAX_DOUBTS = 2;
/** Each round fetches every row that a run missed, so only reads that depend on each other add one. */
const MAX_ROUNDS = 1000;
/** After a flush has gone unanswered, an empty one goes ahead of each for this long, and leaves no write in doubt. */
const STALL_MS = 30_000;

type Ran = { flush: boolean };

/** One hook, and what its tries have found out. */
interface Task<T> {
  work: Work<T>;
  keep(result: T): boolean;
  /** What the next try will read, as far as is known. */
  wanted: Range[];
  /** A repeat may find its work done and ask for no flush, though the first try's flush never happened. */
  mustFlush: boolean;
  lostOver?: string | undefined;
  /** The latest try's commit may have left. */
  isCommitting: boolean;
}

export class PostgresLedger implements Ledger {
  readonly location: string | undefined;
  readonly #server: Server;
  readonly #database: Database;
  readonly #clock: Pick<Clock, "now">;
  readonly #underWay = new Set<Promise<unknown>>();
  /** That of the hook which is running. Hooks are synchronous, so there is one at a time. */
  #run = new Run(new Fetched());
  #stalledAt = -Infinity;
  #closing?: Promise<void>;

  /** A server that is out of reach is no error here: writes are refused until it is back. */
  static async open(server: Server, clock?: Clock): Promise<PostgresLedger> {
    const ledger = new PostgresLedger(server, clock);
    try {
      await ledger.#database.use(async () => {});
    } catch (error) {
      if (error instanceof Fault && error.isOutage) return ledger;
      await ledger.close();
      throw error instanceof Fault ? new LedgerError(ledger.#describe(error.message)) : error;
    }
    return ledger;
  }

  private constructor(server: Server, clock: Clock | undefined) {
    this.location = server.location;
    this.#server = server;
    this.#database = new Database(server);
    this.#clock = clock ?? this.#database.clock;
  }

  #describe(what: string): string {
    return `the ledger ${this.location ? `\`${this.location}\`` : "in PostgreSQL"} ${what}`;
  }

  now(): number {
    return this.#clock.now();
  }

  async transact<T extends Ran>(work: Work<T>, keep: (result: T) => boolean): Promise<T> {
    // An ordinary read ends here, and needs no connection.
    const { run, result } = this.#runOnce(work, new Fetched(), this.now());
    if (!run.hasBegun) return result();
    if (this.#closing) throw new LedgerError(this.#describe("is closed"));
    const done = this.#persist({ work, keep, wanted: [...run.misses.values()], mustFlush: false, isCommitting: false });
    this.#underWay.add(done);
    return done.finally(() => this.#underWay.delete(done));
  }

  /** What a run gave, or how it failed, counts only if it missed no row. */
  #runOnce<T>(work: Work<T>, fetched: Fetched, now: number): { run: Run; result(): T } {
    const run = new Run(fetched);
    this.#run = run;
    try {
      const value = work(now);
      return { run, result: () => value };
    } catch (error) {
      return {
        run,
        result() {
          throw error;
        },
      };
    } finally {
      this.#run = new Run(new Fetched());
    }
  }

  async #persist<T extends Ran>(task: Task<T>): Promise<T> {
    // After a restart of the server, each idle connection may be found dead in turn.
    let [conflicts, doubts, lossesLeft] = [0, 0, this.#database.pool.totalCount + 1];
    for (;;) {
      task.isCommitting = false;
      try {
        return await this.#database.use((session) => this.#try(session, task));
      } catch (error) {
        const fault = error instanceof Fault ? error : undefined;
        if (fault?.isOutage && task.isCommitting) {
          if (++doubts <= MAX_DOUBTS) continue;
        } else if (fault?.kind === "unreachable" && !(fault instanceof ConnectFault)) {
          if (lossesLeft-- > 0) continue;
        } else if (fault?.kind === "conflict" && conflicts++ < MAX_CONFLICTS) {
          await pause(Math.random() * 0.1 * 2 ** Math.min(conflicts, 9));
          continue;
        }
        if (doubts > 0)
          throw new FlushError(this.#describe(`did not confirm a commit, and ${(error as Error).message}`));
        throw fault ? new LedgerError(this.#describe(fault.message)) : error;
      }
    }
  }

  async #try<T extends Ran>(session: Session, task: Task<T>): Promise<T> {
    const { patienceMs } = this.#database;
    // A snapshot would be taken before the turn came. So a try in its turn has none, and its reads are always checked.
    const { lostOver } = task;
    const opening =
      lostOver === undefined
        ? sql.begin("REPEATABLE READ READ ONLY", patienceMs)
        : [...sql.begin("READ COMMITTED", patienceMs), ...sql.takeTurn(lostOver, patienceMs)];
    task.lostOver = undefined;
    const asked = moment();
    const opened = await session.run([...opening, sql.GREET, sql.read(task.wanted)]).catch((fault: Fault) => {
      // If the turn does not come in time, the hook goes ahead without it.
      throw fault.kind === "busy" && lostOver !== undefined ? conflict() : fault;
    });
    const id = this.#database.greet(opened.at(-2)?.[0], asked);
    const { run, result } = await this.#runWhole(session, task, opened.at(-1) ?? []);

    const isKept = task.keep(result);
    task.mustFlush ||= isKept && result.flush;
    const hasWritten = run.writes.size > 0 || run.events.length > 0;
    // Commits take effect in a serial order, and a snapshot is a prefix of it: there is nothing to check.
    const needsCheck = isKept && (hasWritten || lostOver !== undefined);
    if (!needsCheck && !task.mustFlush) {
      await session.run([["ROLLBACK"]]);
      return result;
    }

    const isStalled = task.mustFlush && performance.now() - this.#stalledAt < STALL_MS;
    const afresh: Statement[] = [["ROLLBACK"], ...sql.begin("READ COMMITTED", patienceMs)];
    const nothing = new Run(new Fetched());
    if (isStalled) await this.#probe(session, [...afresh, sql.commit(id, nothing, true), ["COMMIT"], ["BEGIN"]]);
    const commit = sql.commit(id, needsCheck ? run : nothing, task.mustFlush);
    task.isCommitting = true;
    // In one round trip, so that no lock of the commit waits for this host.
    const committed = await session
      .run([...(lostOver === undefined || isStalled ? afresh : []), commit, ["COMMIT"]])
      .catch((fault: Fault) => {
        if (task.mustFlush && fault.kind === "silent") this.#stalledAt = performance.now();
        throw fault;
      });
    task.lostOver = committed.at(-2)?.[0]?.[0] ?? undefined;
    if (task.lostOver !== undefined) throw conflict();
    return result;
  }

  /** Runs the hook until it misses no row. `first` has the rows of `task.wanted`. */
  async #runWhole<T>(session: Session, task: Task<T>, first: Row[]): Promise<{ run: Run; result: T }> {
    // One instant for every round, since the guest may name a row by it.
    const [fetched, now] = [new Fetched(), this.now()];
    let [ranges, rows] = [task.wanted, first];
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const found = Map.groupBy(rows, ([at]) => Number(at) - 1);
      for (const [at, range] of ranges.entries()) {
        fetched.add(range, found.get(at)?.map(([, key, value, version]) => ({ key, value, version }) as Stored) ?? []);
      }
      const { run, result } = this.#runOnce(task.work, fetched, now);
      if (run.misses.size === 0) {
        task.wanted = [...run.reads.values()].map(({ range }) => range);
        return { run, result: result() };
      }
      ranges = [...run.misses.values(), ...readAhead(run, fetched)];
      [rows = []] = await session.run([sql.read(ranges)]);
    }
    throw new Fault("refused", `was asked for more than ${MAX_ROUNDS} rounds of rows by one hook`);
  }

  async #probe(session: Session, emptyFlush: Statement[]): Promise<void> {
    await session.run(emptyFlush, GLANCE_MS).catch((fault: Fault) => {
      if (fault.kind !== "silent") throw fault;
      throw new Fault("refused", "cannot flush: the server's disk or its synchronous standby does not answer");
    });
    this.#stalledAt = -Infinity;
  }

  begin(): void {
    this.#run.hasBegun = true;
  }

  get(key: string): string | undefined {
    return this.#run.get(key);
  }

  scan(prefix: string, after: string | undefined, limit: number): [string, string][] {
    return this.#run.scan(prefix, after, limit);
  }

  put(key: string, value: string | undefined): void {
    this.#run.writes.set(key, value);
  }

  log(event: string): void {
    this.#run.events.push(event);
  }

  /** The commit that asked for it has waited for the disk and the standby. */
  async flush(): Promise<void> {}

  close(): Promise<void> {
    this.#closing ??= Promise.allSettled(this.#underWay).then(() => this.#server.end?.());
    return this.#closing;
  }
}
