import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { tell } from "./support/transcript.js";
import { REPOSITORY } from "./support/world.js";

const FOLDER = join(REPOSITORY, "tests/contract/transcripts");
const read = (name) => readFileSync(join(FOLDER, name), "utf8");

for (const name of readdirSync(FOLDER, { recursive: true }).filter((name) => name.endsWith(".txt"))) {
  test(name, () => tell(read(name)));
}

test("another key, notice, step or count of effects fails a transcript", async () => {
  const story = read("cases/late-landing.txt");
  for (const [right, wrong] of [
    [/"key":"\w/, '"key":"x'],
    ["notice onceguard:", "notice guard:"],
    ["=> reply joined", "=> send"],
    ["effects send_message 1", "effects send_message 2"],
  ]) {
    await assert.rejects(tell(story.replace(right, wrong)), assert.AssertionError);
  }
});
