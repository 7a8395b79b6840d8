// The writes that are ticked in the inbox, and the decisions that can be made for them together.

import { get, ignoreRefusal, writePath } from "./api.js";
import { decideMany } from "./decide.js";
import { button } from "./dom.js";
import { halt } from "./halts.js";
import { number } from "./words.js";

/** Writes that agree in this have the same decisions, so the guard is asked about only one of them. */
const kindOf = (write) => `${write.concern} ${write.state} ${write.items !== null}`;

export class Selection {
  /** Each write as it was when it was ticked, since that is what the person has looked at. */
  #writes = new Map();
  #decisions = new Map();
  #turn = 0;

  constructor(view, onDone) {
    this.view = view;
    this.onDone = onDone;
  }

  has(id) {
    return this.#writes.has(id);
  }

  set(writes, isTicked) {
    const before = this.#writes.size;
    for (const write of writes) {
      if (!isTicked) this.#writes.delete(write.id);
      else if (!this.has(write.id)) this.#writes.set(write.id, write);
    }
    if (this.#writes.size !== before) this.#show().catch(ignoreRefusal);
  }

  /** Nobody should decide about a write that is no longer in sight. */
  keepOnly(ids) {
    const gone = [...this.#writes.values()].filter((write) => !ids.includes(write.id));
    this.set(gone, false);
  }

  async #decisionsFor(write) {
    if (!this.#decisions.has(kindOf(write))) {
      const shown = await get(writePath(write.id));
      const decisions = shown.guide.decisions.filter((decision) => !decision.needs_items);
      this.#decisions.set(kindOf(shown), decisions);
    }
    return this.#decisions.get(kindOf(write)) ?? [];
  }

  async #show() {
    const turn = ++this.#turn;
    const writes = [...this.#writes.values()];
    this.view.fill({ selected: writes.length > 0 && `${number(writes.length)} selected`, actions: [] });
    // One word means different things for different concerns, so those are never decided together.
    const isMixed = writes.some((write) => write.concern !== writes[0].concern);
    this.view.fill({ isMixed });
    const pairs = [];
    for (const write of isMixed ? [] : writes)
      pairs.push(...(await this.#decisionsFor(write)).map((decision) => [write, decision]));
    if (turn !== this.#turn) return;
    const decide = async (some) => {
      const done = await decideMany(some);
      // After a failure too, or the write would be refused as stale again.
      if (done !== null) this.set(writes, false);
      this.onDone(done ?? 0);
    };
    const byLabel = [...Map.groupBy(pairs, ([, decision]) => decision.label)].filter(
      ([, some]) => some.length === writes.length,
    );
    const scopes = [...new Set(writes.map((write) => write.scope))];
    this.view.fill({
      actions: [
        ...byLabel.map(([label, some]) => button(label, () => decide(some))),
        button(scopes.length > 1 ? "Halt their jobs" : "Halt its job", () => halt(scopes), "danger"),
      ],
    });
  }
}
