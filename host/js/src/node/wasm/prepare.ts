// From a component's file to code that may be run: checked, transpiled, and with its memories capped.

import { MAX_MEMORY_BYTES } from "../../core/component.js";
import { ComponentError, messageOf } from "../../core/errors.js";
import type { GuardOptions, Path } from "../../guard/options.js";
import { pathOf, readUpTo } from "../files.js";
import { checkTrust, readKeys } from "../trust.js";
import { capMemories, checkImports, checkIsComponent } from "./binary.js";
import { cachedBindings } from "./cache.js";

const MAX_COMPONENT_BYTES = 64 << 20;

export interface Prepared {
  /** An ES module that exports `instantiate`. */
  source: string;
  modules: [name: string, bytes: Buffer][];
  /** Present if it was checked against trusted keys. */
  recordRevision: (() => Promise<void>) | undefined;
}

export async function prepare(
  given: Path | Uint8Array,
  trust: GuardOptions["trust"],
  cache: string | false,
  warn: (problem: Error) => void = () => {},
): Promise<Prepared> {
  const trusted = trust === undefined ? undefined : await readKeys([trust].flat());
  try {
    // Bytes are copied, so that those that were checked are those that run.
    const component = given instanceof Uint8Array ? Buffer.from(given) : await readUpTo(given, MAX_COMPONENT_BYTES);
    const recordRevision = trusted && (await checkTrust(component, trusted));
    checkIsComponent(component);
    checkImports(component);
    const { source, modules: places } = await cachedBindings(component, cache, warn);
    const modules = Object.entries(places).map(([name, place]): [string, Buffer] => {
      const bytes = typeof place === "string" ? Buffer.from(place, "base64") : component.subarray(...place);
      return [name, capMemories(bytes, MAX_MEMORY_BYTES)];
    });
    return { source, modules, recordRevision };
  } catch (cause) {
    throw unloadable(given, cause);
  }
}

export function unloadable(given: Path | Uint8Array, cause: unknown): ComponentError {
  const name = given instanceof Uint8Array ? "" : ` \`${pathOf(given)}\``;
  return new ComponentError(`cannot load the component${name}: ${messageOf(cause)}`, { cause });
}
