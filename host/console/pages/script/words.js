// How states, counts and times are put to people.

const CONCERNS = {
  unknown: { label: "Unknown", tone: "warn" },
  approval: { label: "Waiting for approval", tone: "info" },
  owed: { label: "Still to be made", tone: "plain" },
  duplicated: { label: "Duplicated", tone: "bad" },
  partial: { label: "Partly made", tone: "warn" },
  contradicted: { label: "Missing at the service", tone: "bad" },
  presumed: { label: "Maybe sent twice", tone: "warn" },
  unverified: { label: "Not checked", tone: "plain" },
};

const STATES = {
  waiting: { label: "Approved", tone: "info" },
  "in-flight": { label: "On its way", tone: "info" },
  suspended: { label: "Stopped for input", tone: "info" },
  applied: { label: "Happened", tone: "good" },
  "not-applied": { label: "Did not happen", tone: "plain" },
};

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = (text) => capital(text).replace(/(?<![.?!])$/, ".");

const plain = (word) => ({ label: capital(word), tone: "plain" });

export const CONCERN_ORDER = Object.keys(CONCERNS);
export const ofConcern = (concern) => (Object.hasOwn(CONCERNS, concern) ? CONCERNS[concern] : plain(concern));
export const standing = ({ concern, state }) => (concern ? ofConcern(concern) : (STATES[state] ?? plain(state)));

/** Not by `Intl`, whose first use would add a tenth to the time that the inbox takes to open. */
export const number = (count) => String(count).replace(/\B(?=(\d{3})+$)/g, ",");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

let clockOffset = 0;

/** Ages go by the ledger's clock, since this device's may be wrong. */
export function setClock(now) {
  clockOffset = now - Date.now();
}

export const now = () => Date.now() + clockOffset;

export function ago(instant) {
  const minutes = Math.floor((now() - instant) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${counted(minutes, "minute")} ago`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} hours ago` : `${Math.floor(minutes / 1440)} days ago`;
}

const MOMENT = {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
  second: "2-digit",
  timeZoneName: "short",
};

/** In the reader's own time zone, which it names, since the service's records may be in another. */
export const moment = (instant) =>
  Number.isSafeInteger(instant) && instant < 8e15 ? new Date(instant).toLocaleString(undefined, MOMENT) : "never";
