// The database's time, carried forward on this machine's clocks between transactions.

export interface Moment {
  steady: number;
  wall: number;
}

export function moment(): Moment {
  return { steady: performance.now(), wall: Date.now() };
}

/**
 * The steady clock stands still while a machine sleeps, as a serverless instance does, and the wall clock can be set
 * back. Whichever has run further is believed, since a time that is too late only stops a send.
 */
function msSince({ steady, wall }: Moment): number {
  return Math.max(performance.now() - steady, Date.now() - wall);
}

export class DatabaseClock {
  #setting?: { at: Moment; instant: number };

  /** The host's own time, until the database has been heard. */
  now(): number {
    return this.#setting ? this.#setting.instant + msSince(this.#setting.at) : Date.now();
  }

  /** Takes in a time that the database read after `asked`. The clock moves no more than it must to agree. */
  set(asked: Moment, earliest: number): void {
    const latest = earliest + msSince(asked);
    const believed = this.#setting ? this.now() : (earliest + latest) / 2;
    this.#setting = { at: moment(), instant: Math.min(Math.max(believed, earliest), latest) };
  }
}
