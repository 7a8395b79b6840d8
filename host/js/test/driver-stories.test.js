// Tells each driver story to the loop, as tests/contract/driver-stories/README.md says.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { CallError, NotSentError, OutcomeUnknownError } from "onceguard";
import { coreOf } from "../dist/guard/guard.js";
import { systemClock } from "../dist/node/clock.js";
import { SqliteLedger } from "../dist/node/sqlite/ledger.js";
import { openWithStory, REPOSITORY, until } from "./support/world.js";

const FOLDER = join(REPOSITORY, "tests/contract/driver-stories");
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

async function tell(t, story) {
  const [hooks, expectedHooks, started, running] = [[], [], [], new Map()];
  const caller = new AbortController();
  const { end: endTransaction } = SqliteLedger.prototype;
  let logged = [];
  t.mock.method(SqliteLedger.prototype, "log", (event) => logged.push(JSON.parse(event).hook));
  t.mock.method(SqliteLedger.prototype, "end", function (how) {
    endTransaction.call(this, how);
    if (how === "COMMIT") hooks.push(...logged);
    logged = [];
    if (story.includes("\ncancel-in-first-hook\n")) caller.abort();
  });
  const guard = await openWithStory(t, story, { clock: systemClock });
  t.after(() => caller.abort());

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
  // With the ledger in memory, whatever the last line set off needs only promises to settle.
  await new Promise(setImmediate);
  assert.deepEqual([hooks, started.length], [expectedHooks, running.size]);
}

for (const file of readdirSync(FOLDER).filter((name) => name.endsWith(".txt"))) {
  const [head, ...stories] = readFileSync(join(FOLDER, file), "utf8").split("\nstory ");
  assert.equal(head.split("\n")[0], "driver-stories 1");
  for (const story of stories) test(story.split("\n")[0], (t) => tell(t, story));
}
