/** Time as the guard sees it. Replace it to test recovery without waiting. */
export interface Clock {
  /** Milliseconds since the Unix epoch. */
  now(): number;
  /** Ends after `ms`. The signal is aborted once nobody waits for that; the promise may then end in any way. */
  sleep(ms: number, signal: AbortSignal): Promise<void>;
}
