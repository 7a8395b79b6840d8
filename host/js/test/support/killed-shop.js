// One life of a shop's server, on standard input. It dies at the step that an order names as its item.

import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";
import { Gate, KeyTable } from "onceguard/gate";
import { openDatabase, registerOrders } from "./database.js";
import { INFO, sdks } from "./shop.js";
import { clockAhead } from "./world.js";

const { version, place, ledger, recorded, dies, minutes } = JSON.parse(process.argv[2]);
const database = openDatabase(place);
const keys = await KeyTable.open(database.handle);
const server = new sdks[version].McpServer(INFO);
if (ledger) (await Gate.open({ ledger, keys, recorded, clock: clockAhead(minutes) })).install(server);
const at = (step, item) => step === dies && step === item && process.kill(process.pid, "SIGKILL");
registerOrders(server, database, (...args) => keys.record(...args), at);
await server.connect(new StdioServerTransport());
process.stdin.on("end", database.close);
