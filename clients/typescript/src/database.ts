import type pg from "pg";

/** Runs a statement whose parameters are `$1`, `$2` and so on. A pg pool or client is one as it stands. */
export interface Connection {
  query(text: string, values: (string | null)[]): PromiseLike<{ rows: unknown[] }>;
}

/** An adapter for an ORM whose transactions are of the type `Tx`. */
export interface Database<Tx> extends Connection {
  /** True if it stands for one connection or an open transaction. It can then enqueue, but cannot serve a handler. */
  readonly pinned: boolean;
  /** Runs `body` in a new transaction and commits, or rolls back if it throws. `inside` is that same transaction. */
  transaction(body: (tx: Tx, inside: Connection) => Promise<void>): PromiseLike<unknown>;
}

/** What a fenced write gets without an ORM. It stops working when the transaction ends. */
export type PgTransaction = Pick<pg.ClientBase, "query">;

// Every statement of this package casts its results to text, a boolean or an int, and takes text
// alone. So neither an application's type parsers nor an ORM's conversions come into play.

export async function rows<Row>(connection: Connection, text: string, ...values: (string | null)[]): Promise<Row[]> {
  if (typeof connection?.query !== "function") {
    throw new TypeError("fenceq needs a pg pool or client here, or an ORM in its adapter, such as fromPrisma(tx)");
  }
  return (await connection.query(text, values)).rows as Row[];
}

/** For a statement that always returns one row. */
export async function row<Row>(connection: Connection, text: string, ...values: (string | null)[]): Promise<Row> {
  const [first] = await rows<Row>(connection, text, ...values);
  if (first === undefined) throw new Error(`no row from ${text}`);
  return first;
}
