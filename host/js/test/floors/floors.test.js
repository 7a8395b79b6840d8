import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { test } from "node:test";
import { agentOf as ai } from "../support/frameworks/ai.js";
import { graphOf, agentOf as langchain } from "../support/frameworks/langchain.js";
import { agentOf as mastra } from "../support/frameworks/mastra.js";
import { agentOf as openaiAgents } from "../support/frameworks/openai-agents.js";
import { stories } from "../support/stories.js";
import project from "./package.json" with { type: "json" };
import "../mcp.test.js";

test("the frameworks are the floors, and not the newest versions", () => {
  const beside = createRequire(import.meta.resolve("../../dist/ai/index.js"));
  assert.equal(beside("ai/package.json").version, project.dependencies.ai);
});

for (const [name, agentOf] of Object.entries({ ai, langchain, graphOf, mastra, openaiAgents })) stories(name, agentOf);
