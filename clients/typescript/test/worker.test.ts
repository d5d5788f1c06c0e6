import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { test } from "node:test";
import pg from "pg";
import { defineJob, enqueueMany, LeaseLost, PermanentFailure, RetryAfter, Snooze, Worker } from "fenceq";
import { runJob } from "fenceq/testing";
import { startProxy } from "./proxy.js";
import { gate, insert, never, setUp, until } from "./support.js";

const { url, pool, get, start, effects, job: jobRow } = await setUp();
const kind = defineJob<number>("kind");
const addMany = (length: number) =>
  enqueueMany(
    pool,
    Array.from({ length }, (_, i) => kind.request(i)),
  );
const isIdle = async () =>
  (await get(
    "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle' AND query ~ 'next_du[e]'",
  )) !== "";

test("it claims and finishes in batches, and keeps to its concurrency", async (t) => {
  await addMany(50);
  const release = gate();
  let running = 0;
  let most = 0;
  const handler = kind.handle(async (job) => {
    most = Math.max(most, ++running);
    await release;
    running--;
    if (job.args % 2) job.setResult(job.args);
  });
  const { ends } = start(t, [handler], { concurrency: 20 });
  await until(() => running === 20);
  assert.equal(
    await get("SELECT (count(*), count(DISTINCT xmin::text)) FROM fenceq.live_job WHERE state = 'running'"),
    "(20,1)",
  );
  release.open();
  await ends(50);
  assert.equal(most, 20);
  assert.equal(
    await get(
      "SELECT count(*) FROM fenceq.jobs WHERE state = 'done' AND result IS NOT DISTINCT FROM CASE WHEN args::int % 2 = 1 THEN args END",
    ),
    "50",
  );
  assert.ok(Number(await get("SELECT count(DISTINCT xmin::text) FROM fenceq.ended_job")) < 25);
});

test("a job that arrives behind the scan position is run", async (t) => {
  await addMany(30);
  const handler = kind.handle(async (job) => job.args === 10 && (await kind.enqueue(pool, 99, { priority: -1 })));
  await start(t, [handler], { concurrency: 2 }).ends(31);
  assert.equal(await get("SELECT DISTINCT state FROM fenceq.jobs"), "done");
});

test("a result that the database refuses fails its own job alone", async (t) => {
  await enqueueMany(
    pool,
    [0, 1, 2].map((n) => kind.request(n, { maxAttempts: 1 })),
  );
  await start(t, [kind.handle((job) => job.setResult(job.args === 1 ? "\0" : "fine"))]).ends(3);
  assert.equal(await get("SELECT state FROM fenceq.jobs ORDER BY id"), "done failed done");
  assert.match(await get("SELECT last_error FROM fenceq.jobs"), /Unicode/);
});

test("what a handler throws decides how the attempt ends", async () => {
  const cases: [unknown, string, string][] = [
    [new Error("a\0b", { cause: new Error("why") }), "retrying", '(pending,1,f,"a\ufffdb: why")'],
    [undefined, "retrying", "(pending,1,f,undefined)"],
    [new PermanentFailure("no"), "failed", "(failed,1,f,no)"],
    [new RetryAfter(never, "later"), "retrying", "(pending,1,t,later)"],
    [new Snooze(never), "released", "(pending,0,t,)"],
  ];
  for (const [thrown, status, stored] of cases) {
    const id = await kind.enqueue(pool, 0);
    assert.equal(
      (
        await runJob(
          pool,
          kind.handle(() => Promise.reject(thrown)),
          id,
        )
      ).status,
      status,
    );
    assert.equal(await jobRow(id, "state, attempt, run_at > now() + '30 min', last_error"), stored);
  }
  const id = await kind.enqueue(pool, 0);
  await runJob(
    pool,
    kind.handle(() => Promise.reject(new Snooze(NaN))),
    id,
  );
  assert.match(await jobRow(id, "last_error"), /not NaN/);
});

test("a write that meets a deadlock is repeated", async () => {
  let tries = 0;
  const handler = kind.handle((job) =>
    job.finish(async (tx) => {
      await insert(tx, "a");
      if (++tries === 1) await tx.query("DO $$ BEGIN RAISE deadlock_detected; END $$");
    }),
  );
  assert.equal((await runJob(pool, handler, await kind.enqueue(pool, 0))).status, "done");
  assert.deepEqual([tries, await effects()], [2, "a"]);
});

test("it listens again after its connections are cut, also in the middle of a write", async (t) => {
  const proxy = await startProxy(t, url);
  const remote = new pg.Pool({ connectionString: proxy.url });
  let tries = 0;
  const handler = kind.handle((job) =>
    job.finish(async (tx) => {
      if (++tries === 1) proxy.cutAll();
      await insert(tx, String(job.args));
    }),
  );
  const { ends } = start(t, [handler], { pool: remote });
  t.after(() => remote.end());
  await until(isIdle);
  await kind.enqueue(pool, 1);
  await ends(1);
  await kind.enqueue(pool, 2);
  assert.deepEqual([await ends(2), await effects()], ["done done", "1 2"]);
});

test("a batch's finish whose reply is lost is settled", async (t) => {
  const proxy = await startProxy(t, url);
  await addMany(3);
  proxy.lose("reply", /finish_jobs/);
  const { ends } = start(t, [kind.handle(() => {})], { pool: new pg.Pool({ connectionString: proxy.url }) });
  assert.equal(await ends(3), "done done done");
  assert.ok(proxy.hasSprung());
});

test("renewals go on while the application's pool is exhausted, and notice a cancel", async (t) => {
  const small = new pg.Pool({ connectionString: url, max: 1 });
  const held = await small.connect();
  t.after(() => (held.release(), small.end()));
  const id = await kind.enqueue(pool, 0);
  const { ends, outcomes } = start(t, [kind.handle((job) => once(job.signal, "abort"))], {
    pool: small,
    leaseMs: 8000,
  });
  await until(async () => (await jobRow(id, "lease_until > started_at + '8.5 s'")) === "true");
  await pool.query("SELECT set_config('fenceq.notify', 'off', true), fenceq.cancel_job($1)", [id]);
  assert.equal(await ends(1), "lost");
  assert.match(String(outcomes[0]!.error), /cancelled/);
});

test("a write on a stalled connection ends with the lease", async (t) => {
  const proxy = await startProxy(t, url);
  const remote = new pg.Pool({ connectionString: proxy.url });
  const handler = kind.handle((job) => job.finish((tx) => (proxy.stall(true), insert(tx, "a"))));
  await kind.enqueue(pool, 0, { maxAttempts: 1 });
  const { ends, outcomes } = start(t, [handler], { pool: remote, leaseMs: 1000 });
  t.after(() => remote.end());
  assert.equal(await ends(1), "lost");
  proxy.stall(false);
  proxy.cutAll();
  assert.ok(outcomes[0]!.error instanceof LeaseLost);
  assert.equal(await effects(), "");
});

test("a COMMIT whose fate is unknown is unsettled, even if the lease has run out first", async (t) => {
  const proxy = await startProxy(t, url);
  const remote = new pg.Pool({ connectionString: proxy.url });
  const handler = kind.handle((job) => job.finish((tx) => (proxy.lose("all replies", /commit\0/), insert(tx, "a"))));
  await kind.enqueue(pool, 0);
  const { ends, outcomes } = start(t, [handler], { pool: remote, leaseMs: 1000 });
  t.after(() => remote.end());
  assert.equal(await ends(1), "lost");
  proxy.cutAll();
  assert.equal(await effects(), "a");
  assert.match(String(outcomes[0]!.error), /unsettled/);
});

test("its last report has no running job, even if the drain ends during the one before", async (t) => {
  await kind.enqueue(pool, 0);
  const began = gate();
  const handler = kind.handle(
    (job) => (began.open(), once(job.signal, "abort").then(() => job.signal.throwIfAborted())),
  );
  const { worker, ends } = start(t, [handler], { owner: "slow" });
  const report = () => get("SELECT (state, running) FROM fenceq.workers WHERE worker = 'slow'");
  await began;
  await until(async () => (await report()) !== "");
  const holder = await pool.connect();
  t.after(() => holder.release(true));
  await holder.query("BEGIN; SELECT FROM fenceq.worker_report FOR UPDATE");
  const stopped = worker.stop();
  assert.equal(await ends(1), "released");
  await holder.query("COMMIT");
  await stopped;
  assert.equal(await report(), "(stopped,0)");
});

test("a shutdown lets running jobs finish, and claims no more", async (t) => {
  await addMany(2);
  const [began, release] = [gate(), gate()];
  const handler = kind.handle(async (job) => {
    began.open();
    await release;
    await job.finish((tx) => insert(tx, `aborted=${job.signal.aborted}`));
  });
  const { worker } = start(t, [handler], { concurrency: 1, graceMs: never });
  await began;
  const stopped = worker.stop();
  release.open();
  await stopped;
  assert.equal(await get("SELECT (state, attempt) FROM fenceq.jobs ORDER BY id"), "(done,1) (pending,0)");
  assert.equal(await effects(), "aborted=false");
});

test("after the grace, jobs are handed back, also one whose handler ignores its signal", async (t) => {
  await addMany(2);
  const [release, refused] = [gate(), gate()];
  let began = 0;
  const handler = kind.handle(async (job) => {
    began++;
    await (job.args === 0 ? once(job.signal, "abort").then(() => job.signal.throwIfAborted()) : release);
    await job.finish((tx) => insert(tx, "late")).catch(refused.open);
  });
  const { worker, ends } = start(t, [handler]);
  await until(() => began === 2);
  await worker.stop();
  assert.equal(await ends(2), "released released");
  assert.equal(await get("SELECT (state, attempt) FROM fenceq.jobs"), "(pending,0) (pending,0)");
  release.open();
  await refused;
  assert.equal(await effects(), "");
});

test("a write that a shutdown has cut off is not repeated", async (t) => {
  await addMany(1);
  const own = new pg.Pool({ connectionString: url });
  t.after(() => own.end());
  const [began, release, failed] = [gate(), gate(), gate()];
  let transactions = 0;
  own.on("acquire", () => transactions++);
  const handler = kind.handle((job) =>
    job
      .finish(async (tx) => {
        began.open();
        await release;
        await insert(tx, "late");
      })
      .catch(failed.open),
  );
  const { worker, ends } = start(t, [handler], { pool: own, leaseMs: never });
  await began;
  await worker.stop();
  assert.equal(await ends(1), "released");
  release.open();
  await failed;
  assert.deepEqual([transactions, await effects()], [1, ""]);
});

test("jobs that may have killed their worker run one at a time", async (t) => {
  await enqueueMany(
    pool,
    [0, 1, 2].map((n) => kind.request(n, { maxAttempts: 2 })),
  );
  await pool.query("SELECT fenceq.claim_jobs('dead'); SELECT fenceq.expire_lease(id) FROM fenceq.jobs");
  const counts: string[] = [];
  const handler = kind.handle(async () =>
    counts.push(await get("SELECT count(*) FROM fenceq.live_job WHERE owner <> 'dead'")),
  );
  await start(t, [handler]).ends(3);
  assert.deepEqual(counts, ["1", "1", "1"]);
});

test("a worker with no access to its queue stops, and says so", async (t) => {
  const role = `role_${randomUUID().slice(0, 8)}`;
  await pool.query(
    `CREATE ROLE ${role} LOGIN PASSWORD 'secret'; SELECT fenceq.grant_access('${role}', 'worker', '{other}')`,
  );
  const { hostname: host, port, pathname } = new URL(url);
  const limited = new pg.Pool({
    host,
    port: Number(port),
    database: pathname.slice(1),
    user: role,
    password: "secret",
  });
  await assert.rejects(start(t, [kind.handle(() => {})], { pool: limited }).running, { code: "42501" });
});

test("an onOutcome that rejects is logged, and the process lives", async (t) => {
  await addMany(1);
  const onOutcome = () => Promise.reject(new Error("no metrics"));
  const { log } = start(t, [kind.handle(() => {})], { onOutcome });
  await until(() => log.includes("fenceq: could not call onOutcome: no metrics"));
});

test("bad settings are refused by name", () => {
  const handlers = [kind.handle(() => {})];
  assert.throws(() => new Worker({ pool, handlers: [] }), /at least one handler/);
  assert.throws(() => new Worker({ pool, handlers: [...handlers, ...handlers] }), /two handlers/);
  assert.throws(() => new Worker({ pool, handlers, concurrency: 0 }), /concurrency of the queue default is 0/);
  assert.throws(() => new Worker({ pool, handlers, leaseMs: 30 }), /leaseMs is 30/);
  assert.throws(() => new Worker({ pool, handlers, lease: 30 } as never), /no option lease/);
  assert.throws(() => new Worker({ pool: new pg.Client() as never, handlers }), /needs a pg.Pool/);
});
