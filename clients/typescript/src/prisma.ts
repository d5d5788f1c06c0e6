import type { Connection, Database } from "./database.js";

interface Queries {
  $queryRawUnsafe(text: string, ...values: unknown[]): PromiseLike<unknown>;
}

interface TransactionOptions {
  maxWait?: number;
  timeout?: number;
}

interface Client<Tx> extends Queries {
  $transaction(body: (tx: Tx) => Promise<void>, options?: TransactionOptions): PromiseLike<unknown>;
}

/** Adapts a PrismaClient, for a handler or an enqueue. `options` are those of its `$transaction`. */
export function fromPrisma<Tx extends Queries>(prisma: Client<Tx>, options?: TransactionOptions): Database<Tx>;
/** Adapts the `tx` of a transaction, for an enqueue. */
export function fromPrisma(tx: Queries): Connection;
export function fromPrisma(prisma: Queries, options?: TransactionOptions): Database<Queries> {
  return {
    pinned: Reflect.get(prisma, "$connect") === undefined,
    query: async (text, values) => ({ rows: (await prisma.$queryRawUnsafe(text, ...values)) as unknown[] }),
    transaction: (body) => (prisma as Client<Queries>).$transaction((tx) => body(tx, fromPrisma(tx)), options),
  };
}
