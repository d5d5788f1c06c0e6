import type pg from "pg";
import type { Connection, PgTransaction } from "./database.js";
import { needsReconnect, serverError } from "./sqlstate.js";

/** The connection broke before COMMIT was sent, so nothing was written. */
export class Disconnected extends Error {}

export function requirePool(pool: pg.Pool): void {
  if (typeof pool !== "object" || !("totalCount" in pool)) {
    throw new TypeError("fenceq needs a pg.Pool here, so that each transaction has a connection of its own");
  }
}

const heard = new WeakSet<object>();

/** Without listeners, a connection that the server ends would end the process. Its next query reports the error. */
export function surviveBrokenConnections(emitter: pg.Pool | pg.PoolClient): void {
  if (heard.has(emitter)) return;
  heard.add(emitter);
  const events: NodeJS.EventEmitter = emitter;
  events.on("error", () => {});
  events.on("acquire", surviveBrokenConnections);
}

/** Runs `body` in a transaction, and returns only if that has committed. `hangUp` closes its connection. */
export async function pgTransaction(
  pool: pg.Pool,
  hangUp: AbortSignal,
  body: (tx: PgTransaction, inside: Connection) => Promise<void>,
): Promise<void> {
  const client = await pool.connect();
  let open = true;
  let broken = false;
  const close = () => client.release(true);
  if (hangUp.aborted) {
    client.release();
    throw new Disconnected("the lease ran out while the pool had no connection");
  }
  hangUp.addEventListener("abort", close);
  try {
    try {
      await client.query("begin");
      await body(
        lend(client, () => open),
        client,
      );
      if (client.getTransactionStatus() === "I") throw new Error(endedByHandler);
    } catch (error) {
      open = false;
      await client.query("rollback").catch(() => {
        throw new Disconnected("the connection broke", { cause: error });
      });
      throw error;
    }
    open = false;
    const { command } = await client.query("commit");
    if (command !== "COMMIT") throw new RolledBack();
  } catch (error) {
    broken = client.getTransactionStatus() !== "I" || hasLostPrimary(error);
    throw error;
  } finally {
    hangUp.removeEventListener("abort", close);
    if (!hangUp.aborted) client.release(broken);
  }
}

function hasLostPrimary(error: unknown): boolean {
  return error instanceof Disconnected || (serverError(error) !== undefined && needsReconnect(error));
}

/** COMMIT reported no error, and yet the transaction was rolled back. */
export class RolledBack extends Error {
  constructor() {
    super("the transaction was rolled back: a statement in it failed, and its error was swallowed");
  }
}

const endedByHandler = "the job owns this transaction: do not begin, commit or roll back in it";
const transactionControl = /^\s*(begin|start\s+transaction|commit|end|abort|rollback(?!(\s+\w+)?\s+to\b))\b/i;

/** The client goes back to the pool, so a late query must not reach it: it would join another job's transaction. */
function lend(client: pg.PoolClient, isOpen: () => boolean): PgTransaction {
  function query(statement: string | { text?: string }, ...rest: unknown[]): unknown {
    if (!isOpen()) throw new Error("this transaction has ended: await every query in it");
    const text = typeof statement === "string" ? statement : statement.text;
    if (transactionControl.test(text ?? "")) throw new Error(endedByHandler);
    return (client.query as (...args: unknown[]) => unknown)(statement, ...rest);
  }
  return { query } as PgTransaction;
}
