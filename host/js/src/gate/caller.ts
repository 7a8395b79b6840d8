// Whom a key belongs to. The digests are those of the `onceguard` command, so that both can serve one ledger.

import { sha256 } from "../core/sha256.js";
import type { Sender } from "./sdk.js";

/** In the order of their names. */
const CREDENTIALS = ["api-key", "authorization", "x-api-key"];

export type CallerOf = (sender: Sender) => string | undefined | Promise<string | undefined>;

/** The members of a call's context that wit/guard.wit names so. */
interface Owner {
  tenant?: string;
  kin?: string;
}

export async function ownerOf(sender: Sender, callerOf: CallerOf | undefined): Promise<Owner> {
  const named = await callerOf?.(sender);
  if (named !== undefined) {
    if (typeof named !== "string" || named === "") throw new TypeError("`caller` must give a name, or `undefined`");
    return { tenant: digest("caller", named) };
  }
  const { authInfo, headers } = sender;
  if (authInfo) {
    const user = subjectIn(authInfo.extra);
    if (user) return { tenant: digest("user", user) };
    // A client's id outlasts its tokens, but all the users of one application share it.
    const kin = subjectOfToken(authInfo.token) ?? JSON.stringify(["client", authInfo.clientId]);
    return { tenant: digest("token", authInfo.token), kin: digest(kin) };
  }
  const secrets = CREDENTIALS.flatMap((name) => (headers.has(name) ? [name, headers.get(name) ?? ""] : []));
  if (secrets.length === 0) {
    // Cookies change from one request to the next, so any two may be one person's.
    const cookie = headers.get("cookie");
    return cookie === null ? {} : { tenant: digest("cookie", cookie), kin: "cookie" };
  }
  const kin = subjectOfToken(headers.get("authorization") ?? "");
  return { tenant: digest(...secrets), kin: kin && digest(kin) };
}

function digest(...parts: string[]): string {
  return sha256(["onceguard caller", ...parts].join("\n")).slice(0, 32);
}

function subjectIn(claims: Record<string, unknown> | undefined): string | undefined {
  const { iss = null, sub } = claims ?? {};
  return sub == null || sub === "" ? undefined : JSON.stringify(["subject", iss, sub]);
}

/** Whom a JSON Web Token says that it is for. Nothing here proves it. */
function subjectOfToken(token: string): string | undefined {
  try {
    const claims = atob((token.split(".")[1] ?? "").replaceAll("-", "+").replaceAll("_", "/"));
    return subjectIn(JSON.parse(new TextDecoder().decode(Uint8Array.from(claims, (byte) => byte.charCodeAt(0)))));
  } catch {
    return undefined;
  }
}
