// A fenceq worker on pg, to copy. It runs one job at a time: see docs/languages.md.
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

const LEASE_MS = 1000 * Number(process.env.LEASE_SECONDS ?? 30);
const POLL_MS = 1000 * Number(process.env.POLL_SECONDS ?? 1);
const OWNER = `node@${hostname()}:${process.pid}`;

// JSON.parse rounds integers past 2^53. Hand those over as strings, as pg does for bigint.
pg.types.setTypeParser(pg.types.builtins.JSONB, (text) =>
  JSON.parse(
    text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|-?[\d.]+/g, (token) =>
      /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${token}"` : token,
    ),
  ),
);

/** @typedef {{job_id: string, epoch: string, kind: string, args: any, checkpoint: any}} Claim */
/** @typedef {(tx: pg.Client) => Promise<unknown>} Writes */

/** One claim of a job. Its epoch is never replaced. */
class Job {
  /** Aborted when the work should stop. That saves effort; safety comes from the fence. */
  stop = new AbortController();

  /** @param {Claim} claim */
  constructor(claim) {
    this.key = [claim.job_id, claim.epoch];
    this.kind = claim.kind;
    this.args = claim.args;
    this.lastCheckpoint = claim.checkpoint;
  }

  /** @param {unknown} state @param {Writes} writes */
  checkpoint(state, writes) {
    return fenced("SELECT fenceq.checkpoint_job($1, $2, $3)", [...this.key, JSON.stringify(state)], writes);
  }

  /** @param {Writes} writes */
  finish(writes) {
    return fenced("SELECT fenceq.finish_job($1, $2)", this.key, writes);
  }
}

/** @param {string} fence @param {string[]} values @param {Writes} writes */
async function fenced(fence, values, writes) {
  await db.query("BEGIN");
  try {
    await db.query(fence, values);
    await writes(db);
  } catch (error) {
    await db.query("ROLLBACK");
    throw error;
  }
  const { command } = await db.query("COMMIT");
  if (command !== "COMMIT") throw new Error("a write failed, so the transaction was rolled back");
}

/** The example handler. A handler ends with job.finish(), or throws. @param {Job} job */
async function importBatch(job) {
  const { id, folder, parts } = job.args;
  for (let part = job.lastCheckpoint ?? 0; part < parts; part++) {
    const amount = await awaitAmount(join(folder, String(part)), job.stop.signal);
    await job.checkpoint(part + 1, (tx) => tx.query("INSERT INTO batch_parts VALUES ($1, $2, $3)", [id, part, amount]));
  }
  const amount = await awaitAmount(join(folder, "total"), job.stop.signal); // slow work, with no transaction open
  await job.finish((tx) => tx.query("INSERT INTO batch_totals VALUES ($1, $2)", [id, amount]));
}

/** @param {string} file @param {AbortSignal} signal */
async function awaitAmount(file, signal) {
  while (!existsSync(file)) await sleep(50, null, { signal });
  const text = (await readFile(file, "utf8")).trim();
  if (!/^\d+$/.test(text)) throw new Error(`not an amount: ${text}`);
  return BigInt(text);
}

/** @type {Record<string, (job: Job) => Promise<void>>} */
const handlers = { import_batch: importBatch };

/** Renews on a second connection, so that a renewal never joins the handler's transaction. @param {Job} job */
async function renew(job) {
  try {
    for (;;) {
      await sleep(LEASE_MS / 3, null, { signal: job.stop.signal });
      await side.query("SELECT fenceq.renew_job($1, $2)", job.key);
    }
  } catch (error) {
    job.stop.abort(error);
  }
}

/** @param {Job} job */
async function work(job) {
  const renewing = renew(job);
  try {
    await handlers[job.kind](job).catch((error) => {
      if (stopping) return db.query("SELECT fenceq.release_job($1, $2)", job.key);
      const text = String(job.stop.signal.reason ?? error).replaceAll("\0", "\ufffd"); // text holds no NUL
      // If the error was a lost lease, the fence refuses this too.
      return db.query("SELECT fenceq.fail_job($1, $2, $3)", [...job.key, text]);
    });
  } catch (error) {
    if (!(error instanceof pg.DatabaseError)) throw error;
    if (error.code === "QF001") console.error(`job ${job.key[0]}: lease lost: ${error.detail}`);
    else if (error.code !== "QF002") throw error; // QF002: our own finish has committed
  } finally {
    job.stop.abort();
    await renewing;
  }
}

async function connect() {
  const client = new pg.Client(process.env.DATABASE_URL);
  client.on("error", (error) => {
    console.error(`a connection to the database broke: ${error.message}`);
    process.exit(1);
  });
  await client.connect();
  return client;
}

let stopping = false;
let wake = new AbortController();
/** @type {Job | undefined} */
let running;
for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () => {
    stopping = true;
    running?.stop.abort();
    wake.abort();
  });
}

const [db, side] = await Promise.all([connect(), connect()]);
side.on("notification", (note) => note.payload === "default" && wake.abort());
await side.query("LISTEN fenceq");

const kinds = Object.keys(handlers);
let maintainAt = 0;
while (!stopping) {
  wake = new AbortController(); // before the claim, so that a notification during it is kept
  if (performance.now() >= maintainAt) {
    const { rows } = await db.query("SELECT bool_or(more) AS busy FROM fenceq.maintain()");
    maintainAt = performance.now() + (rows[0].busy ? 0 : 60_000);
  }
  const claimed = await db.query(
    "SELECT job_id, epoch, kind, args, checkpoint FROM fenceq.claim_job($1, lease => $2, kinds => $3)",
    [OWNER, `${LEASE_MS} ms`, kinds], // a bare number would mean seconds
  );
  if (claimed.rows.length > 0) {
    running = new Job(claimed.rows[0]);
    if (stopping) running.stop.abort();
    await work(running);
    continue;
  }
  const { rows } = await db.query(
    "SELECT 1000 * date_part('epoch', fenceq.next_due(kinds => $1) - clock_timestamp()) AS ms",
    [kinds],
  );
  await sleep(Math.min(Math.max(rows[0].ms ?? POLL_MS, 50), POLL_MS), null, { signal: wake.signal }).catch(() => {});
}
await Promise.all([db.end(), side.end()]);
