// Reads writes back with no agent asking. The guard says which and when; this gives it tools and time.

import { inBackground } from "./clock.js";
import { detailsOf, isRefusal, review } from "./command.js";
import type { Runner } from "./driver.js";
import { messageOf, OnceguardError } from "./errors.js";
import { notSent } from "./outcome.js";
import type { Host } from "./ticket.js";
import type { Write } from "./types.js";

/** The guard wants no read sooner than this after a call. */
export const FIRST_PAUSE_MS = 2000;
const IDLE_MS = 30_000;
/** Each holds on to the context of a call. */
const MAX_FOLLOWED = 1000;
/** A read that has been due for so long, and that no sweep was given, needs a tool that is not here. */
const OVERDUE_MS = 10 * 60_000;
/** An alarm or a scheduled function has only so long, so one `once` leaves the rest to the next. */
const MAX_TURNS = 100;

/** One tenant's tools. They run in the asynchronous context in which they were handed over. */
export interface Reader {
  tenant: string;
  /** If the tools' credentials may be those of one scope alone. */
  scope: string | undefined;
  /** The names of the tools that can run now, by server. */
  tools(): Promise<Map<string, string[]>>;
  run: Runner;
}

interface Loop {
  stop: AbortController;
  due: number;
}

type Command = <T>(command: object) => Promise<T>;

export class Background {
  readonly #host: Host;
  readonly #closing: AbortSignal;
  readonly #standing = new Map<string, Loop>();
  readonly #following = new Map<string, Loop>();
  readonly #commands = new Set<Promise<unknown>>();
  #isOn = false;
  #isFailing = false;

  constructor(host: Host, closing: AbortSignal) {
    this.#host = { ...host, clock: inBackground(host.clock) };
    this.#closing = closing;
  }

  /** Reads whatever these tools can, whichever process left it. It takes the place of an earlier one of that name. */
  start(name: string, reader: Reader, signal?: AbortSignal): void {
    this.#isOn = true;
    this.#add(this.#standing, name, 0, reader, undefined, signal);
  }

  /** Goes on reading with the tools of a call that has ended. A cancelled call was never told its write. */
  follow(reader: Reader, server: string, write: string | undefined): void {
    if (!this.#isOn) return;
    const { tenant, scope } = reader;
    const followed = async (command: Command) => {
      if (write) return command<Write>({ command: "peek", id: write }).then(Array.of<Write>, noneIfPruned);
      return listed(command, { scope, server, open: true }, tenant);
    };
    this.#add(this.#following, JSON.stringify([tenant, scope, server, write]), FIRST_PAUSE_MS, reader, followed);
    for (const [name, oldest] of this.#following) {
      if (this.#following.size <= MAX_FOLLOWED) break;
      oldest.stop.abort();
      this.#following.delete(name);
    }
  }

  /** Makes the reads that are due. Gives the instant at which to do so again, or nothing if no write needs that. */
  async once(reader: Reader, signal: AbortSignal): Promise<number | undefined> {
    const { clock } = this.#host;
    const command: Command = (given) => this.#command(given, reader, signal);
    const places = new Map<string, string>();
    for (let turn = 0; turn < MAX_TURNS; turn++) {
      const { nextAt, hasRead } = await this.#sweep(command, reader, places);
      if (hasRead || places.size > 0 || nextAt <= clock.now()) continue;
      const { scope, tenant } = reader;
      const open = await listed(command, { scope, open: true }, tenant);
      // Its host may yet die, or its tool time out.
      if (open.some(({ state }) => state === "in-flight")) return nextAt;
      const first = firstDue([...open, ...(await listed(command, { scope, flagged: true }, tenant))], clock.now());
      return first === Infinity ? undefined : Math.max(nextAt, first);
    }
    return clock.now();
  }

  #add(
    loops: Map<string, Loop>,
    name: string,
    pauseMs: number,
    reader: Reader,
    followed?: (command: Command) => Promise<Write[]>,
    until?: AbortSignal,
  ): void {
    if (this.#closing.aborted) return;
    const earlier = loops.get(name);
    earlier?.stop.abort();
    loops.delete(name);
    // An agent that keeps retrying must not keep putting the read off.
    const due = Math.min(this.#host.clock.now() + pauseMs, earlier?.due ?? Infinity);
    const loop = { stop: new AbortController(), due };
    loops.set(name, loop);
    const signal = until ? AbortSignal.any([loop.stop.signal, until]) : loop.stop.signal;
    // Only being stopped makes it reject.
    void this.#run(loop, signal, reader, followed)
      .catch(() => {})
      .then(() => loops.get(name) === loop && loops.delete(name));
  }

  async #run(loop: Loop, signal: AbortSignal, reader: Reader, followed?: (command: Command) => Promise<Write[]>) {
    const { clock } = this.#host;
    const command: Command = (given) => this.#command(given, reader, signal);
    const places = new Map<string, string>();
    for (let retryMs = FIRST_PAUSE_MS; ; ) {
      signal.throwIfAborted();
      await clock.sleep(Math.max(0, loop.due - clock.now()), signal);
      signal.throwIfAborted();
      try {
        const { nextAt, hasRead } = await this.#sweep(command, reader, places);
        loop.due = nextAt;
        if (followed && !hasRead && places.size === 0) {
          const first = firstDue(await followed(command), clock.now());
          if (first === Infinity) return;
          loop.due = Math.max(nextAt, first);
        }
        [retryMs, this.#isFailing] = [FIRST_PAUSE_MS, false];
      } catch (error) {
        signal.throwIfAborted();
        if (isRefusal(error, "invalid")) {
          this.#stop();
          return this.#warn("nothing is read back in the background", error);
        }
        if (!this.#isFailing) this.#warn("reading back in the background failed, and will be tried again", error);
        [loop.due, retryMs, this.#isFailing] = [clock.now() + retryMs, Math.min(2 * retryMs, IDLE_MS), true];
      }
    }
  }

  /** `places` has, by server, how far the sweeps have come through an index that is too long for one. */
  async #sweep(command: Command, { tenant, scope, tools: toolsOf }: Reader, places: Map<string, string>) {
    const turn = { nextAt: this.#host.clock.now() + IDLE_MS, hasRead: false };
    const byServer = await toolsOf();
    for (const server of places.keys()) if (!byServer.has(server)) places.delete(server);
    for (const [server, tools] of byServer) {
      const asked = { command: "sweep", server, tenant, scope, tools, after: places.get(server) };
      const { write, next_at, after } = await command<{ write: unknown; next_at: number; after: string | null }>(asked);
      if (after) places.set(server, after);
      else places.delete(server);
      turn.nextAt = Math.min(turn.nextAt, next_at);
      turn.hasRead ||= write !== null;
    }
    return turn;
  }

  async #command<T>(command: object, reader: Reader, signal: AbortSignal): Promise<T> {
    const onlyReads: Runner = async (dispatch) =>
      dispatch.forAgent || dispatch.envelope.purpose !== "read-back"
        ? notSent("only reads run in the background")
        : reader.run(dispatch);
    // A failure is the answer's cause too, and is reported once for a whole outage.
    const running = review({ ...this.#host, warn: () => {} }, command, onlyReads, signal);
    this.#commands.add(running);
    const answer = await running.finally(() => this.#commands.delete(running));
    const again = { write: null, next_at: this.#host.clock.now() + FIRST_PAUSE_MS, after: null };
    return answer.code === "late" ? (again as T) : detailsOf(answer);
  }

  #warn(what: string, cause: unknown): void {
    this.#host.warn(new OnceguardError(`${what}: ${messageOf(cause)}`, { cause }));
  }

  #stop(): void {
    this.#isOn = false;
    for (const loop of [...this.#standing.values(), ...this.#following.values()]) loop.stop.abort();
  }

  /** Waits for each ticket to be finished, but for no read. */
  async close(): Promise<void> {
    this.#stop();
    await Promise.allSettled(this.#commands);
  }
}

async function listed(command: Command, filter: object, tenant: string): Promise<Write[]> {
  const writes: Write[] = [];
  let page: { writes: Write[]; next: string | null } | undefined;
  do {
    page = await command({ ...filter, command: "list", after: page?.next });
    writes.push(...(page?.writes ?? []));
  } while (page?.next);
  return writes.filter((each) => each.tenant === tenant);
}

function firstDue(writes: Write[], now: number): number {
  const due = writes.flatMap(({ sweep_at: at }) => at ?? []).filter((at) => at > now - OVERDUE_MS);
  return due.reduce((first, at) => Math.min(first, at), Infinity);
}

function noneIfPruned(error: unknown): Write[] {
  if (isRefusal(error, "not-found")) return [];
  throw error;
}
