// Asks before a decision, carries it out for each of its subjects, and reports on each if any failed.

import { get, post, Refusal, session, writePath } from "./api.js";
import { element, link, paragraphs, prose, View } from "./dom.js";
import { inOneLine, targetOf } from "./values.js";
import { counted, moment, number, sentence } from "./words.js";

/**
 * Each of the `jobs` is `{subject, run}`, where `subject` makes its description and `run` takes the form's answers.
 * Once the dialog has closed, gives the number that were done, or null if none was tried.
 */
export function confirmAndRun({ jobs, effects, ...contents }) {
  const view = new View("decide", {
    ...contents,
    subjects: jobs.map((job) => element("li", job.subject())),
    effects: paragraphs(effects),
    signature: `The log will show this under the name “${session.user}”.`,
  });
  const dialog = view.root;
  const form = dialog.querySelector("form");
  const results = [];
  let running = Promise.resolve();
  form.elements.force.required = Boolean(contents.tooEarly);
  form.elements.cancel.onclick = () => dialog.close();
  form.onsubmit = (event) => {
    event.preventDefault();
    view.slot("confirm").disabled = true;
    running = runEach(new FormData(form));
  };

  async function runEach(answers) {
    for (const job of jobs) {
      // Cancelling a long run leaves the rest undone.
      if (!dialog.open) return;
      view.fill({ confirm: jobs.length > 1 ? `Saving ${results.length + 1} of ${jobs.length}…` : "Saving…" });
      results.push({ job, failure: await failureOf(job.run(answers)) });
    }
    if (results.some((result) => result.failure)) report(dialog, results);
    else dialog.close();
  }

  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = async () => {
      dialog.remove();
      await running;
      resolve(results.length > 0 ? results.filter((result) => !result.failure).length : null);
    };
  });
}

async function failureOf(attempt) {
  try {
    await attempt;
    return null;
  } catch (error) {
    if (error instanceof Refusal) return error;
    throw error;
  }
}

function report(dialog, results) {
  const failed = results.filter((result) => result.failure);
  const done = results.filter((result) => !result.failure);
  const line = ({ job, failure }) => {
    const reason = failure && prose(sentence(failure.message));
    const verdict = failure ? { label: "Failed", tone: "bad" } : { label: "Saved", tone: "good" };
    return new View("decide-result", { subject: job.subject(), reason }).badge("verdict", verdict).root;
  };
  const title =
    results.length === 1 ? "That did not work" : `${number(done.length)} saved, ${number(failed.length)} failed`;
  const view = new View("decide-report", { title, results: [...failed, ...done].map(line) });
  view.root.querySelector("button").onclick = () => dialog.close();
  dialog.replaceChildren(view.root);
  view.slot("title").focus();
}

/** `write` is as the person saw it, so the guard refuses the decision if there has been an attempt or a decision since. */
function jobFor(write, decision) {
  const run = (answers) =>
    post(`${writePath(write.id)}/${decision.command}`, {
      attempt: write.attempts,
      state: write.state,
      outcome: decision.outcome ?? undefined,
      note: answers.get("note").trim() || undefined,
      force: answers.has("force") || undefined,
      items: decision.needs_items ? [...write.items.applied, ...answers.getAll("item").map(Number)] : undefined,
    }).catch((error) => explain(error, write, decision));
  return { subject: () => [link(write.tool, { write: write.id }), " ", element("span", targetOf(write))], run };
}

const tooEarly = ({ not_before }) =>
  not_before && `The request may still arrive until ${moment(not_before)}, so it is safer to wait.`;

/** The guard's own refusal of a decision that comes too early names a flag of the command. */
async function explain(error, write, { label }) {
  const shown = error.code === "refused" ? await get(writePath(write.id)) : null;
  const reason = tooEarly(shown?.guide.decisions.find((decision) => decision.label === label) ?? {});
  throw reason ? new Refusal({ code: error.code, message: `${reason} Open it if you are sure.` }) : error;
}

const NOTES = { resolve: "How do you know?", drop: "Why is it not needed?" };

function itemsOf(write) {
  const values = write.items.path?.split(".").reduce((value, name) => value?.[name], write.args);
  return Array.from({ length: write.items.count }, (_, position) => {
    const value = Array.isArray(values) ? values[position] : undefined;
    const { root } = new View("decide-item", { text: value === undefined ? `Item ${position + 1}` : inOneLine(value) });
    const isKnown = write.items.applied.includes(position);
    Object.assign(root.querySelector("input"), { value: position, checked: isKnown, disabled: isKnown });
    return root;
  });
}

export function decideOne(write, decision) {
  return confirmAndRun({
    title: `Confirm “${decision.label}”`,
    jobs: [jobFor(write, decision)],
    effects: [decision.effect],
    items: decision.needs_items && itemsOf(write),
    tooEarly: tooEarly(decision),
    note: NOTES[decision.command],
    confirm: decision.label,
  });
}

const LOOK_ALIKES =
  "A record that looks right may be from an earlier request. Each write's own page says what to search for, from when, and what items it had.";

/** Each of the `pairs` is a write and its decision, and all of those have one label. */
export function decideMany(pairs) {
  const [[first, { label, command, outcome }]] = pairs;
  const caution = first.concern === "unknown" && outcome === "applied" ? [LOOK_ALIKES] : [];
  return confirmAndRun({
    title: `Confirm “${label}” for ${counted(pairs.length, "write")}`,
    jobs: pairs.map(([write, decision]) => jobFor(write, decision)),
    effects: [...new Set(pairs.map(([, decision]) => decision.effect)), ...caution],
    note: NOTES[command],
    confirm: label,
  });
}
