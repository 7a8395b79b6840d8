// One write's page.

import { get, ignoreRefusal, keepFresh, post, session, writePath } from "./api.js";
import { decideOne } from "./decide.js";
import { element, facts, link, paragraphs, showPage, View } from "./dom.js";
import { lastFilters } from "./inbox.js";
import { evidenceOf, timelineOf } from "./timeline.js";
import { inFull, inOneLine, REDACTED } from "./values.js";
import { ago, moment, now, standing } from "./words.js";

export async function showWrite(id) {
  const page = new WritePage(await get(writePath(id)));
  showPage(page.view, page.seen.tool);
  keepFresh(() => page.refresh());
}

const NEXT_STEPS = {
  duplicated: "Remove the extra copy, and say so",
  owed: "Its agent makes it when the job runs again. If that is not right:",
  partial: "Its agent sends the rest when the job runs again. If that is not right:",
};

const code = (text) => text && element("code", text);
const writeLink = (id) => id && link(code(id), { write: id });

class WritePage {
  view = new View("write");
  /** The write with its secrets, once they have been asked for. */
  #revealed = null;
  #isDeciding = false;
  #shownChoices = "";

  constructor(write) {
    this.view.root.querySelector(".back").href = `?${new URLSearchParams(lastFilters())}`;
    this.view.slot("reveal").onclick = () => this.#reveal().catch((error) => this.#tell("bad", error.message));
    this.#show(write);
  }

  /**
   * A newer attempt is not shown until the person asks for it. They may be back from looking for the earlier one, and
   * would press the same button.
   */
  async refresh() {
    const write = await get(writePath(this.seen.id));
    if (this.#isDeciding || write.updated_at < this.seen.updated_at) return;
    if (write.attempts !== this.seen.attempts && write.guide.decisions.length > 0) {
      const text = "What you found at the service may be out of date.";
      this.#tell("warn", "The agent has sent it since you opened this page.", text, [
        "Look again",
        { write: write.id },
      ]);
      this.#showChoices("Look again before you decide.");
      return;
    }
    if (write.state !== this.seen.state) this.#tell("info", "This write has just changed.", write.headline);
    this.#show(write);
  }

  #tell(tone, title, text, [action, query] = []) {
    const news = new View("news", { title, text, action });
    news.root.dataset.tone = tone;
    news.slot("action").href = `?${new URLSearchParams(query)}`;
    this.view.fill({ news: news.root });
    return news.root;
  }

  async #reveal() {
    this.#revealed = await post(`${writePath(this.seen.id)}/reveal`);
    this.#show(this.seen);
  }

  async #decide(decision) {
    this.#isDeciding = true;
    try {
      if (await decideOne(this.seen, decision)) await this.#goOn();
    } finally {
      this.#isDeciding = false;
    }
  }

  async #goOn() {
    const { offset: _, ...filters } = lastFilters();
    const [write, { writes }] = await Promise.all([get(writePath(this.seen.id)), get("writes", filters)]);
    this.#show(write);
    // A write that has been found missing stays in the inbox for its agent, so it must not come up next.
    const others = writes.filter((other) => other.id !== write.id && other.needs_person_since !== null);
    const next = others.find((other) => other.created_at >= write.created_at) ?? others[0];
    const action = next ? ["Next write", { write: next.id }] : ["Back to the inbox", filters];
    this.#tell("good", "Your decision is saved.", null, action).focus();
  }

  #show(write) {
    this.seen = write;
    const { guide, evidence } = write;
    const { args, result = null } = (!write.erased && this.#revealed) || write;
    const mayHide = JSON.stringify([args, result]).includes(REDACTED) || (write.result_origin && result === null);
    const mustLook = guide.decisions.some((decision) => decision.command === "resolve") && write.concern !== "owed";
    this.view.badge("standing", standing(write)).fill({
      tool: write.tool,
      server: write.server && `on ${write.server}`,
      headline: write.headline,
      args: write.erased ? "This was erased." : inFull(args),
      reveal: session.mayDecide && !this.#revealed && !write.erased && Boolean(mayHide),
      whyTitle: write.concern === "unknown" ? "Why the guard cannot tell" : "Why it is here",
      why: paragraphs(guide.why),
      read: paragraphs(guide.read),
      look: mustLook && paragraphs(guide.look.text),
      clues: clues(guide.look),
      choicesTitle: NEXT_STEPS[write.concern] ?? (mustLook ? "Say what you found" : "Decide"),
      evidence: evidence && `${evidenceOf(evidence)}, ${moment(evidence.at)}.`,
      note: evidence?.note,
      result: result !== null && inFull(result),
      timeline: timelineOf(write),
      details: facts([
        ["Asked", `${ago(write.created_at)}, ${moment(write.created_at)}`],
        ["Scope", link(write.scope, { page: "scopes", scope: write.scope })],
        ["Tenant", write.tenant],
        ["Id", code(write.id)],
        ["Key", code(write.key)],
        ["Items", write.items && madeOf(write.items)],
        ["Extra copies", write.duplicates || null],
        ["Undoes", writeLink(write.undoes)],
        ["Undone by", writeLink(write.undone_by)],
      ]),
    });
    this.view.root.classList.toggle("has-steps", mustLook);
    this.#showChoices(!session.mayDecide && "You are signed in to look only. Ask somebody who may decide.");
  }

  #showChoices(cannotDecide) {
    const { decisions } = this.seen.guide;
    // New buttons would lose the focus.
    if (this.#shownChoices === JSON.stringify([decisions, cannotDecide])) return;
    this.#shownChoices = JSON.stringify([decisions, cannotDecide]);
    const choice = (decision) => {
      const wait = decision.not_before ? ` It may still arrive until ${moment(decision.not_before)}.` : "";
      const view = new View("choice", { label: decision.label, effect: decision.effect + wait });
      const onclick = () => this.#decide(decision).catch(ignoreRefusal);
      Object.assign(view.slot("label"), { onclick, disabled: Boolean(cannotDecide) });
      return view.root;
    };
    this.view.fill({ cannotDecide, choices: decisions.map(choice) });
  }
}

/** An item that is not known to be made may well be at the service. */
function madeOf({ count, applied }) {
  if (applied.length === 0) return `${count}, of which none is confirmed`;
  if (applied.length === count) return `${count}, all made`;
  return `${count}, of which these are confirmed: ${applied.map((position) => `no. ${position + 1}`).join(", ")}`;
}

function clues({ marker, key, args, from, until }) {
  return facts([
    ["Search for", code(marker)],
    ["Key", code(key)],
    ["Look under", args && Object.keys(args).length > 0 && inOneLine(args)],
    ["Made at or after", from && moment(from)],
    [until > now() ? "May come until" : "Likely before", until && moment(until)],
  ]);
}
