// Given to Node with `--import`, this makes the package and its tests take each framework from this folder.

import { registerHooks } from "node:module";
import project from "./package.json" with { type: "json" };

const names = Object.keys(project.dependencies);

registerHooks({
  resolve(specifier, context, next) {
    const isOurs = !context.parentURL?.includes("/node_modules/");
    const hasFloor = names.some((name) => `${specifier}/`.startsWith(`${name}/`));
    return next(specifier, isOurs && hasFloor ? { ...context, parentURL: import.meta.url } : context);
  },
});
