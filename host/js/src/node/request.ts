export { covering, currentRequest, currentWitness, passed } from "../core/request.js";
