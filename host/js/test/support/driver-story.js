// Tells a driver story to the loop, as tests/contract/driver-stories/README.md says. It runs in a Worker too.

import assert from "node:assert/strict";
import { CallError, NotSentError, OutcomeUnknownError } from "onceguard";
import { coreOf } from "../../dist/guard/guard.js";
import { observeLog, until } from "./observe.js";

const SILENCE = new Error("silence");

function end(request, word) {
  const [kind, value] = word.split("=");
  if (kind === "returned") request.resolve(JSON.parse(value));
  else if (kind === "raised") request.reject(new Error(value));
  else request.reject(kind === "not-sent" ? new NotSentError("no connection") : SILENCE);
}

function wordsOfError(error) {
  if (error.name === "AbortError") return ["cancelled"];
  if (!(error instanceof CallError)) return [`raised=${error.message}`, "function=raises-own"];
  const { cause, message, notice } = error;
  const isRaised = cause === undefined ? message !== notice : cause.constructor === Error;
  return [
    cause?.constructor === Object && `returned=${JSON.stringify(cause)}`,
    isRaised && `raised=${message.split("\n")[0]}`,
    notice && `notice=${notice}`,
    `function=raises-${error instanceof OutcomeUnknownError ? "unknown" : "other"}`,
  ];
}

/** `guard` runs the story guard with this story as its policy, on an empty ledger of the class `Ledger`. */
export async function tell(story, guard, Ledger) {
  const [hooks, caller] = [[], new AbortController()];
  const stopObserving = observeLog(
    Ledger.prototype,
    (events) => hooks.push(...events.map((event) => JSON.parse(event).hook)),
    () => story.includes("\ncancel-in-first-hook\n") && caller.abort(),
  );
  try {
    await follow(story, guard, hooks, caller);
  } finally {
    caller.abort();
    stopObserving();
  }
}

async function follow(story, guard, hooks, caller) {
  const [expectedHooks, started, running] = [[], [], new Map()];
  // A function cannot be silent, as the MCP adapter's requests can.
  const core = coreOf(guard);
  const runFunction = core.runFunction.bind(core);
  core.runFunction = async (...args) => {
    const result = await runFunction(...args);
    return result.own.error === SILENCE ? { silence: "disconnected" } : result;
  };
  const [charge] = ["charge", "list_charges"].map((name) =>
    guard.tool(name, (args) => {
      started.push({ text: `${name} ${JSON.stringify(args)}`, ...Promise.withResolvers() });
      return started.at(-1).promise;
    }),
  );

  const notices = [];
  let answer;
  charge({ amount: 500 }, { signal: caller.signal, onNotice: (notice) => notices.push(`notice=${notice}`) })
    .then((value) => [value !== undefined && `returned=${JSON.stringify(value)}`, "function=returns"], wordsOfError)
    .then((words) => {
      answer = [...words, ...notices].filter(Boolean);
    });

  for (const line of story.split("\n").slice(1)) {
    const [verb, ...words] = line.split(" ");
    if (verb === "cancel") caller.abort();
    else if (verb === "end") end(running.get(words[0]), words[1]);
    else if (verb === "run") {
      await until(() => started.length > running.size);
      running.set(words[0], started[running.size]);
      assert.equal(running.get(words[0]).text, words.slice(1).join(" "));
    } else if (verb === "hook") {
      if (!/=> (trap|stray-pass)$/.test(line)) expectedHooks.push(words.join(" ").split(" => ")[0]);
      await until(() => hooks.length >= expectedHooks.length);
      assert.deepEqual(hooks.slice(0, expectedHooks.length), expectedHooks);
    } else if (verb === "answer") {
      await until(() => answer);
      assert.deepEqual(answer.sort(), words.filter((word) => word !== "error" && word !== "in-doubt").sort());
    } else assert.ok(["", "#", "needs", "cancel-in-first-hook"].includes(verb), `there is no such line: ${line}`);
  }
  // With a synchronous ledger, whatever the last line set off needs only promises to settle.
  await new Promise((resolve) => setTimeout(resolve));
  assert.deepEqual([hooks, started.length], [expectedHooks, running.size]);
}
