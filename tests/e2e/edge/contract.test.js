// What every host must pass, on workerd with no `nodejs_compat` and a Durable Object as the ledger.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, describe, test } from "node:test";
import { driverStories, transcripts } from "../../../host/js/test/support/contract.js";
import { storyGuard } from "../../../host/js/test/support/world.js";
import { HERE, PROJECT, serveBank, transpile } from "./support/project.js";
import { bundle, serve } from "./support/workerd.js";

await transpile(storyGuard(), "--out", join(PROJECT, "story-guard"));
const folder = await bundle(join(HERE, "worker/contract.js"), {
  "story-guard": join(PROJECT, "story-guard/workerd.js"),
  "node:assert/strict": join(HERE, "worker/assert.js"),
});
const worker = await serve(folder, "Teller", (await serveBank({})).address);
after(() => worker.kill());

const tell = (method, text) => worker.ask(crypto.randomUUID(), method, text);

test("the Worker has nothing of Node", async () => assert.equal(await tell("hasNode"), false));

describe("the transcripts", () => {
  for (const [name, text] of transcripts) test(name, () => tell("transcript", text));
});

describe("the driver stories", () => {
  for (const [name, text] of driverStories) test(name, () => tell("driverStory", text));
});

test("a wrong line fails there too", async () => {
  const transcript = transcripts.get("cases/late-landing.txt").replace("notice onceguard:", "notice guard:");
  await assert.rejects(tell("transcript", transcript), /assertion failed/);
  const [, story] = driverStories.find(([, text]) => text.includes("function=returns"));
  await assert.rejects(tell("driverStory", story.replace("function=returns", "cancelled")), /assertion failed/);
});
