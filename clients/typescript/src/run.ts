// Runs a handler, and records how its attempt has ended.
import type { Attempt } from "./attempt.js";
import { describe, LeaseLost, PermanentFailure, RetryAfter, Snooze } from "./errors.js";
import { Job, type Outcome } from "./job.js";
import { hasCode, serverError } from "./sqlstate.js";
import { interval } from "./timing.js";

/** Returns when the handler and all that it has begun are over. It never throws. */
export async function runHandler(attempt: Attempt): Promise<void> {
  let job: Job<never, never> | undefined;
  let failure: Attempt["failure"];
  try {
    job = new Job(attempt);
    await attempt.handler.run(job);
  } catch (error) {
    failure = { error };
  }
  try {
    await job?.settle();
  } catch (error) {
    failure ??= { error };
  }
  if (failure || attempt.ended === "done") attempt.failure = failure;
  attempt.over = true;
}

/** Says that the handler has returned, and has left the finish to the worker. */
export function awaitsFinish(attempt: Attempt): boolean {
  return !attempt.ended && !attempt.lost && !attempt.failure;
}

export function outcome({ claim }: Attempt, status: Outcome["status"], error?: unknown): Outcome {
  return { jobId: claim.id, epoch: claim.epoch, kind: claim.kind, status, error };
}

/** Finishes, fails or releases the job, unless its claim is over. It never throws. */
export async function record(attempt: Attempt, interrupted = false): Promise<Outcome> {
  const error = attempt.failure?.error;
  if (attempt.ended) return outcome(attempt, attempt.ended, attempt.ended === "done" ? error : undefined);
  if (attempt.lost) return outcome(attempt, "lost", attempt.lost);
  try {
    if (!attempt.failure) return await finish(attempt);
    if (error instanceof Snooze) return await release(attempt, error.delayMs);
    if (interrupted && !(error instanceof PermanentFailure)) return await release(attempt, 0);
    return await fail(attempt, error);
  } catch (refusal) {
    if (hasCode(refusal, "QF002")) return outcome(attempt, "done", error); // this claim's own finish has committed
    const explained = attempt.explain(refusal);
    if (explained instanceof LeaseLost) return outcome(attempt, "lost", explained);
    // The database refuses the result, the delay or the error's characters. Fail the attempt, and say so.
    const text = describe(error === undefined ? refusal : new Error(describe(refusal), { cause: error }));
    return fail(attempt, new Error(text.replace(/[^ -~]/g, "?"))).catch((cause: unknown) =>
      outcome(attempt, "lost", attempt.lose("unsettled", cause)),
    );
  }
}

async function finish(attempt: Attempt): Promise<Outcome> {
  await attempt.call({ select: "fenceq.finish_job($job, $1::text::jsonb)", values: [attempt.result] });
  return outcome(attempt, "done");
}

async function release(attempt: Attempt, delayMs: number): Promise<Outcome> {
  await attempt
    .call({ select: "fenceq.release_job($job, $1::interval)", values: [interval(delayMs)] })
    .catch(unlessReleased);
  return outcome(attempt, "released");
}

async function fail(attempt: Attempt, error: unknown): Promise<Outcome> {
  const permanent = error instanceof PermanentFailure;
  const delay = interval(error instanceof RetryAfter ? error.delayMs : undefined);
  const answer = await attempt
    .call<{ state: string }>({
      select: "fenceq.fail_job($job, $1::text, $2::interval, $3::boolean) AS state",
      values: [describe(error), delay, String(permanent)],
    })
    .catch(unlessReleased);
  return outcome(attempt, permanent || answer?.state === "failed" ? "failed" : "retrying", error);
}

/** The verdict `released` means that a try whose answer was lost has ended the claim. */
function unlessReleased(error: unknown): undefined {
  if (serverError(error)?.detail !== "released") throw error;
  return undefined;
}
