import { setTimeout as sleep } from "node:timers/promises";
import type pg from "pg";
import { rows, type Connection } from "./database.js";
import { LeaseLost } from "./errors.js";
import type { Handler } from "./kind.js";
import { hasCode, isTransient, serverError } from "./sqlstate.js";
import { backoffMs } from "./timing.js";

export interface Claim {
  id: string;
  epoch: string;
  queue: string;
  kind: string;
  args: string;
  metadata: string;
  checkpoint: string | null;
  attempt: number;
  maxAttempts: number;
  steps: number;
  parentId: string | null;
  suspect: boolean;
  priority: number;
  runAt: string;
}

export const claimColumns = `
  job_id::text AS id, epoch::text, queue, kind, args::text, metadata::text, checkpoint::text, attempt,
  max_attempts AS "maxAttempts", steps, parent_id::text AS "parentId", suspect, priority,
  to_json(run_at) #>> '{}' AS "runAt"`;

/** What the attempts of a worker share. */
export interface Runtime {
  /** The application's pool, for fenced writes. */
  pool: pg.Pool;
  /** For all other calls. */
  calls: Connection;
  leaseMs: number;
}

/** A call that returns one row. Its SQL says `$job` for the job's id and epoch, and `$1` and so on for `values`. */
export interface FencedCall {
  select: string;
  values: (string | null)[];
}

/** One claim of a job, and what this process knows of it. */
export class Attempt {
  /** How the handler itself has ended the claim. */
  ended: "done" | "suspended" | undefined;
  lost: LeaseLost | undefined;
  /** Why the job must not be finished, even if the handler returns. */
  failure: { error: unknown } | undefined;
  /** Closes the connection of the write in flight. Set only while there is one. */
  writing: AbortController | undefined;
  /** Set once the worker is recording how the attempt has ended. */
  over = false;
  /** Set once the worker has stopped, and has closed its connections. */
  abandoned = false;

  result: string | null = null;
  checkpoint: string | null;
  hasOwnCheckpoint = false;
  steps: number;

  #stop: AbortController | undefined;

  /** @param renewedAt When the claim or its latest renewal was sent, so the local lease ends before the database's. */
  constructor(
    readonly runtime: Runtime,
    readonly handler: Handler,
    readonly claim: Claim,
    public renewedAt: number,
  ) {
    this.checkpoint = claim.checkpoint;
    this.steps = claim.steps;
  }

  /** It is made when first needed: that costs more than the rest of a short job. */
  get stop(): AbortController {
    return (this.#stop ??= new AbortController());
  }

  /** Gives the lease up. The first loss counts, unless `unsettled` follows, which says that a write may have landed. */
  lose(verdict: string, cause?: unknown): LeaseLost {
    if (!this.lost || verdict === "unsettled") {
      this.lost = new LeaseLost(this.claim.id, verdict, cause === undefined ? {} : { cause });
    }
    this.stop.abort(this.lost);
    return this.lost;
  }

  /** Turns a refusal by the fence into LeaseLost, and leaves any other error as it is. */
  explain(error: unknown): unknown {
    return hasCode(error, "QF001") ? this.lose(serverError(error)?.detail || "refused", error) : error;
  }

  get hasProgressed(): boolean {
    return this.hasOwnCheckpoint || this.steps > this.claim.steps;
  }

  /**
   * Makes a call. A failover can keep a claim and drop its later commits, and a handler that went on
   * would skip their work. So an attempt that has stored progress makes the call only if that stands.
   */
  async send<Row>(connection: Connection, call: FencedCall): Promise<Row> {
    const values = [...call.values];
    const parameter = (value: string | null, type: string) => `$${values.push(value)}::text::${type}`;
    const id = parameter(this.claim.id, "bigint");
    const epoch = parameter(this.claim.epoch, "bigint");
    let text = `SELECT ${call.select.replace("$job", () => `${id}, ${epoch}`)}`;
    if (this.hasProgressed) {
      const checkpoint = parameter(this.hasOwnCheckpoint ? this.checkpoint : null, "jsonb");
      const steps = parameter(String(this.steps), "int");
      text += ` WHERE fenceq.find_rewound(ARRAY[${id}], ARRAY[${epoch}], ARRAY[${checkpoint}], ARRAY[${steps}]) = '{}'`;
    }
    const [answer] = await rows<Row>(connection, text, ...values);
    if (answer === undefined) throw this.lose("rewound");
    return answer;
  }

  /** Makes a call in a transaction of its own, and repeats it through an outage. */
  call<Row>(call: FencedCall): Promise<Row> {
    return this.persist(() => this.send<Row>(this.runtime.calls, call));
  }

  /** Repeats `ask` through an outage, for as long as the lease may be live. */
  async persist<T>(ask: () => Promise<T>): Promise<T> {
    const deadline = performance.now() + this.runtime.leaseMs;
    for (let failures = 1; ; failures++) {
      try {
        return await ask();
      } catch (error) {
        if (error instanceof LeaseLost || !isTransient(error)) throw error;
        if (this.abandoned || (failures > 1 && performance.now() > deadline)) throw this.lose("unsettled", error);
      }
      await sleep(backoffMs(failures));
    }
  }
}
