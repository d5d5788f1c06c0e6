// Helpers for an application's tests. They need a migrated database, and operator and worker access to it.
import type pg from "pg";
import { Attempt, claimColumns, type Claim } from "./attempt.js";
import { row, rows, type Connection } from "./database.js";
import type { Outcome } from "./job.js";
import type { Handler } from "./kind.js";
import { requirePool, surviveBrokenConnections } from "./pg.js";
import { record, runHandler } from "./run.js";
import { Worker } from "./worker.js";

/**
 * Makes one attempt at a job now, whatever its delay or backoff. A handler's error is in the outcome,
 * and is not thrown. A workflow runs up to its next wait, with the status `suspended`.
 */
export async function runJob(pool: pg.Pool, handler: Handler, jobId: string): Promise<Outcome> {
  return work(await claim(pool, handler, jobId));
}

/**
 * Runs a handler twice for a job. One worker claims it and freezes. Its lease ends, and a successor runs the
 * job. Then the first wakes, unaware, and runs it too. Afterwards, check that the job's effect exists once.
 */
export async function runStale(
  pool: pg.Pool,
  handler: Handler,
  jobId: string,
): Promise<{ stale: Outcome; successor: Outcome }> {
  const frozen = await claim(pool, handler, jobId);
  if (frozen.claim.attempt >= frozen.claim.maxAttempts) {
    throw new Error(`job ${jobId} has no attempt left for a successor; raise its maxAttempts`);
  }
  await rows(pool, "SELECT fenceq.expire_lease($1::bigint)", jobId);
  const successor = await runJob(pool, handler, jobId);
  return { stale: await work(frozen), successor };
}

/** Runs jobs until none of those kinds is due, also the jobs that they add. Returns each attempt's outcome. */
export async function drainQueue(pool: pg.Pool, handlers: readonly Handler[]): Promise<Outcome[]> {
  const outcomes: Outcome[] = [];
  const logger = { warn() {}, error() {} };
  const onOutcome = (outcome: Outcome) => outcomes.push(outcome);
  await new Worker({ pool, handlers, concurrency: 1, pollMs: 20, untilEmpty: true, logger, onOutcome }).run();
  return outcomes;
}

/** Erases every job of a queue without running it, ended ones too. Without a name it empties all queues. */
export async function emptyQueue(connection: Connection, queue?: string): Promise<void> {
  const jobs = "FROM (SELECT id FROM fenceq.jobs WHERE $1::text IS NULL OR queue = $1::text ORDER BY id DESC) AS jobs";
  await rows(connection, `SELECT count(fenceq.cancel_job(id))::text ${jobs}`, queue ?? null);
  await rows(connection, `SELECT count(fenceq.delete_job(id))::text ${jobs}`, queue ?? null);
}

/** Makes the sleep or the timeout that a job is waiting in run out now, so that the next run gets past it. */
export async function expireWait(connection: Connection, jobId: string): Promise<void> {
  const text = "SELECT fenceq.expire_wait($1::text::bigint) AS expired";
  const { expired } = await row<{ expired: boolean }>(connection, text, jobId);
  if (!expired) throw new Error(`job ${jobId} is not waiting in a sleep or with a timeout`);
}

async function claim(pool: pg.Pool, handler: Handler, jobId: string): Promise<Attempt> {
  requirePool(pool);
  surviveBrokenConnections(pool);
  const getJob = "SELECT kind, state FROM fenceq.get_job($1::bigint)";
  const [job] = await rows<{ kind: string; state: string }>(pool, getJob, jobId);
  if (!job) throw new Error(`there is no job ${jobId}; has its transaction committed?`);
  if (job.kind !== handler.kind) {
    throw new Error(`job ${jobId} is of the kind ${job.kind}, and the handler is for ${handler.kind}`);
  }
  if (job.state === "pending") await rows(pool, "SELECT fenceq.retry_job($1::bigint)", jobId);
  // The lease outlasts a stop in a debugger.
  const claimJob = `SELECT ${claimColumns} FROM fenceq.claim_job('test', lease => '1 h', job_id => $1::bigint)`;
  const [claimed] = await rows<Claim>(pool, claimJob, jobId);
  if (!claimed) {
    const why = job.state === "pending" ? "its queue is paused or at a limit" : `it is ${job.state}`;
    throw new Error(`job ${jobId} cannot run: ${why}`);
  }
  return new Attempt({ pool, calls: pool, leaseMs: 10_000 }, handler, claimed, performance.now());
}

async function work(attempt: Attempt): Promise<Outcome> {
  await runHandler(attempt);
  return record(attempt);
}
