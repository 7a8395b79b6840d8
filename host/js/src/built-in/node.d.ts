// build.js writes this module, as `onceguard-transpile` would.

import type { Transpiled } from "../core/component.js";

declare const guard: Transpiled;
export default guard;
