// Fills dist/: the compiled source, the component, and its bindings, so that the built-in guard starts without jco.

import { execFileSync } from "node:child_process";
import { copyFileSync, readFileSync, rmSync, writeFileSync } from "node:fs";

process.chdir(import.meta.dirname);
rmSync("dist", { recursive: true, force: true });
execFileSync(process.execPath, ["node_modules/typescript/bin/tsc"], { stdio: "inherit" });
copyFileSync("../../LICENSE", "LICENSE");
copyFileSync("../rust/guard.wasm", "dist/guard.wasm");

const { cachedBindings } = await import("./dist/node/wasm/cache.js");
const bindings = await cachedBindings(readFileSync("dist/guard.wasm"), "../../target/js-bindings");
writeFileSync("dist/guard.bindings.json", JSON.stringify(bindings));
