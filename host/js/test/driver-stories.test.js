import { test } from "node:test";
import { systemClock } from "../dist/node/clock.js";
import { SqliteLedger } from "../dist/node/sqlite/ledger.js";
import { driverStories } from "./support/contract.js";
import { tell } from "./support/driver-story.js";
import { openWithStory } from "./support/world.js";

for (const [name, story] of driverStories) {
  test(name, async (t) => tell(story, await openWithStory(t, story, { clock: systemClock }), SqliteLedger));
}
