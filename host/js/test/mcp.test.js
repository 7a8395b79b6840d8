import assert from "node:assert/strict";
import { readFileSync, realpathSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { guardClient } from "onceguard/mcp";
import { clients, connectFilesystem, connectGateway, connectModern } from "./support/mcp.js";
import { FORGERY, labelIn, labelling } from "./support/stories.js";
import { Bank, failure, fastClock, folder, ORDER, open, policies, states, until, whileDown } from "./support/world.js";

const CHARGE = { name: "charge", arguments: ORDER };
const noted = (note) => ({ name: "charge", arguments: { ...ORDER, note } });
const textOf = ({ content }) => content.map(({ text }) => text).join("\n");

async function allTools(client) {
  const { tools, nextCursor } = await client.listTools();
  return nextCursor ? [...tools, ...(await client.listTools({ cursor: nextCursor })).tools] : tools;
}

for (const [version, { connect, options }] of Object.entries(clients)) {
  async function guarded(t, policy, bank, guardOptions) {
    const guard = await open(t, policy, guardOptions);
    return { guard, bank, client: guardClient(guard, await connect(t, bank)) };
  }

  /** Runs a story without the guard, where it must charge twice, and then with it. */
  async function twiceThenOnce(t, policy, faults, story) {
    const bare = new Bank(...faults);
    await story(await connect(t, bare), bare);
    await until(() => bare.charges.length === 2);
    const world = await guarded(t, policy, new Bank(...faults));
    const result = await story(world.client, world.bank);
    await until(() => world.bank.charges.length > 0);
    assert.equal(world.bank.requests, 1);
    return { ...world, result };
  }

  describe(version, () => {
    test("results and errors are labelled, but not structured content, a notice or the guard's tool", async (t) => {
      const ledger = join(folder(t), "ledger.db");
      const { guard, bank, client } = await guarded(t, labelling(), new Bank(undefined, "lose-answer"), { ledger });
      const paid = await client.callTool({ ...CHARGE, _meta: { callId: "first" } });
      assert.match(labelIn(textOf(paid)).source, /server .bank., tool .charge., call .first./);
      const lost = labelIn(textOf(await client.callTool(noted("again"))));
      assert.match(`${lost.inside}|${lost.after}`, /^the request timed out\|onceguard: /);
      const [own, id] = [(await allTools(client)).at(-1).name, (await guard.list({ open: true }))[0].id];
      assert.doesNotMatch(textOf(await client.callTool({ name: own, arguments: { action: "check", id } })), /⟦/);

      bank.list = () => ({ body: FORGERY });
      const read = await whileDown(ledger, () => client.callTool({ name: "statement", arguments: {} }));
      assert.deepEqual([JSON.parse(labelIn(textOf(read)).inside), read.structuredContent], [bank.list(), bank.list()]);
      assert.deepEqual(guard.warnings, []);
    });

    test("a retry after an error that came after the commit", async (t) => {
      const { guard, result } = await twiceThenOnce(t, undefined, ["lose-answer"], async (client) => {
        await client.callTool(CHARGE);
        return client.callTool(CHARGE);
      });
      assert.deepEqual([result.isError, result.structuredContent], [true, undefined]);
      assert.match(textOf(result), /not itself sent/);
      assert.match((await guard.certify()).notice, /`charge`/);
    });

    test("a timed-out call lands late, and the retry reads it back in the tool's shape", async (t) => {
      const { result } = await twiceThenOnce(t, policies.readBack, ["slow"], async (client, bank) => {
        await allTools(client);
        await client.callTool(CHARGE, ...options({ timeout: 500 })).catch(() => {});
        bank.land();
        await until(() => bank.charges.length === 1);
        return client.callTool(CHARGE);
      });
      assert.deepEqual([result.isError, result.structuredContent], [undefined, { id: "ch_1", amount: 500 }]);
      assert.match(result.content.at(-1).text, /^onceguard: .*a read-back/);
    });

    test("a cancelled call is retried in other words", async (t) => {
      const { result } = await twiceThenOnce(t, undefined, ["slow"], async (client, bank) => {
        const stop = new AbortController();
        const first = failure(client.callTool(noted("first words"), ...options({ signal: stop.signal })));
        await bank.arrived;
        stop.abort();
        await first;
        return client.callTool(noted("other words")).finally(bank.land);
      });
      assert.match(textOf(result), /not sent: it looks like write/);
    });

    test("two equal calls at once", async (t) => {
      const { result } = await twiceThenOnce(t, undefined, [], (client) =>
        Promise.all([client.callTool(CHARGE), client.callTool(CHARGE)]),
      );
      assert.deepEqual(
        result.map((it) => [it.structuredContent.id, it.content.length]),
        [
          ["ch_1", 1],
          ["ch_1", 2],
        ],
      );
    });

    test("a result that the client rejects for its shape is not taken for a call that never ran", async (t) => {
      const { guard, result } = await twiceThenOnce(t, policies.declared, [], async (client) => {
        await allTools(client);
        assert.match((await failure(client.callTool(noted("misshapen")))).message, /output schema/);
        return client.callTool(noted("misshapen")).catch(() => {});
      });
      assert.deepEqual(await states(guard), ["applied"]);
      assert.match(textOf(result), /"ch_1".*was applied.*taken for a retry/s);
    });

    test("a retry inside the client is not sent, and is reported", async (t) => {
      for (const guard of [undefined, await open(t)]) {
        const bank = new Bank("lose-answer");
        const client = await connect(t, bank);
        const callOnce = client.callTool.bind(client);
        client.callTool = (params) => callOnce(params).then((result) => (result.isError ? callOnce(params) : result));
        await (guard ? guardClient(guard, client) : client).callTool(CHARGE);
        assert.equal(bank.charges.length, guard ? 1 : 2);
        if (guard) assert.match(guard.warnings.join(), /the client of `bank` retries below the guard/);
      }
    });

    test("the connection breaks, and a new client on the same ledger recovers the write", async (t) => {
      const [ledger, bank] = [join(folder(t), "ledger.db"), new Bank("slow")];
      const { client } = await guarded(t, policies.readBack, bank, { ledger });
      const call = client.callTool(CHARGE);
      await bank.arrived;
      await client.close();
      assert.match(textOf(await call), /Connection closed.*is unknown/s);
      bank.land();
      const next = await guarded(t, policies.readBack, bank, { ledger });
      assert.deepEqual([(await next.client.callTool(CHARGE)).structuredContent.id, bank.requests], ["ch_1", 1]);
    });

    test("a call with no connection is known not to have been sent", async (t) => {
      const { guard, client } = await guarded(t, policies.declared, new Bank());
      await client.callTool({ name: "statement", arguments: ORDER });
      await client.close();
      await client.callTool(CHARGE).catch(() => {});
      assert.deepEqual(await states(guard), ["not-applied"]);
    });

    test("a key in `_meta` allows a resend, and one in a header does not", async (t) => {
      for (const [policy, requests] of [
        [policies.meta, 2],
        [policies.header, 1],
      ]) {
        const { client, bank } = await guarded(t, policy, new Bank("lose-answer"));
        await client.callTool(CHARGE);
        assert.deepEqual([bank.requests, bank.charges.length], [requests, 1]);
      }
    });

    test("a result that cannot be given the tool's shape is still a success", async (t) => {
      const { client } = await guarded(
        t,
        policies.readBack.replace('"match"', '"match.amount"'),
        new Bank("lose-answer"),
      );
      const { isError, structuredContent, content } = await client.callTool(CHARGE);
      assert.deepEqual([isError, structuredContent, content[0].text], [undefined, undefined, "500"]);
    });

    test("the guard's tool is listed once, under this server's name, and confirms a repeat", async (t) => {
      const { guard, client, bank } = await guarded(t, policies.declared, new Bank());
      const own = async (it) =>
        (await allTools(it)).map(({ name }) => name).filter((name) => name.startsWith("onceguard"));
      const [name, ...more] = await own(client);
      assert.deepEqual(more, []);
      assert.notDeepEqual(await own(guardClient(guard, await connect(t, bank), { server: "other" })), [name]);
      await client.callTool(CHARGE);
      const [, id] = textOf(await client.callTool(CHARGE)).match(
        new RegExp(`\`${name}\` with action "confirm" and id "(\\w+)"`),
      );
      assert.equal((await client.callTool({ name, arguments: { action: "confirm", id } })).isError, undefined);
      await client.callTool(CHARGE);
      assert.equal(bank.charges.length, 2);
      assert.throws(() => guardClient(guard, client), /guarded already/);
    });

    test("the agent's wait keeps to the caller's timeout, and sends nothing", async (t) => {
      const clock = fastClock();
      const { guard, client, bank } = await guarded(t, undefined, new Bank("lose-request"), { clock });
      const { name } = (await allTools(client)).find((tool) => tool.name.startsWith("onceguard"));
      await client.callTool(CHARGE);
      const wait = { name, arguments: { action: "wait", id: (await guard.list())[0].id } };
      for (const [given, waited] of [
        [{ timeout: 7000 }, 7000],
        [{}, 50_000],
      ]) {
        const began = clock.now();
        await client.callTool(wait, ...options(given));
        assert.equal(clock.now() - began, waited);
      }
      assert.equal(bank.requests, 1);
    });

    test("a harness's call id makes a replay", async (t) => {
      const { result } = await twiceThenOnce(t, undefined, [], async (client) => {
        await client.callTool({ ...CHARGE, _meta: { callId: "a" } });
        return client.callTool({ ...CHARGE, _meta: { callId: "a" } });
      });
      assert.match(textOf(result), /had run before/);
    });

    test("ordinary work is untouched: reads, repeats, plain errors and protocol errors", async (t) => {
      const { guard, client, bank } = await guarded(t, undefined, new Bank("decline"));
      await client.callTool({ name: "statement", arguments: ORDER });
      assert.deepEqual(await states(guard), []);
      assert.equal((await failure(client.callTool({ name: "nothing", arguments: {} }))).code, -32601);
      assert.deepEqual(await states(guard), ["not-applied"]);
      const texts = [];
      for (let count = 0; count < 3; count++) texts.push(textOf(await client.callTool(CHARGE)));
      assert.deepEqual([texts, bank.requests], [["no such customer", '{"id":"ch_1"}', '{"id":"ch_2"}'], 3]);
    });

    test("an approval is asked for, and an undo runs through the client", async (t) => {
      const policy = policies.undoable + policies.asks.slice(policies.asks.indexOf("[[rule]]") - 1);
      const { guard, client, bank } = await guarded(t, policy, new Bank(), { ask: () => true });
      await client.callTool({ name: "charge", arguments: { ...ORDER, amount: 5000 } });
      const [{ id, approval }] = await guard.list();
      await guard.undo(id, { through: client });
      assert.deepEqual([approval.approved, bank.refunds], [true, ["ch_1"]]);
    });
  });
}

test("the real filesystem server is known by its tools, and a cancelled edit is not made twice", async (t) => {
  for (const guard of [undefined, await open(t, undefined, { clock: undefined })]) {
    const root = realpathSync(folder(t));
    const path = join(root, "list.txt");
    writeFileSync(path, "milk\n");
    const plain = await connectFilesystem(t, root);
    const client = guard ? guardClient(guard, plain) : plain;
    const edit = { name: "edit_file", arguments: { path, edits: [{ oldText: "milk", newText: "milk, eggs" }] } };
    await client.listTools();

    // The edit's answer is lost, and the caller gives up once the file has changed.
    const [{ onmessage }, stop] = [plain.transport, new AbortController()];
    plain.transport.onmessage = () => stop.abort();
    await failure(client.callTool(edit, { signal: stop.signal }));
    plain.transport.onmessage = onmessage;
    await client.callTool(edit);
    assert.equal(readFileSync(path, "utf8"), guard ? "milk, eggs\n" : "milk, eggs, eggs\n");
    if (guard) assert.match(JSON.stringify((await guard.show((await guard.list())[0].id)).contract), /filesystem/);
  }
});

test("a part of a server's tools is known behind a gateway, and its write is read back under the prefix", async (t) => {
  const [messages, write] = [[], { name: "chat__slack_post_message", arguments: { channel_id: "C1", text: "Hi" } }];
  const gateway = await connectGateway(t, {
    chat__slack_post_message({ text }) {
      messages.push({ text, ts: `${Date.now() / 1000}`, bot_id: "B1" });
      return { error: "fetch failed" };
    },
    chat__slack_get_channel_history: () => ({ ok: true, messages, has_more: false }),
    chat__slack_get_thread_replies: () => ({ ok: true, messages: [], has_more: false }),
  });
  const guard = await open(t, undefined, { clock: undefined });
  const result = await guardClient(guard, gateway).callTool(write);
  assert.deepEqual(JSON.parse(result.content[0].text), { ok: true, channel: "C1", ts: messages[0].ts });
  assert.deepEqual([messages.length, await states(guard)], [1, ["applied"]]);
});

describe("revision 2026-07-28", () => {
  test("a call that stops for input is one write, whether the client or its caller answers", async (t) => {
    const [guard, bank] = [await open(t, policies.declared), new Bank()];
    const client = guardClient(guard, await connectModern(t, bank));
    assert.equal(client.getProtocolEra(), "modern");
    assert.equal(textOf(await guard.scope("a", () => client.callTool(noted("ask")))), '{"id":"ch_1"}');

    const { requestState } = await client.callTool(noted("ask"), { allowInputRequired: true });
    assert.deepEqual((await states(guard)).sort(), ["applied", "suspended"]);
    const continued = { ...noted("ask"), requestState, inputResponses: { sure: { action: "accept", content: {} } } };
    assert.equal(textOf(await client.callTool(continued)), '{"id":"ch_2"}');
    assert.deepEqual([await states(guard), guard.warnings], [["applied", "applied"], []]);
  });
});
