// A `postgres://` URL, read as the command reads it. No error quotes a part that could belong to a password.

import { LedgerError } from "../../core/errors.js";

const URL_OR_LOGIN = /^[\s"']*(postgres[\w+]*:|jdbc:|(?!file:)[\w+]{2,}:\/\/|[^@/\\]*:[^@/\\]*@)/i;
/** Those of libpq's connection strings, and of other drivers', that name a server, a login or its password. */
const KEYWORD = /(^|[\s;&?"'])(host|hostaddr|server|service|port|dbname|database|user|password|pwd|sslpassword)\s*=/i;
const PARTS =
  /^postgres(?:ql)?:\/\/(?:(?<user>[^:/?]*)(?::(?<password>[^/?]*))?@)?(?:\[(?<address>[^\]/?]*)\]|(?<name>[^:/?]*))(?::(?<port>[^/?]*))?(?:\/(?<dbname>[^?]*))?(?:\?(?<query>.*))?$/s;

/** Each parameter, and the variable that stands in for it. */
const PARAMETERS = {
  application_name: "PGAPPNAME",
  channel_binding: "PGCHANNELBINDING",
  connect_timeout: "PGCONNECT_TIMEOUT",
  dbname: "PGDATABASE",
  host: "PGHOST",
  options: "",
  password: "PGPASSWORD",
  pool_size: "",
  port: "PGPORT",
  ssl_min_protocol_version: "PGSSLMINPROTOCOLVERSION",
  sslcert: "PGSSLCERT",
  sslkey: "PGSSLKEY",
  sslmode: "PGSSLMODE",
  sslrootcert: "PGSSLROOTCERT",
  target_session_attrs: "",
  user: "PGUSER",
};

/** libpq's other variables that choose a server or demand something of it, and the values that demand nothing. */
const UNSUPPORTED = {
  PGGSSENCMODE: ["disable", "prefer"],
  PGHOSTADDR: [],
  PGREQUIREAUTH: [],
  PGREQUIREPEER: [],
  PGREQUIRESSL: ["0"],
  PGSERVICE: [],
  PGSSLCERTMODE: ["allow"],
  PGSSLCRL: [],
  PGSSLCRLDIR: [],
  PGSSLMAXPROTOCOLVERSION: ["TLSv1.3"],
};

const CHOICES: Partial<Record<Name, string[]>> = {
  // `pg` binds the channel where it can, but cannot insist on it.
  channel_binding: ["disable", "prefer"],
  ssl_min_protocol_version: ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"],
  sslmode: ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"],
  target_session_attrs: ["any", "read-write", "primary"],
};
const MAXIMA: Partial<Record<Name, number>> = { connect_timeout: 1000, pool_size: 1000, port: 65535 };

type Name = keyof typeof PARAMETERS;
export type Address = Partial<Record<Name, string>> & { host: string };

export function badUrl(reason: string): LedgerError {
  return new LedgerError(`the ledger's URL ${reason}`);
}

/** That includes what `parse` refuses, which as a path would be a private ledger in a file named after a password. */
export function isDatabaseUrl(text: string): boolean {
  return URL_OR_LOGIN.test(text) || KEYWORD.test(text);
}

export function parse(url: string): Address {
  const given = split(url);
  for (const [name, variable] of Object.entries(PARAMETERS) as [Name, string][]) {
    const value = given[name] || process.env[variable];
    given[name] = value || undefined;
    if (!value) continue;
    const [choices, most] = [CHOICES[name], MAXIMA[name]];
    if (choices && !choices.includes(value)) throw badUrl(`needs one of ${choices.join(", ")} for \`${name}\``);
    if (most && !(/^\d+$/.test(value) && Number(value) >= 1 && Number(value) <= most)) {
      throw badUrl(`needs a number from 1 to ${most} for \`${name}\``);
    }
  }
  for (const [variable, harmless] of Object.entries<string[]>(UNSUPPORTED)) {
    const value = process.env[variable];
    if (value && !harmless.includes(value)) {
      throw badUrl(`cannot be used with \`${variable}\`, which onceguard does not support; unset it`);
    }
  }
  if (!given.host) throw badUrl("names no host; give a name, or the folder of a socket as `?host=/run/postgresql`");
  return { ...given, host: given.host };
}

function split(url: string): Partial<Address> {
  const parts = url.match(PARTS)?.groups;
  if (!parts) {
    throw badUrl(
      "must be like `postgres://user@host/database`; " +
        "`keyword=value` strings are not read, and a SQLite ledger is named by its path",
    );
  }
  const { user, password, address, name, port, dbname, query = "" } = parts;
  const pairs = Object.entries({ user, password, host: address ?? name, port, dbname });
  for (const pair of query.split("&").filter(Boolean)) {
    const [key = "", ...value] = pair.split("=");
    pairs.push([key, value.join("=")]);
  }
  const given: Partial<Address> = {};
  for (const [key, text] of pairs) {
    if (text === undefined) continue;
    // After a mistyped separator, a password would be taken for a part of something that is shown.
    if (key !== "password" && (text.includes("=") || (key !== "user" && text.includes("@")))) {
      throw badUrl("has a part out of place; percent-encode each `@`, `/`, `?` and `=` of a password or a value");
    }
    if (!Object.hasOwn(PARAMETERS, key)) {
      throw badUrl(`has an unknown parameter; in JavaScript the known ones are ${Object.keys(PARAMETERS).join(", ")}`);
    }
    if ((key === "host" || key === "port") && text.includes(",")) {
      throw badUrl("names several hosts, which `pg` cannot try in turn; give one name that leads to the primary");
    }
    given[key as Name] = decode(text);
  }
  return given;
}

function decode(text: string): string {
  try {
    // As in the command, a `%` that begins no escape stands for itself.
    const decoded = decodeURIComponent(text.replace(/%(?![\da-f]{2})/gi, "%25"));
    if (!decoded.includes("\0")) return decoded;
  } catch {
    // Bytes that are not UTF-8 get the same advice.
  }
  throw badUrl("has a percent-encoded part that is not text");
}

/** A URL that reaches the same ledger, less the password. */
export function locationOf({ user, password: _, host, port, dbname = "", ...rest }: Address): string {
  const login = user ? `${encodeURIComponent(user)}@` : "";
  const server = /^[\da-f:.]*:[\da-f:.]*$/i.test(host) ? `[${host}]` : encodeURIComponent(host);
  const query = Object.entries(rest)
    .flatMap(([name, value]) => (value ? `${name}=${encodeURIComponent(value).replaceAll("%2F", "/")}` : []))
    .sort()
    .join("&");
  return `postgres://${login}${server}${port ? `:${port}` : ""}/${encodeURIComponent(dbname)}${query && `?${query}`}`;
}
