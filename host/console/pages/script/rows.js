// One write in a list.

import { View } from "./dom.js";
import { targetOf } from "./values.js";
import { ago, counted, standing } from "./words.js";

/** Why a write does not need a person yet. */
const NOT_YET = { unknown: "may settle by itself", owed: "waits for its agent", partial: "waits for its agent" };

export class Row {
  #view = new View("row");

  /** Without `onTick`, it cannot be selected. */
  constructor(onTick) {
    this.root = this.#view.root;
    this.box = this.root.querySelector("input");
    if (onTick) this.box.onchange = () => onTick(this);
    else this.box.parentElement.remove();
  }

  show(write) {
    this.write = write;
    const target = targetOf(write) + (write.items ? ` · ${counted(write.items.count, "item")}` : "");
    const age = [ago(write.created_at), write.needs_person_since === null && NOT_YET[write.concern]]
      .filter(Boolean)
      .join(" · ");
    this.#view.fill({ tool: write.tool, server: write.server && `on ${write.server}`, target, age });
    this.#view.badge("standing", standing(write));
    this.root.querySelector("a").href = `?${new URLSearchParams({ write: write.id })}`;
    this.#view.fill({ select: `Select ${write.tool}, ${target}` });
    return this;
  }
}
