// A scripted model's part and the bank's tools, in a form that belongs to no framework.

import { z } from "zod";
import { ORDER } from "./world.js";

export const CHARGE = ["charge", ORDER];

/**
 * Each step is a call `[tool, args, id?]`, a list of calls, or a function from what the model was last shown to either.
 * `next` takes the texts of the results that have just come, and gives the next calls, or none at the end.
 */
export function script(steps) {
  let at = 0;
  const shown = [];
  return {
    shown,
    next(results) {
      shown.push(...results);
      const given = steps[at++] ?? [];
      const step = typeof given === "function" ? given(shown.at(-1)) : given;
      const calls = typeof step[0] === "string" ? [step] : step;
      return calls.map(([name, args, id = `toolu_${crypto.randomUUID()}`]) => ({ name, args, id }));
    },
  };
}

/** Content as the model reads it: a string, a block, a list of blocks or JSON. */
export function textOf(content) {
  if (Array.isArray(content)) return content.map(textOf).join("\n");
  return typeof content === "string" ? content : (content.text ?? JSON.stringify(content));
}

/** The items at the end of a list that pass a test. */
export function trailing(items, passes) {
  return items.slice(items.findLastIndex((item) => !passes(item)) + 1);
}

/** `extra` is given to the framework with a tool, as its own settings. */
export function bankTools(bank, charge = {}) {
  return {
    charge: {
      schema: z.object({ customer: z.string(), amount: z.number(), note: z.string().default("") }),
      run: (args) => bank.charge(args),
      ...charge,
    },
    list_charges: {
      schema: z.object({ customer: z.string(), limit: z.number().default(10) }),
      run: ({ limit, ...filter }) => ({ data: bank.list(filter).data.filter((_, index) => index < limit) }),
    },
    refund: { schema: z.object({ charge: z.string() }), run: (args) => bank.refund(args) },
  };
}

export function mapTools(tools, make) {
  return Object.entries(tools).map(([name, tool]) => make(name, tool));
}
