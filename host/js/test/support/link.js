// A TCP link to a server on loopback, which breaks on cue.

import { once } from "node:events";
import { connect, createServer } from "node:net";

/**
 * `link.fate` is asked about each piece that a client sends. It answers "lose-request", "lose-answer", "silence" or
 * nothing. The first two then cut the connection.
 */
export async function linkTo(t, port) {
  const sockets = new Set();
  const link = { fate() {}, cut: () => sockets.forEach((socket) => void socket.destroy()) };
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ port, host: "127.0.0.1", noDelay: true });
    let fate;
    for (const [socket, other] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(socket);
      socket.on("error", () => {}).on("close", () => sockets.delete(socket) && other.destroy());
    }
    near.on("data", (bytes) => {
      fate ??= link.fate(bytes.toString("latin1")) || undefined;
      if (fate === "lose-request") near.destroy();
      else if (fate !== "silence") far.write(bytes);
    });
    far.on("data", (bytes) => {
      if (fate !== "lose-answer") near.write(bytes);
      else if (bytes.includes("COMMIT")) near.destroy();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close() && link.cut());
  return Object.assign(link, { port: server.address().port });
}
