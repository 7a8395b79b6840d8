// Notices when the guard's clock is stepped forward, which makes every write in flight look older than it is.
//
// For a while afterwards read-backs are reported as lossy, so they can find a write and cannot prove it absent.

/** Half of the default `clock_skew`, which covers smaller steps. */
const TOLERANCE_MS = 500;
/** A host does not know a contract's `in_flight`. This is twice the longest that a service may publish. */
const DISTRUST_MS = 600_000;

/** The function that this gives looks at the clock, and says when its latest step was noticed, if that was recent. */
export function watchForSteps(now: () => number): () => number | undefined {
  let [lead, noticedAt] = [Infinity, -Infinity];
  const look = () => {
    // The thread may be paused between two readings, so the guard's clock is read between two of the steady one.
    const [before, time, after] = [performance.now(), now(), performance.now()];
    if (time - after > lead + TOLERANCE_MS) noticedAt = after;
    lead = time - before;
    return after - noticedAt < DISTRUST_MS ? noticedAt : undefined;
  };
  look();
  return look;
}
