import { once } from "node:events";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";
import type { TestContext } from "node:test";

/** After `all replies` the network is silent, though the request has arrived. */
type Loss = "request" | "reply" | "all replies";

/** Forwards connections to the test's server, and can cut one around a request. */
export async function startProxy(t: TestContext, databaseUrl: string) {
  const target = new URL(databaseUrl);
  const sockets = new Set<Socket>();
  let trap: { request: RegExp; lose: Loss } | undefined;
  let stalled = false;
  let silent = false;

  const listener = createServer((client) => {
    const server = connect(Number(target.port), target.hostname);
    let losesReply = false;
    const cut = () => [client, server].forEach((socket) => socket.destroy());
    for (const socket of [client, server]) {
      sockets.add(socket.setNoDelay().on("error", cut).on("close", cut));
    }
    client.on("data", (data) => {
      if (trap?.request.test(data.toString("latin1"))) {
        if (trap.lose === "request") cut();
        losesReply = trap.lose === "reply";
        silent = trap.lose === "all replies";
        trap = undefined;
      }
      if (!stalled && !server.destroyed) server.write(data);
    });
    server.on("data", (data) => {
      if (silent) return;
      if (!losesReply) client.write(data);
      else if (data.includes("Z\0\0\0\x05")) cut(); // ReadyForQuery: the request has taken effect
    });
  }).listen(0, "127.0.0.1");
  await once(listener, "listening");
  const cutAll = () => sockets.forEach((socket) => socket.destroy());
  t.after(() => void listener.unref());

  const url = new URL(databaseUrl);
  url.host = `127.0.0.1:${(listener.address() as AddressInfo).port}`;
  return {
    url: url.href,
    cutAll,
    lose: (lose: Loss, request: RegExp) => void (trap = { request, lose }),
    hasSprung: () => trap === undefined,
    stall: (on: boolean) => void (stalled = on),
  };
}
