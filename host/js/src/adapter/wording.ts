// Puts a source label and a notice in their places. The words are the guard's.

import type { Label } from "../core/core.js";
import { isObject } from "../core/json.js";

const part = (text: string) => ({ type: "text" as const, text });

/** What goes around one result on its way to the model. */
export class Wording {
  readonly notice: string | undefined;
  readonly #label: Label | undefined;

  /** @internal */
  constructor(label: Label | undefined, notice?: string) {
    this.#label = label;
    this.notice = notice;
  }

  /** There is no label and no notice, so the result can go as it is. */
  get isPlain(): boolean {
    return !this.#label && this.notice === undefined;
  }

  /** The tool's text inside its label, and then the notice. */
  show(text: string | undefined): string {
    const label = this.#label;
    const labelled = label && text !== undefined ? `${label.open}\n${this.#escaped(text)}\n${label.close}` : text;
    return [labelled, this.notice].filter(Boolean).join("\n\n");
  }

  /** The same for a list of content blocks. */
  showParts<Part>(parts: readonly Part[]): (Part | { type: "text"; text: string })[] {
    const label = this.#label;
    const labelled = label ? [part(label.open), ...this.#escaped(parts), part(label.close)] : [...parts];
    return this.notice === undefined ? labelled : [...labelled, part(this.notice)];
  }

  /** Every string, since a block may hold text in a resource, a link's name or a caption. */
  #escaped<T>(value: T): T {
    if (typeof value === "string") {
      return this.#label?.escapes.reduce((text, [from, to]) => text.split(from).join(to), value as string) as T;
    }
    if (Array.isArray(value)) return value.map((each) => this.#escaped(each)) as T;
    // Bytes and URLs are not shown as text, and would not survive a copy.
    if (!isObject(value) || Object.prototype.toString.call(value) !== "[object Object]") return value;
    return Object.fromEntries(Object.entries(value).map((entry) => this.#escaped(entry))) as T;
  }
}
