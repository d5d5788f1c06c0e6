// The fenced transaction: BEGIN, the fence, the handler's writes, COMMIT, and proof that it has committed.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Attempt, FencedCall } from "./attempt.js";
import { row, rows, type Connection } from "./database.js";
import { Disconnected, pgTransaction, RolledBack } from "./pg.js";
import { hasCode, isConflict, isTransient } from "./sqlstate.js";
import { backoffMs } from "./timing.js";

export interface Write {
  /** A call without FROM. */
  fence: FencedCall;
  finishes: boolean;
  body: (tx: unknown, inside: Connection) => Promise<unknown>;
}

/** How far one try has come. */
interface Try {
  stage: "opening" | "writing" | "committing";
  transactionId: string;
}

class Autocommit extends Error {
  override message = "the adapter's transaction() ran its statements in autocommit, where the fence protects nothing";
}

class Nested extends Error {
  override message = "the adapter's transaction() was nested in another transaction, and so did not commit";
}

/** Returns once the write has committed. It repeats a try that wrote nothing, if another may succeed. */
export async function commit(attempt: Attempt, write: Write): Promise<void> {
  const deadline = performance.now() + attempt.runtime.leaseMs;
  for (let failures = 1; ; failures++) {
    const sent = performance.now();
    const current: Try = { stage: "opening", transactionId: "" };
    try {
      await transact(attempt, write, current);
    } catch (error) {
      if (!(await hasLanded(attempt, write, current, error))) {
        if (current.stage === "opening") attempt.explain(error);
        if (attempt.lost) throw attempt.lost;
        if (attempt.over) throw error; // a shutdown has closed the connection, and is handing the job back
        if (!mayRepeat(current, error, failures) || performance.now() > deadline) throw error;
        await sleep(backoffMs(failures));
        continue;
      }
    }
    attempt.renewedAt = Math.max(attempt.renewedAt, sent);
    return;
  }
}

async function transact(attempt: Attempt, write: Write, current: Try): Promise<void> {
  const { database } = attempt.handler;
  async function fenceAndWrite(tx: unknown, inside: Connection) {
    if (database) await refuseAutocommit(inside);
    const fence = { ...write.fence, select: `pg_current_xact_id()::text AS id, ${write.fence.select}::text` };
    current.transactionId = (await attempt.send<{ id: string }>(inside, fence)).id;
    current.stage = "writing";
    await write.body(tx, inside);
    current.stage = "committing";
  }

  attempt.writing = new AbortController();
  try {
    if (!database) {
      await pgTransaction(attempt.runtime.pool, attempt.writing.signal, fenceAndWrite);
      return;
    }
    await database.transaction(fenceAndWrite);
    // An ORM reports success also for a transaction that was rolled back, and for a savepoint.
    const status = current.stage === "committing" ? await transactionStatus(attempt, current) : "aborted";
    if (status === "in progress") throw new Nested();
    if (status !== "committed") throw new RolledBack();
  } finally {
    attempt.writing = undefined;
  }
}

/** A local setting lasts to the next statement only in a transaction. */
async function refuseAutocommit(inside: Connection): Promise<void> {
  const mark = randomUUID();
  await rows(inside, "SELECT set_config('fenceq.transaction', $1::text, true)", mark);
  const seen = await row<{ mark: string | null }>(inside, "SELECT current_setting('fenceq.transaction', true) AS mark");
  if (seen.mark !== mark) throw new Autocommit();
}

function transactionStatus(attempt: Attempt, { transactionId }: Try): Promise<string> {
  return ask(attempt, "SELECT pg_xact_status($1::xid8) AS answer", transactionId);
}

/** Asks about a COMMIT. With no answer the lease is given up: the handler must not build on a write that may not exist. */
async function ask(attempt: Attempt, text: string, ...values: string[]): Promise<string> {
  try {
    return (await attempt.persist(() => row<{ answer: string }>(attempt.runtime.calls, text, ...values))).answer;
  } catch (error) {
    throw attempt.lose("unsettled", error);
  }
}

function isOwnRefusal(error: unknown): boolean {
  return error instanceof Autocommit || error instanceof Nested || error instanceof RolledBack;
}

/** Finds out what became of a COMMIT that got no answer. */
async function hasLanded(attempt: Attempt, write: Write, current: Try, error: unknown): Promise<boolean> {
  if (current.stage !== "committing" || isOwnRefusal(error) || isConflict(error) || !isTransient(error)) return false;
  // check_job waits for the transaction to end, so its fate is final afterwards.
  const text = "SELECT verdict AS answer FROM fenceq.check_job($1::bigint, $2::bigint)";
  const verdict = await ask(attempt, text, attempt.claim.id, attempt.claim.epoch);
  if (write.finishes && verdict === "finished") return true;
  if (!write.finishes && (await transactionStatus(attempt, current)) === "committed") return true;
  if (write.finishes && verdict === "unknown") attempt.lose("unsettled", error); // a finished job may be pruned
  if (verdict !== "accepted") attempt.lose(verdict, error);
  return false;
}

function mayRepeat({ stage }: Try, error: unknown, failures: number): boolean {
  if (isOwnRefusal(error) || hasCode(error, "QF")) return false;
  if (isConflict(error)) return true;
  if (stage === "opening") return isTransient(error);
  // The handler's function may be what breaks the connection, or runs into an ORM's timeout, each time.
  if (failures >= 5) return false;
  return stage === "committing" ? isTransient(error) : error instanceof Disconnected || hasCode(error, "08", "57P");
}
