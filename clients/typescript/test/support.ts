// Each test file gets a database of its own, on the server at DATABASE_URL.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, beforeEach, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { migrate, Worker, type Handler, type Outcome, type WorkerOptions } from "fenceq";
import { emptyQueue } from "fenceq/testing";

/** No test lasts long enough to see a renewal of this lease, or a poll at this interval. */
export const never = 3_600_000;

export async function emptyDatabase(): Promise<string> {
  assert.ok(process.env.DATABASE_URL, "run the tests with make typescript, which starts a server for them");
  const name = `test_${randomUUID().replaceAll("-", "")}`;
  const admin = new pg.Client(process.env.DATABASE_URL);
  await admin.connect();
  await admin.query(`CREATE DATABASE ${name} TEMPLATE template0`);
  await admin.end();
  const url = new URL(process.env.DATABASE_URL);
  url.pathname = name;
  return url.href;
}

export const guard = `
  CREATE TRIGGER fenced AFTER INSERT OR UPDATE OR DELETE ON effects
  FOR EACH STATEMENT EXECUTE FUNCTION fenceq.require_fence()`;

/** A migrated database with a table of effects, in which no key stops a duplicate. Each test finds both empty. */
export async function setUp() {
  const url = await emptyDatabase();
  const pool = new pg.Pool({ connectionString: url });
  after(() => pool.end());
  await migrate(pool);
  await pool.query("CREATE TABLE effects (id serial PRIMARY KEY, note text NOT NULL)");
  beforeEach(async () => {
    await emptyQueue(pool);
    await pool.query("DROP TRIGGER IF EXISTS fenced ON effects; TRUNCATE effects");
  });

  /** The query's first column, as text, joined by spaces. */
  async function get(query: string, ...values: unknown[]): Promise<string> {
    const text = `SELECT coalesce(string_agg(q.v::text, ' '), '') AS all FROM (${query}) q (v)`;
    return (await pool.query<{ all: string }>(text, values)).rows[0]!.all;
  }

  function start(t: TestContext, handlers: Handler[], options: Partial<WorkerOptions> = {}) {
    const outcomes: Outcome[] = [];
    const log: string[] = [];
    const logger = { warn: (line: string) => log.push(line), error: (line: string) => log.push(line) };
    const onOutcome = (outcome: Outcome) => outcomes.push(outcome);
    const worker = new Worker({ pool, handlers, pollMs: never, graceMs: 0, logger, onOutcome, ...options });
    const running = worker.run();
    t.after(() => worker.stop());
    /** Waits for that many attempts to end, and returns their statuses. */
    async function ends(count: number): Promise<string> {
      await until(() => outcomes.length >= count);
      return outcomes.map((outcome) => outcome.status).join(" ");
    }
    return { worker, running, outcomes, log, ends };
  }

  return {
    url,
    pool,
    get,
    start,
    effects: () => get("SELECT note FROM effects ORDER BY id"),
    job: (id: string, columns: string) => get(`SELECT (${columns}) FROM fenceq.jobs WHERE id = $1`, id),
  };
}

export function insert(tx: Pick<pg.ClientBase, "query">, note: string): Promise<unknown> {
  return tx.query("INSERT INTO effects (note) VALUES ($1)", [note]);
}

export async function until(condition: () => boolean | Promise<boolean>): Promise<void> {
  const deadline = performance.now() + 60_000;
  while (!(await condition())) {
    assert.ok(performance.now() < deadline, `waited in vain for ${String(condition)}`);
    await sleep(10);
  }
}

/** A promise that the test settles, to force an order of events. */
export function gate(): Promise<void> & { open: () => void } {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return Object.assign(opened, { open });
}
