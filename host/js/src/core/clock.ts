/** Time as the guard sees it. Replace it to test recovery without waiting. */
export interface Clock {
  /** Milliseconds since the Unix epoch. */
  now(): number;
  /**
   * Ends after `ms`. The signal is aborted once nobody waits for that; the promise may then end in any way.
   * A sleep in the `background` must not keep the process alive.
   */
  sleep(ms: number, signal: AbortSignal, options?: { background?: boolean }): Promise<void>;
}

/** @internal */
export function inBackground(clock: Clock): Clock {
  return { now: () => clock.now(), sleep: (ms, signal) => clock.sleep(ms, signal, { background: true }) };
}

/**
 * In real time, whatever the guard's clock.
 * @internal
 */
export function pause(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
