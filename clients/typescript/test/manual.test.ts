// The examples of docs/typescript.md, apart from the quick start.
import assert from "node:assert/strict";
import { test } from "node:test";
import { PrismaPg } from "@prisma/adapter-pg";
import { drizzle } from "drizzle-orm/node-postgres";
import { pgTable, text } from "drizzle-orm/pg-core";
import { Kysely, PostgresDialect } from "kysely";
import { defineJob, defineSignal, deleteSchedule, enqueueMany, type Handler } from "fenceq";
import { fromDrizzle } from "fenceq/drizzle";
import { fromKysely } from "fenceq/kysely";
import { fromPrisma } from "fenceq/prisma";
import { drainQueue, expireWait, runJob, runStale } from "fenceq/testing";
import { PrismaClient } from "./prisma/generated/client.js";
import { setUp, until } from "./support.js";

const { pool, get, start, effects: notes } = await setUp();

const record = defineJob<{ note: string }>("record", { queue: "notes", maxAttempts: 5 });

async function assertOneEffect(handler: Handler, id: string): Promise<void> {
  const { stale, successor } = await runStale(pool, handler, id);
  assert.deepEqual([stale.status, successor.status], ["lost", "done"]);
  assert.equal((await pool.query("TABLE effects")).rowCount, 1);
}

test("enqueue", async () => {
  const client = await pool.connect();
  await client.query("BEGIN");
  const id = await record.enqueue(client, { note: "hello" }, { delayMs: 60_000, uniqueKey: "greeting" });
  await enqueueMany(client, [record.request({ note: "a" }), record.request({ note: "b" }, { dependsOn: [id] })]);
  await client.query("COMMIT");
  client.release();
  assert.equal(await get("SELECT state FROM fenceq.jobs ORDER BY id"), "pending pending waiting");
});

test("Prisma", async (t) => {
  const prisma = new PrismaClient({
    adapter: new PrismaPg(pool),
    transactionOptions: { maxWait: 60_000, timeout: 60_000 },
  });
  t.after(() => prisma.$disconnect());
  const handler = record.handle(fromPrisma(prisma), async (job) => {
    await job.finish((tx) => tx.effect.create({ data: job.args }));
  });
  const id = await prisma.$transaction((tx) => record.enqueue(fromPrisma(tx), { note: "hello" }));
  await assertOneEffect(handler, id);
});

test("Drizzle", async () => {
  const db = drizzle(pool);
  const effects = pgTable("effects", { note: text().notNull() });
  const handler = record.handle(fromDrizzle(db), async (job) => {
    await job.finish((tx) => tx.insert(effects).values(job.args));
  });
  const id = await db.transaction((tx) => record.enqueue(fromDrizzle(tx), { note: "hello" }));
  await assertOneEffect(handler, id);
});

test("Kysely", async () => {
  const db = new Kysely<{ effects: { note: string } }>({ dialect: new PostgresDialect({ pool }) });
  const handler = record.handle(fromKysely(db), async (job) => {
    await job.finish((tx) => tx.insertInto("effects").values(job.args).execute());
  });
  const id = await db.transaction().execute((tx) => record.enqueue(fromKysely(tx), { note: "hello" }));
  await assertOneEffect(handler, id);
});

test("a workflow", async () => {
  const payments = { charge: async (key: string, cents: number) => `${cents} cents, key of ${key.length}` };

  const fulfil = defineJob<{ cents: number }>("fulfil");
  const decided = defineSignal<{ approved: boolean }>("decided");

  const handler = fulfil.handle(async (job) => {
    const payment = await job.call("charge", (key) => payments.charge(key, job.args.cents));
    await job.write("book", async (tx) => {
      await tx.query("INSERT INTO effects (note) VALUES ($1)", [payment]);
    });
    const answer = await job.waitForSignal("approval", decided, { timeoutMs: 72 * 3_600_000 });
    job.setResult(answer.timedOut ? "no decision" : answer.payload.approved);
  });

  const id = await fulfil.enqueue(pool, { cents: 5 });
  assert.equal((await runJob(pool, handler, id)).status, "suspended");
  await decided.send(pool, id, { approved: true });
  await drainQueue(pool, [handler]);

  const ignored = await fulfil.enqueue(pool, { cents: 6 });
  await runJob(pool, handler, ignored);
  await expireWait(pool, ignored);
  await runJob(pool, handler, ignored);
  assert.equal(await get("SELECT result FROM fenceq.jobs ORDER BY id"), 'true "no decision"');
  assert.equal(await notes(), "5 cents, key of 36 6 cents, key of 36");
});

test("schedules", async (t) => {
  await record.schedule(pool, "nightly", { note: "report" }, { cron: "0 3 * * *", timeZone: "Europe/Berlin" });
  await record.schedule(pool, "pulse", { note: "alive" }, { everyMs: 1000 });
  await assert.rejects(record.schedule(pool, "bad", { note: "" }, { cron: "61 * * * *" }), /61/);

  const { outcomes } = start(t, [record.handle(() => {})]);
  await until(() => outcomes.length >= 2);
  assert.equal(
    await get("SELECT DISTINCT (queue, max_attempts) FROM fenceq.jobs WHERE args->>'note' = 'alive'"),
    "(notes,5)",
  );
  assert.equal(
    await get("SELECT (next_tick AT TIME ZONE time_zone)::time FROM fenceq.schedules WHERE name = 'nightly'"),
    "03:00:00",
  );
  assert.deepEqual([await deleteSchedule(pool, "pulse"), await deleteSchedule(pool, "bad")], [true, false]);
});
