import pg from "pg";
import { row, type Connection } from "./database.js";
import { surviveBrokenConnections } from "./pg.js";
import { needsReconnect } from "./sqlstate.js";

// If the pid that the client was given is the server's own, no pooler is in between, and the session is ours to set.
const prepareSession = `
  SELECT direct, CASE WHEN direct THEN set_config('default_transaction_isolation', 'read committed', false) END
  FROM (SELECT pg_backend_pid() = $1::int AS direct) s`;

interface Settings {
  max: number;
  timeoutMs: number;
  /** Runs first on each new connection, unless it leads to a pooler. */
  onDirect?: (client: pg.PoolClient) => Promise<void>;
}

/** Connections for the worker's own calls. They are set up like the application's pool, which cannot starve them. */
export class Connections implements Connection {
  readonly #pool: pg.Pool;
  readonly #isDirect = new WeakMap<pg.PoolClient, boolean>();
  readonly #statementNames = new Map<string, string>();
  readonly #onDirect: Settings["onDirect"];

  constructor(model: pg.Pool, { max, timeoutMs, onDirect }: Settings) {
    this.#onDirect = onDirect;
    this.#pool = new pg.Pool({
      ...model.options,
      password: model.options.password, // which is not enumerable
      max,
      idleTimeoutMillis: 60_000,
      connectionTimeoutMillis: timeoutMs,
      query_timeout: timeoutMs,
    });
    surviveBrokenConnections(this.#pool);
    for (const listener of model.listeners("connect")) this.#pool.on("connect", listener as () => void);
  }

  async query(text: string, values: (string | null)[]): Promise<{ rows: unknown[] }> {
    const client = await this.#pool.connect();
    try {
      const direct = this.#isDirect.get(client) ?? (await this.#prepare(client));
      // A pooler may not keep prepared statements.
      const result = await client.query({ text, values, name: direct ? this.#nameOf(text) : undefined });
      client.release();
      return result;
    } catch (error) {
      client.release(needsReconnect(error));
      throw error;
    }
  }

  async #prepare(client: pg.PoolClient): Promise<boolean> {
    const pid = String(Reflect.get(client, "processID"));
    const { direct } = await row<{ direct: boolean }>(client, prepareSession, pid);
    if (direct) await this.#onDirect?.(client);
    this.#isDirect.set(client, direct);
    return direct;
  }

  #nameOf(text: string): string {
    const name = this.#statementNames.get(text) ?? `fenceq_${this.#statementNames.size}`;
    this.#statementNames.set(text, name);
    return name;
  }

  close(): Promise<void> {
    return this.#pool.end();
  }
}
