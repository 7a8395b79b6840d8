// One story: on Bun and Deno, and on Node once the program has been bundled or traced and moved.

import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { nodeFileTrace } from "@vercel/nft";
import { build } from "esbuild";
import { startPostgres } from "../../../host/js/test/support/database.js";
import { Bank, cli, folder, policies, REPOSITORY } from "../../../host/js/test/support/world.js";
import { HERE, inProject, PROJECT, run, serveBank } from "./support/project.js";

const AGENT = inProject("programs/agent.js");
const tool = (name) => join(HERE, "node_modules/.bin", name);

/** The charge is made and its answer is lost. A second life, which can read charges back, is told of it. */
async function tellStory(t, program, args, cwd, LEDGER = join(folder(t), "ledger.db")) {
  const service = await serveBank({ bank: new Bank("lose-answer") });
  const { bank } = service;
  const POLICY = policies.readBack.replace("[tool.read_back]", 'max_wait = "100ms"\n$&');
  const live = async () =>
    JSON.parse(await run(program, args, { cwd, env: { BANK: service.address, LEDGER, POLICY } }));
  const { list } = bank;
  bank.list = () => ({ data: [] });
  assert.equal(await live(), "OutcomeUnknownError");
  bank.list = list;
  assert.deepEqual([await live(), bank.requests], [{ id: "ch_1", amount: 500 }, 1]);

  const { id } = JSON.parse(cli("list", "--scope", "run-1", "--ledger", LEDGER, "--json"));
  assert.match(cli("show", id, "--ledger", LEDGER, "--json"), /"account": ?18446744073709551617\b/);
}

const RUNTIMES = {
  Bun: [tool("bun"), "--no-install"],
  Deno: [tool("deno"), "run", "--cached-only", "-R", "-W", "-E", "-S", "-N=127.0.0.1"],
};

for (const [name, [program, ...flags]] of Object.entries(RUNTIMES)) {
  test(name, (t) => tellStory(t, program, [...flags, AGENT]));
}

for (const [format, name] of [
  ["esm", "agent.mjs"],
  ["cjs", "agent.cjs"],
]) {
  test(`bundled by esbuild into one file of ${format}, with no node_modules in reach`, async (t) => {
    const away = folder(t);
    const outfile = join(away, name);
    const { warnings } = await build({
      entryPoints: [AGENT],
      outfile,
      bundle: true,
      platform: "node",
      format,
      minify: true,
    });
    assert.deepEqual([warnings, readdirSync(away)], [[], [name]]);
    t.diagnostic(`bundled: ${statSync(outfile).size} bytes`);
    await tellStory(t, process.execPath, [name], away);
  });
}

test("traced by @vercel/nft, with only the files that it found", async (t) => {
  const away = folder(t);
  const { fileList } = await nodeFileTrace([AGENT], { base: PROJECT });
  for (const file of fileList) cpSync(join(PROJECT, file), join(away, file));
  await tellStory(t, process.execPath, ["agent.js"], away);
});

test("a bundle takes the oldest `pg` that the package allows and leaves the transpiler, and reaches PostgreSQL from each runtime", async (t) => {
  const away = folder(t);
  const nodePaths = [join(REPOSITORY, "host/js/node_modules")];
  const alias = { pg: join(HERE, "node_modules/oldest-pg") };
  const outfile = join(away, "agent.cjs");
  const { metafile } = await build({
    entryPoints: [AGENT],
    outfile,
    bundle: true,
    platform: "node",
    nodePaths,
    alias,
    // Old versions of `pg` name this optional package in a way that a bundler takes for a need.
    external: ["pg-native"],
    metafile: true,
  });
  assert.doesNotMatch(Object.keys(metafile.inputs).join(), /jco-transpile/);
  const manifest = (path) => JSON.parse(readFileSync(join(path, "package.json"), "utf8"));
  assert.equal(manifest(join(PROJECT, "node_modules/onceguard")).peerDependencies.pg, `^${manifest(alias.pg).version}`);
  const server = await startPostgres();
  t.after(server.stop);
  for (const [program, ...flags] of [[process.execPath], ...Object.values(RUNTIMES)]) {
    await server.tell("sql postgres SET client_min_messages = warning; DROP SCHEMA IF EXISTS onceguard CASCADE");
    await tellStory(t, program, [...flags, outfile], away, `${server.url}?connect_timeout=60`);
  }
});
