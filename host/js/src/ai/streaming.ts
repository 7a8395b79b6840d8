// Tools that give several outputs while they work.

/** A tool that streams gives its result last. */
export async function lastOutput(output: unknown, onOutput?: (output: unknown) => void): Promise<unknown> {
  if (typeof output !== "object" || output === null || !(Symbol.asyncIterator in output)) return output;
  let last: unknown;
  for await (last of output as AsyncIterable<unknown>) onOutput?.(last);
  return last;
}

/** Yields the outputs that `run` reports while it works, and then its result. */
export async function* streamed(
  run: (onOutput: (output: unknown) => void) => Promise<unknown>,
): AsyncGenerator<unknown> {
  const waiting: unknown[] = [];
  let wake = () => {};
  let ended = false;
  const result = run((output) => {
    waiting.push(output);
    wake();
  });
  const end = () => {
    ended = true;
    wake();
  };
  result.then(end, end);
  let last: { output: unknown } | undefined;
  while (waiting.length > 0 || !ended) {
    if (waiting.length > 0) {
      last = { output: waiting.shift() };
      yield last.output;
    } else {
      await new Promise<void>((resolve) => {
        wake = resolve;
      });
    }
  }
  const output = await result;
  if (!last || last.output !== output) yield output;
}
