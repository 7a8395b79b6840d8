// What can go wrong with the database, and what each thing means for a hook.

import { messageOf } from "../core/errors.js";

/**
 * - `unreachable`: down, starting, full or a standby, which time may mend. `silent` is the same with no answer.
 * - `refused`: the server answered, and nothing was committed.
 * - `conflict`: the hook lost to another, and nothing was committed.
 * - `busy`: a lock was not given in time.
 */
type Kind = "unreachable" | "silent" | "refused" | "conflict" | "busy";

/** Its message completes "the ledger ...". It keeps no cause, since the server's details can quote a row. */
export class Fault extends Error {
  readonly kind: Kind;

  constructor(kind: Kind, message: string) {
    super(message);
    this.kind = kind;
  }

  /** Then nobody knows what became of the statements that were under way. */
  get isOutage(): boolean {
    return this.kind === "unreachable" || this.kind === "silent";
  }
}

export const silent = () => new Fault("silent", "is out of reach: the server does not answer");
export const conflict = () => new Fault("conflict", "kept changing under this call");
export const unreachable = (reason: string) => new Fault("unreachable", `is out of reach: ${reason}`);
export const untouched = (what: string) => new Fault("refused", `${what}, and was left untouched`);

const NO_DATABASE = "3D000";
const LOCK_TIMEOUT = "55P03";
const DEADLOCK_OR_SERIALIZATION = ["40P01", "40001"];
const NO_TABLE_COLUMN_FUNCTION_OR_SCHEMA = ["42P01", "42703", "42883", "3F000"];
/** Bad settings, bad logins and missing rights. */
const REFUSING_CLASSES = /^(22|28|42)/;
/** How `pg`, PgBouncer and `node:tls` say that a login or a certificate will not do. */
const REFUSING_WORDS = /SASL|SSL|TLS|cert|password|authentication/i;

export function faultOf(error: unknown, isConnecting = false): Fault {
  if (error instanceof Fault) return error;
  const { code = "", severity } = error as { code?: string; severity?: string };
  // A name with several addresses fails with no message.
  const message = (messageOf(error) || code).replace(/\p{Cc}/gu, " ");
  const refused = new Fault("refused", `cannot be used: ${message}`);
  if (code === NO_DATABASE) return new Fault("refused", "names a database that does not exist");
  if (isConnecting) {
    const isSystemError = /^E[A-Z]+$|^EAI_/.test(code);
    const isRefusal = REFUSING_CLASSES.test(code) || (!isSystemError && REFUSING_WORDS.test(message));
    return isRefusal ? refused : unreachable(message);
  }
  // The severity is in the server's language, so the classes of a lost connection and a shutdown count too.
  if (severity === undefined || severity === "FATAL" || /^(08|57P|XX)/.test(code)) return unreachable(message);
  if (code === LOCK_TIMEOUT) return new Fault("busy", refused.message);
  if (DEADLOCK_OR_SERIALIZATION.includes(code)) return conflict();
  return NO_TABLE_COLUMN_FUNCTION_OR_SCHEMA.includes(code) ? untouched(`is damaged (${message})`) : refused;
}
