import { CompiledQuery, type Kysely, type Transaction } from "kysely";
import type { Database } from "./database.js";

/** Adapts a Kysely instance, for a handler or an enqueue, or the `tx` of a transaction, for an enqueue. */
export function fromKysely<Tables>(db: Transaction<Tables> | Kysely<Tables>): Database<Transaction<Tables>> {
  const bare = db.withoutPlugins(); // a plugin could rename or parse the columns that fenceq reads
  return {
    pinned: db.isTransaction,
    query: (text, values) => bare.executeQuery(CompiledQuery.raw(text, values)),
    transaction: (body) => db.transaction().execute((tx) => body(tx, fromKysely(tx))),
  };
}
