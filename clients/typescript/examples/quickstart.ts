import pg from "pg";
import { defineJob, migrate, Worker } from "fenceq";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
await migrate(pool);

// The trigger is the guard: it refuses any write to invoices that is not fenced.
await pool.query(`
  CREATE TABLE IF NOT EXISTS invoices (order_id int, cents int);
  CREATE OR REPLACE TRIGGER fenced AFTER INSERT OR UPDATE OR DELETE ON invoices
    FOR EACH STATEMENT EXECUTE FUNCTION fenceq.require_fence()`);

const invoice = defineJob<{ order: number }>("invoice");

const writeInvoice = invoice.handle(async (job) => {
  const cents = 1999; // do slow work here, with no transaction open
  await job.finish((tx) => tx.query("INSERT INTO invoices VALUES ($1, $2)", [job.args.order, cents]));
});

await invoice.enqueue(pool, { order: 42 });

// Without untilEmpty it works until it is stopped.
const worker = new Worker({ pool, handlers: [writeInvoice], untilEmpty: true });
process.once("SIGTERM", () => void worker.stop());
await worker.run();

console.log((await pool.query("TABLE invoices")).rows);
await pool.end();
