// Fills the templates of markup/. Every string goes in as text, through `visible`.

/** Characters that do not show, or that reorder their neighbours. Joiners are part of ordinary spelling, and stay. */
const HIDDEN = /(?![\n\t]|\u200c|\u200d)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

export const visible = (text) => text.replace(HIDDEN, (it) => `\\u${it.codePointAt(0).toString(16).padStart(4, "0")}`);

const nodesOf = (content) => [content].flat().map((it) => (it instanceof Node ? it : visible(String(it))));

export function element(tag, content = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...nodesOf(content));
  return made;
}

export const link = (content, query) => element("a", content, { href: `?${new URLSearchParams(query)}` });
export const button = (label, onclick, className = "") =>
  element("button", label, { type: "button", onclick, className });

/** The guard puts names in backticks. */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? element("code", part) : part));
export const paragraphs = (sentences) => sentences.map((sentence) => element("p", prose(sentence)));

export function tableRow([heading, ...cells]) {
  return element("tr", [element("th", heading, { scope: "row" }), ...cells.map((cell) => element("td", cell))]);
}

/** Leaves in place each child that stays, so that a live update takes neither the focus nor a selection of text. */
function setChildren(parent, nodes) {
  const children = nodes.map((node, index) => {
    const [old, fresh] = [parent.childNodes[index], node instanceof Node ? node : new Text(node)];
    const holdsState = fresh instanceof Element && fresh.matches("button, :has(button, input)");
    return !holdsState && old?.isEqualNode(fresh) ? old : fresh;
  });
  for (const old of [...parent.childNodes]) if (!children.includes(old)) old.remove();
  children.forEach((child, index) => {
    if (parent.childNodes[index] !== child) parent.insertBefore(child, parent.childNodes[index] ?? null);
  });
}

/** A copy of a template. A slot that is not filled is hidden, and so is what is marked `data-with` its name. */
export class View {
  #slots = new Map();

  constructor(template, contents = {}) {
    this.root = document.getElementById(template).content.firstElementChild.cloneNode(true);
    for (const slot of this.root.querySelectorAll("[data-slot]")) {
      const name = slot.dataset.slot;
      this.#slots.set(name, { slot, frame: slot.closest(`[data-with="${name}"]`) ?? slot });
      this.fill({ [name]: contents[name] });
    }
  }

  slot(name) {
    return this.#slots.get(name).slot;
  }

  /** `true` shows a slot with what the template has in it. */
  fill(contents) {
    for (const [name, content] of Object.entries(contents)) {
      const { slot, frame } = this.#slots.get(name);
      frame.hidden = !(content === 0 || content) || content.length === 0;
      if (content !== true && (!frame.hidden || Array.isArray(content))) setChildren(slot, nodesOf(content));
    }
    return this;
  }

  badge(name, { label, tone }) {
    this.fill({ [name]: label }).slot(name).dataset.tone = tone;
    return this;
  }
}

export function tab(label, query, isCurrent, count) {
  const { root } = new View("tab", { label, count });
  return Object.assign(root, { href: `?${new URLSearchParams(query)}`, ariaCurrent: isCurrent ? "true" : null });
}

/** Pairs whose value is missing are left out. */
export const facts = (pairs) =>
  pairs.filter(([, value]) => value || value === 0).map(([name, value]) => new View("fact", { name, value }).root);

export function showPage(view, title) {
  document.title = `${visible(title)} · onceguard`;
  document.querySelector("main").replaceChildren(view.root);
}
