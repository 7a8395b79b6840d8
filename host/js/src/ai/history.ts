// What the messages of a run say about one tool call.

import type { ModelMessage } from "ai";
import { sha256 } from "../node/wasm/cache.js";

function parts(message: ModelMessage | undefined) {
  return typeof message?.content === "string"
    ? [{ type: "text" as const, text: message.content }]
    : (message?.content ?? []);
}

/** If the call is being run because a person approved it, the position of the message that made it. */
export function approvedAt(toolCallId: string, messages: ModelMessage[]): number | undefined {
  const last = [...parts(messages.at(-1))];
  if (last.some((part) => part.type === "tool-result" && part.toolCallId === toolCallId)) return undefined;
  const approvals = last.flatMap((part) =>
    part.type === "tool-approval-response" && part.approved ? part.approvalId : [],
  );
  const at = messages.findLastIndex((message) =>
    parts(message).some(
      (part) =>
        part.type === "tool-approval-request" && part.toolCallId === toolCallId && approvals.includes(part.approvalId),
    ),
  );
  return at < 0 ? undefined : at;
}

/**
 * Some models give every call one id, so the id also names the point in the conversation: what the user has said and
 * which calls came before. Results and the model's prose are left out, since they differ when a run is replayed.
 */
export function callId(toolCallId: string, messages: ModelMessage[]): string {
  const before = messages.slice(0, approvedAt(toolCallId, messages));
  const landmarks = before.flatMap((message) =>
    parts(message).flatMap((part) => {
      if (part.type === "tool-call") return [[part.toolCallId, part.toolName]];
      return message.role === "user" ? [[part.type === "text" ? part.text : ""]] : [];
    }),
  );
  // Some providers pack kilobytes of their own state into an id.
  return `${toolCallId.slice(0, 64)}@${sha256(JSON.stringify([toolCallId, landmarks])).slice(0, 24)}`;
}

/** The ids of the calls in the model's last message that a person refused. */
export function deniedCalls(messages: ModelMessage[]): string[] {
  const at = messages.findLastIndex((message) => message.role === "assistant");
  return messages
    .slice(at + 1)
    .flatMap((message) =>
      parts(message).flatMap((part) =>
        part.type === "tool-result" && part.output.type === "execution-denied"
          ? callId(part.toolCallId, messages.slice(0, at))
          : [],
      ),
    );
}
