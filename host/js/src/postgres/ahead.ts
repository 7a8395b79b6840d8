// Guesses which rows a hook will want next. A wrong guess costs a read, and changes nothing that the hook sees.
//
// A guest that walks a list of names stops at the first whose row is missing, so each row would cost a round trip and a
// run. But the missed key ends in a name from a row that it has read, and the other names there are the next.

import { type Fetched, type Range, type Run, rangeOf } from "./view.js";

const MAX_GUESSES = 4096;

export function readAhead(run: Run, fetched: Fetched): Range[] {
  const [missed] = run.misses.values();
  const [, start, name] = (missed?.limit === 1 && missed.low.match(/^(.*\W)(\w{16,})$/)) || [];
  if (!name) return [];
  const likeIt = new RegExp(`\\b\\w{${name.length}}\\b`, "g");
  // Keys come first, since the values of an index may hold other digests of the same length.
  for (const part of ["key", "value"] as const) {
    for (const { rows } of run.reads.values()) {
      if (!rows.some((row) => row[part].includes(name))) continue;
      // A list that is longer than one scan goes on in the next.
      const kind = rows[0]?.key.split("/", 1)[0];
      const list = part === "key" ? [...run.reads.values()].flatMap((it) => it.rows) : rows;
      const names = list.flatMap((row) => (row.key.startsWith(`${kind}/`) && row[part].match(likeIt)) || []);
      const ranges = [...new Set(names)].map((each) => rangeOf(start + each));
      return ranges.filter((range) => !fetched.get(range)).slice(0, MAX_GUESSES);
    }
  }
  return [];
}
