import { readdirSync, readFileSync } from "node:fs";
import type pg from "pg";
import { row, type Connection } from "./database.js";
import { requirePool, surviveBrokenConnections } from "./pg.js";
import { hasCode } from "./sqlstate.js";

interface Migration {
  version: number;
  file: string;
}

/** The package's migrations, in order. */
export function migrations(): Migration[] {
  const files = readdirSync(new URL("schema", import.meta.url)).toSorted();
  return files.map((file) => ({ version: Number.parseInt(file, 10), file }));
}

/** One statement, which applies the migration unless the database has it. */
export function statementFor({ version, file }: Migration): string {
  const read = (path: string) => readFileSync(new URL(path, import.meta.url), "utf8");
  const [up = ""] = read(`schema/${file}`).split("-- +goose Down");
  return read("migration.sql")
    .replace("{version}", String(version))
    .replace("{up}", () => up); // a function, or $$ in the text would become $
}

/**
 * Installs the schema fenceq, or upgrades it, and repairs what a restore has broken. A database that
 * is healthy and up to date, or newer, is left alone. Any number of processes may call it at once.
 */
export async function migrate(pool: pg.Pool): Promise<void> {
  requirePool(pool);
  const client = await pool.connect();
  surviveBrokenConnections(client);
  const commit = (statement: string) => client.query(`BEGIN ISOLATION LEVEL READ COMMITTED;\n${statement};\nCOMMIT`);
  try {
    const installed = await installedVersion(client);
    // A restore of the schema alone leaves no version, and only the repair can bring that back.
    if (installed === null) await commit(repair);
    for (const migration of migrations()) {
      if (migration.version > (installed ?? 0)) await commit(statementFor(migration));
    }
    await commit(repair);
  } finally {
    client.release(true); // after an error it is in a failed transaction
  }
}

const repair = "SELECT fenceq.repair(quick => true)";

async function installedVersion(connection: Connection): Promise<number | null> {
  try {
    return (await row<{ version: number | null }>(connection, "SELECT fenceq.schema_version()::int AS version"))
      .version;
  } catch (error) {
    if (hasCode(error, "3F000", "42883")) return 0; // no such schema, or no such function yet
    throw error;
  }
}

export async function requireCurrentSchema(connection: Connection): Promise<void> {
  const installed = (await installedVersion(connection)) ?? 0;
  const needed = migrations().at(-1)?.version ?? 0;
  if (installed < needed) {
    throw new Error(`the database has fenceq's schema ${installed}, and this package needs ${needed}: run migrate()`);
  }
}
