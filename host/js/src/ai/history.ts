// What the messages of a run say about one tool call.

import type { ModelMessage } from "ai";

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
 * Some models give every call one id, so a call is also known by its point in the conversation: what the user has said
 * and which calls came before. Results and the model's prose are left out, since they differ in a replay.
 */
export function positionOf(toolCallId: string, messages: ModelMessage[]): string[][] {
  const before = messages.slice(0, approvedAt(toolCallId, messages));
  return before.flatMap((message) =>
    parts(message).flatMap((part) => {
      if (part.type === "tool-call") return [[part.toolCallId, part.toolName]];
      return message.role === "user" ? [[part.type === "text" ? part.text : ""]] : [];
    }),
  );
}

/** The calls in the model's last message that a person refused. */
export function deniedCalls(messages: ModelMessage[]): { id: string; position: unknown }[] {
  const at = messages.findLastIndex((message) => message.role === "assistant");
  return messages
    .slice(at + 1)
    .flatMap((message) =>
      parts(message).flatMap((part) =>
        part.type === "tool-result" && part.output.type === "execution-denied"
          ? { id: part.toolCallId, position: positionOf(part.toolCallId, messages.slice(0, at)) }
          : [],
      ),
    );
}
