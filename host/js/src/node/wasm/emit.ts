// A component as modules that a program imports, so that no file is looked for when it runs.

import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { TRANSPILED_FORMAT } from "../../core/component.js";
import type { Prepared } from "./prepare.js";

const TYPES = "declare const guard: { format: number };\nexport default guard;\n";

/** workerd compiles only the `.wasm` files that are imported, and other bundlers keep only what is in JavaScript. */
export async function emit({ source, modules }: Prepared, folder: string): Promise<void> {
  const entry = (imports: string[], values: string[]) => {
    const members = modules.map(([name], at) => `${JSON.stringify(name)}: ${values[at]}`).join(", ");
    const exported = `export default { format: ${TRANSPILED_FORMAT}, instantiate, modules: { ${members} } };\n`;
    return ['import { instantiate } from "./bindings.js";', ...imports, exported].join("\n");
  };
  const files: [string, string | Buffer][] = [
    ...modules.map(([, bytes], at): [string, Buffer] => [`core${at}.wasm`, bytes]),
    ["bindings.js", source],
    [
      "workerd.js",
      entry(
        modules.map((_, at) => `import core${at} from "./core${at}.wasm";`),
        modules.map((_, at) => `core${at}`),
      ),
    ],
    [
      "node.js",
      entry(
        [],
        modules.map(([, bytes]) => `"${gzipSync(bytes).toString("base64")}"`),
      ),
    ],
    ["workerd.d.ts", TYPES],
    ["node.d.ts", TYPES],
  ];
  await mkdir(folder, { recursive: true });
  for (const [name, content] of files) await writeFile(join(folder, name), content);
}
