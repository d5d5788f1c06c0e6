import { setTimeout as sleep } from "node:timers/promises";
import type pg from "pg";
import { Attempt, type Claim, type Runtime } from "./attempt.js";
import { fireSchedules, isBusy, maintain, ping } from "./chores.js";
import { Connections } from "./connections.js";
import { Doubts } from "./doubts.js";
import { describe } from "./errors.js";
import { Finisher } from "./finisher.js";
import type { Outcome } from "./job.js";
import type { Handler } from "./kind.js";
import { expireLeases, renewLeases } from "./leases.js";
import { requireCurrentSchema } from "./migrate.js";
import { surviveBrokenConnections } from "./pg.js";
import { Queue, type Host } from "./queue.js";
import { Reporter } from "./reporter.js";
import { awaitsFinish, record, runHandler } from "./run.js";
import { checkOptions, type Settings, type WorkerOptions } from "./settings.js";
import { Bell } from "./timing.js";

/** How long a shutdown waits for handlers whose signals it has aborted, and then again for their jobs' release. */
const abortedWaitMs = 5000;

/** Claims jobs and runs their handlers. Run as many as you like, in any processes. */
export class Worker {
  readonly #settings: Settings;
  readonly #handlers: Map<string, Handler>;
  readonly #calls: Connections;
  /** Renews and listens. It does nothing else, so no other call can hold a renewal up. */
  readonly #line: Connections;
  readonly #chores: Connections;
  readonly #runtime: Runtime;
  readonly #finisher: Finisher;
  readonly #queues: Queue[];
  /** Every attempt whose end is not recorded yet. */
  readonly #attempts = new Map<Attempt, Queue>();
  readonly #doubts = new Doubts();
  readonly #attemptEnded = new Bell();
  readonly #stopping = new AbortController();
  readonly #stopped = new AbortController();
  readonly #reportedAt = new Map<string, number>();
  #running: Promise<void> | undefined;
  #interrupted = false;
  #endedCount = 0;

  constructor(options: WorkerOptions) {
    this.#settings = checkOptions(options);
    const { pool, handlers, queues, leaseMs } = this.#settings;
    this.#handlers = new Map(handlers.map((handler) => [handler.kind, handler]));
    this.#calls = new Connections(pool, { max: 4, timeoutMs: clamp(leaseMs, 5000, 30_000) });
    this.#chores = new Connections(pool, { max: 1, timeoutMs: 60_000 });
    this.#line = new Connections(pool, {
      max: 1,
      timeoutMs: clamp(leaseMs / 3, 2000, 10_000),
      onDirect: (client) => this.#listen(client),
    });
    this.#runtime = { pool, calls: this.#calls, leaseMs };
    this.#finisher = new Finisher(this.#calls, (attempt, outcome) => this.#end(attempt, outcome));
    const host: Host = {
      ...this.#settings,
      calls: this.#calls,
      kinds: [...this.#handlers.keys()],
      start: (claim, sent, queue) => void this.#work(claim, sent, queue),
      report: (what, error) => this.#report(what, error),
    };
    this.#queues = Object.entries(queues).map(([name, concurrency]) => new Queue(host, name, concurrency));
  }

  /**
   * Works until `stop` is called, through any outage of the database. It rejects if it cannot connect at
   * the start, if the schema is too old, or if the database refuses its claims, as for lack of access.
   */
  run(): Promise<void> {
    if (this.#running) return Promise.reject(new Error("a worker runs once; make a new one"));
    return (this.#running = this.#run());
  }

  /** Claims no more, gives running jobs their grace, and hands back those that are left at no cost in attempts. */
  async stop(): Promise<void> {
    this.#stopping.abort();
    for (const queue of this.#queues) queue.stop();
    await this.#running?.catch(() => {}); // run() reports it
  }

  async #run(): Promise<void> {
    surviveBrokenConnections(this.#settings.pool);
    const background: Promise<void>[] = [];
    try {
      await requireCurrentSchema(this.#calls);
      // A job claimed before the line listens could miss its notice, and would be in doubt.
      await ping(this.#line).catch((error: unknown) => this.#report("listen", error));
      background.push(...this.#startBackground());
      const claiming = this.#queues.map((queue) => queue.run().finally(() => void this.stop()));
      await Promise.allSettled(claiming);
      await this.#drain();
      await Promise.all(claiming);
    } finally {
      this.#stopping.abort();
      this.#stopped.abort();
      this.#doubts.news.ring();
      await Promise.all(background);
      await Promise.all([this.#calls.close(), this.#line.close(), this.#chores.close()]);
    }
  }

  #startBackground(): Promise<void>[] {
    const { leaseMs, untilEmpty } = this.#settings;
    const { signal: stopping } = this.#stopping;
    const { signal: stopped } = this.#stopped;
    const beatMs = leaseMs / 8;
    const running = () => [...this.#attempts.keys()].filter((attempt) => !attempt.over).length;
    const reporter = new Reporter(this.#settings, this.#calls, running, (error) =>
      this.#report("report itself", error),
    );
    const tasks = [
      reporter.run(stopping, stopped),
      this.#repeat("renew leases", stopped, 200, () => this.#renewInDoubt()),
      this.#repeat("renew leases", stopped, beatMs, () => renewLeases(this.#line, this.#attempts.keys(), beatMs)),
      this.#repeat("watch leases", stopped, beatMs, () => expireLeases(this.#attempts.keys(), leaseMs)),
      // This opens the line, and finds out if it has broken.
      this.#repeat("listen", stopped, 2000, () => ping(this.#line)),
      this.#repeat("maintain", stopping, 60_000, () => maintain(this.#chores)),
      this.#repeat("fire schedules", stopping, 1000, () => fireSchedules(this.#chores)),
    ];
    if (untilEmpty) tasks.push(this.#repeat("look for jobs", stopping, 50, () => this.#stopIfEmpty()));
    return tasks;
  }

  /** Runs a task now, and again after each pause, which the task may shorten. */
  async #repeat(what: string, until: AbortSignal, pauseMs: number, task: () => Promise<number | void> | void) {
    while (!until.aborted) {
      let ms = pauseMs;
      try {
        ms = Math.min((await task()) ?? pauseMs, pauseMs);
      } catch (error) {
        this.#report(what, error);
      }
      await sleep(ms, undefined, { signal: until }).catch(() => {});
    }
  }

  async #listen(client: pg.PoolClient): Promise<void> {
    client.on("notification", ({ channel, payload = "" }) => {
      if (channel === "fenceq_revoked") this.#doubts.noteNotice(payload);
      else this.#queues.find((queue) => queue.name === payload)?.wake();
    });
    await client.query("LISTEN fenceq; LISTEN fenceq_revoked");
    // For what was announced while nobody listened:
    this.#doubts.noteListening();
    for (const queue of this.#queues) queue.wake();
  }

  /** Renews the leases that are in doubt, or else waits for news. Returns how many milliseconds to pause. */
  async #renewInDoubt(): Promise<number> {
    this.#doubts.forgetOld();
    const doubted = [...this.#attempts.keys()].filter((attempt) => this.#doubts.concern(attempt));
    if (doubted.length > 0) {
      await renewLeases(this.#line, doubted, 0);
      return Infinity; // and then look again, since a row may have been locked
    }
    await this.#doubts.news.sleep();
    return 20; // so that a cancel of many jobs leads to one renewal
  }

  async #stopIfEmpty(): Promise<void> {
    if (this.#attempts.size > 0) return;
    const ended = this.#endedCount; // a job that ends during the look may have added another
    const busy = await isBusy(this.#chores, Object.keys(this.#settings.queues), [...this.#handlers.keys()]);
    if (!busy && this.#attempts.size === 0 && this.#endedCount === ended) void this.stop();
  }

  async #work(claim: Claim, sent: number, queue: Queue): Promise<void> {
    const attempt = new Attempt(this.#runtime, this.#handlers.get(claim.kind)!, claim, sent);
    this.#attempts.set(attempt, queue);
    if (this.#doubts.concern(attempt)) this.#doubts.news.ring(); // the notice has overtaken the claim's answer
    await runHandler(attempt);
    queue.handlerReturned();
    if (!this.#attempts.has(attempt)) return; // a shutdown has handed it back
    if (awaitsFinish(attempt)) this.#finisher.add(attempt);
    else this.#end(attempt, await record(attempt, this.#interrupted));
  }

  #end(attempt: Attempt, outcome: Outcome): void {
    const queue = this.#attempts.get(attempt);
    if (!queue) return;
    this.#attempts.delete(attempt);
    this.#endedCount++;
    queue.endRecorded(attempt.claim);
    this.#attemptEnded.ring();
    const { logger } = this.#settings;
    const { jobId, kind, status, error } = outcome;
    if (status === "lost") logger.warn(`fenceq: ${describe(error)}`);
    else if (error !== undefined) logger.error(`fenceq: job ${jobId} (${kind}) is ${status}: ${withStack(error)}`);
    void this.#announce(outcome);
  }

  async #announce(outcome: Outcome): Promise<void> {
    try {
      await this.#settings.onOutcome(outcome);
    } catch (thrown) {
      this.#report("call onOutcome", thrown);
    }
  }

  async #drain(): Promise<void> {
    await this.#awaitAttempts(this.#settings.graceMs);
    this.#interrupted = true;
    const shutdown = new Error("the worker is shutting down");
    for (const attempt of this.#attempts.keys()) attempt.stop.abort(shutdown);
    await this.#awaitAttempts(abortedWaitMs);
    // These handlers ignore their signals. Once their jobs are handed back, the fence refuses their writes.
    for (const attempt of this.#attempts.keys()) {
      if (attempt.over) continue;
      attempt.over = true;
      attempt.failure = { error: shutdown };
      attempt.writing?.abort();
      void record(attempt, true).then((outcome) => this.#end(attempt, outcome));
    }
    await this.#awaitAttempts(abortedWaitMs);
    for (const attempt of this.#attempts.keys()) attempt.abandoned = true;
  }

  async #awaitAttempts(ms: number): Promise<void> {
    const deadline = performance.now() + ms;
    while (this.#attempts.size > 0 && performance.now() < deadline) {
      await this.#attemptEnded.sleep(deadline - performance.now());
    }
  }

  /** Logs a failure of the worker's own, at most once in ten seconds for each thing that it does. */
  #report(what: string, error: unknown): void {
    const now = performance.now();
    if (now - (this.#reportedAt.get(what) ?? -Infinity) < 10_000) return;
    this.#reportedAt.set(what, now);
    this.#settings.logger.warn(`fenceq: could not ${what}: ${describe(error)}`);
  }
}

function clamp(value: number, least: number, most: number): number {
  return Math.min(Math.max(value, least), most);
}

function withStack(error: unknown): string {
  const frames = error instanceof Error ? (error.stack?.match(/^\s+at .*$/gm) ?? []) : [];
  return [describe(error), ...frames].join("\n");
}
