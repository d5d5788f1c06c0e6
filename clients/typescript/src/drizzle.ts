import { sql, type SQL } from "drizzle-orm";
import type { Database } from "./database.js";

interface Drizzle<Tx> {
  execute(query: SQL): PromiseLike<unknown>;
  transaction(body: (tx: Tx) => Promise<void>): PromiseLike<unknown>;
}

/** Adapts a Drizzle database, for a handler or an enqueue, or the `tx` of a transaction, for an enqueue. */
export function fromDrizzle<Tx extends Drizzle<unknown>>(db: Drizzle<Tx>): Database<Tx> {
  const client = Reflect.get(db, "$client") as object | undefined;
  return {
    pinned: "rollback" in db || (client !== undefined && "processID" in client), // a transaction, or one pg.Client
    async query(text, values) {
      const parts = text.split(/\$(\d+)/).map((part, i) => (i % 2 ? sql.param(values[+part - 1]) : sql.raw(part)));
      const result = await db.execute(sql.join(parts));
      return Array.isArray(result) ? { rows: result } : (result as { rows: unknown[] }); // postgres.js, or pg
    },
    transaction: (body) => db.transaction((tx) => body(tx, fromDrizzle(tx as Drizzle<Tx>))),
  };
}
