// A write's attempts and the guard's own account of it, in the order of time.

import { View } from "./dom.js";
import { moment, sentence } from "./words.js";

const ENDINGS = {
  applied: "The tool answered that it succeeded.",
  unknown: "It ended, and did not show whether the work was done.",
  pending: "The tool accepted it, and is still working.",
  suspended: "The tool stopped to ask for input.",
  "not-sent": "It never left.",
  "not-applied": "It was turned away before any work was done.",
  failed: "The tool answered with an error.",
};

const SOURCES = {
  answer: "The tool's own answer",
  "never-sent": "The guard's record that it never left",
  "read-back": "A read of the service",
  service: "The service's own word",
  person: "A person's word",
  agent: "The agent's word",
};

const by = (name) => (name ? ` (${name})` : "");

export const evidenceOf = (evidence) => `${SOURCES[evidence.kind] ?? evidence.kind}${by(evidence.by)}`;

function eventsOf(attempt, isOnlyOne) {
  const name = isOnlyOne ? "The request" : `Attempt ${attempt.number}`;
  const ending = ENDINGS[attempt.verdict]?.replace(/^It /, `${name} `) ?? `${name} ended as ${attempt.verdict}.`;
  return [
    { at: attempt.sent_at, what: `${name} was sent.` },
    { at: attempt.ended_at, what: ending, quote: attempt.answer },
  ];
}

export function timelineOf(write) {
  const { evidence, history, story } = write;
  const isFound = evidence?.kind === "read-back" && write.state === "applied";
  return [
    { at: write.created_at, what: "The agent asked for it." },
    ...history.flatMap((attempt) => eventsOf(attempt, history.length === 1)),
    { at: isFound && evidence.at, what: "The guard found it at the service." },
    ...story.map((event) => ({ at: event.at, what: sentence(event.what + by(event.by)) })),
  ]
    .filter((event) => event.at)
    .sort((a, b) => a.at - b.at)
    .map(({ at, what, quote }) => new View("event", { time: moment(at), what, quote }).root);
}
