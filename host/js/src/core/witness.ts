// What becomes of one attempt's key and HTTP requests inside its tool. The guard judges what this reports.

import { RetryStoppedError } from "./errors.js";
import { type Doubts, type End, Exchange, type Outgoing } from "./exchange.js";
import type { ToolRequest } from "./types.js";

interface Envelope {
  headers?: Record<string, string>;
  watch?: { retries: string; doubts: Doubts; key_request?: string };
}

export class Witness {
  readonly #watch: Envelope["watch"];
  readonly #doubts: Doubts;
  readonly #keyHeader: [string, string] | undefined;
  readonly #tell: (facts: object) => Promise<void>;
  readonly #exchanges: Exchange[] = [];
  readonly #doubted = new Set<Exchange>();
  readonly #unkeyed = new Set<Exchange>();
  #isClosed = false;
  #toolHasKey = false;
  #hasAddedKey = false;
  readonly #keyHolders: Exchange[] = [];
  #redirected: Exchange | undefined;
  #told: { key_sent: boolean; key_request?: string | undefined } = { key_sent: false };

  constructor({ headers = {}, watch }: Envelope, tell: (facts: object) => Promise<void>) {
    this.#watch = watch;
    this.#doubts = watch?.doubts ?? [];
    this.#keyHeader = Object.entries(headers)[0];
    this.#tell = tell;
  }

  /** Work that the tool left running keeps its context, but is no part of the attempt any more. */
  get isWatching(): boolean {
    return !this.#isClosed && this.#watch !== undefined;
  }

  get hasSeenRequests(): boolean {
    return this.#exchanges.length > 0;
  }

  /** The same request, which notes when the tool reads its key or its headers. */
  watchingKey(request: ToolRequest): ToolRequest {
    if (!this.#keyHeader) return request;
    const get = (_: unknown, name: string | symbol) => {
      if (name === "key" || name === "headers") {
        this.#toolHasKey = true;
        this.#tellOfKey();
      }
      return Reflect.get(request, name);
    };
    return new Proxy<ToolRequest>(request, { get });
  }

  /** Throws for a request that must not go. */
  begin(request: Outgoing): Exchange {
    const exchange = new Exchange(request, this.#doubts, (ended) => this.#ended(ended));
    this.#redirected = undefined;
    for (const it of this.#exchanges) if (it.wasAbandoned && exchange.mayBe(it)) it.brokeOff();
    const addsKey = this.#mayAddKey(exchange);
    exchange.setKey(this.#keyHeader, addsKey);
    exchange.repeats = [...this.#doubted].filter((earlier) => exchange.mayBe(earlier));
    const earlier = exchange.repeats.find((it) => !this.#mayRepeat(it, exchange));
    if (earlier) {
      const got = typeof earlier.end === "number" ? `got HTTP ${earlier.end}` : "got no answer";
      const message = `a ${request.method} request ${got} and may have happened, so it was not sent again`;
      throw new RetryStoppedError(message, { cause: earlier.error });
    }
    this.#exchanges.push(exchange);
    if (addsKey) {
      this.#hasAddedKey = true;
      // A resend may begin with a request that the first attempt did not need, such as one for a token.
      if ((this.#watch?.key_request ?? request.name) === request.name) this.#keyHolders.push(exchange);
    } else if (exchange.isKeyed) {
      this.#toolHasKey = true;
    } else {
      this.#unkeyed.add(exchange);
    }
    this.#tellOfKey();
    return exchange;
  }

  /** For a `GET`, which may be the one that fetches a write's answer. If that fails, a program retries the write. */
  followRedirect(): Exchange | undefined {
    const write = this.#redirected;
    this.#redirected = undefined;
    if (!write) return undefined;
    return new Exchange(write.request, this.#doubts, (read) => {
      if (read.pointsToItsAnswer || read.wasRedirectedWithBody) this.#redirected = write;
      else if (!read.wasAnswered) write.brokeOff(read.error);
    });
  }

  /** The tool has ended. If every request got a plain answer and no key was added, there is nothing more to report. */
  close(): void {
    this.#isClosed = true;
    const standing = this.#exchanges.filter((it) => !it.wasMadeGood);
    const keyEnd = this.#endOfAddedKey();
    if (keyEnd === undefined && standing.every((it) => it.wasAnswered)) return;
    const ends = standing.map((it) => it.end ?? "silent");
    void this.#tell({ ...this.#told, ends: [...new Set(ends.reverse())].reverse(), key_end: keyEnd });
  }

  #endOfAddedKey(): End | "unmade" | undefined {
    if (!this.#hasAddedKey || this.#toolHasKey) return undefined;
    const holder = this.#keyHolders.at(-1);
    return holder ? (holder.end ?? "silent") : "unmade";
  }

  /** Under one key a service makes only one write, so the key goes on one request and on its retries. */
  #mayAddKey(exchange: Exchange): boolean {
    if (!this.#keyHeader || this.#toolHasKey || !exchange.hasRoomFor(this.#keyHeader[0])) return false;
    const holder = this.#keyHolders.findLast((it) => it.end !== "unconnected" && !it.wasRedirectedWithBody);
    if (!holder) return true;
    return holder.end !== undefined && !holder.hasSucceeded && exchange.isSurely(holder);
  }

  #mayRepeat(earlier: Exchange, again: Exchange): boolean {
    const retries = this.#watch?.retries;
    const hasSameKey = again.key !== undefined && again.key === earlier.key;
    // A client that makes a key of its own knows that its service honours it.
    return again.isIdempotent || retries === "any" || (hasSameKey && (retries === "keyed" || !again.isKeyed));
  }

  #ended(exchange: Exchange): void {
    if (exchange.end === "unconnected") {
      this.#doubted.delete(exchange);
      this.#unkeyed.delete(exchange);
    } else if (exchange.hasSucceeded) {
      if (exchange.pointsToItsAnswer) this.#redirected = exchange;
      for (const earlier of exchange.repeats) {
        earlier.wasMadeGood = true;
        this.#doubted.delete(earlier);
      }
    } else if (!exchange.wasAnswered) {
      this.#doubted.add(exchange);
    }
    this.#tellOfKey();
  }

  /** At once, since the process may die before the tool ends. */
  #tellOfKey(): void {
    if (!this.isWatching || !this.#keyHeader) return;
    const isSent = (this.#toolHasKey || this.#hasAddedKey) && this.#unkeyed.size === 0;
    const name = this.#keyHolders.findLast((it) => !it.wasRefused)?.request.name;
    if (isSent === this.#told.key_sent && name === this.#told.key_request) return;
    this.#told = { key_sent: isSent, key_request: name };
    void this.#tell(this.#told);
  }
}
