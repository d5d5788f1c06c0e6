import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { claimColumns, type Claim } from "./attempt.js";
import { row, rows, type Connection } from "./database.js";
import { Scan } from "./scan.js";
import { hasCode } from "./sqlstate.js";
import { backoffMs, Bell, interval } from "./timing.js";

/** What a queue needs of its worker. */
export interface Host {
  calls: Connection;
  owner: string;
  kinds: string[];
  leaseMs: number;
  pollMs: number;
  start(claim: Claim, sent: number, queue: Queue): void;
  report(what: string, error: unknown): void;
}

const kinds = "ARRAY(SELECT jsonb_array_elements_text($2::jsonb))";

const claimJobs = `
  SELECT ${claimColumns} FROM fenceq.claim_jobs(
    queue => $1::text, kinds => ${kinds}, owner => $3::text, lease => $4::interval, max_jobs => $5::int,
    max_suspects => $6::int, after_priority => $7::int, after_run_at => $8::timestamptz, after_id => $9::bigint)`;

const nextDue = `SELECT (1000 * extract(epoch FROM fenceq.next_due($1::text, ${kinds}) - clock_timestamp()))::text AS ms`;

const maxClaim = 1000;
/** How many jobs may wait for their ends to be recorded, before claims pause. */
const maxUnrecorded = 2000;

/** Claims the jobs of one queue, as its slots come free. */
export class Queue {
  /** Jobs whose handlers run. */
  #running = 0;
  /** Those, and the jobs whose ends are not recorded yet. */
  #held = 0;
  /** Jobs on their last attempt whose previous lease ran out. One may be what kills its worker, so they run singly. */
  #suspects = 0;
  #wantsRoom = false;
  #stopped = false;
  readonly #bell = new Bell();
  readonly #scan = new Scan();
  readonly #kinds: string;

  constructor(
    private readonly host: Host,
    readonly name: string,
    private readonly concurrency: number,
  ) {
    this.#kinds = JSON.stringify(host.kinds);
  }

  async run(): Promise<void> {
    for (let failures = 0; !this.#stopped;) {
      try {
        await this.#turn();
        failures = 0;
      } catch (error) {
        if (isPermanent(error)) throw error;
        this.host.report(`claim from the queue ${this.name}`, error);
        await sleep(backoffMs(++failures));
      }
    }
  }

  wake(): void {
    this.#bell.ring();
  }

  stop(): void {
    this.#stopped = true;
    this.wake();
  }

  handlerReturned(): void {
    this.#running--;
    if (this.#wantsRoom) this.wake();
  }

  endRecorded(claim: Claim): void {
    this.#held--;
    if (claim.suspect) this.#suspects--;
    if (this.#wantsRoom || claim.suspect) this.wake();
  }

  async #turn(): Promise<void> {
    const wanted = Math.min(this.concurrency - this.#running, this.concurrency + maxUnrecorded - this.#held, maxClaim);
    if (wanted <= 0) {
      this.#wantsRoom = true;
      await this.#bell.sleep();
      this.#wantsRoom = false;
    } else if ((await this.#claim(wanted)) < wanted && !this.#scan.resumed) {
      await this.#bell.sleep(await this.#idleMs());
    }
    await nextTurn(); // so that short handlers have all returned, and one claim fills their slots
  }

  async #claim(wanted: number): Promise<number> {
    const { calls, owner, leaseMs } = this.host;
    const maxSuspects = this.#suspects > 0 ? "0" : "1";
    const values = [this.name, this.#kinds, owner, interval(leaseMs), String(wanted), maxSuspects];
    const sent = performance.now();
    const claims = await rows<Claim>(calls, claimJobs, ...values, ...this.#scan.position());
    this.#scan.advance(claims, wanted, sent);
    this.#running += claims.length;
    this.#held += claims.length;
    for (const claim of claims) {
      if (claim.suspect) this.#suspects++;
      this.host.start(claim, sent, this);
    }
    return claims.length;
  }

  async #idleMs(): Promise<number> {
    const { calls, pollMs } = this.host;
    const { ms } = await row<{ ms: string | null }>(calls, nextDue, this.name, this.#kinds);
    // A job that is due and was not claimed is locked or held back, so do not spin on it.
    return ms === null ? pollMs : Math.min(Math.max(Number(ms), 20), pollMs);
  }
}

/** A bad name, a bad lease or missing access: no repeat will mend it. */
function isPermanent(error: unknown): boolean {
  return hasCode(error, "22", "42501", "54");
}
