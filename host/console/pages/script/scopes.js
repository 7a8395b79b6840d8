// The list of scopes, and one scope's certificate.

import { get, session } from "./api.js";
import { button, facts, link, paragraphs, showPage, tableRow, View } from "./dom.js";
import { halt } from "./halts.js";
import { Row } from "./rows.js";
import { capital, counted, moment, number } from "./words.js";

const VERDICTS = {
  complete: { label: "Complete", tone: "good", meaning: "All of its work is accounted for, and nothing is in doubt." },
  "stopped-safely": {
    label: "Stopped safely",
    tone: "info",
    meaning: "Nothing is in doubt, but some work is not done.",
  },
  unresolved: { label: "Unresolved", tone: "warn", meaning: "Some of its work is in doubt, or went wrong." },
};

const STATE_NAMES = { applied: "Happened", "not-applied": "Did not happen" };

/** The lists of a certificate, with the concern that each stands for. */
const LISTS = {
  unknown: null,
  duplicates: "duplicated",
  contradicted: "contradicted",
  unverified: "unverified",
  presumed: "presumed",
  owed_writes: "owed",
  unfinished: null,
  agent_releases: null,
};
const CONCERN_OF_STATE = { unknown: "unknown", partial: "partial" };
const MOST_ROWS = 100;

export async function showScopes() {
  const { scopes } = await get("writes", { limit: 0 });
  const row = ({ name: scope, count }) =>
    tableRow([link(scope, { page: "scopes", scope }), link(counted(count, "write"), { scope })]);
  const view = new View("scopes", { scopes: scopes.map(row), none: scopes.length === 0 && "There are none." });
  const form = view.root.querySelector("form");
  form.onsubmit = (event) => {
    event.preventDefault();
    location.search = new URLSearchParams({ page: "scopes", scope: form.elements.scope.value.trim() });
  };
  showPage(view, "Scopes");
}

function writesOf(certificate) {
  const ofState = (write) => (write.approval?.approved === null ? "approval" : CONCERN_OF_STATE[write.state]);
  const writes = Object.entries(LISTS).flatMap(([list, concern]) =>
    certificate[list].map((write) => ({ ...write, concern: concern ?? ofState(write) })),
  );
  return [...Map.groupBy(writes, (write) => write.id).values()].map(([first]) => first);
}

function download(certificate) {
  const file = new Blob([JSON.stringify(certificate, null, 2)], { type: "application/json" });
  const properties = { href: URL.createObjectURL(file), download: "certificate.json", className: "button" };
  return Object.assign(link("Save as JSON", {}), properties);
}

/** It is not kept fresh, since it reads all of the scope's open writes in one transaction. */
export async function showCertificate(scope) {
  const certificate = await get("certificate", { scope });
  const verdict = VERDICTS[certificate.verdict] ?? { label: certificate.verdict, tone: "plain" };
  const counts = Object.entries(certificate.counts).filter(([, count]) => count > 0);
  const writes = writesOf(certificate);
  const view = new View("certificate", {
    scope,
    meaning: verdict.meaning,
    reasons: paragraphs(certificate.reasons),
    facts: facts([
      ...counts.map(([state, count]) => [STATE_NAMES[state] ?? capital(state), counted(count, "write")]),
      ["As of", moment(certificate.at)],
    ]),
    actions: [
      download(certificate),
      session.mayDecide && button("Halt this scope", () => halt([scope]), "danger"),
    ].filter(Boolean),
    obligations: certificate.obligations.map(({ name, met, count }) => tableRow([name, number(met), number(count)])),
    rowsTitle:
      writes.length > MOST_ROWS
        ? `${MOST_ROWS} of the ${number(writes.length)} writes behind this`
        : "The writes behind this",
    rows: writes.slice(0, MOST_ROWS).map((write) => new Row().show(write).root),
  });
  showPage(view.badge("verdict", verdict), `Certificate of ${scope}`);
}
