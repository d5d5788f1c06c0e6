import type { Attempt, FencedCall } from "./attempt.js";
import { rows, type PgTransaction } from "./database.js";
import { Suspended } from "./errors.js";
import { fromJson, toJson } from "./json.js";
import type { Signal } from "./signal.js";
import { hasCode, serverError } from "./sqlstate.js";
import { interval } from "./timing.js";
import { commit } from "./write.js";

/** How an attempt has ended. */
export interface Outcome {
  jobId: string;
  epoch: string;
  kind: string;
  /** `retrying` and `failed` are a failure with and without a further attempt. `released` is a snooze or a shutdown. */
  status: "done" | "retrying" | "failed" | "released" | "suspended" | "lost";
  error?: unknown;
}

export type SignalAnswer<Payload> = { timedOut: false; payload: Payload } | { timedOut: true; payload?: undefined };

/** A job's children, by state. */
export interface Progress {
  unfinished: number;
  done: number;
  failed: number;
  cancelled: number;
}

/** A step as the database has it. */
interface Saved {
  status: string;
  result: string | null;
}

type Writes<Tx, Result = unknown> = (tx: Tx) => PromiseLike<Result>;

/** One attempt at a job, as its handler sees it. */
export class Job<Args = unknown, Tx = PgTransaction> {
  readonly id: string;
  /** Greater than that of any earlier attempt. */
  readonly epoch: string;
  readonly kind: string;
  readonly queue: string;
  readonly args: Args;
  readonly maxAttempts: number;
  readonly parentId: string | undefined;

  readonly #attempt: Attempt;
  /** The writes, steps and waits in flight. Several are allowed only if all are `call` steps. */
  #inFlight: Set<Promise<unknown>> | undefined;
  #alone = false;
  #begunSteps: Set<string> | undefined;
  #earlierSteps: Promise<Map<string, Saved>> | undefined;

  /** @internal */
  constructor(attempt: Attempt) {
    const { claim, handler } = attempt;
    const args = fromJson(claim.args);
    this.#attempt = attempt;
    this.id = claim.id;
    this.epoch = claim.epoch;
    this.kind = claim.kind;
    this.queue = claim.queue;
    this.args = (handler.parse ? handler.parse(args) : args) as Args;
    this.maxAttempts = claim.maxAttempts;
    this.parentId = claim.parentId ?? undefined;
  }

  /** Counts from 1. A saved step sets it back to 1. */
  get attempt(): number {
    const { claim, steps } = this.#attempt;
    return steps > claim.steps ? 1 : claim.attempt;
  }

  get metadata(): Record<string, unknown> {
    return fromJson(this.#attempt.claim.metadata) as Record<string, unknown>;
  }

  /** The state of the job's latest checkpoint, from this attempt or an earlier one, or undefined. */
  get lastCheckpoint(): unknown {
    return fromJson(this.#attempt.checkpoint);
  }

  /** Aborted when the lease is lost, or a shutdown's grace is over. It saves effort; safety comes from the fence. */
  get signal(): AbortSignal {
    return this.#attempt.stop.signal;
  }

  /** Sets the result that is stored when the job is done. Call it before `finish`. */
  setResult(result: unknown): void {
    this.#requireIdle("setResult");
    this.#attempt.result = toJson(result);
  }

  /**
   * Ends the job as done, in one transaction with `writes`. If the lease is lost, it throws LeaseLost and
   * nothing is written, unless the verdict is `unsettled`. `writes` may run again after a deadlock or a broken
   * connection, and commits once.
   */
  finish(writes?: Writes<Tx>): Promise<void> {
    const attempt = this.#attempt;
    const finishing = this.#run("finish", async () => {
      const fence = { select: "fenceq.finish_job($job, $1::text::jsonb)", values: [attempt.result] };
      await commit(attempt, { fence, finishes: true, body: (tx) => runWrites(writes, tx) });
      attempt.ended = "done";
    });
    // The worker reports this failure, also if the handler swallows it or does not wait for it.
    if (!attempt.over) finishing.catch((error: unknown) => (attempt.failure = { error }));
    return finishing;
  }

  /** Stores `state` for later attempts, in one transaction with `writes`, as `finish` does. The job goes on. */
  checkpoint(state: unknown, writes?: Writes<Tx>): Promise<void> {
    const attempt = this.#attempt;
    return this.#run("checkpoint", async () => {
      if (typeof state === "function") throw new TypeError("checkpoint takes its state first, and then the function");
      const json = toJson(state) ?? "null";
      const fence = { select: "fenceq.checkpoint_job($job, $1::text::jsonb)", values: [json] };
      await commit(attempt, { fence, finishes: false, body: (tx) => runWrites(writes, tx) });
      attempt.checkpoint = json;
      attempt.hasOwnCheckpoint = true;
    });
  }

  /** A step whose writes commit exactly once. Later attempts get its result, as JSON has stored it. */
  write<Result>(step: string, writes: Writes<Tx, Result>): Promise<Result> {
    return this.#run("write", async () => {
      if (typeof writes !== "function") throw new TypeError("write takes the step's name first, and then a function");
      const earlier = await this.#beginStep(step);
      if (earlier) return fromJson(earlier.result) as Result;
      let result: string | null = null;
      await commit(this.#attempt, {
        fence: this.#saveStep(step, null),
        finishes: false,
        body: async (tx, inside) => {
          result = stepResult(step, await runWrites(writes, tx));
          if (result !== null) await rows(inside, setStepResult, this.id, step, result);
        },
      });
      this.#attempt.steps++;
      return fromJson(result) as Result;
    });
  }

  /** A step with an effect elsewhere. It runs at least once, and `key` is the same UUID in every attempt. */
  call<Result>(step: string, effect: (key: string) => Result | PromiseLike<Result>): Promise<Result> {
    const attempt = this.#attempt;
    return this.#run("call", async () => {
      const earlier = await this.#beginStep(step);
      if (earlier) return fromJson(earlier.result) as Result;
      const { key } = await attempt
        .call<{ key: string }>({ select: "fenceq.step_key($job, $1::text) AS key", values: [step] })
        .catch(this.#rethrow);
      const result = stepResult(step, await effect(key));
      await attempt.call(this.#saveStep(step, result)).catch((error: unknown) => {
        if (!hasCode(error, "QF004")) this.#rethrow(error); // QF004: a try whose answer was lost has saved it
      });
      attempt.steps++;
      return fromJson(result) as Result;
    });
  }

  /** Waits until `ms` after the step's first call. Like every wait, it throws Suspended unless that is over. */
  async sleep(step: string, ms: number): Promise<void> {
    await this.#wait(step, "await_timer($job, $1::text, $2::interval)", interval(ms));
  }

  /** Takes the oldest unread signal of that name, or waits for one. */
  async waitForSignal<Payload>(
    step: string,
    signal: Signal<Payload>,
    { timeoutMs }: { timeoutMs?: number } = {},
  ): Promise<SignalAnswer<Payload>> {
    const call = "await_signal($job, $1::text, $2::text, $3::interval)";
    const { status, result } = await this.#wait(step, call, signal.name, interval(timeoutMs));
    return status === "timed_out" ? { timedOut: true } : { timedOut: false, payload: fromJson(result) as Payload };
  }

  /** Waits until every job that was enqueued with this one as `parentId` has ended. */
  async waitForChildren(
    step: string,
    { timeoutMs }: { timeoutMs?: number } = {},
  ): Promise<Progress & { timedOut: boolean }> {
    const { status, result } = await this.#wait(
      step,
      "await_children($job, $1::text, $2::interval)",
      interval(timeoutMs),
    );
    return { ...(fromJson(result) as Progress), timedOut: status === "timed_out" };
  }

  /** @internal Waits for what the handler has begun and not awaited, and throws if any of it fails. */
  settle(): Promise<void> | undefined {
    if (!this.#inFlight?.size) return undefined;
    return Promise.allSettled(this.#inFlight).then((ends) => {
      for (const end of ends) if (end.status === "rejected") throw end.reason;
      return this.settle();
    });
  }

  #wait(step: string, call: string, ...values: (string | null)[]): Promise<Saved> {
    const attempt = this.#attempt;
    return this.#run("a wait", async () => {
      const earlier = await this.#beginStep(step);
      if (earlier) return earlier;
      attempt.writing = new AbortController();
      const answer = await attempt
        .call<Saved>({ select: `status, result::text FROM fenceq.${call}`, values: [step, ...values] })
        .catch((error: unknown) => {
          // A try whose answer was lost has suspended the job.
          if (serverError(error)?.detail === "released") return { status: "suspended", result: null };
          return this.#rethrow(error);
        })
        .finally(() => (attempt.writing = undefined));
      if (answer.status === "suspended") {
        attempt.ended = "suspended";
        throw new Suspended(`job ${this.id} waits in the step ${step}`);
      }
      attempt.steps++;
      return answer;
    });
  }

  async #run<T>(what: string, operation: () => Promise<T>): Promise<T> {
    if (what !== "call" || this.#alone) this.#requireIdle(what);
    else this.#requireLive(what);
    this.#alone = what !== "call";
    const running = operation();
    (this.#inFlight ??= new Set()).add(running);
    try {
      return await running;
    } finally {
      this.#inFlight.delete(running);
      this.#alone = false;
    }
  }

  #requireLive(what: string): void {
    const { ended, lost, over } = this.#attempt;
    if (ended === "suspended") throw new Suspended(`job ${this.id} is waiting`);
    if (ended === "done") throw new Error(`job ${this.id}: ${what} came after the job's finish`);
    if (lost) throw lost;
    if (over) throw new Error(`job ${this.id}: ${what} came after the handler had returned; await it`);
  }

  #requireIdle(what: string): void {
    this.#requireLive(what);
    if (this.#inFlight?.size) {
      throw new Error(`job ${this.id}: ${what} cannot run inside or beside a finish, a checkpoint, a step or a wait`);
    }
  }

  /** Returns the step, if an earlier attempt has saved it. */
  async #beginStep(step: string): Promise<Saved | undefined> {
    this.#begunSteps ??= new Set();
    if (this.#begunSteps.has(step)) throw new Error(`the step name ${step} is used twice; each step needs its own`);
    this.#begunSteps.add(step);
    if (this.#attempt.claim.steps === 0) return undefined;
    this.#earlierSteps ??= this.#readSteps();
    return (await this.#earlierSteps).get(step);
  }

  async #readSteps(): Promise<Map<string, Saved>> {
    const text = "SELECT step, status, result::text FROM fenceq.get_steps($1::bigint, $2::bigint)";
    const saved = await this.#attempt
      .persist(() => rows<Saved & { step: string }>(this.#attempt.runtime.calls, text, this.id, this.epoch))
      .catch(this.#rethrow);
    return new Map(saved.map((answer) => [answer.step, answer]));
  }

  #saveStep(step: string, result: string | null): FencedCall {
    return { select: "fenceq.save_step($job, $1::text, $2::text::jsonb)", values: [step, result] };
  }

  get #rethrow(): (error: unknown) => never {
    return (error) => {
      throw this.#attempt.explain(error);
    };
  }
}

const setStepResult =
  "SELECT fenceq.set_step_results(ARRAY[$1::text::bigint], ARRAY[$2::text], ARRAY[$3::text::jsonb])::text";

function stepResult(step: string, result: unknown): string | null {
  try {
    return toJson(result);
  } catch (cause) {
    throw new TypeError(`the step ${step} returned what JSON cannot store; return only what you need`, { cause });
  }
}

async function runWrites<Tx>(writes: Writes<Tx> | undefined, tx: unknown): Promise<unknown> {
  const result = await writes?.(tx as Tx);
  const returned: unknown[] = Array.isArray(result) ? result : [result];
  if (returned.some(isKyselyQuery)) {
    throw new Error("the function returned a query that was never run: end it with .execute()");
  }
  if (returned.some(isPromiseLike)) {
    throw new Error("the function returned an array of queries, which may never run: await each, or use Promise.all");
  }
  return result;
}

function isKyselyQuery(value: unknown): boolean {
  return typeof value === "object" && value !== null && "compile" in value && "execute" in value;
}

function isPromiseLike(value: unknown): boolean {
  return typeof value === "object" && value !== null && "then" in value && typeof value.then === "function";
}
