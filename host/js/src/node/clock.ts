import { setTimeout } from "node:timers/promises";
import type { Clock } from "../core/clock.js";

/** Node runs a longer timer at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => Date.now(),
  async sleep(ms, signal, { background = false } = {}) {
    for (let left = ms; left >= 0; left -= MAX_TIMER_MS) {
      await setTimeout(Math.min(left, MAX_TIMER_MS), undefined, { signal, ref: !background });
    }
  },
};
