// What every host must pass, by name.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

function textsIn(name, options) {
  const folder = join(import.meta.dirname, "../../../../tests/contract", name);
  const files = readdirSync(folder, options).filter((file) => file.endsWith(".txt"));
  assert.ok(files.length > 0);
  return files.map((file) => [file, readFileSync(join(folder, file), "utf8")]);
}

export const transcripts = new Map(textsIn("transcripts", { recursive: true }));

export const driverStories = textsIn("driver-stories").flatMap(([, text]) => {
  const [head, ...stories] = text.split("\nstory ");
  assert.equal(head.split("\n")[0], "driver-stories 1");
  return stories.map((story) => [story.split("\n")[0], story]);
});
