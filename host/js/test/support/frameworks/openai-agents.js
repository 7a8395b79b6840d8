import { Agent, Runner, setTraceProcessors, tool, Usage } from "@openai/agents";
import { guardAgent } from "onceguard/openai-agents";
import { mapTools, script, textOf, trailing } from "../script.js";

// Importing the SDK sets up a processor that would send traces away.
setTraceProcessors([]);

export function toolsOf(tools) {
  const errorFunction = (_, error) => error.message;
  return mapTools(tools, (name, { schema, run, extra }) =>
    tool({ name, description: name, parameters: schema, execute: (args) => run(args), errorFunction, ...extra }),
  );
}

export function agentOf({ guard, tools, options, settings, tracingDisabled = true }) {
  let playing;
  const model = {
    async getResponse({ input }) {
      const results = trailing(input, ({ type }) => type === "function_call_result");
      const output = playing
        .next(results.map(({ output }) => textOf(output)))
        .map(({ name, args, id }) => ({ type: "function_call", name, callId: id, arguments: JSON.stringify(args) }));
      const content = [{ type: "output_text", text: "Done." }];
      if (output.length === 0) output.push({ type: "message", role: "assistant", status: "completed", content });
      return { output, usage: new Usage({ requests: 1, inputTokens: input.length, outputTokens: 1 }) };
    },
  };
  const agent = new Agent({ name: "clerk", tools: toolsOf(tools), ...settings });
  if (guard) guardAgent(guard, agent, options);
  const runner = new Runner({ modelProvider: { getModel: () => model }, tracingDisabled });
  const history = [];
  async function run(steps, { scope = "chat", signal, state, first = agent } = {}) {
    playing = script(steps);
    history.push({ role: "user", content: "Go on." });
    const start = () => runner.run(first, state ?? [...history], { signal, maxTurns: 20 });
    const result = await (guard ? guard.scope(scope, start) : start());
    const closing = result.outputGuardrailResults.map(({ output }) => output.outputInfo).join("");
    return { shown: playing.shown, closing, result };
  }
  return { run, through: agent };
}
