import assert from "node:assert/strict";
import { test } from "node:test";
import { agentOf as ai, ORIGIN } from "../support/frameworks/ai.js";
import { graphOf, agentOf as langchain } from "../support/frameworks/langchain.js";
import { agentOf as mastra } from "../support/frameworks/mastra.js";
import { agentOf as openaiAgents } from "../support/frameworks/openai-agents.js";
import { stories } from "../support/stories.js";
import "../mcp.test.js";

test("the frameworks are the floors, and not the newest versions", () => {
  assert.match(ORIGIN, /\/floors\/node_modules\//);
});

for (const [name, agentOf] of Object.entries({ ai, langchain, graphOf, mastra, openaiAgents })) stories(name, agentOf);
