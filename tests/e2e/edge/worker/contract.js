// Tells transcripts and driver stories, each to a new Durable Object, with the runners that Node uses.

import { DurableObject } from "cloudflare:workers";
import storyGuard from "story-guard";
import { DurableLedger } from "../../../../host/js/dist/edge/ledger.js";
import { runtime } from "../../../../host/js/dist/edge/runtime.js";
import { Guard } from "../../../../host/js/dist/index.js";
import * as driverStory from "../../../../host/js/test/support/driver-story.js";
import * as transcript from "../../../../host/js/test/support/transcript.js";

export { default } from "./route.js";

export class Teller extends DurableObject {
  hasNode() {
    return "process" in globalThis || "Buffer" in globalThis;
  }

  async transcript(text) {
    await transcript.tell(text, await runtime.loadComponent({}), new DurableLedger(this.ctx.storage, false));
  }

  async driverStory(text) {
    const policy = { name: "story", text };
    const guard = await Guard.open({ guard: storyGuard, policy, ledger: this.ctx.storage, onWarning() {} });
    await driverStory.tell(text, guard, DurableLedger);
  }
}
