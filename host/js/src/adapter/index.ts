// The base on which every adapter for a framework stands. examples/recipes/javascript.md has an example.

export { Adapter } from "./adapter.js";
export type { ToolAnswer } from "./answer.js";
export type { AdapterOptions, AgentTool, Attempt, Ending, ModelCall, Report } from "./types.js";
export type { Wording } from "./wording.js";
