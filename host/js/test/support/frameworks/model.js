// A scripted model of the AI SDK's third interface, which versions 6 and 7 and Mastra all take.

import { responding } from "../responding.js";
import { textOf } from "../script.js";

/** `current` gives the script that is being played. */
export function modelOf(current, answer = "Done.") {
  const next = ({ prompt }) => {
    const results = prompt
      .flatMap(({ role, content }) => (role === "tool" ? content : []))
      .slice(current().shown.length);
    const calls = current()
      .next(results.map(({ output }) => textOf(output.value)))
      .map(({ name, args, id }) => ({
        type: "tool-call",
        toolName: name,
        toolCallId: id,
        input: JSON.stringify(args),
      }));
    return { calls, finishReason: { unified: calls.length > 0 ? "tool-calls" : "stop" } };
  };
  return {
    specificationVersion: "v3",
    provider: "scripted",
    modelId: "scripted",
    supportedUrls: {},
    ...responding(next, answer),
  };
}
