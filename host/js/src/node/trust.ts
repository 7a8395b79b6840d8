// Signed components, and the revisions seen of them, as docs/internals/formats.md gives them.

import { createHash, createPublicKey, type KeyObject, verify } from "node:crypto";
import { access, mkdir, readdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { ComponentError, messageOf } from "../core/errors.js";
import type { Document } from "../core/wit.js";
import type { Path } from "../guard/options.js";
import { dataFolder, flushFolder, readDocument } from "./files.js";

/** The id of a custom section, its size, and its name after the name's length. */
const HEADER = Buffer.from("\x00\x7d\x13onceguard-signature");
const SECTION_BYTES = 127;
const [VERSION_AT, SIGNER_AT, REVISION_AT, SIGNATURE_AT] = [22, 23, 55, 63];
const VERSION = 1;
const DOMAIN = Buffer.from("onceguard-signed-component-v1\0");
const MAX_KEY_FILE_BYTES = 64 << 10;
/** The DER of an Ed25519 public key is a fixed prefix and the key's id. */
const PUBLIC_KEY_DER = /^302a300506032b6570032100([\da-f]{64})$/;

/** Keys by their ids. */
export type TrustedKeys = Map<string, KeyObject>;

/** No error quotes a key's file, since it may hold a secret. */
export async function readKeys(sources: (Path | Document)[]): Promise<TrustedKeys> {
  const keys: TrustedKeys = new Map();
  for (const source of sources) {
    const { name, text } = await readDocument(source, MAX_KEY_FILE_BYTES).catch((cause: unknown) => {
      throw new ComponentError(messageOf(cause), { cause });
    });
    const refuse = (reason: string) => new ComponentError(`cannot read \`${name}\`: ${reason}`);
    // Node would quietly derive a public key from a private one.
    if (text.includes("PRIVATE KEY-----")) throw refuse("it is a private key; give the `.pub` file");
    if (text.split("-----BEGIN ").length > 2) throw refuse("it holds more than one key; give each a file of its own");
    const der = Buffer.from(text.match(/-----BEGIN PUBLIC KEY-----([^-]*)-----END /)?.[1] ?? "", "base64");
    const id = der.toString("hex").match(PUBLIC_KEY_DER)?.[1];
    if (!id) throw refuse("it is not an Ed25519 public key in PEM, as `onceguard policy keygen` writes one");
    keys.set(id, createPublicKey({ key: der, format: "der", type: "spki" }));
  }
  return keys;
}

/** Throws the reason to refuse a component. Otherwise gives what to call once it has been configured. */
export async function checkTrust(component: Buffer, keys: TrustedKeys): Promise<() => Promise<void>> {
  const section = component.subarray(-SECTION_BYTES);
  if (section.length < SECTION_BYTES || !section.subarray(0, VERSION_AT).equals(HEADER)) {
    throw new Error("it is not signed");
  }
  if (section[VERSION_AT] !== VERSION)
    throw new Error("its signature is of a format that this onceguard does not know");
  const signer = section.toString("hex", SIGNER_AT, REVISION_AT);
  const key = keys.get(signer);
  if (!key) throw new Error(`it is signed by ${signer}, which is not a trusted key`);
  const digest = createHash("sha256")
    .update(component.subarray(0, SIGNATURE_AT - SECTION_BYTES))
    .digest();
  if (!verify(null, Buffer.concat([DOMAIN, digest]), key, section.subarray(SIGNATURE_AT))) {
    throw new Error("it does not match its signature, so it was changed");
  }

  const revision = section.readBigUint64LE(REVISION_AT);
  const folder = join(process.env.ONCEGUARD_STATE || dataFolder(), "revisions-v1", signer);
  const highest = await highestRevision(folder);
  if (revision < highest)
    throw new Error(`its revision is ${revision}, and ${highest} has been seen (in \`${folder}\`)`);
  return () =>
    record(folder, revision).catch((cause: unknown) => {
      throw new ComponentError(`cannot record the component's revision: ${messageOf(cause)}`, { cause });
    });
}

async function highestRevision(folder: string): Promise<bigint> {
  const names = await readdir(folder).catch((cause: NodeJS.ErrnoException) => {
    if (cause.code === "ENOENT") return [];
    throw new Error(`the revisions seen cannot be read: ${cause.message}`, { cause });
  });
  const revisions = names.filter((name) => /^\d+$/.test(name)).map(BigInt);
  return revisions.reduce((highest, each) => (each > highest && each < 2n ** 64n ? each : highest), 0n);
}

/** A revision that is there already needs no write, so the folder may be read-only. */
async function record(folder: string, revision: bigint): Promise<void> {
  const path = join(folder, String(revision));
  await access(path).catch(async () => {
    await mkdir(folder, { recursive: true, mode: 0o700 });
    await writeFile(path, "", { flag: "a", mode: 0o600 });
    flushFolder(folder);
  });
}
