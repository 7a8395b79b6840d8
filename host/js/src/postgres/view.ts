// What one try of a hook has fetched. The guest's imports cannot wait, so a row that is not here is answered with
// "nothing" and noted, and the hook is run again once every such row has been fetched.

import { boundsOf, successorOf } from "../core/ledger.js";

/** Up to `limit` rows, from the key `low` up to `high`. */
export interface Range {
  low: string;
  high: string;
  limit: number;
}

export interface Stored {
  key: string;
  value: string;
  version: string;
}

export function rangeOf(key: string): Range {
  return { low: key, high: successorOf(key), limit: 1 };
}

const nameOf = ({ low, high, limit }: Range) => `${limit}\n${low}\n${high}`;

/** PostgreSQL's text holds no NUL. The next character sorts in the same place among printable keys. */
const withoutNul = (text: string) => text.replaceAll("\0", "\x01");

export class Fetched {
  readonly #ranges = new Map<string, Stored[]>();

  add(range: Range, rows: Stored[]): void {
    this.#ranges.set(nameOf(range), rows);
    for (const row of rows) this.#ranges.set(nameOf(rangeOf(row.key)), [row]);
  }

  get(range: Range): Stored[] | undefined {
    return this.#ranges.get(nameOf(range));
  }
}

/** One run of a hook. Its writes are kept back until the commit. */
export class Run {
  hasBegun = false;
  readonly misses = new Map<string, Range>();
  readonly reads = new Map<string, { range: Range; rows: Stored[] }>();
  readonly gets = new Set<string>();
  readonly scans = new Set<string>();
  readonly writes = new Map<string, string | undefined>();
  readonly events: string[] = [];
  readonly #fetched: Fetched;

  constructor(fetched: Fetched) {
    this.#fetched = fetched;
  }

  #read(range: Range): Stored[] {
    const rows = this.#fetched.get(range);
    if (rows) this.reads.set(nameOf(range), { range, rows });
    else this.misses.set(nameOf(range), range);
    return rows ?? [];
  }

  get(key: string): string | undefined {
    if (this.writes.has(key)) return this.writes.get(key);
    const low = withoutNul(key);
    this.gets.add(low);
    return this.#read(rangeOf(low))[0]?.value;
  }

  scan(prefix: string, after: string | undefined, limit: number): [string, string][] {
    const [low, high] = boundsOf(withoutNul(prefix), after && withoutNul(after));
    if (limit === 0 || low >= high) return [];
    this.scans.add(withoutNul(prefix));
    const own = [...this.writes].filter(([key]) => low <= key && key < high);
    const deleted = own.filter(([, value]) => value === undefined).length;
    const stored = this.#read({ low, high, limit: limit + deleted });
    return [...new Map([...stored.map(({ key, value }) => [key, value] as const), ...own])]
      .filter((row): row is [string, string] => row[1] !== undefined)
      .sort(([one], [other]) => (one < other ? -1 : 1))
      .slice(0, limit);
  }
}
