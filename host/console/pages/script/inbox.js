// The inbox. Its filters live in the URL, so that a link shows a colleague the same list.

import { get, ignoreRefusal, keepFresh } from "./api.js";
import { element, link, showPage, tab, View } from "./dom.js";
import { Row } from "./rows.js";
import { Selection } from "./selection.js";
import { CONCERN_ORDER, counted, number, ofConcern } from "./words.js";

const FILTERS = ["concern", "q", "server", "tool", "scope", "offset"];
const ALWAYS_SHOWN = ["unknown", "approval", "owed", "duplicated"];
const PAGE = 50;
const TYPING_MS = 200;
const LAST_FILTERS = "onceguard-filters";

/** For a write's page, which leads back to the list that the person was working through. */
export const lastFilters = () => JSON.parse(sessionStorage.getItem(LAST_FILTERS) ?? "{}");

const withoutEmpty = (filters) => Object.fromEntries(Object.entries(filters).filter(([, value]) => value));

/** The first page is fetched while the frame is, and shown after it, since ages go by the frame's clock. */
export async function showInbox(parameters, framed) {
  const inbox = new Inbox(withoutEmpty(Object.fromEntries(FILTERS.map((name) => [name, parameters.get(name)]))));
  await inbox.refresh(framed);
  showPage(inbox.view, "Inbox");
  keepFresh(() => inbox.refresh());
  await inbox.lookElsewhere();
}

class Inbox {
  view = new View("inbox");
  #form = this.view.root.querySelector("form");
  #all = this.view.root.querySelector("[name=all]");
  #selection = new Selection(this.view, (done) => this.#afterDeciding(done));
  #rows = new Map();
  #turn = 0;

  constructor(filters) {
    this.filters = filters;
    this.#form.elements.q.value = filters.q ?? "";
    let timer;
    this.#form.onsubmit = (event) => event.preventDefault();
    this.#form.oninput = () => {
      clearTimeout(timer);
      timer = setTimeout(() => this.#filter().catch(ignoreRefusal), TYPING_MS);
    };
    this.#all.onchange = () => this.#tick([...this.#rows.values()], this.#all.checked);
  }

  async #filter() {
    this.filters = withoutEmpty({ ...this.filters, ...Object.fromEntries(new FormData(this.#form)), offset: 0 });
    await this.refresh();
    await this.lookElsewhere();
  }

  #tick(rows, isTicked) {
    const writes = rows.map((row) => row.write);
    this.#selection.set(writes, isTicked);
    this.#showTicks();
  }

  #showTicks() {
    const rows = [...this.#rows.values()];
    for (const row of rows) row.box.checked = this.#selection.has(row.write.id);
    const ticked = rows.filter((row) => row.box.checked).length;
    Object.assign(this.#all, { checked: ticked === rows.length, indeterminate: ticked > 0 && ticked < rows.length });
  }

  async #afterDeciding(done) {
    await this.refresh().catch(ignoreRefusal);
    if (done === 0) return;
    this.view
      .fill({ saved: `Your decision on ${counted(done, "write")} is saved.` })
      .slot("saved")
      .focus();
  }

  async refresh(framed) {
    const turn = ++this.#turn;
    const [found] = await Promise.all([get("writes", { ...this.filters, limit: PAGE }), framed]);
    if (turn !== this.#turn) return;
    if (found.writes.length === 0 && this.filters.offset) {
      this.filters = withoutEmpty({ ...this.filters, offset: Math.max(0, Math.ceil(found.total / PAGE) - 1) * PAGE });
      return this.refresh();
    }
    const address = new URL(`?${new URLSearchParams(this.filters)}`, location.href);
    if (address.search !== location.search) history.replaceState(null, "", address.href.replace(/\?$/, ""));
    sessionStorage.setItem(LAST_FILTERS, JSON.stringify(this.filters));
    this.#showChoices(found);
    this.#showRows(found);
  }

  #showChoices({ counts, servers, tools }) {
    const { concern: current, offset: _, ...others } = this.filters;
    const concerns = [...new Set([...CONCERN_ORDER, ...Object.keys(counts)])];
    const tabs = concerns
      .filter((concern) => counts[concern] > 0 || concern === current || ALWAYS_SHOWN.includes(concern))
      .map((it) => tab(ofConcern(it).label, { concern: it, ...others }, it === current, number(counts[it])));
    const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
    this.view.fill({ tabs: [tab("All", others, !current, number(total)), ...tabs], scope: this.filters.scope });
    this.#showOptions("server", "All servers", servers);
    this.#showOptions("tool", "All tools", tools);
  }

  #showOptions(name, all, known) {
    const select = this.#form.elements[name];
    // It may be open, or its choice may not have reached the filters yet.
    if (select.matches(":focus")) return;
    const chosen = select.length > 0 ? select.value : (this.filters[name] ?? "");
    const values = [...new Set([chosen, ...known.map((it) => it.name)])].filter(Boolean).sort();
    select.replaceChildren(...["", ...values].map((value) => element("option", value || all, { value })));
    select.value = chosen;
  }

  #showRows({ writes, total, loading }) {
    const rowFor = (write) => this.#rows.get(write.id) ?? new Row((row) => this.#tick([row], row.box.checked));
    this.#rows = new Map(writes.map((write) => [write.id, rowFor(write).show(write)]));
    this.#selection.keepOnly([...this.#rows.keys()]);
    this.#showTicks();
    const offset = Number(this.filters.offset ?? 0);
    const turnTo = (label, to) =>
      Object.assign(link(label, withoutEmpty({ ...this.filters, offset: to })), { className: "button" });
    const waitForAgents = writes.length === total && writes.every((it) => ["owed", "partial"].includes(it.concern));
    const isFiltered = Object.keys(this.filters).length > 0;
    const range = `${number(offset + 1)}–${number(offset + writes.length)} of ${number(total)}`;
    this.view.fill({
      loading:
        loading && "The console has just started and is still reading the ledger, so this list is not whole yet.",
      waitForAgents: total > 0 && waitForAgents,
      rows: [...this.#rows.values()].map((row) => row.root),
      range: total > writes.length ? range : counted(total, "write"),
      emptyTitle: total === 0 && !loading && (isFiltered ? "Nothing in the inbox matches" : "Nothing needs you"),
      emptyText: isFiltered
        ? "A write that is settled is found only by its whole id, key or marker."
        : "When a write needs a look, it appears here by itself.",
      clear: isFiltered,
      pager: [
        offset > 0 && turnTo("← Older", Math.max(0, offset - PAGE)),
        offset + writes.length < total && turnTo("Newer →", offset + PAGE),
      ].filter(Boolean),
    });
  }

  /** An id, a key or a marker may name a write that is not in the inbox. */
  async lookElsewhere() {
    const text = this.filters.q?.trim() ?? "";
    const lookups = () => [get(`writes/${text}`), get("find", { key: text }), get("find", { marker: text })];
    const isWorthIt = this.#rows.size === 0 && /^\w[\w-]{7,}$/.test(text);
    const write = isWorthIt ? await Promise.any(lookups()).catch(() => null) : null;
    if (text !== (this.filters.q?.trim() ?? "")) return;
    this.view.fill({ elsewhere: write && [link(write.tool, { write: write.id }), `. ${write.headline}`] });
  }
}
