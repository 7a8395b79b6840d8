// One borrowed connection of `pg`, on which several statements take one round trip.
//
// Statements are unnamed and sent whole each time, so a pooler may give each transaction another server.

import { type Fault, faultOf, silent, unreachable } from "./fault.js";

/** A `Pool` of `pg`. */
export interface Pool {
  readonly totalCount: number;
  connect(): Promise<unknown>;
}

type Value = string | null | (string | null)[];
export type Statement = [sql: string, ...values: Value[]];
/** As text, whatever type parsers the program has given `pg`. */
export type Row = (string | null)[];

/** The parts of `pg` that `pg-cursor` uses too. */
interface Wire {
  stream: { cork?(): void; uncork?(): void; destroy(): void };
  parse(query: { text: string }): void;
  bind(parameters: { values: (string | null)[] }): void;
  execute(portal: object): void;
  sync(): void;
  connect(portOrPath: number | string, host?: string): void;
  cancel(processID: number, secretKey: number): void;
  on(event: string, listener: () => void): void;
}

export interface Client {
  host: string;
  port: number;
  processID: number;
  secretKey: number;
  connection: Wire;
  query(submittable: object): unknown;
  on(event: string, listener: (message: never) => void): void;
  off(event: string, listener: (message: never) => void): void;
  release(destroy?: boolean): void;
}

/** After a timer that rang late, because this process was busy, what has arrived meanwhile is read first. */
const LAST_LOOK_MS = 50;

/** Calls `giveUp` once `patienceMs` have passed since `lastHeard()`. Gives the function that stops the watch. */
export function watchSilence(patienceMs: number, lastHeard: () => number, giveUp: () => void): () => void {
  const look = (isLast: boolean) => {
    const leftMs = lastHeard() + patienceMs - performance.now();
    if (leftMs <= 0 && isLast) giveUp();
    else timer = setTimeout(() => look(leftMs <= 0), Math.max(leftMs, LAST_LOOK_MS));
  };
  let timer = setTimeout(() => look(false), patienceMs);
  return () => clearTimeout(timer);
}

function textOf(value: Value): string | null {
  if (!Array.isArray(value)) return value;
  return `{${value.map((it) => (it === null ? "NULL" : `"${it.replace(/["\\]/g, "\\$&")}"`)).join(",")}}`;
}

export class Session {
  readonly #client: Client;
  readonly #patienceMs: number;
  readonly #onHeard: () => void;
  #outage?: Fault;
  #fail = (_: Fault) => {};

  readonly #onError = (error: unknown) => this.#break(faultOf(error));
  /** A commit whose wait for a standby was cancelled ends with this warning, and then succeeds. */
  readonly #onNotice = ({ routine, message }: { routine?: string; message: string }) => {
    if (routine === "SyncRepWaitForLSN") this.#break(unreachable(message));
  };

  constructor(client: Client, patienceMs: number, onHeard: () => void) {
    this.#client = client;
    this.#patienceMs = patienceMs;
    this.#onHeard = onHeard;
    client.on("error", this.#onError);
    client.on("notice", this.#onNotice);
  }

  #break(fault: Fault): void {
    this.#outage ??= fault;
    this.#fail(fault);
  }

  /** Gives each statement's rows. Those after one that fails are not run. */
  run(statements: Statement[], patienceMs = this.#patienceMs): Promise<Row[][]> {
    if (this.#outage) return Promise.reject(this.#outage);
    const { promise, resolve, reject } = Promise.withResolvers<Row[][]>();
    const results: Row[][] = [[]];
    let heardAt = performance.now();
    const stopWatching = watchSilence(
      patienceMs,
      () => heardAt,
      () => {
        this.#break(silent());
        this.#cancel();
      },
    );
    this.#fail = reject;
    const batch = {
      /** `pg` sets it if the pool has a `query_timeout`. */
      callback: undefined as (() => void) | undefined,
      submit(wire: Wire) {
        wire.stream.cork?.();
        for (const [text, ...values] of statements) {
          wire.parse({ text });
          wire.bind({ values: values.map(textOf) });
          wire.execute({});
        }
        wire.sync();
        wire.stream.uncork?.();
      },
      handleDataRow({ fields }: { fields: Row }) {
        heardAt = performance.now();
        results.at(-1)?.push(fields);
      },
      handleCommandComplete: () => results.push([]),
      handleReadyForQuery: () => {
        this.#onHeard();
        resolve(results.slice(0, -1));
      },
      handleError: (error: unknown) => {
        const fault = faultOf(error);
        if (fault.isOutage) this.#break(fault);
        else reject(fault);
      },
    };
    this.#client.query(batch);
    return promise.finally(() => {
      stopWatching();
      batch.callback?.();
    });
  }

  /** A session that waits for a standby does not notice that its client has gone, and keeps its locks. */
  #cancel(): void {
    const { connection, host, port, processID, secretKey } = this.#client;
    const wire = new (connection.constructor as new () => Wire)();
    const timer = setTimeout(() => wire.stream.destroy(), this.#patienceMs);
    wire.on("error", () => {});
    wire.on("end", () => clearTimeout(timer));
    wire.on("connect", () => wire.cancel(processID, secretKey));
    if (host.startsWith("/")) wire.connect(`${host}/.s.PGSQL.${port}`);
    else wire.connect(port, host);
  }

  /** Gives the connection back with no transaction open, or else closes it. Never fails. */
  async release(mayBeInTransaction: boolean, isUseless = false): Promise<void> {
    if (mayBeInTransaction && !isUseless) await this.run([["ROLLBACK"]]).catch((fault: Fault) => this.#break(fault));
    this.#client.release(isUseless || this.#outage !== undefined);
    this.#client.off("error", this.#onError);
    this.#client.off("notice", this.#onNotice);
  }
}
