// One HTTP request that may write, whichever client sends it, and how it ended.

const SIGNED = /signature|hmac|sharedkey|[?&]sig=/i;

export type End = number | "unconnected" | "silent";

/** The first and the last of each run of statuses that leave open whether a request was carried out. */
export type Doubts = [first: number, last: number][];

export interface Outgoing {
  method: string;
  url: string;
  /** By their names in lower case. */
  headers: Record<string, string>;
  /** Tells its method and path from others. It is a digest, since a URL may hold a secret. */
  name: string;
  /** Of the body. A stream has none, since it cannot be looked at without using it up. */
  digest: string | undefined;
  headersAreSent: boolean;
}

export class Exchange {
  readonly request: Outgoing;
  readonly #doubts: Doubts;
  readonly #onEnd: (exchange: Exchange) => void;
  addedHeader?: [name: string, key: string];
  key: string | undefined;
  /** Its key is the write's, or is made from that. */
  isKeyed = false;
  /** The requests in doubt of which it may be a retry. */
  repeats: Exchange[] = [];
  end?: End;
  error: unknown;
  /** A retry of it has succeeded. */
  wasMadeGood = false;
  /** The tool aborted its reading of a success. Only a retry shows that it had not read enough. */
  wasAbandoned = false;

  constructor(request: Outgoing, doubts: Doubts, onEnd: (exchange: Exchange) => void) {
    this.request = request;
    this.#doubts = doubts;
    this.#onEnd = onEnd;
  }

  get isIdempotent(): boolean {
    return ["PUT", "DELETE"].includes(this.request.method);
  }

  /** With a status that says whether it happened. */
  get wasAnswered(): boolean {
    const { end } = this;
    return typeof end === "number" && !this.#doubts.some(([first, last]) => first <= end && end <= last);
  }

  get wasRedirectedWithBody(): boolean {
    return this.end === 307 || this.end === 308;
  }

  get hasSucceeded(): boolean {
    return typeof this.end === "number" && this.end < 400 && !this.wasRedirectedWithBody;
  }

  get wasRefused(): boolean {
    return this.end === "unconnected" || (this.wasAnswered && Number(this.end) >= 400);
  }

  get pointsToItsAnswer(): boolean {
    return this.end === 301 || this.end === 302 || this.end === 303;
  }

  mayBe({ request: other }: Exchange): boolean {
    const { method, url, digest } = this.request;
    return method === other.method && url === other.url && (!digest || !other.digest || digest === other.digest);
  }

  isSurely(other: Exchange): boolean {
    return this.mayBe(other) && Boolean(this.request.digest && other.request.digest);
  }

  /** A key that is there may be the program's own, and a signature may cover every header. */
  hasRoomFor(header: string): boolean {
    const { headers, url, headersAreSent } = this.request;
    const signs = [...Object.keys(headers), headers.authorization ?? "", url];
    return !headersAreSent && !(header.toLowerCase() in headers) && !signs.some((it) => SIGNED.test(it));
  }

  setKey(keyHeader: [string, string] | undefined, addsIt: boolean): void {
    this.key = this.request.headers["idempotency-key"];
    if (!keyHeader) return;
    const [header, key] = keyHeader;
    const value = addsIt ? key : (this.request.headers[header.toLowerCase()] ?? "");
    if (addsIt) this.addedHeader = keyHeader;
    this.key = value || this.key;
    this.isKeyed = value.includes(key);
  }

  finish(end: End, error?: unknown): void {
    this.end = end;
    this.error = error;
    this.#onEnd(this);
  }

  /** Clients retry a success whose body breaks off, as they do a silence. */
  brokeOff(error?: unknown): void {
    if (this.hasSucceeded) this.finish("silent", error);
  }
}
