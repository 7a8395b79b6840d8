// Usage: javascript.mjs GUARD.wasm KEY.pub AMOUNT...  Prints what the service charged, and the refusals.
import { Guard } from "../../../../host/js/dist/index.js";

const [component, trust, ...amounts] = process.argv.slice(2);
const guard = await Guard.open({ ledger: "javascript.db", guard: component, trust });
const charged = [];
const notices = [];
const charge = guard.tool("charge", async ({ amount }) => charged.push(amount));

await guard.scope("run", async () => {
  for (const amount of amounts) {
    await charge({ amount: Number(amount) }).catch((refusal) => notices.push(refusal.notice));
  }
});
await guard.close();
console.log(JSON.stringify({ charged, notices }));
