import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import pg from "pg";
import { defineJob, migrate, Worker } from "fenceq";
import { emptyDatabase } from "./support.js";

const kind = defineJob("kind");
const versions = "SELECT array_agg(version_id ORDER BY id) FROM fenceq.goose_db_version";
const functions = `SELECT md5(string_agg(pg_get_functiondef(oid), '' ORDER BY proname)) FROM pg_proc
  WHERE pronamespace = 'fenceq'::regnamespace AND prokind = 'f'`;

function open(t: TestContext, connectionString: string | undefined, options?: string): pg.Pool {
  const pool = new pg.Pool({ connectionString, options });
  t.after(() => pool.end());
  return pool;
}

/** The database at DATABASE_URL was migrated by Go. */
async function assertAsGoInstallsIt(t: TestContext, pool: pg.Pool): Promise<void> {
  const byGo = open(t, process.env.DATABASE_URL);
  for (const query of [versions, functions])
    assert.deepEqual((await pool.query(query)).rows, (await byGo.query(query)).rows);
}

function prismaMigrations(t: TestContext) {
  const folder = mkdtempSync(join(tmpdir(), "fenceq-prisma-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const add = () => execFileSync(process.execPath, ["dist/prisma-migrations.js", folder], { encoding: "utf8" });
  add();
  const names = readdirSync(folder).toSorted();
  const apply = (pool: pg.Pool, name: string) => pool.query(readFileSync(join(folder, name, "migration.sql"), "utf8"));
  return { folder, names, add, apply };
}

test("migrations at once install what Go installs, whatever the default isolation, and repair a restore", async (t) => {
  const pool = open(t, await emptyDatabase(), "-c default_transaction_isolation=serializable");
  await Promise.all([migrate(pool), migrate(pool), migrate(pool)]);
  await assertAsGoInstallsIt(t, pool);
  await pool.query("DELETE FROM fenceq.goose_db_version");
  await migrate(pool);
  await assertAsGoInstallsIt(t, pool);
});

test("a worker refuses an older schema, and migrate upgrades it with its jobs", async (t) => {
  const pool = open(t, await emptyDatabase());
  const run = () => new Worker({ pool, handlers: [kind.handle(() => {})], untilEmpty: true }).run();
  await assert.rejects(run(), /schema 0, .* run migrate/);
  const { names, apply } = prismaMigrations(t);
  for (const name of names.slice(0, 18)) await apply(pool, name);
  await pool.query("SELECT fenceq.enqueue_job('kind')");
  await assert.rejects(run(), /schema 18, .* run migrate/);
  await migrate(pool);
  await run();
  assert.deepEqual((await pool.query("SELECT state FROM fenceq.jobs")).rows, [{ state: "done" }]);
});

test("the files for Prisma install the schema, and can be replayed, as after a reset", async (t) => {
  const pool = open(t, await emptyDatabase());
  const { names, apply } = prismaMigrations(t);
  for (const name of [...names, ...names]) await apply(pool, name);
  await assertAsGoInstallsIt(t, pool);
});

test("fenceq-prisma adds only the migrations that the folder lacks", (t) => {
  const { folder, names, add } = prismaMigrations(t);
  assert.equal(add(), "");
  rmSync(join(folder, names.at(-1)!), { recursive: true });
  assert.match(add(), new RegExp(`^[^\\n]*\\d{14}_fenceq_0*${names.length}\\n$`));
});
