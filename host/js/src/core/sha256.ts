// SHA-256, as FIPS 180-4 gives it. The web's own is asynchronous, and a call must be named before any `await`.

const PRIMES: number[] = [];
for (let number = 2; PRIMES.length < 64; number++) {
  if (PRIMES.every((prime) => number % prime !== 0)) PRIMES.push(number);
}
const fraction = (root: number) => ((root % 1) * 2 ** 32) | 0;
const START = PRIMES.slice(0, 8).map((prime) => fraction(Math.sqrt(prime)));
const ROUNDS = PRIMES.map((prime) => fraction(Math.cbrt(prime)));

type State = [number, number, number, number, number, number, number, number];

const rotate = (word: number, bits: number) => (word >>> bits) | (word << (32 - bits));

/** Of the text as UTF-8, in hexadecimal. */
export function sha256(text: string): string {
  const bytes = new TextEncoder().encode(text);
  const padded = new Uint8Array(Math.ceil((bytes.length + 9) / 64) * 64);
  padded.set(bytes);
  padded[bytes.length] = 0x80;
  const message = new DataView(padded.buffer);
  message.setBigUint64(padded.length - 8, BigInt(bytes.length * 8));

  const schedule = new DataView(new ArrayBuffer(4 * ROUNDS.length));
  const word = (round: number) => schedule.getInt32(4 * round);
  const mix = (it: number, one: number, two: number, shift: number) =>
    rotate(it, one) ^ rotate(it, two) ^ (it >>> shift);
  let state = START as State;
  for (let block = 0; block < padded.length; block += 64) {
    let [a, b, c, d, e, f, g, h] = state;
    for (const [round, constant] of ROUNDS.entries()) {
      const next =
        round < 16
          ? message.getInt32(block + 4 * round)
          : word(round - 16) + mix(word(round - 15), 7, 18, 3) + word(round - 7) + mix(word(round - 2), 17, 19, 10);
      schedule.setInt32(4 * round, next);
      const first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) + constant + next;
      const second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
      [a, b, c, d, e, f, g, h] = [(first + second) | 0, a, b, c, (d + first) | 0, e, f, g];
    }
    state = [a, b, c, d, e, f, g, h].map((it, at) => (it + (state[at] ?? 0)) | 0) as State;
  }
  return state.map((it) => (it >>> 0).toString(16).padStart(8, "0")).join("");
}
