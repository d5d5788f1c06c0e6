// The package in the roles of tests/bench/child.go.
import { once } from "node:events";
import { createInterface } from "node:readline";
import pg from "pg";
import { defineJob, enqueueMany, migrate, Worker } from "fenceq";

const args = { order: 1234567, email: "someone@example.com", note: "abc" };
const kind = defineJob<typeof args>("bench");
const batchSize = 10_000;

const order = JSON.parse(process.argv[2]!) as {
  Role: string;
  URL: string;
  Jobs: number;
  Concurrency: number;
  Write: boolean;
};
const pool = new pg.Pool({ connectionString: order.URL, max: 32 });
const input = createInterface({ input: process.stdin });
const stopped = once(input, "close");
const emit = (event = {}) => console.log(JSON.stringify(event));

const roles: Record<string, () => Promise<void>> = {
  async migrate() {
    await migrate(pool);
    emit();
  },

  async bulk() {
    for (let left = order.Jobs; left > 0; left -= batchSize) {
      await enqueueMany(
        pool,
        Array.from({ length: Math.min(left, batchSize) }, () => kind.request(args)),
      );
    }
    emit({ Jobs: order.Jobs });
  },

  async work() {
    let handled = 0;
    const handler = kind.handle(async (job) => {
      if (order.Write) await job.finish((tx) => tx.query("INSERT INTO effects (job_id) VALUES ($1)", [job.id]));
      handled++;
    });
    const worker = new Worker({ pool, handlers: [handler], concurrency: order.Concurrency });
    const ticker = setInterval(() => emit({ Handled: handled }), 10);
    await Promise.all([worker.run(), stopped.then(() => worker.stop())]);
    clearInterval(ticker);
    emit({ Handled: handled });
  },
};

emit();
if (!(await input[Symbol.asyncIterator]().next()).done) await roles[order.Role]!();
await stopped;
await pool.end();
