import type { Attempt } from "./attempt.js";
import { Bell } from "./timing.js";

/** Longer than a claim can take, whose answer a notice may overtake. */
const keepMs = 60_000;

/**
 * Reasons to renew a lease before it is due. A notice that a job was revoked is only a hint:
 * the verdict on the renewal decides.
 */
export class Doubts {
  readonly news = new Bell();
  /** When each job was last named, the oldest first. */
  readonly #notices = new Map<string, number>();
  /** Any notice before this was missed. */
  #deafUntil = -Infinity;

  noteNotice(jobId: string): void {
    this.#notices.delete(jobId);
    this.#notices.set(jobId, performance.now());
    this.news.ring();
  }

  noteListening(): void {
    this.#deafUntil = performance.now();
    this.news.ring();
  }

  forgetOld(): void {
    for (const [jobId, heard] of this.#notices) {
      if (performance.now() - heard < keepMs) return;
      this.#notices.delete(jobId);
    }
  }

  /** Says that the attempt's handler runs on a lease that has not been confirmed since a doubt arose. */
  concern(attempt: Attempt): boolean {
    const arose = Math.max(this.#deafUntil, this.#notices.get(attempt.claim.id) ?? -Infinity);
    return attempt.renewedAt < arose && !attempt.ended && !attempt.lost && !attempt.over;
  }
}
