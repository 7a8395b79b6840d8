// The gate in front of one server object. Many of these share a gate's guard and ledger.

import type { Core } from "../core/core.js";
import type { Dispatch } from "../core/driver.js";
import { isObject, restore } from "../core/json.js";
import type { Result } from "../core/outcome.js";
import { type CallerOf, ownerOf } from "./caller.js";
import { Catalog } from "./catalog.js";
import { handOver, resultOf } from "./outcome.js";
import { RECORD_TOOL, type Recorder, withNoKey } from "./recorder.js";
import {
  borrowed,
  type Context,
  detached,
  type Handler,
  intercept,
  type McpRequest,
  type McpResult,
  type Server,
  senderOf,
} from "./sdk.js";

export interface Shared {
  core: Core;
  /** The `server` of each call. */
  name: string;
  callerOf: CallerOf | undefined;
  recorder: Recorder;
  /** The calls that the guard has not finished with. */
  underWay: Set<Promise<unknown>>;
}

export class GatedServer {
  readonly #shared: Shared;
  readonly #catalog: Catalog;
  readonly #callTool: Handler;

  constructor(shared: Shared, server: Server) {
    this.#shared = shared;
    const own = intercept(
      server,
      new Map<string, Handler>([
        ["tools/list", (request, context) => this.#catalog.publish(request, context)],
        ["tools/call", (request, context) => this.#call(request, context)],
      ]),
    );
    this.#callTool = own("tools/call");
    this.#catalog = new Catalog(shared.core, shared.name, own("tools/list"));
    const announce = server.sendToolListChanged.bind(server);
    server.sendToolListChanged = () => {
      this.#catalog.forget();
      return announce();
    };
  }

  async #call(request: McpRequest, context: Context): Promise<McpResult> {
    const { core, name: server, callerOf, recorder, underWay } = this.#shared;
    const pass = () => withNoKey(() => this.#callTool(request, context));
    const { name: tool, arguments: args = {}, _meta: meta } = request.params ?? {};
    // The SDK refuses such a request in its own words.
    if (typeof tool !== "string" || !isObject(args)) return pass();

    const definition = await this.#catalog.definitionOf(tool, request, context);
    const owner = await ownerOf(senderOf(context), callerOf);
    const arrival = { server, tool, args, context: { ...owner, definition, meta, recorded: recorder.covers(tool) } };
    // With no signal, since a request is heard out although its caller has gone.
    const answering = core.call(arrival, (dispatch) => this.#run(dispatch, request, context));
    underWay.add(answering);
    const answer = await answering.finally(() => underWay.delete(answering));
    return answer ? handOver(answer, core.host().engine.settings.fallback) : pass();
  }

  #run(dispatch: Dispatch, call: McpRequest, context: Context): Promise<Result> {
    const { forAgent, tool, envelope } = dispatch;
    const { recorder } = this.#shared;
    const args = JSON.parse(dispatch.args);
    if (forAgent) {
      const request = { ...call, params: { ...call.params, arguments: restore(args, call.params?.arguments) } };
      return recorder.runWrite(tool, envelope.key, () => resultOf(this.#callTool(request, detached(context))));
    }
    if (tool === RECORD_TOOL) return recorder.read(args.key);
    const read = { ...call, params: { name: tool, arguments: args } };
    return withNoKey(() => resultOf(this.#callTool(read, borrowed(context, call.method))));
  }
}
