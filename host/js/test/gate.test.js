import assert from "node:assert/strict";
import { join } from "node:path";
import { describe, test } from "node:test";
import { InMemoryTaskStore } from "@modelcontextprotocol/sdk/experimental/tasks";
import { CreateTaskResultSchema } from "@modelcontextprotocol/sdk/types.js";
import { inputRequired } from "@modelcontextprotocol/server";
import { ComponentError, PolicyError } from "onceguard";
import { Gate } from "onceguard/gate";
import { guardClient } from "onceguard/mcp";
import { INFO, lookUp, ORDER_TOOL, openGate, order, resultOf, Shop, sdks, textOf } from "./support/shop.js";
import { failure, fastClock, folder, hurriedClock, open, REPOSITORY, until } from "./support/world.js";

const UNKEYED = { name: "create_order", arguments: { item: "tea" } };
const IN_META = { ...UNKEYED, _meta: { "onceguard/idempotency-key": "k1" } };
const SURE = { message: "Sure?", requestedSchema: { type: "object", properties: {} } };
/** What a client's own timer ends a request with. A real one would make a test depend on the machine's speed. */
const TIMED_OUT = Object.assign(new Error("Request timed out"), { code: -32001 });
const jwt = (sub, nonce) => `e30.${Buffer.from(JSON.stringify({ iss: "idp", sub, nonce })).toString("base64url")}.x`;

/** Keeps the shop's next calls from making their orders until `land` is called. */
function slowDown(shop, then = () => {}) {
  const [arrival, landing] = [Promise.withResolvers(), Promise.withResolvers()];
  shop.before = async (context) => {
    arrival.resolve();
    await landing.promise;
    await then(context);
  };
  return { arrived: arrival.promise, land: landing.resolve };
}

/** Keeps a server's next answers from its client, and collects them. */
function divertAnswers({ server: { transport } }, count = Number.POSITIVE_INFINITY) {
  const [answers, send] = [[], transport.send.bind(transport)];
  transport.send = async (message, options) =>
    answers.length < count ? answers.push(message.result) : send(message, options);
  return answers;
}

for (const [version, sdk] of Object.entries(sdks)) {
  const { McpServer, connect, connectOverHttp } = sdk;

  async function gated(t, options, tamper) {
    const [gate, shop] = [await openGate(t, options), new Shop()];
    const makeServer = () => shop.register(gate.install(new McpServer(INFO)));
    const server = makeServer();
    return { gate, shop, server, makeServer, client: await connect(t, server, tamper) };
  }

  /** A server whose handlers are written by hand, with one tool. */
  function lowLevel(call, list = () => ({ tools: [{ name: "create_order", inputSchema: { type: "object" } }] })) {
    const server = new McpServer(INFO);
    server.server.registerCapabilities({ tools: {} });
    sdk.handle(server, "tools/list", list);
    sdk.handle(server, "tools/call", call);
    return server.server;
  }

  describe(version, () => {
    test("a repeat orders twice with no gate, and once with one that came before or after the tools", async (t) => {
      const gate = await openGate(t);
      for (const [key, expected, build] of [
        ["none", 2, (shop) => shop.register(new McpServer(INFO))],
        ["before", 1, (shop) => shop.register(gate.install(new McpServer(INFO)))],
        ["after", 1, (shop) => gate.install(shop.register(new McpServer(INFO)))],
      ]) {
        const shop = new Shop();
        const client = await connect(t, build(shop));
        const call = { ...UNKEYED, _meta: { "onceguard/idempotency-key": key } };
        await client.callTool(call);
        assert.deepEqual(await client.callTool(call), resultOf({ id: expected }));
        assert.equal(shop.orders.length, expected);
      }
    });

    test("the key alone says which write a call is, though each request has a server of its own", async (t) => {
      const { gate, shop, makeServer } = await gated(t);
      const client = await connectOverHttp(t, makeServer);
      const copies = await Promise.all([order("k1"), order("k1"), IN_META].map((call) => client.callTool(call)));
      assert.deepEqual(copies.map(textOf), Array(3).fill('{"id":1}'));
      assert.match(textOf(await client.callTool(order("k1", "milk"))), /^onceguard gate \(conflict\)/);
      for (const call of [order("k2"), order(null), UNKEYED, UNKEYED]) await client.callTool(call);
      assert.equal(shop.orders.length, 5);
      assert.deepEqual(await lookUp(client, "k2"), { key: "k2", state: "applied", result: { id: 2 } });
      assert.deepEqual(gate.warnings, []);
    });

    test("each write is listed with a key and a contract, a read as it was, and then the lookup", async (t) => {
      const { client } = await gated(t);
      const bare = await connect(t, new Shop().register(new McpServer(INFO)));
      const [ownWrite, ownRead] = JSON.parse(JSON.stringify((await bare.listTools()).tools));
      await client.listTools();
      const [{ _meta, ...write }, read, ...rest] = (await client.listTools()).tools;
      const { idempotency_key: key, ...properties } = write.inputSchema.properties;
      assert.deepEqual([key.type, _meta["onceguard/contract"].key.arg], ["string", "idempotency_key"]);
      assert.deepEqual([{ ...write, inputSchema: { ...write.inputSchema, properties } }, read], [ownWrite, ownRead]);
      assert.deepEqual(
        rest.map(({ name }) => name),
        ["onceguard_lookup"],
      );
      assert.deepEqual(await client.callTool(order("k1")), resultOf({ id: 1 }), "a listing must not keep the key in");
    });

    test("a tool on a later page is found, and the lookup is on the last page alone", async (t) => {
      const tool = (name) => ({ name, inputSchema: { type: "object" } });
      const list = ({ params }) =>
        params?.cursor ? { tools: [tool("create_order")] } : { tools: [tool("create_note")], nextCursor: "2" };
      const server = lowLevel(({ params }) => resultOf(params.arguments), list);
      const client = await connect(t, (await openGate(t)).install(server));
      assert.deepEqual(await client.callTool(order("k1")), resultOf({ item: "tea" }));
      const first = await client.listTools();
      const rest = first.nextCursor ? (await client.listTools({ cursor: "2" })).tools : [];
      assert.deepEqual(
        [...first.tools, ...rest].map(({ name }) => name),
        ["create_note", "create_order", "onceguard_lookup"],
      );
    });

    test("a read that becomes a write is gated from then on", async (t) => {
      const { server, client } = await gated(t);
      let runs = 0;
      const tool = server.registerTool("tally", { annotations: { readOnlyHint: true } }, () =>
        resultOf({ runs: ++runs }),
      );
      const twice = async () => {
        for (const _ of [1, 2]) await client.callTool({ ...IN_META, name: "tally" });
        return runs;
      };
      assert.equal(await twice(), 2);
      tool.update({ annotations: { readOnlyHint: false } });
      assert.equal(await twice(), 3);
    });

    test("a key in `_meta` still counts if the tools cannot be listed", async (t) => {
      const gate = await openGate(t);
      let runs = 0;
      const server = lowLevel(
        () => resultOf({ runs: ++runs }),
        () => Promise.reject(new Error("no catalog")),
      );
      const client = await connect(t, gate.install(server));
      for (const _ of [1, 2]) await client.callTool(IN_META);
      assert.equal(runs, 1);
      assert.match(gate.warnings[0], /could not be listed.*no catalog/);
    });

    test("a library that wraps the gated handlers does not gate a call twice", async (t) => {
      const { server, client, shop } = await gated(t);
      const table = server.server._requestHandlers;
      for (const method of ["tools/list", "tools/call"]) {
        const inner = table.get(method);
        table.set(method, (...args) => inner(...args));
      }
      assert.equal((await client.listTools()).tools.length, 3);
      for (const call of [IN_META, order("k1")]) assert.deepEqual(await client.callTool(call), resultOf({ id: 1 }));
      assert.equal(shop.orders.length, 1);
    });

    for (const [how, overHttp, leave] of [
      ["cancels", false, (_, stop) => stop.abort()],
      ["disconnects", false, (client) => client.close()],
      ["cancels over HTTP", true, (_, stop) => stop.abort()],
    ]) {
      test(`a keyed tool does not see that its caller ${how}, and its result is kept`, async (t) => {
        const { shop, makeServer } = await gated(t);
        const client = await (overHttp ? connectOverHttp(t, makeServer) : connect(t, makeServer()));
        const { arrived, land } = slowDown(shop, async (context) => {
          await sdk.notify(context, { method: "notifications/progress", params: { progressToken: 1, progress: 1 } });
          for (const signal of sdk.signalsOf(context)) signal.throwIfAborted();
        });
        const stop = new AbortController();
        const first = failure(client.callTool(order("k1"), ...sdk.options({ signal: stop.signal })));
        await arrived;
        await leave(client, stop);
        await first;
        const other = await connect(t, makeServer());
        assert.equal((await lookUp(other, "k1", true)).state, "running");
        land();
        assert.deepEqual(await other.callTool(order("k1")), resultOf({ id: 1 }));
        assert.equal(shop.orders.length, 1);
      });
    }

    test("a call with no key can be cancelled, as with no gate", async (t) => {
      const { shop, client } = await gated(t);
      const [stop, seen] = [new AbortController(), Promise.withResolvers()];
      shop.before = (context) => seen.resolve(sdk.signalsOf(context)[0]);
      const { land, arrived } = slowDown(shop, shop.before);
      const first = failure(client.callTool(UNKEYED, ...sdk.options({ signal: stop.signal })));
      await arrived;
      stop.abort();
      await first;
      land();
      assert.equal((await seen.promise).aborted, true);
    });

    test("an error reaches the first caller as with no gate, and a repeat gets the same", async (t) => {
      const gate = await openGate(t);
      const thrown = (members) => () => Promise.reject(Object.assign(new Error("no such item"), members));
      for (const [key, fail] of Object.entries({
        result: () => ({ content: [{ type: "text", text: "no such item" }], isError: true }),
        response: thrown({ code: 4004, data: { item: "tea" }, cause: new Error("a secret") }),
        invalid: thrown({ code: -32602 }),
      })) {
        let runs = 0;
        const counted = () => ++runs && fail();
        const ask = (client) =>
          client.callTool(order(key)).catch(({ code, message, data }) => ({ code, message, data }));
        const expected = await ask(await connect(t, lowLevel(fail)));
        const client = await connect(t, gate.install(lowLevel(counted)));
        assert.deepEqual([await ask(client), await ask(client), runs], [expected, expected, 1], key);
      }
    });

    test("a tool that throws after its write is not run again", async (t) => {
      const { shop, client } = await gated(t);
      shop.before = () => {
        shop.orders.push("tea");
        throw new Error("the mail server timed out");
      };
      assert.equal(textOf(await client.callTool(order("k1"))), "the mail server timed out");
      assert.match(textOf(await client.callTool(order("k1"))), /^onceguard gate \(unknown\)/);
      assert.equal(shop.orders.length, 1);
    });

    test("a tool can ask its caller a question, or send it to a page and be called again", async (t) => {
      const { shop, server, client, gate } = await gated(t);
      const answers = [];
      shop.before = async () => answers.push((await server.server.elicitInput(SURE)).action);
      for (const _ of [1, 2]) await client.callTool(order("k1"));
      assert.deepEqual([answers, shop.orders], [["accept"], ["tea"]]);

      let runs = 0;
      const visit = Object.assign(new Error("Visit this page first"), { code: -32042, data: { elicitations: [] } });
      const other = await connect(
        t,
        gate.install(lowLevel(() => (runs++ ? resultOf({ runs }) : Promise.reject(visit)))),
      );
      assert.equal((await failure(other.callTool(order("k2")))).code, -32042);
      for (const _ of [1, 2]) assert.deepEqual(await other.callTool(order("k2")), resultOf({ runs: 2 }));
    });

    test("a key belongs to its caller, and a renewed token does not run it again", async (t) => {
      const caller = ({ headers }) => headers.get("x-user") ?? undefined;
      const { shop, makeServer } = await gated(t, { caller });
      const verified = (token, extra, clientId = "app") => ({ authInfo: { token, clientId, scopes: [], extra } });
      const bearer = (token, more) => ({ headers: { authorization: `Bearer ${token}`, ...more } });
      for (const [first, second, expected] of [
        [verified("a", { sub: "ann" }), verified("b", { sub: "ann" }), "replayed"],
        [verified("a", { sub: "ann" }), verified("b", { sub: "bob" }), "made"],
        [verified("a"), verified("a"), "replayed"],
        [verified("a"), verified("b"), "withheld"],
        [verified("a"), verified("b", undefined, "other app"), "made"],
        [verified(jwt("ann", 1)), verified(jwt("bob", 1)), "made"],
        [bearer("a"), bearer("a"), "replayed"],
        [bearer("a"), bearer("b"), "made"],
        [bearer("a"), {}, "made"],
        [{ headers: { "x-api-key": "a" } }, { headers: { "x-api-key": "b" } }, "made"],
        [{ headers: { cookie: "id=a" } }, { headers: { cookie: "id=b" } }, "withheld"],
        [bearer(jwt("ann", 1)), bearer(jwt("ann", 2)), "withheld"],
        [bearer("a", { "x-user": "ann" }), bearer("b", { "x-user": "ann" }), "replayed"],
        [bearer("a", { "x-user": "ann" }), bearer("a", { "x-user": "bob" }), "made"],
      ]) {
        const before = shop.orders.length;
        const call = async (sender) => (await connectOverHttp(t, makeServer, sender)).callTool(order(`k${before}`));
        const [one, two] = [textOf(await call(first)), textOf(await call(second))];
        const seen = one === two ? "replayed" : /other credentials/.test(two) ? "withheld" : "made";
        const made = shop.orders.length - before;
        assert.deepEqual([seen, made], [expected, expected === "made" ? 2 : 1], JSON.stringify([first, second]));
      }
    });

    test("a guarded client with no policy fences its lost requests, which are refused when they arrive", async (t) => {
      const late = [];
      function tamper(message, deliver) {
        if (message.params?.name !== "create_order" || late.length === 2) return deliver();
        late.push(deliver);
        throw TIMED_OUT;
      }
      const { shop, server, client } = await gated(t, {}, tamper);
      const guard = await open(t, undefined, { clock: hurriedClock() });
      assert.deepEqual((await guardClient(guard, client).callTool(UNKEYED)).structuredContent, { id: 1 });

      const answers = divertAnswers(server);
      for (const deliver of late) await deliver();
      await until(() => answers.length === 2);
      for (const answer of answers) assert.match(textOf(answer), /^onceguard gate \(fenced\)/);
      assert.deepEqual([shop.orders.length, (await guard.certify()).verdict], [1, "complete"]);
    });

    test("after a lost answer a guarded client with no policy is in doubt, but not behind a gate", async (t) => {
      for (const gate of [undefined, await openGate(t)]) {
        const shop = new Shop();
        const server = shop.register(new McpServer(INFO));
        gate?.install(server);
        async function tamper(message, deliver) {
          if (message.params?.name !== "create_order" || shop.orders.length > 0) return deliver();
          const lost = divertAnswers(server, 1);
          await deliver();
          await until(() => lost.length === 1);
          throw TIMED_OUT;
        }
        const guard = await open(t, undefined, { clock: hurriedClock() });
        const result = await guardClient(guard, await connect(t, server, tamper)).callTool(UNKEYED);
        assert.deepEqual(
          [result.structuredContent, (await guard.certify()).verdict, shop.orders.length],
          gate ? [{ id: 1 }, "complete", 1] : [undefined, "unresolved", 1],
        );
      }
    });
  });
}

const { "version 1": first, "version 2": second } = sdks;

async function shopBehind(t, gate, shop = new Shop()) {
  return { shop, client: await second.connect(t, shop.register(gate.install(new second.McpServer(INFO)))) };
}

test("a tool that stops for input goes on under its key, in either era", async (t) => {
  const gate = await openGate(t);
  let orders = 0;
  function makeServer() {
    const server = gate.install(new second.McpServer(INFO));
    server.registerTool("create_order", ORDER_TOOL, (_, { mcpReq }) =>
      mcpReq.inputResponses
        ? resultOf({ id: ++orders })
        : inputRequired({ inputRequests: { sure: inputRequired.elicit(SURE) }, requestState: "asked" }),
    );
    return server;
  }
  for (const [id, client] of [
    [1, await second.connectOverHttp(t, makeServer)],
    [2, await second.connect(t, makeServer())],
  ]) {
    for (const _ of [1, 2]) assert.deepEqual((await client.callTool(order(`k${id}`))).structuredContent, { id });
  }
  assert.equal(orders, 2);
});

test("a repeat of a call that began a task gets the same task", async (t) => {
  const taskStore = new InMemoryTaskStore();
  t.after(() => taskStore.cleanup());
  const capabilities = { tasks: { requests: { tools: { call: {} } } } };
  const server = (await openGate(t)).install(new first.McpServer(INFO, { capabilities, taskStore }));
  const createTask = async (_, context) => ({ task: await context.taskStore.createTask({}) });
  server.experimental.tasks.registerToolTask("create_order", ORDER_TOOL, { createTask });
  const client = await first.connect(t, server);
  const begin = () =>
    client.request({ method: "tools/call", params: { ...order("k1"), task: {} } }, CreateTaskResultSchema);
  assert.deepEqual(await begin(), await begin());
  assert.equal(taskStore.getAllTasks().length, 1);
});

test("the server's own middleware checks a repeat too", async (t) => {
  const server = new Shop().register((await openGate(t)).install(new second.McpServer(INFO)));
  const client = await second.connect(t, server);
  await client.callTool(order("k1"));
  server.server.use("tools/call", () => Promise.reject(new Error("you were signed out")));
  await assert.rejects(client.callTool(order("k1")), /signed out/);
});

test("a policy's read-back runs the server's own tool", async (t) => {
  const text = `version = 1\n[[tool]]\nname = "create_order"\neffect = "write"\n[tool.read_back]\ntool = "list_orders"
matches = "result.json.orders.filter(it, it == args.item)"\nreturns = "{'id': 1}"`;
  const { shop, client } = await shopBehind(t, await openGate(t, { policy: { name: "shop.toml", text } }));
  shop.before = () => {
    shop.orders.push("tea");
    throw new Error("the mail server timed out");
  };
  for (const _ of [1, 2]) assert.deepEqual(await client.callTool(order("k1")), resultOf({ id: 1 }));
  assert.equal(shop.orders.length, 1);
});

test("`requireKey` refuses a write with no key, and `retention` is published", async (t) => {
  const { shop, client } = await shopBehind(t, await openGate(t, { requireKey: true, retention: "90d" }));
  assert.match(textOf(await client.callTool(UNKEYED)), /^onceguard gate \(refused\).*needs an `idempotency_key`/);
  assert.deepEqual(await client.callTool({ name: "list_orders" }), resultOf({ orders: [] }));
  assert.equal((await client.listTools()).tools[0]._meta["onceguard/contract"].key.ttl, `${90 * 86400}s`);
  assert.deepEqual(shop.orders, []);
});

test("a tool that outlasts `timeout` is unknown until its result comes", async (t) => {
  const { shop, client } = await shopBehind(t, await openGate(t, { timeout: "1s", clock: fastClock() }));
  const { land } = slowDown(shop);
  assert.match(textOf(await client.callTool(order("k1"))), /^onceguard gate \(unknown\)/);
  land();
  await until(async () => (await lookUp(client, "k1")).state === "applied");
  assert.deepEqual([await client.callTool(order("k1")), shop.orders], [resultOf({ id: 1 }), ["tea"]]);
});

test("a result past the limit reaches its first caller, and is not made again", async (t) => {
  const gate = await openGate(t, { maxResultBytes: 1024 });
  const server = gate.install(new second.McpServer(INFO));
  let runs = 0;
  const long = resultOf({ text: "x".repeat(5000) });
  server.registerTool("create_order", {}, () => ++runs && long);
  const client = await second.connect(t, server);
  assert.deepEqual(await client.callTool(order("k1")), long);
  assert.match(textOf(await client.callTool(order("k1"))), /^onceguard gate \(applied\)/);
  assert.equal(runs, 1);
});

test("closing waits for a running call, whose key the next gate knows; then only keyed writes are refused", async (t) => {
  const ledger = join(folder(t), "gate.db");
  const gate = await openGate(t, { ledger });
  const { shop, client } = await shopBehind(t, gate);
  const { arrived, land } = slowDown(shop);
  const running = client.callTool(order("k1"));
  await arrived;
  const closing = gate.close();
  await new Promise(setImmediate);
  land();
  await Promise.all([running, closing]);
  assert.match(textOf(await client.callTool(order("k2"))), /^onceguard gate \(unavailable\)/);
  assert.deepEqual(await client.callTool(UNKEYED), resultOf({ id: 2 }));

  const again = async (options) => (await shopBehind(t, await openGate(t, options), shop)).client.callTool(order("k1"));
  assert.deepEqual(await again({ ledger }), resultOf({ id: 1 }));
  assert.deepEqual(await again({ ledger, server: "another shop" }), resultOf({ id: 3 }));
});

test("a wrong option or server is named", async (t) => {
  for (const [options, kind, message] of [
    [{ requiredKey: true }, TypeError, /no option `requiredKey`/],
    [{ shadow: true }, TypeError, /no option `shadow`/],
    [{ server: new second.McpServer(INFO) }, TypeError, /give the server itself to `install`/],
    [{ caller: "x-user" }, TypeError, /`caller` is a function/],
    [{ recorded: "create_order" }, TypeError, /a list/],
    [{ recorded: ["create_order"] }, TypeError, /needs `keys`/],
    [{ keys: Promise.resolve() }, TypeError, /await KeyTable.open/],
    [{ retention: "a while" }, PolicyError, /not a duration/],
  ]) {
    assert.match((await failure(Gate.open({ ledger: ":memory:", ...options }), kind)).message, message);
  }
  const gate = await openGate(t, { caller: () => ({ id: 7 }) });
  assert.throws(() => gate.install({ connect() {} }), /not an `McpServer`/);
  assert.throws(() => gate.install(gate.install(new first.McpServer(INFO)).server), /has a gate already/);
  const { shop, client } = await shopBehind(t, gate);
  await assert.rejects(client.callTool(order("k1")), /`caller` must give a name/);
  assert.deepEqual(shop.orders, []);
});

test("a component that was sealed by 0.1.0 is said to be too old", async () => {
  const guard = join(REPOSITORY, "tests/contract/fixtures/0.1.0/sealed.wasm");
  const opening = Gate.open({ ledger: ":memory:", guard, cache: join(REPOSITORY, "target/js-bindings") });
  assert.match((await failure(opening, ComponentError)).message, /too old to be a gate/);
});
