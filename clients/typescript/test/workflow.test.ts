import assert from "node:assert/strict";
import { test } from "node:test";
import pg from "pg";
import { defineJob, defineSignal, enqueueMany, PermanentFailure, type Job, type PgTransaction } from "fenceq";
import { drainQueue, expireWait, runJob, runStale } from "fenceq/testing";
import { startProxy } from "./proxy.js";
import { insert, never, setUp } from "./support.js";

const { url, pool, get, start, effects, job: jobRow } = await setUp();
const flow = defineJob("flow");
const decided = defineSignal<{ approved: boolean }>("decided");
const note = (job: Job<void>, step: string) =>
  job.write(step, async (tx) => {
    await insert(tx, step);
  });

test("a write happens once, a call keeps its key, and both replay their results", async () => {
  const keys: string[] = [];
  const results: unknown[] = [];
  const handler = flow.handle(async (job) => {
    results.push(await job.write("book", async (tx) => (await insert(tx, "book"), { at: new Date(0) })));
    results.push(await job.call("charge", (key) => (keys.push(key) === 1 ? Promise.reject(new Error("busy")) : null)));
    results.push(await job.call("nothing", () => {}));
    if (results.length < 5) throw new Error("crash");
  });
  const id = await flow.enqueue(pool);
  for (const status of ["retrying", "retrying", "done"]) assert.equal((await runJob(pool, handler, id)).status, status);
  const booked = { at: "1970-01-01T00:00:00.000Z" };
  assert.deepEqual(results, [booked, booked, null, undefined, booked, null, undefined]);
  assert.deepEqual([keys.length, new Set(keys).size, await effects()], [2, 1, "book"]);
});

test("a stale worker runs no step", async () => {
  let calls = 0;
  const handler = flow.handle(async (job) => {
    await job.call("call", () => calls++).catch(() => {});
    await note(job, "write");
  });
  const { stale } = await runStale(pool, handler, await flow.enqueue(pool));
  assert.deepEqual([stale.status, calls, await effects()], ["lost", 1, "write"]);
});

test("calls may run at once, and a name is used once", async () => {
  const handler = flow.handle(async (job) => {
    assert.deepEqual(await Promise.all([1, 2, 3].map((n) => job.call(`call ${n}`, () => n))), [1, 2, 3]);
    await note(job, "call 2");
  });
  assert.match(String((await runJob(pool, handler, await flow.enqueue(pool))).error), /call 2 is used twice/);
  assert.equal(await get("SELECT count(*) FROM fenceq.steps"), "3");
});

test("a worker resumes a job after a sleep and after a signal", async (t) => {
  const handler = flow.handle(async (job) => {
    await job.sleep("nap", never);
    job.setResult(await job.waitForSignal("approval", decided));
  });
  const id = await flow.enqueue(pool);
  const { outcomes, ends } = start(t, [handler]);
  await ends(1);
  await expireWait(pool, id);
  await ends(2);
  assert.equal(await decided.send(pool, id, { approved: true }, { uniqueKey: "once" }), true);
  assert.equal(await decided.send(pool, id, { approved: false }, { uniqueKey: "once" }), false);
  await ends(3);
  assert.equal(outcomes[2]!.status, "done");
  assert.equal(await jobRow(id, "result->'payload'->'approved', attempt"), "(true,1)");
});

test("a timeout is an answer, and a replay gets it again though the signal has come", async () => {
  const answers: unknown[] = [];
  const handler = flow.handle(async (job) => {
    answers.push(await job.waitForSignal("approval", decided, { timeoutMs: never }));
    throw new Error("again");
  });
  const id = await flow.enqueue(pool);
  await runJob(pool, handler, id);
  await expireWait(pool, id);
  await runJob(pool, handler, id);
  await decided.send(pool, id, { approved: true });
  await runJob(pool, handler, id);
  assert.deepEqual(answers, [{ timedOut: true }, { timedOut: true }]);
  await assert.rejects(expireWait(pool, id), /not waiting/);
});

test("a handler that swallows a suspension commits nothing more", async () => {
  const handler = flow.handle(async (job) => {
    await job.sleep("nap", never).catch(() => {});
    await note(job, "early").catch(() => {});
    await job.finish((tx) => insert(tx, "finish")).catch(() => {});
  });
  const id = await flow.enqueue(pool);
  assert.equal((await runJob(pool, handler, id)).status, "suspended");
  assert.deepEqual([await jobRow(id, "state"), await effects()], ["waiting", ""]);
});

test("a parent waits for its children, and counts them", async () => {
  const child = defineJob<boolean>("child");
  const parent = flow.handle(async (job) => {
    const requests = [true, true, false].map((works) => child.request(works, { parentId: job.id }));
    await job.write("start", (tx) => enqueueMany(tx, requests));
    job.setResult(await job.waitForChildren("children"));
  });
  const id = await flow.enqueue(pool);
  const run = child.handle((job) => job.args || Promise.reject(new PermanentFailure(job.parentId)));
  await drainQueue(pool, [parent, run]);
  assert.deepEqual(JSON.parse(await jobRow(id, "result")), {
    unfinished: 0,
    done: 2,
    failed: 1,
    cancelled: 0,
    timedOut: false,
  });
  assert.equal(await get("SELECT last_error FROM fenceq.jobs WHERE state = 'failed'"), id);
});

test("a call's save and a wait are settled when their replies are lost", async (t) => {
  const proxy = await startProxy(t, url);
  const remote = new pg.Pool({ connectionString: proxy.url });
  t.after(() => remote.end());
  const handler = flow.handle(async (job) => {
    proxy.lose("reply", /save_step/);
    await job.call("call", () => 1);
    assert.ok(proxy.hasSprung());
    proxy.lose("reply", /await_timer/);
    await job.sleep("nap", never);
  });
  assert.equal((await runJob(remote, handler, await flow.enqueue(pool))).status, "suspended");
  assert.ok(proxy.hasSprung());
});

const rewinds: Record<string, (job: Job<void>) => Promise<unknown>> = {
  async checkpoint(job) {
    await job.checkpoint(1);
    await job.checkpoint(2);
    await pool.query("UPDATE fenceq.live_job SET checkpoint = '1'");
  },
  async step(job) {
    await job.call("lost", () => {});
    await pool.query("DELETE FROM fenceq.saved_step; UPDATE fenceq.live_job SET steps = NULL");
  },
};
for (const [what, rewind] of Object.entries(rewinds)) {
  test(`an attempt whose ${what} a failover has lost goes no further`, async () => {
    const sequels = [(job: Job<void>) => note(job, "next"), (job: Job<void>) => job.sleep("nap", 0), () => {}];
    for (const next of sequels) {
      const id = await flow.enqueue(pool);
      const { error } = await runJob(
        pool,
        flow.handle((job) => rewind(job).then(() => next(job))),
        id,
      );
      assert.match(String(error), /lease lost: rewound/);
      assert.deepEqual([await jobRow(id, "state"), await effects()], ["running", ""]);
    }
  });
}

test("a checkpoint of null is not taken for a lost one", async () => {
  const handler = flow.handle((job) => job.checkpoint(1).then(() => job.checkpoint(null)));
  assert.equal((await runJob(pool, handler, await flow.enqueue(pool))).status, "done");
});

test("a function in the place of a checkpoint's state or a step's name is an error", async () => {
  const writes = (tx: PgTransaction) => insert(tx, "a");
  const handlers = [
    flow.handle((job) => job.checkpoint(writes)),
    // @ts-expect-error The types refuse this one too.
    flow.handle((job) => job.write(writes)),
  ];
  for (const handler of handlers) {
    const { status, error } = await runJob(pool, handler, await flow.enqueue(pool));
    assert.equal(status, "retrying");
    assert.match(String(error), /first, and then/);
  }
});
