import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { folder, REPOSITORY } from "./support/world.js";

const PACKAGE = join(REPOSITORY, "host/js");
const run = (cwd, program, ...args) => execFileSync(program, args, { cwd, encoding: "utf8", stdio: "pipe" });

test("the tarball installs outside the checkout, and runs the README's example", (t) => {
  const project = folder(t);
  // Without its scripts, which would empty dist/ under the other tests. The suite has just run them.
  const tarball = run(PACKAGE, "npm", "pack", "--ignore-scripts", "--pack-destination", project).trim();
  writeFileSync(join(project, "package.json"), '{"type": "module"}');
  run(project, "npm", "install", "--no-audit", "--no-fund", "--prefer-offline", `./${tarball}`);
  const [, example] = readFileSync(join(project, "node_modules/onceguard/README.md"), "utf8").match(/```js\n(.*?)```/s);
  writeFileSync(join(project, "example.js"), example);
  assert.match(
    run(project, "node", "example.js"),
    /^onceguard: .*unknown.*\nonceguard: .*not itself sent.*\ncharges: 1\n$/,
  );
  assert.match(run(project, "node", "example.js"), /charges: 0\n$/, "a second process knows of the write");
  assert.equal(run(project, "node", "-p", "typeof require('onceguard/mcp').guardClient"), "function\n");
  // Neither an SDK nor a database's driver is installed here.
  assert.equal(run(project, "node", "-p", "typeof require('onceguard/gate').Gate.open"), "function\n");

  const installed = readdirSync(join(project, "node_modules"), { recursive: true });
  const bytes = installed.reduce((sum, name) => sum + statSync(join(project, "node_modules", name)).size, 0);
  t.diagnostic(`installed: ${bytes} bytes`);
  assert.ok(bytes < 8e6);
  const refusal = (options) =>
    run(project, "node", "-e", `require("onceguard").Guard.open(${options}).catch((it) => console.log(it.message))`);
  const { peerDependencies } = JSON.parse(readFileSync(join(PACKAGE, "package.json"), "utf8"));
  const jco = "@bytecodealliance/jco-transpile";
  const component = JSON.stringify(join(REPOSITORY, "host/rust/guard.wasm"));
  assert.ok(refusal(`{ guard: ${component}, cache: false }`).includes(`npm install ${jco}@${peerDependencies[jco]}`));
  assert.match(refusal(`{ ledger: "postgres:///db?host=${project}" }`), /run `npm install pg`/);
});

test("it installs beside any version of a framework, and says so if the AI SDK is too old", (t) => {
  const project = folder(t);
  const { peerDependencies } = JSON.parse(readFileSync(join(PACKAGE, "package.json"), "utf8"));
  const frameworks = Object.keys(peerDependencies).filter((name) => !/^pg$|jco/.test(name));
  for (const name of frameworks) {
    mkdirSync(join(project, "old", name), { recursive: true });
    writeFileSync(join(project, "old", name, "package.json"), JSON.stringify({ name, version: "0.0.1-beta" }));
  }
  const stub = "exports.asSchema = exports.jsonSchema = exports.wrapLanguageModel = () => {};";
  writeFileSync(join(project, "old/ai/index.js"), stub);
  const dependencies = Object.fromEntries(frameworks.map((name) => [name, `file:old/${name}`]));
  writeFileSync(join(project, "package.json"), JSON.stringify({ dependencies }));
  const tarball = run(PACKAGE, "npm", "pack", "--ignore-scripts", "--pack-destination", project).trim();
  run(project, "npm", "install", "--no-audit", "--no-fund", "--offline", `./${tarball}`);
  assert.throws(() => run(project, "node", "-e", "require('onceguard/ai').guardTools()"), /needs version 6 of `ai`/);
});

function typeCheck(...args) {
  try {
    run(PACKAGE, "node", "node_modules/typescript/bin/tsc", ...args);
  } catch (error) {
    assert.fail(error.stdout);
  }
}

test("what a Worker runs compiles without Node's types, so it uses no `node:` module and no `Buffer`", () => {
  typeCheck("--project", "tsconfig.core.json");
});

test("the types fit the frameworks' own", () => {
  const flags = ["--ignoreConfig", "--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node"];
  typeCheck(...flags, "test/support/usage.ts");
});
