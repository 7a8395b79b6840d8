// A project that has installed the package from its tarball, and the service that its programs write to.

import { execFile } from "node:child_process";
import { once } from "node:events";
import { copyFileSync } from "node:fs";
import { createServer } from "node:http";
import { basename, join } from "node:path";
import { json } from "node:stream/consumers";
import { promisify } from "node:util";
import { REPOSITORY, required } from "../../../../host/js/test/support/world.js";

export const PROJECT = required("EDGE_PROJECT");
export const HERE = join(import.meta.dirname, "..");

/** Copies a program into the project, where its imports find the installed package. */
export function inProject(program) {
  const path = join(PROJECT, basename(program));
  copyFileSync(join(HERE, program), path);
  return path;
}

export async function run(program, args, { cwd = PROJECT, env } = {}) {
  const quiet = { DO_NOT_TRACK: "1", DENO_NO_UPDATE_CHECK: "1", NO_COLOR: "1" };
  const own = { PATH: process.env.PATH, HOME: join(PROJECT, "home"), ...quiet, ...env };
  return (await promisify(execFile)(program, args, { cwd, env: own })).stdout;
}

/** The checkout's copy of the command, since only the checkout has the transpiler. */
export function transpile(...args) {
  const env = { ONCEGUARD_CACHE: join(REPOSITORY, "target/js-bindings") };
  return run(process.execPath, [join(REPOSITORY, "host/js/dist/node/command.js"), ...args], { env });
}

/** Serves `service.bank`. One of its faults cuts the connection. */
export async function serveBank(service) {
  const server = createServer(async (request, response) => {
    const args = await json(request);
    try {
      response.end(JSON.stringify(await service.bank[request.url.slice(1)](args)));
    } catch {
      request.socket.destroy();
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  server.unref();
  return Object.assign(service, { address: `127.0.0.1:${server.address().port}` });
}
