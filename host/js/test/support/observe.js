// Watching a guard from outside, with nothing that a Worker lacks.

import assert from "node:assert/strict";

export async function until(isTrue) {
  for (const deadline = Date.now() + 60_000; !(await isTrue()); ) {
    assert.ok(Date.now() < deadline, `never: ${isTrue}`);
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
}

/** Tells `onCommit` what each committed hook logged, on a ledger or on all of a prototype. Gives what undoes that. */
export function observeLog(ledger, onCommit, afterEachRun = () => {}) {
  const { log, transact } = ledger;
  let running;
  ledger.log = function (event) {
    running.push(event);
    log.call(this, event);
  };
  ledger.transact = async function (work, keep) {
    let events;
    const observed = (now) => {
      events = [];
      running = events;
      try {
        return work(now);
      } finally {
        afterEachRun();
      }
    };
    const result = await transact.call(this, observed, keep);
    if (keep(result)) onCommit(events);
    return result;
  };
  return () => Object.assign(ledger, { log, transact });
}
