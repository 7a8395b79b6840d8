import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage } from "@langchain/core/messages";
import { tool } from "@langchain/core/tools";
import { MemorySaver, MessagesAnnotation, StateGraph } from "@langchain/langgraph";
import { ToolNode, toolsCondition } from "@langchain/langgraph/prebuilt";
import { createAgent } from "langchain";
import { Adapter } from "onceguard/adapter";
import { closingNotice, guardTools } from "onceguard/langchain";
import { mapTools, script, textOf, trailing } from "../script.js";

for (const name of ["LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"]) {
  delete process.env[name];
}

class ScriptedModel extends BaseChatModel {
  _llmType() {
    return "scripted";
  }

  bindTools() {
    return this;
  }

  async _generate(messages) {
    const results = trailing(messages, ({ type }) => type === "tool").map(({ content }) => textOf(content));
    const calls = this.playing.next(results);
    return {
      generations: [{ text: "", message: new AIMessage({ content: calls.length ? "" : "Done.", tool_calls: calls }) }],
    };
  }
}

function harness({ guard, tools: given, options, more = [] }, build) {
  const make = (name, { schema, run, extra }) =>
    tool(async (...call) => run(...call), { name, description: name, schema, ...extra });
  const plain = [...mapTools(given, make), ...more];
  const [model, tools] = [new ScriptedModel({}), guard ? guardTools(guard, plain, options) : plain];
  const graph = build(model, tools, new MemorySaver());
  async function run(steps, { scope = "chat", signal, input = { messages: "Go on." }, durability } = {}) {
    const playing = script(steps);
    model.playing = playing;
    const state = await graph.invoke(input, { configurable: { thread_id: scope }, signal, durability });
    return { shown: playing.shown, closing: state.messages.at(-1).text, state };
  }
  return { run, graph, through: tools };
}

export function agentOf({ middleware = [], ...setup }) {
  const all = setup.guard ? [...middleware, closingNotice(setup.guard)] : middleware;
  return harness(setup, (model, tools, checkpointer) => createAgent({ model, tools, checkpointer, middleware: all }));
}

/** A graph of one's own, in which one task runs all the calls of a step. */
export function graphOf({ nodeOptions, ...setup }) {
  const close = async (_, { configurable }) => {
    const notice = setup.guard && (await new Adapter(setup.guard, []).closingNotice(configurable.thread_id));
    return notice ? { messages: [new AIMessage(notice)] } : {};
  };
  return harness(setup, (model, tools, checkpointer) =>
    new StateGraph(MessagesAnnotation)
      .addNode("model", async ({ messages }) => ({ messages: [await model.invoke(messages)] }))
      .addNode("tools", new ToolNode(tools, { handleToolErrors: !nodeOptions }), nodeOptions)
      .addNode("close", close)
      .addEdge("__start__", "model")
      .addConditionalEdges("model", toolsCondition, { tools: "tools", __end__: "close" })
      .addEdge("tools", "model")
      .compile({ checkpointer }),
  );
}
