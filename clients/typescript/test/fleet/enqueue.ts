// Enqueues two jobs for the account in its second argument, one singly and one in bulk.
import pg from "pg";
import { defineJob, enqueueMany } from "fenceq";

const [url, account] = process.argv.slice(2) as [string, string];
const kind = defineJob<number>("k");
const pool = new pg.Pool({ connectionString: url });
await kind.enqueue(pool, Number(account), { distributionKey: account });
await enqueueMany(pool, [kind.request(Number(account), { distributionKey: account })]);
await pool.end();
