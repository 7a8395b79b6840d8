// The halt switch, and the banners that say where it is set. A scope of null stands for all of them.

import { get, ignoreRefusal, post } from "./api.js";
import { confirmAndRun } from "./decide.js";
import { View } from "./dom.js";
import { counted, moment } from "./words.js";

const MOST_BANNERS = 3;

const placeOf = (scope) => (scope === null ? "every scope" : `the scope ${scope}`);

async function flip(route, scopes, contents) {
  const job = (scope) => ({ subject: () => `In ${placeOf(scope)}`, run: () => post(route, { scope }) });
  await confirmAndRun({ ...contents, jobs: scopes.map(job) });
  await showHalts().catch(ignoreRefusal);
}

export const halt = (scopes) =>
  flip("halt", scopes, {
    title: "Halt writes?",
    effects: [
      "No agent can send a write there until somebody lifts the halt. Agents can still read, and you can still decide.",
      "A request that has already left is not called back.",
    ],
    confirm: "Halt writes",
  });

export const lift = (scopes) =>
  flip("lift", scopes, {
    title: "Lift the halt?",
    effects: ["Agents can send writes there again. A write that was stopped is sent only if its agent asks again."],
    confirm: "Lift the halt",
  });

function banner(title, text, scopes) {
  const view = new View("banner", { title, text, action: scopes.length > 1 ? "Lift these halts" : "Lift the halt" });
  view.slot("action").onclick = () => lift(scopes);
  return view.root;
}

let shown = "";

export async function showHalts() {
  const { halts } = await get("halts");
  if (shown === JSON.stringify(halts)) return;
  shown = JSON.stringify(halts);
  const inOrder = halts.toSorted((a, b) => (b.scope === null) - (a.scope === null) || a.at - b.at);
  const banners = inOrder
    .slice(0, MOST_BANNERS)
    .map(({ scope, by, at }) => banner(`Writes are halted in ${placeOf(scope)}.`, `By ${by}, ${moment(at)}.`, [scope]));
  const rest = inOrder.slice(MOST_BANNERS).map((it) => it.scope);
  if (rest.length > 0) banners.push(banner(`They are halted in ${counted(rest.length, "more scope")}.`, "", rest));
  document.getElementById("halts").replaceChildren(...banners);
  document.getElementById("halt-all").hidden = halts.some((it) => it.scope === null);
}
