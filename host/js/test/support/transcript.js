// Tells a transcript to the guard, as tests/contract/transcripts/README.md says. It runs in a Worker too.

import assert from "node:assert/strict";
import { Engine } from "../../dist/core/engine.js";
import { decode, encode } from "../../dist/core/json.js";
import { observeLog } from "./observe.js";

const START = 1767225600000;

function showTime(instant) {
  const ms = Number(instant) - START;
  const rest = new Date(ms % 3_600_000).toISOString().slice(13, ms % 1000 ? 23 : 19);
  return `${Math.floor(ms / 3_600_000)}${rest}`;
}

function words(text, count) {
  const all = text.split(" ");
  return [...all.slice(0, count), all.slice(count).join(" ")];
}

function at(value, path) {
  return path.split(".").reduce((inner, name) => inner?.[name], value);
}

function showStep({ tag, val }) {
  if (tag === "pass") return ["pass"];
  if (tag === "wait") return [`wait ${showTime(val)}`];
  if (tag === "send") {
    const timeout = val.timeoutMs === undefined ? "" : ` timeout ${val.timeoutMs}`;
    return [
      `send ${val.server ? `${val.server}/` : ""}${val.tool} ${val.args}`,
      `request ${val.number} ${val.forAgent ? "agent" : "guard"} by ${showTime(val.sendBy)}${timeout} ${val.envelope}`,
    ];
  }
  const body = val.body.tag === "recorded" ? `${val.body.val.kind} ${val.body.val.value}`.trimEnd() : val.body.tag;
  const notice = val.notice ? [`notice ${val.notice}`] : [];
  return [`reply ${val.code} ${val.effect} ${body}`, `details ${val.details}`, ...notice];
}

class Story {
  now = START;
  scope = "chat";
  context = "{}";
  document;
  hosts = new Map();
  latest = new Map();
  requests = new Map();
  effects = {};
  keys = new Set();
  log = [];

  constructor(component, ledger) {
    Object.assign(this, { component, ledger });
    observeLog(ledger, (events) => this.log.push(...events));
  }

  substitute(line) {
    return line.replace(/\$(\w+)((?:\.\w+)*)/g, (whole, name, dotted) => {
      const path = dotted.slice(1);
      if (name === "document") return JSON.stringify(this.document);
      if (name === "effects") return `[${(this.effects[path] ?? []).join(",")}]`;
      const { val } = this.latest.get(name);
      const value = at(JSON.parse(val.details ?? val.envelope), path);
      assert.equal(typeof value, "string", whole);
      return value;
    });
  }

  async step(ticket, hook, call) {
    const step = await this.host.run((exports) => hook(exports, BigInt(this.now)));
    if (step.tag === "send") this.requests.set(`${ticket}/${step.val.number}`, step.val);
    if (step.tag === "pass") this.requests.set(`${ticket}/0`, { ...call, envelope: "{}" });
    if (step.val?.code !== "late") this.latest.set(ticket, step);
    return showStep(step);
  }

  resume(ticket) {
    return this.step(ticket, ({ hooks }, now) => hooks.resume(ticket, now));
  }

  apply(name, list, ...chosen) {
    const { tool, args, envelope } = this.requests.get(name) ?? assert.fail(`there is no request ${name}`);
    const key = this.keyPath && at({ args: decode(args), envelope: decode(envelope) }, this.keyPath);
    const all = list ? decode(args)[list].map((item) => encode(item).text) : [args];
    this.effects[tool] ??= [];
    for (const index of chosen.length > 0 ? chosen.map(Number) : all.keys()) {
      const seen = encode([key, list && index]).text;
      if (key == null || !this.keys.has(seen)) this.effects[tool].push(all[index]);
      this.keys.add(seen);
    }
  }

  /** Gives the lines that the command prints, if it gives a step. */
  async run(line) {
    const [verb, first, rest] = words(line, 2);
    const [ticket, number] = first.split("/");
    switch (verb) {
      case "configure": {
        const policies = this.document === undefined ? [] : [{ name: `${first}.toml`, text: this.document }];
        this.host = new Engine(this.component, this.ledger, policies, rest || "{}");
        this.hosts.set(first, this.host);
        break;
      }
      case "host":
        this.host = this.hosts.get(first);
        break;
      case "at":
        this.now = START + Math.round(first.split(":").reduce((sum, part) => sum * 60 + Number(part), 0) * 1000);
        break;
      case "scope":
      case "context":
        this[verb] = words(line, 1)[1];
        break;
      case "call": {
        const [id, name, args] = words(rest, 2);
        const [tool, server = ""] = name.split("/").reverse();
        const call = { scope: this.scope, id, server, tool, args, context: this.context };
        return this.step(first, ({ hooks }, now) => hooks.beforeCall(first, call, now), call);
      }
      case "returned":
      case "raised":
      case "not-sent":
      case "suspended":
      case "accepted":
      case "lossy": {
        const outcome = { kind: verb === "lossy" ? "returned" : verb, value: rest, lossy: verb === "lossy" };
        return this.step(ticket, ({ hooks }, now) => hooks.afterResult(ticket, Number(number), outcome, now));
      }
      case "timeout":
        return this.step(ticket, ({ hooks }, now) => hooks.onTimeout(ticket, Number(number), "timed-out", now));
      case "resume":
        return this.resume(first);
      case "wait":
        while (this.latest.get(first).tag === "wait") {
          this.now = Math.max(this.now, Number(this.latest.get(first).val));
          await this.resume(first);
        }
        return [...showStep(this.latest.get(first)), `at ${showTime(this.now)}`];
      case "finish":
      case "cancel":
        await this.host.run(({ hooks }) => hooks.finish(first, verb === "finish", BigInt(this.now)));
        break;
      case "review":
        return this.step(first, ({ review }, now) => review.run(first, rest, now));
      case "apply":
        this.apply(...line.split(" ").slice(1));
        break;
      case "honour":
        this.keyPath = first;
        this.keys.clear();
        break;
      case "effects":
        assert.equal(this.effects[first]?.length ?? 0, Number(rest), line);
        break;
      case "has":
      case "lacks": {
        const subject = (first === "log" ? this.log : showStep(this.latest.get(first))).join("\n");
        assert.equal(subject.includes(rest), verb === "has", line);
        break;
      }
      default:
        assert.fail(`there is no command \`${verb}\``);
    }
  }
}

/** The ledger is empty, and is closed at the end. */
export async function tell(text, component, ledger) {
  const [version, ...lines] = text.replaceAll("\n    ", "").split("\n");
  assert.equal(version, "transcript 1");
  const story = new Story(component, ledger);
  const meaningful = lines.filter((line) => line !== "" && !line.startsWith("#"));
  while (meaningful.length > 0) {
    const line = meaningful.shift();
    if (line.startsWith("|")) {
      story.document = `${story.document ?? ""}${line.replace(/^\| ?/, "")}\n`;
      continue;
    }
    const expected = [];
    while (meaningful[0]?.startsWith("  ")) expected.push(meaningful.shift().slice(2));
    const [, command, arrow] = story.substitute(line).match(/^(.*) => (.*)$/s) ?? [line, story.substitute(line)];
    const printed = await story.run(command);
    story.document = undefined;
    assert.deepEqual(printed ?? [], expected);
    assert.ok(printed ? `${printed[0]} `.startsWith(`${arrow} `) : arrow === undefined, line);
  }
  await story.ledger.close();
}
