#!/usr/bin/env node
// `onceguard-transpile`: checks an organisation's component at build time, and writes it as modules to import.

import { parseArgs } from "node:util";
import { messageOf } from "../core/errors.js";
import { cacheFolder } from "./files.js";
import { emit } from "./wasm/emit.js";
import { prepare } from "./wasm/prepare.js";

const USAGE = `usage: onceguard-transpile COMPONENT --out FOLDER [--trust KEY.pub]...

Import FOLDER/workerd.js in a Worker, or FOLDER/node.js elsewhere, and give its default export to Guard.open as \`guard\`.
With --trust, a component that none of the keys has signed is refused.`;

try {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: { out: { type: "string" }, trust: { type: "string", multiple: true }, help: { type: "boolean" } },
  });
  const [component, ...more] = positionals;
  if (values.help) {
    console.log(USAGE);
  } else {
    if (!component || more.length > 0 || !values.out) throw new Error(`give one component and \`--out\`\n${USAGE}`);
    const prepared = await prepare(component, values.trust, cacheFolder());
    await emit(prepared, values.out);
    await prepared.recordRevision?.();
  }
} catch (error) {
  console.error(`error: ${messageOf(error)}`);
  process.exitCode = 1;
}
