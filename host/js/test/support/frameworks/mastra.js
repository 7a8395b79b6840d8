import { Agent } from "@mastra/core/agent";
import { noopLogger } from "@mastra/core/logger";
import { createTool } from "@mastra/core/tools";
import { closingNotice, guardTools } from "onceguard/mastra";
import { mapTools, script } from "../script.js";
import { modelOf } from "./model.js";

process.env.MASTRA_TELEMETRY_DISABLED = "1";

export function agentOf({ guard, tools: given, options, more, answer }) {
  const make = (id, { schema, run, extra }) => [
    id,
    createTool({ id, description: id, inputSchema: schema, execute: async (...call) => run(...call), ...extra }),
  ];
  const plain = { ...Object.fromEntries(mapTools(given, make)), ...more };
  const tools = guard ? guardTools(guard, plain, options) : plain;
  let playing;
  const outputProcessors = guard ? [closingNotice(guard)] : [];
  const model = modelOf(() => playing, answer);
  const agent = new Agent({ id: "clerk", name: "clerk", instructions: "Serve.", model, tools, outputProcessors });
  agent.__setLogger(noopLogger);
  async function run(steps, { scope = "chat", signal, start = (it) => agent.generate("Go on.", it) } = {}) {
    playing = script(steps);
    const result = await start({ maxSteps: 20, abortSignal: signal, memory: { thread: scope, resource: "ann" } });
    return { shown: playing.shown, closing: await result.text, result };
  }
  return { run, agent, through: tools };
}
