// The recipe of docs/guides/service-events.md, run against a mock of Stripe. Charges are counted at the mock.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { CommandError, LedgerError, OutcomeUnknownError } from "onceguard";
import Stripe from "stripe";
import { clockAhead, failure, folder, open, REPOSITORY, states, whileDown } from "./support/world.js";

const [, RECIPE] = readFileSync(join(REPOSITORY, "docs/guides/service-events.md"), "utf8").match(/```js\n(.*?)```/s);
const recipe = new Function("guard", "client", "SECRET", `${RECIPE}; return { stripeCharge, receive };`);
const SECRET = "whsec_made_up";
const PAID = { id: "pi_1", status: "succeeded" };

function event(key, { type = "payment_intent.succeeded", id = "pi_1", secret = SECRET, age = 0 } = {}) {
  const [request, data] = [{ id: "req_1", idempotency_key: key }, { object: { id, status: "succeeded" } }];
  const payload = JSON.stringify({ id: "evt_1", object: "event", type, request, data });
  const timestamp = Math.floor(Date.now() / 1000) - age;
  return [payload, Stripe.webhooks.generateTestHeaderString({ payload, secret, timestamp })];
}

/** The mock takes each payment and then fails, and like Stripe gives that failure again for the same key. */
async function openShop(t) {
  const shop = { charges: [], ledger: join(folder(t), "ledger.db") };
  const mock = createServer(async ({ headers: { "idempotency-key": key } }, response) => {
    if (!shop.charges.includes(key)) {
      shop.charges.push(key);
      await shop.beforeAnswer?.(key);
    }
    response.writeHead(500).end(JSON.stringify({ error: { type: "api_error", message: "An unknown error occurred" } }));
  });
  await once(mock.listen(0, "127.0.0.1"), "listening");
  t.after(() => mock.close().closeAllConnections());
  const place = { host: "127.0.0.1", port: mock.address().port, protocol: "http" };
  const client = new Stripe("sk_test_made_up", { ...place, telemetry: false, maxNetworkRetries: 0 });
  const guarded = () => open(t, 'version = 1\nuse = ["stripe"]', { ledger: shop.ledger, clock: clockAhead(0) });
  shop.guard = await guarded();
  const { stripeCharge } = recipe(shop.guard, client, SECRET);
  // The receiver has a guard of its own, as it would in another process.
  const { receive } = recipe(await guarded(), client, SECRET);
  shop.charge = () => stripeCharge({ customer: "c1", amount: 500 });
  shop.receive = (...events) => Promise.all(events.map((each) => receive(...each)));
  shop.loseAnswer = async () => (await failure(shop.charge(), OutcomeUnknownError)).details;
  return shop;
}

test("an event settles the write, and the retry gets its result", async (t) => {
  const shop = await openShop(t);
  const { write } = await shop.loseAnswer();
  const [settled, [key]] = [shop.guard.settlement(write), shop.charges];
  const events = [event(key), event(key, { type: "charge.succeeded", id: "ch_1" }), event(key)];
  assert.deepEqual(await shop.receive(...events), [200, 200, 200]);
  assert.equal((await settled).evidence.kind, "service");
  assert.equal((await shop.guard.hear({ key, record: "pi_1" })).changed, false);
  assert.deepEqual(await shop.charge(), PAID);
  assert.deepEqual([shop.charges.length, (await shop.guard.show(write)).duplicates], [1, 0]);
});

test("a bad signature or somebody else's event changes nothing", async (t) => {
  const shop = await openShop(t);
  const { key } = await shop.loseAnswer();
  const [body, signature] = event(key);
  const bad = [event(key, { secret: "whsec_other" }), event(key, { age: 3600 }), [`${body} `, signature], [body]];
  assert.deepEqual(await shop.receive(...bad), [400, 400, 400, 400]);
  assert.deepEqual(await shop.receive(event("somebody-else's"), event(null)), [200, 200]);
  await failure(shop.guard.hear({}), CommandError);
  await shop.loseAnswer();
  assert.deepEqual([await states(shop.guard), shop.charges.length], [["unknown"], 1]);
});

test("an event may come before the tool's answer", async (t) => {
  const shop = await openShop(t);
  shop.beforeAnswer = (key) => shop.receive(event(key));
  assert.deepEqual([await shop.charge(), shop.charges.length], [PAID, 1]);
});

test("an event is not acknowledged while the ledger is down", async (t) => {
  const shop = await openShop(t);
  const { key } = await shop.loseAnswer();
  await whileDown(shop.ledger, () => failure(shop.receive(event(key)), LedgerError));
  assert.deepEqual([await shop.receive(event(key)), await shop.charge(), shop.charges.length], [[200], PAID, 1]);
});
