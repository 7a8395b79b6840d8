/** Time as the guard sees it. Replace it to test recovery without waiting. */
export interface Clock {
  /** Milliseconds since the Unix epoch. */
  now(): number;
  /**
   * Ends after `ms`. The signal is aborted once nobody waits for that; the promise may then end in any way.
   * A sleep in the `background` must not keep the process alive.
   */
  sleep(ms: number, signal: AbortSignal, options?: { background?: boolean }): Promise<void>;
  /**
   * Only the system's clock is watched for steps, since a program's own may jump on purpose.
   * @internal
   */
  recentStep?: (() => number | undefined) | undefined;
}

/** @internal */
export function inBackground(clock: Clock): Clock {
  const sleep: Clock["sleep"] = (ms, signal) => clock.sleep(ms, signal, { background: true });
  return { now: () => clock.now(), sleep, recentStep: clock.recentStep };
}

/**
 * In real time, whatever the guard's clock.
 * @internal
 */
export function pause(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
