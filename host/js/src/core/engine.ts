// A configured component on a ledger. It runs each hook as one transaction.

import { type Component, type Instance, MAX_MEMORY_BYTES } from "./component.js";
import { ComponentError, messageOf, PolicyError } from "./errors.js";
import { FlushError, type Ledger } from "./ledger.js";
import type { ToolDefinition } from "./types.js";
import type { Document, Exports, LedgerImports } from "./wit.js";

/** How often a flush is tried before its hook has failed. */
const MAX_FLUSHES = 3;
/** A WebAssembly memory never shrinks, so an instance that grew by more than this is dropped. */
const MAX_GROWTH_BYTES = 16 << 20;

/** What `configure` answers. */
export interface Settings {
  tools: ToolDefinition[];
  fallback: string;
  "policy-digest": string;
  "max-value-bytes": number;
  "label-sources"?: boolean;
}

/** `now` is the ledger's time, if it keeps one. */
export type Hook<T> = (exports: Exports, now?: number) => T;

/** One hook's use of the ledger. */
interface Access {
  /** After a fault the guest is answered "nothing" until it returns. */
  fault?: unknown;
  flush: boolean;
  writtenBytes: number;
}

/** The guest trapped, ran away or broke the interface. */
class Breakdown extends ComponentError {
  constructor(cause: unknown) {
    super(`the guard failed: ${messageOf(cause)}`, { cause });
  }
}

export class Engine {
  readonly settings: Settings;
  readonly #component: Component;
  readonly #ledger: Ledger;
  readonly #configuration: [Document[], string];
  #idle?: { instance: Instance; configuredBytes: number };
  /** Absent outside a hook: `configure` has no ledger. */
  #access?: Access;

  constructor(component: Component, ledger: Ledger, policies: Document[], options: string) {
    this.#component = component;
    this.#ledger = ledger;
    this.#configuration = [policies, options];
    const { settings, ...idle } = this.#instantiate();
    this.settings = settings;
    this.#idle = idle;
  }

  #instantiate(): { instance: Instance; configuredBytes: number; settings: Settings } {
    try {
      return this.#component.watch(() => {
        const instance = this.#component.instantiate(this.#imports());
        const settings: Settings = { tools: [], ...JSON.parse(instance.hooks.configure(...this.#configuration)) };
        if (typeof settings.fallback !== "string" || !Number.isInteger(settings["max-value-bytes"])) {
          throw new Error("`configure` gave a malformed answer");
        }
        return { instance, configuredBytes: instance.memoryBytes(), settings };
      });
    } catch (error) {
      throw refusalOfPolicy(error) ?? new Breakdown(error);
    }
  }

  /**
   * Runs a hook, commits it, and flushes if it asked. If `keep` says no to its result, nothing is committed.
   * A `FlushError` means that it may have been committed all the same.
   */
  async run<T>(hook: Hook<T>, keep: (result: T) => boolean = () => true): Promise<T> {
    const { result, flush } = await this.#ledger.transact(
      (now) => this.#runOnce((exports) => hook(exports, now)),
      (ran) => keep(ran.result),
    );
    if (flush && keep(result)) await this.#flush();
    return result;
  }

  async #flush(triesLeft = MAX_FLUSHES): Promise<void> {
    try {
      await this.#ledger.flush();
    } catch (error) {
      if (triesLeft === 1 || !(error instanceof FlushError)) throw error;
      await this.#flush(triesLeft - 1);
    }
  }

  #runOnce<T>(hook: Hook<T>): { result: T; flush: boolean } {
    const borrowed = this.#idle ?? this.#instantiate();
    const access: Access = { flush: false, writtenBytes: 0 };
    // The instance is given back only if its hook returns.
    this.#idle = undefined;
    this.#access = access;
    let result: T;
    try {
      result = this.#component.watch(() => hook(borrowed.instance));
    } catch (error) {
      throw access.fault ?? new Breakdown(error);
    } finally {
      this.#access = undefined;
    }
    if (borrowed.instance.memoryBytes() - borrowed.configuredBytes <= MAX_GROWTH_BYTES) this.#idle = borrowed;
    if (access.fault) throw access.fault;
    return { result, flush: access.flush };
  }

  #imports(): LedgerImports {
    const ledger = this.#ledger;
    const use = <T>(operation: (access: Access) => T): T | undefined => {
      const access = this.#access;
      if (!access || access.fault) return undefined;
      try {
        ledger.begin();
        return operation(access);
      } catch (fault) {
        access.fault = fault;
        return undefined;
      }
    };
    return {
      get: (key) => use(() => ledger.get(key)),
      scan: (prefix, after, limit) => use(() => ledger.scan(prefix, after, limit)) ?? [],
      put: (key, value) => {
        this.#admit(key, value ?? "");
        use(() => ledger.put(key, value));
      },
      log: (event) => {
        this.#admit("", event);
        use(() => ledger.log(event));
      },
      requireFlush: () => {
        use((access) => Object.assign(access, { flush: true }));
      },
    };
  }

  /** Traps the guest on what some ledger or host could not hold. */
  #admit(key: string, text: string): void {
    if (/[^ -~]/.test(key)) throw new Error("it stored a key that is not printable ASCII");
    if (text.includes("\0")) throw new Error("it stored a value that holds NUL");
    if (!this.#access) return;
    this.#access.writtenBytes += key.length + text.length;
    if (this.#access.writtenBytes > MAX_MEMORY_BYTES) {
      throw new Error(`it stored more than ${MAX_MEMORY_BYTES} bytes in one hook`);
    }
  }
}

/** jco throws a result's error case, bare or as the `payload` of an error. */
function refusalOfPolicy(thrown: unknown): PolicyError | undefined {
  try {
    return new PolicyError(JSON.parse((thrown as { payload?: string }).payload ?? (thrown as string)).diagnostics);
  } catch {
    return undefined;
  }
}
