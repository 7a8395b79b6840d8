// Shows a tool's arguments and results to somebody who does not read JSON.

import { parseJson } from "./api.js";
import { element, facts } from "./dom.js";

/** A page stays usable whatever a tool was given. */
const MOST_CHARACTERS = 20_000;
const MOST_MEMBERS = 100;

export const REDACTED = "[redacted]";

const hasMembers = (value) => typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);
const asText = (value) => (typeof value === "string" && value ? value : JSON.stringify(value));
const cut = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

export function inOneLine(value, isInner = false) {
  if (!hasMembers(value)) return cut(asText(value), 200);
  if (Array.isArray(value)) return cut(value.map((it) => inOneLine(it, true)).join(", "), 400);
  const shown = Object.entries(value).filter(([, member]) => member !== REDACTED);
  const members = shown.map(([name, member]) => `${name}: ${inOneLine(member, true)}`);
  return cut(isInner ? `(${members.join(", ")})` : members.join(" · "), 400);
}

/** A long target is cut by the guard, and is then no JSON any more. */
export function targetOf(write) {
  try {
    return inOneLine(parseJson(write.target));
  } catch {
    return write.target;
  }
}

export function inFull(value, depth = 0) {
  if (!hasMembers(value) || depth > 3)
    return element("span", cut(asText(value), MOST_CHARACTERS), { className: "value" });
  const members = Object.entries(value);
  if (members.length === 0) return element("span", "Nothing", { className: "muted" });
  const nameOf = (name) => (Array.isArray(value) ? Number(name) + 1 : name);
  const shown = members.slice(0, MOST_MEMBERS).map(([name, member]) => [nameOf(name), inFull(member, depth + 1)]);
  const rest = ["…", members.length > MOST_MEMBERS && `and ${members.length - MOST_MEMBERS} more`];
  return element("dl", facts([...shown, rest]), { className: Array.isArray(value) ? "facts numbered" : "facts" });
}
