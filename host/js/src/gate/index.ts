export { Gate, type GateOptions } from "./gate.js";
export { RecordError } from "./keys/rows.js";
export { KeyTable } from "./keys/table.js";
export type { Sender } from "./sdk.js";
