// A bank that misbehaves on cue, and the guards that tests put in front of it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { setTimeout as sleep } from "node:timers/promises";
import { Guard } from "onceguard";

export { until } from "./observe.js";

export const REPOSITORY = join(import.meta.dirname, "../../../..");

const contract = (rest) => `version = 1\n[[tool]]\nname = "charge"\neffect = "write"\n${rest}`;
const READ_BACK = `
[tool.read_back]
tool = "list_charges"
args = "{'customer': args.customer}"
matches = "result.json.data.filter(c, c.amount == args.amount)"
returns = "match"
`;

export const policies = {
  declared: contract(""),
  timed: contract('timeout = "30s"'),
  readBack: contract(READ_BACK),
  provable: contract(`in_flight = "1s"\nmax_wait = "1m"${READ_BACK}lag = "1s"`),
  keyed: contract('key = { arg = "idempotency_key", ttl = "24h" }'),
  header: contract('key = { header = "Idempotency-Key", ttl = "24h" }'),
  meta: contract('key = { meta = "bank/key", ttl = "24h" }'),
  undoable: contract(`[tool.undo]\ntool = "refund"\nargs = "{'charge': result.json.id}"`),
  asks: contract('[[rule]]\nname = "large"\nwhen = "tool == \'charge\' && args.amount > 1000"\nthen = "ask"'),
  deniesIfDescribed: contract(
    `[[rule]]\nname = "described"\nwhen = "context.definition.description == 'Charges a card.'"\nthen = "deny"`,
  ),
  denies: contract('[[rule]]\nname = "no-eve"\nwhen = "tool == \'charge\' && args.customer == \'eve\'"\nthen = "deny"'),
};

export const ORDER = { customer: "c1", amount: 500 };

export class Bank {
  charges = [];
  refunds = [];
  requests = 0;
  /** Resolves when a `slow` request has arrived. */
  arrived;
  #arrive;
  #gate = Promise.withResolvers();
  #faults;

  /** One fault for each request in turn: "lose-request", "lose-answer", "decline", "slow" or none. */
  constructor(...faults) {
    this.#faults = faults;
    ({ promise: this.arrived, resolve: this.#arrive } = Promise.withResolvers());
  }

  /** Lets a `slow` request land. */
  land = () => this.#gate.resolve();

  charge = async (args, { key = args.idempotency_key } = {}) => {
    const fault = this.#faults[this.requests++];
    if (fault === "decline") throw new Error("no such customer");
    if (fault === "lose-request") throw new Error("the request timed out");
    if (fault === "slow") {
      this.#arrive();
      await this.#gate.promise;
    }
    let charge = key && this.charges.find((earlier) => earlier.key === key);
    if (!charge) {
      charge = { id: `ch_${this.charges.length + 1}`, customer: args.customer, amount: args.amount, key };
      this.charges.push(charge);
    }
    if (fault === "lose-answer") throw new Error("the request timed out");
    return { id: charge.id };
  };

  list = ({ customer }) => ({
    data: this.charges.filter((it) => it.customer === customer).map(({ id, amount }) => ({ id, amount })),
  });

  refund = ({ charge }) => ({ refunds: this.refunds.push(charge) });
}

/** Every sleep ends on the event loop's next turn, with the time moved on. */
export function fastClock() {
  let now = Date.now();
  return {
    now: () => now,
    async sleep(ms, signal) {
      await new Promise(setImmediate);
      if (!signal.aborted) now += ms;
    },
  };
}

/** Real time, but later. */
export function clockAhead(minutes) {
  return { now: () => Date.now() + minutes * 60_000, sleep: (ms, signal) => sleep(ms, undefined, { signal }) };
}

/** Skips the short waits between a guard's tries, but lets no request time out early. */
export function hurriedClock() {
  let skipped = 0;
  return {
    now: () => Date.now() + skipped,
    async sleep(ms, signal) {
      await sleep(ms < 10_000 ? 0 : ms, undefined, { signal });
      if (ms < 10_000) skipped += ms;
    },
  };
}

/** The guard is closed after the test, and keeps its warnings in `warnings`. */
export async function open(t, text, options = {}) {
  const warnings = [];
  const policy = text === undefined ? [] : { name: "test.toml", text };
  const onWarning = (problem) => warnings.push(problem.message);
  const guard = await Guard.open({ policy, ledger: ":memory:", clock: fastClock(), onWarning, ...options });
  t.after(() => guard.close());
  return Object.assign(guard, { warnings });
}

/** Registers the bank's tools, and gives `charge`. The bank is not told the key unless it is an argument. */
export function register(guard, bank, options) {
  guard.tool("list_charges", bank.list);
  guard.tool("refund", bank.refund);
  return guard.tool("charge", (args) => bank.charge(args), options);
}

export function folder(t) {
  const path = mkdtempSync(join(tmpdir(), "onceguard-"));
  t.after(() => rmSync(path, { recursive: true, force: true }));
  return path;
}

export async function failure(promise, kind) {
  const error = await promise.then(
    (value) => assert.fail(`it gave ${JSON.stringify(value)}`),
    (thrown) => thrown,
  );
  if (kind && !(error instanceof kind)) throw error;
  return error;
}

export async function states(guard) {
  return (await guard.list()).map((write) => write.state);
}

export function required(variable) {
  return process.env[variable] || assert.fail(`set ${variable}, or run \`tests/run javascript\``);
}

let builtStoryGuard;

/** The file of a guard that answers as a driver story says. */
export function storyGuard() {
  const build = join(REPOSITORY, "guest/build");
  builtStoryGuard ??= execFileSync(build, ["--wrapper", "story-guard"], { encoding: "utf8" }).trim();
  return builtStoryGuard;
}

export function openWithStory(t, story, options = {}) {
  return open(t, story, { guard: storyGuard(), cache: join(REPOSITORY, "target/js-bindings"), ...options });
}

export function cli(...args) {
  return execFileSync(required("ONCEGUARD"), args, { encoding: "utf8", stdio: "pipe" });
}

/** Time stands still until `pass` moves it, one sleep at a time. It notes which sleeps would keep a process alive. */
export function steppedClock() {
  let now = Date.now();
  const sleeps = new Set();
  const idle = async () => {
    for (let turn = 0; turn < 20; turn++) await new Promise(setImmediate);
  };
  return {
    sleeps,
    now: () => now,
    sleep(ms, signal, { background = false } = {}) {
      const { promise, resolve } = Promise.withResolvers();
      const sleeping = { at: now + ms, background, end: () => sleeps.delete(sleeping) && resolve() };
      sleeps.add(sleeping);
      signal.addEventListener("abort", sleeping.end, { once: true });
      return promise.finally(() => signal.removeEventListener("abort", sleeping.end));
    },
    async pass(ms) {
      for (const end = now + ms; ; ) {
        await idle();
        const [first] = [...sleeps].filter(({ at }) => at <= end).sort((one, other) => one.at - other.at);
        now = Math.max(now, first?.at ?? end);
        if (!first) return;
        first.end();
      }
    },
  };
}

/** Gives what `work` gives, which it runs while the ledger cannot be used. */
export async function whileDown(ledger, work) {
  const database = new DatabaseSync(ledger);
  database.exec("ALTER TABLE kv RENAME TO away");
  try {
    return await work();
  } finally {
    database.exec("ALTER TABLE away RENAME TO kv");
    database.close();
  }
}
