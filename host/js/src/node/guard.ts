export { coreOf, Guard } from "../guard/guard.js";
