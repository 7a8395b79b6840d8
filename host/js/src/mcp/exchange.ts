// Sends one `tools/call` and tells what came of it.
//
// `callTool` alone cannot tell us. It reports a result that breaks the tool's schema as JSON-RPC error -32600, which
// would read as "never ran", and a subclass or a patch may retry inside it. So the client's `request` is watched too.

import { type Dispatch, TOO_LATE } from "../core/driver.js";
import { NotSentError } from "../core/errors.js";
import { isObject } from "../core/json.js";
import { type Own, type Result, raised, returned, type Silence } from "../core/outcome.js";
import { newVariable } from "../core/variable.js";
import { type CallParams, type Client, isErrorResponse, kindOf, silenceIn } from "./sdk.js";

/** The server refused the request for its headers before any tool ran, and version 2 sends it again with new ones. */
const HEADER_MISMATCH = -32020;

interface Exchange {
  client: Client;
  /** The tool and its arguments, since a handler that the server calls back may make calls of its own. */
  subject: string;
  dispatch: Dispatch;
  response?: Promise<unknown>;
  onRetry(): void;
}

const exchanges = newVariable<Exchange | undefined>();
const watched = new WeakSet<Client>();

function subjectOf(params: CallParams | undefined): string {
  return JSON.stringify([params?.name, params?.arguments, params?.requestState, params?.inputResponses]);
}

/** Outside an exchange, the client behaves as before. */
export function watch(client: Client): void {
  if (watched.has(client)) return;
  watched.add(client);
  const request = client.request.bind(client);
  client.request = async (message, ...rest) => {
    const exchange = exchanges.getStore();
    const isOurs = message.method === "tools/call" && exchange?.client === client;
    if (!isOurs || exchange.subject !== subjectOf(message.params)) return request(message, ...rest);
    const earlier = exchange.response && (await settle(exchange.response));
    if (earlier && !("error" in earlier && isObject(earlier.error) && earlier.error.code === HEADER_MISMATCH)) {
      exchange.onRetry();
    } else if (exchange.dispatch.isTooLate() || !client.transport) {
      exchange.response = Promise.reject(new NotSentError(client.transport ? TOO_LATE : "Not connected"));
    } else {
      exchange.response = exchanges.run(undefined, () => request(message, ...rest));
    }
    return exchange.response;
  };
}

function settle(work: Promise<unknown>): Promise<Own> {
  return work.then(
    (value) => ({ value }),
    (error: unknown) => ({ error }),
  );
}

/** A retry below us gets the first try's response again, and is reported through `onRetry`. */
export async function send(
  client: Client,
  dispatch: Dispatch,
  [params, ...rest]: [CallParams, ...unknown[]],
  onRetry: () => void,
): Promise<Result | Silence> {
  const exchange: Exchange = { client, subject: subjectOf(params), dispatch, onRetry };
  const own = await settle(exchanges.run(exchange, async () => client.callTool(params, ...rest)));
  const heard = exchange.response ? await settle(exchange.response) : own;
  if ("value" in heard) return { outcome: returned(heard.value, kindOf(heard.value)).outcome, own };
  const silence = dispatch.signal?.aborted ? "cancelled" : silenceIn(heard.error);
  if (silence && !(heard.error instanceof NotSentError)) return { silence, error: heard.error };
  const type = exchange.response && isErrorResponse(heard.error) ? "jsonrpc" : undefined;
  return { outcome: raised(heard.error, type).outcome, own };
}
