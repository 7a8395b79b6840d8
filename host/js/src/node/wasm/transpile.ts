import { messageOf } from "../../core/errors.js";

/** What jco makes of a component. */
export interface Bindings {
  /** An ES module that exports `instantiate`. */
  source: string;
  /** Each core module, as its place in the component, or in base64 if jco made it. */
  modules: Record<string, [start: number, end: number] | string>;
}

export async function transpile(component: Buffer): Promise<Bindings> {
  const jco = await import("@bytecodealliance/jco-transpile").catch((cause: unknown) => {
    throw new Error("a component of your own needs the optional dependency `@bytecodealliance/jco-transpile`", {
      cause,
    });
  });
  const { files, exports } = await jco
    .transpileBytes(component, {
      name: "guard",
      instantiation: "sync",
      emitTypescriptDeclarations: false,
      nodejsCompat: false,
      perfSyncFastPath: true,
      // A composed component's adapters copy between memories, which Node 22 can do by itself.
      multiMemory: true,
    })
    .catch((cause: unknown) => {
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
