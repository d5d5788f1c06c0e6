import { interval } from "./timing.js";

/** The arguments of `enqueue_job`, which the SQL reference describes. Job ids are strings. */
export interface JobOptions {
  queue?: string;
  runAt?: Date;
  delayMs?: number;
  /** The job is cancelled if it has not started by then. */
  startBy?: Date;
  /** Lower runs first. */
  priority?: number;
  maxAttempts?: number;
  metadata?: Record<string, unknown>;
  tags?: readonly string[];
  uniqueKey?: string;
  uniqueWhile?: "pending" | "unfinished" | "retained";
  onDuplicate?: "keep" | "replace";
  maxDelayMs?: number;
  concurrencyKey?: string;
  dependsOn?: readonly string[];
  runRegardless?: boolean;
  parentId?: string;
  /** The `key` of `enqueue_on`: in a Citus cluster, the job goes to the node that has its rows. */
  distributionKey?: string;
}

export const scheduledJobOptions = [
  "queue",
  "priority",
  "maxAttempts",
  "metadata",
  "uniqueKey",
  "uniqueWhile",
  "concurrencyKey",
] as const;

/** The arguments of `set_schedule`. */
export type ScheduleOptions = Pick<JobOptions, (typeof scheduledJobOptions)[number]> &
  ({ cron: string; timeZone?: string; everyMs?: never } | { everyMs: number; cron?: never; timeZone?: never });

export const jobOptions = [
  ...scheduledJobOptions,
  "runAt",
  "delayMs",
  "startBy",
  "tags",
  "onDuplicate",
  "maxDelayMs",
  "dependsOn",
  "runRegardless",
  "parentId",
  "distributionKey",
] as const;

/** Gives options their names in SQL, such as `max_delay` for `maxDelayMs`. */
export function toSql(options: object, known: readonly string[]): Record<string, unknown> {
  const converted: Record<string, unknown> = {};
  for (const [name, value] of Object.entries(options)) {
    if (!known.includes(name)) throw new TypeError(`unknown option ${name}; there are: ${known.join(", ")}`);
    if (value === undefined || value === null) continue;
    // JSON would turn these into null, which means the default.
    if ((typeof value === "number" || value instanceof Date) && !Number.isFinite(+value)) {
      throw new RangeError(`the option ${name} is ${String(value)}`);
    }
    const sqlName = name.replace(/Ms$/, "").replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    converted[sqlName] = name.endsWith("Ms") ? interval(value as number) : value;
  }
  return converted;
}
