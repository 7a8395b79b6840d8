// Makes one charge in a process of its own, after the steps that are named, and prints how many spans it saw.

import { createRequire } from "node:module";
import { Guard } from "onceguard";
import { install } from "onceguard/wire";
import { policies } from "./world.js";

const [ledger, url, client, ...steps] = process.argv.slice(2);
const require = createRequire(import.meta.url);
const spans = [];

function trace() {
  const { BasicTracerProvider } = require("@opentelemetry/sdk-trace-base");
  const { HttpInstrumentation } = require("@opentelemetry/instrumentation-http");
  const { UndiciInstrumentation } = require("@opentelemetry/instrumentation-undici");
  const provider = new BasicTracerProvider({ spanProcessors: [{ onStart: (span) => spans.push(span), onEnd() {} }] });
  for (const Kind of [HttpInstrumentation, UndiciInstrumentation]) new Kind().setTracerProvider(provider);
  // The instrumentation takes hold when the module is next required.
  require("node:http");
}

for (const step of steps) ({ install, trace })[step]?.();
const post = (await import("./http-service.js"))[client];
const guard = await Guard.open({ ledger, policy: { name: "test.toml", text: `${policies.header}\nmax_wait = "1ms"` } });
const charge = guard.tool("charge", (_, request) => post(url, "one", steps.includes("read") ? request.headers : {}));
await charge({}, { onNotice() {} }).catch(() => {});
console.log(spans.length);
await guard.close();
