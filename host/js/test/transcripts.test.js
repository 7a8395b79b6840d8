import assert from "node:assert/strict";
import { test } from "node:test";
import { SqliteLedger } from "../dist/node/sqlite/ledger.js";
import { builtInComponent } from "../dist/node/wasm/component.js";
import { transcripts } from "./support/contract.js";
import { tell } from "./support/transcript.js";

const tellInMemory = async (text) => tell(text, await builtInComponent(), await SqliteLedger.open(":memory:"));

for (const [name, text] of transcripts) test(name, () => tellInMemory(text));

test("another key, notice, step or count of effects fails a transcript", async () => {
  const story = transcripts.get("cases/late-landing.txt");
  for (const [right, wrong] of [
    [/"key":"\w/, '"key":"x'],
    ["notice onceguard:", "notice guard:"],
    ["=> reply joined", "=> send"],
    ["effects send_message 1", "effects send_message 2"],
  ]) {
    await assert.rejects(tellInMemory(story.replace(right, wrong)), assert.AssertionError);
  }
});
