import type { Claim } from "./attempt.js";

/**
 * Decides where each claim starts. From the head of the queue a claim sees every job, but under an old
 * snapshot or beside many running jobs it is slow. So claims from the head get about a twentieth of the
 * time, and at least one a second. The others resume after the last job claimed.
 */
export class Scan {
  #last: Claim | undefined;
  #headDueAt = 0;
  /** Whether the latest claim did not start at the head. */
  resumed = false;

  /** The next claim's `after_priority`, `after_run_at` and `after_id`. */
  position(): (string | null)[] {
    const last = performance.now() < this.#headDueAt ? this.#last : undefined;
    this.resumed = last !== undefined;
    return last ? [String(last.priority), last.runAt, last.id] : [null, null, null];
  }

  /** Takes the answer to a claim for `wanted` jobs. */
  advance(claims: Claim[], wanted: number, sent: number): void {
    const now = performance.now();
    if (!this.resumed) this.#headDueAt = now + Math.min(20 * (now - sent), 1000);
    this.#last = claims.length < wanted ? undefined : claims.at(-1);
  }
}
