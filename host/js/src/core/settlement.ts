// Waiting for a write to be settled, by whoever and in whichever process.

import { detailsOf, review } from "./command.js";
import { LedgerError, NotSettledError, OnceguardError } from "./errors.js";
import { notSent } from "./outcome.js";
import type { Host } from "./ticket.js";
import type { Write } from "./types.js";

const RETRY_MS = 1000;

/** Rejects with the signal's reason once that is aborted. */
export async function settlement(host: Host, id: string, timeoutMs: number, signal: AbortSignal): Promise<Write> {
  if (typeof timeoutMs !== "number" || !(timeoutMs >= 0))
    throw new TypeError("`timeoutMs` is a number, and not negative");
  const { clock } = host;
  const [quiet, deadline] = [{ ...host, warn: () => {} }, clock.now() + timeoutMs];
  const noTool = async () => notSent("waiting runs no tool");
  for (let outage: LedgerError | undefined; ; ) {
    let nextAt: number;
    try {
      const write = detailsOf<Write>(await review(quiet, { command: "peek", id }, noTool, signal));
      if (write.settled || write.state === "partial") return write;
      [nextAt, outage] = [Number(write.peek_at), undefined];
    } catch (error) {
      signal.throwIfAborted();
      // A wait may last for hours, and the write is no less worth waiting for once the ledger is back.
      if (!(error instanceof LedgerError)) throw error;
      if (!outage) host.warn(new OnceguardError(`still waiting for write ${id}: ${error.message}`, { cause: error }));
      [nextAt, outage] = [clock.now() + RETRY_MS, error];
    }
    if (clock.now() >= deadline) {
      throw new NotSettledError(`write ${id} was not settled within ${timeoutMs} ms`, outage && { cause: outage });
    }
    // A clock need not end a sleep whose signal is aborted.
    const { promise: aborted, resolve } = Promise.withResolvers();
    signal.throwIfAborted();
    signal.addEventListener("abort", resolve);
    const sleep = clock.sleep(Math.max(0, Math.min(nextAt, deadline) - clock.now()), signal);
    await Promise.race([aborted, sleep.catch(() => {})]);
    signal.removeEventListener("abort", resolve);
  }
}
