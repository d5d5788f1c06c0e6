// Every way of losing the fence that we know of ends in a loud error or in one effect, with each library.
import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { inspect } from "node:util";
import { PrismaPg } from "@prisma/adapter-pg";
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { pgTable, text } from "drizzle-orm/pg-core";
import { drizzle as drizzleOnPostgresJs } from "drizzle-orm/postgres-js";
import { CamelCasePlugin, Kysely, sql as kyselySql, PostgresDialect } from "kysely";
import pg from "pg";
import postgres from "postgres";
import { defineJob, LeaseLost, type Connection, type Database, type Handler, type Job } from "fenceq";
import { fromDrizzle } from "fenceq/drizzle";
import { fromKysely } from "fenceq/kysely";
import { fromPrisma } from "fenceq/prisma";
import { runJob, runStale } from "fenceq/testing";
import { PrismaClient, type Prisma } from "./prisma/generated/client.js";
import { startProxy } from "./proxy.js";
import { guard, insert, setUp, until } from "./support.js";

const { url, pool, effects, job: jobRow } = await setUp();
const kind = defineJob<{ note: string }>("note");
const add = () => kind.enqueue(pool, { note: "a" });
const table = pgTable("effects", { note: text().notNull() });

/** A library, as its users would write with it. */
interface Library<Tx> {
  handle(run: (job: Job<{ note: string }, Tx>) => unknown): Handler;
  /** The client on which transactions are opened. */
  outer: Tx;
  insert(tx: Tx, note: string): PromiseLike<unknown>;
  divideByZero(tx: Tx): PromiseLike<unknown>;
  /** Runs a transaction of the application's own. */
  transaction(body: (tx: Tx, connection: Connection) => Promise<void>): PromiseLike<unknown>;
  /** Where fenced writes go, without an ORM. */
  pool?: pg.Pool;
  close(): Promise<void>;
}

function newPool(connectionString: string): pg.Pool {
  const own = new pg.Pool({ connectionString });
  return own.on("error", () => {}).on("connect", (client) => client.on("error", () => {}));
}

function withPg(address: string): Library<Pick<pg.ClientBase, "query">> {
  const own = new pg.Pool({ connectionString: address });
  return {
    pool: own,
    outer: own,
    handle: (run) => kind.handle(run),
    insert,
    divideByZero: (tx) => tx.query("SELECT 1 / 0"),
    async transaction(body) {
      const client = await own.connect();
      try {
        await client.query("BEGIN");
        await body(client, client);
        await client.query("COMMIT");
      } finally {
        client.release(true);
      }
    },
    close: () => own.end(),
  };
}

function withPrisma(address: string): Library<Prisma.TransactionClient> {
  const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: address }) });
  const patient = { maxWait: 60_000, timeout: 60_000 };
  return {
    outer: prisma,
    handle: (run) => kind.handle(fromPrisma(prisma, patient), run),
    insert: (tx, note) => tx.effect.create({ data: { note } }),
    divideByZero: (tx) => tx.$queryRaw`SELECT 1 / 0`,
    transaction: (body) => prisma.$transaction((tx) => body(tx, fromPrisma(tx)), patient),
    close: () => prisma.$disconnect(),
  };
}

function withDrizzle(address: string) {
  const db = drizzle(newPool(address));
  const library: Library<Pick<typeof db, "insert" | "execute">> = {
    outer: db,
    handle: (run) => kind.handle(fromDrizzle(db), run),
    insert: (tx, note) => tx.insert(table).values({ note }),
    divideByZero: (tx) => tx.execute(sql`SELECT 1 / 0`),
    transaction: (body) => db.transaction((tx) => body(tx, fromDrizzle(tx))),
    close: () => db.$client.end(),
  };
  return library;
}

function withPostgresJs(address: string) {
  const db = drizzleOnPostgresJs(postgres(address, { onnotice() {} }));
  const library: Library<Pick<typeof db, "insert" | "execute">> = {
    outer: db,
    handle: (run) => kind.handle(fromDrizzle(db), run),
    insert: (tx, note) => tx.insert(table).values({ note }),
    divideByZero: (tx) => tx.execute(sql`SELECT 1 / 0`),
    transaction: (body) => db.transaction((tx) => body(tx, fromDrizzle(tx))),
    close: () => db.$client.end({ timeout: 0 }),
  };
  return library;
}

type Tables = { effects: { note: string } };

function withKysely(address: string): Library<Kysely<Tables>> {
  const dialect = new PostgresDialect({ pool: newPool(address) });
  const db = new Kysely<Tables>({ dialect, plugins: [new CamelCasePlugin()] });
  return {
    outer: db,
    handle: (run) => kind.handle(fromKysely(db), run),
    insert: (tx, note) => tx.insertInto("effects").values({ note }).execute(),
    divideByZero: (tx) => kyselySql`SELECT 1 / 0`.execute(tx),
    transaction: (body) => db.transaction().execute((tx) => body(tx, fromKysely(tx))),
    close: () => db.destroy(),
  };
}

const ignore = () => {};

function suite<Tx>(name: string, open: (address: string) => Library<Tx>) {
  describe(name, () => {
    const library = open(url);
    after(() => library.close());
    const write = (note: string) => (tx: Tx) => library.insert(tx, note);

    test("an enqueue commits and rolls back with the application's transaction, and args stay an object", async () => {
      let id = "";
      await library.transaction(async (_, connection) => void (id = await kind.enqueue(connection, { note: "$1 '" })));
      assert.equal(await jobRow(id, "args->>'note'"), "$1 '");
      const rolledBack = library.transaction(async (_, connection) => {
        id = await kind.enqueue(connection, { note: "b" });
        throw new Error("no");
      });
      await assert.rejects(async () => rolledBack, /no/);
      assert.equal(await jobRow(id, "state"), "");
    });

    test("checkpoints, steps and the finish commit with their writes, under the guard", async () => {
      await pool.query(guard);
      const id = await add();
      const handler = library.handle(async (job) => {
        await job.checkpoint({ at: 1 }, write("checkpoint"));
        const step = await job.write("step", async (tx) => (await library.insert(tx, "step"), { n: 2 }));
        job.setResult(step);
        await job.finish(write("finish"));
      });
      assert.equal((await runJob(pool, handler, id)).status, "done");
      assert.equal(await effects(), "checkpoint step finish");
      assert.equal(await jobRow(id, "state, checkpoint->'at', result->'n'"), "(done,1,2)");
    });

    test("a stale finish throws LeaseLost, and its function never runs", async () => {
      let runs = 0;
      const handler = library.handle((job) => job.finish((tx) => (runs++, library.insert(tx, "a"))));
      const { stale, successor } = await runStale(pool, handler, await add());
      assert.ok(stale.error instanceof LeaseLost);
      assert.deepEqual([stale.error.verdict, successor.status, runs], ["superseded", "done", 1]);
      assert.equal(await effects(), "a");
    });

    test("a finish that is not awaited is still fenced", async () => {
      const handler = library.handle((job) => void job.finish(write("a")));
      const { stale, successor } = await runStale(pool, handler, await add());
      assert.deepEqual([stale.status, successor.status, await effects()], ["lost", "done", "a"]);
    });

    test("a handler that catches a refusal can write nothing more", async () => {
      const handler = library.handle(async (job) => {
        await job.checkpoint(1).catch(ignore);
        await job.finish(write("a")).catch(ignore);
      });
      const { stale } = await runStale(pool, handler, await add());
      assert.deepEqual([stale.status, await effects()], ["lost", "a"]);
    });

    test("a swallowed SQL error is not reported as success, even if the finish's error is swallowed too", async () => {
      const id = await add();
      const handler = library.handle((job) =>
        job
          .finish(async (tx) => {
            await library.insert(tx, "a");
            await library.divideByZero(tx).then(ignore, ignore);
          })
          .catch(ignore),
      );
      assert.equal((await runJob(pool, handler, id)).status, "retrying");
      assert.match(await jobRow(id, "last_error"), /rolled back|aborted|division by zero/);
      assert.equal(await effects(), "");
    });

    test("an error after the fence leaves the job unfinished, with no effect", async () => {
      const id = await add();
      const handler = library.handle((job) =>
        job.finish(async (tx) => {
          await library.insert(tx, "a");
          await library.divideByZero(tx);
        }),
      );
      await runJob(pool, handler, id);
      assert.equal(await jobRow(id, "state, last_error ~ 'division by zero'"), "(pending,t)");
      assert.equal(await effects(), "");
    });

    test("the guard refuses a write on the outer client in place of tx", async () => {
      await pool.query(guard);
      const handler = library.handle((job) => job.finish(() => library.insert(library.outer, "a")));
      const { status, error } = await runJob(pool, handler, await add());
      assert.deepEqual([status, await effects()], ["retrying", ""]);
      assert.match(inspect(error), /has not passed the fence/);
    });

    test("the guard refuses a write in the application's transaction around a finish", async () => {
      await pool.query(guard);
      const handler = library.handle((job) =>
        library.transaction(async (tx) => {
          await job.finish().catch(ignore);
          await library.insert(tx, "a");
        }),
      );
      const { successor } = await runStale(pool, handler, await add());
      assert.match(inspect(successor.error), /has not passed the fence/);
      assert.equal(await effects(), "");
    });

    test("an array of queries that nobody awaits is an error", async () => {
      const handler = library.handle((job) => job.finish(async (tx) => ["a"].map((note) => library.insert(tx, note))));
      const { status, error } = await runJob(pool, handler, await add());
      assert.deepEqual([status, await effects()], ["retrying", ""]);
      assert.match(String(error), /array of queries/);
    });

    test("a finish inside a checkpoint is refused", async () => {
      const handler = library.handle((job) => job.checkpoint(1, () => job.finish(write("a"))));
      const { status, error } = await runJob(pool, handler, await add());
      assert.deepEqual([status, await effects()], ["retrying", ""]);
      assert.match(String(error), /finish cannot run inside/);
    });

    for (const lost of ["request", "reply"] as const) {
      test(`a COMMIT whose ${lost} is lost is settled, with one effect`, async (t) => {
        const proxy = await startProxy(t, url);
        const remote = open(proxy.url);
        t.after(() => remote.close());
        const handler = remote.handle(async (job) => {
          const fencedWrites = [
            () => job.checkpoint("same", write("first")),
            () => job.checkpoint("same", write("second")),
            () =>
              job.write("step", async (tx) => {
                await library.insert(tx, "step");
              }),
            () => job.finish(write("finish")),
          ];
          for (const fencedWrite of fencedWrites) {
            proxy.lose(lost, /commit\0/i);
            await fencedWrite();
            assert.ok(proxy.hasSprung());
          }
        });
        const { status, error } = await runJob(remote.pool ?? pool, handler, await add());
        assert.deepEqual([status, error, await effects()], ["done", undefined, "first second step finish"]);
      });
    }
  });
}

suite("pg", withPg);
suite("Prisma", withPrisma);
suite("Drizzle", withDrizzle);
suite("Drizzle on postgres.js", withPostgresJs);
suite("Kysely", withKysely);

test("a handler cannot be given a transaction, a single connection or a bare ORM", async () => {
  const refused = (connection: Connection) =>
    assert.throws(() => kind.handle(connection as Database<unknown>, ignore), /would nest/);
  for (const library of [withPrisma(url), withDrizzle(url), withPostgresJs(url), withKysely(url)]) {
    await library.transaction(async (_, connection) => refused(connection));
    assert.throws(() => kind.handle(library.outer as never, ignore), /needs an adapter/);
    await assert.rejects(kind.enqueue(library.outer as never, { note: "a" }), /in its adapter/);
    await library.close();
  }
  refused(fromDrizzle(drizzle(new pg.Client(url))));
});

test("an adapter in autocommit is refused before the fence", async () => {
  const autocommit: Database<pg.Pool> = {
    pinned: false,
    query: pool.query.bind(pool),
    transaction: (body) => body(pool, pool),
  };
  const id = await add();
  await runJob(
    pool,
    kind.handle(autocommit, (job) => job.finish((tx) => insert(tx, "a"))),
    id,
  );
  assert.equal(await jobRow(id, "state, last_error ~ 'autocommit'"), "(pending,t)");
  assert.equal(await effects(), "");
});

test("a savepoint is not taken for a commit", async () => {
  const db = drizzle(pool);
  const handler = (tx: Parameters<Parameters<typeof db.transaction>[0]>[0]) =>
    kind.handle({ ...fromDrizzle(tx), pinned: false }, async (job) => {
      await assert.rejects(job.finish(), /nested in another transaction/);
      checked = true;
    });
  let checked = false;
  let running: Promise<unknown> | undefined;
  const id = await add();
  const outer = db.transaction(async (tx) => {
    running = runJob(pool, handler(tx), id);
    await until(() => checked);
    tx.rollback();
  });
  await assert.rejects(outer, /Rollback/);
  await running;
  assert.equal(await jobRow(id, "state"), "pending");
});

test("a Kysely query that lacks execute() is an error", async (t) => {
  const library = withKysely(url);
  t.after(() => library.close());
  // @ts-expect-error The types refuse it too.
  const handler = library.handle((job) => job.finish((tx) => tx.insertInto("effects").values({ note: "a" })));
  const { status, error } = await runJob(pool, handler, await add());
  assert.equal(status, "retrying");
  assert.match(String(error), /never run/);
});

test("a step that returns Kysely's own result, which holds a BigInt, is named in the error", async (t) => {
  const library = withKysely(url);
  t.after(() => library.close());
  const handler = library.handle((job) => job.write("book", (tx) => library.insert(tx, "a")));
  const id = await add();
  await runJob(pool, handler, id);
  assert.match(await jobRow(id, "last_error"), /the step book returned .* BigInt/);
  assert.equal(await effects(), "");
});

test("pg's tx refuses transaction control, and any query after its end", async () => {
  const handler = kind.handle(async (job) => {
    for (const statement of ["BEGIN", " commit", "ROLLBACK", "SELECT 1; ROLLBACK"]) {
      await assert.rejects(
        job.checkpoint(1, async (tx) => tx.query(statement)),
        /owns this transaction/,
      );
    }
    let kept!: Pick<pg.ClientBase, "query">;
    await job.checkpoint(1, async (tx) => {
      await tx.query("SAVEPOINT s");
      await tx.query("ROLLBACK TO SAVEPOINT s");
      kept = tx;
    });
    assert.throws(() => insert(kept, "late"), /has ended/);
  });
  const { status, error } = await runJob(pool, handler, await add());
  assert.deepEqual([status, error, await effects()], ["done", undefined, ""]);
});
