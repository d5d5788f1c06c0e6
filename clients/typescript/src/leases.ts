import type { Attempt } from "./attempt.js";
import { rows, type Connection } from "./database.js";
import { idsAndEpochs } from "./finisher.js";

const renewJobs = "SELECT verdict FROM fenceq.renew_jobs($1::bigint[], $2::bigint[])";
const maxBatch = 5000;

function holdsLease(attempt: Attempt): boolean {
  return !attempt.ended && !attempt.lost;
}

/** Renews the leases that are at least `ageMs` old, and gives up those that are refused. */
export async function renewLeases(line: Connection, attempts: Iterable<Attempt>, ageMs: number): Promise<void> {
  const due = [...attempts].filter((attempt) => holdsLease(attempt) && performance.now() - attempt.renewedAt >= ageMs);
  while (due.length > 0) {
    const batch = due.splice(0, maxBatch);
    const sent = performance.now();
    const answers = await rows<{ verdict: string }>(line, renewJobs, ...idsAndEpochs(batch));
    for (const [i, attempt] of batch.entries()) {
      const verdict = answers[i]?.verdict ?? "busy";
      // The attempt's own write holds the row while it is open, and nobody can take the job over.
      if (verdict === "accepted" || (verdict === "busy" && attempt.writing)) {
        attempt.renewedAt = Math.max(attempt.renewedAt, sent);
      } else if (verdict !== "busy" && holdsLease(attempt) && !attempt.writing && !attempt.over) {
        attempt.lose(verdict); // during a write the verdict may be the attempt's own doing, and the write finds out
      }
    }
  }
}

/** Gives up the leases that have run out by this process's clock, as they do when the database is out of reach. */
export function expireLeases(attempts: Iterable<Attempt>, leaseMs: number): void {
  const now = performance.now();
  for (const attempt of attempts) {
    if (attempt.ended || attempt.over || now - attempt.renewedAt < leaseMs) continue;
    attempt.lose("expired");
    attempt.writing?.abort();
  }
}
