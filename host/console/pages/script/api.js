// Talks to the console. The token is kept in this origin's storage and not in a cookie, which a browser would also send
// to every other port of the machine.

import { setClock } from "./words.js";

const TOKEN = "onceguard-token";
const POLL_MS = 2000;

export class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** Who is signed in, as `status` last said. */
export const session = { user: "", mayDecide: false };

export const hasToken = () => localStorage.getItem(TOKEN) !== null;
export const forgetToken = () => localStorage.removeItem(TOKEN);

/** A header can hold only visible ASCII, and no token holds anything else. */
export const keepToken = (token) => localStorage.setItem(TOKEN, token.trim().replace(/[^!-~]/g, "?"));

/** An amount or an id of twenty digits must be shown as it was sent. */
export function parseJson(text) {
  const isChanged = (value, context) => typeof value === "number" && context && String(value) !== context.source;
  return JSON.parse(text, (_, value, context) => (isChanged(value, context) ? JSON.rawJSON(context.source) : value));
}

async function request(path, { headers, ...options } = {}) {
  const authorization = hasToken() ? { authorization: `Bearer ${localStorage.getItem(TOKEN)}` } : {};
  let response;
  let answer;
  try {
    response = await fetch(`api/${path}`, { ...options, headers: { ...headers, ...authorization } });
    answer = parseJson(await response.text());
  } catch {
    const message = options.body ? "No answer came, so look whether this was saved." : "The console does not answer.";
    throw new Refusal({ code: "unreachable", message });
  }
  if (!response.ok) throw new Refusal(answer.error);
  return answer;
}

export const get = (path, query = {}) => request(`${path}?${new URLSearchParams(query)}`);

export const post = (path, body = {}) =>
  request(path, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

export const writePath = (id) => `writes/${encodeURIComponent(id)}`;

export async function getStatus() {
  const status = await get("status");
  Object.assign(session, { user: status.user, mayDecide: status.role === "decide" });
  setClock(status.now);
  return status;
}

/** The frame shows when the console is out of reach, so a part of a page may let a refusal pass. */
export function ignoreRefusal(error) {
  if (!(error instanceof Refusal)) throw error;
}

/** Runs `refresh` every few seconds while the page can be seen, and at once when it comes back into sight. */
export function keepFresh(refresh) {
  const run = () => (document.hidden ? null : refresh().catch(ignoreRefusal));
  const repeat = () => setTimeout(() => Promise.resolve(run()).finally(repeat), POLL_MS);
  document.addEventListener("visibilitychange", run);
  repeat();
}
