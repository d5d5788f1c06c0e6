import { hostname } from "node:os";
import type pg from "pg";
import type { Outcome } from "./job.js";
import type { Handler } from "./kind.js";
import { requirePool } from "./pg.js";

export interface WorkerOptions {
  /** For fenced writes. The worker opens up to six more connections with the same settings. */
  pool: pg.Pool;
  handlers: readonly Handler[];
  /** How many jobs of each queue run at once. By default 10. */
  concurrency?: number;
  /** The queues to work, each with its concurrency. By default those that the handlers' kinds name. */
  queues?: Readonly<Record<string, number>>;
  /** How long a job stays claimed without a renewal. By default 30 seconds. */
  leaseMs?: number;
  /** The longest time between two looks at a queue. By default a second. */
  pollMs?: number;
  /** How long `stop` lets handlers run on. By default 20 seconds. */
  graceMs?: number;
  /** Stops the worker once no job of its kinds is due or running. */
  untilEmpty?: boolean;
  /** The worker's name in the view jobs. By default HOST:PID. */
  owner?: string;
  /** Shown beside the worker in the view workers. */
  version?: string;
  /** By default the console. */
  logger?: { warn(message: string): void; error(message: string): void };
  /** Hears how each attempt has ended. */
  onOutcome?: (outcome: Outcome) => unknown;
}

export type Settings = Required<WorkerOptions>;

function withDefaults(options: WorkerOptions): Settings {
  const { pool, handlers, concurrency = 10, leaseMs = 30_000, pollMs = 1000, graceMs = 20_000, ...rest } = options;
  const { untilEmpty = false, owner = `${hostname()}:${process.pid}`, logger = console, onOutcome = () => {} } = rest;
  const queues = rest.queues ?? Object.fromEntries(handlers.map((handler) => [handler.queue, concurrency]));
  const timing = { leaseMs, pollMs, graceMs };
  const version = rest.version ?? "";
  return { pool, handlers, concurrency, queues, ...timing, untilEmpty, owner, version, logger, onOutcome };
}

export function checkOptions(options: WorkerOptions): Settings {
  const settings = withDefaults(options);
  const { pool, handlers, queues, leaseMs, pollMs, graceMs, version } = settings;
  const unknown = Object.keys(options).find((name) => !(name in settings));
  if (unknown) throw new TypeError(`a worker has no option ${unknown}`);
  requirePool(pool);
  if (handlers.length === 0) throw new TypeError("a worker needs at least one handler");
  const kinds = new Set<string>();
  for (const handler of handlers) {
    if (typeof handler.run !== "function") throw new TypeError("make each handler with kind.handle()");
    if (kinds.has(handler.kind)) throw new TypeError(`there are two handlers for the kind ${handler.kind}`);
    kinds.add(handler.kind);
  }
  if (Object.keys(queues).length === 0) throw new TypeError("a worker needs at least one queue");
  for (const [name, concurrency] of Object.entries(queues)) {
    if (!Number.isInteger(concurrency) || concurrency < 1) {
      throw new RangeError(`the concurrency of the queue ${name} is ${concurrency}; it must be a whole number from 1`);
    }
  }
  if (!(leaseMs >= 100 && leaseMs <= 86_400_000))
    throw new RangeError(`leaseMs is ${leaseMs}; it must be from 100 to a day`);
  if (!(pollMs > 0)) throw new RangeError(`pollMs is ${pollMs}; it must be positive`);
  if (!(graceMs >= 0)) throw new RangeError(`graceMs is ${graceMs}; it must not be negative`);
  if (typeof version !== "string" || Buffer.byteLength(version) > 255) {
    throw new TypeError("version must be a string of up to 255 bytes");
  }
  return settings;
}
