// A value that the work started under it can see.

export interface Variable<T> {
  run<R>(value: T, work: () => R): R;
  getStore(): T | undefined;
}

interface MaybeNode {
  process?: { getBuiltinModule?(name: string): { AsyncLocalStorage: new <T>() => Variable<T> } | undefined };
}

// Asked for and not imported, since a Worker without `nodejs_compat` cannot load a module that imports it.
const hooks = (globalThis as MaybeNode).process?.getBuiltinModule?.("node:async_hooks");

/** If not, a variable is seen only until the work's first `await`. */
export const FOLLOWS_AWAIT = hooks !== undefined;

export function newVariable<T>(): Variable<T> {
  if (hooks) return new hooks.AsyncLocalStorage<T>();
  let current: T | undefined;
  return {
    getStore: () => current,
    run(value, work) {
      const outer = current;
      current = value;
      try {
        return work();
      } finally {
        current = outer;
      }
    },
  };
}
