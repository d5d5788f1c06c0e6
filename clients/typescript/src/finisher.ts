import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import type { Attempt } from "./attempt.js";
import { rows, type Connection } from "./database.js";
import type { Outcome } from "./job.js";
import { outcome, record } from "./run.js";

const finishJobs = `
  SELECT verdict FROM fenceq.finish_jobs($1::bigint[], $2::bigint[], (
    SELECT array_agg(result::jsonb) FROM jsonb_array_elements_text($3::jsonb) AS result))`;

const maxBatch = 1000;
const floodSize = 50;
const floodPauseMs = 20;
const maxResultLength = 10_000;

/** Finishes the jobs whose handlers have returned. Those that arrive during one call share the next. */
export class Finisher {
  readonly #waiting: Attempt[] = [];
  #working = false;

  constructor(
    private readonly calls: Connection,
    private readonly onEnd: (attempt: Attempt, outcome: Outcome) => void,
  ) {}

  add(attempt: Attempt): void {
    // Stored progress has to be checked with the finish, and large results would add up.
    if (attempt.hasProgressed || (attempt.result?.length ?? 0) > maxResultLength) {
      this.#finishAlone(attempt);
      return;
    }
    this.#waiting.push(attempt);
    if (!this.#working) void this.#work();
  }

  async #work(): Promise<void> {
    this.#working = true;
    await nextTurn(); // for the other jobs of the same claim
    while (this.#waiting.length > 0) {
      const batch = this.#waiting.splice(0, maxBatch);
      await this.#finish(batch);
      // In a flood, fewer and larger calls cost less. In a trickle no job waits.
      if (batch.length >= floodSize && this.#waiting.length < maxBatch) await sleep(floodPauseMs);
    }
    this.#working = false;
  }

  async #finish(batch: Attempt[]): Promise<void> {
    const hasResults = batch.some((attempt) => attempt.result !== null);
    const results = hasResults ? JSON.stringify(batch.map((attempt) => attempt.result)) : null;
    const answers = await rows<{ verdict: string }>(this.calls, finishJobs, ...idsAndEpochs(batch), results).catch(
      () => [],
    );
    // Whatever is not plainly accepted goes alone, where it waits for a lock, is repeated or gets an error of its own.
    for (const [i, attempt] of batch.entries()) {
      if (answers[i]?.verdict === "accepted") this.onEnd(attempt, outcome(attempt, "done"));
      else this.#finishAlone(attempt);
    }
  }

  #finishAlone(attempt: Attempt): void {
    void record(attempt).then((end) => this.onEnd(attempt, end));
  }
}

/** Two arrays, as PostgreSQL writes them. */
export function idsAndEpochs(attempts: Attempt[]): [string, string] {
  return [`{${attempts.map((a) => a.claim.id).join()}}`, `{${attempts.map((a) => a.claim.epoch).join()}}`];
}
