// An agent's tools in a Durable Object, as a user of the installed package would write them.

import { DurableObject } from "cloudflare:workers";
import { Client, InMemoryTransport } from "@modelcontextprotocol/client";
import { McpServer } from "@modelcontextprotocol/server";
import { Guard } from "onceguard";
import { guardTools } from "onceguard/ai";
import { Gate } from "onceguard/gate";
import { bankTools, run } from "scripted-agent";
import sealed from "./sealed/workerd.js";

export { default } from "./route.js";

const bank = async (path, args) =>
  (await fetch(`http://bank/${path}`, { method: "POST", body: JSON.stringify(args) })).json();

const outcomeOf = (promise) => promise.catch((error) => `${error.name}: ${error.cause?.message ?? error.message}`);

export class Shop extends DurableObject {
  #opening;

  /** The options are kept, since an alarm may be the first thing that a new instance hears. */
  async configure(options) {
    await this.ctx.storage.put("options", options);
  }

  #guard() {
    this.#opening ??= this.ctx.storage.get("options").then(async ({ isSealed, ...options } = {}) => {
      const ledger = this.ctx.storage;
      const guard = await Guard.open({ ledger, onWarning() {}, ...options, guard: isSealed ? sealed : undefined });
      guard.tool("charge", (args) => bank("charge", args));
      guard.tool("list_charges", (args) => bank("list", args));
      guard.tool("echo", (args) => args);
      return guard;
    });
    return this.#opening;
  }

  async call(tool, args, options) {
    return outcomeOf(this.#guard().then((guard) => guard.call(tool, args, options)));
  }

  async alarm() {
    await (await this.#guard()).sweep();
  }

  async standing() {
    const writes = await (await this.#guard()).list();
    return { states: writes.map(({ state }) => state), hasAlarm: (await this.ctx.storage.getAlarm()) !== null };
  }

  /** Runs a conversation for each name at once. Each writes after an `await`. Gives where its write went. */
  async converse(names, namesItsScope) {
    const guard = await this.#guard();
    const { promise: allBegun, resolve } = Promise.withResolvers();
    const converse = async (name) => {
      await allBegun;
      const args = { nonce: crypto.randomUUID() };
      await guard.call("echo", args, namesItsScope ? { scope: name } : {});
      return (await guard.list({ scope: name })).map(({ tenant }) => `${name} of ${tenant}`).join();
    };
    const conversations = names.map((name) => guard.scope(name, () => converse(name), { tenant: `${name}'s` }));
    resolve();
    return Promise.all(conversations.map(outcomeOf));
  }

  /** A scripted model of the AI SDK asks for the charge twice. Gives what it was shown. */
  async chargeTwice(args, isGuarded) {
    const plain = bankTools({ charge: (order) => bank("charge", order) });
    const tools = isGuarded ? guardTools(await this.#guard(), plain, { scope: "chat" }) : plain;
    const step = ["charge", args];
    return (await run(tools, [step, step])).shown;
  }

  async sql(query) {
    return this.ctx.storage.sql.exec(query).toArray();
  }

  async deleteAll() {
    await this.ctx.storage.deleteAll();
  }

  /** Makes two calls with one key. */
  async throughGate(args) {
    const gate = await Gate.open({ ledger: this.ctx.storage });
    const server = gate.install(new McpServer({ name: "shop", version: "1" }));
    server.registerTool("charge", {}, async () => ({
      content: [{ type: "text", text: (await bank("charge", args)).id }],
    }));
    const [near, far] = InMemoryTransport.createLinkedPair();
    const client = new Client({ name: "test", version: "1" });
    await Promise.all([server.connect(far), client.connect(near)]);
    const call = () => client.callTool({ name: "charge", arguments: {}, _meta: { "onceguard/idempotency-key": "k1" } });
    return [await call(), await call()].map(({ content }) => content[0].text);
  }
}
