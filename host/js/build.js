// Fills dist/ with the compiled source and with what it takes from the Rust host, all as modules that bundlers follow.

import { execFileSync } from "node:child_process";
import { copyFileSync, readFileSync, rmSync, writeFileSync } from "node:fs";

process.chdir(import.meta.dirname);
rmSync("dist", { recursive: true, force: true });
execFileSync(process.execPath, ["node_modules/typescript/bin/tsc"], { stdio: "inherit" });
copyFileSync("../../LICENSE", "LICENSE");

const { prepare } = await import("./dist/node/wasm/prepare.js");
const { emit } = await import("./dist/node/wasm/emit.js");
await emit(await prepare("../rust/guard.wasm", undefined, "../../target/js-bindings"), "dist/built-in");
const schema = readFileSync("../rust/src/ledger/postgres/schema.sql", "utf8");
writeFileSync("dist/built-in/schema.js", `export default ${JSON.stringify(schema)};\n`);
