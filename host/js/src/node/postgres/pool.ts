// A pool of `pg` for a URL. `pg` gives `sslmode` other meanings than libpq does, so it never sees the URL itself.

import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import type { ConnectionOptions } from "node:tls";
import { LedgerError, messageOf } from "../../core/errors.js";
import { DEFAULT_PATIENCE_MS, type Server } from "../../postgres/database.js";
import { type Address, badUrl, locationOf, parse } from "./address.js";

/** Ten hosts fit in a server's default `max_connections`. */
const DEFAULT_POOL_SIZE = 8;
/** A firewall may have forgotten an older connection, and finding that out would cost a write. */
const MAX_IDLE_MS = 60_000;
const NO_TLS = "The server does not support SSL connections";

export async function serverAt(url: string): Promise<Server> {
  const address = parse(url);
  for (const name of ["sslcert", "sslkey", "sslrootcert"] as const) {
    const file = address[name];
    if (file && file !== "system")
      address[name] = file.startsWith("~/") ? join(homedir(), file.slice(2)) : resolve(file);
  }
  const mode = address.sslmode ?? (address.sslrootcert === "system" ? "verify-full" : "prefer");
  const tls = mode !== "disable" && !address.host.startsWith("/") && tlsOf(address, mode);
  const { default: pg } = await import("pg").catch((cause: unknown) => {
    const reason = messageOf(cause).split("\n")[0];
    throw new LedgerError(`a ledger in PostgreSQL needs its driver; run \`npm install pg\` (${reason})`, { cause });
  });
  const patienceMs = Number(address.connect_timeout) * 1000 || DEFAULT_PATIENCE_MS;
  const settings = {
    host: address.host,
    port: Number(address.port ?? 5432),
    database: address.dbname,
    user: address.user,
    password: address.password,
    options: address.options,
    application_name: address.application_name ?? "onceguard",
    enableChannelBinding: address.channel_binding !== "disable",
  };
  const poolWith = (ssl: ConnectionOptions | false) => {
    // As a setting of the pool, the timeout would also bound the wait for a place, which a burst of calls outlasts.
    class Client extends pg.Client {
      constructor() {
        super({ ...settings, ssl, connectionTimeoutMillis: 2 * patienceMs });
      }
    }
    const max = Number(address.pool_size ?? DEFAULT_POOL_SIZE);
    const pool = new pg.Pool({ Client, max, idleTimeoutMillis: MAX_IDLE_MS, allowExitOnIdle: true });
    // An idle connection that breaks is dropped by the pool, and would otherwise end the process.
    return pool.on("error", () => {});
  };
  const [first, inTheClear] = [poolWith(tls), poolWith(false)];
  let pool = first;
  const connect = () =>
    pool.connect().catch((error: unknown) => {
      if (messageOf(error) !== NO_TLS || (mode !== "prefer" && mode !== "allow")) throw error;
      pool = inTheClear;
      return pool.connect();
    });
  return {
    pool: {
      connect,
      get totalCount() {
        return pool.totalCount;
      },
    },
    location: locationOf(address),
    patienceMs,
    end: async () => void (await Promise.all([first.end(), inTheClear.end()])),
  };
}

/** As in libpq, a root that is given or found is checked whatever the mode, and only `verify-full` checks the name. */
function tlsOf(
  { sslrootcert, sslcert, sslkey, ssl_min_protocol_version: least }: Address,
  mode: string,
): ConnectionOptions {
  const inHome = (name: string) => [join(homedir(), ".postgresql", name)].find((path) => existsSync(path));
  const root = sslrootcert ?? inHome("root.crt");
  if (root === "system" ? mode !== "verify-full" : !root && mode === "verify-ca") {
    throw badUrl("needs `sslmode=verify-full`, or a file as `sslrootcert`");
  }
  const isChecked = root !== undefined || mode === "verify-full";
  if (isChecked && inHome("root.crl")) throw badUrl("cannot be used with `~/.postgresql/root.crl`, which is not read");
  const read = (path: string | undefined) => {
    try {
      return path === undefined || path === "system" ? undefined : readFileSync(path);
    } catch (error) {
      throw badUrl(`names a file that cannot be read: ${messageOf(error)}`);
    }
  };
  return {
    ca: read(root),
    cert: read(sslcert),
    key: read(sslkey),
    minVersion: least === "TLSv1.3" ? least : "TLSv1.2",
    rejectUnauthorized: isChecked,
    ...(mode !== "verify-full" && { checkServerIdentity: () => undefined }),
  };
}
