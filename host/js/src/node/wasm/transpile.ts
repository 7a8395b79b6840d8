import { messageOf } from "../../core/errors.js";

/** What jco makes of a component. */
export interface Bindings {
  /** An ES module that exports `instantiate`. */
  source: string;
  /** Each core module, as its place in the component, or in base64 if jco made it. */
  modules: Record<string, [start: number, end: number] | string>;
}

// It is over 100 MB, and cannot be bundled. A name that is not written in the `import` keeps bundlers from trying.
const JCO = "@bytecodealliance/jco-transpile";
const JCO_VERSION = "0.25.0";
const OPTIONS = {
  name: "guard",
  instantiation: "sync",
  emitTypescriptDeclarations: false,
  nodejsCompat: false,
  perfSyncFastPath: true,
  // A composed component's adapters copy between memories, which Node 22 can do by itself.
  multiMemory: true,
} as const;

/** With the component, all that the bindings depend on. */
export const RECIPE = JSON.stringify([JCO_VERSION, OPTIONS]);

export async function transpile(component: Buffer): Promise<Bindings> {
  const jco: typeof import("@bytecodealliance/jco-transpile") = await import(JCO).catch((cause: unknown) => {
    throw new Error(`a component of your own needs a transpiler; run \`npm install ${JCO}@${JCO_VERSION}\``, { cause });
  });
  const { files, exports } = await jco.transpileBytes(component, OPTIONS).catch((cause: unknown) => {
    throw new Error(`it is not valid: ${messageOf(cause)}`, { cause });
  });
  for (const wanted of ["hooks", "review"]) {
    if (!exports.some(([name]) => name.startsWith(`onceguard:guard/${wanted}@0.1.`))) {
      throw new Error(`it is not a guard of this version: it does not export \`onceguard:guard/${wanted}@0.1.0\``);
    }
  }
  const bindings: Bindings = { source: Buffer.from(files["guard.js"] ?? []).toString(), modules: {} };
  for (const [name, bytes] of Object.entries(files).filter(([name]) => name.endsWith(".wasm"))) {
    const start = component.indexOf(bytes);
    bindings.modules[name] = start < 0 ? Buffer.from(bytes).toString("base64") : [start, start + bytes.length];
  }
  return bindings;
}
