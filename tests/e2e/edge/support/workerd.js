// Bundles a Worker as Wrangler would, and serves it with workerd. Its only way out is to the bank.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { build } from "esbuild";
import workerd from "workerd";
import { REPOSITORY } from "../../../../host/js/test/support/world.js";
import { PROJECT } from "./project.js";

const NO_NODE = ["no_nodejs_compat", "no_nodejs_compat_v2"];

/** Fails on any import of Node's. Gives the folder. */
export async function bundle(entry, alias) {
  const folder = mkdtempSync(join(PROJECT, "worker-"));
  await build({
    entryPoints: { worker: entry },
    outdir: join(folder, "modules"),
    bundle: true,
    format: "esm",
    platform: "browser",
    conditions: ["workerd", "worker"],
    external: ["cloudflare:workers"],
    loader: { ".wasm": "copy", ".toml": "text" },
    alias,
    // For the frameworks, which the project has not installed.
    nodePaths: [join(REPOSITORY, "host/js/node_modules")],
  });
  return folder;
}

/** The Worker's class `name` is bound as `OBJECTS`, and its storage outlasts `kill`. */
export async function serve(folder, name, bankAddress, flags = NO_NODE) {
  const wasm = readdirSync(join(folder, "modules")).filter((file) => file.endsWith(".wasm"));
  mkdirSync(join(folder, "storage"), { recursive: true });
  writeFileSync(
    join(folder, "config.capnp"),
    `using Workerd = import "/workerd/workerd.capnp";
    const config :Workerd.Config = (
      sockets = [(name = "http", address = "127.0.0.1:0", http = (), service = "main")],
      services = [
        (name = "bank", external = (address = "${bankAddress}", http = ())),
        (name = "storage", disk = (path = "storage", writable = true)),
        (name = "main", worker = (
          modules = [
            (name = "worker.js", esModule = embed "modules/worker.js"),
            ${wasm.map((file) => `(name = "${file}", wasm = embed "modules/${file}")`)}
          ],
          compatibilityDate = "2026-12-01",
          compatibilityFlags = ${JSON.stringify(flags)},
          globalOutbound = "bank",
          bindings = [(name = "OBJECTS", durableObjectNamespace = "${name}"), (name = "BANK", text = "http://bank")],
          durableObjectNamespaces = [(className = "${name}", uniqueKey = "objects", enableSql = true)],
          durableObjectStorage = (localDisk = "storage"),
        )),
      ],
    );`,
  );
  const stdio = ["ignore", "inherit", "inherit", "pipe"];
  const child = spawn(workerd.default, ["serve", "config.capnp", "--control-fd=3"], { cwd: folder, stdio });
  const ended = once(child, "exit");
  const [line] = await Promise.race([once(createInterface(child.stdio[3]), "line"), ended]);
  if (typeof line !== "string") throw new Error("workerd did not start");
  const { port } = JSON.parse(line);
  return {
    /** Calls a method of the object of that name. */
    async ask(object, method, ...args) {
      const body = JSON.stringify({ object, method, args });
      const response = await fetch(`http://127.0.0.1:${port}`, { method: "POST", body });
      if (!response.ok) throw new Error(await response.text());
      return (await response.json()).value;
    },
    kill() {
      child.kill("SIGKILL");
      return ended;
    },
  };
}
