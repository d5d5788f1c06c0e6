// The worker that tests/languages drives. Its handler waits for files, so a test decides when each step may go on.
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { defineJob, Worker } from "fenceq";

const importBatch = defineJob<{ id: number | string; folder: string; parts: number }>("import_batch");

const handler = importBatch.handle(async (job) => {
  const { id, folder, parts } = job.args;
  for (let part = Number(job.lastCheckpoint ?? 0); part < parts; part++) {
    const amount = await awaitAmount(join(folder, String(part)), job.signal);
    await job.checkpoint(part + 1, (tx) => tx.query("INSERT INTO batch_parts VALUES ($1, $2, $3)", [id, part, amount]));
  }
  const amount = await awaitAmount(join(folder, "total"), job.signal);
  await job.finish((tx) => tx.query("INSERT INTO batch_totals VALUES ($1, $2)", [id, amount]));
});

async function awaitAmount(file: string, signal: AbortSignal): Promise<string> {
  while (!existsSync(file)) await sleep(50, null, { signal });
  const text = (await readFile(file, "utf8")).trim();
  if (!/^\d+$/.test(text)) throw new Error(`not an amount: ${text}`);
  return text;
}

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
const worker = new Worker({
  pool,
  handlers: [handler],
  concurrency: 1,
  leaseMs: 1000 * Number(process.env.LEASE_SECONDS),
  pollMs: 1000 * Number(process.env.POLL_SECONDS),
  graceMs: 0,
  version: "0.0.0",
});
process.once("SIGTERM", () => void worker.stop());
await worker.run();
await pool.end();
