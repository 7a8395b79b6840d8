// Lets the guard see the HTTP requests that a guarded write makes, and stops a client's own retries of them.

import { watchFetch } from "./fetch.js";
import { watchHttp } from "./http.js";

let isInstalled = false;

/**
 * Watches `fetch`, `node:http` and `node:https`. A request that is made outside a guarded write is left as it is.
 * Call it before you make your clients, since some keep the `fetch` that they find. Calling it again does no harm.
 */
export function install(): void {
  if (isInstalled) return;
  isInstalled = true;
  watchFetch();
  watchHttp();
}
