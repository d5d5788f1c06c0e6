import { row, rows, type Connection, type Database } from "./database.js";
import type { Job } from "./job.js";
import { jobOptions, scheduledJobOptions, toSql, type JobOptions, type ScheduleOptions } from "./options.js";

/** What a worker runs for the jobs of a kind. Make one with {@link JobKind.handle}. */
export interface Handler {
  readonly kind: string;
  readonly queue: string;
  /** @internal Undefined for the worker's own pool. */
  readonly database: Database<unknown> | undefined;
  /** @internal */
  readonly parse: ((args: unknown) => unknown) | undefined;
  /** @internal */
  readonly run: (job: Job<never, never>) => unknown;
}

/** A job for {@link enqueueMany}. Make one with {@link JobKind.request}. */
export interface JobRequest {
  readonly kind: string;
}

interface Definition<Args> extends JobOptions {
  /** Checks a job's stored args before its handler runs, as the `parse` of a Zod schema does. */
  parse?: (args: unknown) => Args;
}

/** Defines a kind of job. Its options are the defaults of each enqueue. */
export function defineJob<Args = void>(name: string, definition: Definition<Args> = {}): JobKind<Args> {
  return new JobKind(name, definition);
}

export class JobKind<Args> {
  readonly name: string;
  readonly #defaults: JobOptions;
  readonly #sqlDefaults: Record<string, unknown>;
  readonly #parse: ((args: unknown) => Args) | undefined;

  /** @internal */
  constructor(name: string, { parse, ...defaults }: Definition<Args>) {
    this.name = name;
    this.#defaults = defaults;
    this.#sqlDefaults = toSql(defaults, jobOptions);
    this.#parse = parse;
  }

  /** Adds a job, in the connection's transaction if it has one. Returns its id, or that of its unique key's holder. */
  async enqueue(connection: Connection, args: Args, options?: JobOptions): Promise<string> {
    const request = this.request(args, options);
    const text = "distribution_key" in request ? enqueueOn : enqueueJob;
    return (await row<{ id: string }>(connection, text, JSON.stringify(request))).id;
  }

  request(args: Args, options: JobOptions = {}): JobRequest {
    const request = { ...this.#sqlDefaults, ...toSql(options, jobOptions), kind: this.name, args };
    return request;
  }

  /** Creates or replaces the schedule with that name. Any worker of its queue fires it. */
  async schedule(connection: Connection, name: string, args: Args, options: ScheduleOptions): Promise<void> {
    const own = toSql(options, [...scheduledJobOptions, "cron", "timeZone", "everyMs"]);
    await rows(connection, setSchedule, name, JSON.stringify({ ...this.request(args), ...own }));
  }

  /** Makes a handler whose fenced writes use the worker's pg pool. */
  handle(run: (job: Job<Args>) => unknown): Handler;
  /** Makes a handler whose fenced writes use an ORM. */
  handle<Tx>(database: Database<Tx>, run: (job: Job<Args, Tx>) => unknown): Handler;
  handle(first: Database<unknown> | Handler["run"], second?: Handler["run"]): Handler {
    const [database, run] = typeof first === "function" ? [undefined, first] : [first, second];
    if (typeof run !== "function") throw new TypeError(`the handler for ${this.name} has no function`);
    if (database !== undefined && typeof database.pinned !== "boolean") {
      throw new TypeError(`the handler for ${this.name} needs an adapter, such as fromPrisma(prisma)`);
    }
    if (database?.pinned) {
      throw new TypeError(
        `the handler for ${this.name} was given a transaction or a single connection, in which its own would nest; ` +
          "give it the ORM's client, on a pool",
      );
    }
    return { kind: this.name, queue: this.#defaults.queue ?? "default", database, parse: this.#parse, run };
  }
}

/** Adds up to 10,000 jobs of any kinds, all or none. Answers in the order of the requests. */
export function enqueueMany(
  connection: Connection,
  requests: readonly JobRequest[],
): Promise<{ id: string; duplicate: boolean }[]> {
  const text = "SELECT job_id::text AS id, duplicate FROM fenceq.enqueue_jobs($1::text::jsonb)";
  return rows(connection, text, JSON.stringify(requests));
}

/** Deletes a schedule, and leaves the jobs that it has added. False if there is none of that name. */
export async function deleteSchedule(connection: Connection, name: string): Promise<boolean> {
  return (await row<{ found: boolean }>(connection, "SELECT fenceq.delete_schedule($1::text) AS found", name)).found;
}

const enqueueOn = "SELECT job_id::text AS id FROM fenceq.enqueue_jobs(jsonb_build_array($1::text::jsonb))";

const enqueueJob = `
  SELECT fenceq.enqueue_job(
    kind, args, queue, run_at, priority, max_attempts, unique_key, metadata, unique_while, concurrency_key,
    depends_on, delay, run_regardless, parent_id, on_duplicate, max_delay, start_by, tags)::text AS id
  FROM jsonb_to_record($1::text::jsonb) AS j (
    kind text, args jsonb, queue text, run_at timestamptz, priority int, max_attempts int, unique_key text,
    metadata jsonb, unique_while text, concurrency_key text, depends_on bigint[], delay interval,
    run_regardless boolean, parent_id bigint, on_duplicate text, max_delay interval, start_by timestamptz, tags text[])`;

const setSchedule = `
  SELECT fenceq.set_schedule(
    $1::text, kind, cron, time_zone, every, args, queue, priority, max_attempts, metadata, unique_key,
    unique_while, concurrency_key)::text
  FROM jsonb_to_record($2::text::jsonb) AS s (
    kind text, cron text, time_zone text, every interval, args jsonb, queue text, priority int, max_attempts int,
    metadata jsonb, unique_key text, unique_while text, concurrency_key text)`;
