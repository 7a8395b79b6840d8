// `onceguard/wire` under real clients. Effects are counted at the service.

import assert from "node:assert/strict";
import { AsyncResource } from "node:async_hooks";
import { execFile } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { before, describe, test } from "node:test";
import { promisify } from "node:util";
import { OutcomeUnknownError, RetryStoppedError } from "onceguard";
import { install } from "onceguard/wire";
import { closedUrl, serve, twice, withFetch, withHttp, withOctokit, withStripe } from "./support/http-service.js";
import { failure, folder, open, policies, states } from "./support/world.js";

const STRIPE = 'version = 1\nuse = ["stripe"]';
const CLIENTS = Object.entries({ fetch: withFetch, "node:http": withHttp });

const withRequest = (url) => fetch(new Request(url, { method: "POST", body: "one" })).then((it) => it.json());

/** It gives up before the request's `error` event, and writes its body in pieces. */
const impatient = (url) =>
  new Promise((resolve, reject) => {
    const request = http.request(url, { method: "POST" }, (response) => resolve(response.resume().statusCode));
    request.on("error", reject).on("information", () => reject(request.destroy() && new Error("timed out")));
    request.write("o");
    request.end("ne");
  });

const responseTo = async (url) => (await once(http.request(url, { method: "POST" }).end("one"), "response"))[0];
const stall = (response) => response.writeHead(200).write("begun");
const seeOther = (response) => response.writeHead(303, { location: "/token" }).end();

/** Follows a redirect as axios does. */
async function following(url) {
  const response = await responseTo(url);
  response.req.destroy();
  response.destroy();
  if (response.statusCode !== 303) return;
  const [answer] = await once(http.get(new URL(response.headers.location, url)), "response");
  if (answer.resume().statusCode >= 400) throw new Error("refused");
}

const DISCARDS = Object.entries({
  "it destroys the response": async (url) => void (await responseTo(url)).destroy(),
  "it cancels the body": async (url) => (await fetch(url, { method: "POST" })).body.cancel(),
});

const ABORTS = Object.entries({
  "a loop that is left": async (url) => {
    for await (const _ of await responseTo(url)) break;
  },
  "node:http": async (url) => void (await responseTo(url)).on("error", () => {}).req.destroy(),
  fetch: async (url) => {
    const controller = new AbortController();
    await fetch(url, { method: "POST", signal: controller.signal });
    controller.abort();
  },
});

const RETRIES = [
  ["a body that is streamed", twice((url) => fetch(url, { method: "POST" }).then((it) => text(it.body))), "cut"],
  ["a body that is cloned", twice((url) => fetch(url, { method: "POST" }).then((it) => it.clone().text())), "cut"],
  ...["drop", 502].map((fault) => [`Octokit, after ${fault}`, withOctokit, fault]),
  ...CLIENTS.flatMap(([name, post]) => ["drop", "cut", 502].map((it) => [`${name}, after ${it}`, twice(post), it])),
  ["stripe-node, under a new key", twice(withStripe), 502],
  ["a `Request`", twice(withRequest), "drop"],
  ["a client that gives up", twice(impatient), (response) => response.writeProcessing()],
];

const swallowing = (post) => (url) => post(url).then(JSON.stringify, () => "queued");

function call(guard, work, name = "charge") {
  return guard.tool(name, (_, request) => work(request))({}, { onNotice() {} });
}

function startAgent(...args) {
  return promisify(execFile)(process.execPath, [join(import.meta.dirname, "support/wired-agent.js"), ...args]);
}

function testStripe() {
  test("Stripe is sent a refund again only under one key", async (t) => {
    const [unread, read] = [await serve(t, "drop", "drop"), await serve(t, "drop", "drop")];
    const refund = async (work) => call(await open(t, STRIPE), work, "stripe_refund");
    await failure(
      refund(() => withStripe(unread.url)),
      OutcomeUnknownError,
    );
    assert.equal((await refund(({ key }) => withStripe(read.url, { idempotencyKey: key }))).id, "re_1");
    assert.deepEqual([unread.effects.length, read.effects.length, read.keys.length], [1, 1, 3]);
  });
}

// It cannot be uninstalled, so these come first.
describe("without it", () => {
  for (const [name, post, fault] of RETRIES) {
    test(`a retry doubles the write unseen: ${name}`, async (t) => {
      const [guard, service] = [await open(t, policies.declared), await serve(t, fault)];
      await call(guard, () => post(service.url));
      assert.deepEqual([service.effects.length, (await guard.certify()).verdict], [2, "complete"]);
    });
  }

  for (const [name, post] of CLIENTS) {
    test(`a swallowed failure is a success, and a refused connection is doubted: ${name}`, async (t) => {
      const [guard, service, url] = [await open(t, policies.declared), await serve(t, 502), await closedUrl(t)];
      await call(guard, () => swallowing(post)(service.url));
      await guard.scope("other", () => failure(call(guard, () => post(url))));
      assert.deepEqual((await states(guard)).sort(), ["applied", "unknown"]);
    });
  }

  test("a header key that the tool never read licenses no resend", async (t) => {
    const [guard, service] = [await open(t, policies.header), await serve(t, "drop")];
    await failure(
      call(guard, ({ signal }) => fetch(service.url, { method: "POST", signal })),
      OutcomeUnknownError,
    );
    assert.equal(service.effects.length, 1);
  });

  testStripe();
});

describe("with it", () => {
  before(() => {
    install();
    install();
  });

  for (const [name, post, fault] of RETRIES) {
    test(`the retry is stopped: ${name}`, async (t) => {
      const [guard, service] = [await open(t, policies.declared), await serve(t, fault)];
      for (const _ of ["the call", "its retry"])
        await failure(
          call(guard, () => post(service.url)),
          OutcomeUnknownError,
        );
      assert.deepEqual([service.effects.length, (await guard.certify()).verdict], [1, "unresolved"]);
    });
  }

  for (const [name, post] of CLIENTS) {
    test(`the tool is told why, and the URL is kept out of it: ${name}`, async (t) => {
      const [guard, service] = [await open(t, policies.declared), await serve(t, 502)];
      const { cause } = await failure(call(guard, () => twice(post)(`${service.url}/secret`)));
      assert.ok(cause instanceof RetryStoppedError);
      assert.equal(cause.message, "a POST request got HTTP 502 and may have happened, so it was not sent again");
    });

    test(`requests that the tool means all go: ${name}`, async (t) => {
      const [guard, service] = [await open(t, policies.header), await serve(t, 200, 200, 200, "drop")];
      await call(guard, async () => {
        await post(service.url, "one");
        await Promise.all([post(service.url, "one"), post(service.url, "one")]);
        await post(service.url, "two").catch(() => {});
        await post(service.url, "three");
      });
      assert.deepEqual(service.effects, ["/ one", "/ one", "/ one", "/ two", "/ three"]);
    });

    test(`a retry after a refusal goes: ${name}`, async (t) => {
      const [guard, service] = [await open(t, policies.declared), await serve(t, 429)];
      await call(guard, () => twice(post)(service.url));
      assert.deepEqual([service.effects.length, await states(guard)], [1, ["applied"]]);
    });

    test(`the key goes in its header, and licenses a resend: ${name}`, async (t) => {
      const [guard, service] = [await open(t, policies.header), await serve(t, "drop", "drop")];
      await call(guard, async () => {
        if (service.effects.length > 0) await post(`${service.url}/token`);
        return twice(post)(service.url);
      });
      const [{ key, attempts, state }] = await guard.list();
      assert.deepEqual([service.keys, service.effects.length, attempts, state], [Array(4).fill(key), 1, 2, "applied"]);
    });

    test(`a resend that gives the key to other requests is not certified: ${name}`, async (t) => {
      const [guard, service] = [await open(t, policies.header), await serve(t, "drop")];
      service.lenient = true;
      await call(guard, async () => {
        if (service.effects.length === 0) await post(`${service.url}/customers`);
        return post(`${service.url}/orders`);
      }).catch((error) => assert.ok(error instanceof OutcomeUnknownError));
      assert.deepEqual(
        [service.effects, service.keys.length, await states(guard)],
        [["/customers one"], 2, ["unknown"]],
      );
    });

    test(`a request that never left has no claim on the key: ${name}`, async (t) => {
      const [guard, service, url] = [await open(t, policies.header), await serve(t), await closedUrl(t)];
      await failure(call(guard, () => post(url)));
      await call(guard, async () => [await post(service.url, "one"), await post(service.url, "two")]);
      assert.deepEqual([service.effects.length, (await guard.certify()).verdict], [2, "complete"]);
    });

    test(`a key on a request that succeeded licenses no resend of a write that was not seen: ${name}`, async (t) => {
      const [guard, service] = [await open(t, policies.header), await serve(t, 200, "drop")];
      const unseen = AsyncResource.bind(post);
      await failure(
        call(guard, () => post(`${service.url}/token`).then(() => unseen(service.url))),
        OutcomeUnknownError,
      );
      assert.equal(service.effects.length, 1);
    });

    test(`a key that did not leave licenses no resend: ${name}`, async (t) => {
      const signed = (url) => post(url, "one", { "X-Signature": "made-up" });
      for (const work of [signed, (url, { key }) => post(url, key)]) {
        const [guard, service] = [await open(t, policies.header), await serve(t, "drop")];
        await failure(
          call(guard, (request) => work(service.url, request)),
          OutcomeUnknownError,
        );
        assert.deepEqual(service.keys, [undefined]);
      }
    });

    test(`a swallowed failure is heard: ${name}`, async (t) => {
      for (const fault of ["drop", 502]) {
        const [guard, service] = [await open(t, policies.declared), await serve(t, fault)];
        assert.equal(await call(guard, () => swallowing(post)(service.url)), "queued");
        await failure(
          call(guard, () => post(service.url)),
          OutcomeUnknownError,
        );
        assert.equal(service.effects.length, 1);
      }
    });

    test(`a refused connection lets a retry go: ${name}`, async (t) => {
      const [guard, service, url] = [await open(t, policies.declared), await serve(t), await closedUrl(t)];
      await failure(call(guard, () => twice(post)(url)));
      await call(guard, () => post(service.url));
      assert.equal(service.effects.length, 1);
    });

    test(`it acts only while a guarded write runs: ${name}`, async (t) => {
      const [guard, shadow] = [await open(t, policies.header), await open(t, policies.header, { shadow: true })];
      const leftRunning = async (work) => {
        const ended = Promise.withResolvers();
        const [later] = await call(guard, () => [ended.promise.then(work)]);
        ended.resolve();
        await later;
      };
      const read = (work) => call(guard, work, "get_charge");
      for (const run of [(work) => work(), read, (work) => call(shadow, work), leftRunning]) {
        const service = await serve(t, "drop");
        await run(() => twice(post)(service.url));
        assert.deepEqual(service.keys, [undefined, undefined]);
      }
    });
  }

  test("a refused connection after a redirect does not show that nothing left", async (t) => {
    const location = await closedUrl(t);
    const service = await serve(t, (response) => response.writeHead(303, { location }).end());
    await failure(
      call(await open(t, policies.declared), () => twice(withFetch)(service.url)),
      OutcomeUnknownError,
    );
    assert.equal(service.effects.length, 1);
  });

  test("a write is in doubt until its redirect is followed", async (t) => {
    const [guard, service] = [await open(t, policies.declared), await serve(t, seeOther, 200, seeOther, 200)];
    await guard.scope("followed", () => call(guard, () => following(service.url).then(() => following(service.url))));
    assert.deepEqual([service.effects.length, await states(guard)], [2, ["applied"]]);

    service.faults.push(seeOther, 502);
    await failure(
      call(guard, () => twice(following)(service.url)),
      OutcomeUnknownError,
    );
    assert.equal(service.effects.length, 3);
  });

  for (const [name, post] of DISCARDS) {
    test(`a body that the tool does not want has not broken off: ${name}`, async (t) => {
      const [guard, service] = [await open(t, policies.declared), await serve(t, stall, stall)];
      await call(guard, () => post(service.url).then(() => post(service.url)));
      assert.deepEqual([service.effects.length, await states(guard)], [2, ["applied"]]);
    });
  }

  for (const [name, post] of ABORTS) {
    test(`a body that the tool aborts is in doubt only if it retries: ${name}`, async (t) => {
      const [guard, service] = [await open(t, policies.declared), await serve(t, stall, stall)];
      await guard.scope("once", () => call(guard, () => post(service.url)));
      assert.deepEqual(await states(guard), ["applied"]);
      await failure(
        call(guard, () => post(service.url).then(() => post(service.url))),
        OutcomeUnknownError,
      );
      assert.equal(service.effects.length, 2);
    });
  }

  test("a switch of protocols is an answer", async (t) => {
    const headers = { connection: "upgrade", upgrade: "tcp" };
    const upgrade = (response) => response.writeHead(101, headers).end();
    const [guard, service] = [await open(t, policies.declared), await serve(t, upgrade)];
    await call(guard, async () => {
      const [, socket] = await once(http.request(service.url, { method: "POST", headers }).end(), "upgrade");
      socket.destroy();
    });
    assert.deepEqual(await states(guard), ["applied"]);
  });

  test("headers that come as an iterator are sent", async (t) => {
    const [guard, service] = [await open(t, policies.declared), await serve(t)];
    await call(guard, async () => {
      for (const method of ["GET", "POST"]) await fetch(service.url, { method, headers: [["from", "ann"]].values() });
    });
    assert.deepEqual(
      service.headers.map((it) => it.from),
      ["ann", "ann"],
    );
  });

  test("a response that nobody listens for is still drained", async (t) => {
    const [guard, service] = [await open(t, policies.declared), await serve(t)];
    await call(guard, () => once(http.request(service.url, { method: "POST" }).end("one"), "close"));
    assert.deepEqual(await states(guard), ["applied"]);
  });

  testStripe();
});

describe("in a process of its own", () => {
  for (const client of ["withFetch", "withHttp"]) {
    for (const steps of [
      ["install", "trace"],
      ["trace", "install"],
    ]) {
      test(`it lives beside OpenTelemetry: ${client}, ${steps.join(" and then ")}`, async (t) => {
        const service = await serve(t, "drop");
        const { stdout } = await startAgent(":memory:", service.url, client, ...steps);
        assert.deepEqual([service.keys.length, service.effects.length, stdout], [2, 1, "2\n"]);
      });
    }
  }

  for (const [step, state] of Object.entries({ read: "applied", install: "applied", unread: "unknown" })) {
    test(`after a crash, only a key that was taken licenses a resend: ${step}`, async (t) => {
      const ledger = join(folder(t), "ledger.db");
      const service = await serve(t, () => first.child.kill("SIGKILL"));
      const first = startAgent(ledger, service.url, "withFetch", step);
      assert.equal((await failure(first)).signal, "SIGKILL");
      await startAgent(ledger, service.url, "withFetch", step);
      assert.deepEqual(
        [service.effects.length, await states(await open(t, undefined, { ledger, clock: undefined }))],
        [1, [state]],
      );
    });
  }
});
