import assert from "node:assert/strict";
import { test } from "node:test";
import pg from "pg";
import { defineJob, enqueueMany } from "fenceq";
import { drainQueue, emptyQueue, runJob } from "fenceq/testing";
import { setUp } from "./support.js";

const { url, pool, get, job } = await setUp();
const kind = defineJob<{ n: unknown }>("kind", { queue: "mail", maxAttempts: 3 });
const bare = defineJob("bare");

test("options reach the job, over the kind's defaults, singly and in bulk", async () => {
  const parentId = await bare.enqueue(pool);
  const options = {
    runAt: new Date("2100-01-01T00:00:00Z"),
    startBy: new Date("2101-01-01T00:00:00Z"),
    priority: -2,
    maxAttempts: undefined,
    metadata: { by: "me" },
    tags: ["a,b"],
    concurrencyKey: "tenant",
    dependsOn: [await bare.enqueue(pool)],
    runRegardless: true,
    parentId,
  };
  const single = await kind.enqueue(pool, { n: 1 }, options);
  const [bulk] = await enqueueMany(pool, [kind.request({ n: 1 }, options)]);
  for (const id of [single, bulk!.id]) {
    assert.equal(await job(id, "queue, max_attempts, priority, state, concurrency_key"), "(mail,3,-2,waiting,tenant)");
    assert.equal(await job(id, "metadata->>'by', tags[1] = 'a,b', parent_id"), `(me,t,${parentId})`);
    assert.equal(await job(id, "run_at = '2100-01-01Z', start_by = '2101-01-01Z'"), "(t,t)");
  }
});

test("a unique key gives its holder, and a debounce replaces its args", async () => {
  const debounce = {
    uniqueKey: "k",
    uniqueWhile: "pending",
    onDuplicate: "replace",
    delayMs: 60_000,
    maxDelayMs: 90_000,
  } as const;
  const id = await kind.enqueue(pool, { n: 1 }, debounce);
  assert.deepEqual(await enqueueMany(pool, [kind.request({ n: 2 }, debounce)]), [{ id, duplicate: true }]);
  assert.equal(await job(id, "args->'n', run_at - created_at BETWEEN '59 s' AND '90 s'"), "(2,t)");
});

test("a plain server takes a distribution key", async (t) => {
  const options = { distributionKey: "7", uniqueKey: "on a node", priority: 3 };
  const id = await kind.enqueue(pool, { n: 1 }, options);
  t.after(() => pool.query("SELECT fenceq.delete_job($1)", [id]));
  assert.deepEqual(await enqueueMany(pool, [kind.request({ n: 2 }, options)]), [{ id, duplicate: true }]);
  assert.equal(await job(id, "queue, priority"), "(mail,3)");
});

test("bad input is refused by name, and adds nothing", async () => {
  await assert.rejects(kind.enqueue(pool, { n: 1 }, { delay: 5 } as never), /unknown option delay/);
  await assert.rejects(kind.enqueue(pool, { n: 1 }, { priority: NaN }), /priority is NaN/);
  await assert.rejects(kind.enqueue(pool, { n: 1 }, { runAt: new Date("soon") }), /runAt is Invalid Date/);
  await assert.rejects(
    enqueueMany(pool, [bare.request(), bare.request(undefined, { maxAttempts: 0 })]),
    /max_attempts/,
  );
  // @ts-expect-error Args are typed.
  await assert.rejects(bare.enqueue(pool, 1n), /BigInt/);
  assert.equal(await get("SELECT count(*) FROM fenceq.jobs"), "0");
});

test("args keep their digits, and an application's type parsers change nothing", async (t) => {
  const { INT8, JSONB } = pg.types.builtins;
  const types = {
    getTypeParser: (oid: Parameters<typeof pg.types.getTypeParser>[0]) =>
      oid === INT8 ? Number : oid === JSONB ? String : pg.types.getTypeParser(oid),
  };
  const custom = new pg.Pool({ connectionString: url, types });
  t.after(() => custom.end());
  const args = '{"n": [9007199254740993, "9007199254740993", 1e23, 0.1234567890123456, 5]}';
  const id = await get("SELECT fenceq.enqueue_job('kind', $1)", args);
  let seen: unknown;
  await runJob(
    custom,
    kind.handle((running) => (seen = [running.id, running.args.n])),
    id,
  );
  assert.deepEqual(seen, [id, ["9007199254740993", "9007199254740993", 1e23, 0.1234567890123456, 5]]);
});

test("args that parse refuses fail the attempt before the handler runs", async () => {
  const checked = defineJob("checked", {
    parse(args) {
      if (typeof args !== "number") throw new Error("not a number");
      return args;
    },
  });
  const id = await get(`SELECT fenceq.enqueue_job('checked', '"1"')`);
  await runJob(
    pool,
    checked.handle(() => assert.fail()),
    id,
  );
  assert.equal(await job(id, "last_error"), "not a number");
});

test("drainQueue runs what jobs add, and emptyQueue erases one queue", async () => {
  await bare.enqueue(pool);
  const handlers = [
    bare.handle((running) => running.finish((tx) => kind.enqueue(tx, { n: 1 }))),
    kind.handle(() => {}),
  ];
  assert.deepEqual(
    (await drainQueue(pool, handlers)).map((outcome) => outcome.status),
    ["done", "done"],
  );
  await kind.enqueue(pool, { n: 2 });
  await emptyQueue(pool, "mail");
  assert.equal(await get("SELECT kind FROM fenceq.jobs"), "bare");
});

test("runJob says why it cannot run a job", async () => {
  const handler = bare.handle(() => {});
  await assert.rejects(runJob(pool, handler, "999999"), /no job 999999/);
  await assert.rejects(runJob(pool, handler, await kind.enqueue(pool, { n: 1 })), /of the kind kind/);
  const id = await bare.enqueue(pool, undefined, { delayMs: 3_600_000 });
  assert.equal((await runJob(pool, handler, id)).status, "done");
  await assert.rejects(runJob(pool, handler, id), /it is done/);
});
